"""The problems that collectors yield, and the builder that converts them to findings."""

import dataclasses
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from gpustall.core.cooperative import Task
from gpustall.core.metrics import Sample, Samples
from gpustall.core.redaction import redact_credentials
from gpustall.core.sources import Source
from gpustall.domain.findings import LOCATION_LABELS, NO_LOCATION, Finding, FindingFields, Step
from gpustall.domain.process_errors import SAVED_PREFIX
from gpustall.domain.substitutes import SubstituteTracker
from gpustall.domain.timer import Grace, GraceState, Timer

_COMMON_FIELDS = [field.name for field in dataclasses.fields(FindingFields) if field.init]
_MERGED_SEQUENCE_FIELDS = ("objects", "evidence", "workload_text", "steps")
_MERGED_SET_FIELDS = ("related_workloads", "related_nodes", "blames", "explains")


@dataclass(frozen=True, kw_only=True, slots=True)
class Problem(FindingFields):
    """A cause detected on specific objects. Problems with the same `id` are merged into one finding."""

    # If None, the problem is confirmed at once. A Grace with no `began` and no `key` is keyed by the problem's id.
    # A collector that has called `Timer.check` itself passes the result.
    grace: Grace | GraceState | None = None
    # Added to the report only once the problem is confirmed, so that no alert starts during the grace period.
    series: Sequence[Sample] = ()


@dataclass(slots=True)
class _ProblemGroup:
    problems: list[Problem]
    states: list[GraceState]
    finding: Finding | None = None


class FindingBuilder:
    """Builds one collector's findings. A Problem equal to the previous round's reuses the same Finding object."""

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._groups: dict[str, _ProblemGroup] = {}
        self._previous_down_prefixes: Collection[str] = ()
        self._findings: dict[str, Finding] = {}
        self.substitutes = SubstituteTracker()
        # The groups of the findings that ended when a source expired, by id.
        self._original_groups: dict[str, _ProblemGroup] = {}

    def build(
        self,
        problems: Iterable[Problem | None],
        samples: Samples,
        down_prefixes: Collection[str],
        expired_sources: frozenset[Source],
    ) -> Task[list[Finding]]:
        """Returns the findings for `problems`, and adds their series to `samples`.

        `down_prefixes` holds the reference prefixes, such as `Pod/`, of the objects whose source is down. Findings
        about those objects are frozen for the outage: none starts and none ends. `expired_sources` are the
        collector's sources whose data is no longer reported.
        """
        frozen_prefixes = tuple(prefix for prefix in down_prefixes if prefix in self._previous_down_prefixes)
        current: dict[str, _ProblemGroup] = {}
        for problem in problems:
            if problem is not None and (grace_state := self._check_grace(problem)) is not GraceState.PENDING:
                group = current.get(problem.id) or current.setdefault(problem.id, _ProblemGroup([], []))
                group.problems.append(problem)
                group.states.append(grace_state)
            yield
        if frozen_prefixes:
            current = {id: group for id, group in current.items() if not _has_object_prefix(group, frozen_prefixes)}
            current |= {id: group for id, group in self._groups.items() if _has_object_prefix(group, frozen_prefixes)}

        findings = []
        for id, group in current.items():
            first_seen = self._timer.track_first_seen(id)
            previous = self._groups.get(id) or self._original_groups.get(id)
            if previous and GraceState.ELAPSED in previous.states and GraceState.ELAPSED not in group.states:
                # A confirmed finding stays confirmed when its objects are replaced by newer ones with the same fault.
                group.states = [GraceState.ELAPSED] * len(group.states)
            if previous and previous.problems == group.problems and previous.states == group.states:
                group.finding = previous.finding
            group.finding = group.finding or _merge_problems(group, first_seen, self._timer.is_continuous)
            findings.append(group.finding)
            yield

        findings = self.substitutes.replace_substitutes(findings, self._findings, expired_sources)
        self._original_groups = {
            id: self._original_groups.get(id) or self._groups[id] for id in self.substitutes.original_ids
        }
        self._groups, self._previous_down_prefixes = current, down_prefixes
        self._findings = {finding.id: finding for finding in findings}
        for id in self._findings:
            group = current.get(self.substitutes.renamed_ids.get(id, id)) or self._original_groups[id]
            for problem, state in zip(group.problems, group.states, strict=True):
                if state is not GraceState.SUSPECTED:
                    samples.add_all(problem.series)
            yield
        return findings

    def _check_grace(self, problem: Problem) -> GraceState:
        if not isinstance(grace := problem.grace, Grace):
            return grace or GraceState.ELAPSED
        return self._timer.check(grace._replace(key=problem.id) if grace.began is None and grace.key is None else grace)


