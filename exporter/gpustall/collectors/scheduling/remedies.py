"""The steps that get a pod scheduled. None opens a faulty node to pods, or works around one."""

from collections.abc import Callable

from gpustall.analysis.gpus import NVIDIA_GPU, is_gpu_device
from gpustall.analysis.node_health import REBOOT_TAINT
from gpustall.analysis.node_repair import NodeRepair
from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.explanations import describe_amount
from gpustall.analysis.scheduling.label_mismatch import is_system_label
from gpustall.analysis.scheduling.scheduler_inactivity import DEFAULT_SCHEDULER, find_scheduling_condition
from gpustall.collectors.scheduling.causes import CAUSES
from gpustall.collectors.scheduling.holder_remedies import build_holder_steps
from gpustall.collectors.scheduling.pod_template import PodTemplate
from gpustall.collectors.scheduling.queue_remedies import build_queue_steps
from gpustall.collectors.scheduling.volume_remedies import build_claim_steps
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.pods import Pod
from gpustall.domain.resources import is_gpu
from gpustall.domain.workloads import WorkloadResolver

type _StepBuilder = Callable[[SchedulingDiagnosis, Pod, PodTemplate], list[Step]]
_NODE_CAUSES = (WaitCause.NO_NODES, WaitCause.NODE_MISSING, WaitCause.CORDONED, WaitCause.NODE_NOT_READY)
_LIST_TAINTS = command("kubectl get nodes -o custom-columns=NODE:.metadata.name,TAINTS:.spec.taints[*].key")
_HAMI_RESOURCES = ("nvidia.com/gpumem", "nvidia.com/gpucores")


def build_scheduling_steps(diagnosis: SchedulingDiagnosis, pod: Pod, workloads: WorkloadResolver) -> list[Step]:
    """Returns the steps for `diagnosis`. `pod` has the faulty spec: in a gang, it is the blocking member."""
    if diagnosis.needs_new_node:
        return [Step("The pod waits for a node from the node autoscaler. The workload needs no change.")]
    if diagnosis.fix.queue:
        return build_queue_steps(diagnosis.fix.queue, diagnosis.outlook)
    if holder_steps := build_holder_steps(diagnosis, pod, workloads):
        return holder_steps
    template = PodTemplate(pod, workloads.resolve(pod))
    for build_steps in (
        _BUILDERS_BY_CAUSE.get(diagnosis.cause),
        _BUILDERS_BY_SHORTAGE.get(diagnosis.shortage),
        _build_device_check_steps,
    ):
        if build_steps and (steps := build_steps(diagnosis, pod, template)):
            return steps
    return [Step(CAUSES.get_cause(diagnosis.cause).remedy, _build_inspection_command(diagnosis, pod))]


def _build_inspection_command(diagnosis: SchedulingDiagnosis, pod: Pod) -> str:
    constraints, namespace, cause = pod.spec.constraints, pod.namespace, diagnosis.cause
    if cause is WaitCause.VOLUME_MISSING:
        return command("kubectl -n {} get pvc", namespace)
    if cause.startswith("volume_") and constraints.volume_claims:
        return command(
            "kubectl -n {} describe {}", namespace, [f"pvc/{claim}" for claim in constraints.volume_claims[:5]]
        )
    if cause in (WaitCause.QUEUE_QUOTA, WaitCause.QUEUE_UNAVAILABLE) and diagnosis.subject:
        return command("kubectl describe queues.scheduling.volcano.sh/{}", diagnosis.subject)
    if cause is WaitCause.PREEMPTION_IN_PROGRESS and pod.nominated_node:
        return command("kubectl get pods -A --field-selector=spec.nodeName={}", pod.nominated_node)
    if cause is WaitCause.NETWORK_TOPOLOGY:
        return "kubectl get hypernodes"
    if cause is WaitCause.TAINT:
        return _LIST_TAINTS
    if cause in _NODE_CAUSES:
        return command("kubectl describe node/{}", diagnosis.fix.node) if diagnosis.fix.node else "kubectl get nodes"
    return _build_describe_pod_command(namespace, pod.name)


def _build_describe_pod_command(namespace: str, name: str) -> str:
    return command("kubectl -n {} describe pod/{}", namespace, name)


def _build_allocatable_command(resource: str) -> str:
    column = resource.replace(".", r"\.")
    return command("kubectl get nodes -o custom-columns=NODE:.metadata.name,ALLOCATABLE:.status.allocatable.{}", column)


