"""Derives an object's state from its own status fields, without any finding. The state is never STUCK."""

from collections.abc import Mapping, Sequence

from gpustall.analysis.gang_members import get_gang_membership, get_pod_group_name
from gpustall.analysis.gpus import count_node_gpus
from gpustall.collectors.failure.history import get_failed_gang_key
from gpustall.collectors.keda.scalers import Scaler
from gpustall.core.text import format_count, format_duration
from gpustall.doctor.inventory import SLURM_JOB, SLURM_NODE, Inventory, ObjectId
from gpustall.domain.custom_objects import CustomObject, Outcome
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_workloads import KueueWorkload, WorkloadPhase
from gpustall.domain.node_claims import NodeClaim
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.nodesets import NodeSet
from gpustall.domain.objects import Record, find_condition
from gpustall.domain.podgroups import PodGroup
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.slurm_cluster import JOB_STATES, NODE_STATES, JobState, find_job
from gpustall.domain.workloads import CronJob, Job, PodController
from gpustall.why.outcomes import apply_controller_reports, find_declared_status, get_outcome_report
from gpustall.why.status import ObjectState, ObjectStatus, build_waiting_status, format_detail

_SLURM_OUT_OF_SERVICE = frozenset({"DOWN", "DRAIN", "FAIL", "NOT_RESPONDING", "INVALID_REG", "ERROR"})


def get_object_status(subject: ObjectId, inventory: Inventory, now: float) -> ObjectStatus:
    if subject.kind == SLURM_JOB:
        return _get_slurm_job_status(list_slurm_records(inventory.snapshot.get(JOB_STATES) or {}, subject.name))
    if subject.kind == SLURM_NODE:
        flags = (inventory.snapshot.get(NODE_STATES) or {})[subject.name]
        reason = f"Slurm reports the state {'+'.join(sorted(flags))}."
        return (
            build_waiting_status(reason) if flags & _SLURM_OUT_OF_SERVICE else ObjectStatus(ObjectState.RUNNING, reason)
        )
    record = inventory.get_record(subject)
    if isinstance(record, Pod):
        return get_pod_status(record, inventory, now)
    if isinstance(record, Node):
        return _get_node_status(record)
    if isinstance(record, NodeClaim):
        return _get_node_claim_status(record)
    if isinstance(record, Scaler):
        return _get_scaler_status(record)
    if (job := get_owning_job(subject, inventory)) != subject:
        return get_object_status(job, inventory, now)
    status = find_declared_status(record) or apply_controller_reports(
        subject, find_remote_status(subject, inventory) or _get_workload_status(subject, inventory, now), inventory
    )
    phases = {workload.status.phase for workload in _list_kueue_workloads(subject, inventory)}
    if (
        isinstance(record, Job)
        and record.is_suspended
        and status.state is ObjectState.WAITING
        and phases == {WorkloadPhase.INACTIVE}
    ):
        return build_waiting_status("Its Kueue Workload has been deactivated or put on hold.", Outlook.DELIBERATE)
    return status


def get_owning_job(subject: ObjectId, inventory: Inventory) -> ObjectId:
    """Returns the job that owns `subject` if it is a Kueue Workload, and otherwise `subject`."""
    lineage = (subject, *inventory.list_ancestors(subject))
    return next(
        (object_id for object_id in lineage if not isinstance(inventory.get_record(object_id), KueueWorkload)), subject
    )


def find_not_ready_node(pod: Pod, inventory: Inventory) -> Node | None:
    """Returns the node of `pod` if it is NotReady, in which case the pod's status is stale."""
    nodes = inventory.snapshot.objects(NODES)
    node = nodes.get("", pod.node) if nodes and not pod.is_finished else None
    return node if node and not node.ready else None


