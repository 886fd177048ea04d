"""A pending Workload's position in its ClusterQueue."""

import bisect
import functools

from gpustall.collectors.kueue.diagnosis_types import find_record, resolve_queues
from gpustall.collectors.kueue.ledger import has_all_workloads
from gpustall.domain.kueue_workloads import (
    WORKLOADS,
    KueueWorkload,
    WorkloadPhase,
    WorkloadStatus,
    get_unadmitted_batch_key,
)
from gpustall.domain.snapshot import Snapshot

type _SortKey = tuple[int, float, str]


def _get_sort_key(workload: KueueWorkload) -> _SortKey:
    """Returns the key by which Kueue orders a queue: the negated priority, the queue-order timestamp and the UID."""
    return *workload.order, workload.uid


def _is_in_queue(status: WorkloadStatus) -> bool:
    return status.phase is WorkloadPhase.WAITING and not (status.is_requeue_pending or status.lacks_pods)


class QueuePositions:
    """It sorts the queues when it is first asked. Create another when the Workloads or the queues change."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._get_route = functools.cache(functools.partial(resolve_queues, snapshot))
        self._pending_counts: dict[str, int] = {}

    def describe_position(self, namespace: str, name: str, subject: str) -> tuple[str, ...]:
        """Returns a sentence about `subject` with the position of the Workload `name`, or none if that is unknown."""
        workload = find_record(self._snapshot, WORKLOADS, namespace, name)
        if workload is None or not _is_in_queue(workload.status):
            return ()
        queue = self._get_route(namespace, workload.status.queue).cluster
        if queue is None or queue.is_ordered_by_usage or not (keys := self._keys_by_queue.get(queue.name)):
            return ()
        if not has_all_workloads(self._snapshot) and queue.pending_count > self._pending_counts[queue.name]:
            return ()
        if len(keys) == 1:
            return (f"{subject} is the only Workload that waits in ClusterQueue {queue.name}.",)
        position = bisect.bisect_left(keys, _get_sort_key(workload)) + 1
        text = (
            f"{subject} is number {position:,} of {len(keys):,} in ClusterQueue {queue.name}, by priority and then age."
        )
        return (text if queue.is_strict_fifo else f"{text} Any Workload that fits can start out of turn.",)

    @functools.cached_property
    def _keys_by_queue(self) -> dict[str, list[_SortKey]]:
        workloads = self._snapshot.objects(WORKLOADS)
        keys_by_queue: dict[str, list[_SortKey]] = {}
        for (namespace, status), group in workloads.grouped(get_unadmitted_batch_key).items() if workloads else ():
            route = self._get_route(namespace, status.queue)
            if status.phase is WorkloadPhase.WAITING and route.local and not route.local.stop_policy:
                self._pending_counts[route.cluster_name] = self._pending_counts.get(route.cluster_name, 0) + len(group)
                if _is_in_queue(status):
                    keys_by_queue.setdefault(route.cluster_name, []).extend(map(_get_sort_key, group.values()))
        return {queue: sorted(keys) for queue, keys in keys_by_queue.items()}
