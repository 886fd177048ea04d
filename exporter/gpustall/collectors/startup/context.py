"""Builds the context of a problem: its pods' nodes and gangs, and the pods that they depend on."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.gang_members import list_idle_members
from gpustall.analysis.node_repair import DaemonRole, NodeRepair, find_pod_vendor, get_daemon_role
from gpustall.analysis.vendors import list_daemon_keys, list_resource_keys
from gpustall.collectors.startup import causes
from gpustall.collectors.startup.attribution import StartupProblemKey, StuckPod, find_healthy_peer
from gpustall.collectors.startup.history import HealthyPodIndex
from gpustall.domain.dra import RESOURCE_CLAIMS
from gpustall.domain.dra_gpus import count_pod_dra_gpus
from gpustall.domain.findings import Cause
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod, is_node_daemon
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.timer import GraceState

_ROLE_ORDER = {role: order for order, role in enumerate(DaemonRole)}
_GPU_STACK_CAUSES = (causes.RUNTIME_HANDLER_MISSING, causes.GPU_RUNTIME_FAILED, causes.GPU_CDI_UNRESOLVABLE)
_GPU_OPERAND = re.compile(r"nvidia|gpu|dcgm|hami")
# The node agents whose failure shows in other pods, by their pods' names, with the cause that they give those pods.
_AGENTS = {
    causes.POD_NETWORK_FAILED: re.compile(r"calico-node|cilium|flannel|canal|aws-node-(?!term)|multus|anetd|-cni-"),
    causes.VOLUME_MOUNT_FAILED: re.compile(r"csi"),
    causes.DRA_PREPARE_FAILED: re.compile(r"dra-driver|resource-driver|kubelet-?plugin"),
}


def find_gpu_role(pod: Pod) -> DaemonRole | None:
    """Returns the role of `pod` in the GPU stack, or None. The GPU Operator's validator uses extra pods for checks."""
    if pod.name.startswith(("nvidia-cuda-validator-", "nvidia-device-plugin-validator-")):
        return DaemonRole.VALIDATOR
    role = get_daemon_role(pod)
    return role if role and (_GPU_OPERAND.search(pod.name) or find_pod_vendor(pod)) else None


def may_be_working(stuck: StuckPod, grace_state: GraceState) -> bool:
    """Returns whether the pod runs and its failure is only suspected, as while it loads a model or after one kill."""
    is_running = stuck.failure.error.cause is causes.NOT_READY or stuck.failure.grace_period == math.inf
    return is_running and grace_state is GraceState.SUSPECTED


class ProblemContext(NamedTuple):
    # The readable nodes of the stuck pods and of their gangs' members.
    nodes: Mapping[str, Node]
    # Members of the pods' gangs that are not at fault themselves, by the stuck pod that they are counted under.
    members: Mapping[ObjectKey, Sequence[Pod]]
    # The GPUs that those pods and members hold through DRA.
    claimed_gpus: Mapping[ObjectKey, float]
    # The stuck pods that are in a gang which cannot work without them.
    gang_pod_keys: frozenset[ObjectKey]
    # The subset of `gang_pod_keys` whose GPUs are counted under another member.
    dependent_pod_keys: frozenset[ObjectKey]
    # A pod of the same template that works on another node.
    peer: Pod | None
    # A stuck pod of another finding, without which these pods cannot run.
    blocking_pod: Pod | None
    # Whether the failure of `blocking_pod` is confirmed, so that its alert can replace theirs.
    is_blocking_pod_confirmed: bool
    # A pod on the same node whose image pull began earlier.
    pulling_pod: Pod | None
    # Whether the failure is attributed to the node. `repair` is for the node of the example pod, in either case.
    is_node_fault: bool
    repair: NodeRepair
    # The `list_daemon_keys` of these pods, if they are device daemons and no node offers their devices.
    unoffered_device_keys: frozenset[str]


