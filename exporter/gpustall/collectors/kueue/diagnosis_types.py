"""The diagnosis of a pending Workload, and the queues from which it is derived."""

from typing import NamedTuple

from gpustall.collectors.kueue.queues import (
    CLUSTER_QUEUES,
    LOCAL_QUEUES,
    TOPOLOGIES,
    ClusterQueue,
    LocalQueue,
    Topology,
)
from gpustall.domain.findings import Cause, Outlook, Step
from gpustall.domain.kueue_flavors import FLAVORS, Flavor
from gpustall.domain.objects import Kind, Record
from gpustall.domain.snapshot import Snapshot


class KueueDiagnosis(NamedTuple):
    cause: Cause
    outlook: Outlook
    # Whole sentences.
    explanation: str
    resource: str = ""
    evidence: tuple[str, ...] = ()
    # The object at fault, where it is not the Workload. All Workloads that it blocks share one finding.
    root_object: str = ""
    # The Workload, pods or nodes that it waits on.
    depends_on: tuple[str, ...] = ()
    # Needs attention though it may end by itself.
    needs_attention: bool = False
    # True where the evidence is indirect.
    is_suspected: bool = False
    # True while Kueue has given no reason, which is normal for new work.
    can_clear: bool = False
    # False where Kueue keeps it out of the queue's order, so that it neither blocks nor is blocked.
    is_queued: bool = True
    # For the head of a StrictFIFO queue, the Workloads behind it.
    blocked_count: int = 0
    # When the fault began, if the Workloads were already waiting then.
    since: float | None = None
    # The flavors whose quota it waits for, and the ClusterQueues whose Workloads can hold that quota.
    flavors: tuple[str, ...] = ()
    holder_queues: tuple[str, ...] = ()
    # Replaces the cause's usual steps.
    steps: tuple[Step, ...] = ()


class QueueChain(NamedTuple):
    """The queues that a Workload goes through. A record is None if it is missing or cannot be read."""

    namespace: str
    local_name: str
    local: LocalQueue | None
    cluster_name: str
    cluster: ClusterQueue | None
    flavors: tuple[Flavor, ...]
    # Whether the first queue without a record is known not to exist.
    has_missing_queue: bool
    # Those of `flavors`.
    topologies: tuple[Topology, ...]

    @property
    def title(self) -> str:
        return f"ClusterQueue {self.cluster_name}" if self.cluster_name else f"the queue {self.local_name}"

    @property
    def local_reference(self) -> str:
        return f"LocalQueue/{self.namespace}/{self.local_name}"

    @property
    def cluster_reference(self) -> str:
        return f"ClusterQueue//{self.cluster_name}"


def resolve_queues(snapshot: Snapshot, namespace: str, queue: str, reserved_in: str = "") -> QueueChain:
    local = find_record(snapshot, LOCAL_QUEUES, namespace, queue)
    name = reserved_in or (local.cluster_queue if local else "")
    cluster = find_record(snapshot, CLUSTER_QUEUES, "", name)
    flavor_names = dict.fromkeys(quota.flavor for quota in cluster.quotas) if cluster else {}
    flavors = tuple(
        flavor for flavor_name in flavor_names if (flavor := find_record(snapshot, FLAVORS, "", flavor_name))
    )
    if local is None:
        has_missing_queue = is_complete(snapshot, LOCAL_QUEUES, namespace)
    else:
        has_missing_queue = cluster is None and is_complete(snapshot, CLUSTER_QUEUES, "")
    topologies = tuple(filter(None, (find_record(snapshot, TOPOLOGIES, "", flavor.topology) for flavor in flavors)))
    return QueueChain(namespace, queue, local, name, cluster, flavors, has_missing_queue, topologies)


def is_complete[R: Record](snapshot: Snapshot, kind: Kind[R], namespace: str) -> bool:
    """Returns whether the store has every object of `kind` in `namespace`. During an outage, it may lack new ones."""
    store = snapshot.objects(kind)
    return store is not None and store.covers(namespace) and snapshot.get_outage_start([kind]) is None


def find_record[R: Record](snapshot: Snapshot, kind: Kind[R], namespace: str, name: str) -> R | None:
    store = snapshot.objects(kind)
    return store.get(namespace, name) if store is not None else None
