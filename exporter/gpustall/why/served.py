"""Builds the result of `why` from a running exporter's stores and its latest diagnosis. It does no I/O."""

import copy
from collections.abc import Iterator

from gpustall.core.sources import SourceState
from gpustall.core.text import format_duration, sanitize_text
from gpustall.doctor.inventory import SLURM_JOB, SLURM_NODE
from gpustall.doctor.printer import is_core_source
from gpustall.doctor.result import DoctorResult
from gpustall.domain.slurm_gpus import SLURM_COLLECTOR
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.runner import Monitor
from gpustall.why.indexed_inventory import MAX_RELATED_OBJECTS, IndexedInventory, TooManyObjectsError
from gpustall.why.query import ObjectQuery
from gpustall.why.readers import WORKLOAD_KINDS
from gpustall.why.result import WhyResult, build_why_result
from gpustall.why.status import ObjectState, ObjectStatus


def build_served_result(monitor: Monitor, diagnosis: Diagnosis, query: ObjectQuery) -> WhyResult:
    """Call it within `Monitor.freeze_snapshot`."""
    sources = monitor.snapshot.list_sources(monitor.kinds)
    has_kubernetes = any(source.state is not SourceState.NOT_CONFIGURED for source in sources)
    # A kind that no enabled collector watches counts as not listed, so its objects are never said not to exist.
    kinds = list(dict.fromkeys([*monitor.kinds, *WORKLOAD_KINDS])) if has_kubernetes else []
    inventory = IndexedInventory(monitor.snapshot, kinds)
    result = DoctorResult(diagnosis, "the exporter's latest diagnosis", inventory, "", monitor.kubectl_target)
    try:
        why_result = build_why_result(query, result)
    except TooManyObjectsError:
        reason = f"It has more than {MAX_RELATED_OBJECTS:,} objects. Name one of its pods, or run `gpustall why`."
        return WhyResult(query, result, ObjectStatus(ObjectState.UNKNOWN, reason))
    return copy.replace(why_result, warnings=[*map(sanitize_text, _iter_warnings(why_result)), *why_result.warnings])


def _iter_warnings(why_result: WhyResult) -> Iterator[str]:
    """Yields what the exporter does not know of the subject, and a single run would."""
    inventory, diagnosis = why_result.doctor_result.inventory, why_result.doctor_result.diagnosis
    if (subject := why_result.subject) is None:
        return
    is_slurm = subject.kind in (SLURM_JOB, SLURM_NODE)
    kinds = [kind for kind in inventory.kinds if (kind.kind, kind.group) == (subject.kind, subject.group)]
    if not (kinds or is_slurm):
        yield f"The exporter does not watch the kind {subject.kind}, so this is the state of the objects that it owns."
    own_sources = {source.name for source in inventory.snapshot.list_sources(kinds)}
    stale_sources = [
        (source.last_success, source.title)
        for source in diagnosis.sources
        if source.is_usable and not source.is_up and source.last_success is not None
        if (source.collector == SLURM_COLLECTOR if is_slurm else is_core_source(source) or source.source in own_sources)
    ]
    if stale_sources:
        last_success, title = min(stale_sources)
        age = format_duration(diagnosis.time - last_success)
        yield f"This may be up to {age} out of date, because the source {title} cannot be read."
