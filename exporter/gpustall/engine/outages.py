"""Records the outages of each collector's sources, which decide whether a finding that has ended is resolved."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass

from gpustall.core.clock import Clock
from gpustall.core.sources import Source, SourceState
from gpustall.domain.source_recovery import SETTLING_SECONDS


@dataclass(slots=True)
class _Outage:
    start_round: int
    # True if data was missing, and False if the last data was still reported.
    lacks_data: bool
    end_round: int | None = None
    # On the monotonic clock.
    end_time: float = 0.0


class OutageLog:
    """The outages that are in progress, and those with missing data that ended in the last SETTLING_SECONDS.

    Rounds are diagnoses, counted from 1. A finding does not depend on an outage that was in progress when it opened,
    so a source that is never readable makes no finding unknown.
    """

    def __init__(self, clock: Clock) -> None:
        self.round = 0
        self._clock = clock
        # By source or collector name, and by `lacks_data`.
        self._outages: dict[tuple[Hashable, bool], _Outage] = {}
        self._by_collector: dict[str, list[_Outage]] = {}

    def start_round(
        self, sources: Iterable[Source], dependencies: Mapping[str, Iterable[Source]], withheld: Iterable[str]
    ) -> None:
        """Records the states of `sources`, and the names of the collectors whose report is `withheld`.

        `dependencies` has the sources that each collector reads, by collector name.
        """
        self.round += 1
        now = self._clock.get_monotonic_time()
        keys: set[tuple[Hashable, bool]] = {(collector, True) for collector in withheld}
        for source in sources:
            if source.state is SourceState.PAUSED or source.incomplete_detail or not (source.up or source.is_idle):
                keys.add((source, not source.is_usable))
        for key, outage in list(self._outages.items()):
            if key not in keys and outage.end_round is None:
                outage.end_round, outage.end_time = self.round, now
            if outage.end_round and (key in keys or not outage.lacks_data or now - outage.end_time >= SETTLING_SECONDS):
                del self._outages[key]
        for key in keys - self._outages.keys():
            self._outages[key] = _Outage(self.round, lacks_data=key[1])
        self._by_collector = {
            collector: [
                self._outages[owner, lacks_data]
                for owner in (collector, *collector_sources)
                for lacks_data in (False, True)
                if (owner, lacks_data) in self._outages
            ]
            for collector, collector_sources in (dependencies.items() if self._outages else ())
        }

    def has_outage_after(self, open_round: int, collectors: Collection[str]) -> bool:
        """Returns whether one of `collectors` has an outage that started after `open_round`."""
        return any(outage.start_round > open_round for outage in self._iter_outages(collectors))

    def has_gained_data(self, open_round: int, collector: str) -> bool:
        """Returns whether data that `collector` lacked in `open_round` has arrived in the current round."""
        return any(
            outage.start_round <= open_round and outage.end_round == self.round
            for outage in self._iter_outages([collector])
        )

    def _iter_outages(self, collectors: Collection[str]) -> Iterable[_Outage]:
        return (outage for collector in collectors for outage in self._by_collector.get(collector, ()))
