"""Determines from their Events whether cluster-autoscaler or Karpenter is adding a node for a pod."""

import functools
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from gpustall.core.cooperative import Task
from gpustall.core.patterns import compile_lazily
from gpustall.domain.events import EVENTS, Event, events_with_reason
from gpustall.domain.node_claims import NODE_CLAIMS, NodeClaim, find_launch_error
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import Kind, ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import is_gpu
from gpustall.domain.snapshot import Snapshot

SCALE_UP_KINDS: tuple[Kind[Any], ...] = (EVENTS, NODE_CLAIMS)
KARPENTER, CLUSTER_AUTOSCALER = "Karpenter", "cluster-autoscaler"
# Both repeat a refusal every 5 minutes, and cluster-autoscaler backs off for up to 30 after a failure.
_MAX_REFUSAL_AGE_SECONDS = 1800.0
# Karpenter avoids an instance type for 3 minutes after the cloud has refused it, and then tries it again.
_RETRY_SECONDS = 600.0

_SCALE_UP_REASONS = ("TriggeredScaleUp", "Nominated")
_KARPENTER_REFUSAL = "Failed to schedule pod"
_CLAIM = compile_lazily(r"\bnodeclaim/([a-z0-9.-]+)")
_GROUP = compile_lazily(r"\{(\S+) \d+->\d+")
_POOL_AT_LIMIT = compile_lazily(r"""(?i)limits[^;"]{0,60}"([a-z0-9.-]+)"|limits[^;(]{0,60}\(nodepool=([a-z0-9.-]+)""")
# For a NodePool that has no node to go by.
_ACCELERATOR_POOL = compile_lazily(
    r"gpu|nvidia|accel|neuron|train|infer|\b(?:g?[abhlv]\d{1,3}s?|[gp]\d\w*|t4|inf\d|trn\d)\b"
)
_FAILING = compile_lazily(r"in backoff after failed scale-up|not ready for scale-up")
_NO_OFFERING = compile_lazily(
    r"no instance type has the required offering|had enough resources, had a required offering"
)
_LIMIT = compile_lazily(
    r"max (?:cluster .{1,200}? limit|total nodes in cluster|limit) reached|exceeded quota|exceed limits for"
    r"|limits have been exhausted|resource usage of \S+ exceeds limit"
)
_GROUP_LIMIT = compile_lazily(r"\d+ max node group size reached")
_NO_FIT = compile_lazily(
    r"Insufficient |didn't (?:match|have|tolerate|satisfy)|had (?:untolerated )?taint|Too many pods|node affinity"
    r"|max volume count|cannot allocate all claims|wouldn't fit if a new node is added"
    r"|incompatible |did not tolerate|no instance type|filtered out all|unsatisfiable topology|minValues"
)


class ScaleUpState(StrEnum):
    """The values are the provisioning collector's causes."""

    NODE_COMING = "node_coming"
    LIMIT_REACHED = "node_limit_reached"
    LAUNCH_FAILING = "node_launch_failing"
    NO_TYPE_FITS = "no_node_type_fits"
    UNKNOWN = "unknown"


class ScaleUp(NamedTuple):
    state: ScaleUpState
    autoscaler: str
    # The autoscaler's latest message about the pod, and the time of its first.
    message: str
    since: float
    # The cloud's error, or why the node is not ready.
    error: str = ""
    # The node group or NodePool, and the NodeClaim, if they are named.
    pool: str = ""
    claim: str = ""
    # True if a scale-up was triggered and has timed out.
    is_overdue: bool = False
    # Neither autoscaler checks whether a group at its limit would fit the pod, so the limit may not matter.
    has_unfit_groups: bool = False
    # Instance types fit, but the cloud offers none in the zones and capacity types that are allowed.
    has_no_offering: bool = False
    # The claim's node, if it has joined and is not ready for pods.
    node: str = ""

    @property
    def is_dra_ignored(self) -> bool:
        """Whether Karpenter skips the pod because it has ResourceClaims, as it does by default."""
        return "Dynamic Resource Allocation requirements" in self.message


def _get_pod_key(event: Event) -> ObjectKey | None:
    is_refusal = event.reason == "FailedScheduling" and event.message.startswith(_KARPENTER_REFUSAL)
    if event.involved.kind == "Pod" and (
        is_refusal or event.reason in (*_SCALE_UP_REASONS, "NotTriggerScaleUp", "FailedScaleUp")
    ):
        return event.involved.namespace, event.involved.name
    return None


