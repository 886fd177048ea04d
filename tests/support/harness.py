"""Runs real collectors on objects given as dicts, under a clock that the test sets."""

from datetime import datetime

import msgspec

from gpustall.core.clock import ManualClock
from gpustall.core.options import Settings
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.runner import Monitor
from tests.support.scrape import Scrape


def parse_timestamp(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def group_by_kind(objects, kinds):
    """Returns each of `kinds` with the `objects` of that kind, as `CollectorHarness` takes them."""
    return {kind: [item for item in objects if item["kind"] == kind.kind] for kind in kinds}


class CollectorHarness:
    def __init__(
        self, *collector_types, objects=None, now="2026-01-05T12:00:00Z", settings=(), is_continuous=True, namespaces=()
    ):
        """`objects` maps each kind to its initial list. A kind that is absent, or maps to None, is not yet listed."""
        self.clock = ManualClock(parse_timestamp(now) if isinstance(now, str) else now)
        self.settings = Settings(*settings)
        self.snapshot = Snapshot(self.clock, is_continuous=is_continuous, namespaces=namespaces)
        self.collectors = [collector_type(self.snapshot, self.settings) for collector_type in collector_types]
        self.monitor = Monitor(self.snapshot, self.collectors, self.settings)
        for kind, items in (objects or {}).items():
            if items is not None:
                self.put(kind, *items)

    def put(self, kind, *objects):
        """Adds or changes objects. The first call for a kind is its first list, even with no objects."""
        store = self.snapshot.get_store(kind)
        is_initial = all(source.last_success is None for source in store.sources.values())
        for item in objects:
            store.put(kind.convert(msgspec.convert(item, kind.wire_type)), is_initial=is_initial)
        for source in store.sources.values():
            source.record_success()

    def delete(self, kind, item):
        self.snapshot.get_store(kind).delete((item["metadata"].get("namespace", ""), item["metadata"]["name"]))

    def fail(self, kind, state):
        for source in self.snapshot.get_store(kind).sources.values():
            source.record_failure(state, "staged by a test")

    def diagnose(self):
        diagnosis = self.monitor.diagnose()
        errors = [source.detail for source in diagnosis.sources if source.source == "diagnosis"]
        assert not errors, errors
        assert len({finding.id for finding in diagnosis.findings}) == len(diagnosis.findings), "ids repeat"
        assert {finding.cause for finding in diagnosis.findings} <= {
            c for collector in self.collectors for c in collector.causes
        }
        return diagnosis

    def scrape(self):
        return Scrape(self.diagnose().render_exposition())

    def get_findings(self):
        """Returns the findings as /api/v1/findings serves them."""
        return self.diagnose().document["findings"]
