"""Decides which of the sources that were not read could change a result."""

from collections.abc import Collection, Iterable, Iterator

from gpustall.core.sources import SourceState
from gpustall.doctor.inventory import Inventory, ObjectId
from gpustall.doctor.result import DoctorResult
from gpustall.domain.nodes import Node
from gpustall.domain.pods import Pod
from gpustall.domain.workloads import Job
from gpustall.engine.health import SourceStatus

_VOLUMES, _DEVICES = "persistentvolumeclaim", "resourceclaim"
# The word that shows an optional feature in use, by the API group, the resource or the collector of a source.
_MARKERS = frozendict(
    {
        **dict.fromkeys(("keda.sh", "keda"), "keda"),
        **dict.fromkeys(("slinky.slurm.net", "slurm", "slurm_queue"), "slurm"),
        **dict.fromkeys(("scheduling.volcano.sh", "batch.volcano.sh", "volcano"), "volcano"),
        "scheduling.k8s.io": "podgroup",
        "karpenter.sh": "karpenter",
        "quota.openshift.io": "openshift",
        "kueue.x-k8s.io": "kueue",
        "apps.kruise.io": "kruise",
        **dict.fromkeys(("persistentvolumeclaims", "persistentvolumes", "storageclasses"), _VOLUMES),
        **dict.fromkeys(
            ("resourceclaims", "resourceclaimtemplates", "deviceclasses", "resourceslices", "devicetaintrules"),
            _DEVICES,
        ),
    }
)


def find_marker(source: SourceStatus) -> str | None:
    """Returns the marker of the optional feature that `source` belongs to, or None if every cluster can have it."""
    resource = source.source.partition("/")[0]
    return _MARKERS.get(source.collector if source.is_collector_specific else resource.partition(".")[2] or resource)


def list_used_markers(result: DoctorResult, object_ids: Iterable[ObjectId]) -> set[str]:
    """Returns the markers that `object_ids` show, and those of the sources of which some were read."""
    text = " ".join({word for object_id in object_ids for word in _iter_words(object_id, result.inventory)}).lower()
    read_markers = (
        find_marker(source)
        for source in result.diagnosis.sources
        # Built-in kinds are always served, and KEDA's probes are up without a scaler.
        if source.is_up and find_marker(source) not in (_VOLUMES, _DEVICES, "podgroup")
        if not source.is_collector_specific or source.collector != "keda"
    )
    return {marker for marker in _MARKERS.values() if marker in text} | set(filter(None, read_markers))


def could_matter(source: SourceStatus, used_markers: Collection[str]) -> bool:
    """Returns whether `source`, which was not read, may hold anything. A kind that is not installed has no objects."""
    marker = find_marker(source)
    return source.state is not SourceState.NOT_INSTALLED and (marker is None or marker in used_markers)


def list_relevant_sources(result: DoctorResult) -> list[SourceStatus]:
    """Returns the sources of `result`, without the idle ones of features of which its objects show no sign."""
    used_markers = list_used_markers(result, result.inventory.records)
    return [source for source in result.diagnosis.sources if not source.is_idle or could_matter(source, used_markers)]


def _iter_words(object_id: ObjectId, inventory: Inventory) -> Iterator[str]:
    yield from (object_id.kind, object_id.group, object_id.namespace)
    record = inventory.get_record(object_id)
    if isinstance(record, Pod):
        constraints = record.spec.constraints
        yield from (record.spec.scheduler, *constraints.gates, *record.labels, *record.annotations)
        yield record.labels.get("app.kubernetes.io/name", "")
        yield _VOLUMES if constraints.volume_claims else ""
        yield _DEVICES if constraints.resource_claims else ""
        yield "podgroup" if constraints.gang else ""
    elif isinstance(record, Node):
        yield from record.labels
    elif isinstance(record, Job) and record.is_suspended:
        yield "kueue"
    elif object_id.name.startswith("keda-hpa-"):
        yield "keda"
