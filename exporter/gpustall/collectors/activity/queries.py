"""Builds the PromQL queries. Each result has one series for each device and holder, whatever the labels' layout."""

import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpustall.collectors.activity import signals
from gpustall.collectors.activity.signals import Signal, SourceMetric
from gpustall.domain.gpu_activity import Device, Holder

SERVER_TIME_QUERY = "vector(time())"
# A query repeats the pattern up to 9 times, and proxies commonly limit a URL to 8 KiB.
MAX_NODE_PATTERN_LENGTH = 450
# Work is sustained if it shows in this many of _SUSTAINED_SPAN consecutive steps. A brief upload of weights is not.
_SUSTAINED_STEPS = 4
_SUSTAINED_SPAN = 6
# An Xid is new if the gauge had other values, or none, for this many steps before.
_XID_MEMORY_STEPS = 15
_MAX_XID = 1000

_GPU_LABELS = "node,gpu,UUID"
_LABELS = f"{_GPU_LABELS},GPU_I_ID,namespace,pod,hpc_job,vgpu"
# The target label, the source label, and the replacement and pattern, in the order in which they apply.
_DEVICE_RELABELLING = (
    ("node", "Hostname", "$1", "(.+)"),
    ("node", "hostname", "$1", "(.+)"),
    ("gpu", "gpu_id", "$1", "(.+)"),
)
_HOLDER_RELABELLING = (
    # Without honorLabels, `pod` is the exporter's own.
    ("namespace", "pod", "", ".*(dcgm|metrics)-exporter.*"),
    ("pod", "pod", "", ".*(dcgm|metrics)-exporter.*"),
    ("namespace", "exported_namespace", "$1", "(.+)"),
    ("pod", "exported_pod", "$1", "(.+)"),
    ("hpc_job", "job_id", "$1", "([1-9].*)"),
)

type ReadingKey = tuple[Device, Holder]


class WindowQueries(NamedTuple):
    """The queries of every round. Those with no stated value select the series for which they hold."""

    present: str
    busy: str
    stopped: str
    idle: str
    spinning: str
    profiled: str
    resident: str
    memory_bytes: str
    min_watts: str
    max_watts: str


class HistoryQueries(NamedTuple):
    """The queries about stalled devices. Each value but `peak_watts` is the latest step at which something held."""

    measured_since: str
    busy: str
    sustained: str
    sustained_memory: str
    not_spinning: str
    memory_active: str
    peak_watts: str


def parse_labels(labels: dict[str, str]) -> ReadingKey:
    get = labels.get
    pod = get("pod", "")
    return (
        Device(get("node", ""), get("gpu", ""), get("UUID", ""), get("GPU_I_ID", "")),
        Holder(get("namespace", "") if pod else "", pod, get("hpc_job", ""), "vgpu" in labels),
    )


