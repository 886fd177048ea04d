"""Groups one fault on many nodes into an incident, whose aggregate finding is the cause of the nodes' findings."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpustall.core.clock import format_rfc3339
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Finding, Step
from gpustall.domain.links import FindingMatcher, Join, Link
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState

MIN_INCIDENT_NODES = 3
_MAX_NAMED_NODES = 10


class NodeFault(NamedTuple):
    """One node's problem, as a candidate for an incident."""

    problem: Problem
    # Faults are grouped only if their cause and their signature are equal.
    signature: Hashable
    # Faults whose start time is None are grouped only with one another.
    start_time: float | None
    # The longest time between the starts of two consecutive faults of one incident, in seconds.
    max_gap: float


class Incident(NamedTuple):
    # Distinguishes concurrent incidents that have the same cause. The first one's is empty.
    subject: str
    # Sorted by node name.
    faults: Sequence[NodeFault]


class IncidentTracker:
    """Keeps an incident's subject, and so its finding's id, while nodes join it and recover."""

    def __init__(self) -> None:
        # By cause name and node, as of the previous round.
        self._subjects: dict[tuple[str, str], str] = {}

    def group_faults(self, faults: Iterable[NodeFault]) -> list[Incident]:
        """Returns the incidents among `faults`. Call it once in each round, with every current fault."""
        previous = self._subjects
        used_subjects = {(cause, subject) for (cause, _), subject in previous.items()}
        members: dict[tuple[str, str], list[NodeFault]] = {}
        for cluster in sorted(_iter_clusters(faults), key=lambda cluster: _get_sort_key(cluster[0])):
            cause = cluster[0].problem.cause.name
            inherited = [previous[key] for key in map(_get_key, cluster) if key in previous]
            if inherited:
                ((subject, _),) = Counter(inherited).most_common(1)
            elif len(cluster) >= MIN_INCIDENT_NODES:
                subject = ""
                while (cause, subject) in used_subjects:
                    subject += f"/{cluster[0].problem.node}"
                used_subjects.add((cause, subject))
            else:
                continue
            for fault in cluster:
                members.setdefault((cause, previous.get(_get_key(fault), subject)), []).append(fault)
        incidents = [
            Incident(subject, sorted(incident_faults, key=_get_key))
            for (_, subject), incident_faults in members.items()
            if len(incident_faults) >= MIN_INCIDENT_NODES
        ]
        self._subjects = {_get_key(fault): incident.subject for incident in incidents for fault in incident.faults}
        return incidents


def _get_key(fault: NodeFault) -> tuple[str, str]:
    return fault.problem.cause.name, fault.problem.node


def _get_sort_key(fault: NodeFault) -> tuple[float, str]:
    return fault.start_time or 0.0, fault.problem.node


def _iter_clusters(faults: Iterable[NodeFault]) -> Iterator[list[NodeFault]]:
    """Yields the runs of equivalent `faults` in which no two consecutive start times are more than `max_gap` apart."""
    groups: dict[Hashable, list[NodeFault]] = {}
    for fault in faults:
        groups.setdefault((fault.problem.cause.name, fault.signature, fault.start_time is None), []).append(fault)
    for group in groups.values():
        cluster: list[NodeFault] = []
        for fault in sorted(group, key=_get_sort_key):
            if cluster and (fault.start_time or 0.0) - (cluster[-1].start_time or 0.0) > fault.max_gap:
                yield cluster
                cluster = []
            cluster.append(fault)
        yield cluster


def build_aggregate_problem(incident: Incident, summary: str, *, blames: frozenset[str] = frozenset()) -> Problem:
    """Returns the aggregate of `incident`. It has no GPUs of its own: the engine attributes those of its effects."""
    problems = [fault.problem for fault in incident.faults]
    names = [problem.node for problem in problems]
    example = min(problems, key=lambda problem: problem.severity.get_rank())
    states = [problem.grace if isinstance(problem.grace, GraceState) else GraceState.ELAPSED for problem in problems]
    outlooks = Counter(problem.effective_outlook for problem in problems)
    start_times = [problem.since for problem in problems if problem.since is not None]
    period = sorted({format_rfc3339(min(start_times)), format_rfc3339(max(start_times))}) if start_times else []
    return Problem(
        cause=example.cause,
        severity=example.severity,
        outlook=outlooks.most_common(1)[0][0],
        summary=summary,
        since=min(start_times, default=None),
        subject=incident.subject,
        count=len(problems),
        objects=[f"Node//{name}" for name in names],
        related_nodes=frozenset(names),
        evidence=[
            f"Nodes: {format_list(names, _MAX_NAMED_NODES)}.",
            *([f"Start times: {' to '.join(period)}."] if period else []),
            *(f"On {example.node}: {line}" for line in example.evidence),
        ],
        workload_text=[f"On {example.node}: {line}" for line in example.workload_text],
        steps=[
            Step(
                f"Look for a change or a dependency that the nodes share. The next steps examine {example.node}.",
                command("kubectl get nodes {} --output=wide", names[:_MAX_NAMED_NODES]),
            ),
            *example.steps,
        ],
        blames=blames,
        # The aggregate is confirmed once enough nodes are.
        grace=sorted(states)[-MIN_INCIDENT_NODES],
    )


def is_single_node(finding: Finding) -> bool:
    return bool(finding.node)


def _list_cause_node_keys(finding: Finding) -> Iterable[Hashable]:
    return [(finding.cause.name, node) for node in finding.nodes]


def build_incident_link(collector: str, *, priority: int) -> Link:
    """Returns the link from the findings of `collector` on single nodes to their aggregate."""
    return Link(
        FindingMatcher(collector, where=is_single_node),
        FindingMatcher(collector, where=lambda finding: not finding.node),
        Join(_list_cause_node_keys, _list_cause_node_keys),
        priority,
    )
