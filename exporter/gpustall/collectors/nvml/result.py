"""The result of one probe."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

SUCCESS = "success"
TIMEOUT = "timeout"
CRASHED = "crashed"
DRIVER_NOT_LOADED = "driver_not_loaded"
VERSION_MISMATCH = "version_mismatch"
OTHER_ERROR = "other_error"
QUERY_FAILED = "query_failed"

# Keyed by NVML's return code, because the library and its bindings have different messages for one code.
STATUS_BY_CODE = {
    0: SUCCESS,
    1: "uninitialized",
    2: "invalid_argument",
    3: "not_supported",
    4: "no_permission",
    6: "not_found",
    8: "insufficient_power",
    9: DRIVER_NOT_LOADED,
    10: TIMEOUT,
    11: "irq_issue",
    12: "library_not_found",
    13: "function_not_found",
    14: "corrupted_inforom",
    15: "gpu_lost",
    16: "reset_required",
    17: "operating_system",
    18: VERSION_MISMATCH,
    19: "in_use",
    20: "insufficient_memory",
    23: "insufficient_resources",
    27: "not_ready",
    28: "gpu_not_found",
    29: "invalid_state",
    999: "unknown_error",
}
STATUSES = (*STATUS_BY_CODE.values(), CRASHED, OTHER_ERROR)


def get_status_name(code: int) -> str:
    return STATUS_BY_CODE.get(code, OTHER_ERROR)


class GpuReadings(NamedTuple):
    """What NVML reports of one GPU. A value that it does not support keeps its default."""

    uuid: str = ""
    pci_address: str = ""
    # One of NVML's `nvmlDeviceGpuRecoveryAction_t` values.
    recovery_action: int = 0
    is_remapping_pending: bool = False
    has_remapping_failed: bool = False
    is_retirement_pending: bool = False
    retired_page_count: int = 0
    # Since the last GPU reset.
    uncorrectable_error_count: int | None = None
    # The part of that count that is newer than the first probe.
    new_uncorrectable_error_count: int = 0
    is_sram_threshold_exceeded: bool = False
    is_repair_pending: bool = False
    clock_event_reasons: int = 0


class BusGpu(NamedTuple):
    """An NVIDIA GPU on the PCI bus."""

    address: str
    device_id: str
    # The kernel driver that it is bound to or reserved for, or "".
    driver: str
    # For a GPU that NVML did not identify, the state of its device file: allowed, denied, missing, excluded (by a
    # parameter of the kernel module), or the status of an inspection that did not return.
    access: str = ""
    uuid: str = ""


@dataclass(frozen=True)
class ProbeResult:
    """`status` is that of initialisation alone, and is one of STATUSES."""

    status: str
    driver_version: str = ""
    device_count: int | None = None
    # The status of each GPU that could not be opened or queried, by index.
    failed_devices: Mapping[int, str] = field(default_factory=dict)
    # Why the GPUs could not be counted, although NVML initialised.
    query_status: str = SUCCESS
    evidence: tuple[str, ...] = ()
    # The path or name of the library, if it loaded.
    library: str = ""
    # By index.
    readings: Mapping[int, GpuReadings] = field(default_factory=dict)
    bus_gpus: tuple[BusGpu, ...] = ()
    # Whether the kernel module and /dev/nvidiactl exist. They are checked only if NVML reports no driver.
    is_module_loaded: bool = False
    has_control_device: bool = False
    # The values of BusGpu.access that mean that the probe was given only some GPUs on purpose.
    expected_access_errors: tuple[str, ...] = ()

    @property
    def has_timed_out(self) -> bool:
        return TIMEOUT in (self.status, self.query_status, *self.failed_devices.values())


# A probe raises SourceError if it cannot call the driver at all.
type Probe = Callable[[], Awaitable[ProbeResult]]