def _build_device_check_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    """Returns steps that check which devices the nodes advertise.

    The scheduler's message is the same for devices that no node advertises as for devices that are in use or broken.
    """
    if diagnosis.cause not in (WaitCause.INSUFFICIENT_GPU, WaitCause.INSUFFICIENT_EXTENDED_RESOURCE):
        return []
    if diagnosis.fix.node:
        return [
            NodeRepair(diagnosis.fix.node).build_describe_step(
                "Wait for the node's GPUs. If this lasts, inspect the node."
            )
        ]
    text = "Check what the nodes advertise. If a node shows fewer devices than it has, fix its device plugin or driver."
    return [
        Step(text, _build_allocatable_command(diagnosis.resource or "nvidia.com/gpu")),
        Step("If the nodes are healthy and large enough, wait for running pods to end, or add nodes."),
    ]


def _build_label_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    fix = diagnosis.fix
    if not fix.keys:
        return []
    steps = [Step("List the labels that the nodes have.", command("kubectl get nodes -L {}", ",".join(fix.keys)))]
    if fix.selector:
        corrected = format_list(f"{key}={value}" for key, value in fix.selector)
        text = f"Correct the nodeSelector of {template.name} to {corrected}{template.rollout_hint}."
        return [*steps, Step(text, template.build_patch_command({"nodeSelector": dict(fix.selector)}))]
    if any(key.startswith("nvidia.com/") for key in fix.keys):
        steps.append(Step("If a GPU node lacks its nvidia.com labels, fix GPU Feature Discovery on that node."))
    if diagnosis.cause is WaitCause.NODE_SELECTOR and not any(map(is_system_label, fix.keys)):
        text = f"If {template.name} can run on any node, remove {format_list(fix.keys)} from its nodeSelector"
        steps.append(
            Step(
                f"{text}{template.rollout_hint}.",
                template.build_patch_command({"nodeSelector": dict.fromkeys(fix.keys)}),
            )
        )
    else:
        field = "nodeSelector" if diagnosis.cause is WaitCause.NODE_SELECTOR else "node affinity"
        steps.append(Step(f"If the {field} is wrong, correct it in {template.name}{template.rollout_hint}."))
    if fix.labels:
        text = f"If a node should have the label, add it. {fix.node} meets the pod's other requirements."
        steps.append(Step(text, command("kubectl label node/{} {}", fix.node, fix.labels)))
    return steps


def _build_faulty_node_steps(diagnosis: SchedulingDiagnosis, hint: str) -> list[Step]:
    """Returns a step that inspects the faulty node, followed by `hint`."""
    find_node_step = Step("Find the node, and read its conditions and events.", _LIST_TAINTS)
    return [NodeRepair(diagnosis.fix.node).build_describe_step() if diagnosis.fix.node else find_node_step, Step(hint)]


def _build_taint_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    fix = diagnosis.fix
    if fix.is_node_faulty:
        return _build_faulty_node_steps(
            diagnosis, "The node reports a fault. Have it repaired before any pod is let onto it."
        )
    if not fix.taints:
        return []
    if any(taint.key == "eks.amazonaws.com/compute-type" for taint in fix.taints):
        return [Step("A Fargate node holds one pod. Add other nodes, or add a Fargate profile and recreate the pod.")]
    names = format_list(map(taints.format_taint, fix.taints))
    is_control_plane = any(map(taints.is_control_plane, fix.taints))
    if is_control_plane:
        steps = [Step("Only control plane nodes match the pod. Add or repair worker nodes.", "kubectl get nodes")]
    else:
        steps = (
            [Step("Find out what the taint is for.", NodeRepair(fix.node).build_describe_step().command)]
            if fix.node
            else []
        )
    text = f"If {template.name} belongs on those nodes, tolerate {names}"
    text += (
        f"{template.rollout_hint}." if template.can_be_patched else ". This changes one pod, so edit its manifest too."
    )
    steps.append(Step(text, template.build_toleration_command(fix.taints)))
    # Control plane and GPU taints are permanent: without them, any pod could be scheduled on the node.
    if fix.node and not is_control_plane and not any(is_gpu(taint.key) for taint in fix.taints):
        removals = [f"{taint.key}:{taint.effect}-" for taint in fix.taints]
        text = "If the taint is no longer needed, remove it instead. That opens the node to every pod."
        steps.append(Step(text, command("kubectl taint node {} {}", fix.node, removals)))
    return steps


