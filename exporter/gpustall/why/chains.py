"""Selects the findings that concern an object, and follows each to its root cause."""

import itertools
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from gpustall.analysis.gang_members import get_pod_group_name
from gpustall.collectors.activity import causes as activity_causes
from gpustall.collectors.failure.problems import GROUP_SUBJECT
from gpustall.collectors.keda.causes import NOT_BLOCKING
from gpustall.collectors.keda.scalers import Scaler
from gpustall.collectors.registry import find_stage
from gpustall.collectors.slurm_queue.explanation import narrow_job_findings
from gpustall.core.cooperative import run_sync
from gpustall.doctor.inventory import SLURM_JOB, Inventory, ObjectId
from gpustall.domain.findings import Finding, Outlook, list_ancestors
from gpustall.domain.links import needs_action
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.slurm_cluster import JOB_STATES, format_job_reference
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.engine.filters import FindingSearch
from gpustall.why.states import find_not_ready_node, get_owning_job, list_pods, list_slurm_records
from gpustall.why.status import ObjectState

_WORST_FIRST = (Outlook.STUCK, Outlook.DELIBERATE, Outlook.UNKNOWN, Outlook.QUEUED)


class Chain(NamedTuple):
    # From the object's symptom to the root cause.
    findings: Sequence[Finding]
    # Of the findings that name the object and give the worst outlook, the nearest to the root.
    nearest: Finding

    @property
    def root(self) -> Finding:
        return self.findings[-1]

    @property
    def outlook(self) -> Outlook:
        """The root cause's outlook if it is stuck or queued, since an unschedulable pod starts after a scale-up."""
        root_outlook, nearest = self.root.effective_outlook, self.nearest
        # A pod that would fit on a broken node can also get a busy one.
        if nearest.cause.collector == "scheduling" and nearest.blames and nearest.outlook is Outlook.QUEUED:
            return Outlook.QUEUED
        return root_outlook if root_outlook in (Outlook.STUCK, Outlook.QUEUED) else self.nearest.effective_outlook


def build_chains(
    subject: ObjectId, state: ObjectState, inventory: Inventory, findings: Sequence[Finding]
) -> tuple[list[Chain], list[Finding]]:
    """Returns the chains that block `subject`, worst first, and the other findings that name it."""
    record, top_object = inventory.get_record(subject), get_owning_job(subject, inventory)
    pods = list_pods(top_object, inventory)
    related_references = {
        object_id.reference for object_id in (top_object, *inventory.list_descendants(top_object))
    } | set(map(PODS.reference, pods))
    if subject.kind == SLURM_JOB:
        jobs = list_slurm_records(inventory.snapshot.get(JOB_STATES) or {}, subject.name)
        related_references = {format_job_reference(job.job_id) for job in jobs}
        findings = narrow_job_findings(findings, {job.job_id for job in jobs}, subject.name, inventory.snapshot)
    blocking_references = {subject.reference} if state is ObjectState.DONE else set(related_references)
    if not state.is_healthy:
        blocking_references |= _list_admission_groups(subject, pods, inventory)
    if isinstance(record, Scaler):
        target = ObjectId(record.workload.kind, record.workload.group, subject.namespace, record.workload.name)
        related_references |= {object_id.reference for object_id in (target, *inventory.list_descendants(target))}
    references = frozenset(related_references | blocking_references)
    search = inventory.snapshot.get_derived(_create_search)
    related = run_sync(
        search.list_matches((subject, references), lambda item: _is_related(item, subject, references), findings)
    )
    blocking = [
        finding for finding in related if _is_blocking(finding) and _is_related(finding, subject, blocking_references)
    ]
    if subject.kind != NODES.kind:
        blocking = _drop_past_failures(blocking, state)
    if state.is_healthy:
        current_pods = {PODS.reference(pod) for pod in pods if not pod.is_finished and pod.deleted is None}
        replaced_pods = set(map(PODS.reference, pods)) - current_pods
        # Replaced pods do not block the workload, although their finding names it.
        blocking = [
            finding
            for finding in blocking
            if replaced_pods.isdisjoint(finding.objects) or _is_related(finding, subject, current_pods)
        ]
    elif not blocking and (nodes := [node for pod in pods if (node := find_not_ready_node(pod, inventory))]):
        not_ready_nodes = set(map(NODES.reference, nodes))
        blocking = [finding for finding in findings if finding.objects and finding.objects[0] in not_ready_nodes]

    by_id = {finding.id: finding for finding in findings} if blocking else {}
    blocking_ids = {finding.id for finding in blocking}
    chains: dict[str, Chain] = {}
    candidates = (_build_chain([finding, *list_ancestors(finding, by_id)], blocking_ids) for finding in blocking)
    # Keeps one chain for each root cause: the longest of those with the worst outlook.
    for chain in sorted(candidates, key=lambda chain: (_WORST_FIRST.index(chain.outlook), -len(chain.findings))):
        chains.setdefault(chain.root.id, chain)

    chained_ids = blocking_ids | {finding.id for chain in chains.values() for finding in chain.findings}
    other_findings = [
        finding
        for finding in related
        if finding.id not in chained_ids and _is_related(finding, subject, related_references)
    ]
    rank = {root_id: index for index, root_id in enumerate(filter(chains.__contains__, by_id))}
    ranked_chains = sorted(chains.values(), key=lambda chain: (_WORST_FIRST.index(chain.outlook), rank[chain.root.id]))
    return ranked_chains, other_findings


