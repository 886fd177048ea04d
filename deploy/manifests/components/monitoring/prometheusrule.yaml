# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpustall
  namespace: gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.2.0
spec:
  groups:
  - name: gpustall-autoscaling
    rules:
    - alert: GpustallAutoscalerBroken
      annotations:
        dashboard_url: /d/gpustall-autoscaling
        description: 'Scaler {{ $labels.name }} cannot scale: {{ $labels.cause }} ({{ $labels.kind }} {{ $labels.namespace
          }}/{{ $labels.name }}).'
        runbook_url: docs/runbooks/GpustallAutoscalerBroken.md
        status_url: http://localhost:10471/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause
          | urlquery }}&workload={{ $labels.name | urlquery }}
        summary: An autoscaler cannot scale.
      expr: |-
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
      for: 10m
      keep_firing_for: 2m
      labels:
        severity: warning
    - alert: GpustallAutoscalerBroken
      annotations:
        dashboard_url: /d/gpustall-autoscaling
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in {{ if eq $labels.partition
          "_several" }}{{ range $i, $found := printf "group by (partition) (gpustall_keda_partition_info{cluster=%q, namespace=%q,
          kind=%q, name=%q})" $labels.cluster $labels.namespace $labels.kind $labels.name | query | sortByLabel "partition"
          }}{{ if $i }}, {{ end }}{{ $found.Labels.partition }}{{ end }}{{ else }}{{ $labels.partition }}{{ end }} and scaler
          {{ $labels.name }} cannot scale: {{ $labels.cause }} ({{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name
          }}).'
        runbook_url: docs/runbooks/GpustallAutoscalerBroken.md
        status_url: http://localhost:10471/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause
          | urlquery }}&workload={{ $labels.name | urlquery }}
        summary: An autoscaler cannot scale.
      expr: |-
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
      for: 10m
      keep_firing_for: 2m
      labels:
        severity: critical
    - alert: GpustallAutoscalerAtRisk
      annotations:
        dashboard_url: /d/gpustall-autoscaling
        description: 'The settings of scaler {{ $labels.name }} put Slurm jobs at risk: {{ $labels.cause }} ({{ $labels.kind
          }} {{ $labels.namespace }}/{{ $labels.name }}).'
        runbook_url: docs/runbooks/GpustallAutoscalerAtRisk.md
        status_url: http://localhost:10471/?collector=keda&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause
          | urlquery }}&workload={{ $labels.name | urlquery }}
        summary: An autoscaler's settings put Slurm jobs at risk.
      expr: |-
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
      for: 1h
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallScaleInUnsafe
      annotations:
        dashboard_url: /d/gpustall-autoscaling
        description: 'The next scale-in of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }} may
          remove busy pods first: {{ $labels.cause }}.'
        runbook_url: docs/runbooks/GpustallScaleInUnsafe.md
        status_url: http://localhost:10471/?collector=scale_in&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload
          | urlquery }}&cause={{ $labels.cause | urlquery }}
        summary: The next scale-in may remove busy pods first.
      expr: |-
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
      for: 30m
      keep_firing_for: 3m
      labels:
        severity: warning
    - alert: GpustallScaleInProbeBroken
      annotations:
        dashboard_url: /d/gpustall-autoscaling
        description: PodProbeMarker {{ $labels.namespace }}/{{ $labels.marker }} has marked none of the pods that it selects.
        runbook_url: docs/runbooks/GpustallScaleInProbeBroken.md
        status_url: http://localhost:10471/?collector=scale_in&namespace={{ $labels.namespace | urlquery }}
        summary: A PodProbeMarker marks none of its pods.
      expr: |-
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
      for: 45m
      keep_firing_for: 1m
      labels:
        severity: warning
  - name: gpustall-blindness
    rules:
    - alert: GpustallDown
      annotations:
        dashboard_url: /d/gpustall-overview
        description: No replica of gpustall serve answers Prometheus. Its other alerts cannot fire, and autoscalers that read
          its Slurm series get no value.
        runbook_url: docs/runbooks/GpustallDown.md
        status_url: http://localhost:10471/
        summary: gpustall is down, or is not scraped.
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
    - alert: GpustallCollectorDown
      annotations:
        dashboard_url: /d/gpustall-overview
        description: 'gpustall cannot read from {{ $labels.upstream }}, so the alerts that depend on it cannot fire. Failing
          sources: {{ range $i, $found := printf "group by (source) (gpustall_collector_source_state{cluster=%q, collector!=\"nvml\",
          state!~\"not_configured|not_installed|ok|paused\"})" $labels.cluster | query | sortByLabel "source" }}{{ if $i }},
          {{ end }}{{ $found.Labels.source }}{{ end }} ({{ range $i, $found := printf "group by (state) (gpustall_collector_source_state{cluster=%q,
          collector!=\"nvml\", state!~\"not_configured|not_installed|ok|paused\"})" $labels.cluster | query | sortByLabel
          "state" }}{{ if $i }}, {{ end }}{{ $found.Labels.state }}{{ end }}).'
        runbook_url: docs/runbooks/GpustallCollectorDown.md
        status_url: http://localhost:10471/
        summary: gpustall cannot read a source.
      expr: |-
        group by (cluster, upstream) (
          label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((
            max by (cluster, collector, source) (
              gpustall_collector_source_state{collector!="nvml", state!~"not_configured|not_installed|ok|paused", job=~".*"}
            )
            or max by (cluster, collector, source) (
              last_over_time(gpustall_collector_source_state{collector!="nvml", state!~"not_configured|not_installed|ok|paused", job=~".*"}[5m])
              unless on (cluster, job) (gpustall_build_info)
            )
          ),
            "upstream", "kubernetes", "source", ".*"),
            "upstream", "slurmctld", "collector", "slurm"),
            "upstream", "slurmrestd", "collector", "slurm_queue"),
            "upstream", "volcano-logs", "source", ".*-log"),
            "upstream", "prometheus", "source", "trigger-queries"),
            "upstream", "gpustall", "source", "diagnosis")
        )
      for: 15m
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallDataStale
      annotations:
        dashboard_url: /d/gpustall-overview
        description: What gpustall has of {{ $labels.source }} is old, though the source counts as up.
        runbook_url: docs/runbooks/GpustallDataStale.md
        status_url: http://localhost:10471/
        summary: A source counts as up, but what gpustall has of it is old.
      expr: |-
        group by (cluster, source) (
          time() - gpustall_collector_last_success_timestamp_seconds{collector!="nvml", job=~".*"} > 1800 and gpustall_collector_up{job=~".*"} == 1
          or label_replace(gpustall_volcano_scheduler_state{state="reader_behind", job=~".*"}, "source", "scheduler-log", "", "")
        )
      for: 15m
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallNvmlProbeMissing
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ $labels.node }} has NVIDIA GPUs and no result from gpustall node, so its driver is not checked.'
        runbook_url: docs/runbooks/GpustallNvmlProbeMissing.md
        status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
        summary: A GPU node has no result from the NVML probe.
      expr: |-
        (
          max by (cluster, node) (
            gpustall_node_capacity_gpus{resource=~"nvidia.com/.+", job=~".*"} > 0
            and on (cluster, node) gpustall_node_ready_since_timestamp_seconds
            unless on (cluster, node) gpustall_node_cordoned
          )
          or max by (cluster, node) (
            last_over_time((
              gpustall_node_capacity_gpus{resource=~"nvidia.com/.+", job=~".*"} > 0
              and on (cluster, node) gpustall_node_ready_since_timestamp_seconds
              unless on (cluster, node) gpustall_node_cordoned
            )[5m:])
            unless on (cluster, job) (gpustall_node_capacity_gpus)
          )
        )
        and on (cluster) (
          last_over_time(gpustall_collector_source_state{collector="nvml"}[2h])
          or (gpustall_node_capacity_gpus and on () vector(0) == 1)
        )
        unless on (cluster, node) (gpustall_nvml_init_success or gpustall_collector_source_state{collector="nvml", state="paused"})
      for: 30m
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallSeriesOverflow
      annotations:
        dashboard_url: /d/gpustall-overview
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}series{{ else }}series{{ end }} of {{ $labels.metric
          }} went past --metrics.max-series, so alerts can miss them.'
        runbook_url: docs/runbooks/GpustallSeriesOverflow.md
        status_url: http://localhost:10471/
        summary: A metric has more series than its cap.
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
  - name: gpustall-capacity
    rules:
    - alert: GpustallGpusLost
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ printf "%.3g" $value }} {{ if eq $value 1.0 }}GPU is{{ else }}GPUs are{{ end }} out of service on
          {{ $labels.node }}.{{ with printf "max by (cause) (gpustall_capacity_lost_gpus{cluster=%q, node=%q, cause!=\"node_cordoned\"})
          or on () max by (cause) (last_over_time(gpustall_capacity_lost_gpus{cluster=%q, node=%q, cause!=\"node_cordoned\"}[5m]))"
          $labels.cluster $labels.node $labels.cluster $labels.node | query }}{{ $cause := (first .).Labels.cause }}{{ if
          eq $cause "gpus_unallocatable" }} The device plugin has marked GPUs unhealthy, or has stopped.{{ end }}{{ if eq
          $cause "gpus_not_advertised" }} The node advertises no GPUs, because no device plugin has registered them.{{ end
          }}{{ if eq $cause "gpus_missing" }} The device plugin finds fewer GPUs than the node should have.{{ end }}{{ if
          eq $cause "node_not_ready" }} The node is NotReady.{{ end }}{{ if eq $cause "node_unhealthy" }} A condition or taint
          on the node reports a fault.{{ end }}{{ if eq $cause "driver_upgrade_stuck" }} Its driver upgrade has failed or
          is stuck.{{ end }}{{ end }}'
        runbook_url: docs/runbooks/GpustallGpusLost.md
        status_url: http://localhost:10471/?collector=capacity&node={{ $labels.node | urlquery }}
        summary: A node's GPUs are out of service.
      expr: |-
        max by (cluster, node) (gpustall_capacity_lost_gpus{cause!="node_cordoned", job=~".*"})
        or max by (cluster, node) (
          last_over_time(gpustall_capacity_lost_gpus{cause!="node_cordoned", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (min_over_time(gpustall_collector_up{collector=~"capacity", source=~"(nodes)([./].+)?"}[3m])) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      for: 11m
      keep_firing_for: 2m
      labels:
        severity: warning
  - name: gpustall-creation
    rules:
    - alert: GpustallPodCreationRefused
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }}{{ if $labels.workload }}
          of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else if $labels.namespace }} in
          {{ $labels.namespace }}{{ end }} cannot be created.{{ if eq $labels.cause "quota_too_small" }} The namespace''s
          quota is too small for even one. Raise it or request less.{{ end }}{{ if eq $labels.cause "quota_exhausted" }} The
          workload''s own pods or volumes use up the namespace''s quota.{{ end }}{{ if eq $labels.cause "quota_requires_limits"
          }} A quota requires requests or limits that a container does not set.{{ end }}{{ if eq $labels.cause "limit_range"
          }} A request or limit is outside the namespace''s LimitRange.{{ end }}{{ if eq $labels.cause "pod_invalid" }} The
          pod is invalid.{{ end }}{{ if eq $labels.cause "pod_security" }} The pod needs privileges that the namespace does
          not allow.{{ end }}{{ if eq $labels.cause "service_account_missing" }} The ServiceAccount does not exist.{{ end
          }}{{ if eq $labels.cause "priority_class_missing" }} The PriorityClass does not exist.{{ end }}{{ if eq $labels.cause
          "runtime_class_missing" }} The RuntimeClass does not exist.{{ end }}{{ if eq $labels.cause "policy_denied" }} An
          admission policy denies the pod.{{ end }}{{ if eq $labels.cause "webhook_unavailable" }} The API server cannot call
          an admission webhook. Restore its server.{{ end }}{{ if eq $labels.cause "queue_missing" }} The Volcano queue does
          not exist.{{ end }}{{ if eq $labels.cause "volcano_controller_down" }} Volcano''s controller manager is not processing
          new Jobs.{{ end }}{{ if eq $labels.cause "unknown" }} The reason is not recognised. Read the workload''s Events.{{
          end }}{{ if $labels.namespace }}{{ if printf "group by (blocker) (max by (namespace, workload, workload_type, blocker)
          (gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"})
          or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{cluster=%q,
          namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}[5m])))" $labels.cluster $labels.namespace
          $labels.workload $labels.workload_type $labels.cause $labels.cluster $labels.namespace $labels.workload $labels.workload_type
          $labels.cause | query }} The error names {{ range $i, $found := printf "group by (blocker) (max by (namespace, workload,
          workload_type, blocker) (gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q,
          cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{cluster=%q,
          namespace=%q, workload=%q, workload_type=%q, cause=%q, blocker!=\"\"}[5m])))" $labels.cluster $labels.namespace
          $labels.workload $labels.workload_type $labels.cause $labels.cluster $labels.namespace $labels.workload $labels.workload_type
          $labels.cause | query | sortByLabel "blocker" }}{{ if $i }}, {{ end }}{{ $found.Labels.blocker }}{{ end }}.{{ end
          }}{{ with printf "sum(max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{cluster=%q,
          namespace=%q, workload=%q, workload_type=%q, cause=%q}) or on () max by (namespace, workload, workload_type, blocker)
          (last_over_time(gpustall_creation_refused_gpus{cluster=%q, namespace=%q, workload=%q, workload_type=%q, cause=%q}[5m])))
          > 0" $labels.cluster $labels.namespace $labels.workload $labels.workload_type $labels.cause $labels.cluster $labels.namespace
          $labels.workload $labels.workload_type $labels.cause | query }} GPUs waiting: {{ . | first | value | printf "%.6g"
          }}.{{ end }}{{ else }}{{ if printf "group by (blocker) (max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{cluster=%q,
          cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{cluster=%q,
          cause=%q, blocker!=\"\"}[5m])))" $labels.cluster $labels.cause $labels.cluster $labels.cause | query }} The error
          names {{ range $i, $found := printf "group by (blocker) (max by (namespace, workload, workload_type, blocker) (gpustall_creation_refused_gpus{cluster=%q,
          cause=%q, blocker!=\"\"}) or on () max by (namespace, workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{cluster=%q,
          cause=%q, blocker!=\"\"}[5m])))" $labels.cluster $labels.cause $labels.cluster $labels.cause | query | sortByLabel
          "blocker" }}{{ if $i }}, {{ end }}{{ $found.Labels.blocker }}{{ end }}.{{ end }}{{ with printf "sum(max by (namespace,
          workload, workload_type, blocker) (gpustall_creation_refused_gpus{cluster=%q, cause=%q}) or on () max by (namespace,
          workload, workload_type, blocker) (last_over_time(gpustall_creation_refused_gpus{cluster=%q, cause=%q}[5m]))) >
          0" $labels.cluster $labels.cause $labels.cluster $labels.cause | query }} GPUs waiting: {{ . | first | value | printf
          "%.6g" }}.{{ end }}{{ end }}'
        runbook_url: docs/runbooks/GpustallPodCreationRefused.md
        status_url: http://localhost:10471/?collector=creation&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload
          | urlquery }}&cause={{ $labels.cause | urlquery }}
        summary: A controller's pods are refused, and waiting will not help.
      expr: |-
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
        or sum by (cluster, cause) (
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
      for: 5m
      keep_firing_for: 3m
      labels:
        severity: warning
  - name: gpustall-kueue
    rules:
    - alert: GpustallKueueWorkloadStuck
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}Workload{{ else }}Workloads{{ end }}{{ if $labels.namespace
          }} in {{ $labels.namespace }}{{ end }} cannot be admitted{{ if $labels.cluster_queue }} to ClusterQueue {{ $labels.cluster_queue
          }}{{ end }}.{{ if eq $labels.cause "queue_quota_too_small" }} The request is larger than the queue''s whole quota.{{
          end }}{{ if eq $labels.cause "no_matching_flavor" }} The pods'' node selector or tolerations rule out every flavor
          of the queue.{{ end }}{{ if eq $labels.cause "resource_not_covered" }} The pods request a resource for which the
          queue has no quota.{{ end }}{{ if eq $labels.cause "topology_no_fit" }} No topology domain is large enough.{{ end
          }}{{ if eq $labels.cause "namespace_not_allowed" }} The queue''s namespaceSelector does not select the namespace.{{
          end }}{{ if eq $labels.cause "limit_range" }} The requests are outside a LimitRange.{{ end }}{{ if eq $labels.cause
          "workload_invalid" }} Kueue refuses the pod template.{{ end }}{{ if eq $labels.cause "queue_missing" }} The LocalQueue
          or its ClusterQueue does not exist.{{ end }}{{ if eq $labels.cause "queue_misconfigured" }} The queue is inactive,
          because a flavor, admission check or topology is unusable.{{ end }}{{ if eq $labels.cause "deactivated" }} Kueue
          gave up after a rejected admission check or too many retries.{{ end }}{{ if eq $labels.cause "workload_not_created"
          }} The job has no Workload. Look for a missing priority class or an incomplete pod group.{{ end }}{{ if eq $labels.cause
          "queue_controller_down" }} Kueue''s controller is not working.{{ end }}{{ with printf "topk(5, group by (workload_type,
          workload) (gpustall_kueue_stuck_workload_info{cluster=%q, namespace=%q, cluster_queue=%q, cause=%q} or gpustall_kueue_stuck_workload_info{cluster=%q,
          cluster_queue=%q, cause=%q, cause=\"queue_misconfigured\"} or gpustall_kueue_stuck_workload_info{cluster=%q, cause=%q,
          cause=\"queue_controller_down\"}))" $labels.cluster $labels.namespace $labels.cluster_queue $labels.cause $labels.cluster
          $labels.cluster_queue $labels.cause $labels.cluster $labels.cause | query }} Affected:{{ range $i, $found := sortByLabel
          "workload" . }}{{ if $i }},{{ end }} {{ $found.Labels.workload_type }}/{{ $found.Labels.workload }}{{ end }}.{{
          end }}{{ with printf "sum(max by (namespace, cluster_queue) (gpustall_kueue_waiting_gpus{cluster=%q, namespace=%q,
          cluster_queue=%q, cause=%q, outlook=\"stuck\"} or gpustall_kueue_waiting_gpus{cluster=%q, cluster_queue=%q, cause=%q,
          cause=\"queue_misconfigured\", outlook=\"stuck\"} or gpustall_kueue_waiting_gpus{cluster=%q, cause=%q, cause=\"queue_controller_down\",
          outlook=\"stuck\"})) > 0" $labels.cluster $labels.namespace $labels.cluster_queue $labels.cause $labels.cluster
          $labels.cluster_queue $labels.cause $labels.cluster $labels.cause | query }} GPUs requested: {{ first . | value
          | printf "%.6g" }}.{{ end }}{{ with printf "sum(max by (namespace, cluster_queue) (gpustall_kueue_waiting_workloads{cluster=%q,
          cluster_queue=%q, outlook=\"stuck\", cause=\"blocked_by_queue_head\"})) > 0" $labels.cluster $labels.cluster_queue
          | query }} Workloads blocked behind the head of this StrictFIFO queue: {{ first . | value | printf "%.6g" }}{{ with
          printf "sum(max by (namespace, cluster_queue) (gpustall_kueue_waiting_gpus{cluster=%q, cluster_queue=%q, outlook=\"stuck\",
          cause=\"blocked_by_queue_head\"})) > 0" $labels.cluster $labels.cluster_queue | query }} (GPUs requested: {{ first
          . | value | printf "%.6g" }}){{ end }}.{{ end }}'
        runbook_url: docs/runbooks/GpustallKueueWorkloadStuck.md
        status_url: http://localhost:10471/?collector=kueue
        summary: Kueue cannot admit a Workload, and waiting will not help.
      expr: |-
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
      for: 12m
      keep_firing_for: 2m
      labels:
        severity: warning
  - name: gpustall-nodes
    rules:
    - alert: GpustallManyNodesRejectingPods
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}node keeps{{ else }}nodes keep{{ end }} rejecting pods:
          {{ range $i, $found := printf "group by (cause) (gpustall_admission_state{cluster=%q, state=\"rejecting\"})" $labels.cluster
          | query | sortByLabel "cause" }}{{ if $i }}, {{ end }}{{ $found.Labels.cause }}{{ end }}. Look for a change that
          they have in common.'
        runbook_url: docs/runbooks/GpustallManyNodesRejectingPods.md
        status_url: http://localhost:10471/?collector=admission
        summary: Many nodes keep rejecting pods.
      expr: |-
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
                unless on (cluster, job) (gpustall_node_capacity_gpus)
              )
            )
          )
        ) >= 5
      for: 4m
      keep_firing_for: 5m
      labels:
        severity: critical
    - alert: GpustallNodeRejectingPods
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ $labels.node }} keeps rejecting pods, {{ printf "%.0f" $value }} of them recently: {{ $labels.cause
          }}. {{ with printf "max(gpustall_node_allocatable_gpus{cluster=%q, node=%q, resource=%q}) > 0" $labels.cluster $labels.node
          $labels.resource | query }}It still advertises {{ first . | value }} of {{ $labels.resource }}. {{ end }}Cordon
          it so that no more pods fail.'
        runbook_url: docs/runbooks/GpustallNodeRejectingPods.md
        status_url: http://localhost:10471/?collector=admission&node={{ $labels.node | urlquery }}&cause={{ $labels.cause
          | urlquery }}
        summary: A node keeps rejecting the pods that are sent to it.
      expr: |-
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
            unless on (cluster, job) (gpustall_node_capacity_gpus)
          )
        )
      for: 5m
      keep_firing_for: 4m
      labels:
        severity: critical
    - alert: GpustallNodeAdmissionStuck
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ $labels.node }} is Ready, but its kubelet has not picked up {{ printf "%.0f" $value }} {{ if eq $value
          1.0 }}pod{{ else }}pods{{ end }} bound to it.'
        runbook_url: docs/runbooks/GpustallNodeAdmissionStuck.md
        status_url: http://localhost:10471/?collector=admission&node={{ $labels.node | urlquery }}
        summary: A Ready node does not pick up the pods that are bound to it.
      expr: |-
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
            unless on (cluster, job) (gpustall_node_capacity_gpus)
          )
        )
      for: 5m
      keep_firing_for: 4m
      labels:
        severity: critical
    - alert: GpustallNvmlInitFailing
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: A new process cannot initialise NVML on {{ $labels.node }} ({{ range $i, $found := printf "group by (status)
          (gpustall_nvml_problem{cluster=%q, node=%q, cause=%q})" $labels.cluster $labels.node $labels.cause | query | sortByLabel
          "status" }}{{ if $i }}, {{ end }}{{ $found.Labels.status }}{{ end }}).
        runbook_url: docs/runbooks/GpustallNvmlInitFailing.md
        status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
        summary: NVML cannot be initialised on a node.
      expr: |-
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
            unless on (cluster, job) (gpustall_node_capacity_gpus)
          )
        )
      for: 10m
      keep_firing_for: 3m
      labels:
        severity: warning
    - alert: GpustallGpuUnhealthy
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: 'The probe cannot open every GPU on {{ $labels.node }}: {{ $labels.cause }}.'
        runbook_url: docs/runbooks/GpustallGpuUnhealthy.md
        status_url: http://localhost:10471/?node={{ $labels.node | urlquery }}
        summary: A GPU is missing, does not answer, or cannot be opened by the probe.
      expr: |-
        (
          max by (cluster, node, cause) (gpustall_nvml_problem{cause!~"nvml_init|library_not_found", job=~".*"})
          or max by (cluster, node, cause) (
            last_over_time(gpustall_nvml_problem{cause!~"nvml_init|library_not_found", job=~".*"}[5m])
            unless on (cluster, node) (gpustall_nvml_healthy or gpustall_collector_source_state{collector="nvml", state="paused"})
          )
        )
        unless on (cluster, node) (
          max by (cluster, node) (gpustall_node_cordoned)
          or max by (cluster, node) (
            last_over_time(gpustall_node_cordoned[5m])
            unless on (cluster, job) (gpustall_node_capacity_gpus)
          )
        )
      for: 10m
      keep_firing_for: 3m
      labels:
        severity: warning
  - name: gpustall-provisioning
    rules:
    - alert: GpustallNodesNotComing
      annotations:
        dashboard_url: /d/gpustall-autoscaling
        description: 'No node is coming for {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{
          if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with
          no owner in {{ $labels.namespace }}{{ end }}.{{ with printf "max by (cause) (gpustall_provisioning_pods{cluster=%q,
          namespace=%q, workload=%q, workload_type=%q, cause!=\"node_coming\"}) or on () max by (cause) (last_over_time(gpustall_provisioning_pods{cluster=%q,
          namespace=%q, workload=%q, workload_type=%q, cause!=\"node_coming\"}[5m]))" $labels.cluster $labels.namespace $labels.workload
          $labels.workload_type $labels.cluster $labels.namespace $labels.workload $labels.workload_type | query }}{{ $cause
          := (first .).Labels.cause }}{{ if eq $cause "node_limit_reached" }} The node autoscaler has reached a limit on the
          size of a node group, a NodePool or the cluster.{{ end }}{{ if eq $cause "node_launch_failing" }} The node autoscaler
          asks for a node, but the launch fails or the node does not become ready.{{ end }}{{ if eq $cause "no_node_type_fits"
          }} None of the node types that the autoscaler can launch fits the pod.{{ end }}{{ if eq $cause "unknown" }} A promised
          node has not arrived, or the node autoscaler gives a reason that gpustall does not recognise.{{ end }}{{ end }}{{
          with printf "sum(max by (cause, outlook) (gpustall_waiting_gpus{cluster=%q, namespace=%q, collector=\"provisioning\",
          cause!=\"node_coming\"})) > 0" $labels.cluster $labels.namespace | query }} GPUs waiting for new nodes in this namespace:
          {{ . | first | value | printf "%.6g" }}.{{ end }}'
        runbook_url: docs/runbooks/GpustallNodesNotComing.md
        status_url: http://localhost:10471/?collector=provisioning&namespace={{ $labels.namespace | urlquery }}&workload={{
          $labels.workload | urlquery }}
        summary: Pods are Pending, and the node autoscaler cannot get a node for them.
      expr: |-
        (
          max by (cluster, namespace, workload, workload_type) (gpustall_provisioning_pods{cause!~"node_coming|no_node_type_fits", job=~".*"})
          or max by (cluster, namespace, workload, workload_type) (
            last_over_time(gpustall_provisioning_pods{cause!~"node_coming|no_node_type_fits", job=~".*"}[5m])
            unless on (cluster, job) (
              min by (cluster, job, instance) (
                min_over_time(gpustall_collector_up{collector=~"provisioning", source=~"(pods|events)([./].+)?"}[3m])
              ) == 1
              and on (cluster, job, instance)
              process_start_time_seconds == process_start_time_seconds offset 3m
            )
          )
        )
        or (
          (
            max by (cluster, namespace, workload, workload_type) (gpustall_provisioning_pods{cause="no_node_type_fits", job=~".*"})
            or max by (cluster, namespace, workload, workload_type) (
              last_over_time(gpustall_provisioning_pods{cause="no_node_type_fits", job=~".*"}[5m])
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
            last_over_time(gpustall_unschedulable_pods[5m])
            unless on (cluster, namespace, workload, workload_type) last_over_time(gpustall_unschedulable_stuck_pods[5m])
          )
        )
      for: 7m
      keep_firing_for: 3m
      labels:
        severity: warning
  - name: gpustall-scheduling
    rules:
    - alert: GpustallVolcanoNotScheduling
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: 'Volcano completes no scheduling cycles, and {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}PodGroup
          is{{ else }}PodGroups are{{ end }} waiting: {{ $labels.cause }}.'
        runbook_url: docs/runbooks/GpustallVolcanoNotScheduling.md
        status_url: http://localhost:10471/?collector=volcano&cause={{ $labels.cause | urlquery }}
        summary: The Volcano scheduler completes no cycles while PodGroups are waiting.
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
      for: 5m
      keep_firing_for: 3m
      labels:
        severity: critical
    - alert: GpustallVolcanoQueuesBlocked
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: 'Volcano refuses jobs in all queues, and {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}PodGroup is{{
          else }}PodGroups are{{ end }} waiting: {{ $labels.cause }}.'
        runbook_url: docs/runbooks/GpustallVolcanoQueuesBlocked.md
        status_url: http://localhost:10471/?collector=volcano&cause={{ $labels.cause | urlquery }}
        summary: The Volcano scheduler is running, but refuses jobs in all queues.
      expr: |-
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
      for: 5m
      keep_firing_for: 3m
      labels:
        severity: critical
    - alert: GpustallVolcanoNoCycles
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: 'Volcano''s log shows no completed scheduling cycles: {{ $labels.cause }}. New jobs may not start.'
        runbook_url: docs/runbooks/GpustallVolcanoNoCycles.md
        status_url: http://localhost:10471/?collector=volcano&cause={{ $labels.cause | urlquery }}
        summary: The Volcano scheduler's log shows no scheduling cycles.
      expr: |-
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
      for: 15m
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallVolcanoGangStuck
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}PodGroup{{ else }}PodGroups{{ end }} {{ if $labels.workload
          }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace
          }}{{ end }} cannot start in queue {{ $labels.queue }}: {{ $labels.cause }}.{{ with $labels.node }} Node {{ . }}
          rejects the pods.{{ end }}'
        runbook_url: docs/runbooks/GpustallVolcanoGangStuck.md
        status_url: http://localhost:10471/?collector=volcano&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload
          | urlquery }}&cause={{ $labels.cause | urlquery }}
        summary: A Volcano PodGroup cannot start, and waiting will not help.
      expr: |-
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
        unless on (cluster, namespace, workload, workload_type) last_over_time(gpustall_unschedulable_stuck_pods{shortage="unavailable"}[5m])
      for: 10m
      keep_firing_for: 2m
      labels:
        severity: warning
    - alert: GpustallWorkloadUnschedulable
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.workload }}of
          {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace
          }}{{ end }} cannot be scheduled, and waiting will not help: {{ $labels.cause }}{{ with $labels.resource }} ({{ .
          }}){{ end }}.'
        runbook_url: docs/runbooks/GpustallWorkloadUnschedulable.md
        status_url: http://localhost:10471/?collector=scheduling&namespace={{ $labels.namespace | urlquery }}&workload={{
          $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
        summary: A workload's pods cannot be scheduled, and waiting will not help.
      expr: |-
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
      for: 15m
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallWorkloadUnschedulable
      annotations:
        dashboard_url: /d/gpustall-scheduling
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.workload }}of
          {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload }}{{ else }}with no owner in {{ $labels.namespace
          }}{{ end }} cannot be scheduled, and waiting will not help: {{ $labels.cause }}{{ with $labels.resource }} ({{ .
          }}){{ end }}.'
        runbook_url: docs/runbooks/GpustallWorkloadUnschedulable.md
        status_url: http://localhost:10471/?collector=scheduling&namespace={{ $labels.namespace | urlquery }}&workload={{
          $labels.workload | urlquery }}&cause={{ $labels.cause | urlquery }}
        summary: A workload's pods cannot be scheduled, and waiting will not help.
      expr: |-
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
      for: 15m
      keep_firing_for: 1m
      labels:
        severity: critical
  - name: gpustall-slurm
    rules:
    - alert: GpustallSlurmControllerDown
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: 'Slurm cluster {{ $labels.slurm_cluster }}: {{ if eq $labels.cause "controller_down" }}slurmctld is down
          or unreachable, so Slurm''s queue is unknown.{{ end }}{{ if eq $labels.cause "metrics_disabled" }}slurmctld serves
          no metrics, so an autoscaler that reads them sees no jobs.{{ end }}{{ if eq $labels.cause "unauthorized" }}gpustall
          is not allowed to read slurmctld''s metrics.{{ end }}{{ if eq $labels.cause "scrape_crashes_controller" }}slurmctld
          crashes when its job metrics are requested.{{ end }}{{ if eq $labels.cause "several_clusters" }}The --slurm.url
          addresses belong to different Slurm clusters, and only one is read.{{ end }}{{ if eq $labels.cause "unknown" }}Some
          of slurmctld''s metrics cannot be read.{{ end }} Autoscalers that depend on its metrics get no data.'
        runbook_url: docs/runbooks/GpustallSlurmControllerDown.md
        status_url: http://localhost:10471/?collector=slurm&cause={{ $labels.cause | urlquery }}
        summary: slurmctld is down, or crashes when its metrics are read.
      expr: |-
        max by (cluster, slurm_cluster, cause) (gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller", job=~".*"})
        or max by (cluster, slurm_cluster, cause) (
          last_over_time(gpustall_slurm_problem{cause=~"controller_down|scrape_crashes_controller", job=~".*"}[5m])
          unless on (cluster, job) (min by (cluster, job, instance) (gpustall_collector_up{collector="slurm"}) == 1)
        )
      for: 3m
      keep_firing_for: 5m
      labels:
        severity: critical
    - alert: GpustallSlurmMetricsUnavailable
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: 'Slurm cluster {{ $labels.slurm_cluster }}: {{ if eq $labels.cause "controller_down" }}slurmctld is down
          or unreachable, so Slurm''s queue is unknown.{{ end }}{{ if eq $labels.cause "metrics_disabled" }}slurmctld serves
          no metrics, so an autoscaler that reads them sees no jobs.{{ end }}{{ if eq $labels.cause "unauthorized" }}gpustall
          is not allowed to read slurmctld''s metrics.{{ end }}{{ if eq $labels.cause "scrape_crashes_controller" }}slurmctld
          crashes when its job metrics are requested.{{ end }}{{ if eq $labels.cause "several_clusters" }}The --slurm.url
          addresses belong to different Slurm clusters, and only one is read.{{ end }}{{ if eq $labels.cause "unknown" }}Some
          of slurmctld''s metrics cannot be read.{{ end }}'
        runbook_url: docs/runbooks/GpustallSlurmMetricsUnavailable.md
        status_url: http://localhost:10471/?collector=slurm&cause={{ $labels.cause | urlquery }}
        summary: slurmctld runs, but its metrics cannot be read.
      expr: |-
        max by (cluster, slurm_cluster, cause) (gpustall_slurm_problem{cause!~"controller_down|scrape_crashes_controller", job=~".*"})
        or max by (cluster, slurm_cluster, cause) (
          last_over_time(gpustall_slurm_problem{cause!~"controller_down|scrape_crashes_controller", job=~".*"}[5m])
          unless on (cluster, job) (min by (cluster, job, instance) (gpustall_collector_up{collector="slurm"}) == 1)
        )
      for: 5m
      keep_firing_for: 4m
      labels:
        severity: warning
    - alert: GpustallSlurmBacklogWithIdleNodes
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in partition
          {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }}, although enough nodes are idle for the largest
          job.'
        runbook_url: docs/runbooks/GpustallSlurmBacklogWithIdleNodes.md
        status_url: http://localhost:10471/?collector=slurm
        summary: Jobs wait in a Slurm partition that has idle nodes.
      expr: |-
        (
          (
            max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_demand_jobs{job=~".*"})
            or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_demand_jobs{job=~".*"}[5m]))
          )
          or (
            max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_unheld_pending_jobs{job=~".*"})
            or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_unheld_pending_jobs{job=~".*"}[5m]))
          )
        ) >= 10
        and (
          max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_usable_idle_nodes_min{job=~".*"})
          or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_usable_idle_nodes_min{job=~".*"}[5m]))
        ) >= clamp_min((
          max by (cluster, slurm_cluster, partition) (gpustall_slurm_partition_largest_unheld_pending_job_nodes{job=~".*"})
          or max by (cluster, slurm_cluster, partition) (last_over_time(gpustall_slurm_partition_largest_unheld_pending_job_nodes{job=~".*"}[5m]))
        ), 1)
      for: 30m
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallSlurmNodesDown
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} down in Slurm cluster
          {{ $labels.slurm_cluster }}.'
        runbook_url: docs/runbooks/GpustallSlurmNodesDown.md
        status_url: http://localhost:10471/?collector=slurm
        summary: Many Slurm nodes are down.
      expr: |-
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
      for: 15m
      keep_firing_for: 2m
      labels:
        severity: warning
    - alert: GpustallSlurmNodesDrained
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}node is{{ else }}nodes are{{ end }} drained in Slurm
          cluster {{ $labels.slurm_cluster }}, not counting those in maintenance.'
        runbook_url: docs/runbooks/GpustallSlurmNodesDrained.md
        status_url: http://localhost:10471/?collector=slurm
        summary: Many Slurm nodes are drained.
      expr: |-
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
      for: 2h
      keep_firing_for: 1m
      labels:
        severity: warning
    - alert: GpustallSlinkyDrainStuck
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: The drain of {{ printf "%.0f" $value }} {{ if eq $value 1.0 }}worker{{ else }}workers{{ end }} of NodeSet
          {{ $labels.namespace }}/{{ $labels.nodeset }} is not finishing ({{ $labels.cause }}).
        runbook_url: docs/runbooks/GpustallSlinkyDrainStuck.md
        status_url: http://localhost:10471/?collector=slinky&namespace={{ $labels.namespace | urlquery }}&cause={{ $labels.cause
          | urlquery }}
        summary: A Slinky worker's drain is not finishing.
      expr: |-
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
      for: 15m
      keep_firing_for: 2m
      labels:
        severity: warning
  - name: gpustall-slurm_queue
    rules:
    - alert: GpustallSlurmJobsStuck
      annotations:
        dashboard_url: /d/gpustall-slurm
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}job waits{{ else }}jobs wait{{ end }} in partition
          {{ $labels.partition }} of Slurm cluster {{ $labels.slurm_cluster }} because {{ if eq $labels.cause "nodes_unavailable"
          }}too many of its nodes are down or drained{{ end }}{{ if eq $labels.cause "partition_too_small" }}it has too few
          nodes{{ end }}{{ if eq $labels.cause "required_node_unavailable" }}a node that was requested by name is unavailable{{
          end }}{{ if eq $labels.cause "held_after_failure" }}of a hold that Slurm set after a failure{{ end }}.{{ with printf
          "max(last_over_time(gpustall_slurm_pending_gpus{cluster=%q, slurm_cluster=%q, partition=%q, cause=%q, outlook=\"stuck\"}[5m]))
          > 0" $labels.cluster $labels.slurm_cluster $labels.partition $labels.cause | query }} GPUs requested: {{ first .
          | value | printf "%.0f" }}.{{ end }}'
        runbook_url: docs/runbooks/GpustallSlurmJobsStuck.md
        status_url: http://localhost:10471/?collector=slurm_queue&cause={{ $labels.cause | urlquery }}
        summary: Slurm jobs cannot start until an operator acts.
      expr: |-
        max by (cluster, slurm_cluster, partition, cause) (
          gpustall_slurm_pending_jobs{outlook="stuck", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure", job=~".*"}
        )
        or max by (cluster, slurm_cluster, partition, cause) (
          last_over_time(gpustall_slurm_pending_jobs{outlook="stuck", cause=~"nodes_unavailable|partition_too_small|required_node_unavailable|held_after_failure", job=~".*"}[5m])
          unless on (cluster, job) (
            min by (cluster, job, instance) (
              min_over_time(gpustall_collector_up{collector=~"slurm_queue", source=~"(pending-reasons)([./].+)?"}[3m])
            ) == 1
            and on (cluster, job, instance)
            process_start_time_seconds == process_start_time_seconds offset 3m
          )
        )
      for: 30m
      keep_firing_for: 1m
      labels:
        severity: warning
  - name: gpustall-startup
    rules:
    - alert: GpustallPodsNotStarting
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ printf "%.0f" $value }} {{ if eq $value 1.0 }}pod{{ else }}pods{{ end }} {{ if $labels.node }}on
          node {{ $labels.node }}{{ else if $labels.workload }}of {{ $labels.workload_type }} {{ $labels.namespace }}/{{ $labels.workload
          }}{{ else }}with no owner in {{ $labels.namespace }}{{ end }} {{ if eq $value 1.0 }}is{{ else }}are{{ end }} stuck.{{
          if eq $labels.cause "image_not_found" }} The image or its tag does not exist in the registry, or is not on the node
          under imagePullPolicy: Never.{{ end }}{{ if eq $labels.cause "image_wrong_platform" }} The image has no build for
          the node''s CPU architecture or operating system.{{ end }}{{ if eq $labels.cause "image_name_invalid" }} The image
          reference is malformed, or is a short name that the runtime does not resolve.{{ end }}{{ if eq $labels.cause "image_unauthorized"
          }} The registry rejects the pull because credentials are missing, expired or insufficient.{{ end }}{{ if eq $labels.cause
          "image_denied_or_missing" }} The repository does not exist or is private. The registry gives the same answer for
          both.{{ end }}{{ if eq $labels.cause "image_rate_limited" }} The registry or the kubelet is limiting the rate of
          image pulls.{{ end }}{{ if eq $labels.cause "registry_unreachable" }} The node cannot reach the registry because
          of a DNS, network, TLS or server error.{{ end }}{{ if eq $labels.cause "node_disk_full" }} The node has no disk
          space left for the pod''s image or container.{{ end }}{{ if eq $labels.cause "image_pulling" }} An image pull is
          taking a long time, or is queued behind another pull on the node.{{ end }}{{ if eq $labels.cause "secret_missing"
          }} A Secret that the pod uses, or a key in it, does not exist.{{ end }}{{ if eq $labels.cause "configmap_missing"
          }} A ConfigMap that the pod uses, or a key in it, does not exist.{{ end }}{{ if eq $labels.cause "container_config_invalid"
          }} The kubelet cannot build the container''s configuration, for example because runAsNonRoot forbids its user.{{
          end }}{{ if eq $labels.cause "volume_attach_failed" }} A volume cannot be attached to the node.{{ end }}{{ if eq
          $labels.cause "volume_in_use_elsewhere" }} A ReadWriteOnce volume is still attached to another node.{{ end }}{{
          if eq $labels.cause "volume_mount_failed" }} A volume cannot be mounted on the node.{{ end }}{{ if eq $labels.cause
          "pod_network_failed" }} The CNI plugin cannot set up the pod''s network.{{ end }}{{ if eq $labels.cause "runtime_handler_missing"
          }} The pod''s RuntimeClass does not exist, or its handler is not configured in the node''s container runtime.{{
          end }}{{ if eq $labels.cause "sandbox_failed" }} The container runtime cannot create the pod''s sandbox.{{ end }}{{
          if eq $labels.cause "dra_prepare_failed" }} The DRA driver cannot prepare the pod''s devices, or is not registered
          on the node.{{ end }}{{ if eq $labels.cause "gpu_cdi_unresolvable" }} The node has no CDI specification for the
          device that was allocated to the container.{{ end }}{{ if eq $labels.cause "gpu_driver_too_old" }} The image requires
          a newer CUDA version than the node''s NVIDIA driver supports.{{ end }}{{ if eq $labels.cause "gpu_runtime_failed"
          }} The NVIDIA container runtime or its hook fails, usually because the node''s driver does not work.{{ end }}{{
          if eq $labels.cause "container_start_failed" }} The runtime cannot create or start the container, or its postStart
          hook fails.{{ end }}{{ if eq $labels.cause "out_of_memory" }} A container is repeatedly OOM-killed. This concerns
          host memory, not GPU memory.{{ end }}{{ if eq $labels.cause "probe_kills" }} The kubelet keeps restarting a container
          because its liveness or startup probe fails.{{ end }}{{ if eq $labels.cause "crash_loop" }} A container keeps exiting
          and being restarted.{{ end }}{{ if eq $labels.cause "init_failing" }} An init container keeps failing, so the main
          containers never start.{{ end }}{{ if eq $labels.cause "init_running" }} An init container has run for a long time,
          or a native sidecar has not passed its startup probe.{{ end }}{{ if eq $labels.cause "not_ready" }} The pod runs,
          and has not been Ready for a long time.{{ end }}{{ if eq $labels.cause "evicted_repeatedly" }} The kubelet evicts
          one replacement pod of a workload after another.{{ end }}{{ if eq $labels.cause "terminating_finalizer" }} A deleted
          pod''s containers have stopped, and a finalizer keeps it from being removed.{{ end }}{{ if eq $labels.cause "terminating_cleanup_stuck"
          }} A deleted pod''s containers have stopped, and the kubelet has not finished unmounting or releasing its resources.{{
          end }}{{ if eq $labels.cause "terminating_kill_failed" }} The runtime cannot stop a deleted pod''s containers or
          sandbox, so the pod keeps its GPUs.{{ end }}{{ if eq $labels.cause "terminating_node_lost" }} A deleted pod is on
          a node that is down, so no kubelet confirms that it has stopped.{{ end }}{{ if eq $labels.cause "node_lost" }} The
          pod''s node is NotReady or unreachable, and the pod has not been evicted.{{ end }}{{ if eq $labels.cause "unknown"
          }} The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted.{{ end
          }}{{ if $labels.node }}{{ with printf "sum(max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q,
          node=%q, cause=%q}))" $labels.cluster $labels.node $labels.cause | query }} Idle GPUs: {{ printf "%.4g" (first .
          | value) }}.{{ end }}{{ else }}{{ with printf "sum(max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q,
          namespace=%q, workload=%q, workload_type=%q, node=%q, cause=%q}))" $labels.cluster $labels.namespace $labels.workload
          $labels.workload_type $labels.node $labels.cause | query }} Idle GPUs: {{ printf "%.4g" (first . | value) }}.{{
          end }}{{ end }}'
        runbook_url: docs/runbooks/GpustallPodsNotStarting.md
        status_url: http://localhost:10471/?collector=startup&namespace={{ $labels.namespace | urlquery }}&workload={{ $labels.workload
          | urlquery }}&node={{ $labels.node | urlquery }}
        summary: Pods have a node and are not running.
      expr: |-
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
          unless on (cluster, node, cause) (
            last_over_time(gpustall_startup_stuck_pods{cause=~"gpu_runtime_failed|gpu_cdi_unresolvable|runtime_handler_missing|node_lost|terminating_node_lost|pod_network_failed"}[5m])
            and on (cluster, node) last_over_time(gpustall_capacity_lost_gpus{cause!="node_cordoned"}[5m])
          )
        )
      for: 12m
      keep_firing_for: 2m
      labels:
        severity: warning
    - alert: GpustallNodeFailingPods
      annotations:
        dashboard_url: /d/gpustall-nodes
        description: '{{ printf "%.0f" $value }} workloads cannot start on node {{ $labels.node }}.{{ if eq $labels.cause
          "image_not_found" }} The image or its tag does not exist in the registry, or is not on the node under imagePullPolicy:
          Never.{{ end }}{{ if eq $labels.cause "image_unauthorized" }} The registry rejects the pull because credentials
          are missing, expired or insufficient.{{ end }}{{ if eq $labels.cause "image_rate_limited" }} The registry or the
          kubelet is limiting the rate of image pulls.{{ end }}{{ if eq $labels.cause "registry_unreachable" }} The node cannot
          reach the registry because of a DNS, network, TLS or server error.{{ end }}{{ if eq $labels.cause "node_disk_full"
          }} The node has no disk space left for the pod''s image or container.{{ end }}{{ if eq $labels.cause "volume_attach_failed"
          }} A volume cannot be attached to the node.{{ end }}{{ if eq $labels.cause "volume_mount_failed" }} A volume cannot
          be mounted on the node.{{ end }}{{ if eq $labels.cause "pod_network_failed" }} The CNI plugin cannot set up the
          pod''s network.{{ end }}{{ if eq $labels.cause "runtime_handler_missing" }} The pod''s RuntimeClass does not exist,
          or its handler is not configured in the node''s container runtime.{{ end }}{{ if eq $labels.cause "sandbox_failed"
          }} The container runtime cannot create the pod''s sandbox.{{ end }}{{ if eq $labels.cause "dra_prepare_failed" }}
          The DRA driver cannot prepare the pod''s devices, or is not registered on the node.{{ end }}{{ if eq $labels.cause
          "gpu_cdi_unresolvable" }} The node has no CDI specification for the device that was allocated to the container.{{
          end }}{{ if eq $labels.cause "gpu_driver_too_old" }} The image requires a newer CUDA version than the node''s NVIDIA
          driver supports.{{ end }}{{ if eq $labels.cause "gpu_runtime_failed" }} The NVIDIA container runtime or its hook
          fails, usually because the node''s driver does not work.{{ end }}{{ if eq $labels.cause "container_start_failed"
          }} The runtime cannot create or start the container, or its postStart hook fails.{{ end }}{{ if eq $labels.cause
          "unknown" }} The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted.{{
          end }}{{ with printf "sum(max by (namespace, workload, workload_type, node, cause) (gpustall_startup_idle_gpus{cluster=%q,
          node=%q, cause=%q}))" $labels.cluster $labels.node $labels.cause | query }} Idle GPUs: {{ printf "%.4g" (first .
          | value) }}.{{ end }}'
        runbook_url: docs/runbooks/GpustallNodeFailingPods.md
        status_url: http://localhost:10471/?collector=startup&node={{ $labels.node | urlquery }}
        summary: Several workloads cannot start on one node.
      expr: |-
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
        ) > 1
      for: 5m
      keep_firing_for: 4m
      labels:
        severity: critical
  - name: gpustall-rates
    rules:
    - expr: |-
        max by (cluster) (
          sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{operation="commit", job=~".*"}[5m]))
        )
      record: cluster:gpustall_volcano_commits:rate
    - expr: |-
        max by (cluster) (
          sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{operation="discard", job=~".*"}[5m]))
        )
      record: cluster:gpustall_volcano_discards:rate
    - expr: |-
        max by (cluster) (
          sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{operation="discard", job=~".*"}[5m]))
        )
        / (max by (cluster) (
          sum by (cluster, job, instance) (rate(gpustall_volcano_statements_total{job=~".*"}[5m]))
        ) > 0)
      record: cluster:gpustall_volcano_discards:ratio
    - expr: |-
        max by (cluster, queue, result) (
          sum by (cluster, job, instance, queue, result) (rate(gpustall_volcano_allocations_total{job=~".*"}[5m]))
        )
      record: cluster_queue_result:gpustall_volcano_allocations:rate
    - expr: |-
        max by (cluster) (
          sum by (cluster, job, instance) (rate(gpustall_volcano_sessions_total{job=~".*"}[5m]))
        )
      record: cluster:gpustall_volcano_sessions:rate
    - expr: |-
        max by (cluster, node, cause) (
          sum by (cluster, job, instance, node, cause) (rate(gpustall_admission_rejections_total{job=~".*"}[5m]))
        )
      record: cluster_node_cause:gpustall_admission_rejections:rate
  - interval: 15s
    name: gpustall-accounting
    rules:
    - expr: |-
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
      record: cluster_cause_namespace:gpustall_lost_gpus:max
    - expr: cluster_cause_namespace:gpustall_lost_gpus:max * 15 / 3600
      record: cluster_cause_namespace:gpustall_lost_gpu_hours:increase
