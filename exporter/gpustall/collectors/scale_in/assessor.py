"""Caches an assessment of each workload that has deletion costs or a PodProbeMarker."""

from gpustall.collectors.scale_in.assessment import Assessment, assess_workload
from gpustall.collectors.scale_in.costs import list_cost_keys
from gpustall.collectors.scale_in.markers import MARKERS, Marker
from gpustall.collectors.scale_in.settings import ScaleInSettings
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.domain.ownership import get_owner_bucket, iter_owned_candidates
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.workloads import REPLICA_SETS, Workload, WorkloadResolver, infer_workload

# A namespace, and the workload that a pod's name and owner reference imply.
type WorkloadKey = tuple[str, Workload]


def _find_workload_key(pod: Pod) -> WorkloadKey | None:
    """Returns the key of the pod's workload, or None if the pod is terminating or finished."""
    if pod.deleted is not None or pod.is_finished:
        return None
    return pod.namespace, infer_workload(pod, pod.owner) if pod.owner else Workload()


def _find_bare_pod_key(pod: Pod) -> WorkloadKey | None:
    return None if pod.owner and pod.owner.name else _find_workload_key(pod)


def _find_costed_pod_key(pod: Pod) -> WorkloadKey | None:
    """Returns the workload key if `pod` has a deletion cost. Job pods are excluded, since a Job reads no cost."""
    if not list_cost_keys(pod) or (pod.owner and (pod.owner.group, pod.owner.kind) == ("batch", "Job")):
        return None
    return _find_workload_key(pod)


def _list_workload_pods(pods: Store[Pod], key: WorkloadKey) -> list[Pod]:
    namespace, workload = key
    if not workload.name:
        return list(pods.grouped(_find_bare_pod_key)[key].values())
    return [
        pod
        for pod in iter_owned_candidates(pods, namespace, workload.kind, workload.name)
        if _find_workload_key(pod) == key
    ]


def _get_namespace(marker: Marker) -> str:
    return marker.namespace


class Assessor:
    def __init__(
        self, snapshot: Snapshot, settings: ScaleInSettings, cache: Cache[WorkloadKey, Assessment | None]
    ) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._cache = cache
        self._has_assessed = False
        # Creating the indexes now builds them incrementally during the first list, not in one long step.
        snapshot.get_store(PODS).get_compact_index(get_owner_bucket)
        for key_function in (_find_bare_pod_key, _find_costed_pod_key):
            snapshot.get_store(PODS).grouped(key_function)
        snapshot.get_store(PODS).subscribe(self._on_pod_change)
        snapshot.get_store(MARKERS).subscribe(self._on_marker_change)

    def assess_workloads(self, pods: Store[Pod], now: float) -> Task[list[Assessment]]:
        markers, workloads = self._snapshot.objects(MARKERS), WorkloadResolver(self._snapshot, [REPLICA_SETS])
        markers_by_namespace = markers.grouped(_get_namespace) if markers else {}
        pods_by_workload = {
            key: costed_pods
            for key, costed_pods in pods.grouped(_find_costed_pod_key).items()
            if key[0] not in markers_by_namespace
        }
        if markers_by_namespace:
            pods_by_workload |= {
                key: active_pods
                for key, active_pods in pods.grouped(_find_workload_key).items()
                if key[0] in markers_by_namespace
            }
        self._has_assessed = bool(pods_by_workload)
        marker_lists = {
            namespace: list(namespace_markers.values()) for namespace, namespace_markers in markers_by_namespace.items()
        }

        def get_workload(key: WorkloadKey) -> Workload:
            return workloads.resolve(next(iter(pods_by_workload[key].values())))

        def compute_assessment(key: WorkloadKey) -> Assessment | None:
            members = (
                list(pods_by_workload[key].values())
                if key[0] in markers_by_namespace
                else _list_workload_pods(pods, key)
            )
            return assess_workload(get_workload(key), members, markers, self._settings, now)

        assessments = yield from self._cache.refresh(
            pods_by_workload,
            compute_assessment,
            inputs=lambda key: (get_workload(key), marker_lists.get(key[0])),
            valid_until=lambda assessment: assessment.valid_until if assessment else float("inf"),
            now=now,
        )
        return [assessment for assessment in assessments.values() if assessment]

    def _on_marker_change(self, old: Marker | None, new: Marker | None, initial: bool) -> None:
        # A marker can select any pod, so every workload is indexed. Without a marker, that index would waste memory.
        self._snapshot.get_store(PODS).grouped(_find_workload_key)

    def _on_pod_change(self, old: Pod | None, new: Pod | None, initial: bool) -> None:
        for pod in (old, new) if self._has_assessed else ():
            if pod is not None and (key := _find_workload_key(pod)):
                self._cache.invalidate(key)
