"""The steps that make a scale-in safe."""

from collections.abc import Sequence

from gpustall.collectors.scale_in.controllers import Controller
from gpustall.collectors.scale_in.deletion_risk import DeletionRisk
from gpustall.collectors.scale_in.markers import MARKERS
from gpustall.collectors.scale_in.pod_attributes import Revision
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.pods import Pod


def build_workload_steps(
    risk: DeletionRisk, revision: Revision, controller: Controller, pods: Sequence[Pod]
) -> list[Step]:
    namespace, steps = pods[0].namespace, []
    if (key := risk.ignored_key or controller.cost_key) is not None:
        path = ("labels." if key.is_label else "annotations.") + key.name.replace(".", r"\.")
        columns = f"custom-columns=POD:.metadata.name,COST:.metadata.{path}"
        show_command = command("kubectl -n {} get pod {} -o {}", namespace, [pod.name for pod in pods], columns)
        steps.append(Step("See the pods' costs now.", show_command))
    fix = risk.cause.remedy
    if risk.ignored_key and controller.cost_key:
        fix = f"Write the cost to {controller.cost_key}."
    if not revision.cost_markers:
        return [*steps, Step(fix)]
    show_command = command("kubectl -n {} get {} {} -o yaml", namespace, MARKERS.name, revision.cost_markers)
    return [*steps, Step(f"{fix} A PodProbeMarker writes these costs.", show_command)]


def build_marker_steps(node: str, *, is_certain: bool) -> list[Step]:
    steps = [
        Step(
            "See the probe's results and errors on one of the pods' nodes.",
            command("kubectl get nodepodprobes.apps.kruise.io {} -o yaml", node),
        ),
        Step(
            "If there are none, check that kruise-daemon runs there, and that the pods have the probe's container.",
            command("kubectl get pods -A --field-selector spec.nodeName={}", node),
        ),
    ]
    return steps if is_certain else [*steps, Step("Give the probe a podConditionType, so that both results show.")]
