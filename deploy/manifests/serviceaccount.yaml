# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpustall
  namespace: gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.3.0
