"""The reasons that schedulers give for refusing a node."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.core.patterns import compile_lazily
from gpustall.domain.nodes import Taint
from gpustall.domain.resources import get_shortage_cause, is_gpu


class FilterStage(IntEnum):
    """kube-scheduler's filters in their order. A node reports the first that it fails."""

    # Ruled out beforehand, because the pod or its volume names other nodes.
    PREFILTER = 0
    TAINTS = 1
    LABELS = 2
    # A GPU-sharing scheduler reports this last, for every CPU node too, so any other refusal is more informative.
    NO_GPUS = 3
    PORTS = 4
    RESOURCES = 5
    VOLUMES = 6
    SPREAD = 7
    POD_AFFINITY = 8
    DEVICES = 9
    EXTENDERS = 10
    # About the pod, whichever the node.
    POD = 11
    # Recognised, and implied by the other clauses.
    REDUNDANT = 12
    UNRECOGNISED = 13


class AmbiguousCause(StrEnum):
    """A clause's cause when only the pod's spec can determine the exact WaitCause."""

    SELECTOR_OR_AFFINITY = "selector or affinity"
    SOME_RESOURCE = "some resource"


@dataclass(frozen=True)
class Clause:
    # The number of nodes that it applies to, or 0 if the message has no number.
    count: int
    text: str
    stage: FilterStage
    cause: WaitCause | AmbiguousCause = WaitCause.UNKNOWN
    resource: str = ""
    taint: Taint | None = None
    # The object that it names, such as a claim.
    name: str = ""


SELECTOR_OR_AFFINITY, SOME_RESOURCE = AmbiguousCause.SELECTOR_OR_AFFINITY, AmbiguousCause.SOME_RESOURCE

_CLAIM = r'persistentvolumeclaim "(?P<name>[^"]{1,253})"'
# KAI's message for a request that no node of the pool could hold.
EXCEEDS_POOL = compile_lazily(r"(?:\bMax|node-pool has) ([\w./-]{1,317}) resources(?: available in a single node|\.|$)")

