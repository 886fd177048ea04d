"""Alerts on gpustall itself and on the sources that it cannot read."""

from copy import replace

from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.nvml import metrics as nvml
from gpustall.collectors.volcano import metrics as volcano
from gpustall.core.sources import IDLE_STATES, SourceState
from gpustall.engine import health
from tools.rules.alerts.nodes import GPU_NODES, NODE_GPUS, PROBE_PAUSED
from tools.rules.graph import NEEDS_ACTION, declare_findings, exclude_unless_firing
from tools.rules.model import Alert
from tools.rules.promql import (
    aggregate_by,
    fill_gaps,
    format_labels,
    join_lines,
    select_last_over_time,
    select_own_series,
    select_series,
    select_warmed_up_replicas,
    wrap_in_parentheses,
)
from tools.rules.templates import (
    format_if_label,
    format_label,
    format_label_values,
    format_value_count,
    match_alert_labels,
    select_latest,
)
from tools.rules.tunables import MEMORY, PROBE_EXPECTED, SERVE_SELECTOR, STALE_AFTER

_SCRAPED = f"up{{{SERVE_SELECTOR}}}"
# `absent` alone would miss one cluster among several, and has no cluster label to give.
_UNSCRAPED_JOBS = join_lines(
    aggregate_by("group", ("job",), select_last_over_time(_SCRAPED, MEMORY)),
    "unless " + aggregate_by("group", ("job",), f"{_SCRAPED} == 1"),
    f"or absent_over_time({_SCRAPED}[{MEMORY}])",
)
DOWN = Alert(
    name="GpustallDown",
    severity="critical",
    pending_for="5m",
    keep_firing_for="5m",
    labels=(),
    expression=aggregate_by("group", (), _UNSCRAPED_JOBS),
    summary="gpustall is down, or is not scraped.",
    description="Prometheus cannot scrape any replica of gpustall serve. Its other alerts cannot fire, and autoscalers "
    "that read its Slurm series get no value. Check its pods, their logs and the scrape target.",
    dashboard="overview",
)

# Collectors share sources, and sources share a server. Later rows win.
_UPSTREAMS = (
    ("kubernetes", "source", ".*"),
    ("slurmctld", "collector", "slurm"),
    ("slurmrestd", "collector", "slurm_queue"),
    ("volcano-logs", "source", ".*-log"),
    ("prometheus", "source", "trigger-queries"),
    ("prometheus", "source", "gpu-metrics"),
    ("prometheus", "collector", "nvml"),
    ("gpustall", "source", "diagnosis"),
)


def _add_upstream_label(sources: str) -> str:
    for upstream, name, pattern in _UPSTREAMS:
        sources = f'label_replace({sources}, "upstream", "{upstream}", "{name}", "{pattern}")'
    return sources


def _add_alert_labels(sources: str) -> str:
    """Adds the labels `upstream` and `reason` to `sources`.

    Missing RBAC permissions are a separate alert, so that they do not hide an outage of the API server.
    """
    joined = f'label_join({_add_upstream_label(sources)}, "reason", "/", "upstream", "state")'
    return f'label_replace({joined}, "reason", "$1", "reason", "kubernetes/({SourceState.FORBIDDEN})|.*")'


# A probe that cannot run shows as a node with no result.
_PROBE_SOURCE = "nvml(/.+)?"
_NOT_NVML = f'source!~"{_PROBE_SOURCE}"'
_HEALTHY_STATES = "|".join(sorted({SourceState.OK, *IDLE_STATES}))
_FAILING = (_NOT_NVML, f'state!~"{_HEALTHY_STATES}"')
_STARTING = select_series(health.SOURCE_STATE, f'state="{SourceState.STARTING}"')
_STARTED = f"{select_series(health.BUILD_INFO)} unless on {format_labels('job', 'instance')} {_STARTING}"
_ALERT = ("upstream", "reason")
_THIS_ALERT = 'label_replace(label_replace(vector(1), "upstream", <upstream>, "", ""), "reason", <reason>, "", "")'
_ALERT_SOURCES = (
    f"{_add_alert_labels(select_latest(health.SOURCE_STATE, match_alert_labels(), *_FAILING))} and on "
    f"(upstream, reason) {_THIS_ALERT}"
)
_FAILING_UPSTREAMS = aggregate_by(
    "group",
    _ALERT,
    _add_alert_labels(
        wrap_in_parentheses(
            fill_gaps(
                select_own_series(health.SOURCE_STATE, *_FAILING), health.SOURCE_STATE.labels, liveness_series=_STARTED
            )
        )
    ),
)
_NAME_MATCHER = 'alertname="GpustallCollectorDown"'
# Volcano's logs come through the API server. An inhibition would end at the same time as its target.
_LOGS_WITHOUT_API_SERVER = (
    f'label_replace(ALERTS{{{_NAME_MATCHER}, upstream="kubernetes", reason=""}}, "upstream", "volcano-logs", "", "")'
)
COLLECTOR_DOWN = Alert(
    name="GpustallCollectorDown",
    severity="warning",
    pending_for="15m",
    labels=_ALERT,
    expression=exclude_unless_firing(_FAILING_UPSTREAMS, _LOGS_WITHOUT_API_SERVER, ("upstream",), _NAME_MATCHER),
    summary="gpustall cannot read a source.",
    description=format_if_label(
        "reason",
        "gpustall lacks RBAC permissions"
        + format_label_values(_ALERT_SOURCES, "source", " for {}")
        + ", so some problems go unreported. Add them to its role, or turn off the collectors that need them.",
        f"gpustall cannot read from {format_label('upstream')}, so the alerts that depend on it cannot fire."
        + format_label_values(_ALERT_SOURCES, "source", " The failing sources are: {}.")
        + format_label_values(_ALERT_SOURCES, "state", " Their state is: {}.")
        + " The status page shows each error.",
    ),
    dashboard="overview",
)