def get_pod_status(pod: Pod, inventory: Inventory, now: float) -> ObjectStatus:
    if find_not_ready_node(pod, inventory):
        return build_waiting_status(f"Its node, {pod.node}, is NotReady.")
    if pod.deleted is not None:
        return build_waiting_status("It is being deleted.")
    if pod.phase == "Succeeded":
        return ObjectStatus(ObjectState.DONE, "All its containers exited with code 0.")
    if pod.phase == "Failed":
        return ObjectStatus(ObjectState.FAILED, f"Its phase is Failed{format_detail(pod.reason, pod.message)}")
    if not pod.node:
        if pod.phase == "Running" and pod.ready:
            # MultiKueue copies the status of the worker cluster's pod to one that stays gated.
            return ObjectStatus(ObjectState.RUNNING, "It is ready in another cluster.")
        if gates := pod.spec.constraints.gates:
            return build_waiting_status(f"It has the scheduling gate {', '.join(gates)}.")
        if condition := find_condition(pod.conditions, "PodScheduled"):
            return build_waiting_status(
                f"It has no node yet{format_detail(condition.message.partition(' preemption:')[0])}"
            )
        age = f" It was created {format_duration(now - pod.created)} ago." if pod.created else ""
        return build_waiting_status(f"The scheduler has not placed it yet.{age}")
    if pod.waiting_reason:
        containers = pod.failure_details.containers if pod.failure_details else ()
        message = next((container.message for container in containers if container.reason == pod.waiting_reason), "")
        return build_waiting_status(
            f"It is on node {pod.node} with the status {pod.waiting_reason}{format_detail(message)}"
        )
    if pod.phase != "Running":
        return build_waiting_status(f"It is on node {pod.node}, and its main containers have not started.")
    restarts = f" It has restarted {format_count(pod.restart_count, 'time')}." if pod.restart_count else ""
    if not pod.ready:
        return build_waiting_status(f"It is on node {pod.node}, and is not ready.{restarts}")
    return ObjectStatus(ObjectState.RUNNING, f"It is ready on node {pod.node}.{restarts}")


def _get_node_status(node: Node) -> ObjectStatus:
    if not node.ready:
        return build_waiting_status("It is NotReady.")
    if node.is_cordoned:
        return build_waiting_status("It is cordoned, so it gets no new pods.", Outlook.DELIBERATE)
    owned, _, allocatable = count_node_gpus(node)
    gpus = f", and {allocatable:g} of its {owned:g} GPUs are allocatable" if owned else ""
    return ObjectStatus(ObjectState.RUNNING, f"It is Ready{gpus}.")


def _get_node_claim_status(claim: NodeClaim) -> ObjectStatus:
    if claim.deleted is not None:
        return build_waiting_status("It is being deleted.")
    if pending := claim.pending_condition:
        return build_waiting_status(f"It is not {pending.type} yet{format_detail(pending.reason, pending.message)}")
    return ObjectStatus(ObjectState.RUNNING, f"Its node, {claim.node}, is initialised.")


def _get_scaler_status(scaler: Scaler) -> ObjectStatus:
    if scaler.is_paused:
        return build_waiting_status("Its scaling is paused.", Outlook.DELIBERATE)
    if not scaler.has_condition("Ready"):
        ready = scaler.get_condition("Ready")
        return build_waiting_status(f"KEDA does not report it as Ready{format_detail(ready.reason, ready.message)}")
    triggers = "a trigger is active" if scaler.has_condition("Active") else "no trigger is active"
    return ObjectStatus(ObjectState.RUNNING, f"KEDA reports it as Ready, and {triggers}.")


def list_pods(subject: ObjectId, inventory: Inventory) -> list[Pod]:
    if isinstance(inventory.get_record(subject), PodGroup):
        store = inventory.snapshot.objects(PODS)
        indexes = (store.grouped(get_gang_membership), store.grouped(get_failed_gang_key)) if store else ()
        pods = (pod for index in indexes for pod in index.get((subject.namespace, subject.name), {}).values())
        return [pod for pod in pods if get_pod_group_name(pod) == subject.name]
    records = map(inventory.get_record, (subject, *inventory.list_descendants(subject)))
    return [record for record in records if isinstance(record, Pod)]


