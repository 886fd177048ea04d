"""The steps that several remedies share."""

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.startup.attribution import StuckPod
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.pods import Pod


def build_describe_step(pod: Pod, text: str = "Read the pod's status and Events.") -> Step:
    return Step(text, command("kubectl describe pod --namespace={} {}", *pod.key))


def build_field_step(pod: Pod, text: str, path: str) -> Step:
    return Step(text, command("kubectl get pod --namespace={} {} --output=jsonpath={}", *pod.key, f"{{{path}}}"))


def build_edit_step(stuck: StuckPod, text: str) -> Step:
    """Returns a step that changes the workload. A Job or a bare pod is immutable, so it must be recreated."""
    workload = stuck.workload
    if workload.kind in ("Deployment", "StatefulSet", "DaemonSet", "NodeSet", "Rollout"):
        return Step(text, command("kubectl edit --namespace={} {}", stuck.pod.namespace, workload.kubectl_name))
    if workload.kind == "CronJob":
        return Step(f"{text} Change the CronJob, then delete the Job that is stuck.")
    return Step(f"{text} Recreate the {workload.kind or 'pod'} with the change.")


def build_node_log_step(
    repair: NodeRepair, pattern: str, text: str = "search the kubelet's and the runtime's logs"
) -> Step:
    search = command("journalctl --unit=kubelet --unit=containerd --unit=crio --since=-1h --grep={}", pattern)
    return Step(f"On node {repair.node}, {text}.", search)


def build_driver_version_step() -> Step:
    labels = command("kubectl get nodes --label-columns=nvidia.com/cuda.driver-version.full")
    return Step("Compare the nodes' driver versions.", labels)
