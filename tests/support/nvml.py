"""Builds the stub NVML library, and the sysfs, procfs and device files of a simulated node."""

import subprocess

from tests.programs.catalog import require_program
from tests.support.recordings import FIXTURES


def build_stub(driver_root):
    """Compiles the stub under `driver_root`, and returns its path. Its source lists the variables that control it."""
    library = driver_root / "lib64" / "libnvidia-ml.so.1"
    library.parent.mkdir(parents=True)
    subprocess.run(
        [require_program("cc"), "-shared", "-fPIC", "-o", library, FIXTURES / "kubernetes/nvml_stub.c"], check=True
    )
    return library


def add_pci_device(root, address, *, driver="nvidia", minor=None, has_device_file=True, information="", **attributes):
    """Adds a device to the simulated node at `root`. With `minor`, the driver's procfs lists it too."""
    device = root / "sys/bus/pci/devices" / address
    device.mkdir(parents=True)
    defaults = {"vendor": "0x10de", "device": "0x2335", "class": "0x030200", "driver_override": "(null)"}
    for name, value in (defaults | attributes).items():
        (device / name).write_text(f"{value}\n")
    if driver:
        (device / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
    if minor is not None:
        directory = root / "proc/driver/nvidia/gpus" / address
        directory.mkdir(parents=True)
        (directory / "information").write_text(
            f"GPU UUID: \t {get_stub_uuid(minor)}\nBus Location: \t {address}\nDevice Minor: \t {minor}\n{information}"
        )
        (root / "dev").mkdir(exist_ok=True)
        if has_device_file:
            (root / f"dev/nvidia{minor}").touch()
    return device


def get_stub_uuid(index):
    return f"GPU-00000000-0000-0000-0000-{index:012}"
