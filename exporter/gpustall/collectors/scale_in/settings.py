"""The scale-in collector's settings."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gpustall.core.options import DURATION, TEXT, ValueType, declare_option


class LabelRule(NamedTuple):
    key: str
    # None matches any value.
    value: str | None

    def __str__(self) -> str:
        return self.key if self.value is None else f"{self.key}={self.value}"


def _parse_label_rule(text: str) -> LabelRule:
    match = re.fullmatch(r"((?:[a-z0-9.-]{1,253}/)?[\w.-]{1,63})(?:=([\w.-]{0,63}))?", text, re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a label like example.com/busy=true, or a label's key alone")
    return LabelRule(match[1], match[2])


LABEL_RULE = ValueType("KEY[=VALUE]", _parse_label_rule)


@dataclass(frozen=True)
class ScaleInSettings:
    busy_labels: tuple[LabelRule, ...] = declare_option(
        "scale-in.busy-label",
        LABEL_RULE,
        "A label that marks a pod as busy. With a value, any other value means idle; without one, its absence does.",
        repeated=True,
    )
    idle_labels: tuple[LabelRule, ...] = declare_option(
        "scale-in.idle-label",
        LABEL_RULE,
        "A label that marks a pod as idle. With a value, any other value means busy; without one, its absence does.",
        repeated=True,
    )
    busy_conditions: tuple[str, ...] = declare_option(
        "scale-in.busy-condition", TEXT, "A pod condition that is True when busy and False when idle.", repeated=True
    )
    idle_conditions: tuple[str, ...] = declare_option(
        "scale-in.idle-condition", TEXT, "A pod condition that is True when idle and False when busy.", repeated=True
    )
    grace: float = declare_option(
        "scale-in.grace",
        DURATION,
        "How long a new pod may go without its cost or its probe's mark, beyond the probe's own delay.",
        default="2m",
    )
