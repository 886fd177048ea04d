"""The steps that get a Workload admitted. None removes a gate or resumes a Job, which would bypass the quota."""

from gpustall.analysis.kueue_preemptions import build_pod_group_steps
from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.collectors.kueue.liveness import CONTROLLER_LABELS
from gpustall.collectors.kueue.pending_workloads import PendingWorkload, get_pod_group_name
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_workloads import WorkloadPhase, WorkloadStatus

_ALL_WORKLOADS = "kubectl get workloads.kueue.x-k8s.io --all-namespaces"
_SELECTOR = ",".join(f"{key}={value}" for key, value in CONTROLLER_LABELS.items())
_FIND_KUEUE = Step(
    "Check that Kueue is running.", command("kubectl get pods --all-namespaces --selector={}", _SELECTOR)
)
_READ_LOG = Step(
    "Read Kueue's log. Change the namespace if Kueue is installed in another.",
    command("kubectl -n kueue-system logs --selector={} --tail=200", _SELECTOR),
)


def build_admission_steps(
    diagnosis: KueueDiagnosis, route: QueueChain, pending: PendingWorkload, status: WorkloadStatus | None
) -> list[Step]:
    steps = list(diagnosis.steps) or _build_cause_steps(diagnosis, route, pending, status)
    if diagnosis.cause is causes.CHECK_PENDING:
        steps = _add_check_steps(steps, diagnosis, pending, status)
    if diagnosis.blocked_count and diagnosis.outlook is Outlook.STUCK:
        text = "To let the rest of the queue run meanwhile, deactivate this Workload. Setting active to true undoes it."
        steps.append(Step(text, _format_set_active_command(pending, "false")))
    return steps


def _add_check_steps(
    steps: list[Step], diagnosis: KueueDiagnosis, pending: PendingWorkload, status: WorkloadStatus | None
) -> list[Step]:
    steps = [_build_describe_workload_step("Read the state and message of each admission check.", pending), *steps]
    is_stale = status and status.phase is WorkloadPhase.WAITING and diagnosis.outlook is Outlook.STUCK
    # Kueue deletes plain pods with their Workload.
    if is_stale and pending.owner.name and not pending.pods:
        delete = command("kubectl -n {} delete workloads.kueue.x-k8s.io {}", pending.namespace, pending.name)
        steps.append(
            Step("Delete the Workload. Kueue creates a new one for the job, and starts its checks again.", delete)
        )
    return steps


