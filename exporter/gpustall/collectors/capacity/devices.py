"""The summary, evidence and steps for GPUs that are out of service on a node that uses DRA."""

from collections.abc import Iterator

from gpustall.analysis.capacity import Outage, OutageReason
from gpustall.analysis.device_inventory import DeviceInventory
from gpustall.analysis.node_repair import DaemonRole, NodeRepair
from gpustall.analysis.scheduling.taints import format_taint
from gpustall.core.text import command, format_count, format_list
from gpustall.domain.findings import Step

DEFICIT_REASONS = (OutageReason.UNALLOCATABLE, OutageReason.NOT_ADVERTISED, OutageReason.MISSING)
_MAX_LISTED_FAULTS = 8


def describe_device_deficit(outage: Outage, devices: DeviceInventory) -> str:
    if outage.is_restarting:
        return "the node or its GPU software has restarted, and the DRA driver has not published them again yet"
    if outage.reason is OutageReason.NOT_ADVERTISED:
        return "its DRA driver publishes no device in any ResourceSlice"
    if outage.reason is OutageReason.MISSING:
        return f"its DRA driver publishes only {devices.published:.3g}"
    sources = dict.fromkeys(
        f"DeviceTaintRule {fault.rule}" if fault.rule else "its DRA driver" for fault in devices.faults
    )
    taints = dict.fromkeys(format_taint(fault.taint) for fault in devices.faults)
    verb = "has" if len(sources) == 1 else "have"
    return (
        f"{format_list(sources, 2)} {verb} tainted {'it' if outage.gpus == 1 else 'them'} with {format_list(taints, 2)}"
    )


def iter_device_evidence(outage: Outage, devices: DeviceInventory) -> Iterator[str]:
    expected = f" It should have {outage.installed_gpus:g}." if outage.installed_gpus > devices.published else ""
    yield f"The node offers its GPUs through DRA, and its ResourceSlices publish {devices.published:g}.{expected}"
    for fault in devices.faults[:_MAX_LISTED_FAULTS]:
        source = f", from DeviceTaintRule {fault.rule}" if fault.rule else ""
        yield f"Device {fault.device} has the taint {format_taint(fault.taint)}{source}."
    if omitted_count := len(devices.faults[_MAX_LISTED_FAULTS:]):
        yield f"The devices have {format_count(omitted_count, 'more taint')}."


def build_device_steps(outage: Outage, devices: DeviceInventory, repair: NodeRepair) -> list[Step]:
    rules = list(dict.fromkeys(fault.rule for fault in devices.faults if fault.rule))
    steps = [
        Step("Find out who created the rule, and why.", command("kubectl describe devicetaintrule {}", rule))
        for rule in rules[:3]
    ]
    if rules:
        steps.append(Step("When the devices are ready for use, have the rule's owner delete it."))
    if outage.reason is OutageReason.UNALLOCATABLE and all(fault.rule for fault in devices.faults):
        return steps
    list_slices = command("kubectl get resourceslices --field-selector=spec.nodeName={} --output=yaml", repair.node)
    steps += [
        Step("Read what the node's DRA driver publishes.", list_slices),
        repair.build_plugin_log_step(DaemonRole.DRA_PLUGIN),
        repair.build_driver_check_step(),
    ]
    if outage.reason is OutageReason.NOT_ADVERTISED:
        return steps
    return [
        *steps,
        repair.build_kernel_log_step(),
        *repair.build_hardware_repair_steps("If a GPU is missing or has a hardware error"),
    ]
