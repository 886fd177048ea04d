"""Distinguishes a node that keeps rejecting pods from a burst, a boot and a fault that has ended."""

from enum import StrEnum
from typing import NamedTuple

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.admission import causes
from gpustall.collectors.admission.history import NodeCause
from gpustall.collectors.admission.rejected_pods import RejectionSummary
from gpustall.collectors.admission.settings import AdmissionSettings
from gpustall.domain.findings import Severity
from gpustall.domain.nodes import Node

MIN_REJECTIONS = 5
_DEFAULT_MAX_PODS = 110


class RejectionState(StrEnum):
    REJECTING = "rejecting"
    BURST = "burst"
    BOOTING = "booting"
    QUIET = "quiet"
    RECOVERED = "recovered"
    NODE_GONE = "node_gone"


class RejectionActivity(NamedTuple):
    """A snapshot of a RejectionWindow, in wall-clock time."""

    recent_count: int
    run_start: float
    last_time: float
    has_admitted_since: bool
    is_node_deleted: bool


class NodeRejections(NamedTuple):
    """The inputs of the series and the problem for one node and cause."""

    key: NodeCause
    node: Node | None
    summary: RejectionSummary
    activity: RejectionActivity
    state: RejectionState
    repair: NodeRepair


def classify_rejections(
    cause: str, activity: RejectionActivity, node: Node | None, now: float, settings: AdmissionSettings
) -> RejectionState:
    has_paused = now - activity.last_time >= settings.sustain
    if activity.is_node_deleted and has_paused:
        return RejectionState.NODE_GONE
    # Other pods can be admitted between two rejections, so one admission does not end a run.
    has_stopped = activity.has_admitted_since and (cause in causes.FATAL_DEVICE_CAUSES or has_paused)
    if has_stopped and (cause in causes.DEVICE_CAUSES or cause in causes.NODE_CAUSES):
        return RejectionState.RECOVERED
    if not activity.recent_count:
        return RejectionState.QUIET
    if cause in causes.FATAL_DEVICE_CAUSES:
        return RejectionState.REJECTING
    if node and cause in causes.BOOT_CAUSES and _is_booting(node, activity.last_time, settings.boot_grace):
        return RejectionState.BOOTING
    # One pass over a node's pods, as after a kubelet restart, cannot reject more than the node holds.
    max_pods = (node.allocatable.get("pods", 0) // 1000 if node else 0) or _DEFAULT_MAX_PODS
    is_sustained = (
        activity.recent_count >= MIN_REJECTIONS and activity.last_time - activity.run_start >= settings.sustain
    )
    return (
        RejectionState.REJECTING
        if not has_stopped and (is_sustained or activity.recent_count > max_pods)
        else RejectionState.BURST
    )


def _is_booting(node: Node, timestamp: float, grace: float) -> bool:
    return node.ready_changed_at is not None and timestamp < node.ready_changed_at + grace


def get_severity(cause: str, state: RejectionState) -> Severity:
    if state is RejectionState.REJECTING:
        return Severity.CRITICAL
    # QUIET does not show that a broken node was fixed: it may only have been assigned no more pods.
    if state in (RejectionState.BURST, RejectionState.BOOTING) or (
        state is RejectionState.QUIET and cause in causes.FATAL_DEVICE_CAUSES
    ):
        return Severity.WARNING
    return Severity.INFO
