"""Joins Slurm's nodes and partitions to Slinky's pods and NodeSets."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.collectors.slurm_queue.sizing import JobRequest, Pool
from gpustall.domain.nodesets import (
    NODESETS,
    UNREPORTED,
    NodeSet,
    get_nodeset_key,
    get_slurm_node_name,
    get_worker_state,
)
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot

# The namespace and name of a Slinky Controller, which identify a Slurm cluster. The name is empty if it is unknown.
type ClusterKey = tuple[str, str]


class Workers(NamedTuple):
    """The NodeSets and pods that may belong to the Slurm cluster that is read."""

    nodesets: Mapping[ObjectKey, NodeSet]
    # Keyed by Slurm node name. A name that two pods share, as in two Slurm clusters, is omitted.
    pods: Mapping[str, Pod]
    # False if `pods` can no longer be read, and are the last known ones.
    are_current: bool = True

    def get_pool_nodesets(self, pool: Pool, requests: Collection[JobRequest]) -> set[ObjectKey]:
        """Returns the keys of the NodeSets in `pool` whose workers could run one of `requests`.

        Returns none if NodeSets of several Slurm clusters match, since it is unknown which cluster is read.
        """
        member_keys = self._find_owners(pool.nodes or ())
        defining_keys = {key for key, nodeset in self.nodesets.items() if pool.name in nodeset.partitions}
        keys = self._find_owners(pool.list_suitable_nodes(requests)) | (defining_keys - member_keys)
        return keys if len({_get_cluster_key(key, self.nodesets) for key in keys}) == 1 else set()

    def list_unready_pods(self, nodesets: set[ObjectKey]) -> list[Pod]:
        return [pod for pod in self.pods.values() if not pod.ready and get_nodeset_key(pod) in nodesets]

    def _find_owners(self, nodes: Sequence[SlurmNode]) -> set[ObjectKey]:
        """Returns the keys of the NodeSets whose current or removed workers are among `nodes`."""
        prefixes = {node.name.rstrip("0123456789") for node in nodes}
        pods = (self.pods[node.name] for node in nodes if node.name in self.pods)
        return {key for pod in pods if (key := get_nodeset_key(pod))} | {
            key for key, nodeset in self.nodesets.items() if (nodeset.hostname_prefix or f"{nodeset.name}-") in prefixes
        }


class WorkerIndex:
    def __init__(self, snapshot: Snapshot, rest_url: str | None) -> None:
        self._snapshot = snapshot
        # In a Service's DNS name, the second label is its namespace.
        self._rest_namespace = (urlsplit(rest_url or "").hostname or "").partition(".")[2].partition(".")[0]
        self._workers = Workers({}, {})

    def refresh(self, nodes: Iterable[SlurmNode]) -> Workers:
        """Returns the workers of the Slurm cluster that has `nodes`.

        While NodeSets or pods cannot be read, it uses the last known ones, so that findings keep their causes.
        """
        if (pods := self._snapshot.objects(PODS)) is None and self._workers.pods:
            return self._workers._replace(are_current=False)
        store = self._snapshot.objects(NODESETS)
        nodesets = self._workers.nodesets if store is None else {nodeset.key: nodeset for nodeset in store}
        clusters: dict[ClusterKey, list[tuple[str, Pod]]] = {_get_cluster_key(key, nodesets): [] for key in nodesets}
        for key, group in pods.grouped(get_nodeset_key).items() if pods else ():
            clusters.setdefault(_get_cluster_key(key, nodesets), []).extend(
                (get_slurm_node_name(pod, nodesets.get(key)), pod) for pod in group.values()
            )
        node_names = {node.name for node in nodes}
        if any(namespace == self._rest_namespace for namespace, _ in clusters):
            clusters = {key: workers for key, workers in clusters.items() if key[0] == self._rest_namespace}
        clusters = {key: workers for key, workers in clusters.items() if not _is_other_cluster(workers, node_names)}
        pods_by_name = defaultdict(list)
        for workers in clusters.values():
            for name, pod in workers:
                pods_by_name[name].append(pod)
        self._workers = Workers(
            {key: nodeset for key, nodeset in nodesets.items() if _get_cluster_key(key, nodesets) in clusters},
            {name: candidates[0] for name, candidates in pods_by_name.items() if len(candidates) == 1},
        )
        return self._workers


def _get_cluster_key(key: ObjectKey, nodesets: Mapping[ObjectKey, NodeSet]) -> ClusterKey:
    return key[0], nodesets[key].controller if key in nodesets else ""


def _is_other_cluster(workers: Sequence[tuple[str, Pod]], node_names: Collection[str]) -> bool:
    """Returns whether `workers` have registered with a slurmctld, and none of them is in `node_names`."""
    if not node_names or any(name in node_names for name, _ in workers):
        return False
    return any(get_worker_state(pod).state != UNREPORTED for _, pod in workers)
