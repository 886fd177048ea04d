# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpustall
  namespace: gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.3.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpustall
      app.kubernetes.io/instance: gpustall
  endpoints:
  - port: metrics
    scheme: http
    interval: 30s
    scrapeTimeout: 10s
    honorLabels: true
    honorTimestamps: true
    relabelings:
    - action: replace
      replacement: gpustall
      targetLabel: job
    - action: labeldrop
      regex: namespace|pod|container|service|endpoint
    metricRelabelings:
    - action: replace
      regex: slurm_.+
      replacement: gpustall
      sourceLabels:
      - __name__
      targetLabel: instance
