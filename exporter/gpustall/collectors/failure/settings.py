"""How long a failure is listed, and how long it is only suspected."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class FailureSettings:
    window: float = declare_option(
        "failure.window",
        DURATION,
        "How long a failed workload keeps its finding. `why` explains a failure of any age.",
        default="1h",
    )
    grace: float = declare_option(
        "failure.grace",
        DURATION,
        "How long a crash loop, or a failed rank whose peers still run, is only suspected.",
        default="2m",
    )