def get_step(window: float) -> int:
    """Returns the resolution for `window`, in seconds. Two steps without a sample are a gap."""
    return max(1, min(60, int(window // 4)))


def build_node_pattern(nodes: Collection[str]) -> str:
    """Returns a pattern that matches at least `nodes`. No character of a name keeps a meaning in PromQL."""
    return "|".join(re.sub("[^A-Za-z0-9-]", ".", node) for node in sorted(nodes))


def _format_selector(metric: SourceMetric, node_matcher: str = "") -> str:
    is_pattern = not metric.name.isidentifier()
    matchers = ",".join(filter(None, (f'__name__=~"{metric.name}"' * is_pattern, metric.matcher, node_matcher)))
    return f"{'' if is_pattern else metric.name}{matchers and f'{{{matchers}}}'}"


def _select_series(
    function: str, signal: Signal, seconds: float, condition: tuple[str, float] | None, nodes: str = ""
) -> str:
    """Returns the series of `signal` whose `function` over `seconds` meets `condition`, or all in the signal's unit.

    Each name has its own selector: a range function drops the name, after which equal label sets are an error.
    """
    terms = []
    for metric in signal:
        scale = "" if metric.unit == 1 else f"*{1 / metric.unit:.10g}"
        suffix = f"{condition[0]}{condition[1] * metric.unit:.10g}" if condition else scale
        for node_matcher in [f'{label}=~"{nodes}"' for label in metric.node_labels] if nodes else [""]:
            terms.append(f"{function}_over_time({_format_selector(metric, node_matcher)}[{seconds:.0f}s]){suffix}")
    return " or ".join(terms)


def _relabel_series(expression: str, *, has_holder: bool = True) -> str:
    for target, source, replacement, pattern in _DEVICE_RELABELLING + (_HOLDER_RELABELLING if has_holder else ()):
        expression = f'label_replace({expression},"{target}","{replacement}","{source}","{pattern}")'
    return expression


def _aggregate_series(*terms: str, operator: str = "max") -> str:
    """Merges duplicate scrapes, and the series before and after an exporter's restart or upgrade."""
    return f"{operator} by({_LABELS})({_relabel_series(' or '.join(terms))})"


def _select_present(signal: Signal, step: int, nodes: str = "") -> str:
    # The comparison excludes NaN.
    return _aggregate_series(_select_series("max", signal, 2 * step, (">=", 0), nodes))


def _select_covered(signal: Signal, window: float) -> str:
    """Returns the series that began before `window` and have no gap in it."""
    step = get_step(window)
    step_count = math.ceil(window / step) + 1
    return f"(count_over_time({_select_present(signal, step)}[{step_count * step}s:{step}s])>={step_count})"


def _select_busy(window: float, max_dram: float) -> str:
    sampled = (*signals.COMPUTE, *signals.MEMORY_UTILISATION, *signals.VIDEO)
    return _aggregate_series(
        _select_series("max", sampled, window, (">", signals.MAX_STOPPED_COMPUTE)),
        _select_series("max", signals.DRAM, window, (">", max_dram)),
        _select_series("max", signals.TENSOR, window, (">", signals.MAX_STOPPED_TENSOR)),
    )


def _select_high_power(seconds: float) -> Iterator[str]:
    """Yields a term for each group of models that have their own limit for a GPU that spins."""
    for models, watts in signals.MAX_SPINNING_WATTS_BY_MODEL.items():
        matcher = f'modelName=~".* ({models})([ -].*)?"'
        power = tuple(metric._replace(matcher=f"{metric.matcher},{matcher}") for metric in signals.POWER[:2])
        yield _select_series("max", power, seconds, (">", watts))


def _select_memory_active(seconds: float, nodes: str = "") -> str:
    sampled = _select_series("max", signals.MEMORY_UTILISATION, seconds, (">", 0), nodes)
    return f"{sampled} or {_select_series('max', signals.DRAM, seconds, ('>', signals.MAX_SPINNING_DRAM), nodes)}"


def _select_not_spinning(seconds: float, nodes: str = "") -> str:
    return _select_series("min", signals.COMPUTE, seconds, ("<", signals.MIN_SPINNING_COMPUTE), nodes)


def build_window_queries(hang_window: float, idle_window: float) -> WindowQueries:
    step, covered = get_step(hang_window), _select_covered(signals.COMPUTE, hang_window)
    busy = _select_busy(hang_window, signals.MAX_STOPPED_DRAM)
    progressing = _aggregate_series(
        _select_not_spinning(hang_window),
        _select_memory_active(hang_window),
        _select_series("max", signals.TENSOR, hang_window, (">", signals.MAX_SPINNING_TENSOR)),
        _select_series("max", signals.FLOATING_POINT, hang_window, (">", signals.MAX_SPINNING_FLOATING_POINT)),
        *_select_high_power(hang_window),
    )
    memory_covered = _select_covered((*signals.MEMORY_UTILISATION, *signals.DRAM), hang_window)
    released = _aggregate_series(
        _select_series("min", signals.MEMORY_USED, hang_window, ("<", signals.MIN_RESIDENT_BYTES))
    )
    # No checkpoint lasts for the idle window, so that query tolerates the DRAM noise of other GPU models.
    busy_in_idle_window = _select_busy(idle_window, signals.MAX_SPINNING_DRAM)
    return WindowQueries(
        present=_select_present(signals.COMPUTE, step),
        busy=busy,
        stopped=f"{covered} unless {busy}",
        idle=f"{_select_covered(signals.COMPUTE, idle_window)} unless {busy_in_idle_window}",
        spinning=f"({covered} and {memory_covered}) unless {progressing}",
        profiled=f"{_select_covered(signals.GRAPHICS, hang_window)} and {_select_covered(signals.DRAM, hang_window)}",
        resident=f"{_select_covered(signals.MEMORY_USED, hang_window)} unless {released}",
        memory_bytes=_aggregate_series(_select_series("max", signals.MEMORY_USED, 2 * step, None)),
        min_watts=_aggregate_series(_select_series("min", signals.POWER, hang_window, None), operator="min"),
        max_watts=_aggregate_series(_select_series("max", signals.POWER, hang_window, None)),
    )


def _find_latest_step(expression: str, lookback: float, step: int) -> str:
    return f"max_over_time(timestamp({expression})[{lookback:.0f}s:{step}s])"


def build_history_queries(lookback: float, step: int, nodes: str) -> HistoryQueries:
    """`nodes` is from `build_node_pattern`, or empty for all nodes."""
    busy = _aggregate_series(_select_series("max", signals.COMPUTE, step, (">", signals.MAX_STOPPED_COMPUTE), nodes))
    memory_active = _aggregate_series(_select_memory_active(step, nodes))

    def select_sustained(expression: str) -> str:
        return f"count_over_time({expression}[{_SUSTAINED_SPAN * step}s:{step}s])>={_SUSTAINED_STEPS}"

    # A series that begins or resumes has one of two consecutive steps. All other steps count as time 0.
    presence = f"count_over_time({_select_present(signals.COMPUTE, step, nodes)}[{2000 * step - 1}ms:{step}s])"
    return HistoryQueries(
        measured_since=f"max_over_time((({presence}==bool 1)*time())[{lookback:.0f}s:{step}s])",
        busy=_find_latest_step(busy, lookback, step),
        sustained=_find_latest_step(select_sustained(busy), lookback, step),
        sustained_memory=_find_latest_step(select_sustained(memory_active), lookback, step),
        not_spinning=_find_latest_step(_aggregate_series(_select_not_spinning(step, nodes)), lookback, step),
        memory_active=_find_latest_step(memory_active, lookback, step),
        peak_watts=_aggregate_series(_select_series("max", signals.POWER, lookback, None, nodes)),
    )


def build_xid_query(lookback: float, step: int, nodes: str = "") -> str:
    """Returns the latest step at which each GPU's gauge changed to each `xid`, with the holder at that step.

    A value that a GPU has had since its series began is no change. A blank gauge has no series, so an Xid that appears
    on a GPU that had other series is one.
    """

    def select_current(signal: Signal) -> str:
        names = "|".join(metric.name for metric in signal if metric.name.isidentifier())
        node_matchers = [f',{label}=~"{nodes}"' for label in signal[0].node_labels] if nodes else [""]
        return " or ".join(f'{{__name__=~"{names}"{matcher}}}' for matcher in node_matchers)

    def select_previous(expression: str) -> str:
        return f"count_over_time({expression}[{_XID_MEMORY_STEPS * step}s:{step}s] offset {step}s)"

    gauge = f"({select_current(signals.XID)})>0<{_MAX_XID}"
    current = f'count_values by({_LABELS})("xid",{_relabel_series(gauge)})'
    values = f'count_values by({_GPU_LABELS})("xid",{_relabel_series(gauge, has_holder=False)})'
    device_series = _relabel_series(select_current(signals.XID + signals.MEMORY_USED), has_holder=False)
    monitored = f"group by({_GPU_LABELS})({device_series})"
    changed = f"{current} unless on({_GPU_LABELS},xid) {select_previous(values)}"
    return _find_latest_step(f"({changed}) and on({_GPU_LABELS}) {select_previous(monitored)}", lookback, step)
