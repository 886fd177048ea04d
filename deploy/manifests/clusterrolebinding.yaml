# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpustall:gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpustall:gpustall
subjects:
- kind: ServiceAccount
  name: gpustall
  namespace: gpustall
