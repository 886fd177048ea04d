"""OpenKruise's PodProbeMarkers, and the results that they leave on pods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from gpustall.collectors.scale_in.costs import deduplicate_by_metadata, is_cost_key, parse_cost
from gpustall.domain.constraints import Requirement, WireLabelSelector, convert_selector
from gpustall.domain.objects import FrozenStruct, Kind, Record, Wire, WireObject, extract_record_fields, find_condition
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store


class WirePolicy(Wire):
    state: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    def __post_init__(self) -> None:
        # Pod records retain few other annotations, so the absence of one would prove nothing.
        self.annotations = {key: value for key, value in self.annotations.items() if is_cost_key(key)}


class WireTiming(Wire):
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    success_threshold: int = 1
    failure_threshold: int = 3


class WireProbe(Wire):
    name: str = ""
    container_name: str = ""
    probe: WireTiming = msgspec.field(default_factory=WireTiming)
    marker_policy: list[WirePolicy] = []
    pod_condition_type: str = ""


class WireMarkerSpec(Wire):
    selector: WireLabelSelector | None = None
    probes: list[WireProbe] = []


class WireMarker(WireObject):
    spec: WireMarkerSpec = msgspec.field(default_factory=WireMarkerSpec)


class Marks(FrozenStruct, frozen=True):
    """The labels and annotations that one probe result writes.

    It also removes those that only the opposite result writes.
    """

    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    cost: int | None


class ProbeResult(NamedTuple):
    succeeded: bool
    # False if the result writes nothing, and so is indistinguishable from a pod that was never probed.
    is_visible: bool


class Probe(FrozenStruct, frozen=True):
    name: str
    container: str
    condition: str
    # The maximum number of seconds until the first result.
    delay: float
    on_success: Marks
    on_failure: Marks

    @property
    def writes_cost(self) -> bool:
        return self.on_success.cost is not None or self.on_failure.cost is not None

    @property
    def success_means_busy(self) -> bool | None:
        """Whether success means busy, or None if both results have the same cost.

        The result with the higher cost is taken as busy, because nothing else in a marker identifies it.
        """
        success, failure = self.on_success.cost or 0, self.on_failure.cost or 0
        return None if success == failure else success > failure

    def list_results(self, pods: Sequence[Pod]) -> list[ProbeResult | None]:
        """Returns the result for each of one revision's `pods`, or None for a pod that is certainly unmarked."""
        conditions = [find_condition(pod.conditions, self.condition) for pod in pods] if self.condition else []
        if any(conditions):
            return [ProbeResult(condition.status == "True", True) if condition else None for condition in conditions]
        results_by_metadata = {
            metadata_ids: self._infer_result(pod) for metadata_ids, pod in deduplicate_by_metadata(pods).items()
        }
        results = [results_by_metadata[id(pod.labels), id(pod.annotations)] for pod in pods]
        # A pod template can contain one result's marks, but neither the condition nor both results.
        if self.condition and len({result for result in results if result}) < 2:
            return [None] * len(pods)
        return results

    def _infer_result(self, pod: Pod) -> ProbeResult | None:
        success, failure = self.on_success, self.on_failure
        candidates = []
        for succeeded, marks, opposite_marks in ((True, success, failure), (False, failure, success)):
            if _matches_marks(pod.labels, marks.labels, opposite_marks.labels):
                # Labels take precedence, because a cost that contradicts them is the fault to detect.
                if marks.labels and marks.labels != opposite_marks.labels:
                    return ProbeResult(succeeded, True)
                if _matches_marks(pod.annotations, marks.annotations, opposite_marks.annotations):
                    candidates.append(ProbeResult(succeeded, bool(marks.labels or marks.annotations)))
        return candidates[0] if candidates else None


def _matches_marks(actual: Mapping[str, str], expected: Mapping[str, str], opposite: Mapping[str, str]) -> bool:
    return expected.items() <= actual.items() and all(key in expected or key not in actual for key in opposite)


class Marker(Record, frozen=True):
    # None selects nothing.
    selector: tuple[Requirement, ...] | None
    # Only the probes whose results are visible on pods.
    probes: tuple[Probe, ...]


def _convert_marks(wire: WirePolicy) -> Marks:
    entries = sorted([*wire.annotations.items(), *wire.labels.items()])
    cost = next((parse_cost(text) or 0 for key, text in entries if is_cost_key(key)), None)
    return Marks(wire.labels, wire.annotations, cost)


def _convert_probe(wire: WireProbe) -> Probe:
    policies = {policy.state: policy for policy in wire.marker_policy}
    timing = wire.probe
    attempt_count = max(timing.success_threshold, timing.failure_threshold, 1)
    return Probe(
        name=wire.name,
        container=wire.container_name,
        condition=wire.pod_condition_type,
        delay=min(max(timing.initial_delay_seconds + attempt_count * timing.period_seconds, 0), 2**31),
        on_success=_convert_marks(policies.get("Succeeded", WirePolicy())),
        on_failure=_convert_marks(policies.get("Failed", WirePolicy())),
    )


def _convert_marker(wire: WireMarker) -> Marker:
    probes = [_convert_probe(probe) for probe in wire.spec.probes]
    return Marker(
        **extract_record_fields(wire.metadata),
        selector=convert_selector(wire.spec.selector) if wire.spec.selector else None,
        probes=tuple(probe for probe in probes if probe.condition or probe.on_success != probe.on_failure),
    )


MARKERS = Kind(
    kind="PodProbeMarker",
    group="apps.kruise.io",
    plural="podprobemarkers",
    wire_type=WireMarker,
    convert=_convert_marker,
    versions=("v1alpha1",),
    is_custom=True,
)


def is_active(marker: Marker) -> bool:
    return marker.deleted is None and bool(marker.probes)


def _find_index_key(marker: Marker) -> tuple[str, ...] | None:
    """Returns the marker's namespace and, if there is one, a label and value that every selected pod has."""
    if marker.selector is None or not is_active(marker):
        return None
    equality_requirements = (
        requirement for requirement in marker.selector if requirement.operator == "In" and len(requirement.values) == 1
    )
    return next(
        ((marker.namespace, requirement.key, requirement.values[0]) for requirement in equality_requirements),
        (marker.namespace,),
    )


def list_selections(markers: Store[Marker], pods: Sequence[Pod]) -> list[tuple[Marker, list[Pod]]]:
    """Returns each marker that selects any of `pods`, with the pods that it selects.

    `pods` are in one namespace, and the markers are sorted by name.
    """
    if not (index := markers.grouped(_find_index_key)):
        return []
    namespace = pods[0].namespace
    # Most of a workload's pods share one mapping of labels.
    label_sets = {id(pod.labels): pod.labels for pod in pods}
    index_keys = {(namespace,), *((namespace, *label) for labels in label_sets.values() for label in labels.items())}
    selections = []
    for marker in sorted(
        (marker for index_key in index_keys for marker in index.get(index_key, {}).values()),
        key=lambda marker: marker.name,
    ):
        matching_label_ids = {
            key
            for key, labels in label_sets.items()
            if all(requirement.matches(labels) for requirement in marker.selector or ())
        }
        if matching_label_ids:
            selections.append((marker, [pod for pod in pods if id(pod.labels) in matching_label_ids]))
    return selections
