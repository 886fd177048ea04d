"""Keeps a finding's id while a collector, lacking a source, diagnoses the same objects less precisely."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpustall.core.sources import Source
from gpustall.core.text import format_list
from gpustall.domain.findings import Finding
from gpustall.domain.pods import Pod


class SubstituteTracker:
    """Tracks the findings that ended when a source expired, and the substitutes that appeared for them.

    A substitute is a new finding whose objects all belong to such findings. If its cause differs from theirs, it must
    appear in the round in which the expired sources change, because a later one can be a new fault.
    """

    def __init__(self) -> None:
        self._expired_sources: Collection[Source] = frozenset()
        # The confirmed findings that ended when a source expired, by id.
        self._originals: dict[str, Finding] = {}
        # The ids of the originals, by the id of their substitute.
        self._original_ids: dict[str, set[str]] = {}
        # The ids of the substitutes that are reported under the id of their original, by that id.
        self.renamed_ids: dict[str, str] = {}

    @property
    def original_ids(self) -> Collection[str]:
        return self._originals.keys()

    def replace_substitutes(
        self, findings: list[Finding], previous: Mapping[str, Finding], expired_sources: frozenset[Source]
    ) -> list[Finding]:
        """Returns `findings` without the ids of substitutes. `previous` is the last result, by id.

        A confirmed substitute for one original with the same cause takes its id. Otherwise the originals are kept.
        """
        self.renamed_ids = {}
        has_changed, self._expired_sources = expired_sources != self._expired_sources, expired_sources
        if not expired_sources:
            self._originals, self._original_ids = {}, {}
        elif has_changed:
            self._originals = {
                id: finding for id, finding in previous.items() if finding.is_confirmed
            } | self._originals
        if not self._originals:
            return findings

        current = {finding.id: finding for finding in findings}
        self._drop_originals(current, keeps_unmatched=has_changed)
        self._match_substitutes(
            [finding for id, finding in current.items() if id not in previous and id not in self._original_ids],
            allows_other_cause=has_changed,
        )
        substitutes: dict[str, list[Finding]] = {}
        for substitute_id, original_ids in self._original_ids.items():
            for id in sorted(original_ids):
                substitutes.setdefault(id, []).append(current[substitute_id])
        names = format_list(sorted(source.name for source in expired_sources), 3)
        result = [finding for finding in findings if finding.id not in self._original_ids]
        for id, (first, *others) in substitutes.items():
            original = self._originals[id]
            is_one_to_one = not others and len(self._original_ids[first.id]) == 1
            if is_one_to_one and first.cause == original.cause and first.is_confirmed:
                self.renamed_ids[id] = first.id
                result.append(replace(first, id_scope=original.get_id_scope(), since=original.since))
            else:
                result.append(_build_retained_finding(original, [first, *others], names))
        return result

    def list_idle_pods(self) -> list[Pod]:
        """Returns the pods that held GPUs without running when their findings ended with a source."""
        return [pod for finding in self._originals.values() for pod in finding.idle_pods]

    def _drop_originals(self, current: Mapping[str, Finding], *, keeps_unmatched: bool) -> None:
        """Drops the originals that are `current` again and, unless `keeps_unmatched`, those whose substitutes ended."""
        matched_ids = set[str]().union(*self._original_ids.values())
        self._original_ids = {
            id: remaining_ids
            for id, original_ids in self._original_ids.items()
            if id in current and (remaining_ids := {other for other in original_ids if other not in current})
        }
        unmatched_ids = set() if keeps_unmatched else matched_ids.difference(*self._original_ids.values())
        self._originals = {
            id: finding for id, finding in self._originals.items() if id not in current and id not in unmatched_ids
        }

    def _match_substitutes(self, new_findings: Collection[Finding], *, allows_other_cause: bool) -> None:
        by_object: dict[str, list[Finding]] = {}
        for original in self._originals.values() if new_findings else ():
            for reference in original.objects:
                by_object.setdefault(reference, []).append(original)
        for finding in new_findings:
            matches = [
                _select_ids(by_object.get(reference, ()), finding, allows_other_cause=allows_other_cause)
                for reference in finding.objects
            ]
            if matches and all(matches):
                self._original_ids[finding.id] = set[str]().union(*matches)


def _select_ids(originals: Collection[Finding], substitute: Finding, *, allows_other_cause: bool) -> set[str]:
    """Returns the ids of the `originals` that have the cause of `substitute`, or else of all if that is allowed."""
    same_cause_ids = {original.id for original in originals if original.cause == substitute.cause}
    return same_cause_ids or {original.id for original in originals if allows_other_cause}


def _build_retained_finding(original: Finding, substitutes: Sequence[Finding], source_names: str) -> Finding:
    """Returns `original` with a note, and with only the GPUs that its `substitutes` still report."""
    idle_keys = {pod.key for finding in substitutes for pod in finding.idle_pods}
    waiting_keys = {pod.key for finding in substitutes for pod in finding.waiting_pods}
    unavailable = {key: gpus for finding in substitutes for key, gpus in finding.unavailable_gpus.items()}
    requested = {key: gpus for finding in substitutes for key, gpus in finding.requested_gpus.items()}
    inactive = {key: gpus for finding in substitutes for key, gpus in finding.inactive_gpus.items()}
    note = f"This diagnosis is from before {source_names} became unreadable. Other sources still show a problem here."
    return replace(
        original,
        evidence=[note, *original.evidence],
        suspected=original.suspected or all(finding.cause != original.cause for finding in substitutes),
        idle_pods=[pod for pod in original.idle_pods if pod.key in idle_keys],
        waiting_pods=[pod for pod in original.waiting_pods if pod.key in waiting_keys],
        unavailable_gpus={key: unavailable[key] for key in original.unavailable_gpus if key in unavailable},
        inactive_gpus={key: inactive[key] for key in original.inactive_gpus if key in inactive},
        requested_gpus={key: requested[key] for key in original.requested_gpus if key in requested},
    )
