"""Derives each pod's attributes in a revision: its cost, whether it is busy, and whether its probe has run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpustall.collectors.scale_in import controllers
from gpustall.collectors.scale_in.controllers import Controller
from gpustall.collectors.scale_in.markers import Marker, Probe, ProbeResult
from gpustall.collectors.scale_in.settings import LabelRule, ScaleInSettings
from gpustall.domain.nodesets import get_worker_state
from gpustall.domain.objects import find_condition
from gpustall.domain.pods import Pod


@dataclass(slots=True)
class PodAttributes:
    pod: Pod
    # The cost that its controller reads.
    cost: int | None
    is_busy: bool | None = None
    # Whether a probe that writes costs has a result for it. None where no such probe selects it.
    is_probed: bool | None = None
    # That probe's result, if both results have the same cost and so neither is known to mean busy.
    unranked_result: bool | None = None
    # True during the grace period, in which a missing cost or mark is not a fault.
    is_new: bool = False


@dataclass(slots=True)
class MarkerCount:
    """Counts the running pods that one PodProbeMarker selects."""

    selected: int = 0
    marked: int = 0
    # Unmarked pods past the grace period. They are `ambiguous` if a probe result that writes nothing could explain the
    # missing mark, and `overdue` otherwise.
    overdue: list[Pod] = field(default_factory=list)
    ambiguous: list[Pod] = field(default_factory=list)

    def add(self, other: MarkerCount) -> None:
        self.selected += other.selected
        self.marked += other.marked
        self.overdue += other.overdue
        self.ambiguous += other.ambiguous


class Revision:
    """The pods among which a controller chooses on scale-in, evaluated at `now`."""

    def __init__(
        self,
        pods: Sequence[Pod],
        controller: Controller | None,
        selections: Sequence[tuple[Marker, list[Pod]]],
        settings: ScaleInSettings,
        now: float,
    ) -> None:
        self.pods = pods
        self.marker_counts: dict[str, MarkerCount] = {}
        # The names of the markers that should give these pods their costs.
        self.cost_markers: list[str] = []
        # The earliest timestamp at which a pod's grace period ends.
        self.valid_until = math.inf
        self._grace = settings.grace
        self._now = now

        key = controller.cost_key if controller else None
        self.pod_attributes = [
            PodAttributes(pod, key.find_cost(pod) if key and pod.annotations else None) for pod in pods
        ]
        if controller is controllers.NODESET:
            for attributes in self.pod_attributes:
                attributes.is_busy = get_worker_state(attributes.pod).is_busy
        self._apply_settings(settings)
        for marker, selected in selections:
            self._apply_marker(marker, selected)
        for attributes in self.pod_attributes:
            if (
                attributes.cost is None
                and attributes.is_busy is not None
                and self._is_in_future(self._compute_grace_end(attributes.pod))
            ):
                attributes.is_new = True

    def _apply_settings(self, settings: ScaleInSettings) -> None:
        rules = [*((rule, True) for rule in settings.busy_labels), *((rule, False) for rule in settings.idle_labels)]
        # Ignore the rules whose label none of the workload's pods has.
        rules = [(rule, busy) for rule, busy in rules if any(rule.key in pod.labels for pod in self.pods)]
        conditions = dict.fromkeys(settings.idle_conditions, False) | dict.fromkeys(settings.busy_conditions, True)
        if rules or conditions:
            for attributes in self.pod_attributes:
                if attributes.is_busy is None:
                    attributes.is_busy = _infer_busy_from_labels(attributes.pod, rules)
                if attributes.is_busy is None:
                    attributes.is_busy = _infer_busy_from_conditions(attributes.pod, conditions)

    def _apply_marker(self, marker: Marker, selected: Sequence[Pod]) -> None:
        by_name = {attributes.pod.name: attributes for attributes in self.pod_attributes}
        pod_attributes = [by_name[pod.name] for pod in selected if pod.phase == "Running"]
        pods = [attributes.pod for attributes in pod_attributes]
        if any(probe.writes_cost for probe in marker.probes):
            self.cost_markers.append(marker.name)

        results = [probe.list_results(pods) for probe in marker.probes]
        for probe, probe_results in zip(marker.probes, results, strict=True):
            if probe.writes_cost:
                self._apply_cost_probe(marker, probe, pod_attributes, probe_results)

        count = self.marker_counts[marker.name] = MarkerCount(selected=len(pods))
        delay = max(probe.delay for probe in marker.probes)
        marked = {
            index
            for probe_results in results
            for index, result in enumerate(probe_results)
            if result and result.is_visible
        }
        count.marked = len(marked)
        for index, pod in enumerate(pods):
            if index not in marked and not self._is_in_future(self._compute_grace_end(pod, marker) + delay):
                is_explained = all(probe_results[index] for probe_results in results)
                (count.ambiguous if is_explained else count.overdue).append(pod)

    def _apply_cost_probe(
        self,
        marker: Marker,
        probe: Probe,
        pod_attributes: Sequence[PodAttributes],
        results: Sequence[ProbeResult | None],
    ) -> None:
        is_running = any(result and result.is_visible for result in results)
        success_means_busy = probe.success_means_busy
        for attributes, result in zip(pod_attributes, results, strict=True):
            attributes.is_probed = attributes.is_probed or result is not None
            if not (result and result.is_visible) and self._is_in_future(
                self._compute_grace_end(attributes.pod, marker) + probe.delay
            ):
                attributes.is_new = True
            elif result and is_running and attributes.is_busy is None:
                if success_means_busy is None:
                    attributes.unranked_result = result.succeeded
                else:
                    attributes.is_busy = result.succeeded == success_means_busy

    def _compute_grace_end(self, pod: Pod, marker: Marker | None = None) -> float:
        start_time = pod.ready_since or pod.started or pod.created or 0.0
        return max(start_time, (marker.created or 0.0) if marker else 0.0) + self._grace

    def _is_in_future(self, timestamp: float) -> bool:
        if timestamp > self._now:
            self.valid_until = min(self.valid_until, timestamp)
        return timestamp > self._now


def _infer_busy_from_labels(pod: Pod, rules: Sequence[tuple[LabelRule, bool]]) -> bool | None:
    """Returns whether `pod` is busy according to the first matching rule.

    If none matches, returns the state that the rules imply by exclusion, or None unless they imply exactly one.
    """
    implied_states = set()
    for rule, busy in rules:
        value = pod.labels.get(rule.key)
        if value is not None and rule.value in (None, value):
            return busy
        if value is not None or rule.value is None:
            implied_states.add(not busy)
    return implied_states.pop() if len(implied_states) == 1 else None


def _infer_busy_from_conditions(pod: Pod, true_means_busy: dict[str, bool]) -> bool | None:
    for name, busy in true_means_busy.items():
        if (condition := find_condition(pod.conditions, name)) and condition.status in ("True", "False"):
            return (condition.status == "True") == busy
    return None
