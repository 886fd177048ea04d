"""The steps that restore a node's GPUs. None of them requires a job's owner to work around the node."""

from gpustall.analysis.capacity import (
    MIG_STATE_LABEL,
    UPGRADE_STATE_LABEL,
    Outage,
    OutageReason,
    find_underlying_deficit,
    has_mig_error,
    list_mig_paused_labels,
)
from gpustall.analysis.node_health import (
    is_gpu_related,
    list_health_conditions,
    list_health_taints,
    list_pressure_types,
)
from gpustall.analysis.node_repair import DaemonRole, NodeRepair, build_claim_deletion_step, build_log_step
from gpustall.collectors.capacity.daemons import DaemonStatus, FailingDaemon
from gpustall.collectors.capacity.devices import DEFICIT_REASONS, build_device_steps
from gpustall.core.text import command
from gpustall.domain.findings import Step


def build_outage_steps(outage: Outage, daemons: DaemonStatus, repair: NodeRepair, pending_claim: str) -> list[Step]:
    """Returns the steps for `outage`. `pending_claim` is the node's NodeClaim if it is not initialised, or ""."""
    steps = _build_reason_steps(outage, daemons, repair)
    if pending_claim and outage.offers_no_devices:
        steps.append(build_claim_deletion_step(pending_claim))
    return steps


def _build_reason_steps(outage: Outage, daemons: DaemonStatus, repair: NodeRepair) -> list[Step]:
    if daemons.failing:
        return [
            *_build_daemon_steps(daemons.failing),
            *(_build_upgrade_retry_steps(outage) if outage.reason is OutageReason.UPGRADE else ()),
        ]
    if outage.devices and outage.reason in DEFICIT_REASONS:
        return build_device_steps(outage, outage.devices, repair)
    match outage.reason:
        case OutageReason.UNALLOCATABLE | OutageReason.MISSING:
            return _build_gpu_repair_steps(repair)
        case OutageReason.NOT_ADVERTISED if outage.node.labels.get(MIG_STATE_LABEL) == "failed":
            return [
                repair.build_plugin_log_step(DaemonRole.MIG_MANAGER),
                Step(f"Correct the node's label {_format_mig_label(outage)}, or the configuration that it names."),
            ]
        case OutageReason.NOT_ADVERTISED if has_mig_error(outage.node):
            fix = "Set a layout in which all GPUs have one profile, or use the mixed MIG strategy."
            return [Step(f"The single strategy cannot advertise the layout of {_format_mig_label(outage)}. {fix}")]
        case OutageReason.MIG_CHANGE:
            return _build_mig_change_steps(outage, repair)
        case OutageReason.NOT_ADVERTISED:
            return _build_plugin_steps(daemons, repair)
        case OutageReason.NOT_READY:
            return [
                repair.build_describe_step(),
                Step("If the machine is up, read its kubelet's log there.", command("journalctl -u kubelet -n 100")),
                Step("If you cannot reach the machine, check its console, then restart or replace it."),
            ]
        case OutageReason.CORDONED:
            return _build_cordon_steps(outage, repair)
        case OutageReason.UNHEALTHY:
            return _build_health_steps(outage, repair)
        case OutageReason.UPGRADE:
            return _build_upgrade_steps(outage, repair)


def _format_mig_label(outage: Outage) -> str:
    return f"nvidia.com/mig.config={outage.node.labels.get('nvidia.com/mig.config', '')}".removesuffix("=")


def _build_mig_change_steps(outage: Outage, repair: NodeRepair) -> list[Step]:
    labels = [f"{label}=true" for label in list_mig_paused_labels(outage.node)]
    return [
        repair.build_plugin_log_step(DaemonRole.MIG_MANAGER),
        Step(
            "If it is still working, wait. Otherwise fix its error, such as a GPU that is in use, or a layout in "
            f"{_format_mig_label(outage)} that the GPUs do not support."
        ),
        repair.build_plugin_restart_step("To apply the change again", DaemonRole.MIG_MANAGER),
        Step(
            "If the labels stay paused-for-mig-change after the change has ended, restore them.",
            command("kubectl label node {} --overwrite {}", repair.node, labels),
        ),
    ]


