"""Which Slurm partitions a scaler serves."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator

from gpustall.collectors.keda.promql import parse_query
from gpustall.collectors.keda.scalers import Scaler
from gpustall.domain.nodesets import NODESETS, NodeSet
from gpustall.domain.slurm_names import LabelMatcher, is_slurm_series
from gpustall.domain.store import Store

MAX_PARTITIONS = 64
# Regular expressions come from users, so none is executed. Only literal names and wildcards are expanded.
_LITERAL_NAME = re.compile(r"[\w-]+")
_WILDCARDS = re.compile(r"(?:[\w-]|\.[*+]?)+")


def scales_nodeset(scaler: Scaler) -> bool:
    target = scaler.target
    return target is not None and (target.group, target.kind.lower()) == (NODESETS.group, NODESETS.kind.lower())


def list_served_partitions(
    scaler: Scaler, nodesets: Store[NodeSet] | None, known_partitions: tuple[str, ...]
) -> tuple[str, ...]:
    """Returns the partitions whose metrics the triggers of `scaler` read, or else those of its NodeSet."""
    queries = (trigger.query.text for trigger in scaler.triggers if trigger.query)
    queried_partitions = {partition for query in queries for partition in _extract_partitions(query, known_partitions)}
    nodeset = nodesets.get(scaler.namespace, scaler.workload.name) if nodesets and scales_nodeset(scaler) else None
    return tuple(sorted(queried_partitions or (nodeset.partitions if nodeset else ())))[:MAX_PARTITIONS]


@functools.lru_cache(maxsize=4096)
def _extract_partitions(query: str, known_partitions: tuple[str, ...]) -> frozenset[str]:
    return frozenset(
        partition
        for selector in parse_query(query).selectors
        if is_slurm_series(selector.name)
        for partition in _select_partitions(
            [matcher for matcher in selector.matchers if matcher.label == "partition"], known_partitions
        )
    )


def _select_partitions(matchers: list[LabelMatcher], known_partitions: tuple[str, ...]) -> set[str]:
    included_sets = [
        set(_iter_matching_partitions(matcher, known_partitions))
        for matcher in matchers
        if matcher.operator in ("=", "=~")
    ]
    excluded = {
        name
        for matcher in matchers
        if matcher.operator in ("!=", "!~")
        for name in _iter_matching_partitions(matcher, known_partitions)
    }
    return set.intersection(*included_sets) - excluded - {""} if included_sets else set()


def _iter_matching_partitions(matcher: LabelMatcher, known_partitions: tuple[str, ...]) -> Iterator[str]:
    if not matcher.operator.endswith("~"):
        yield matcher.value
        return
    pattern = matcher.value.removeprefix("^").removesuffix("$")
    if group := re.fullmatch(r"\((?:\?:)?([^()]*)\)", pattern):
        pattern = group[1]
    if "(" in pattern or "[" in pattern:
        return
    for alternative in pattern.split("|")[:MAX_PARTITIONS]:
        if _LITERAL_NAME.fullmatch(alternative):
            yield alternative
        elif _WILDCARDS.fullmatch(alternative):
            glob = alternative.replace(".*", "*").replace(".+", "?*").replace(".", "?")
            yield from (name for name in known_partitions if fnmatch.fnmatchcase(name, glob))


def compute_node_limits(scaler_partitions: Iterable[tuple[Scaler, tuple[str, ...]]]) -> dict[str, int]:
    """Returns, for each partition, the sum of maxReplicaCount over the NodeSet scalers that serve it."""
    limits: dict[str, int] = {}
    for scaler, partitions in scaler_partitions:
        for partition in partitions if scales_nodeset(scaler) else ():
            limits[partition] = limits.get(partition, 0) + scaler.max_replicas
    return limits
