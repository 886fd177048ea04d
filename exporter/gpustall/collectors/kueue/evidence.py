"""Evidence from other objects: which Workloads hold the quota, for how long, and until when."""

import functools
from collections.abc import Hashable, Iterable, Sequence

from gpustall.analysis.idle_holders import IdleHolder, IdleHolders, describe_idle_holders
from gpustall.analysis.outlook import Ending, Holder, format_holders
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis
from gpustall.collectors.kueue.ledger import QuotaLedger
from gpustall.core.cache import Cache
from gpustall.domain.kueue_workloads import KueueWorkload
from gpustall.domain.snapshot import Snapshot

# How old the ages in a text can be. Without this, every round would change every finding of a queue.
_AGE_INTERVAL_SECONDS = 60


class HolderEvidence:
    """Create one for each report."""

    def __init__(
        self, snapshot: Snapshot, ledger: QuotaLedger, cache: Cache[Hashable, tuple[str, ...]], now: float
    ) -> None:
        self._ledger, self._cache, self._now = ledger, cache, now
        self._idle_holders = snapshot.get_derived(IdleHolders).list_holders()

    def describe_holders(self, diagnosis: KueueDiagnosis) -> tuple[str, ...]:
        """Returns evidence that names the holders of the quota for which `diagnosis` waits."""
        key = diagnosis.holder_queues, diagnosis.flavors, diagnosis.resource
        inputs = self._ledger, self._idle_holders, self._now // _AGE_INTERVAL_SECONDS
        return self._cache.get(key, inputs, functools.partial(self._build_evidence, *key)) if key[0] else ()

    def _build_evidence(self, queues: Sequence[str], flavors: Sequence[str], resource: str) -> tuple[str, ...]:
        holders: list[Holder] = []
        workloads: list[KueueWorkload] = []
        for queue in queues:
            for reservation in self._ledger.reservations_by_queue.get(queue, ()):
                amounts = self._ledger.list_amounts(reservation)
                if total := sum(amount for flavor, name, amount in amounts if name == resource and flavor in flavors):
                    holders.append(reservation.holder._replace(amounts={resource: total}))
                    workloads.append(reservation.workload)
        if not holders:
            return ()
        scope = f"ClusterQueue {queues[0]}" if len(queues) == 1 else "the cohort"
        # Those that may never release it come first, however little they hold.
        persistent_holders = [holder for holder in holders if holder.lifetime.ending is not Ending.CAN_END]
        ending = [holder for holder in holders if holder.lifetime.ending is Ending.CAN_END]
        names = "; and by ".join(
            format_holders(group, resource, self._now) for group in (persistent_holders, ending) if group
        )
        return (
            f"In {scope}, {resource} is held by {names}.",
            *_describe_idle_quota_holders(self._idle_holders, workloads, resource),
        )


def _describe_idle_quota_holders(
    idle_holders: Sequence[IdleHolder], holders: Iterable[KueueWorkload], resource: str
) -> tuple[str, ...]:
    """Returns evidence about those of `idle_holders` that belong to one of `holders` and request `resource`."""
    owners = {(holder.namespace, holder.owner.kind, holder.owner.name) for holder in holders if holder.owner}
    return describe_idle_holders(
        holder
        for holder in idle_holders
        if resource in (pod := holder.pod).spec.requests
        if (pod.namespace, "Pod", pod.name) in owners
        or any((pod.namespace, owner.kind, owner.name) in owners for owner in (pod.owner, holder.workload) if owner)
    )
