"""Joins KEDA's objects with the results of probes and queries, and diagnoses each scaler."""

from collections.abc import Iterator
from copy import replace
from functools import partial

from gpustall.collectors.base import Permission, ProblemCollector, Report
from gpustall.collectors.keda import causes, links, metrics
from gpustall.collectors.keda.checks import diagnose_scaler
from gpustall.collectors.keda.operator_pods import find_operator, get_operator_pod_key, list_down_operator_pods
from gpustall.collectors.keda.partitions import compute_node_limits, list_served_partitions
from gpustall.collectors.keda.polling import PollTracker
from gpustall.collectors.keda.probe_results import QUERY_RESULTS, TARGET_RESULTS, TargetRequest
from gpustall.collectors.keda.problems import ScalerInputs
from gpustall.collectors.keda.query_checks import get_trigger_result
from gpustall.collectors.keda.reader import KedaReader
from gpustall.collectors.keda.scalers import SCALED_OBJECTS, SCALER_KINDS, get_target_key, iter_scalers
from gpustall.collectors.keda.series import build_series, mark_blocked
from gpustall.collectors.keda.settings import KedaSettings
from gpustall.core.cooperative import Task
from gpustall.core.metrics import Samples
from gpustall.core.options import Settings
from gpustall.core.poller import PollResult
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import Source
from gpustall.domain.demand import get_partition_demand
from gpustall.domain.findings import Outlook
from gpustall.domain.hpas import HPAS
from gpustall.domain.nodesets import NODESETS
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState


class KedaCollector(ProblemCollector):
    name = "keda"
    stage = Stage.AUTOSCALER
    summary = "Whether each KEDA ScaledObject and ScaledJob can scale, even when its status says Ready."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    kinds = (*SCALER_KINDS, HPAS, NODESETS, PODS)
    timed_by = (*SCALER_KINDS, HPAS)
    permissions = (Permission("*", "*/scale"),)
    links = links.LINKS
    settings_groups = (KedaSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._keda_settings = settings.get_group(KedaSettings)
        server = self._keda_settings.find_query_server(settings.get_group(PrometheusSettings))
        self.slot_reader = self._reader = KedaReader(snapshot, self._keda_settings, server)
        self._polls = PollTracker(snapshot, self.timer, self._keda_settings.grace)
        self._diagnoses = self.cache()
        self._down_operator_pods: tuple[Pod, ...] = ()
        # Creating the index here fills it incrementally during the initial list, not in one blocking pass.
        snapshot.get_store(PODS).grouped(get_operator_pod_key)

    def list_sources(self) -> list[Source]:
        """Returns only the scalers' sources if KEDA is not installed, so that no other source is reported as down."""
        if all(self.snapshot.is_not_installed(kind) for kind in SCALER_KINDS):
            return [source for kind in SCALER_KINDS for source in self.snapshot.get_store(kind).sources.values()]
        return super().list_sources()

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        for kind in SCALER_KINDS:
            if (store := self.snapshot.objects(kind)) is not None:
                report.set(metrics.SCALERS, sum(1 for _ in store), kind=kind.kind)
        for inputs in self._iter_inputs(now):
            if inputs is not None:
                problems, series = self._diagnoses.get(
                    inputs.scaler.reference, inputs, partial(_build_problems_and_series, inputs)
                )
                report.merge(series)
                yield from map(self._check_grace, problems)
            yield None

    def build_report(self, now: float) -> Task[Report]:
        report = yield from super().build_report(now)
        mark_blocked(report)
        return report

    def _check_grace(self, problem: Problem) -> Problem:
        """Times `problem`. Unless it states an outlook, it may clear by itself until its grace period ends."""
        if not isinstance(grace := problem.grace, Grace):
            return problem
        if grace.began is None and grace.key is None:
            grace = grace._replace(key=problem.id)
        state = self.timer.check(grace)
        outlook = problem.outlook or (None if state is GraceState.ELAPSED else Outlook.UNKNOWN)
        return replace(problem, grace=state, outlook=outlook)

    def _iter_inputs(self, now: float) -> Iterator[ScalerInputs | None]:
        """Yields the inputs of each scaler, and None at each point where the diagnosis may be suspended."""
        snapshot = self.snapshot
        demand, nodesets = get_partition_demand(snapshot), snapshot.objects(NODESETS)
        known_partitions, scaler_partitions = tuple(sorted(demand)), []
        for scaler in sorted(iter_scalers(snapshot), key=lambda scaler: scaler.key):
            scaler_partitions.append((scaler, list_served_partitions(scaler, nodesets, known_partitions)))
            yield None
        limits, hpas = compute_node_limits(scaler_partitions), snapshot.objects(HPAS)
        operator = find_operator(snapshot, self._keda_settings)
        # The operator's finding neither starts nor ends on stale pods.
        if (pods_outage_start := snapshot.get_outage_start([PODS])) is None:
            self._down_operator_pods = list_down_operator_pods(snapshot)
        targets, queries = snapshot.get_latest(TARGET_RESULTS), snapshot.get_latest(QUERY_RESULTS)
        assert targets is not None and queries is not None
        scaled_objects = snapshot.objects(SCALED_OBJECTS)
        by_target = scaled_objects.grouped(get_target_key) if scaled_objects else {}
        scalers_by_shared_target = {
            key: tuple(sorted(name for _, name in group)) for key, group in by_target.items() if len(group) > 1
        }
        for scaler, partitions in scaler_partitions:
            hpa = hpas.get(scaler.namespace, scaler.hpa_name) if hpas else None
            yield ScalerInputs(
                scaler=scaler,
                target=targets.get(TargetRequest(scaler.name, scaler.target)) if scaler.target else PollResult(),
                queries=tuple(get_trigger_result(scaler, trigger, queries) for trigger in scaler.triggers),
                hpa=hpa,
                has_hpa_data=hpa is not None or (hpas is not None and hpas.covers(scaler.namespace)),
                operator=operator,
                down_operator_pods=self._down_operator_pods,
                target_scalers=scalers_by_shared_target.get(get_target_key(scaler) or (), ()),
                partitions=partitions,
                demand={name: demand[name] for name in partitions if name in demand},
                node_limits={name: limits[name] for name in partitions if name in limits},
                pods_outage_start=pods_outage_start,
                is_poll_overdue=self._polls.is_overdue(scaler, now, is_read_time_known=self._reader.is_read_time_known),
                grace=self._keda_settings.grace,
            )


def _build_problems_and_series(inputs: ScalerInputs) -> tuple[list[Problem], Samples]:
    return diagnose_scaler(inputs), build_series(inputs)


COLLECTOR = KedaCollector
