"""The state of each stage that work passes through."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpustall.collectors.registry import NODE_COLLECTORS, find_stage, list_stage_collectors
from gpustall.core.text import format_count
from gpustall.domain.findings import Finding, Severity
from gpustall.domain.stages import Stage
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.grouping import count_suspected


@dataclass(frozen=True)
class StageState:
    name: str
    title: str
    # The first that applies: critical, warning, unknown (a source is down, or a finding has not been rechecked since an
    # outage), info, partial (some of the stage's collectors do not report here), off (none does) or ok.
    state: str
    detail: str
    finding_count: int


def group_by_stage(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    by_collector = defaultdict(list)
    for finding in findings:
        by_collector[finding.cause.collector].append(finding)
    by_stage: defaultdict[str, list[Finding]] = defaultdict(list)
    for collector, collector_findings in by_collector.items():
        by_stage[find_stage(collector) or ""] += collector_findings
    return dict(by_stage)


def list_stage_states(diagnosis: Diagnosis) -> list[StageState]:
    by_stage = group_by_stage(diagnosis.findings)
    unknown_by_stage = group_by_stage(diagnosis.list_unknown_findings())
    return [
        _build_stage_state(stage, by_stage.get(stage, ()), len(unknown_by_stage.get(stage, ())), diagnosis)
        for stage in Stage
    ]


def _build_stage_state(
    stage: Stage, findings: Sequence[Finding], unknown_count: int, diagnosis: Diagnosis
) -> StageState:
    severities = {finding.severity for finding in findings}
    sources = [source for source in diagnosis.sources if find_stage(source.collector) is stage and not source.is_idle]
    failing = {source.title for source in sources if source.is_failing}
    unchecked_notes = _describe_unchecked_collectors(stage, {source.collector for source in sources}, diagnosis)
    conditions = {
        "critical": Severity.CRITICAL in severities,
        "warning": Severity.WARNING in severities,
        "unknown": failing or unknown_count,
        "info": findings,
        "partial": unchecked_notes,
        "off": not sources,
        "ok": True,
    }
    state = next(name for name, applies in conditions.items() if applies)
    details = [format_count(len(findings), "finding")] if findings else []
    if suspected_count := count_suspected(findings):
        details[0] += ", suspected" if len(findings) == 1 else f", {suspected_count:,} suspected"
    if unknown_count and not failing:
        details.append(f"{format_count(unknown_count, 'finding')} not rechecked")
    if failing:
        details.append(f"{format_count(len(failing), 'source')} down")
    details = details or (["no findings"] if sources else [] if unchecked_notes else ["not checked here"])
    return StageState(stage.value, stage.heading, state, "; ".join([*details, *unchecked_notes]), len(findings))


def _describe_unchecked_collectors(stage: Stage, active_collectors: set[str], diagnosis: Diagnosis) -> list[str]:
    """Returns the notes that name the collectors of `stage` that are not in `active_collectors`."""
    if all(source.collector in NODE_COLLECTORS for source in diagnosis.sources):
        # A registry lookup would import every collector into `gpustall node`.
        return []
    collectors = list_stage_collectors(stage)
    inactive_collectors = [name for name in collectors if name not in active_collectors and name not in NODE_COLLECTORS]
    notes = [f"{', '.join(inactive_collectors)} not checked"] if inactive_collectors and active_collectors else []
    for name in set(collectors).intersection(NODE_COLLECTORS):
        sources = [source for source in diagnosis.sources if source.collector == name]
        if not sources:
            notes.append("NVML probes need --prometheus.url")
        notes += [f"{name}: {source.detail}" for source in sources if source.is_idle]
    return notes
