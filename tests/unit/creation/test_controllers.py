"""Whether a creation error is reported, as the objects change over time."""

import msgspec
import pytest

from gpustall.analysis.volcano_jobs import VOLCANO_JOBS
from gpustall.collectors.creation.collector import CreationCollector
from gpustall.collectors.creation.named_objects import PRIORITY_CLASSES, RUNTIME_CLASSES, SERVICE_ACCOUNTS
from gpustall.collectors.creation.quotas import CLUSTER_QUOTAS, LIMIT_RANGES, RESOURCE_QUOTAS
from gpustall.collectors.keda.collector import COLLECTOR as KEDA
from gpustall.collectors.keda.scalers import SCALED_JOBS
from gpustall.core.clock import format_rfc3339
from gpustall.core.sources import SourceState
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import CONTROLLER_KINDS, CRON_JOBS, JOBS, REPLICA_SETS, STATEFUL_SETS
from tests.support.builders import (
    make_condition,
    make_container,
    make_event,
    make_metadata,
    make_object_reference,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_pod_template,
    make_time_sliced_node,
)
from tests.support.harness import CollectorHarness

NOW = 1_800_000_000
GPU = "requests.nvidia.com/gpu"
POD_LIMITS = {"nvidia.com/gpu": 2}
TEMPLATE = make_pod_template(limits=POD_LIMITS)
NO_ACCOUNT = 'pods "w-" is forbidden: error looking up service account ml/sa: serviceaccount "sa" not found'
WEBHOOK_ERROR = 'Internal error occurred: failed calling webhook "w.io": connect: connection refused'


def format_time_ago(seconds):
    return format_rfc3339(NOW - seconds)


def make_item(name, age=3600, owner=None, namespace="ml", metadata=None, **fields):
    """Returns an object without a kind. `owner` is (api_version, kind, name)."""
    reference = owner and make_owner_reference(*owner)
    defaults = make_metadata(name, namespace, uid=f"uid-{name}", created=NOW - age, owner=reference)
    return {"metadata": defaults | (metadata or {}), **fields}


def make_involved_object(api_version, kind, name, namespace="ml"):
    return make_object_reference(kind, name, namespace, apiVersion=api_version, uid=f"uid-{name}")


def make_failure_event(owner, message, first=600, last=10, reason="FailedCreate"):
    """`first` and `last` are in seconds before NOW."""
    return make_event(make_involved_object(*owner), reason, message, first=NOW - first, last=NOW - last)


def make_job(name="train", parallelism=2, namespace="ml", owner=None, **status):
    spec = {"parallelism": parallelism, "completions": 10, "template": TEMPLATE}
    return make_item(
        name, owner=owner, namespace=namespace, spec=spec, status={"startTime": format_time_ago(900), **status}
    )


def make_owned_pod(name, owner, age, phase="Running"):
    metadata = {"uid": f"uid-{name}", "created": NOW - age, "owner": make_owner_reference(*owner)}
    return make_pod(name, "ml", node="n", limits=POD_LIMITS, status=make_pod_status(phase), **metadata)


def make_quota(hard, used, resource=GPU):
    return make_item("q", status={"hard": {resource: str(hard)}, "used": {resource: str(used)}})


def format_quota_error(used, hard, requested=2, resource=GPU, plural="pods"):
    numbers = f"requested: {resource}={requested}, used: {resource}={used}, limited: {resource}={hard}"
    return f'{plural} "w" is forbidden: exceeded quota: q, {numbers}'


TRAIN = ("batch/v1", "Job", "train")
OTHER_JOB = ("batch/v1", "Job", "other")
SERVICE = ("apps/v1", "StatefulSet", "web")
RAY = ("ray.io/v1", "RayCluster", "ray")


def create_harness(*other_collectors, forbidden_kinds=(), **options):
    harness = CollectorHarness(CreationCollector, *other_collectors, now=NOW, **options)
    for kind in CreationCollector.kinds:
        harness.fail(kind, SourceState.FORBIDDEN) if kind in forbidden_kinds else harness.put(kind)
    return harness


@pytest.fixture
def harness():
    return create_harness()


