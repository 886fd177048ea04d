"""The series of one probe's result."""

from collections.abc import Sequence

from gpustall.collectors.nvml import metrics
from gpustall.collectors.nvml.classification import ProbeFailure
from gpustall.collectors.nvml.reader import TimedResult
from gpustall.collectors.nvml.result import SUCCESS
from gpustall.core.metrics import Samples


def add_result(samples: Samples, node: str, latest: TimedResult, failures: Sequence[ProbeFailure]) -> None:
    result = latest.result
    samples.set(metrics.INIT_SUCCESS, int(result.status == SUCCESS), node=node)
    samples.set(metrics.INIT_STATUS, 1, node=node, status=result.status)
    if result.driver_version:
        samples.set(metrics.DRIVER_INFO, 1, node=node, version=result.driver_version)
    if result.device_count is not None:
        samples.set(metrics.DEVICES, result.device_count, node=node)
    for failure in failures:
        samples.set(metrics.PROBLEM, 1, node=node, cause=failure.cause.name, status=failure.status)
        for gpu in failure.gpus:
            labels = {"node": node, "gpu": gpu.nvml_index, "uuid": gpu.uuid, "pci_bus_id": gpu.pci_address}
            for status in gpu.statuses:
                samples.set(metrics.DEVICE_ERROR, 1, **labels, status=status)
    samples.set(metrics.DURATION, latest.duration, node=node)
    # NVML knows nothing about GPUs that are all passed through to virtual machines.
    if failures or result.device_count:
        samples.set(metrics.HEALTHY, int(not failures), node=node)
