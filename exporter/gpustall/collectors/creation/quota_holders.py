"""Finds the workloads that use a quota, and whether enough of them can end."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gpustall.analysis.outlook import (
    AGE_RESOLUTION_SECONDS,
    Ending,
    Holder,
    Prediction,
    format_holders,
    predict_outlook,
    rank_outlook,
)
from gpustall.analysis.pod_lifetimes import RUNS_TO_COMPLETION, PodLifetimes
from gpustall.collectors.creation.creation_errors import QuotaOverrun
from gpustall.collectors.creation.missing_replicas import ReplicaDeficit
from gpustall.collectors.creation.quotas import Quota, get_base_resource
from gpustall.core.cache import Cache
from gpustall.domain.findings import Outlook
from gpustall.domain.hpas import HPAS, get_scalable_target
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import Amounts
from gpustall.domain.snapshot import Snapshot

_ONE_POD = 1000
_SERVICE_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet")


class QuotaOutlook(NamedTuple):
    outlook: Outlook
    evidence: tuple[str, ...] = ()


def get_min_usage(quota_resource: str, requests: Amounts) -> int:
    """Returns the minimum quota usage of a pod with `requests`. A limit is never below its request."""
    return _ONE_POD if quota_resource in ("pods", "count/pods") else requests.get(get_base_resource(quota_resource), 0)


class QuotaHolders:
    """Create one for each report. `cache` is the collector's."""

    def __init__(self, snapshot: Snapshot, cache: Cache[Hashable, list[Holder]], now: float) -> None:
        self._snapshot, self._cache, self._now = snapshot, cache, now
        self._outlooks: dict[Hashable, QuotaOutlook] = {}

    def predict(self, deficit: ReplicaDeficit, quota: Quota | None, overruns: Sequence[QuotaOverrun]) -> QuotaOutlook:
        """Returns whether the missing pods of `deficit` fit once other workloads have released `overruns`."""
        # A service needs all of its replicas at once.
        is_service = deficit.owner.kind in _SERVICE_KINDS
        own_name = f"{deficit.workload.type} {deficit.namespace}/{deficit.workload.name}" if is_service else ""
        pod_count = deficit.missing_replicas if is_service else 1
        key = deficit.namespace, quota and quota.key, own_name, pod_count, *overruns
        if key not in self._outlooks:
            holders = self._list_holders(deficit.namespace, quota, overruns)
            self._outlooks[key] = self._predict(holders, quota, overruns, own_name, pod_count)
        return self._outlooks[key]

    def _predict(
        self,
        holders: list[Holder],
        quota: Quota | None,
        overruns: Sequence[QuotaOverrun],
        own_name: str,
        pod_count: int,
    ) -> QuotaOutlook:
        # A rollout stops its old pods as the new ones become ready, so they need quota one at a time.
        is_rollout = any(holder.name == own_name and holder.lifetime.ending is not Ending.NEVER for holder in holders)
        counted = [
            holder._replace(lifetime=RUNS_TO_COMPLETION) if is_rollout and holder.name == own_name else holder
            for holder in holders
        ]
        predictions = [
            _predict_overrun(overrun, counted, quota, 1 if is_rollout else pod_count) for overrun in overruns
        ]
        outlook, resource, _ = min(predictions, key=lambda prediction: rank_outlook(prediction.outlook))
        base_resource = get_base_resource(resource)
        visible_holders = [holder._replace(amounts={base_resource: holder.amounts[resource]}) for holder in holders]
        text = format_holders(visible_holders, base_resource, self._now)
        return QuotaOutlook(outlook, (f"In the namespace, {base_resource} is held by {text}.",) if text else ())

    def _list_holders(self, namespace: str, quota: Quota | None, overruns: Sequence[QuotaOverrun]) -> list[Holder]:
        """Returns a holder for each pod template of each controller, with its amounts by quota resource."""
        pods, hpas = self._snapshot.objects(PODS), self._snapshot.objects(HPAS)
        if pods is None or not pods.covers(namespace):
            return []
        resources = tuple(overrun.resource for overrun in overruns)

        def build_holders() -> list[Holder]:
            lifetimes = PodLifetimes(self._snapshot)
            oldest_pods: dict[Hashable, Pod] = {}
            counts: Counter[Hashable] = Counter()
            for pod in pods.iter_namespace(namespace):
                if not pod.is_finished:
                    counts[key := (pod.owner or pod.name, pod.spec.digest, pod.deleted is None)] += 1
                    if key not in oldest_pods or (pod.created or 0) < (oldest_pods[key].created or 0):
                        oldest_pods[key] = pod
            return [
                lifetimes.build_holder(pod)._replace(
                    amounts={name: counts[key] * get_min_usage(name, pod.spec.requests) for name in resources}
                )
                for key, pod in oldest_pods.items()
            ]

        # A quota's status changes with every pod that it counts, so it stands for the pods.
        scalable_targets = hpas and set(hpas.grouped(get_scalable_target))
        inputs = quota or pods.revision, scalable_targets, self._now // AGE_RESOLUTION_SECONDS
        return self._cache.get((namespace, quota and quota.key, resources), inputs, build_holders)


def _predict_overrun(overrun: QuotaOverrun, holders: list[Holder], quota: Quota | None, pod_count: int) -> Prediction:
    resource = overrun.resource
    holders = [holder for holder in holders if holder.amounts[resource]]
    endings, visible = {holder.lifetime.ending for holder in holders}, sum(h.amounts[resource] for h in holders)
    is_inexact = resource.startswith("limits.") or visible > overrun.used
    if len(endings) == 1 and is_inexact:
        # Limits and scopes are not read, but they do not matter if all holders have the same ending.
        holders = [holders[0]._replace(amounts={resource: overrun.used})]
    requests, limits = {resource: overrun.requested * pod_count}, {resource: overrun.hard}
    prediction = predict_outlook(requests, limits, holders, {resource: overrun.used})
    is_uncertain = len(endings) > 1 and (visible > overrun.used or (quota is not None and quota.is_scoped))
    outlook = Outlook.UNKNOWN if is_uncertain and prediction.outlook is Outlook.STUCK else prediction.outlook
    return Prediction(outlook, resource)
