# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: v1
kind: Namespace
metadata:
  name: gpustall
  labels:
    pod-security.kubernetes.io/enforce: privileged
