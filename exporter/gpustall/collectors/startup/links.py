"""Links stuck pods to their causes and effects."""

import re

from gpustall.analysis.capacity import OutageReason
from gpustall.analysis.node_incidents import is_single_node
from gpustall.analysis.vendors import list_resource_keys
from gpustall.collectors.startup import causes
from gpustall.domain.findings import Finding
from gpustall.domain.links import BLAMED, SAME_NODE, SAME_WORKLOAD, FindingMatcher, Join, Link, list_pod_references


def _is_aggregate(finding: Finding) -> bool:
    return not (finding.node or finding.namespace)


_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STARTUP = FindingMatcher("startup")
_GPU_RUNTIME = FindingMatcher(
    "startup",
    (causes.GPU_RUNTIME_FAILED.name, causes.GPU_CDI_UNRESOLVABLE.name, causes.STALE_DEVICE_ALLOCATION.name),
    lambda finding: not _is_aggregate(finding),
)
# An aggregate `explains` the ids of its members.
_IS_MEMBER = Join(lambda finding: [finding.id], lambda finding: finding.explains)
# In the `explains` of a finding whose error shows that the GPU driver of its nodes does not work.
DRIVER_FAILURE = "driver failure"
_NODE_DRIVER_FAILS = FindingMatcher(
    "startup", where=lambda finding: is_single_node(finding) and DRIVER_FAILURE in finding.explains
)
_DRIVERS_FAIL = FindingMatcher(
    "startup", where=lambda finding: _is_aggregate(finding) and DRIVER_FAILURE in finding.explains
)
_GPUS_NOT_OFFERED = (OutageReason.UNALLOCATABLE, OutageReason.NOT_ADVERTISED, OutageReason.MISSING)
# Unlike BLAMED, this does not join a faulty node to the unrelated pods that are stuck on it.
_DEPENDS_ON_POD = Join(lambda finding: finding.blames, list_pod_references)
# A failing device daemon `explains` the keys of its devices if no node offers them.
_OFFERS_RESOURCE = Join(lambda finding: list_resource_keys(finding.resource), lambda finding: finding.explains)
_REQUESTS_DEVICES = FindingMatcher("scheduling", ("insufficient_gpu", "insufficient_extended_resource"))
# A DRA driver names the workload that it creates for a claim after the claim's UID, which its error quotes.
_SERVES_CLAIM = Join(
    lambda finding: _UID.findall(" ".join(finding.evidence)), lambda finding: _UID.findall(finding.workload)
)
_CLAIM_NOT_PREPARED = FindingMatcher("startup", (causes.DRA_PREPARE_FAILED.name,))
_STALE_ALLOCATION = FindingMatcher("startup", (causes.STALE_DEVICE_ALLOCATION.name,), is_single_node)

LINKS = (
    # Under the failing driver or toolkit pod of its node, or the member of its gang that cannot start.
    Link(_STARTUP, _STARTUP, _DEPENDS_ON_POD, priority=2),
    Link(_STARTUP, FindingMatcher("startup", where=_is_aggregate), _IS_MEMBER, priority=1),
    Link(_STARTUP, FindingMatcher("capacity"), BLAMED),
    # A driver that fails containers also keeps the device plugin from offering or allocating GPUs.
    Link(FindingMatcher("capacity", _GPUS_NOT_OFFERED, is_single_node), _NODE_DRIVER_FAILS, SAME_NODE, priority=-1),
    Link(FindingMatcher("capacity", _GPUS_NOT_OFFERED), _DRIVERS_FAIL, SAME_NODE, priority=-2),
    Link(
        FindingMatcher("admission", ("nvml_init", "gpu_lost"), is_single_node),
        _NODE_DRIVER_FAILS,
        SAME_NODE,
        priority=-1,
    ),
    Link(FindingMatcher("admission", ("nvml_init", "gpu_lost")), _DRIVERS_FAIL, SAME_NODE, priority=-2),
    Link(_GPU_RUNTIME, FindingMatcher("nvml", ("nvml_init", "gpu_lost", "no_gpus")), SAME_NODE),
    Link(FindingMatcher("capacity"), _STARTUP, _DEPENDS_ON_POD, priority=1),
    Link(FindingMatcher("scheduling"), _STARTUP, _DEPENDS_ON_POD),
    Link(_REQUESTS_DEVICES, _STARTUP, _OFFERS_RESOURCE, priority=-1),
    *(Link(_CLAIM_NOT_PREPARED, FindingMatcher(name), _SERVES_CLAIM) for name in ("creation", "scheduling", "startup")),
    Link(_STALE_ALLOCATION, FindingMatcher("capacity", (OutageReason.MISSING,), is_single_node), SAME_NODE),
    Link(FindingMatcher("slurm_queue"), _STARTUP, _DEPENDS_ON_POD, priority=3),
    Link(FindingMatcher("volcano", ("gang_stuck",)), _STARTUP, _DEPENDS_ON_POD),
    Link(FindingMatcher("volcano", ("partial_gang",)), _STARTUP, SAME_WORKLOAD),
)
