# `python -m tools.rules` writes this file from tools/rules/.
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
- sourceMatch:
  - name: alertname
    matchType: '='
    value: GpustallSlurmControllerDown
  targetMatch:
  - name: alertname
    matchType: =~
    value: GpustallSlurmMetricsUnavailable|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDown|GpustallSlurmNodesDrained|GpustallSlurmJobsStuck|GpustallSlurmNodeBroken
  equal:
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
- sourceMatch:
  - name: alertname
    matchType: '='
    value: GpustallSlurmNodesDown
  targetMatch:
  - name: alertname
    matchType: '='
    value: GpustallSlurmNodesDrained
  equal:
  - |-
    @@clusterLabel@@
  - slurm_cluster
- sourceMatch:
  - name: alertname
    matchType: '='
    value: GpustallAutoscalerBroken
  - name: severity
    matchType: '='
    value: |-
      @@GpustallAutoscalerBroken.escalatedSeverity@@
  targetMatch:
  - name: alertname
    matchType: '='
    value: GpustallAutoscalerBroken
  - name: severity
    matchType: '='
    value: |-
      @@GpustallAutoscalerBroken.severity@@
  equal:
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
- sourceMatch:
  - name: alertname
    matchType: '='
    value: GpustallVolcanoQueuesBlocked
  targetMatch:
  - name: alertname
    matchType: '='
    value: GpustallVolcanoGangStuck
  equal:
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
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
  - |-
    @@clusterLabel@@
  - node