class ProblemContextBuilder:
    """Builds a ProblemContext for each group of stuck pods. An instance is valid for one diagnosis."""

    def __init__(
        self,
        snapshot: Snapshot,
        pods: Store[Pod],
        healthy_pods: HealthyPodIndex,
        groups: Mapping[StartupProblemKey, Sequence[StuckPod]],
        grace_states: Mapping[ObjectKey, GraceState],
    ) -> None:
        self._snapshot, self._healthy_pods, self._grace_states = snapshot, healthy_pods, grace_states
        self._nodes = snapshot.objects(NODES)
        self._has_claims = any(snapshot.objects(RESOURCE_CLAIMS) or ())
        # The stuck pod that best explains each gang, each node's GPU stack, and each node's queue of pulls.
        self._root_cause_by_gang: dict[ObjectKey, StuckPod] = {}
        self._first_daemon_by_node: dict[str, StuckPod] = {}
        self._first_pull_by_node: dict[str, StuckPod] = {}
        self._agents: dict[tuple[str, Cause], Pod] = {}
        stuck_counts: Counter[ObjectKey] = Counter()
        gang_pods = []
        # These pods can be the effect of another pod, and are never a cause.
        running_members = []
        for stuck in (stuck_pod for group in groups.values() for stuck_pod in group):
            cause, node = stuck.failure.error.cause, stuck.pod.node
            if may_be_working(stuck, grace_states[stuck.pod.key]):
                running_members.append(stuck)
                continue
            # A terminating pod belongs to a previous run, unless it terminates because its node is lost.
            if stuck.gang and (stuck.pod.deleted is None or cause is causes.TERMINATING_NODE_LOST):
                stuck_counts[stuck.gang] += 1
                gang_pods.append((stuck, stuck.gang))
                self._root_cause_by_gang[stuck.gang] = min(
                    self._root_cause_by_gang.get(stuck.gang, stuck), stuck, key=_get_symptom_rank
                )
            if stuck.role:
                self._first_daemon_by_node[node] = min(
                    self._first_daemon_by_node.get(node, stuck), stuck, key=_get_stack_rank
                )
            for effect, name in _AGENTS.items() if is_node_daemon(stuck.pod) else ():
                if cause is not effect and name.search(stuck.pod.name):
                    self._agents.setdefault((node, effect), stuck.pod)
            if cause is causes.IMAGE_PULLING:
                self._first_pull_by_node[node] = min(
                    self._first_pull_by_node.get(node, stuck), stuck, key=_get_start_rank
                )
        # A member that only shows symptoms is counted with the healthy ones, under the member that cannot start.
        root_cause_keys = {
            stuck.pod.key for stuck, gang in gang_pods if not _is_dependent(stuck, self._root_cause_by_gang[gang])
        }
        self._dependent_pod_keys = {stuck.pod.key for stuck, _ in gang_pods} - root_cause_keys
        self._dependent_pod_keys |= {stuck.pod.key for stuck in running_members if stuck.gang in stuck_counts}
        self._members = {
            gang: [pod for pod in members if pod.key not in root_cause_keys and pod.deleted is None]
            for gang, count in stuck_counts.items()
            if (members := list_idle_members(snapshot, gang, count))
        }

    def build_context(self, group_key: StartupProblemKey, group: Sequence[StuckPod]) -> ProblemContext:
        gang_pods = [(stuck, stuck.gang) for stuck in group if stuck.gang and stuck.gang in self._members]
        members = {
            stuck.pod.key: self._members[gang] for stuck, gang in gang_pods if self._root_cause_by_gang[gang] is stuck
        }
        idle_pods = [
            *(stuck.pod for stuck in group),
            *(pod for gang_members in members.values() for pod in gang_members),
        ]
        names = {pod.node for pod in idle_pods}
        nodes = {name: node for name in names if self._nodes and (node := self._nodes.get("", name))}
        first, example_node = group[0], min(group, key=get_example_rank).pod.node
        pull = (
            self._first_pull_by_node.get(first.pod.node) if first.failure.error.cause is causes.IMAGE_PULLING else None
        )
        # Only if every pod waits for another is the finding an effect. Otherwise it has a fault of its own.
        blocking_pod = self._find_blocking_pod(first)
        if blocking_pod and not all(map(self._find_blocking_pod, group)):
            blocking_pod = None
        return ProblemContext(
            nodes=nodes,
            members=members,
            claimed_gpus={pod.key: count_pod_dra_gpus(self._snapshot, pod) for pod in idle_pods}
            if self._has_claims
            else {},
            gang_pod_keys=frozenset(stuck.pod.key for stuck, _ in gang_pods),
            dependent_pod_keys=frozenset(
                stuck.pod.key for stuck, _ in gang_pods if stuck.pod.key in self._dependent_pod_keys
            ),
            peer=find_healthy_peer(first, self._healthy_pods),
            blocking_pod=blocking_pod,
            is_blocking_pod_confirmed=blocking_pod is not None
            and self._grace_states[blocking_pod.key] is not GraceState.SUSPECTED,
            pulling_pod=pull.pod if pull and pull.failure.error.name != first.failure.error.name else None,
            is_node_fault=bool(group_key.node),
            repair=NodeRepair.from_snapshot(self._snapshot, example_node, nodes.get(example_node)),
            unoffered_device_keys=self._list_unoffered_device_keys(group),
        )

    @functools.cached_property
    def _offered_device_keys(self) -> frozenset[str]:
        resources = {name for node in self._nodes or () for name, amount in node.allocatable.items() if amount}
        return frozenset().union(*map(list_resource_keys, resources))

    def _list_unoffered_device_keys(self, group: Sequence[StuckPod]) -> frozenset[str]:
        daemons = {
            (stuck.pod.namespace, stuck.pod.name.rpartition("-")[0])
            for stuck in (group if self._nodes is not None else ())
            if (stuck.role or get_daemon_role(stuck.pod)) not in (None, DaemonRole.MIG_MANAGER)
        }
        key_sets = (list_daemon_keys(*daemon) for daemon in daemons)
        return frozenset().union(*(keys for keys in key_sets if keys.isdisjoint(self._offered_device_keys)))

    def _find_blocking_pod(self, stuck: StuckPod) -> Pod | None:
        cause = stuck.failure.error.cause
        daemon = self._first_daemon_by_node.get(stuck.pod.node)
        # Pods with the same cause are already in one finding if that cause is attributed to the node.
        if daemon and (daemon.failure.error.cause is not cause or (cause in causes.SYMPTOM_CAUSES and not stuck.role)):
            # The GPU Operator's other pods wait in an init container until the driver and toolkit work.
            is_same_namespace = stuck.pod.namespace == daemon.pod.namespace
            is_operand = (
                cause in causes.SYMPTOM_CAUSES
                and is_same_namespace
                and (stuck.role or _GPU_OPERAND.search(stuck.pod.name))
            )
            if is_operand or (
                cause in _GPU_STACK_CAUSES and _get_stack_rank(daemon)[0] <= _ROLE_ORDER[DaemonRole.TOOLKIT]
            ):
                return daemon.pod
        if stuck.failure.error.variant in ("agent", "driver") and (agent := self._agents.get((stuck.pod.node, cause))):
            return agent
        if stuck.gang and stuck.gang in self._members and stuck.pod.key in self._dependent_pod_keys:
            return self._root_cause_by_gang[stuck.gang].pod
        return None


