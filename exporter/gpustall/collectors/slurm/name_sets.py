"""Renders one endpoint's body in the native, legacy and normalised name sets."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from gpustall.collectors.slurm.corrections import DefectEvidence, correct_values, normalise_memory_unit
from gpustall.collectors.slurm.parsing import MetricsBody, Series
from gpustall.collectors.slurm.rendering import Family, build_block, format_samples
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.core.exposition import Block, escape_label
from gpustall.core.metrics import OVERFLOW, Metric, split_at_cap
from gpustall.core.text import escape_unprintable
from gpustall.domain.slurm_names import NATIVE, SERVED_LEGACY, LegacyName
from gpustall.domain.slurm_names.native import USERS
from gpustall.domain.slurm_names.normalised import CLUSTER_LABEL, MAPPINGS, MICROSECOND, NameMapping

_CYCLES_PER_MINUTE = "slurm_scheduler_cycle_perminute_total"
_NODE_LABEL = re.compile(r'[{,]node="')
_MAPPINGS_BY_METRIC: dict[Metric, list[NameMapping]] = defaultdict(list)
for _mapping in MAPPINGS:
    _MAPPINGS_BY_METRIC[_mapping.metric].append(_mapping)


class NameSets:
    """Builds the families for /metrics: those that `settings` enables, each capped at `max_series`."""

    def __init__(self, body: MetricsBody, settings: SlurmSettings, cluster: str, max_series: int) -> None:
        self._body = body
        self._settings = settings
        self._cluster = cluster
        self._max_series = max_series
        self.overflow: dict[str, int] = {}
        self._native = [
            *(_build_native_family(body, name, series) for name, series in body.families.items() if series),
            *(_build_unknown_family(body, name, samples) for name, samples in body.unknown_families.items()),
        ]
        # Every native family, uncapped, for the endpoint's own path.
        self.uncapped_block = build_block(self._native)
        self.unprefixed_families = [
            *(self._iter_native_families() if "native" in settings.names else ()),
            *(self._iter_legacy_families() if "legacy" in settings.names else ()),
        ]

    def render_normalised(self, evidence: DefectEvidence, counters: Mapping[str, int]) -> Block:
        families = [
            self._build_normalised_family(
                metric, [(mapping, self._compute_values(mapping, evidence, counters)) for mapping in mappings]
            )
            for metric, mappings in _MAPPINGS_BY_METRIC.items()
            if mappings[0].endpoint == self._body.endpoint
            and self._is_enabled(per_node=mappings[0].native_label == "node")
        ]
        return build_block([family for family in families if family.samples])

    def _is_enabled(self, *, per_node: bool) -> bool:
        return self._settings.per_user if self._body.endpoint == USERS else self._settings.per_node or not per_node

    def _cap_series[Value](self, name: str, series: dict[str, Value]) -> dict[str, Value]:
        retained_series, excess = split_at_cap(series, self._max_series)
        if excess:
            self.overflow[name] = len(excess)
        return retained_series

    def _iter_native_families(self) -> Iterator[Family]:
        body = self._body
        for family in self._native:
            name = family.name
            if name in body.families:
                if self._is_enabled(per_node=NATIVE[name].label == "node"):
                    series = self._cap_series(name, body.families[name])
                    yield _build_native_family(body, name, series) if name in self.overflow else family
            elif self._is_enabled(per_node=any(map(_NODE_LABEL.search, body.unknown_families[name]))):
                yield _build_unknown_family(body, name, self._cap_series(name, body.unknown_families[name]))

    def _iter_legacy_families(self) -> Iterator[Family]:
        for row in SERVED_LEGACY.values():
            if row.endpoint != self._body.endpoint or row.name in self._body.unknown_families:
                continue
            label = next((label for label in row.labels if label not in row.dropped_labels), "")
            if self._is_enabled(per_node=label == "node") and (series := _compute_legacy_values(row, self._body)):
                help = f"Slinky slurm-exporter's name, from {row.expression}. {row.note}".rstrip()
                samples = format_samples(row.name, label, self._cap_series(row.name, series))
                yield Family(row.name, help, "gauge", samples.encode())

    def _compute_values(
        self, mapping: NameMapping, evidence: DefectEvidence, counters: Mapping[str, int]
    ) -> dict[str, Any]:
        if mapping.is_summed:
            series = {"": evidence.node_sums[mapping.expression]} if mapping.expression in evidence.node_sums else {}
        elif mapping.metric.type == "counter":
            series = {"": counters[mapping.expression]} if self._body.find_value(mapping.expression) is not None else {}
        else:
            series = evaluate_expression(mapping.expression, self._body)
        series = correct_values(mapping, series, self._body, evidence)
        if mapping.scale == MICROSECOND:
            # Multiplying would give 0.000177 as 0.00017699999999999999.
            return {key: value / 1e6 for key, value in series.items()}
        return series if mapping.scale == 1 else {key: value * mapping.scale for key, value in series.items()}

    def _build_normalised_family(self, metric: Metric, parts: list[tuple[NameMapping, dict[str, Any]]]) -> Family:
        cluster = f'{CLUSTER_LABEL}="{escape_label(self._cluster)}"'
        free_capacity = self._max_series if len(metric.labels) > 1 else 1
        lines: list[str] = []
        overflow_values: list[float] = []
        for mapping, uncapped_series in parts:
            series, excess = split_at_cap(uncapped_series, free_capacity)
            overflow_values += excess
            free_capacity -= len(series)
            label = metric.labels[1] if mapping.native_label else ""
            variant = f'{metric.labels[-1]}="{mapping.variant}"' if mapping.variant else ""
            lines.append(format_samples(metric.name, label, series, cluster, variant))
        if overflow_values:
            self.overflow[metric.name] = len(overflow_values)
            if metric.additive:
                overflow_labels = ",".join(f'{label}="{OVERFLOW}"' for label in metric.labels[1:])
                lines.append(format_samples(metric.name, "", {"": sum(overflow_values)}, cluster, overflow_labels))
        return Family(metric.name, metric.help, metric.type, "".join(lines).encode())


def _format_help(body: MetricsBody, name: str) -> str:
    return escape_unprintable(body.helps.get(name, "").strip(), 1000) or "From slurmctld."


def _build_native_family(body: MetricsBody, name: str, series: Series) -> Family:
    label = NATIVE[name].label
    is_complete = series is body.families[name]
    lines = (is_complete and body.verbatim.get(name)) or format_samples(name, label, series)
    if label and "" in series:
        lines = lines.replace(f'{name}{{{label}=""}} ', f"{name} ")
    return Family(name, _format_help(body, name), "gauge", lines.encode())


def _build_unknown_family(body: MetricsBody, name: str, samples: Mapping[str, str]) -> Family:
    kind = body.types[name] if body.types.get(name) in ("gauge", "counter") else "untyped"
    lines = "".join([f"{name}{labels} {value}\n" for labels, value in samples.items()])
    return Family(name, _format_help(body, name), kind, lines.encode())


def _compute_legacy_values(row: LegacyName, body: MetricsBody) -> Series:
    if row.name != _CYCLES_PER_MINUTE:
        return evaluate_expression(row.expression, body)
    cycles = body.find_value("slurm_schedule_cycle_cnt")
    elapsed = evaluate_expression("slurm_sched_stats_timestamp - slurm_last_proc_req_start", body).get("")
    if cycles is None or elapsed is None:
        return {}
    return {"": cycles // (elapsed // 60) if elapsed >= 60 else 0}


def evaluate_expression(expression: str, body: MetricsBody) -> Series:
    """Evaluates a sum or difference of families in `body`.

    A series that any operand lacks is omitted, and negative results are clamped to 0.
    """
    first, *tokens = expression.split()
    result = normalise_memory_unit(first, body)
    if not tokens:
        return result
    for operator, name in zip(tokens[::2], tokens[1::2], strict=True):
        sign, operand = {"+": 1, "-": -1}[operator], body.families.get(name, {})
        result = {key: value + sign * operand[key] for key, value in result.items() if key in operand}
    return result if min(result.values(), default=0) >= 0 else {key: max(0, value) for key, value in result.items()}