def list_causes(harness, *keys):
    return [
        tuple(finding[key] for key in ("cause", *keys)) if keys else finding["cause"]
        for finding in harness.get_findings()
    ]


def advance_clock(harness, seconds):
    harness.diagnose()
    harness.clock.advance(seconds)
    return harness


def test_a_healthy_cluster_has_known_zeros_and_no_series_without_events(harness):
    assert harness.scrape().get_value("gpustall_creation_refused_workloads", outlook="stuck") == 0
    assert not create_harness(forbidden_kinds=[EVENTS]).scrape().list_series("gpustall_creation_refused_workloads")


def test_a_refusal_is_confirmed_after_the_grace_and_ends_with_the_pods(harness):
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, NO_ACCOUNT, first=30))
    assert list_causes(harness, "suspected") == [("service_account_missing", True)]
    assert not harness.scrape().list_series("gpustall_creation_refused_pods")
    assert harness.scrape().get_total("gpustall_creation_refused_workloads") == 0
    assert list_causes(advance_clock(harness, 100), "count", "waiting_gpus") == [("service_account_missing", 2, 4)]
    labels = {"namespace": "ml", "workload": "train", "workload_type": "job", "cause": "service_account_missing"}
    assert harness.scrape().get_value("gpustall_creation_refused_pods", **labels) == 2
    assert harness.scrape().get_value("gpustall_creation_refused_gpus", **labels, blocker="sa", outlook="stuck") == 4
    harness.put(JOBS, make_job(active=2))
    assert list_causes(harness) == []


@pytest.mark.parametrize("is_continuous", [True, False])
@pytest.mark.parametrize(
    ("message", "cause", "first_outlook"),
    [
        (NO_ACCOUNT, "service_account_missing", "stuck"),
        (NO_ACCOUNT.replace('"sa"', '"default"'), "service_account_missing", "unknown"),
        (WEBHOOK_ERROR, "webhook_unavailable", "unknown"),
    ],
)
def test_a_refusal_is_suspected_at_once_and_keeps_its_id(message, cause, first_outlook, is_continuous):
    harness = create_harness(is_continuous=is_continuous)
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, message, first=0, last=0))
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["outlook"], finding["suspected"]) == (cause, first_outlook, True)
    assert list_causes(advance_clock(harness, 120), "id", "outlook", "suspected") == [
        (cause, finding["id"], "stuck", False)
    ]


@pytest.mark.parametrize("is_continuous", [True, False])
def test_missing_pods_without_an_error_have_no_finding_at_first(is_continuous):
    harness = create_harness(is_continuous=is_continuous)
    harness.put(JOBS, make_job(startTime=format_time_ago(590)))
    assert list_causes(harness) == []
    assert list_causes(advance_clock(harness, 10), "outlook") == [("unknown", "unknown")]


def test_an_old_event_is_confirmed_only_by_observation(harness):
    harness.put(STATEFUL_SETS, make_item("ranks", spec={"replicas": 1}, status={}))
    harness.put(EVENTS, make_failure_event(("apps/v1", "StatefulSet", "ranks"), NO_ACCOUNT, first=3000, last=2000))
    assert list_causes(harness, "suspected") == [("service_account_missing", True)]
    assert not harness.scrape().list_series("gpustall_creation_refused_pods")
    assert list_causes(advance_clock(harness, 120), "suspected") == [("service_account_missing", False)]


def test_a_new_workload_joins_a_dead_webhooks_finding_without_its_series(harness):
    harness.put(JOBS, make_job(), make_job("new"))
    new_event = make_failure_event(("batch/v1", "Job", "new"), WEBHOOK_ERROR, first=10)
    harness.put(EVENTS, make_failure_event(TRAIN, WEBHOOK_ERROR), new_event)
    assert list_causes(harness, "count", "outlook", "suspected") == [("webhook_unavailable", 4, "stuck", False)]
    assert harness.scrape().get_label_values("gpustall_creation_refused_pods", "workload") == {"train"}


