"""Asks the collector `failure` about one object, whose failure may be too old, or too common, for a finding."""

from collections.abc import Sequence

from gpustall.collectors.failure.causes import UNKNOWN
from gpustall.collectors.failure.explanation import add_failed_peers, explain_slurm_job, explain_workload
from gpustall.collectors.failure.history import FailureHistory, get_workload_key
from gpustall.collectors.failure.outcomes import ControllerReport
from gpustall.collectors.failure.records import LOG_SUBJECT, WorkloadKey
from gpustall.collectors.failure.workload_objects import WorkloadObjects, build_workload_objects
from gpustall.doctor.inventory import SLURM_JOB, Inventory, ObjectId
from gpustall.doctor.result import DoctorResult
from gpustall.domain.custom_objects import CustomObject, Outcome
from gpustall.domain.findings import Finding
from gpustall.domain.objects import Owner
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import build_finding
from gpustall.domain.slurm_cluster import JOB_STATES
from gpustall.domain.workloads import Job, Workload, WorkloadResolver
from gpustall.why.chains import Chain
from gpustall.why.outcomes import get_outcome_report, list_current_subtree
from gpustall.why.states import find_remote_status, get_owning_job, list_pods, list_slurm_records


def find_subject_objects(subject: ObjectId, inventory: Inventory) -> WorkloadObjects:
    """Returns the pods, the Jobs and the failed runs at or below `subject`."""
    snapshot, pods = inventory.snapshot, list_pods(subject, inventory)
    if isinstance(inventory.get_record(subject), Pod):
        key = WorkloadKey(subject.namespace, Workload(), subject.name)
        return build_workload_objects(snapshot, key, pods, (), (), None)
    records = {
        object_id: inventory.get_record(object_id) for object_id in (subject, *inventory.list_descendants(subject))
    }
    owners = [
        Owner(object_id.group, object_id.kind, object_id.name, record.uid if record else "")
        for object_id, record in records.items()
        if object_id.kind != PODS.kind
    ]
    key = WorkloadKey(subject.namespace, Workload(subject.name, subject.kind, subject.group))
    history = snapshot.find_derived(FailureHistory)
    memories = history.memories if history else {}
    memory = memories.get(key) or (
        memories.get(get_workload_key(pods[0], WorkloadResolver(snapshot))) if pods else None
    )
    jobs = [record for record in records.values() if isinstance(record, Job)]
    return build_workload_objects(snapshot, key, pods, jobs, owners, memory)


def add_failure_chain(subject: ObjectId, chains: Sequence[Chain], result: DoctorResult) -> Sequence[Chain]:
    """Returns `chains` for a `subject` that has failed, with its own failure if they do not state it."""
    if chains and not _is_about_others(chains[0].nearest, subject):
        return chains
    if (finding := _explain_subject(subject, result)) is None:
        return chains
    # The finding of a node remains the cause of each failure that it includes.
    causes = [
        cause for chain in chains[:1] for cause in chain.findings if cause.node or cause.cause.collector != "failure"
    ]
    return [Chain([finding, *causes], finding), *chains[1:]]


def _is_about_others(finding: Finding, subject: ObjectId) -> bool:
    """Returns whether the summary of `finding` is about several workloads, or about an unrelated pod of this one."""
    if finding.cause.collector != "failure" or finding.subject == LOG_SUBJECT:
        return False
    if finding.node or subject.kind == SLURM_JOB:
        return finding.count > 1
    return subject.kind == PODS.kind and subject.reference != finding.objects[0] and finding.count == 1


def _explain_subject(subject: ObjectId, result: DoctorResult) -> Finding | None:
    inventory = result.inventory
    if subject.kind == SLURM_JOB:
        jobs = list_slurm_records(inventory.snapshot.get(JOB_STATES) or {}, subject.name)
        problem = explain_slurm_job([job.failure for job in jobs if job.failure])
    else:
        subject = get_owning_job(subject, inventory)
        report = _find_operator_report(subject, inventory, result.diagnosis.time)
        objects = find_subject_objects(subject, inventory)
        if isinstance(pod := inventory.get_record(subject), Pod):
            objects = add_failed_peers(inventory.snapshot, objects, pod)
        problem = explain_workload(objects, report)
        # Its pods are in another cluster, so their absence shows nothing.
        if problem and problem.cause is UNKNOWN and find_remote_status(subject, inventory):
            return None
    finding = problem and build_finding(problem, is_continuous=inventory.snapshot.is_continuous)
    return result.kubectl_target.rewrite_finding(finding) if finding else None


def _find_operator_report(subject: ObjectId, inventory: Inventory, now: float) -> ControllerReport | None:
    """Returns the report of the lowest controller that states a failure, since its owners only repeat it."""
    for object_id in reversed(list_current_subtree(subject, inventory)):
        outcome, details = get_outcome_report(record := inventory.get_record(object_id))
        if outcome not in (Outcome.FAILED, Outcome.DEGRADED):
            continue
        if isinstance(record, CustomObject) and details[1:]:
            return ControllerReport(
                object_id.reference, ": ".join(filter(None, details[:-1])), "", now, workload_text=details[-1]
            )
        return ControllerReport(object_id.reference, ": ".join(filter(None, details)), "", now)
    return None
