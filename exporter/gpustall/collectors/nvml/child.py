"""The probe's process: `child SECONDS LIBRARY [DRIVER_ROOT...]`, where LIBRARY may be empty.

It writes a JSON line before each call into the driver and another after it, so that a hang or a crash can be
traced to that call. It reports raw values, which the parent interprets. It imports nothing else of gpustall, to
start quickly. $PROBE_SYSTEM_ROOT is the directory that has sys, proc and dev, and defaults to /.
"""

import contextlib
import ctypes
import functools
import json
import os
import platform
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

import pynvml

LIBRARY_NAME = "libnvidia-ml.so.1"
MAX_DEVICES = 256
_MAX_SYMLINKS = 40
_TRIPLET = f"{platform.machine()}-linux-gnu"
_LIBRARY_DIRECTORIES = ("usr/lib64", f"usr/lib/{_TRIPLET}", "lib64", f"lib/{_TRIPLET}", "usr/lib", "lib")
_NVIDIA_VENDOR_ID = "0x10de"
# VGA and 3D controllers. An NVSwitch is a bridge (0x0680), and a GPU's audio function has class 0x0403.
_GPU_CLASSES = ("0x0300", "0x0302")


def _resolve_in_root(root: Path, path: Path) -> Path:
    """Resolves the relative `path` as a chroot to `root` would. Raises OSError for a symlink loop."""
    resolved, remaining_parts, symlink_count = root, list(path.parts), 0
    while remaining_parts:
        part = remaining_parts.pop(0)
        if part == "..":
            resolved = root if resolved == root else resolved.parent
        elif not (resolved / part).is_symlink():
            resolved /= part
        elif (symlink_count := symlink_count + 1) > _MAX_SYMLINKS:
            raise OSError(f"{root / path} has more than {_MAX_SYMLINKS} levels of symbolic links")
        else:
            target = (resolved / part).readlink()
            if target.is_absolute():
                resolved, target = root, target.relative_to(root if target.is_relative_to(root) else "/")
            remaining_parts[:0] = target.parts
    return resolved


def find_library(roots: Sequence[Path]) -> str:
    """Returns the library's path under the first of `roots` that has it, or its bare name for the dynamic loader."""
    for root in roots:
        for directory in _LIBRARY_DIRECTORIES:
            with contextlib.suppress(OSError):
                if (path := _resolve_in_root(root, Path(directory, LIBRARY_NAME))).is_file():
                    return str(path)
    return LIBRARY_NAME


def _read_text(path: Path) -> str:
    """Returns the stripped content of `path`, or "" if it is unreadable."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def list_bus_gpus(system_root: Path) -> list[dict[str, str]]:
    """Returns NVIDIA's GPUs on the PCI bus, without SR-IOV virtual functions. No read reaches a device."""
    return [
        {
            "address": device.name,
            "device_id": _read_text(device / "device"),
            # `driver_override` names the driver that an unbound device is reserved for.
            "driver": Path(os.path.realpath(device / "driver")).name
            if (device / "driver").is_symlink()
            else _read_text(device / "driver_override").replace("(null)", ""),
        }
        for device in sorted(system_root.glob("sys/bus/pci/devices/*"))
        if _read_text(device / "vendor") == _NVIDIA_VENDOR_ID
        and _read_text(device / "class").startswith(_GPU_CLASSES)
        and not (device / "physfn").is_symlink()
    ][:MAX_DEVICES]


def inspect_device_file(system_root: Path, address: str) -> dict[str, str]:
    """Returns the UUID of the GPU at PCI `address`, and whether this process may open its device file."""
    lines = _read_text(system_root / "proc/driver/nvidia/gpus" / address / "information").splitlines()
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    path = system_root / f"dev/nvidia{fields.get('Device Minor', '-unknown')}"
    if "Yes" in (fields.get("GPU Excluded"), fields.get("Blacklisted")):
        access = "excluded"
    elif not path.exists():
        access = "missing"
    else:
        # access(2) applies the device cgroup, and unlike open(2) does not initialise the GPU.
        access = "allowed" if os.access(path, os.R_OK | os.W_OK) else "denied"
    uuid = fields.get("GPU UUID", "")
    return {"access": access, "uuid": "" if "?" in uuid else uuid}


def _read_pci_address(handle: Any) -> str:
    """Returns the address in the kernel's format."""
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _read_recovery_action(handle: Any) -> int:
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if field.nvmlReturn:
        raise pynvml.NVMLError(field.nvmlReturn)
    return int(field.value.uiVal)


