# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: gpustall
  namespace: gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.3.0
spec:
  inhibitRules:
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmControllerDown
    - name: cause
      matchType: '!='
      value: several_clusters
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallCollectorDown
    - name: upstream
      matchType: '='
      value: slurmctld
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmMetricsUnavailable
    - name: cause
      matchType: '!='
      value: several_clusters
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallCollectorDown
    - name: upstream
      matchType: '='
      value: slurmctld
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmControllerDown
    targetMatch:
    - name: alertname
      matchType: =~
      value: GpustallSlurmMetricsUnavailable|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDown|GpustallSlurmNodesDrained|GpustallSlurmJobsStuck|GpustallSlurmNodeBroken
    equal:
    - cluster
    - slurm_cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmControllerDown
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallCollectorDown
    - name: upstream
      matchType: '='
      value: slurmrestd
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmNodesDown
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmNodeBroken
    - name: cause
      matchType: =~
      value: resume_timeout|not_responding|unexpected_reboot|node_launch_failing|instance_failed
    equal:
    - cluster
    - slurm_cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallDown
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallAutoscalerBroken
    - name: partition
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: query_empty|trigger_error|fallback|hpa_failing
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmNodesDown
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallSlurmNodesDrained
    equal:
    - cluster
    - slurm_cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallAutoscalerBroken
    - name: severity
      matchType: '='
      value: critical
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallAutoscalerBroken
    - name: severity
      matchType: '='
      value: warning
    equal:
    - cluster
    - namespace
    - kind
    - name
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallAutoscalerBroken
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallAutoscalerAtRisk
    equal:
    - cluster
    - namespace
    - kind
    - name
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallVolcanoNotScheduling
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallVolcanoNoCycles
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallVolcanoNotScheduling
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallCollectorDown
    - name: upstream
      matchType: '='
      value: volcano-logs
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallVolcanoQueuesBlocked
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallVolcanoGangStuck
    equal:
    - cluster
    - cause
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallManyNodesRejectingPods
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeRejectingPods
    equal:
    - cluster
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeRejectingPods
    - name: node
      matchType: '!='
      value: ''
    targetMatch:
    - name: alertname
      matchType: =~
      value: GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNvmlProbeMissing
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeAdmissionStuck
    - name: node
      matchType: '!='
      value: ''
    targetMatch:
    - name: alertname
      matchType: =~
      value: GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNvmlProbeMissing
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNvmlInitFailing
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: nvml_init|gpu_lost|no_gpus|reset_required|memory_failure|power_fault
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpusLost
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpuUnhealthy
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: nvml_init|gpu_lost|no_gpus|reset_required|memory_failure|power_fault
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpusLost
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpuHardwareFault
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: nvml_init|gpu_lost|no_gpus|reset_required|memory_failure|power_fault
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpusLost
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeFailingWorkloads
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch
    targetMatch:
    - name: alertname
      matchType: =~
      value: GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpusLost
    - name: node
      matchType: '!='
      value: ''
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallNvmlProbeMissing
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeFailingPods
    - name: node
      matchType: '!='
      value: ''
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallNvmlProbeMissing
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeFailingPods
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallPodsNotStarting
    - name: namespace
      matchType: '='
      value: ''
    equal:
    - cluster
    - node
    - cause
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeFailingPods
    - name: cause
      matchType: =~
      value: gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing
    targetMatch:
    - name: alertname
      matchType: =~
      value: GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpusLost
    - name: node
      matchType: '!='
      value: ''
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNodeRejectingPods
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: nvml_init|gpu_lost|no_gpus
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallPodsNotStarting
    - name: cause
      matchType: =~
      value: gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallNvmlInitFailing
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: nvml_init|gpu_lost|no_gpus
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallPodsNotStarting
    - name: cause
      matchType: =~
      value: gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing
    equal:
    - cluster
    - node
  - sourceMatch:
    - name: alertname
      matchType: '='
      value: GpustallGpuUnhealthy
    - name: node
      matchType: '!='
      value: ''
    - name: cause
      matchType: =~
      value: nvml_init|gpu_lost|no_gpus
    targetMatch:
    - name: alertname
      matchType: '='
      value: GpustallPodsNotStarting
    - name: cause
      matchType: =~
      value: gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing
    equal:
    - cluster
    - node
