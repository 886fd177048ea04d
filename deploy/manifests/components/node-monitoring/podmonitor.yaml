# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpustall-node
  namespace: gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall-node
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.3.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpustall-node
      app.kubernetes.io/instance: gpustall
  podMetricsEndpoints:
  - port: metrics
    scheme: http
    interval: 30s
    scrapeTimeout: 10s
    honorLabels: true
    honorTimestamps: true
    relabelings:
    - action: replace
      replacement: gpustall-node
      targetLabel: job
    - action: labeldrop
      regex: namespace|pod|container|service|endpoint
    - action: replace
      sourceLabels:
      - __meta_kubernetes_pod_node_name
      targetLabel: node
    metricRelabelings:
    - action: drop
      regex: process_(cpu_seconds_total|virtual_memory_bytes|open_fds|max_fds)|gpustall_(diagnosis_backlog|collector_skipped_items_total|finding_info)
      sourceLabels:
      - __name__
