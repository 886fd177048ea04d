"""Builds queries that apply the dashboard's variables and deduplicate replicas."""

import re
from collections.abc import Iterable

from gpustall.collectors.registry import load_collector_types
from gpustall.engine import health

SCOPE = 'job=~"$job", instance=~"$instance", cluster=~"$cluster"'
_DECLARED = {
    metric.name.removeprefix("gpustall_"): metric
    for metrics in (health.METRICS, *(collector.metrics for collector in load_collector_types()))
    for metric in metrics
}
_SELECTOR = re.compile(r"\bgpustall_(\w+)\{([^}]*)\}")
_SUBQUERY = re.compile(r"\[\d+\w:\d+\w\]")
# Releases that divide the namespaces between them each count their own part, and only `job` distinguishes the parts.
_COUNTED_BY_EACH_RELEASE = {
    "findings",
    "keda_scalers",
    "scale_in_workloads",
    "creation_refused_workloads",
    "kueue_unadmitted_workloads",
    "scheduling_waiting_pods",
    "scheduling_unfamiliar_message_pods",
    "volcano_podgroups",
    "volcano_waiting_podgroups",
    "volcano_partial_gang_gpus",
    "admission_rejections_total",
    "admission_recent_rejections",
    "admission_stuck_pods",
}


def select_series(name: str, matchers: str = "") -> str:
    """Selects every replica's series of a declared metric. `name` omits the `gpustall_` prefix."""
    return f"{_DECLARED[name].name}{{{SCOPE}{', ' if matchers else ''}{matchers}}}"


def deduplicate_replicas(name: str, matchers: str = "") -> str:
    """Selects each series once, however many replicas export it. A counter becomes its rate."""
    metric, selector = _DECLARED[name], select_series(name, matchers)
    labels = ["cluster", *(["job"] if name in _COUNTED_BY_EACH_RELEASE else []), *metric.labels]
    values = f"rate({selector}[$__rate_interval])" if metric.type == "counter" else selector
    return f"max by ({', '.join(labels)}) ({values})"


def sum_metric(name: str, matchers: str = "", by: str = "") -> str:
    return sum_query(deduplicate_replicas(name, matchers), by)


def count_last_hour(name: str, liveness_name: str) -> str:
    """Selects the increase of a counter in the last hour, once however many replicas export it.

    `increase` would miss the value with which a series appears. That value counts if the same replica exported the
    gauge `liveness_name` a minute earlier, which rules out a gap in the scrapes.
    """
    counter, labels = select_series(name), ", ".join(("cluster", *_DECLARED[name].labels))
    was_scraped = f"{select_series(liveness_name)} offset 1m"
    # The multiplication drops the metric's name, as the subtraction does.
    increase = f"{counter} - {counter} offset 1m >= 0 or 1 * {counter} and on (cluster, job, instance) {was_scraped}"
    return f"max by ({labels}) (sum_over_time(({increase})[1h:1m]))"


def sum_query(query: str, by: str = "") -> str:
    """Sums `query`. A grouping `by` always includes `cluster`, because clusters can use the same names."""
    return f"sum by (cluster, {by}) ({query})" if by else f"sum({query})"


def compute_age(timestamps: str) -> str:
    # Clocks differ, and tiles reserve negative values for Unknown and Not read.
    return f"clamp_min(time() - {timestamps}, 0)"


def add_labels(query: str, **labels: str) -> str:
    for name, value in labels.items():
        query = replace_label(query, name, value, "", "")
    return query


def replace_label(query: str, label: str, value: str, source: str, pattern: str) -> str:
    """Sets `label` on the series whose `source` label matches `pattern`."""
    return f'label_replace({query}, "{label}", "{value}", "{source}", "{pattern}")'


def join_labels(query: str, label: str, *sources: str) -> str:
    """Adds `label`, whose value is those of `sources` joined by slashes."""
    names = ", ".join(f'"{source}"' for source in sources)
    return f'label_join({query}, "{label}", "/", {names})'


def join_with_or(*queries: str) -> str:
    """Returns the union of `queries`. Of two series with the same labels, the first one is retained."""
    return "\nor ".join(queries)


def build_constant(value: int, condition: str) -> str:
    """Returns a query for one unlabelled series with `value`, which exists while `condition` has any series."""
    return f"(vector({value}) and on () ({condition}))"


def aggregate_over_step(function: str, selector: str) -> str:
    """Aggregates the samples between two points of a graph, which a long time range would otherwise skip."""
    # A step that is shorter than the scrape interval can hold no sample.
    return f"({function}_over_time({selector}[$__interval]) or {selector})"


def select_peaks(query: str) -> str:
    """Rewrites each gauge selector in `query` to return its maximum in each step."""
    # A subquery, or a selector with a range such as a counter's in rate(), already covers its interval.
    if _SUBQUERY.search(query):
        return query
    return re.sub(rf"{_SELECTOR.pattern}(?!\[)", lambda match: aggregate_over_step("max", match[0]), query)


def select_top_nodes(count: int, query: str, ranking: str) -> str:
    """Restricts `query` to the top `count` nodes by `ranking`, which are the same at every step.

    A plain topk would add every node that was ever in the top to the legend.
    """
    return f"{query} and on (cluster, node) topk({count}, max by (cluster, node) ({ranking}))"


def list_metrics_with_label(label: str, queries: Iterable[str]) -> list[str]:
    used = {_DECLARED[name] for query in queries for name, _ in _SELECTOR.findall(query)}
    return sorted(metric.name for metric in used if label in metric.labels)


def apply_filter(query: str, label: str) -> str:
    """Applies the dashboard variable `label` to each metric in `query` that has that label."""
    matcher = f'{label}=~"${label}"'

    def add_matcher(match: re.Match[str]) -> str:
        applies = label in _DECLARED[match[1]].labels and matcher not in match[2]
        return f"{match[0][:-1]}, {matcher}}}" if applies else match[0]

    return _SELECTOR.sub(add_matcher, query)
