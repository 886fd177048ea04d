"""Selects the Events to evict from a full store, so that a storm of one reason cannot displace the others."""

import heapq
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpustall.domain.events import Event

SUCCESS_REASONS = frozenset({"Pulled", "SuccessfulAttachVolume"})
# Warnings that stop no pod, so no diagnosis depends on them. Kyverno writes the first for each object that it audits.
_ADVISORY_REASONS = frozenset({"PolicyViolation", "DNSConfigForming", "MissingClusterDNS", "ProbeWarning"})

_get_sort_key = operator.attrgetter("sort_key")


def is_evidence(event: Event) -> bool:
    """Returns whether a finding or its cause could be lost with `event`."""
    return event.reason not in SUCCESS_REASONS and event.reason not in _ADVISORY_REASONS


def _sort_by_fair_share(events: Iterable[Event], get_group: Callable[[Event], Hashable]) -> list[Event]:
    """Returns `events` in round-robin order between their groups, so that the end has those of the largest groups."""
    counts: Counter[Hashable] = Counter()

    def count_event(event: Event) -> int:
        counts[group := get_group(event)] += 1
        return counts[group]

    return sorted(events, key=count_event)


def select_evictions(events: Sequence[Event], count: int) -> list[Event]:
    """Returns up to `count` of `events`: those that are no evidence, if there are enough to be worth a pass.

    The rest come from the most numerous reason, in it from the most numerous namespace, and there the oldest.
    """
    selected = heapq.nsmallest(count, (event for event in events if not is_evidence(event)), key=_get_sort_key)
    if len(selected) > count // 10:
        return selected
    by_namespace = _sort_by_fair_share(
        sorted(filter(is_evidence, events), key=_get_sort_key, reverse=True),
        lambda event: (event.reason, event.namespace),
    )
    return [*selected, *_sort_by_fair_share(by_namespace, lambda event: event.reason)[len(selected) - count :]]
