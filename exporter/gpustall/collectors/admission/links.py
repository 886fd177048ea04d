"""Links a node's rejections to the incident that includes them, or to the broken driver that rejects other pods."""

from gpustall.analysis.node_incidents import build_incident_link, is_single_node
from gpustall.collectors.admission.causes import DEVICE_CAUSES, FATAL_DEVICE_CAUSES
from gpustall.domain.findings import Finding
from gpustall.domain.links import SAME_NODE, FindingMatcher, Link, needs_action


def _is_current_node_fault(finding: Finding) -> bool:
    return is_single_node(finding) and needs_action(finding)


_BROKEN_DRIVER = FindingMatcher("admission", tuple(FATAL_DEVICE_CAUSES), _is_current_node_fault)
_OTHER_DEVICE_FAULTS = FindingMatcher("admission", tuple(DEVICE_CAUSES - FATAL_DEVICE_CAUSES), _is_current_node_fault)

LINKS = (
    Link(_OTHER_DEVICE_FAULTS, _BROKEN_DRIVER, SAME_NODE, priority=1),
    build_incident_link("admission", priority=1),
)