def _build_daemon_steps(failing: FailingDaemon) -> list[Step]:
    pod = failing.pod
    describe = command("kubectl describe pod --namespace={} {}", pod.namespace, pod.name)
    return [
        Step(f"Find out why the {failing.role} pod is not ready. The node's GPUs depend on it.", describe),
        build_log_step("If its containers have started, read their logs.", pod.key),
    ]


def _build_gpu_repair_steps(repair: NodeRepair) -> list[Step]:
    # A restarted plugin advertises every GPU that it detects, even a faulty one, so the checks come first.
    return [
        repair.build_plugin_log_step(),
        repair.build_kernel_log_step(),
        repair.build_driver_check_step(),
        repair.build_plugin_restart_step("Only if every GPU is listed and there is no hardware error"),
        *repair.build_hardware_repair_steps("If a GPU is missing or has a hardware error"),
    ]


def _build_plugin_steps(daemons: DaemonStatus, repair: NodeRepair) -> list[Step]:
    if daemons.has_plugin:
        restart = repair.build_plugin_restart_step("If the driver works")
        return [repair.build_plugin_log_step(), repair.build_driver_check_step(), restart]
    return [
        repair.build_pod_list_step("Check whether a device plugin pod runs on the node."),
        Step(
            "If none does, check that the device plugin's DaemonSet exists, selects the node and tolerates its taints.",
            command("kubectl get daemonsets --all-namespaces --output=wide"),
        ),
        repair.build_driver_check_step(),
    ]


def _build_cordon_steps(outage: Outage, repair: NodeRepair) -> list[Step]:
    node = outage.node
    if outage.is_transient:
        return [
            repair.build_describe_step(
                "Find out what holds up the change or the removal, such as a pod that cannot leave."
            )
        ]
    describe = repair.build_describe_step("Find out who cordoned the node, and why.")
    if not node.ready or find_underlying_deficit(outage):
        return [describe, Step("Leave the node cordoned until it is Ready and offers all its GPUs.")]
    return [describe, repair.build_uncordon_step("When the work on the node is finished, uncordon it.")]


def _build_health_steps(outage: Outage, repair: NodeRepair) -> list[Step]:
    conditions, taints = list_health_conditions(outage.node), list_health_taints(outage.node)
    steps = [repair.build_describe_step("Read what the node's conditions, taints and events report.")]
    pressure_types = list_pressure_types(outage.node)
    if (
        pressure_types
        and len(pressure_types) == len(conditions)
        and all(taint.key.endswith("-pressure") for taint in taints)
    ):
        usage = "df -h" if "DiskPressure" in pressure_types else "top -b -n 1 -o RES"
        text = "On the node, find what uses the resource, and free it. The kubelet then clears the condition."
        return [*steps, Step(text, usage)]
    if is_gpu_related(conditions, taints):
        steps += [
            repair.build_kernel_log_step(),
            repair.build_driver_check_step(),
            *([repair.build_plugin_log_step()] if repair.plugin else ()),
            *repair.build_reboot_steps("If the fault is still there"),
        ]
        if not outage.node.is_cordoned and not taints:
            return repair.wrap_in_cordon(*steps)
    if not outage.node.is_cordoned and not taints:
        cordon = command("kubectl cordon {}", repair.node)
        return [*steps, Step("Fix that fault. If it makes pods fail, keep new ones off the node until then.", cordon)]
    release = "Fix the fault before the node returns to service. If the agent that reported it does not release the "
    return [*steps, Step(release + "node afterwards, follow that agent's procedure for doing so.")]


def _build_upgrade_steps(outage: Outage, repair: NodeRepair) -> list[Step]:
    steps = [
        repair.build_pod_list_step("Look for a pod that cannot be evicted, or a driver or validator pod that fails.")
    ]
    if repair.driver:
        steps.append(build_log_step("Read the driver pod's log.", repair.driver))
    return [*steps, *_build_upgrade_retry_steps(outage)]


def _build_upgrade_retry_steps(outage: Outage) -> list[Step]:
    if outage.is_transient:
        return []
    retry = command("kubectl label node {} {} --overwrite", outage.node.name, f"{UPGRADE_STATE_LABEL}=upgrade-required")
    return [Step("After you fix the cause, have the GPU Operator retry the upgrade. It evicts GPU pods again.", retry)]
