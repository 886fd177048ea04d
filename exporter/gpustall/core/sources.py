"""The health of each thing that gpustall reads."""

import logging
from enum import StrEnum

from gpustall.core.clock import Clock
from gpustall.core.text import format_duration, sanitize_text

log = logging.getLogger(__name__)


class SourceState(StrEnum):
    OK = "ok"
    STARTING = "starting"
    NOT_INSTALLED = "not_installed"
    NOT_CONFIGURED = "not_configured"
    PAUSED = "paused"
    FORBIDDEN = "forbidden"
    UNAUTHORIZED = "unauthorized"
    UNREACHABLE = "unreachable"
    THROTTLED = "throttled"
    OVERDUE = "overdue"
    # Only in reports, for a source that is up and has an `incomplete_detail`.
    INCOMPLETE = "incomplete"
    DISABLED = "disabled"
    INVALID_RESPONSE = "invalid_response"
    ERROR = "error"


# A source in one of these states is not expected to be read, so it is neither up nor down.
IDLE_STATES = frozenset({SourceState.NOT_INSTALLED, SourceState.NOT_CONFIGURED, SourceState.PAUSED})


class SourceError(Exception):
    """An expected failure to read a source. The message says what the operator can do."""

    def __init__(self, state: SourceState, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.state = state
        self.retry_after = retry_after


class Source:
    """The state of one source, and whether its last data may still be reported."""

    def __init__(self, name: str, clock: Clock, max_age: float, *, title: str = "") -> None:
        """`title` replaces the name in the log, for sources that share a name."""
        self.name = name
        self._title = title or name
        self._state = SourceState.STARTING
        self.detail = ""
        self.last_error = ""
        self.last_success: float | None = None
        # When the current outage began, and in which state.
        self.failed_at: float | None = None
        self.initial_failure_state: SourceState | None = None
        self.skipped_count = 0
        # Why evidence may be missing although reads succeed, or empty. Findings are reported, but no zero is.
        self.incomplete_detail = ""
        self.incomplete_count = 0
        self._incomplete_time = 0.0
        # Lists whose resource version expired on the API server. None for a source that is not watched.
        self.expired_lists: int | None = None
        # True from the loss of a watch's resource version until the end of the next list.
        self.is_listing = False
        self._clock = clock
        self.max_age = max_age
        self._is_polled = False
        self._usable_until = float("-inf")
        self._logged_states: set[SourceState] = set()

    @property
    def state(self) -> SourceState:
        """The recorded state. A polled source becomes OVERDUE when its data is older than `max_age`."""
        if self._is_polled and self._state is SourceState.OK and self._clock.get_monotonic_time() > self._usable_until:
            detail = f"no read has finished in {format_duration(self.max_age)}, so its last data is not reported"
            self.record_failure(SourceState.OVERDUE, detail)
        return self._state

    @state.setter
    def state(self, state: SourceState) -> None:
        self._state = state

    @property
    def up(self) -> bool:
        return self.state is SourceState.OK

    @property
    def is_idle(self) -> bool:
        return self.state in IDLE_STATES

    @property
    def is_usable(self) -> bool:
        """True while it is up, and for a bounded time after its last success."""
        return self.up or self._clock.get_monotonic_time() <= self._usable_until

    @property
    def is_stale(self) -> bool:
        """True while it is down and its last data is still reported."""
        return not self.up and self.is_usable

    def start_polling(self, interval: float) -> None:
        """Makes the data expire even if no read fails. `max_age` is raised to two times `interval` if it is less."""
        self._is_polled, self.max_age = True, max(self.max_age, 2 * interval)

    def record_success(self, detail: str = "") -> None:
        if self._logged_states:
            log.info("%s is being read", self._title)
            self._logged_states.clear()
        self.state, self.detail = SourceState.OK, detail and sanitize_text(detail, 1000)
        self.last_success, self.failed_at, self.initial_failure_state = self._clock.get_wall_time(), None, None
        self._usable_until = self._clock.get_monotonic_time() + self.max_age

    def record_failure(self, state: SourceState, detail: str) -> None:
        """Records any `state` except OK. Each state is logged once per outage, not on every retry."""
        if self._state is SourceState.OK:
            self.failed_at, self.initial_failure_state = self._clock.get_wall_time(), state
        self.state, self.detail = state, sanitize_text(detail, 1000)
        if self.is_idle:
            self._usable_until = float("-inf")
        else:
            self.last_error = self.detail
        if state not in self._logged_states:
            self._logged_states.add(state)
            log.log(logging.INFO if self.is_idle else logging.WARNING, "%s: %s: %s", self._title, state, self.detail)

    @property
    def seconds_since_incomplete(self) -> float:
        return self._clock.get_monotonic_time() - self._incomplete_time

    def record_incomplete(self, detail: str) -> None:
        """Records that evidence was lost. The reader clears `incomplete_detail` after a read that loses none."""
        if not self.incomplete_detail:
            self.incomplete_detail = sanitize_text(detail, 1000)
            log.warning("%s: %s: %s", self._title, SourceState.INCOMPLETE, self.incomplete_detail)
        self.incomplete_count += 1
        self._incomplete_time = self._clock.get_monotonic_time()

    def record_skipped_item(self, reason: str) -> None:
        """Counts one unusable item, without failing the source."""
        self.last_error = sanitize_text(reason, 1000)
        if not self.skipped_count:
            log.warning(
                "%s: skipped an item; further ones are counted but not logged: %s", self._title, self.last_error
            )
        self.skipped_count += 1
