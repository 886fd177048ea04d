"""Applies a request's query parameters to a diagnosis, for both the status page and the JSON."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, Self

from gpustall.core.cooperative import Task
from gpustall.core.text import escape_unprintable
from gpustall.domain.findings import Finding
from gpustall.domain.nodes import NODES
from gpustall.domain.slurm_cluster import NODE_STATES
from gpustall.domain.stages import Stage
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.filters import FindingFilter, FindingSearch, add_causes
from gpustall.engine.gpu_account import GpuLoss
from gpustall.engine.history import EndedFinding
from gpustall.engine.runner import Monitor

# A dataclass resolves a lazy import in its annotations, which would load the Kubernetes client in `gpustall node`.
if TYPE_CHECKING:
    from gpustall.web.object_view import ObjectView

_MAX_QUOTED_LENGTH = 100


class FindingQuery(NamedTuple):
    finding_filter: FindingFilter
    resolved: str

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, str]) -> Self:
        return cls(FindingFilter.from_query(parameters), parameters.get("resolved", ""))

    @property
    def requests_ended(self) -> bool:
        return self.resolved.lower() in ("true", "1")


class InvalidFilter(NamedTuple):
    """A filter that can match nothing, which must not be mistaken for a healthy cluster."""

    parameter: str
    message: str
    valid: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.message} Valid values: {', '.join(self.valid)}." if self.valid else self.message


@dataclass(frozen=True)
class Selection:
    diagnosis: Diagnosis
    query: FindingQuery
    findings: Sequence[Finding]
    ended: Sequence[EndedFinding]
    invalid_filters: Sequence[InvalidFilter]
    losses: Sequence[GpuLoss]
    # The findings that match in any stage, without their causes.
    matches_in_all_stages: Sequence[Finding]
    # The number of findings that match the search, and that the other filters exclude.
    excluded_count: int
    view: ObjectView | None

    def iter_json_chunks(self) -> Iterator[bytes]:
        # A bad filter is not an HTTP error, because clients of 0.1.0 expect an empty list.
        extra = {"warnings": list(map(str, self.invalid_filters))} if self.invalid_filters else {}
        return self.diagnosis.iter_json_chunks(self.ended if self.query.requests_ended else self.findings, **extra)


def select_findings(
    monitor: Monitor, diagnosis: Diagnosis, query: FindingQuery, search: FindingSearch, view: ObjectView | None = None
) -> Task[Selection]:
    """`view` is for the filter's `object_name`. Its findings match that name, whether or not they have it."""
    finding_filter, all_losses = query.finding_filter, diagnosis.account.losses
    subject_view = view if view and view.result.subject else None
    subject_ids = subject_view.finding_ids if subject_view else set()
    located_ids, candidates = finding_filter.find_located_ids(all_losses), diagnosis.findings
    is_name_search = finding_filter.q == finding_filter.object_name
    if finding_filter.q:
        candidates = yield from search.list_text_matches(finding_filter.q, candidates)
    if not is_name_search:
        located_ids |= subject_ids
    elif subject_ids and subject_ids.difference(map(attrgetter("id"), candidates)):
        candidate_ids = subject_ids.union(map(attrgetter("id"), candidates))
        candidates = [finding for finding in diagnosis.findings if finding.id in candidate_ids]
    in_all_stages = yield from copy.replace(finding_filter, q="", stage="").list_matches(candidates, located_ids)
    matches = yield from FindingFilter(stage=finding_filter.stage).list_matches(in_all_stages)
    findings = add_causes(matches, diagnosis.findings)
    yield
    losses: Sequence[GpuLoss] = all_losses
    if subject_view:
        losses = FindingFilter(
            stage=finding_filter.stage, collector=finding_filter.collector, cause=finding_filter.cause
        ).select_losses(subject_view.losses)
    elif finding_filter.q or finding_filter.workload:
        losses = ()
    elif finding_filter:
        losses = finding_filter.select_losses(all_losses)
    ended = []
    for ended_finding in diagnosis.ended_findings:
        if finding_filter.matches(ended_finding.finding):
            ended.append(ended_finding)
        yield
    # A cause without a finding can belong to a collector that is disabled.
    invalid_filters = [
        item for item in _iter_invalid_filters(monitor, query) if item.parameter == "resolved" or not losses
    ]
    if not (findings or ended or losses or subject_view):
        for parameter, name in (("namespace", finding_filter.namespace), ("node", finding_filter.node)):
            if name and not (yield from _was_seen(monitor, diagnosis, parameter, name)):
                invalid_filters.append(InvalidFilter(parameter, f"No {parameter} named {_quote_value(name)} was seen."))
    excluded_count = 0
    if finding_filter.q and len(matches) < len(candidates):
        excluded_count = len({finding.id for finding in candidates} - {finding.id for finding in findings})
    return Selection(diagnosis, query, findings, ended, invalid_filters, losses, in_all_stages, excluded_count, view)


def _iter_invalid_filters(monitor: Monitor, query: FindingQuery) -> Iterator[InvalidFilter]:
    finding_filter = query.finding_filter
    collectors = [collector.name for collector in monitor.collectors]
    selected_collectors = [collector for collector in monitor.collectors if collector.name == finding_filter.collector]
    causes = sorted(
        {cause.name for collector in selected_collectors or monitor.collectors for cause in collector.causes}
    )
    owner = finding_filter.collector if selected_collectors else "an enabled collector"
    for parameter, value, valid, description in (
        ("stage", finding_filter.stage, [stage.value for stage in Stage], "a stage"),
        ("collector", finding_filter.collector, collectors, "an enabled collector"),
        ("cause", finding_filter.cause, causes, f"a cause of {owner}"),
    ):
        if value and value not in valid:
            yield InvalidFilter(parameter, f"{_quote_value(value)} is not {description}.", valid)
    if not query.requests_ended and query.resolved.lower() not in ("", "false", "0"):
        yield InvalidFilter(
            "resolved", f"{_quote_value(query.resolved)} is not a value of resolved.", ("true", "false")
        )


def _was_seen(monitor: Monitor, diagnosis: Diagnosis, parameter: str, name: str) -> Task[bool]:
    """Returns whether any object or finding has `name` as its namespace or node, as `parameter` selects."""
    if parameter == "node" and name in (monitor.snapshot.get_latest(NODE_STATES) or ()):
        return True
    for kind in monitor.kinds:
        store = monitor.snapshot.get_store(kind)
        if parameter == "namespace" and store.has_namespace(name):
            return True
        if parameter == "node" and kind is NODES and store.get("", name):
            return True
        yield
    single_filter = FindingFilter(**{parameter: name})
    for finding in (*diagnosis.findings, *(ended_finding.finding for ended_finding in diagnosis.ended_findings)):
        if single_filter.matches(finding):
            return True
        yield
    return False


def _quote_value(value: str) -> str:
    return f'"{escape_unprintable(value, _MAX_QUOTED_LENGTH)}"'
