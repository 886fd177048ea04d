"""Runs all cluster collectors on the simulated cluster's objects."""

import json
import time

from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.incidents import INCIDENTS
from gpustall.kube.decoding import decode_object
from tests.support.harness import CollectorHarness


def _make_objects():
    cluster = SimulatedCluster()
    incidents = [incident(cluster) for incident in INCIDENTS]
    objects = [
        *cluster._build_base_objects(),
        *(item for incident in incidents for item in incident.simulate_failure()),
    ]
    # A few nodes and their pods cover as many fields as all of them.
    omitted_nodes = {f"gpu-{number:02}" for number in range(11, 17)}
    return [
        item for item in objects if not omitted_nodes & {item["metadata"]["name"], item.get("spec", {}).get("nodeName")}
    ]


OBJECTS = _make_objects()


def create_harness(objects, *, is_continuous=False):
    """Returns a harness with `objects`. Like a watch, it skips an object that cannot be decoded."""
    harness = CollectorHarness(*COLLECTOR_TYPES, now=time.time(), is_continuous=is_continuous)
    for kind in harness.monitor.kinds:
        for item in objects:
            if item["kind"] == kind.kind and (wire := decode_object(kind, json.dumps(item).encode(), lambda _: None)):
                try:
                    record = kind.convert(wire)
                except ValueError:
                    continue
                harness.snapshot.get_store(kind).put(record, is_initial=True)
        harness.put(kind)
    return harness
