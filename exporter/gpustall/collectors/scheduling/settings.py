"""Settings of the scheduling collector. It shares them with the other users of WaitingPods."""

from gpustall.analysis.scheduling.settings import SchedulingSettings

__all__ = ["SchedulingSettings"]