def test_webhooks_that_share_a_dead_server_have_one_root_cause(harness):
    for name, service in (("mutate", "policy"), ("validate", "policy"), ("inject", "mesh")):
        error = f'failed calling webhook "{name}.io": Post "https://{service}.infra.svc:443/": connection refused'
        harness.put(JOBS, make_job(name))
        harness.put(EVENTS, make_failure_event(("batch/v1", "Job", name), error))
    findings = {finding["objects"][0]: finding for finding in harness.get_findings()}
    server = findings.pop("Service/infra/policy")
    assert (server["caused_by"], server["namespace"], server["waiting_gpus"]) == (None, "", 8)
    assert {reference: finding["caused_by"] for reference, finding in findings.items()} == {
        "Job/ml/mutate": server["id"],
        "Job/ml/validate": server["id"],
        "Job/ml/inject": None,
    }
    assert harness.scrape().get_total("gpustall_creation_refused_pods") == 6


@pytest.mark.parametrize("has_event", [True, False])
def test_a_job_that_multikueue_runs_on_another_cluster_lacks_no_pods(harness, has_event):
    job = make_job()
    job["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"
    harness.put(JOBS, job)
    harness.put(EVENTS, *([make_failure_event(TRAIN, NO_ACCOUNT)] if has_event else []))
    assert list_causes(advance_clock(harness, 1300)) == []
    harness.put(JOBS, make_job())
    assert list_causes(harness) != []


@pytest.mark.parametrize(
    "change",
    [
        lambda harness: harness.delete(JOBS, make_job()),
        lambda harness: harness.put(JOBS, make_job() | {"spec": {"suspend": True}}),
        lambda harness: harness.put(JOBS, make_job(conditions=[make_condition("Failed")])),
        lambda harness: harness.put(JOBS, make_job(startTime=format_time_ago(1))),
        lambda harness: harness.put(JOBS, make_item("train", 1, metadata={"uid": "another"}, spec={})),
        lambda harness: (
            harness.put(JOBS, make_job(failed=1)),
            harness.put(PODS, make_owned_pod("train-a", TRAIN, 5, "Failed")),
        ),
    ],
    ids=["deleted", "suspended", "failed", "resumed", "replaced", "backing off after a pod failed"],
)
def test_an_event_that_outlives_its_fault_is_no_finding(harness, change):
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, NO_ACCOUNT))
    assert list_causes(harness) == ["service_account_missing"]
    change(harness)
    assert list_causes(harness) == []


def test_a_statefulset_that_now_waits_for_its_first_pod_has_no_finding(harness):
    owner = ("apps/v1", "StatefulSet", "ranks")
    harness.put(STATEFUL_SETS, make_item("ranks", spec={"replicas": 3}, status={"replicas": 1}))
    harness.put(EVENTS, make_failure_event(owner, NO_ACCOUNT, last=60))
    harness.put(PODS, make_owned_pod("ranks-0", owner, 60))
    assert list_causes(advance_clock(harness, 3000)) == []


@pytest.mark.parametrize(
    ("current_quota", "expected"),
    [
        (make_quota(4, 4), [("quota_exhausted", "queued", "info")]),
        (make_quota(1, 0), [("quota_too_small", "stuck", "warning")]),
        (make_quota(4, 2), []),
        (make_quota(0, 0, "pods"), []),
        (None, []),
    ],
)
def test_the_present_quota_decides(harness, current_quota, expected):
    harness.put(PODS, *(make_owned_pod(f"other-{index}", OTHER_JOB, 900) for index in range(2)))
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=0, hard=0)))
    harness.put(RESOURCE_QUOTAS, *filter(None, [current_quota]))
    assert list_causes(harness, "outlook", "severity") == expected


def test_without_permission_for_quotas_the_errors_numbers_are_used():
    harness = create_harness(forbidden_kinds=[RESOURCE_QUOTAS, LIMIT_RANGES, CLUSTER_QUOTAS, VOLCANO_JOBS])
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=0, hard=1)))
    assert list_causes(harness) == ["quota_too_small"]


