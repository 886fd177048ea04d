"""Attributes each failure to the node or to the workload, and groups the stuck pods accordingly."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gpustall.analysis.failure_sequences import is_current_sequence
from gpustall.analysis.node_repair import DaemonRole
from gpustall.collectors.startup import causes
from gpustall.collectors.startup.errors import Attribution
from gpustall.collectors.startup.history import HealthyPodIndex, TemplateKey
from gpustall.collectors.startup.pod_failure import PodFailure
from gpustall.core.cooperative import Task
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod
from gpustall.domain.workloads import Workload

# Pods that are created together start within this time. An earlier one may have started before a registry went down.
_START_TOLERANCE_SECONDS = 60
# A registry that fails this many workloads is the root cause of their findings.
MIN_REGISTRY_WORKLOADS = 3
# An error on more nodes than this points to something that they share.
_MAX_ATTRIBUTED_NODES = 2
_SHARED_PULL_CAUSES = (causes.REGISTRY_UNREACHABLE, causes.IMAGE_RATE_LIMITED, causes.IMAGE_UNAUTHORIZED)
# The number of pods to process between two yields to the event loop.
BATCH_SIZE = 256


class StuckPod(NamedTuple):
    pod: Pod
    failure: PodFailure
    workload: Workload
    template: TemplateKey
    gang: ObjectKey | None
    # The pod's role in the node's GPU stack, if any.
    role: DaemonRole | None
    is_job_finished: bool
    # Equal for the pods of one workload, and for bare pods with the same spec and image.
    owner: Hashable
    # Equal for pods that fail in the same way.
    signature: Hashable
    # The registry whose outage or rate limit fails the pod, or an empty string.
    registry: str


class StartupProblemKey(NamedTuple):
    """Identifies the subject of one finding: a node, or else a workload."""

    cause: str
    node: str = ""
    namespace: str = ""
    workload: Workload = Workload()
    subject: str = ""


def find_healthy_peer(stuck: StuckPod, healthy_pods: HealthyPodIndex) -> Pod | None:
    return next((pod for pod in healthy_pods.list_pods(stuck.template) if pod.node != stuck.pod.node), None)


def group_stuck_pods(
    pods: Sequence[StuckPod], healthy_pods: HealthyPodIndex, now: float
) -> Task[dict[StartupProblemKey, list[StuckPod]]]:
    distribution = _FailureDistribution(healthy_pods)
    current = []
    for batch in itertools.batched(pods, BATCH_SIZE, strict=False):
        for stuck in batch:
            if stuck.failure.failed_at is None or not _is_superseded(stuck, healthy_pods):
                distribution.add_pull_failure(stuck)
                current.append(stuck)
        yield
    for batch in itertools.batched(current, BATCH_SIZE, strict=False):
        for stuck in batch:
            distribution.add(stuck)
        yield
    groups: defaultdict[StartupProblemKey, list[StuckPod]] = defaultdict(list)
    for batch in itertools.batched(current, BATCH_SIZE, strict=False):
        for stuck in batch:
            error = stuck.failure.error
            if distribution.is_node_fault(stuck):
                group_key = StartupProblemKey(error.cause.name, stuck.pod.node)
            else:
                group_key = StartupProblemKey(
                    error.cause.name, "", stuck.pod.namespace, stuck.workload, _get_subject(stuck)
                )
            groups[group_key].append(stuck)
        yield
    return {
        group_key: retained_pods
        for group_key, group in groups.items()
        if (retained_pods := _drop_isolated_failures(group, now))
    }


def _get_subject(stuck: StuckPod) -> str:
    """Returns the missing object's or the container's name, which distinguishes the findings of bare pods."""
    if stuck.workload.name:
        return ""
    return stuck.failure.error.name or (stuck.failure.container.name if stuck.failure.container else "")


def _requires_repetition(failure: PodFailure) -> bool:
    is_oom_kill = failure.error.cause is causes.OUT_OF_MEMORY and failure.error.variant == "killed"
    return failure.failed_at is not None and (is_oom_kill or failure.error.cause is causes.EVICTED_REPEATEDLY)


def _is_superseded(stuck: StuckPod, healthy_pods: HealthyPodIndex) -> bool:
    """Returns whether a later pod shows that the failure of `stuck` is resolved."""
    later_pods = [
        pod for pod in healthy_pods.list_pods(stuck.template) if (pod.started or 0) >= (stuck.failure.failed_at or 0)
    ]
    if _requires_repetition(stuck.failure):
        # A running replacement may still fail in the same way, so only a finished one counts.
        return stuck.is_job_finished or any(pod.is_finished for pod in later_pods)
    return any(stuck.failure.error.attribution is Attribution.NEVER or pod.node == stuck.pod.node for pod in later_pods)


def _drop_isolated_failures(group: list[StuckPod], now: float) -> list[StuckPod]:
    if not (failed := [stuck for stuck in group if _requires_repetition(stuck.failure)]):
        return group
    runs = [(stuck.pod.started or stuck.pod.created or 0, stuck.failure.failed_at or 0) for stuck in failed]
    if is_current_sequence(runs, now):
        return group
    return [stuck for stuck in group if not _requires_repetition(stuck.failure)]


def _get_pull_key(stuck: StuckPod) -> Hashable:
    """Returns a key that is equal for the pods that one registry or one workload's credentials fail, or None."""
    cause = stuck.failure.error.cause
    return (cause.name, stuck.registry or stuck.owner) if cause in _SHARED_PULL_CAUSES else None


