"""The Slinky collector's settings."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class SlinkySettings:
    max_drain: float = declare_option(
        "slinky.max-drain",
        DURATION,
        "How long a worker may be draining or drained before it is reported.",
        default="1h",
    )
