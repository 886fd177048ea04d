"""Reads the end of a container's log once, and classifies the error in it."""

import asyncio

from gpustall.core.cooperative import run_async
from gpustall.core.http import MIB
from gpustall.core.sources import SourceError, SourceState
from gpustall.domain.process_errors import ProcessError
from gpustall.kube.client import KubeClient
from gpustall.logs.requests import ContainerName, LogNotFoundError, request_log
lazy from gpustall.analysis.errors import classify_cooperatively

# Enough for the tracebacks of eight ranks. The second count is for a log whose lines are too long for the first.
TAIL_LINE_COUNTS = (3000, 100)
MAX_RESPONSE_BYTES = 16 * MIB
MAX_TAIL_BYTES = MIB // 2
TIMEOUT_SECONDS = 10

# The kubelet has sent its 200 by the time it finds that it cannot read the log.
_KUBELET_ERRORS = (
    b"unable to retrieve container logs for ",
    b"failed to try resolving symlink",
    b"failed to open log",
)


async def read_log_error(
    client: KubeClient, name: ContainerName, *, is_previous: bool = False, is_running: bool = False
) -> ProcessError | None:
    """Returns the error at the end of the container's log, or of its previous run's. See `classify_text`.

    Raises LogNotFoundError or SourceError, neither of which quotes the log. `serve` must call `drop_workload_text`.
    """
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            tail = await _read_tail(client, name, is_previous)
    except TimeoutError:
        raise SourceError(SourceState.UNREACHABLE, f"its kubelet did not answer in {TIMEOUT_SECONDS}s") from None
    if tail.startswith(_KUBELET_ERRORS):
        raise LogNotFoundError("the kubelet has removed the log")
    return await run_async(classify_cooperatively(tail.decode(errors="replace"), is_running=is_running))


async def _read_tail(client: KubeClient, name: ContainerName, is_previous: bool) -> bytes:
    """Returns at most the last MAX_TAIL_BYTES. `limitBytes` alone would keep the start of the lines, not the end."""
    for line_count in TAIL_LINE_COUNTS:
        params = {"tailLines": str(line_count), "limitBytes": str(MAX_RESPONSE_BYTES)}
        tail, byte_count = bytearray(), 0
        async with request_log(
            client, name, params | {"previous": "true"} if is_previous else params, TIMEOUT_SECONDS
        ) as response:
            while byte_count < MAX_RESPONSE_BYTES and (data := await response.content.read(MAX_TAIL_BYTES)):
                byte_count += len(data)
                tail += data
                del tail[:-MAX_TAIL_BYTES]
        if byte_count < MAX_RESPONSE_BYTES:
            # The part of a line that is left at the start can be a credential without its name.
            return bytes(tail.partition(b"\n")[2] if byte_count > len(tail) and b"\n" in tail[:-1] else tail)
    detail = f"its last {TAIL_LINE_COUNTS[-1]} lines exceed the limit of {MAX_RESPONSE_BYTES // MIB} MiB"
    raise LogNotFoundError(detail)
