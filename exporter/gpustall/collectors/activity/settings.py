"""Settings of the activity collector."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, SettingsError, declare_option

_MIN_WINDOW_SECONDS = 4
_MAX_WINDOW_SECONDS = 86400


@dataclass(frozen=True)
class ActivitySettings:
    idle_after: float = declare_option(
        "activity.idle-after", DURATION, "How long an allocated GPU must do nothing to count as idle.", default="1h"
    )
    hang_after: float = declare_option(
        "activity.hang-after",
        DURATION,
        "How long all GPUs of a job must spin or stop before a hang is suspected.",
        default="10m",
    )
    interval: float = declare_option("activity.interval", DURATION, "How often Prometheus is queried.", default="1m")
    max_age: float = declare_option(
        "activity.max-age", DURATION, "How long the last results are reported after Prometheus fails.", default="5m"
    )

    def __post_init__(self) -> None:
        for flag, seconds in (("idle-after", self.idle_after), ("hang-after", self.hang_after)):
            if not _MIN_WINDOW_SECONDS <= seconds <= _MAX_WINDOW_SECONDS:
                raise SettingsError(f"--activity.{flag} must be between 4s and 1d, not {seconds:g}s")
