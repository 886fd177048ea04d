"""Builds Kueue's objects. The messages follow the format strings in Kueue's source, 0.3 to 0.21."""

from gpustall.collectors.kueue.collector import KueueCollector
from tests.support.builders import (
    GPU,
    make_condition,
    make_object,
    make_owner_reference,
    make_pod,
    make_pod_template,
    make_unschedulable_status,
)
from tests.support.harness import CollectorHarness, group_by_kind

NOW = "2026-01-05T12:00:00Z"
CREATED = "2026-01-05T11:40:00Z"
API = "kueue.x-k8s.io/v1beta2"
KINDS = {kind.kind: kind for kind in KueueCollector.kinds}


def make_manifest(kind, name, namespace="ml", *, api=API, created=CREATED, **fields):
    return make_object(api, kind, name, namespace, uid=f"uid-{name}", created=created, **fields)


def make_owner(name, kind="Job", api="batch/v1", controller=True):
    return make_owner_reference(api, kind, name, controller=controller)


def make_dated_condition(type, status="True", reason="Staged", message="", since=CREATED):
    return make_condition(type, status, reason, message, since=since)


def make_gpu_template(gpus):
    return make_pod_template(limits={GPU: gpus}, restartPolicy="Never")


def make_pod_set(gpus=1, count=1, name="main", **fields):
    return {"name": name, "count": count, "template": make_gpu_template(gpus), **fields}


def make_workload(name="train", message="", *, gpus=1, pod_sets=None, reason="Pending", conditions=(), **fields):
    spec = {"queueName": "gpus", "podSets": pod_sets or [make_pod_set(gpus)], **fields.pop("spec", {})}
    refusal = (
        [make_dated_condition("QuotaReserved", "False", reason, message, fields.get("created", CREATED))]
        if message
        else []
    )
    status = {"conditions": [*refusal, *conditions], **fields.pop("status", {})}
    fields.setdefault("owner", make_owner(name))
    return make_manifest("Workload", f"job-{name}", spec=spec, status=status, **fields)


def make_admitted_workload(name, gpus=1, conditions=(), *, queue="team", flavor="", since=CREATED, **fields):
    conditions = [*(make_dated_condition(type, since=since) for type in ("QuotaReserved", "Admitted")), *conditions]
    assignments = [{"flavors": {GPU: flavor}, "resourceUsage": {GPU: gpus}}] if flavor else []
    return make_workload(
        name,
        gpus=gpus,
        conditions=conditions,
        status={"admission": {"clusterQueue": queue, "podSetAssignments": assignments}, **fields.pop("status", {})},
        **fields,
    )


def make_local_queue(namespace="ml", **spec):
    return make_manifest("LocalQueue", "gpus", namespace, spec={"clusterQueue": "team", **spec})


def make_cluster_queue(name="team", *, used=0, quotas=None, status=None, **spec):
    """`quotas` gives each flavor's nominal quota, or its complete entry."""
    quotas = quotas or {"a100": 4}
    entries = {
        flavor: quota if isinstance(quota, dict) else {"nominalQuota": quota} for flavor, quota in quotas.items()
    }
    flavors = [{"name": flavor, "resources": [{"name": GPU, **entry}]} for flavor, entry in entries.items()]
    usage = [{"name": flavor, "resources": [{"name": GPU, "total": used}]} for flavor in quotas]
    status = {"flavorsReservation": usage, "conditions": [make_dated_condition("Active")], **(status or {})}
    spec["resourceGroups"] = [{"coveredResources": [GPU], "flavors": flavors}]
    return make_manifest("ClusterQueue", name, "", spec=spec, status=status)


def make_job(name="train", *, queue="gpus", suspend=True, status=None, **fields):
    labels = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    spec = {"suspend": suspend, "parallelism": 2, "template": make_gpu_template(4)}
    return make_manifest("Job", name, api="batch/v1", labels=labels, spec=spec, status=status or {}, **fields)


def make_gated_pod(name, group=""):
    labels = {"kueue.x-k8s.io/queue-name": "gpus"} | ({"kueue.x-k8s.io/pod-group-name": group} if group else {})
    return make_pod(
        name,
        "ml",
        uid=f"uid-{name}",
        created=CREATED,
        labels=labels,
        limits={GPU: 1},
        schedulingGates=[{"name": "kueue.x-k8s.io/admission"}],
        status=make_unschedulable_status("", reason="SchedulingGated", since=CREATED),
    )


def format_unassigned(*reasons, pod_set="main"):
    return f"couldn't assign flavors to pod set {pod_set}: {', '.join(reasons)}"


def format_quota_in_use(flavor="a100", resource=GPU):
    return f"insufficient unused quota for {resource} in flavor {flavor}, 1 more needed"


def format_quota_too_small(requested=8, maximum=4, flavor="a100", previous=0):
    return (
        f"insufficient quota for {GPU} in flavor {flavor}, previously considered podsets requests ({previous}) "
        f"+ current podset request ({requested}) > maximum capacity ({maximum})"
    )


def put_objects(harness, *objects):
    for item in objects:
        harness.put(KINDS[item["kind"]], item)


def create_harness(*objects, collectors=(), unread=(), **options):
    """Returns a harness that has listed every kind except those named in `unread`."""
    kinds = [kind for name, kind in KINDS.items() if name not in unread]
    return CollectorHarness(KueueCollector, *collectors, objects=group_by_kind(objects, kinds), now=NOW, **options)


def get_diagnoses(harness):
    return {finding["workload"]: (finding["cause"], finding["outlook"]) for finding in harness.get_findings()}


def make_cohort(name, parent="", **quota):
    """`quota` is the entry for the GPUs of flavor a100, if the Cohort has one."""
    groups = [{"flavors": [{"name": "a100", "resources": [{"name": GPU, **quota}]}]}] if quota else []
    return make_manifest("Cohort", name, "", spec={"parentName": parent, "resourceGroups": groups})


def make_replica(name, gpus, *, deployment="serve", revision="5bf86b99cc", is_admitted=True, is_ready=True, **fields):
    """Returns a pod of `deployment` and its Workload. `fields` are those of the Workload."""
    owner = make_owner(f"{deployment}-{revision}", "ReplicaSet", "apps/v1")
    pod = make_pod(name, "ml", uid=f"uid-{name}", created=CREATED, owner=owner, limits={GPU: gpus})
    pod["metadata"]["labels"] = {"pod-template-hash": revision, "kueue.x-k8s.io/queue-name": "gpus"}
    fields["owner"] = make_owner(name, "Pod", "v1")
    if not is_admitted:
        pod["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
        return pod, make_workload(name, format_unassigned(format_quota_in_use()), gpus=gpus, **fields)
    pod["spec"]["nodeName"] = "node"
    pod["status"] = {"phase": "Running", "conditions": [make_dated_condition("Ready", str(is_ready))]}
    return pod, make_admitted_workload(name, gpus, **fields)


def find_finding(harness, workload="train"):
    (finding,) = [finding for finding in harness.get_findings() if finding["workload"] == workload]
    return finding
