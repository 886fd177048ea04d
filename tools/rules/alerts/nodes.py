"""Alerts on kubelet admission and on the GPU driver."""

from copy import replace

from gpustall.analysis.capacity import OutageReason
from gpustall.collectors.activity import metrics as activity
from gpustall.collectors.activity.causes import GPU_XID_ERROR
from gpustall.collectors.activity.xids import HARDWARE_XIDS, is_hardware_xid
from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.admission.causes import CAUSES as ADMISSION_CAUSES
from gpustall.collectors.nvml import causes
from gpustall.collectors.nvml import metrics as nvml
from gpustall.collectors.startup import causes as startup_causes
from gpustall.domain.findings import Cause
from gpustall.engine import health
from tools.rules.alerts.activity import ACTIVITY_WARMED_UP
from tools.rules.graph import (
    NEEDS_ACTION,
    declare_findings,
    exclude_unless_firing,
    group_findings,
    select_causes,
    select_effects,
    select_findings,
)
from tools.rules.model import Alert, AlertFindings
from tools.rules.promql import (
    aggregate_by,
    build_cause_pattern,
    fill_gaps,
    format_labels,
    join_lines,
    select_own_series,
    select_series,
    select_warmed_up_replicas,
    wrap_in_parentheses,
)
from tools.rules.templates import (
    build_status_filter,
    format_amount,
    format_if_label,
    format_label,
    format_label_values,
    format_node_names,
    format_value_count,
    match_alert_labels,
    select_aggregated_findings,
    select_latest,
)
from tools.rules.tunables import REJECTING_NODES, REJECTION_PAUSE, REJECTIONS

_WARMED_UP = select_warmed_up_replicas("admission", "pods|nodes")
_REPLICA_NODE_AND_CAUSE = format_labels("job", "instance", "node", "cause")
GPU_NODES = f"{select_series(admission.CAPACITY_GPUS)} or {select_series(admission.DRA_DRIVER_INFO)}"
_CORDONED = fill_gaps(select_series(admission.CORDONED), ("node",), liveness_series=GPU_NODES)
_STATE_REJECTING = 'state="rejecting"'

GPU_STACK_CAUSES = build_cause_pattern(
    [startup_causes.GPU_RUNTIME_FAILED, startup_causes.GPU_CDI_UNRESOLVABLE, startup_causes.RUNTIME_HANDLER_MISSING]
)
_PLUGIN_CAUSES = "|".join((OutageReason.UNALLOCATABLE, OutageReason.NOT_ADVERTISED, OutageReason.MISSING))
_HARDWARE_CAUSES = (causes.RESET_REQUIRED, causes.MEMORY_FAILURE, causes.POWER_FAULT)
DRIVER_CAUSES = build_cause_pattern([causes.NVML_INIT, causes.GPU_LOST, causes.NO_GPUS])
DRIVER_AND_HARDWARE_CAUSES = f"{DRIVER_CAUSES}|{build_cause_pattern(_HARDWARE_CAUSES)}"
PROBE_PAUSED = select_series(health.SOURCE_STATE, 'collector="nvml"', 'state="paused"')


def exclude_cordoned_nodes(expression: str) -> str:
    """Removes cordoned nodes from `expression`, because they are under maintenance and get no new pods."""
    return join_lines(
        wrap_in_parentheses(expression), f"unless on {format_labels('node')} {wrap_in_parentheses(_CORDONED)}"
    )


def _select_rejecting_nodes() -> str:
    """Selects the nodes that keep rejecting pods, with the number of recent rejections as the value.

    It reads gauges, because `increase` misses a node's first rejections. One burst stays in the window for as long as
    `for` lasts, so the last rejection must also be recent.
    """
    current = join_lines(
        select_own_series(admission.STATE, _STATE_REJECTING),
        f"* on {_REPLICA_NODE_AND_CAUSE} group_left () ({select_own_series(admission.RECENT_REJECTIONS)} >= "
        f"{REJECTIONS})",
        f"and on {_REPLICA_NODE_AND_CAUSE} time() - {select_own_series(admission.LAST_REJECTION)} < {REJECTION_PAUSE}",
    )
    return exclude_cordoned_nodes(fill_gaps(current, ("node", "cause", "resource"), liveness_series=_WARMED_UP))


_REJECTING = _select_rejecting_nodes()
_REJECTING_NOW = select_latest(admission.STATE, match_alert_labels(), _STATE_REJECTING)
_REJECTING_NODE_GPUS = f"{select_latest(admission.CAPACITY_GPUS, match_alert_labels())} and on (node) {_REJECTING_NOW}"
# A device can be a MIG slice or a time-sliced replica.
_DEVICE = "GPU device"
NODE_GPUS = format_amount(
    "The node has {}.", select_latest(admission.CAPACITY_GPUS, match_alert_labels("node")), _DEVICE
)
_STUCK = ADMISSION_CAUSES.get_cause("admission_stuck")
_REJECTION_CAUSES = [cause for cause in ADMISSION_CAUSES if cause is not _STUCK]

