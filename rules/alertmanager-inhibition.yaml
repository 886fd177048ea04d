# `python -m tools.rules` writes this file from tools/rules/.
inhibit_rules:
- source_matchers:
  - alertname="GpustallSlurmControllerDown"
  - cause!="several_clusters"
  target_matchers:
  - alertname="GpustallCollectorDown"
  - upstream="slurmctld"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallSlurmMetricsUnavailable"
  - cause!="several_clusters"
  target_matchers:
  - alertname="GpustallCollectorDown"
  - upstream="slurmctld"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallSlurmControllerDown"
  target_matchers:
  - alertname=~"GpustallSlurmMetricsUnavailable|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDown|GpustallSlurmNodesDrained|GpustallSlurmJobsStuck|GpustallSlurmNodeBroken"
  equal:
  - cluster
  - slurm_cluster
- source_matchers:
  - alertname="GpustallSlurmControllerDown"
  target_matchers:
  - alertname="GpustallCollectorDown"
  - upstream="slurmrestd"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallSlurmNodesDown"
  target_matchers:
  - alertname="GpustallSlurmNodeBroken"
  - cause=~"resume_timeout|not_responding|unexpected_reboot|node_launch_failing|instance_failed"
  equal:
  - cluster
  - slurm_cluster
- source_matchers:
  - alertname="GpustallDown"
  target_matchers:
  - alertname="GpustallAutoscalerBroken"
  - partition!=""
  - cause=~"query_empty|trigger_error|fallback|hpa_failing"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallSlurmNodesDown"
  target_matchers:
  - alertname="GpustallSlurmNodesDrained"
  equal:
  - cluster
  - slurm_cluster
- source_matchers:
  - alertname="GpustallAutoscalerBroken"
  - severity="critical"
  target_matchers:
  - alertname="GpustallAutoscalerBroken"
  - severity="warning"
  equal:
  - cluster
  - namespace
  - kind
  - name
- source_matchers:
  - alertname="GpustallAutoscalerBroken"
  target_matchers:
  - alertname="GpustallAutoscalerAtRisk"
  equal:
  - cluster
  - namespace
  - kind
  - name
- source_matchers:
  - alertname="GpustallVolcanoNotScheduling"
  target_matchers:
  - alertname="GpustallVolcanoNoCycles"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallVolcanoNotScheduling"
  target_matchers:
  - alertname="GpustallCollectorDown"
  - upstream="volcano-logs"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallVolcanoQueuesBlocked"
  target_matchers:
  - alertname="GpustallVolcanoGangStuck"
  equal:
  - cluster
  - cause
- source_matchers:
  - alertname="GpustallManyNodesRejectingPods"
  target_matchers:
  - alertname="GpustallNodeRejectingPods"
  equal:
  - cluster
- source_matchers:
  - alertname="GpustallNodeRejectingPods"
  - node!=""
  target_matchers:
  - alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNvmlProbeMissing"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNodeAdmissionStuck"
  - node!=""
  target_matchers:
  - alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNvmlProbeMissing"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNvmlInitFailing"
  - node!=""
  - cause=~"nvml_init|gpu_lost|no_gpus|reset_required|memory_failure|power_fault"
  target_matchers:
  - alertname="GpustallGpusLost"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallGpuUnhealthy"
  - node!=""
  - cause=~"nvml_init|gpu_lost|no_gpus|reset_required|memory_failure|power_fault"
  target_matchers:
  - alertname="GpustallGpusLost"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallGpuHardwareFault"
  - node!=""
  - cause=~"nvml_init|gpu_lost|no_gpus|reset_required|memory_failure|power_fault"
  target_matchers:
  - alertname="GpustallGpusLost"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNodeFailingWorkloads"
  - node!=""
  - cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch"
  target_matchers:
  - alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallGpusLost"
  - node!=""
  target_matchers:
  - alertname="GpustallNvmlProbeMissing"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNodeFailingPods"
  - node!=""
  target_matchers:
  - alertname="GpustallNvmlProbeMissing"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNodeFailingPods"
  target_matchers:
  - alertname="GpustallPodsNotStarting"
  - namespace=""
  equal:
  - cluster
  - node
  - cause
- source_matchers:
  - alertname="GpustallNodeFailingPods"
  - cause=~"gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing"
  target_matchers:
  - alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpusLost"
  - node!=""
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNodeRejectingPods"
  - node!=""
  - cause=~"nvml_init|gpu_lost|no_gpus"
  target_matchers:
  - alertname="GpustallPodsNotStarting"
  - cause=~"gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing"
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallNvmlInitFailing"
  - node!=""
  - cause=~"nvml_init|gpu_lost|no_gpus"
  target_matchers:
  - alertname="GpustallPodsNotStarting"
  - cause=~"gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing"
  equal:
  - cluster
  - node
- source_matchers:
  - alertname="GpustallGpuUnhealthy"
  - node!=""
  - cause=~"nvml_init|gpu_lost|no_gpus"
  target_matchers:
  - alertname="GpustallPodsNotStarting"
  - cause=~"gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing"
  equal:
  - cluster
  - node
