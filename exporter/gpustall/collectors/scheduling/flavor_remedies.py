"""The steps for a nodeSelector that Kueue added from a ResourceFlavor, and would add again to a corrected job."""

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Step
from gpustall.domain.kueue_flavors import FLAVORS, has_kueue_label
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS


def build_flavor_steps(diagnosis: SchedulingDiagnosis, pod: Pod, snapshot: Snapshot) -> list[Step]:
    """Returns steps if a label that matches no node is one of the flavor to which Kueue admitted `pod`, or []."""
    keys, jobs = diagnosis.fix.keys, snapshot.objects(JOBS)
    if diagnosis.cause is not WaitCause.NODE_SELECTOR or diagnosis.needs_new_node or not keys:
        return []
    job = jobs.get(pod.namespace, pod.owner.name) if jobs and pod.owner and pod.owner.kind == JOBS.kind else None
    if not (has_kueue_label(pod) or (job and job.queue)):
        return []
    list_labels = Step("List the labels that the nodes have.", command("kubectl get nodes -L {}", ",".join(keys)))
    if (flavors := snapshot.objects(FLAVORS)) is None:
        text = (
            f"Kueue adds its flavor's nodeLabels to the nodeSelector. Correct {format_list(keys)} there or in the job."
        )
        return [list_labels, Step(text, "kubectl get resourceflavors.kueue.x-k8s.io -o yaml")]
    names = sorted(
        flavor.name
        for flavor in flavors
        if flavor.node_labels.items() <= pod.spec.node_selector.items()
        and not flavor.node_labels.keys().isdisjoint(keys)
    )
    if not names:
        return []
    return [
        list_labels,
        Step(
            f"Kueue added {format_list(keys)} to the nodeSelector from ResourceFlavor {format_list(names)}, so "
            "removing it from the job does not help. Correct the flavor's nodeLabels, or add nodes that have them.",
            command("kubectl get resourceflavors.kueue.x-k8s.io {} -o yaml", names),
        ),
        Step(
            "If the flavor is meant to have no nodes, remove it from the ClusterQueue. "
            "After a change to the flavor or the queue, submit the job again."
        ),
    ]
