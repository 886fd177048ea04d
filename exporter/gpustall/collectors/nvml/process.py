"""Runs each probe in a child process: a stuck library call cannot be stopped, and a process usually can."""

import copy
import math
import os
import signal
import sys

from gpustall.collectors.nvml.output_parser import Termination, parse_probe_output
from gpustall.collectors.nvml.result import CRASHED, TIMEOUT, ProbeResult
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.child_process import ChildProcess
from gpustall.core.sources import SourceError, SourceState

# Larger than the output of a probe with MAX_DEVICES GPUs.
MAX_OUTPUT_BYTES = 512 * 1024
_ORPHAN_GRACE_SECONDS = 10


class ChildProbe:
    """Runs at most one child process at a time. A child that survives SIGKILL blocks neither reports nor shutdown."""

    def __init__(self, settings: NvmlSettings) -> None:
        self._settings = settings
        self._child: ChildProcess | None = None
        self._result: ProbeResult | None = None

    async def __call__(self) -> ProbeResult:
        if self._child is not None and self._child.returncode is None:
            return self._build_stuck_result(self._child)
        self._result = None
        self._child = child = self._start_child()
        if await child.wait_or_kill(self._settings.timeout):
            termination = Termination(CRASHED, f"ended the probe with {_describe_exit(child.returncode or 0)}")
        else:
            termination = Termination(TIMEOUT, f"did not return within {self._settings.timeout:g}s")
        self._result = parse_probe_output(bytes(child.stdout), termination)
        if self._result is None:
            last_stderr_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise SourceError(
                SourceState.ERROR, f"starting Python {termination.description}: {last_stderr_line or 'no output'}"
            )
        return self._result

    def _start_child(self) -> ChildProcess:
        settings = self._settings
        lifetime = math.ceil(settings.timeout) + _ORPHAN_GRACE_SECONDS
        library = settings.library.absolute() if settings.library else ""
        arguments = map(str, (lifetime, library, *settings.driver_roots))
        try:
            command = [sys.executable, "-P", "-m", f"{__package__}.child", *arguments]
            environment = {**os.environ, "PROBE_SYSTEM_ROOT": str(settings.system_root)}
            return ChildProcess(command, max_bytes=MAX_OUTPUT_BYTES, environment=environment)
        except OSError as error:
            raise SourceError(SourceState.ERROR, f"cannot start the probe process {sys.executable}: {error}") from error

    def _build_stuck_result(self, child: ChildProcess) -> ProbeResult:
        message = (
            f"Process {child.pid} has outlived SIGKILL, so it is stuck in the kernel. No probe starts until it ends."
        )
        if self._result is None:
            raise SourceError(SourceState.ERROR, message)
        # A probe that hung only in nvmlShutdown has a successful result, which can no longer be confirmed.
        result = self._result if self._result.has_timed_out else ProbeResult(TIMEOUT)
        return copy.replace(result, evidence=(*result.evidence, message))


def _describe_exit(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