def build_finding(problem: Problem, *, is_continuous: bool) -> Finding:
    """Returns the finding of a `problem` that is not part of a diagnosis. Only a single run keeps workload text."""
    return _merge_problems(_ProblemGroup([problem], [GraceState.ELAPSED]), None, is_continuous)


def _has_object_prefix(group: _ProblemGroup, prefixes: tuple[str, ...]) -> bool:
    return any(problem.objects and problem.objects[0].startswith(prefixes) for problem in group.problems)


def _merge_problems(group: _ProblemGroup, first_seen: float | None, is_continuous: bool) -> Finding:
    """Returns one finding. The most severe problem supplies the text; the others add counts, objects and evidence.

    Every finding is built here, so this is where its text is redacted and a continuous run drops `workload_text`.
    """
    problems = sorted(group.problems, key=lambda problem: problem.severity.get_rank())
    fields = {name: getattr(problems[0], name) for name in _COMMON_FIELDS}
    if len(problems) > 1:
        fields["count"] = sum(problem.count for problem in problems)
        for name in _MERGED_SEQUENCE_FIELDS:
            fields[name] = list(dict.fromkeys(item for problem in problems for item in getattr(problem, name)))
        for name in _MERGED_SET_FIELDS:
            fields[name] = frozenset().union(*(getattr(problem, name) for problem in problems))
        for name in ("idle_pods", "waiting_pods"):
            fields[name] = [pod for problem in problems for pod in getattr(problem, name)]
        for name in ("unavailable_gpus", "requested_gpus"):
            fields[name] = {key: gpus for problem in problems for key, gpus in getattr(problem, name).items()}
        inactive_gpus: Counter[str] = Counter()
        for problem in problems:
            inactive_gpus.update(problem.inactive_gpus)
        fields["inactive_gpus"] = frozendict(inactive_gpus)
    fields["summary"] = redact_credentials(fields["summary"])
    fields["evidence"] = _map_items(redact_credentials, fields["evidence"])
    quoted_lines = () if is_continuous else [line for line in fields["workload_text"] if SAVED_PREFIX not in line]
    fields["workload_text"] = _map_items(redact_credentials, quoted_lines)
    fields["steps"] = _map_items(_redact_step, _drop_repeated_commands(fields["steps"]))
    fields["since"] = min((problem.since for problem in problems if problem.since is not None), default=first_seen)
    fields["suspected"] = all(
        problem.suspected or state is not GraceState.ELAPSED
        for problem, state in zip(group.problems, group.states, strict=True)
    )
    is_confirmed = max(group.states) is not GraceState.SUSPECTED
    return Finding(**fields, is_confirmed=is_confirmed, location=_build_location(problems))


def _map_items[Item](function: Callable[[Item], Item], items: Sequence[Item]) -> Sequence[Item]:
    """Returns `function` of each of `items`. If none changes, the finding shares `items` with its problem."""
    results = list(map(function, items))
    return items if all(map(operator.is_, results, items, strict=True)) else results


def _drop_repeated_commands(steps: Sequence[Step]) -> Sequence[Step]:
    """Returns `steps` with each command only in the first step that has it."""
    commands: set[str] = set()

    def drop_if_repeated(step: Step) -> Step:
        is_repeated = step.command and step.command in commands
        commands.add(step.command)
        return Step(step.text) if is_repeated else step

    return _map_items(drop_if_repeated, steps)


def _redact_step(step: Step) -> Step:
    text, command = redact_credentials(step.text), redact_credentials(step.command)
    if any(command.count(quote) != step.command.count(quote) for quote in "'\""):
        # Without that quote, the shell would interpret the text that follows it.
        command = ""
    return step if (text, command) == (step.text, step.command) else Step(text, command)


def _build_location(problems: Sequence[Problem]) -> tuple[str, ...]:
    """Returns the value of each of LOCATION_LABELS in the series of `problems`, or "" unless it has exactly one."""
    values: dict[str, str] = {}
    for metric, key, _ in (sample for problem in problems for sample in problem.series):
        for label, value in zip(metric.labels, key, strict=True):
            if label in LOCATION_LABELS and values.setdefault(label, value) != value:
                values[label] = ""
    return tuple([values.get(label, "") for label in LOCATION_LABELS]) if values else NO_LOCATION
