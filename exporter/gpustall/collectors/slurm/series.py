"""Adds the usable bodies to a report. Each is rendered again only if it or the defect evidence changes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from gpustall.collectors.base import Report
from gpustall.collectors.slurm.corrections import gather_evidence
from gpustall.collectors.slurm.name_sets import NameSets
from gpustall.collectors.slurm.parsing import MetricsBody
from gpustall.collectors.slurm.rendering import build_block
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.core.cache import Cache
from gpustall.core.exposition import Block


class SlurmSeries:
    def __init__(self, cache: Cache[str, Any], settings: SlurmSettings, cluster: str, max_series: int) -> None:
        self._get_cached = cache.get
        self._settings = settings
        self._build_name_sets = partial(NameSets, settings=settings, cluster=cluster, max_series=max_series)

    def add_to_report(
        self, report: Report, bodies: Mapping[str, MetricsBody], counters: Mapping[str, int], now: float
    ) -> Iterator[None]:
        evidence = self._get_cached("evidence", bodies, partial(gather_evidence, bodies))
        name_sets = []
        for endpoint, body in bodies.items():
            sets = self._get_cached(endpoint, body, partial(self._build_name_sets, body))
            if "normalised" in self._settings.names:
                render = partial(sets.render_normalised, evidence, counters)
                report.blocks.append(self._get_cached(f"normalised {endpoint}", (body, evidence), render))
            report.endpoints[endpoint] = sets.uncapped_block
            report.overflow |= sets.overflow
            name_sets.append(sets)
            yield
        timestamp = now if self._settings.timestamps else None
        report.blocks.append(
            self._get_cached("bare", (bodies, timestamp), partial(_build_unprefixed_block, name_sets, timestamp))
        )


def _build_unprefixed_block(name_sets: Iterable[NameSets], timestamp: float | None) -> Block:
    # A later Slurm could put one family on two endpoints, and a body must not repeat a name.
    by_name = {family.name: family for sets in name_sets for family in sets.unprefixed_families}
    return build_block(list(by_name.values()), timestamp)
