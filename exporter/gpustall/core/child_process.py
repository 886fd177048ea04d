"""Runs a program within a time limit and an output limit."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

KILL_TIMEOUT_SECONDS = 1.0
_POLL_SECONDS = 0.02


class ChildProcess:
    """Starts `command` on construction, or raises OSError.

    It polls, because asyncio's subprocesses wait for the pipes to close. A daemon that the child starts can hold
    them open indefinitely, and so can a process in uninterruptible sleep, which survives SIGKILL.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        max_bytes: int,
        environment: Mapping[str, str] | None = None,
        interactive: bool = False,
    ) -> None:
        """An `interactive` child shares the terminal. Any other gets a session, so SIGKILL reaches its children."""
        self._max_bytes = max_bytes
        self._kill = os.kill if interactive else os.killpg
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            start_new_session=not interactive,
        )
        self.pid = self._process.pid
        # The first `max_bytes` of each stream.
        self.stdout, self.stderr = bytearray(), bytearray()
        self.has_overflowed = False

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    async def wait_or_kill(self, timeout: float, *, stop_at_overflow: bool = False) -> bool:
        """Returns whether the process exited within `timeout`. Otherwise, and on cancellation, it is killed."""
        try:
            return await self._wait_for_exit(timeout, stop_at_overflow)
        finally:
            try:
                if self.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        self._kill(self.pid, signal.SIGKILL)
                    await self._wait_for_exit(KILL_TIMEOUT_SECONDS, stop_at_overflow=False)
            finally:
                for pipe in filter(None, (self._process.stdout, self._process.stderr)):
                    pipe.close()

    async def _wait_for_exit(self, timeout: float, stop_at_overflow: bool) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            has_exited = self.returncode is not None
            self._read_pipes()
            if has_exited or time.monotonic() >= deadline or (stop_at_overflow and self.has_overflowed):
                return has_exited
            await asyncio.sleep(_POLL_SECONDS)

    def _read_pipes(self) -> None:
        for pipe, buffer in ((self._process.stdout, self.stdout), (self._process.stderr, self.stderr)):
            if pipe is not None:
                os.set_blocking(pipe.fileno(), False)
                with contextlib.suppress(BlockingIOError):
                    buffer += os.read(pipe.fileno(), self._max_bytes)
                self.has_overflowed |= len(buffer) > self._max_bytes
                del buffer[self._max_bytes :]
