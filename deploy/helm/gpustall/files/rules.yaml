# `python -m tools.rules` writes this file from tools/rules/.
groups:
- name: gpustall-autoscaling
  rules:
  - alert: GpustallAutoscalerBroken
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, kind, name, cause) (
          gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", @@selector@@}
        )
        or max by (@@clusterLabel@@, namespace, kind, name, cause) (
          last_over_time(gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      * on (@@clusterLabel@@, namespace, kind, name) group_left (partition) (
        label_replace(group by (@@clusterLabel@@, namespace, kind, name) (
          count by (@@clusterLabel@@, namespace, kind, name) (
            group by (@@clusterLabel@@, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{@@selector@@}[@@bridge@@]))
          ) > 1
        ), "partition", "_several", "", "")
        or on (@@clusterLabel@@, namespace, kind, name) group by (@@clusterLabel@@, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{@@selector@@}[@@bridge@@]))
      )
      or on (@@clusterLabel@@, namespace, kind, name) (
        max by (@@clusterLabel@@, namespace, kind, name, cause) (
          gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", @@selector@@}
        )
        or max by (@@clusterLabel@@, namespace, kind, name, cause) (
          last_over_time(gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
    for: |-
      @@GpustallAutoscalerBroken.for@@
    keep_firing_for: |-
      @@GpustallAutoscalerBroken.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallAutoscalerBroken.severity@@
    annotations:
      summary: An autoscaler cannot scale.
      description: 'Scaler {{ $labels.name }} cannot scale: {{ $labels.cause }} ({{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}).'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallAutoscalerBroken.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-autoscaling
      status_url: |-
        @@statusPageUrl@@/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}&workload={{ $labels.name | urlquery }}
  - alert: GpustallAutoscalerBroken
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, kind, name, cause) (
          gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", @@selector@@}
        )
        or max by (@@clusterLabel@@, namespace, kind, name, cause) (
          last_over_time(gpustall_keda_problem{cause!~"at_max_replicas|job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|retired_name|value_metric_type", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      * on (@@clusterLabel@@, namespace, kind, name) group_left (partition) (
        label_replace(group by (@@clusterLabel@@, namespace, kind, name) (
          count by (@@clusterLabel@@, namespace, kind, name) (
            group by (@@clusterLabel@@, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{@@selector@@}[@@bridge@@]))
          ) > 1
        ), "partition", "_several", "", "")
        or on (@@clusterLabel@@, namespace, kind, name) group by (@@clusterLabel@@, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{@@selector@@}[@@bridge@@]))
      )
      * on (@@clusterLabel@@, namespace, kind, name) group_left () (
        sum by (@@clusterLabel@@, namespace, kind, name) (
          group by (@@clusterLabel@@, namespace, kind, name, partition) (last_over_time(gpustall_keda_partition_info{@@selector@@}[@@bridge@@]))
          * on (@@clusterLabel@@, partition) group_left () (
            max by (@@clusterLabel@@, partition) (gpustall_slurm_partition_demand_jobs)
            or max by (@@clusterLabel@@, partition) (
              last_over_time(gpustall_slurm_partition_demand_jobs[@@bridge@@])
              unless on (@@clusterLabel@@, job) (
                min by (@@clusterLabel@@, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"slurm_queue", source=~"(pending-reasons)([./].+)?"}[@@warmUp@@])
                ) == 1
                and on (@@clusterLabel@@, job, instance)
                process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
              )
            )
            or max by (@@clusterLabel@@, partition) (gpustall_slurm_partition_unheld_pending_jobs)
            or max by (@@clusterLabel@@, partition) (
              last_over_time(gpustall_slurm_partition_unheld_pending_jobs[@@bridge@@])
              unless on (@@clusterLabel@@, job) (
                min by (@@clusterLabel@@, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"slurm", source=~"(partitions)([./].+)?"}[@@warmUp@@])
                ) == 1
                and on (@@clusterLabel@@, job, instance)
                process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
              )
            )
          )
        ) > 0
      )
    for: |-
      @@GpustallAutoscalerBroken.for@@
    keep_firing_for: |-
      @@GpustallAutoscalerBroken.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallAutoscalerBroken.escalatedSeverity@@
    annotations:
      summary: An autoscaler cannot scale.
      description: |-
        {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in {{ if eq $labels.partition "_several" }}{{ range $i, $found := printf "group by (partition) (gpustall_keda_partition_info{@@clusterLabel@@=%q, namespace=%q, kind=%q, name=%q})" $labels.@@clusterLabel@@ $labels.namespace $labels.kind $labels.name | query | sortByLabel "partition" }}{{ if $i }}, {{ end }}{{ $found.Labels.partition }}{{ end }}{{ else }}{{ $labels.partition }}{{ end }} and scaler {{ $labels.name }} cannot scale: {{ $labels.cause }} ({{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}).
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallAutoscalerBroken.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-autoscaling
      status_url: |-
        @@statusPageUrl@@/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}&workload={{ $labels.name | urlquery }}
  - alert: GpustallAutoscalerAtRisk
    expr: |-
      max by (@@clusterLabel@@, namespace, kind, name, cause) (
        gpustall_keda_problem{cause=~"job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|value_metric_type", @@selector@@}
      )
      or max by (@@clusterLabel@@, namespace, kind, name, cause) (
        last_over_time(gpustall_keda_problem{cause=~"job_exceeds_max_replicas|null_reads_as_zero|paused_with_demand|value_metric_type", @@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (
          min by (@@clusterLabel@@, job, instance) (
            min_over_time(gpustall_collector_up{collector=~"keda", source=~"(scaledobjects|scaledjobs|scale-probes|trigger-queries)([./].+)?"}[@@warmUp@@])
          ) == 1
          and on (@@clusterLabel@@, job, instance)
          process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
        )
      )
    for: |-
      @@GpustallAutoscalerAtRisk.for@@
    keep_firing_for: |-
      @@GpustallAutoscalerAtRisk.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallAutoscalerAtRisk.severity@@
    annotations:
      summary: An autoscaler's settings put Slurm jobs at risk.
      description: 'The settings of scaler {{ $labels.name }} put Slurm jobs at risk: {{ $labels.cause }} ({{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}).'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallAutoscalerAtRisk.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-autoscaling
      status_url: |-
        @@statusPageUrl@@/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}&workload={{ $labels.name | urlquery }}
  - alert: GpustallScaleInUnsafe
    expr: |-
      max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (gpustall_scale_in_problem{@@selector@@})
      or max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (
        last_over_time(gpustall_scale_in_problem{@@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (
          min by (@@clusterLabel@@, job, instance) (
            min_over_time(gpustall_collector_up{collector=~"scale_in", source=~"(pods|podprobemarkers)([./].+)?"}[@@warmUp@@])
          ) == 1
          and on (@@clusterLabel@@, job, instance)
          process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
        )
      )
    for: |-
      @@GpustallScaleInUnsafe.for@@
    keep_firing_for: |-
      @@GpustallScaleInUnsafe.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallScaleInUnsafe.severity@@
    annotations:
      summary: The next scale-in may remove busy pods first.
      description: 'The next scale-in of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }} may remove busy pods first: {{ $labels.cause }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallScaleInUnsafe.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-autoscaling
      status_url: |-
        @@statusPageUrl@@/?collector=scale_in&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallScaleInProbeBroken
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, marker) (gpustall_scale_in_marker_broken{@@selector@@})
        or max by (@@clusterLabel@@, namespace, marker) (
          last_over_time(gpustall_scale_in_marker_broken{@@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"scale_in", source=~"(pods|podprobemarkers)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      ) == 1
    for: |-
      @@GpustallScaleInProbeBroken.for@@
    keep_firing_for: |-
      @@GpustallScaleInProbeBroken.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallScaleInProbeBroken.severity@@
    annotations:
      summary: A PodProbeMarker marks none of its pods.
      description: PodProbeMarker {{ $labels.namespace }}/{{ $labels.marker }} has marked none of the pods that it selects.
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallScaleInProbeBroken.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-autoscaling
      status_url: |-
        @@statusPageUrl@@/?collector=scale_in&namespace={{ $labels.namespace | urlquery }}
- name: gpustall-blindness
  rules:
  - alert: GpustallDown
    expr: |-
      group by (@@clusterLabel@@) (
        group by (@@clusterLabel@@, job) (last_over_time(up{@@serveSelector@@}[@@memory@@]))
        unless group by (@@clusterLabel@@, job) (up{@@serveSelector@@} == 1)
        or absent_over_time(up{@@serveSelector@@}[@@memory@@])
      )
    for: |-
      @@GpustallDown.for@@
    keep_firing_for: |-
      @@GpustallDown.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallDown.severity@@
    annotations:
      summary: gpustall is down, or is not scraped.
      description: No replica of gpustall serve answers Prometheus. Its other alerts cannot fire, and autoscalers that read its Slurm series get no value.
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallDown.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-overview
      status_url: |-
        @@statusPageUrl@@/
  - alert: GpustallCollectorDown
    expr: |-
      group by (@@clusterLabel@@, upstream) (
        label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((
          max by (@@clusterLabel@@, collector, source) (
            gpustall_collector_source_state{collector!="nvml", state!~"not_configured|not_installed|ok|paused", @@selector@@}
          )
          or max by (@@clusterLabel@@, collector, source) (
            last_over_time(gpustall_collector_source_state{collector!="nvml", state!~"not_configured|not_installed|ok|paused", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (gpustall_build_info)
          )
        ),
          "upstream", "kubernetes", "source", ".*"),
          "upstream", "slurmctld", "collector", "slurm"),
          "upstream", "slurmrestd", "collector", "slurm_queue"),
          "upstream", "volcano-logs", "source", ".*-log"),
          "upstream", "prometheus", "source", "trigger-queries"),
          "upstream", "gpustall", "source", "diagnosis")
      )
    for: |-
      @@GpustallCollectorDown.for@@
    keep_firing_for: |-
      @@GpustallCollectorDown.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallCollectorDown.severity@@
    annotations:
      summary: gpustall cannot read a source.
      description: |-
        gpustall cannot read from {{ $labels.upstream }}, so the alerts that depend on it cannot fire. Failing sources: {{ range $i, $found := printf "group by (source) (gpustall_collector_source_state{@@clusterLabel@@=%q, collector!=\"nvml\", state!~\"not_configured|not_installed|ok|paused\"})" $labels.@@clusterLabel@@ | query | sortByLabel "source" }}{{ if $i }}, {{ end }}{{ $found.Labels.source }}{{ end }} ({{ range $i, $found := printf "group by (state) (gpustall_collector_source_state{@@clusterLabel@@=%q, collector!=\"nvml\", state!~\"not_configured|not_installed|ok|paused\"})" $labels.@@clusterLabel@@ | query | sortByLabel "state" }}{{ if $i }}, {{ end }}{{ $found.Labels.state }}{{ end }}).
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallCollectorDown.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-overview
      status_url: |-
        @@statusPageUrl@@/
  - alert: GpustallDataStale
    expr: |-
      group by (@@clusterLabel@@, source) (
        time() - gpustall_collector_last_success_timestamp_seconds{collector!="nvml", @@selector@@} > @@staleSeconds@@ and gpustall_collector_up{@@selector@@} == 1
        or label_replace(gpustall_volcano_scheduler_state{state="reader_behind", @@selector@@}, "source", "scheduler-log", "", "")
      )
    for: |-
      @@GpustallDataStale.for@@
    keep_firing_for: |-
      @@GpustallDataStale.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallDataStale.severity@@
    annotations:
      summary: A source counts as up, but what gpustall has of it is old.
      description: What gpustall has of {{ $labels.source }} is old, though the source counts as up.
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallDataStale.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-overview
      status_url: |-
        @@statusPageUrl@@/
  - alert: GpustallNvmlProbeMissing
    expr: |-
      (
        max by (@@clusterLabel@@, node) (
          gpustall_node_capacity_gpus{resource=~"nvidia.com/.+", @@selector@@} > 0
          and on (@@clusterLabel@@, node) gpustall_node_ready_since_timestamp_seconds
          unless on (@@clusterLabel@@, node) gpustall_node_cordoned
        )
        or max by (@@clusterLabel@@, node) (
          last_over_time((
            gpustall_node_capacity_gpus{resource=~"nvidia.com/.+", @@selector@@} > 0
            and on (@@clusterLabel@@, node) gpustall_node_ready_since_timestamp_seconds
            unless on (@@clusterLabel@@, node) gpustall_node_cordoned
          )[@@bridge@@:])
          unless on (@@clusterLabel@@, job) (gpustall_node_capacity_gpus)
        )
      )
      and on (@@clusterLabel@@) (
        last_over_time(gpustall_collector_source_state{collector="nvml"}[@@memory@@])
        or (gpustall_node_capacity_gpus and on () vector(@@probeExpected@@) == 1)
      )
      unless on (@@clusterLabel@@, node) (gpustall_nvml_init_success or gpustall_collector_source_state{collector="nvml", state="paused"})
    for: |-
      @@GpustallNvmlProbeMissing.for@@
    keep_firing_for: |-
      @@GpustallNvmlProbeMissing.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallNvmlProbeMissing.severity@@
    annotations:
      summary: A GPU node has no result from the NVML probe.
      description: '{{ $labels.node }} has NVIDIA GPUs and no result from gpustall node, so its driver is not checked.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallNvmlProbeMissing.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?node={{ $labels.node | urlquery }}
  - alert: GpustallSeriesOverflow
    expr: |-
      (
        max by (@@clusterLabel@@, metric) (gpustall_series_overflow{@@selector@@})
        or max by (@@clusterLabel@@, metric) (
          last_over_time(gpustall_series_overflow{@@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~".+", source=~"(.+)([./].+)?"}[@@warmUp@@])) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      ) > 0
    for: |-
      @@GpustallSeriesOverflow.for@@
    keep_firing_for: |-
      @@GpustallSeriesOverflow.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSeriesOverflow.severity@@
    annotations:
      summary: A metric has more series than its cap.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}series{{ else }}series{{ end }} of {{ $labels.metric }} went past --metrics.max-series, so alerts can miss them.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSeriesOverflow.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-overview
      status_url: |-
        @@statusPageUrl@@/
- name: gpustall-capacity
  rules:
  - alert: GpustallGpusLost
    expr: |-
      max by (@@clusterLabel@@, node) (gpustall_capacity_lost_gpus{cause!="node_cordoned", @@selector@@})
      or max by (@@clusterLabel@@, node) (
        last_over_time(gpustall_capacity_lost_gpus{cause!="node_cordoned", @@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (
          min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"capacity", source=~"(nodes)([./].+)?"}[@@warmUp@@])) == 1
          and on (@@clusterLabel@@, job, instance)
          process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
        )
      )
    for: |-
      @@GpustallGpusLost.for@@
    keep_firing_for: |-
      @@GpustallGpusLost.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallGpusLost.severity@@
    annotations:
      summary: A node's GPUs are out of service.
      description: |-
        {{ printf "%.3g" $value }} {{ if eq $value 1.0 }}GPU is{{ else }}GPUs are{{ end }} out of service on {{ $labels.node }}.{{ with printf "max by (cause) (gpustall_capacity_lost_gpus{@@clusterLabel@@=%q, node=%q, cause!=\"node_cordoned\"}) or on () max by (cause) (last_over_time(gpustall_capacity_lost_gpus{@@clusterLabel@@=%q, node=%q, cause!=\"node_cordoned\"}[5m]))" $labels.@@clusterLabel@@ $labels.node $labels.@@clusterLabel@@ $labels.node | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "gpus_unallocatable" }} The device plugin has marked GPUs unhealthy, or has stopped.{{ end }}{{ if eq $cause "gpus_not_advertised" }} The node advertises no GPUs, because no device plugin has registered them.{{ end }}{{ if eq $cause "gpus_missing" }} The device plugin finds fewer GPUs than the node should have.{{ end }}{{ if eq $cause "node_not_ready" }} The node is NotReady.{{ end }}{{ if eq $cause "node_unhealthy" }} A condition or taint on the node reports a fault.{{ end }}{{ if eq $cause "driver_upgrade_stuck" }} Its driver upgrade has failed or is stuck.{{ end }}{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallGpusLost.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?collector=capacity&node={{ $labels.node | urlquery }}
- name: gpustall-creation
  rules:
  - alert: GpustallPodCreationRefused
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (
          gpustall_creation_refused_pods{cause!~"quota_exhausted|webhook_unavailable|volcano_controller_down", @@selector@@}
        )
        or max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (
          last_over_time(gpustall_creation_refused_pods{cause!~"quota_exhausted|webhook_unavailable|volcano_controller_down", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      or (
        (
          max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (gpustall_creation_refused_pods{cause="quota_exhausted", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (
            last_over_time(gpustall_creation_refused_pods{cause="quota_exhausted", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        and on (@@clusterLabel@@, namespace, workload, workload_type, cause) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (gpustall_creation_refused_gpus{outlook="stuck", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (
            last_over_time(gpustall_creation_refused_gpus{outlook="stuck", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
      )
      or sum by (@@clusterLabel@@, cause) (
        (
          max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (gpustall_creation_refused_pods{cause=~"webhook_unavailable|volcano_controller_down", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, cause) (
            last_over_time(gpustall_creation_refused_pods{cause=~"webhook_unavailable|volcano_controller_down", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"creation", source=~"(events|pods|replicasets)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
      )
    for: |-
      @@GpustallPodCreationRefused.for@@
    keep_firing_for: |-
      @@GpustallPodCreationRefused.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallPodCreationRefused.severity@@
    annotations:
      summary: A controller's pods are refused, and waiting will not help.
      description: |-
        {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }} of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else if $labels.namespace }} in {{ $labels.namespace }}{{ end }} cannot be created.{{ if eq $labels.cause "quota_too_small" }} The namespace's quota is too small for even one. Raise it or request less.{{ end }}{{ if eq $labels.cause "quota_exhausted" }} The workload's own pods or volumes use up the namespace's quota.{{ end }}{{ if eq $labels.cause "quota_requires_limits" }} A quota requires requests or limits that a container does not set.{{ end }}{{ if eq $labels.cause "limit_range" }} A request or limit is outside the namespace's LimitRange.{{ end }}{{ if eq $labels.cause "pod_invalid" }} The pod is invalid.{{ end }}{{ if eq $labels.cause "pod_security" }} The pod needs privileges that the namespace does not allow.{{ end }}{{ if eq $labels.cause "service_account_missing" }} The ServiceAccount does not exist.{{ end }}{{ if eq $labels.cause "priority_class_missing" }} The PriorityClass does not exist.{{ end }}{{ if eq $labels.cause "runtime_class_missing" }} The RuntimeClass does not exist.{{ end }}{{ if eq $labels.cause "policy_denied" }} An admission policy denies the pod.{{ end }}{{ if eq $labels.cause "webhook_unavailable" }} The API server cannot call an admission webhook. Restore its server.{{ end }}{{ if eq $labels.cause "queue_missing" }} The Volcano queue does not exist.{{ end }}{{ if eq $labels.cause "volcano_controller_down" }} Volcano's controller manager is not processing new Jobs.{{ end }}{{ if eq $labels.cause "unknown" }} The reason is not recognised. Read the workload's Events.{{ end }}{{ if $labels.namespace }}{{ if printf "group by (blocker) (max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}[5m])))" $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.cause | query }} The error names {{ range $i, $found := printf "group by (blocker) (max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}[5m])))" $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.cause | query | sortByLabel "blocker" }}{{ if $i }}, {{ end }}{{ $found.Labels.blocker }}{{ end }}.{{ end }}{{ with printf "sum(max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}[5m]))) > 0" $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.cause | query }} GPUs waiting: {{ . | first | value | printf "%.6g" }}.{{ end }}{{ else }}{{ if printf "group by (blocker) (max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{@@clusterLabel@@=%q, cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{@@clusterLabel@@=%q, cause=%q, blocker!=\"\"}[5m])))" $labels.@@clusterLabel@@ $labels.cause $labels.@@clusterLabel@@ $labels.cause | query }} The error names {{ range $i, $found := printf "group by (blocker) (max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{@@clusterLabel@@=%q, cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{@@clusterLabel@@=%q, cause=%q, blocker!=\"\"}[5m])))" $labels.@@clusterLabel@@ $labels.cause $labels.@@clusterLabel@@ $labels.cause | query | sortByLabel "blocker" }}{{ if $i }}, {{ end }}{{ $found.Labels.blocker }}{{ end }}.{{ end }}{{ with printf "sum(max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{@@clusterLabel@@=%q, cause=%q}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{@@clusterLabel@@=%q, cause=%q}[5m]))) > 0" $labels.@@clusterLabel@@ $labels.cause $labels.@@clusterLabel@@ $labels.cause | query }} GPUs waiting: {{ . | first | value | printf "%.6g" }}.{{ end }}{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallPodCreationRefused.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=creation&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
- name: gpustall-kueue
  rules:
  - alert: GpustallKueueWorkloadStuck
    expr: |-
      max by (@@clusterLabel@@, namespace, cluster_queue, cause) (
        gpustall_kueue_waiting_workloads{outlook="stuck", cause!~"blocked_by_queue_head|queue_misconfigured|queue_controller_down", @@selector@@}
      )
      or max by (@@clusterLabel@@, namespace, cluster_queue, cause) (
        last_over_time(gpustall_kueue_waiting_workloads{outlook="stuck", cause!~"blocked_by_queue_head|queue_misconfigured|queue_controller_down", @@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (
          min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"kueue", source=~"(workloads)([./].+)?"}[@@warmUp@@])) == 1
          and on (@@clusterLabel@@, job, instance)
          process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
        )
      )
      or sum by (@@clusterLabel@@, cluster_queue, cause) (
        max by (@@clusterLabel@@, namespace, cluster_queue, cause) (gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_misconfigured", @@selector@@})
        or max by (@@clusterLabel@@, namespace, cluster_queue, cause) (
          last_over_time(gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_misconfigured", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"kueue", source=~"(workloads)([./].+)?"}[@@warmUp@@])) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      or sum by (@@clusterLabel@@, cause) (
        max by (@@clusterLabel@@, namespace, cluster_queue, cause) (gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_controller_down", @@selector@@})
        or max by (@@clusterLabel@@, namespace, cluster_queue, cause) (
          last_over_time(gpustall_kueue_waiting_workloads{outlook="stuck", cause="queue_controller_down", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"kueue", source=~"(workloads)([./].+)?"}[@@warmUp@@])) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
    for: |-
      @@GpustallKueueWorkloadStuck.for@@
    keep_firing_for: |-
      @@GpustallKueueWorkloadStuck.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallKueueWorkloadStuck.severity@@
    annotations:
      summary: Kueue cannot admit a Workload, and waiting will not help.
      description: |-
        {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}Workload{{ else }}Workloads{{ end }}{{ if $labels.namespace }} in {{ $labels.namespace }}{{ end }} cannot be admitted{{ if $labels.cluster_queue }} to ClusterQueue {{ $labels.cluster_queue }}{{ end }}.{{ if eq $labels.cause "queue_quota_too_small" }} The request is larger than the queue's whole quota.{{ end }}{{ if eq $labels.cause "no_matching_flavor" }} The pods' node selector or tolerations rule out every flavor of the queue.{{ end }}{{ if eq $labels.cause "resource_not_covered" }} The pods request a resource for which the queue has no quota.{{ end }}{{ if eq $labels.cause "topology_no_fit" }} No topology domain is large enough.{{ end }}{{ if eq $labels.cause "namespace_not_allowed" }} The queue's namespaceSelector does not select the namespace.{{ end }}{{ if eq $labels.cause "limit_range" }} The requests are outside a LimitRange.{{ end }}{{ if eq $labels.cause "workload_invalid" }} Kueue refuses the pod template.{{ end }}{{ if eq $labels.cause "queue_missing" }} The LocalQueue or its ClusterQueue does not exist.{{ end }}{{ if eq $labels.cause "queue_misconfigured" }} The queue is inactive, because a flavor, admission check or topology is unusable.{{ end }}{{ if eq $labels.cause "deactivated" }} Kueue gave up after a rejected admission check or too many retries.{{ end }}{{ if eq $labels.cause "workload_not_created" }} The job has no Workload. Look for a missing priority class or an incomplete pod group.{{ end }}{{ if eq $labels.cause "queue_controller_down" }} Kueue's controller is not working.{{ end }}{{ with printf "topk(5, group by (workload_type, workload) (gpustall_kueue_stuck_workload_info{@@clusterLabel@@=%q, namespace=%q, cluster_queue=%q, cause=%q} or gpustall_kueue_stuck_workload_info{@@clusterLabel@@=%q, cluster_queue=%q, cause=%q, cause=\"queue_misconfigured\"} or gpustall_kueue_stuck_workload_info{@@clusterLabel@@=%q, cause=%q, cause=\"queue_controller_down\"}))" $labels.@@clusterLabel@@ $labels.namespace $labels.cluster_queue $labels.cause $labels.@@clusterLabel@@ $labels.cluster_queue $labels.cause $labels.@@clusterLabel@@ $labels.cause | query }} Affected:{{ range $i, $found := sortByLabel "workload" . }}{{ if $i }},{{ end }} {{ $found.Labels.workload_type }}/{{ $found.Labels.workload }}{{ end }}.{{ end }}{{ with printf "sum(max by (namespace, cluster_queue) (gpustall_kueue_waiting_gpus{@@clusterLabel@@=%q, namespace=%q, cluster_queue=%q, cause=%q, outlook=\"stuck\"} or gpustall_kueue_waiting_gpus{@@clusterLabel@@=%q, cluster_queue=%q, cause=%q, cause=\"queue_misconfigured\", outlook=\"stuck\"} or gpustall_kueue_waiting_gpus{@@clusterLabel@@=%q, cause=%q, cause=\"queue_controller_down\", outlook=\"stuck\"})) > 0" $labels.@@clusterLabel@@ $labels.namespace $labels.cluster_queue $labels.cause $labels.@@clusterLabel@@ $labels.cluster_queue $labels.cause $labels.@@clusterLabel@@ $labels.cause | query }} GPUs requested: {{ first . | value | printf "%.6g" }}.{{ end }}{{ with printf "sum(max by (namespace, cluster_queue) (gpustall_kueue_waiting_workloads{@@clusterLabel@@=%q, cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"})) > 0" $labels.@@clusterLabel@@ $labels.cluster_queue | query }} Workloads blocked behind the head of this StrictFIFO queue: {{ first . | value | printf "%.6g" }}{{ with printf "sum(max by (namespace, cluster_queue) (gpustall_kueue_waiting_gpus{@@clusterLabel@@=%q, cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"})) > 0" $labels.@@clusterLabel@@ $labels.cluster_queue | query }} (GPUs requested: {{ first . | value | printf "%.6g" }}){{ end }}.{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallKueueWorkloadStuck.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=kueue
- name: gpustall-nodes
  rules:
  - alert: GpustallManyNodesRejectingPods
    expr: |-
      count by (@@clusterLabel@@) (
        group by (@@clusterLabel@@, node) (
          (
            max by (@@clusterLabel@@, node, cause, resource) (
              gpustall_admission_state{state="rejecting", @@selector@@}
              * on (@@clusterLabel@@, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{@@selector@@} >= @@rejections@@)
              and on (@@clusterLabel@@, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{@@selector@@} < @@rejectionPauseSeconds@@
            )
            or max by (@@clusterLabel@@, node, cause, resource) (
              last_over_time((
                gpustall_admission_state{state="rejecting", @@selector@@}
                * on (@@clusterLabel@@, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{@@selector@@} >= @@rejections@@)
                and on (@@clusterLabel@@, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{@@selector@@} < @@rejectionPauseSeconds@@
              )[@@bridge@@:])
              unless on (@@clusterLabel@@, job) (
                min by (@@clusterLabel@@, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
                ) == 1
                and on (@@clusterLabel@@, job, instance)
                process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
              )
            )
          )
          unless on (@@clusterLabel@@, node) (
            max by (@@clusterLabel@@, node) (gpustall_node_cordoned)
            or max by (@@clusterLabel@@, node) (
              last_over_time(gpustall_node_cordoned[@@bridge@@])
              unless on (@@clusterLabel@@, job) (gpustall_node_capacity_gpus)
            )
          )
        )
      ) >= @@rejectingNodes@@
    for: |-
      @@GpustallManyNodesRejectingPods.for@@
    keep_firing_for: |-
      @@GpustallManyNodesRejectingPods.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallManyNodesRejectingPods.severity@@
    annotations:
      summary: Many nodes keep rejecting pods.
      description: |-
        {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}node keeps{{ else }}nodes keep{{ end }} rejecting pods: {{ range $i, $found := printf "group by (cause) (gpustall_admission_state{@@clusterLabel@@=%q, state=\"rejecting\"})" $labels.@@clusterLabel@@ | query | sortByLabel "cause" }}{{ if $i }}, {{ end }}{{ $found.Labels.cause }}{{ end }}. Look for a change that they have in common.
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallManyNodesRejectingPods.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?collector=admission
  - alert: GpustallNodeRejectingPods
    expr: |-
      (
        max by (@@clusterLabel@@, node, cause, resource) (
          gpustall_admission_state{state="rejecting", @@selector@@}
          * on (@@clusterLabel@@, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{@@selector@@} >= @@rejections@@)
          and on (@@clusterLabel@@, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{@@selector@@} < @@rejectionPauseSeconds@@
        )
        or max by (@@clusterLabel@@, node, cause, resource) (
          last_over_time((
            gpustall_admission_state{state="rejecting", @@selector@@}
            * on (@@clusterLabel@@, job, instance, node, cause) group_left () (gpustall_admission_recent_rejections{@@selector@@} >= @@rejections@@)
            and on (@@clusterLabel@@, job, instance, node, cause) time() - gpustall_admission_last_rejection_timestamp_seconds{@@selector@@} < @@rejectionPauseSeconds@@
          )[@@bridge@@:])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      unless on (@@clusterLabel@@, node) (
        max by (@@clusterLabel@@, node) (gpustall_node_cordoned)
        or max by (@@clusterLabel@@, node) (
          last_over_time(gpustall_node_cordoned[@@bridge@@])
          unless on (@@clusterLabel@@, job) (gpustall_node_capacity_gpus)
        )
      )
    for: |-
      @@GpustallNodeRejectingPods.for@@
    keep_firing_for: |-
      @@GpustallNodeRejectingPods.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallNodeRejectingPods.severity@@
    annotations:
      summary: A node keeps rejecting the pods that are sent to it.
      description: |-
        {{ $labels.node }} keeps rejecting pods, {{ printf "%.0f" $value }} of them recently: {{ $labels.cause }}. {{ with printf "max(gpustall_node_allocatable_gpus{@@clusterLabel@@=%q, node=%q, resource=%q}) > 0" $labels.@@clusterLabel@@ $labels.node $labels.resource | query }}It still advertises {{ first . | value }} of {{ $labels.resource }}. {{ end }}Cordon it so that no more pods fail.
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallNodeRejectingPods.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?collector=admission&node={{ $labels.node | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallNodeAdmissionStuck
    expr: |-
      (
        (
          max by (@@clusterLabel@@, node) (gpustall_admission_stuck_pods{@@selector@@})
          or max by (@@clusterLabel@@, node) (
            last_over_time(gpustall_admission_stuck_pods{@@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"admission", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        ) > 0
      )
      unless on (@@clusterLabel@@, node) (
        max by (@@clusterLabel@@, node) (gpustall_node_cordoned)
        or max by (@@clusterLabel@@, node) (
          last_over_time(gpustall_node_cordoned[@@bridge@@])
          unless on (@@clusterLabel@@, job) (gpustall_node_capacity_gpus)
        )
      )
    for: |-
      @@GpustallNodeAdmissionStuck.for@@
    keep_firing_for: |-
      @@GpustallNodeAdmissionStuck.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallNodeAdmissionStuck.severity@@
    annotations:
      summary: A Ready node does not pick up the pods that are bound to it.
      description: '{{ $labels.node }} is Ready, but its kubelet has not picked up {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} bound to it.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallNodeAdmissionStuck.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?collector=admission&node={{ $labels.node | urlquery }}
  - alert: GpustallNvmlInitFailing
    expr: |-
      (
        max by (@@clusterLabel@@, node, cause) (gpustall_nvml_problem{cause=~"nvml_init|library_not_found", @@selector@@})
        or max by (@@clusterLabel@@, node, cause) (
          last_over_time(gpustall_nvml_problem{cause=~"nvml_init|library_not_found", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, node) (gpustall_nvml_healthy or gpustall_collector_source_state{collector="nvml", state="paused"})
        )
      )
      unless on (@@clusterLabel@@, node) (
        max by (@@clusterLabel@@, node) (gpustall_node_cordoned)
        or max by (@@clusterLabel@@, node) (
          last_over_time(gpustall_node_cordoned[@@bridge@@])
          unless on (@@clusterLabel@@, job) (gpustall_node_capacity_gpus)
        )
      )
    for: |-
      @@GpustallNvmlInitFailing.for@@
    keep_firing_for: |-
      @@GpustallNvmlInitFailing.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallNvmlInitFailing.severity@@
    annotations:
      summary: NVML cannot be initialised on a node.
      description: |-
        A new process cannot initialise NVML on {{ $labels.node }} ({{ range $i, $found := printf "group by (status) (gpustall_nvml_problem{@@clusterLabel@@=%q, node=%q, cause=%q})" $labels.@@clusterLabel@@ $labels.node $labels.cause | query | sortByLabel "status" }}{{ if $i }}, {{ end }}{{ $found.Labels.status }}{{ end }}).
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallNvmlInitFailing.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?node={{ $labels.node | urlquery }}
  - alert: GpustallGpuUnhealthy
    expr: |-
      (
        max by (@@clusterLabel@@, node, cause) (gpustall_nvml_problem{cause!~"nvml_init|library_not_found", @@selector@@})
        or max by (@@clusterLabel@@, node, cause) (
          last_over_time(gpustall_nvml_problem{cause!~"nvml_init|library_not_found", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, node) (gpustall_nvml_healthy or gpustall_collector_source_state{collector="nvml", state="paused"})
        )
      )
      unless on (@@clusterLabel@@, node) (
        max by (@@clusterLabel@@, node) (gpustall_node_cordoned)
        or max by (@@clusterLabel@@, node) (
          last_over_time(gpustall_node_cordoned[@@bridge@@])
          unless on (@@clusterLabel@@, job) (gpustall_node_capacity_gpus)
        )
      )
    for: |-
      @@GpustallGpuUnhealthy.for@@
    keep_firing_for: |-
      @@GpustallGpuUnhealthy.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallGpuUnhealthy.severity@@
    annotations:
      summary: A GPU is missing, does not answer, or cannot be opened by the probe.
      description: 'The probe cannot open every GPU on {{ $labels.node }}: {{ $labels.cause }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallGpuUnhealthy.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?node={{ $labels.node | urlquery }}
- name: gpustall-provisioning
  rules:
  - alert: GpustallNodesNotComing
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, workload, workload_type) (gpustall_provisioning_pods{cause!~"node_coming|no_node_type_fits", @@selector@@})
        or max by (@@clusterLabel@@, namespace, workload, workload_type) (
          last_over_time(gpustall_provisioning_pods{cause!~"node_coming|no_node_type_fits", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"provisioning", source=~"(pods|events)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      or (
        (
          max by (@@clusterLabel@@, namespace, workload, workload_type) (gpustall_provisioning_pods{cause="no_node_type_fits", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type) (
            last_over_time(gpustall_provisioning_pods{cause="no_node_type_fits", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"provisioning", source=~"(pods|events)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        unless on (@@clusterLabel@@, namespace, workload, workload_type) (
          last_over_time(gpustall_unschedulable_pods[@@bridge@@])
          unless on (@@clusterLabel@@, namespace, workload, workload_type) last_over_time(gpustall_unschedulable_stuck_pods[@@bridge@@])
        )
      )
    for: |-
      @@GpustallNodesNotComing.for@@
    keep_firing_for: |-
      @@GpustallNodesNotComing.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallNodesNotComing.severity@@
    annotations:
      summary: Pods are Pending, and the node autoscaler cannot get a node for them.
      description: |-
        No node is coming for {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace }}{{ end }}.{{ with printf "max by (cause) (gpustall_provisioning_pods{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause!=\"node_coming\"}) or on () max by (cause) (last_over_time(gpustall_provisioning_pods{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, cause!=\"node_coming\"}[5m]))" $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type | query }}{{ $cause := (first .).Labels.cause }}{{ if eq $cause "node_limit_reached" }} The node autoscaler has reached a limit on the size of a node group, a NodePool or the cluster.{{ end }}{{ if eq $cause "node_launch_failing" }} The node autoscaler asks for a node, but the launch fails or the node does not become ready.{{ end }}{{ if eq $cause "no_node_type_fits" }} None of the node types that the autoscaler can launch fits the pod.{{ end }}{{ if eq $cause "unknown" }} A promised node has not arrived, or the node autoscaler gives a reason that gpustall does not recognise.{{ end }}{{ end }}{{ with printf "sum(max by (cause, outlook) (gpustall_waiting_gpus{@@clusterLabel@@=%q, namespace=%q, collector=\"provisioning\", cause!=\"node_coming\"})) > 0" $labels.@@clusterLabel@@ $labels.namespace | query }} GPUs waiting for new nodes in this namespace: {{ . | first | value | printf "%.6g" }}.{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallNodesNotComing.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-autoscaling
      status_url: |-
        @@statusPageUrl@@/?collector=provisioning&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}
- name: gpustall-scheduling
  rules:
  - alert: GpustallVolcanoNotScheduling
    expr: |-
      (
        group by (@@clusterLabel@@, cause) (
          label_replace((
            max by (@@clusterLabel@@, state) (gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", @@selector@@})
            or max by (@@clusterLabel@@, state) (
              last_over_time(gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", @@selector@@}[@@bridge@@])
              unless on (@@clusterLabel@@, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
            )
          ), "cause", "$1", "state", "(.+)")
        )
        or (
          (
            group by (@@clusterLabel@@, cause) (
              label_replace((
                max by (@@clusterLabel@@, state) (gpustall_volcano_scheduler_state{state=~"log_silent", @@selector@@})
                or max by (@@clusterLabel@@, state) (
                  last_over_time(gpustall_volcano_scheduler_state{state=~"log_silent", @@selector@@}[@@bridge@@])
                  unless on (@@clusterLabel@@, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
                )
              ), "cause", "$1", "state", "(.+)")
            )
            unless on (@@clusterLabel@@) (
              sum by (@@clusterLabel@@) (increase(volcano_e2e_scheduling_latency_milliseconds_count[@@rateWindow@@])) > 0
            )
          )
          and on (@@clusterLabel@@) (
            sum by (@@clusterLabel@@) (increase(volcano_e2e_scheduling_latency_milliseconds_count[@@rateWindow@@])) == 0
            or max by (@@clusterLabel@@) (gpustall_unschedulable_pods{cause="no_scheduler", scheduler=~`@@volcanoSchedulers@@`})
            or max by (@@clusterLabel@@) (
              last_over_time(gpustall_unschedulable_pods{cause="no_scheduler", scheduler=~`@@volcanoSchedulers@@`}[@@bridge@@])
              unless on (@@clusterLabel@@, job) (
                min by (@@clusterLabel@@, job, instance) (
                  min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
                ) == 1
                and on (@@clusterLabel@@, job, instance)
                process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
              )
            )
          )
        )
      )
      * on (@@clusterLabel@@) group_left () (
        sum by (@@clusterLabel@@) (
          max by (@@clusterLabel@@, queue) (gpustall_volcano_waiting_podgroups)
          or max by (@@clusterLabel@@, queue) (
            last_over_time(gpustall_volcano_waiting_podgroups[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        ) > 0
      )
    for: |-
      @@GpustallVolcanoNotScheduling.for@@
    keep_firing_for: |-
      @@GpustallVolcanoNotScheduling.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallVolcanoNotScheduling.severity@@
    annotations:
      summary: The Volcano scheduler completes no cycles while PodGroups are waiting.
      description: 'Volcano completes no scheduling cycles, and {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}PodGroup is{{ else }}PodGroups are{{ end }} waiting: {{ $labels.cause }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallVolcanoNotScheduling.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=volcano&cause={{ $labels.cause | urlquery }}
  - alert: GpustallVolcanoQueuesBlocked
    expr: |-
      group by (@@clusterLabel@@, cause) (
        max by (@@clusterLabel@@, cause) (
          gpustall_volcano_problem{cause=~"queue_not_leaf|queue_hierarchy_invalid|enqueue_stalled", @@selector@@}
        )
        or max by (@@clusterLabel@@, cause) (
          last_over_time(gpustall_volcano_problem{cause=~"queue_not_leaf|queue_hierarchy_invalid|enqueue_stalled", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      * on (@@clusterLabel@@) group_left () (
        sum by (@@clusterLabel@@) (
          max by (@@clusterLabel@@, queue) (gpustall_volcano_waiting_podgroups)
          or max by (@@clusterLabel@@, queue) (
            last_over_time(gpustall_volcano_waiting_podgroups[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        ) > 0
      )
    for: |-
      @@GpustallVolcanoQueuesBlocked.for@@
    keep_firing_for: |-
      @@GpustallVolcanoQueuesBlocked.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallVolcanoQueuesBlocked.severity@@
    annotations:
      summary: The Volcano scheduler is running, but refuses jobs in all queues.
      description: 'Volcano refuses jobs in all queues, and {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}PodGroup is{{ else }}PodGroups are{{ end }} waiting: {{ $labels.cause }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallVolcanoQueuesBlocked.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=volcano&cause={{ $labels.cause | urlquery }}
  - alert: GpustallVolcanoNoCycles
    expr: |-
      group by (@@clusterLabel@@, cause) (
        label_replace((
          max by (@@clusterLabel@@, state) (gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", @@selector@@})
          or max by (@@clusterLabel@@, state) (
            last_over_time(gpustall_volcano_scheduler_state{state=~"scheduler_stalled|scheduler_panic", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
          )
        ), "cause", "$1", "state", "(.+)")
      )
      or (
        group by (@@clusterLabel@@, cause) (
          label_replace((
            max by (@@clusterLabel@@, state) (gpustall_volcano_scheduler_state{state=~"log_silent", @@selector@@})
            or max by (@@clusterLabel@@, state) (
              last_over_time(gpustall_volcano_scheduler_state{state=~"log_silent", @@selector@@}[@@bridge@@])
              unless on (@@clusterLabel@@, job) (gpustall_volcano_scheduler_state{state=~"cycling|log_level_too_low"})
            )
          ), "cause", "$1", "state", "(.+)")
        )
        unless on (@@clusterLabel@@) (
          sum by (@@clusterLabel@@) (increase(volcano_e2e_scheduling_latency_milliseconds_count[@@rateWindow@@])) > 0
        )
      )
    for: |-
      @@GpustallVolcanoNoCycles.for@@
    keep_firing_for: |-
      @@GpustallVolcanoNoCycles.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallVolcanoNoCycles.severity@@
    annotations:
      summary: The Volcano scheduler's log shows no scheduling cycles.
      description: 'Volcano''s log shows no completed scheduling cycles: {{ $labels.cause }}. New jobs may not start.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallVolcanoNoCycles.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=volcano&cause={{ $labels.cause | urlquery }}
  - alert: GpustallVolcanoGangStuck
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, workload, workload_type, queue, cause, node) (gpustall_volcano_stuck_podgroups{@@selector@@})
        or max by (@@clusterLabel@@, namespace, workload, workload_type, queue, cause, node) (
          last_over_time(gpustall_volcano_stuck_podgroups{@@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"volcano", source=~"(pods|podgroups)([./].+)?"}[@@warmUp@@])
            ) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      )
      unless on (@@clusterLabel@@, namespace, workload, workload_type) (
        label_replace(
          label_join(
            group by (@@clusterLabel@@, namespace, workload, workload_type) (last_over_time(gpustall_unschedulable_stuck_pods[@@bridge@@])),
            "place", "/", "namespace", "workload"
          ),
          "place", "", "place", `(@@criticalNamespaces@@)/.*|(@@criticalWorkloads@@)`
        )
        and on (place) vector(1)
      )
      unless on (@@clusterLabel@@, namespace, workload, workload_type) last_over_time(gpustall_unschedulable_stuck_pods{shortage="unavailable"}[@@bridge@@])
    for: |-
      @@GpustallVolcanoGangStuck.for@@
    keep_firing_for: |-
      @@GpustallVolcanoGangStuck.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallVolcanoGangStuck.severity@@
    annotations:
      summary: A Volcano PodGroup cannot start, and waiting will not help.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}PodGroup{{ else }}PodGroups{{ end }} {{ if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace }}{{ end }} cannot start in queue {{ $labels.queue }}: {{ $labels.cause }}.{{ with $labels.node }} Node {{ . }} rejects the pods.{{ end }}'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallVolcanoGangStuck.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=volcano&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallWorkloadUnschedulable
    expr: |-
      (
        sum by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cause="node_not_ready", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
            last_over_time(gpustall_unschedulable_stuck_pods{cause="node_not_ready", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        * on (@@clusterLabel@@, namespace, workload, workload_type) group_left (shortage) label_replace(group by (@@clusterLabel@@, namespace, workload, workload_type) (
          last_over_time(gpustall_unschedulable_wanted_node_info[@@bridge@@])
          and on (@@clusterLabel@@, node) last_over_time(gpustall_capacity_lost_gpus{cause="node_not_ready"}[@@bridge@@])
        ), "shortage", "unavailable", "", "")
        or ignoring (shortage) sum by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
            last_over_time(gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        or sum by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
            last_over_time(gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
      )
      unless on (@@clusterLabel@@, namespace, workload, workload_type) (
        label_replace(
          label_join(
            group by (@@clusterLabel@@, namespace, workload, workload_type) (last_over_time(gpustall_unschedulable_stuck_pods[@@bridge@@])),
            "place", "/", "namespace", "workload"
          ),
          "place", "", "place", `(@@criticalNamespaces@@)/.*|(@@criticalWorkloads@@)`
        )
        and on (place) vector(1)
      )
    for: |-
      @@GpustallWorkloadUnschedulable.for@@
    keep_firing_for: |-
      @@GpustallWorkloadUnschedulable.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallWorkloadUnschedulable.severity@@
    annotations:
      summary: A workload's pods cannot be scheduled, and waiting will not help.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace }}{{ end }} cannot be scheduled, and waiting will not help: {{ $labels.cause }}{{ with $labels.resource }} ({{ . }}){{ end }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallWorkloadUnschedulable.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=scheduling&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
  - alert: GpustallWorkloadUnschedulable
    expr: |-
      (
        sum by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{cause="node_not_ready", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
            last_over_time(gpustall_unschedulable_stuck_pods{cause="node_not_ready", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        * on (@@clusterLabel@@, namespace, workload, workload_type) group_left (shortage) label_replace(group by (@@clusterLabel@@, namespace, workload, workload_type) (
          last_over_time(gpustall_unschedulable_wanted_node_info[@@bridge@@])
          and on (@@clusterLabel@@, node) last_over_time(gpustall_capacity_lost_gpus{cause="node_not_ready"}[@@bridge@@])
        ), "shortage", "unavailable", "", "")
        or ignoring (shortage) sum by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
            last_over_time(gpustall_unschedulable_stuck_pods{shortage!~"unavailable|held", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        or sum by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, scheduler, cause, resource, shortage) (
            last_over_time(gpustall_unschedulable_stuck_pods{shortage=~"unavailable|held", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"scheduling", source=~"(pods|nodes)([./].+)?"}[@@warmUp@@])
              ) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
      )
      and on (@@clusterLabel@@, namespace, workload, workload_type) (
        label_replace(
          label_join(
            group by (@@clusterLabel@@, namespace, workload, workload_type) (last_over_time(gpustall_unschedulable_stuck_pods[@@bridge@@])),
            "place", "/", "namespace", "workload"
          ),
          "place", "", "place", `(@@criticalNamespaces@@)/.*|(@@criticalWorkloads@@)`
        )
        and on (place) vector(1)
      )
    for: |-
      @@GpustallWorkloadUnschedulable.for@@
    keep_firing_for: |-
      @@GpustallWorkloadUnschedulable.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallWorkloadUnschedulable.escalatedSeverity@@
    annotations:
      summary: A workload's pods cannot be scheduled, and waiting will not help.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace }}{{ end }} cannot be scheduled, and waiting will not help: {{ $labels.cause }}{{ with $labels.resource }} ({{ . }}){{ end }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallWorkloadUnschedulable.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-scheduling
      status_url: |-
        @@statusPageUrl@@/?collector=scheduling&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
- name: gpustall-slurm
  rules:
  - alert: GpustallSlurmControllerDown
    expr: |-
      max by (@@clusterLabel@@, slurm_cluster, cause) (gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller", @@selector@@})
      or max by (@@clusterLabel@@, slurm_cluster, cause) (
        last_over_time(gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller", @@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (min by (@@clusterLabel@@, job, instance) (gpustall_collector_up{collector="slurm"}) == 1)
      )
    for: |-
      @@GpustallSlurmControllerDown.for@@
    keep_firing_for: |-
      @@GpustallSlurmControllerDown.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlurmControllerDown.severity@@
    annotations:
      summary: slurmctld is down, or crashes when its metrics are read.
      description: 'Slurm cluster {{ $labels.slurm_cluster }}: {{ if eq $labels.cause "controller_down" }}slurmctld is down or unreachable, so Slurm''s queue is unknown.{{ end }}{{ if eq $labels.cause "metrics_disabled" }}slurmctld serves no metrics, so an autoscaler that reads them sees no jobs.{{ end }}{{ if eq $labels.cause "unauthorized" }}gpustall is not allowed to read slurmctld''s metrics.{{ end }}{{ if eq $labels.cause "scrape_crashes_controller" }}slurmctld crashes when its job metrics are requested.{{ end }}{{ if eq $labels.cause "several_clusters" }}The --slurm.url addresses belong to different Slurm clusters, and only one is read.{{ end }}{{ if eq $labels.cause "unknown" }}Some of slurmctld''s metrics cannot be read.{{ end }} Autoscalers that depend on its metrics get no data.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlurmControllerDown.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slurm&cause={{ $labels.cause | urlquery }}
  - alert: GpustallSlurmMetricsUnavailable
    expr: |-
      max by (@@clusterLabel@@, slurm_cluster, cause) (gpustall_slurm_problem{cause!~"controller_down|scrape_crashes_controller", @@selector@@})
      or max by (@@clusterLabel@@, slurm_cluster, cause) (
        last_over_time(gpustall_slurm_problem{cause!~"controller_down|scrape_crashes_controller", @@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (min by (@@clusterLabel@@, job, instance) (gpustall_collector_up{collector="slurm"}) == 1)
      )
    for: |-
      @@GpustallSlurmMetricsUnavailable.for@@
    keep_firing_for: |-
      @@GpustallSlurmMetricsUnavailable.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlurmMetricsUnavailable.severity@@
    annotations:
      summary: slurmctld runs, but its metrics cannot be read.
      description: 'Slurm cluster {{ $labels.slurm_cluster }}: {{ if eq $labels.cause "controller_down" }}slurmctld is down or unreachable, so Slurm''s queue is unknown.{{ end }}{{ if eq $labels.cause "metrics_disabled" }}slurmctld serves no metrics, so an autoscaler that reads them sees no jobs.{{ end }}{{ if eq $labels.cause "unauthorized" }}gpustall is not allowed to read slurmctld''s metrics.{{ end }}{{ if eq $labels.cause "scrape_crashes_controller" }}slurmctld crashes when its job metrics are requested.{{ end }}{{ if eq $labels.cause "several_clusters" }}The --slurm.url addresses belong to different Slurm clusters, and only one is read.{{ end }}{{ if eq $labels.cause "unknown" }}Some of slurmctld''s metrics cannot be read.{{ end }}'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlurmMetricsUnavailable.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slurm&cause={{ $labels.cause | urlquery }}
  - alert: GpustallSlurmBacklogWithIdleNodes
    expr: |-
      (
        (
          max by (@@clusterLabel@@, slurm_cluster, partition) (gpustall_slurm_partition_demand_jobs{@@selector@@})
          or max by (@@clusterLabel@@, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_jobs{@@selector@@}[@@bridge@@]))
        )
        or (
          max by (@@clusterLabel@@, slurm_cluster, partition) (gpustall_slurm_partition_unheld_pending_jobs{@@selector@@})
          or max by (@@clusterLabel@@, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_unheld_pending_jobs{@@selector@@}[@@bridge@@]))
        )
      ) >= @@backlogJobs@@
      and (
        max by (@@clusterLabel@@, slurm_cluster, partition) (gpustall_slurm_partition_usable_idle_nodes_min{@@selector@@})
        or max by (@@clusterLabel@@, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_usable_idle_nodes_min{@@selector@@}[@@bridge@@]))
      ) >= clamp_min((
        max by (@@clusterLabel@@, slurm_cluster, partition) (gpustall_slurm_partition_largest_unheld_pending_job_nodes{@@selector@@})
        or max by (@@clusterLabel@@, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_largest_unheld_pending_job_nodes{@@selector@@}[@@bridge@@]))
      ), 1)
    for: |-
      @@GpustallSlurmBacklogWithIdleNodes.for@@
    keep_firing_for: |-
      @@GpustallSlurmBacklogWithIdleNodes.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlurmBacklogWithIdleNodes.severity@@
    annotations:
      summary: Jobs wait in a Slurm partition that has idle nodes.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in partition {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }}, although enough nodes are idle for the largest job.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlurmBacklogWithIdleNodes.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slurm
  - alert: GpustallSlurmNodesDown
    expr: |-
      (
        (
          max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes{state="down", @@selector@@})
          or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", @@selector@@}[@@bridge@@]))
        )
        - clamp_min(min by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes{state="down", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", @@selector@@}[@@bridge@@]))
          )
          - on (@@clusterLabel@@) group_left () (
            count by (@@clusterLabel@@) (
              max by (@@clusterLabel@@, namespace, slurm_node) (
                gpustall_slinky_worker_state{state="down"}
                unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
              )
              or max by (@@clusterLabel@@, namespace, slurm_node) (
                last_over_time((
                  gpustall_slinky_worker_state{state="down"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )[@@bridge@@:])
                unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
              )
            )
            or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
          )
          or label_replace((
            (
              max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@})
              or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@}[@@bridge@@]))
            )
            - on (@@clusterLabel@@) group_left () (
              count by (@@clusterLabel@@) (
                max by (@@clusterLabel@@, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state!="unreported"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (@@clusterLabel@@, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[@@bridge@@:])
                  unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
            )
          ), "bound", "2", "", "")
        ), 0)
        or (
          max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes{state="down", @@selector@@})
          or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", @@selector@@}[@@bridge@@]))
        )
      )
      > @@downNodesRatio@@ * (
        sum by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", @@selector@@}[@@bridge@@]))
          )
        )
        - clamp_min(min by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes{state="down", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", @@selector@@}[@@bridge@@]))
          )
          - on (@@clusterLabel@@) group_left () (
            count by (@@clusterLabel@@) (
              max by (@@clusterLabel@@, namespace, slurm_node) (
                gpustall_slinky_worker_state{state="down"}
                unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
              )
              or max by (@@clusterLabel@@, namespace, slurm_node) (
                last_over_time((
                  gpustall_slinky_worker_state{state="down"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )[@@bridge@@:])
                unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
              )
            )
            or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
          )
          or label_replace((
            (
              max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@})
              or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@}[@@bridge@@]))
            )
            - on (@@clusterLabel@@) group_left () (
              count by (@@clusterLabel@@) (
                max by (@@clusterLabel@@, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state!="unreported"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (@@clusterLabel@@, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[@@bridge@@:])
                  unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
            )
          ), "bound", "2", "", "")
        ), 0)
        or sum by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", @@selector@@}[@@bridge@@]))
          )
        )
      )
    for: |-
      @@GpustallSlurmNodesDown.for@@
    keep_firing_for: |-
      @@GpustallSlurmNodesDown.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlurmNodesDown.severity@@
    annotations:
      summary: Many Slurm nodes are down.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} down in Slurm cluster {{ $labels.slurm_cluster }}.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlurmNodesDown.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slurm
  - alert: GpustallSlurmNodesDrained
    expr: |-
      (
        (
          (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="drained", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="drained", @@selector@@}[@@bridge@@]))
          )
          - (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="maintenance", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="maintenance", @@selector@@}[@@bridge@@]))
          )
        )
        - clamp_min(min by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes{state="down", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", @@selector@@}[@@bridge@@]))
          )
          - on (@@clusterLabel@@) group_left () (
            count by (@@clusterLabel@@) (
              max by (@@clusterLabel@@, namespace, slurm_node) (
                gpustall_slinky_worker_state{state="down"}
                unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
              )
              or max by (@@clusterLabel@@, namespace, slurm_node) (
                last_over_time((
                  gpustall_slinky_worker_state{state="down"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )[@@bridge@@:])
                unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
              )
            )
            or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
          )
          or label_replace((
            (
              max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@})
              or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@}[@@bridge@@]))
            )
            - on (@@clusterLabel@@) group_left () (
              count by (@@clusterLabel@@) (
                max by (@@clusterLabel@@, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state!="unreported"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (@@clusterLabel@@, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[@@bridge@@:])
                  unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
            )
          ), "bound", "2", "", "")
        ), 0)
        or (
          (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="drained", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="drained", @@selector@@}[@@bridge@@]))
          )
          - (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="maintenance", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="maintenance", @@selector@@}[@@bridge@@]))
          )
        )
      )
      > @@drainedNodesRatio@@ * (
        sum by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", @@selector@@}[@@bridge@@]))
          )
        )
        - clamp_min(min by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes{state="down", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes{state="down", @@selector@@}[@@bridge@@]))
          )
          - on (@@clusterLabel@@) group_left () (
            count by (@@clusterLabel@@) (
              max by (@@clusterLabel@@, namespace, slurm_node) (
                gpustall_slinky_worker_state{state="down"}
                unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
              )
              or max by (@@clusterLabel@@, namespace, slurm_node) (
                last_over_time((
                  gpustall_slinky_worker_state{state="down"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )[@@bridge@@:])
                unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
              )
            )
            or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
          )
          or label_replace((
            (
              max by (@@clusterLabel@@, slurm_cluster) (gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@})
              or max by (@@clusterLabel@@, slurm_cluster) (last_over_time(gpustall_slurm_nodes_flagged{flag="dynamic", @@selector@@}[@@bridge@@]))
            )
            - on (@@clusterLabel@@) group_left () (
              count by (@@clusterLabel@@) (
                max by (@@clusterLabel@@, namespace, slurm_node) (
                  gpustall_slinky_worker_state{state!="unreported"}
                  unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                )
                or max by (@@clusterLabel@@, namespace, slurm_node) (
                  last_over_time((
                    gpustall_slinky_worker_state{state!="unreported"}
                    unless on (@@clusterLabel@@, namespace, slurm_node) gpustall_slinky_worker_flagged{flag="terminating"}
                  )[@@bridge@@:])
                  unless on (@@clusterLabel@@, job) (gpustall_slinky_nodeset_info)
                )
              )
              or 0 * max by (@@clusterLabel@@) (last_over_time(gpustall_slinky_nodeset_info[@@bridge@@]))
            )
          ), "bound", "2", "", "")
        ), 0)
        or sum by (@@clusterLabel@@, slurm_cluster) (
          (
            max by (@@clusterLabel@@, slurm_cluster, state) (gpustall_slurm_nodes{state!="future", @@selector@@})
            or max by (@@clusterLabel@@, slurm_cluster, state) (last_over_time(gpustall_slurm_nodes{state!="future", @@selector@@}[@@bridge@@]))
          )
        )
      )
    for: |-
      @@GpustallSlurmNodesDrained.for@@
    keep_firing_for: |-
      @@GpustallSlurmNodesDrained.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlurmNodesDrained.severity@@
    annotations:
      summary: Many Slurm nodes are drained.
      description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} drained in Slurm cluster {{ $labels.slurm_cluster }}, not counting those in maintenance.'
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlurmNodesDrained.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slurm
  - alert: GpustallSlinkyDrainStuck
    expr: |-
      (
        max by (@@clusterLabel@@, namespace, nodeset, cause) (gpustall_slinky_long_drains{cause=~"drain_blocked|left_drained", @@selector@@})
        or max by (@@clusterLabel@@, namespace, nodeset, cause) (
          last_over_time(gpustall_slinky_long_drains{cause=~"drain_blocked|left_drained", @@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"slinky", source=~"(pods)([./].+)?"}[@@warmUp@@])) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      ) > 0
    for: |-
      @@GpustallSlinkyDrainStuck.for@@
    keep_firing_for: |-
      @@GpustallSlinkyDrainStuck.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlinkyDrainStuck.severity@@
    annotations:
      summary: A Slinky worker's drain is not finishing.
      description: The drain of {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}worker{{ else }}workers{{ end }} of NodeSet {{ $labels.namespace }}/{{ $labels.nodeset }} is not finishing ({{ $labels.cause }}).
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlinkyDrainStuck.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slinky&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause | urlquery }}
- name: gpustall-slurm_queue
  rules:
  - alert: GpustallSlurmJobsStuck
    expr: |-
      max by (@@clusterLabel@@, slurm_cluster, partition, cause) (
        gpustall_slurm_pending_jobs{outlook="stuck", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure", @@selector@@}
      )
      or max by (@@clusterLabel@@, slurm_cluster, partition, cause) (
        last_over_time(gpustall_slurm_pending_jobs{outlook="stuck", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure", @@selector@@}[@@bridge@@])
        unless on (@@clusterLabel@@, job) (
          min by (@@clusterLabel@@, job, instance) (
            min_over_time(gpustall_collector_up{collector=~"slurm_queue", source=~"(pending-reasons)([./].+)?"}[@@warmUp@@])
          ) == 1
          and on (@@clusterLabel@@, job, instance)
          process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
        )
      )
    for: |-
      @@GpustallSlurmJobsStuck.for@@
    keep_firing_for: |-
      @@GpustallSlurmJobsStuck.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallSlurmJobsStuck.severity@@
    annotations:
      summary: Slurm jobs cannot start until an operator acts.
      description: |-
        {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in partition {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }} because {{ if eq $labels.cause "nodes_unavailable" }}too many of its nodes are down or drained{{ end }}{{ if eq $labels.cause "partition_too_small" }}it has too few nodes{{ end }}{{ if eq $labels.cause "required_node_unavailable" }}a node that was requested by name is unavailable{{ end }}{{ if eq $labels.cause "held_after_failure" }}of a hold that Slurm set after a failure{{ end }}.{{ with printf "max(last_over_time(gpustall_slurm_pending_gpus{@@clusterLabel@@=%q, slurm_cluster=%q, partition=%q, cause=%q, outlook=\"stuck\"}[5m])) > 0" $labels.@@clusterLabel@@ $labels.slurm_cluster $labels.partition $labels.cause | query }} GPUs requested: {{ first . | value | printf "%.0f" }}.{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallSlurmJobsStuck.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-slurm
      status_url: |-
        @@statusPageUrl@@/?collector=slurm_queue&cause={{ $labels.cause | urlquery }}
- name: gpustall-startup
  rules:
  - alert: GpustallPodsNotStarting
    expr: |-
      (
        (
          max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (gpustall_startup_stuck_pods{node="", namespace=~`@@startupNamespaces@@`, @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (
            last_over_time(gpustall_startup_stuck_pods{node="", namespace=~`@@startupNamespaces@@`, @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[@@warmUp@@])) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
          or max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (gpustall_startup_blocking_pods{node="", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (
            last_over_time(gpustall_startup_blocking_pods{node="", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[@@warmUp@@])) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        unless on (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (time() - last_over_time(gpustall_startup_stuck_since_timestamp_seconds{cause=~"image_pulling|init_running|not_ready"}[@@bridge@@]) < @@slowStartSeconds@@)
      )
      or (
        sum by (@@clusterLabel@@, node, cause) (
          max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (gpustall_startup_stuck_pods{node!="", namespace=~`@@startupNamespaces@@`, @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (
            last_over_time(gpustall_startup_stuck_pods{node!="", namespace=~`@@startupNamespaces@@`, @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[@@warmUp@@])) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
          or max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (gpustall_startup_blocking_pods{node!="", @@selector@@})
          or max by (@@clusterLabel@@, namespace, workload, workload_type, node, cause) (
            last_over_time(gpustall_startup_blocking_pods{node!="", @@selector@@}[@@bridge@@])
            unless on (@@clusterLabel@@, job) (
              min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[@@warmUp@@])) == 1
              and on (@@clusterLabel@@, job, instance)
              process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
            )
          )
        )
        unless on (@@clusterLabel@@, node, cause) (
          last_over_time(gpustall_startup_stuck_pods{cause=~"gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing|node_lost|terminating_node_lost|pod_network_failed"}[@@bridge@@])
          and on (@@clusterLabel@@, node) last_over_time(gpustall_capacity_lost_gpus{cause!="node_cordoned"}[@@bridge@@])
        )
      )
    for: |-
      @@GpustallPodsNotStarting.for@@
    keep_firing_for: |-
      @@GpustallPodsNotStarting.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallPodsNotStarting.severity@@
    annotations:
      summary: Pods have a node and are not running.
      description: |-
        {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.node }}on node {{ $labels.node }}{{ else if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace }}{{ end }} {{ if eq $value 1.0 }}is{{ else }}are{{ end }} stuck.{{ if eq $labels.cause "image_not_found" }} The image or its tag does not exist in the registry, or is not on the node under imagePullPolicy: Never.{{ end }}{{ if eq $labels.cause "image_wrong_platform" }} The image has no build for the node's CPU architecture or operating system.{{ end }}{{ if eq $labels.cause "image_name_invalid" }} The image reference is malformed, or is a short name that the runtime does not resolve.{{ end }}{{ if eq $labels.cause "image_unauthorized" }} The registry rejects the pull because credentials are missing, expired or insufficient.{{ end }}{{ if eq $labels.cause "image_denied_or_missing" }} The repository does not exist or is private. The registry gives the same answer for both.{{ end }}{{ if eq $labels.cause "image_rate_limited" }} The registry or the kubelet is limiting the rate of image pulls.{{ end }}{{ if eq $labels.cause "registry_unreachable" }} The node cannot reach the registry because of a DNS, network, TLS or server error.{{ end }}{{ if eq $labels.cause "node_disk_full" }} The node has no disk space left for the pod's image or container.{{ end }}{{ if eq $labels.cause "image_pulling" }} An image pull is taking a long time, or is queued behind another pull on the node.{{ end }}{{ if eq $labels.cause "secret_missing" }} A Secret that the pod uses, or a key in it, does not exist.{{ end }}{{ if eq $labels.cause "configmap_missing" }} A ConfigMap that the pod uses, or a key in it, does not exist.{{ end }}{{ if eq $labels.cause "container_config_invalid" }} The kubelet cannot build the container's configuration, for example because runAsNonRoot forbids its user.{{ end }}{{ if eq $labels.cause "volume_attach_failed" }} A volume cannot be attached to the node.{{ end }}{{ if eq $labels.cause "volume_in_use_elsewhere" }} A ReadWriteOnce volume is still attached to another node.{{ end }}{{ if eq $labels.cause "volume_mount_failed" }} A volume cannot be mounted on the node.{{ end }}{{ if eq $labels.cause "pod_network_failed" }} The CNI plugin cannot set up the pod's network.{{ end }}{{ if eq $labels.cause "runtime_handler_missing" }} The pod's RuntimeClass does not exist, or its handler is not configured in the node's container runtime.{{ end }}{{ if eq $labels.cause "sandbox_failed" }} The container runtime cannot create the pod's sandbox.{{ end }}{{ if eq $labels.cause "dra_prepare_failed" }} The DRA driver cannot prepare the pod's devices, or is not registered on the node.{{ end }}{{ if eq $labels.cause "gpu_cdi_unresolvable" }} The node has no CDI specification for the device that was allocated to the container.{{ end }}{{ if eq $labels.cause "gpu_driver_too_old" }} The image requires a newer CUDA version than the node's NVIDIA driver supports.{{ end }}{{ if eq $labels.cause "gpu_runtime_failed" }} The NVIDIA container runtime or its hook fails, usually because the node's driver does not work.{{ end }}{{ if eq $labels.cause "container_start_failed" }} The runtime cannot create or start the container, or its postStart hook fails.{{ end }}{{ if eq $labels.cause "out_of_memory" }} A container is repeatedly OOM-killed. This concerns host memory, not GPU memory.{{ end }}{{ if eq $labels.cause "probe_kills" }} The kubelet keeps restarting a container because its liveness or startup probe fails.{{ end }}{{ if eq $labels.cause "crash_loop" }} A container keeps exiting and being restarted.{{ end }}{{ if eq $labels.cause "init_failing" }} An init container keeps failing, so the main containers never start.{{ end }}{{ if eq $labels.cause "init_running" }} An init container has run for a long time, or a native sidecar has not passed its startup probe.{{ end }}{{ if eq $labels.cause "not_ready" }} The pod runs, and has not been Ready for a long time.{{ end }}{{ if eq $labels.cause "evicted_repeatedly" }} The kubelet evicts one replacement pod of a workload after another.{{ end }}{{ if eq $labels.cause "terminating_finalizer" }} A deleted pod's containers have stopped, and a finalizer keeps it from being removed.{{ end }}{{ if eq $labels.cause "terminating_cleanup_stuck" }} A deleted pod's containers have stopped, and the kubelet has not finished unmounting or releasing its resources.{{ end }}{{ if eq $labels.cause "terminating_kill_failed" }} The runtime cannot stop a deleted pod's containers or sandbox, so the pod keeps its GPUs.{{ end }}{{ if eq $labels.cause "terminating_node_lost" }} A deleted pod is on a node that is down, so no kubelet confirms that it has stopped.{{ end }}{{ if eq $labels.cause "node_lost" }} The pod's node is NotReady or unreachable, and the pod has not been evicted.{{ end }}{{ if eq $labels.cause "unknown" }} The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted.{{ end }}{{ if $labels.node }}{{ with printf "sum(max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{@@clusterLabel@@=%q, node=%q, cause=%q}))" $labels.@@clusterLabel@@ $labels.node $labels.cause | query }} Idle GPUs: {{ printf "%.4g" (first . | value) }}.{{ end }}{{ else }}{{ with printf "sum(max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{@@clusterLabel@@=%q, namespace=%q, workload=%q, workload_type=%q, node=%q, cause=%q}))" $labels.@@clusterLabel@@ $labels.namespace $labels.workload $labels.workload_type $labels.node $labels.cause | query }} Idle GPUs: {{ printf "%.4g" (first . | value) }}.{{ end }}{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallPodsNotStarting.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?collector=startup&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload | urlquery }}&node={{ $labels.node | urlquery }}
  - alert: GpustallNodeFailingPods
    expr: |-
      (
        max by (@@clusterLabel@@, node, cause) (gpustall_startup_node_failing_workloads{@@selector@@})
        or max by (@@clusterLabel@@, node, cause) (
          last_over_time(gpustall_startup_node_failing_workloads{@@selector@@}[@@bridge@@])
          unless on (@@clusterLabel@@, job) (
            min by (@@clusterLabel@@, job, instance) (min_over_time(gpustall_collector_up{collector=~"startup", source=~"(pods)([./].+)?"}[@@warmUp@@])) == 1
            and on (@@clusterLabel@@, job, instance)
            process_start_time_seconds == process_start_time_seconds offset @@warmUp@@
          )
        )
      ) > 1
    for: |-
      @@GpustallNodeFailingPods.for@@
    keep_firing_for: |-
      @@GpustallNodeFailingPods.keepFiringFor@@
    labels:
      severity: |-
        @@GpustallNodeFailingPods.severity@@
    annotations:
      summary: Several workloads cannot start on one node.
      description: |-
        {{ printf "%.0f" $value }} workloads cannot start on node {{ $labels.node }}.{{ if eq $labels.cause "image_not_found" }} The image or its tag does not exist in the registry, or is not on the node under imagePullPolicy: Never.{{ end }}{{ if eq $labels.cause "image_unauthorized" }} The registry rejects the pull because credentials are missing, expired or insufficient.{{ end }}{{ if eq $labels.cause "image_rate_limited" }} The registry or the kubelet is limiting the rate of image pulls.{{ end }}{{ if eq $labels.cause "registry_unreachable" }} The node cannot reach the registry because of a DNS, network, TLS or server error.{{ end }}{{ if eq $labels.cause "node_disk_full" }} The node has no disk space left for the pod's image or container.{{ end }}{{ if eq $labels.cause "volume_attach_failed" }} A volume cannot be attached to the node.{{ end }}{{ if eq $labels.cause "volume_mount_failed" }} A volume cannot be mounted on the node.{{ end }}{{ if eq $labels.cause "pod_network_failed" }} The CNI plugin cannot set up the pod's network.{{ end }}{{ if eq $labels.cause "runtime_handler_missing" }} The pod's RuntimeClass does not exist, or its handler is not configured in the node's container runtime.{{ end }}{{ if eq $labels.cause "sandbox_failed" }} The container runtime cannot create the pod's sandbox.{{ end }}{{ if eq $labels.cause "dra_prepare_failed" }} The DRA driver cannot prepare the pod's devices, or is not registered on the node.{{ end }}{{ if eq $labels.cause "gpu_cdi_unresolvable" }} The node has no CDI specification for the device that was allocated to the container.{{ end }}{{ if eq $labels.cause "gpu_driver_too_old" }} The image requires a newer CUDA version than the node's NVIDIA driver supports.{{ end }}{{ if eq $labels.cause "gpu_runtime_failed" }} The NVIDIA container runtime or its hook fails, usually because the node's driver does not work.{{ end }}{{ if eq $labels.cause "container_start_failed" }} The runtime cannot create or start the container, or its postStart hook fails.{{ end }}{{ if eq $labels.cause "unknown" }} The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted.{{ end }}{{ with printf "sum(max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{@@clusterLabel@@=%q, node=%q, cause=%q}))" $labels.@@clusterLabel@@ $labels.node $labels.cause | query }} Idle GPUs: {{ printf "%.4g" (first . | value) }}.{{ end }}
      runbook_url: |-
        @@runbookBaseUrl@@/GpustallNodeFailingPods.md
      dashboard_url: |-
        @@dashboardBaseUrl@@/d/gpustall-nodes
      status_url: |-
        @@statusPageUrl@@/?collector=startup&node={{ $labels.node | urlquery }}
- name: gpustall-rates
  rules:
  - record: cluster:gpustall_volcano_commits:rate
    expr: |-
      max by (@@clusterLabel@@) (
        sum by (@@clusterLabel@@, job, instance) (rate(gpustall_volcano_statements_total{operation="commit", @@selector@@}[@@rateWindow@@]))
      )
  - record: cluster:gpustall_volcano_discards:rate
    expr: |-
      max by (@@clusterLabel@@) (
        sum by (@@clusterLabel@@, job, instance) (rate(gpustall_volcano_statements_total{operation="discard", @@selector@@}[@@rateWindow@@]))
      )
  - record: cluster:gpustall_volcano_discards:ratio
    expr: |-
      max by (@@clusterLabel@@) (
        sum by (@@clusterLabel@@, job, instance) (rate(gpustall_volcano_statements_total{operation="discard", @@selector@@}[@@rateWindow@@]))
      )
      / (max by (@@clusterLabel@@) (
        sum by (@@clusterLabel@@, job, instance) (rate(gpustall_volcano_statements_total{@@selector@@}[@@rateWindow@@]))
      ) > 0)
  - record: cluster_queue_result:gpustall_volcano_allocations:rate
    expr: |-
      max by (@@clusterLabel@@, queue, result) (
        sum by (@@clusterLabel@@, job, instance, queue, result) (rate(gpustall_volcano_allocations_total{@@selector@@}[@@rateWindow@@]))
      )
  - record: cluster:gpustall_volcano_sessions:rate
    expr: |-
      max by (@@clusterLabel@@) (
        sum by (@@clusterLabel@@, job, instance) (rate(gpustall_volcano_sessions_total{@@selector@@}[@@rateWindow@@]))
      )
  - record: cluster_node_cause:gpustall_admission_rejections:rate
    expr: |-
      max by (@@clusterLabel@@, node, cause) (
        sum by (@@clusterLabel@@, job, instance, node, cause) (rate(gpustall_admission_rejections_total{@@selector@@}[@@rateWindow@@]))
      )
- interval: |-
    @@accountingIntervalSeconds@@s
  name: gpustall-accounting
  rules:
  - record: cluster_cause_namespace:gpustall_lost_gpus:max
    expr: |-
      max by (@@clusterLabel@@, collector, cause, namespace) (
        (
          gpustall_lost_gpus{@@selector@@}
          and gpustall_lost_gpu_seconds_total{@@selector@@}
          unless (
            idelta(gpustall_lost_gpu_seconds_total{@@selector@@}[@@rateWindow@@]) == 0 and gpustall_lost_gpu_seconds_total{@@selector@@} == gpustall_lost_gpu_seconds_total{@@selector@@} offset 15s
          )
        )
        and on (@@clusterLabel@@, job, instance) topk by (@@clusterLabel@@, job) (
          1,
          sum by (@@clusterLabel@@, job, instance) (
            gpustall_lost_gpus{@@selector@@}
            and gpustall_lost_gpu_seconds_total{@@selector@@}
            unless (
              idelta(gpustall_lost_gpu_seconds_total{@@selector@@}[@@rateWindow@@]) == 0 and gpustall_lost_gpu_seconds_total{@@selector@@} == gpustall_lost_gpu_seconds_total{@@selector@@} offset 15s
            )
          )
          - max by (@@clusterLabel@@, job, instance) (process_start_time_seconds) / 1e12
          or sum by (@@clusterLabel@@, job, instance) (
            gpustall_lost_gpus{@@selector@@}
            and gpustall_lost_gpu_seconds_total{@@selector@@}
            unless (
              idelta(gpustall_lost_gpu_seconds_total{@@selector@@}[@@rateWindow@@]) == 0 and gpustall_lost_gpu_seconds_total{@@selector@@} == gpustall_lost_gpu_seconds_total{@@selector@@} offset 15s
            )
          )
        )
      )
  - record: cluster_cause_namespace:gpustall_lost_gpu_hours:increase
    expr: |-
      cluster_cause_namespace:gpustall_lost_gpus:max * @@accountingIntervalSeconds@@ / 3600
