"""Reports the pods that kubelets reject or never acknowledge."""

import functools
from collections.abc import Iterator
from itertools import chain

from gpustall.analysis.node_incidents import IncidentTracker
from gpustall.analysis.node_repair import NodeRepair, get_daemon_node
from gpustall.collectors.admission import causes, links, metrics
from gpustall.collectors.admission.history import RETENTION_SECONDS, NodeCause, RejectionHistory
from gpustall.collectors.admission.incidents import build_incident_problem, find_node_fault
from gpustall.collectors.admission.problems import build_rejection_problem, build_stuck_node_problem
from gpustall.collectors.admission.rejected_pods import RejectedPodCounts, RejectionSummary, get_node_cause
from gpustall.collectors.admission.series import build_node_series, build_rejection_series, merge_samples
from gpustall.collectors.admission.settings import AdmissionSettings
from gpustall.collectors.admission.state import NodeRejections, RejectionActivity, RejectionState, classify_rejections
from gpustall.collectors.admission.stuck_nodes import get_unacknowledged_pod_node, iter_stuck_nodes
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.metrics import MetricsSettings, Sample, Samples
from gpustall.core.options import Settings
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.store import Store
from gpustall.domain.workloads import OWNER_KINDS, WorkloadResolver

# An owner can be listed after its pods. A periodic lookup costs far less than tracking every change to owners.
_OWNER_LOOKUP_INTERVAL_SECONDS = 120


