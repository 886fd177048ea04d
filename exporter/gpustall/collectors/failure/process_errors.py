"""The one source of the error that ended a container's process: its log, or its termination message."""

from collections.abc import Iterable

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.log_results import LogResult, LogResults
from gpustall.core.cooperative import Task, run_sync
from gpustall.domain.containers import ContainerExit
from gpustall.domain.pods import Pod
from gpustall.domain.process_errors import ErrorCause, ProcessError

# After these errors every CUDA call fails, so even a server that catches them does no more work.
_STICKY_CAUSES = (ErrorCause.GPU_HARDWARE_ERROR, ErrorCause.CUDA_KERNEL_ERROR)
# A process can continue on the CPU after these.
_SURVIVABLE_CAUSES = (ErrorCause.GPU_NOT_VISIBLE, ErrorCause.GPU_DRIVER_MISMATCH)


def find_process_error(
    results: LogResults, container_exit: ContainerExit, log_result: LogResult | None
) -> ProcessError | None:
    """Returns the error that ended the run `container_exit`, or None if no text that was read gives one."""
    message = container_exit.termination.workload_text
    message_error = run_sync(results.classify_message(message)) if message else None
    errors = [log_result.error if log_result else None, message_error]
    # A message has at most the log's last lines, but a program can also write its error there alone.
    return min(filter(None, errors), key=lambda error: error.cause is ErrorCause.NONZERO_EXIT, default=None)


def find_error_before_kill(log_result: LogResult | None, *, is_rank: bool) -> ProcessError | None:
    """Returns the error after which a process did no more work, until SIGKILL or SIGTERM ended it."""
    if log_result is None or (error := log_result.error) is None or error.is_secondary:
        return None
    is_own_error = causes.CAUSES.get_cause(error.cause) in causes.TEXT_CAUSES and error.cause not in _SURVIVABLE_CAUSES
    return error if error.cause in _STICKY_CAUSES or (is_rank and is_own_error) else None


def has_termination_message(pod: Pod) -> bool:
    return any(container_exit.termination.workload_text for container_exit in pod.exits)


def classify_messages(results: LogResults, pods: Iterable[Pod]) -> Task[None]:
    """Caches the errors in the termination messages of `pods`, so that one step need not classify hundreds."""
    for pod in pods:
        for container_exit in pod.exits:
            if container_exit.termination.exit_code and (message := container_exit.termination.workload_text):
                yield from results.classify_message(message)
                yield
