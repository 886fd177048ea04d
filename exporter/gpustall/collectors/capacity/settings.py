"""How long GPUs must be out of service before they are reported."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class CapacitySettings:
    grace: float = declare_option(
        "capacity.grace",
        DURATION,
        "How long a node's GPUs may be out of service before the finding is confirmed. It covers a device plugin "
        "restart.",
        default="2m",
    )
    stuck_after: float = declare_option(
        "capacity.stuck-after",
        DURATION,
        "How long one step of a driver upgrade, a MIG change or a node's removal may take before it is reported.",
        default="30m",
    )
    cordon_warn_after: float = declare_option(
        "capacity.cordon-warn-after",
        DURATION,
        "How long a node may be cordoned before its idle GPUs are a warning, and no longer planned work.",
        default="24h",
    )
