"""Fragments of the Go templates in alert descriptions. Optional sentences start with a space."""

import json
import re
from collections.abc import Iterable, Mapping

from gpustall.core.metrics import Metric
from gpustall.domain.findings import Cause
from tools.rules.graph import AGGREGATED_FINDINGS
from tools.rules.promql import select_last_over_time, select_series
from tools.rules.tunables import CLUSTER

_ALERT_LABEL = re.compile(r"<([\w@]+)>")


def format_label(name: str) -> str:
    return f"{{{{ $labels.{name} }}}}"


def _format_quantity(value: str, singular: str, plural: str) -> str:
    return f'{{{{ printf "%.6g" {value} }}}} {{{{ if eq {value} 1.0 }}}}{singular}{{{{ else }}}}{plural}{{{{ end }}}}'


def format_value_count(singular: str, plural: str) -> str:
    """Returns a template for the alert's value, followed by `singular` or `plural`, which may include a verb."""
    return _format_quantity("$value", singular, plural)


def format_if_label(name: str, text: str, otherwise: str = "") -> str:
    return f"{{{{ if $labels.{name} }}}}{text}{'{{ else }}' if otherwise else ''}{otherwise}{{{{ end }}}}"


# Follows a noun, as in "2 pods of job ml/train".
OWNER_TEXT = format_if_label(
    "workload",
    f" of {format_label('workload_type')} {format_label('namespace')}/{format_label('workload')}",
    format_if_label("namespace", f" with no owner in {format_label('namespace')}"),
)


def match_alert_labels(*names: str) -> str:
    """Returns matchers that compare the cluster label and `names` with the alert's, for `build_query_pipeline`."""
    return ", ".join(f"{name}=<{name}>" for name in (str(CLUSTER), *names))


def build_query_pipeline(query: str) -> str:
    """Returns a template pipeline that runs `query`, in which `<name>` is the alert's label `name`.

    It is for values that change while the alert is active.
    """
    arguments = " ".join(f"$labels.{name}" for name in _ALERT_LABEL.findall(query))
    return f"printf {json.dumps(_ALERT_LABEL.sub('%q', query))} {arguments} | query"


def select_latest(metric: Metric, *matchers: str) -> str:
    """Selects one replica's copy of each series of `metric`, or the last values while gpustall restarts."""
    selector, deduplication = select_series(metric, *matchers), f"max by ({', '.join(metric.labels)})"
    return f"({deduplication} ({selector}) or on () {deduplication} ({select_last_over_time(selector)}))"


def format_label_values(query: str, name: str, sentence: str = "{}") -> str:
    """Returns a template for `sentence` with the values of the label `name` in place of `{}`.

    It renders nothing if `query` has no results.
    """
    item = f"{{{{ if $i }}}}, {{{{ end }}}}{{{{ $found.Labels.{name} }}}}"
    values = f'{{{{ range $i, $found := sortByLabel "{name}" . }}}}{item}{{{{ end }}}}'
    return (
        f"{{{{ with {build_query_pipeline(f'group by ({name}) ({query})')} "
        f"}}}}{sentence.replace('{}', values)}{{{{ end }}}}"
    )


def format_node_names(query: str) -> str:
    """Returns a template for a sentence that names up to ten of the nodes in `query`."""
    return format_label_values(f"topk(10, group by (node) ({query}))", "node", " They include {}.")


def format_amount(sentence: str, query: str, noun: str = "GPU") -> str:
    """Returns a template for `sentence` with the sum of `query`, such as "8 GPUs", in place of `{}`.

    It renders nothing if the sum is 0 or unknown.
    """
    text = sentence.replace("{}", _format_quantity("$n", noun, f"{noun}s"))
    return (
        f"{{{{ with {build_query_pipeline(f'sum({query}) > 0')} }}}}{{{{ $n := first . | value }}}} {text}{{{{ end }}}}"
    )


def select_aggregated_findings(collector: str, *matchers: str) -> str:
    """Selects the findings of `collector` that are part of an aggregate finding."""
    return f"""{AGGREGATED_FINDINGS}{{{", ".join((f'collector="{collector}"', *matchers))}}}"""


def format_explanation(causes: Iterable[Cause], query: str, special_cases: Mapping[str, str]) -> str:
    """Returns a template for the cause's meaning and remedy.

    The cause is that of the first result of `query`, or the alert's `cause` label if `query` is empty.
    """
    general = {f'eq $cause "{cause.name}"': f"{cause.meaning} {cause.remedy}" for cause in causes}
    branches = "{{ else ".join(
        f"if {condition} }}}} {text}" for condition, text in (*special_cases.items(), *general.items())
    )
    if not branches:
        return ""
    cause = f"{{{{ with {build_query_pipeline(query)} }}}}{{{{ $cause := (first .).Labels.cause }}}}" if query else ""
    return f"{cause or '{{ with $cause := $labels.cause }}'}{{{{ {branches}{{{{ end }}}}{{{{ end }}}}"


def build_status_filter(collector: str, *names: str) -> dict[str, str]:
    return {"collector": collector} | {name: f"{{{{ $labels.{name} | urlquery }}}}" for name in names}
