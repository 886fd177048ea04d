"""The metric names of Slinky's and vpenso's Slurm exporters, and their replacements."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpustall.domain.slurm_names.native import NATIVE, read_table
from gpustall.domain.slurm_names.queries import LabelMatcher, build_native_query, build_normalised_query

_RENAMED_LABELS = {"user": "username"}
_DROPPED_LABELS = ("userid", "status")


@dataclass(frozen=True)
class LegacyName:
    name: str
    # slinky-0.3-0.4, slinky-0.1-0.2 or vpenso-0.20.
    exporter: str
    labels: tuple[str, ...]
    # exact, derived, relabel, label-lost, differs or impossible.
    mapping: str
    # PromQL over native names. It and the endpoint are empty where the mapping is impossible.
    expression: str
    endpoint: str
    # Where the meaning, the unit or the labels differ, in sentences.
    note: str

    @property
    def is_served(self) -> bool:
        """Whether it is in gpustall's legacy set."""
        return self.exporter.startswith("slinky") and bool(self.expression) and self.name not in NATIVE

    @property
    def renamed_labels(self) -> dict[str, str]:
        """Old to native. The normalised set also renames `node` to `slurm_node`."""
        return {old: new for old, new in _RENAMED_LABELS.items() if old in self.labels}

    @property
    def dropped_labels(self) -> tuple[str, ...]:
        return tuple(label for label in self.labels if label in _DROPPED_LABELS)

    def build_native_query(self, matchers: Sequence[LabelMatcher] = ()) -> str | None:
        """Returns PromQL that replaces `name{matchers}`. Matchers are renamed or dropped with their labels."""
        return build_native_query(self.expression, self._translate_matchers(matchers)) if self.expression else None

    def build_normalised_query(self, matchers: Sequence[LabelMatcher] = ()) -> str | None:
        """Returns the same query over gpustall_slurm_*, or None if that set lacks the quantity."""
        return build_normalised_query(self.expression, self._translate_matchers(matchers)) if self.expression else None

    def _translate_matchers(self, matchers: Sequence[LabelMatcher]) -> list[LabelMatcher]:
        return [
            LabelMatcher(self.renamed_labels.get(label, label), operator, value)
            for label, operator, value in matchers
            if label not in self.dropped_labels
        ]


LEGACY = tuple(
    LegacyName(
        name=row["legacy_name"],
        exporter=row["exporter"],
        labels=tuple(filter(None, row["legacy_labels"].split(","))),
        mapping=row["mapping"],
        expression=row["native_expression"],
        endpoint=row["native_endpoint"],
        note=row["note"],
    )
    for row in read_table("legacy.tsv")
)
SERVED_LEGACY = {row.name: row for row in LEGACY if row.is_served}
_RETIRED = {row.name: row for row in reversed(LEGACY) if row.name not in NATIVE}


def find_retired_name(name: str) -> LegacyName | None:
    """Returns the row for a retired `name`, and None for any other, including one that slurmctld serves."""
    return _RETIRED.get(name)
