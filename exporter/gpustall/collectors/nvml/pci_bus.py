"""Compares the GPUs that NVML counts with those on the PCI bus."""

from typing import NamedTuple

from gpustall.collectors.nvml.faults import GpuFault
from gpustall.collectors.nvml.result import TIMEOUT, BusGpu, ProbeResult

_NVIDIA_DRIVER = "nvidia"
_STATUS_BY_ACCESS = {
    "allowed": "not_counted",
    "denied": "no_permission",
    "missing": "device_file_missing",
    TIMEOUT: TIMEOUT,
}


class BusComparison(NamedTuple):
    # By index, the GPUs that NVML counts but cannot identify.
    identities: dict[int, BusGpu]
    uncounted_gpus: list[GpuFault]


def is_passthrough_host(result: ProbeResult) -> bool:
    """Returns whether every GPU is reserved for virtual machines, so that the node needs no NVIDIA driver."""
    return bool(result.bus_gpus) and all("vfio" in gpu.driver or gpu.driver == "pci-stub" for gpu in result.bus_gpus)


def compare_with_bus(result: ProbeResult) -> BusComparison:
    addresses = {index: gpu.pci_address for index, gpu in result.readings.items() if gpu.pci_address}
    if not set(addresses.values()) <= {gpu.address for gpu in result.bus_gpus}:
        # A sandbox such as gVisor or WSL does not show the bus that the driver uses.
        return BusComparison({}, [])
    unidentified_indexes = [index for index in range(result.device_count or 0) if index not in addresses]
    driver_gpus = [gpu for gpu in result.bus_gpus if gpu.driver == _NVIDIA_DRIVER]
    unmatched_gpus = [gpu for gpu in driver_gpus if gpu.address not in addresses.values() and gpu.access != "excluded"]
    identities = {}
    if unidentified_indexes:
        accessible_gpus = [gpu for gpu in unmatched_gpus if gpu.access == "allowed"]
        candidates = unmatched_gpus if len(unmatched_gpus) == len(unidentified_indexes) else accessible_gpus
        if len(candidates) == len(unidentified_indexes):
            # NVML numbers the GPUs in the order of their addresses.
            identities = dict(zip(unidentified_indexes, candidates, strict=True))
            unmatched_gpus = [gpu for gpu in unmatched_gpus if gpu not in candidates]
        else:
            unmatched_gpus = []
    uncounted_gpus = [
        GpuFault("", gpu.uuid, gpu.address, (_STATUS_BY_ACCESS[gpu.access],))
        for gpu in unmatched_gpus
        if gpu.access in _STATUS_BY_ACCESS and gpu.access not in result.expected_access_errors
    ]
    # An unbound GPU of another model can be a display adapter that this driver does not support.
    supported_ids = {gpu.device_id for gpu in driver_gpus}
    uncounted_gpus += [
        GpuFault("", "", gpu.address, ("driver_not_bound",))
        for gpu in result.bus_gpus
        if not gpu.driver and gpu.device_id in supported_ids
    ]
    return BusComparison(identities, uncounted_gpus)
