"""The stage after the collectors: it links their findings, accounts for GPUs, and ranks."""

import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from operator import itemgetter

from gpustall.collectors.base import ProblemCollector
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.metrics import Samples
from gpustall.domain.findings import Finding
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.slurm_gpus import SLURM_COLLECTOR, SlurmGpus
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.accounting import GpuAccountant
from gpustall.engine.gpu_account import GpuAccount
from gpustall.engine.gpu_series import GpuSeries, round_gpus
from gpustall.engine.links import resolve_links


def rank_findings(findings: Iterable[Finding]) -> Task[list[Finding]]:
    """Sorts `findings` by severity, the worst first. Ties go to confirmed findings, then to the most GPUs."""
    keyed = []
    for batch in itertools.batched(findings, 256, strict=False):
        keyed += [(_build_rank_key(finding), finding) for finding in batch]
        yield
    keyed.sort(key=itemgetter(0))
    yield
    return [finding for _, finding in keyed]


def _build_rank_key(finding: Finding) -> tuple[int, bool, float, float, int, str]:
    severity_rank = finding.severity.get_rank()
    return severity_rank, finding.suspected, -finding.gpus, -finding.waiting_gpus, -finding.count, finding.id


class Correlator:
    def __init__(self, snapshot: Snapshot, collectors: Sequence[ProblemCollector], max_series: int) -> None:
        self._snapshot = snapshot
        self._collectors = collectors
        self._links = [link for collector in collectors for link in collector.links]
        reads_kubernetes = any(collector.kinds for collector in collectors)
        self._accountant = GpuAccountant(snapshot, reads_kubernetes=reads_kubernetes)
        self._series = GpuSeries(snapshot.clock, max_series, is_continuous=snapshot.is_continuous)
        self._annotated_findings: Cache[str, Finding] = Cache(snapshot.clock)

    def correlate(
        self,
        unranked_findings: Iterable[Finding],
        now: float,
        failed_collectors: Collection[str],
        unknown_pods: Sequence[Pod],
        slurm: SlurmGpus | None,
    ) -> Task[tuple[list[Finding], GpuAccount, Samples]]:
        """Returns the linked and ranked findings, the GPU account and its series.

        `failed_collectors` names the collectors that produced no report. `unknown_pods` were blocked according to a
        source that has expired.
        """
        findings = yield from rank_findings(unranked_findings)
        parents = yield from resolve_links(findings, self._links)
        account = yield from self._accountant.build_account(findings, parents, slurm, now)
        for index, finding in enumerate(findings):
            id = finding.id
            annotations = parents.get(id), account.lost_by_finding.get(id, 0), account.waiting_by_finding.get(id, 0)
            if any(annotations):
                findings[index] = self._annotated_findings.get(
                    id, (finding, annotations), functools.partial(_annotate_finding, finding, *annotations)
                )
            yield
        self._annotated_findings.end_round()
        if failed_collectors or self._has_unreported_pod(unknown_pods, findings):
            # Otherwise, GPUs that may still be blocked would be counted as in use.
            account.states = None
        findings = yield from rank_findings(findings)
        stopped_collectors = {collector.name for collector in self._collectors if collector.find_stop_time()}
        if slurm and not slurm.is_current:
            stopped_collectors.add(SLURM_COLLECTOR)
        is_current = self._snapshot.get_outage_start([NODES, PODS]) is None
        return (
            findings,
            account,
            self._series.build_samples(account, is_current=is_current, stopped_collectors=stopped_collectors),
        )

    def _has_unreported_pod(self, pods: Sequence[Pod], findings: Iterable[Finding]) -> bool:
        """Returns whether one of `pods` still holds its GPUs, and is not in the `idle_pods` of any of `findings`."""
        if not pods or (store := self._snapshot.objects(PODS)) is None:
            return False
        reported_keys = {pod.key for finding in findings for pod in finding.idle_pods}
        return any(
            (current := store.get(pod.namespace, pod.name)) and current.uid == pod.uid and not current.is_finished
            for pod in pods
            if pod.key not in reported_keys
        )


def _annotate_finding(finding: Finding, caused_by: str | None, gpus: float, waiting_gpus: float) -> Finding:
    return replace(finding, caused_by=caused_by, gpus=round_gpus(gpus), waiting_gpus=round_gpus(waiting_gpus))
