"""Inhibition rules, for what the causal graph cannot express: source health, escalation, and other processes."""

from tools.rules.alerts import (
    autoscaling,
    capacity,
    failure,
    nodes,
    scheduling,
    self_monitoring,
    slurm,
    slurm_queue,
    startup,
)
from tools.rules.model import Inhibition, Matcher
from tools.rules.promql import build_cause_pattern

_BROKEN = autoscaling.AUTOSCALER_BROKEN
# A label that both alerts lack counts as equal.
_ON_A_NODE = Matcher("node", "!=", "")
_IN_THE_GPU_STACK = Matcher("cause", "=~", nodes.GPU_STACK_CAUSES)
_IN_THE_DRIVER = Matcher("cause", "=~", nodes.DRIVER_CAUSES)

INHIBITIONS = (
    Inhibition(
        reason="The Slurm alert already says why slurmctld cannot be read.",
        sources=[slurm.CONTROLLER_DOWN, slurm.METRICS_UNAVAILABLE],
        source_matchers=[Matcher("cause", "!=", "several_clusters")],
        targets=[self_monitoring.COLLECTOR_DOWN],
        target_matchers=[Matcher("upstream", "=", "slurmctld")],
    ),
    Inhibition(
        reason="Slurm's other metrics are stale while its controller is down.",
        sources=[slurm.CONTROLLER_DOWN],
        targets=[
            slurm.METRICS_UNAVAILABLE,
            slurm.BACKLOG_WITH_IDLE_NODES,
            slurm.NODES_DOWN,
            slurm.NODES_DRAINED,
            slurm_queue.JOBS_STUCK,
            slurm_queue.NODE_BROKEN,
        ],
        equal=("slurm_cluster",),
    ),
    Inhibition(
        reason="slurmrestd cannot answer while slurmctld is down.",
        sources=[slurm.CONTROLLER_DOWN],
        targets=[self_monitoring.COLLECTOR_DOWN],
        target_matchers=[Matcher("upstream", "=", "slurmrestd")],
    ),
    Inhibition(
        reason="The alert for many down nodes replaces the one for nodes that do not respond.",
        sources=[slurm.NODES_DOWN],
        targets=[slurm_queue.NODE_BROKEN],
        target_matchers=[Matcher("cause", "=~", build_cause_pattern(slurm_queue.DOWN_FOR_FAULT))],
        equal=("slurm_cluster",),
    ),
    Inhibition(
        reason="Triggers on gpustall's Slurm metrics fail while gpustall is down.",
        sources=[self_monitoring.DOWN],
        targets=[_BROKEN],
        target_matchers=[
            Matcher("partition", "!=", ""),
            Matcher("cause", "=~", "query_empty|trigger_error|fallback|hpa_failing"),
        ],
    ),
    Inhibition(
        reason="Down nodes can also count as drained.",
        sources=[slurm.NODES_DOWN],
        targets=[slurm.NODES_DRAINED],
        equal=("slurm_cluster",),
    ),
    Inhibition(
        reason="A scaler's critical alert replaces its warning.",
        sources=[_BROKEN],
        source_matchers=[Matcher("severity", "=", _BROKEN.get_placeholder("escalatedSeverity"))],
        targets=[_BROKEN],
        target_matchers=[Matcher("severity", "=", _BROKEN.get_placeholder("severity"))],
        equal=autoscaling.SCALER,
    ),
    Inhibition(
        reason="A scaler's failure is more urgent than its risky settings.",
        sources=[_BROKEN],
        targets=[autoscaling.AUTOSCALER_AT_RISK],
        equal=autoscaling.SCALER,
    ),
    Inhibition(
        reason="The critical alert for a stopped Volcano scheduler replaces its warning.",
        sources=[scheduling.VOLCANO_NOT_SCHEDULING],
        targets=[scheduling.VOLCANO_NO_CYCLES],
    ),
    Inhibition(
        reason="A stopped Volcano scheduler may have no log to read.",
        sources=[scheduling.VOLCANO_NOT_SCHEDULING],
        targets=[self_monitoring.COLLECTOR_DOWN],
        target_matchers=[Matcher("upstream", "=", "volcano-logs")],
    ),
    Inhibition(
        reason="The critical alert for blocked queues replaces the warning for the job that blocks them.",
        sources=[scheduling.VOLCANO_QUEUES_BLOCKED],
        targets=[scheduling.GANG_STUCK],
        equal=("cause",),
    ),
    Inhibition(
        reason="One alert covers all of the rejecting nodes.",
        sources=[nodes.MANY_NODES_REJECTING_PODS],
        targets=[nodes.NODE_REJECTING_PODS],
    ),
    Inhibition(
        reason="The critical alert for a node that admits no pods replaces the node's warnings.",
        sources=[nodes.NODE_REJECTING_PODS, nodes.NODE_ADMISSION_STUCK],
        source_matchers=[_ON_A_NODE],
        targets=[
            nodes.NVML_INIT_FAILING,
            nodes.GPU_UNHEALTHY,
            nodes.GPU_HARDWARE_FAULT,
            capacity.GPUS_LOST,
            self_monitoring.PROBE_MISSING,
        ],
        target_matchers=[_ON_A_NODE],
        equal=("node",),
    ),
    Inhibition(
        reason="A failed driver or GPU is the reason that the node's GPUs are out of service.",
        sources=[nodes.NVML_INIT_FAILING, nodes.GPU_UNHEALTHY, nodes.GPU_HARDWARE_FAULT],
        source_matchers=[_ON_A_NODE, Matcher("cause", "=~", nodes.DRIVER_AND_HARDWARE_CAUSES)],
        targets=[capacity.GPUS_LOST],
        target_matchers=[_ON_A_NODE],
        equal=("node",),
    ),
    Inhibition(
        reason="The critical alert for a GPU that fails workloads replaces the node's later warnings.",
        sources=[failure.NODE_FAILING_WORKLOADS],
        source_matchers=[_ON_A_NODE, Matcher("cause", "=~", failure.IN_THE_GPU)],
        targets=failure.GPU_WARNINGS,
        target_matchers=[_ON_A_NODE],
        equal=("node",),
    ),
    Inhibition(
        reason="The probe's pod may be unable to start on a broken node.",
        sources=[capacity.GPUS_LOST, startup.NODE_FAILING_PODS],
        source_matchers=[_ON_A_NODE],
        targets=[self_monitoring.PROBE_MISSING],
        target_matchers=[_ON_A_NODE],
        equal=("node",),
    ),
    Inhibition(
        reason="The node's critical alert replaces its warning for the same cause.",
        sources=[startup.NODE_FAILING_PODS],
        targets=[startup.PODS_NOT_STARTING],
        # The alerts for an aggregate finding have no node, like those for a workload.
        target_matchers=[Matcher("namespace", "=", "")],
        equal=("node", "cause"),
    ),
    Inhibition(
        reason="A node whose GPU runtime fails pods explains its other GPU alerts.",
        sources=[startup.NODE_FAILING_PODS],
        source_matchers=[_IN_THE_GPU_STACK],
        targets=[nodes.NVML_INIT_FAILING, nodes.GPU_UNHEALTHY, capacity.GPUS_LOST],
        target_matchers=[_ON_A_NODE],
        equal=("node",),
    ),
    Inhibition(
        reason="A failed driver or GPU is the reason that the node's GPU runtime fails.",
        sources=[nodes.NODE_REJECTING_PODS, nodes.NVML_INIT_FAILING, nodes.GPU_UNHEALTHY],
        source_matchers=[_ON_A_NODE, _IN_THE_DRIVER],
        targets=[startup.PODS_NOT_STARTING],
        target_matchers=[_IN_THE_GPU_STACK],
        equal=("node",),
    ),
)
