"""Finds the object that a query names, or explains why there is none."""

from collections.abc import Iterator
from typing import Any

from gpustall.collectors.slurm_queue import slots
from gpustall.core.text import format_list
from gpustall.doctor.inventory import MAX_SUGGESTIONS, SLURM_JOB, SLURM_NODE, Inventory, ObjectId, suggest_names
from gpustall.doctor.printer import is_core_source
from gpustall.doctor.result import DoctorResult
from gpustall.domain.custom_objects import CustomObject
from gpustall.domain.slurm_cluster import JOB_STATES, NODE_STATES
from gpustall.domain.slurm_gpus import SLURM_COLLECTOR
from gpustall.domain.snapshot import Slot
from gpustall.domain.workloads import CONTROLLER_KINDS
from gpustall.why.query import ObjectQuery
from gpustall.why.states import list_slurm_records
from gpustall.why.status import ObjectState, ObjectStatus

# A bare name matches these kinds and owners of pods in preference to queues and autoscalers' objects.
_MAIN_KINDS = frozenset(
    {*(kind.kind for kind in CONTROLLER_KINDS), "Pod", "Node", "NodeSet", "ScaledObject", "ScaledJob", SLURM_JOB}
)


def list_matches(query: ObjectQuery, inventory: Inventory) -> list[ObjectId]:
    """Returns the objects that match `query`. With more than one, the name is ambiguous."""
    matches = [
        object_id
        for object_id in inventory.list_named_objects(query.name, query.namespace)
        if query.matches_kind(object_id.kind, object_id.group)
    ]
    matches += _iter_slurm_matches(query, inventory)
    if not (inventory.from_files or inventory.snapshot.is_continuous):
        # If the context sets no namespace, kubectl uses this one.
        matches = [object_id for object_id in matches if object_id.namespace in ("", "default")] or matches
    if query.kind:
        # As in kubectl, job/x means the built-in Job if its namespace has one.
        built_in_namespaces = {object_id.namespace for object_id in matches if "." not in object_id.group}
        return sorted(
            object_id
            for object_id in matches
            if "." not in object_id.group or object_id.namespace not in built_in_namespaces
        )
    matches = [
        object_id for object_id in matches if object_id.kind in _MAIN_KINDS or inventory.list_children(object_id)
    ] or matches
    # An owner's result includes its descendants.
    return sorted(object_id for object_id in matches if not set(inventory.list_ancestors(object_id)) & set(matches))


def list_suggestions(query: ObjectQuery, inventory: Inventory) -> list[ObjectId]:
    """Returns objects with the same name in another namespace or of another kind, and then similar names."""
    candidates = list(_iter_suggestion_candidates(query, inventory))
    suggestions = sorted(object_id for object_id in candidates if object_id.name == query.name)
    same_kind = [object_id for object_id in candidates if query.matches_kind(object_id.kind, object_id.group)]
    owners = [object_id for object_id in same_kind if not inventory.list_ancestors(object_id)]
    in_namespace = [object_id for object_id in same_kind if object_id.namespace in ("", query.namespace)]
    for pool in ([] if query.kind else owners, in_namespace if query.namespace else [], same_kind):
        if names := suggest_names(query.name, (object_id.name for object_id in pool)):
            suggestions += sorted(
                (object_id for object_id in pool if object_id.name in names),
                key=lambda object_id: (names.index(object_id.name), object_id),
            )
            break
    return list(dict.fromkeys(suggestions))[:MAX_SUGGESTIONS]


