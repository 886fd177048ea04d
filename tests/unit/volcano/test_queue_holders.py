"""The holders of a queue or of the cluster decide whether a PodGroup is queued or stuck."""

import pytest

from gpustall.collectors.scheduling.collector import SchedulingCollector
from tests.support.builders import GPU, make_owner_reference
from tests.support.volcano_builders import create_volcano_harness, make_member, make_pod_group, make_queue

OUTLOOKS = [("Job", "queued"), ("StatefulSet", "stuck"), ("RayCluster", "unknown")]


def diagnose_pending_group(holder_kind, queues, holder_queue="default"):
    pods = [make_member(f"web-{node}", "web", node=node) for node in "ab"]
    for pod in pods:
        pod["metadata"]["ownerReferences"] = [make_owner_reference("apps/v1", holder_kind, "web")]
    groups = (
        make_pod_group("web", phase="Running", queue=holder_queue),
        make_pod_group(phase="Pending", resources={GPU: 8}),
    )
    (finding,) = create_volcano_harness(*groups, pods=pods, queues=queues).get_findings()
    return finding


@pytest.mark.parametrize(("holder_kind", "expected"), OUTLOOKS)
@pytest.mark.parametrize("is_parent_limit", [False, True])
def test_holders_of_a_queue(holder_kind, expected, is_parent_limit):
    limit = {"capability": {GPU: 16}, "allocated": {GPU: 16}}
    if is_parent_limit:
        queues = [make_queue("team", **limit), make_queue(parent="team"), make_queue("sibling", parent="team")]
        finding = diagnose_pending_group(holder_kind, queues, "sibling")
    else:
        finding = diagnose_pending_group(holder_kind, [make_queue(**limit)])
    assert (finding["cause"], finding["outlook"]) == ("queue_quota", expected)
    assert f"is held by {holder_kind.lower()} ml/web (16, for " in finding["evidence"][0]


@pytest.mark.parametrize(("holder_kind", "expected"), OUTLOOKS)
def test_holders_of_the_cluster(holder_kind, expected):
    finding = diagnose_pending_group(holder_kind, [make_queue(allocated={GPU: 16})])
    assert (finding["cause"], finding["outlook"]) == ("not_enqueued", expected)
    assert finding["severity"] == ("warning" if expected == "stuck" else "info")


NO_GPUS = f"0/2 nodes are unavailable: 2 Insufficient {GPU}."


def test_a_member_without_gpus_does_not_count_as_a_worker():
    holders = [make_member(f"other-{node}", "other", node=node) for node in "ab"]
    members = [make_member(name, gpus=gpus, message=NO_GPUS) for name, gpus in (("a", 8), ("b", 8), ("launcher", 0))]
    members[-1]["status"]["conditions"][0]["message"] = "pod group is not ready, 3 Pending, 3 minAvailable"
    groups = make_pod_group("other", phase="Running"), make_pod_group(minimum=3)
    (finding,) = create_volcano_harness(*groups, pods=holders + members, collector=SchedulingCollector).get_findings()
    assert (finding["cause"], finding["outlook"]) == ("insufficient_gpu", "queued")


@pytest.mark.parametrize(("holder_kind", "expected"), OUTLOOKS)
def test_holders_of_the_node_that_a_partial_gang_lacks(holder_kind, expected):
    holder = make_member("web-b", "web", node="b")
    holder["metadata"]["ownerReferences"] = [make_owner_reference("apps/v1", holder_kind, "web")]
    pods = [holder, make_member("first", node="a"), make_member("second", message=NO_GPUS)]
    groups = make_pod_group("web", minimum=1, phase="Running"), make_pod_group(phase="Unknown")
    (finding,) = create_volcano_harness(*groups, pods=pods).get_findings()
    assert (finding["cause"], finding["outlook"], finding["severity"]) == ("partial_gang", expected, "warning")
