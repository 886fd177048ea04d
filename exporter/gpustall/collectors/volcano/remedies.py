"""The steps of each remedy. Inspection comes first, and a command that destroys work says so."""

from collections.abc import Sequence

from gpustall.analysis.node_repair import NodeRepair
from gpustall.analysis.queues import QueueRefusal, QueueRefusalReason
from gpustall.collectors.volcano import causes
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.collectors.volcano.liveness import Liveness, StallType
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Outlook, Step

WAIT_FOR_QUEUE = Step("Wait for other jobs in the queue to finish, or raise the queue's limit.")
FREE_THE_QUEUE = Step("Raise the queue's limit, use another queue, or ask the holders' owners to scale them in.")
FREE_THE_CLUSTER = Step("Add nodes, request less, or ask the owners of the services on the nodes to scale them in.")
WAIT_FOR_CLUSTER = Step("Wait for other jobs to finish, or add nodes.")
TOO_LARGE = Step("Submit the job again with smaller requests or fewer pods, or add nodes.")
FIX_THE_POD = Step("One of its pods fits on no node. Follow the steps in that pod's finding.")
RESTORE_GPUS = Step("Bring the GPUs that are out of service back. This job does not need to change.")
OVER_GUARANTEES = Step("Lower spec.guarantee in the other queues, add nodes, or submit the job with smaller requests.")
CONFIRM_NOT_LEAF = Step("Before you go on, confirm that the Volcano scheduler's log has the error `is not leaf queue`.")
FIX_THE_CAUSE = Step("Fix the finding that causes this one. This job does not need to change.")
READ_ERRORS = Step("If the PodGroup's events give no reason, read the errors in the Volcano scheduler's log.")
_QUEUE_CAUSES = (causes.QUEUE_QUOTA, causes.QUEUE_UNAVAILABLE, causes.NOT_ENQUEUED)
_MAX_NODES = 3


def build_group_steps(diagnosis: GroupDiagnosis) -> list[Step]:
    namespace, steps = diagnosis.namespace, []
    if nodes := sorted(diagnosis.rejecting_nodes)[:_MAX_NODES]:
        # The admission finding knows whether the node needs a cordon. Many rejections do not.
        return [
            *(NodeRepair(node).build_describe_step(f"Check node {node}, which rejects the pods.") for node in nodes),
            Step("Fix the node. The job does not need to change.", command("gpustall doctor --node {}", nodes[0])),
        ]
    if diagnosis.pod:
        steps.append(
            Step("Describe the pod that blocks the gang.", _format_describe_command(namespace, "pod", diagnosis.pod))
        )
    if diagnosis.cause is causes.POD_CREATION_REFUSED:
        if any("quota" in line for line in diagnosis.evidence):
            steps.append(Step("Check the ResourceQuotas.", _format_describe_command(namespace, "resourcequota")))
    elif diagnosis.group:
        steps.append(
            build_describe_group_step("Read the PodGroup's conditions and events.", namespace, diagnosis.group)
        )
    if diagnosis.queue and diagnosis.cause in _QUEUE_CAUSES and not diagnosis.steps:
        steps.append(build_get_queue_step(diagnosis.queue))
    return [*steps, *(diagnosis.steps or [Step(diagnosis.cause.remedy)])]


def build_refusal_steps(refusal: QueueRefusal) -> tuple[Step, ...]:
    if refusal.reason is QueueRefusalReason.MISSING:
        return (
            Step("Create the queue, or submit the job to one that exists.", "kubectl get queues.scheduling.volcano.sh"),
        )
    if refusal.reason is QueueRefusalReason.CLOSED:
        return build_closed_queue_steps(refusal.queue)
    too_small = Step("Raise the queue's spec.capability, or submit the job again with smaller requests.")
    if refusal.reason is QueueRefusalReason.OVER_CAPABILITY:
        return build_get_queue_step(refusal.queue), too_small
    return build_get_queue_step(refusal.queue), FREE_THE_QUEUE if refusal.outlook is Outlook.STUCK else WAIT_FOR_QUEUE


def build_resource_quota_steps(namespace: str) -> tuple[Step, ...]:
    text = "Check the namespace's ResourceQuotas. Raise the one that is too small, or free some of it."
    return (Step(text, _format_describe_command(namespace, "resourcequota")),)


def build_closed_queue_steps(queue: str) -> tuple[Step, ...]:
    text = "If the queue was closed on purpose, submit the job to another queue. Otherwise open it."
    return build_get_queue_step(queue), Step(text, command("vcctl queue operate --action open --name {}", queue))


