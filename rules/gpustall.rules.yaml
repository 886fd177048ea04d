# `python -m tools.rules` writes this file from tools/rules/.
groups:
- name: gpustall-graph
  rules:
  - record: finding:gpustall_finding_info:max
    expr: |-
      max by (cluster, job, collector, cause, outlook, severity, finding, caused_by, namespace, workload, workload_type, node, slurm_cluster, partition, cluster_queue, nodeset, kind, name) (gpustall_finding_info{finding!="_overflow", job=~".*"})
      or max by (cluster, job, collector, cause, outlook, severity, finding, caused_by, namespace, workload, workload_type, node, slurm_cluster, partition, cluster_queue, nodeset, kind, name) (
        last_over_time(gpustall_finding_info{finding!="_overflow", job=~".*"}[5m])
        unless on (cluster, job, collector) (
          min by (cluster, job, instance, collector) (min_over_time(gpustall_collector_up[3m])) == 1
          and on (cluster, job, instance)
          process_start_time_seconds == process_start_time_seconds offset 3m
        )
      )
  - record: finding:gpustall_aggregated_findings:max
    expr: |-
      finding:gpustall_finding_info:max
      and on (cluster, job, collector, caused_by) label_replace(
        finding:gpustall_finding_info:max{collector=~"admission|startup|capacity", namespace="", workload="", node=""},
        "caused_by", "$1", "finding", "(.+)"
      )
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, workload, workload_type, cause) (finding:gpustall_finding_info:max{collector=~"activity", cause="hang_suspected"})
    labels:
      alertname: GpustallJobHung
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, workload, workload_type) (
        finding:gpustall_finding_info:max{collector=~"activity", cause=~"gpu_unused|gpu_idle|gpus_partly_idle"}
      )
    labels:
      alertname: GpustallGpusIdle
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, kind, name, cause) (
        finding:gpustall_finding_info:max{collector=~"keda", cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type"}
      )
    labels:
      alertname: GpustallAutoscalerBroken
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, kind, name, cause) (
        finding:gpustall_finding_info:max{collector=~"keda", cause=~"job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|value_metric_type", severity!="info"}
      )
    labels:
      alertname: GpustallAutoscalerAtRisk
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, workload, workload_type, cause) (finding:gpustall_finding_info:max{collector=~"scale_in", cause!="probe_marked_none"})
    labels:
      alertname: GpustallScaleInUnsafe
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace) (
        finding:gpustall_finding_info:max{collector=~"scale_in", cause="probe_marked_none", severity!="info"}
      )
    labels:
      alertname: GpustallScaleInProbeBroken
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"capacity", cause!="node_cordoned"}
        or finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, finding) label_replace(group by (cluster, job, caused_by) (finding:gpustall_finding_info:max{collector=~"capacity"}), "finding", "$1", "caused_by", "(.+)")
      )
    labels:
      alertname: GpustallGpusLost
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, node) (finding:gpustall_finding_info:max{collector=~"capacity", cause="node_cordoned", severity!="info"})
    labels:
      alertname: GpustallGpusCordoned
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, workload, workload_type, cause) (finding:gpustall_finding_info:max{collector=~"creation", severity!="info"})
    labels:
      alertname: GpustallPodCreationRefused
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, node, cause) (finding:gpustall_finding_info:max{collector=~"failure", node!="", severity!="info"})
    labels:
      alertname: GpustallNodeFailingWorkloads
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, workload, workload_type, node) (finding:gpustall_finding_info:max{collector=~"failure", namespace!="", severity!="info"})
      or group by (cluster, job, finding, namespace, workload, workload_type, node) (
        gpustall_failure_persistent_workloads
        * on (cluster, job, node, cause) group_left (finding)
        topk by (cluster, job, node, cause) (1, finding:gpustall_finding_info:max{collector=~"failure", node!="", namespace="", severity!="info"})
      )
    labels:
      alertname: GpustallWorkloadFailing
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, cluster_queue, cause) (
        finding:gpustall_finding_info:max{collector=~"kueue", outlook="stuck", cause!~"blocked_by_queue_head|queue_misconfigured|queue_controller_down"}
      )
      or group by (cluster, job, finding, cluster_queue, cause) (finding:gpustall_finding_info:max{collector=~"kueue", outlook="stuck", cause="queue_misconfigured"})
      or group by (cluster, job, finding, cause) (
        finding:gpustall_finding_info:max{collector=~"kueue", outlook="stuck", cause="queue_controller_down"}
      )
    labels:
      alertname: GpustallKueueWorkloadStuck
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding) (
        finding:gpustall_finding_info:max{collector=~"admission", cause!="admission_stuck", severity="critical"}
      )
    labels:
      alertname: GpustallManyNodesRejectingPods
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, node, cause) (
        finding:gpustall_finding_info:max{collector=~"admission", cause!="admission_stuck", severity!="info"}
      )
    labels:
      alertname: GpustallNodeRejectingPods
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, node) (finding:gpustall_finding_info:max{collector=~"admission", cause="admission_stuck"})
    labels:
      alertname: GpustallNodeAdmissionStuck
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      label_replace(group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"capacity|startup", cause=~"gpus_unallocatable|gpus_not_advertised|gpus_missing|gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing", node!=""}
      ), "cause", "nvml_init", "", "")
      or label_replace(group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, caused_by) label_replace(
          finding:gpustall_finding_info:max{collector=~"nvml", cause="nvml_init"},
          "caused_by", "$1", "finding", "(.+)"
        )
      ), "cause", "nvml_init", "", "")
    labels:
      alertname: GpustallNvmlInitFailing
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      label_replace(group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"capacity|startup", cause=~"gpus_unallocatable|gpus_not_advertised|gpus_missing|gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing", node!=""}
      ), "cause", "gpu_lost", "", "")
      or label_replace(group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"capacity|startup", cause=~"gpus_unallocatable|gpus_not_advertised|gpus_missing|gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing", node!=""}
      ), "cause", "no_gpus", "", "")
      or label_replace(group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, caused_by) label_replace(
          finding:gpustall_finding_info:max{collector=~"nvml", cause="gpu_lost"},
          "caused_by", "$1", "finding", "(.+)"
        )
      ), "cause", "gpu_lost", "", "")
      or label_replace(group by (cluster, job, finding, node) (
        finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, caused_by) label_replace(
          finding:gpustall_finding_info:max{collector=~"nvml", cause="no_gpus"},
          "caused_by", "$1", "finding", "(.+)"
        )
      ), "cause", "no_gpus", "", "")
    labels:
      alertname: GpustallGpuUnhealthy
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, node, cause) (
        finding:gpustall_finding_info:max{collector=~"nvml|activity", cause=~"reset_required|memory_failure|power_fault|gpu_xid_error"}
      )
    labels:
      alertname: GpustallGpuHardwareFault
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, workload, workload_type, slurm_cluster, partition) (
        (
          (
            finding:gpustall_finding_info:max{collector=~"provisioning|creation|kueue|scheduling", outlook="unknown"} or finding:gpustall_finding_info:max{collector=~"volcano", outlook="unknown", cause!~"scheduler_panic|scheduler_stalled|log_silent|queue_hierarchy_invalid|enqueue_stalled|log_level_too_low"} or finding:gpustall_finding_info:max{collector=~"slurm_queue", outlook="unknown", partition!=""}
          )
          unless on (cluster, namespace, workload, workload_type, cause) (
            last_over_time(gpustall_unschedulable_pods{shortage=~"full|fragmented"}[5m]) or finding:gpustall_finding_info:max{collector=~"creation|volcano", cause=~"quota_exhausted|queue_quota", severity="info"}
          )
        )
      )
    labels:
      alertname: GpustallWorkStillPending
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, workload, workload_type) (finding:gpustall_finding_info:max{collector=~"provisioning", severity!="info"})
    labels:
      alertname: GpustallNodesNotComing
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, cause) (
        finding:gpustall_finding_info:max{collector=~"volcano", cause=~"scheduler_panic|scheduler_stalled|log_silent"}
      )
    labels:
      alertname: GpustallVolcanoNotScheduling
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, cause) (
        finding:gpustall_finding_info:max{collector=~"volcano", cause=~"queue_not_leaf|queue_hierarchy_invalid|enqueue_stalled"}
      )
    labels:
      alertname: GpustallVolcanoQueuesBlocked
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, cause) (
        finding:gpustall_finding_info:max{collector=~"volcano", cause=~"scheduler_panic|scheduler_stalled|log_silent"}
      )
    labels:
      alertname: GpustallVolcanoNoCycles
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, workload, workload_type, cause) (finding:gpustall_finding_info:max{collector=~"volcano", severity!="info", namespace!=""})
    labels:
      alertname: GpustallVolcanoGangStuck
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, workload, workload_type, cause) (finding:gpustall_finding_info:max{collector=~"scheduling", outlook="stuck"})
    labels:
      alertname: GpustallWorkloadUnschedulable
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, node) (finding:gpustall_finding_info:max{collector=~"capacity|startup", node!="", severity!="info"})
    labels:
      alertname: GpustallNvmlProbeMissing
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, slurm_cluster, cause) (
        finding:gpustall_finding_info:max{collector=~"slurm", cause=~"controller_down|scrape_crashes_controller"}
      )
    labels:
      alertname: GpustallSlurmControllerDown
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, slurm_cluster, cause) (
        finding:gpustall_finding_info:max{collector=~"slurm", cause!~"controller_down|scrape_crashes_controller", slurm_cluster!=""}
      )
    labels:
      alertname: GpustallSlurmMetricsUnavailable
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, slurm_cluster, partition) (
        finding:gpustall_finding_info:max{collector=~"slurm_queue", cause=~"partition_busy|not_evaluated|nodes_unavailable|partition_too_small"}
      )
    labels:
      alertname: GpustallSlurmBacklogWithIdleNodes
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding) (
        finding:gpustall_finding_info:max{collector=~"slurm_queue", cause=~"resume_timeout|not_responding|unexpected_reboot|node_launch_failing|instance_failed|down_by_admin", partition=""}
      )
      * on (cluster, job) group_left (slurm_cluster) topk by (cluster, job) (1, group by (cluster, job, slurm_cluster) (last_over_time(gpustall_slurm_unavailable_nodes[5m])))
    labels:
      alertname: GpustallSlurmNodesDown
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding) (
        finding:gpustall_finding_info:max{collector=~"slurm_queue", cause=~"gpus_missing|kill_task_failed|prolog_epilog_failed|node_config_mismatch|slurmd_error|unknown|drained_by_admin|drained_by_operator", partition=""}
      )
      * on (cluster, job) group_left (slurm_cluster) topk by (cluster, job) (1, group by (cluster, job, slurm_cluster) (last_over_time(gpustall_slurm_unavailable_nodes[5m])))
    labels:
      alertname: GpustallSlurmNodesDrained
  - record: alertname_finding:gpustall_alert_findings:group
    expr: group by (cluster, job, finding, namespace, nodeset, cause) (finding:gpustall_finding_info:max{collector=~"slinky", cause=~"drain_blocked|left_drained"})
    labels:
      alertname: GpustallSlinkyDrainStuck
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, slurm_cluster, partition, cause) (
        finding:gpustall_finding_info:max{collector=~"slurm_queue", outlook=~"stuck|unknown", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure|budget_exhausted"}
      )
    labels:
      alertname: GpustallSlurmJobsStuck
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, cause) (
        finding:gpustall_finding_info:max{collector=~"slurm_queue", cause=~"gpus_missing|kill_task_failed|prolog_epilog_failed|node_config_mismatch|slurmd_error|unknown|resume_timeout|not_responding|unexpected_reboot|node_launch_failing|instance_failed", partition=""}
      )
      * on (cluster, job) group_left (slurm_cluster) topk by (cluster, job) (1, group by (cluster, job, slurm_cluster) (last_over_time(gpustall_slurm_unavailable_nodes[5m])))
      or group by (cluster, job, finding, cause) (
        finding:gpustall_finding_info:max{collector=~"slurm_queue", cause=~"drained_by_admin|down_by_admin|node_degraded", partition="", severity!="info"}
      )
      * on (cluster, job) group_left (slurm_cluster) topk by (cluster, job) (1, group by (cluster, job, slurm_cluster) (last_over_time(gpustall_slurm_unavailable_nodes[5m])))
    labels:
      alertname: GpustallSlurmNodeBroken
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, namespace, workload, workload_type, node, cause) (finding:gpustall_finding_info:max{collector=~"startup", node=""})
      or group by (cluster, job, finding, node, cause) (finding:gpustall_finding_info:max{collector=~"startup", node!=""})
    labels:
      alertname: GpustallPodsNotStarting
  - record: alertname_finding:gpustall_alert_findings:group
    expr: |-
      group by (cluster, job, finding, node, cause) (finding:gpustall_finding_info:max{collector=~"startup", node!=""})
      or group by (cluster, job, finding, cause) (finding:gpustall_finding_info:max{collector=~"startup", namespace="", workload="", node=""})
    labels:
      alertname: GpustallNodeFailingPods
  - record: alertname:gpustall_active_alerts:group
    expr: |-
      group by (cluster, alertname, alertstate, severity, namespace, workload, workload_type, cause) (
        ALERTS{alertname=~"GpustallJobHung|GpustallScaleInUnsafe|GpustallPodCreationRefused|GpustallVolcanoGangStuck|GpustallWorkloadUnschedulable"}
      )
      or group by (cluster, alertname, alertstate, severity, namespace, workload, workload_type) (ALERTS{alertname=~"GpustallGpusIdle|GpustallNodesNotComing"})
      or group by (cluster, alertname, alertstate, severity, namespace, kind, name, cause) (ALERTS{alertname=~"GpustallAutoscalerBroken|GpustallAutoscalerAtRisk"})
      or group by (cluster, alertname, alertstate, severity, namespace) (ALERTS{alertname=~"GpustallScaleInProbeBroken"})
      or group by (cluster, alertname, alertstate, severity, node) (
        ALERTS{alertname=~"GpustallGpusLost|GpustallGpusCordoned|GpustallNodeAdmissionStuck|GpustallNvmlProbeMissing"}
      )
      or group by (cluster, alertname, alertstate, severity, node, cause) (
        ALERTS{alertname=~"GpustallNodeFailingWorkloads|GpustallNodeRejectingPods|GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallNodeFailingPods"}
      )
      or group by (cluster, alertname, alertstate, severity, namespace, workload, workload_type, node) (ALERTS{alertname=~"GpustallWorkloadFailing"})
      or group by (cluster, alertname, alertstate, severity, namespace, cluster_queue, cause) (ALERTS{alertname=~"GpustallKueueWorkloadStuck"})
      or group by (cluster, alertname, alertstate, severity) (ALERTS{alertname=~"GpustallManyNodesRejectingPods"})
      or group by (cluster, alertname, alertstate, severity, namespace, workload, workload_type, slurm_cluster, partition) (ALERTS{alertname=~"GpustallWorkStillPending"})
      or group by (cluster, alertname, alertstate, severity, cause) (
        ALERTS{alertname=~"GpustallVolcanoNotScheduling|GpustallVolcanoQueuesBlocked|GpustallVolcanoNoCycles"}
      )
      or group by (cluster, alertname, alertstate, severity, slurm_cluster, cause) (
        ALERTS{alertname=~"GpustallSlurmControllerDown|GpustallSlurmMetricsUnavailable|GpustallSlurmNodeBroken"}
      )
      or group by (cluster, alertname, alertstate, severity, slurm_cluster, partition) (ALERTS{alertname=~"GpustallSlurmBacklogWithIdleNodes"})
      or group by (cluster, alertname, alertstate, severity, slurm_cluster) (ALERTS{alertname=~"GpustallSlurmNodesDown|GpustallSlurmNodesDrained"})
      or group by (cluster, alertname, alertstate, severity, namespace, nodeset, cause) (ALERTS{alertname=~"GpustallSlinkyDrainStuck"})
      or group by (cluster, alertname, alertstate, severity, slurm_cluster, partition, cause) (ALERTS{alertname=~"GpustallSlurmJobsStuck"})
      or group by (cluster, alertname, alertstate, severity, namespace, workload, workload_type, node, cause) (ALERTS{alertname=~"GpustallPodsNotStarting"})
  - record: finding:gpustall_covered_findings:min_distance
    expr: |-
      min by (cluster, job, finding) (
        group by (cluster, job, finding, caused_by) (finding:gpustall_finding_info:max{caused_by!=""})
        * on (cluster, job, caused_by) group_left () min by (cluster, job, caused_by) (
          label_replace(
            alertname_finding:gpustall_alert_findings:group{alertname!~"GpustallManyNodesRejectingPods|GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallNvmlProbeMissing|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"firing", severity="critical"}
            or alertname_finding:gpustall_alert_findings:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"firing", severity="critical"}
            and on (cluster, job, finding) finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"}
            or finding:gpustall_finding_info:max{collector=~"failure", cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch", node!=""}
            and on (cluster, node) alertname:gpustall_active_alerts:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNodeRejectingPods", node!="", cause!~"library_not_found|gpu_inaccessible", alertstate=~"firing", severity="critical"}
            or finding:gpustall_covered_findings:min_distance{alertstate="firing", except_severity=""} + 1 <= 10,
            "caused_by", "$1", "finding", "(.+)"
          )
        )
      )
    labels:
      alertstate: firing
  - record: finding:gpustall_covered_findings:min_distance
    expr: |-
      min by (cluster, job, finding) (
        group by (cluster, job, finding, caused_by) (finding:gpustall_finding_info:max{caused_by!=""})
        * on (cluster, job, caused_by) group_left () min by (cluster, job, caused_by) (
          label_replace(
            alertname_finding:gpustall_alert_findings:group{alertname!~"GpustallManyNodesRejectingPods|GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallNvmlProbeMissing|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"firing", severity!="info"}
            or alertname_finding:gpustall_alert_findings:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"firing", severity!="info"}
            and on (cluster, job, finding) finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"}
            or finding:gpustall_finding_info:max{collector=~"failure", cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch", node!=""}
            and on (cluster, node) alertname:gpustall_active_alerts:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNodeRejectingPods", node!="", cause!~"library_not_found|gpu_inaccessible", alertstate=~"firing", severity!="info"}
            or finding:gpustall_covered_findings:min_distance{alertstate="firing", except_severity="critical"} + 1 <= 10,
            "caused_by", "$1", "finding", "(.+)"
          )
        )
      )
    labels:
      alertstate: firing
      except_severity: critical
  - record: finding:gpustall_covered_findings:min_distance
    expr: |-
      min by (cluster, job, finding) (
        group by (cluster, job, finding, caused_by) (finding:gpustall_finding_info:max{caused_by!=""})
        * on (cluster, job, caused_by) group_left () min by (cluster, job, caused_by) (
          label_replace(
            alertname_finding:gpustall_alert_findings:group{alertname!~"GpustallManyNodesRejectingPods|GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallNvmlProbeMissing|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"pending|firing", severity="critical"}
            or alertname_finding:gpustall_alert_findings:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"pending|firing", severity="critical"}
            and on (cluster, job, finding) finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"}
            or finding:gpustall_finding_info:max{collector=~"failure", cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch", node!=""}
            and on (cluster, node) alertname:gpustall_active_alerts:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNodeRejectingPods", node!="", cause!~"library_not_found|gpu_inaccessible", alertstate=~"pending|firing", severity="critical"}
            or finding:gpustall_covered_findings:min_distance{alertstate="pending", except_severity=""} + 1 <= 10,
            "caused_by", "$1", "finding", "(.+)"
          )
        )
      )
    labels:
      alertstate: pending
  - record: finding:gpustall_covered_findings:min_distance
    expr: |-
      min by (cluster, job, finding) (
        group by (cluster, job, finding, caused_by) (finding:gpustall_finding_info:max{caused_by!=""})
        * on (cluster, job, caused_by) group_left () min by (cluster, job, caused_by) (
          label_replace(
            alertname_finding:gpustall_alert_findings:group{alertname!~"GpustallManyNodesRejectingPods|GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallNvmlProbeMissing|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"pending|firing", severity!="info"}
            or alertname_finding:gpustall_alert_findings:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate=~"pending|firing", severity!="info"}
            and on (cluster, job, finding) finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"}
            or finding:gpustall_finding_info:max{collector=~"failure", cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch", node!=""}
            and on (cluster, node) alertname:gpustall_active_alerts:group{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNodeRejectingPods", node!="", cause!~"library_not_found|gpu_inaccessible", alertstate=~"pending|firing", severity!="info"}
            or finding:gpustall_covered_findings:min_distance{alertstate="pending", except_severity="critical"} + 1 <= 10,
            "caused_by", "$1", "finding", "(.+)"
          )
        )
      )
    labels:
      alertstate: pending
      except_severity: critical
  - record: alertname:gpustall_suppressed_alerts:group
    expr: |-
      group without (job, finding) (alertname_finding:gpustall_alert_findings:group)
      unless group without (job, finding) (
        alertname_finding:gpustall_alert_findings:group
        unless on (cluster, job, finding) finding:gpustall_covered_findings:min_distance{alertstate="firing", except_severity=""}
        unless (
          alertname_finding:gpustall_alert_findings:group and on (cluster, job, finding) finding:gpustall_covered_findings:min_distance{alertstate="pending", except_severity=""}
          unless alertname_finding:gpustall_alert_findings:group offset 55m
        )
        unless (
          alertname_finding:gpustall_alert_findings:group{alertname=~"GpustallWorkStillPending|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
          and on (cluster, job, finding) (
            alertname_finding:gpustall_alert_findings:group{alertname!~"GpustallWorkStillPending|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate="firing", severity="critical"}
          )
        )
      )
  - record: alertname:gpustall_suppressed_alerts:group
    expr: |-
      group without (job, finding) (alertname_finding:gpustall_alert_findings:group)
      unless group without (job, finding) (
        alertname_finding:gpustall_alert_findings:group
        unless on (cluster, job, finding) finding:gpustall_covered_findings:min_distance{alertstate="firing", except_severity="critical"}
        unless (
          alertname_finding:gpustall_alert_findings:group and on (cluster, job, finding) finding:gpustall_covered_findings:min_distance{alertstate="pending", except_severity="critical"}
          unless alertname_finding:gpustall_alert_findings:group offset 55m
        )
        unless (
          alertname_finding:gpustall_alert_findings:group{alertname=~"GpustallWorkStillPending|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
          and on (cluster, job, finding) (
            alertname_finding:gpustall_alert_findings:group{alertname!~"GpustallWorkStillPending|GpustallSlurmBacklogWithIdleNodes|GpustallSlurmNodesDrained"}
            and ignoring (job, finding, alertstate, severity) alertname:gpustall_active_alerts:group{alertstate="firing", severity!="info"}
          )
        )
      )
    labels:
      except_severity: critical
- name: gpustall-activity
  rules:
  - alert: GpustallJobHung
    expr: |-
      (
        (
          max by (cluster, namespace, workload, workload_type, cause) (gpustall_activity_idle_gpus{cause="hang_suspected", job=~".*"})
          or max by (cluster, namespace, workload, workload_type, cause) (
            last_over_time(gpustall_activity_idle_gpus{cause="hang_suspected", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"activity", source=~"(gpu-metrics|pods)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        unless on (cluster, namespace, workload, workload_type) (
          (
            finding:gpustall_finding_info:max{collector=~"activity", cause="hang_suspected", outlook="unknown"}
            unless on (cluster, namespace, workload, workload_type) finding:gpustall_finding_info:max{collector=~"activity", cause="hang_suspected", outlook!="unknown"}
          )
          unless on (cluster, namespace, workload, workload_type) ALERTS{alertname="GpustallJobHung", alertstate="firing"}
        )
      )
      unless on (cluster, namespace, workload, workload_type, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallJobHung", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, cause) ALERTS{alertname="GpustallJobHung", severity="warning", alertstate="firing"}
      )
    for: 2m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: A job appears to hang, and still holds its GPUs.
      description: A hang is suspected on {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}GPU{{ else }}GPUs{{ end }}{{ if $labels.namespace }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }}{{ else }} of Slurm job {{ $labels.workload }}{{ end }}.{{ with printf "group by (node) (finding:gpustall_finding_info:max{collector=~\"activity\", cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=\"hang_suspected\", node!=\"\"})" $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }} The rank that differs is on {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "hang_suspected" }} A job was active, and all its GPUs have spun with no memory activity, or stopped, for the hang window. Read the log and take a stack dump of the rank that differs, before anyone restarts the job.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallJobHung.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=activity&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallGpusIdle
    expr: |-
      (
        max by (cluster, namespace, workload, workload_type) (
          sum by (cluster, job, instance, namespace, workload, workload_type) (gpustall_activity_idle_gpus{cause=~"gpu_unused|gpu_idle|gpus_partly_idle", job=~".*"})
        )
        or max by (cluster, namespace, workload, workload_type) (
          last_over_time((
            sum by (cluster, job, instance, namespace, workload, workload_type) (gpustall_activity_idle_gpus{cause=~"gpu_unused|gpu_idle|gpus_partly_idle", job=~".*"})
          )[5m:])
          unless on (cluster, job) (
            min by (cluster, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"activity", source=~"(gpu-metrics|pods)([./].+)?"}[3m])
            ) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      )
      unless on (cluster, namespace, workload, workload_type) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallGpusIdle", except_severity!="info"}
        unless on (cluster, namespace, workload, workload_type) ALERTS{alertname="GpustallGpusIdle", severity="info", alertstate="firing"}
      )
    for: 2h
    keep_firing_for: 5m
    labels:
      severity: info
    annotations:
      summary: A workload has held GPUs for hours without using them.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}GPU{{ else }}GPUs{{ end }}{{ if $labels.namespace }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }}{{ else }} of Slurm job {{ $labels.workload }}{{ end }} did no work for hours.{{ with printf "topk(1, (max by (namespace, workload, workload_type, cause) (gpustall_activity_idle_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=~\"gpu_unused|gpu_idle|gpus_partly_idle\"}) or on () max by (namespace, workload, workload_type, cause) (last_over_time(gpustall_activity_idle_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=~\"gpu_unused|gpu_idle|gpus_partly_idle\"}[5m]))))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "gpu_unused" }} A running workload holds GPUs that have no memory in use and have done nothing for the idle window. Check that its process finds the GPUs. If it needs none, ask its owner to remove the request.{{ else if eq $cause "gpu_idle" }} A running workload has memory on its GPUs, and they have done nothing for the idle window. Ask its owner whether it is still needed. Stopping it loses whatever it holds in memory.{{ else if eq $cause "gpus_partly_idle" }} A workload uses some of its GPUs, and the others have done nothing for the idle window. Check that it starts a process for each GPU, or request fewer.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallGpusIdle.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=activity&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}
- name: gpustall-autoscaling
  rules:
  - alert: GpustallAutoscalerBroken
    expr: |-
      (
        (
          max by (cluster, namespace, kind, name, cause) (
            gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", job=~".*"}
          )
          or max by (cluster, namespace, kind, name, cause) (
            last_over_time(gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        * on (cluster, namespace, kind, name) group_left (partition) (
          label_replace(group by (cluster, namespace, kind, name) (
            count by (cluster, namespace, kind, name) (
              group by (cluster, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{job=~".*"}[5m]))
            ) > 1
          ), "partition", "_several", "", "")
          or on (cluster, namespace, kind, name) group by (cluster, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{job=~".*"}[5m]))
        )
        or on (cluster, namespace, kind, name) (
          max by (cluster, namespace, kind, name, cause) (
            gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", job=~".*"}
          )
          or max by (cluster, namespace, kind, name, cause) (
            last_over_time(gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
      )
      unless on (cluster, namespace, kind, name, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallAutoscalerBroken", except_severity!="warning"}
        unless on (cluster, namespace, kind, name, cause) ALERTS{alertname="GpustallAutoscalerBroken", severity="warning", alertstate="firing"}
      )
    for: 10m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: An autoscaler cannot scale.
      description: '{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} cannot scale.{{ with printf "sum((max by (slurm_cluster, partition) (gpustall_slurm_partition_demand_gpus{cluster=%q}) or on () max by (slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_gpus{cluster=%q}[5m]))) and on (partition) (max by (namespace, kind, name, partition) (gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}) or on () max by (namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}[5m])))) > 0" $labels.cluster $labels.cluster $labels.cluster $labels.namespace $labels.kind $labels.name $labels.cluster $labels.namespace $labels.kind $labels.name | query }}{{ $n := first . | value }} Slurm jobs need {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} from it.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "operator_down" }} The KEDA operator is not running, or has stopped evaluating scalers. Their status is frozen and can look healthy. Check the operator''s pods and logs. If it is running, restart it.{{ else if eq $cause "stale_discovery" }} The target and its scale subresource exist, but the KEDA operator still requests an API version that was removed. Restart the KEDA operator. Editing or recreating the ScaledObject does not help.{{ else if eq $cause "target_missing" }} The object named in scaleTargetRef does not exist in the ScaledObject''s namespace. Create the target, or correct scaleTargetRef.name.{{ else if eq $cause "crd_missing" }} The cluster does not serve the target''s kind in that API group. Install the CRD, or correct scaleTargetRef.apiVersion and kind.{{ else if eq $cause "version_not_served" }} The target''s kind is served, but not in the API version named in scaleTargetRef. Set scaleTargetRef.apiVersion to the served version, then restart the KEDA operator.{{ else if eq $cause "no_scale_subresource" }} The target''s kind has no scale subresource, so no autoscaler can resize it. Add the scale subresource to its CRD, or scale a kind that has one.{{ else if eq $cause "cluster_scoped_target" }} The target''s kind is cluster-scoped, and KEDA scales only namespaced objects. Point scaleTargetRef at a namespaced object. Restarting the operator does not help.{{ else if eq $cause "competing_scalers" }} Several ScaledObjects have the same target, so each overwrites the replica count that the others set. Move all the triggers into one ScaledObject, then delete the others.{{ else if eq $cause "stuck_at_zero" }} KEDA reports Ready and should have started replicas, but the target stays at 0. Restart the KEDA operator, whose discovery cache goes stale when a CRD drops a version. Then read its logs.{{ else if eq $cause "stuck_paused" }} KEDA still reports Paused=True although no annotation pauses the scaler. Add the autoscaling.keda.sh/paused annotation and remove it again, so that KEDA reconciles the scaler.{{ else if eq $cause "query_empty" }} A trigger''s query returns no usable value. By default KEDA treats that as 0, stays Ready and scales in. Correct the metric name and labels, or restore the scrape that supplies the metric.{{ else if eq $cause "query_multiple_series" }} A trigger''s query returns several series, and KEDA accepts only one. Aggregate the query: use max() for copies of one value, and sum() for parts of a total.{{ else if eq $cause "query_error" }} Prometheus rejects a trigger''s query, or the result has a type that KEDA cannot read. Correct the query so that it returns an instant vector with one series.{{ else if eq $cause "credentials_missing" }} A trigger needs credentials, and its TriggerAuthentication, Secret or Secret key is missing. Create the missing TriggerAuthentication or Secret, then restart the KEDA operator.{{ else if eq $cause "trigger_error" }} KEDA reports that a trigger is failing, and gpustall''s query checks do not explain why. Read the KEDAScalerFailed events, and check that the KEDA operator can reach the trigger''s source.{{ else if eq $cause "fallback" }} A trigger keeps failing, so the replica count comes from spec.fallback instead of demand. Ready stays True. Fix the failing trigger. The KEDAScalerFailed events say why it fails.{{ else if eq $cause "hpa_failing" }} The scaler''s HorizontalPodAutoscaler cannot be created, cannot read its metrics, or cannot resize the target. Read the HPA''s conditions, and check the metrics API that they name.{{ else if eq $cause "invalid_spec" }} KEDA rejects the replica counts, a trigger, the scalingModifiers or a pause annotation. Correct the field that the finding names.{{ else if eq $cause "unknown" }} The scaler is not ready or does not follow demand, and neither its status nor a probe shows why. Read the scaler''s events and the KEDA operator''s logs.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallAutoscalerBroken.md
      dashboard_url: /d/gpustall-autoscaling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}&workload={{ $labels.name | urlquery }}
  - alert: GpustallAutoscalerBroken
    expr: |-
      (
        (
          max by (cluster, namespace, kind, name, cause) (
            gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", job=~".*"}
          )
          or max by (cluster, namespace, kind, name, cause) (
            last_over_time(gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        * on (cluster, namespace, kind, name) group_left (partition) (
          label_replace(group by (cluster, namespace, kind, name) (
            count by (cluster, namespace, kind, name) (
              group by (cluster, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{job=~".*"}[5m]))
            ) > 1
          ), "partition", "_several", "", "")
          or on (cluster, namespace, kind, name) group by (cluster, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{job=~".*"}[5m]))
        )
        * on (cluster, namespace, kind, name) group_left () (
          sum by (cluster, namespace, kind, name) (
            group by (cluster, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{job=~".*"}[5m]))
            * on (cluster, partition) group_left () (
              max by (cluster, partition) (gpustall_slurm_partition_demand_jobs)
              or max by (cluster, partition) (
                last_over_time(gpustall_slurm_partition_demand_jobs[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"slurm_queue", source=~"(pending-reasons)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
              or max by (cluster, partition) (gpustall_slurm_partition_unheld_pending_jobs)
              or max by (cluster, partition) (
                last_over_time(gpustall_slurm_partition_unheld_pending_jobs[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"slurm", source=~"(partitions)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          ) > 0
        )
      )
      unless on (cluster, namespace, kind, name, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallAutoscalerBroken", except_severity!="critical"}
        unless on (cluster, namespace, kind, name, cause) ALERTS{alertname="GpustallAutoscalerBroken", severity="critical", alertstate="firing"}
      )
    for: 10m
    keep_firing_for: 3m
    labels:
      severity: critical
    annotations:
      summary: An autoscaler cannot scale.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in {{ if eq $labels.partition "_several" }}partitions {{ with printf "group by (partition) ((max by (namespace, kind, name, partition) (gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}) or on () max by (namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}[5m]))))" $labels.cluster $labels.namespace $labels.kind $labels.name $labels.cluster $labels.namespace $labels.kind $labels.name | query }}{{ range $i, $found := sortByLabel "partition" . }}{{ if $i }}, {{ end }}{{ $found.Labels.partition }}{{ end }}{{ end }}{{ else }}partition {{ $labels.partition }}{{ end }}, and {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} cannot scale.{{ with printf "sum((max by (slurm_cluster, partition) (gpustall_slurm_partition_demand_gpus{cluster=%q}) or on () max by (slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_gpus{cluster=%q}[5m]))) and on (partition) (max by (namespace, kind, name, partition) (gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}) or on () max by (namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}[5m])))) > 0" $labels.cluster $labels.cluster $labels.cluster $labels.namespace $labels.kind $labels.name $labels.cluster $labels.namespace $labels.kind $labels.name | query }}{{ $n := first . | value }} Slurm jobs need {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} from it.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "operator_down" }} The KEDA operator is not running, or has stopped evaluating scalers. Their status is frozen and can look healthy. Check the operator''s pods and logs. If it is running, restart it.{{ else if eq $cause "stale_discovery" }} The target and its scale subresource exist, but the KEDA operator still requests an API version that was removed. Restart the KEDA operator. Editing or recreating the ScaledObject does not help.{{ else if eq $cause "target_missing" }} The object named in scaleTargetRef does not exist in the ScaledObject''s namespace. Create the target, or correct scaleTargetRef.name.{{ else if eq $cause "crd_missing" }} The cluster does not serve the target''s kind in that API group. Install the CRD, or correct scaleTargetRef.apiVersion and kind.{{ else if eq $cause "version_not_served" }} The target''s kind is served, but not in the API version named in scaleTargetRef. Set scaleTargetRef.apiVersion to the served version, then restart the KEDA operator.{{ else if eq $cause "no_scale_subresource" }} The target''s kind has no scale subresource, so no autoscaler can resize it. Add the scale subresource to its CRD, or scale a kind that has one.{{ else if eq $cause "cluster_scoped_target" }} The target''s kind is cluster-scoped, and KEDA scales only namespaced objects. Point scaleTargetRef at a namespaced object. Restarting the operator does not help.{{ else if eq $cause "competing_scalers" }} Several ScaledObjects have the same target, so each overwrites the replica count that the others set. Move all the triggers into one ScaledObject, then delete the others.{{ else if eq $cause "stuck_at_zero" }} KEDA reports Ready and should have started replicas, but the target stays at 0. Restart the KEDA operator, whose discovery cache goes stale when a CRD drops a version. Then read its logs.{{ else if eq $cause "stuck_paused" }} KEDA still reports Paused=True although no annotation pauses the scaler. Add the autoscaling.keda.sh/paused annotation and remove it again, so that KEDA reconciles the scaler.{{ else if eq $cause "query_empty" }} A trigger''s query returns no usable value. By default KEDA treats that as 0, stays Ready and scales in. Correct the metric name and labels, or restore the scrape that supplies the metric.{{ else if eq $cause "query_multiple_series" }} A trigger''s query returns several series, and KEDA accepts only one. Aggregate the query: use max() for copies of one value, and sum() for parts of a total.{{ else if eq $cause "query_error" }} Prometheus rejects a trigger''s query, or the result has a type that KEDA cannot read. Correct the query so that it returns an instant vector with one series.{{ else if eq $cause "credentials_missing" }} A trigger needs credentials, and its TriggerAuthentication, Secret or Secret key is missing. Create the missing TriggerAuthentication or Secret, then restart the KEDA operator.{{ else if eq $cause "trigger_error" }} KEDA reports that a trigger is failing, and gpustall''s query checks do not explain why. Read the KEDAScalerFailed events, and check that the KEDA operator can reach the trigger''s source.{{ else if eq $cause "fallback" }} A trigger keeps failing, so the replica count comes from spec.fallback instead of demand. Ready stays True. Fix the failing trigger. The KEDAScalerFailed events say why it fails.{{ else if eq $cause "hpa_failing" }} The scaler''s HorizontalPodAutoscaler cannot be created, cannot read its metrics, or cannot resize the target. Read the HPA''s conditions, and check the metrics API that they name.{{ else if eq $cause "invalid_spec" }} KEDA rejects the replica counts, a trigger, the scalingModifiers or a pause annotation. Correct the field that the finding names.{{ else if eq $cause "unknown" }} The scaler is not ready or does not follow demand, and neither its status nor a probe shows why. Read the scaler''s events and the KEDA operator''s logs.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallAutoscalerBroken.md
      dashboard_url: /d/gpustall-autoscaling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}&workload={{ $labels.name | urlquery }}
  - alert: GpustallAutoscalerAtRisk
    expr: |-
      (
        max by (cluster, namespace, kind, name, cause) (
          gpustall_keda_problem{cause=~"job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|value_metric_type", job=~".*"}
        )
        or max by (cluster, namespace, kind, name, cause) (
          last_over_time(gpustall_keda_problem{cause=~"job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|value_metric_type", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[3m])
            ) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      )
      unless on (cluster, namespace, kind, name, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallAutoscalerAtRisk", except_severity!="warning"}
        unless on (cluster, namespace, kind, name, cause) ALERTS{alertname="GpustallAutoscalerAtRisk", severity="warning", alertstate="firing"}
      )
    for: 1h
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: An autoscaler's settings put Slurm jobs at risk.
      description: 'The settings of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} put Slurm jobs at risk.{{ with printf "sum((max by (slurm_cluster, partition) (gpustall_slurm_partition_demand_gpus{cluster=%q}) or on () max by (slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_gpus{cluster=%q}[5m]))) and on (partition) (max by (namespace, kind, name, partition) (gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}) or on () max by (namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{cluster=%q, namespace=%q, kind=%q, name=%q}[5m])))) > 0" $labels.cluster $labels.cluster $labels.cluster $labels.namespace $labels.kind $labels.name $labels.cluster $labels.namespace $labels.kind $labels.name | query }}{{ $n := first . | value }} Slurm jobs need {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} from it.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "null_reads_as_zero" }} A warning: if a trigger''s Slurm metric disappears, KEDA treats the queue as empty and removes the workers. Set ignoreNullValues: "false" on the trigger, and remove `or vector(0)` from its query.{{ else if eq $cause "job_exceeds_max_replicas" }} A warning: a pending Slurm job needs more nodes than maxReplicaCount allows, so scaling will not start it. Raise maxReplicaCount, or ask the job''s owner to cancel it or request fewer nodes.{{ else if eq $cause "value_metric_type" }} A warning: a trigger on pending Slurm jobs has metricType: Value, so the HPA adds no worker for a short queue. Use metricType: AverageValue with a query that counts both pending and running jobs.{{ else if eq $cause "paused_with_demand" }} A warning: an annotation pauses scaling out while work is waiting. Find out why the scaler was paused. Remove the annotation if the pause is no longer needed.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallAutoscalerAtRisk.md
      dashboard_url: /d/gpustall-autoscaling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}&workload={{ $labels.name | urlquery }}
  - alert: GpustallScaleInUnsafe
    expr: |-
      (
        max by (cluster, namespace, workload, workload_type, cause) (gpustall_scale_in_problem{job=~".*"})
        or max by (cluster, namespace, workload, workload_type, cause) (
          last_over_time(gpustall_scale_in_problem{job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"scale_in", source=~"(pods|podprobemarkers)([./].+)?"}[3m])
            ) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      )
      unless on (cluster, namespace, workload, workload_type, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallScaleInUnsafe", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, cause) ALERTS{alertname="GpustallScaleInUnsafe", severity="warning", alertstate="firing"}
      )
    for: 30m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: The next scale-in may remove busy pods first.
      description: 'The next scale-in of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }} may remove busy pods first.{{ with printf "sum((max by (namespace, workload, workload_type, cause) (gpustall_scale_in_exposed_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}) or on () max by (namespace, workload, workload_type, cause) (last_over_time(gpustall_scale_in_exposed_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause | query }}{{ $n := first . | value }} This puts {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}pod{{ else }}pods{{ end }} at risk.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "uniform_cost" }} Busy and idle pods have the same deletion cost, so a scale-in can remove busy pods first. Fix the probe or controller that should lower the cost of idle pods. A cost in the template hides a failure.{{ else if eq $cause "missing_cost" }} Some pods have no deletion cost. It counts as 0, so a scale-in can remove a busy pod before an idle one. Fix the probe or controller that should write the cost. Give idle pods a negative cost, so that they go first.{{ else if eq $cause "inverted_cost" }} Busy pods have a lower deletion cost than idle ones, and the lowest cost is removed first. Give idle pods the lower cost, and check that costs are updated when a pod takes or ends work.{{ else if eq $cause "cost_ignored" }} The pods'' deletion costs are under a key that their controller does not read, or it reads no cost at all. Write the annotation that the controller reads. A StatefulSet reads none: use a Deployment or a CloneSet.{{ else if eq $cause "unknown" }} Busy pods have no higher deletion cost than idle ones, and the controller''s deletion order is not known. Find out how the controller picks pods to remove, and give idle pods the lower cost if it reads one.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallScaleInUnsafe.md
      dashboard_url: /d/gpustall-autoscaling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=scale_in&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallScaleInProbeBroken
    expr: |-
      (
        (
          max by (cluster, namespace, marker) (gpustall_scale_in_marker_broken{job=~".*"})
          or max by (cluster, namespace, marker) (
            last_over_time(gpustall_scale_in_marker_broken{job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scale_in", source=~"(pods|podprobemarkers)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        ) == 1
      )
      unless on (cluster, namespace) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallScaleInProbeBroken", except_severity!="warning"}
        unless on (cluster, namespace) ALERTS{alertname="GpustallScaleInProbeBroken", severity="warning", alertstate="firing"}
      )
    for: 45m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A PodProbeMarker marks none of its pods.
      description: PodProbeMarker {{ $labels.namespace }}/{{ $labels.marker }} has marked none of the pods that it selects. Check the probe's container name and command, and that kruise-daemon runs on the pods' nodes.
      runbook_url: docs/runbooks/GpustallScaleInProbeBroken.md
      dashboard_url: /d/gpustall-autoscaling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=scale_in&namespace={{ $labels.namespace | urlquery }}
- name: gpustall-capacity
  rules:
  - alert: GpustallGpusLost
    expr: |-
      (
        (
          max by (cluster, node) (gpustall_capacity_lost_gpus{cause!="node_cordoned", job=~".*"})
          or max by (cluster, node) (
            last_over_time(gpustall_capacity_lost_gpus{cause!="node_cordoned", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"capacity", source=~"(nodes)([./].+)?"}[3m])) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        or count by (cluster) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallGpusLost"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
        )
        and on (cluster) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallGpusLost"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
          and on (cluster, node) (
            max by (cluster, node) (gpustall_capacity_lost_gpus{cause!="node_cordoned", job=~".*"})
            or max by (cluster, node) (
              last_over_time(gpustall_capacity_lost_gpus{cause!="node_cordoned", job=~".*"}[5m])
              unless on (cluster, job) (
                min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"capacity", source=~"(nodes)([./].+)?"}[3m])) == 1
                and on (cluster, job, instance)
                process_start_time_seconds == process_start_time_seconds offset 3m
              )
            )
          )
          unless on (cluster, node) ALERTS{alertname="GpustallNodeRejectingPods", alertstate="firing"}
        )
      )
      unless on (cluster, node) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallGpusLost", except_severity!="warning"}
        unless on (cluster, node) ALERTS{alertname="GpustallGpusLost", severity="warning", alertstate="firing"}
      )
    for: 11m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: A node's GPUs are out of service.
      description: '{{ if $labels.node }}{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}GPU is{{ else }}GPUs are{{ end }} out of service on {{ $labels.node }}.{{ else }}GPUs are out of service on {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node{{ else }}nodes{{ end }}.{{ with printf "group by (node) (topk(10, group by (node) (finding:gpustall_aggregated_findings:max{collector=\"capacity\", cluster=%q, cause!=\"node_cordoned\"})))" $labels.cluster | query }} They include {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ with printf "sum((max by (node, cause) (gpustall_capacity_lost_gpus{cluster=%q, cause!=\"node_cordoned\"}) or on () max by (node, cause) (last_over_time(gpustall_capacity_lost_gpus{cluster=%q, cause!=\"node_cordoned\"}[5m]))) and on (node) finding:gpustall_aggregated_findings:max{collector=\"capacity\", cluster=%q, cause!=\"node_cordoned\"}) > 0" $labels.cluster $labels.cluster $labels.cluster | query }}{{ $n := first . | value }} They have lost {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }} Look for a change that they have in common.{{ end }}{{ with printf "(max by (node, cause) (gpustall_capacity_lost_gpus{cluster=%q, node=%q, cause!=\"node_cordoned\"}) or on () max by (node, cause) (last_over_time(gpustall_capacity_lost_gpus{cluster=%q, node=%q, cause!=\"node_cordoned\"}[5m]))) or on () topk(1, count by (cause) (finding:gpustall_aggregated_findings:max{collector=\"capacity\", cluster=%q, cause!=\"node_cordoned\"}))" $labels.cluster $labels.node $labels.cluster $labels.node $labels.cluster | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "gpus_unallocatable" }} Some of the node''s GPUs are not allocatable. They are marked unhealthy or tainted, or the plugin has stopped. Read the device plugin''s log and look for Xid errors. Restart the plugin only once the GPUs are known to work.{{ else if eq $cause "gpus_not_advertised" }} The node has GPUs and advertises none, because no device plugin or DRA driver has registered them. Check the node''s driver, container toolkit and device plugin pods, and that their DaemonSets tolerate its taints.{{ else if eq $cause "gpus_missing" }} The node advertises fewer GPUs than its labels say, than it had earlier, or than others of its instance type. Compare the GPUs that the driver lists, and look for Xid errors. A GPU that is off the bus needs a reboot.{{ else if eq $cause "node_not_ready" }} A GPU node is NotReady or unreachable. Read the node''s Ready condition, then check that the machine is up and its kubelet is running.{{ else if eq $cause "node_unhealthy" }} A node condition or taint reports a fault on a GPU node. Investigate and repair the node. Do not tolerate or remove the taint while the fault lasts.{{ else if eq $cause "driver_upgrade_stuck" }} The GPU Operator''s driver upgrade has failed on the node, or has stayed at one step for too long. Read the logs of the node''s driver pod and of the GPU Operator, and fix what they report.{{ else if eq $cause "mig_change_stuck" }} The MIG manager has stopped the node''s device plugin for a change of layout, and has not finished the change. Read the MIG manager''s log, fix what it reports, and restart its pod. It does not retry by itself.{{ else if eq $cause "unknown" }} Reserved for lost GPUs that have none of the other causes. Every state of a Node currently has one. Describe the node, and read the device plugin''s log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallGpusLost.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=capacity&node={{ $labels.node | urlquery }}
  - alert: GpustallGpusCordoned
    expr: |-
      (
        (
          group by (cluster, node) (
            finding:gpustall_finding_info:max{collector=~"capacity", cause="node_cordoned", severity!="info", node!=""}
          )
        )
        or count by (cluster) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallGpusCordoned"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
        )
        and on (cluster) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallGpusCordoned"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
          and on (cluster, node) (
            group by (cluster, node) (
              finding:gpustall_finding_info:max{collector=~"capacity", cause="node_cordoned", severity!="info", node!=""}
            )
          )
        )
      )
      unless on (cluster, node) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallGpusCordoned", except_severity!="warning"}
        unless on (cluster, node) ALERTS{alertname="GpustallGpusCordoned", severity="warning", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A cordon has kept a node's GPUs idle for a day.
      description: '{{ if $labels.node }}{{ $labels.node }} has been cordoned for over a day.{{ with printf "sum((max by (node, cause) (gpustall_capacity_lost_gpus{cluster=%q, node=%q, cause=\"node_cordoned\"}) or on () max by (node, cause) (last_over_time(gpustall_capacity_lost_gpus{cluster=%q, node=%q, cause=\"node_cordoned\"}[5m])))) > 0" $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }}{{ else }}{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node has{{ else }}nodes have{{ end }} been cordoned for over a day.{{ with printf "group by (node) (topk(10, group by (node) (finding:gpustall_aggregated_findings:max{collector=\"capacity\", cluster=%q, cause=\"node_cordoned\"})))" $labels.cluster | query }} They include {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ end }} If the maintenance is over, remove the cordon.'
      runbook_url: docs/runbooks/GpustallGpusCordoned.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=capacity&node={{ $labels.node | urlquery }}
- name: gpustall-creation
  rules:
  - alert: GpustallPodCreationRefused
    expr: |-
      (
        (
          max by (cluster, namespace, workload, workload_type, cause) (
            gpustall_creation_refused_pods{cause!~"quota_exhausted|webhook_unavailable|volcano_controller_down", job=~".*"}
          )
          or max by (cluster, namespace, workload, workload_type, cause) (
            last_over_time(gpustall_creation_refused_pods{cause!~"quota_exhausted|webhook_unavailable|volcano_controller_down", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        or (
          (
            max by (cluster, namespace, workload, workload_type, cause) (gpustall_creation_refused_pods{cause="quota_exhausted", job=~".*"})
            or max by (cluster, namespace, workload, workload_type, cause) (
              last_over_time(gpustall_creation_refused_pods{cause="quota_exhausted", job=~".*"}[5m])
              unless on (cluster, job) (
                min by (cluster, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[3m])
                ) == 1
                and on (cluster, job, instance)
                process_start_time_seconds == process_start_time_seconds offset 3m
              )
            )
          )
          and on (cluster, namespace, workload, workload_type, cause) (
            max by (cluster, namespace, workload, workload_type, cause) (gpustall_creation_refused_gpus{outlook="stuck", job=~".*"})
            or max by (cluster, namespace, workload, workload_type, cause) (
              last_over_time(gpustall_creation_refused_gpus{outlook="stuck", job=~".*"}[5m])
              unless on (cluster, job) (
                min by (cluster, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[3m])
                ) == 1
                and on (cluster, job, instance)
                process_start_time_seconds == process_start_time_seconds offset 3m
              )
            )
          )
        )
        or (
          sum by (cluster, cause) (
            (
              max by (cluster, namespace, workload, workload_type, cause) (gpustall_creation_refused_pods{cause=~"webhook_unavailable|volcano_controller_down", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, cause) (
                last_over_time(gpustall_creation_refused_pods{cause=~"webhook_unavailable|volcano_controller_down", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          )
          * on (cluster, cause) group_left (webhook) label_replace(group by (cluster, cause) (
            last_over_time(gpustall_creation_refused_gpus{blocker=~"[mv](pod|job|deployment|statefulset)[.]kb[.]io"}[5m])
          ), "webhook", "kueue", "", "")
          or ignoring (webhook) sum by (cluster, cause) (
            (
              max by (cluster, namespace, workload, workload_type, cause) (gpustall_creation_refused_pods{cause=~"webhook_unavailable|volcano_controller_down", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, cause) (
                last_over_time(gpustall_creation_refused_pods{cause=~"webhook_unavailable|volcano_controller_down", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          )
        )
      )
      unless on (cluster, namespace, workload, workload_type, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallPodCreationRefused", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, cause) ALERTS{alertname="GpustallPodCreationRefused", severity="warning", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: A controller's pods are refused, and waiting will not help.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }} cannot be created.{{ if $labels.namespace }}{{ with printf "sum((max by (namespace, workload, workload_type, cause, blocker, outlook) (gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}) or on () max by (namespace, workload, workload_type, cause, blocker, outlook) (last_over_time(gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause | query }}{{ $n := first . | value }} The missing pods request {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with printf "group by (blocker) ((max by (namespace, workload, workload_type, cause, blocker, outlook) (gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, cause, blocker, outlook) (last_over_time(gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}[5m]))))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause | query }} The error names {{ range $i, $found := sortByLabel "blocker" . }}{{ if $i }}, {{ end }}{{ $found.Labels.blocker }}{{ end }}.{{ end }}{{ else }}{{ with printf "sum((max by (namespace, workload, workload_type, cause, blocker, outlook) (gpustall_creation_refused_gpus{cluster=%q, cause=%q}) or on () max by (namespace, workload, workload_type, cause, blocker, outlook) (last_over_time(gpustall_creation_refused_gpus{cluster=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.cause $labels.cluster $labels.cause | query }}{{ $n := first . | value }} The missing pods request {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with printf "group by (blocker) ((max by (namespace, workload, workload_type, cause, blocker, outlook) (gpustall_creation_refused_gpus{cluster=%q, cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, cause, blocker, outlook) (last_over_time(gpustall_creation_refused_gpus{cluster=%q, cause=%q, blocker!=\"\"}[5m]))))" $labels.cluster $labels.cause $labels.cluster $labels.cause | query }} The error names {{ range $i, $found := sortByLabel "blocker" . }}{{ if $i }}, {{ end }}{{ $found.Labels.blocker }}{{ end }}.{{ end }}{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "quota_exhausted" }} The workload''s own pods or volumes use up the namespace''s ResourceQuota. Raise the quota or run fewer pods.{{ else if eq $cause "quota_too_small" }} One pod, or an object that it needs, requests more than a ResourceQuota''s whole limit, or no quota covers it. Raise the quota or request less. Waiting does not help.{{ else if eq $cause "quota_exhausted" }} A pod fits in a ResourceQuota, but too much of the quota is in use. Wait if other workloads use the quota. If the workload''s own pods use it, raise the quota or run fewer pods.{{ else if eq $cause "quota_requires_limits" }} A ResourceQuota on CPU or memory requires a request or limit that a container does not set. Set the request or limit on every container, including init containers, or add a LimitRange with defaults.{{ else if eq $cause "limit_range" }} A request or limit is outside the range that the namespace''s LimitRange allows. Change the workload''s resources, or the LimitRange.{{ else if eq $cause "pod_invalid" }} The pod fails validation. A common reason is a LimitRange whose default limit is below the pod''s request. Correct the field that the error names.{{ else if eq $cause "pod_security" }} Pod Security admission, OpenShift''s SecurityContextConstraints or a PodSecurityPolicy rejects the pod. Remove the privileges that the error lists, or run the workload in a namespace that allows them.{{ else if eq $cause "service_account_missing" }} The pod''s ServiceAccount does not exist in its namespace. Create the ServiceAccount, or correct serviceAccountName.{{ else if eq $cause "priority_class_missing" }} The pod''s PriorityClass does not exist. Correct priorityClassName, or install the PriorityClass.{{ else if eq $cause "runtime_class_missing" }} The pod''s RuntimeClass does not exist. Correct runtimeClassName, or install the RuntimeClass.{{ else if eq $cause "policy_denied" }} An admission webhook, such as Kyverno or Gatekeeper, or an admission policy denies the pod. Change the workload as the policy''s message says, or ask the policy''s owner for an exception.{{ else if eq $cause "webhook_unavailable" }} The API server cannot call an admission webhook whose failurePolicy is Fail, so it refuses every matching pod. Restore the webhook''s server. If it was uninstalled, delete the webhook configuration that it left behind.{{ else if eq $cause "queue_missing" }} A Volcano Job names a queue that does not exist, so it gets no PodGroup and no pods. Create the queue or correct spec.queue, then submit the Job again.{{ else if eq $cause "volcano_controller_down" }} Volcano''s controller manager does not process new Jobs, so they get no status, PodGroup or pods. Check the volcano-controllers pod and its log.{{ else if eq $cause "children_not_created" }} An operator''s object, such as a TrainJob or a RayCluster, is not suspended and has no child objects. Check that the operator runs, and search its log for the object''s name.{{ else if eq $cause "leader_not_scheduled" }} With exclusive placement, JobSet''s webhook refuses a Job''s other pods until its first pod has a node. Find out why the Job''s first pod is Pending. The pod template needs no change for this refusal.{{ else if eq $cause "unknown" }} A controller lacks pods, and its error is not recognised or no Event gives one. Read the controller''s Events and conditions.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallPodCreationRefused.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=creation&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
- name: gpustall-failure
  rules:
  - alert: GpustallNodeFailingWorkloads
    expr: |-
      (
        (
          (
            sum by (cluster, node, cause) (
              max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_failure_workloads{node!~"|_overflow", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, node, cause) (
                last_over_time(gpustall_failure_workloads{node!~"|_overflow", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"failure", source=~"(pods)([./].+)?"}[3m])) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            ) >= 2
          )
          unless on (cluster, node) (
            max by (cluster, node) (gpustall_node_cordoned)
            or max by (cluster, node) (
              last_over_time(gpustall_node_cordoned[5m])
              unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
            )
          )
        )
        unless on (cluster, node, cause) (
          (
            gpustall_failure_workloads{cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch"}
            and on (cluster, node) ALERTS{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNodeRejectingPods", node!="", cause!~"library_not_found|gpu_inaccessible", alertstate="firing"}
            or alertname:gpustall_suppressed_alerts:group{alertname="GpustallNodeFailingWorkloads"}
          )
          unless on (cluster, node, cause) ALERTS{alertname="GpustallNodeFailingWorkloads", alertstate="firing"}
        )
      )
      unless on (cluster, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNodeFailingWorkloads", except_severity!="critical"}
        unless on (cluster, node, cause) ALERTS{alertname="GpustallNodeFailingWorkloads", severity="critical", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 6m
    labels:
      severity: critical
    annotations:
      summary: Several workloads fail on a node, and the node is at fault.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}workload{{ else }}workloads{{ end }} failed because of node {{ $labels.node }}.{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_failure_idle_gpus{cluster=%q, node=%q, cause=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_failure_idle_gpus{cluster=%q, node=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cause $labels.cluster $labels.node $labels.cause | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }} Check the node, and cordon it if it is faulty. The workloads'' error follows.{{ with $cause := $labels.cause }}{{ if eq $cause "killed_by_signal" }} A signal ended the process, and no object says who sent it. Read the end of the log, and the node''s kernel log.{{ else if eq $cause "nonzero_exit" }} The process exited with an error code, and no text that was read says why. Read the end of the log.{{ else if eq $cause "gpu_out_of_memory" }} The process ran out of GPU memory. Reduce the batch size or the sequence length, or use more or larger GPUs.{{ else if eq $cause "cuda_kernel_error" }} A CUDA kernel failed an assertion or accessed invalid memory. Run it again with CUDA_LAUNCH_BLOCKING=1 to find the call.{{ else if eq $cause "gpu_driver_mismatch" }} The image''s CUDA libraries do not work with the node''s driver. Use an image whose CUDA version the driver supports, or update the driver.{{ else if eq $cause "gpu_not_visible" }} The process found no GPU. Check the GPU request, the runtime class and CUDA_VISIBLE_DEVICES.{{ else if eq $cause "gpu_hardware_error" }} The process reported a hardware fault, such as an uncorrectable ECC or NVLink error. Look for an Xid in the node''s kernel log, and take the node out of service if there is one.{{ else if eq $cause "disk_full" }} The process could not write, because a file system or a quota is full. Free space on that volume, or enlarge it.{{ else if eq $cause "nccl_network_error" }} A connection between ranks failed. Check whether the peer failed first, and then the network between the nodes.{{ else if eq $cause "download_failed" }} A model or a data set could not be downloaded. Check its name, the credentials and the network.{{ else if eq $cause "application_error" }} The process ended with an exception that has no more specific cause. Read the traceback in the log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallNodeFailingWorkloads.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=failure&node={{ $labels.node | urlquery }}
  - alert: GpustallWorkloadFailing
    expr: |-
      (
        (
          max by (cluster, namespace, workload, workload_type, node) (gpustall_failure_persistent_workloads{job=~".*"})
          or max by (cluster, namespace, workload, workload_type, node) (
            last_over_time(gpustall_failure_persistent_workloads{job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"failure", source=~"(pods)([./].+)?"}[3m])) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        unless on (cluster, namespace, workload, workload_type, node) (
          (
            gpustall_failure_persistent_workloads and on (cluster, node, cause) ALERTS{alertname="GpustallNodeFailingWorkloads"}
            or (
              gpustall_failure_workloads{cause=~"gpu_hardware_error|gpu_not_visible|gpu_driver_mismatch"}
              and on (cluster, node) ALERTS{alertname=~"GpustallNvmlInitFailing|GpustallGpuUnhealthy|GpustallGpuHardwareFault|GpustallGpusLost|GpustallNodeRejectingPods", node!="", cause!~"library_not_found|gpu_inaccessible", alertstate="firing"}
            )
          )
          unless on (cluster, namespace, workload, workload_type, node) ALERTS{alertname="GpustallWorkloadFailing", alertstate="firing"}
        )
      )
      unless on (cluster, namespace, workload, workload_type, node) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallWorkloadFailing", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, node) ALERTS{alertname="GpustallWorkloadFailing", severity="warning", alertstate="firing"}
      )
    for: 12m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: A GPU workload keeps failing, or one of its ranks has failed and the others hold their GPUs.
      description: 'Pods{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }} have failed, and the work has not recovered.{{ if $labels.node }} Node {{ $labels.node }} may be at fault.{{ end }}{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_failure_idle_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, node=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_failure_idle_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, node=%q}[5m])))) > 0" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.node $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.node | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }}{{ with printf "topk(1, (max by (namespace, workload, workload_type, node, cause) (gpustall_failure_persistent_workloads{cluster=%q, namespace=%q, workload=%q, workload_type=%q, node=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_failure_persistent_workloads{cluster=%q, namespace=%q, workload=%q, workload_type=%q, node=%q}[5m]))))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.node $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.node | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "out_of_memory" }} The kernel killed a process at its memory limit. This is host memory, not GPU memory. Raise the memory limit, or reduce what the process keeps in memory.{{ else if eq $cause "evicted" }} The kubelet evicted the pod: the node ran low on memory or disk, or the pod exceeded a storage limit. Request what the pod uses of the resource in the message.{{ else if eq $cause "preempted" }} A scheduler or Kueue stopped the work to make room for other work. Raise its priority, or let it resume from checkpoints.{{ else if eq $cause "node_drained" }} A drain, an autoscaler or a NoExecute taint removed the pod from its node. Protect the pod with a PodDisruptionBudget or the autoscaler''s annotation.{{ else if eq $cause "node_lost" }} The node shut down, restarted, was reclaimed or was deleted while the work ran. Let the work resume from checkpoints, or run it on nodes that are not reclaimed.{{ else if eq $cause "deadline_exceeded" }} The work was stopped at its activeDeadlineSeconds or its Slurm time limit. Raise the limit, unless the work had hung.{{ else if eq $cause "progress_deadline_exceeded" }} A rollout or a Knative revision did not become ready within its progress deadline. Raise the deadline above the time that a node, the image and the model need.{{ else if eq $cause "killed_by_signal" }} A signal ended the process, and no object says who sent it. Read the end of the log, and the node''s kernel log.{{ else if eq $cause "nonzero_exit" }} The process exited with an error code, and no text that was read says why. Read the end of the log.{{ else if eq $cause "gpu_out_of_memory" }} The process ran out of GPU memory. Reduce the batch size or the sequence length, or use more or larger GPUs.{{ else if eq $cause "cuda_kernel_error" }} A CUDA kernel failed an assertion or accessed invalid memory. Run it again with CUDA_LAUNCH_BLOCKING=1 to find the call.{{ else if eq $cause "gpu_architecture_mismatch" }} The image has no kernels for the GPU''s architecture. Use a build for that architecture, or select other GPUs.{{ else if eq $cause "gpu_driver_mismatch" }} The image''s CUDA libraries do not work with the node''s driver. Use an image whose CUDA version the driver supports, or update the driver.{{ else if eq $cause "gpu_not_visible" }} The process found no GPU. Check the GPU request, the runtime class and CUDA_VISIBLE_DEVICES.{{ else if eq $cause "gpu_hardware_error" }} The process reported a hardware fault, such as an uncorrectable ECC or NVLink error. Look for an Xid in the node''s kernel log, and take the node out of service if there is one.{{ else if eq $cause "shared_memory_too_small" }} The process filled /dev/shm. Mount a large enough emptyDir with medium Memory at /dev/shm.{{ else if eq $cause "disk_full" }} The process could not write, because a file system or a quota is full. Free space on that volume, or enlarge it.{{ else if eq $cause "nccl_config_error" }} NCCL rejected its configuration, such as an interface that does not exist or two ranks on one GPU. Correct the NCCL variable or the ranks'' devices.{{ else if eq $cause "nccl_network_error" }} A connection between ranks failed. Check whether the peer failed first, and then the network between the nodes.{{ else if eq $cause "collective_timeout" }} A collective operation timed out, because a rank did not join it. Find the rank that did not join, and read its log.{{ else if eq $cause "rendezvous_failed" }} The ranks did not find one another at the start. Check that every rank started, and the rendezvous address and port.{{ else if eq $cause "download_failed" }} A model or a data set could not be downloaded. Check its name, the credentials and the network.{{ else if eq $cause "nan_loss" }} Training stopped at a loss or a gradient that is not finite. Resume from an earlier checkpoint, and check the learning rate, the precision and the data.{{ else if eq $cause "application_error" }} The process ended with an exception that has no more specific cause. Read the traceback in the log.{{ else if eq $cause "unknown" }} The work has failed, and the objects that remain do not say why. Look for its logs in your log store.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallWorkloadFailing.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=failure&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}
- name: gpustall-kueue
  rules:
  - alert: GpustallKueueWorkloadStuck
    expr: |-
      (
        max by (cluster, namespace, cluster_queue, cause) (
          gpustall_kueue_waiting_workloads{outlook="stuck", cause!~"blocked_by_queue_head|queue_misconfigured|queue_controller_down", job=~".*"}
        )
        or max by (cluster, namespace, cluster_queue, cause) (
          last_over_time(gpustall_kueue_waiting_workloads{outlook="stuck", cause!~"blocked_by_queue_head|queue_misconfigured|queue_controller_down", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"kueue", source=~"(workloads)([./].+)?"}[3m])) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
        or sum by (cluster, cluster_queue, cause) (
          max by (cluster, namespace, cluster_queue, cause) (gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_misconfigured", job=~".*"})
          or max by (cluster, namespace, cluster_queue, cause) (
            last_over_time(gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_misconfigured", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"kueue", source=~"(workloads)([./].+)?"}[3m])) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        or sum by (cluster, cause) (
          max by (cluster, namespace, cluster_queue, cause) (gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_controller_down", job=~".*"})
          or max by (cluster, namespace, cluster_queue, cause) (
            last_over_time(gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_controller_down", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"kueue", source=~"(workloads)([./].+)?"}[3m])) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
      )
      unless on (cluster, namespace, cluster_queue, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallKueueWorkloadStuck", except_severity!="warning"}
        unless on (cluster, namespace, cluster_queue, cause) ALERTS{alertname="GpustallKueueWorkloadStuck", severity="warning", alertstate="firing"}
      )
    for: 12m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: Kueue cannot admit a Workload, and waiting will not help.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}Workload{{ else }}Workloads{{ end }}{{ if $labels.namespace }} in {{ $labels.namespace }}{{ end }} cannot be admitted{{ if $labels.cluster_queue }} to ClusterQueue {{ $labels.cluster_queue }}{{ end }}.{{ with printf "group by (owner) (label_join(topk(5, max by (namespace, cluster_queue, cause, workload, workload_type) (gpustall_kueue_stuck_workload_info{cluster=%q, namespace=%q, cluster_queue=%q, cause=%q} or gpustall_kueue_stuck_workload_info{cluster=%q, cluster_queue=%q, cause=%q, cause=\"queue_misconfigured\"} or gpustall_kueue_stuck_workload_info{cluster=%q, cause=%q, cause=\"queue_controller_down\"})), \"owner\", \"/\", \"workload_type\", \"workload\"))" $labels.cluster $labels.namespace $labels.cluster_queue $labels.cause $labels.cluster $labels.cluster_queue $labels.cause $labels.cluster $labels.cause | query }} This affects {{ range $i, $found := sortByLabel "owner" . }}{{ if $i }}, {{ end }}{{ $found.Labels.owner }}{{ end }}.{{ end }}{{ with printf "sum(max by (namespace, cluster_queue, cause, outlook) (gpustall_kueue_waiting_gpus{cluster=%q, namespace=%q, cluster_queue=%q, cause=%q, outlook=\"stuck\"} or gpustall_kueue_waiting_gpus{cluster=%q, cluster_queue=%q, cause=%q, cause=\"queue_misconfigured\", outlook=\"stuck\"} or gpustall_kueue_waiting_gpus{cluster=%q, cause=%q, cause=\"queue_controller_down\", outlook=\"stuck\"})) > 0" $labels.cluster $labels.namespace $labels.cluster_queue $labels.cause $labels.cluster $labels.cluster_queue $labels.cause $labels.cluster $labels.cause | query }}{{ $n := first . | value }} The request is for {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with printf "sum((max by (namespace, cluster_queue, cause, outlook) (gpustall_kueue_waiting_workloads{cluster=%q, cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"}) or on () max by (namespace, cluster_queue, cause, outlook) (last_over_time(gpustall_kueue_waiting_workloads{cluster=%q, cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"}[5m])))) > 0" $labels.cluster $labels.cluster_queue $labels.cluster $labels.cluster_queue | query }}{{ $n := first . | value }} The head of this StrictFIFO queue blocks {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}other Workload{{ else }}other Workloads{{ end }}.{{ end }}{{ with printf "sum((max by (namespace, cluster_queue, cause, outlook) (gpustall_kueue_waiting_gpus{cluster=%q, cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"}) or on () max by (namespace, cluster_queue, cause, outlook) (last_over_time(gpustall_kueue_waiting_gpus{cluster=%q, cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"}[5m])))) > 0" $labels.cluster $labels.cluster_queue $labels.cluster $labels.cluster_queue | query }}{{ $n := first . | value }} The blocked work requests {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "queue_quota_in_use" }} The Workload fits its ClusterQueue''s quota, and other Workloads are using that quota. Waiting helps if they end. Wait for other Workloads to finish. If they are services, scale one in or raise the quota.{{ else if eq $cause "rollout_deadlock" }} A Deployment''s new pod waits for quota that its old pods hold, and they stop only once it is ready. Set maxSurge to 0 and maxUnavailable to 1, or raise the quota by one pod.{{ else if eq $cause "queue_quota_too_small" }} The Workload asks for more than its ClusterQueue can ever give, including what the queue may borrow. Submit it with a smaller request or to a larger queue, or raise the quota if the cluster has the capacity.{{ else if eq $cause "no_matching_flavor" }} The pods'' node selector, affinity, tolerations or topology request rule out every ResourceFlavor of the queue. Compare the pod template with the flavors. Correct the template, or use a queue that has a suitable flavor.{{ else if eq $cause "resource_not_covered" }} The pods request a resource for which the ClusterQueue has no quota. Add the resource to the ClusterQueue''s resourceGroups, or remove the request.{{ else if eq $cause "topology_no_fit" }} No topology domain, such as a rack, has room for the pods. Waiting helps only if a domain is large enough. Compare the request with the size of the domains, and check for nodes that are out of service.{{ else if eq $cause "namespace_not_allowed" }} The ClusterQueue''s namespaceSelector does not select the namespace. A missing selector selects none. Label the namespace or change the selector, if the namespace is meant to use this queue.{{ else if eq $cause "limit_range" }} The pods'' requests are outside a LimitRange of the namespace, which Kueue checks before it reserves quota. Submit the job with requests inside the LimitRange, or change the LimitRange.{{ else if eq $cause "workload_invalid" }} Kueue refuses the pod template, for example because a request exceeds its limit. Correct what Kueue''s message names, and submit the job again.{{ else if eq $cause "queue_missing" }} The Workload''s LocalQueue, or the ClusterQueue that it points to, does not exist. Correct the kueue.x-k8s.io/queue-name label, or create the queue.{{ else if eq $cause "queue_misconfigured" }} The ClusterQueue is inactive because a ResourceFlavor, AdmissionCheck or Topology is missing or unusable. Fix what the ClusterQueue''s Active condition names. One missing flavor stops the whole queue.{{ else if eq $cause "admission_check_pending" }} Quota is reserved, and an admission check, such as a ProvisioningRequest or MultiKueue, has not passed. Read the check''s message, and check that its controller is running.{{ else if eq $cause "admission_gated" }} Another controller holds the Workload with the kueue.x-k8s.io/admission-gated-by annotation. Check the controller that the annotation names.{{ else if eq $cause "admission_error" }} Kueue''s attempt to admit the Workload ended with an error, which it retries. Read the error in the Workload''s conditions, and Kueue''s log if the error repeats.{{ else if eq $cause "waiting_for_pods_ready" }} Kueue admits nothing more until the pods of every admitted Workload are ready (waitForPodsReady.blockAdmission). Find the admitted Workload whose pods are not ready, and fix what holds them up.{{ else if eq $cause "requeue_backoff" }} Kueue evicted the Workload, usually because its pods were not ready in time, and delays the next attempt. Find out why the pods did not become ready. Their Events outlast them by an hour.{{ else if eq $cause "deactivated" }} Kueue deactivated the Workload: an admission check rejected it, or it ran out of retries or execution time. Fix the reason, then set the Workload''s spec.active to true. Delete the job if it is no longer needed.{{ else if eq $cause "pod_group_not_replaced" }} Kueue evicted a pod group, and admits it again only when its pods have been replaced. Nothing replaces bare pods. Delete the group''s Workload, and submit the group again.{{ else if eq $cause "workload_not_created" }} A suspended Job with a queue label, or a pod that Kueue gates, has no Workload. Look for a missing WorkloadPriorityClass or an incomplete pod group, then read Kueue''s log.{{ else if eq $cause "queue_controller_down" }} Kueue''s controller is not working, so nothing is admitted and the Workloads'' statuses are out of date. Check the kueue-controller-manager pods and their logs.{{ else if eq $cause "unknown" }} Kueue gives no reason, or one that gpustall does not recognise. The finding quotes it. Describe the Workload and its ClusterQueue, and read Kueue''s log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallKueueWorkloadStuck.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=kueue&namespace={{ $labels.namespace | urlquery }}
- name: gpustall-nodes
  rules:
  - alert: GpustallManyNodesRejectingPods
    expr: |-
      (
        count by (cluster) (
          group by (cluster, node) (
            (
              max by (cluster, node, cause, resource) (
                gpustall_admission_state{state="rejecting", job=~".*"}
                * on (cluster, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{job=~".*"} >= 5)
                and on (cluster, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{job=~".*"} < 120
              )
              or max by (cluster, node, cause, resource) (
                last_over_time((
                  gpustall_admission_state{state="rejecting", job=~".*"}
                  * on (cluster, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{job=~".*"} >= 5)
                  and on (cluster, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{job=~".*"} < 120
                )[5m:])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            unless on (cluster, node) (
              max by (cluster, node) (gpustall_node_cordoned)
              or max by (cluster, node) (
                last_over_time(gpustall_node_cordoned[5m])
                unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
              )
            )
          )
        ) >= 5
      )
      unless on (cluster) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallManyNodesRejectingPods", except_severity!="critical"}
        unless on (cluster) ALERTS{alertname="GpustallManyNodesRejectingPods", severity="critical", alertstate="firing"}
      )
    for: 4m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: Many nodes keep rejecting pods.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node keeps{{ else }}nodes keep{{ end }} rejecting pods.{{ with printf "group by (node) (topk(10, group by (node) ((max by (node, cause, resource, state) (gpustall_admission_state{cluster=%q, state=\"rejecting\"}) or on () max by (node, cause, resource, state) (last_over_time(gpustall_admission_state{cluster=%q, state=\"rejecting\"}[5m]))))))" $labels.cluster $labels.cluster | query }} They include {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ with printf "sum((max by (node, resource) (gpustall_node_capacity_gpus{cluster=%q}) or on () max by (node, resource) (last_over_time(gpustall_node_capacity_gpus{cluster=%q}[5m]))) and on (node) (max by (node, cause, resource, state) (gpustall_admission_state{cluster=%q, state=\"rejecting\"}) or on () max by (node, cause, resource, state) (last_over_time(gpustall_admission_state{cluster=%q, state=\"rejecting\"}[5m])))) > 0" $labels.cluster $labels.cluster $labels.cluster $labels.cluster | query }}{{ $n := first . | value }} They have {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU device{{ else }}GPU devices{{ end }}.{{ end }} Look for a change that they have in common. The most frequent cause follows.{{ with printf "topk(1, count by (cause) ((max by (node, cause, resource, state) (gpustall_admission_state{cluster=%q, state=\"rejecting\"}) or on () max by (node, cause, resource, state) (last_over_time(gpustall_admission_state{cluster=%q, state=\"rejecting\"}[5m])))))" $labels.cluster $labels.cluster | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "nvml_init" }} The device plugin cannot initialise NVML. The node stays Ready with its GPUs allocatable, so the scheduler keeps choosing it. Cordon the node and check its driver with nvidia-smi. If the driver works, restart the device plugin. If not, drain and reboot the node.{{ else if eq $cause "gpu_lost" }} A GPU does not answer the device plugin. One such GPU can block every GPU pod on the node. Cordon the node, look for Xid errors in its kernel log, then drain and reboot it.{{ else if eq $cause "no_healthy_devices" }} The kubelet has no healthy device of the requested type. All devices are unhealthy, the device plugin is down, or the node has just rebooted. Check that the device plugin runs on the node, and read its log for devices that it marked unhealthy.{{ else if eq $cause "devices_unavailable" }} The kubelet has fewer free, healthy devices than the pod requests. The scheduler was bypassed or counts differently. Older kubelets also report this if no device is healthy. Compare the node''s allocatable devices with those in use, and look for pods that set nodeName.{{ else if eq $cause "device_plugin_error" }} The device plugin failed to allocate a device. Its error does not point to the driver or the hardware. Read the plugin''s error. It may not allow the request, for example one for two time-sliced GPUs. A sharing plugin such as HAMi also needs its own scheduler to place the pod.{{ else if eq $cause "device_plugin_unregistered" }} No device plugin is registered for the resource. This is normal for a short time after the kubelet starts. Check that the device plugin runs on the node. If it does and the rejections continue, restart it.{{ else if eq $cause "topology_affinity" }} The request does not fit the node''s NUMA policy. The scheduler sees only the node''s totals, which may be split across sockets. Compare the pod''s requests with one NUMA node''s resources. Then use a NUMA-aware scheduler, reduce the requests, or relax the kubelet''s topologyManagerPolicy.{{ else if eq $cause "cpu_manager" }} The CPU manager cannot give the pod exclusive CPUs. Too few CPUs are free, or the request is not for whole cores. Request a multiple of the threads per core, and check the kubelet''s reserved CPUs and cpuManagerPolicyOptions.{{ else if eq $cause "disk_full" }} The node has no disk space left to record an allocation. Check the free space and inodes of the file system that holds /var/lib/kubelet, and find what fills it.{{ else if eq $cause "node_pressure" }} The node is under memory, disk or process pressure. Find the pressure in the node''s conditions, and fix it. Until then, pods that set nodeName or tolerate every taint keep being rejected.{{ else if eq $cause "node_shutdown" }} The node is shutting down. No action is needed if the shutdown was planned. If it was cancelled and the node still rejects pods, restart its kubelet.{{ else if eq $cause "node_affinity" }} The node''s labels do not match the pod''s selector or affinity. The pod sets nodeName, or a label was missing when the kubelet restarted. If the node has just rebooted or been preempted, just delete the Failed pod. Otherwise restore the node''s label, or correct the pod''s nodeName, nodeSelector or affinity.{{ else if eq $cause "taint" }} The node has a NoExecute taint that the pod does not tolerate. Find out why the node is tainted. If it has a fault, fix the node. If the pod sets nodeName, use a nodeSelector instead.{{ else if eq $cause "host_port" }} A host port that the pod needs is in use. Change the hostPort, or let the scheduler place the pod instead of setting nodeName.{{ else if eq $cause "os_mismatch" }} The pod is for another operating system. Give the pod a kubernetes.io/os nodeSelector that agrees with its spec.os and its labels.{{ else if eq $cause "sysctl_forbidden" }} The pod sets a sysctl that the kubelet does not allow. Remove the sysctl from the pod or, if it is safe on this node, add it to the kubelet''s allowedUnsafeSysctls.{{ else if eq $cause "apparmor" }} The node cannot enforce the pod''s AppArmor profile. Enable AppArmor and load the profile on the node, or select nodes that have it.{{ else if eq $cause "unsupported_feature" }} The pod uses a feature that the node lacks. Upgrade the kubelet or the runtime, enable the feature gate, or select nodes that have the feature.{{ else if eq $cause "critical_pod_no_room" }} A critical pod does not fit, and the kubelet could not preempt enough pods. Lower the requests of the node''s critical and static pods, or use a larger node.{{ else if eq $cause "invalid_node_info" }} The kubelet cannot read its own Node object. Read the kubelet''s log for errors in reaching the API server or registering the node.{{ else if eq $cause "volume_limit" }} The node has reached its limit of attached volumes. Check the limit that the CSI driver reports in the node''s CSINode, and detach leftover volumes.{{ else if eq $cause "insufficient_cpu" }} The node does not have enough free CPU. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_memory" }} The node does not have enough free memory. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_ephemeral_storage" }} The node does not have enough free ephemeral storage. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_hugepages" }} The node does not have enough free huge pages. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "too_many_pods" }} The node is at its maxPods limit. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_gpu" }} The kubelet does not have enough free GPUs. If the capacity is 0, no device plugin has registered the resource. Check that the device plugin runs on the node, and look for pods that set nodeName.{{ else if eq $cause "insufficient_extended_resource" }} The kubelet does not have enough of an extended resource. Check the plugin that advertises the resource on the node, and look for pods that set nodeName.{{ else if eq $cause "unknown" }} The kubelet gave a reason that gpustall does not recognise. Read the kubelet''s message in the evidence, and the kubelet''s log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallManyNodesRejectingPods.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=admission
  - alert: GpustallNodeRejectingPods
    expr: |-
      (
        (
          max by (cluster, node, cause, resource) (
            gpustall_admission_state{state="rejecting", job=~".*"}
            * on (cluster, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{job=~".*"} >= 5)
            and on (cluster, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{job=~".*"} < 120
          )
          or max by (cluster, node, cause, resource) (
            last_over_time((
              gpustall_admission_state{state="rejecting", job=~".*"}
              * on (cluster, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{job=~".*"} >= 5)
              and on (cluster, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{job=~".*"} < 120
            )[5m:])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        unless on (cluster, node) (
          max by (cluster, node) (gpustall_node_cordoned)
          or max by (cluster, node) (
            last_over_time(gpustall_node_cordoned[5m])
            unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
          )
        )
      )
      unless on (cluster, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNodeRejectingPods", except_severity!="critical"}
        unless on (cluster, node, cause) ALERTS{alertname="GpustallNodeRejectingPods", severity="critical", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 4m
    labels:
      severity: critical
    annotations:
      summary: A node keeps rejecting the pods that are sent to it.
      description: '{{ $labels.node }} keeps rejecting pods, and has rejected {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} recently.{{ with printf "sum((max by (node, resource) (gpustall_node_allocatable_gpus{cluster=%q, node=%q}) or on () max by (node, resource) (last_over_time(gpustall_node_allocatable_gpus{cluster=%q, node=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $n := first . | value }} It still advertises {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU device{{ else }}GPU devices{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "nvml_init" }} The device plugin cannot initialise NVML. The node stays Ready with its GPUs allocatable, so the scheduler keeps choosing it. Cordon the node and check its driver with nvidia-smi. If the driver works, restart the device plugin. If not, drain and reboot the node.{{ else if eq $cause "gpu_lost" }} A GPU does not answer the device plugin. One such GPU can block every GPU pod on the node. Cordon the node, look for Xid errors in its kernel log, then drain and reboot it.{{ else if eq $cause "no_healthy_devices" }} The kubelet has no healthy device of the requested type. All devices are unhealthy, the device plugin is down, or the node has just rebooted. Check that the device plugin runs on the node, and read its log for devices that it marked unhealthy.{{ else if eq $cause "devices_unavailable" }} The kubelet has fewer free, healthy devices than the pod requests. The scheduler was bypassed or counts differently. Older kubelets also report this if no device is healthy. Compare the node''s allocatable devices with those in use, and look for pods that set nodeName.{{ else if eq $cause "device_plugin_error" }} The device plugin failed to allocate a device. Its error does not point to the driver or the hardware. Read the plugin''s error. It may not allow the request, for example one for two time-sliced GPUs. A sharing plugin such as HAMi also needs its own scheduler to place the pod.{{ else if eq $cause "device_plugin_unregistered" }} No device plugin is registered for the resource. This is normal for a short time after the kubelet starts. Check that the device plugin runs on the node. If it does and the rejections continue, restart it.{{ else if eq $cause "topology_affinity" }} The request does not fit the node''s NUMA policy. The scheduler sees only the node''s totals, which may be split across sockets. Compare the pod''s requests with one NUMA node''s resources. Then use a NUMA-aware scheduler, reduce the requests, or relax the kubelet''s topologyManagerPolicy.{{ else if eq $cause "cpu_manager" }} The CPU manager cannot give the pod exclusive CPUs. Too few CPUs are free, or the request is not for whole cores. Request a multiple of the threads per core, and check the kubelet''s reserved CPUs and cpuManagerPolicyOptions.{{ else if eq $cause "disk_full" }} The node has no disk space left to record an allocation. Check the free space and inodes of the file system that holds /var/lib/kubelet, and find what fills it.{{ else if eq $cause "node_pressure" }} The node is under memory, disk or process pressure. Find the pressure in the node''s conditions, and fix it. Until then, pods that set nodeName or tolerate every taint keep being rejected.{{ else if eq $cause "node_shutdown" }} The node is shutting down. No action is needed if the shutdown was planned. If it was cancelled and the node still rejects pods, restart its kubelet.{{ else if eq $cause "node_affinity" }} The node''s labels do not match the pod''s selector or affinity. The pod sets nodeName, or a label was missing when the kubelet restarted. If the node has just rebooted or been preempted, just delete the Failed pod. Otherwise restore the node''s label, or correct the pod''s nodeName, nodeSelector or affinity.{{ else if eq $cause "taint" }} The node has a NoExecute taint that the pod does not tolerate. Find out why the node is tainted. If it has a fault, fix the node. If the pod sets nodeName, use a nodeSelector instead.{{ else if eq $cause "host_port" }} A host port that the pod needs is in use. Change the hostPort, or let the scheduler place the pod instead of setting nodeName.{{ else if eq $cause "os_mismatch" }} The pod is for another operating system. Give the pod a kubernetes.io/os nodeSelector that agrees with its spec.os and its labels.{{ else if eq $cause "sysctl_forbidden" }} The pod sets a sysctl that the kubelet does not allow. Remove the sysctl from the pod or, if it is safe on this node, add it to the kubelet''s allowedUnsafeSysctls.{{ else if eq $cause "apparmor" }} The node cannot enforce the pod''s AppArmor profile. Enable AppArmor and load the profile on the node, or select nodes that have it.{{ else if eq $cause "unsupported_feature" }} The pod uses a feature that the node lacks. Upgrade the kubelet or the runtime, enable the feature gate, or select nodes that have the feature.{{ else if eq $cause "critical_pod_no_room" }} A critical pod does not fit, and the kubelet could not preempt enough pods. Lower the requests of the node''s critical and static pods, or use a larger node.{{ else if eq $cause "invalid_node_info" }} The kubelet cannot read its own Node object. Read the kubelet''s log for errors in reaching the API server or registering the node.{{ else if eq $cause "volume_limit" }} The node has reached its limit of attached volumes. Check the limit that the CSI driver reports in the node''s CSINode, and detach leftover volumes.{{ else if eq $cause "insufficient_cpu" }} The node does not have enough free CPU. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_memory" }} The node does not have enough free memory. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_ephemeral_storage" }} The node does not have enough free ephemeral storage. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_hugepages" }} The node does not have enough free huge pages. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "too_many_pods" }} The node is at its maxPods limit. The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node. If the pod''s template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. Otherwise, look for static pods or for two schedulers that share the node.{{ else if eq $cause "insufficient_gpu" }} The kubelet does not have enough free GPUs. If the capacity is 0, no device plugin has registered the resource. Check that the device plugin runs on the node, and look for pods that set nodeName.{{ else if eq $cause "insufficient_extended_resource" }} The kubelet does not have enough of an extended resource. Check the plugin that advertises the resource on the node, and look for pods that set nodeName.{{ else if eq $cause "unknown" }} The kubelet gave a reason that gpustall does not recognise. Read the kubelet''s message in the evidence, and the kubelet''s log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallNodeRejectingPods.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=admission&node={{ $labels.node | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallNodeAdmissionStuck
    expr: |-
      (
        (
          (
            (
              max by (cluster, node) (gpustall_admission_stuck_pods{job=~".*"})
              or max by (cluster, node) (
                last_over_time(gpustall_admission_stuck_pods{job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            ) > 0
          )
          unless on (cluster, node) (
            max by (cluster, node) (gpustall_node_cordoned)
            or max by (cluster, node) (
              last_over_time(gpustall_node_cordoned[5m])
              unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
            )
          )
        )
        or count by (cluster) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallNodeAdmissionStuck"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
        )
        and on (cluster) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallNodeAdmissionStuck"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
          and on (cluster, node) (
            (
              (
                max by (cluster, node) (gpustall_admission_stuck_pods{job=~".*"})
                or max by (cluster, node) (
                  last_over_time(gpustall_admission_stuck_pods{job=~".*"}[5m])
                  unless on (cluster, job) (
                    min by (cluster, job, instance) (
                      min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[3m])
                    ) == 1
                    and on (cluster, job, instance)
                    process_start_time_seconds == process_start_time_seconds offset 3m
                  )
                )
              ) > 0
            )
            unless on (cluster, node) (
              max by (cluster, node) (gpustall_node_cordoned)
              or max by (cluster, node) (
                last_over_time(gpustall_node_cordoned[5m])
                unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
              )
            )
          )
        )
      )
      unless on (cluster, node) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNodeAdmissionStuck", except_severity!="critical"}
        unless on (cluster, node) ALERTS{alertname="GpustallNodeAdmissionStuck", severity="critical", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 4m
    labels:
      severity: critical
    annotations:
      summary: A Ready node does not pick up the pods that are bound to it.
      description: '{{ if $labels.node }}{{ $labels.node }} is Ready, but its kubelet has not picked up {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} bound to it.{{ with printf "sum((max by (node, resource) (gpustall_node_capacity_gpus{cluster=%q, node=%q}) or on () max by (node, resource) (last_over_time(gpustall_node_capacity_gpus{cluster=%q, node=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $n := first . | value }} The node has {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU device{{ else }}GPU devices{{ end }}.{{ end }}{{ else }}The kubelets of {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}Ready node{{ else }}Ready nodes{{ end }} have not picked up the pods bound to them.{{ with printf "group by (node) (topk(10, group by (node) (finding:gpustall_aggregated_findings:max{collector=\"admission\", cluster=%q, cause=\"admission_stuck\"})))" $labels.cluster | query }} They include {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ end }} The usual cause is a device plugin that does not answer. Cordon the node and read its kubelet''s log. Restart its device plugin, and then the kubelet if pods still wait.'
      runbook_url: docs/runbooks/GpustallNodeAdmissionStuck.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=admission&node={{ $labels.node | urlquery }}
  - alert: GpustallNvmlInitFailing
    expr: |-
      (
        (
          max by (cluster, node, cause) (gpustall_nvml_problem{cause=~"nvml_init|library_not_found", job=~".*"})
          or max by (cluster, node, cause) (
            last_over_time(gpustall_nvml_problem{cause=~"nvml_init|library_not_found", job=~".*"}[5m])
            unless on (cluster, node) (gpustall_nvml_healthy or gpustall_collector_source_state{collector="nvml", state="paused"})
          )
        )
        unless on (cluster, node) (
          max by (cluster, node) (gpustall_node_cordoned)
          or max by (cluster, node) (
            last_over_time(gpustall_node_cordoned[5m])
            unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
          )
        )
      )
      unless on (cluster, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNvmlInitFailing", except_severity!="warning"}
        unless on (cluster, node, cause) ALERTS{alertname="GpustallNvmlInitFailing", severity="warning", alertstate="firing"}
      )
    for: 10m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: NVML cannot be initialised on a node.
      description: 'NVML does not work on {{ $labels.node }}.{{ with printf "group by (status) ((max by (node, cause, status) (gpustall_nvml_problem{cluster=%q, node=%q, cause=%q, status!=\"\"}) or on () max by (node, cause, status) (last_over_time(gpustall_nvml_problem{cluster=%q, node=%q, cause=%q, status!=\"\"}[5m]))))" $labels.cluster $labels.node $labels.cause $labels.cluster $labels.node $labels.cause | query }} NVML''s status is {{ range $i, $found := sortByLabel "status" . }}{{ if $i }}, {{ end }}{{ $found.Labels.status }}{{ end }}.{{ end }}{{ with printf "sum((max by (node, resource) (gpustall_node_capacity_gpus{cluster=%q, node=%q}) or on () max by (node, resource) (last_over_time(gpustall_node_capacity_gpus{cluster=%q, node=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $n := first . | value }} The node has {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU device{{ else }}GPU devices{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "nvml_init" }} A new process cannot initialise NVML: the call fails, hangs or crashes. Check the driver with nvidia-smi. If it works, restart the probe''s pod. If not, drain and reboot the node.{{ else if eq $cause "library_not_found" }} The probe cannot load the driver''s libnvidia-ml.so.1. No driver is installed, or the probe''s container has no library or only CUDA''s stub. Check that the driver is installed, and that the probe has the NVIDIA RuntimeClass or a mounted driver root.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallNvmlInitFailing.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
  - alert: GpustallGpuUnhealthy
    expr: |-
      (
        (
          max by (cluster, node, cause) (
            gpustall_nvml_problem{cause!~"nvml_init|library_not_found|reset_required|memory_failure|power_fault", job=~".*"}
          )
          or max by (cluster, node, cause) (
            last_over_time(gpustall_nvml_problem{cause!~"nvml_init|library_not_found|reset_required|memory_failure|power_fault", job=~".*"}[5m])
            unless on (cluster, node) (gpustall_nvml_healthy or gpustall_collector_source_state{collector="nvml", state="paused"})
          )
        )
        unless on (cluster, node) (
          max by (cluster, node) (gpustall_node_cordoned)
          or max by (cluster, node) (
            last_over_time(gpustall_node_cordoned[5m])
            unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
          )
        )
      )
      unless on (cluster, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallGpuUnhealthy", except_severity!="warning"}
        unless on (cluster, node, cause) ALERTS{alertname="GpustallGpuUnhealthy", severity="warning", alertstate="firing"}
      )
    for: 10m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: A GPU is missing, does not answer, or cannot be opened by the probe.
      description: The NVML probe cannot open every GPU on {{ $labels.node }}.{{ with printf "group by (status) ((max by (node, cause, status) (gpustall_nvml_problem{cluster=%q, node=%q, cause=%q, status!=\"\"}) or on () max by (node, cause, status) (last_over_time(gpustall_nvml_problem{cluster=%q, node=%q, cause=%q, status!=\"\"}[5m]))))" $labels.cluster $labels.node $labels.cause $labels.cluster $labels.node $labels.cause | query }} NVML's status is {{ range $i, $found := sortByLabel "status" . }}{{ if $i }}, {{ end }}{{ $found.Labels.status }}{{ end }}.{{ end }}{{ with printf "sum((max by (node, resource) (gpustall_node_capacity_gpus{cluster=%q, node=%q}) or on () max by (node, resource) (last_over_time(gpustall_node_capacity_gpus{cluster=%q, node=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $n := first . | value }} The node has {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU device{{ else }}GPU devices{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "no_gpus" }} NVML initialises but finds no GPU. Check the driver with nvidia-smi. If it lists GPUs, give the probe's container access to all of them.{{ else if eq $cause "gpu_lost" }} A GPU does not answer, or is on the PCI bus and unknown to NVML, for example because it has fallen off the bus. NVIDIA's device plugin may then reject every GPU pod. Look for Xid errors in the kernel log, then drain and reboot the node.{{ else if eq $cause "gpu_inaccessible" }} The probe's container cannot open a GPU device. The GPU itself may be healthy. Give the probe's container access to all GPUs, or restart it if it had access before.{{ else if eq $cause "unknown" }} NVML initialises, but listing or querying the GPUs fails with an error that gpustall does not recognise. Check the driver with nvidia-smi, and read its messages in the kernel log.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallGpuUnhealthy.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
  - alert: GpustallGpuHardwareFault
    expr: |-
      (
        (
          (
            max by (cluster, node, cause) (gpustall_nvml_problem{cause=~"reset_required|memory_failure|power_fault", job=~".*"})
            or max by (cluster, node, cause) (
              last_over_time(gpustall_nvml_problem{cause=~"reset_required|memory_failure|power_fault", job=~".*"}[5m])
              unless on (cluster, node) (gpustall_nvml_healthy or gpustall_collector_source_state{collector="nvml", state="paused"})
            )
          )
          unless on (cluster, node) (
            max by (cluster, node) (gpustall_node_cordoned)
            or max by (cluster, node) (
              last_over_time(gpustall_node_cordoned[5m])
              unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
            )
          )
        )
        or (
          (
            label_replace((
              max by (cluster, node) (
                gpustall_activity_xid_gpus{xid=~"48|62|64|74|79|94|95|109|110|119|120|136|140|143|144|145|146|147|148|149|150|154|158", job=~".*"}
              )
              or max by (cluster, node) (
                last_over_time(gpustall_activity_xid_gpus{xid=~"48|62|64|74|79|94|95|109|110|119|120|136|140|143|144|145|146|147|148|149|150|154|158", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"activity", source=~"(gpu-metrics|pods)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            unless on (cluster, node) (
              max by (cluster, node) (gpustall_node_cordoned)
              or max by (cluster, node) (
                last_over_time(gpustall_node_cordoned[5m])
                unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
              )
            ), "cause", "gpu_xid_error", "", "")
          )
          unless on (cluster, node) (
            (
              (
                finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, caused_by) label_replace(
                  finding:gpustall_finding_info:max{collector=~"nvml"},
                  "caused_by", "$1", "finding", "(.+)"
                )
                or finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, finding) label_replace(group by (cluster, job, caused_by) (finding:gpustall_finding_info:max{collector=~"capacity"}), "finding", "$1", "caused_by", "(.+)")
              )
              unless on (cluster, node) (finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} unless (
                finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, caused_by) label_replace(
                  finding:gpustall_finding_info:max{collector=~"nvml"},
                  "caused_by", "$1", "finding", "(.+)"
                )
                or finding:gpustall_finding_info:max{collector=~"activity", cause="gpu_xid_error", severity!="info"} and on (cluster, job, finding) label_replace(group by (cluster, job, caused_by) (finding:gpustall_finding_info:max{collector=~"capacity"}), "finding", "$1", "caused_by", "(.+)")
              ))
            )
            unless on (cluster, node) ALERTS{alertname="GpustallGpuHardwareFault", cause="gpu_xid_error", alertstate="firing"}
          )
        )
      )
      unless on (cluster, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallGpuHardwareFault", except_severity!="warning"}
        unless on (cluster, node, cause) ALERTS{alertname="GpustallGpuHardwareFault", severity="warning", alertstate="firing"}
      )
    for: 10m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: A GPU needs a reset, has a memory or power fault, or has reported a hardware Xid.
      description: A GPU on {{ $labels.node }} reports a hardware fault.{{ with printf "group by (status) ((max by (node, cause, status) (gpustall_nvml_problem{cluster=%q, node=%q, cause=%q, status!=\"\"}) or on () max by (node, cause, status) (last_over_time(gpustall_nvml_problem{cluster=%q, node=%q, cause=%q, status!=\"\"}[5m]))))" $labels.cluster $labels.node $labels.cause $labels.cluster $labels.node $labels.cause | query }} NVML's status is {{ range $i, $found := sortByLabel "status" . }}{{ if $i }}, {{ end }}{{ $found.Labels.status }}{{ end }}.{{ end }}{{ with printf "group by (pci_bus_id) ((max by (node, gpu, status, uuid, pci_bus_id) (gpustall_nvml_device_error{cluster=%q, node=%q, pci_bus_id!=\"\"}) or on () max by (node, gpu, status, uuid, pci_bus_id) (last_over_time(gpustall_nvml_device_error{cluster=%q, node=%q, pci_bus_id!=\"\"}[5m]))))" $labels.cluster $labels.node $labels.cluster $labels.node | query }} The node's faulty GPUs are at {{ range $i, $found := sortByLabel "pci_bus_id" . }}{{ if $i }}, {{ end }}{{ $found.Labels.pci_bus_id }}{{ end }}.{{ end }}{{ with printf "group by (xid) ((max by (node, xid) (gpustall_activity_xid_gpus{cluster=%q, node=%q, xid=~\"48|62|64|74|79|94|95|109|110|119|120|136|140|143|144|145|146|147|148|149|150|154|158\"}) or on () max by (node, xid) (last_over_time(gpustall_activity_xid_gpus{cluster=%q, node=%q, xid=~\"48|62|64|74|79|94|95|109|110|119|120|136|140|143|144|145|146|147|148|149|150|154|158\"}[5m]))))" $labels.cluster $labels.node $labels.cluster $labels.node | query }} The driver has reported Xid {{ range $i, $found := sortByLabel "xid" . }}{{ if $i }}, {{ end }}{{ $found.Labels.xid }}{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "reset_required" }} The driver asks for a recovery action, such as a GPU reset or a reboot, or a memory repair waits for a reset. Read the recovery action with nvidia-smi -q. Let the node's work finish or drain it, and then take that action.{{ else if eq $cause "memory_failure" }} A GPU cannot repair its memory, has reached NVIDIA's limit for replacement, or has new uncorrectable ECC errors. Read the memory errors with nvidia-smi -q. Reset the GPU after new errors, and replace it if a repair has failed.{{ else if eq $cause "power_fault" }} A GPU's power cables are not attached properly, or the power supply slows it with its power brake signal. Read the BMC's event log, and have the node's power supplies and GPU power cables checked.{{ else if eq $cause "gpu_xid_error" }} The driver has reported a new Xid that indicates a fault of the GPU, its firmware or its links. Read the Xid in the node's kernel log, and take the action that NVIDIA gives for it.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallGpuHardwareFault.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
- name: gpustall-pending
  rules:
  - alert: GpustallWorkStillPending
    expr: |-
      (
        group by (cluster, namespace, workload, workload_type, slurm_cluster, partition) (
          (
            (
              finding:gpustall_finding_info:max{collector=~"provisioning|creation|kueue|scheduling", outlook="unknown"} or finding:gpustall_finding_info:max{collector=~"volcano", outlook="unknown", cause!~"scheduler_panic|scheduler_stalled|log_silent|queue_hierarchy_invalid|enqueue_stalled|log_level_too_low"} or finding:gpustall_finding_info:max{collector=~"slurm_queue", outlook="unknown", partition!=""}
            )
            unless on (cluster, namespace, workload, workload_type, cause) (
              last_over_time(gpustall_unschedulable_pods{shortage=~"full|fragmented"}[5m]) or finding:gpustall_finding_info:max{collector=~"creation|volcano", cause=~"quota_exhausted|queue_quota", severity="info"}
            )
          )
          or (
            (
              max by (cluster, namespace, workload, workload_type, cause) (gpustall_unschedulable_pods{workload!="_overflow", shortage!~"full|fragmented", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, cause) (
                last_over_time(gpustall_unschedulable_pods{workload!="_overflow", shortage!~"full|fragmented", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            and on (cluster, namespace, cause) last_over_time(gpustall_waiting_gpus{collector="scheduling", outlook="unknown"}[5m])
            unless on (cluster, namespace, workload, workload_type) finding:gpustall_finding_info:max{collector=~"scheduling"}
          )
        )
      )
      unless on (cluster, namespace, workload, workload_type, slurm_cluster, partition) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallWorkStillPending", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, slurm_cluster, partition) ALERTS{alertname="GpustallWorkStillPending", severity="warning", alertstate="firing"}
      )
    for: 1h
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: Work stays pending, and nothing shows that waiting will help.
      description: '{{ if $labels.partition }}Work in partition {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }}{{ else }}{{ if $labels.workload }}The {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }}Work in {{ $labels.namespace }}{{ else }}Work in several namespaces{{ end }}{{ end }}{{ end }} is still pending, and nothing shows that waiting will help.{{ with printf "group by (reason) (label_join(finding:gpustall_finding_info:max{collector=~\"provisioning|creation|kueue|scheduling\", outlook=\"unknown\", cluster=%q, namespace=%q, workload=%q, workload_type=%q, slurm_cluster=%q, partition=%q} or finding:gpustall_finding_info:max{collector=~\"volcano\", outlook=\"unknown\", cause!~\"scheduler_panic|scheduler_stalled|log_silent|queue_hierarchy_invalid|enqueue_stalled|log_level_too_low\", cluster=%q, namespace=%q, workload=%q, workload_type=%q, slurm_cluster=%q, partition=%q} or finding:gpustall_finding_info:max{collector=~\"slurm_queue\", outlook=\"unknown\", partition!=\"\", cluster=%q, namespace=%q, workload=%q, workload_type=%q, slurm_cluster=%q, partition=%q}, \"reason\", \"/\", \"collector\", \"cause\"))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.slurm_cluster $labels.partition $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.slurm_cluster $labels.partition $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.slurm_cluster $labels.partition | query }} The findings are: {{ range $i, $found := sortByLabel "reason" . }}{{ if $i }}, {{ end }}{{ $found.Labels.reason }}{{ end }}.{{ end }} The status page quotes the last message about it.'
      runbook_url: docs/runbooks/GpustallWorkStillPending.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}
- name: gpustall-provisioning
  rules:
  - alert: GpustallNodesNotComing
    expr: |-
      (
        (
          max by (cluster, namespace, workload, workload_type) (gpustall_provisioning_pods{cause!="node_coming", job=~".*"})
          or max by (cluster, namespace, workload, workload_type) (
            last_over_time(gpustall_provisioning_pods{cause!="node_coming", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"provisioning", source=~"(pods|events)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        unless on (cluster, namespace, workload, workload_type) (
          (
            last_over_time(gpustall_unschedulable_pods[5m])
            unless on (cluster, namespace, workload, workload_type) last_over_time(gpustall_unschedulable_stuck_pods[5m])
            unless on (cluster, namespace, workload, workload_type) last_over_time(gpustall_provisioning_pods{cause="node_launch_failing"}[5m])
            or finding:gpustall_finding_info:max{collector=~"provisioning", cause!="node_coming", severity="info"}
          )
          unless on (cluster, namespace, workload, workload_type) finding:gpustall_finding_info:max{collector=~"provisioning", severity!="info"}
        )
      )
      unless on (cluster, namespace, workload, workload_type) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNodesNotComing", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type) ALERTS{alertname="GpustallNodesNotComing", severity="warning", alertstate="firing"}
      )
    for: 7m
    keep_firing_for: 3m
    labels:
      severity: warning
    annotations:
      summary: Pods are Pending, and the node autoscaler cannot get a node for them.
      description: No node is coming for {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }}.{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=\"provisioning\", cause!=\"node_coming\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=\"provisioning\", cause!=\"node_coming\"}[5m])))) > 0" $labels.cluster $labels.namespace $labels.cluster $labels.namespace | query }}{{ $n := first . | value }} Pods in this namespace need {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} from new nodes.{{ end }}{{ with printf "(max by (namespace, workload, workload_type, cause) (gpustall_provisioning_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause!=\"node_coming\"}) or on () max by (namespace, workload, workload_type, cause) (last_over_time(gpustall_provisioning_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause!=\"node_coming\"}[5m])))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "node_limit_reached" }} The node autoscaler has reached a limit on the size of a node group, a NodePool or the cluster. Raise the limit if the cost is acceptable, or wait for running pods to end.{{ else if eq $cause "node_launch_failing" }} The node autoscaler asks for a node, but the launch fails or the node does not become ready. Fix the error that the cloud or the node reports.{{ else if eq $cause "no_node_type_fits" }} None of the node types that the autoscaler can launch fits the pod. Correct the pod's requests, selector or tolerations, or add a node group or NodePool that fits them.{{ else if eq $cause "unknown" }} A promised node has not arrived, or the node autoscaler ignores the pod or gives an unrecognised reason. Read the node autoscaler's status and log.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallNodesNotComing.md
      dashboard_url: /d/gpustall-autoscaling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=provisioning&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}
- name: gpustall-scheduling
  rules:
  - alert: GpustallVolcanoNotScheduling
    expr: |-
      (
        (
          group by (cluster, cause) (
            label_replace((
              max by (cluster, state) (gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", job=~".*"})
              or max by (cluster, state) (
                last_over_time(gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", job=~".*"}[5m])
                unless on (cluster, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
              )
            ), "cause", "$1", "state", "(.+)")
          )
          or (
            (
              group by (cluster, cause) (
                label_replace((
                  max by (cluster, state) (gpustall_volcano_scheduler_state{state=~"log_silent", job=~".*"})
                  or max by (cluster, state) (
                    last_over_time(gpustall_volcano_scheduler_state{state=~"log_silent", job=~".*"}[5m])
                    unless on (cluster, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
                  )
                ), "cause", "$1", "state", "(.+)")
              )
              unless on (cluster) (
                sum by (cluster) (increase(volcano_e2e_scheduling_latency_milliseconds_count[5m])) > 0
              )
            )
            and on (cluster) (
              sum by (cluster) (increase(volcano_e2e_scheduling_latency_milliseconds_count[5m])) == 0
              or max by (cluster) (gpustall_unschedulable_pods{cause="no_scheduler", scheduler=~`volcano`})
              or max by (cluster) (
                last_over_time(gpustall_unschedulable_pods{cause="no_scheduler", scheduler=~`volcano`}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          )
        )
        * on (cluster) group_left () (
          sum by (cluster) (
            max by (cluster, queue) (gpustall_volcano_waiting_podgroups)
            or max by (cluster, queue) (
              last_over_time(gpustall_volcano_waiting_podgroups[5m])
              unless on (cluster, job) (
                min by (cluster, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[3m])
                ) == 1
                and on (cluster, job, instance)
                process_start_time_seconds == process_start_time_seconds offset 3m
              )
            )
          ) > 0
        )
      )
      unless on (cluster, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallVolcanoNotScheduling", except_severity!="critical"}
        unless on (cluster, cause) ALERTS{alertname="GpustallVolcanoNotScheduling", severity="critical", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 3m
    labels:
      severity: critical
    annotations:
      summary: The Volcano scheduler completes no cycles while PodGroups are waiting.
      description: Volcano completes no scheduling cycles, and {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}PodGroup is{{ else }}PodGroups are{{ end }} waiting.{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, collector=\"volcano\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, collector=\"volcano\"}[5m])))) > 0" $labels.cluster $labels.cluster | query }}{{ $n := first . | value }} Volcano's jobs are waiting for {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "scheduler_panic" }} The Volcano scheduler crashed with a Go panic. Read the stack trace in the previous container's log, and check whether a later Volcano release fixes it.{{ else if eq $cause "scheduler_stalled" }} The Volcano scheduler completes no scheduling cycles. It hangs, cannot become the leader, or is not running. Read the end of its log and check the leader lease. If it hangs, restart it.{{ else if eq $cause "log_silent" }} The scheduler's log shows no cycles. Either the scheduler hangs or its log level is below 3. If volcano_e2e_scheduling_latency_milliseconds_count is increasing, set -v=3. If not, restart the scheduler.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallVolcanoNotScheduling.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=volcano&cause={{ $labels.cause | urlquery }}
  - alert: GpustallVolcanoQueuesBlocked
    expr: |-
      (
        group by (cluster, cause) (
          max by (cluster, cause) (
            gpustall_volcano_problem{cause=~"queue_not_leaf|queue_hierarchy_invalid|enqueue_stalled", job=~".*"}
          )
          or max by (cluster, cause) (
            last_over_time(gpustall_volcano_problem{cause=~"queue_not_leaf|queue_hierarchy_invalid|enqueue_stalled", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        * on (cluster) group_left () (
          sum by (cluster) (
            max by (cluster, queue) (gpustall_volcano_waiting_podgroups)
            or max by (cluster, queue) (
              last_over_time(gpustall_volcano_waiting_podgroups[5m])
              unless on (cluster, job) (
                min by (cluster, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[3m])
                ) == 1
                and on (cluster, job, instance)
                process_start_time_seconds == process_start_time_seconds offset 3m
              )
            )
          ) > 0
        )
      )
      unless on (cluster, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallVolcanoQueuesBlocked", except_severity!="critical"}
        unless on (cluster, cause) ALERTS{alertname="GpustallVolcanoQueuesBlocked", severity="critical", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 3m
    labels:
      severity: critical
    annotations:
      summary: The Volcano scheduler is running, but refuses jobs in all queues.
      description: Volcano refuses jobs in all queues, and {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}PodGroup is{{ else }}PodGroups are{{ end }} waiting.{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, collector=\"volcano\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, collector=\"volcano\"}[5m])))) > 0" $labels.cluster $labels.cluster | query }}{{ $n := first . | value }} Volcano's jobs are waiting for {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "queue_not_leaf" }} A PodGroup is in a queue that has child queues. With hierarchical queues, this stops scheduling in every queue. Delete that job, and submit it again to a queue that has no children.{{ else if eq $cause "queue_hierarchy_invalid" }} The capacity plugin rejects the queue hierarchy, which stops scheduling in every queue. Correct the queue that the error names. Its parent must exist, and its limits must fit within the parent's.{{ else if eq $cause "enqueue_stalled" }} Volcano enqueues nothing, although PodGroups in several queues or namespaces fit in the free capacity. Read the errors in the scheduler's log, and check the plugins in its configuration.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallVolcanoQueuesBlocked.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=volcano&cause={{ $labels.cause | urlquery }}
  - alert: GpustallVolcanoNoCycles
    expr: |-
      (
        group by (cluster, cause) (
          label_replace((
            max by (cluster, state) (gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", job=~".*"})
            or max by (cluster, state) (
              last_over_time(gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", job=~".*"}[5m])
              unless on (cluster, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
            )
          ), "cause", "$1", "state", "(.+)")
        )
        or (
          group by (cluster, cause) (
            label_replace((
              max by (cluster, state) (gpustall_volcano_scheduler_state{state=~"log_silent", job=~".*"})
              or max by (cluster, state) (
                last_over_time(gpustall_volcano_scheduler_state{state=~"log_silent", job=~".*"}[5m])
                unless on (cluster, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
              )
            ), "cause", "$1", "state", "(.+)")
          )
          unless on (cluster) (
            sum by (cluster) (increase(volcano_e2e_scheduling_latency_milliseconds_count[5m])) > 0
          )
        )
      )
      unless on (cluster, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallVolcanoNoCycles", except_severity!="warning"}
        unless on (cluster, cause) ALERTS{alertname="GpustallVolcanoNoCycles", severity="warning", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: The Volcano scheduler's log shows no scheduling cycles.
      description: New Volcano jobs may not start.{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, collector=\"volcano\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, collector=\"volcano\"}[5m])))) > 0" $labels.cluster $labels.cluster | query }}{{ $n := first . | value }} Volcano's jobs are waiting for {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "scheduler_panic" }} The Volcano scheduler crashed with a Go panic. Read the stack trace in the previous container's log, and check whether a later Volcano release fixes it.{{ else if eq $cause "scheduler_stalled" }} The Volcano scheduler completes no scheduling cycles. It hangs, cannot become the leader, or is not running. Read the end of its log and check the leader lease. If it hangs, restart it.{{ else if eq $cause "log_silent" }} The scheduler's log shows no cycles. Either the scheduler hangs or its log level is below 3. If volcano_e2e_scheduling_latency_milliseconds_count is increasing, set -v=3. If not, restart the scheduler.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallVolcanoNoCycles.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=volcano&cause={{ $labels.cause | urlquery }}
  - alert: GpustallVolcanoGangStuck
    expr: |-
      (
        (
          max by (cluster, namespace, workload, workload_type, queue, cause, node) (gpustall_volcano_stuck_podgroups{job=~".*"})
          or max by (cluster, namespace, workload, workload_type, queue, cause, node) (
            last_over_time(gpustall_volcano_stuck_podgroups{job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        unless on (cluster, namespace, workload, workload_type) (
          label_replace(
            label_join(
              group by (cluster, namespace, workload, workload_type) (last_over_time(gpustall_unschedulable_stuck_pods[5m])),
              "place", "/", "namespace", "workload"
            ),
            "place", "", "place", `()/.*|()`
          )
          and on (place) vector(1)
        )
      )
      unless on (cluster, namespace, workload, workload_type, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallVolcanoGangStuck", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, cause) ALERTS{alertname="GpustallVolcanoGangStuck", severity="warning", alertstate="firing"}
      )
    for: 10m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: A Volcano PodGroup cannot start, and waiting will not help.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}PodGroup{{ else }}PodGroups{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }} cannot start in queue {{ $labels.queue }}.{{ if $labels.node }} Node {{ $labels.node }} rejects the pods.{{ end }}{{ with printf "group by (cause) ((max by (namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q}) or on () max by (namespace, workload, workload_type, scheduler, cause, resource, shortage) (last_over_time(gpustall_unschedulable_stuck_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q}[5m]))))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }} Its pods are unschedulable with cause {{ range $i, $found := sortByLabel "cause" . }}{{ if $i }}, {{ end }}{{ $found.Labels.cause }}{{ end }}.{{ end }}{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=~\"scheduling|volcano\", outlook=\"stuck\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=~\"scheduling|volcano\", outlook=\"stuck\"}[5m])))) > 0" $labels.cluster $labels.namespace $labels.cluster $labels.namespace | query }}{{ $n := first . | value }} Unschedulable work in this namespace requests {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with printf "sum((max by (collector, cause, namespace) (gpustall_lost_gpus{cluster=%q, namespace=%q, cause=%q, collector=\"volcano\"}) or on () max by (collector, cause, namespace) (last_over_time(gpustall_lost_gpus{cluster=%q, namespace=%q, cause=%q, collector=\"volcano\"}[5m])))) > 0" $labels.cluster $labels.namespace $labels.cause $labels.cluster $labels.namespace $labels.cause | query }}{{ $n := first . | value }} Partial gangs in this namespace keep {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "gang_stuck" }} Volcano cannot place enough of a PodGroup''s pods at once, and waiting will not help. Fix the reason that the blocking pod cannot be scheduled.{{ else if eq $cause "partial_gang" }} Some of a PodGroup''s pods have nodes, but fewer than minMember, so the job cannot make progress. Fix the reason that the other pods are not running. Restarting the job frees its GPUs, but loses unsaved work.{{ else if eq $cause "not_enqueued" }} Volcano has not enqueued a PodGroup, so it tries no node, and a Volcano Job has no pods yet. Compare the PodGroup''s minResources with its queue and the cluster. Its events may give Volcano''s reason.{{ else if eq $cause "queue_quota" }} The queue''s capability or fair share does not allow the PodGroup''s pods. If the job requests more than the queue can ever use, request less or raise the queue''s limit. Otherwise wait.{{ else if eq $cause "queue_unavailable" }} A PodGroup was enqueued, and its queue has since been closed or deleted. Open or create the queue, or submit the job to another queue.{{ else if eq $cause "queue_not_leaf" }} A PodGroup is in a queue that has child queues. With hierarchical queues, this stops scheduling in every queue. Delete that job, and submit it again to a queue that has no children.{{ else if eq $cause "cluster_overused" }} The overcommit plugin does not enqueue a PodGroup, because the cluster has less left than its minResources. Wait for other jobs to finish, add nodes, or request less.{{ else if eq $cause "bind_failed" }} Volcano finds a node for a pod, but binding the pod or its volumes fails. Fix what the error names, which is often an admission policy, a webhook or a volume.{{ else if eq $cause "pod_creation_refused" }} The API server refuses to create a Volcano Job''s pods. After too many retries the controller terminates the Job. Fix what the error names, which is often a ResourceQuota. If the Job was terminated, submit it again.{{ else if eq $cause "unknown" }} Volcano rolls a PodGroup back in every cycle, and gpustall cannot tell whether waiting will help. For an exact cause, give gpustall the cluster''s pods and nodes as well.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallVolcanoGangStuck.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=volcano&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallWorkloadUnschedulable
    expr: |-
      (
        (
          (
            sum by (cluster, namespace, workload, workload_type, scheduler, cause, resource) (
              max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cause="node_not_ready", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
                last_over_time(gpustall_unschedulable_stuck_pods{cause="node_not_ready", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            * on (cluster, namespace, workload, workload_type) group_left (shortage) label_replace(group by (cluster, namespace, workload, workload_type) (
              last_over_time(gpustall_unschedulable_wanted_node_info[5m])
              and on (cluster, node) last_over_time(gpustall_capacity_lost_gpus{cause="node_not_ready"}[5m])
            ), "shortage", "unavailable", "", "")
            or ignoring (shortage) sum by (cluster, namespace, workload, workload_type, scheduler, cause, resource) (
              max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
                last_over_time(gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            or sum by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
              max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
                last_over_time(gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          )
          * on (cluster, namespace, workload, workload_type, cause) group_left (node) (
            group by (cluster, namespace, workload, workload_type, cause) (
              last_over_time(gpustall_unschedulable_stuck_pods{cause=~"cordoned|node_not_ready"}[5m])
              or last_over_time(gpustall_unschedulable_stuck_pods{shortage="unavailable"}[5m])
            )
            * on (cluster, namespace, workload, workload_type) group_left (node) (
              group by (cluster, namespace, workload, workload_type, node) (last_over_time(gpustall_unschedulable_wanted_node_info[5m]))
              and on (cluster, namespace, workload, workload_type) count by (cluster, namespace, workload, workload_type) (
                group by (cluster, namespace, workload, workload_type, node) (last_over_time(gpustall_unschedulable_wanted_node_info[5m]))
              ) == 1
            )
            or ignoring (node) group by (cluster, namespace, workload, workload_type, cause) (gpustall_unschedulable_stuck_pods or last_over_time(gpustall_unschedulable_stuck_pods[5m]))
          )
        )
        unless on (cluster, namespace, workload, workload_type) (
          label_replace(
            label_join(
              group by (cluster, namespace, workload, workload_type) (last_over_time(gpustall_unschedulable_stuck_pods[5m])),
              "place", "/", "namespace", "workload"
            ),
            "place", "", "place", `()/.*|()`
          )
          and on (place) vector(1)
        )
      )
      unless on (cluster, namespace, workload, workload_type, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallWorkloadUnschedulable", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, cause) ALERTS{alertname="GpustallWorkloadUnschedulable", severity="warning", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A workload's pods cannot be scheduled, and waiting will not help.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }} cannot be scheduled, and waiting will not help.{{ if $labels.resource }} The resource that is short is {{ $labels.resource }}.{{ end }}{{ if $labels.node }} The workload waits for node {{ $labels.node }}.{{ else }}{{ with printf "group by (node) ((max by (namespace, workload, workload_type, node) (gpustall_unschedulable_wanted_node_info{cluster=%q, namespace=%q, workload=%q, workload_type=%q}) or on () max by (namespace, workload, workload_type, node) (last_over_time(gpustall_unschedulable_wanted_node_info{cluster=%q, namespace=%q, workload=%q, workload_type=%q}[5m]))))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }} The nodes concerned are: {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ end }}{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=~\"scheduling|volcano\", outlook=\"stuck\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=~\"scheduling|volcano\", outlook=\"stuck\"}[5m])))) > 0" $labels.cluster $labels.namespace $labels.cluster $labels.namespace | query }}{{ $n := first . | value }} Unschedulable work in this namespace requests {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $labels.shortage "unavailable" }} The GPUs that the pods need are out of service. Return their node to service instead of changing the workload.{{ else if eq $labels.shortage "held" }} Pods that are not running hold what this workload needs. Fix those pods instead of changing the workload.{{ else if printf "(max by (namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, scheduler=%q, cause=%q, resource=%q, shortage=\"too_large\"}) or on () max by (namespace, workload, workload_type, scheduler, cause, resource, shortage) (last_over_time(gpustall_unschedulable_stuck_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, scheduler=%q, cause=%q, resource=%q, shortage=\"too_large\"}[5m])))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.scheduler $labels.cause $labels.resource $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.scheduler $labels.cause $labels.resource | query }} The request would not fit even if the eligible nodes were empty. Request less, or add larger or more nodes.{{ else if eq $cause "insufficient_cpu" }} No eligible node has the CPU that the pod requests. Compare the request with what the nodes have. If they are only busy, wait or add nodes.{{ else if eq $cause "insufficient_memory" }} No eligible node has the memory that the pod requests. Compare the request with what the nodes have. If they are only busy, wait or add nodes.{{ else if eq $cause "insufficient_gpu" }} No eligible node has the GPUs that the pod requests. Check that the nodes advertise all of their GPUs, and that the pods which hold them are running. If so, wait or add nodes.{{ else if eq $cause "insufficient_ephemeral_storage" }} No eligible node has the ephemeral storage that the pod requests. Compare the request with what the nodes have. If they are only busy, wait or add nodes.{{ else if eq $cause "insufficient_hugepages" }} No eligible node has the huge pages that the pod requests. Reserve huge pages of that size on the nodes, or lower the request.{{ else if eq $cause "insufficient_extended_resource" }} No eligible node has an extended resource that the pod requests, such as a MIG slice or a NIC. Check the resource''s name, and that its device plugin advertises it. If it is only in use, wait.{{ else if eq $cause "too_many_pods" }} The eligible nodes are at their maxPods limit. Wait, add nodes, or raise the kubelet''s maxPods.{{ else if eq $cause "node_selector" }} No node has the labels in the pod''s nodeSelector. Compare the nodeSelector with the nodes'' labels, and correct whichever is wrong.{{ else if eq $cause "node_affinity" }} No node matches the pod''s required node affinity. Compare the node affinity with the nodes'' labels, and correct whichever is wrong.{{ else if eq $cause "taint" }} The nodes that the pod could use have a taint that it does not tolerate. Find out why the nodes are tainted. If the taint reports a fault, fix the node. If it reserves the nodes for pods like this one, add a toleration.{{ else if eq $cause "cordoned" }} The nodes that the pod could use are cordoned, or an autoscaler is removing them. Find out why the nodes are cordoned. Uncordon them when that work is finished, or add nodes.{{ else if eq $cause "node_not_ready" }} The nodes that the pod could use are NotReady, unreachable, or under memory, disk or PID pressure. Read the nodes'' conditions, and fix or replace them. A node that has just joined may only need time.{{ else if eq $cause "no_nodes" }} The cluster has no nodes. Add nodes, or find out why they do not register.{{ else if eq $cause "node_missing" }} The pod''s nodeName names a node that does not exist. Correct or remove nodeName in the pod''s template.{{ else if eq $cause "host_port" }} A host port that the pod needs is in use on the eligible nodes. Change or remove the hostPort, run fewer replicas, or add nodes.{{ else if eq $cause "pod_affinity" }} No eligible node is near the pods that the pod''s affinity requires. Start those pods where this one can run, or change the affinity from required to preferred.{{ else if eq $cause "pod_anti_affinity" }} The anti-affinity of the pod, or of running pods, excludes every eligible node. Add nodes, run fewer replicas, or change the anti-affinity from required to preferred.{{ else if eq $cause "topology_spread" }} Every eligible node would break a topology spread constraint, or lacks its topology label. Add capacity in the domain with the fewest pods, or set whenUnsatisfiable to ScheduleAnyway.{{ else if eq $cause "volume_missing" }} A PersistentVolumeClaim of the pod, or its volume, does not exist or is being deleted. Check the claim''s name in the pod''s template. If it is right, create or restore the claim.{{ else if eq $cause "volume_unbound" }} A PersistentVolumeClaim of the pod is not bound to a volume. Read the claim''s events, and check its StorageClass and provisioner.{{ else if eq $cause "volume_node_affinity" }} The pod''s volume can only be attached to nodes that cannot take the pod. Free or add a node in the volume''s zone.{{ else if eq $cause "volume_capacity" }} No eligible node has enough storage to provision the pod''s volume. Add storage, or request a smaller volume.{{ else if eq $cause "volume_conflict" }} Another pod uses one of the pod''s volumes, which cannot be shared. Find the pod that uses the claim. Wait for it to end, or give this pod its own claim.{{ else if eq $cause "volume_limit" }} The eligible nodes are at their limit of attached volumes. Add nodes, or wait for pods with volumes to end.{{ else if eq $cause "dra" }} A ResourceClaim of the pod is missing or cannot be allocated. Check that the claim or its template and the DeviceClass exist, and that its selectors match a free device.{{ else if eq $cause "unsupported_feature" }} The pod needs a feature that no eligible node supports. Enable the feature on the nodes, or stop using it in the pod.{{ else if eq $cause "gang_incomplete" }} The pod waits for other members of its gang, which do not exist or could not be read. Read the events of the pods'' owner to see why the other members are not created.{{ else if eq $cause "queue_quota" }} The pod''s queue has no quota left for it. Compare the request with the queue''s quota. Wait for the queue''s other jobs, or raise the quota.{{ else if eq $cause "queue_unavailable" }} The pod''s queue does not exist or is closed. Create or reopen the queue, or submit the job to another one.{{ else if eq $cause "podgroup_missing" }} The pod names a PodGroup that does not exist. Create the PodGroup, or correct the pod''s schedulingGroup or its scheduling.k8s.io/group-name annotation.{{ else if eq $cause "podgroup_mismatch" }} The pods of a gang differ from their PodGroup, or from one another, in priority, preemption policy or scheduler. Give the PodGroup and all of its pods the same priorityClassName, and the pods the same schedulerName.{{ else if eq $cause "network_topology" }} No Volcano HyperNode that the gang''s network topology allows can hold the gang. Compare the gang''s size with the HyperNodes. Raise highestTierAllowed, use mode soft, or request less.{{ else if eq $cause "bind_failed" }} The scheduler chose a node, but could not bind the pod to it. Read the error. It often comes from an admission policy, a webhook, or a GPU-sharing scheduler''s extender.{{ else if eq $cause "gang_deadlock" }} Two or more multi-pod jobs each hold part of the nodes, and none can get the rest. Suspend one of them until the others have started. To prevent it, use gang scheduling.{{ else if eq $cause "rollout_deadlock" }} A Deployment''s rolling update waits for a new pod, which needs the GPUs that the old pods hold. Set maxUnavailable to 1 so that an old pod stops first, or add GPUs for one more pod.{{ else if eq $cause "no_scheduler" }} The scheduler that the pod names has not handled it, or any other pod since it was created. Check the pod''s schedulerName, and that this scheduler is running.{{ else if eq $cause "unknown" }} The pod has no node, and the objects and the scheduler''s message do not show a single cause. Read the pod''s events, and the scheduler''s log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallWorkloadUnschedulable.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=scheduling&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallWorkloadUnschedulable
    expr: |-
      (
        (
          (
            sum by (cluster, namespace, workload, workload_type, scheduler, cause, resource) (
              max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cause="node_not_ready", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
                last_over_time(gpustall_unschedulable_stuck_pods{cause="node_not_ready", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            * on (cluster, namespace, workload, workload_type) group_left (shortage) label_replace(group by (cluster, namespace, workload, workload_type) (
              last_over_time(gpustall_unschedulable_wanted_node_info[5m])
              and on (cluster, node) last_over_time(gpustall_capacity_lost_gpus{cause="node_not_ready"}[5m])
            ), "shortage", "unavailable", "", "")
            or ignoring (shortage) sum by (cluster, namespace, workload, workload_type, scheduler, cause, resource) (
              max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
                last_over_time(gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            or sum by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
              max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
                last_over_time(gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (
                    min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[3m])
                  ) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          )
          * on (cluster, namespace, workload, workload_type, cause) group_left (node) (
            group by (cluster, namespace, workload, workload_type, cause) (
              last_over_time(gpustall_unschedulable_stuck_pods{cause=~"cordoned|node_not_ready"}[5m])
              or last_over_time(gpustall_unschedulable_stuck_pods{shortage="unavailable"}[5m])
            )
            * on (cluster, namespace, workload, workload_type) group_left (node) (
              group by (cluster, namespace, workload, workload_type, node) (last_over_time(gpustall_unschedulable_wanted_node_info[5m]))
              and on (cluster, namespace, workload, workload_type) count by (cluster, namespace, workload, workload_type) (
                group by (cluster, namespace, workload, workload_type, node) (last_over_time(gpustall_unschedulable_wanted_node_info[5m]))
              ) == 1
            )
            or ignoring (node) group by (cluster, namespace, workload, workload_type, cause) (gpustall_unschedulable_stuck_pods or last_over_time(gpustall_unschedulable_stuck_pods[5m]))
          )
        )
        and on (cluster, namespace, workload, workload_type) (
          label_replace(
            label_join(
              group by (cluster, namespace, workload, workload_type) (last_over_time(gpustall_unschedulable_stuck_pods[5m])),
              "place", "/", "namespace", "workload"
            ),
            "place", "", "place", `()/.*|()`
          )
          and on (place) vector(1)
        )
      )
      unless on (cluster, namespace, workload, workload_type, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallWorkloadUnschedulable", except_severity!="critical"}
        unless on (cluster, namespace, workload, workload_type, cause) ALERTS{alertname="GpustallWorkloadUnschedulable", severity="critical", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 1m
    labels:
      severity: critical
    annotations:
      summary: A workload's pods cannot be scheduled, and waiting will not help.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }} cannot be scheduled, and waiting will not help.{{ if $labels.resource }} The resource that is short is {{ $labels.resource }}.{{ end }}{{ if $labels.node }} The workload waits for node {{ $labels.node }}.{{ else }}{{ with printf "group by (node) ((max by (namespace, workload, workload_type, node) (gpustall_unschedulable_wanted_node_info{cluster=%q, namespace=%q, workload=%q, workload_type=%q}) or on () max by (namespace, workload, workload_type, node) (last_over_time(gpustall_unschedulable_wanted_node_info{cluster=%q, namespace=%q, workload=%q, workload_type=%q}[5m]))))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }} The nodes concerned are: {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ end }}{{ with printf "sum((max by (collector, cause, namespace, outlook) (gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=~\"scheduling|volcano\", outlook=\"stuck\"}) or on () max by (collector, cause, namespace, outlook) (last_over_time(gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=~\"scheduling|volcano\", outlook=\"stuck\"}[5m])))) > 0" $labels.cluster $labels.namespace $labels.cluster $labels.namespace | query }}{{ $n := first . | value }} Unschedulable work in this namespace requests {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $labels.shortage "unavailable" }} The GPUs that the pods need are out of service. Return their node to service instead of changing the workload.{{ else if eq $labels.shortage "held" }} Pods that are not running hold what this workload needs. Fix those pods instead of changing the workload.{{ else if printf "(max by (namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, scheduler=%q, cause=%q, resource=%q, shortage=\"too_large\"}) or on () max by (namespace, workload, workload_type, scheduler, cause, resource, shortage) (last_over_time(gpustall_unschedulable_stuck_pods{cluster=%q, namespace=%q, workload=%q, workload_type=%q, scheduler=%q, cause=%q, resource=%q, shortage=\"too_large\"}[5m])))" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.scheduler $labels.cause $labels.resource $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.scheduler $labels.cause $labels.resource | query }} The request would not fit even if the eligible nodes were empty. Request less, or add larger or more nodes.{{ else if eq $cause "insufficient_cpu" }} No eligible node has the CPU that the pod requests. Compare the request with what the nodes have. If they are only busy, wait or add nodes.{{ else if eq $cause "insufficient_memory" }} No eligible node has the memory that the pod requests. Compare the request with what the nodes have. If they are only busy, wait or add nodes.{{ else if eq $cause "insufficient_gpu" }} No eligible node has the GPUs that the pod requests. Check that the nodes advertise all of their GPUs, and that the pods which hold them are running. If so, wait or add nodes.{{ else if eq $cause "insufficient_ephemeral_storage" }} No eligible node has the ephemeral storage that the pod requests. Compare the request with what the nodes have. If they are only busy, wait or add nodes.{{ else if eq $cause "insufficient_hugepages" }} No eligible node has the huge pages that the pod requests. Reserve huge pages of that size on the nodes, or lower the request.{{ else if eq $cause "insufficient_extended_resource" }} No eligible node has an extended resource that the pod requests, such as a MIG slice or a NIC. Check the resource''s name, and that its device plugin advertises it. If it is only in use, wait.{{ else if eq $cause "too_many_pods" }} The eligible nodes are at their maxPods limit. Wait, add nodes, or raise the kubelet''s maxPods.{{ else if eq $cause "node_selector" }} No node has the labels in the pod''s nodeSelector. Compare the nodeSelector with the nodes'' labels, and correct whichever is wrong.{{ else if eq $cause "node_affinity" }} No node matches the pod''s required node affinity. Compare the node affinity with the nodes'' labels, and correct whichever is wrong.{{ else if eq $cause "taint" }} The nodes that the pod could use have a taint that it does not tolerate. Find out why the nodes are tainted. If the taint reports a fault, fix the node. If it reserves the nodes for pods like this one, add a toleration.{{ else if eq $cause "cordoned" }} The nodes that the pod could use are cordoned, or an autoscaler is removing them. Find out why the nodes are cordoned. Uncordon them when that work is finished, or add nodes.{{ else if eq $cause "node_not_ready" }} The nodes that the pod could use are NotReady, unreachable, or under memory, disk or PID pressure. Read the nodes'' conditions, and fix or replace them. A node that has just joined may only need time.{{ else if eq $cause "no_nodes" }} The cluster has no nodes. Add nodes, or find out why they do not register.{{ else if eq $cause "node_missing" }} The pod''s nodeName names a node that does not exist. Correct or remove nodeName in the pod''s template.{{ else if eq $cause "host_port" }} A host port that the pod needs is in use on the eligible nodes. Change or remove the hostPort, run fewer replicas, or add nodes.{{ else if eq $cause "pod_affinity" }} No eligible node is near the pods that the pod''s affinity requires. Start those pods where this one can run, or change the affinity from required to preferred.{{ else if eq $cause "pod_anti_affinity" }} The anti-affinity of the pod, or of running pods, excludes every eligible node. Add nodes, run fewer replicas, or change the anti-affinity from required to preferred.{{ else if eq $cause "topology_spread" }} Every eligible node would break a topology spread constraint, or lacks its topology label. Add capacity in the domain with the fewest pods, or set whenUnsatisfiable to ScheduleAnyway.{{ else if eq $cause "volume_missing" }} A PersistentVolumeClaim of the pod, or its volume, does not exist or is being deleted. Check the claim''s name in the pod''s template. If it is right, create or restore the claim.{{ else if eq $cause "volume_unbound" }} A PersistentVolumeClaim of the pod is not bound to a volume. Read the claim''s events, and check its StorageClass and provisioner.{{ else if eq $cause "volume_node_affinity" }} The pod''s volume can only be attached to nodes that cannot take the pod. Free or add a node in the volume''s zone.{{ else if eq $cause "volume_capacity" }} No eligible node has enough storage to provision the pod''s volume. Add storage, or request a smaller volume.{{ else if eq $cause "volume_conflict" }} Another pod uses one of the pod''s volumes, which cannot be shared. Find the pod that uses the claim. Wait for it to end, or give this pod its own claim.{{ else if eq $cause "volume_limit" }} The eligible nodes are at their limit of attached volumes. Add nodes, or wait for pods with volumes to end.{{ else if eq $cause "dra" }} A ResourceClaim of the pod is missing or cannot be allocated. Check that the claim or its template and the DeviceClass exist, and that its selectors match a free device.{{ else if eq $cause "unsupported_feature" }} The pod needs a feature that no eligible node supports. Enable the feature on the nodes, or stop using it in the pod.{{ else if eq $cause "gang_incomplete" }} The pod waits for other members of its gang, which do not exist or could not be read. Read the events of the pods'' owner to see why the other members are not created.{{ else if eq $cause "queue_quota" }} The pod''s queue has no quota left for it. Compare the request with the queue''s quota. Wait for the queue''s other jobs, or raise the quota.{{ else if eq $cause "queue_unavailable" }} The pod''s queue does not exist or is closed. Create or reopen the queue, or submit the job to another one.{{ else if eq $cause "podgroup_missing" }} The pod names a PodGroup that does not exist. Create the PodGroup, or correct the pod''s schedulingGroup or its scheduling.k8s.io/group-name annotation.{{ else if eq $cause "podgroup_mismatch" }} The pods of a gang differ from their PodGroup, or from one another, in priority, preemption policy or scheduler. Give the PodGroup and all of its pods the same priorityClassName, and the pods the same schedulerName.{{ else if eq $cause "network_topology" }} No Volcano HyperNode that the gang''s network topology allows can hold the gang. Compare the gang''s size with the HyperNodes. Raise highestTierAllowed, use mode soft, or request less.{{ else if eq $cause "bind_failed" }} The scheduler chose a node, but could not bind the pod to it. Read the error. It often comes from an admission policy, a webhook, or a GPU-sharing scheduler''s extender.{{ else if eq $cause "gang_deadlock" }} Two or more multi-pod jobs each hold part of the nodes, and none can get the rest. Suspend one of them until the others have started. To prevent it, use gang scheduling.{{ else if eq $cause "rollout_deadlock" }} A Deployment''s rolling update waits for a new pod, which needs the GPUs that the old pods hold. Set maxUnavailable to 1 so that an old pod stops first, or add GPUs for one more pod.{{ else if eq $cause "no_scheduler" }} The scheduler that the pod names has not handled it, or any other pod since it was created. Check the pod''s schedulerName, and that this scheduler is running.{{ else if eq $cause "unknown" }} The pod has no node, and the objects and the scheduler''s message do not show a single cause. Read the pod''s events, and the scheduler''s log.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallWorkloadUnschedulable.md
      dashboard_url: /d/gpustall-scheduling?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=scheduling&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
- name: gpustall-self_monitoring
  rules:
  - alert: GpustallDown
    expr: |-
      group by (cluster) (
        group by (cluster, job) (last_over_time(up{job="gpustall"}[2h]))
        unless group by (cluster, job) (up{job="gpustall"} == 1)
        or absent_over_time(up{job="gpustall"}[2h])
      )
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: gpustall is down, or is not scraped.
      description: Prometheus cannot scrape any replica of gpustall serve. Its other alerts cannot fire, and autoscalers that read its Slurm series get no value. Check its pods, their logs and the scrape target.
      runbook_url: docs/runbooks/GpustallDown.md
      dashboard_url: /d/gpustall-overview?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/
  - alert: GpustallCollectorDown
    expr: |-
      (
        group by (cluster, upstream, reason) (
          label_replace(label_join(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((
            max by (cluster, collector, source, state) (
              gpustall_collector_source_state{source!~"nvml(/.+)?", state!~"not_configured|not_installed|ok|paused", job=~".*"}
            )
            or max by (cluster, collector, source, state) (
              last_over_time(gpustall_collector_source_state{source!~"nvml(/.+)?", state!~"not_configured|not_installed|ok|paused", job=~".*"}[5m])
              unless on (cluster, job) (
                gpustall_build_info unless on (cluster, job, instance) gpustall_collector_source_state{state="starting"}
              )
            )
          ), "upstream", "kubernetes", "source", ".*"), "upstream", "slurmctld", "collector", "slurm"), "upstream", "slurmrestd", "collector", "slurm_queue"), "upstream", "volcano-logs", "source", ".*-log"), "upstream", "prometheus", "source", "trigger-queries"), "upstream", "prometheus", "source", "gpu-metrics"), "upstream", "prometheus", "collector", "nvml"), "upstream", "gpustall", "source", "diagnosis"), "reason", "/", "upstream", "state"), "reason", "$1", "reason", "kubernetes/(forbidden)|.*")
        )
      )
      unless on (cluster, upstream) (
        label_replace(ALERTS{alertname="GpustallCollectorDown", upstream="kubernetes", reason=""}, "upstream", "volcano-logs", "", "")
        unless on (cluster, upstream) ALERTS{alertname="GpustallCollectorDown", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: gpustall cannot read a source.
      description: '{{ if $labels.reason }}gpustall lacks RBAC permissions{{ with printf "group by (source) (label_replace(label_join(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((max by (collector, source, state) (gpustall_collector_source_state{cluster=%q, source!~\"nvml(/.+)?\", state!~\"not_configured|not_installed|ok|paused\"}) or on () max by (collector, source, state) (last_over_time(gpustall_collector_source_state{cluster=%q, source!~\"nvml(/.+)?\", state!~\"not_configured|not_installed|ok|paused\"}[5m]))), \"upstream\", \"kubernetes\", \"source\", \".*\"), \"upstream\", \"slurmctld\", \"collector\", \"slurm\"), \"upstream\", \"slurmrestd\", \"collector\", \"slurm_queue\"), \"upstream\", \"volcano-logs\", \"source\", \".*-log\"), \"upstream\", \"prometheus\", \"source\", \"trigger-queries\"), \"upstream\", \"prometheus\", \"source\", \"gpu-metrics\"), \"upstream\", \"prometheus\", \"collector\", \"nvml\"), \"upstream\", \"gpustall\", \"source\", \"diagnosis\"), \"reason\", \"/\", \"upstream\", \"state\"), \"reason\", \"$1\", \"reason\", \"kubernetes/(forbidden)|.*\") and on (upstream, reason) label_replace(label_replace(vector(1), \"upstream\", %q, \"\", \"\"), \"reason\", %q, \"\", \"\"))" $labels.cluster $labels.cluster $labels.upstream $labels.reason | query }} for {{ range $i, $found := sortByLabel "source" . }}{{ if $i }}, {{ end }}{{ $found.Labels.source }}{{ end }}{{ end }}, so some problems go unreported. Add them to its role, or turn off the collectors that need them.{{ else }}gpustall cannot read from {{ $labels.upstream }}, so the alerts that depend on it cannot fire.{{ with printf "group by (source) (label_replace(label_join(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((max by (collector, source, state) (gpustall_collector_source_state{cluster=%q, source!~\"nvml(/.+)?\", state!~\"not_configured|not_installed|ok|paused\"}) or on () max by (collector, source, state) (last_over_time(gpustall_collector_source_state{cluster=%q, source!~\"nvml(/.+)?\", state!~\"not_configured|not_installed|ok|paused\"}[5m]))), \"upstream\", \"kubernetes\", \"source\", \".*\"), \"upstream\", \"slurmctld\", \"collector\", \"slurm\"), \"upstream\", \"slurmrestd\", \"collector\", \"slurm_queue\"), \"upstream\", \"volcano-logs\", \"source\", \".*-log\"), \"upstream\", \"prometheus\", \"source\", \"trigger-queries\"), \"upstream\", \"prometheus\", \"source\", \"gpu-metrics\"), \"upstream\", \"prometheus\", \"collector\", \"nvml\"), \"upstream\", \"gpustall\", \"source\", \"diagnosis\"), \"reason\", \"/\", \"upstream\", \"state\"), \"reason\", \"$1\", \"reason\", \"kubernetes/(forbidden)|.*\") and on (upstream, reason) label_replace(label_replace(vector(1), \"upstream\", %q, \"\", \"\"), \"reason\", %q, \"\", \"\"))" $labels.cluster $labels.cluster $labels.upstream $labels.reason | query }} The failing sources are: {{ range $i, $found := sortByLabel "source" . }}{{ if $i }}, {{ end }}{{ $found.Labels.source }}{{ end }}.{{ end }}{{ with printf "group by (state) (label_replace(label_join(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((max by (collector, source, state) (gpustall_collector_source_state{cluster=%q, source!~\"nvml(/.+)?\", state!~\"not_configured|not_installed|ok|paused\"}) or on () max by (collector, source, state) (last_over_time(gpustall_collector_source_state{cluster=%q, source!~\"nvml(/.+)?\", state!~\"not_configured|not_installed|ok|paused\"}[5m]))), \"upstream\", \"kubernetes\", \"source\", \".*\"), \"upstream\", \"slurmctld\", \"collector\", \"slurm\"), \"upstream\", \"slurmrestd\", \"collector\", \"slurm_queue\"), \"upstream\", \"volcano-logs\", \"source\", \".*-log\"), \"upstream\", \"prometheus\", \"source\", \"trigger-queries\"), \"upstream\", \"prometheus\", \"source\", \"gpu-metrics\"), \"upstream\", \"prometheus\", \"collector\", \"nvml\"), \"upstream\", \"gpustall\", \"source\", \"diagnosis\"), \"reason\", \"/\", \"upstream\", \"state\"), \"reason\", \"$1\", \"reason\", \"kubernetes/(forbidden)|.*\") and on (upstream, reason) label_replace(label_replace(vector(1), \"upstream\", %q, \"\", \"\"), \"reason\", %q, \"\", \"\"))" $labels.cluster $labels.cluster $labels.upstream $labels.reason | query }} Their state is: {{ range $i, $found := sortByLabel "state" . }}{{ if $i }}, {{ end }}{{ $found.Labels.state }}{{ end }}.{{ end }} The status page shows each error.{{ end }}'
      runbook_url: docs/runbooks/GpustallCollectorDown.md
      dashboard_url: /d/gpustall-overview?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/
  - alert: GpustallDataStale
    expr: |-
      group by (cluster, source) (
        time() - gpustall_collector_last_success_timestamp_seconds{source!~"nvml(/.+)?", job=~".*"} > 1800 and gpustall_collector_up{job=~".*"} == 1
        or label_replace(gpustall_volcano_scheduler_state{state="reader_behind", job=~".*"}, "source", "scheduler-log", "", "")
      )
    for: 15m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A source is up, but gpustall's data from it is stale.
      description: The source {{ $labels.source }} is up, but gpustall's data from it is stale, so alerts may be out of date. Check gpustall's CPU limit and its node's clock.
      runbook_url: docs/runbooks/GpustallDataStale.md
      dashboard_url: /d/gpustall-overview?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/
  - alert: GpustallNvmlProbeMissing
    expr: |-
      (
        (
          max by (cluster, node) (
            (
              gpustall_node_capacity_gpus{resource=~"nvidia.com/.+", job=~".*"} > 0 or gpustall_node_dra_driver_info{job=~".*"}
            )
            and on (cluster, node) gpustall_node_ready_since_timestamp_seconds
            unless on (cluster, node) gpustall_node_cordoned
          )
          or max by (cluster, node) (
            last_over_time((
              (
                gpustall_node_capacity_gpus{resource=~"nvidia.com/.+", job=~".*"} > 0 or gpustall_node_dra_driver_info{job=~".*"}
              )
              and on (cluster, node) gpustall_node_ready_since_timestamp_seconds
              unless on (cluster, node) gpustall_node_cordoned
            )[5m:])
            unless on (cluster, job) (gpustall_node_capacity_gpus or gpustall_node_dra_driver_info)
          )
        )
        and on (cluster) (
          last_over_time(gpustall_collector_source_state{source=~"nvml(/.+)?"}[2h])
          or ((gpustall_node_capacity_gpus or gpustall_node_dra_driver_info) and on () vector(0) == 1)
        )
        unless on (cluster, node) (gpustall_nvml_init_success or gpustall_collector_source_state{collector="nvml", state="paused"})
      )
      unless on (cluster, node) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNvmlProbeMissing", except_severity!="warning"}
        unless on (cluster, node) ALERTS{alertname="GpustallNvmlProbeMissing", severity="warning", alertstate="firing"}
      )
    for: 30m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A GPU node has no result from the NVML probe.
      description: '{{ $labels.node }} has NVIDIA GPUs and no result from gpustall node, so its driver is not checked.{{ with printf "sum((max by (node, resource) (gpustall_node_capacity_gpus{cluster=%q, node=%q}) or on () max by (node, resource) (last_over_time(gpustall_node_capacity_gpus{cluster=%q, node=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $n := first . | value }} The node has {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU device{{ else }}GPU devices{{ end }}.{{ end }} Check that the probe''s pod runs on the node and is scraped.'
      runbook_url: docs/runbooks/GpustallNvmlProbeMissing.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
  - alert: GpustallSeriesOverflow
    expr: |-
      (
        max by (cluster, metric) (gpustall_series_overflow{job=~".*"})
        or max by (cluster, metric) (
          last_over_time(gpustall_series_overflow{job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~".+", source=~"(.+)([./].+)?"}[3m])) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      ) > 0
    for: 30m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A metric has more series than --metrics.max-series allows.
      description: '{{ $labels.metric }} has {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}series{{ else }}series{{ end }} more than --metrics.max-series allows, so alerts can miss problems. Raise the limit, or clean up the objects behind the series.'
      runbook_url: docs/runbooks/GpustallSeriesOverflow.md
      dashboard_url: /d/gpustall-overview?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/
- name: gpustall-slurm
  rules:
  - alert: GpustallSlurmControllerDown
    expr: |-
      (
        max by (cluster, slurm_cluster, cause) (gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller", job=~".*"})
        or max by (cluster, slurm_cluster, cause) (
          last_over_time(gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller", job=~".*"}[5m])
          unless on (cluster, job) (min by (cluster, job, instance) (gpustall_collector_up{collector="slurm"}) == 1)
        )
      )
      unless on (cluster, slurm_cluster, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmControllerDown", except_severity!="critical"}
        unless on (cluster, slurm_cluster, cause) ALERTS{alertname="GpustallSlurmControllerDown", severity="critical", alertstate="firing"}
      )
    for: 3m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: slurmctld is down, or crashes when its metrics are read.
      description: The controller of Slurm cluster {{ $labels.slurm_cluster }} is failing, and autoscalers that use its metrics get no data.{{ with $cause := $labels.cause }}{{ if eq $cause "controller_down" }} No slurmctld is in control. Each --slurm.url address is unreachable or is a backup on standby. If slurmctld has stopped, read its log and start it. If it is running, check --slurm.url and network policies.{{ else if eq $cause "scrape_crashes_controller" }} slurmctld crashes while it serves job metrics, so gpustall skips those endpoints for --slurm.crash-pause. Upgrade to Slurm 25.11.7 or later. Until then, stop anything else that scrapes slurmctld, and restore any deleted partition that a finished job still refers to, or wait for MinJobAge to purge that job.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallSlurmControllerDown.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=slurm&cause={{ $labels.cause | urlquery }}
  - alert: GpustallSlurmMetricsUnavailable
    expr: |-
      (
        max by (cluster, slurm_cluster, cause) (gpustall_slurm_problem{cause!~"controller_down|scrape_crashes_controller", job=~".*"})
        or max by (cluster, slurm_cluster, cause) (
          last_over_time(gpustall_slurm_problem{cause!~"controller_down|scrape_crashes_controller", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (gpustall_collector_up{collector="slurm"}) == 1
            or gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller"}
          )
        )
      )
      unless on (cluster, slurm_cluster, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmMetricsUnavailable", except_severity!="warning"}
        unless on (cluster, slurm_cluster, cause) ALERTS{alertname="GpustallSlurmMetricsUnavailable", severity="warning", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 4m
    labels:
      severity: warning
    annotations:
      summary: slurmctld runs, but its metrics cannot be read.
      description: Metrics of Slurm cluster {{ $labels.slurm_cluster }} are missing, and autoscalers that use them get no data.{{ with $cause := $labels.cause }}{{ if eq $cause "metrics_disabled" }} slurmctld runs, but its metrics or its HTTP server are turned off. Check that Slurm is 25.11 or later, because older releases do not know MetricsType. On Slinky, set controller.metrics.enabled=true in the slurm chart's values. Elsewhere, set MetricsType=metrics/openmetrics in slurm.conf, remove disable_http from CommunicationParameters, and restart slurmctld.{{ else if eq $cause "unauthorized" }} slurmctld rejects the request for its metrics, or the token file cannot be read. On 26.05, set SlurmctldHttpAuthParameters=jwt_key=..., add an unprivileged user to MetricsAuthUsers, and put a current token for that user in --slurm.token-file. On 25.11, metrics cannot be read while PrivateData is set.{{ else if eq $cause "several_clusters" }} More than one --slurm.url address has a controller in control. They are different clusters, and only one is read. Run one gpustall for each Slurm cluster, each with its own --slurm.cluster, and list each controller once.{{ else if eq $cause "unknown" }} An endpoint times out, or its response is truncated or is not Slurm's metrics. Check that --slurm.url points to slurmctld's port, with no path. If it times out, raise --slurm.timeout.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallSlurmMetricsUnavailable.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=slurm&cause={{ $labels.cause | urlquery }}
  - alert: GpustallSlurmBacklogWithIdleNodes
    expr: |-
      (
        (
          max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_demand_jobs{job=~".*"})
          or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_jobs{job=~".*"}[5m]))
        ) >= 10
        and (
          max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_usable_idle_nodes_min{job=~".*"})
          or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_usable_idle_nodes_min{job=~".*"}[5m]))
        ) >= clamp_min((
          max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_largest_unheld_pending_job_nodes{job=~".*"})
          or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_largest_unheld_pending_job_nodes{job=~".*"}[5m]))
        ), 1)
      )
      unless on (cluster, slurm_cluster, partition) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmBacklogWithIdleNodes", except_severity!="warning"}
        unless on (cluster, slurm_cluster, partition) ALERTS{alertname="GpustallSlurmBacklogWithIdleNodes", severity="warning", alertstate="firing"}
      )
    for: 30m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: Jobs wait in a Slurm partition that has idle nodes.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in partition {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }}, although enough nodes are idle for the largest job.{{ with printf "sum((max by (slurm_cluster, partition) (gpustall_slurm_partition_demand_gpus{cluster=%q, slurm_cluster=%q, partition=%q}) or on () max by (slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_gpus{cluster=%q, slurm_cluster=%q, partition=%q}[5m])))) > 0" $labels.cluster $labels.slurm_cluster $labels.partition $labels.cluster $labels.slurm_cluster $labels.partition | query }}{{ $n := first . | value }} The jobs request {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }} Read the jobs'' reasons with squeue, or set --slurm.rest-url.'
      runbook_url: docs/runbooks/GpustallSlurmBacklogWithIdleNodes.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.partition }}&var-partition={{ $labels.partition | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=slurm
  - alert: GpustallSlurmNodesDown
    expr: |-
      (
        (
          (
            max by (cluster, slurm_cluster) (gpustall_slurm_nodes{state="down", job=~".*"})
            or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", job=~".*"}[5m]))
          )
          - clamp_min(min by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes{state="down", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", job=~".*"}[5m]))
            )
            - on (cluster) group_left () (
              count by (cluster) (
                max by (cluster, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state="down"}
                  unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (cluster, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state="down"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[5m:])
                  unless on (cluster, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
            )
            or label_replace((
              (
                max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"})
                or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"}[5m]))
              )
              - on (cluster) group_left () (
                count by (cluster) (
                  max by (cluster, namespace, slurm_node) (
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )
                  or max by (cluster, namespace, slurm_node) (
                    last_over_time((
                      gpustall_slinky_worker_state{state!="unreported"}
                      unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                    )[5m:])
                    unless on (cluster, job) (gpustall_slinky_nodeset_info)
                  )
                )
                or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
              )
            ), "bound", "2", "", "")
          ), 0)
          or (
            max by (cluster, slurm_cluster) (gpustall_slurm_nodes{state="down", job=~".*"})
            or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", job=~".*"}[5m]))
          )
        )
        > 0.1 * (
          sum by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", job=~".*"})
              or max by (cluster, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", job=~".*"}[5m]))
            )
          )
          - clamp_min(min by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes{state="down", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", job=~".*"}[5m]))
            )
            - on (cluster) group_left () (
              count by (cluster) (
                max by (cluster, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state="down"}
                  unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (cluster, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state="down"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[5m:])
                  unless on (cluster, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
            )
            or label_replace((
              (
                max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"})
                or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"}[5m]))
              )
              - on (cluster) group_left () (
                count by (cluster) (
                  max by (cluster, namespace, slurm_node) (
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )
                  or max by (cluster, namespace, slurm_node) (
                    last_over_time((
                      gpustall_slinky_worker_state{state!="unreported"}
                      unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                    )[5m:])
                    unless on (cluster, job) (gpustall_slinky_nodeset_info)
                  )
                )
                or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
              )
            ), "bound", "2", "", "")
          ), 0)
          or sum by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", job=~".*"})
              or max by (cluster, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", job=~".*"}[5m]))
            )
          )
        )
      )
      unless on (cluster, slurm_cluster) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmNodesDown", except_severity!="warning"}
        unless on (cluster, slurm_cluster) ALERTS{alertname="GpustallSlurmNodesDown", severity="warning", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: Many Slurm nodes are down.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} down in Slurm cluster {{ $labels.slurm_cluster }}.{{ with printf "group by (cause) ((max by (slurm_cluster, partition, cause) (gpustall_slurm_unavailable_nodes{cluster=%q, slurm_cluster=%q}) or on () max by (slurm_cluster, partition, cause) (last_over_time(gpustall_slurm_unavailable_nodes{cluster=%q, slurm_cluster=%q}[5m]))) > 0)" $labels.cluster $labels.slurm_cluster $labels.cluster $labels.slurm_cluster | query }} The causes for its unavailable nodes are: {{ range $i, $found := sortByLabel "cause" . }}{{ if $i }}, {{ end }}{{ $found.Labels.cause }}{{ end }}.{{ end }} Read the reasons with sinfo --list-reasons, fix what they name, and resume the nodes.'
      runbook_url: docs/runbooks/GpustallSlurmNodesDown.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=slurm
  - alert: GpustallSlurmNodesDrained
    expr: |-
      (
        (
          (
            (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="drained", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="drained", job=~".*"}[5m]))
            )
            - (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="maintenance", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="maintenance", job=~".*"}[5m]))
            )
          )
          - clamp_min(min by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes{state="down", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", job=~".*"}[5m]))
            )
            - on (cluster) group_left () (
              count by (cluster) (
                max by (cluster, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state="down"}
                  unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (cluster, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state="down"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[5m:])
                  unless on (cluster, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
            )
            or label_replace((
              (
                max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"})
                or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"}[5m]))
              )
              - on (cluster) group_left () (
                count by (cluster) (
                  max by (cluster, namespace, slurm_node) (
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )
                  or max by (cluster, namespace, slurm_node) (
                    last_over_time((
                      gpustall_slinky_worker_state{state!="unreported"}
                      unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                    )[5m:])
                    unless on (cluster, job) (gpustall_slinky_nodeset_info)
                  )
                )
                or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
              )
            ), "bound", "2", "", "")
          ), 0)
          or (
            (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="drained", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="drained", job=~".*"}[5m]))
            )
            - (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="maintenance", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="maintenance", job=~".*"}[5m]))
            )
          )
        )
        > 0.1 * (
          sum by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", job=~".*"})
              or max by (cluster, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", job=~".*"}[5m]))
            )
          )
          - clamp_min(min by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster) (gpustall_slurm_nodes{state="down", job=~".*"})
              or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", job=~".*"}[5m]))
            )
            - on (cluster) group_left () (
              count by (cluster) (
                max by (cluster, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state="down"}
                  unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (cluster, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state="down"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[5m:])
                  unless on (cluster, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
            )
            or label_replace((
              (
                max by (cluster, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"})
                or max by (cluster, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", job=~".*"}[5m]))
              )
              - on (cluster) group_left () (
                count by (cluster) (
                  max by (cluster, namespace, slurm_node) (
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )
                  or max by (cluster, namespace, slurm_node) (
                    last_over_time((
                      gpustall_slinky_worker_state{state!="unreported"}
                      unless on (cluster, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                    )[5m:])
                    unless on (cluster, job) (gpustall_slinky_nodeset_info)
                  )
                )
                or 0 * max by (cluster) (last_over_time(gpustall_slinky_nodeset_info[5m]))
              )
            ), "bound", "2", "", "")
          ), 0)
          or sum by (cluster, slurm_cluster) (
            (
              max by (cluster, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", job=~".*"})
              or max by (cluster, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", job=~".*"}[5m]))
            )
          )
        )
      )
      unless on (cluster, slurm_cluster) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmNodesDrained", except_severity!="warning"}
        unless on (cluster, slurm_cluster) ALERTS{alertname="GpustallSlurmNodesDrained", severity="warning", alertstate="firing"}
      )
    for: 2h
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: Many Slurm nodes are drained.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} drained in Slurm cluster {{ $labels.slurm_cluster }}, not counting those in maintenance.{{ with printf "group by (cause) ((max by (slurm_cluster, partition, cause) (gpustall_slurm_unavailable_nodes{cluster=%q, slurm_cluster=%q}) or on () max by (slurm_cluster, partition, cause) (last_over_time(gpustall_slurm_unavailable_nodes{cluster=%q, slurm_cluster=%q}[5m]))) > 0)" $labels.cluster $labels.slurm_cluster $labels.cluster $labels.slurm_cluster | query }} The causes for its unavailable nodes are: {{ range $i, $found := sortByLabel "cause" . }}{{ if $i }}, {{ end }}{{ $found.Labels.cause }}{{ end }}.{{ end }} Read the reasons with sinfo --list-reasons, fix what they name, and resume the nodes.'
      runbook_url: docs/runbooks/GpustallSlurmNodesDrained.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=slurm
  - alert: GpustallSlinkyDrainStuck
    expr: |-
      (
        (
          max by (cluster, namespace, nodeset, cause) (gpustall_slinky_long_drains{cause=~"drain_blocked|left_drained", job=~".*"})
          or max by (cluster, namespace, nodeset, cause) (
            last_over_time(gpustall_slinky_long_drains{cause=~"drain_blocked|left_drained", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"slinky", source=~"(pods)([./].+)?"}[3m])) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        ) > 0
      )
      unless on (cluster, namespace, nodeset, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlinkyDrainStuck", except_severity!="warning"}
        unless on (cluster, namespace, nodeset, cause) ALERTS{alertname="GpustallSlinkyDrainStuck", severity="warning", alertstate="firing"}
      )
    for: 15m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: A Slinky worker's drain is not finishing.
      description: The drain of {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}worker{{ else }}workers{{ end }} of NodeSet {{ $labels.namespace }}/{{ $labels.nodeset }} is not finishing.{{ with printf "sum((max by (collector, cause, namespace) (gpustall_lost_gpus{cluster=%q, namespace=%q, cause=%q, collector=\"slinky\"}) or on () max by (collector, cause, namespace) (last_over_time(gpustall_lost_gpus{cluster=%q, namespace=%q, cause=%q, collector=\"slinky\"}[5m])))) > 0" $labels.cluster $labels.namespace $labels.cause $labels.cluster $labels.namespace $labels.cause | query }}{{ $n := first . | value }} Such workers keep {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle in this namespace.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "drain_blocked" }} A worker cannot finish draining, because its jobs have no time limit, have passed it, or are stuck completing. List the jobs on the node, then requeue or cancel them, or give them a time limit.{{ else if eq $cause "left_drained" }} A worker has finished draining but was neither removed nor resumed, so it holds its resources and runs nothing. Read Slurm's reason for the drain, fix that fault, and resume the node.{{ end }}{{ end }}
      runbook_url: docs/runbooks/GpustallSlinkyDrainStuck.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=slinky&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}
- name: gpustall-slurm_queue
  rules:
  - alert: GpustallSlurmJobsStuck
    expr: |-
      (
        max by (cluster, slurm_cluster, partition, cause) (
          gpustall_slurm_pending_jobs{outlook=~"stuck|unknown", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure|budget_exhausted", job=~".*"}
        )
        or max by (cluster, slurm_cluster, partition, cause) (
          last_over_time(gpustall_slurm_pending_jobs{outlook=~"stuck|unknown", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure|budget_exhausted", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"slurm_queue", source=~"(pending-reasons)([./].+)?"}[3m])
            ) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      )
      unless on (cluster, slurm_cluster, partition, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmJobsStuck", except_severity!="warning"}
        unless on (cluster, slurm_cluster, partition, cause) ALERTS{alertname="GpustallSlurmJobsStuck", severity="warning", alertstate="firing"}
      )
    for: 30m
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: Slurm jobs cannot start until an operator acts.
      description: '{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}job{{ else }}jobs{{ end }} cannot start in partition {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }}.{{ with printf "sum((max by (slurm_cluster, partition, cause, outlook) (gpustall_slurm_pending_gpus{cluster=%q, slurm_cluster=%q, partition=%q, cause=%q, outlook=~\"stuck|unknown\"}) or on () max by (slurm_cluster, partition, cause, outlook) (last_over_time(gpustall_slurm_pending_gpus{cluster=%q, slurm_cluster=%q, partition=%q, cause=%q, outlook=~\"stuck|unknown\"}[5m])))) > 0" $labels.cluster $labels.slurm_cluster $labels.partition $labels.cause $labels.cluster $labels.slurm_cluster $labels.partition $labels.cause | query }}{{ $n := first . | value }} The request is for {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "nodes_unavailable" }} The partition has enough nodes for the job, but too many of them are down, drained or scaled in. Fix and resume the nodes, or add nodes.{{ else if eq $cause "partition_too_small" }} The job needs more nodes, CPUs or GPUs than the whole partition has. Add nodes to the partition, or submit a smaller job.{{ else if eq $cause "required_node_unavailable" }} The job asks for a node by name, and that node is down, drained or reserved. Fix and resume the node. If any node will do, clear the job''s ReqNodeList.{{ else if eq $cause "held_after_failure" }} Slurm held the job because its launch failed, it was requeued too often, or its reservation was deleted. Fix what failed, then release the job with scontrol release.{{ else if eq $cause "budget_exhausted" }} The job''s account or QOS has too few minutes left of its GrpTRESMins or GrpWall. Jobs that end do not refill it. Raise the budget with sacctmgr, use another account, or lower the job''s time limit. Otherwise the job waits until the usage is reset or has decayed.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallSlurmJobsStuck.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.partition }}&var-partition={{ $labels.partition | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=slurm_queue&cause={{ $labels.cause | urlquery }}
  - alert: GpustallSlurmNodeBroken
    expr: |-
      (
        max by (cluster, slurm_cluster, cause) (
          gpustall_slurm_unavailable_nodes{cause=~"gpus_missing|kill_task_failed|prolog_epilog_failed|node_config_mismatch|slurmd_error|unknown|resume_timeout|not_responding|unexpected_reboot|node_launch_failing|instance_failed", job=~".*"}
        )
        or max by (cluster, slurm_cluster, cause) (
          last_over_time(gpustall_slurm_unavailable_nodes{cause=~"gpus_missing|kill_task_failed|prolog_epilog_failed|node_config_mismatch|slurmd_error|unknown|resume_timeout|not_responding|unexpected_reboot|node_launch_failing|instance_failed", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"slurm_queue", source=~"(pending-reasons)([./].+)?"}[3m])
            ) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
        or count by (cluster, slurm_cluster, cause) (
          group by (cluster, job, finding, cause) (
            finding:gpustall_finding_info:max{collector=~"slurm_queue", cause=~"drained_by_admin|down_by_admin|node_degraded", partition="", severity!="info"}
          )
          * on (cluster, job) group_left (slurm_cluster) topk by (cluster, job) (1, group by (cluster, job, slurm_cluster) (last_over_time(gpustall_slurm_unavailable_nodes[5m])))
        )
      )
      unless on (cluster, slurm_cluster, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallSlurmNodeBroken", except_severity!="warning"}
        unless on (cluster, slurm_cluster, cause) ALERTS{alertname="GpustallSlurmNodeBroken", severity="warning", alertstate="firing"}
      )
    for: 1h
    keep_firing_for: 1m
    labels:
      severity: warning
    annotations:
      summary: A Slurm node is drained or down because of a fault.
      description: 'At least {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} out of service in Slurm cluster {{ $labels.slurm_cluster }}.{{ with printf "group by (partition) ((max by (slurm_cluster, partition, cause) (gpustall_slurm_unavailable_nodes{cluster=%q, slurm_cluster=%q, cause=%q, partition!=\"\"}) or on () max by (slurm_cluster, partition, cause) (last_over_time(gpustall_slurm_unavailable_nodes{cluster=%q, slurm_cluster=%q, cause=%q, partition!=\"\"}[5m]))))" $labels.cluster $labels.slurm_cluster $labels.cause $labels.cluster $labels.slurm_cluster $labels.cause | query }} The partitions concerned are: {{ range $i, $found := sortByLabel "partition" . }}{{ if $i }}, {{ end }}{{ $found.Labels.partition }}{{ end }}.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "gpus_missing" }} slurmd found fewer GPUs than slurm.conf gives the node, so Slurm drained it. Restore the GPUs or correct the node''s Gres, and restart slurmd.{{ else if eq $cause "kill_task_failed" }} Slurm drained the node because a job''s process could not be killed. Look for a hung file system or GPU driver. Reboot the node if the process remains.{{ else if eq $cause "prolog_epilog_failed" }} Slurm drained the node because its prolog or epilog script failed. Find the error of the Prolog or Epilog script in slurmd''s log, and fix it.{{ else if eq $cause "node_config_mismatch" }} The node''s memory, CPUs, disk, GRES or features differ from its configuration, so Slurm rejects its registration. Compare `slurmd -C` and `slurmd -G` on the node with slurm.conf and gres.conf. Repair the node or correct the configuration, and restart slurmctld and slurmd.{{ else if eq $cause "slurmd_error" }} Slurm drained the node because slurmd could not start or clean up a job, as with a full spool directory. Find the error in slurmd''s log, and fix it.{{ else if eq $cause "unknown" }} Slurm gives a job or a node a reason that gpustall does not know, or has given a job none for 5 minutes. Read Slurm''s reason in the evidence, and search slurmctld''s log for the job or the node.{{ else if eq $cause "resume_timeout" }} A node that was powered up or rebooted did not register within ResumeTimeout. Find out from ResumeProgram''s log why the node did not boot, and fix that.{{ else if eq $cause "not_responding" }} slurmd on the node does not answer slurmctld, or has never registered. Check that the node is up, that slurmd runs, and that slurmctld can reach it.{{ else if eq $cause "unexpected_reboot" }} The node rebooted without Slurm''s request, so Slurm keeps it down. Find out why it rebooted, from `journalctl --boot=-1` and its BMC''s log. Use scontrol reboot for planned ones.{{ else if eq $cause "node_launch_failing" }} The cloud refused to launch the node''s instance, for lack of capacity, quota or permission, or another error. Read the cloud''s error in the node''s reason and in ResumeProgram''s log. Fix it, or use another instance type or zone.{{ else if eq $cause "instance_failed" }} The node''s cloud instance was preempted or deleted, failed a health check, or never joined Slurm. Read the instance''s events in the cloud''s console, and replace the instance.{{ else if eq $cause "drained_by_admin" }} An administrator or a health check drained the node. Fix what the reason names, and resume the node.{{ else if eq $cause "down_by_admin" }} An administrator or a health check set the node down. Fix what the reason names, and resume the node.{{ else if eq $cause "node_degraded" }} Some of the node''s GPUs, CPUs or memory are drained. It still runs the jobs that fit the rest. Fix what the reason names, and resume the drained resources.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallSlurmNodeBroken.md
      dashboard_url: /d/gpustall-slurm?var-cluster={{ $labels.cluster | urlquery }}
      status_url: http://localhost:10471/?collector=slurm_queue&cause={{ $labels.cause | urlquery }}
- name: gpustall-startup
  rules:
  - alert: GpustallPodsNotStarting
    expr: |-
      (
        (
          (
            (
              max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_stuck_pods{node="", namespace=~``, job=~".*"})
              or max by (cluster, namespace, workload, workload_type, node, cause) (
                last_over_time(gpustall_startup_stuck_pods{node="", namespace=~``, job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
              or max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_blocking_pods{node="", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, node, cause) (
                last_over_time(gpustall_startup_blocking_pods{node="", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
            unless on (cluster, namespace, workload, workload_type, node, cause) (time() - last_over_time(gpustall_startup_stuck_since_timestamp_seconds{cause=~"image_pulling|init_running|not_ready"}[5m]) < 1800)
          )
          or (
            sum by (cluster, node, cause) (
              max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_stuck_pods{node!="", namespace=~``, job=~".*"})
              or max by (cluster, namespace, workload, workload_type, node, cause) (
                last_over_time(gpustall_startup_stuck_pods{node!="", namespace=~``, job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
              or max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_blocking_pods{node!="", job=~".*"})
              or max by (cluster, namespace, workload, workload_type, node, cause) (
                last_over_time(gpustall_startup_blocking_pods{node!="", job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            )
          )
        )
        or count by (cluster, cause) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallPodsNotStarting"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
        )
        and on (cluster, cause) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallPodsNotStarting"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
          and on (cluster, namespace, workload, workload_type, node, cause) (
            (
              (
                max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_stuck_pods{node="", namespace=~``, job=~".*"})
                or max by (cluster, namespace, workload, workload_type, node, cause) (
                  last_over_time(gpustall_startup_stuck_pods{node="", namespace=~``, job=~".*"}[5m])
                  unless on (cluster, job) (
                    min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                    and on (cluster, job, instance)
                    process_start_time_seconds == process_start_time_seconds offset 3m
                  )
                )
                or max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_blocking_pods{node="", job=~".*"})
                or max by (cluster, namespace, workload, workload_type, node, cause) (
                  last_over_time(gpustall_startup_blocking_pods{node="", job=~".*"}[5m])
                  unless on (cluster, job) (
                    min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                    and on (cluster, job, instance)
                    process_start_time_seconds == process_start_time_seconds offset 3m
                  )
                )
              )
              unless on (cluster, namespace, workload, workload_type, node, cause) (time() - last_over_time(gpustall_startup_stuck_since_timestamp_seconds{cause=~"image_pulling|init_running|not_ready"}[5m]) < 1800)
            )
            or (
              sum by (cluster, node, cause) (
                max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_stuck_pods{node!="", namespace=~``, job=~".*"})
                or max by (cluster, namespace, workload, workload_type, node, cause) (
                  last_over_time(gpustall_startup_stuck_pods{node!="", namespace=~``, job=~".*"}[5m])
                  unless on (cluster, job) (
                    min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                    and on (cluster, job, instance)
                    process_start_time_seconds == process_start_time_seconds offset 3m
                  )
                )
                or max by (cluster, namespace, workload, workload_type, node, cause) (gpustall_startup_blocking_pods{node!="", job=~".*"})
                or max by (cluster, namespace, workload, workload_type, node, cause) (
                  last_over_time(gpustall_startup_blocking_pods{node!="", job=~".*"}[5m])
                  unless on (cluster, job) (
                    min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                    and on (cluster, job, instance)
                    process_start_time_seconds == process_start_time_seconds offset 3m
                  )
                )
              )
            )
          )
        )
      )
      unless on (cluster, namespace, workload, workload_type, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallPodsNotStarting", except_severity!="warning"}
        unless on (cluster, namespace, workload, workload_type, node, cause) ALERTS{alertname="GpustallPodsNotStarting", severity="warning", alertstate="firing"}
      )
    for: 12m
    keep_firing_for: 2m
    labels:
      severity: warning
    annotations:
      summary: Pods have a node and are not running.
      description: '{{ if $labels.node }}{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} on node {{ $labels.node }} {{ if eq $value 1.0 }}is{{ else }}are{{ end }} stuck.{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q, node=%q, cause=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_startup_idle_gpus{cluster=%q, node=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cause $labels.cluster $labels.node $labels.cause | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }}{{ else }}{{ if $labels.namespace }}{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}{{ if $labels.namespace }} with no owner in {{ $labels.namespace }}{{ end }}{{ end }} {{ if eq $value 1.0 }}is{{ else }}are{{ end }} stuck.{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, node=%q, cause=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_startup_idle_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, node=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.node $labels.cause $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.node $labels.cause | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }}{{ else }}One fault keeps many pods from running.{{ with printf "sum(group by (namespace, workload, workload_type) (finding:gpustall_aggregated_findings:max{collector=\"startup\", cluster=%q, cause=%q, node=\"\"})) > 0" $labels.cluster $labels.cause | query }}{{ $n := first . | value }} It affects {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}workload{{ else }}workloads{{ end }}.{{ end }}{{ with printf "sum(group by (node) (finding:gpustall_aggregated_findings:max{collector=\"startup\", cluster=%q, cause=%q, node!=\"\"})) > 0" $labels.cluster $labels.cause | query }}{{ $n := first . | value }} It affects {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}node{{ else }}nodes{{ end }}.{{ end }}{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q, cause=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_startup_idle_gpus{cluster=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.cause $labels.cluster $labels.cause | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }}{{ end }}{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "image_not_found" }} The image or its tag does not exist in the registry, or is not on the node under imagePullPolicy: Never. Correct the image reference, or push the image.{{ else if eq $cause "image_wrong_platform" }} The image has no build for the node''s CPU architecture or operating system. Build the image for that platform, or select nodes by kubernetes.io/arch.{{ else if eq $cause "image_name_invalid" }} The image reference is malformed, or is a short name that the runtime does not resolve. Use a full, lower-case reference of the form registry/repository:tag.{{ else if eq $cause "image_unauthorized" }} The registry rejects the pull because credentials are missing, expired or insufficient. Check the imagePullSecrets of the pod and its ServiceAccount, or the node''s registry permissions.{{ else if eq $cause "image_denied_or_missing" }} The repository does not exist or is private. The registry gives the same answer for both. Check the spelling of the repository, then the pod''s imagePullSecrets.{{ else if eq $cause "image_rate_limited" }} The registry or the kubelet is limiting the rate of image pulls. Pull with credentials or through a mirror. The kubelet keeps retrying.{{ else if eq $cause "registry_unreachable" }} The node cannot reach the registry because of a DNS, network, TLS or server error. Check the registry''s host name and status, then the node''s DNS, proxy and CA bundle.{{ else if eq $cause "node_disk_full" }} The node has no disk space left for the pod''s image or container. Free space on the container runtime''s file system, or enlarge it.{{ else if eq $cause "image_pulling" }} An image pull is taking a long time, or is queued behind another pull on the node. Check that the pull is progressing. Pre-pull large images, or allow parallel pulls.{{ else if eq $cause "secret_missing" }} A Secret that the pod uses, or a key in it, does not exist. Create the Secret or key in the pod''s namespace, or correct the reference.{{ else if eq $cause "configmap_missing" }} A ConfigMap that the pod uses, or a key in it, does not exist. Create the ConfigMap or key in the pod''s namespace, or correct the reference.{{ else if eq $cause "container_config_invalid" }} The kubelet cannot build the container''s configuration, for example because runAsNonRoot forbids its user. Correct the setting that the kubelet''s message names.{{ else if eq $cause "volume_attach_failed" }} A volume cannot be attached to the node. Read the VolumeAttachment''s status and the log of the CSI driver''s controller.{{ else if eq $cause "volume_in_use_elsewhere" }} A ReadWriteOnce volume is still attached to another node. Find the pod that uses the volume. Run both on one node, stop the other, or use a ReadWriteMany volume.{{ else if eq $cause "volume_mount_failed" }} A volume cannot be mounted on the node. Read the log of the CSI driver''s pod on the node, and check the storage server or host path.{{ else if eq $cause "pod_network_failed" }} The CNI plugin cannot set up the pod''s network. Read the log of the CNI''s pod on the node, and check for free IP addresses.{{ else if eq $cause "runtime_handler_missing" }} The pod''s RuntimeClass does not exist, or its handler is not configured in the node''s container runtime. Check the RuntimeClass, and the pod that configures the runtime, such as the NVIDIA container toolkit.{{ else if eq $cause "sandbox_failed" }} The container runtime cannot create the pod''s sandbox. Read the container runtime''s log on the node.{{ else if eq $cause "sandbox_restarted" }} The pod''s sandbox keeps being stopped from outside, which kills its containers. The application is not at fault. Check that the kubelet and the pod''s runtime handler use the same cgroup driver, and read the runtime''s log.{{ else if eq $cause "dra_prepare_failed" }} The DRA driver cannot prepare the pod''s devices or is not registered, or the kubelet cannot read the claim. Read the log of the component that the error names: the DRA driver''s kubelet plugin, or the kubelet.{{ else if eq $cause "gpu_cdi_unresolvable" }} The node has no CDI specification for the device that was allocated to the container. Check the node''s CDI specifications, and the container toolkit and device plugin that write them.{{ else if eq $cause "gpu_driver_too_old" }} The image requires a newer CUDA version than the node''s NVIDIA driver supports. Upgrade the driver, or use an image that is built for an older CUDA version.{{ else if eq $cause "gpu_runtime_failed" }} The GPU vendor''s container runtime or its hook fails, often because the node''s driver does not work. Check the node''s driver. If it works, check the container toolkit and the OCI runtime that runs its hook.{{ else if eq $cause "stale_device_allocation" }} The pod was allocated a device that the node no longer has, as after a GPU replacement or a MIG change. Check that the driver lists every GPU, then delete the pod. Only a new pod gets a new allocation.{{ else if eq $cause "container_start_failed" }} The runtime cannot create or start the container, or its postStart hook fails. Read the runtime''s message, and check the container''s command, mounts and hooks.{{ else if eq $cause "out_of_memory" }} A container is OOM-killed, or its memory limit is too low for it to start. This is host memory, not GPU memory. Raise the container''s memory limit, or reduce its memory use.{{ else if eq $cause "probe_kills" }} The kubelet keeps restarting a container because its liveness or startup probe fails. Read the container''s log. If it only starts slowly, give it a startup probe with enough time.{{ else if eq $cause "crash_loop" }} A container keeps exiting and being restarted. Read the log of the container''s previous run.{{ else if eq $cause "init_failing" }} An init container keeps failing, so the main containers never start. Read the log of the init container''s previous run.{{ else if eq $cause "init_running" }} An init container has run for a long time, or a native sidecar has not passed its startup probe. Read its log to see what it is waiting for. A long download may be intended.{{ else if eq $cause "not_ready" }} The pod runs, and its readiness probe keeps failing or it has not been Ready for a long time. Read the container''s log, and check the readiness probe or readiness gate.{{ else if eq $cause "evicted_repeatedly" }} The kubelet evicts one replacement pod of a workload after another. Request the resource that the eviction message names, or use less of it.{{ else if eq $cause "terminating_finalizer" }} A deleted pod''s containers have stopped, and a finalizer keeps it from being removed. Check the controller that owns the finalizer. Remove the finalizer only if that controller will not.{{ else if eq $cause "terminating_cleanup_stuck" }} A deleted pod''s containers have stopped, and the kubelet has not finished unmounting or releasing its resources. Search the kubelet''s log for the pod''s UID, and check the CSI or DRA driver on the node.{{ else if eq $cause "terminating_kill_failed" }} The runtime cannot stop a deleted pod''s containers or sandbox, so the pod keeps its GPUs. Look on the node for processes in uninterruptible sleep, and read the runtime''s log. Do not force-delete first.{{ else if eq $cause "terminating_node_lost" }} A deleted pod is on a node that is down, so no kubelet confirms that it has stopped. Recover the node. Mark it out of service only after confirming that the machine is powered off.{{ else if eq $cause "node_lost" }} The pod''s node is NotReady or unreachable, and the pod has not been evicted. Check that the machine is up and that its kubelet is running.{{ else if eq $cause "unknown" }} The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted. Describe the pod, and search the kubelet''s log for its name.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallPodsNotStarting.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}{{ if $labels.namespace }}&var-namespace={{ $labels.namespace | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=startup&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&node={{ $labels.node | urlquery }}
  - alert: GpustallNodeFailingPods
    expr: |-
      (
        (
          (
            max by (cluster, node, cause) (gpustall_startup_node_failing_workloads{job=~".*"})
            or max by (cluster, node, cause) (
              last_over_time(gpustall_startup_node_failing_workloads{job=~".*"}[5m])
              unless on (cluster, job) (
                min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                and on (cluster, job, instance)
                process_start_time_seconds == process_start_time_seconds offset 3m
              )
            )
          ) > 0
          and on (cluster, node, cause) (
            last_over_time(gpustall_startup_node_failing_workloads[5m]) > 1
            or ALERTS{alertname="GpustallNodeFailingPods", alertstate="firing"}
            or last_over_time(gpustall_startup_node_failing_workloads[5m]) and on (cluster, cause) ALERTS{alertname="GpustallNodeFailingPods", alertstate="firing", node=""}
          )
        )
        or count by (cluster, cause) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallNodeFailingPods"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
        )
        and on (cluster, cause) (
          alertname_finding:gpustall_alert_findings:group{alertname="GpustallNodeFailingPods"} and on (cluster, job, finding) finding:gpustall_aggregated_findings:max
          and on (cluster, node, cause) (
            (
              max by (cluster, node, cause) (gpustall_startup_node_failing_workloads{job=~".*"})
              or max by (cluster, node, cause) (
                last_over_time(gpustall_startup_node_failing_workloads{job=~".*"}[5m])
                unless on (cluster, job) (
                  min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[3m])) == 1
                  and on (cluster, job, instance)
                  process_start_time_seconds == process_start_time_seconds offset 3m
                )
              )
            ) > 0
            and on (cluster, node, cause) (
              last_over_time(gpustall_startup_node_failing_workloads[5m]) > 1
              or ALERTS{alertname="GpustallNodeFailingPods", alertstate="firing"}
              or last_over_time(gpustall_startup_node_failing_workloads[5m]) and on (cluster, cause) ALERTS{alertname="GpustallNodeFailingPods", alertstate="firing", node=""}
            )
          )
        )
      )
      unless on (cluster, node, cause) (
        alertname:gpustall_suppressed_alerts:group{alertname="GpustallNodeFailingPods", except_severity!="critical"}
        unless on (cluster, node, cause) ALERTS{alertname="GpustallNodeFailingPods", severity="critical", alertstate="firing"}
      )
    for: 5m
    keep_firing_for: 4m
    labels:
      severity: critical
    annotations:
      summary: Several workloads cannot start on a node.
      description: '{{ if $labels.node }}{{ printf "%.6g" $value }} {{ if eq $value 1.0 }}workload{{ else }}workloads{{ end }} cannot start on node {{ $labels.node }}.{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q, node=%q, cause=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_startup_idle_gpus{cluster=%q, node=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.node $labels.cause $labels.cluster $labels.node $labels.cause | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }} Fix the node. The workloads need no change.{{ else }}Workloads cannot start on {{ printf "%.6g" $value }} {{ if eq $value 1.0 }}node{{ else }}nodes{{ end }}.{{ with printf "group by (node) (topk(10, group by (node) (group by (node) (finding:gpustall_aggregated_findings:max{collector=\"startup\", cluster=%q, cause=%q, node!=\"\"}))))" $labels.cluster $labels.cause | query }} They include {{ range $i, $found := sortByLabel "node" . }}{{ if $i }}, {{ end }}{{ $found.Labels.node }}{{ end }}.{{ end }}{{ with printf "sum((max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q, cause=%q}) or on () max by (namespace, workload, workload_type, node, cause) (last_over_time(gpustall_startup_idle_gpus{cluster=%q, cause=%q}[5m])))) > 0" $labels.cluster $labels.cause $labels.cluster $labels.cause | query }}{{ $n := first . | value }} This keeps {{ printf "%.6g" $n }} {{ if eq $n 1.0 }}GPU{{ else }}GPUs{{ end }} idle.{{ end }} Look for a change that the nodes have in common.{{ end }}{{ with $cause := $labels.cause }}{{ if eq $cause "image_not_found" }} The image or its tag does not exist in the registry, or is not on the node under imagePullPolicy: Never. Correct the image reference, or push the image.{{ else if eq $cause "image_unauthorized" }} The registry rejects the pull because credentials are missing, expired or insufficient. Check the imagePullSecrets of the pod and its ServiceAccount, or the node''s registry permissions.{{ else if eq $cause "image_rate_limited" }} The registry or the kubelet is limiting the rate of image pulls. Pull with credentials or through a mirror. The kubelet keeps retrying.{{ else if eq $cause "registry_unreachable" }} The node cannot reach the registry because of a DNS, network, TLS or server error. Check the registry''s host name and status, then the node''s DNS, proxy and CA bundle.{{ else if eq $cause "node_disk_full" }} The node has no disk space left for the pod''s image or container. Free space on the container runtime''s file system, or enlarge it.{{ else if eq $cause "volume_attach_failed" }} A volume cannot be attached to the node. Read the VolumeAttachment''s status and the log of the CSI driver''s controller.{{ else if eq $cause "volume_mount_failed" }} A volume cannot be mounted on the node. Read the log of the CSI driver''s pod on the node, and check the storage server or host path.{{ else if eq $cause "pod_network_failed" }} The CNI plugin cannot set up the pod''s network. Read the log of the CNI''s pod on the node, and check for free IP addresses.{{ else if eq $cause "runtime_handler_missing" }} The pod''s RuntimeClass does not exist, or its handler is not configured in the node''s container runtime. Check the RuntimeClass, and the pod that configures the runtime, such as the NVIDIA container toolkit.{{ else if eq $cause "sandbox_failed" }} The container runtime cannot create the pod''s sandbox. Read the container runtime''s log on the node.{{ else if eq $cause "dra_prepare_failed" }} The DRA driver cannot prepare the pod''s devices or is not registered, or the kubelet cannot read the claim. Read the log of the component that the error names: the DRA driver''s kubelet plugin, or the kubelet.{{ else if eq $cause "gpu_cdi_unresolvable" }} The node has no CDI specification for the device that was allocated to the container. Check the node''s CDI specifications, and the container toolkit and device plugin that write them.{{ else if eq $cause "gpu_driver_too_old" }} The image requires a newer CUDA version than the node''s NVIDIA driver supports. Upgrade the driver, or use an image that is built for an older CUDA version.{{ else if eq $cause "gpu_runtime_failed" }} The GPU vendor''s container runtime or its hook fails, often because the node''s driver does not work. Check the node''s driver. If it works, check the container toolkit and the OCI runtime that runs its hook.{{ else if eq $cause "sandbox_restarted" }} The pod''s sandbox keeps being stopped from outside, which kills its containers. The application is not at fault. Check that the kubelet and the pod''s runtime handler use the same cgroup driver, and read the runtime''s log.{{ else if eq $cause "stale_device_allocation" }} The pod was allocated a device that the node no longer has, as after a GPU replacement or a MIG change. Check that the driver lists every GPU, then delete the pod. Only a new pod gets a new allocation.{{ else if eq $cause "container_start_failed" }} The runtime cannot create or start the container, or its postStart hook fails. Read the runtime''s message, and check the container''s command, mounts and hooks.{{ else if eq $cause "unknown" }} The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted. Describe the pod, and search the kubelet''s log for its name.{{ end }}{{ end }}'
      runbook_url: docs/runbooks/GpustallNodeFailingPods.md
      dashboard_url: /d/gpustall-nodes?var-cluster={{ $labels.cluster | urlquery }}{{ if $labels.node }}&var-node={{ $labels.node | urlquery }}{{ end }}
      status_url: http://localhost:10471/?collector=startup&node={{ $labels.node | urlquery }}
- name: gpustall-rates
  rules:
  - record: cluster:gpustall_volcano_commits:rate
    expr: |-
      max by (cluster) (
        sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{operation="commit", job=~".*"}[5m]))
      )
  - record: cluster:gpustall_volcano_discards:rate
    expr: |-
      max by (cluster) (
        sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{operation="discard", job=~".*"}[5m]))
      )
  - record: cluster:gpustall_volcano_discards:ratio
    expr: |-
      max by (cluster) (
        sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{operation="discard", job=~".*"}[5m]))
      )
      / (max by (cluster) (
        sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{job=~".*"}[5m]))
      ) > 0)
  - record: cluster_queue_result:gpustall_volcano_allocations:rate
    expr: |-
      max by (cluster, queue, result) (
        sum by (cluster, job, instance, queue, result) (rate(gpustall_volcano_allocations_total{job=~".*"}[5m]))
      )
  - record: cluster:gpustall_volcano_sessions:rate
    expr: |-
      max by (cluster) (
        sum by (cluster, job, instance) (rate(gpustall_volcano_sessions_total{job=~".*"}[5m]))
      )
  - record: cluster_node_cause:gpustall_admission_rejections:rate
    expr: |-
      max by (cluster, node, cause) (
        sum by (cluster, job, instance, node, cause) (rate(gpustall_admission_rejections_total{job=~".*"}[5m]))
      )
- interval: 15s
  name: gpustall-accounting
  rules:
  - record: cluster_cause_namespace:gpustall_lost_gpus:max
    expr: |-
      max by (cluster, collector, cause, namespace) (
        (
          gpustall_lost_gpus{job=~".*"}
          and gpustall_lost_gpu_seconds_total{job=~".*"}
          unless (
            idelta(gpustall_lost_gpu_seconds_total{job=~".*"}[5m]) == 0 and gpustall_lost_gpu_seconds_total{job=~".*"} == gpustall_lost_gpu_seconds_total{job=~".*"} offset 15s
          )
        )
        and on (cluster, job, instance) topk by (cluster, job) (
          1,
          sum by (cluster, job, instance) (
            gpustall_lost_gpus{job=~".*"}
            and gpustall_lost_gpu_seconds_total{job=~".*"}
            unless (
              idelta(gpustall_lost_gpu_seconds_total{job=~".*"}[5m]) == 0 and gpustall_lost_gpu_seconds_total{job=~".*"} == gpustall_lost_gpu_seconds_total{job=~".*"} offset 15s
            )
          )
          - max by (cluster, job, instance) (process_start_time_seconds) / 1e12
          or sum by (cluster, job, instance) (
            gpustall_lost_gpus{job=~".*"}
            and gpustall_lost_gpu_seconds_total{job=~".*"}
            unless (
              idelta(gpustall_lost_gpu_seconds_total{job=~".*"}[5m]) == 0 and gpustall_lost_gpu_seconds_total{job=~".*"} == gpustall_lost_gpu_seconds_total{job=~".*"} offset 15s
            )
          )
        )
      )
  - record: cluster_cause_namespace:gpustall_lost_gpu_hours:increase
    expr: cluster_cause_namespace:gpustall_lost_gpus:max * 15 / 3600
