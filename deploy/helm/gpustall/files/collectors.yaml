# `python -m tools.chart` writes this file: each collector's RBAC rules, by scope.
slurm: {}
slurm_queue: {}
keda:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - '*'
    resources:
    - '*/scale'
    verbs:
    - get
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - list
    - watch
  - apiGroups:
    - keda.sh
    resources:
    - scaledjobs
    verbs:
    - list
    - watch
  - apiGroups:
    - keda.sh
    resources:
    - scaledobjects
    verbs:
    - list
    - watch
  - apiGroups:
    - slinky.slurm.net
    resources:
    - nodesets
    verbs:
    - list
    - watch
slinky:
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  namespaced:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - slinky.slurm.net
    resources:
    - nodesets
    verbs:
    - list
    - watch
provisioning:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - persistentvolumeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaimtemplates
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - podgroups
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - persistentvolumes
    verbs:
    - list
    - watch
  - apiGroups:
    - karpenter.sh
    resources:
    - nodeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - deviceclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - devicetaintrules
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - queues
    verbs:
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - list
    - watch
creation:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - limitranges
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - resourcequotas
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - serviceaccounts
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - daemonsets
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - list
    - watch
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - cronjobs
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - batch.volcano.sh
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - jobset.x-k8s.io
    resources:
    - jobsets
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeflow.org
    resources:
    - mpijobs
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeflow.org
    resources:
    - notebooks
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeflow.org
    resources:
    - pytorchjobs
    verbs:
    - list
    - watch
  - apiGroups:
    - kubeflow.org
    resources:
    - tfjobs
    verbs:
    - list
    - watch
  - apiGroups:
    - leaderworkerset.x-k8s.io
    resources:
    - leaderworkersets
    verbs:
    - list
    - watch
  - apiGroups:
    - ray.io
    resources:
    - rayclusters
    verbs:
    - list
    - watch
  - apiGroups:
    - ray.io
    resources:
    - rayjobs
    verbs:
    - list
    - watch
  - apiGroups:
    - ray.io
    resources:
    - rayservices
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
    - watch
  - apiGroups:
    - serving.kserve.io
    resources:
    - inferenceservices
    verbs:
    - list
    - watch
  - apiGroups:
    - sparkoperator.k8s.io
    resources:
    - sparkapplications
    verbs:
    - list
    - watch
  - apiGroups:
    - trainer.kubeflow.org
    resources:
    - trainjobs
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - node.k8s.io
    resources:
    - runtimeclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - quota.openshift.io
    resources:
    - clusterresourcequotas
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - priorityclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - queues
    verbs:
    - list
    - watch
kueue:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - localqueues
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - workloads
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - admissionchecks
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - clusterqueues
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - cohorts
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - resourceflavors
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - topologies
    verbs:
    - list
    - watch
scheduling:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - persistentvolumeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaimtemplates
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - podgroups
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - persistentvolumes
    verbs:
    - list
    - watch
  - apiGroups:
    - karpenter.sh
    resources:
    - nodeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - resourceflavors
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - deviceclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - devicetaintrules
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - queues
    verbs:
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - list
    - watch
volcano:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - persistentvolumeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - batch.volcano.sh
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaimtemplates
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - podgroups
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - persistentvolumes
    verbs:
    - list
    - watch
  - apiGroups:
    - karpenter.sh
    resources:
    - nodeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - deviceclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - devicetaintrules
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - queues
    verbs:
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    verbs:
    - list
    - watch
admission:
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  namespaced:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
startup:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - podgroups
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - deviceclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
failure:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - workloads
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - podgroups
    verbs:
    - list
    - watch
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - list
    - watch
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - deviceclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
activity:
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - deviceclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
  namespaced:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
nvml: {}
capacity:
  cluster:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - karpenter.sh
    resources:
    - nodeclaims
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - devicetaintrules
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
  namespaced:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - list
    - watch
scale_in:
  namespaced:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets
    verbs:
    - list
    - watch
  - apiGroups:
    - apps.kruise.io
    resources:
    - podprobemarkers
    verbs:
    - list
    - watch
