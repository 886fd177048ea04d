"""Builds the problems of workloads and PodProbeMarkers."""

from collections.abc import Sequence

from gpustall.collectors.scale_in import causes, controllers, metrics, remedies
from gpustall.collectors.scale_in.controllers import Controller
from gpustall.collectors.scale_in.costs import CostKey
from gpustall.collectors.scale_in.deletion_risk import DeletionRisk
from gpustall.collectors.scale_in.markers import MARKERS, Marker
from gpustall.collectors.scale_in.pod_attributes import MarkerCount, PodAttributes, Revision
from gpustall.core.text import format_count
from gpustall.domain.findings import MAX_OBJECTS, Severity, list_references
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.workloads import Workload, infer_workload

_MAX_LISTED_PODS = 10
_ACTIVITY = {True: "busy", False: "idle", None: "not known to be busy or idle"}


def build_workload_problem(
    workload: Workload, risk: DeletionRisk, revision: Revision, controller: Controller, deletion_order: Sequence[Pod]
) -> Problem:
    """Builds the problem for `risk`. `deletion_order` is the revision's pods, with the first to be deleted first."""
    first_pod = deletion_order[0]
    namespace = first_pod.namespace
    # Unlike `workload`, this is the same whether or not ReplicaSets can be read.
    inferred = infer_workload(first_pod, first_pod.owner) if first_pod.owner else workload
    unprobed = any(attributes.is_probed is False for attributes in risk.exposed_pods) and not risk.ignored_key
    return Problem(
        cause=risk.cause,
        severity=Severity.WARNING,
        summary=f"{workload.kind} {namespace}/{workload.name}: {_describe_risk(risk, controller)}.",
        namespace=namespace,
        workload=workload.name,
        workload_type=workload.type,
        id_scope=(namespace, inferred.name, inferred.type, "", "", ""),
        count=len(risk.exposed_pods),
        objects=[PODS.reference(pod) for pod in deletion_order[:MAX_OBJECTS]],
        evidence=_build_evidence(risk, revision, controller, deletion_order),
        steps=remedies.build_workload_steps(risk, revision, controller, deletion_order[:_MAX_LISTED_PODS]),
        blames=frozenset(f"{MARKERS.kind}/{namespace}/{name}" for name in revision.cost_markers if unprobed),
    )


def _describe_risk(risk: DeletionRisk, controller: Controller) -> str:
    if risk.ignored_key:
        reads = f"reads only {controller.cost_key}" if controller.cost_key else "reads no deletion cost"
        return f"its pods' costs are in {risk.ignored_key}, but its controller {reads}"
    count = len(risk.exposed_pods)
    if all(attributes.is_busy for attributes in risk.exposed_pods):
        pods = format_count(count, "busy pod")
        return {
            causes.INVERTED_COST: f"a scale-in would remove {pods} first, because idle ones have a higher cost",
            causes.MISSING_COST: f"a scale-in can remove {pods} before the idle ones, because a missing deletion "
            "cost counts as 0",
        }.get(risk.cause, f"{pods} {'has' if count == 1 else 'have'} no higher deletion cost than the idle ones")
    if all(attributes.unranked_result is not None for attributes in risk.exposed_pods):
        return f"both results of its probe give the deletion cost {risk.exposed_pods[0].cost or 0}"
    if risk.cause is causes.UNIFORM_COST:
        return f"its probe has marked no pod, and all have the deletion cost {risk.exposed_pods[0].cost}"
    return f"its probe has not set a deletion cost on {format_count(count, 'pod')} that may be busy"


def _build_evidence(
    risk: DeletionRisk, revision: Revision, controller: Controller, deletion_order: Sequence[Pod]
) -> list[str]:
    owner = deletion_order[0].owner
    name = f"{owner.kind} {owner.name}" if owner else "the workload"
    attributes_by_name = {attributes.pod.name: attributes for attributes in revision.pod_attributes}
    if controller.order:
        lines = [f"The next scale-in of {name} removes its {format_count(len(deletion_order), 'pod')} in this order:"]
    else:
        lines = [f"The order in which {name} removes pods is not known. By name, they are:"]
    key = risk.ignored_key or controller.cost_key
    for position, pod in enumerate(deletion_order[:_MAX_LISTED_PODS], 1):
        lines.append(f"{position}. {_describe_pod(attributes_by_name[pod.name], key, ignored=bool(risk.ignored_key))}")
    if controller is controllers.NODESET:
        lines.append("The operator drains a worker before deleting it, so a wrong choice delays the scale-in.")
    return lines


def _describe_pod(attributes: PodAttributes, key: CostKey | None, *, ignored: bool) -> str:
    pod = attributes.pod
    cost = key.find_cost(pod) if key else None
    if cost is not None:
        cost_text = f"cost {cost} (ignored)" if ignored else f"cost {cost}"
    elif key and key.name in pod.annotations:
        cost_text = f"unreadable cost {pod.annotations[key.name][:40]!r} (counts as 0)"
    else:
        cost_text = "no cost" if ignored else "no cost (counts as 0)"
    notes = [_ACTIVITY[attributes.is_busy], cost_text]
    if not pod.ready:
        notes.append("not ready")
    if attributes.is_probed is False:
        notes.append("not marked by its probe")
    return f"{pod.name}: {', '.join(notes)}"


def build_marker_problem(
    marker: Marker, count: MarkerCount, workloads: frozenset[tuple[str, str]], *, has_all_pods: bool
) -> Problem:
    """Builds the problem for a marker that has marked no pod.

    It is only suspected if one of the probe's results writes nothing.
    """
    pods = count.overdue or count.ambiguous
    broken_sample = metrics.MARKER_BROKEN.sample(namespace=marker.namespace, marker=marker.name)
    first_pod = min(pods, key=lambda pod: pod.name)
    evidence = [f"The probe {probe.name} runs in the container {probe.container}." for probe in marker.probes]
    if not count.overdue:
        evidence.append("One of the probe's results writes nothing, so every pod may just have that result.")
    return Problem(
        cause=causes.MARKED_NONE,
        severity=Severity.WARNING if count.overdue else Severity.INFO,
        summary=f"PodProbeMarker {marker.namespace}/{marker.name} has marked none of its "
        f"{format_count(count.selected, 'running pod')}.",
        namespace=marker.namespace,
        subject=marker.name,
        count=len(pods),
        objects=[MARKERS.reference(marker), *list_references(PODS, pods)][:MAX_OBJECTS],
        evidence=evidence,
        steps=remedies.build_marker_steps(first_pod.node, is_certain=bool(count.overdue)),
        suspected=not (count.overdue and has_all_pods),
        related_workloads=workloads,
        series=[broken_sample] if count.overdue else [],
    )