def test_an_openshift_cluster_quota_is_not_taken_for_a_deleted_quota(harness):
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=0, hard=1)))
    harness.put(CLUSTER_QUOTAS, make_item("q", namespace="", status={"total": make_quota(1, 0)["status"]}))
    (finding,) = harness.get_findings()
    assert "ClusterResourceQuota//q" in finding["objects"]
    assert f'{{"spec":{{"quota":{{"hard":{{"{GPU}":"4"}}}}}}}}' in finding["remedy"]


def test_pods_that_stay_missing_after_the_quota_is_raised_are_unknown(harness):
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=0, hard=0)))
    harness.put(RESOURCE_QUOTAS, make_quota(8, 0))
    assert list_causes(advance_clock(harness, 1100)) == []
    assert list_causes(advance_clock(harness, 200)) == ["unknown"]


def test_a_limit_range_that_was_raised_is_no_finding(harness):
    harness.put(JOBS, make_job())
    harness.put(
        EVENTS, make_failure_event(TRAIN, 'pods "w" is forbidden: maximum cpu usage per Pod is 2, but limit is 4')
    )
    for maximum, expected in (("2000m", ["limit_range"]), ("4", [])):
        harness.put(LIMIT_RANGES, make_item("caps", spec={"limits": [{"type": "Pod", "max": {"cpu": maximum}}]}))
        assert list_causes(harness) == expected


def make_replica_set(revision, desired_replicas, current_replicas, refusal=None):
    failure = make_condition("ReplicaFailure", True, "FailedCreate", refusal, since=format_time_ago(600))
    return make_item(
        f"web-{revision}",
        owner=("apps/v1", "Deployment", "web"),
        metadata={"annotations": {"deployment.kubernetes.io/revision": str(revision)}},
        spec={"replicas": desired_replicas, "template": TEMPLATE},
        status={"replicas": current_replicas, "conditions": [failure] if refusal else []},
    )


def test_the_latest_event_outranks_the_conditions_first_text(harness):
    harness.put(REPLICA_SETS, make_replica_set(1, 1, 0, NO_ACCOUNT))
    assert list_causes(harness) == ["service_account_missing"]
    harness.put(EVENTS, make_failure_event(("apps/v1", "ReplicaSet", "web-1"), WEBHOOK_ERROR))
    assert list_causes(harness, "objects") == [("webhook_unavailable", ["Deployment/ml/web", "ReplicaSet/ml/web-1"])]


def test_a_refused_revision_that_was_replaced_has_no_finding(harness):
    harness.put(REPLICA_SETS, make_replica_set(1, 1, 0, NO_ACCOUNT), make_replica_set(2, 1, 1))
    assert list_causes(harness) == []


@pytest.mark.parametrize(("old", "new", "outlook"), [(4, 0, "stuck"), (3, 1, "queued")])
def test_a_rollout_is_stuck_only_if_it_cannot_begin(harness, old, new, outlook):
    harness.put(
        REPLICA_SETS,
        make_replica_set(1, old, old),
        make_replica_set(2, new + 1, new, format_quota_error(used=8, hard=8)),
    )
    harness.put(RESOURCE_QUOTAS, make_quota(8, 8))
    revisions = [1] * old + [2] * new
    harness.put(
        PODS, *(make_owned_pod(f"p{n}", ("apps/v1", "ReplicaSet", f"web-{r}"), 900) for n, r in enumerate(revisions))
    )
    assert list_causes(harness, "outlook") == [("quota_exhausted", outlook)]


@pytest.mark.parametrize("resource", [GPU, "limits.nvidia.com/gpu"])
@pytest.mark.parametrize(
    ("owners", "expected"),
    [
        ([OTHER_JOB, OTHER_JOB], ("queued", "info")),
        ([OTHER_JOB, SERVICE], ("queued", "info")),
        ([SERVICE, SERVICE], ("stuck", "warning")),
        ([SERVICE, RAY], ("unknown", "info")),
        ([], ("unknown", "info")),
    ],
)
def test_the_holders_of_a_quota_decide_the_outlook(harness, owners, resource, expected):
    harness.put(PODS, *(make_owned_pod(f"p{index}", owner, 900) for index, owner in enumerate(owners)))
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=4, hard=4, resource=resource)))
    harness.put(RESOURCE_QUOTAS, make_quota(4, 4, resource))
    assert list_causes(harness, "outlook", "severity") == [("quota_exhausted", *expected)]


