"""The steps for each cause. For a node fault, they repair the node and require nothing of the job's owner."""

from gpustall.analysis.capacity import has_gpus
from gpustall.analysis.kueue_preemptions import build_kueue_finalizer_steps
from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.startup import causes
from gpustall.collectors.startup.attribution import StuckPod
from gpustall.collectors.startup.context import ProblemContext
from gpustall.collectors.startup.image_remedies import build_image_steps
from gpustall.collectors.startup.node_remedies import build_node_steps
from gpustall.collectors.startup.steps import (
    build_describe_step,
    build_driver_version_step,
    build_edit_step,
    build_field_step,
    build_node_log_step,
)
from gpustall.core.text import command
from gpustall.domain.findings import Step

# These errors fail any new pod on a node that the scheduler keeps choosing. A cordon helps if another node works.
_CORDON_ERRORS = (
    (causes.SANDBOX_FAILED, "timeout"),
    (causes.SANDBOX_FAILED, "pause"),
    (causes.CONTAINER_START_FAILED, "runtime"),
    (causes.POD_NETWORK_FAILED, "agent"),
)


def build_startup_steps(stuck: StuckPod, context: ProblemContext) -> list[Step]:
    cause, repair = stuck.failure.error.cause, context.repair
    if pod := context.blocking_pod:
        return [build_describe_step(pod, f"Fix pod {pod.name} first. These pods should then recover without a change.")]
    if cause in (*causes.TERMINATING_CAUSES, causes.NODE_LOST):
        return _build_termination_steps(stuck, repair)
    if cause is causes.OUT_OF_MEMORY and stuck.failure.error.variant != "killed":
        # No process has started, so there is no log.
        return [
            build_field_step(stuck.pod, "List the memory limits.", ".spec.containers[*].resources.limits.memory"),
            build_edit_step(stuck, "Raise the memory limit. Check its unit, since 512m means 0.512 bytes."),
        ]
    if cause in (*causes.SYMPTOM_CAUSES, causes.OUT_OF_MEMORY, causes.EVICTED_REPEATEDLY):
        return _build_container_steps(stuck, context, repair)
    steps = (
        build_image_steps(stuck, repair, is_node_fault=context.is_node_fault)
        or ([] if context.is_node_fault else _build_workload_steps(stuck))
        or build_node_steps(stuck, repair, context.nodes.get(stuck.pod.node))
    )
    if context.is_node_fault and context.peer and (cause, stuck.failure.error.variant) in _CORDON_ERRORS:
        return repair.wrap_in_cordon(*steps)
    return steps


def _build_workload_steps(stuck: StuckPod) -> list[Step]:
    pod, error = stuck.pod, stuck.failure.error
    match error.cause:
        case causes.SECRET_MISSING | causes.CONFIGMAP_MISSING:
            kind = "Secret" if error.cause is causes.SECRET_MISSING else "ConfigMap"
            inspect_step = Step(
                f"List the {kind}s.", command("kubectl get {} --namespace={}", kind.lower(), pod.namespace)
            )
            if error.variant == "key":
                inspect_step = build_describe_step(pod, f"See which {kind} the pod takes the key from.")
            missing = f"Add the key {error.name}" if error.variant == "key" else f"Create the {kind} {error.name}"
            return [
                inspect_step,
                Step(f"{missing}, and the pod starts by itself. If the name is wrong, correct the workload."),
            ]
        case causes.CONTAINER_CONFIG_INVALID if error.variant == "user":
            return [build_edit_step(stuck, "Set securityContext.runAsUser to a non-zero UID, or use a non-root image.")]
        case causes.CONTAINER_CONFIG_INVALID:
            return [build_describe_step(pod), build_edit_step(stuck, "Correct the setting that the message names.")]
        case causes.VOLUME_IN_USE_ELSEWHERE:
            claims = command("kubectl describe persistentvolumeclaims --namespace={}", pod.namespace)
            return [
                Step("Find the other pod, under Used By.", claims),
                Step("If both pods must run, put them on one node, or use separate or ReadWriteMany volumes."),
                Step("If this is a rolling update, use the Recreate strategy. Do not detach a volume that is in use."),
            ]
        case causes.RUNTIME_HANDLER_MISSING:
            classes = Step("List the RuntimeClasses and their handlers.", command("kubectl get runtimeclasses"))
            return [classes, Step("Create or correct the RuntimeClass, or configure its handler on the nodes.")]
        case causes.POD_NETWORK_FAILED if error.variant == "attachment":
            networks = command("kubectl get network-attachment-definitions --all-namespaces")
            return [Step("List the networks.", networks), Step("Create the network, or correct the pod's annotation.")]
        case causes.POD_NETWORK_FAILED if error.variant == "range":
            return [
                Step("Enlarge the range in the network's NetworkAttachmentDefinition, or release leaked addresses.")
            ]
        case causes.POD_NETWORK_FAILED if error.variant == "vf_request":
            fix = "Request the resource that the network's annotation k8s.v1.cni.cncf.io/resourceName names."
            return [build_edit_step(stuck, fix)]
        case causes.GPU_DRIVER_TOO_OLD:
            return [
                build_driver_version_step(),
                build_edit_step(stuck, "Unless the driver can be upgraded, use an older CUDA image."),
            ]
        case causes.GPU_RUNTIME_FAILED if error.variant == "image":
            fix = "Remove driver files from the image, and check its NVIDIA_VISIBLE_DEVICES and NVIDIA_REQUIRE values."
            return [build_describe_step(pod), build_edit_step(stuck, fix)]
        case causes.CONTAINER_START_FAILED if error.variant in ("command", "hook", "spec"):
            field_names = {"command": "command", "hook": "postStart hook", "spec": "user, working directory or mount"}
            return [
                build_describe_step(pod),
                build_edit_step(stuck, f"Correct the container's {field_names[error.variant]}, or its image."),
            ]
    return []


