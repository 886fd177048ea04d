# `python -m tools.rules` writes this file from tools/rules/.
settings:
  # The label that identifies a cluster. Series do not need to have it.
  clusterLabel: "cluster"
  # Matchers for the series of `gpustall serve` and `gpustall node`.
  selector: "job=~\".*\""
  # Matchers for the `up` series of `gpustall serve` alone.
  serveSelector: "job=\"gpustall\""
  # The base URL of the runbooks' Markdown files.
  runbookBaseUrl: "docs/runbooks"
  # Grafana's URL. Without it, dashboard links are relative.
  dashboardBaseUrl: ""
  # The status page's URL.
  statusPageUrl: "http://localhost:10471"
  # A regular expression for the namespaces in which an unschedulable workload is critical.
  criticalNamespaces: ""
  # A regular expression for other critical workloads, as `namespace/workload`.
  criticalWorkloads: ""
  # A regular expression for the namespaces in which any stuck pod raises an alert.
  startupNamespaces: ""
  # How long a pod with no error may pull an image, initialise or stay unready.
  slowStartSeconds: "1800"
  # A regular expression for Volcano's scheduler names.
  volcanoSchedulers: "volcano"
  # How long a problem stays active while gpustall or its source is down.
  bridge: "5m"
  # How long gpustall must run before a missing series means recovery. Keep it above the grace periods.
  warmUp: "3m"
  # How long a cause whose alert is only pending may suppress the alerts of its effects.
  pendingCauseLimit: "55m"
  # How long an exporter that has left service discovery is reported as down.
  memory: "2h"
  # 1 if every NVIDIA node should run the NVML probe. The chart sets it with `node.enabled`.
  probeExpected: "0"
  # The window of the recorded rates, and of Volcano's own cycle count.
  rateWindow: "5m"
  # The evaluation interval of the rules for lost GPU-hours.
  accountingIntervalSeconds: "15"
  # The minimum number of rejections within `--admission.window` for an alert.
  rejections: "5"
  # The time without a rejection after which a node counts as recovered.
  rejectionPauseSeconds: "120"
  # The number of rejecting nodes at which one alert replaces their own.
  rejectingNodes: "5"
  # The minimum number of pending jobs, not counting held ones, for a backlog.
  backlogJobs: "10"
  # The fraction of Slurm's nodes that may be down.
  downNodesRatio: "0.1"
  # The fraction of Slurm's nodes that may be drained.
  drainedNodesRatio: "0.1"
  # The age at which data from a working source is stale.
  staleSeconds: "1800"
  # For the legacy names: matchers for slurmctld's series.
  slurmctldSelector: "job=~\".*\""
  # For the legacy names: how long a value is kept after its last scrape.
  legacyWindow: "2m"
alerts:
  GpustallJobHung:
    for: 2m
    keepFiringFor: 3m
    severity: warning
  GpustallGpusIdle:
    for: 2h
    keepFiringFor: 5m
    severity: info
  GpustallAutoscalerBroken:
    for: 10m
    keepFiringFor: 3m
    severity: warning
    warningKeepFiringFor: 2m
    escalatedSeverity: critical
  GpustallAutoscalerAtRisk:
    for: 1h
    keepFiringFor: 1m
    severity: warning
  GpustallScaleInUnsafe:
    for: 30m
    keepFiringFor: 3m
    severity: warning
  GpustallScaleInProbeBroken:
    for: 45m
    keepFiringFor: 1m
    severity: warning
  GpustallGpusLost:
    for: 11m
    keepFiringFor: 2m
    severity: warning
  GpustallGpusCordoned:
    for: 15m
    keepFiringFor: 1m
    severity: warning
  GpustallPodCreationRefused:
    for: 5m
    keepFiringFor: 3m
    severity: warning
  GpustallNodeFailingWorkloads:
    for: 5m
    keepFiringFor: 6m
    severity: critical
  GpustallWorkloadFailing:
    for: 12m
    keepFiringFor: 3m
    severity: warning
  GpustallKueueWorkloadStuck:
    for: 12m
    keepFiringFor: 2m
    severity: warning
  GpustallManyNodesRejectingPods:
    for: 4m
    keepFiringFor: 5m
    severity: critical
  GpustallNodeRejectingPods:
    for: 5m
    keepFiringFor: 4m
    severity: critical
  GpustallNodeAdmissionStuck:
    for: 5m
    keepFiringFor: 4m
    severity: critical
  GpustallNvmlInitFailing:
    for: 10m
    keepFiringFor: 3m
    severity: warning
  GpustallGpuUnhealthy:
    for: 10m
    keepFiringFor: 3m
    severity: warning
  GpustallGpuHardwareFault:
    for: 10m
    keepFiringFor: 3m
    severity: warning
  GpustallWorkStillPending:
    for: 1h
    keepFiringFor: 1m
    severity: warning
  GpustallNodesNotComing:
    for: 7m
    keepFiringFor: 3m
    severity: warning
  GpustallVolcanoNotScheduling:
    for: 5m
    keepFiringFor: 3m
    severity: critical
  GpustallVolcanoQueuesBlocked:
    for: 5m
    keepFiringFor: 3m
    severity: critical
  GpustallVolcanoNoCycles:
    for: 15m
    keepFiringFor: 1m
    severity: warning
  GpustallVolcanoGangStuck:
    for: 10m
    keepFiringFor: 2m
    severity: warning
  GpustallWorkloadUnschedulable:
    for: 15m
    keepFiringFor: 1m
    severity: warning
    escalatedSeverity: critical
  GpustallDown:
    for: 5m
    keepFiringFor: 5m
    severity: critical
  GpustallCollectorDown:
    for: 15m
    keepFiringFor: 1m
    severity: warning
  GpustallDataStale:
    for: 15m
    keepFiringFor: 1m
    severity: warning
  GpustallNvmlProbeMissing:
    for: 30m
    keepFiringFor: 1m
    severity: warning
  GpustallSeriesOverflow:
    for: 30m
    keepFiringFor: 1m
    severity: warning
  GpustallSlurmControllerDown:
    for: 3m
    keepFiringFor: 5m
    severity: critical
  GpustallSlurmMetricsUnavailable:
    for: 5m
    keepFiringFor: 4m
    severity: warning
  GpustallSlurmBacklogWithIdleNodes:
    for: 30m
    keepFiringFor: 1m
    severity: warning
  GpustallSlurmNodesDown:
    for: 15m
    keepFiringFor: 2m
    severity: warning
  GpustallSlurmNodesDrained:
    for: 2h
    keepFiringFor: 1m
    severity: warning
  GpustallSlinkyDrainStuck:
    for: 15m
    keepFiringFor: 2m
    severity: warning
  GpustallSlurmJobsStuck:
    for: 30m
    keepFiringFor: 1m
    severity: warning
  GpustallSlurmNodeBroken:
    for: 1h
    keepFiringFor: 1m
    severity: warning
  GpustallPodsNotStarting:
    for: 12m
    keepFiringFor: 2m
    severity: warning
  GpustallNodeFailingPods:
    for: 5m
    keepFiringFor: 4m
    severity: critical