def test_a_scoped_quota_may_not_count_the_service(harness):
    harness.put(PODS, *(make_owned_pod(f"p{n}", owner, 900) for n, owner in enumerate([SERVICE, OTHER_JOB])))
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=2, hard=2)))
    harness.put(RESOURCE_QUOTAS, make_quota(2, 2) | {"spec": {"scopes": ["Terminating"]}})
    assert list_causes(harness, "outlook") == [("quota_exhausted", "unknown")]


def test_a_quota_that_the_error_does_not_name_is_checked(harness):
    harness.put(PODS, *(make_owned_pod(f"p{n}", owner, 900) for n, owner in enumerate([SERVICE, OTHER_JOB])))
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=4, hard=4)))
    harness.put(
        RESOURCE_QUOTAS, make_quota(4, 4), make_item("slots", status={"hard": {"pods": 1}, "used": {"pods": 2}})
    )
    (finding,) = harness.get_findings()
    assert (finding["outlook"], finding["objects"][-1]) == ("stuck", "ResourceQuota/ml/slots")
    assert "statefulset ml/web (1, for 15m, does not end)" in finding["evidence"][-1]


def test_a_service_needs_quota_for_all_of_its_replicas(harness):
    harness.put(PODS, *(make_owned_pod(f"p{index}", OTHER_JOB, 900) for index in range(2)))
    harness.put(REPLICA_SETS, make_replica_set(1, 3, 0, format_quota_error(used=4, hard=4)))
    harness.put(RESOURCE_QUOTAS, make_quota(4, 4))
    assert list_causes(harness, "outlook") == [("quota_exhausted", "stuck")]


def test_one_dead_webhook_that_blocks_forty_workloads_is_one_finding(harness):
    owners = [("batch/v1", "Job", f"job-{n}", f"team-{n % 4}") for n in range(40)]
    harness.put(JOBS, *(make_job(name, namespace=namespace) for _, _, name, namespace in owners))
    harness.put(EVENTS, *(make_failure_event(owner, WEBHOOK_ERROR) for owner in owners))
    (finding,) = harness.get_findings()
    assert "w.io" in finding["summary"] and "80 pods (160 GPUs) of 40 workloads in 4 namespaces" in finding["summary"]
    assert harness.scrape().get_total("gpustall_creation_refused_pods") == 80
    harness.delete(JOBS, make_job("job-0", namespace="team-0"))
    assert list_causes(harness, "id") == [("webhook_unavailable", finding["id"])]


def test_a_cronjob_has_no_finding_once_the_refused_run_has_started(harness):
    minute = (NOW - 300) // 60
    harness.put(
        EVENTS,
        make_failure_event(("batch/v1", "CronJob", "nightly"), f'jobs.batch "nightly-{minute}" is forbidden: no'),
    )
    for scheduled, expected in ((minute - 60, ["unknown"]), (minute, [])):
        harness.put(
            CRON_JOBS, make_item("nightly", spec={}, status={"lastScheduleTime": format_rfc3339(scheduled * 60)})
        )
        assert list_causes(harness) == expected


@pytest.mark.parametrize(
    ("owner", "reason", "message", "expected"),
    [
        (RAY, "FailedToCreateWorkerPod", f"Failed to create worker Pod for the cluster ml/ray, {NO_ACCOUNT}", 1),
        (("jobset.x-k8s.io/v1alpha2", "JobSet", "js"), "JobCreationFailed", WEBHOOK_ERROR, 1),
        (("kubeflow.org/v1", "TFJob", "tf"), "FailedCreateService", WEBHOOK_ERROR, 1),
        (("argoproj.io/v1alpha1", "Workflow", "w"), "WorkflowNodeError", f"Error node w: {NO_ACCOUNT}", 1),
        (("kubeflow.org/v1", "PyTorchJob", "p"), "FailedCreatePod", "Error creating: a new kind of error", 1),
        (("kubeflow.org/v1", "PyTorchJob", "p"), "FailedCreatePod", 'pods "p-0" already exists', 0),
        (("v1", "Service", "s"), "FailedToCreateEndpoint", WEBHOOK_ERROR, 0),
        (("example.com/v1", "Widget", "w"), "SyncError", 'Pod "a" is invalid: spec: Forbidden: pod updates may not', 0),
        (("example.com/v1", "Widget", "w"), "SyncError", 'pods "a" is forbidden: User "u" cannot get resource', 0),
        (("v1", "Pod", "p"), "FailedCreatePodSandBox", NO_ACCOUNT, 0),
    ],
)
def test_other_operators_events(harness, owner, reason, message, expected):
    harness.put(EVENTS, make_failure_event(owner, message, reason=reason))
    assert [finding["objects"][0] for finding in harness.get_findings()] == [f"{owner[1]}/ml/{owner[2]}"] * expected


