"""The state of a pod's containers."""

from collections.abc import Sequence
from datetime import datetime

from gpustall.domain.events import sanitize_message
from gpustall.domain.objects import FrozenStruct, Int64, Wire, intern_value
from gpustall.domain.pod_spec import WireContainer, WirePodSpec
from gpustall.domain.workload_text import strip_workload_text

# The reasons with which containerd and Docker end a container that never ran.
START_ERROR_REASONS = ("StartError", "ContainerCannotRun")
# With these reasons, the runtime or the kubelet wrote the termination message. With any other, the workload did.
RUNTIME_MESSAGE_REASONS = (*START_ERROR_REASONS, "ContainerStatusUnknown")
# The exit codes of a process that the kubelet or the OOM killer stops.
KILL_EXIT_CODES = (0, 2, 130, 137, 143)
CRASH_LOOP_MIN_RESTARTS = 3
# A container that runs for longer than this between restarts is doing work.
CRASH_LOOP_MAX_RUN_SECONDS = 900


class WireStateDetail(Wire):
    reason: str = ""
    message: str = ""
    exit_code: Int64 = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def __post_init__(self) -> None:
        if self.message:
            self.message = sanitize_message(self.message)


class WireContainerState(Wire):
    running: WireStateDetail | None = None
    waiting: WireStateDetail | None = None
    terminated: WireStateDetail | None = None


class WireDeviceHealth(Wire):
    health: str = ""


class WireResourceStatus(Wire):
    # An extended resource, or `claim:` and the name of a resource claim.
    name: str = ""
    resources: list[WireDeviceHealth] | None = None


class WireContainerStatus(Wire):
    name: str = ""
    restart_count: int = 0
    image: str = ""
    ready: bool = False
    started: bool | None = None
    state: WireContainerState | None = None
    last_state: WireContainerState | None = None
    allocated_resources_status: list[WireResourceStatus] | None = None


class Termination(FrozenStruct, frozen=True):
    reason: str
    # For parsing. To quote it, use `runtime_message` and `workload_text`.
    message: str
    exit_code: int
    started_at: float | None
    finished_at: float | None

    @property
    def run_seconds(self) -> float:
        return self.finished_at - self.started_at if self.finished_at and self.started_at else 0.0

    @property
    def runtime_message(self) -> str:
        return self.message if self.reason in RUNTIME_MESSAGE_REASONS else ""

    @property
    def workload_text(self) -> str:
        return "" if self.reason in RUNTIME_MESSAGE_REASONS else self.message

    @property
    def is_oom_kill(self) -> bool:
        return self.reason == "OOMKilled"


class Container(FrozenStruct, frozen=True):
    name: str
    image: str
    # A native sidecar is an init container too.
    is_init: bool
    is_sidecar: bool
    # running, waiting or terminated. Empty if the status has no state.
    state: str
    # The reason and message of the waiting state.
    reason: str
    message: str
    running_since: float | None
    # The current termination, or else the previous one.
    termination: Termination | None
    restart_count: int
    ready: bool
    # False until its startup probe has passed.
    started: bool
    # Seconds for which its startup probe may fail before it is killed, and its readiness probe's initial delay.
    startup_timeout: int
    readiness_delay: int
    has_post_start: bool
    memory_limit: str
    # The whole error of a postStart hook, with its command and output, which `reason` and `message` omit.
    workload_text: str = ""

    @property
    def has_completed(self) -> bool:
        return self.state == "terminated" and self.termination is not None and self.termination.exit_code == 0


class ContainerExit(FrozenStruct, frozen=True):
    """The latest exit of a container that has failed or restarted."""

    container: str
    restart_count: int
    termination: Termination
    # True if it is from `lastState`: the container has restarted since, or waits to.
    is_previous: bool
    is_init: bool
    is_sidecar: bool
    memory_limit: str


def list_container_exits(spec: WirePodSpec, statuses: Sequence[WireContainerStatus]) -> tuple[ContainerExit, ...]:
    """Returns the latest exit of each container of `statuses` that has failed or restarted, the earliest first."""
    exits = []
    for status in statuses:
        current = status.state.terminated if status.state else None
        if current and (current.exit_code or current.reason == "OOMKilled"):
            exits.append(_build_exit(spec, status, current, is_previous=False))
        elif (previous := status.last_state and status.last_state.terminated) and (
            status.restart_count or previous.exit_code
        ):
            exits.append(_build_exit(spec, status, previous, is_previous=True))
    return tuple(sorted(exits, key=lambda exit: exit.termination.finished_at or 0)) if exits else ()


