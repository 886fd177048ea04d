import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.analysis.scale_ups import ScaleUpState, classify_scale_up_refusal
from gpustall.collectors.provisioning.collector import ProvisioningCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.core.sources import SourceState
from gpustall.domain.events import EVENTS
from gpustall.domain.node_claims import NODE_CLAIMS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_condition, make_event, make_metadata, make_object_reference
from tests.support.doctor import get_findings
from tests.support.harness import CollectorHarness, parse_timestamp
from tests.support.recordings import get_recording_path
from tests.support.scheduling_builders import (
    format_unschedulable_message,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NOW = parse_timestamp("2026-01-05T12:00:00Z")
STUCK = "gpustall_unschedulable_stuck_pods"
NO_GPU = format_unschedulable_message(1, f"1 Insufficient {GPU}")
TRIGGERED = "pod triggered scale-up: [{gpu-a100 0->1 (max: 8)}]"
NOMINATED = "Pod should schedule on: nodeclaim/gpu-x7k2p"
REFUSED, KARPENTER = "pod didn't trigger scale-up: ", "Failed to schedule pod, "
STOCKOUT = "NodeClaim gpu-b4n8q event: creating instance, insufficient capacity, InsufficientInstanceCapacity"


def make_scale_up_event(reason, message, age=60, first_age=None, name="p", kind="Pod"):
    """`age` and `first_age` are the ages of the last and first occurrences, in seconds."""
    involved_object = make_object_reference(kind, name, "ml" if kind == "Pod" else None)
    type = "Normal" if reason in ("TriggeredScaleUp", "NotTriggerScaleUp", "Nominated") else "Warning"
    return make_event(involved_object, reason, message, type=type, first=NOW - (first_age or age), last=NOW - age)


def make_node_claim(age, step, reason, message=""):
    """Returns a NodeClaim that has completed the steps before `step`."""
    steps = ["Launched", "Registered", "Initialized"]
    conditions = [*map(make_condition, steps[: steps.index(step)]), make_condition(step, "Unknown", reason, message)]
    return {"metadata": make_metadata("gpu-x7k2p", created=NOW - age), "status": {"conditions": conditions}}


def create_harness(*events, claims=(), busy_gpu_node=False, pods=None, **options):
    others = [make_running_pod("other", "a", {GPU: "1"})] if busy_gpu_node else []
    objects = {
        NODES: [make_worker_node("a", gpus=1 if busy_gpu_node else 0)],
        PODS: [*(pods or [make_pending_pod("p", NO_GPU, requests={GPU: "1"})]), *others],
        EVENTS: events,
        NODE_CLAIMS: claims,
    }
    return CollectorHarness(SchedulingCollector, ProvisioningCollector, objects=objects, now=NOW, **options)


def find_finding(harness, collector="provisioning"):
    (finding,) = [candidate for candidate in harness.get_findings() if candidate["collector"] == collector] or [None]
    return finding


@pytest.mark.parametrize(
    ("report", "cause", "expected_text"),
    [
        ("autoscaler-template-lacks-gpu", "no_node_type_fits", "node-template tags"),
        ("karpenter-cloud-quota", "node_launch_failing", "reached a quota"),
    ],
)
def test_a_public_report_gives_its_cause_with_the_scheduling_finding_under_it(report, cause, expected_text):
    findings = get_findings(get_recording_path(f"field/reports/{report}/input.json"), "--at=2026-01-05T11:00:00Z")
    by_collector = {finding["collector"]: finding for finding in findings}
    root = by_collector["provisioning"]
    assert (len(findings), root["cause"], root["waiting_gpus"]) == (2, cause, 1) and expected_text in root["remedy"]
    assert by_collector["scheduling"]["caused_by"] == root["id"]


@pytest.mark.parametrize("scale_up", [("TriggeredScaleUp", TRIGGERED), ("Nominated", NOMINATED)])
def test_a_pool_that_scales_from_zero_is_not_stuck_until_the_node_is_overdue(scale_up):
    harness = create_harness(make_scale_up_event(*scale_up))
    assert [(finding["severity"], finding["outlook"]) for finding in harness.get_findings()] == [("info", "queued")] * 2
    assert find_finding(harness)["cause"] == "node_coming" and not harness.scrape().get_total(STUCK)
    harness.clock.advance(15 * 60)
    assert (find_finding(harness)["cause"], find_finding(harness)["severity"], harness.scrape().get_total(STUCK)) == (
        "unknown",
        "warning",
        1,
    )


def test_a_scale_up_event_that_is_repeated_for_ever_expires():
    assert (
        find_finding(create_harness(make_scale_up_event("TriggeredScaleUp", TRIGGERED, age=30, first_age=3600)))[
            "cause"
        ]
        == "unknown"
    )


def test_identical_pods_without_an_event_share_the_scale_up_unless_one_was_refused():
    pods = [make_pending_pod(name, NO_GPU, requests={GPU: "1"}) for name in "pqr"]
    scale_up, limit = (
        make_scale_up_event("Nominated", NOMINATED),
        KARPENTER + "all available instance types exceed limits for nodepool",
    )
    assert not create_harness(scale_up, pods=pods).scrape().get_total(STUCK)
    assert (
        create_harness(scale_up, make_scale_up_event("FailedScheduling", limit, name="q"), pods=pods)
        .scrape()
        .get_total(STUCK)
        == 2
    )


@pytest.mark.parametrize(
    ("message", "busy", "cause", "severity"),
    [
        (f"{REFUSED}2 Insufficient {GPU}, 1 max node group size reached", True, "node_limit_reached", "info"),
        (f"{REFUSED}2 Insufficient {GPU}, 1 max node group size reached", False, "no_node_type_fits", "warning"),
        (f"{REFUSED}2 Insufficient {GPU}", True, "no_node_type_fits", "info"),
        (
            f"{REFUSED}1 Insufficient cpu, 1 max cluster cpu, memory limit reached",
            False,
            "node_limit_reached",
            "warning",
        ),
        (f"{REFUSED}max total nodes in cluster reached", False, "node_limit_reached", "warning"),
        (
            f"{REFUSED}1 max node group size reached, 1 in backoff after failed scale-up",
            True,
            "node_launch_failing",
            "warning",
        ),
        (f"{REFUSED}1 moon is in the wrong phase", False, "unknown", "warning"),
        (
            f"{KARPENTER}did not tolerate taint; node limits have been exhausted for nodepool (NodePool=gpu)",
            False,
            "node_limit_reached",
            "warning",
        ),
        (f"{KARPENTER}no instance type has enough resources, requirements=...", False, "no_node_type_fits", "warning"),
        (
            f"{KARPENTER}no instance type has the required offering, requirements=...",
            False,
            "no_node_type_fits",
            "warning",
        ),
    ],
)
def test_a_refusal_gives_its_cause_and_is_quoted(message, busy, cause, severity):
    reason = "FailedScheduling" if message.startswith(KARPENTER) else "NotTriggerScaleUp"
    harness = create_harness(make_scale_up_event(reason, message, first_age=600), busy_gpu_node=busy)
    finding = find_finding(harness)
    assert (finding["cause"], finding["severity"], finding["outlook"]) == (
        cause,
        severity,
        "queued" if busy else "stuck",
    )
    assert message in finding["evidence"][0] and find_finding(harness, "scheduling")["caused_by"] == finding["id"]
    assert harness.scrape().get_value("gpustall_provisioning_pods", cause=cause) == 1


DRA_REFUSAL = f"{KARPENTER}pod has Dynamic Resource Allocation requirements that are not yet supported by Karpenter"


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("NotTriggerScaleUp", f"{REFUSED}1 max node group size reached"),
        ("NotTriggerScaleUp", f"{REFUSED}1 Insufficient {GPU}"),
        ("NotTriggerScaleUp", f"{REFUSED}1 moon is in the wrong phase"),
        ("FailedScheduling", f"{KARPENTER}all available instance types exceed limits for nodepool"),
        ("FailedScheduling", DRA_REFUSAL),
    ],
)
@pytest.mark.parametrize(("is_busy", "expected"), [(True, ("info", "queued")), (False, ("warning", "stuck"))])
def test_a_refusal_is_a_warning_only_if_no_existing_node_fits(reason, message, is_busy, expected):
    harness = create_harness(make_scale_up_event(reason, message, first_age=7200), busy_gpu_node=is_busy)
    assert {(finding["severity"], finding["outlook"]) for finding in harness.get_findings()} == {expected}
    assert harness.scrape().get_label_values("gpustall_finding_info", "severity") == {expected[0]}
    assert find_finding(harness)["remedy"].startswith("# Wait") is is_busy