def _list_kueue_workloads(subject: ObjectId, inventory: Inventory) -> list[KueueWorkload]:
    children = map(inventory.get_record, inventory.list_children(subject))
    return [child for child in children if isinstance(child, KueueWorkload) and child.deleted is None]


def find_remote_status(subject: ObjectId, inventory: Inventory) -> ObjectStatus | None:
    """Returns the status of a job whose pods are in another cluster, from which MultiKueue copies its status."""
    if any(not pod.is_finished for pod in list_pods(subject, inventory)):
        return None
    record = inventory.get_record(subject)
    dispatched = [
        workload
        for workload in _list_kueue_workloads(subject, inventory)
        if workload.worker_cluster and workload.status.phase is WorkloadPhase.ADMITTED
    ]
    if dispatched:
        location = f"MultiKueue has sent it to the cluster {dispatched[0].worker_cluster}."
    elif isinstance(record, Job) and record.managed_by:
        location = f"It is managed by {record.managed_by}, and has no pods in this cluster."
    elif isinstance(record, CustomObject) and record.is_multikueue_managed:
        location = "It is managed by MultiKueue, and has no pods in this cluster."
    else:
        return None
    if isinstance(record, PodController):
        is_running = record.ready_replicas >= max(record.desired_replicas or 0, 1)
        detail = (
            f"Its status has {record.ready_replicas:,} of {format_count(record.desired_replicas or 0, 'pod')} ready."
        )
    else:
        is_running = get_outcome_report(record).outcome is Outcome.RUNNING or any(
            workload.are_pods_ready for workload in dispatched
        )
        detail = f"Its status {'reports' if is_running else 'does not report'} that it runs."
    reason = f"{location} {detail}"
    return ObjectStatus(ObjectState.RUNNING, reason) if is_running else build_waiting_status(reason)


def _get_workload_status(subject: ObjectId, inventory: Inventory, now: float) -> ObjectStatus:
    record, pods = inventory.get_record(subject), list_pods(subject, inventory)
    unfinished = [pod for pod in pods if not pod.is_finished]
    # Terminating pods are ignored, unless the workload has no others.
    active = [pod for pod in unfinished if pod.deleted is None] or unfinished
    statuses = {pod.name: get_pod_status(pod, inventory, now) for pod in active}
    controllers = _list_controllers(subject, inventory)
    desired_counts = [count for count in map(_get_desired_count, controllers) if count is not None]
    if unhealthy_names := sorted(name for name, status in statuses.items() if status.state is not ObjectState.RUNNING):
        name, total_count = unhealthy_names[0], max(len(active), sum(desired_counts))
        ready = f"{len(active) - len(unhealthy_names):,} of {format_count(total_count, 'pod')} ready"
        return statuses[name]._replace(reason=f"It has {ready}. Pod {name}: {statuses[name].reason}")

    is_cron = subject.kind == "CronJob"
    if declared := _find_jobs_status(controllers, latest_only=is_cron, has_pods=bool(active)):
        return declared
    if desired_counts:
        # Files can hold a workload without its pods, and RBAC can hide them.
        store = inventory.snapshot.objects(PODS)
        has_all_pods = store is not None and store.covers(subject.namespace)
        reported_count = sum(
            _get_ready_count(controller)
            for controller in controllers
            if not has_all_pods or (isinstance(controller, Job) and controller.managed_by)
        )
        desired_count, ready_count = sum(desired_counts), max(len(active), reported_count)
        if ready_count < desired_count:
            return build_waiting_status(f"It has {ready_count:,} of {format_count(desired_count, 'pod')} ready.")
        if not ready_count:
            return ObjectStatus(ObjectState.DONE, "It is scaled to 0 pods.")
        return ObjectStatus(ObjectState.RUNNING, f"It has {format_count(ready_count, 'pod')} ready.")
    if active:
        return ObjectStatus(ObjectState.RUNNING, f"It has {format_count(len(active), 'pod')} ready.")
    if pods:
        latest = max(pods, key=lambda pod: (pod.created or 0, pod.phase == "Failed"))
        if latest.phase == "Failed":
            return ObjectStatus(
                ObjectState.FAILED,
                f"Its latest pod, {latest.name}, failed{format_detail(latest.reason, latest.message)}",
            )
        return ObjectStatus(ObjectState.DONE, "Its pods have finished.")
    if is_cron:
        return ObjectStatus(ObjectState.DONE, "It has no run in progress.")
    if not subject.namespace or not isinstance(record, PodController | PodGroup | NodeSet | CustomObject | None):
        return ObjectStatus(ObjectState.UNKNOWN, "It is not a workload, and no finding names it.")
    if not inventory.has_listed(PODS, subject.namespace):
        return ObjectStatus(ObjectState.UNKNOWN, "Its pods could not be read.")
    return build_waiting_status("It has no pods.")


