"""Builds pods with deletion costs, PodProbeMarkers, and a harness for the scale_in collector."""

from gpustall.collectors.scale_in.collector import ScaleInCollector
from gpustall.collectors.scale_in.markers import MARKERS
from gpustall.collectors.scale_in.settings import LABEL_RULE, ScaleInSettings
from gpustall.domain.pods import PODS
from tests.support.builders import (
    make_condition,
    make_container_status,
    make_object,
    make_owner_reference,
    make_pod,
    make_pod_status,
)
from tests.support.harness import CollectorHarness

COST = "controller.kubernetes.io/pod-deletion-cost"
SLINKY = "nodeset.slinky.slurm.net/"
OLD_TIMESTAMP = "2026-01-05T08:00:00Z"
RECENT_TIMESTAMP = "2026-01-05T11:59:50Z"
BUSY = {"busy": "true"}
IDLE = {"busy": "false"}
BY_LABEL = ScaleInSettings(busy_labels=(LABEL_RULE.parse("busy=true"),))

REPLICA_SET = ("apps/v1", "ReplicaSet", "frames-5d4f")
CLONE_SET = ("apps.kruise.io/v1alpha1", "CloneSet", "frames")
STATEFUL_SET = ("apps/v1", "StatefulSet", "frames")
NODESET = ("slinky.slurm.net/v1beta1", "NodeSet", "frames")


def make_pod_with_cost(
    cost=None,
    labels=None,
    *,
    owner=REPLICA_SET,
    key=COST,
    annotations=None,
    conditions=None,
    node="host",
    phase="Running",
    ready=True,
    since=OLD_TIMESTAMP,
    restarts=0,
    **metadata,
):
    """Returns a pod with `cost` in the annotation `key`. It has no name until `assign_names` gives it one.

    `owner` is (api_version, kind, name), and `conditions` maps each condition's type to its status.
    """
    _, kind, name = owner or ("", "", "")
    revision = {"pod-template-hash": name.rpartition("-")[2]} if kind == "ReplicaSet" else {}
    statuses = {"Ready": ready, **(conditions or {})}
    return make_pod(
        None,
        "render",
        created=since,
        labels={"app": "frames", **revision, **(labels or {})},
        annotations=({} if cost is None else {key: str(cost)}) | (annotations or {}),
        owner=owner and make_owner_reference(*owner, uid=""),
        metadata=metadata,
        node=node,
        status=make_pod_status(
            phase,
            *(make_condition(type, status, since=since) for type, status in statuses.items()),
            containers=[make_container_status(restartCount=restarts)],
        ),
    )


def make_worker_with_cost(state, cost=None, *, key=SLINKY + "pod-deletion-cost", deadline=None, **options):
    annotations = options.pop("annotations", {}) | ({SLINKY + "pod-deadline": deadline} if deadline else {})
    conditions = {f"SlurmNodeState{state}": True}
    return make_pod_with_cost(cost, owner=NODESET, key=key, annotations=annotations, conditions=conditions, **options)


def assign_names(pods):
    """Returns copies of `pods`, named frames-0, frames-1 and so on unless they have a name."""
    return [
        item | {"metadata": {"name": f"frames-{index}", "uid": f"uid-{index}", **item["metadata"]}}
        for index, item in enumerate(pods)
    ]


def make_marker_policy(cost=None, labels=None, key=COST):
    return {"labels": labels or {}, "annotations": {} if cost is None else {key: str(cost)}}


def make_probe_marker(succeeded=None, failed=None, *, condition="", selector=None, created=OLD_TIMESTAMP, delay=0):
    states = {"Succeeded": succeeded, "Failed": failed}
    probe = {
        "name": "idle",
        "containerName": "main",
        "probe": {"exec": {"command": ["/idle.sh"]}, "initialDelaySeconds": delay},
        "podConditionType": condition,
        "markerPolicy": [{"state": state, **marks} for state, marks in states.items() if marks],
    }
    spec = {"selector": selector or {"matchLabels": {"app": "frames"}}, "probes": [probe]}
    return make_object("apps.kruise.io/v1alpha1", "PodProbeMarker", "idleness", "render", created=created, spec=spec)


def make_idleness_marker(**options):
    """Returns the typical marker, whose probe succeeds on an idle pod."""
    return make_probe_marker(make_marker_policy(-10, IDLE), make_marker_policy(100, BUSY), **options)


def create_scale_in_harness(pods, *markers, settings=None, **options):
    objects = {PODS: assign_names(pods), MARKERS: markers}
    return CollectorHarness(ScaleInCollector, objects=objects, settings=[settings] if settings else [], **options)


def get_problem_causes(harness):
    return harness.scrape().get_label_values("gpustall_scale_in_problem", "cause")
