"""Settings for the diagnosis of waiting pods. Every collector that uses SchedulingDiagnoser declares them."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, declare_option


@dataclass(frozen=True)
class SchedulingSettings:
    grace: float = declare_option(
        "scheduling.grace",
        DURATION,
        "How long a pod must wait for a node, or a pod that holds GPUs must fail to start or stop, before the finding "
        "is confirmed.",
        default="120s",
    )
    node_wait: float = declare_option(
        "scheduling.node-wait",
        DURATION,
        "How long a pod counts as queued after cluster-autoscaler or Karpenter has announced a node for it.",
        default="15m",
    )
