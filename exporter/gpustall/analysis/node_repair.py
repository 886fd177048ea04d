"""The steps that inspect and repair a GPU node. Each sequence inspects before it drains or reboots."""

import math
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from gpustall.analysis.capacity import has_gpus
from gpustall.analysis.gpus import get_gpu_resource_name
from gpustall.analysis.idle_pods import Stall, find_stall
from gpustall.analysis.vendors import NVIDIA, Vendor, find_daemon_vendor, get_resource_vendor
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot

OPERATOR_DRIVER_ROOT = "/run/nvidia/driver"
GKE_DRIVER_ROOT = "/home/kubernetes/bin/nvidia"


class DaemonRole(StrEnum):
    """A DaemonSet's function for a node's GPUs, in dependency order."""

    INSTALLER = "driver installer"
    DRIVER = "driver"
    TOOLKIT = "container toolkit"
    VALIDATOR = "validator"
    PLUGIN = "device plugin"
    DRA_PLUGIN = "DRA driver"
    MIG_MANAGER = "MIG manager"


# The first entry that occurs in a pod's name decides. None marks pods that only share the plugin's name.
_ROLE_BY_NAME = {
    "mps-control": None,
    "discovery": None,
    "device-plugin-validator": None,
    "device-plugin": DaemonRole.PLUGIN,
    "nvidia-operator-validator": DaemonRole.VALIDATOR,
    "nvidia-container-toolkit": DaemonRole.TOOLKIT,
    **dict.fromkeys(("dra-driver", "resource-driver", "kubelet-plugin", "kubeletplugin"), DaemonRole.DRA_PLUGIN),
    **dict.fromkeys(("gpu-plugin", "npu-plugin", "deviceplugin", "rdma-shared-dp"), DaemonRole.PLUGIN),
    "nvidia-mig-manager": DaemonRole.MIG_MANAGER,
    "habana-ai-runtime": DaemonRole.TOOLKIT,
    "habana-ai-driver": DaemonRole.DRIVER,
    "nvidia-driver-installer": DaemonRole.INSTALLER,
    "nvidia-driver": DaemonRole.DRIVER,
    "nvidia-gpu-driver": DaemonRole.DRIVER,
}


def get_daemon_role(pod: Pod) -> DaemonRole | None:
    if pod.owner is None or pod.owner.kind != "DaemonSet" or pod.is_finished:
        return None
    return find_role_by_name(pod.name)


def find_role_by_name(name: str) -> DaemonRole | None:
    """Returns the role of a DaemonSet, or of its pod, that is called `name`."""
    return next((role for part, role in _ROLE_BY_NAME.items() if part in name), None)


def find_pod_vendor(pod: Pod) -> Vendor | None:
    return find_daemon_vendor(pod.namespace, pod.name.rpartition("-")[0])


def get_daemon_node(pod: Pod) -> str | None:
    """Returns the node of a pod that has a DaemonRole, and None for other pods. For `Store.grouped`."""
    return pod.node if get_daemon_role(pod) else None


def list_daemon_pods(snapshot: Snapshot, node: str) -> list[Pod]:
    return list(snapshot.get_store(PODS).grouped(get_daemon_node).get(node, {}).values())


def list_gpu_daemons(snapshot: Snapshot, node: str, resource: str = "") -> list[tuple[DaemonRole, Pod]]:
    """Returns the node's daemon pods that serve `resource`, by default its own GPUs, sorted by role."""
    pods, vendor = list_daemon_pods(snapshot, node), _get_node_vendor(snapshot, node, resource)

    def matches_vendor(pod: Pod) -> bool:
        return (
            pod_vendor == vendor if (pod_vendor := find_pod_vendor(pod)) else bool(re.search(vendor.pattern, pod.name))
        )

    daemons = [(role, pod) for pod in pods if (role := get_daemon_role(pod)) and matches_vendor(pod)]
    return sorted(daemons, key=lambda daemon: (list(DaemonRole).index(daemon[0]), daemon[1].key))


def _get_node_vendor(snapshot: Snapshot, name: str, resource: str) -> Vendor:
    """Returns the vendor of `resource`, or else that of the node's GPUs, or else that of its daemon pods."""
    if resource:
        return get_resource_vendor(resource)
    nodes = snapshot.objects(NODES)
    if nodes and (node := nodes.get("", name)) and has_gpus(node):
        return get_resource_vendor(get_gpu_resource_name(node))
    vendors = set(filter(None, map(find_pod_vendor, list_daemon_pods(snapshot, name))))
    return vendors.pop() if len(vendors) == 1 else NVIDIA


