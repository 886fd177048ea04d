"""Links lost capacity to its causes and effects."""

from gpustall.analysis.capacity import Outage, OutageReason
from gpustall.analysis.gpus import get_gpu_resource_name
from gpustall.analysis.node_incidents import build_incident_link, is_single_node
from gpustall.analysis.node_repair import find_role_by_name
from gpustall.analysis.rejections import NO_DEVICE_CAUSES
from gpustall.analysis.vendors import find_daemon_vendor, get_resource_vendor
from gpustall.collectors.capacity.daemons import DaemonStatus
from gpustall.domain.findings import Finding
from gpustall.domain.links import SAME_NODE, FindingMatcher, Join, Link

_PLUGIN_FAULT = FindingMatcher(
    "capacity", (OutageReason.UNALLOCATABLE, OutageReason.NOT_ADVERTISED, OutageReason.MISSING), is_single_node
)


def list_missing_plugin_keys(outage: Outage, daemons: DaemonStatus) -> list[str]:
    """Returns the vendor of a node that offers no GPU and has no plugin pod, for its finding's `blames`."""
    is_missing = outage.offers_no_devices and daemons.has_plugin is False
    return [get_resource_vendor(get_gpu_resource_name(outage.node)).name] if is_missing else []


def _list_daemon_vendors(finding: Finding) -> list[str]:
    """Returns the vendor of the GPU daemon whose DaemonSet `finding` is about, if any."""
    is_daemon = finding.workload_type == "daemonset" and find_role_by_name(finding.workload)
    vendor = find_daemon_vendor(finding.namespace, finding.workload) if is_daemon else None
    return [vendor.name] if vendor else []


LINKS = (
    # It outranks the link to a failing daemon pod, which the aggregate then has itself, so that there is one root.
    build_incident_link("capacity", priority=2),
    # The plugin's DaemonSet cannot create its pods.
    Link(
        FindingMatcher("capacity"),
        FindingMatcher("creation"),
        Join(lambda finding: finding.blames, _list_daemon_vendors),
    ),
    Link(FindingMatcher("admission", NO_DEVICE_CAUSES), _PLUGIN_FAULT, SAME_NODE),
    Link(
        FindingMatcher("admission", ("node_pressure",)),
        FindingMatcher("capacity", (OutageReason.UNHEALTHY,), is_single_node),
        SAME_NODE,
    ),
)