def diagnose_absence(query: ObjectQuery, result: DoctorResult) -> ObjectStatus:
    """Returns NOT_FOUND if every kind that `query` could match was listed, and otherwise UNKNOWN."""
    inventory = result.inventory
    may_be_slurm_node = inventory.snapshot.is_continuous and not query.kind
    if (
        query.is_for_slurm_job
        or query.has_explicit_kind(SLURM_NODE)
        or (may_be_slurm_node and (not inventory.kinds or _has_failing_slurm_source(result, slots.NODES)))
    ):
        return _diagnose_slurm_absence(query, result)
    kinds = [kind for kind in inventory.kinds if query.matches_kind(kind.kind, kind.group)]
    if not query.kind:
        kinds = [kind for kind in kinds if kind.kind in _MAIN_KINDS]
    unlisted = [kind for kind in kinds if not inventory.has_listed(kind, query.namespace)]
    if inventory.from_files:
        if any(source.is_failing for source in result.diagnosis.sources if source.collector == "files"):
            return ObjectStatus(ObjectState.UNKNOWN, "It was not found, but some of the files could not be read.")
        if query.kind and kinds and unlisted == kinds and not _has_kind(query, inventory):
            return ObjectStatus(ObjectState.UNKNOWN, f"The files have no {kinds[0].name}.")
        return ObjectStatus(ObjectState.NOT_FOUND, "It is not in the files.")
    if not inventory.kinds:
        if inventory.snapshot.is_continuous:
            return ObjectStatus(ObjectState.UNKNOWN, "The exporter does not read Kubernetes.")
        return ObjectStatus(ObjectState.UNKNOWN, "Kubernetes was not read. Pass --kubeconfig.")
    if result.has_read_nothing:
        reason = next(
            (source.detail for source in result.diagnosis.sources if source.is_failing and is_core_source(source)), ""
        )
        return _build_unavailable_status(f"Nothing could be read: {reason}." if reason else "Nothing could be read.")
    watched_namespaces = inventory.snapshot.namespaces if inventory.snapshot.is_continuous else ()
    if unlisted and watched_namespaces and query.namespace not in watched_namespaces:
        names = format_list(watched_namespaces)
        return ObjectStatus(ObjectState.UNKNOWN, f"It was not found, but the exporter watches only {names}.")
    if unlisted:
        names = ", ".join(kind.name for kind in unlisted[:4]) + (" and other kinds" if unlisted[4:] else "")
        return _build_unavailable_status(f"It was not found, but {names} could not be listed.")
    if query.kind and not kinds:
        if inventory.snapshot.is_continuous:
            reason = f"The exporter does not watch the kind {query.kind}, and has no object that this one owns."
            return ObjectStatus(ObjectState.UNKNOWN, reason)
        if any(source.is_failing for source in result.diagnosis.sources if source.source == "discovery"):
            return ObjectStatus(ObjectState.UNKNOWN, f"The kind {query.kind} could not be looked up.")
        return ObjectStatus(ObjectState.NOT_FOUND, f"The cluster has no workload kind named {query.kind}.")
    return ObjectStatus(ObjectState.NOT_FOUND, "")


def _build_unavailable_status(reason: str) -> ObjectStatus:
    return ObjectStatus(ObjectState.UNKNOWN, reason, is_source_unavailable=True)


def _has_failing_slurm_source(result: DoctorResult, route: slots.Route) -> bool:
    sources, name = result.diagnosis.sources, route.source_name
    return any(source.is_failing for source in sources if (source.collector, source.source) == (SLURM_COLLECTOR, name))


def _has_kind(query: ObjectQuery, inventory: Inventory) -> bool:
    return any(
        isinstance(record, CustomObject) and query.matches_kind(object_id.kind, object_id.group)
        for object_id, record in inventory.records.items()
    )


def _diagnose_slurm_absence(query: ObjectQuery, result: DoctorResult) -> ObjectStatus:
    is_job, snapshot = query.is_for_slurm_job, result.inventory.snapshot
    slot: Slot[Any] = JOB_STATES if is_job else NODE_STATES
    if snapshot.is_continuous:
        noun, sources = "jobs" if is_job else "nodes", snapshot.list_dependency_sources([slot])
        if not (sources or _has_failing_slurm_source(result, slots.JOBS if is_job else slots.NODES)):
            return ObjectStatus(ObjectState.UNKNOWN, f"The exporter reads Slurm's {noun} only with --slurm.rest-url.")
        if not any(source.up for source in sources):
            return _build_unavailable_status(f"It was not found, but Slurm's {noun} cannot be read.")
    if snapshot.get(slot) is None:
        command = "squeue" if is_job else "sinfo"
        hint = f"Pass --slurm.rest-url, or a file with the output of `{command} --all --json`."
        return ObjectStatus(ObjectState.UNKNOWN, f"Slurm's {'jobs' if is_job else 'nodes'} were not read. {hint}")
    retention_hint = "Slurm lists a job for only a few minutes after it ends. For older jobs, use sacct."
    return ObjectStatus(ObjectState.NOT_FOUND, retention_hint if is_job else "")


def _iter_slurm_matches(query: ObjectQuery, inventory: Inventory) -> Iterator[ObjectId]:
    if query.is_for_slurm_job and list_slurm_records(inventory.snapshot.get(JOB_STATES) or {}, query.name):
        yield ObjectId(SLURM_JOB, "", "", query.name)
    if query.matches_kind(SLURM_NODE) and query.name in (inventory.snapshot.get(NODE_STATES) or ()):
        yield ObjectId(SLURM_NODE, "", "", query.name)


def _iter_suggestion_candidates(query: ObjectQuery, inventory: Inventory) -> Iterator[ObjectId]:
    is_job = query.has_explicit_kind(SLURM_JOB)
    if is_job or ObjectQuery(query.name).is_for_slurm_job:
        job_ids = inventory.shortlist_names(query.name, inventory.snapshot.get(JOB_STATES) or ())
        yield from (ObjectId(SLURM_JOB, "", "", job_id) for job_id in job_ids)
    if not is_job:
        yield from inventory.list_suggestion_candidates(query.name, query.namespace)
        node_names = inventory.shortlist_names(query.name, inventory.snapshot.get(NODE_STATES) or ())
        yield from (ObjectId(SLURM_NODE, "", "", name) for name in node_names)
