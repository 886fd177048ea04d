"""PromQL fragments that every area uses."""

import re
import textwrap
from collections.abc import Iterable

from gpustall.core.metrics import Metric
from gpustall.domain.findings import Cause
from gpustall.engine import health
from tools.rules.tunables import BRIDGE, CLUSTER, SELECTOR, WARM_UP

WORKLOAD = ("namespace", "workload", "workload_type")
_PLAIN_SELECTOR = re.compile(r"\w+(\{[^{}]*\})?")
_MAX_LINE_LENGTH = 100


def select_series(metric: Metric, *matchers: str) -> str:
    """Selects `metric` from any job, because the series that an alert joins with may come from another release."""
    return f"{metric.name}{{{', '.join(matchers)}}}" if matchers else metric.name


def select_own_series(metric: Metric, *matchers: str) -> str:
    """Selects `metric` from the jobs that the `selector` setting matches, for the series that trigger an alert."""
    return select_series(metric, *matchers, str(SELECTOR))


def format_labels(*names: str) -> str:
    return f"({', '.join((str(CLUSTER), *names))})"


def wrap_in_parentheses(expression: str) -> str:
    if "\n" not in expression and len(expression) <= _MAX_LINE_LENGTH:
        return f"({expression})"
    return f"(\n{textwrap.indent(expression, '  ')}\n)"


def join_lines(*parts: str) -> str:
    return "\n".join(parts)


def aggregate_by(operator: str, names: tuple[str, ...], expression: str) -> str:
    """Aggregates `expression` by the cluster label and `names`, which also merges the replicas' copies."""
    return f"{operator} by {format_labels(*names)} {wrap_in_parentheses(expression)}"


def select_last_over_time(expression: str, window: object = BRIDGE) -> str:
    if _PLAIN_SELECTOR.fullmatch(expression):
        return f"last_over_time({expression}[{window}])"
    return f"last_over_time({wrap_in_parentheses(expression)}[{window}:])"


def select_warmed_up_replicas(collector: str, sources: str) -> str:
    """Selects the replicas that have run, and read `sources`, for long enough to have reported any problem."""
    up = select_series(health.COLLECTOR_UP, f'collector=~"{collector}"', f'source=~"({sources})([./].+)?"')
    return join_lines(
        aggregate_by("min", ("job", "instance"), f"min_over_time({up}[{WARM_UP}])") + " == 1",
        f"and on {format_labels('job', 'instance')}",
        f"process_start_time_seconds == process_start_time_seconds offset {WARM_UP}",
    )


def fill_gaps(problem: str, names: tuple[str, ...], *, liveness_series: str, on: tuple[str, ...] = ("job",)) -> str:
    """Selects the current series of `problem`, or its recent ones unless `liveness_series` shows a live replica.

    A gap restarts `for`, and `keep_firing_for` helps only once an alert fires. A range alone would fill the gap, but
    would also make a brief problem last long enough to fire.
    """
    gap_series = join_lines(
        select_last_over_time(problem), f"unless on {format_labels(*on)} {wrap_in_parentheses(liveness_series)}"
    )
    return join_lines(aggregate_by("max", names, problem), "or " + aggregate_by("max", names, gap_series))


def build_cause_pattern(*groups: Iterable[Cause]) -> str:
    """Returns a regular expression that matches the names of the causes in `groups`."""
    return "|".join(cause.name for group in groups for cause in group)
