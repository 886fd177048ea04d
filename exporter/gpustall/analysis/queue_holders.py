"""Finds the workloads that use a Volcano queue's capability."""

from collections.abc import Iterator

from gpustall.analysis.gang_members import get_gang_key
from gpustall.analysis.outlook import AGE_RESOLUTION_SECONDS, MAY_START, Holder
from gpustall.analysis.pod_lifetimes import PodLifetimes, classify_owner_kind
from gpustall.analysis.queues import QueueUsage, iter_queue_and_ancestors
from gpustall.domain.hpas import HPAS, get_scalable_target
from gpustall.domain.podgroups import POD_GROUPS, QUEUES, PodGroup, Queue
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot


def _get_active_queue(group: PodGroup) -> str | None:
    return None if group.phase in ("Pending", "Completed") else group.queue


class QueueHolders:
    """Call `start_round` in each report, before `get_usage`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # Changes when the holders can differ although their queue does not. It is a cache context.
        self.context: object = None
        self._now = 0.0
        self._usage: dict[str, tuple[Queue, QueueUsage]] = {}

    def start_round(self, now: float) -> None:
        hpas, pods = self._snapshot.objects(HPAS), self._snapshot.objects(PODS)
        targets = hpas and frozenset(hpas.grouped(get_scalable_target))
        if (context := (targets, pods is None, now // AGE_RESOLUTION_SECONDS)) != self.context:
            self.context, self._now, self._usage = context, now, {}

    def get_usage(self, queue: Queue) -> QueueUsage:
        """Returns the holders in `queue` and its descendants. Its status changes whenever they do."""
        if queue.name not in self._usage or self._usage[queue.name][0] is not queue:
            self._usage[queue.name] = queue, QueueUsage(list(self._iter_holders(queue)), self._now)
        return self._usage[queue.name][1]

    def _iter_holders(self, queue: Queue) -> Iterator[Holder]:
        snapshot, lifetimes = self._snapshot, PodLifetimes(self._snapshot)
        groups, pods, queues = snapshot.objects(POD_GROUPS), snapshot.objects(PODS), snapshot.objects(QUEUES)
        for name, queue_groups in groups.grouped(_get_active_queue).items() if groups else ():
            if queue not in iter_queue_and_ancestors(queues, name):
                continue
            for group in queue_groups.values():
                members = pods.grouped(get_gang_key).get(group.key, {}).values() if pods else ()
                is_partial = len(members) + group.succeeded < group.min_member
                for pod in members:
                    holder = lifetimes.build_holder(pod)
                    amounts = {**holder.amounts, "pods": 1000}
                    yield Holder(holder.name, amounts, MAY_START if is_partial else holder.lifetime)
                if (
                    group.owner
                    and group.phase == "Running"
                    and not (members or (pods and pods.covers(group.namespace)))
                ):
                    title = f"{group.owner.kind.lower()} {group.namespace}/{group.owner.name}"
                    yield Holder(title, group.min_resources, classify_owner_kind(group.owner.kind))
