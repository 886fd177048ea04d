"""The time limits of the admission collector."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class AdmissionSettings:
    window: float = declare_option(
        "admission.window",
        DURATION,
        "How long a rejection counts as recent. A longer gap ends a run of rejections.",
        default="5m",
    )
    sustain: float = declare_option(
        "admission.sustain", DURATION, "How long a run of rejections must last before it is critical.", default="1m"
    )
    boot_grace: float = declare_option(
        "admission.boot-grace",
        DURATION,
        "For how long after a node becomes Ready its missing devices and labels are attributed to the boot.",
        default="10m",
    )
    stuck_after: float = declare_option(
        "admission.stuck-after",
        DURATION,
        "How long a pod may be bound to a Ready node, with no status from its kubelet, before it is reported.",
        default="2m",
    )
