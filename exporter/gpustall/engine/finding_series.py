"""The series that describe findings after linking, from which the alert rules read the causal graph."""

import functools
from collections.abc import Sequence

from gpustall.core.cache import Cache
from gpustall.core.clock import Clock
from gpustall.core.cooperative import Task
from gpustall.core.metrics import Labels, Samples
from gpustall.domain.findings import LOCATION_LABELS, Cause, Finding, find_confirmed_id, list_ancestors
from gpustall.engine.health import FINDING_INFO, FINDINGS


class FindingSeries:
    def __init__(self, clock: Clock) -> None:
        self._keys: Cache[str, Labels] = Cache(clock)

    def add_samples(self, samples: Samples, findings: Sequence[Finding]) -> Task[None]:
        """Adds the series of the confirmed ones among `findings`, which are linked and ranked."""
        by_id = {finding.id: finding for finding in findings}
        info_series: dict[Labels, float] = {}
        for finding in findings:
            if finding.is_confirmed:
                cause = finding.cause
                samples.add(FINDINGS, collector=cause.collector, cause=cause.name, severity=finding.severity.value)
                ancestors = list_ancestors(finding, by_id)
                inputs = finding, find_confirmed_id(ancestors) or "", ancestors[-1].cause if ancestors else cause
                info_series[self._keys.get(finding.id, inputs, functools.partial(_build_info_key, *inputs))] = 1
            yield
        self._keys.end_round()
        samples.put_family(FINDING_INFO, info_series)


def _build_info_key(finding: Finding, parent_id: str, root_cause: Cause) -> Labels:
    return FINDING_INFO.build_key(
        {
            "collector": finding.cause.collector,
            "cause": finding.cause.name,
            "outlook": finding.effective_outlook.value,
            "severity": finding.severity.value,
            "finding": finding.id,
            "caused_by": parent_id,
            "root_collector": root_cause.collector,
            "root_cause": root_cause.name,
            "namespace": finding.namespace,
            "workload": finding.workload,
            "workload_type": finding.workload_type,
            "node": finding.node,
            **dict(zip(LOCATION_LABELS, finding.location, strict=True)),
        }
    )
