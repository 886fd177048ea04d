"""Metrics of the provisioning collector."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()
PODS = METRICS.gauge(
    "gpustall_provisioning_pods",
    "Pending pods, by what cluster-autoscaler or Karpenter says about a new node for them.",
    "namespace",
    "workload",
    "workload_type",
    "cause",
    additive=True,
)
