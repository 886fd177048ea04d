"""The errors in the logs that have been read, or that the user has supplied."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from gpustall.core.cooperative import Task
from gpustall.domain.containers import ContainerExit
from gpustall.domain.findings import Cause
from gpustall.domain.pods import Pod
from gpustall.domain.process_errors import ProcessError
from gpustall.domain.snapshot import Snapshot
from gpustall.logs.requests import ContainerName
lazy from gpustall.analysis.errors import classify_cooperatively

MAX_RESULTS = 10_000


class LogResult(NamedTuple):
    """The result of reading the log of one run of a container."""

    finished_at: float | None
    exit_code: int
    error: ProcessError | None = None
    # Why the log could not be read, or "" if it was.
    read_failure: str = ""


class SuppliedLog(NamedTuple):
    """A log from `why --log` that belongs to no failed run of a pod."""

    # The file's name, or the pod's in a file with kubectl's prefixes.
    name: str
    file_name: str
    error: ProcessError | None
    # The pod that is still running, if the log is its.
    pod: Pod | None = None


class SuppliedJob(NamedTuple):
    """The supplied logs of the ranks of one job."""

    logs: Sequence[SuppliedLog]
    # The object that the user named, as `Kind/namespace/name`, or "".
    reference: str = ""
    is_running: bool = False
    # The cause that the objects give without the logs.
    object_cause: Cause | None = None


class LogResults:
    """Get the one instance with `Snapshot.get_derived`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._is_continuous = snapshot.is_continuous
        self.by_container: dict[ContainerName, LogResult] = {}
        self.supplied_job: SuppliedJob | None = None
        # By digest, so that no message outlives its pod.
        self._message_errors: dict[bytes, ProcessError | None] = {}

    def classify_message(self, message: str) -> Task[ProcessError | None]:
        """Returns the error in the termination message `message`. The last MAX_RESULTS results are cached."""
        digest = hashlib.blake2b(message.encode(errors="replace"), digest_size=16).digest()
        if digest not in self._message_errors:
            error = yield from classify_cooperatively(message)
            if len(self._message_errors) >= MAX_RESULTS:
                del self._message_errors[next(iter(self._message_errors))]
            self._message_errors[digest] = error.drop_workload_text() if error and self._is_continuous else error
        return self._message_errors[digest]

    def find_result(self, pod: Pod, container_exit: ContainerExit) -> LogResult | None:
        """Returns the result for the run `container_exit` of `pod`, or None if its log was not requested."""
        result = self.by_container.get(get_container_name(pod, container_exit))
        termination = container_exit.termination
        if result is None or result.exit_code != termination.exit_code:
            return None
        # In a crash loop, the last log that was read stands in until the next is, so that the cause does not alternate.
        is_previous_run = self._is_continuous and (result.finished_at or 0) >= (pod.created or 0)
        return result if is_previous_run or result.finished_at == termination.finished_at else None

    def put_result(self, name: ContainerName, result: LogResult) -> None:
        if result.error and self._is_continuous:
            result = result._replace(error=result.error.drop_workload_text())
        self.by_container.pop(name, None)
        self.by_container[name] = result
        if len(self.by_container) > MAX_RESULTS:
            del self.by_container[next(iter(self.by_container))]


def get_container_name(pod: Pod, container_exit: ContainerExit) -> ContainerName:
    return ContainerName(pod.namespace, pod.name, container_exit.container)


def build_result(container_exit: ContainerExit, error: ProcessError | None, read_failure: str = "") -> LogResult:
    termination = container_exit.termination
    return LogResult(termination.finished_at, termination.exit_code, error, read_failure)
