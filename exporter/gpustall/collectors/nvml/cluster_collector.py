"""Reports the probes' results in `serve`, `doctor` and `why`. Their series stay with the probes."""

import copy
from collections.abc import Iterator

from gpustall.analysis.gpus import count_node_gpus
from gpustall.analysis.node_incidents import IncidentTracker, NodeFault, build_aggregate_problem
from gpustall.analysis.node_repair import DaemonRole, NodeRepair, has_daemon_error, list_gpu_daemons
from gpustall.collectors.base import Report
from gpustall.collectors.nvml.classification import ProbeFailure
from gpustall.collectors.nvml.collector import BaseNvmlCollector
from gpustall.collectors.nvml.problems import build_probe_problem
from gpustall.collectors.nvml.prometheus_reader import FAILURES, ResultReader
from gpustall.core.options import Settings
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.domain.dra_gpus import count_node_dra_gpus
from gpustall.domain.findings import Severity
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot


class ClusterNvmlCollector(BaseNvmlCollector):
    """It declares no kinds, so that it works on a cluster without Kubernetes. Nodes and pods add detail."""

    needs = "--prometheus.url"
    source_name = "probes"
    settings_groups = (PrometheusSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self.slot_reader = ResultReader(settings.get_group(PrometheusSettings), snapshot)
        self._incidents = IncidentTracker()

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return settings.get_group(PrometheusSettings).url is not None

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        failures_by_node = self.snapshot.get(FAILURES) or {}
        nodes = self.snapshot.objects(NODES)

        def is_in_cluster(name: str) -> bool:
            return nodes is None or nodes.get("", name) is not None

        report.is_node_unchecked = lambda name: name not in failures_by_node and is_in_cluster(name)
        driver_faults = []
        for name, failures in failures_by_node.items():
            for failure in failures if failures and is_in_cluster(name) else ():
                problem = self._build_problem(name, nodes.get("", name) if nodes else None, failure)
                if not failure.gpus:
                    driver_faults.append(NodeFault(problem, failure.status, None, 0))
                yield problem
        for incident in self._incidents.group_faults(driver_faults):
            example = incident.faults[0].problem
            yield build_aggregate_problem(
                incident,
                f"The NVML probe fails alike on {len(incident.faults):,} nodes. {example.summary}",
                blames=frozenset().union(*(fault.problem.blames for fault in incident.faults)),
            )

    def _build_problem(self, name: str, node: Node | None, failure: ProbeFailure) -> Problem:
        evidence = [f"The node's probe reports {failure.cause.name} with the status {failure.status}."]
        problem = build_probe_problem(NodeRepair.from_snapshot(self.snapshot, name, node), failure, evidence)
        if failure.gpus or node is None:
            return problem
        failing_drivers = frozenset(
            PODS.reference(pod)
            for role, pod in list_gpu_daemons(self.snapshot, name)
            if role in (DaemonRole.INSTALLER, DaemonRole.DRIVER) and has_daemon_error(pod)
        )
        # Without a working driver, no GPU of the node can start new work.
        gpu_count = max(count_node_gpus(node).installed, count_node_dra_gpus(self.snapshot, name))
        unavailable_gpus = {name: gpu_count} if problem.severity is Severity.CRITICAL else {}
        return copy.replace(problem, blames=failing_drivers, unavailable_gpus=unavailable_gpus)


COLLECTOR = ClusterNvmlCollector