# Searched in order. The sources are kube-scheduler to 1.36, scheduler-plugins, Volcano, KAI, Koordinator, HAMi
# and gpushare. Up to 1.9, kube-scheduler gives only the name of a predicate.
_CLAUSE_PATTERNS = [
    (compile_lazily(pattern), stage, cause)
    for pattern, stage, cause in (
        (r"^Post \S{1,320}/filter\"?: |^failed filter with extender", FilterStage.POD, WaitCause.UNKNOWN),
        (r"^no nodes available to schedule pods", FilterStage.POD, WaitCause.NO_NODES),
        (r"non-empty scheduling gates|waiting for scheduling gates", FilterStage.POD, WaitCause.SCHEDULING_GATE),
        (
            r'^running (PreBind|Reserve) plugin "VolumeBinding"|binding volumes: ',
            FilterStage.POD,
            WaitCause.VOLUME_UNBOUND,
        ),
        (r'^running (\w+ plugin "DynamicResources"|"DynamicResources" filter plugin)', FilterStage.POD, WaitCause.DRA),
        (
            r"^(running Bind plugin|[Bb]inding rejected|failed to bind to node|execute preBind)",
            FilterStage.POD,
            WaitCause.BIND_FAILED,
        ),
        (rf"{_CLAIM} (not found|is being deleted|bound to non-existent)", FilterStage.POD, WaitCause.VOLUME_MISSING),
        (rf"ephemeral volume controller to create the {_CLAIM}", FilterStage.POD, WaitCause.VOLUME_MISSING),
        (
            r'could not find v1\.PersistentVolumeClaim "[^"/]{1,63}/(?P<name>[^"]{1,253})"',
            FilterStage.POD,
            WaitCause.VOLUME_MISSING,
        ),
        (r"PVC \S+ was not created for pod", FilterStage.POD, WaitCause.VOLUME_CONFLICT),
        (
            r'persistentvolume "[^"]{1,253}" not found|bound to non-existent pv',
            FilterStage.POD,
            WaitCause.VOLUME_MISSING,
        ),
        (
            r"unbound (immediate )?PersistentVolumeClaims|PersistentVolumeClaim is not bound",
            FilterStage.POD,
            WaitCause.VOLUME_UNBOUND,
        ),
        (r'storageclass\.storage\.k8s\.io "[^"]{1,253}" not found', FilterStage.POD, WaitCause.VOLUME_UNBOUND),
        (r"ReadWriteOncePod", FilterStage.POD, WaitCause.VOLUME_CONFLICT),
        (
            r"device class (?P<name>\S{1,253}) does not exist|resource class \S+ does not exist",
            FilterStage.POD,
            WaitCause.DRA,
        ),
        (r'nodeinfo not found for node name "(?P<name>[^"]{1,253})"', FilterStage.POD, WaitCause.NODE_AFFINITY),
        # Despite its wording, this refers to node affinity terms that name different nodes.
        (r"^pod affinity terms conflict", FilterStage.POD, WaitCause.NODE_AFFINITY),
        (
            r"cannot find enough sibling pods|waiting for minCount pods|less than minAvailable",
            FilterStage.POD,
            WaitCause.GANG_INCOMPLETE,
        ),
        (r"^all pods in a single pod group should", FilterStage.POD, WaitCause.PODGROUP_MISMATCH),
        (
            r"""waiting for pods's pod group "(?P<name>[^"]{1,253})" to appear""",
            FilterStage.POD,
            WaitCause.PODGROUP_MISSING,
        ),
        (r"^HyperNode: (.{0,700} )?0/\d{1,9} hyperNodes available", FilterStage.POD, WaitCause.NETWORK_TOPOLOGY),
        (r"gated pods in the same PodGroup", FilterStage.POD, WaitCause.SCHEDULING_GATE),
        (r"PodGroup not found|Not enough valid (tasks|pods)", FilterStage.POD, WaitCause.GANG_INCOMPLETE),
        (
            r"queue resource quota insufficient|rejected in PreFilter because.{1,7}ElasticQuota",
            FilterStage.POD,
            WaitCause.QUEUE_QUOTA,
        ),
        (
            r"workload is over quota|quota has reached the allowable limit|ResourceQuotaNotFit|^Insufficient quotas",
            FilterStage.POD,
            WaitCause.QUEUE_QUOTA,
        ),
        (r"[Qq]ueue '(?P<name>[^']{1,253})' does not exist", FilterStage.POD, WaitCause.QUEUE_UNAVAILABLE),
        (
            r"SidecarContainers feature is disabled|^Pod not supported on Fargate",
            FilterStage.POD,
            WaitCause.UNSUPPORTED_FEATURE,
        ),
        (r"didn't satisfy plugin(\(s\))? \[?NodeAffinity\]?$", FilterStage.PREFILTER, WaitCause.NODE_AFFINITY),
        (r"didn't satisfy plugin(\(s\))? .{0,30}VolumeBinding", FilterStage.PREFILTER, WaitCause.VOLUME_NODE_AFFINITY),
        (r"filtered out by the prefilter result", FilterStage.PREFILTER, WaitCause.UNKNOWN),
        (r"node\(s\) were unschedulable|^NodeUnschedulable$", FilterStage.TAINTS, WaitCause.CORDONED),
        (r"node\(s\) (were not ready|had (disk|memory|pid) pressure)", FilterStage.TAINTS, WaitCause.NODE_NOT_READY),
        (
            r"node\(s\) (had (unknown conditions|unavailable network)|were out of disk)",
            FilterStage.TAINTS,
            WaitCause.NODE_NOT_READY,
        ),
        (
            r"^Node(NotReady|OutOfDisk|NetworkUnavailable|Under\w{1,6}Pressure)$",
            FilterStage.TAINTS,
            WaitCause.NODE_NOT_READY,
        ),
        (
            r"had (untolerated taint|taints that the pod didn't)|^PodToleratesNodeTaints$",
            FilterStage.TAINTS,
            WaitCause.TAINT,
        ),
        (r"didn't match scheduler-enforced node affinity", FilterStage.LABELS, WaitCause.NODE_AFFINITY),
        (r"didn't match (Pod's node affinity|node selector)", FilterStage.LABELS, SELECTOR_OR_AFFINITY),
        (r"^MatchNodeSelector$|node selector does not match", FilterStage.LABELS, SELECTOR_OR_AFFINITY),
        (r"^node unregistere?d$|^node is not a gpu node", FilterStage.NO_GPUS, WaitCause.INSUFFICIENT_GPU),
        (r"didn't match the requested (node name|hostname)", FilterStage.PREFILTER, WaitCause.UNKNOWN),
        (r"didn't have free ports|^PodFitsHostPorts$", FilterStage.PORTS, WaitCause.HOST_PORT),
        (r"resource fit failed", FilterStage.RESOURCES, SOME_RESOURCE),
        (r"had no available disk|^NoDiskConflict$", FilterStage.VOLUMES, WaitCause.VOLUME_CONFLICT),
        (
            r"exceed max volume count|^MaxVolumeCount$|^Insufficient attachable-volumes-",
            FilterStage.VOLUMES,
            WaitCause.VOLUME_LIMIT,
        ),
        (r"didn't find available persistent volumes to bind", FilterStage.VOLUMES, WaitCause.VOLUME_UNBOUND),
        (
            r"volume node affinity conflict|PersistentVolume's node affinity",
            FilterStage.VOLUMES,
            WaitCause.VOLUME_NODE_AFFINITY,
        ),
        (
            r"had no available volume zone|^NoVolume(Zone|Node)Conflict$",
            FilterStage.VOLUMES,
            WaitCause.VOLUME_NODE_AFFINITY,
        ),
        (r"CSI driver is not installed on the node", FilterStage.VOLUMES, WaitCause.UNKNOWN),
        (r"did not have enough free storage", FilterStage.VOLUMES, WaitCause.VOLUME_CAPACITY),
        (r"didn't match pod topology spread constraints", FilterStage.SPREAD, WaitCause.TOPOLOGY_SPREAD),
        (r"didn't match pod affinity/anti-affinity", FilterStage.REDUNDANT, WaitCause.UNKNOWN),
        (r"didn't match pod affinity rules", FilterStage.POD_AFFINITY, WaitCause.POD_AFFINITY),
        (
            r"didn't (match pod|satisfy existing pods) anti-affinity rules",
            FilterStage.POD_AFFINITY,
            WaitCause.POD_ANTI_AFFINITY,
        ),
        (r"cannot allocate all claims|timed out trying to allocate devices", FilterStage.DEVICES, WaitCause.DRA),
        (
            r"(?i)\bresourceclaim\b|waiting for (dynamic )?resource (driver|controller)",
            FilterStage.DEVICES,
            WaitCause.DRA,
        ),
        (r"didn't match Pod's required features", FilterStage.DEVICES, WaitCause.UNSUPPORTED_FEATURE),
        (r"Insufficient GPU Memory in one device|not? enough gpu ", FilterStage.EXTENDERS, WaitCause.INSUFFICIENT_GPU),
        (
            r"Card(Insufficient(Memory|Core)|(TimeSlicing|ComputeUnits)Exhausted)",
            FilterStage.EXTENDERS,
            WaitCause.INSUFFICIENT_GPU,
        ),
        (
            r"NodeInsufficientDevice|CardsInsufficientRequest|DeviceAllocateConflict",
            FilterStage.EXTENDERS,
            WaitCause.INSUFFICIENT_GPU,
        ),
        # The first can also mean a quota, and the others for a pod's choice of cards or a fault.
        (
            r"^NodeUnfitPod$|Card((Type|Uuid)Mismatch|NotHealth)|vgpuDeviceSharing error",
            FilterStage.EXTENDERS,
            WaitCause.UNKNOWN,
        ),
    )
]
_NAMED_TAINT = compile_lazily(r"had (?:untolerated )?taint \{([^:{}\s]{1,320}): ?([^{}]{0,70})\}")
_RESOURCE = r"(cpu|memory|pods|ephemeral-storage|hugepages-\w{1,9}|[\w.-]{1,253}/[\w.-]{0,62}\w)"
_INSUFFICIENT = compile_lazily(rf"(?:^|failed )Insufficient {_RESOURCE}(?:$|\. )")
_NOT_ENOUGH = compile_lazily(rf"didn't have enough (?:resources?|of mig profile): (?:(GPU|CPU)|{_RESOURCE})")
_TOO_MANY_PODS = compile_lazily(r"Too many pods|pod number exceeded")
# Coscheduling lists what the whole cluster lacks for a gang's minResources.
_GAP = compile_lazily(rf"(?<![\w./-]){_RESOURCE}:\{{")
_NUMBER = r"\d{1,12}(?:\.\d{1,6})?"
# KAI's messages for a queue's quota, and for its limit.
_QUEUE_LIMIT_PATTERNS = (
    compile_lazily(
        rf"requested (?P<asked>{_NUMBER}) (?P<unit>[\w ]{{1,9}}), but \S{{1,253}} quota is (?P<most>{_NUMBER})"
    ),
    compile_lazily(rf"Limit is (?P<most>{_NUMBER}) (?P<unit>\w{{1,9}}), .{{1,80}} requested (?P<asked>{_NUMBER})"),
)