def _count_retired_pages(handle: Any) -> int:
    causes = (
        pynvml.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS,
        pynvml.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR,
    )
    return sum(len(pynvml.nvmlDeviceGetRetiredPages(handle, cause)) for cause in causes)


def _count_uncorrectable_errors(handle: Any) -> int:
    """Returns the volatile count, which a GPU reset clears."""
    error_type = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return int(pynvml.nvmlDeviceGetTotalEccErrors(handle, error_type, pynvml.NVML_VOLATILE_ECC))


def _read_sram_threshold_flag(handle: Any) -> int:
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    pynvml.nvmlDeviceGetSramEccErrorStatus(handle, ctypes.byref(status))
    return int(status.bThresholdExceeded)


def _read_remapping_flags(handle: Any) -> dict[str, int]:
    _, _, is_pending, has_failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    return {"pending": is_pending, "failed": has_failed}


_DEVICE_QUERIES: dict[str, Callable[[Any], Any]] = {
    "pci_address": _read_pci_address,
    "uuid": pynvml.nvmlDeviceGetUUID,
    "recovery_action": _read_recovery_action,
    "row_remapping": _read_remapping_flags,
    "retirement_pending": pynvml.nvmlDeviceGetRetiredPagesPendingStatus,
    "retired_pages": _count_retired_pages,
    "uncorrectable_errors": _count_uncorrectable_errors,
    "sram_threshold": _read_sram_threshold_flag,
    "repair_pending": lambda handle: max(pynvml.nvmlDeviceGetRepairStatus(handle)),
    "clock_event_reasons": pynvml.nvmlDeviceGetCurrentClocksEventReasons,
}


class CallLogger:
    def __init__(self, output: TextIO) -> None:
        self._output = output

    def call(self, name: str, function: Callable[[], Any], *, device: int | str | None = None) -> Any:
        """Logs before and after calling `function`. Returns its result (True for None), or None on error.

        `device` is NVML's index, or a PCI address.
        """
        self._write_entry(call=name, device=device)
        try:
            value = function()
        except pynvml.NVMLError as error:
            self._write_entry(call=name, device=device, code=error.value)
            return None
        except OSError as error:
            self._write_entry(call=name, code=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, value=str(error)[:500])
            return None
        is_serialisable = isinstance(value, str | int | list | dict)
        self._write_entry(call=name, device=device, code=0, value=value if is_serialisable else None)
        return True if value is None else value

    def _write_entry(self, **entry: object) -> None:
        print(json.dumps(entry), file=self._output, flush=True)


def _load_library(library: str) -> str:
    # The bindings load a library of their own choice unless they already have one.
    pynvml.nvmlLib = ctypes.CDLL(library)
    return library


def _query_devices(logger: CallLogger) -> set[str | None]:
    """Opens and queries each GPU. Returns their PCI addresses."""
    handles = [
        logger.call("open", functools.partial(pynvml.nvmlDeviceGetHandleByIndex, index), device=index)
        for index in range(min(logger.call("count", pynvml.nvmlDeviceGetCount) or 0, MAX_DEVICES))
    ]
    addresses = set()
    for index, handle in enumerate(handles):
        if handle is not None:
            values = {
                name: logger.call(name, functools.partial(query, handle), device=index)
                for name, query in _DEVICE_QUERIES.items()
            }
            addresses.add(values["pci_address"])
    return addresses


def run_probe(logger: CallLogger, library: str, roots: Sequence[Path], system_root: Path) -> None:
    bus_gpus = logger.call("bus", lambda: list_bus_gpus(system_root)) or []
    if not logger.call("load", lambda: _load_library(library or find_library(roots))):
        return
    if not logger.call("init", pynvml.nvmlInit):
        return
    logger.call("version", pynvml.nvmlSystemGetDriverVersion)
    addresses = _query_devices(logger)
    for address in (gpu["address"] for gpu in bus_gpus if gpu["driver"] == "nvidia"):
        if address not in addresses:
            logger.call("device_file", functools.partial(inspect_device_file, system_root, address), device=address)
    logger.call("shutdown", pynvml.nvmlShutdown)


def main(timeout_seconds: str, library: str, *roots: str) -> None:
    # SIGALRM terminates a hung probe even if its parent was killed.
    signal.alarm(int(timeout_seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with os.fdopen(os.dup(1), "w") as output:
        # Discards the library's own output, which could corrupt the JSON lines or block on a full pipe.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        system_root = Path(os.environ.get("PROBE_SYSTEM_ROOT", "/"))
        run_probe(CallLogger(output), library, [Path(root) for root in roots], system_root)


if __name__ == "__main__":
    main(*sys.argv[1:])