class _FailureDistribution:
    """Indexes the failing workloads and nodes by failure signature."""

    def __init__(self, healthy_pods: HealthyPodIndex) -> None:
        self._healthy_pods = healthy_pods
        self._owners: defaultdict[Hashable, dict[str, set[Hashable]]] = defaultdict(dict)
        self._nodes: defaultdict[tuple[Hashable, Hashable], set[str]] = defaultdict(set)
        self._pull_nodes: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._pull_owners: defaultdict[Hashable, set[Hashable]] = defaultdict(set)

    def add_pull_failure(self, stuck: StuckPod) -> None:
        if pull_key := _get_pull_key(stuck):
            self._pull_nodes[pull_key].add(stuck.pod.node)
            self._pull_owners[pull_key].add(stuck.owner)

    def add(self, stuck: StuckPod) -> None:
        """Adds `stuck`. Call `add_pull_failure` for all pods first, so that a registry's outage is left out."""
        may_be_node_fault = stuck.failure.error.attribution is not Attribution.NEVER or stuck.role
        if may_be_node_fault and self._count_pull_nodes(stuck) <= _MAX_ATTRIBUTED_NODES:
            self._owners[stuck.signature].setdefault(stuck.pod.node, set()).add(stuck.owner)
            self._nodes[stuck.signature, stuck.owner].add(stuck.pod.node)

    def _count_pull_nodes(self, stuck: StuckPod) -> int:
        return len(self._pull_nodes.get(_get_pull_key(stuck), ()))

    def is_node_fault(self, stuck: StuckPod) -> bool:
        error = stuck.failure.error
        # A crash of a GPU daemon indicates a fault of its node.
        attribution = Attribution.USUALLY if stuck.role and error.cause in causes.SYMPTOM_CAUSES else error.attribution
        if attribution in (Attribution.NEVER, Attribution.ALWAYS):
            return attribution is Attribution.ALWAYS
        # A pod that starts during a registry's outage may have had its image in the node's cache.
        if (pull_node_count := self._count_pull_nodes(stuck)) > _MAX_ATTRIBUTED_NODES:
            return False
        failing_nodes = self._nodes[stuck.signature, stuck.owner]
        peers = [pod for pod in self._healthy_pods.list_pods(stuck.template) if pod.node not in failing_nodes]
        if attribution is Attribution.USUALLY and (len(failing_nodes) == 1 or peers):
            return True
        if attribution is Attribution.IF_RUNS_ELSEWHERE and peers:
            return True
        min_start_time = (stuck.pod.started or 0) - _START_TOLERANCE_SECONDS
        if attribution is Attribution.IF_STARTS_ELSEWHERE and peers and (peers[0].started or 0) >= min_start_time:
            return True
        if pull_node_count > 1 and len(self._pull_owners[_get_pull_key(stuck)]) >= MIN_REGISTRY_WORKLOADS:
            return False
        owners_by_node = self._owners[stuck.signature]
        node_owners = owners_by_node[stuck.pod.node]
        if len(node_owners) < 2:
            return False
        if attribution is Attribution.USUALLY:
            return True
        if len(owners_by_node) > _MAX_ATTRIBUTED_NODES:
            return False
        return all(len(self._nodes[stuck.signature, owner]) == 1 for owner in node_owners)