def _build_cordon_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    fix = diagnosis.fix
    if any(taint.key == REBOOT_TAINT for taint in fix.taints):
        text = "Karpenter opens the node again after the reboot. If that takes long, read its NodeClaim's conditions."
        return [Step(text, "kubectl describe nodeclaims.karpenter.sh")]
    if fix.is_node_faulty:
        return _build_faulty_node_steps(
            diagnosis, "The node has a fault or an unfinished upgrade. Keep it cordoned until that is fixed."
        )
    if not fix.node or any(
        taints.classify_taint(taint) is WaitCause.CORDONED and taint != taints.CORDON for taint in fix.taints
    ):
        return []
    return [
        NodeRepair(fix.node).build_describe_step("Find out why the node was cordoned."),
        Step("If that work is finished, uncordon it.", command("kubectl uncordon node/{}", fix.node)),
    ]


def _build_no_scheduler_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    if not (intended := diagnosis.fix.scheduler):
        return []
    text = f"If {intended} was meant, correct schedulerName in {template.name}{template.rollout_hint}."
    return [Step(text, template.build_patch_command({"schedulerName": intended}))]


def _build_queue_quota_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    text = "Waiting will not help. Raise the queue's quota or limit, request less, or use another queue."
    return [Step(text, _build_inspection_command(diagnosis, pod))] if diagnosis.outlook is Outlook.STUCK else []


def _build_extender_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    """Returns steps for an unresponsive extender, which is the only unknown cause that is known to be persistent."""
    if diagnosis.outlook is not Outlook.STUCK or "extender" not in diagnosis.explanation:
        return []
    return [
        Step("Read the error in the pod's events.", _build_describe_pod_command(pod.namespace, pod.name)),
        Step("Check that the extender runs, and that the scheduler can reach the urlPrefix in its configuration."),
    ]


def _build_rollout_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    return [
        Step("Check the Deployment's strategy.", command("kubectl -n {} describe {}", pod.namespace, template.name)),
        Step(
            "Let the update stop one old pod first. With a single replica, the service is then down until the new pod "
            "is ready, as with the Recreate strategy. If that is not acceptable, add GPUs for one more pod instead.",
            template.build_no_surge_command(),
        ),
    ]


def _build_dra_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    fix, slices = diagnosis.fix, "kubectl get resourceslices"
    if fix.missing_object:
        type, _, name = fix.missing_object.partition("/")
        text = f"Check the name {name} against those that exist. Correct it, or create the missing object."
        return [Step(text, command("kubectl -n {} get {}", pod.namespace, type))]
    if diagnosis.shortage is Shortage.UNAVAILABLE:
        return _build_unavailable_gpu_steps(diagnosis, pod, template)
    if fix.driver:
        return [Step(f"Check that the DRA driver {fix.driver} runs on the nodes, and read its log.", slices)]
    if diagnosis.shortage is Shortage.TOO_LARGE:
        text = "Check that the nodes publish all of their devices. If so, request fewer or add larger nodes."
        return [Step(text, slices)]
    if diagnosis.shortage is not Shortage.NONE:
        return [Step("Wait for a claim to be released, or add nodes.", "kubectl get resourceclaims -A")]
    steps = [Step("Read the pod's events.", _build_describe_pod_command(pod.namespace, pod.name))]
    if find_scheduling_condition(pod) is None:
        return [
            *steps,
            Step("The event FailedResourceClaimCreation names the missing template, or the quota to raise."),
        ]
    if references := pod.spec.constraints.resource_claims[:5]:
        steps.append(Step("Read what it requests.", command("kubectl -n {} describe {}", pod.namespace, references)))
    text = "Compare the class and selectors with the devices that the drivers publish."
    return [*steps, Step(text, "kubectl describe deviceclasses,resourceslices")]


def _build_unbound_claim_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    return build_claim_steps(diagnosis.fix.claim, pod.namespace) if diagnosis.fix.claim else []


def _build_native_group_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    resource, _, name = diagnosis.fix.missing_object.partition("/")
    if not name:
        return []
    return [
        Step(f"Look for PodGroup {name} and its minCount.", command("kubectl -n {} get {}", pod.namespace, resource)),
        Step(f"If it is missing, create it or correct schedulingGroup in {template.name}. Otherwise, add pods."),
    ]


