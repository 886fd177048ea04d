"""Recording rules for lost GPU-hours.

No aggregation of `increase()` over the counter is right: `sum` counts two replicas twice, `max` loses time when a pod
is replaced, and both miss what a new series counted before its first scrape. So these rules integrate the gauge, and
use the counter only to tell whether a replica's sources are up.
"""

from gpustall.engine import health
from tools.rules.model import RecordingRule
from tools.rules.promql import aggregate_by, format_labels, join_lines, select_own_series, wrap_in_parentheses
from tools.rules.tunables import ACCOUNTING_INTERVAL, RATE_WINDOW

_ATTRIBUTION_LABELS = ("collector", "cause", "namespace")
_REPLICA = ("job", "instance")
_SECONDS = select_own_series(health.LOST_SECONDS)
# Two scrapes in quick succession can return the same diagnosis, so one unchanged sample is not enough.
_STOPPED = f"idelta({_SECONDS}[{RATE_WINDOW}]) == 0 and {_SECONDS} == {_SECONDS} offset 15s"
_COUNTED = join_lines(select_own_series(health.LOST), f"and {_SECONDS}", f"unless {wrap_in_parentheses(_STOPPED)}")

# Replicas can attribute one GPU to different causes, as after a restart, so all causes come from one replica: the one
# that reports the most lost GPUs, and then the oldest.
_TOTAL = aggregate_by("sum", _REPLICA, _COUNTED)
_STARTED = aggregate_by("max", _REPLICA, "process_start_time_seconds")
_BEST_REPLICA = f"topk by {format_labels('job')} " + wrap_in_parentheses(
    join_lines("1,", _TOTAL, f"- {_STARTED} / 1e12", f"or {_TOTAL}")
)

LOST_GPUS = RecordingRule(
    "cluster_cause_namespace:gpustall_lost_gpus:max",
    aggregate_by(
        "max",
        _ATTRIBUTION_LABELS,
        join_lines(wrap_in_parentheses(_COUNTED), f"and on {format_labels(*_REPLICA)} {_BEST_REPLICA}"),
    ),
    "Lost GPUs whose sources are up, counted once across replicas.",
)
LOST_HOURS = RecordingRule(
    "cluster_cause_namespace:gpustall_lost_gpu_hours:increase",
    f"{LOST_GPUS.name} * {ACCOUNTING_INTERVAL} / 3600",
    "GPU-hours lost in one evaluation interval. Add them up with `sum_over_time`.",
)
ACCOUNTING = (LOST_GPUS, LOST_HOURS)
