"""The failed runs of pods, and the diagnosis of a workload that they give."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from gpustall.analysis.gpus import count_gpu_devices
from gpustall.domain.containers import ContainerExit
from gpustall.domain.findings import Cause
from gpustall.domain.objects import Owner
from gpustall.domain.pods import Pod
from gpustall.domain.process_errors import FirstFailureBasis, ProcessError
from gpustall.domain.workloads import Workload

# The `subject` of a finding from supplied logs that belong to no failed run.
LOG_SUBJECT = "supplied logs"


class WorkloadKey(NamedTuple):
    namespace: str
    workload: Workload
    # For pods without an owner: the name of their gang, or else of the pod.
    subject: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class FailedRun:
    """One run of a pod, or of a container that restarts in place, that did not end in success."""

    cause: Cause
    time: float
    start_time: float | None = None
    # Empty for a failure that only a controller reports.
    pod_name: str = ""
    pod_uid: str = ""
    # None once the pod is deleted. Its log is then gone too.
    pod: Pod | None = None
    node: str = ""
    owner: Owner | None = None
    # The UID of its workload if known, since a new workload can have the same name.
    workload_uid: str = ""
    # Equal for a pod and those that replace it. Empty where the workload's pods are interchangeable.
    replica: str = ""
    revision: str = ""
    # The digest of its pod's spec.
    template: bytes = b""
    gang: str = ""
    gpus: float = 0
    exit: ContainerExit | None = None
    error: ProcessError | None = None
    # For the first run of an attempt, how the errors of its ranks show that it is.
    basis: FirstFailureBasis = FirstFailureBasis.OWN_ERROR
    # True if its log was read. Otherwise, why a request for it failed.
    is_log_read: bool = False
    log_failure: str = ""
    # Evidence that the control plane or the kubelet wrote, with its source.
    message: str = ""
    # The preemptor, the component that evicted it, or the resource for which the kubelet did.
    actor: str = ""
    # In seconds, for `deadline_exceeded`. 0 if unknown.
    deadline: int = 0
    # False where the kubelet rejected the pod or could not start its container.
    has_started: bool = True
    # True if the pod outlives the run, as when the kubelet restarts the container.
    has_pod_survived: bool = False

    @property
    def id(self) -> Hashable:
        """Equal for the records of one run from a pod's successive states, and from its Events."""
        termination = self.exit.termination if self.exit and self.has_pod_survived else None
        return self.pod_uid or self.pod_name, termination and termination.finished_at

    @property
    def run_seconds(self) -> float | None:
        return None if self.start_time is None else max(self.time - self.start_time, 0)


class FailureState(Enum):
    # Nothing retries it.
    FAILED = auto()
    # A pod has failed, and no replacement runs yet.
    RETRYING = auto()
    # Its pods, or its runs, fail one after another.
    REPEATING = auto()
    # A container keeps restarting after long runs.
    RESTARTING = auto()
    # The collector `startup` reports the crash loop, and its text gives the cause.
    CRASHING = auto()
    # A member of a gang has failed, and the others still hold GPUs.
    RANK_FAILED = auto()


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkloadFailure:
    key: WorkloadKey
    state: FailureState
    # The run that failed first, which gives the cause.
    first: FailedRun
    since: float
    # The other runs of the same attempt, and the first failures of the other attempts, the earliest first.
    followers: Sequence[FailedRun] = ()
    other_attempts: Sequence[FailedRun] = ()
    # The number of failures in succession.
    failure_count: int = 1
    # The pods that run or wait in place of those that failed.
    replacements: Sequence[Pod] = ()
    idle_pods: Sequence[Pod] = ()
    idle_gpus: float = 0
    # The controller that has failed, as `Kind/namespace/name`, and what it reports.
    controller: str = ""
    controller_message: str = ""
    # An operator's message, which it may have copied from a log.
    workload_text: Sequence[str] = ()
    # True if a retry is as likely to fail, because the runs end in the same way or are cut short.
    is_stuck: bool = True
    # For a failure that only Events or Kueue show, the GPUs that the workload requests.
    requested_gpus: float = 0

    @property
    def uses_gpus(self) -> bool:
        runs = (self.first, *self.followers, *self.other_attempts)
        pods_request_gpus = any(count_gpu_devices(pod.spec.requests) for pod in self.replacements)
        return bool(self.requested_gpus or pods_request_gpus or any(run.gpus for run in runs))


class WorkloadDiagnosis(NamedTuple):
    failure: WorkloadFailure | None = None
    # The recent failures that may be the fault of their node, even if the workload has recovered.
    node_suspects: Sequence[NodeSuspect] = ()
    valid_until: float = math.inf


class NodeSuspect(NamedTuple):
    key: WorkloadKey
    run: FailedRun
    # A pod of the same workload that succeeded, or ran for much longer, on another node. Empty if there is none.
    healthy_node: str