def test_karpenters_refusal_of_a_dra_pod_is_explained():
    finding = find_finding(create_harness(make_scale_up_event("FailedScheduling", DRA_REFUSAL, first_age=600)))
    assert finding["summary"].endswith("because it ignores pods that use DRA.")


@pytest.mark.parametrize("is_continuous", [True, False])
@pytest.mark.parametrize(
    ("reason", "message", "first_outlook"),
    [
        ("FailedScaleUp", "ZONE_RESOURCE_POOL_EXHAUSTED", "unknown"),
        ("NotTriggerScaleUp", f"{REFUSED}1 Insufficient {GPU}", "stuck"),
    ],
)
def test_a_failure_is_suspected_at_once_and_has_series_after_its_grace_period(
    reason, message, first_outlook, is_continuous
):
    harness = create_harness(make_scale_up_event(reason, message, age=1), is_continuous=is_continuous)
    assert (find_finding(harness)["suspected"], find_finding(harness)["outlook"]) == (True, first_outlook)
    assert not harness.scrape().get_total("gpustall_provisioning_pods")
    harness.clock.advance(120)
    assert (find_finding(harness)["suspected"], find_finding(harness)["outlook"]) == (False, "stuck")
    assert harness.scrape().get_total("gpustall_provisioning_pods") == 1


