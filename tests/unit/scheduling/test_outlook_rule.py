"""The rule for "will waiting help?", and the lifetimes of pods."""

import pytest

from gpustall.analysis.outlook import Ending, Holder, Lifetime, format_holders, predict_outlook
from gpustall.analysis.pod_lifetimes import PodLifetimes
from gpustall.domain.hpas import HPAS
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import JOBS, REPLICA_SETS
from tests.support.builders import format_timestamp, make_object, make_owner_reference, make_pod, make_pod_status
from tests.support.harness import CollectorHarness, group_by_kind

GPU = "nvidia.com/gpu"
NOW = 1_767_614_400


def make_holder(ending, **amounts):
    return Holder("holder", amounts, Lifetime(ending))


@pytest.mark.parametrize(
    ("holders", "used", "expected"),
    [
        ([], {}, ("queued", "")),
        ([make_holder(Ending.CAN_END, gpu=8)], {}, ("queued", "gpu")),
        ([make_holder(Ending.CAN_END, gpu=4), make_holder(Ending.NEVER, gpu=4)], {}, ("queued", "gpu")),
        ([make_holder(Ending.CAN_END, gpu=3), make_holder(Ending.NEVER, gpu=5)], {}, ("stuck", "gpu")),
        ([make_holder(Ending.UNKNOWN, gpu=4), make_holder(Ending.NEVER, gpu=4)], {}, ("unknown", "gpu")),
        ([make_holder(Ending.CAN_END, gpu=8), make_holder(Ending.NEVER, cpu=9)], {}, ("stuck", "cpu")),
        ([], {"gpu": 8}, ("unknown", "gpu")),
        ([make_holder(Ending.CAN_END, gpu=4)], {"gpu": 8}, ("queued", "gpu")),
        ([make_holder(Ending.NEVER, gpu=5)], {"gpu": 8}, ("stuck", "gpu")),
    ],
)
def test_outlook_follows_from_the_endings_of_holders(holders, used, expected):
    requests, limits = {"gpu": 4, "cpu": 2, "unlimited": 100}, {"gpu": 8, "cpu": 10}
    assert predict_outlook(requests, limits, holders, used)[:2] == expected


def test_request_over_a_limit_takes_precedence():
    holders = [make_holder(Ending.NEVER, gpu=8)]
    assert predict_outlook({"gpu": 1, "cpu": 11}, {"gpu": 8, "cpu": 10}, holders) == ("stuck", "cpu", True)


def test_holders_are_merged_by_name_with_age_and_deadline():
    holders = [
        Holder("deployment ml/web", {GPU: 2000}, Lifetime(Ending.NEVER, "does not end", NOW - 7 * 86400)),
        Holder("job ml/train", {GPU: 4000}, Lifetime(Ending.CAN_END, "", NOW - 3 * 3600, NOW + 600)),
        Holder("job ml/train", {GPU: 4000}, Lifetime(Ending.CAN_END, "", NOW - 600, NOW + 1200)),
        Holder("job ml/late", {GPU: 1000}, Lifetime(Ending.CAN_END, deadline=NOW - 1)),
        Holder("job ml/etl", {"cpu": 1000}, Lifetime(Ending.CAN_END)),
    ]
    assert format_holders(holders, GPU, NOW) == (
        "job ml/train (8, for 3h, deadline in 20m), deployment ml/web (2, for 7d, does not end), "
        "job ml/late (1, past its deadline)"
    )


def get_lifetime(pod, *objects, pending_pod=None):
    pods = [pod, pending_pod] if pending_pod else [pod]
    snapshot = CollectorHarness(objects=group_by_kind([*pods, *objects], (PODS, JOBS, REPLICA_SETS, HPAS))).snapshot
    store = snapshot.objects(PODS)
    pending_spec = pending_pod and store.get("default", "pending").spec
    return PodLifetimes(snapshot).get_lifetime(store.get("default", "holder"), pending_spec)


def make_owned_pod(api_version, kind, name="web-1", **fields):
    return make_pod("holder", node="node", owner=make_owner_reference(api_version, kind, name), **fields)


