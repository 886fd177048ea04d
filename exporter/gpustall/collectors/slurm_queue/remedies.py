"""The steps for a group of jobs or nodes. Slurm's commands run on a login node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.classification import get_default_cause
from gpustall.collectors.slurm_queue.node_reasons import list_reason_rules
from gpustall.collectors.slurm_queue.nodes import find_node_cause, is_scaled_in, is_usable
from gpustall.collectors.slurm_queue.queue import PendingJob
from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.core.text import command
from gpustall.domain.findings import Cause, Outlook, Step
from gpustall.domain.pods import Pod

# The maximum number of jobs or nodes that one command names.
MAX_ITEMS_PER_COMMAND = 50

_FIXES_BY_REASON = {
    "DependencyNeverSatisfied": "dependency=",
    "BeginTime": "starttime=now",
    "Dependency": "dependency=",
    "JobArrayTaskLimit": "arraytaskthrottle=0",
    "Licenses": "licenses=",
    "ReservationDeleted": "reservationname=",
    "ReservationInvalid": "reservationname=",
}
_FIX_TEXTS = {
    "dependency": "Only if they can run without the other job's output, clear the dependency.",
    "arraytaskthrottle": "Only if all of the array's tasks may run at once, remove its throttle.",
    "licenses": "Only if they do not use the licenses, remove the request.",
    "starttime": "Only if their owner wants them to start earlier, clear the start time.",
    "features": "If they can run without those features, clear the constraint.",
    "numnodes": "If they can run on that many nodes, change their node count.",
    "reqnodelist": "If they do not have to run on that node, let them use any.",
    "reservationname": "Take them out of the reservation, which no longer exists.",
    "timelimit": "If they can finish within the partition's limit, lower their own. Slurm ends a job at its limit.",
}
# The causes for which `state=resume` alone restores a node, once the fault is fixed.
_RESUMABLE = (
    causes.DRAINED_BY_ADMIN,
    causes.DOWN_BY_ADMIN,
    causes.KILL_TASK_FAILED,
    causes.PROLOG_EPILOG_FAILED,
    causes.RESUME_TIMEOUT,
    causes.UNEXPECTED_REBOOT,
    causes.SLURMD_ERROR,
)
# Slurm refuses to resume these nodes until slurmd has registered again.
_REJECTED_REGISTRATIONS = (causes.GPUS_MISSING, causes.NODE_CONFIG_MISMATCH)


def _format_job_ids(jobs: Sequence[PendingJob]) -> str:
    return ",".join(str(pending.job.job_id) for pending in jobs[:MAX_ITEMS_PER_COMMAND])


def _format_node_names(nodes: Sequence[SlurmNode]) -> str:
    return ",".join(node.name for node in nodes[:MAX_ITEMS_PER_COMMAND])


def _build_resume_step(text: str, nodes: Sequence[SlurmNode]) -> Step:
    # `resume` would also return a degraded node's drained GPUs to service.
    state = "resume_keep_tres" if any("DEGRADED" in node.state for node in nodes) else "resume"
    return Step(text, command("scontrol update nodename={} state={}", _format_node_names(nodes), state))


def build_job_steps(
    cause: Cause, partition: str, jobs: Sequence[PendingJob], awaited_nodes: Sequence[SlurmNode]
) -> Iterator[Step]:
    """Yields the steps for `jobs`. `awaited_nodes` are the unavailable nodes that they wait for."""
    ids, outlook = _format_job_ids(jobs), jobs[0].diagnosis.effective_outlook
    show_limits = Step("See each limit and how much of it is in use.", "scontrol show assoc_mgr flags=qos,assoc")
    show_job = Step("See what the first job asks for.", command("scontrol show job {}", str(jobs[0].job.job_id)))
    show_partition = Step("See the partition's state and limits.", command("scontrol show partition {}", partition))
    if cause in (causes.NODES_UNAVAILABLE, causes.REQUIRED_NODE_UNAVAILABLE):
        yield from _build_awaited_node_steps(partition, awaited_nodes)
    elif cause is causes.DEFERRED and outlook is not Outlook.DELIBERATE:
        leader_id = str(jobs[0].job.het_job_id.value)
        yield Step("See what keeps the other component from starting.", command("gpustall why slurm/{}", leader_id))
    elif cause is causes.QUOTA_REACHED and outlook is Outlook.STUCK:
        yield show_job
        yield show_limits
        yield Step(
            "Submit a smaller job, use a QOS or an account with a higher limit, or raise the limit with sacctmgr."
        )
    elif cause in (causes.PARTITION_BUSY, causes.NOT_EVALUATED) and outlook is not Outlook.QUEUED:
        yield show_job
        yield Step(
            "See the running jobs and the time that each has left.",
            command(
                "squeue --states=RUNNING,SUSPENDED --partition={} --Format=JobID,UserName,TimeLeft,NodeList", partition
            ),
        )
        yield Step("See when the reservations end.", "scontrol show reservations")
        yield Step("Ask the owners of what does not end to release it, or add nodes.")
    elif cause in (causes.PARTITION_BUSY, causes.NOT_EVALUATED, causes.DEFERRED):
        yield Step(f"{cause.remedy} To see when they may start:", command("squeue --start --jobs={}", ids))
    elif cause is causes.PARTITION_CLOSED:
        yield show_partition
        open_command = command("scontrol update partitionname={} state=up", partition)
        yield Step("Ask who closed the partition. When their work is done, open it.", open_command)
    elif cause is causes.HELD:
        has_admin_hold = any(pending.job.state_reason == "JobHeldAdmin" for pending in jobs)
        permission_text = (
            "Only an administrator can lift an administrator's hold." if has_admin_hold else "Their owner can do this."
        )
        yield Step(
            f"If the reason for the hold is gone, release them. {permission_text}", command("scontrol release {}", ids)
        )
    else:
        yield show_job
        if cause in (causes.PARTITION_TOO_SMALL, causes.NOT_PERMITTED):
            yield show_partition
        if any(pending.job.state_reason.startswith(("QOS", "Assoc", "Max")) for pending in jobs):
            yield show_limits
        if cause is causes.RESERVATION:
            yield Step("See when the reservations start and end.", "scontrol show reservations")
        if any(pending.job.state_reason == "Licenses" for pending in jobs):
            yield Step("See how many licenses are in use.", "scontrol show licenses")
        if cause is causes.HELD_AFTER_FAILURE:
            yield Step("See whether the failure also drained a node.", "sinfo --list-reasons")
        elif cause is not causes.REQUEST_CANNOT_FIT or not all(map(_get_job_fix, jobs)):
            yield Step(cause.remedy)
    yield from _build_job_update_steps(jobs)
    if cause is causes.HELD_AFTER_FAILURE:
        yield Step("Once what failed is fixed, release the jobs.", command("scontrol release {}", ids))


def _get_job_fix(pending: PendingJob) -> str:
    reason = pending.job.state_reason
    has_default_cause = pending.diagnosis.cause is get_default_cause(reason)
    return pending.diagnosis.fix or (_FIXES_BY_REASON.get(reason, "") if has_default_cause else "")


def _build_job_update_steps(jobs: Sequence[PendingJob]) -> Iterator[Step]:
    by_fix = defaultdict(list)
    for pending in filter(_get_job_fix, jobs):
        by_fix[_get_job_fix(pending)].append(pending)
    for fix, group in list(by_fix.items())[:5]:
        yield Step(
            _FIX_TEXTS[fix.partition("=")[0]], command("scontrol update jobid={} {}", _format_job_ids(group), fix)
        )


def _needs_resume(node: SlurmNode) -> bool:
    return all(rule.needs_resume for rule in list_reason_rules(node.reason))


def _build_awaited_node_steps(partition: str, nodes: Sequence[SlurmNode]) -> Iterator[Step]:
    if nodes and all(map(is_scaled_in, nodes)):
        yield Step("The workers were scaled in. Check that their NodeSet scales up.", "kubectl get nodesets -A")
        return
    yield Step("See why the nodes are out of service.", command("sinfo --list-reasons --partition={}", partition))
    if resumable := [node for node in nodes if find_node_cause(node) in _RESUMABLE and _needs_resume(node)]:
        yield _build_resume_step("Fix what each reason names, and only then resume the nodes.", resumable)


def build_node_steps(cause: Cause, nodes: Sequence[SlurmNode], pod: Pod | None) -> Iterator[Step]:
    """Yields the steps for `nodes`. On Slinky, `nodes` has one element and `pod` is its worker."""
    yield Step("See the state and the reason.", command("scontrol show node {}", _format_node_names(nodes)))
    if cause is causes.NODE_DEGRADED:
        yield Step(cause.remedy, command("scontrol update nodename={} state=resume", _format_node_names(nodes)))
        return
    if pod and cause not in causes.OUTLOOKS:
        yield Step("Read slurmd's log.", command("kubectl -n {} logs {} -c slurmd --tail=100", pod.namespace, pod.name))
    # A node that is in service can keep the reason of an earlier fault.
    rules = [] if is_usable(nodes[0]) else list_reason_rules(nodes[0].reason)
    if remedies := [rule.remedy or (rule.cause or cause).remedy for rule in rules]:
        yield from map(Step, dict.fromkeys(remedies))
    elif cause in (causes.DRAINED_BY_ADMIN, causes.DOWN_BY_ADMIN):
        yield Step("Fix what the reason names, or ask whoever set it.")
    else:
        yield Step(cause.remedy)
    if cause in (*_RESUMABLE, *_REJECTED_REGISTRATIONS) and _needs_resume(nodes[0]):
        yield _build_resume_step(f"Only once that is done, resume the {'node' if len(nodes) == 1 else 'nodes'}.", nodes)
    if cause is causes.NOT_RESPONDING and (down := [node for node in nodes if "DOWN" in node.state]):
        yield _build_resume_step("If it stays down after slurmd answers again, resume it.", down)