def _is_blocking(finding: Finding) -> bool:
    """Returns whether `finding` blocks work now, rather than warning of a future problem."""
    return (
        finding.cause not in (*NOT_BLOCKING, *activity_causes.NOT_BLOCKING)
        and find_stage(finding.cause.collector) is not Stage.SCALE_IN
    )


def is_past_failure(finding: Finding) -> bool:
    """Returns whether `finding` is about a failure that has happened, as opposed to work that keeps failing."""
    return finding.cause.collector == "failure" and (finding.is_terminal or not needs_action(finding))


def _drop_past_failures(findings: list[Finding], state: ObjectState) -> list[Finding]:
    """Returns `findings` without the ordinary failures that are not why the object is in `state` now."""
    failures = [finding for finding in findings if is_past_failure(finding)]
    if state is ObjectState.FAILED:
        # `why` explains a member of a group itself.
        past_ids = {finding.id for finding in failures if finding.subject == GROUP_SUBJECT}
    elif state.is_healthy:
        # Work that is preempted often still makes progress in between.
        past_ids = {
            finding.id
            for finding in findings
            if finding.cause.collector == "failure"
            if is_past_failure(finding) or finding.effective_outlook is not Outlook.STUCK
        }
    elif len(failures) < len(findings):
        past_ids = {finding.id for finding in failures}
    else:
        past_ids = {finding.id for finding in failures if finding.is_terminal or finding.subject == GROUP_SUBJECT}
    return [finding for finding in findings if finding.id not in past_ids]


def _create_search(snapshot: Snapshot) -> FindingSearch:
    return FindingSearch()


def _is_related(finding: Finding, subject: ObjectId, references: AbstractSet[str]) -> bool:
    if not references.isdisjoint(finding.objects) or (finding.node == subject.name and subject.kind == NODES.kind):
        return True
    pods = (*finding.idle_pods, *finding.waiting_pods)
    # These are the other members of a stuck pod's gang.
    members = (reference for reference in finding.explains if reference.startswith(f"{PODS.kind}/"))
    return not references.isdisjoint(itertools.chain(members, finding.requested_gpus, map(PODS.reference, pods)))


def _list_admission_groups(subject: ObjectId, pods: Sequence[Pod], inventory: Inventory) -> set[str]:
    """Returns references to the gangs and Kueue Workloads with which `subject` is admitted."""
    gangs = {f"{POD_GROUPS.kind}/{pod.namespace}/{gang}" for pod in pods if (gang := get_pod_group_name(pod))}
    siblings = (child for owner in inventory.list_ancestors(subject) for child in inventory.list_children(owner))
    return gangs | {sibling.reference for sibling in siblings if sibling.kind == "Workload"}


def _build_chain(path: Sequence[Finding], blocking_ids: set[str]) -> Chain:
    """Returns the chain of `path` with the worst outlook. Several of its findings can name the object."""
    chains = (Chain(path, finding) for finding in reversed(path) if finding.id in blocking_ids)
    return min(chains, key=lambda chain: _WORST_FIRST.index(chain.outlook))