def _build_exit(
    spec: WirePodSpec, status: WireContainerStatus, terminated: WireStateDetail, *, is_previous: bool
) -> ContainerExit:
    init_container = next((container for container in spec.init_containers if container.name == status.name), None)
    container = init_container or next(
        (container for container in spec.containers if container.name == status.name), WireContainer()
    )
    return ContainerExit(
        container=intern_value(status.name),
        restart_count=status.restart_count,
        termination=_convert_termination(terminated),
        is_previous=is_previous,
        is_init=init_container is not None,
        is_sidecar=init_container is not None and container.restart_policy == "Always",
        memory_limit=intern_value(_get_memory_limit(container)),
    )


def _get_memory_limit(container: WireContainer) -> str:
    return str(container.resources.limits.get("memory", "")) if container.resources else ""


def may_be_unstable(status: WireContainerStatus) -> bool:
    """Returns whether the container's restarts can be a stall although its pod is Ready.

    That requires a short last run, and either repeated restarts or a kill.
    """
    if not (status.restart_count and status.last_state and status.last_state.terminated):
        return False
    termination = _convert_termination(status.last_state.terminated)
    may_be_kill = termination.is_oom_kill or termination.exit_code in KILL_EXIT_CODES
    is_repeated = status.restart_count >= CRASH_LOOP_MIN_RESTARTS
    return (may_be_kill or is_repeated) and termination.run_seconds <= CRASH_LOOP_MAX_RUN_SECONDS


def convert_containers(
    spec: WirePodSpec, init_statuses: Sequence[WireContainerStatus], main_statuses: Sequence[WireContainerStatus]
) -> tuple[Container, ...]:
    specs = {container.name: container for container in (*spec.init_containers, *spec.containers)}
    return tuple(
        intern_value(_convert_container(status, specs.get(status.name) or WireContainer(), statuses is init_statuses))
        for statuses in (init_statuses, main_statuses)
        for status in statuses
    )


def _convert_container(status: WireContainerStatus, spec: WireContainer, is_init: bool) -> Container:
    state = status.state or WireContainerState()
    terminated = state.terminated or (status.last_state and status.last_state.terminated)
    waiting, probe = state.waiting or WireStateDetail(), spec.startup_probe
    reason, message = strip_workload_text(waiting.reason), strip_workload_text(waiting.message)
    return Container(
        name=intern_value(status.name),
        image=intern_value(status.image),
        is_init=is_init,
        is_sidecar=is_init and spec.restart_policy == "Always",
        state="running" if state.running else "waiting" if state.waiting else "terminated" if state.terminated else "",
        reason=intern_value(reason),
        message=message,
        running_since=_to_valid_timestamp(state.running.started_at) if state.running else None,
        termination=_convert_termination(terminated) if terminated else None,
        restart_count=status.restart_count,
        ready=status.ready,
        started=status.started is not False,
        startup_timeout=_clamp_seconds(probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold)
        if probe
        else 0,
        readiness_delay=_clamp_seconds(spec.readiness_probe.initial_delay_seconds) if spec.readiness_probe else 0,
        has_post_start=spec.lifecycle is not None and spec.lifecycle.post_start is not None,
        memory_limit=_get_memory_limit(spec),
        workload_text=waiting.message if message != waiting.message else waiting.reason * (reason != waiting.reason),
    )


def _convert_termination(wire: WireStateDetail) -> Termination:
    return Termination(
        intern_value(wire.reason),
        wire.message,
        wire.exit_code,
        _to_valid_timestamp(wire.started_at),
        _to_valid_timestamp(wire.finished_at),
    )


def _to_valid_timestamp(time: datetime | None) -> float | None:
    """Returns None for a missing `time`, and for 1970, the start time of a container that never ran."""
    return time.timestamp() if time is not None and time.year > 1970 else None


def _clamp_seconds(seconds: int) -> int:
    return min(max(seconds, 0), 2**31)
