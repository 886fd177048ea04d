"""Traces a wait through the admitted Workloads that cause it, to the broken nodes that keep their pods Pending."""

import functools
from collections.abc import Hashable

from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.broken_nodes import BrokenNodes, find_workload_broken_nodes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain, resolve_queues
from gpustall.collectors.kueue.pending_workloads import PendingWorkloadResolver
from gpustall.core.cache import Cache
from gpustall.domain.kueue_workloads import WORKLOADS, KueueWorkload, WorkloadPhase, get_reserving_queue
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.snapshot import Snapshot


class HolderDiagnoser:
    """Create one for each report."""

    def __init__(
        self, snapshot: Snapshot, resolver: PendingWorkloadResolver, cache: Cache[Hashable, BrokenNodes | None]
    ) -> None:
        workloads = snapshot.objects(WORKLOADS)
        self._holders_by_queue = workloads.grouped(get_reserving_queue) if workloads else {}
        self._nodes = snapshot.objects(NODES)
        self._resolver = resolver
        self._cache = cache
        self._get_route = functools.cache(functools.partial(resolve_queues, snapshot))
        self._find_cached_nodes = functools.cache(self._find_blocking_nodes)

    def attribute_to_broken_nodes(self, diagnosis: KueueDiagnosis, route: QueueChain) -> KueueDiagnosis:
        """Returns `diagnosis` with the broken nodes, if they block every Workload that it waits for."""
        if diagnosis.cause is causes.WAITING_FOR_PODS_READY:
            broken_nodes = self._find_cached_nodes(None, "")
        elif diagnosis.cause is causes.QUOTA_IN_USE and route.cluster and not route.cluster.cohort:
            # In a cohort, it may be waiting for the Workloads of other queues.
            broken_nodes = self._find_cached_nodes(route.cluster_name, diagnosis.resource)
        else:
            return diagnosis
        if broken_nodes is None:
            return diagnosis
        evidence = f"The Workloads that it waits for need the GPUs that are out of service on {broken_nodes.names}."
        return diagnosis._replace(evidence=(*diagnosis.evidence, evidence), depends_on=broken_nodes.references)

    def _find_blocking_nodes(self, queue: str | None, resource: str) -> BrokenNodes | None:
        """Returns the broken nodes of the holders of `resource` in `queue`, or None if any holder has none.

        If `queue` is None, the holders are the Workloads of all queues whose pods are not ready.
        """
        if queue is None:
            workloads = (workload for group in self._holders_by_queue.values() for workload in group.values())
            holders = [workload for workload in workloads if workload.status.pods_not_ready]
        else:
            workloads = (workload for workload in self._holders_by_queue.get(queue, {}).values())
            holders = [workload for workload in workloads if resource in dict(workload.status.requests)]
        if not holders or not all(map(self._has_unready_pods, holders)):
            return None
        nodes_by_name: dict[str, Node] = {}
        for holder in holders:
            if (broken_nodes := self._find_holder_nodes(holder)) is None:
                return None
            nodes_by_name |= {node.name: node for node in broken_nodes.nodes}
        return BrokenNodes([nodes_by_name[name] for name in sorted(nodes_by_name)])

    def _has_unready_pods(self, holder: KueueWorkload) -> bool:
        """Returns whether `holder` lacks ready pods. Those that already run on a cordoned node will still finish."""
        if holder.status.phase is not WorkloadPhase.ADMITTED:
            return False
        if (job := self._resolver.find_job(holder)) is None:
            return holder.status.pods_not_ready
        return not job.managed_by and job.ready_replicas < (job.desired_replicas or 0)

    def _find_holder_nodes(self, holder: KueueWorkload) -> BrokenNodes | None:
        status = holder.status
        route = self._get_route(holder.namespace, status.queue, status.cluster_queue)
        return self._cache.get(
            (status.cluster_queue, status.pod_sets),
            (route.flavors, self._nodes and self._nodes.revision),
            functools.partial(find_workload_broken_nodes, status, route, self._nodes),
        )
