"""Finds the Volcano Jobs that never get a PodGroup."""

from collections.abc import Iterator

from gpustall.analysis.queues import CONTROLLER_COMPONENT, list_unready_component_pods
from gpustall.analysis.volcano_jobs import VOLCANO_JOBS, VolcanoJob
from gpustall.collectors.creation import causes
from gpustall.collectors.creation.classification import CreationDiagnosis
from gpustall.collectors.creation.creation_errors import Refusal, RefusalCause
from gpustall.collectors.creation.missing_replicas import ReplicaDeficit
from gpustall.domain.findings import Outlook
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import Workload


def get_phase(job: VolcanoJob) -> str:
    return job.phase


def diagnose_missing_podgroups(snapshot: Snapshot) -> Iterator[CreationDiagnosis | None]:
    if (jobs := snapshot.objects(VOLCANO_JOBS)) is None:
        return
    groups, queues, by_phase = snapshot.objects(POD_GROUPS), snapshot.objects(QUEUES), jobs.grouped(get_phase)
    newest_processed: float | None = None
    controller_pods = list_unready_component_pods(snapshot.objects(PODS), CONTROLLER_COMPONENT)
    for job in (job for phase in ("", "Pending") for job in by_phase.get(phase, {}).values()):
        yield None
        if job.deleted is not None or job.created is None or job.current_replicas or not job.desired_replicas:
            continue
        # Since Volcano 1.6, the PodGroup's name ends with the Job's UID.
        if groups and any(groups.get(job.namespace, name) for name in (f"{job.name}-{job.uid}", job.name)):
            continue
        if job.phase and not (groups and groups.covers(job.namespace)):
            continue
        if newest_processed is None:
            processed = (
                processed_job for phase, group in by_phase.items() if phase for processed_job in group.values()
            )
            newest_processed = max((processed_job.created or 0 for processed_job in processed), default=0)
        queue = queues.get("", job.volcano_queue) if queues else None
        # Files are not known to be complete, but Volcano always has the queue `default`.
        lists_queues = queues is not None and (queues.covers("") or queues.get("", "default") is not None)
        # The controller drops a Job whose queue is missing, and does not retry it when the queue is created.
        was_skipped = newest_processed > job.created or (queue is not None and (queue.created or 0) > job.created)
        if queue is None and lists_queues:
            cause = causes.QUEUE_MISSING
        elif job.phase or was_skipped or (queue is None and job.volcano_queue != "default"):
            cause = causes.UNKNOWN
        else:
            cause = causes.VOLCANO_CONTROLLER_DOWN
        owner = Workload(job.name, VOLCANO_JOBS.kind, VOLCANO_JOBS.group)
        deficit = ReplicaDeficit(
            namespace=job.namespace, owner=owner, uid=job.uid, workload=owner, controller=job, start_time=job.created
        )
        refusal = Refusal(RefusalCause.UNKNOWN, name=job.volcano_queue if cause is causes.QUEUE_MISSING else "")
        outlook = Outlook.UNKNOWN if cause is causes.UNKNOWN else Outlook.STUCK
        depends_on = controller_pods if cause is causes.VOLCANO_CONTROLLER_DOWN else ()
        yield CreationDiagnosis(deficit, cause, refusal, outlook, depends_on=depends_on)
