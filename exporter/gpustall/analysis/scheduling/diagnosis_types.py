"""The diagnosis of one waiting pod."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.domain.findings import Outlook
from gpustall.domain.nodes import Taint
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod

if TYPE_CHECKING:
    from gpustall.analysis.scheduling.demands import Demand

# The maximum number of a pod's candidate nodes that a diagnosis lists.
MAX_LISTED_NODES = 8
# The subject of a gang that is larger than its pool.
GANG_SUBJECT = "gang"


class Shortage(StrEnum):
    # Also for a shortage of unknown kind.
    NONE = ""
    TOO_LARGE = "too_large"
    FRAGMENTED = "fragmented"
    FULL = "full"
    # It would fit on GPUs that are out of service.
    UNAVAILABLE = "unavailable"
    # It would fit but for pods that are not running.
    HELD = "held"


class ClaimFault(IntEnum):
    """Why a PersistentVolumeClaim is not bound, from the most to the least certain blocker."""

    CLASS_MISSING = auto()
    NO_DEFAULT_CLASS = auto()
    VOLUME_CLAIMED = auto()
    VOLUME_RELEASED = auto()
    NO_MATCHING_VOLUME = auto()
    PROVISIONING_FAILED = auto()
    # A volume matches, and the scheduler has not chosen it.
    NODE_AFFINITY = auto()
    PROVISIONING = auto()
    BINDING = auto()


class ClaimFix(NamedTuple):
    claim: str
    # None if the objects that were read do not show it.
    fault: ClaimFault | None
    # The PersistentVolume that is closest to matching.
    volume: str
    storage_class: str


class QueueFix(NamedTuple):
    """The queue of KAI or YuniKorn that refuses a pod."""

    scheduler: str
    # Empty for a user's quota, and for a queue that is not known.
    name: str
    # The resource and the queue's field that limits it. Both are empty if the application was rejected.
    resource: str
    field: str
    # The amount that the field must allow, with its unit, or "" if it is not known.
    total: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Fix:
    """What to change, as far as it is known."""

    # The node that is closest to taking the pod.
    node: str = ""
    # Whether that node reports a fault, or is being worked on, so that it must not be opened to pods.
    is_node_faulty: bool = False
    # The labels to add to that node, as `kubectl label` takes them.
    labels: tuple[str, ...] = ()
    # The keys of the labels that do not match.
    keys: tuple[str, ...] = ()
    # The nodeSelector entries that match once their spelling is corrected.
    selector: tuple[tuple[str, str], ...] = ()
    taints: tuple[Taint, ...] = ()
    # For each request that is too large, the most that fits that node.
    requests: tuple[tuple[str, int], ...] = ()
    # The idle pod that holds the resources, or a waiting pod of the gang that holds them.
    pod: ObjectKey | None = None
    # The pods without which it would fit now.
    pods_to_move: tuple[Pod, ...] = ()
    # An object that the pod needs and that does not exist, as kubectl names it.
    missing_object: str = ""
    # The scheduler that the pod was probably meant for.
    scheduler: str = ""
    # The DRA driver that publishes no devices.
    driver: str = ""
    # The unbound PersistentVolumeClaim.
    claim: ClaimFix | None = None
    queue: QueueFix | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class SchedulingDiagnosis:
    cause: WaitCause
    outlook: Outlook
    # The thing to fix, as a clause: "no node has the label disktype=ssd".
    explanation: str
    resource: str = ""
    shortage: Shortage = Shortage.NONE
    evidence: tuple[str, ...] = ()
    # The pod's candidate nodes, if there are at most MAX_LISTED_NODES.
    nodes: tuple[str, ...] = ()
    # References to the nodes and pods whose own fault keeps it waiting.
    depends_on: tuple[str, ...] = ()
    # For a gang's pod, the member that has this cause. In that member's diagnosis, it is the member itself.
    blocking_pod: ObjectKey | None = None
    # Distinguishes two faults with one cause, such as two labels. It is stable while the fault lasts.
    subject: str = ""
    fix: Fix = Fix()
    # Whether the scheduler's message has a part that is not understood.
    has_unrecognised_clause: bool = False
    # No Node object was checked.
    is_message_only: bool = False
    # The objects show nothing that the pod could be queueing for, although the cause is known in part.
    is_unexplained: bool = False
    # The node autoscaler has a node type that fits it, so nothing is wrong with the pod.
    needs_new_node: bool = False
    # The evidence is indirect.
    is_suspected: bool = False
    # The state often clears by itself, so a `stuck` outlook is reported as `unknown` during the grace period.
    can_clear: bool = False
    # It waits for pods or nodes whose own faults are still suspected. The outlook is `unknown` meanwhile.
    is_cause_suspected: bool = False
    # It is stuck because of holders that do not end.
    is_held_indefinitely: bool = False
    # Its outlook is unknown because its holders may not end.
    has_uncertain_holders: bool = False
    # The bound pods of its gang, which do no work while it is stuck.
    idle_pods: tuple[Pod, ...] = ()
    # Set while the outlook still has to be checked against the holders, which `OutlookDiagnoser` does.
    demand: Demand | None = None

    @property
    def lacks_node_count(self) -> bool:
        """Whether it is stuck although more nodes like the existing ones would do."""
        return self.is_held_indefinitely or self.subject == GANG_SUBJECT
