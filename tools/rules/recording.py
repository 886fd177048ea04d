"""Recording rules: rates for an operator's own use, and the legacy Slurm names."""

from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.volcano import metrics as volcano
from gpustall.core.metrics import Metric
from gpustall.domain.slurm_names import SERVED_LEGACY, LegacyName
from gpustall.domain.slurm_names.native import NATIVE_NAME
from tools.rules.model import RecordingRule
from tools.rules.promql import aggregate_by, join_lines, select_own_series
from tools.rules.tunables import LEGACY_WINDOW, RATE_WINDOW, SLURMCTLD_SELECTOR


def _build_rate_query(metric: Metric, names: tuple[str, ...], *matchers: str) -> str:
    """Returns the rate of `metric` by `names`. Replicas count the same events, so it takes their maximum."""
    per_replica = aggregate_by(
        "sum", ("job", "instance", *names), f"rate({select_own_series(metric, *matchers)}[{RATE_WINDOW}])"
    )
    return aggregate_by("max", names, per_replica)


def _build_ratio_query(numerator: str, denominator: str) -> str:
    """Returns `numerator / denominator`, which is absent instead of NaN while `denominator` is 0."""
    return join_lines(numerator, f"/ ({denominator} > 0)")


_DISCARDS = _build_rate_query(volcano.STATEMENTS, (), 'operation="discard"')
RATES = (
    RecordingRule(
        "cluster:gpustall_volcano_commits:rate",
        _build_rate_query(volcano.STATEMENTS, (), 'operation="commit"'),
        "Volcano's commits per second.",
    ),
    RecordingRule("cluster:gpustall_volcano_discards:rate", _DISCARDS, "Volcano's discards per second."),
    RecordingRule(
        "cluster:gpustall_volcano_discards:ratio",
        _build_ratio_query(_DISCARDS, _build_rate_query(volcano.STATEMENTS, ())),
        "The fraction of statements that are discarded. It is near 1 on a healthy, full cluster too.",
    ),
    RecordingRule(
        "cluster_queue_result:gpustall_volcano_allocations:rate",
        _build_rate_query(volcano.ALLOCATIONS, ("queue", "result")),
        "The allocate action's results per second.",
    ),
    RecordingRule(
        "cluster:gpustall_volcano_sessions:rate",
        _build_rate_query(volcano.SESSIONS, ()),
        "Volcano's scheduling cycles per second.",
    ),
    RecordingRule(
        "cluster_node_cause:gpustall_admission_rejections:rate",
        _build_rate_query(admission.REJECTIONS, ("node", "cause")),
        "Kubelet rejections per second.",
    ),
)


def _build_legacy_expression(row: LegacyName) -> str:
    # KEDA fails on two series and reads none as 0, and a controller's pod that is replaced would give both.
    native = rf"max without (instance, pod) (last_over_time(\g<0>{{{SLURMCTLD_SELECTOR}}}[{LEGACY_WINDOW}]))"
    expression = NATIVE_NAME.sub(native, row.expression)
    if " / " in row.expression:
        dividend, divisor = expression.split(" / ", 1)
        expression = join_lines(f"floor({dividend} / ({divisor} > 0))", f"or 0 * {dividend}")
    elif " - " in row.expression:
        expression = f"clamp_min({expression}, 0)"
    for old, new in row.renamed_labels.items():
        expression = f'max without ({new}) (label_replace({expression}, "{old}", "$1", "{new}", "(.*)"))'
    return expression


LEGACY_NAMES = tuple(RecordingRule(row.name, _build_legacy_expression(row)) for row in SERVED_LEGACY.values())
