"""The steps that end a long drain."""

from collections.abc import Iterator, Sequence

from gpustall.collectors.slinky import causes
from gpustall.collectors.slinky.drains import Worker
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Cause, Step
from gpustall.domain.nodesets import find_cordon_annotation, is_condemned


def build_drain_steps(cause: Cause, workers: Sequence[Worker]) -> list[Step]:
    names = ",".join(worker.slurm_node for worker in workers)
    if cause in (causes.DRAIN_BLOCKED, causes.DRAIN_WAITING):
        squeue_command = command("squeue --nodelist={} '--format=%i %u %T %L %N'", names)
        return [Step("List the jobs on these workers and their remaining time.", squeue_command), Step(cause.remedy)]
    steps = [Step("Read Slurm's state and reason.", command("scontrol show node {}", names))]
    if cause is causes.DRAIN_PLANNED:
        steps.append(Step(cause.remedy))
    if cause is causes.LEFT_DRAINED:
        steps += _build_resume_steps(workers)
    return steps


def _build_resume_steps(workers: Sequence[Worker]) -> Iterator[Step]:
    """Yields the steps for `workers`. The operator would drain a cordoned or condemned one again after a resume."""
    cordoned_pods: dict[str, list[str]] = {}
    condemned_pods, other_nodes = [], []
    for worker in workers:
        if annotation := find_cordon_annotation(worker.pod):
            cordoned_pods.setdefault(annotation, []).append(worker.pod.name)
        elif is_condemned(worker.pod):
            condemned_pods.append(worker.pod.name)
        else:
            other_nodes.append(worker.slurm_node)
    for annotation, pods in cordoned_pods.items():
        yield Step(
            "The Slinky operator keeps a cordoned pod drained. If someone cordoned the pod by hand, uncordon "
            "it. If a scale-in or an update should have removed it, read the operator's log instead.",
            command("kubectl -n {} annotate pod {} {}-", workers[0].pod.namespace, pods, annotation),
        )
    if condemned_pods:
        yield Step(
            f"The Slinky operator chose {format_list(condemned_pods)} for a scale-in or an update, and has not "
            "finished it. Find the operator's pod, and read its log.",
            "kubectl get pods -A -l app.kubernetes.io/name=slurm-operator",
        )
    if other_nodes:
        resume_command = command("scontrol update nodename={} state=resume", ",".join(other_nodes))
        yield Step("After you have fixed the fault in Slurm's reason, resume the workers.", resume_command)
