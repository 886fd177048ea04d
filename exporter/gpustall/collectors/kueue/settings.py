"""How long a Workload must wait before it is reported."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class KueueSettings:
    grace: float = declare_option(
        "kueue.grace",
        DURATION,
        "How long a wait for admission is only suspected. Without a reason from Kueue, it is not reported until then.",
        default="2m",
    )
    warn_after: float = declare_option(
        "kueue.warn-after",
        DURATION,
        "How long a Workload may wait with an unknown outlook, such as for an admission check, before it is a warning.",
        default="1h",
    )
