"""The steps for failed work. A command names only objects that still exist."""

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.failure import causes
from gpustall.collectors.failure.error_remedies import ErrorLocation, Platform, list_error_steps
from gpustall.collectors.failure.node_faults import MAX_HARDWARE_NODES
from gpustall.collectors.failure.records import FailedRun, FailureState, WorkloadFailure
from gpustall.core.text import command
from gpustall.domain.findings import Cause, Step

_CRASH_SIGNAL_CODES = (132, 134, 135, 136, 139)
_EVICTION_HINTS = {
    "memory": "Set the memory request to what the pod uses. The kubelet first evicts the pods that exceed theirs.",
    "ephemeral-storage": (
        "Write checkpoints, caches and data sets to a volume, or request ephemeral-storage for them. The kubelet first "
        "evicts the pods that exceed their request."
    ),
}
_DISRUPTION_ANNOTATIONS = {
    "Karpenter": 'karpenter.sh/do-not-disrupt: "true"',
    "cluster-autoscaler": 'cluster-autoscaler.kubernetes.io/safe-to-evict: "false"',
}


def build_failure_steps(failure: WorkloadFailure) -> list[Step]:
    namespace, first = failure.key.namespace, failure.first
    runs = (first, *failure.followers, *failure.other_attempts)
    node_count = len({run.node for run in runs if run.cause is causes.GPU_HARDWARE_ERROR})
    if first.cause is causes.GPU_HARDWARE_ERROR and node_count > MAX_HARDWARE_NODES:
        text = f"It reports the error on {node_count:,} nodes, so suspect the workload, the driver or a switch."
        return [*build_inspection_steps(failure), Step(text)]
    steps = [*build_inspection_steps(failure), *build_cause_steps(first, namespace)]
    if first.cause in (causes.PREEMPTED, causes.NODE_DRAINED, causes.NODE_LOST) and _has_used_up_retries(failure):
        steps.append(
            Step(
                "Give the Job a podFailurePolicy that ignores the condition DisruptionTarget, so that a disruption "
                "does not count against its backoffLimit."
            )
        )
    if failure.state is FailureState.RANK_FAILED:
        steps.append(build_release_step(failure))
    return steps


def _has_used_up_retries(failure: WorkloadFailure) -> bool:
    return failure.controller.startswith("Job/") and failure.controller_message.startswith("BackoffLimitExceeded")


def build_release_step(failure: WorkloadFailure) -> Step:
    """Returns the step that frees the GPUs of a failed rank's peers."""
    namespace, workload = failure.key.namespace, failure.key.workload
    if (workload.group, workload.kind) == ("batch", "Job"):
        patch = command(
            "kubectl -n {} patch job {} --type=merge -p {}", namespace, workload.name, '{"spec":{"suspend":true}}'
        )
        return Step("Unless the job is elastic, the other ranks cannot go on. Suspend it to free their GPUs.", patch)
    return Step(
        "Unless the job is elastic, the other ranks cannot go on. Save their logs, and stop it to free their GPUs."
    )


def build_log_step(run: FailedRun, namespace: str) -> Step | None:
    """Returns the step that reads the log of `run`, or None if its pod is gone or it has no log."""
    if not (run.pod and run.exit and run.has_started) or run.cause in (causes.UNKNOWN, causes.NODE_LOST):
        return None
    flags = ["--previous"] if run.exit.is_previous else []
    logs = command("kubectl -n {} logs {} -c {} --tail=100", namespace, run.pod_name, run.exit.container)
    return Step("Read the end of its log.", " ".join([logs, *flags]) if logs else "")


def build_inspection_steps(failure: WorkloadFailure) -> list[Step]:
    namespace, first = failure.key.namespace, failure.first
    if step := build_log_step(first, namespace):
        return [step]
    if first.pod:
        return [
            Step(
                "Read the pod's status and Events.", command("kubectl -n {} describe pod {}", namespace, first.pod_name)
            )
        ]
    if first.cause in causes.DISRUPTION_CAUSES or first.cause is causes.PROGRESS_DEADLINE_EXCEEDED:
        return []
    pods = f"pod {first.pod_name}" if first.pod_name else "its pods"
    steps = [Step(f"kubectl has no log of a deleted pod. Look for that of {pods} in your log store.")]
    if first.has_pod_survived and failure.key.workload.kind in ("Job", "CronJob"):
        steps.append(Step("Set restartPolicy: Never. With OnFailure, a Job deletes its pods when it gives up."))
    return steps


