"""The steps for errors of a node's runtime, network, volumes and devices. Each error decides whether to cordon."""

import re

from gpustall.analysis.node_repair import DaemonRole, NodeRepair
from gpustall.collectors.startup import causes
from gpustall.collectors.startup.attribution import StuckPod
from gpustall.collectors.startup.steps import (
    build_describe_step,
    build_driver_version_step,
    build_node_log_step,
)
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.nodes import Node

# The permission that Google Cloud, AWS or Azure names in a refusal.
_PERMISSION = re.compile(
    r"(?:[Pp]ermission '|Required '|does not have |to perform: |perform action ')(\w+[.:/][\w.:/]{1,120}\w)"
)
_TOOLKIT_FIXES = {
    "ldconfig": "Set ldconfig in the toolkit's config.toml to the node's real binary, such as @/sbin/ldconfig.",
    "cgroup": "Upgrade the toolkit to a release that supports the node's cgroup version. If the error names an eBPF "
    "program, check the sysctl net.core.bpf_jit_harden, which must not be 2.",
}


def build_node_steps(stuck: StuckPod, repair: NodeRepair, node: Node | None) -> list[Step]:
    """Returns the steps that inspect the node for the cause of the failure."""
    pod, error = stuck.pod, stuck.failure.error

    def build_plugin_step(name: str) -> Step:
        return repair.build_pod_list_step(f"Find the {name}'s pod on the node. Check that it runs, and read its log.")

    match error.cause:
        case _ if error.variant == "iam":
            return _build_iam_steps(stuck)
        case causes.STALE_DEVICE_ALLOCATION:
            return [
                repair.build_driver_check_step(),
                _build_recreate_step(stuck, "If it lists them all"),
                repair.build_plugin_restart_step("If the new pod fails in the same way"),
                repair.build_kernel_log_step("If a GPU is missing, look for its hardware error in the kernel log."),
            ]
        case causes.SANDBOX_RESTARTED:
            return [
                Step(
                    f"On node {pod.node}, check that each runtime handler, including nvidia, has SystemdCgroup = true "
                    "if the kubelet's cgroupDriver is systemd. Otherwise systemd stops the handler's sandboxes.",
                    command("crictl info"),
                ),
                Step("If one differs, correct it in the runtime's configuration, and restart the runtime."),
                build_node_log_step(repair, pod.name, "if none differs, find what stops the sandbox"),
            ]
        case causes.NODE_DISK_FULL:
            return [
                Step("On the node, find the full file system. Check inodes too, with -i.", command("df -h")),
                Step(
                    "If it holds images, enlarge it or remove the unused ones, which must then be pulled again.",
                    command("crictl rmi --prune"),
                ),
            ]
        case causes.VOLUME_ATTACH_FAILED:
            attachments = Step(
                "Find the volume's attachment, and describe it.", command("kubectl get volumeattachments")
            )
            if error.variant == "limit":
                return [attachments, Step("Set the CSI driver's volume limit to what the node can really attach.")]
            return [attachments, Step("Check that the CSI driver's controller runs, and read its csi-attacher log.")]
        case causes.VOLUME_MOUNT_FAILED if error.variant == "host_path":
            inspect_step = Step(f"On node {pod.node}, inspect the path.", command("ls -ld {}", error.name))
            return [
                inspect_step,
                Step("If a disk should be mounted there, mount it. Otherwise create or correct the path."),
            ]
        case causes.VOLUME_MOUNT_FAILED if error.variant == "driver":
            return [
                build_plugin_step("CSI driver"),
                Step("If it has none, check its DaemonSet's tolerations and node selector."),
            ]
        case causes.VOLUME_MOUNT_FAILED if error.variant == "api":
            return [
                build_node_log_step(repair, "failed to (list|watch)", "check that the kubelet can reach the API server")
            ]
        case causes.VOLUME_MOUNT_FAILED if error.variant == "export":
            fix = f"Allow node {pod.node} in the share's export or access policy, and check the volume's credentials."
            return [build_describe_step(pod), Step(fix)]
        case causes.VOLUME_MOUNT_FAILED if error.variant == "source":
            fix = "Create the share, bucket or path that the error names, or correct the volume's definition."
            return [build_describe_step(pod), Step(fix)]
        case causes.VOLUME_MOUNT_FAILED:
            return [
                build_describe_step(pod),
                build_plugin_step("CSI driver"),
                Step("Check that the node can reach the storage server."),
            ]
        case causes.POD_NETWORK_FAILED if error.variant in ("addresses", "vpc_addresses"):
            return _build_address_steps(stuck, repair, node)
        case causes.POD_NETWORK_FAILED if error.variant == "sriov":
            return [
                Step(f"On node {pod.node}, check the network interface and its virtual functions.", "ip link show"),
                build_plugin_step("SR-IOV device plugin"),
                _build_recreate_step(stuck, "Once the virtual functions exist and the plugin has listed them again"),
            ]
        case causes.POD_NETWORK_FAILED:
            files = command("ls /etc/cni/net.d /opt/cni/bin")
            return [
                build_plugin_step("CNI plugin"),
                Step(f"On node {pod.node}, check the CNI configuration and binaries.", files),
            ]
        case causes.RUNTIME_HANDLER_MISSING:
            handlers = Step("On the node, list the runtime's handlers.", command("crictl info"))
            return [handlers, build_plugin_step("container toolkit" if "nvidia" in error.name else "runtime installer")]
        case causes.SANDBOX_FAILED if error.variant == "pause":
            return [Step("On the node, check the runtime's sandbox image and its registry.", command("crictl info"))]
        case causes.DRA_PREPARE_FAILED:
            return _build_dra_steps(stuck, repair)
        case cause if cause is causes.GPU_CDI_UNRESOLVABLE or error.variant == "cdi":
            return [
                Step(f"On node {pod.node}, list the CDI devices.", command("nvidia-ctk cdi list")),
                repair.build_driver_check_step(),
                repair.build_plugin_restart_step("If the driver works and a device is not listed", DaemonRole.TOOLKIT),
                repair.build_plugin_restart_step("If it is still not listed"),
                _build_recreate_step(stuck, "If the node's GPUs or MIG layout have changed"),
            ]
        case causes.GPU_DRIVER_TOO_OLD:
            return [
                build_driver_version_step(),
                Step("Upgrade this node's driver to the version of the nodes that work."),
            ]
        case causes.GPU_RUNTIME_FAILED:
            return _build_gpu_runtime_steps(stuck, repair)
        case causes.CONTAINER_START_FAILED if error.variant == "image_store":
            return [
                Step(
                    f"On node {pod.node}, list the incomplete images.", command("ctr --namespace=k8s.io images check")
                ),
                Step("If the registry still has the image, remove it with `crictl rmi`. The kubelet pulls it again."),
            ]
    return [build_describe_step(pod), build_node_log_step(repair, pod.name)]