def test_another_operators_finding_ends_with_its_next_pod_or_when_the_events_stop(harness):
    harness.put(EVENTS, make_failure_event(RAY, NO_ACCOUNT, first=200, reason="FailedToCreateHeadPod"))
    harness.put(PODS, make_owned_pod("ray-old", RAY, 500))
    assert list_causes(harness) == ["service_account_missing"]
    harness.put(PODS, make_owned_pod("ray-new", RAY, 10))
    assert list_causes(harness) == []
    harness.delete(PODS, make_owned_pod("ray-new", RAY, 10))
    assert list_causes(advance_clock(harness, 300)) == ["service_account_missing"]
    assert list_causes(advance_clock(harness, 100)) == []


def test_a_scaledjob_whose_jobs_are_refused_has_its_scalers_finding_under_it():
    harness = create_harness(KEDA)
    error = "Failed to create job s-: " + format_quota_error(0, 0, 1, "count/jobs.batch", "jobs.batch")
    ready = make_condition("Ready", False, "KEDAJobCreateFailed", error)
    harness.put(SCALED_JOBS, make_item("s", spec={"triggers": [{"type": "cron"}]}, status={"conditions": [ready]}))
    harness.put(RESOURCE_QUOTAS, make_quota(0, 0, "count/jobs.batch"))
    harness.put(EVENTS, make_failure_event(("keda.sh/v1alpha1", "ScaledJob", "s"), error, reason="KEDAJobCreateFailed"))
    refused, scaler = advance_clock(harness, 600).get_findings()
    assert (refused["cause"], refused["workload_type"]) == ("quota_too_small", "scaledjob")
    assert (scaler["collector"], scaler["caused_by"]) == ("keda", refused["id"])