def make_config_map_event(group):
    message = f"Scale-up failed for group {group}: ZONE_RESOURCE_POOL_EXHAUSTED"
    return make_scale_up_event("FailedToScaleUpGroup", message, 200, name="cluster-autoscaler-status", kind="ConfigMap")


@pytest.mark.parametrize(
    ("events", "claims", "error"),
    [
        (
            [make_scale_up_event("TriggeredScaleUp", TRIGGERED, 300), make_config_map_event("gpu-a100")],
            [],
            "RESOURCE_POOL_EXHAUSTED",
        ),
        ([make_scale_up_event("TriggeredScaleUp", TRIGGERED, 300), make_config_map_event("gpu-a100-b")], [], None),
        (
            [
                make_scale_up_event("TriggeredScaleUp", TRIGGERED, 300),
                make_scale_up_event("FailedScaleUp", "GCE quota exceeded"),
            ],
            [],
            "GCE quota",
        ),
        (
            [
                make_scale_up_event("Nominated", NOMINATED, 5, 400),
                make_scale_up_event("InsufficientCapacityError", STOCKOUT, name="gpu-b4n8q", kind="NodeClaim"),
            ],
            [make_node_claim(5, "Launched", "AwaitingReconciliation")],
            "InsufficientInstanceCapacity",
        ),
        (
            [
                make_scale_up_event("Nominated", NOMINATED, 5, 400),
                make_scale_up_event("InsufficientCapacityError", STOCKOUT, name="gpu-b4n8q", kind="NodeClaim"),
            ],
            [make_node_claim(50, "Registered", "NodeNotFound", "Node not registered with cluster")],
            None,
        ),
        (
            [make_scale_up_event("Nominated", NOMINATED, 5, 200)],
            [make_node_claim(200, "Launched", "LaunchFailed", "AccessDenied")],
            "AccessDenied",
        ),
        (
            [make_scale_up_event("Nominated", NOMINATED, 5, 1000)],
            [
                make_node_claim(
                    1000, "Initialized", "ResourceNotRegistered", f'Resource "{GPU}" was requested but not registered'
                )
            ],
            "was requested but not registered",
        ),
    ],
)
def test_a_failed_launch_ends_the_exemption_and_its_error_is_quoted(events, claims, error):
    harness = create_harness(*events, claims=claims)
    assert find_finding(harness)["cause"] == ("node_launch_failing" if error else "node_coming")
    assert (error or "") in find_finding(harness)["summary"] and bool(harness.scrape().get_total(STUCK)) == bool(error)
    assert find_finding(harness, "scheduling")["remedy"].endswith("The workload needs no change.")


def test_nothing_is_reported_where_a_new_node_would_not_help():
    no_fit_message = f"{REFUSED}1 Insufficient {GPU}"
    no_claim = make_pending_pod("p", '0/1 nodes are available: persistentvolumeclaim "data" not found.')
    other_pod = make_scale_up_event("TriggeredScaleUp", TRIGGERED)
    other_pod["involvedObject"]["uid"] = "an-earlier-pod-of-that-name"
    for harness in (
        create_harness(make_scale_up_event("NotTriggerScaleUp", no_fit_message, age=3000)),
        create_harness(make_scale_up_event("NotTriggerScaleUp", REFUSED, first_age=600)),
        create_harness(make_scale_up_event("NotTriggerScaleUp", no_fit_message, first_age=600), pods=[no_claim]),
        create_harness(make_scale_up_event("FailedScheduling", NO_GPU, first_age=600)),
        create_harness(other_pod),
    ):
        assert find_finding(harness) is None and harness.scrape().get_total(STUCK) == 1


def test_a_node_does_not_become_overdue_while_events_cannot_be_read():
    harness = create_harness(make_scale_up_event("TriggeredScaleUp", TRIGGERED, age=800))
    harness.fail(EVENTS, SourceState.UNREACHABLE)
    harness.clock.advance(200)
    assert find_finding(harness)["cause"] == "node_coming" and not harness.scrape().get_total(STUCK)


@given(st.text(max_size=200), st.permutations([f"1 Insufficient {GPU}", "2 max node group size reached", "1 x"]))
def test_the_order_of_the_groups_and_text_around_them_do_not_hide_a_limit(noise, clauses):
    assert classify_scale_up_refusal(f"{REFUSED}{', '.join(clauses)}, {noise}.") is ScaleUpState.LIMIT_REACHED
