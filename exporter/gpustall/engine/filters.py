"""Filters findings by namespace, workload, node, stage, collector, cause, id or text."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from typing import Self

from gpustall.collectors.registry import find_stage
from gpustall.core.cooperative import Task, run_sync
from gpustall.core.text import escape_unprintable
from gpustall.domain.findings import Finding
from gpustall.engine.gpu_account import GpuLoss

MAX_REMEMBERED_SEARCHES = 16
_BATCH_SIZE = 128


@dataclasses.dataclass(frozen=True)
class FindingFilter:
    """An empty field matches everything."""

    namespace: str = ""
    workload: str = ""
    node: str = ""
    stage: str = ""
    collector: str = ""
    cause: str = ""
    # Words that must all occur in a finding, in any case.
    q: str = ""
    id: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> Self:
        return cls(**{field.name: query.get(field.name, "").strip() for field in dataclasses.fields(cls)})

    def as_query(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value and not name.startswith("_")}

    def __bool__(self) -> bool:
        return bool(self.as_query())

    def __str__(self) -> str:
        parts = (f'search "{value}"' if name == "q" else f"{name} {value}" for name, value in self.as_query().items())
        return escape_unprintable(", ".join(parts), 300)

    @property
    def object_name(self) -> str:
        """The value that may name one object: a search for one word, or else the workload, or else the node."""
        return "" if self.id else self.q if len(self.q.split()) == 1 else self.workload or self.node

    def filter_findings(self, findings: Sequence[Finding], losses: Iterable[GpuLoss] = ()) -> Sequence[Finding]:
        """Returns the `findings` that match, and their causes, which need not match.

        A root cause also matches the nodes and namespaces of its `losses`.
        """
        matches = run_sync(self.list_matches(findings, self.find_located_ids(losses)))
        return add_causes(matches, findings)

    def list_matches(self, findings: Sequence[Finding], located_ids: Container[str] = ()) -> Task[Sequence[Finding]]:
        """The findings with `located_ids` match the namespace, the workload and the node whatever their own are."""
        if not self:
            return findings
        matches = []
        for batch in itertools.batched(findings, _BATCH_SIZE, strict=False):
            matches += [finding for finding in batch if self.matches(finding, located_ids)]
            yield
        return matches

    def matches(self, finding: Finding, located_ids: Container[str] = ()) -> bool:
        return (
            self.id in ("", finding.id)
            and self._matches_cause(finding.cause.collector, finding.cause.name)
            and (finding.id in located_ids or self._matches_location(finding))
            and (not self.q or _has_words(finding, self._words))
        )

    def select_losses(self, losses: Iterable[GpuLoss]) -> list[GpuLoss]:
        """Returns the `losses` that match. It ignores `q` and `workload`, which a loss does not have."""
        return [
            loss
            for loss in losses
            if self.node in ("", loss.node) and self.namespace in ("", loss.namespace)
            if self.id in ("", loss.finding_id) and self._matches_cause(loss.collector, loss.cause)
        ]

    def find_located_ids(self, losses: Iterable[GpuLoss]) -> set[str]:
        """Returns the ids of the root causes that lose GPUs on the node and in the namespace of this filter."""
        if self.workload or not (self.node or self.namespace):
            return set()
        return {loss.finding_id for loss in FindingFilter(self.namespace, node=self.node).select_losses(losses)}

    def _matches_cause(self, collector: str, cause: str) -> bool:
        return (
            self.collector in ("", collector)
            and self.cause in ("", cause)
            and (not self.stage or self.stage == find_stage(collector))
        )

    def _matches_location(self, finding: Finding) -> bool:
        if self.node and self.node != finding.node and self.node not in finding.related_nodes:
            return False
        if not self.workload and self.namespace in ("", finding.namespace):
            return True
        # `deployment/web`, as kubectl names it, means web.
        workload = self.workload.rpartition("/")[2]
        # Objects are included because a bare pod or a ScaledObject has no workload name.
        objects = (reference.split("/", 2)[1:] for reference in finding.objects)
        return any(
            len(key) == 2 and self.namespace in ("", key[0]) and workload in ("", key[1])
            for key in itertools.chain([(finding.namespace, finding.workload)], finding.related_workloads, objects)
        )

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        return _split_words(self.q)


class FindingSearch:
    """Remembers the results of recent searches, so that a repeated one tests only the findings that have changed.

    Two calls must not overlap.
    """

    def __init__(self) -> None:
        # The findings of the last call, by `id()`, which stays unique while they are referenced here.
        self._findings: dict[int, Finding] = {}
        # The keys of `_findings` that each search has not tested, and those that match. The oldest search is first.
        self._results: dict[Hashable, tuple[set[int], set[int]]] = {}

    def list_text_matches(self, text: str, findings: Sequence[Finding]) -> Task[list[Finding]]:
        """Returns the `findings` that have every word of `text`."""
        words = _split_words(text)
        return self.list_matches(words, lambda finding: _has_words(finding, words), findings)

    def list_matches(
        self, search_key: Hashable, is_match: Callable[[Finding], object], findings: Sequence[Finding]
    ) -> Task[list[Finding]]:
        """`is_match` must be pure, and the same for equal values of `search_key`."""
        self._update_findings(findings)
        result = self._results.pop(search_key, None) or (set(self._findings), set())
        untested_keys, matching_keys = self._results[search_key] = result
        if len(self._results) > MAX_REMEMBERED_SEARCHES:
            del self._results[next(iter(self._results))]
        for batch in itertools.batched(list(untested_keys), _BATCH_SIZE, strict=False):
            matching_keys.update(key for key in batch if is_match(self._findings[key]))
            yield
        untested_keys.clear()
        return list(itertools.compress(findings, map(matching_keys.__contains__, self._findings)))

    def _update_findings(self, findings: Sequence[Finding]) -> None:
        previous = self._findings.values()
        if len(findings) == len(previous) and all(map(operator.is_, findings, previous, strict=True)):
            return
        current = dict(zip(map(id, findings), findings, strict=True))
        added_keys, removed_keys = current.keys() - self._findings, self._findings.keys() - current
        for untested_keys, matching_keys in self._results.values():
            untested_keys |= added_keys
            untested_keys -= removed_keys
            matching_keys -= removed_keys
        self._findings = current


def add_causes(matches: Collection[Finding], findings: Sequence[Finding]) -> Sequence[Finding]:
    """Returns `matches` and all their causes, in the order of `findings`."""
    if len(matches) == len(findings):
        return findings
    retained_ids, new_findings = {finding.id for finding in matches}, matches
    while cause_ids := {finding.caused_by for finding in new_findings if finding.caused_by} - retained_ids:
        retained_ids |= cause_ids
        new_findings = [finding for finding in findings if finding.id in cause_ids]
    return [finding for finding in findings if finding.id in retained_ids]


def _split_words(text: str) -> frozenset[str]:
    # Splitting at slashes lets `pod/web-0` find `Pod/default/web-0`.
    return frozenset(text.casefold().replace("/", " ").split())


def _has_words(finding: Finding, words: Iterable[str]) -> bool:
    """Searches only what is published, so that a search reveals nothing more."""
    names = (finding.id, finding.severity, finding.namespace, finding.workload_type, finding.resource, *finding.nodes)
    workloads = (f"{namespace}/{name}" for namespace, name in finding.workloads)
    text = "\n".join([*names, *workloads, *finding.objects, finding.summary, *finding.evidence, *finding.workload_text])
    return all(map(text.casefold().__contains__, words))
