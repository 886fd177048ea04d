"""Declarations that one finding causes another. A link requires common objects, not only coincident timing."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gpustall.domain.findings import Finding, Severity

type KeyFunction = Callable[[Finding], Iterable[Hashable]]
# In the `blames` of a finding about a scaler that serves a Slurm partition.
SLURM_METRICS = "Slurm metrics"


class FindingMatcher(NamedTuple):
    """Selects the findings of `collector`, optionally filtered by `causes` and by the predicate `where`."""

    collector: str
    causes: tuple[str, ...] = ()
    where: Callable[[Finding], bool] | None = None

    def matches(self, finding: Finding) -> bool:
        return (not self.causes or finding.cause.name in self.causes) and (not self.where or self.where(finding))


class Join(NamedTuple):
    """Links two findings if their keys intersect."""

    get_effect_keys: KeyFunction
    get_cause_keys: KeyFunction


@dataclass(frozen=True)
class Link:
    """A causal rule that either side's collector may declare.

    Among several causes, the highest `priority` wins, then the most severe.
    """

    effect: FindingMatcher
    cause: FindingMatcher
    join: Join
    priority: int = 0


def needs_action(finding: Finding) -> bool:
    return finding.severity is not Severity.INFO


def list_pod_references(finding: Finding) -> list[str]:
    return [reference for reference in finding.objects if reference.startswith("Pod/")]


def _list_workload_keys(finding: Finding) -> Iterable[Hashable]:
    """Returns the finding's workloads, and its pod references to cover pods that have no owner."""
    return [*finding.workloads, *list_pod_references(finding)]


def _list_node_workload_keys(finding: Finding) -> Iterable[Hashable]:
    # Bare pods are related under their namespace and no name.
    workloads = finding.workloads or {(finding.namespace, "")}
    return [(node, workload) for node in finding.nodes for workload in (*workloads, *finding.related_workloads)]


def _list_covered_references(finding: Finding) -> Iterable[Hashable]:
    return [*finding.objects, *finding.explains, *([f"Node//{finding.node}"] if finding.node else [])]


SAME_WORKLOAD = Join(_list_workload_keys, _list_workload_keys)
SAME_WORKLOAD_AND_NODE = Join(_list_node_workload_keys, _list_node_workload_keys)
SAME_NODE = Join(lambda finding: finding.nodes, lambda finding: finding.nodes)
SAME_OBJECT = Join(lambda finding: finding.objects, lambda finding: finding.objects)
# The effect `blames` one of the cause's objects, its node, or something that it `explains`.
BLAMED = Join(lambda finding: finding.blames, _list_covered_references)
ANYWHERE = Join(lambda finding: [None], lambda finding: [None])
