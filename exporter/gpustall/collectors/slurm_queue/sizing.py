"""Compares a job's resource request with a partition's nodes."""

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpustall.collectors.slurm_queue.degraded import subtract_drained_resources
from gpustall.collectors.slurm_queue.features import (
    FEATURE_NAME,
    has_features,
    list_feature_alternatives,
    list_feature_counts,
)
from gpustall.collectors.slurm_queue.gpus import compute_request_share
from gpustall.collectors.slurm_queue.nodes import is_dynamic, is_usable
from gpustall.collectors.slurm_queue.notation import count_requested_gpus, expand_host_list, parse_gpus_by_type
from gpustall.collectors.slurm_queue.records import Partition, SlurmJob, SlurmNode

_STATED_NODES = re.compile(r"\bnode=([0-9]{1,9})")


class JobRequest(NamedTuple):
    """The resources that one job or array task requests. Memory is in MiB."""

    nodes: int
    # 0 where no limit is known.
    max_nodes: int
    cpus: int
    cpus_per_node: int
    memory: int
    memory_per_node: int
    # GPUs that can be spread over any nodes, and those that each node must have.
    spread_gpus: int
    gpus_per_node: int
    # The minimum number of GPUs that a node needs to run part of the job.
    min_gpus_per_node: int
    gpu_types: frozenset[str]
    features: str
    is_exclusive: bool

    def count_gpus(self, nodes: int) -> int:
        return max(self.spread_gpus, self.gpus_per_node * nodes)

    def limit_to_nodes(self, node_count: int, features: str) -> JobRequest:
        """Returns the part of the request that `node_count` nodes with `features` must each satisfy."""
        return self._replace(nodes=node_count, features=features, cpus=0, memory=0, spread_gpus=0)


def build_request(job: SlurmJob) -> JobRequest:
    stated = _STATED_NODES.search(job.tres_req_str)
    # Slurm also reports a maximum of 1 for some jobs that set none.
    tasks, max_nodes = job.tasks.value or 1, job.max_nodes.value if job.max_nodes.value > 1 else 0
    per_task = count_requested_gpus(job.tres_per_task)
    per_socket = count_requested_gpus(job.tres_per_socket) * (job.sockets_per_node.value or 1)
    per_node = max(count_requested_gpus(job.tres_per_node), per_socket)
    shared_by_tasks = math.ceil(tasks / job.tasks_per_tres.value) if job.tasks_per_tres.value else 0
    spread = max(
        count_requested_gpus(job.tres_per_job),
        per_task * tasks,
        shared_by_tasks,
        count_requested_gpus(job.tres_req_str),
    )
    estimate = job.node_count.value
    tres_fields = (job.tres_per_job, job.tres_per_node, job.tres_per_socket, job.tres_per_task)
    return JobRequest(
        # With a range of nodes, node_count is the upper end. Otherwise it is Slurm's estimate of the need.
        nodes=max(1, int(stated[1]) if stated else 0, 0 if stated and estimate == max_nodes else estimate),
        max_nodes=max_nodes,
        cpus=job.cpus.value,
        cpus_per_node=job.minimum_cpus_per_node.value,
        memory=job.memory_per_cpu.value * job.cpus.value,
        memory_per_node=job.memory_per_node.value,
        spread_gpus=spread,
        gpus_per_node=per_node,
        min_gpus_per_node=max(per_node, per_task, min(spread, 1)),
        gpu_types=frozenset(kind for text in tres_fields for kind in parse_gpus_by_type(text) if kind),
        features=job.features,
        # --mem=0 requests all of a node's memory.
        is_exclusive="none" in job.shared or (job.memory_per_node.set and not job.memory_per_node.number),
    )


class _NodeType(NamedTuple):
    cpus: int
    memory: int
    gres: str
    features: tuple[str, ...]

    def count_matching_gpus(self, request: JobRequest) -> int:
        offered = parse_gpus_by_type(self.gres)
        return sum(offered.get(kind, 0) for kind in request.gpu_types or offered)

    def describe_missing_resource(self, request: JobRequest) -> str:
        """Describes the first resource in `request` that this node type lacks, or returns ""."""
        if self.count_matching_gpus(request) < request.min_gpus_per_node:
            kind = " or ".join(sorted(request.gpu_types))
            return f"{request.min_gpus_per_node} or more {kind + ' ' if kind else ''}GPUs"
        if 0 < self.cpus < request.cpus_per_node:
            return f"{request.cpus_per_node} CPUs"
        if 0 < self.memory < request.memory_per_node:
            return f"{request.memory_per_node:,} MiB of memory"
        return "" if has_features(self.features, request.features) else f"the features {request.features}"


