"""Reads what a workload's controller reports of it, which overrides the state of its pods."""

from collections import defaultdict

from gpustall.analysis.volcano_jobs import VOLCANO_JOBS, VolcanoJob
from gpustall.doctor.inventory import Inventory, ObjectId
from gpustall.domain.custom_objects import CustomObject, Outcome, OutcomeReport, parse_phase
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import Record, find_condition
from gpustall.domain.workloads import CronJob, Job, PodController, ReplicaSet
from gpustall.why.status import ObjectState, ObjectStatus, build_waiting_status, format_detail


def get_outcome_report(record: Record | None) -> OutcomeReport:
    if isinstance(record, CustomObject):
        return record.report
    if isinstance(record, VolcanoJob):
        return OutcomeReport(parse_phase(record.phase, VOLCANO_JOBS.group), (f"its phase is {record.phase}",))
    if not isinstance(record, PodController):
        return OutcomeReport()
    conditions = record.conditions
    if failure := find_condition(conditions, "Failed") or find_condition(conditions, "FailureTarget"):
        return OutcomeReport(Outcome.FAILED, (failure.reason, failure.message))
    if isinstance(record, Job) and record.outcome == "Complete":
        return OutcomeReport(Outcome.COMPLETE)
    progress = find_condition(conditions, "Progressing")
    if progress and progress.reason == "ProgressDeadlineExceeded":
        return OutcomeReport(Outcome.DEGRADED, (progress.reason, progress.message))
    if error := find_condition(conditions, "ReplicaFailure") or progress:
        return OutcomeReport(Outcome.NOT_READY, (error.reason or error.type, error.message))
    return OutcomeReport()


def find_declared_status(record: Record | None) -> ObjectStatus | None:
    """Returns the status if `record` is deleted, finished or suspended, in which case its pods do not matter."""
    if record is not None and record.deleted is not None:
        return build_waiting_status("It is being deleted.")
    outcome, details = get_outcome_report(record)
    if outcome is Outcome.COMPLETE:
        return ObjectStatus(ObjectState.DONE, "It has completed.")
    if outcome is Outcome.FAILED:
        return ObjectStatus(ObjectState.FAILED, f"Its controller has given up{format_detail(*details)}")
    if isinstance(record, Job | CronJob) and record.is_suspended:
        if record.queue:
            return build_waiting_status(f"It is suspended until Kueue admits it from the queue {record.queue}.")
        return build_waiting_status("It is suspended.", Outlook.DELIBERATE)
    return build_waiting_status("It is suspended.") if outcome is Outcome.SUSPENDED else None


def apply_controller_reports(subject: ObjectId, pods_status: ObjectStatus, inventory: Inventory) -> ObjectStatus:
    """Returns `pods_status`, unless the controller of `subject` or of a current descendant reports a fault."""
    if pods_status.state is ObjectState.FAILED:
        return pods_status
    reports = [
        (object_id, get_outcome_report(inventory.get_record(object_id)))
        for object_id in list_current_subtree(subject, inventory)
    ]
    faults = [
        (object_id, report)
        for object_id, report in reports
        if report.outcome in (Outcome.NOT_READY, Outcome.DEGRADED, Outcome.FAILED)
    ]
    if not faults:
        return pods_status
    object_id, (outcome, details) = max(faults, key=lambda fault: fault[1].outcome)
    reporter = "Its controller" if object_id == subject else f"Its {object_id.kind} {object_id.name}"
    # A rollout that is past its deadline still completes if its pods become ready, as after a slow model load.
    if outcome is Outcome.NOT_READY or (outcome is Outcome.DEGRADED and not pods_status.state.is_healthy):
        return build_waiting_status(f"{pods_status.reason} {reporter} reports{format_detail(*details)}")
    reason = f"{reporter} reports a failure{format_detail(*details)} {pods_status.reason}"
    return ObjectStatus(ObjectState.FAILED, reason, can_recover=True)


def list_current_subtree(subject: ObjectId, inventory: Inventory) -> list[ObjectId]:
    """Returns `subject` and the controllers below it, without those that a later run or revision has replaced."""
    subtree, seen = [subject], {subject}
    for parent in subtree:
        children_by_kind: dict[str, list[tuple[float, ObjectId]]] = defaultdict(list)
        for child in inventory.list_children(parent):
            record = inventory.get_record(child)
            # A ReplicaSet's owner copies the conditions that still apply.
            if isinstance(record, ReplicaSet) or not isinstance(record, PodController | CustomObject | None):
                continue
            if child not in seen and (record is None or record.deleted is None):
                children_by_kind[child.kind].append(((record and record.created) or 0, child))
        for children in children_by_kind.values():
            # A JobSet's Jobs all belong to one run.
            earliest_time = 0 if parent.kind == "JobSet" else max(children)[0]
            current = [child for created, child in children if created >= earliest_time]
            seen.update(current)
            subtree += current
    return subtree