def diagnose_scale_ups(snapshot: Snapshot, now: float, max_wait: float) -> Task[dict[ObjectKey, ScaleUp]]:
    """Returns a ScaleUp for each unscheduled pod with an autoscaler's Event. `max_wait` is the node's timeout."""
    pods, events = snapshot.objects(PODS), snapshot.objects(EVENTS)
    if pods is None or events is None or not (by_pod := events.grouped(_get_pod_key)):
        return {}
    failures, claims = _LaunchFailures(snapshot, now), snapshot.objects(NODE_CLAIMS)
    scale_ups = {}
    for key, named_events in by_pod.items():
        pod = pods.get(*key)
        if pod is None or pod.node or pod.deleted is not None:
            continue
        pod_events = sorted(
            (e for e in named_events.values() if e.involved.uid in ("", pod.uid)), key=lambda event: event.sort_key
        )
        if pod_events and pod_events[-1].reason in _SCALE_UP_REASONS:
            name = match[1] if (match := _CLAIM.search(pod_events[-1].message)) else ""
            scale_ups[key] = _diagnose_triggered_scale_up(
                pod_events, name, claims.get("", name) if claims else None, failures, now, max_wait
            )
        elif (
            pod_events
            and now - pod_events[-1].last_seen <= _MAX_REFUSAL_AGE_SECONDS
            and (refusal := _diagnose_refused_scale_up(pod_events, failures))
        ):
            is_limit_relevant = (
                refusal.autoscaler == KARPENTER
                and refusal.has_unfit_groups
                and _may_need_pools(snapshot, pod, refusal.message)
            )
            scale_ups[key] = refusal._replace(has_unfit_groups=False) if is_limit_relevant else refusal
        yield
    return scale_ups


def _get_node_pool(node: Node) -> str | None:
    return node.labels.get("karpenter.sh/nodepool")


def _may_need_pools(snapshot: Snapshot, pod: Pod, refusal: str) -> bool:
    """Returns whether a NodePool that is at its limit in `refusal` may have the accelerators that `pod` requests."""
    resources, nodes = list(filter(is_gpu, pod.spec.requests)), snapshot.objects(NODES)
    pools = [match[1] or match[2] for match in _POOL_AT_LIMIT.finditer(refusal)]
    if not resources or not pools:
        return True
    by_pool = nodes.grouped(_get_node_pool) if nodes else {}
    return any(
        any(resources[0] in node.capacity for node in by_pool[pool].values())
        if pool in by_pool
        else _ACCELERATOR_POOL.search(pool)
        for pool in pools
    )