NODE_REJECTING_PODS = Alert(
    name="GpustallNodeRejectingPods",
    severity="critical",
    pending_for="5m",
    keep_firing_for="4m",
    labels=("node", "cause", "resource"),
    expression=_REJECTING,
    findings=declare_findings("admission", ("node", "cause"), f'cause!="{_STUCK.name}"', NEEDS_ACTION),
    summary="A node keeps rejecting the pods that are sent to it.",
    description=f"{format_label('node')} keeps rejecting pods, and has rejected {format_value_count('pod', 'pods')} "
    f"recently."
    + format_amount(
        "It still advertises {}.", select_latest(admission.ALLOCATABLE_GPUS, match_alert_labels("node")), _DEVICE
    ),
    causes=_REJECTION_CAUSES,
    dashboard="nodes",
    status_filter=build_status_filter("admission", "node", "cause"),
)
MANY_NODES_REJECTING_PODS = Alert(
    name="GpustallManyNodesRejectingPods",
    severity="critical",
    pending_for="4m",
    keep_firing_for="5m",
    labels=(),
    expression=aggregate_by("count", (), aggregate_by("group", ("node",), _REJECTING)) + f" >= {REJECTING_NODES}",
    findings=replace(declare_findings("admission", (), f'cause!="{_STUCK.name}"', 'severity="critical"'), covers=False),
    summary="Many nodes keep rejecting pods.",
    description=f"{format_value_count('node keeps', 'nodes keep')} rejecting pods."
    + format_node_names(_REJECTING_NOW)
    + format_amount("They have {}.", _REJECTING_NODE_GPUS, _DEVICE)
    + " Look for a change that they have in common. The most frequent cause follows.",
    causes=_REJECTION_CAUSES,
    cause_query=f"topk(1, count by (cause) ({_REJECTING_NOW}))",
    dashboard="nodes",
    status_filter=build_status_filter("admission"),
)
NODE_ADMISSION_STUCK = Alert(
    name="GpustallNodeAdmissionStuck",
    severity="critical",
    pending_for="5m",
    keep_firing_for="4m",
    labels=("node",),
    expression=exclude_cordoned_nodes(
        wrap_in_parentheses(fill_gaps(select_own_series(admission.STUCK_PODS), ("node",), liveness_series=_WARMED_UP))
        + " > 0"
    ),
    findings=replace(declare_findings("admission", ("node",), f'cause="{_STUCK.name}"'), has_aggregate=True),
    summary="A Ready node does not pick up the pods that are bound to it.",
    description=format_if_label(
        "node",
        f"{format_label('node')} is Ready, but its kubelet has not picked up {format_value_count('pod', 'pods')} "
        f"bound to it.{NODE_GPUS}",
        f"The kubelets of {format_value_count('Ready node', 'Ready nodes')} have not picked up the pods bound to them."
        + format_node_names(select_aggregated_findings("admission", match_alert_labels(), f'cause="{_STUCK.name}"')),
    )
    + f" The usual cause is a device plugin that does not answer. {_STUCK.remedy}",
    dashboard="nodes",
    status_filter=build_status_filter("admission", "node"),
)

_INIT_CAUSES = (causes.NVML_INIT, causes.LIBRARY_NOT_FOUND)
_STATUS = format_label_values(
    select_latest(nvml.PROBLEM, match_alert_labels("node", "cause"), 'status!=""'), "status", " NVML's status is {}."
)


_XID_FINDINGS = select_findings("activity", f'cause="{GPU_XID_ERROR.name}"', NEEDS_ACTION)
XIDS_WITH_LOST_GPUS = select_causes(_XID_FINDINGS, select_findings("capacity"))
_HARDWARE_XID = f'xid=~"{"|".join(str(code) for code in sorted(HARDWARE_XIDS) if is_hardware_xid(code))}"'


def _select_xids() -> str:
    """Selects the nodes with an Xid that neither the probe's alerts nor GpustallGpusLost stand for.

    Those last until the repair, while an Xid is reported only for an hour.
    """
    current = fill_gaps(
        select_own_series(activity.XID_GPUS, _HARDWARE_XID), ("node",), liveness_series=ACTIVITY_WARMED_UP
    )
    reported = wrap_in_parentheses(
        join_lines(select_effects(_XID_FINDINGS, select_findings("nvml")), f"or {XIDS_WITH_LOST_GPUS}")
    )
    all_reported = join_lines(reported, f"unless on {format_labels('node')} ({_XID_FINDINGS} unless {reported})")
    return exclude_unless_firing(
        f'label_replace({exclude_cordoned_nodes(current)}, "cause", "{GPU_XID_ERROR.name}", "", "")',
        wrap_in_parentheses(all_reported),
        ("node",),
        'alertname="GpustallGpuHardwareFault"',
        f'cause="{GPU_XID_ERROR.name}"',
    )