def build_parent_queue_steps(
    diagnosis: GroupDiagnosis, children: Sequence[str], *, has_started: bool
) -> tuple[Step, ...]:
    target = f"one of its child queues ({format_list(children)})" if children else "a queue that has no children"
    if has_started or diagnosis.workload.group != "batch.volcano.sh":
        return (Step(f"Stop the workload and submit it again to {target}. Stopping it loses any unsaved work."),)
    job = diagnosis.namespace, diagnosis.workload.name
    return (
        Step("Keep a copy of the Job.", command("kubectl -n {} get jobs.batch.volcano.sh {} -o yaml", *job)),
        Step(
            f"Delete the Job, which also stops any pods that it has, and submit it again to {target}.",
            command("kubectl -n {} delete jobs.batch.volcano.sh {}", *job),
        ),
    )


def build_describe_group_step(text: str, namespace: str, name: str) -> Step:
    return Step(text, _format_describe_command(namespace, "podgroups.scheduling.volcano.sh", name))


def build_get_queue_step(name: str) -> Step:
    text = f"Check the state and limits of queue {name}."
    return Step(text, command("kubectl get queues.scheduling.volcano.sh {} -o yaml", name))


def build_invalid_hierarchy_steps() -> list[Step]:
    columns = "NAME:.metadata.name,PARENT:.spec.parent,CAPABILITY:.spec.capability,DESERVED:.spec.deserved"
    listing = command("kubectl get queues.scheduling.volcano.sh -o custom-columns={}", columns)
    return [
        Step("List the queues with their parents and limits.", listing),
        Step(causes.QUEUE_HIERARCHY_INVALID.remedy),
    ]


def build_stalled_enqueue_steps(namespace: str) -> list[Step]:
    configuration = command("kubectl -n {} describe configmaps", namespace)
    return [
        _build_log_step(namespace),
        Step("Check the actions and plugins in the scheduler's configuration.", configuration),
    ]


def build_panic_steps(message: str, namespace: str) -> list[Step]:
    read = _build_previous_log_step(
        "Read the stack trace. Its first Volcano frame names the plugin or action.", namespace
    )
    if "failed calling webhook" in message:
        text = "The scheduler cannot start without that webhook. Check that it runs and the API server can reach it."
        return [read, Step(text, command("kubectl -n {} get pods,endpoints", namespace))]
    return [read, Step("Correct the object that triggers the panic, or upgrade to a Volcano release that fixes it.")]


def build_stall_steps(liveness: Liveness, namespace: str) -> list[Step]:
    """Returns the steps for the type of stall. A restart is suggested only for a scheduler that hangs."""
    if liveness.stall is StallType.NO_PODS:
        text = "Check why the scheduler's Deployment has no pods."
        return [Step(text, command("kubectl -n {} describe deployment -l app=volcano-scheduler", namespace))]
    if liveness.stall is StallType.NOT_RUNNING:
        describe = command("kubectl -n {} describe pod -l app=volcano-scheduler", namespace)
        crashed = _build_previous_log_step("If it crashed, read the previous container's log.", namespace)
        return [Step("Check why the scheduler's container is not running.", describe), crashed]
    leases = Step(
        "Check the scheduler's pods and who holds the lease.", command("kubectl -n {} get pods,leases", namespace)
    )
    if liveness.stall is StallType.LEASE:
        if any("forbidden" in line for line in liveness.evidence):
            return [leases, Step("Grant the scheduler's ServiceAccount the RBAC permission that the error names.")]
        return [_build_log_step(namespace), leases, Step("Check that the scheduler can reach the API server.")]
    return [_build_log_step(namespace), leases, _build_restart_step("If the scheduler hangs", namespace)]


def build_inactive_log_steps(namespace: str) -> list[Step]:
    return [
        Step("Check whether Volcano's own metric volcano_e2e_scheduling_latency_milliseconds_count is increasing."),
        Step(f"If it is, the log level is too low. {causes.LOG_LEVEL_TOO_LOW.remedy}"),
        _build_restart_step("If it is not", namespace),
    ]


def _format_describe_command(namespace: str, *arguments: str) -> str:
    if namespace:
        return command("kubectl -n {} describe {}", namespace, arguments)
    # Some log lines give no namespace, and kubectl takes no name together with --all-namespaces.
    return command("kubectl describe {} --all-namespaces", arguments) if len(arguments) == 1 else ""


def _build_log_step(namespace: str) -> Step:
    read = command("kubectl -n {} logs -l app=volcano-scheduler --prefix --tail=500", namespace)
    return Step("Read the end of the scheduler's log. Error lines start with E.", read)


def _build_previous_log_step(text: str, namespace: str) -> Step:
    return Step(text, command("kubectl -n {} logs -l app=volcano-scheduler --previous --tail=200", namespace))


def _build_restart_step(condition: str, namespace: str) -> Step:
    text = f"{condition}, restart the scheduler. Running jobs are not affected."
    return Step(text, command("kubectl -n {} delete pod -l app=volcano-scheduler", namespace))