def _is_dependent(stuck: StuckPod, root: StuckPod) -> bool:
    """Returns whether `stuck` belongs under `root`, the member that best explains their gang."""
    # A LeaderWorkerSet's leader and its workers have separate StatefulSets, and crash together.
    is_same_crash = stuck.failure.error.cause is root.failure.error.cause is causes.CRASH_LOOP
    is_other_workload = bool(stuck.workload.name) and stuck.workload != root.workload
    return _get_symptom_rank(stuck)[0] != _get_symptom_rank(root)[0] or (is_same_crash and is_other_workload)


def _get_symptom_rank(stuck: StuckPod) -> tuple[int, str]:
    """Returns a sort key that orders a gang's failures from the likely root cause to its symptoms."""
    cause = stuck.failure.error.cause
    return (cause in causes.SYMPTOM_CAUSES) + (cause in (causes.INIT_RUNNING, causes.NOT_READY)), stuck.pod.name


def get_example_rank(stuck: StuckPod) -> tuple[float, ObjectKey]:
    """Returns a sort key by which a pod that still exists and has a log, the best example, comes first."""
    return -(stuck.failure.failed_at or math.inf), stuck.pod.key


def _get_stack_rank(stuck: StuckPod) -> tuple[int, str]:
    return _ROLE_ORDER[stuck.role or DaemonRole.DRA_PLUGIN], stuck.pod.name


def _get_start_rank(stuck: StuckPod) -> tuple[float, str]:
    return stuck.failure.start_time or 0, stuck.pod.name
