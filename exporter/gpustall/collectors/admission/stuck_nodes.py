"""Finds pods that are bound to a Ready node and that get no status from its kubelet."""

from collections.abc import Iterator
from typing import NamedTuple

from gpustall.domain.nodes import Node
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store
from gpustall.domain.timer import Grace, GraceState, Timer

# Every new pod briefly has no kubelet status, and would appear overdue if the local clock is ahead of the cluster's.
_MIN_OBSERVATION_SECONDS = 5.0


def get_unacknowledged_pod_node(pod: Pod) -> str | None:
    is_waiting = pod.node and not pod.has_kubelet_status and pod.phase in ("Pending", "") and pod.deleted is None
    # A static pod runs whether or not its mirror in the API has a status.
    return pod.node if is_waiting and not (pod.owner and pod.owner.kind == "Node") else None


class StuckNode(NamedTuple):
    node: Node
    pods: list[Pod]
    # The earliest and the latest time at which one of `pods` began to wait.
    first_wait_start: float
    last_wait_start: float


def iter_stuck_nodes(pods: Store[Pod], nodes: Store[Node], grace: float, timer: Timer) -> Iterator[StuckNode]:
    first_round_time = timer.track_first_seen("start")
    for name, waiting_pods in pods.grouped(get_unacknowledged_pod_node).items():
        node = nodes.get("", name)
        if node is None or not node.ready:
            continue
        wait_starts = {}
        for key, pod in waiting_pods.items():
            bind_time, timer_key = pod.scheduled_at or pod.created, (key, pod.uid)
            has_appeared = timer.track_first_seen(timer_key) != first_round_time
            is_new = has_appeared and timer.track_duration(timer_key) < min(grace, _MIN_OBSERVATION_SECONDS)
            if bind_time is not None and not is_new:
                since = max(bind_time, node.ready_changed_at or bind_time)
                if timer.check(Grace(grace, since, can_clear=True)) is GraceState.ELAPSED:
                    wait_starts[key] = since
        if wait_starts:
            yield StuckNode(
                node, [waiting_pods[key] for key in wait_starts], min(wait_starts.values()), max(wait_starts.values())
            )