def test_a_job_with_no_pods_and_no_event_is_unknown_unless_its_pods_exist(harness):
    harness.put(JOBS, make_job(), make_job("remote") | {"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}})
    assert list_causes(harness, "workload") == [("unknown", "train")]
    harness.put(PODS, make_owned_pod("train-a", TRAIN, 800, "Succeeded"))
    assert list_causes(harness) == []


def test_a_job_that_keeps_creating_pods_is_never_unexplained(harness):
    harness.put(JOBS, make_job(active=1, succeeded=3))
    for minute in range(0, 30, 5):
        harness.put(PODS, make_owned_pod("train-a", TRAIN, -60 * minute))
        assert list_causes(advance_clock(harness, 300)) == []
    assert list_causes(advance_clock(harness, 400)) == ["unknown"]


def test_a_job_that_its_quota_throttles_stays_queued_while_its_pods_are_replaced(harness):
    harness.put(JOBS, make_job(active=1, succeeded=3))
    harness.put(RESOURCE_QUOTAS, make_quota(2, 2))
    harness.put(EVENTS, make_failure_event(TRAIN, format_quota_error(used=2, hard=2), last=200))
    harness.put(PODS, make_owned_pod("train-a", TRAIN, 20))
    assert list_causes(harness, "outlook") == [("quota_exhausted", "queued")]


def make_volcano_job(name, age, queue="default", phase=""):
    spec = {"queue": queue, "tasks": [{"replicas": 2, "template": TEMPLATE}]}
    return make_item(name, age, spec=spec, status={"state": {"phase": phase}})


def test_a_dead_volcano_controller_is_one_finding_and_a_skipped_job_is_not_attributed_to_it(harness):
    harness.put(QUEUES, make_item("default", 9000, namespace=""))
    harness.put(VOLCANO_JOBS, make_volcano_job("a", 600), make_volcano_job("b", 500), make_volcano_job("new", 5))
    assert list_causes(harness, "waiting_gpus") == [("volcano_controller_down", 8)]
    harness.put(PODS, make_pod("manager", "volcano-system", labels={"app": "volcano-controller"}))
    assert harness.diagnose().findings[0].blames == {"Pod/volcano-system/manager"}
    harness.put(VOLCANO_JOBS, make_volcano_job("b", 500, phase="Pending"))
    harness.put(POD_GROUPS, make_item("b-uid-b"))
    assert list_causes(harness, "workload") == [("unknown", "a")]


def test_a_volcano_jobs_refused_pods_are_not_confused_with_a_batch_job(harness):
    harness.put(JOBS, make_job(active=2))
    harness.put(VOLCANO_JOBS, make_volcano_job("train", 600, phase="Pending"))
    harness.put(EVENTS, make_failure_event(("batch.volcano.sh/v1alpha1", "Job", "train"), NO_ACCOUNT))
    assert list_causes(harness, "count", "waiting_gpus") == [("service_account_missing", 2, 4)]


@pytest.mark.parametrize("kind", [*CONTROLLER_KINDS, VOLCANO_JOBS], ids=lambda kind: kind.name)
def test_a_saved_controller_has_no_secret_and_reads_back_the_same(kind):
    container = make_container(limits=POD_LIMITS, env=[{"name": "TOKEN", "value": "hunter2"}], args=["hunter2"])
    template = {"template": make_pod_template(annotations={"a": "hunter2"}, containers=[container])}
    spec = template | {"replicas": 0, "jobTemplate": {"spec": template}, "tasks": [template | {"replicas": 1}]}
    wire = msgspec.convert(make_item("x", spec=spec, status={}), kind.wire_type)
    saved = msgspec.json.encode(wire)
    assert b"hunter2" not in saved and b"nvidia.com/gpu" in saved
    assert kind.convert(msgspec.json.decode(saved, type=kind.wire_type)) == kind.convert(wire)


def test_controllers_that_were_saved_as_metadata_only_lack_no_pods():
    harness = create_harness(is_continuous=False)
    for kind in (JOBS, REPLICA_SETS):
        harness.put(kind, make_item("old"))
    assert list_causes(harness) == []


@pytest.mark.parametrize(
    ("kind", "message", "cause"),
    [
        (SERVICE_ACCOUNTS, NO_ACCOUNT, "service_account_missing"),
        (PRIORITY_CLASSES, 'pods "w" is forbidden: no PriorityClass with name sa was found', "priority_class_missing"),
        (RUNTIME_CLASSES, 'pods "w" is forbidden: pod rejected: RuntimeClass "sa" not found', "runtime_class_missing"),
    ],
)
def test_once_the_missing_object_exists_the_workload_waits_for_a_retry(harness, kind, message, cause):
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, message))
    harness.put(SERVICE_ACCOUNTS, make_item("sa", namespace="other"))
    assert list_causes(harness, "outlook") == [(cause, "stuck")]
    harness.put(kind, make_item("sa", age=0, namespace="ml" if kind.is_namespaced else None))
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["outlook"], finding["severity"]) == (cause, "queued", "info")
    assert "exists now. The controller will retry" in finding["summary"]
    assert "create" not in finding["remedy"]
    assert list_causes(advance_clock(harness, 1201), "outlook") == [("unknown", "unknown")]


def test_refused_pods_wait_for_the_physical_gpus_behind_time_sliced_replicas(harness):
    harness.put(NODES, make_time_sliced_node())
    harness.put(JOBS, make_job())
    harness.put(EVENTS, make_failure_event(TRAIN, NO_ACCOUNT, first=30))
    assert list_causes(harness, "waiting_gpus") == [("service_account_missing", 1)]