def _build_container_steps(stuck: StuckPod, context: ProblemContext, repair: NodeRepair) -> list[Step]:
    pod, error, container = stuck.pod, stuck.failure.error, stuck.failure.container
    if error.cause is causes.EVICTED_REPEATEDLY:
        return [
            build_describe_step(pod, "See which resource ran out, and which container used it."),
            build_edit_step(stuck, "If this workload used it, request that much, or write large files to a volume."),
            repair.build_describe_step("If it did not, find what else uses the resource on the node."),
        ]
    if container is None:
        gate = "Check the controller that should set the readiness gate's condition."
        return [build_describe_step(pod), *([Step(gate)] if error.variant == "gate" else [])]
    previous = (
        container.restart_count and error.cause not in causes.SLOW_START_CAUSES and stuck.failure.failed_at is None
    )
    logs = command("kubectl logs --namespace={} {} --container={} --tail=100", *pod.key, container.name)
    steps = [Step("Read the log of the run that failed.", logs and f"{logs} --previous")]
    if not previous:
        steps = [Step("Read the container's log.", logs)]
    if context.is_node_fault:
        if (node := context.nodes.get(pod.node)) and not has_gpus(node):
            steps.append(Step("If the node has no GPUs, keep the DaemonSet off it with a nodeSelector, and stop here."))
        steps.append(repair.build_driver_check_step())
        if container.name == "cuda-validation":
            fabric = "If the node has NVSwitches, check that Fabric Manager runs and matches the driver's version."
            steps.append(Step(fabric))
        return steps
    match error.cause:
        case causes.OUT_OF_MEMORY if container.memory_limit:
            fix = f"Raise the memory limit of container {container.name} above {container.memory_limit}, or use less."
            steps.append(build_edit_step(stuck, f"{fix} Files in /dev/shm count towards it."))
        case causes.OUT_OF_MEMORY:
            steps.append(build_edit_step(stuck, "The node ran out of memory. Request as much as the container needs."))
        case causes.PROBE_KILLS:
            steps.append(build_edit_step(stuck, "If it was still starting, add or lengthen its startupProbe."))
        case causes.CRASH_LOOP if error.variant == "completed":
            steps.append(Step("The command succeeds and is restarted. Keep it in the foreground, or run it as a Job."))
        case causes.CRASH_LOOP if context.peer:
            steps.append(
                repair.build_describe_step("The same pod runs elsewhere. If the log shows a GPU error, check the node.")
            )
        case causes.INIT_RUNNING:
            steps.append(Step("If it is making progress, wait. Otherwise fix what it is waiting for."))
        case causes.NOT_READY if error.variant == "exited":
            steps.append(build_edit_step(stuck, "Make the remaining container a native sidecar, so that it stops too."))
        case causes.NOT_READY:
            steps.append(build_describe_step(pod, "If the application is up, check the probe's port and path."))
    return steps


def _build_termination_steps(stuck: StuckPod, repair: NodeRepair) -> list[Step]:
    pod, error = stuck.pod, stuck.failure.error
    check_node = [
        repair.build_describe_step("Read the node's Ready condition."),
        Step(
            "Check that the machine is up and its kubelet runs. If the node returns, its pods recover or are removed."
        ),
    ]
    match error.cause:
        case causes.NODE_LOST:
            return check_node
        case causes.TERMINATING_NODE_LOST:
            taint = command("kubectl taint node {} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute", pod.node)
            condition = (
                "Only if the machine is confirmed powered off, mark it out of service. That removes its pods and "
                "detaches their volumes, which can corrupt data if it still runs. Remove the taint after the repair."
            )
            return [*check_node, Step(condition, taint)]
        case causes.TERMINATING_FINALIZER:
            return build_kueue_finalizer_steps(pod, error.name) or [
                build_field_step(pod, "List the finalizers. Each prefix names a controller.", ".metadata.finalizers"),
                Step("Check that the controller runs, and search its log for the pod's name."),
                Step(
                    "Only if it is uninstalled or its cleanup is done, remove that finalizer. This skips the cleanup.",
                    command("kubectl edit pod --namespace={} {}", *pod.key),
                ),
            ]
        case causes.TERMINATING_KILL_FAILED if error.variant == "sandbox":
            cni = repair.build_pod_list_step(
                "If the error is about the network, check the CNI plugin's pod on the node."
            )
            return [build_node_log_step(repair, pod.uid or pod.name), cni]
        case causes.TERMINATING_KILL_FAILED:
            blocked = Step(
                "On the node, look for processes in state D. Do not force-delete the pod: they would keep its GPUs.",
                command("ps -eo pid,stat,wchan:32,comm"),
            )
            reboot = repair.build_reboot_steps("If a process stays blocked in the driver or a mount")
            # Without the timeout, the drain would block indefinitely on the pod that cannot be killed.
            reboot[0] = Step(
                reboot[0].text, reboot[0].command and f"{reboot[0].command} --skip-wait-for-delete-timeout=60"
            )
            return repair.wrap_in_cordon(blocked, repair.build_kernel_log_step(), *reboot)
    return [
        build_node_log_step(repair, pod.uid or pod.name, "search the logs for a failing unmount"),
        repair.build_pod_list_step(
            "Check the CSI or DRA driver's pod on the node. A force deletion would leave the mount behind."
        ),
    ]
