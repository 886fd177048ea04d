"""Groups the holders of GPUs into workloads, and tells what kind of work each does."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gpustall.analysis.gang_members import find_gang_name
from gpustall.analysis.gpu_activity import (
    HolderActivity,
    Unmeasured,
    is_running,
    is_slurm_worker,
    measure_job,
    measure_pod,
    sum_gpus,
)
from gpustall.analysis.gpus import get_gpu_pod_node
from gpustall.analysis.pod_lifetimes import is_notebook
from gpustall.core.cooperative import Task
from gpustall.domain.dra import RESOURCE_CLAIMS
from gpustall.domain.gpu_activity import GpuActivity, GpuState
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.slurm_cluster import JOB_STATES, find_job
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import Workload, WorkloadResolver

SLURM_JOB_KIND = "SlurmJob"
_INTERACTIVE_NAME = re.compile("notebook|jupyter|code-?server|vscode|rstudio|workspace|workbench|interactive")
_SERVER_KINDS = ("Deployment", "ReplicaSet", "Rollout", "DaemonSet", "LeaderWorkerSet")
_SERVER_LABEL_PREFIXES = ("leaderworkerset.sigs.k8s.io/", "serving.kserve.io/", "serving.knative.dev/", "ray.io/serve")
_BATCH_KINDS = ("JobSet", "Workflow")


class WorkType(Enum):
    # It is expected to compute until it ends.
    BATCH = auto()
    # It waits for a person.
    INTERACTIVE = auto()
    # It waits for requests or tasks.
    SERVER = auto()
    # A Ray cluster that does not serve. Its pods do not show whether it belongs to a RayJob, and they wait for tasks.
    TASK_POOL = auto()
    # A bare pod, a StatefulSet or a Slurm job can be any of these.
    UNKNOWN = auto()


class WorkloadKey(NamedTuple):
    namespace: str
    workload: Workload
    # For pods with no owner, the name of their gang or of the one pod.
    subject: str = ""

    @property
    def is_slurm_job(self) -> bool:
        return self.workload.kind == SLURM_JOB_KIND

    @property
    def title(self) -> str:
        if self.is_slurm_job:
            return f"Slurm job {self.workload.name}"
        return f"{self.workload.kind or 'Pod'} {self.namespace}/{self.workload.name or self.subject}"


@dataclass
class Survey:
    """What one measurement shows about all holders."""

    # The GPU pods of each workload that has a stalled GPU. A Slurm job has none.
    stalled: dict[WorkloadKey, Sequence[ObjectKey]] = field(default_factory=dict)
    measured_gpus: float = 0.0
    unmeasured_gpus: dict[Unmeasured, float] = field(default_factory=lambda: dict.fromkeys(Unmeasured, 0.0))
    pods_by_node: defaultdict[str, list[ObjectKey]] = field(default_factory=lambda: defaultdict(list))
    # The nodes that have a GPU whose state is known.
    checked_nodes: set[str] = field(default_factory=set)

    def add_holder(self, holder: HolderActivity) -> bool:
        """Counts the holder's GPUs, and returns whether one of them is stalled."""
        self.measured_gpus += sum_gpus(holder.measured)
        self.unmeasured_gpus[holder.reason] += holder.unmeasured_gpus
        self.checked_nodes.update(gpu.node for gpu in holder.measured if gpu.state is not GpuState.UNKNOWN)
        return any(gpu.state.is_stalled or gpu.is_idle for gpu in holder.measured)


def classify_work(key: WorkloadKey, pod: Pod | None) -> WorkType:
    if pod is None:
        return WorkType.UNKNOWN
    kind, labels = key.workload.kind, pod.labels
    if is_notebook(pod) or _INTERACTIVE_NAME.search(f"{kind.lower()} {key.workload.name} {pod.name}"):
        return WorkType.INTERACTIVE
    if kind in _SERVER_KINDS or any(label.startswith(_SERVER_LABEL_PREFIXES) for label in labels):
        return WorkType.SERVER
    if kind == "RayCluster" or "ray.io/cluster" in labels:
        return WorkType.TASK_POOL
    is_batch = kind.endswith("Job") or kind in _BATCH_KINDS or (not kind and find_gang_name(pod))
    return WorkType.BATCH if is_batch else WorkType.UNKNOWN


def is_job_running(snapshot: Snapshot, job_id: str) -> bool:
    """Returns False if Slurm contradicts the exporter's mapping, as for a suspended job or a stale mapping file."""
    jobs = snapshot.get_detail(JOB_STATES)
    return jobs is None or ((job := find_job(jobs, job_id)) is not None and job.state == "RUNNING")


def _iter_gpu_pods(snapshot: Snapshot) -> Iterator[Pod]:
    if (pods := snapshot.objects(PODS)) is None:
        return
    for node_pods in pods.get_compact_index(get_gpu_pod_node).values():
        yield from node_pods.values()
    keys = {(claim.namespace, name) for claim in snapshot.objects(RESOURCE_CLAIMS) or () for name in claim.consumers}
    for key in sorted(keys):
        if (pod := pods.get(*key)) and pod.node and not pod.is_finished and not get_gpu_pod_node(pod):
            yield pod


def survey_holders(snapshot: Snapshot, activity: GpuActivity) -> Task[Survey]:
    """Visits every GPU pod, so it runs once for each measurement and not in each diagnosis."""
    survey, resolver = Survey(), WorkloadResolver(snapshot)
    readings = activity.measurement.readings
    survey.checked_nodes = {reading.device.node for reading in readings if reading.state is not GpuState.UNKNOWN}
    members: Mapping[WorkloadKey, list[ObjectKey]] = defaultdict(list)
    for pod in _iter_gpu_pods(snapshot):
        survey.pods_by_node[pod.node].append(pod.key)
        if not is_slurm_worker(pod):
            workload = resolver.resolve(pod)
            key = WorkloadKey(pod.namespace, workload, "" if workload.name else find_gang_name(pod) or pod.name)
            members[key].append(pod.key)
            if is_running(pod) and survey.add_holder(measure_pod(snapshot, activity, pod)):
                survey.stalled[key] = members[key]
        yield
    for job_id in activity.by_job:
        if is_job_running(snapshot, job_id) and survey.add_holder(measure_job(activity, job_id)):
            survey.stalled[WorkloadKey("", Workload(job_id, SLURM_JOB_KIND))] = ()
        yield
    return survey
