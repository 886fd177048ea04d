"""Replays Kueue's recorded objects on a real API server. Kueue itself does not run."""

import json

from tests.support.recordings import get_recording_path, read_recording

GROUP = "kueue.x-k8s.io"
KINDS = ("ResourceFlavor", "ClusterQueue", "LocalQueue", "Workload")


def install_crds(cluster, version="v1beta2"):
    for kind in KINDS:
        cluster.install_crd(f"{GROUP}/{version}", kind)


def replay_scenario(cluster, scenario, since):
    """Creates the Kueue objects of `scenario`, with `since` as each transition time, and returns them by name."""
    items = [
        item
        for item in json.loads(read_recording(get_recording_path(f"queueing/recordings/{scenario}.json")))["items"]
        if item["kind"] in KINDS
    ]
    for namespace in {item["metadata"].get("namespace") for item in items} - {None}:
        cluster.create_namespace(namespace)
    created = {}
    for item in items:
        item["metadata"] = {
            key: item["metadata"][key] for key in item["metadata"].keys() & {"name", "namespace", "ownerReferences"}
        }
        for condition in item.get("status", {}).get("conditions", ()):
            condition["lastTransitionTime"] = since
        # Scenarios share their flavors.
        created[item["metadata"]["name"]] = (
            cluster.apply(item) if item["kind"] == "ResourceFlavor" else cluster.create(item)
        )
    return created
