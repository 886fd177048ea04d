"""Settings of the Volcano collector."""

from dataclasses import dataclass
from pathlib import Path

from gpustall.core.options import DURATION, NAMESPACE, PATH, declare_option


@dataclass(frozen=True)
class VolcanoSettings:
    namespace: str = declare_option(
        "volcano.namespace",
        NAMESPACE,
        "The namespace of Volcano's own pods, whose logs are read.",
        default="volcano-system",
    )
    log_file: Path | None = declare_option(
        "volcano.log-file",
        PATH,
        "Read the scheduler's log from this file (plain or CRI format), not through the API server.",
    )
    controller_log_file: Path | None = declare_option(
        "volcano.controller-log-file",
        PATH,
        "Read the controller manager's log from this file, not through the API server.",
    )
    webhook_log_file: Path | None = declare_option(
        "volcano.webhook-log-file", PATH, "Read the admission webhook's log from this file, not through the API server."
    )
    stall_after: float = declare_option(
        "volcano.stall-after",
        DURATION,
        "Report the scheduler when it completes no cycle for this long. Keep it above the longest cycle.",
        default="1m",
    )
    grace: float = declare_option(
        "volcano.grace",
        DURATION,
        "How long a PodGroup's error is only suspected. Without an error, the group is not reported until then.",
        default="1m",
    )
    remember: float = declare_option(
        "volcano.remember", DURATION, "How long to keep reporting a panic or a refused pod creation.", default="15m"
    )
