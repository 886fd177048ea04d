"""The steps for a probe's failure. Each sequence inspects before it drains, resets or reboots."""

from gpustall.analysis.node_repair import GKE_DRIVER_ROOT, OPERATOR_DRIVER_ROOT, NodeRepair
from gpustall.collectors.nvml import causes
from gpustall.collectors.nvml.classification import ProbeFailure
from gpustall.collectors.nvml.faults import Recovery
from gpustall.collectors.nvml.result import DRIVER_NOT_LOADED, VERSION_MISMATCH
from gpustall.core.text import command
from gpustall.domain.findings import Step

_GRANT_ACCESS_TEXT = (
    "If it does, the probe's container has no access to the GPUs. Restart the probe's pod. If that does not help, "
    "check its RuntimeClass, or with NRI its CDI annotation."
)
_CONTAINER_REMEDIES = {
    causes.LIBRARY_NOT_FOUND: "If it does, give the probe the NVIDIA RuntimeClass, or mount the driver root in it.",
    causes.NO_GPUS: _GRANT_ACCESS_TEXT,
    causes.GPU_INACCESSIBLE: _GRANT_ACCESS_TEXT,
    causes.NVML_INIT: "If it does, containers have lost access to the GPUs. Restart the probe and the device plugin.",
}
_OLD_LIBRARY_TEXT = "If it does, the probe's container has the library of an earlier driver. Restart the probe's pod."
_STUB_LIBRARY_TEXT = (
    "If it does, remove CUDA's stubs directory from the probe's library path, or set --nvml.library to the driver's "
    "libnvidia-ml.so.1."
)
_BMC_LOG_STEP = Step("On the node, look for power supply events in the BMC's log.", command("ipmitool sel elist"))


def build_node_repair(node: str, library: str) -> NodeRepair:
    """Returns a NodeRepair for the driver installation that has the NVML `library`."""
    roots = (root for root in (OPERATOR_DRIVER_ROOT, GKE_DRIVER_ROOT) if library.startswith(f"{root}/"))
    return NodeRepair(node, driver_root=next(roots, ""))


def build_probe_steps(repair: NodeRepair, failure: ProbeFailure, recovery: Recovery) -> list[Step]:
    match recovery:
        case Recovery.REPAIR_DRIVER:
            return repair.build_driver_repair_steps()
        case Recovery.CHECK_CONTAINER:
            return _build_container_steps(repair, failure)
        case Recovery.CHECK_POWER_SUPPLY:
            return [
                repair.build_smi_step("Check that HW Power Brake Slowdown is active.", "-q -d PERFORMANCE,POWER"),
                _BMC_LOG_STEP,
                Step("Have the node's power supplies and their feeds checked. A reset or a reboot does not help."),
            ]
    return repair.wrap_in_cordon(*_build_hardware_steps(repair, failure, recovery))


def _build_hardware_steps(repair: NodeRepair, failure: ProbeFailure, recovery: Recovery) -> list[Step]:
    # An index can differ between the probe's container and the node, so only a UUID or an address selects a GPU.
    gpu_ids = [gpu.uuid or gpu.pci_address for gpu in failure.gpus]
    selection = (" -i {}", ",".join(gpu_ids)) if gpu_ids and all(gpu_ids) else ("",)

    def build_gpu_step(text: str, arguments: str) -> Step:
        return repair.build_smi_step(text, arguments + selection[0], *selection[1:])

    read_action = build_gpu_step("Read the GPU's recovery action, ECC errors and remapped rows.", "-q")
    read_log = repair.build_kernel_log_step("On the node, find the Xid error behind the fault in the kernel log.")
    match recovery:
        case Recovery.CHECK_CABLES:
            return [
                read_log,
                _BMC_LOG_STEP,
                repair.build_drain_step("Before the node is powered off"),
                Step("Have the GPU's power cables and the power supplies checked. A reboot alone does not help."),
            ]
        case Recovery.REPLACE:
            return [
                build_gpu_step("Confirm the memory fault.", "-q -d ECC,ROW_REMAPPER,PAGE_RETIREMENT"),
                read_log,
                repair.build_drain_step("If it is confirmed"),
                Step(
                    "Have the GPU replaced, since a reset does not repair it. Send the vendor or cloud provider the "
                    "output of nvidia-bug-report.sh."
                ),
            ]
        case Recovery.REBOOT:
            return [read_action, read_log, *repair.build_reboot_steps("If the action is still required")]
        case Recovery.STOP_PEER_TRAFFIC:
            return [
                read_action,
                repair.build_drain_step("To stop the peer-to-peer traffic"),
                Step("Turn off UVM persistence mode, read the recovery action again, and take any that it then names."),
            ]
        case Recovery.RECOVER_IMEX:
            return [
                read_action,
                Step("On the node, check the state of the IMEX domain.", command("nvidia-imex-ctl -N")),
                Step("Stop the domain's multi-node jobs, and restart its IMEX daemons."),
            ]
        case Recovery.READ_ACTION:
            return [read_action, read_log, Step("Take that action, as NVIDIA documents it for this driver.")]
    is_urgent = recovery is Recovery.RESET
    return [
        read_action,
        read_log,
        repair.build_drain_step(
            "If the reset is still required" if is_urgent else "Running work can continue. Once it has finished"
        ),
        build_gpu_step(
            "Pause the probe, stop the other GPU clients, such as DCGM and the device plugin, and reset the GPU.", "-r"
        ),
        Step("If the reset is refused, reboot the node. If the fault returns, have the GPU checked or replaced."),
    ]


def _build_container_steps(repair: NodeRepair, failure: ProbeFailure) -> list[Step]:
    """Returns steps that drain the node only after its driver has failed outside the probe's container."""
    check = repair.build_driver_check_step()
    if failure.cause is causes.LIBRARY_NOT_FOUND:
        if failure.status == DRIVER_NOT_LOADED:
            return [check, Step(_STUB_LIBRARY_TEXT)]
        no_driver = Step("If the node has no driver, find out why its installation has not finished.")
        return [check, Step(_CONTAINER_REMEDIES[failure.cause]), no_driver]
    remedy = _CONTAINER_REMEDIES.get(failure.cause, "If it does, restart the probe's pod.")
    return [
        check,
        Step(_OLD_LIBRARY_TEXT if failure.status == VERSION_MISMATCH else remedy),
        *repair.build_reboot_steps("If the driver fails there too"),
        repair.build_uncordon_step("If you drained the node, uncordon it once the probe succeeds."),
    ]
