"""The faults that one GPU can have, by the value of the label `status`."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from gpustall.collectors.nvml import causes
from gpustall.collectors.nvml.result import QUERY_FAILED, TIMEOUT
from gpustall.domain.findings import Cause

# NVIDIA accepts a GPU with this many retired pages for replacement.
RETIRED_PAGE_LIMIT = 60


class Impact(Enum):
    # The GPU cannot run work.
    UNAVAILABLE = auto()
    # It can run work, but must be taken out of service.
    UNRELIABLE = auto()
    # Its work can continue, or the fault may be the container's.
    MINOR = auto()


class Recovery(Enum):
    REPAIR_DRIVER = auto()
    CHECK_CABLES = auto()
    CHECK_POWER_SUPPLY = auto()
    REPLACE = auto()
    REBOOT = auto()
    RESET = auto()
    STOP_PEER_TRAFFIC = auto()
    RESET_WHEN_IDLE = auto()
    RECOVER_IMEX = auto()
    READ_ACTION = auto()
    CHECK_CONTAINER = auto()


class FaultType(NamedTuple):
    cause: Cause
    impact: Impact
    recovery: Recovery
    # The predicate of a sentence about the GPU.
    description: str


def _declare_lost(description: str) -> FaultType:
    return FaultType(causes.GPU_LOST, Impact.UNAVAILABLE, Recovery.REPAIR_DRIVER, description)


def _declare_worn_memory(description: str) -> FaultType:
    return FaultType(causes.MEMORY_FAILURE, Impact.UNRELIABLE, Recovery.REPLACE, description)


def _declare_urgent_action(recovery: Recovery, description: str) -> FaultType:
    return FaultType(causes.RESET_REQUIRED, Impact.UNAVAILABLE, recovery, description)


def _declare_deferrable_action(description: str, recovery: Recovery = Recovery.RESET_WHEN_IDLE) -> FaultType:
    return FaultType(causes.RESET_REQUIRED, Impact.MINOR, recovery, description)


def _declare_inaccessible(description: str) -> FaultType:
    return FaultType(causes.GPU_INACCESSIBLE, Impact.MINOR, Recovery.CHECK_CONTAINER, description)


# In order of precedence: a GPU with several faults has the cause and the remedy of the first.
FAULT_TYPES = {
    "insufficient_power": FaultType(
        causes.POWER_FAULT, Impact.UNAVAILABLE, Recovery.CHECK_CABLES, "has a power cable that is not attached properly"
    ),
    "row_remap_failed": _declare_worn_memory("has failed to remap a faulty memory row"),
    "sram_threshold_exceeded": _declare_worn_memory("has exceeded NVIDIA's threshold for uncorrectable SRAM errors"),
    "retired_page_limit": _declare_worn_memory(f"has retired {RETIRED_PAGE_LIMIT} or more memory pages"),
    "gpu_lost": _declare_lost("has fallen off the bus or is otherwise lost"),
    "gpu_not_found": _declare_lost("is no longer found"),
    "irq_issue": _declare_lost("has an interrupt fault"),
    TIMEOUT: _declare_lost("does not answer"),
    "unknown_error": _declare_lost("cannot be opened"),
    "not_counted": _declare_lost("is on the PCI bus, but NVML does not count it"),
    "driver_not_bound": _declare_lost("is on the PCI bus, but the driver is not bound to it"),
    "system_reboot": _declare_urgent_action(Recovery.REBOOT, "needs a reboot of the system"),
    "node_reboot": _declare_urgent_action(Recovery.REBOOT, "needs a reboot of the node"),
    "bus_reset": _declare_urgent_action(Recovery.REBOOT, "needs a reset of its PCIe bus"),
    "reset_required": _declare_urgent_action(Recovery.RESET, "needs a reset"),
    "drain_p2p": _declare_urgent_action(Recovery.STOP_PEER_TRAFFIC, "needs its peer-to-peer traffic stopped"),
    "recover_imex_domain": _declare_deferrable_action("needs its IMEX domain recovered", Recovery.RECOVER_IMEX),
    "other_recovery_action": _declare_deferrable_action(
        "needs a recovery action that gpustall does not know", Recovery.READ_ACTION
    ),
    "drain_and_reset": _declare_deferrable_action("has reduced capacity until it is reset"),
    "row_remap_pending": _declare_deferrable_action("needs a reset to remap a faulty memory row"),
    "page_retirement_pending": _declare_deferrable_action("needs a reset to retire a faulty memory page"),
    "repair_pending": _declare_deferrable_action("needs a reset to repair a memory channel or a TPC"),
    "uncorrectable_ecc": FaultType(
        causes.MEMORY_FAILURE, Impact.MINOR, Recovery.RESET_WHEN_IDLE, "has new uncorrectable ECC errors"
    ),
    "power_brake": FaultType(
        causes.POWER_FAULT, Impact.MINOR, Recovery.CHECK_POWER_SUPPLY, "is slowed by the external power brake"
    ),
    QUERY_FAILED: FaultType(causes.UNKNOWN, Impact.MINOR, Recovery.CHECK_CONTAINER, "does not report its health"),
    # A container that has lost, or never had, access to the devices gets these on a healthy node.
    "no_permission": _declare_inaccessible("may not be opened by the probe"),
    "operating_system": _declare_inaccessible("is blocked for the probe by the operating system"),
    "device_file_missing": _declare_inaccessible("is on the PCI bus, but the probe has no device file for it"),
}
_UNKNOWN_FAULT = FaultType(causes.UNKNOWN, Impact.MINOR, Recovery.CHECK_CONTAINER, "cannot be checked")
_RANKS = {status: rank for rank, status in enumerate(FAULT_TYPES)}


def get_fault_type(status: str) -> FaultType:
    return FAULT_TYPES.get(status, _UNKNOWN_FAULT)


def get_status_rank(status: str) -> int:
    return _RANKS.get(status, _RANKS[QUERY_FAILED])


class GpuFault(NamedTuple):
    """A faulty GPU. Each identifier is "" where it is unknown."""

    nvml_index: str
    uuid: str
    pci_address: str
    # Sorted by `get_status_rank`.
    statuses: tuple[str, ...]

    @property
    def fault_type(self) -> FaultType:
        return get_fault_type(self.statuses[0])

    @property
    def is_unavailable(self) -> bool:
        return any(get_fault_type(status).impact is Impact.UNAVAILABLE for status in self.statuses)


def sort_gpu_faults(gpus: Iterable[GpuFault]) -> list[GpuFault]:
    """Sorts `gpus` by the precedence of their first status, and then by index."""
    return sorted(gpus, key=lambda gpu: (get_status_rank(gpu.statuses[0]), len(gpu.nvml_index), gpu))