class _LaunchFailures:
    """Failed launches. Their Events are on a NodeClaim that is deleted at once, or on the autoscaler's ConfigMap."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        events = snapshot.objects(EVENTS)
        self.by_claim: dict[str, Event] = {}
        self.by_pool: dict[str, Event] = {}
        for event in events_with_reason(events, "InsufficientCapacityError", "NodeClassNotReady"):
            self.by_claim.setdefault(event.involved.name, event)
            if now - event.last_seen <= _RETRY_SECONDS:
                self.by_pool.setdefault(get_pool_name(event.involved.name), event)
        group_events = events_with_reason(events, "FailedToScaleUpGroup", "ScaleUpTimedOut", "ScaleUpFailed")
        self._group_events = [event for event in group_events if now - event.last_seen <= 2 * _MAX_REFUSAL_AGE_SECONDS]

    def find_group_failure(self, group: str) -> Event | None:
        """Returns the latest failure of the node group `group`, or of any group if `group` is empty."""
        return next((event for event in self._group_events if _mentions_group(event.message, group)), None)


def _mentions_group(message: str, group: str) -> bool:
    return not group or bool(re.search(rf"(?<![\w-]){re.escape(group)}(?![\w-])", message))


def get_pool_name(claim: str) -> str:
    """Returns the NodePool of `claim`. Karpenter names a NodeClaim after its NodePool."""
    return claim.rpartition("-")[0]


def _parse_group_name(events: Sequence[Event]) -> str:
    return next((match[1] for event in reversed(events) if (match := _GROUP.search(event.message))), "")


def _diagnose_triggered_scale_up(
    pod_events: Sequence[Event],
    claim_name: str,
    claim: NodeClaim | None,
    failures: _LaunchFailures,
    now: float,
    max_wait: float,
) -> ScaleUp:
    latest, pending = pod_events[-1], claim.pending_condition if claim else None
    if latest.reason == "Nominated":
        pool = get_pool_name(claim_name)
        scale_up = ScaleUp(
            ScaleUpState.NODE_COMING, KARPENTER, latest.message, latest.first_seen, pool=pool, claim=claim_name
        )
        start_time = claim.created if claim and claim.created and pending else latest.first_seen
        is_launched = claim is not None and (pending is None or pending.type != "Launched")
        pool_failure = None if is_launched else failures.by_pool.get(pool)
        failure = failures.by_claim.get(claim_name) or (
            pool_failure if pool_failure and pool_failure.last_seen >= latest.first_seen else None
        )
        error = failure.message if failure else ""
        error = (claim and find_launch_error(claim)) or error
        scale_up = scale_up._replace(node=claim.node if claim and pending else "")
    else:
        scale_up = ScaleUp(
            ScaleUpState.NODE_COMING,
            CLUSTER_AUTOSCALER,
            latest.message,
            latest.first_seen,
            pool=_parse_group_name(pod_events),
        )
        start_time, failure = latest.last_seen, failures.find_group_failure(scale_up.pool) if scale_up.pool else None
        # Each attempt triggers a new Event before it fails, so failures count from the first trigger.
        failed = [e for e in (*pod_events, failure) if e and e.reason not in (*_SCALE_UP_REASONS, "NotTriggerScaleUp")]
        error = next((event.message for event in failed if event.last_seen >= latest.first_seen), "")
    if error:
        return scale_up._replace(state=ScaleUpState.LAUNCH_FAILING, error=error)
    # A scale-up that is repeatedly triggered for new nodes, none of which joins, times out too.
    if now <= min(start_time + max_wait, latest.first_seen + 2 * max_wait):
        return scale_up
    if pending and pending.message:
        return scale_up._replace(
            state=ScaleUpState.LAUNCH_FAILING, error=f"{pending.reason}: {pending.message}", is_overdue=True
        )
    return scale_up._replace(state=ScaleUpState.UNKNOWN, is_overdue=True)


def _diagnose_refused_scale_up(pod_events: Sequence[Event], failures: _LaunchFailures) -> ScaleUp | None:
    latest, since = pod_events[-1], min(event.first_seen for event in pod_events)
    if latest.reason == "FailedScaleUp":
        return ScaleUp(
            ScaleUpState.LAUNCH_FAILING, CLUSTER_AUTOSCALER, "", since, latest.message, _parse_group_name(pod_events)
        )
    if (state := classify_scale_up_refusal(latest.message)) is None:
        return None
    is_karpenter = latest.reason == "FailedScheduling"
    scale_up = ScaleUp(state, KARPENTER if is_karpenter else CLUSTER_AUTOSCALER, latest.message, since)
    if state is ScaleUpState.LAUNCH_FAILING:
        claim = next((match[1] for event in pod_events if (match := _CLAIM.search(event.message))), "")
        pool = get_pool_name(claim) if is_karpenter else _parse_group_name(pod_events)
        pod_failure = next((event for event in reversed(pod_events) if event.reason == "FailedScaleUp"), None)
        failure = failures.by_claim.get(claim) if is_karpenter else pod_failure or failures.find_group_failure(pool)
        if is_karpenter and failure is None:
            # Without a failed launch, the instance type may simply not be sold in that zone or capacity type.
            return scale_up._replace(state=ScaleUpState.NO_TYPE_FITS, has_no_offering=True)
        return scale_up._replace(error=failure.message if failure else "", pool=pool)
    if state is ScaleUpState.LIMIT_REACHED:
        pool = match[1] or match[2] if (match := _POOL_AT_LIMIT.search(latest.message)) else ""
        if is_karpenter:
            return scale_up._replace(pool=pool, has_unfit_groups="no instance type" in latest.message)
        is_group_limit = not _LIMIT.search(latest.message)
        return scale_up._replace(has_unfit_groups=is_group_limit and bool(_NO_FIT.search(latest.message)))
    return scale_up


@functools.lru_cache(maxsize=256)
def classify_scale_up_refusal(refusal: str) -> ScaleUpState | None:
    """Returns the state for the message `refusal`, or None if it lists no node groups.

    The message has a reason for each group, and the group that came closest to scaling up decides.
    """
    if refusal.rstrip().lower().endswith("didn't trigger scale-up:"):
        return None
    if _FAILING.search(refusal) or _NO_OFFERING.search(refusal):
        return ScaleUpState.LAUNCH_FAILING
    if _LIMIT.search(refusal) or _GROUP_LIMIT.search(refusal):
        return ScaleUpState.LIMIT_REACHED
    return ScaleUpState.NO_TYPE_FITS if _NO_FIT.search(refusal) else ScaleUpState.UNKNOWN
