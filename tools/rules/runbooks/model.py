"""The data type of a runbook. Commands name an alert's labels as shell variables: `$NODE` for `node`."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpustall.domain.findings import Step
from tools.rules.model import Alert


@dataclass(frozen=True, kw_only=True)
class Runbook:
    alert: Alert
    meaning: str
    impact: str
    diagnosis: Sequence[Step]
    mitigation: Sequence[Step]