def _build_iam_steps(stuck: StuckPod) -> list[Step]:
    pod = stuck.pod
    match = _PERMISSION.search(" ".join(stuck.failure.evidence))
    permission = f"the permission {match[1]}" if match else "the access that the error names"
    if stuck.failure.error.cause is causes.VOLUME_ATTACH_FAILED:
        return [Step(f"Grant {permission} to the cloud identity of the CSI driver's controller. It then retries.")]
    account = (pod.failure_details and pod.failure_details.service_account) or "default"
    return [
        Step(
            f"See which cloud identity ServiceAccount {account} is bound to, if any.",
            command("kubectl get serviceaccount --namespace={} {} --output=yaml", pod.namespace, account),
        ),
        Step(
            f"Create the missing IAM binding, so that ServiceAccount {pod.namespace}/{account} has {permission}. If "
            "the volume uses the CSI driver's identity or a Secret, grant it to that. The kubelet then retries."
        ),
    ]


def _build_address_steps(stuck: StuckPod, repair: NodeRepair, node: Node | None) -> list[Step]:
    max_pods = node.capacity.get("pods", 0) // 1000 if node else 0
    limit = f"maxPods ({max_pods})" if max_pods else "maxPods"
    count = repair.build_pod_list_step("Count the node's pods that have an IP address of their own.")
    if stuck.failure.error.variant == "addresses":
        return [
            count,
            Step(f"If they fill the node's range or its IP pool, enlarge that, or lower the kubelet's {limit} to fit."),
            Step("If they do not, the CNI plugin has leaked addresses. Release those that belong to no pod."),
        ]
    return [
        count,
        Step(
            f"If they fill the network interfaces of the instance type, lower the kubelet's {limit} to that number, or "
            "set ENABLE_PREFIX_DELEGATION in the aws-node DaemonSet."
        ),
        Step(
            "If they do not, look for a full subnet or a denied EC2 call in this log on the node. Then add a subnet, "
            "or grant the permission.",
            command("tail --lines=100 /var/log/aws-routed-eni/ipamd.log"),
        ),
    ]


