# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: []
patches:
- path: patch-clusterrole.yaml
- target:
    kind: Deployment
    name: gpustall
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --failure.read-logs