def _select_probe_problems(matcher: str) -> str:
    liveness_series = f"{select_series(nvml.HEALTHY)} or {PROBE_PAUSED}"
    return exclude_cordoned_nodes(
        fill_gaps(
            select_own_series(nvml.PROBLEM, matcher), ("node", "cause"), liveness_series=liveness_series, on=("node",)
        )
    )


def _declare_driver_findings(*probe_causes: Cause) -> AlertFindings:
    """Returns what `gpustall serve` finds on a node for `probe_causes`, since a probe's own findings have no links.

    With these, a probe's alert is suppressed under the cause of the node's other faults, such as an aggregate finding.
    """
    findings = group_findings(
        select_findings("capacity|startup", f'cause=~"{_PLUGIN_CAUSES}|{GPU_STACK_CAUSES}"', 'node!=""'), ("node",)
    )
    selectors = [f'label_replace({findings}, "cause", "{cause.name}", "", "")' for cause in probe_causes]
    for cause in probe_causes:
        xids = select_effects(_XID_FINDINGS, select_findings("nvml", f'cause="{cause.name}"'))
        selectors.append(f'label_replace({group_findings(xids, ("node",))}, "cause", "{cause.name}", "", "")')
    return AlertFindings(("node", "cause"), selectors, covers=False, covering_findings=_XID_FINDINGS)


# The cluster's status page has the probe's findings only with --prometheus.url, and otherwise what they lead to.
_NODE_FILTER = {"node": "{{ $labels.node | urlquery }}"}
NVML_INIT_FAILING = Alert(
    name="GpustallNvmlInitFailing",
    severity="warning",
    pending_for="10m",
    keep_firing_for="3m",
    labels=("node", "cause"),
    expression=_select_probe_problems(f'cause=~"{build_cause_pattern(_INIT_CAUSES)}"'),
    findings=_declare_driver_findings(causes.NVML_INIT),
    summary="NVML cannot be initialised on a node.",
    description=f"NVML does not work on {format_label('node')}.{_STATUS}{NODE_GPUS}",
    causes=_INIT_CAUSES,
    dashboard="nodes",
    status_filter=_NODE_FILTER,
)
GPU_UNHEALTHY = Alert(
    name="GpustallGpuUnhealthy",
    severity="warning",
    pending_for="10m",
    keep_firing_for="3m",
    labels=("node", "cause"),
    expression=_select_probe_problems(f'cause!~"{build_cause_pattern([*_INIT_CAUSES, *_HARDWARE_CAUSES])}"'),
    findings=_declare_driver_findings(causes.GPU_LOST, causes.NO_GPUS),
    summary="A GPU is missing, does not answer, or cannot be opened by the probe.",
    description=f"The NVML probe cannot open every GPU on {format_label('node')}.{_STATUS}{NODE_GPUS}",
    causes=[cause for cause in causes.CAUSES if cause not in (*_INIT_CAUSES, *_HARDWARE_CAUSES)],
    dashboard="nodes",
    status_filter=_NODE_FILTER,
)
_FAULTY_GPUS = format_label_values(
    select_latest(nvml.DEVICE_ERROR, match_alert_labels("node"), 'pci_bus_id!=""'),
    "pci_bus_id",
    " The node's faulty GPUs are at {}.",
)
_XIDS = format_label_values(
    select_latest(activity.XID_GPUS, match_alert_labels("node"), _HARDWARE_XID),
    "xid",
    " The driver has reported Xid {}.",
)
GPU_HARDWARE_FAULT = Alert(
    name="GpustallGpuHardwareFault",
    severity="warning",
    pending_for="10m",
    keep_firing_for="3m",
    labels=("node", "cause"),
    expression=join_lines(
        wrap_in_parentheses(_select_probe_problems(f'cause=~"{build_cause_pattern(_HARDWARE_CAUSES)}"')),
        f"or {wrap_in_parentheses(_select_xids())}",
    ),
    findings=declare_findings(
        "nvml|activity", ("node", "cause"), f'cause=~"{build_cause_pattern(_HARDWARE_CAUSES, [GPU_XID_ERROR])}"'
    ),
    summary="A GPU needs a reset, has a memory or power fault, or has reported a hardware Xid.",
    description=f"A GPU on {format_label('node')} reports a hardware fault.{_STATUS}{_FAULTY_GPUS}{_XIDS}",
    causes=(*_HARDWARE_CAUSES, GPU_XID_ERROR),
    dashboard="nodes",
    status_filter=_NODE_FILTER,
)

ALERTS = (
    MANY_NODES_REJECTING_PODS,
    NODE_REJECTING_PODS,
    NODE_ADMISSION_STUCK,
    NVML_INIT_FAILING,
    GPU_UNHEALTHY,
    GPU_HARDWARE_FAULT,
)