class Fit(NamedTuple):
    """The result of comparing a request with one partition."""

    # Node counts: required by the request, suitable for it, and both suitable and in service.
    needed: int
    suitable: int
    usable: int
    # The fractional node count that the job occupies if other jobs share its nodes. 0 if the node size is unknown.
    share: float = 0
    # A description of the resource that no node of the partition has.
    missing_resource: str = ""


class _NodeGroup:
    """Nodes with equal GRES and CPUs. Their memory often differs by a few MiB, so they are sorted by it."""

    def __init__(self, nodes: Iterable[SlurmNode]) -> None:
        self.nodes = sorted(nodes, key=_get_memory_bound)
        self._memory_bounds = list(map(_get_memory_bound, self.nodes))
        self.largest_type = _get_node_type(self.nodes[-1])

    def count_suitable_nodes(self, request: JobRequest) -> int:
        """Returns how many nodes suit `request`. They are the last ones in `nodes`."""
        if self.largest_type.describe_missing_resource(request):
            return 0
        return len(self.nodes) - bisect.bisect_left(self._memory_bounds, request.memory_per_node)


def _get_node_type(node: SlurmNode) -> _NodeType:
    return _NodeType(node.cpus, node.real_memory, node.gres, node.features)


def _get_memory_bound(node: SlurmNode) -> float:
    return node.real_memory or math.inf


class _NodeIndex:
    """Finds the nodes that suit a request, at a cost that does not depend on the number of nodes."""

    def __init__(self, nodes: Iterable[SlurmNode]) -> None:
        self._nodes = list(nodes)
        self._nodes_by_feature: dict[str, list[SlurmNode]] = defaultdict(list)
        for node in self._nodes:
            for feature in node.features:
                self._nodes_by_feature[feature].append(node)
        self._groups_by_expression: dict[str, list[_NodeGroup]] = {}

    def get_groups(self, expression: str) -> list[_NodeGroup]:
        """Returns the groups of the nodes whose features satisfy `expression`."""
        if expression not in self._groups_by_expression:
            members = defaultdict(list)
            for node in self._list_nodes_with_features(expression):
                members[node.cpus, tuple(parse_gpus_by_type(node.gres).items())].append(node)
            self._groups_by_expression[expression] = list(map(_NodeGroup, members.values()))
        return self._groups_by_expression[expression]

    def _list_nodes_with_features(self, expression: str) -> list[SlurmNode]:
        if has_features((), expression):
            return self._nodes
        names = FEATURE_NAME.findall(expression)
        candidates = {node.name: node for name in names for node in self._nodes_by_feature.get(name, ())}
        return [node for node in candidates.values() if has_features(node.features, expression)]

    def count_by_group(self, request: JobRequest) -> dict[_NodeGroup, int]:
        groups = self.get_groups(request.features)
        return {group: count for group in groups if (count := group.count_suitable_nodes(request))}


