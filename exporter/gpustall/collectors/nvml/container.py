"""Distinguishes a fault of the probe's container from a fault of the node."""

import copy
import os
import signal

from gpustall.collectors.nvml.result import DRIVER_NOT_LOADED, VERSION_MISMATCH, Probe, ProbeResult
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.sources import SourceError, SourceState

# The kernel module creates it, and containers see it too.
_MODULE_FILE = "proc/driver/nvidia/version"
_CONTROL_DEVICE = "dev/nvidiactl"
_CONTAINER_MARKER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
# The values of NVIDIA_VISIBLE_DEVICES that name no GPU. CDI sets `void`, whichever GPUs it injects.
_NON_SELECTING_VALUES = ("", "all", "void", "none")


class ContainerProbe:
    """A container keeps the library that it was started with, so after a driver upgrade it needs a restart."""

    def __init__(self, probe: Probe, settings: NvmlSettings) -> None:
        self._settings = settings
        self._probe = probe
        self._is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        self._had_result_without_mismatch = False

    async def __call__(self) -> ProbeResult:
        result = await self._probe()
        # A mismatch that exists at start-up is only reported, so exiting cannot cause a crash loop.
        if result.status != VERSION_MISMATCH:
            self._had_result_without_mismatch = True
        elif self._had_result_without_mismatch and self._is_in_pod:
            signal.raise_signal(signal.SIGTERM)
            raise SourceError(
                SourceState.ERROR,
                "the driver has changed; exiting so that the restarted container loads the new NVML library",
            )
        if result.status == DRIVER_NOT_LOADED:
            return copy.replace(
                result,
                is_module_loaded=self._has_file(_MODULE_FILE),
                has_control_device=self._has_file(_CONTROL_DEVICE),
            )
        return copy.replace(result, expected_access_errors=self._list_expected_access_errors())

    def _has_file(self, relative_path: str) -> bool:
        return (self._settings.system_root / relative_path).exists()

    def _list_expected_access_errors(self) -> tuple[str, ...]:
        """Returns the states that the device file of a GPU has if the container was not meant to get that GPU."""
        visible_devices = os.environ.get("NVIDIA_VISIBLE_DEVICES", "")
        if visible_devices not in _NON_SELECTING_VALUES:
            return "missing", "denied"
        is_in_container = self._is_in_pod or any(map(self._has_file, _CONTAINER_MARKER_FILES))
        expects_all_gpus = self._settings.expect_all_gpus or visible_devices == "all" or not is_in_container
        return () if expects_all_gpus else ("missing",)