class AdmissionCollector(ProblemCollector):
    name = "admission"
    stage = Stage.ADMISSION
    summary = "Pods that a kubelet rejects or never picks up, by node and cause."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    kinds = (PODS, NODES, *OWNER_KINDS)
    timed_by = (PODS, NODES)
    settings_groups = (AdmissionSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._admission_settings = settings.get_group(AdmissionSettings)
        self._rejections = self.create_counter(metrics.REJECTIONS, RETENTION_SECONDS)
        self._history = RejectionHistory(snapshot, self._rejections, self._admission_settings.window)
        self._incidents = IncidentTracker()
        # Creating the indexes here fills them incrementally during the initial list, not in one blocking pass.
        for key_function in (get_node_cause, get_daemon_node, get_unacknowledged_pod_node):
            snapshot.get_store(PODS).grouped(key_function)
        self._counts: Cache[NodeCause, RejectedPodCounts] = self.cache()
        self._summaries: Cache[NodeCause, RejectionSummary] = self.cache()
        self._results: Cache[NodeCause, tuple[Samples, Problem | None]] = self.cache()
        self._node_series: Cache[str, tuple[Sample, ...]] = self.cache()
        self._all_node_series: Cache[None, Samples] = self.cache()

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        pods, nodes = self.snapshot.objects(PODS), self.snapshot.objects(NODES)
        pods_by_key = self.snapshot.get_store(PODS).grouped(get_node_cause)
        offset = self._history.clock.get_wall_offset()
        self._history.evict_windows(pods_by_key, self.settings.get_group(MetricsSettings).max_series, now - offset)
        if pods is not None:
            report.add_counter(self._rejections)
            stuck_problems = () if nodes is None else self._diagnose_stuck_nodes(report, pods, nodes)
            faults = []
            for problem in chain(self._diagnose_rejections(report, pods, nodes, now, offset), stuck_problems):
                if problem and (fault := find_node_fault(problem, nodes.get("", problem.node) if nodes else None)):
                    faults.append(fault)
                yield problem
            yield from map(build_incident_problem, self._incidents.group_faults(faults))
        if nodes is not None:
            report.merge((yield from self._collect_node_series(nodes)))

    def _collect_node_series(self, nodes: Store[Node]) -> Task[Samples]:
        nodes_with_rejections = {name for name, _ in self._history.windows}
        inputs = {node.name: (node, node.name in nodes_with_rejections) for node in nodes}
        series_by_node = yield from self._node_series.refresh(
            inputs, lambda name: build_node_series(*inputs[name]), inputs=inputs.get
        )
        return self._all_node_series.get(
            None, self._node_series.revision, lambda: merge_samples(series_by_node.values())
        )

    def _diagnose_rejections(
        self, report: Report, pods: Store[Pod], nodes: Store[Node] | None, now: float, offset: int
    ) -> Iterator[Problem | None]:
        """Yields the problem of each node and cause. `offset` converts the history's times to wall-clock time."""
        workloads = WorkloadResolver(self.snapshot)
        source_usability = [source.is_usable for source in self.list_sources()]
        unreadable_namespaces = {namespace for namespace, source in pods.sources.items() if not source.is_usable}
        rejecting_nodes = set()
        for key, window in self._history.windows.items():
            if (
                unreadable_namespaces
                and window.examples
                and all(namespace in unreadable_namespaces for namespace, _ in window.examples)
            ):
                continue
            node = nodes.get("", key.node) if nodes is not None else None
            activity = RejectionActivity(
                recent_count=window.count_recent(now - offset),
                run_start=window.compute_run_start() + offset,
                last_time=window.last_time + offset,
                has_admitted_since=self._history.has_admitted_since(key),
                is_node_deleted=nodes is not None and nodes.covers("") and node is None,
            )
            state = classify_rejections(key.cause, activity, node, now, self._admission_settings)
            if state is RejectionState.REJECTING:
                rejecting_nodes.add(key.node)
            summary = self._summarise_rejections(key, pods, now - offset, workloads, source_usability)
            repair = NodeRepair.from_snapshot(self.snapshot, key.node, node, summary.resource)
            rejections = NodeRejections(key, node, summary, activity, state, repair)
            samples, problem = self._results.get(key, rejections, functools.partial(self._build_result, rejections))
            report.merge(samples)
            yield problem
        if _covers_all_namespaces(pods):
            report.set(metrics.REJECTING_NODES, len(rejecting_nodes))

    def _summarise_rejections(
        self, key: NodeCause, pods: Store[Pod], now: float, workloads: WorkloadResolver, source_usability: list[bool]
    ) -> RejectionSummary:
        window, existing_pods = self._history.windows[key], pods.grouped(get_node_cause).get(key, {})
        examples = window.list_recent_examples(now)
        # The hash staggers the nodes' owner lookups across the interval.
        lookup_period = (now + hash(key) % 997) // _OWNER_LOOKUP_INTERVAL_SECONDS
        counts = self._counts.get(key, (source_usability, lookup_period), RejectedPodCounts)
        counts.update(window.changed_keys, existing_pods, workloads)
        window.changed_keys.clear()
        inputs = counts, counts.revision, len(examples)
        return self._summaries.get(key, inputs, lambda: counts.summarise(existing_pods, examples, workloads))

    def _build_result(self, rejections: NodeRejections) -> tuple[Samples, Problem | None]:
        return build_rejection_series(rejections), build_rejection_problem(rejections, self._admission_settings.window)

    def _diagnose_stuck_nodes(self, report: Report, pods: Store[Pod], nodes: Store[Node]) -> Iterator[Problem]:
        workloads = WorkloadResolver(self.snapshot)
        stuck_nodes = list(iter_stuck_nodes(pods, nodes, self._admission_settings.stuck_after, self.timer))
        for stuck_node in stuck_nodes:
            repair = NodeRepair.from_snapshot(self.snapshot, stuck_node.node.name, stuck_node.node)
            yield build_stuck_node_problem(
                stuck_node, self._history.get_last_admission_time(stuck_node.node.name), repair, workloads
            )
        if _covers_all_namespaces(pods) and nodes.covers(""):
            report.set(metrics.STUCK_NODES, len(stuck_nodes))


def _covers_all_namespaces(pods: Store[Pod]) -> bool:
    return all(pods.covers(namespace) for namespace in pods.sources)


COLLECTOR = AdmissionCollector
