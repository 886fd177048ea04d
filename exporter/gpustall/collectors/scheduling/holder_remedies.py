"""The steps for pods that wait for what other pods hold. None deletes anything."""

from itertools import groupby

from gpustall.analysis.pod_lifetimes import LEADER_WORKER_SET_LABEL
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis, Shortage
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.pods import Pod
from gpustall.domain.workloads import Workload, WorkloadResolver

_SUSPEND = '{"spec":{"suspend":true}}'
_SUSPEND_PATCHES = {
    **dict.fromkeys((("batch", "Job"), ("jobset.x-k8s.io", "JobSet"), ("ray.io", "RayCluster")), _SUSPEND),
    ("trainer.kubeflow.org", "TrainJob"): _SUSPEND,
    **{
        ("kubeflow.org", f"{framework}Job"): '{"spec":{"runPolicy":{"suspend":true}}}'
        for framework in ("PyTorch", "TF", "MPI", "XGBoost", "Paddle", "JAX")
    },
}
_RELEASE_PURPOSE = "Its pods that have a node do no work. To release those nodes meanwhile"
_KUEUE_LABEL_PREFIX = "kueue.x-k8s.io/"


def build_holder_steps(diagnosis: SchedulingDiagnosis, pod: Pod, workloads: WorkloadResolver) -> list[Step]:
    """Returns the steps for `diagnosis`, or [] if its holders do not determine them."""
    if diagnosis.cause is WaitCause.GANG_DEADLOCK:
        return _build_deadlock_steps(pod, workloads)
    suspend_steps = [_build_suspend_step(_RELEASE_PURPOSE, pod, workloads)] if diagnosis.idle_pods else []
    if suspend_steps and diagnosis.shortage is Shortage.TOO_LARGE and not diagnosis.fix.requests:
        return [Step("Run the job with fewer or smaller pods, or add nodes."), *suspend_steps]
    steps = _build_relocation_steps(diagnosis.fix.pods_to_move)
    if diagnosis.is_held_indefinitely and (diagnosis.resource or diagnosis.cause is WaitCause.DRA):
        text = "Add nodes, request less, or ask the holders' owners to scale them in."
        return [Step(text), *steps, *suspend_steps]
    if diagnosis.outlook is Outlook.QUEUED and diagnosis.cause in (WaitCause.HOST_PORT, WaitCause.POD_ANTI_AFFINITY):
        return [Step("The pod is queueing. Wait for the conflicting pods to end, or add nodes.")]
    if not steps:
        return []
    prevention = (
        "configure the scheduler to bin-pack pods"
        if any("/" in resource for moved in diagnosis.fix.pods_to_move for resource in moved.spec.requests)
        else "taint the GPU nodes, so that pods without GPUs stay off them"
    )
    return [*steps, Step(f"Otherwise, wait for one node to have room. To prevent this, {prevention}.")]


def _build_relocation_steps(pods: tuple[Pod, ...]) -> list[Step]:
    if not pods:
        return []
    pods_by_node = {node: list(node_pods) for node, node_pods in groupby(pods, key=lambda pod: pod.node)}
    moves = " and ".join(
        f"{format_list((f'{pod.namespace}/{pod.name}' for pod in node_pods), len(node_pods))} off {node}"
        for node, node_pods in pods_by_node.items()
    )
    text = f"To start it now, move {moves}. Moving a pod restarts it, so ask its owner first."
    if bare_names := [f"{pod.namespace}/{pod.name}" for pod in pods if pod.owner is None]:
        text += f" No controller would recreate {format_list(bare_names)}."
    return [Step(text, command("kubectl get pods -A -o wide --field-selector=spec.nodeName={}", pods[0].node))]


def _build_deadlock_steps(pod: Pod, workloads: WorkloadResolver) -> list[Step]:
    return [
        _build_suspend_step("To let the others start", pod, workloads),
        Step(
            "Resume it once they run. To prevent this, use gang scheduling: Volcano, a PodGroup, or Kueue with "
            "waitForPodsReady."
        ),
    ]


def _build_suspend_step(purpose: str, pod: Pod, workloads: WorkloadResolver) -> Step:
    namespace, workload = pod.namespace, workloads.resolve(pod)
    if name := pod.labels.get(LEADER_WORKER_SET_LABEL):
        text = f"{purpose}, lower the replicas of LeaderWorkerSet {namespace}/{name}."
        return Step(text, command("kubectl -n {} get leaderworkerset {}", namespace, name))
    # Suspending a CronJob does not stop its Job.
    if workload.kind == "CronJob" and pod.owner:
        workload = Workload(pod.owner.name, pod.owner.kind, pod.owner.group)
    if not workload.name:
        return Step(f"{purpose}, stop the job of pod {namespace}/{pod.name}.")
    text, patch = (
        f"{purpose}, suspend {workload.type} {namespace}/{workload.name}.",
        _SUSPEND_PATCHES.get((workload.group, workload.kind)),
    )
    if any(key.startswith(_KUEUE_LABEL_PREFIX) for key in pod.labels):
        text += " Kueue resumes a suspended job, so set spec.active to false in its Workload."
        return Step(text, command("kubectl -n {} get workloads.kueue.x-k8s.io", namespace))
    if workload.kind in ("JobSet", "RayCluster"):
        text += " If a TrainJob or a RayJob owns it, suspend that instead."
    if patch is None:
        return Step(text, command("kubectl -n {} describe {}", namespace, workload.kubectl_name))
    return Step(text, command("kubectl -n {} patch {} --type=merge -p {}", namespace, workload.kubectl_name, patch))
