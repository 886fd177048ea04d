"""Parses the output of the probe process into a ProbeResult."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from gpustall.collectors.nvml.result import QUERY_FAILED, SUCCESS, BusGpu, GpuReadings, ProbeResult, get_status_name

_CALL_DESCRIPTIONS = {
    "load": "Loading the library",
    "init": "Initialising NVML",
    "version": "Reading the driver's version",
    "count": "Counting the GPUs",
    "open": "Opening GPU {}",
    "device_file": "Reading the driver's information on the GPU at {}",
}
# The statuses of a query that describe the GPU. Any other, such as not_supported, describes only the query.
_GPU_FAULT_STATUSES = frozenset(
    {"gpu_lost", "gpu_not_found", "reset_required", "insufficient_power", "irq_issue", "timeout"}
)
# Without these values, a GPU's health is unknown.
_ESSENTIAL_QUERIES = ("recovery_action", "row_remapping", "uncorrectable_errors")


class DriverCall(msgspec.Struct):
    """A call into the driver. One without a code has not returned."""

    call: str
    # NVML's index, or a PCI address.
    device: int | str | None = None
    code: int | None = None
    value: Any = None


class Termination(NamedTuple):
    """The status and description of a call that never returned."""

    status: str
    description: str


type _Calls = Mapping[tuple[str, int | str | None], DriverCall]


def parse_probe_output(output: bytes, termination: Termination) -> ProbeResult | None:
    """Parses the JSON lines in `output`. Returns None if the process ended before it tried to load the library.

    `termination` applies to a call that did not return.
    """
    calls = _parse_calls(output)
    if ("load", None) not in calls:
        return None

    def get_status(name: str) -> str:
        entry = calls.get((name, None))
        return termination.status if entry is None or entry.code is None else get_status_name(entry.code)

    def get_value(name: str) -> Any:
        return calls[name, None].value if get_status(name) == SUCCESS else None

    failures = [(entry, status) for entry in calls.values() if (status := _find_failure_status(entry, termination))]
    evidence = [_describe_failed_call(entry, termination) for entry, _ in failures]
    if library := get_value("load") or "":
        evidence.append(f"The library is {library}.")
    bus_gpus = tuple(_build_bus_gpu(fields, calls, termination) for fields in get_value("bus") or ())
    init_status = get_status("init" if get_status("load") == SUCCESS else "load")
    if init_status != SUCCESS:
        return ProbeResult(init_status, evidence=tuple(evidence), library=library, bus_gpus=bus_gpus)
    # The last entry for an index wins, and any other status says more than QUERY_FAILED.
    failures.sort(key=lambda failure: failure[1] != QUERY_FAILED)
    return ProbeResult(
        SUCCESS,
        driver_version=get_value("version") or "",
        device_count=get_value("count"),
        failed_devices={entry.device: status for entry, status in failures if isinstance(entry.device, int)},
        query_status=get_status("count"),
        evidence=tuple(evidence),
        library=library,
        readings=_build_readings(calls),
        bus_gpus=bus_gpus,
    )


def _parse_calls(output: bytes) -> _Calls:
    calls = {}
    for line in output.splitlines():
        # SIGKILL can truncate the last line.
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            entry = msgspec.json.decode(line, type=DriverCall)
            calls[entry.call, entry.device] = entry
    return calls


def _find_failure_status(entry: DriverCall, termination: Termination) -> str | None:
    """Returns the status of `entry` if it shows a fault, and otherwise None."""
    if entry.code == 0 or entry.call == "shutdown":
        return None
    if entry.code is None:
        return termination.status
    status = get_status_name(entry.code)
    if entry.call in _CALL_DESCRIPTIONS or status in _GPU_FAULT_STATUSES:
        return status
    return QUERY_FAILED if status == "unknown_error" and entry.call in _ESSENTIAL_QUERIES else None


def _build_bus_gpu(fields: dict[str, str], calls: _Calls, termination: Termination) -> BusGpu:
    if inspection := calls.get(("device_file", fields["address"])):
        return BusGpu(**fields, **(inspection.value or {"access": termination.status}))
    return BusGpu(**fields)


def _build_readings(calls: _Calls) -> dict[int, GpuReadings]:
    values_by_index: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for entry in calls.values():
        if isinstance(entry.device, int) and entry.code == 0:
            values_by_index[entry.device][entry.call] = entry.value
    return {
        index: GpuReadings(
            uuid=values.get("uuid", ""),
            pci_address=values.get("pci_address", ""),
            recovery_action=values.get("recovery_action", 0),
            is_remapping_pending=bool(values.get("row_remapping", {}).get("pending")),
            has_remapping_failed=bool(values.get("row_remapping", {}).get("failed")),
            is_retirement_pending=bool(values.get("retirement_pending")),
            retired_page_count=values.get("retired_pages", 0),
            uncorrectable_error_count=values.get("uncorrectable_errors"),
            is_sram_threshold_exceeded=bool(values.get("sram_threshold")),
            is_repair_pending=bool(values.get("repair_pending")),
            clock_event_reasons=values.get("clock_event_reasons", 0),
        )
        for index, values in values_by_index.items()
    }


def _describe_failed_call(entry: DriverCall, termination: Termination) -> str:
    operation = _CALL_DESCRIPTIONS.get(entry.call, "Reading {1} of GPU {0}").format(entry.device, entry.call)
    if entry.code is None:
        return f"{operation} {termination.description}. The remaining checks were skipped."
    if entry.value:
        return f"{operation} failed: {entry.value}"
    return f"{operation} returned NVML code {entry.code} ({get_status_name(entry.code)})."