def _build_cause_steps(
    diagnosis: KueueDiagnosis, route: QueueChain, pending: PendingWorkload, status: WorkloadStatus | None
) -> list[Step]:
    namespace, is_stuck = pending.namespace, diagnosis.outlook is Outlook.STUCK
    match diagnosis.cause:
        case causes.QUOTA_IN_USE if diagnosis.outlook is not Outlook.QUEUED and diagnosis.flavors:
            holders = (
                "Scale in or stop a holder that does not end"
                if is_stuck
                else "Check whether the holders will end. If not, stop one"
            )
            return [
                _build_describe_queue_step("Read the queue's quotas and usage.", route),
                Step(f"{holders}, or submit the job to another queue. {format_quota_remedy(diagnosis, route)}"),
            ]
        case causes.QUOTA_IN_USE:
            return [
                _build_describe_queue_step(
                    "Wait for other Workloads to finish. The queue's status shows its usage.", route
                )
            ]
        case causes.QUOTA_TOO_SMALL:
            return [
                _build_describe_queue_step("Compare the request with the queue's quotas.", route),
                Step(
                    f"Submit the job again with less {diagnosis.resource or 'in its requests'}, or to a larger queue. "
                    + format_quota_remedy(diagnosis, route)
                ),
            ]
        case causes.NO_MATCHING_FLAVOR:
            return [
                Step("Read the flavors' node labels and taints.", "kubectl get resourceflavors.kueue.x-k8s.io -o yaml"),
                Step(
                    "Submit the job again to a queue with a flavor that is meant for it, or correct its pod template."
                ),
            ]
        case causes.NOT_COVERED:
            resource = diagnosis.resource or "the resource"
            return [
                _build_describe_queue_step("Read the queue's resourceGroups.", route),
                Step(f"Add {resource} to coveredResources with a quota in each flavor, or remove the request."),
            ]
        case causes.TOPOLOGY_NO_FIT if diagnosis.depends_on:
            describe = command("kubectl describe node {}", diagnosis.depends_on[0].removeprefix("Node//"))
            return [Step("Find out why the nodes are out of service. The job is admitted when they return.", describe)]
        case causes.TOPOLOGY_NO_FIT:
            remedy = "Submit the job again with fewer pods or a wider topology level, or add nodes to a domain."
            return [
                _build_describe_workload_step("Read the Workload's topologyRequest and status.", pending),
                Step(remedy if is_stuck else "Check which pods use the nodes of the topology."),
            ]
        case causes.NAMESPACE_NOT_ALLOWED:
            return [
                _build_describe_queue_step(
                    "Read the queue's namespaceSelector. If it is missing, it selects no namespace.", route
                ),
                Step("Read the namespace's labels.", command("kubectl get namespace {} --show-labels", namespace)),
                Step("If the namespace is meant to use this queue, add the label or change the selector."),
            ]
        case causes.LIMIT_RANGE:
            return [
                Step("Read the limits.", command("kubectl -n {} describe limitranges", namespace)),
                Step(diagnosis.cause.remedy),
            ]
        case causes.QUEUE_MISSING:
            return _build_missing_queue_steps(diagnosis, namespace)
        case causes.QUEUE_STOPPED:
            return _build_stopped_queue_steps(diagnosis)
        case causes.QUEUE_MISCONFIGURED:
            return [
                _build_describe_queue_step("Read the queue's Active condition.", route),
                Step("Create or repair what it names, or remove the reference. Kueue then resumes by itself."),
            ]
        case causes.BLOCKED_BY_HEAD if diagnosis.depends_on:
            _, head_namespace, head = diagnosis.depends_on[0].split("/", 2)
            hint = "Fix or deactivate the Workload at the head." if is_stuck else "Wait for the head to be admitted."
            return [Step(hint, command("kubectl -n {} describe workloads.kueue.x-k8s.io {}", head_namespace, head))]
        case causes.BLOCKED_BY_HEAD:
            return [Step("Find the head, which is first by priority and then age.", _ALL_WORKLOADS)]
        case causes.CHECK_PENDING:
            return [
                Step(
                    "If a check never answers, check its controller.", "kubectl describe admissionchecks.kueue.x-k8s.io"
                )
            ]
        case causes.REQUEUE_BACKOFF:
            events = command("kubectl -n {} get events --field-selector=type=Warning", namespace)
            return [Step("Find out why its pods did not start. They are gone, but their Events last an hour.", events)]
        case causes.DEACTIVATED if status and "maximum execution time" in status.eviction_message:
            limit = f" above {status.max_execution_seconds}" if status.max_execution_seconds else ""
            return [
                Step(
                    f"To give it more time, first raise the job's label kueue.x-k8s.io/max-exec-time-seconds{limit}. "
                    "The time that it has run counts, so it would otherwise be deactivated again at once."
                ),
                Step(
                    "Then reactivate it. Or delete the job if it is not needed.",
                    _format_set_active_command(pending, "true"),
                ),
            ]
        case causes.PODS_MISSING:
            return build_pod_group_steps(namespace, pending.name)
        case causes.DEACTIVATED:
            return [
                _build_describe_workload_step("Read why it was deactivated.", pending),
                Step(
                    "After you fix that, reactivate it. Or delete the job if it is not needed.",
                    _format_set_active_command(pending, "true"),
                ),
            ]
        case causes.NOT_CREATED:
            return _build_missing_workload_steps(diagnosis, pending)
        case causes.ADMISSION_ERROR:
            return [_build_describe_workload_step("Read the error in its conditions.", pending), _FIND_KUEUE, _READ_LOG]
        case causes.CONTROLLER_DOWN:
            return [_FIND_KUEUE, _READ_LOG]
        case causes.UNKNOWN if pending.name:
            return [
                _build_describe_workload_step("Read its conditions.", pending),
                _build_describe_queue_step("Read its queue's state.", route),
                _FIND_KUEUE,
            ]
        case causes.UNKNOWN:
            read = command("kubectl -n {} get workloads.kueue.x-k8s.io -o yaml", namespace)
            return [Step("Read the namespace's Workloads, or give them to gpustall doctor with the queues.", read)]
        case _:
            return [_build_describe_workload_step(diagnosis.cause.remedy, pending)]