def _build_too_large_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    max_requests, resource = diagnosis.fix.requests, diagnosis.resource
    if not max_requests:
        text = "Waiting will not help. If the nodes are healthy, request less or add nodes that are large enough."
        return [*_build_device_check_steps(diagnosis, pod, template)[:1], Step(text)]
    if resource.startswith(_HAMI_RESOURCES) and pod.spec.scheduler == DEFAULT_SCHEDULER and not max_requests[0][1]:
        text = (
            f"Nodes do not advertise {resource}, because HAMi's scheduler allocates it. HAMi's webhook skips "
            f"privileged containers, so set schedulerName to hami-scheduler in {template.name}{template.rollout_hint}."
        )
        return [Step(text, template.build_patch_command({"schedulerName": "hami-scheduler"}))]
    if diagnosis.fix.node:
        text = f"Find the device plugin for {resource} on {diagnosis.fix.node}. Its log says why it offers none."
        return [NodeRepair(diagnosis.fix.node).build_pod_list_step(text)]
    if missing_resources := [name for name, amount in max_requests if not amount]:
        steps = [
            Step(
                f"Check the spelling of {missing_resources[0]}, and which nodes advertise it.",
                _build_allocatable_command(missing_resources[0]),
            )
        ]
        text = "If a node has the devices, check that their device plugin runs there and tolerates the node's taints."
        if "/" in missing_resources[0]:
            steps.append(Step(text, "kubectl get daemonsets -A"))
        if missing_resources[0] == NVIDIA_GPU:
            steps.append(Step("If it runs and its log says that it cannot load NVML, run it with the nvidia runtime."))
        return steps
    amounts = format_list(describe_amount(name, amount) for name, amount in max_requests)
    text = f"If the pod can run with {amounts}, lower the request in {template.name}{template.rollout_hint}."
    steps = [
        Step(text, template.build_lower_requests_command(max_requests)),
        Step("Otherwise, add nodes that are large enough."),
    ]
    if is_gpu_device(resource):
        steps.insert(0, Step("Check that the nodes advertise all of their GPUs.", _build_allocatable_command(resource)))
    return steps


def _build_full_cluster_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    steps = [Step("The pod is queueing. Wait for running pods to end, or add nodes.")]
    if diagnosis.fix.pod:
        return [*steps, *_build_held_gpu_steps(diagnosis, pod, template)]
    return [*steps, *_build_unavailable_gpu_steps(diagnosis, pod, template)] if diagnosis.fix.node else steps


def _build_fragmentation_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    return [Step("Wait for one node to have room. To prevent this, configure the scheduler to bin-pack pods.")]


def _build_unavailable_gpu_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    return _build_faulty_node_steps(diagnosis, "Bring the node's GPUs back into service. The workload needs no change.")


def _build_held_gpu_steps(diagnosis: SchedulingDiagnosis, pod: Pod, template: PodTemplate) -> list[Step]:
    describe_command = _build_describe_pod_command(*diagnosis.fix.pod) if diagnosis.fix.pod else ""
    return [
        Step("Find out why the pod that holds the GPUs is not running.", describe_command),
        Step("Fix that pod, or ask its owner to stop it. The waiting workload needs no change."),
    ]


_BUILDERS_BY_CAUSE: dict[WaitCause, _StepBuilder] = {
    WaitCause.NODE_SELECTOR: _build_label_steps,
    WaitCause.NODE_AFFINITY: _build_label_steps,
    WaitCause.TAINT: _build_taint_steps,
    WaitCause.CORDONED: _build_cordon_steps,
    WaitCause.NO_SCHEDULER: _build_no_scheduler_steps,
    WaitCause.ROLLOUT_DEADLOCK: _build_rollout_steps,
    WaitCause.VOLUME_UNBOUND: _build_unbound_claim_steps,
    WaitCause.PODGROUP_MISSING: _build_native_group_steps,
    WaitCause.GANG_INCOMPLETE: _build_native_group_steps,
    WaitCause.DRA: _build_dra_steps,
    WaitCause.QUEUE_QUOTA: _build_queue_quota_steps,
    WaitCause.UNKNOWN: _build_extender_steps,
}
_BUILDERS_BY_SHORTAGE: dict[Shortage, _StepBuilder] = {
    Shortage.TOO_LARGE: _build_too_large_steps,
    Shortage.FULL: _build_full_cluster_steps,
    Shortage.FRAGMENTED: _build_fragmentation_steps,
    Shortage.UNAVAILABLE: _build_unavailable_gpu_steps,
    Shortage.HELD: _build_held_gpu_steps,
}
