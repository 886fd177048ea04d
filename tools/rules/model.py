"""The data types of recording rules, alerts and inhibitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpustall.domain.findings import Cause
from tools.rules.tunables import format_placeholder

type Severity = Literal["critical", "warning", "info"]
type Dashboard = Literal["overview", "slurm", "autoscaling", "scheduling", "nodes"]


@dataclass(frozen=True)
class Escalation:
    """A second rule under the same name. A rule's severity never changes, since that would restart its `for`."""

    expression: str
    description: str
    when: str
    severity: Severity = "critical"
    # If this rule inhibits the warning: the warning's `keep_firing_for`, which must be shorter than the alert's.
    # Alertmanager can send an inhibited alert that resolves in the same evaluation as its inhibitor.
    warning_keep_firing_for: str = ""


class Substitution(NamedTuple):
    """Findings that other alerts on the same node also stand for. Those alerts suppress the findings' effects."""

    findings: str
    # The matchers for those alerts.
    alerts: str


@dataclass(frozen=True)
class AlertFindings:
    """The findings that an alert stands for, through which it takes part in the causal graph."""

    # The alert's labels that identify its findings, in addition to the cluster label.
    labels: tuple[str, ...]
    # Results of `graph.group_findings`. A selector omits the labels that its alerts lack.
    selectors: Sequence[str]
    # If False, the alert can be suppressed, but does not suppress the effects of these findings.
    covers: bool = True
    # With `covers` False, selects the findings whose effects the alert does suppress.
    covering_findings: str = ""
    # If True, a finding also counts as covered while another alert fires for it.
    is_fallback: bool = False
    # If True, an aggregate finding raises the alert once, without a location.
    has_aggregate: bool = False
    # Selects the critical alerts that inhibit this one on their node. Those nodes do not raise the aggregate's alert.
    node_inhibitors: str = ""
    substitution: Substitution | None = None


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Severity
    pending_for: str
    # An alert outlasts those that it inhibits, or they would be sent as it resolves.
    keep_firing_for: str = "1m"
    # In addition to the cluster label and `severity`.
    labels: tuple[str, ...]
    expression: str
    findings: AlertFindings | None = None
    summary: str
    description: str
    # The description ends with the meaning and remedy of whichever of these applies.
    causes: Sequence[Cause] = ()
    # Finds the current cause, for an alert that has no `cause` label.
    cause_query: str = ""
    # By template condition, text that replaces the cause's where more is known.
    special_cases: Mapping[str, str] = field(default_factory=dict)
    dashboard: Dashboard
    # The status page's query parameters, as templates.
    status_filter: Mapping[str, str] = field(default_factory=dict)
    escalation: Escalation | None = None

    @property
    def defaults(self) -> dict[str, str]:
        fields = {"for": self.pending_for, "keepFiringFor": self.keep_firing_for, "severity": self.severity}
        if self.escalation and self.escalation.warning_keep_firing_for:
            fields["warningKeepFiringFor"] = self.escalation.warning_keep_firing_for
        return fields | ({"escalatedSeverity": self.escalation.severity} if self.escalation else {})

    def get_placeholder(self, name: str) -> str:
        return format_placeholder(f"{self.name}.{name}")


class RecordingRule(NamedTuple):
    name: str
    expression: str
    help: str = ""
    labels: Mapping[str, str] = {}


class Matcher(NamedTuple):
    label: str
    operator: Literal["=", "!=", "=~", "!~"]
    value: str


@dataclass(frozen=True, kw_only=True)
class Inhibition:
    reason: str
    sources: Sequence[Alert]
    targets: Sequence[Alert]
    source_matchers: Sequence[Matcher] = ()
    target_matchers: Sequence[Matcher] = ()
    # In addition to the cluster label.
    equal: tuple[str, ...] = ()


def parse_minutes(duration: str) -> int:
    """Returns the number of minutes in a default `duration`, such as `5m` or `2h`."""
    return int(duration[:-1]) * {"m": 1, "h": 60}[duration[-1]]