def format_quota_remedy(diagnosis: KueueDiagnosis, route: QueueChain) -> str:
    """Returns a sentence that names the limits which an administrator can raise."""
    quotas = route.cluster.list_quotas(diagnosis.resource) if route.cluster else []
    has_limit = any(quota.borrowing_limit is not None for quota in quotas if quota.flavor in diagnosis.flavors)
    field = "nominalQuota or borrowingLimit" if has_limit else "nominalQuota"
    flavors = f" of {diagnosis.resource} in flavor {format_list(diagnosis.flavors)}" if diagnosis.flavors else ""
    return f"Raise the {field}{flavors} only if the cluster has the capacity."


def _build_describe_workload_step(text: str, pending: PendingWorkload) -> Step:
    return Step(text, command("kubectl -n {} describe workloads.kueue.x-k8s.io {}", pending.namespace, pending.name))


def _build_describe_queue_step(text: str, route: QueueChain) -> Step:
    if route.cluster_name:
        return Step(text, command("kubectl describe clusterqueues.kueue.x-k8s.io {}", route.cluster_name))
    return Step(text, "kubectl describe clusterqueues.kueue.x-k8s.io")


def _format_set_active_command(pending: PendingWorkload, value: str) -> str:
    patch = f'{{"spec":{{"active":{value}}}}}'
    return command(
        "kubectl -n {} patch workloads.kueue.x-k8s.io {} --type=merge -p {}", pending.namespace, pending.name, patch
    )


def _build_missing_queue_steps(diagnosis: KueueDiagnosis, namespace: str) -> list[Step]:
    if diagnosis.root_object.startswith("ClusterQueue/"):
        return [
            Step("List the ClusterQueues.", "kubectl get clusterqueues.kueue.x-k8s.io"),
            Step("Create the ClusterQueue, or replace the LocalQueue with one that points to an existing one."),
        ]
    return [
        Step("List the namespace's queues.", command("kubectl -n {} get localqueues.kueue.x-k8s.io", namespace)),
        Step("Set the job's kueue.x-k8s.io/queue-name label to one of them, or create the LocalQueue."),
    ]


def _build_stopped_queue_steps(diagnosis: KueueDiagnosis) -> list[Step]:
    kind, namespace, name = diagnosis.root_object.split("/", 2)
    resource, patch = [f"{kind.lower()}s.kueue.x-k8s.io", name], '{"spec":{"stopPolicy":"None"}}'
    if namespace:
        show = command("kubectl -n {} get {} -o yaml --show-managed-fields", namespace, resource)
        resume = command("kubectl -n {} patch {} --type=merge -p {}", namespace, resource, patch)
    else:
        show = command("kubectl get {} -o yaml --show-managed-fields", resource)
        resume = command("kubectl patch {} --type=merge -p {}", resource, patch)
    return [Step("Find out who stopped the queue, and why.", show), Step("When their work is done, resume it.", resume)]


def _build_missing_workload_steps(diagnosis: KueueDiagnosis, pending: PendingWorkload) -> list[Step]:
    if "WorkloadPriorityClass" in diagnosis.explanation:
        classes = "kubectl get workloadpriorityclasses.kueue.x-k8s.io"
        return [Step("If the priority class is not listed, create it or correct the label.", classes), _READ_LOG]
    if pending.pods and get_pod_group_name(pending.pods[0]):
        pods = command("kubectl -n {} get pods --label-columns=kueue.x-k8s.io/pod-group-name", pending.namespace)
        remedy = "Create any missing pods, or submit the group again with the right pod-group-total-count annotation."
        return [Step("Count the pods of the group.", pods), Step(remedy)]
    return [_FIND_KUEUE, _READ_LOG, Step("Check that Kueue's configuration includes this kind and this namespace.")]
