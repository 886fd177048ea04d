"""Puts a synthetic cluster into the collectors without a server."""

import json

from gpustall.cli.cluster import COLLECTOR_TYPES
from tests.support.harness import CollectorHarness

KUBERNETES_COLLECTORS = [collector for collector in COLLECTOR_TYPES if not collector.name.startswith("slurm")]


def _get_listing_key(kind):
    """Returns the key of `kind` in a cluster's listings. The key `jobs` is for batch/v1, so Volcano's Job has none."""
    return "" if kind.group == "batch.volcano.sh" else kind.plural


def create_harness(cluster):
    """Returns a harness with every Kubernetes collector, and with the initial objects of `cluster`."""
    harness = CollectorHarness(*KUBERNETES_COLLECTORS, now="2026-01-06T12:00:00Z")
    listings = cluster.build_listings()
    for kind in harness.monitor.kinds:
        harness.put(kind, *map(json.loads, listings.get(_get_listing_key(kind), ())))
    return harness


def replay_steps(harness, cluster, steps):
    for kind in harness.monitor.kinds:
        for line in b"".join(
            cluster.generate_watch_events(_get_listing_key(kind), step) for step in steps
        ).splitlines():
            event = json.loads(line)
            harness.put(kind, event["object"])
            if event["type"] == "DELETED":
                harness.delete(kind, event["object"])