def _build_dra_steps(stuck: StuckPod, repair: NodeRepair) -> list[Step]:
    pod = stuck.pod
    claims = command("kubectl describe resourceclaims --namespace={}", pod.namespace)
    match stuck.failure.error.variant:
        case "version":
            return [
                Step("Get the kubelet's version.", command("kubectl get node {}", pod.node)),
                Step("List the served versions.", command("kubectl get --raw /apis/resource.k8s.io")),
                Step(
                    "Upgrade the kubelet to the API server's version, or enable the version that it uses in the API "
                    "server's --runtime-config, such as resource.k8s.io/v1beta1. The DRA driver has not been called."
                ),
            ]
        case "api":
            return [build_node_log_step(repair, "ResourceClaim", "find why the API server fails the kubelet's request")]
        case "claim":
            return [
                Step("Check the claim.", claims),
                _build_recreate_step(stuck, "Once the claim or its template exists"),
            ]
        case "mps":
            return [
                Step(
                    "Find the Deployment mps-control-daemon-<claim UID>, and describe its ReplicaSet and its pod.",
                    command("kubectl get deployments --all-namespaces"),
                ),
                repair.build_plugin_log_step(DaemonRole.DRA_PLUGIN),
            ]
    log_step = repair.build_plugin_log_step(DaemonRole.DRA_PLUGIN)
    if stuck.failure.error.variant == "driver":
        return [log_step, Step("If it has no pod there, check its DaemonSet's tolerations and node selector.")]
    return [log_step, Step("Check the claim's allocation and configuration.", claims)]


def _build_recreate_step(stuck: StuckPod, condition: str) -> Step:
    pod = stuck.pod
    if pod.is_finished:
        return Step(f"{condition}, run the workload again. A new pod gets a new allocation.")
    replacement = "Its replacement gets" if pod.owner else "Nothing recreates it, so create it again to get"
    delete = command("kubectl delete pod --namespace={} {}", *pod.key)
    return Step(f"{condition}, delete the pod. {replacement} a new allocation.", delete)


def _build_gpu_runtime_steps(stuck: StuckPod, repair: NodeRepair) -> list[Step]:
    variant, toolkit_step = stuck.failure.error.variant, repair.build_plugin_log_step(DaemonRole.TOOLKIT)
    if variant == "mismatch":
        reboot_steps = repair.build_reboot_steps("If it reports the mismatch too")
        return repair.wrap_in_cordon(repair.build_driver_check_step(), *reboot_steps)
    if variant == "driver":
        return repair.build_driver_repair_steps()
    if variant == "amd":
        return [repair.build_driver_check_step(), repair.build_plugin_log_step()]
    if variant in _TOOLKIT_FIXES:
        return [toolkit_step, Step(_TOOLKIT_FIXES[variant])]
    fallback = "switch from crun to runc" if variant == "oci_hook" else "restore the previous version"
    return [
        repair.build_driver_check_step(),
        toolkit_step,
        Step(
            "If the driver works, see whether the node's OS, container runtime or OCI runtime has changed.",
            command("kubectl get nodes --output=wide"),
        ),
        Step(
            f"If so, upgrade the OCI runtime and the container toolkit to versions that work together, or {fallback}."
        ),
    ]
