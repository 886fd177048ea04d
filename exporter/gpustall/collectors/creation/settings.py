"""How long pods must be missing before they are reported."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class CreationSettings:
    grace: float = declare_option(
        "creation.grace",
        DURATION,
        "How long a refusal of a controller's pods is only suspected. It covers objects applied out of order.",
        default="2m",
    )
    unexplained_after: float = declare_option(
        "creation.unexplained-after",
        DURATION,
        "How long a controller or an operator's workload may lack pods, with no error, before that is reported.",
        default="10m",
    )
