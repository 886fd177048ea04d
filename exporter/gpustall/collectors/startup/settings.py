"""How long a pod may take to start or stop before it is confirmed as stuck."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class StartupSettings:
    grace: float = declare_option(
        "startup.grace",
        DURATION,
        "How long a pod's error is only suspected. A Terminating pod gets twice this after its deadline.",
        default="2m",
    )
    slow_after: float = declare_option(
        "startup.slow-after",
        DURATION,
        "How long a pod with no error may pull an image, initialise or stay unready before it is reported.",
        default="10m",
    )
