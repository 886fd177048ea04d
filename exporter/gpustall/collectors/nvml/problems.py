"""Builds the problem for a probe's failure."""

from collections.abc import Sequence

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.nvml import causes
from gpustall.collectors.nvml.classification import ProbeFailure
from gpustall.collectors.nvml.faults import GpuFault, Impact, Recovery, get_fault_type
from gpustall.collectors.nvml.remedies import build_probe_steps
from gpustall.collectors.nvml.result import CRASHED, DRIVER_NOT_LOADED, TIMEOUT, VERSION_MISMATCH
from gpustall.core.text import format_count
from gpustall.domain.findings import Severity
from gpustall.domain.gpu_activity import format_gpu_reference
from gpustall.domain.problems import Problem

# A container that has lost, or never had, access to the devices gets these on a healthy node.
_CONTAINER_FAULT_STATUSES = frozenset({"no_permission", "operating_system", "unknown_error", VERSION_MISMATCH})
_INIT_FAILURES = {
    DRIVER_NOT_LOADED: "the kernel driver is not loaded",
    VERSION_MISMATCH: "the probe's library and the kernel module have different versions",
    "unknown_error": "it returns Unknown Error, which usually means that the container has lost access to the GPUs",
    "no_permission": "the probe is not permitted to open the GPU devices",
    TIMEOUT: "the call hangs",
    CRASHED: "the call crashes",
}


def build_probe_problem(repair: NodeRepair, failure: ProbeFailure, evidence: Sequence[str]) -> Problem:
    node = repair.node
    impact, recovery = _assess_failure(failure)
    unavailable_count = sum(gpu.is_unavailable for gpu in failure.gpus)
    return Problem(
        cause=failure.cause,
        severity=Severity.WARNING if impact is Impact.MINOR else Severity.CRITICAL,
        summary=_format_summary(node, failure),
        node=node,
        count=len(failure.gpus) or 1,
        objects=[f"Node//{node}"],
        evidence=[*map(_describe_gpu, failure.gpus), *evidence],
        steps=build_probe_steps(repair, failure, recovery),
        explains=frozenset(format_gpu_reference(gpu.uuid) for gpu in failure.gpus if gpu.uuid),
        unavailable_gpus={node: unavailable_count} if unavailable_count else {},
    )


def _assess_failure(failure: ProbeFailure) -> tuple[Impact, Recovery]:
    if failure.cause is causes.NVML_INIT and failure.status not in _CONTAINER_FAULT_STATUSES:
        return Impact.UNAVAILABLE, Recovery.REPAIR_DRIVER
    fault_type = get_fault_type(failure.status)
    if fault_type.cause is failure.cause:
        return fault_type.impact, fault_type.recovery
    return Impact.MINOR, Recovery.CHECK_CONTAINER


def _format_gpu_name(gpu: GpuFault) -> str:
    return " ".join(filter(None, ("GPU", gpu.nvml_index, gpu.pci_address and f"at {gpu.pci_address}")))


def _describe_gpu(gpu: GpuFault) -> str:
    faults = ", and ".join(f"{get_fault_type(status).description} ({status})" for status in gpu.statuses)
    return f"{_format_gpu_name(gpu)}{f', {gpu.uuid},' if gpu.uuid else ''} {faults}."


def _format_summary(node: str, failure: ProbeFailure) -> str:
    description = get_fault_type(failure.status).description
    if failure.gpus:
        other_count = len(failure.gpus) - 1
        others = f" The evidence lists {format_count(other_count, 'more GPU')}." if other_count else ""
        return f"On {node}, {_format_gpu_name(failure.gpus[0])} {description}.{others}"
    match failure.cause:
        case causes.LIBRARY_NOT_FOUND if failure.status == DRIVER_NOT_LOADED:
            return (
                f"The driver on {node} is loaded and the probe has its devices, but the probe's NVML library finds no "
                "driver. It is probably CUDA's stub library."
            )
        case causes.LIBRARY_NOT_FOUND:
            return f"The probe on {node} cannot load the NVML library."
        case causes.GPU_INACCESSIBLE if failure.status == DRIVER_NOT_LOADED:
            return f"The driver on {node} is loaded, but the probe's container has no GPU devices."
        case causes.NVML_INIT:
            return f"NVML does not initialise on {node}: {_INIT_FAILURES.get(failure.status, failure.status)}."
        case causes.NO_GPUS:
            return f"NVML finds no GPU on {node}."
        case causes.UNKNOWN:
            return f"NVML initialises on {node} but cannot list the GPUs: {failure.status}."
    return f"NVML cannot list the GPUs on {node}, because one {description} ({failure.status})."
