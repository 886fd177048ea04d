"""Reports the GPUs that nodes own and do not offer."""

import functools
from collections.abc import Iterator

from gpustall.analysis.capacity import Outage, OutageReason
from gpustall.analysis.gpus import get_gpu_pod_node
from gpustall.analysis.node_incidents import IncidentTracker
from gpustall.analysis.node_repair import NodeRepair, get_daemon_node, list_daemon_pods
from gpustall.analysis.outage_tracker import OutageTracker
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.capacity import causes, links, metrics
from gpustall.collectors.capacity.daemons import DaemonStatus, build_daemon_status
from gpustall.collectors.capacity.incidents import build_incident_problem, find_node_fault
from gpustall.collectors.capacity.problems import NodeDiagnosis, build_outage_problem, count_lost_gpus
from gpustall.collectors.capacity.settings import CapacitySettings
from gpustall.collectors.capacity.timing import OutageTiming
from gpustall.collectors.capacity.usage import GpuUsage, count_gpu_usage, get_claim_gpu_pool
from gpustall.core.cache import Cache
from gpustall.core.options import Settings
from gpustall.domain.device_taints import DEVICE_TAINT_RULES
from gpustall.domain.dra import RESOURCE_CLAIMS
from gpustall.domain.node_claims import NODE_CLAIMS, get_uninitialized_node
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.resource_slices import RESOURCE_SLICES
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import GraceState


class CapacityCollector(ProblemCollector):
    name = "capacity"
    stage = Stage.DRIVER
    summary = "GPUs that nodes own and do not offer, by node and cause."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    kinds = (NODES, PODS, RESOURCE_SLICES, RESOURCE_CLAIMS, DEVICE_TAINT_RULES, NODE_CLAIMS)
    timed_by = (NODES,)
    settings_groups = (CapacitySettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._capacity_settings = settings.get_group(CapacitySettings)
        self._outages = snapshot.get_derived(OutageTracker)
        self._incidents = IncidentTracker()
        # The UIDs of the nodes whose cordon was overdue in the previous round, by node name.
        self._overdue_cordons: dict[str, str] = {}
        self._daemons: Cache[str, DaemonStatus] = self.cache()
        self._allocated_gpus: Cache[str, float] = self.cache()
        self._problems: Cache[str, Problem] = self.cache()
        # Creating the indexes here fills them incrementally during the initial list, not in one blocking pass.
        snapshot.get_store(PODS).grouped(get_daemon_node)
        snapshot.get_store(PODS).get_compact_index(get_gpu_pod_node)
        snapshot.get_store(RESOURCE_CLAIMS).grouped(get_claim_gpu_pool)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        if (nodes := self.snapshot.objects(NODES)) is None:
            return
        pods, outages = self.snapshot.objects(PODS), self._outages.diagnose_nodes(now)
        timing = OutageTiming(self.timer, self._capacity_settings)
        claims = self.snapshot.objects(NODE_CLAIMS)
        pending_claims = claims.grouped(get_uninitialized_node) if claims else {}
        degraded_count, faults, overdue_cordons = 0, [], {}
        for name, outage in outages.items():
            node, daemon_pods = outage.node, list_daemon_pods(self.snapshot, name)
            inputs = node, outage.uses_dra, daemon_pods, pods and pods.covers("")
            daemons = self._daemons.get(
                name, inputs, functools.partial(build_daemon_status, self.snapshot, node, uses_dra=outage.uses_dra)
            )
            if (state := timing.check_grace(outage, daemons)) is GraceState.PENDING:
                yield None
                continue
            usage = count_gpu_usage(self.snapshot, outage, self._allocated_gpus)
            if outage.reason is not OutageReason.CORDONED:
                degraded_count += state is not GraceState.SUSPECTED
            elif self._is_cordon_overdue(outage, usage, timing):
                overdue_cordons[name] = node.uid
            claim = min((claim_name for _, claim_name in pending_claims.get(name, ())), default="")
            diagnosis = NodeDiagnosis(outage, daemons, usage.allocated_gpus, state, name in overdue_cordons, claim)
            problem = self._problems.get(
                name, (diagnosis, daemon_pods), functools.partial(self._build_problem, diagnosis)
            )
            if fault := find_node_fault(problem, outage, daemons, timing.find_start_time(outage, daemons)):
                faults.append(fault)
            yield problem
        self._overdue_cordons = overdue_cordons
        for incident in self._incidents.group_faults(faults):
            yield build_incident_problem(incident, outages)
        if nodes.covers(""):
            report.set(metrics.DEGRADED_NODES, degraded_count)

    def _build_problem(self, diagnosis: NodeDiagnosis) -> Problem:
        node = diagnosis.outage.node
        repair = NodeRepair.from_snapshot(self.snapshot, node.name, node)
        return build_outage_problem(diagnosis, repair, self._capacity_settings.cordon_warn_after)

    def _is_cordon_overdue(self, outage: Outage, usage: GpuUsage, timing: OutageTiming) -> bool:
        node = outage.node
        if usage.allocated_gpus and not count_lost_gpus(outage, usage.allocated_gpus):
            return False
        is_usage_known = usage.is_complete or not node.ready
        is_overdue = timing.is_cordon_overdue(outage, paused=not is_usage_known)
        # While the holders cannot be read, the warning neither starts nor ends.
        return is_overdue and (is_usage_known or self._overdue_cordons.get(node.name) == node.uid)


COLLECTOR = CapacityCollector