def build_error_steps(run: FailedRun, namespace: str) -> list[Step]:
    """Returns the fix for an error that a log or a termination message gave."""
    assert run.error
    pod = run.pod_name if run.pod else ""
    location = ErrorLocation(platform=Platform.KUBERNETES, namespace=namespace, pod=pod, node=run.node)
    return list_error_steps(run.error, location)


def build_cause_steps(run: FailedRun, namespace: str) -> list[Step]:
    if run.error:
        return build_error_steps(run, namespace)
    exit_code = run.exit.termination.exit_code if run.exit else 0
    match run.cause:
        case causes.OUT_OF_MEMORY if run.exit and run.exit.memory_limit:
            text = (
                f"Raise resources.limits.memory of container {run.exit.container} above {run.exit.memory_limit}, or "
                "use less host memory, as with fewer data loader workers. A memory-backed /dev/shm counts too."
            )
        case causes.OUT_OF_MEMORY:
            text = "The node, or the pod as a whole, ran out of memory. Request the memory that the container uses."
        case causes.EVICTED:
            text = _EVICTION_HINTS.get(run.actor, "Request more of what the eviction message names, or use less of it.")
        case causes.NODE_DRAINED if annotation := _DISRUPTION_ANNOTATIONS.get(run.actor):
            text = f"To keep {run.actor} from evicting it, add the annotation {annotation} to the pod template."
        case causes.NODE_DRAINED:
            text = (
                "Let it resume from checkpoints. A PodDisruptionBudget makes a drain wait, and the API server's audit "
                "log names who evicted it."
            )
        case causes.DEADLINE_EXCEEDED:
            text = (
                "If it was making progress, raise activeDeadlineSeconds. For a Job, the time for which its pods are "
                "Pending counts too."
            )
        case causes.PROGRESS_DEADLINE_EXCEEDED:
            text = (
                "Raise the deadline above the time that a node, the image and the model need: a Deployment's "
                "progressDeadlineSeconds, or Knative's annotation serving.knative.dev/progress-deadline. Knative does "
                "not retry a failed revision, and changing the annotation creates a new one."
            )
        case causes.KILLED_BY_SIGNAL if exit_code in _CRASH_SIGNAL_CODES:
            text = "The process crashed in native code. For Python, PYTHONFAULTHANDLER=1 logs where."
        case causes.KILLED_BY_SIGNAL:
            text = (
                "Look for the sender: a liveness probe in the pod's Events, or the OOM killer in the node's kernel log."
            )
        case causes.NONZERO_EXIT if run.exit and not run.exit.termination.message:
            text = "To keep the error in the pod's status, set terminationMessagePolicy: FallbackToLogsOnError."
        case causes.NONZERO_EXIT | causes.UNKNOWN:
            return []
        case _:
            text = run.cause.remedy
    return [Step(text)]


def build_node_steps(repair: NodeRepair, cause: Cause) -> list[Step]:
    """Returns the steps for a node that fails workloads. Their text is no proof, so a check precedes the cordon."""
    checks = [repair.build_driver_check_step(), repair.build_kernel_log_step()]
    cordon = command("kubectl cordon {}", repair.node)
    if cause is not causes.GPU_HARDWARE_ERROR:
        text = "If a check shows a fault, or a workload that works elsewhere fails here again, cordon the node."
        return [repair.build_describe_step(), *checks, *([] if repair.is_cordoned else [Step(text, cordon)])]
    if repair.is_cordoned:
        return [*checks, *repair.build_reboot_steps("If either shows a fault")]
    return [
        *checks,
        Step("If either shows a fault, cordon the node, so that it gets no new pods.", cordon),
        *repair.build_reboot_steps("If there is a fault, and its other work can be interrupted"),
        repair.build_uncordon_step("When the node is fixed, uncordon it."),
    ]
