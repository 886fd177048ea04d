"""Links a failed driver or GPU to its causes and effects."""

from gpustall.analysis.capacity import OutageReason
from gpustall.analysis.node_incidents import build_incident_link, is_single_node
from gpustall.collectors.nvml import causes
from gpustall.domain.findings import Finding, Severity
from gpustall.domain.links import SAME_NODE, FindingMatcher, Join, Link

# The causes that a failed driver or GPU leads to, by collector.
_EFFECTS = {
    "capacity": (OutageReason.UNALLOCATABLE, OutageReason.NOT_ADVERTISED, OutageReason.MISSING),
    "admission": ("nvml_init", "gpu_lost"),
    "startup": ("gpu_runtime_failed", "gpu_cdi_unresolvable"),
}
# Below the links among those effects, which form one chain, so that only one of them alerts.
_FALLBACK_PRIORITY = -3


def _is_node_fault(finding: Finding) -> bool:
    """Returns False for a fault that lets work continue, or that may be only the probe's."""
    return is_single_node(finding) and finding.severity is Severity.CRITICAL


def _is_aggregate(finding: Finding) -> bool:
    return not (finding.node or finding.namespace)


_NODE_FAULT = FindingMatcher("nvml", where=_is_node_fault)
_DRIVER_INCIDENT = FindingMatcher("nvml", (causes.NVML_INIT.name, causes.GPU_LOST.name), _is_aggregate)

LINKS = (
    build_incident_link("nvml", priority=1),
    # Under the driver's or the installer's pod, if that fails.
    Link(
        FindingMatcher("nvml"),
        FindingMatcher("startup"),
        Join(lambda finding: finding.blames, lambda finding: finding.objects),
    ),
    *(
        Link(FindingMatcher(collector, effects, where), cause, SAME_NODE, priority=_FALLBACK_PRIORITY)
        for collector, effects in _EFFECTS.items()
        for where, cause in ((is_single_node, _NODE_FAULT), (_is_aggregate, _DRIVER_INCIDENT))
    ),
    # An error that may be only the probe's is part of the node's fault if the device plugin has it too.
    Link(
        FindingMatcher("nvml", (causes.NVML_INIT.name,), lambda finding: finding.severity is not Severity.CRITICAL),
        FindingMatcher("admission", ("nvml_init",), _is_node_fault),
        SAME_NODE,
    ),
    # If the probe's container has lost the driver or the GPUs, the device plugin's is likely to have as well.
    Link(
        FindingMatcher("capacity", _EFFECTS["capacity"], is_single_node),
        FindingMatcher("nvml", (causes.NVML_INIT.name, causes.NO_GPUS.name), is_single_node),
        SAME_NODE,
        priority=_FALLBACK_PRIORITY,
    ),
)
