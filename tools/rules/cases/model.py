"""The parts of a rule test: series, a fault with its expected alerts, and a negative case that must not fire."""

from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import Self

from gpustall.core.metrics import Metric
from gpustall.domain.slurm_names.normalised import NORMALISED
from gpustall.engine import health
from tools.rules.model import Alert

# A constant, or a function of the minute that gives None while the series is absent.
type Value = float | Callable[[int], float | None]


@dataclass(frozen=True)
class Series:
    name: str
    value: Value
    labels: Mapping[str, str] = field(default_factory=dict)
    # The node of the probe that serves it. Without one, `gpustall serve` does.
    probe: str = ""

    def get_value(self, minute: int) -> float | None:
        return self.value(minute) if callable(self.value) else self.value

    def limit_to_interval(self, start: int, end: int) -> Self:
        return replace(self, value=lambda minute: self.get_value(minute) if start <= minute < end else None)

    def on_probe(self, node: str) -> Self:
        return replace(self, probe=node)


def make_series(metric: Metric, value: Value = 1, /, **labels: str) -> Series:
    """Returns a series of `metric`. An omitted label is empty, and an undeclared label raises ValueError."""
    if undeclared := labels.keys() - {*metric.labels, "cluster"}:
        raise ValueError(f"{metric.name} has no label {', '.join(sorted(undeclared))}")
    return Series(metric.name, value, labels)


def make_finding(collector: str, cause: str, finding: str, /, **labels: str) -> Series:
    """Returns the series of the finding with the id `finding`. By default, it is a warning with the outlook `stuck`."""
    # An explicit empty label, as the exporter writes it, keeps the scrape target's namespace off the series.
    labels = {"outlook": "stuck", "severity": "warning", "namespace": ""} | labels
    return make_series(health.FINDING_INFO, collector=collector, cause=cause, finding=finding, **labels)


def make_slurm_series(name: str, value: Value, **labels: str) -> Series:
    return make_series(NORMALISED[f"gpustall_slurm_{name}"], value, slurm_cluster="slurm", **labels)


def make_failing_source_series(collector: str, source: str, state: str) -> list[Series]:
    labels = {"collector": collector, "source": source}
    return [make_series(health.COLLECTOR_UP, 0, **labels), make_series(health.SOURCE_STATE, **labels, state=state)]


def to_seconds(minute: int) -> float:
    return minute * 60


@dataclass(frozen=True)
class ExpectedAlert:
    # In addition to the cluster label.
    labels: Mapping[str, str]
    # The text before the cause's meaning and remedy.
    description: str
    # By default the label `cause`. It is empty where the description is complete.
    cause: str | None = None


@dataclass(frozen=True, kw_only=True)
class Fault:
    alert: Alert
    name: str
    # Series that are present before, during and after the fault.
    context: Sequence[Series] = ()
    fault_series: Sequence[Series]
    healthy_series: Sequence[Series] = ()
    expected: Sequence[ExpectedAlert]
    # False where a restart of gpustall is, or ends, the fault.
    survives_restart: bool = True


@dataclass(frozen=True)
class NegativeCase:
    """Series on which `alert` must never fire, except with the severity `allowed_severity`."""

    alert: Alert
    name: str
    series: Sequence[Series]
    allowed_severity: str = ""
