"""Summarises the pods that one node rejected for one cause."""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpustall.analysis.rejections import find_rejection
from gpustall.collectors.admission.history import NodeCause
from gpustall.core.metrics import OVERFLOW
from gpustall.domain.findings import MAX_EVIDENCE_LENGTH, list_references
from gpustall.domain.objects import FrozenStruct, ObjectKey, intern_value
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.workloads import Workload, WorkloadResolver

MAX_MESSAGES = 3
# Without this limit, a node that rejects a long queue of Jobs would exhaust the metric family's series limit.
MAX_SERIES = 200


def get_node_cause(pod: Pod) -> NodeCause | None:
    rejection = find_rejection(pod)
    return NodeCause(pod.node, rejection.cause) if rejection else None


class RejectionLabels(FrozenStruct, frozen=True, order=True):
    namespace: str
    workload: Workload
    reason: str

    @property
    def owner(self) -> tuple[str, Workload]:
        return self.namespace, self.workload


_OVERFLOW_LABELS = RejectionLabels(OVERFLOW, Workload(OVERFLOW, OVERFLOW), OVERFLOW)


class _Entry(FrozenStruct, frozen=True):
    labels: RejectionLabels
    resource: str
    message: str


@dataclass(frozen=True, eq=False)
class RejectionSummary:
    """`existing_count` and `counts` cover only existing pods. The other fields also cover recently deleted pods."""

    existing_count: int
    counts: Mapping[RejectionLabels, int]
    # Pairs of namespace and workload. `top_workloads` is sorted by descending pod count.
    workloads: frozenset[tuple[str, Workload]]
    top_workloads: Sequence[tuple[str, Workload]]
    # Empty unless the pods were rejected for exactly one resource.
    resource: str
    messages: Sequence[str]
    objects: Sequence[str]


class RejectedPodCounts:
    """Counts pods incrementally, so that each new rejection does not require a pass over all rejected pods."""

    def __init__(self) -> None:
        self.revision = 0
        self._entries: dict[ObjectKey, _Entry] = {}
        self._label_counts: Counter[RejectionLabels] = Counter()
        self._resource_counts: Counter[str] = Counter()
        self._message_counts: Counter[str] = Counter()

    def update(
        self, changed_keys: Iterable[ObjectKey], existing_pods: Mapping[ObjectKey, Pod], workloads: WorkloadResolver
    ) -> None:
        """Counts all of `existing_pods` on the first call, and only `changed_keys` on later calls."""
        entries_by_signature: dict[Hashable, _Entry] = {}
        for key in changed_keys if self.revision else {*existing_pods, *changed_keys}:
            self.revision += 1
            if entry := self._entries.pop(key, None):
                self._adjust_counts(entry, -1)
            if pod := existing_pods.get(key):
                signature = pod.namespace, pod.owner, pod.reason, pod.message, pod.spec.digest
                entry = entries_by_signature.get(signature) or entries_by_signature.setdefault(
                    signature, _build_entry(pod, workloads)
                )
                self._entries[key] = entry
                self._adjust_counts(entry, 1)

    def summarise(
        self, existing_pods: Mapping[ObjectKey, Pod], examples: Sequence[Pod], workloads: WorkloadResolver
    ) -> RejectionSummary:
        example_entries = [_build_entry(pod, workloads) for pod in examples]
        counts = {labels: self._label_counts[labels] for labels in _list_most_common(self._label_counts, MAX_SERIES)}
        top_workloads = [labels.owner for labels in (*counts, *sorted(entry.labels for entry in example_entries))]
        if len(counts) < len(self._label_counts):
            counts[_OVERFLOW_LABELS] = len(existing_pods) - sum(counts.values())
        resources = {*self._resource_counts, *(entry.resource for entry in example_entries)} - {""}
        return RejectionSummary(
            existing_count=len(existing_pods),
            counts=counts,
            workloads=frozenset([*top_workloads, *(labels.owner for labels in self._label_counts)]),
            top_workloads=list(dict.fromkeys(top_workloads)),
            resource=resources.pop() if len(resources) == 1 else "",
            messages=_list_most_common(
                self._message_counts or Counter(entry.message for entry in example_entries), MAX_MESSAGES
            ),
            objects=list_references(PODS, existing_pods.values() or examples),
        )

    def _adjust_counts(self, entry: _Entry, delta: int) -> None:
        _adjust_count(self._label_counts, entry.labels, delta)
        _adjust_count(self._resource_counts, entry.resource, delta)
        _adjust_count(self._message_counts, entry.message, delta)


def _build_entry(pod: Pod, workloads: WorkloadResolver) -> _Entry:
    rejection = find_rejection(pod)
    assert rejection is not None
    labels = RejectionLabels(pod.namespace, workloads.resolve(pod), rejection.reason)
    return _Entry(
        labels, rejection.resource, intern_value(f"{pod.reason}: {pod.message[:MAX_EVIDENCE_LENGTH]}".strip())
    )


def _adjust_count[H: Hashable](counter: Counter[H], key: H, delta: int) -> None:
    if total := counter.get(key, 0) + delta:
        counter[key] = total
    else:
        del counter[key]


def _list_most_common[H: Hashable](counter: Counter[H], limit: int) -> list[H]:
    """Returns the `limit` most common keys. Unlike `Counter.most_common`, it orders ties by key."""
    return [key for _, key in heapq.nsmallest(limit, [(-count, key) for key, count in counter.items()])]
