"""Decides what a probe's result means."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpustall.collectors.nvml import causes
from gpustall.collectors.nvml.faults import (
    RETIRED_PAGE_LIMIT,
    GpuFault,
    get_fault_type,
    get_status_rank,
    sort_gpu_faults,
)
from gpustall.collectors.nvml.pci_bus import compare_with_bus, is_passthrough_host
from gpustall.collectors.nvml.result import DRIVER_NOT_LOADED, SUCCESS, GpuReadings, ProbeResult
from gpustall.domain.findings import Cause

# By the value of `nvmlDeviceGpuRecoveryAction_t`.
_STATUS_BY_RECOVERY_ACTION = {
    1: "reset_required",
    2: "node_reboot",
    3: "drain_p2p",
    4: "drain_and_reset",
    5: "recover_imex_domain",
    6: "bus_reset",
    7: "system_reboot",
}
# The only clock event reason that is a fault. The software power cap (0x4) is normal under load.
_POWER_BRAKE_REASON = 0x80
# The statuses that name a GPU's fault, whichever call returns them.
_GPU_STATUSES = ("gpu_lost", "insufficient_power", "reset_required")


class ProbeFailure(NamedTuple):
    cause: Cause
    status: str
    # Empty if the failure is not that of particular GPUs.
    gpus: tuple[GpuFault, ...] = ()


def classify_result(result: ProbeResult) -> list[ProbeFailure]:
    """Returns one failure for each cause."""
    has_no_driver = result.status in ("library_not_found", DRIVER_NOT_LOADED) or result.device_count == 0
    if has_no_driver and is_passthrough_host(result):
        return []
    if result.status != SUCCESS:
        return [ProbeFailure(_classify_init_failure(result), result.status)]
    if (status := result.query_status) != SUCCESS:
        is_gpu_fault = status in (*_GPU_STATUSES, "irq_issue", "timeout")
        return [ProbeFailure(get_fault_type(status).cause if is_gpu_fault else causes.UNKNOWN, status)]
    failures = _group_gpu_faults(_iter_gpu_faults(result))
    return [ProbeFailure(causes.NO_GPUS, SUCCESS)] if not failures and result.device_count == 0 else failures


def _group_gpu_faults(gpus: Iterable[GpuFault]) -> list[ProbeFailure]:
    """Returns one failure for each cause of `gpus`, with the GPU that has the most severe status first."""
    gpus_by_cause: defaultdict[Cause, list[GpuFault]] = defaultdict(list)
    for gpu in sort_gpu_faults(gpus):
        gpus_by_cause[gpu.fault_type.cause].append(gpu)
    if causes.GPU_LOST in gpus_by_cause:
        # The reboot that a lost GPU needs also restarts the probe's container.
        gpus_by_cause.pop(causes.GPU_INACCESSIBLE, None)
    return [ProbeFailure(cause, faults[0].statuses[0], tuple(faults)) for cause, faults in gpus_by_cause.items()]


def _classify_init_failure(result: ProbeResult) -> Cause:
    if result.status == "library_not_found":
        return causes.LIBRARY_NOT_FOUND
    if result.is_module_loaded:
        # CUDA's stub library reports that there is no driver, whatever the container has.
        return causes.LIBRARY_NOT_FOUND if result.has_control_device else causes.GPU_INACCESSIBLE
    return get_fault_type(result.status).cause if result.status in _GPU_STATUSES else causes.NVML_INIT


def _iter_gpu_faults(result: ProbeResult) -> Iterator[GpuFault]:
    comparison = compare_with_bus(result)
    yield from comparison.uncounted_gpus
    for index in result.readings.keys() | result.failed_devices.keys():
        readings = result.readings.get(index, GpuReadings())
        statuses = _list_health_statuses(readings)
        if index in result.failed_devices:
            statuses.add(result.failed_devices[index])
        if bus_gpu := comparison.identities.get(index):
            readings = readings._replace(uuid=readings.uuid or bus_gpu.uuid, pci_address=bus_gpu.address)
        if statuses:
            yield GpuFault(
                str(index), readings.uuid, readings.pci_address, tuple(sorted(statuses, key=get_status_rank))
            )


def _list_health_statuses(gpu: GpuReadings) -> set[str]:
    conditions = {
        _STATUS_BY_RECOVERY_ACTION.get(gpu.recovery_action, "other_recovery_action"): gpu.recovery_action,
        "row_remap_failed": gpu.has_remapping_failed,
        "row_remap_pending": gpu.is_remapping_pending,
        "page_retirement_pending": gpu.is_retirement_pending,
        "retired_page_limit": gpu.retired_page_count >= RETIRED_PAGE_LIMIT,
        "uncorrectable_ecc": gpu.new_uncorrectable_error_count,
        "sram_threshold_exceeded": gpu.is_sram_threshold_exceeded,
        "repair_pending": gpu.is_repair_pending,
        "power_brake": gpu.clock_event_reasons & _POWER_BRAKE_REASON,
    }
    return {status for status, applies in conditions.items() if applies}
