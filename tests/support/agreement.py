"""Compares a continuous run with a single run."""

from gpustall.domain.events import EVENTS
from tests.support.harness import CollectorHarness, parse_timestamp


def get_findings_in_both_modes(collectors, objects, age):
    """Returns the findings of a continuous and of a single run, `age` seconds after the last object was created.

    `objects` maps each kind to its list. `since` is left out, because a continuous run gives one to every finding.
    """
    items = (item for kind, group in objects.items() if kind is not EVENTS for item in group)
    now = max(parse_timestamp(item["metadata"]["creationTimestamp"]) for item in items) + age
    harnesses = (CollectorHarness(*collectors, objects=objects, now=now, is_continuous=mode) for mode in (True, False))
    return [[finding | {"since": None} for finding in harness.get_findings()] for harness in harnesses]


def group_by_api_kind(objects, kinds):
    """Returns each of `kinds` with its `objects`. Unlike `group_by_kind`, it tells a batch Job from a Volcano Job."""
    return {
        kind: [
            item for item in objects if (item["apiVersion"].rpartition("/")[0], item["kind"]) == (kind.group, kind.kind)
        ]
        for kind in kinds
    }