_READER_BEHIND = select_own_series(volcano.SCHEDULER_STATE, 'state="reader_behind"')
_STALE = join_lines(
    f"time() - {select_own_series(health.LAST_SUCCESS, _NOT_NVML)} > {STALE_AFTER} and "
    f"{select_own_series(health.COLLECTOR_UP)} == 1",
    f'or label_replace({_READER_BEHIND}, "source", "scheduler-log", "", "")',
)
DATA_STALE = Alert(
    name="GpustallDataStale",
    severity="warning",
    pending_for="15m",
    labels=("source",),
    # A restart reads everything again, so the alert need not last through one.
    expression=aggregate_by("group", ("source",), _STALE),
    summary="A source is up, but gpustall's data from it is stale.",
    description=f"The source {format_label('source')} is up, but gpustall's data from it is stale, so alerts may be "
    f"out of "
    "date. Check gpustall's CPU limit and its node's clock.",
    dashboard="overview",
)

_NVIDIA_NODES = fill_gaps(
    join_lines(
        wrap_in_parentheses(
            select_own_series(admission.CAPACITY_GPUS, 'resource=~"nvidia.com/.+"')
            + f" > 0 or {select_own_series(admission.DRA_DRIVER_INFO)}"
        ),
        f"and on {format_labels('node')} {select_series(admission.READY_SINCE)}",
        f"unless on {format_labels('node')} {select_series(admission.CORDONED)}",
    ),
    ("node",),
    liveness_series=GPU_NODES,
)
_PROBE_DEPLOYED = wrap_in_parentheses(
    join_lines(
        select_last_over_time(select_series(health.SOURCE_STATE, f'source=~"{_PROBE_SOURCE}"'), MEMORY),
        f"or (({GPU_NODES}) and on () vector({PROBE_EXPECTED}) == 1)",
    )
)
PROBE_MISSING = Alert(
    name="GpustallNvmlProbeMissing",
    severity="warning",
    pending_for="30m",
    labels=("node",),
    # The probe is optional, so it is missed only in a cluster that runs it or is meant to.
    expression=join_lines(
        wrap_in_parentheses(_NVIDIA_NODES),
        f"and on {format_labels()} {_PROBE_DEPLOYED}",
        f"unless on {format_labels('node')} ({select_series(nvml.INIT_SUCCESS)} or {PROBE_PAUSED})",
    ),
    # The probe's pod may be unable to start on a broken node.
    findings=replace(declare_findings("capacity|startup", ("node",), 'node!=""', NEEDS_ACTION), covers=False),
    summary="A GPU node has no result from the NVML probe.",
    description=f"{format_label('node')} has NVIDIA GPUs and no result from gpustall node, so its driver is not "
    f"checked."
    f"{NODE_GPUS} Check that the probe's pod runs on the node and is scraped.",
    dashboard="nodes",
    status_filter={"node": "{{ $labels.node | urlquery }}"},
)
SERIES_OVERFLOW = Alert(
    name="GpustallSeriesOverflow",
    severity="warning",
    pending_for="30m",
    labels=("metric",),
    expression=wrap_in_parentheses(
        fill_gaps(
            select_own_series(health.SERIES_OVERFLOW),
            ("metric",),
            liveness_series=select_warmed_up_replicas(".+", ".+"),
        )
    )
    + " > 0",
    summary="A metric has more series than --metrics.max-series allows.",
    description=f"{format_label('metric')} has {format_value_count('series', 'series')} more than "
    f"--metrics.max-series allows, "
    "so alerts can miss problems. Raise the limit, or clean up the objects behind the series.",
    dashboard="overview",
)

ALERTS = (DOWN, COLLECTOR_DOWN, DATA_STALE, PROBE_MISSING, SERIES_OVERFLOW)