@dataclass(eq=False)
class Pool:
    """A partition with its nodes. Either is None where it was not read."""

    name: str
    partition: Partition | None
    nodes: list[SlurmNode] | None
    _fits: dict[JobRequest, Fit] = field(default_factory=dict)

    def __post_init__(self) -> None:
        nodes = self.nodes or ()
        self._configured = _NodeIndex(nodes)
        self._in_service = _NodeIndex(subtract_drained_resources(node) for node in nodes if is_usable(node))
        self._gres_values = frozenset(node.gres for node in nodes)
        self._nodes_by_name = {node.name: node for node in nodes}
        self._subsets: dict[str, Pool] = {}

    @property
    def size(self) -> int:
        return self.partition.nodes.total if self.partition else len(self.nodes or ())

    @property
    def can_grow(self) -> bool:
        """Whether nodes are added dynamically, as Slinky's workers are."""
        return not self.size or any(map(is_dynamic, self.nodes or ()))

    def list_suitable_nodes(self, requests: Iterable[JobRequest]) -> list[SlurmNode]:
        counts: dict[_NodeGroup, int] = {}
        for request in set(requests):
            for group, count in self._configured.count_by_group(request).items():
                counts[group] = max(count, counts.get(group, 0))
        return list({node.name: node for group, count in counts.items() for node in group.nodes[-count:]}.values())

    def get_fit(self, request: JobRequest) -> Fit:
        if request not in self._fits:
            self._fits[request] = self._compute_fit(request)
        return self._fits[request]

    def get_subset_fit(self, host_list: str, request: JobRequest) -> Fit:
        """Returns the fit of `request` on the pool's nodes in `host_list`."""
        if not host_list:
            return Fit(request.nodes, 0, 0)
        if host_list not in self._subsets:
            nodes = filter(None, map(self._nodes_by_name.get, dict.fromkeys(expand_host_list(host_list))))
            self._subsets[host_list] = Pool(self.name, None, list(nodes))
        # A subset need not supply the job's totals.
        return self._subsets[host_list].get_fit(request.limit_to_nodes(1, request.features))

    def count_physical_gpus(self, request: JobRequest) -> float:
        share = compute_request_share(request.gpu_types, self._gres_values)
        return request.count_gpus(self.get_fit(request).needed) * share

    def _compute_fit(self, request: JobRequest) -> Fit:
        if alternatives := list_feature_alternatives(request.features):
            fits = (self.get_fit(request._replace(features=features)) for features in alternatives)
            return max(fits, key=lambda fit: (fit.usable >= fit.needed, fit.suitable >= fit.needed, fit.suitable))
        fit = self._compute_node_fit(request)
        for term, count in list_feature_counts(request.features):
            part = self._compute_node_fit(request.limit_to_nodes(count, term))
            fit = fit._replace(
                suitable=min(fit.suitable, fit.needed - 1) if part.suitable < count else fit.suitable,
                usable=min(fit.usable, fit.needed - 1) if part.usable < count else fit.usable,
                missing_resource=fit.missing_resource or part.missing_resource,
            )
        return fit

    def _compute_node_fit(self, request: JobRequest) -> Fit:
        suitable_counts = self._configured.count_by_group(request)
        # FUTURE nodes count in the size and are not listed, so they could have anything.
        unlisted = max(0, self.size - len(self.nodes or ()))
        if not suitable_counts:
            largest = max(
                (group.largest_type for group in self._configured.get_groups("")),
                key=lambda node_type: (node_type.count_matching_gpus(request), node_type),
                default=None,
            )
            missing_resource = largest.describe_missing_resource(request) if largest and not unlisted else ""
            return Fit(request.nodes, unlisted, 0, missing_resource=missing_resource)
        needed, share = min(_compute_node_demand(group.largest_type, request) for group in suitable_counts)
        usable_counts = self._in_service.count_by_group(request)
        suitable, usable = unlisted + sum(suitable_counts.values()), sum(usable_counts.values())
        # `needed` assumes nodes of the largest type.
        if not unlisted and request.spread_gpus > _count_total_gpus(suitable_counts, request):
            needed = max(needed, suitable + 1)
        if request.spread_gpus > _count_total_gpus(usable_counts, request):
            usable = min(usable, needed - 1)
        return Fit(needed, suitable, usable, share)


def _count_total_gpus(counts: Mapping[_NodeGroup, int], request: JobRequest) -> int:
    return sum(count * group.largest_type.count_matching_gpus(request) for group, count in counts.items())


def _compute_node_demand(node_type: _NodeType, request: JobRequest) -> tuple[int, float]:
    gpus = request.gpus_per_node or node_type.count_matching_gpus(request)
    totals = ((request.spread_gpus, gpus), (request.cpus, node_type.cpus), (request.memory, node_type.memory))
    needed = max(request.nodes, *(math.ceil(requested / offered) if offered else 0 for requested, offered in totals))
    per_node = (
        (request.count_gpus(needed) / needed, node_type.count_matching_gpus(request)),
        (max(request.cpus / needed, request.cpus_per_node), node_type.cpus),
        (max(request.memory / needed, request.memory_per_node), node_type.memory),
    )
    jobs_per_node = min(
        (offered // math.ceil(requested) for requested, offered in per_node if requested and offered), default=1
    )
    return needed, needed / (1 if request.is_exclusive else max(1, jobs_per_node))
