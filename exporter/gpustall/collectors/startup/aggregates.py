"""Builds one root cause for a registry that fails many workloads, and for one error on many nodes."""

import dataclasses
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gpustall.analysis.node_incidents import Incident, IncidentTracker, NodeFault, build_aggregate_problem
from gpustall.collectors.startup import causes
from gpustall.collectors.startup.attribution import MIN_REGISTRY_WORKLOADS, StuckPod
from gpustall.collectors.startup.errors import Attribution
from gpustall.collectors.startup.image_remedies import build_registry_steps
from gpustall.collectors.startup.links import DRIVER_FAILURE
from gpustall.core.cache import Cache
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook, Severity
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState

# The longest time between the failures of two nodes in one incident. A rollout updates a few nodes at a time.
_MAX_ROLLOUT_GAP_SECONDS = 6 * 3600.0
# Nodes fill their disks and fail to stop pods independently, unless they do so at the same time.
_MAX_GAP_SECONDS = 300.0
_INDEPENDENT_CAUSES = (causes.NODE_DISK_FULL, *causes.TERMINATING_CAUSES, causes.NODE_LOST)
_MAX_LISTED_NAMES = 3
# Quoted names, and words with a digit or a slash, differ between pods and nodes.
_IDENTIFIER = re.compile(r"[\d/\"]")
_ERROR_SUFFIX_WORDS = 6
_REGISTRY_STATES = {
    "dns": "has a host name that does not resolve",
    "tls": "fails the TLS handshake",
    "server": "answers with server errors",
    "stalled": "does not complete downloads",
    "network": "cannot be reached",
    "": "is rate-limiting pulls",
}


class AggregateCandidate(NamedTuple):
    """A problem, with the attributes that can make it part of an aggregate."""

    problem: Problem
    example: StuckPod
    # The registry that fails all of its pods, or an empty string.
    registry: str
    node_fault: NodeFault | None


def build_candidate(problem: Problem, group: Sequence[StuckPod]) -> AggregateCandidate:
    example = min(group, key=lambda stuck: stuck.pod.key)
    # A problem that depends on another pod, or on a node that is down, already has its cause.
    if problem.node and not problem.blames:
        max_gap = _MAX_GAP_SECONDS if problem.cause in _INDEPENDENT_CAUSES else _MAX_ROLLOUT_GAP_SECONDS
        node_fault = NodeFault(problem, _build_error_signature(example), problem.since, max_gap)
        return AggregateCandidate(problem, example, "", node_fault)
    has_one_registry = not problem.blames and all(stuck.registry == example.registry for stuck in group)
    return AggregateCandidate(problem, example, example.registry if has_one_registry else "", None)


def _build_error_signature(stuck: StuckPod) -> Hashable:
    """Returns a value that is equal for the same error on different nodes."""
    failure, error = stuck.failure, stuck.failure.error
    if error.cause in causes.SYMPTOM_CAUSES:
        return stuck.role, error.clause, failure.container.name if failure.container else ""
    # A volume's or a device's name differs between nodes. A driver's, a handler's or a path's does not.
    is_name_specific = "volume {name}" in error.clause or error.cause is causes.GPU_CDI_UNRESOLVABLE
    name = "" if is_name_specific else error.name
    if error.attribution in (Attribution.ALWAYS, Attribution.USUALLY) or not failure.evidence:
        return error.clause, name
    # The other rules match many unrelated errors, and a wrapped error has its root cause at the end.
    words = [word for word in failure.evidence[0].split() if not _IDENTIFIER.search(word)]
    return error.clause, name, tuple(words[-_ERROR_SUFFIX_WORDS:])


class AggregateBuilder:
    def __init__(self, cache: Cache[Hashable, Problem]) -> None:
        self._cache = cache
        self._incidents = IncidentTracker()

    def iter_problems(self, candidates: Sequence[AggregateCandidate]) -> Iterator[Problem]:
        """Yields the aggregates of `candidates`. Call it once in each round."""
        by_registry: defaultdict[tuple[str, str], list[AggregateCandidate]] = defaultdict(list)
        node_faults, examples = [], {}
        for candidate in candidates:
            if candidate.registry:
                by_registry[candidate.problem.cause.name, candidate.registry].append(candidate)
            elif candidate.node_fault:
                node_faults.append(candidate.node_fault)
                examples[candidate.problem.id] = candidate.example
        for key, members in by_registry.items():
            if len(members) >= MIN_REGISTRY_WORKLOADS:
                yield self._cache.get(key, members, functools.partial(_build_registry_problem, members))
        for incident in self._incidents.group_faults(node_faults):
            first = incident.faults[0].problem
            inputs = incident, examples[first.id]
            yield self._cache.get(first.id, inputs, functools.partial(_build_incident_problem, *inputs))


def _build_incident_problem(incident: Incident, example: StuckPod) -> Problem:
    problems = [fault.problem for fault in incident.faults]
    pods = format_count(sum(problem.count for problem in problems), "pod")
    owner = f" of the GPU {example.role}" if example.role and problems[0].cause in causes.SYMPTOM_CAUSES else ""
    summary = f"{len(problems):,} nodes have the same fault, which affects {pods}{owner}: {example.failure.clause}."
    is_driver_failure = all(DRIVER_FAILURE in problem.explains for problem in problems)
    return dataclasses.replace(
        build_aggregate_problem(incident, summary),
        explains=frozenset([*(problem.id for problem in problems), *([DRIVER_FAILURE] if is_driver_failure else [])]),
    )


def _format_workload_name(stuck: StuckPod) -> str:
    return f"{stuck.pod.namespace}/{stuck.workload.name or stuck.pod.name}"


def _build_registry_problem(members: Sequence[AggregateCandidate]) -> Problem:
    problems, registry = [member.problem for member in members], members[0].registry
    variant_counts = Counter(member.example.failure.error.variant for member in members)
    variant = max(sorted(variant_counts), key=variant_counts.__getitem__)
    examples = (member.example for member in members if member.example.failure.error.variant == variant)
    example = min(examples, key=lambda stuck: stuck.pod.key)
    nodes = sorted({node for problem in problems for node in problem.related_nodes})
    names = sorted(_format_workload_name(member.example) for member in members)
    pod_count = sum(problem.count for problem in problems)
    # The aggregate is confirmed once enough workloads are.
    states = sorted(problem.grace for problem in problems if isinstance(problem.grace, GraceState))
    is_stuck = sum(problem.outlook is Outlook.STUCK for problem in problems) >= MIN_REGISTRY_WORKLOADS
    return Problem(
        cause=problems[0].cause,
        severity=Severity.WARNING,
        outlook=Outlook.STUCK if is_stuck else Outlook.UNKNOWN,
        summary=f"Registry {registry} {_REGISTRY_STATES[variant]}, so {format_count(pod_count, 'pod')} of "
        f"{len(problems):,} workloads cannot start.",
        since=min((problem.since for problem in problems if problem.since), default=None),
        subject=registry,
        count=pod_count,
        objects=[f"Registry//{registry}"],
        evidence=[
            *example.failure.evidence[:1],
            f"Workloads: {format_list(names, _MAX_LISTED_NAMES)}.",
            f"Pulls fail on {format_count(len(nodes), 'node')}: {format_list(nodes, _MAX_LISTED_NAMES)}.",
        ],
        steps=build_registry_steps(example),
        grace=states[-MIN_REGISTRY_WORKLOADS],
        explains=frozenset(problem.id for problem in problems),
    )
