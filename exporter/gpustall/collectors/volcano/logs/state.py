"""The state parsed from the logs. It is bounded and has no secrets, so `doctor --save` writes it as it is."""

from msgspec import Struct

# PodGroups, pods or jobs in each collection below.
MAX_ENTRIES = 20_000


def insert_bounded[Name, Value](entries: dict[Name, Value], key: Name, value: Value, limit: int | None = None) -> None:
    """Stores `value` as the newest entry, and evicts the oldest above `limit`, which defaults to `MAX_ENTRIES`."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > (limit or MAX_ENTRIES):
        del entries[next(iter(entries))]


class LogMessage(Struct):
    at: float
    text: str


class RefusalStreak(Struct):
    """A PodGroup that has been refused in one cycle after another."""

    queue: str = ""
    first_at: float = 0.0
    cycles: int = 0
    last_cycle: int = 0
    # The rest describes the last attempt. First, the pods that were placed before it was undone, and where.
    placed: int = 0
    nodes: tuple[str, ...] = ()
    # The pod that fit on no node, and why.
    pod: str = ""
    reasons: tuple[str, ...] = ()
    topology: bool = False


class LoggedFailure(Struct):
    """An error that repeats, about one pod or job."""

    first_at: float
    last_at: float = 0.0
    count: int = 0
    error: str = ""
    node: str = ""
    group: str = ""
    queue: str = ""
    dropped: bool = False
    last_cycle: int = 0


class SchedulerState(Struct):
    """One scheduler's state. PodGroups are keyed by namespace/name."""

    # From the start-up lines, where they were seen.
    level: int | None = None
    standby: bool = False
    # The last line that only level 3 shows.
    last_verbose_at: float | None = None
    cycle: int = 0
    opened_at: float | None = None
    closed_at: float | None = None
    # A pod that fails to bind again was scheduled again, which proves cycles at any level.
    bind_retried_at: float | None = None
    lease_error: LogMessage | None = None
    last_error: LogMessage | None = None
    rollbacks: dict[str, RefusalStreak] = {}
    queue_refusals: dict[str, RefusalStreak] = {}
    cluster_refusals: dict[str, RefusalStreak] = {}
    closed_queue_refusals: dict[str, RefusalStreak] = {}
    # By message: the errors that make the capacity plugin refuse every job, and the other errors of recent cycles.
    hierarchy_errors: dict[str, LoggedFailure] = {}
    errors: dict[str, LoggedFailure] = {}


NO_PODS = "its pods are gone"


class ReadStatus(Struct):
    """The progress of reading the scheduler's log. A saved log has none."""

    at: float
    # Up to when every line is known to have been read.
    complete_until: float
    # Why no scheduler container runs, where that is so.
    stopped: str = ""
    # The -v among the container's arguments.
    argument_level: int | None = None


class LogState(Struct):
    reading: ReadStatus | None = None
    # By stream.
    schedulers: dict[str, SchedulerState] = {}
    # Whether any line has shown level 3.
    verbose: bool = False
    # Since when a cycle would have been seen: the start of reading, a gap, or a change of leader.
    expected_since: float | None = None
    last_cycle_at: float | None = None
    last_cycle_seconds: float | None = None
    panic: LogMessage | None = None
    # By the pod's namespace/name.
    bind_failures: dict[str, LoggedFailure] = {}
    # By the Job's namespace/name. The namespace is empty until a line gives it.
    creation_failures: dict[str, LoggedFailure] = {}
    # The latest line's time.
    ends_at: float | None = None