def make_replica_set(revision, replicas=1, current_replicas=1):
    return make_object(
        "apps/v1",
        "ReplicaSet",
        f"web-{revision}",
        "default",
        owner=make_owner_reference("apps/v1", "Deployment", "web"),
        annotations={"deployment.kubernetes.io/revision": str(revision)},
        spec={"replicas": replicas},
        status={"replicas": current_replicas},
    )


def make_hpa(replicas, owner=None):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2}
    status = {"currentReplicas": replicas}
    return make_object(
        "autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", owner=owner, spec=spec, status=status
    )


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (make_owned_pod("batch/v1", "Job"), Ending.CAN_END),
        (make_owned_pod("kubeflow.org/v1", "PyTorchJob", restartPolicy="Always"), Ending.CAN_END),
        (make_owned_pod("argoproj.io/v1alpha1", "Workflow"), Ending.CAN_END),
        (make_owned_pod("apps/v1", "ReplicaSet"), Ending.NEVER),
        (make_owned_pod("apps/v1", "StatefulSet"), Ending.NEVER),
        (make_owned_pod("apps/v1", "DaemonSet"), Ending.NEVER),
        (
            make_owned_pod("apps/v1", "ReplicaSet", metadata={"deletionTimestamp": format_timestamp(NOW)}),
            Ending.CAN_END,
        ),
        (make_owned_pod("apps/v1", "ReplicaSet", labels={"serving.knative.dev/revision": "1"}), Ending.UNKNOWN),
        (make_owned_pod("apps/v1", "StatefulSet", labels={"notebook-name": "lab"}), Ending.UNKNOWN),
        (make_owned_pod("ray.io/v1", "RayCluster", restartPolicy="Never"), Ending.UNKNOWN),
        (make_pod("holder", node="node", restartPolicy="Never"), Ending.CAN_END),
        (make_pod("holder", node="node", restartPolicy="Always"), Ending.CAN_END),
        (make_pod("holder", node="node", restartPolicy="Always", activeDeadlineSeconds=60), Ending.CAN_END),
    ],
)
def test_pod_ending(pod, expected):
    assert get_lifetime(pod).ending is expected


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([make_replica_set(1)], Ending.NEVER),
        ([make_replica_set(1), make_replica_set(0)], Ending.NEVER),
        ([make_replica_set(1), make_replica_set(2)], Ending.UNKNOWN),
        ([make_replica_set(1, replicas=0), make_replica_set(2)], Ending.CAN_END),
        ([make_replica_set(1, current_replicas=2)], Ending.UNKNOWN),
        ([make_replica_set(1), make_hpa(3)], Ending.UNKNOWN),
        ([make_replica_set(1), make_hpa(2)], Ending.NEVER),
        ([make_replica_set(1), make_hpa(2, make_owner_reference("keda.sh/v1", "ScaledObject", "web"))], Ending.UNKNOWN),
    ],
)
def test_deployment_ending(objects, expected):
    assert get_lifetime(make_owned_pod("apps/v1", "ReplicaSet"), *objects).ending is expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"priority": 1}, Ending.CAN_END),
        ({"priority": 0}, Ending.NEVER),
        ({"priority": 1, "preemptionPolicy": "Never"}, Ending.NEVER),
    ],
)
def test_preemptible_holder_can_end(spec, expected):
    pod = make_owned_pod("apps/v1", "ReplicaSet")
    assert get_lifetime(pod, pending_pod=make_pod("pending", **spec)).ending is expected


@pytest.mark.parametrize(("pod_seconds", "expected"), [(None, NOW + 400), (100, NOW + 100), (500, NOW + 400)])
def test_deadline_is_the_earlier_of_pod_and_job(pod_seconds, expected):
    status = {"startTime": format_timestamp(NOW - 600)}
    job = make_object("batch/v1", "Job", "train", "default", spec={"activeDeadlineSeconds": 1000}, status=status)
    pod = make_owned_pod(
        "batch/v1", "Job", "train", activeDeadlineSeconds=pod_seconds, status=make_pod_status("Running", started=NOW)
    )
    assert get_lifetime(pod, job)[2:] == (NOW, expected)
