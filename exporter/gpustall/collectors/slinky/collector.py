"""Reports NodeSets, their workers' Slurm states, and long drains."""

import functools
from collections.abc import Iterator, Sequence
from copy import replace

from gpustall.analysis.capacity import find_gpu_deficit
from gpustall.analysis.node_health import list_health_conditions, list_health_taints
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.slinky import causes, drains, links, metrics, series
from gpustall.collectors.slinky.drains import Worker
from gpustall.collectors.slinky.problems import build_drain_problem
from gpustall.collectors.slinky.settings import SlinkySettings
from gpustall.core.cache import Cache
from gpustall.core.options import Settings
from gpustall.domain.findings import Cause
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.nodesets import (
    NODESETS,
    UNREPORTED,
    NodeSet,
    get_nodeset_key,
    get_slurm_node_name,
    get_worker_state,
)
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState


class SlinkyCollector(ProblemCollector):
    name = "slinky"
    stage = Stage.AUTOSCALER
    summary = "Slinky NodeSets, each worker's Slurm state on its Kubernetes node, and drains that last too long."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    kinds = (NODESETS, PODS, NODES)
    timed_by = (NODESETS, PODS)
    links = links.LINKS
    settings_groups = (SlinkySettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._max_drain = settings.get_group(SlinkySettings).max_drain
        self._workers: Cache[ObjectKey, Worker] = self.cache()
        self._cordoned_nodes: set[str] = set()
        # Creating the index now builds it incrementally during the first list, not in one long step.
        snapshot.get_store(PODS).grouped(get_nodeset_key)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        nodesets = {nodeset.key: nodeset for nodeset in self.snapshot.objects(NODESETS) or ()}
        for nodeset in nodesets.values():
            series.add_nodeset_series(report, nodeset)
        if (pods := self.snapshot.objects(PODS)) is None:
            return
        pods_by_nodeset, nodes = pods.grouped(get_nodeset_key), self.snapshot.objects(NODES)
        # A planned drain keeps its cause while the nodes cannot be read.
        if nodes is not None:
            self._cordoned_nodes = {name for _, name in nodes.grouped(_is_cordoned).get(True, ())}
        for key in sorted({*pods_by_nodeset, *(key for key in nodesets if pods.covers(key[0]))}):
            workers = [
                self._get_worker(pod, nodesets.get(key), pod.node in self._cordoned_nodes)
                for pod in pods_by_nodeset.get(key, {}).values()
            ]
            for worker in workers:
                series.add_worker_series(report, key, worker)
                yield None
            # Without the operator's pod conditions, a drain cannot be detected.
            if not workers or any(worker.slurm.state != UNREPORTED or worker.slurm.drain for worker in workers):
                for cause in self.causes:
                    report.set(metrics.LONG_DRAINS, 0, namespace=key[0], nodeset=key[1], cause=cause.name)
                yield from self._diagnose_long_drains(key, workers, now)

    def _get_worker(self, pod: Pod, nodeset: NodeSet | None, is_on_cordoned_node: bool) -> Worker:
        inputs = pod, nodeset, is_on_cordoned_node
        return self._workers.get(pod.key, inputs, functools.partial(_build_worker, *inputs))

    def _diagnose_long_drains(self, nodeset: ObjectKey, workers: Sequence[Worker], now: float) -> Iterator[Problem]:
        transition_seconds = min(drains.TRANSITION_SECONDS, self._max_drain)
        by_cause: dict[Cause, list[tuple[Worker, GraceState]]] = {}
        for worker in workers:
            if worker.slurm.drain and worker.pod.deleted is None:
                key = (worker.pod.key, worker.pod.uid) if worker.drain_start is None else None
                grace_state = self.timer.check(Grace(self._max_drain, worker.drain_start, key, can_clear=True))
                if grace_state is not GraceState.PENDING:
                    by_cause.setdefault(drains.classify_drain(worker, now, transition_seconds), []).append(
                        (worker, grace_state)
                    )
        for cause, drained_workers in by_cause.items():
            group, grace_states = zip(*drained_workers, strict=True)
            problem = build_drain_problem(nodeset, cause, group, limit=self._max_drain, grace_state=max(grace_states))
            yield replace(problem, blames=self._list_broken_node_references(problem.related_nodes))

    def _list_broken_node_references(self, names: frozenset[str]) -> frozenset[str]:
        """Returns the references of `names`, or none if a fault of one would hide a drain on a healthy other one."""
        nodes = self.snapshot.objects(NODES)
        is_explained = len(names) == 1 or (nodes is not None and all(_has_fault(nodes.get("", name)) for name in names))
        return frozenset(f"{NODES.kind}//{name}" for name in names if is_explained)


def _has_fault(node: Node | None) -> bool:
    return node is not None and bool(
        not node.ready or find_gpu_deficit(node) or list_health_conditions(node) or list_health_taints(node)
    )


def _is_cordoned(node: Node) -> bool | None:
    return node.is_cordoned or None


def _build_worker(pod: Pod, nodeset: NodeSet | None, is_on_cordoned_node: bool) -> Worker:
    return Worker(pod, get_slurm_node_name(pod, nodeset), get_worker_state(pod), is_on_cordoned_node)


COLLECTOR = SlinkyCollector
