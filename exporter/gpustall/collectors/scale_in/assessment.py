"""Assesses one workload's pods."""

import math
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field

from gpustall.collectors.scale_in import controllers
from gpustall.collectors.scale_in.controllers import Controller
from gpustall.collectors.scale_in.costs import deduplicate_by_metadata, list_cost_keys
from gpustall.collectors.scale_in.deletion_risk import find_deletion_risk
from gpustall.collectors.scale_in.markers import Marker, list_selections
from gpustall.collectors.scale_in.metrics import WITH_COST
from gpustall.collectors.scale_in.pod_attributes import MarkerCount, Revision
from gpustall.collectors.scale_in.problems import build_workload_problem
from gpustall.collectors.scale_in.settings import ScaleInSettings
from gpustall.core.metrics import Labels
from gpustall.domain.pods import Pod
from gpustall.domain.problems import Problem
from gpustall.domain.store import Store
from gpustall.domain.workloads import Workload


@dataclass(slots=True)
class Assessment:
    namespace: str
    workload: Workload
    # The label values of the workload's series.
    labels: Labels
    uses_costs: bool = False
    pods_with_cost: int = 0
    pods_without_cost: int = 0
    distinct_cost_count: int = 0
    busy_pod_count: int = 0
    idle_pod_count: int = 0
    problems: list[Problem] = field(default_factory=list)
    marker_counts: dict[str, MarkerCount] = field(default_factory=dict)
    # The timestamp at which the assessment expires, even if no pod changes.
    valid_until: float = field(default=math.inf, compare=False)

    def merge(self, other: Assessment) -> Assessment:
        """Returns the combined counts and problems of `self` and `other`, which cover parts of one workload."""
        return replace(
            self,
            pods_with_cost=self.pods_with_cost + other.pods_with_cost,
            pods_without_cost=self.pods_without_cost + other.pods_without_cost,
            distinct_cost_count=max(self.distinct_cost_count, other.distinct_cost_count),
            busy_pod_count=self.busy_pod_count + other.busy_pod_count,
            idle_pod_count=self.idle_pod_count + other.idle_pod_count,
            problems=self.problems + other.problems,
        )


def assess_workload(
    workload: Workload, pods: Sequence[Pod], markers: Store[Marker] | None, settings: ScaleInSettings, now: float
) -> Assessment | None:
    """Assesses the active `pods` of `workload`. Returns None if they have neither costs nor a marker."""
    namespace = pods[0].namespace
    assessment = Assessment(namespace, workload, WITH_COST.build_key({"namespace": namespace, **workload.labels}))
    controller = controllers.find_controller(pods[0])
    # Kubernetes spreads deletions over nodes only for a ReplicaSet that has an owner.
    related_pods = () if workload.kind in ("ReplicaSet", "ReplicationController") else pods
    for revision_pods in controllers.split_revisions(pods, controller) if controller else [pods]:
        revision = Revision(
            revision_pods, controller, list_selections(markers, revision_pods) if markers else (), settings, now
        )
        assessment.valid_until = min(assessment.valid_until, revision.valid_until)
        for name, count in revision.marker_counts.items():
            assessment.marker_counts.setdefault(name, MarkerCount()).add(count)
        if controller:
            _add_pod_counts(assessment, revision)
            _diagnose_revision(assessment, revision, controller, related_pods, now)
    return assessment if assessment.uses_costs or assessment.marker_counts else None


def _add_pod_counts(assessment: Assessment, revision: Revision) -> None:
    costs = [attributes.cost for attributes in revision.pod_attributes if attributes.cost is not None]
    activity = [attributes.is_busy for attributes in revision.pod_attributes]
    assessment.pods_with_cost += len(costs)
    assessment.pods_without_cost += len(revision.pods) - len(costs)
    assessment.distinct_cost_count = max(assessment.distinct_cost_count, len(set(costs)))
    assessment.busy_pod_count += activity.count(True)
    assessment.idle_pod_count += activity.count(False)


def _diagnose_revision(
    assessment: Assessment, revision: Revision, controller: Controller, related_pods: Sequence[Pod], now: float
) -> None:
    keys = {key for pod in deduplicate_by_metadata(revision.pods).values() for key in list_cost_keys(pod)}
    if not keys and not revision.cost_markers:
        return
    assessment.uses_costs = True
    if (risk := find_deletion_risk(revision.pod_attributes, controller, keys)) is None:
        return
    order = controller.sort_for_deletion(revision.pods, related_pods, now)
    assessment.problems.append(build_workload_problem(assessment.workload, risk, revision, controller, order))
    if controller is controllers.REPLICA_SET:
        assessment.valid_until = min(assessment.valid_until, controllers.compute_next_reorder_time(revision.pods, now))
