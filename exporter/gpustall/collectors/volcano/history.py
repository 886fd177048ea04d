"""State that is updated incrementally as pods and PodGroups change."""

from collections import defaultdict

from gpustall.collectors.volcano.gang import get_rejected_gang_key
from gpustall.collectors.volcano.logs.state import insert_bounded
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.podgroups import POD_GROUPS, QUEUES, PodGroup, Queue
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import Amounts
from gpustall.domain.snapshot import Snapshot

_MAX_REJECTED_GANGS = 10_000
_MAX_NODES = 20


class GangHistory:
    def __init__(self, snapshot: Snapshot, retention_seconds: float) -> None:
        # When the scheduler last moved a PodGroup to another phase.
        self.last_progress_time: float | None = None
        # When capacity was last freed, added or reserved, after which a waiting group needs a cycle to be enqueued.
        self.last_capacity_change_time: float | None = None
        # The requests of all pods that have a node.
        self.in_use: defaultdict[str, int] = defaultdict(int)
        self._clock = snapshot.clock
        self._retention_seconds = retention_seconds
        # A controller may delete a rejected pod within a second. Both levels are in the order of their last change.
        self._rejections: dict[ObjectKey, dict[str, float]] = {}
        snapshot.get_store(PODS).subscribe(self._on_pod_change)
        snapshot.get_store(POD_GROUPS).subscribe(self._on_group_change)
        snapshot.get_store(NODES).subscribe(self._on_node_change)
        snapshot.get_store(QUEUES).subscribe(self._on_queue_change)

    def get_recent_rejections(self, now: float) -> dict[ObjectKey, frozenset[str]]:
        """Returns the nodes that rejected each gang's pods within the retention period before `now`."""
        nodes_by_gang, cutoff_time = {}, now - self._retention_seconds
        for gang, nodes in reversed(self._rejections.items()):
            if not (recent := frozenset(node for node, timestamp in nodes.items() if timestamp >= cutoff_time)):
                break
            nodes_by_gang[gang] = recent
        return nodes_by_gang

    def _on_pod_change(self, old: Pod | None, new: Pod | None, initial: bool) -> None:
        if old is not None:
            self._count_requests(old, -1)
        if new is not None:
            self._count_requests(new, 1)
        if old is not None and old.node and not old.is_finished and (new is None or new.is_finished or not new.node):
            self._record_capacity_change()
        if initial or new is None or not (gang := get_rejected_gang_key(new)):
            return
        if old is None or old.uid != new.uid or not get_rejected_gang_key(old):
            nodes, now = self._rejections.get(gang, {}), self._clock.get_wall_time()
            insert_bounded(nodes, new.node, now, _MAX_NODES)
            insert_bounded(self._rejections, gang, nodes, _MAX_REJECTED_GANGS)
            while (
                max(self._rejections[oldest := next(iter(self._rejections))].values()) < now - self._retention_seconds
            ):
                del self._rejections[oldest]

    def _count_requests(self, pod: Pod, sign: int) -> None:
        if pod.node and not pod.is_finished:
            in_use = self.in_use
            in_use["pods"] += sign * 1000
            for resource, amount in pod.spec.requests.items():
                in_use[resource] += sign * amount

    def _on_group_change(self, old: PodGroup | None, new: PodGroup | None, initial: bool) -> None:
        # Only the scheduler moves a group to these phases.
        if old and new and old.uid == new.uid and old.phase != new.phase and new.phase in ("Inqueue", "Running"):
            self.last_progress_time = self._clock.get_wall_time()
        if old and _is_enqueued(old) != _is_enqueued(new):
            self._record_capacity_change()

    def _on_node_change(self, old: Node | None, new: Node | None, initial: bool) -> None:
        if not initial and new and (old is None or _get_node_capacity(old) != _get_node_capacity(new)):
            self._record_capacity_change()

    def _on_queue_change(self, old: Queue | None, new: Queue | None, initial: bool) -> None:
        if not initial:
            self._record_capacity_change()

    def _record_capacity_change(self) -> None:
        self.last_capacity_change_time = self._clock.get_wall_time()


def _is_enqueued(group: PodGroup | None) -> bool:
    return group is not None and group.phase == "Inqueue"


def _get_node_capacity(node: Node) -> Amounts | None:
    return node.allocatable if node.ready and not node.is_cordoned else None