def has_daemon_error(pod: Pod) -> bool:
    """Returns whether the status of `pod` states an error, as opposed to a start or a single restart."""
    stall = _find_daemon_stall(pod)
    return stall is not None and stall.has_error


def find_daemon_change_time(node: Node, pods: Iterable[Pod]) -> float | None:
    """Returns when `node` or one of its daemon `pods` last changed its readiness, or None if nothing dates that."""
    timestamps = [node.ready_changed_at]
    for pod in pods:
        stall = None if pod.ready else _find_daemon_stall(pod)
        timestamps.append((stall.start_time if stall else pod.ready_since) or pod.created)
    return max(filter(None, timestamps), default=None)


def _find_daemon_stall(pod: Pod) -> Stall | None:
    """Returns the stall of `pod`, even if it has expired, so that the result does not depend on the time."""
    return find_stall(pod, 0, -math.inf)


@dataclass(frozen=True)
class NodeRepair:
    """Builds remedy steps for one node. With only `node` set, they apply to any kind of driver installation."""

    node: str
    # The node's daemon pods, for each role that exactly one has.
    daemons: frozendict[DaemonRole, ObjectKey] = frozendict()
    # Where the driver is installed, if that is known not to be the host's own root.
    driver_root: str = ""
    is_cordoned: bool = False
    vendor: Vendor = NVIDIA

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, name: str, node: Node | None, resource: str = "") -> NodeRepair:
        daemons = list_gpu_daemons(snapshot, name, resource)
        roles = [role for role, _ in daemons]
        on_gke = node is not None and "cloud.google.com/gke-accelerator" in node.labels
        return cls(
            node=name,
            daemons=frozendict((role, pod.key) for role, pod in daemons if roles.count(role) == 1),
            driver_root=GKE_DRIVER_ROOT if on_gke else OPERATOR_DRIVER_ROOT if DaemonRole.DRIVER in roles else "",
            is_cordoned=node is not None and node.is_cordoned,
            vendor=_get_node_vendor(snapshot, name, resource),
        )

    @property
    def plugin(self) -> ObjectKey | None:
        return self.daemons.get(DaemonRole.PLUGIN)

    @property
    def driver(self) -> ObjectKey | None:
        return self.daemons.get(DaemonRole.DRIVER)

    def build_driver_repair_steps(self) -> list[Step]:
        """Returns the steps for an unresponsive driver or a lost GPU."""
        return self.wrap_in_cordon(
            *([self.build_plugin_log_step()] if self.plugin else ()),
            self.build_driver_check_step(),
            self.build_kernel_log_step(),
            *self.build_reboot_steps("If the driver or the kernel log shows a fault"),
        )

    def build_plugin_repair_steps(self) -> list[Step]:
        """Returns the steps for a device plugin that cannot reach the driver.

        Often only its container has lost access to the GPUs.
        """
        restart = self.build_plugin_restart_step("If the driver works")
        return self.wrap_in_cordon(
            self.build_driver_check_step(), restart, *self.build_reboot_steps("If the driver itself fails")
        )

    def wrap_in_cordon(self, *steps: Step) -> list[Step]:
        """Adds a cordon before `steps` and an uncordon after them, unless someone else has cordoned the node."""
        if self.is_cordoned:
            return list(steps)
        return [
            Step("Cordon the node, so that it gets no new pods.", command("kubectl cordon {}", self.node)),
            *steps,
            self.build_uncordon_step("When the node is fixed, uncordon it."),
        ]

    def build_uncordon_step(self, text: str) -> Step:
        return Step(text, command("kubectl uncordon {}", self.node))

    def build_describe_step(self, text: str = "Read the node's conditions, taints and events.") -> Step:
        return Step(text, command("kubectl describe node {}", self.node))

    def build_driver_check_step(self) -> Step:
        text = "Check that the driver answers and lists every GPU."
        if self.vendor == NVIDIA:
            return self.build_smi_step(text)
        if not self.vendor.list_command:
            return Step(f"{text} Use the vendor's tool on the node.")
        return Step(f"{text} Run this on the node, or in a pod that has the vendor's tools.", self.vendor.list_command)

    def build_smi_step(self, text: str, arguments: str = "", *values: str) -> Step:
        """Returns a step that runs nvidia-smi where the driver is installed. `values` fill the `{}` in `arguments`."""
        program = f"nvidia-smi {arguments}".rstrip()
        if self.driver:
            return Step(text, command(f"kubectl exec --namespace={{}} {{}} -- {program}", *self.driver, *values))
        if self.driver_root == GKE_DRIVER_ROOT:
            return Step(f"{text} Run this on the node.", command(f"{GKE_DRIVER_ROOT}/bin/{program}", *values))
        if self.driver_root == OPERATOR_DRIVER_ROOT:
            return Step(f"{text} Run this on the node.", command(f"chroot {OPERATOR_DRIVER_ROOT} {program}", *values))
        return Step(
            f"{text} Run this on the node. If the command is not found, use `chroot {OPERATOR_DRIVER_ROOT} nvidia-smi` "
            f"with the GPU Operator, or `{GKE_DRIVER_ROOT}/bin/nvidia-smi` on GKE.",
            command(program, *values),
        )

    def build_kernel_log_step(self, text: str = "") -> Step:
        if self.vendor != NVIDIA:
            search = ["--grep", self.vendor.kernel_module] if self.vendor.kernel_module else ["--priority=err"]
            text = "On the node, look for device resets and errors in the kernel log."
            return Step(text, shlex.join(["journalctl", "--dmesg", *search]))
        return Step(
            text
            or "On the node, look for Xid errors in the kernel log. Xid 79 means that a GPU has fallen off the bus.",
            command("journalctl --dmesg --grep NVRM"),
        )

    def build_plugin_log_step(self, role: DaemonRole = DaemonRole.PLUGIN) -> Step:
        if pod := self.daemons.get(role):
            return build_log_step(f"Read the {role}'s log.", pod)
        return self.build_pod_list_step(f"Find the {role}'s pod on the node, and read its log.")

    def build_plugin_restart_step(self, condition: str, role: DaemonRole = DaemonRole.PLUGIN) -> Step:
        if pod := self.daemons.get(role):
            return Step(f"{condition}, restart the {role}.", command("kubectl delete pod --namespace={} {}", *pod))
        return self.build_pod_list_step(f"{condition}, restart the {role}: find its pod on the node and delete it.")

    def build_pod_list_step(self, text: str) -> Step:
        selector = f"spec.nodeName={self.node},status.phase!=Failed"
        return Step(text, command("kubectl get pods --all-namespaces --field-selector={}", selector))

    def build_drain_step(self, condition: str) -> Step:
        # Without the last flag, one pod with an emptyDir stops the drain, and most GPU pods have one for /dev/shm.
        drain = command("kubectl drain {} --ignore-daemonsets --delete-emptydir-data", self.node)
        return Step(f"{condition}, drain the node. This evicts its pods, and they lose their emptyDir data.", drain)

    def build_hardware_repair_steps(self, condition: str) -> list[Step]:
        """Returns `build_reboot_steps` for a node that stays in service unless `condition` holds."""
        drain_step, reboot_step = self.build_reboot_steps(condition)
        uncordon_text = f"{reboot_step.text} Once it offers all its GPUs, uncordon it."
        return [drain_step, reboot_step if self.is_cordoned else self.build_uncordon_step(uncordon_text)]

    def build_reboot_steps(self, condition: str) -> list[Step]:
        """Returns the steps that drain and reboot the node.

        Deleting the GPU Operator's driver pod is no substitute: it skips the reload while the module is loaded.
        """
        return [
            self.build_drain_step(condition),
            Step("After the drain, reboot the node. If the fault returns, have the hardware checked or replaced."),
        ]


def build_claim_deletion_step(claim: str) -> Step:
    return Step(
        "Karpenter waits for this node without a timeout, and launches no other for its pods. If the node cannot be "
        "fixed, delete its NodeClaim. That evicts its pods and terminates the instance, and Karpenter replaces it.",
        command("kubectl delete nodeclaims.karpenter.sh {}", claim),
    )


def build_log_step(text: str, pod: ObjectKey) -> Step:
    return Step(text, command("kubectl logs --namespace={} {} --all-containers --tail=100", *pod))
