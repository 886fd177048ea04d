"""Selects the sources that `why` names under "Not checked": those that could change its answer."""

from typing import TYPE_CHECKING

from gpustall.collectors.registry import find_stage
from gpustall.core.sources import SourceState
from gpustall.doctor.forbidden_commands import lacks_permission
from gpustall.doctor.inventory import SLURM_JOB, SLURM_NODE, ObjectId
from gpustall.doctor.printer import is_core_source
from gpustall.doctor.relevance import could_matter, find_marker, list_used_markers
from gpustall.domain.findings import Outlook
from gpustall.domain.nodes import NODES
from gpustall.domain.stages import Stage
from gpustall.engine.health import SourceStatus
from gpustall.why.states import get_owning_job, list_pods
from gpustall.why.status import ObjectState

if TYPE_CHECKING:
    from gpustall.why.result import WhyResult

_STAGES_WITHOUT_PODS = frozenset({Stage.AUTOSCALER, Stage.CREATION, Stage.SCHEDULER})
_STAGES_ON_NODE = frozenset({Stage.ADMISSION, Stage.STARTUP, Stage.RUNTIME, Stage.DRIVER})


def list_relevant_sources(why_result: WhyResult) -> list[SourceStatus]:
    """Returns the sources that were read or that failed, and the idle or forbidden ones that could matter."""
    result, subject, query = why_result.doctor_result, why_result.subject, why_result.query
    sources = [source for source in result.diagnosis.sources if not source.is_idle or _may_add(source, why_result)]
    if subject is None:
        object_ids, stages = [], set(Stage)
    else:
        job = get_owning_job(subject, result.inventory)
        object_ids = [job, *result.inventory.list_ancestors(job), *result.inventory.list_descendants(job)]
        stages = _list_stages(job, why_result)
    used_markers = list_used_markers(result, object_ids) - (set() if Stage.SLURM in stages else {"slurm"})
    if is_for_slurm := query.is_for_slurm_job or query.has_explicit_kind(SLURM_NODE):
        used_markers.add("slurm")

    def is_relevant(source: SourceStatus) -> bool:
        resource, _, group = source.source.partition("/")[0].partition(".")
        if subject is None and is_for_slurm:
            return source.is_collector_specific and find_marker(source) == "slurm"
        # As in kubectl, job/NAME is not Volcano's Job.
        names_kind = query.matches_kind(resource.removesuffix("s"), group) and not source.is_collector_specific
        if subject is None and query.kind and names_kind and (query.group or resource != "jobs" or not group):
            return source.state is not SourceState.NOT_INSTALLED
        if subject is None and not is_core_source(source):
            # A name without a kind can be that of any kind that was not listed.
            return not query.kind and could_matter(source, used_markers)
        in_stage = is_core_source(source) or find_stage(source.collector) in (None, *stages)
        return in_stage and could_matter(source, used_markers)

    return [source for source in sources if not (source.is_idle or lacks_permission(source)) or is_relevant(source)]


def _may_add(source: SourceStatus, why_result: WhyResult) -> bool:
    """Returns whether the result is open enough for `source`, which is idle, to add to it."""
    subject, status = why_result.subject, why_result.status
    if subject and subject.kind in (SLURM_JOB, SLURM_NODE) and find_marker(source) != "slurm":
        # Slurm's nodes can be pods, which matters only for a node that is out of service.
        root = why_result.chains[0].root if why_result.chains else None
        is_node_fault = root and (root.node or any(name.startswith(SLURM_NODE) for name in root.objects))
        return bool(is_node_fault) and is_core_source(source) and status.state is not ObjectState.FAILED
    if why_result.chains and why_result.chains[0].root.cause.name != "unknown":
        return is_core_source(source)
    if status.state is ObjectState.UNKNOWN:
        return not why_result.doctor_result.has_failed_source
    return why_result.exit_code == 1 and status.outlook is not Outlook.DELIBERATE


def _list_stages(subject: ObjectId, why_result: WhyResult) -> set[Stage]:
    """Returns the stages at which `subject` can be held."""
    if subject.kind in (SLURM_JOB, SLURM_NODE) or subject.kind == "NodeSet":
        return set(Stage)
    if subject.kind == NODES.kind:
        return set(_STAGES_ON_NODE)
    pods = list_pods(subject, why_result.doctor_result.inventory)
    stages = set(_STAGES_ON_NODE) if any(pod.node for pod in pods) else set()
    if any(not pod.node for pod in pods):
        stages |= {Stage.AUTOSCALER, Stage.SCHEDULER, Stage.DRIVER}
    may_lack_pods = subject.kind != "Pod" and why_result.status.state is not ObjectState.FAILED
    is_gated = any(pod.spec.constraints.gates for pod in pods)
    if is_gated or (may_lack_pods and not (pods and why_result.chains)):
        stages |= _STAGES_WITHOUT_PODS
    return stages