def _list_controllers(subject: ObjectId, inventory: Inventory) -> list[Record]:
    """Returns the topmost records, at or below `subject`, that have a desired pod count."""
    controllers, queue, seen = [], [subject], {subject}
    for object_id in queue:
        record = inventory.get_record(object_id)
        if record and _get_desired_count(record) is not None:
            controllers.append(record)
        else:
            queue += [child for child in inventory.list_children(object_id) if child not in seen]
            seen.update(inventory.list_children(object_id))
    return controllers


def _find_jobs_status(controllers: Sequence[Record], *, latest_only: bool, has_pods: bool) -> ObjectStatus | None:
    """Returns the status of the Jobs in `controllers`, if none has pods. `latest_only` is set for a CronJob."""
    jobs = sorted(
        (controller for controller in controllers if isinstance(controller, Job)),
        key=lambda job: (job.created or 0, job.name),
    )
    declared = [(job, find_declared_status(job)) for job in (jobs[-1:] if latest_only else jobs)]
    known_statuses = [(job, status) for job, status in declared if status]
    if has_pods or not known_statuses or len(known_statuses) < len(declared):
        return None
    job, status = min(known_statuses, key=lambda pair: pair[1].state is ObjectState.DONE)
    return status._replace(reason=f"Job {job.name}: {status.reason}")


def _get_desired_count(record: Record) -> int | None:
    if isinstance(record, NodeSet):
        return record.desired_replicas
    return record.desired_replicas if isinstance(record, PodController) and not isinstance(record, CronJob) else None


def _get_ready_count(record: Record) -> int:
    if isinstance(record, NodeSet):
        return record.status.ready if record.status else 0
    return record.ready_replicas if isinstance(record, PodController) else 0


def list_slurm_records(jobs: Mapping[str, JobState], job_id: str) -> list[JobState]:
    """Returns the job `job_id`, with all its array tasks or heterogeneous components."""
    parts = [job for key, job in jobs.items() if key.startswith((f"{job_id}_", f"{job_id}+"))]
    return list(dict.fromkeys(filter(None, [find_job(jobs, job_id), *parts])))


def _get_slurm_job_status(jobs: Sequence[JobState]) -> ObjectStatus:
    order = ("PENDING", "SUSPENDED", "RUNNING")
    job = min(
        jobs,
        key=lambda candidate: (
            order.index(candidate.state) if candidate.state in order else 3 + (candidate.state == "COMPLETED")
        ),
    )
    reason = f"Slurm reports it as {job.state} in partition {job.partition}."
    if job.state in ("PENDING", "SUSPENDED"):
        return build_waiting_status(reason)
    return ObjectStatus(
        {"RUNNING": ObjectState.RUNNING, "COMPLETED": ObjectState.DONE}.get(job.state, ObjectState.FAILED), reason
    )