def explain_queue_limit(clause: Clause) -> str:
    """Explains a request that exceeds its queue's limit even when the queue is empty. Otherwise returns ""."""
    for pattern in _QUEUE_LIMIT_PATTERNS:
        if (match := pattern.search(clause.text)) and float(match["asked"]) > float(match["most"]):
            return f"the workload requests {match['asked']} {match['unit']}, and its queue allows {match['most']}"
    return ""


def parse_clause(count: int, text: str) -> Clause:
    if taint_match := _NAMED_TAINT.search(text):
        taint = Taint(taint_match[1], taint_match[2], "")
        return Clause(count, text, FilterStage.TAINTS, taints.classify_taint(taint), taint=taint)
    for pattern, stage, cause in _CLAUSE_PATTERNS:
        if match := pattern.search(text):
            return Clause(count, text, stage, cause, name=match.groupdict().get("name") or "")
    if text.startswith("resource gap: ") and (insufficient_resources := _GAP.findall(text)):
        resource = max(insufficient_resources, key=is_gpu)
        return Clause(count, text, FilterStage.POD, WaitCause(get_shortage_cause(resource)), resource)
    if shortage_match := _INSUFFICIENT.search(text) or _NOT_ENOUGH.search(text) or EXCEEDS_POOL.search(text):
        return _build_shortage_clause(count, text, next(filter(None, shortage_match.groups())))
    return (
        _build_shortage_clause(count, text, "pods")
        if _TOO_MANY_PODS.search(text)
        else Clause(count, text, FilterStage.UNRECOGNISED)
    )


def _build_shortage_clause(count: int, text: str, name: str) -> Clause:
    """Returns the clause for a shortage of `name`, which is a resource name, or KAI's "GPU" or "CPU"."""
    if name == "GPU":
        return Clause(count, text, FilterStage.RESOURCES, WaitCause.INSUFFICIENT_GPU)
    resource = "cpu" if name == "CPU" else name
    return Clause(count, text, FilterStage.RESOURCES, WaitCause(get_shortage_cause(resource)), resource)
