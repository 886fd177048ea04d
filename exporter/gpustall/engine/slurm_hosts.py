"""Finds the machine of each Slurm node, so that GPUs that Kubernetes also lists are counted once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpustall.analysis.gpus import is_gpu_device
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.nodesets import NODESETS, get_nodeset_key, get_worker_state
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.slurm_gpus import SlurmNodeGpus
from gpustall.domain.snapshot import Snapshot

# slurm-bridge reads it where a Node's name differs from that of its Slurm node.
_SLURM_NAME_LABEL = "slinky.slurm.net/slurm-nodename"
_OUT_OF_SERVICE_FLAGS = frozenset({"fail", "invalid", "invalid_reg", "maintenance", "not_responding"})


class SlurmHosts(NamedTuple):
    # By the name of the Kubernetes node. `worker` is None for a Slurm node that uses the host's GPUs directly.
    by_node: dict[str, list[SlurmNodeGpus]]
    # The nodes outside Kubernetes.
    external: list[SlurmNodeGpus]


def _requests_gpus(pod: Pod) -> bool:
    return any(map(is_gpu_device, pod.spec.requests)) or bool(pod.spec.constraints.resource_claims)


def _get_slurm_name(node: Node) -> str:
    return node.labels.get(_SLURM_NAME_LABEL) or node.name.partition(".")[0]


def has_slinky_workers(snapshot: Snapshot) -> bool:
    """Returns whether Kubernetes has, or last had, a NodeSet or a worker pod."""
    return any(snapshot.get_store(NODESETS)) or bool(snapshot.get_store(PODS).grouped(get_nodeset_key))


def locate_slurm_nodes(snapshot: Snapshot, slurm_nodes: Iterable[SlurmNodeGpus]) -> SlurmHosts:
    """Matches each of `slurm_nodes` to its Slinky worker, or else to the Node or the GPU pod that has its name.

    It uses expired objects too, since a Slurm node does not leave Kubernetes when the API server is down.
    """
    nodes, pods, has_slinky = snapshot.get_store(NODES), snapshot.get_store(PODS), has_slinky_workers(snapshot)
    hosts, slurm_nodes = SlurmHosts(defaultdict(list), []), list(slurm_nodes)
    named_pods = pods.iter_named({node.name: None for node in slurm_nodes if node.worker is None})
    gpu_pods = {pod.name: pod for pod in named_pods if not pod.is_finished and _requests_gpus(pod)}
    for slurm_node in slurm_nodes:
        name, worker = slurm_node.name, slurm_node.worker
        if worker is None:
            if node := nodes.get("", name) or next(iter(nodes.grouped(_get_slurm_name).get(name, {}).values()), None):
                # In DaemonSet mode, the record of a removed worker has the name of its Node.
                if not (has_slinky and slurm_node.is_dynamic):
                    hosts.by_node[node.name].append(slurm_node)
                continue
            if has_slinky and slurm_node.is_dynamic:
                continue
            worker = gpu_pods.get(name)
        if worker is None:
            hosts.external.append(slurm_node)
        elif worker.node:
            hosts.by_node[worker.node].append(slurm_node._replace(worker=worker if _requests_gpus(worker) else None))
    return hosts


def infer_worker_gpus(pod: Pod, node: Node) -> SlurmNodeGpus | None:
    """Returns the Slurm node of a Slinky worker from the pod's conditions, with counts as fractions of its GPUs.

    Returns None for another pod, and for a worker that may run jobs: the conditions do not say on how many GPUs.
    """
    if get_nodeset_key(pod) is None or (state := get_worker_state(pod)).is_busy is not False:
        return None
    is_out_of_service = state.state == "down" or state.drain or state.flags & _OUT_OF_SERVICE_FLAGS
    # The operator drains every worker that it removes.
    unavailable = 1 if is_out_of_service and pod.deleted is None else 0
    is_planned = node.is_cordoned or "maintenance" in state.flags
    cause = "drain_planned" if is_planned else "left_drained" if state.drain else "unknown"
    return SlurmNodeGpus("", 1, 0, unavailable, ("slinky", cause), is_dynamic=True, worker=pod)
