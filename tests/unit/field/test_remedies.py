"""Public reports whose remedy must follow from the error, and variations of them."""

import json
import shlex

import pytest

from tests.support.doctor import get_findings, get_why_result, list_causes, run_doctor, run_why
from tests.support.recordings import get_recording_path, list_recordings, read_recording

AT = "--at=2026-01-05T11:00:00Z"
# Model-labelled, from each truth: the state, a part of the fix, and text that would be harmful or misleading.
EXPECTED = {
    "amd-plugin-before-driver": ("stuck", "delete pod --namespace=kube-system amdgpu-device-plugin", "nvidia-smi"),
    "dra-kubelet-version-skew": ("stuck", "Upgrade the kubelet", "DRA driver's"),
    "dra-mps-daemon-refused-by-scc": ("stuck", "add-scc-to-user", "kubectl -n nvidia-dra-driver-gpu edit"),
    "eks-node-out-of-addresses": ("stuck", "maxPods (58)", "cordon"),
    "gcsfuse-iam-binding-missing": ("stuck", "ray/ray has the permission iam.serviceAccounts.getAccessToken", "reach"),
    "gpu-unhealthy-after-daemon-reload": (
        "stuck",
        "delete pod --namespace=gpu-operator nvidia-device",
        "kubectl cordon",
    ),
    "gpu-uuid-changed": ("stuck", "delete pod --namespace=ml detector-", "cordon"),
    "job-failed-on-lost-gpu": ("failed", "logs --namespace=gpu-operator nvidia-device-plugin", "kubectl drain"),
    "jobset-follower-denied": ("waiting", "raise the maximum size of the node group", "template"),
    "kai-fraction-over-quota": ("stuck", "spec.resources.gpu.quota of queue docs", "Wait"),
    "karpenter-gpu-never-registers": ("stuck", "kubectl delete nodeclaims.karpenter.sh gpu-h7t2q", "cordon"),
    "karpenter-types-too-small": ("stuck", "widen a NodePool", "spec.limits"),
    "mig-manager-left-paused": ("stuck", "delete pod --namespace=gpu-operator nvidia-mig-manager-", "spelling"),
    "nvidia-runtime-cgroup-mismatch": ("stuck", "SystemdCgroup", "--previous"),
    "openshift-crun-hook": ("stuck", "from crun to runc", "cordon"),
    "pull-authorization-fails-midway": ("waiting", "Secret nim/registry-secret, so do not replace it", "Renew"),
    "trainjob-without-jobset": ("stuck", "kubeflow-trainer-controller-manager", "describe"),
    "yunikorn-gang-exceeds-queue": ("stuck", "resources.max.vcore of queue root.test", "Wait"),
}


def read_input(report):
    return read_recording(get_recording_path(f"field/remedies/{report}/input.json")).decode()


def read_variation(report, *replacements, edit=None):
    """Returns the input of `report` with each (old, new) pair replaced. `edit` changes its list of objects."""
    text = read_input(report)
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    cluster = json.loads(text)
    if edit:
        edit(cluster["items"])
    return json.dumps(cluster)


def get_root_cause(text):
    findings = get_findings("-", AT, stdin=text)
    (root,) = [finding for finding in findings if not finding["caused_by"] and finding["collector"] != "failure"]
    return root


def find_object(items, kind, prefix=""):
    return next(item for item in items if item["kind"] == kind and item["metadata"]["name"].startswith(prefix))


def set_event_message(reason, message):
    def edit(items):
        for item in items:
            if item["kind"] == "Event" and item["reason"] == reason:
                item["message"] = message

    return edit


@pytest.mark.parametrize("path", list_recordings("field/remedies/*/answer.json"), ids=lambda path: path.parent.name)
def test_a_report_gives_its_cause_its_outlook_and_its_fix(path):
    expected, text = json.loads(path.read_text()), read_input(path.parent.name)
    state, fix, harmful_text = EXPECTED[path.parent.name]
    arguments = *shlex.split(expected["why"]), "-", AT
    result, output = get_why_result(*arguments, stdin=text), run_why(*arguments, stdin=text).output
    root = result["root_cause"]
    assert root["cause"] in expected["accepted"] and root["id"] == get_root_cause(text)["id"]
    assert result["state"] == state
    assert all(phrase in output for phrase in expected["must_mention"])
    assert fix in root["remedy"] and harmful_text not in root["remedy"]
    commands = [step["command"] for step in root["steps"] if step["command"]]
    assert len(commands) == len(set(commands))


@pytest.mark.parametrize(
    ("report", "gpus"),
    [
        ("karpenter-gpu-never-registers", 1),
        ("kai-fraction-over-quota", 0.2),
        ("jobset-follower-denied", 8),
        ("yunikorn-gang-exceeds-queue", 3),
    ],
)
def test_each_waiting_accelerator_counts_once(report, gpus):
    assert get_root_cause(read_input(report))["waiting_gpus"] == gpus


@pytest.mark.parametrize(
    ("report", "reason", "message", "fix"),
    [
        (
            "gcsfuse-iam-binding-missing",
            "FailedMount",
            'MountVolume.SetUp failed for volume "s3" : AccessDenied: not authorized to perform: s3:ListBucket on x',
            "has the permission s3:ListBucket",
        ),
        (
            "gcsfuse-iam-binding-missing",
            "FailedMount",
            'MountVolume.SetUp failed for volume "nfs" : mount.nfs: access denied by server while mounting',
            "export or access policy",
        ),
        (
            "gcsfuse-iam-binding-missing",
            "FailedMount",
            'MountVolume.SetUp failed for volume "gcs" : code = NotFound desc = storage: bucket doesn\'t exist',
            "Create the share, bucket or path",
        ),
        (
            "eks-node-out-of-addresses",
            "FailedCreatePodSandBox",
            "failed to setup network for sandbox: no IP addresses available in range set: 10.0.0.1-10.0.0.254",
            "leaked addresses",
        ),
        (
            "dra-kubelet-version-skew",
            "FailedPrepareDynamicResources",
            "failed to fetch ResourceClaim c referenced by pod p: dial tcp 10.0.0.1:443: i/o timeout",
            "why the API server fails the kubelet's request",
        ),
        (
            "pull-authorization-fails-midway",
            "Failed",
            'Failed to pull image "nvcr.io/nim/meta/llama3-8b-instruct:1.0.0": failed to authorize: 401 Unauthorized',
            "Secret nim/registry-secret has an entry for nvcr.io",
        ),
        (
            "pull-authorization-fails-midway",
            "Failed",
            'Failed to pull image "nvcr.io/nim/meta/llama3-8b-instruct:1.0.0": 429 Too Many Requests',
            "the limit of nvcr.io",
        ),
    ],
)
def test_another_error_of_the_same_cause_has_its_own_fix(report, reason, message, fix):
    remedy = get_root_cause(read_variation(report, edit=set_event_message(reason, message)))["remedy"]
    assert fix in remedy and "cordon" not in remedy


def test_a_virtual_function_error_is_a_fault_of_the_node():
    edit = set_event_message("FailedCreatePodSandBox", 'plugin type="sriov" failed: SRIOV-CNI failed to configure VF')
    root = get_root_cause(read_variation("eks-node-out-of-addresses", edit=edit))
    assert (root["cause"], root["node"]) == ("pod_network_failed", "gpu-1") and "virtual functions" in root["remedy"]


def test_one_sandbox_change_does_not_explain_a_crash_loop():
    def edit(items):
        next(item for item in items if item.get("reason") == "SandboxChanged")["count"] = 1

    assert get_root_cause(read_variation("nvidia-runtime-cgroup-mismatch", edit=edit))["cause"] == "crash_loop"


def set_crash_loop(pod):
    pod["status"]["conditions"] = [{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-05T10:00:00Z"}]
    exit = {"exitCode": 1, "reason": "Error", "startedAt": "2026-01-05T10:58:00Z", "finishedAt": "2026-01-05T10:58:01Z"}
    pod["status"]["containerStatuses"][0] |= {
        "ready": False,
        "restartCount": 12,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": exit},
    }


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(
    ("resource", "plugin", "waiting_gpus"),
    [
        ("gpu.intel.com/i915", "intel-gpu-plugin", 8),
        ("habana.ai/gaudi", "habanalabs-device-plugin-daemonset", 8),
        ("aws.amazon.com/neuron", "neuron-device-plugin", 8),
        ("aws.amazon.com/neuroncore", "neuron-device-plugin", 4),
        ("google.com/tpu", "tpu-device-plugin", 8),
        ("huawei.com/Ascend910", "ascend-device-plugin-daemonset", 8),
        ("example.com/gpu", "example-device-plugin", 8),
        ("vpc.amazonaws.com/efa", "aws-efa-k8s-device-plugin", 0),
    ],
)
def test_a_crashing_plugin_of_any_vendor_is_the_root_cause(resource, plugin, waiting_gpus, is_listed):
    def edit(items):
        set_crash_loop(find_object(items, "Pod", plugin))
        node = find_object(items, "Node", "mi300")
        node["metadata"]["labels"] = {}
        for amounts in () if is_listed else (node["status"]["capacity"], node["status"]["allocatable"]):
            del amounts[resource]

    replacements = ("amd.com/gpu", resource), ("amdgpu-device-plugin-daemonset", plugin)
    root = get_root_cause(read_variation("amd-plugin-before-driver", *replacements, edit=edit))
    assert (root["cause"], root["workload"], root["waiting_gpus"]) == ("crash_loop", plugin, waiting_gpus)
    assert "nvidia-smi" not in root["remedy"]


def test_a_crashing_plugin_does_not_explain_the_lack_of_another_vendors_devices():
    text = read_variation(
        "amd-plugin-before-driver",
        ("amdgpu-device-plugin-daemonset", "neuron-device-plugin"),
        edit=lambda items: set_crash_loop(find_object(items, "Pod", "neuron")),
    )
    roots = [finding for finding in get_findings("-", AT, stdin=text) if not finding["caused_by"]]
    assert list_causes(roots) == ["capacity/gpus_not_advertised", "startup/crash_loop"]


def test_a_crashing_dra_driver_is_the_cause_of_its_missing_registration():
    def edit(items):
        set_crash_loop(find_object(items, "Pod", "gaudi-resource-driver"))
        set_event_message("FailedPrepareDynamicResources", "DRA driver gaudi.intel.com is not registered")(items)

    replacement = "nvidia-dra-driver-gpu-kubelet-plugin", "gaudi-resource-driver-kubelet-plugin"
    assert get_root_cause(read_variation("dra-kubelet-version-skew", replacement, edit=edit))["cause"] == "crash_loop"


def test_a_refused_plugin_daemonset_is_the_cause_of_missing_gpus():
    def edit(items):
        items.remove(find_object(items, "Pod", "amdgpu"))
        daemon_set = find_object(items, "DaemonSet", "amdgpu")
        daemon_set["status"] = {"desiredNumberScheduled": 1, "currentNumberScheduled": 0}
        event = find_object(json.loads(read_input("dra-mps-daemon-refused-by-scc"))["items"], "Event", "mps-control")
        event["metadata"]["namespace"] = "kube-system"
        event["involvedObject"] = {"apiVersion": "apps/v1", "kind": "DaemonSet", **daemon_set["metadata"]}
        items.append(event | {"message": 'pods "p" is forbidden: violates PodSecurity "baseline:latest": hostPath'})

    root = get_root_cause(read_variation("amd-plugin-before-driver", edit=edit))
    assert root["cause"] == "pod_security" and "enforce=privileged" in root["remedy"]


def test_a_plugin_and_a_job_that_crash_have_a_row_each():
    def edit(items):
        set_crash_loop(find_object(items, "Pod", "nvidia-device-plugin"))
        items[:] = [item for item in items if item["kind"] != "Event"]

    output = run_doctor("-", AT, stdin=read_variation("nvidia-runtime-cgroup-mismatch", edit=edit)).output
    assert len([line for line in output.splitlines() if line.startswith("warning") and "crash_loop" in line]) == 2


def test_an_oom_kill_of_an_init_container_names_its_limit():
    def edit(items):
        pod = find_object(items, "Pod", "cuda-shell")
        pod["spec"]["initContainers"] = [{"name": "download", "resources": {"limits": {"memory": "64Mi"}}}]
        status = pod["status"].pop("containerStatuses")[0] | {"name": "download"}
        status["lastState"]["terminated"]["reason"] = "OOMKilled"
        pod["status"] |= {"phase": "Pending", "initContainerStatuses": [status]}

    root = get_root_cause(read_variation("nvidia-runtime-cgroup-mismatch", edit=edit))
    assert root["cause"] == "out_of_memory" and "container download above 64Mi" in root["remedy"]


def make_holder_a_job(items):
    pod = find_object(items, "Pod", "layout")
    pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "kind": "Job", "name": "layout"}
    pod["spec"]["priority"] = 100


@pytest.mark.parametrize(
    ("replacements", "edit", "outlook"),
    [
        ((), make_holder_a_job, "queued"),
        ((("requested 0.2", "requested 0.4"),), make_holder_a_job, "stuck"),
        ((), lambda items: items.remove(find_object(items, "Pod", "layout")), "unknown"),
    ],
)
def test_a_kai_quota_follows_its_holders(replacements, edit, outlook):
    assert get_root_cause(read_variation("kai-fraction-over-quota", *replacements, edit=edit))["outlook"] == outlook


@pytest.mark.parametrize(
    ("queue", "kind", "outlook"),
    [("root.test", "Job", "queued"), ("root.test", "StatefulSet", "stuck"), ("root.other", "Job", "unknown")],
)
def test_a_yunikorn_queue_follows_its_holders(queue, kind, outlook):
    def edit(items):
        holder = json.loads(json.dumps(find_object(items, "Pod", "tg-batch-headgroup")))
        holder["metadata"] |= {"name": "other", "uid": "other", "annotations": {}, "labels": {"queue": queue}}
        holder["metadata"]["ownerReferences"] = [{"kind": kind, "name": "other", "controller": True}]
        holder["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "4", "memory": "8G"}}
        items.append(holder)

    root = get_root_cause(read_variation("yunikorn-gang-exceeds-queue", edit=edit))
    assert (root["cause"], root["outlook"]) == ("queue_quota", outlook)


def test_a_request_that_has_become_schedulable_is_not_over_quota():
    edit = set_event_message("Informational", "Request 'a' has become schedulable in queue 'root.test'")
    assert get_root_cause(read_variation("yunikorn-gang-exceeds-queue", edit=edit))["cause"] == "unknown"


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"suspend": True}},
        {"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}},
        {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
        # Its JobSets are not in the file.
        {"status": {"conditions": [{"type": "Created", "status": "True"}]}},
        {"metadata": {"name": "torch-run", "namespace": "ml", "creationTimestamp": "2026-01-05T10:59:00Z"}},
    ],
)
def test_a_trainjob_that_needs_no_children_yet_has_no_finding(change):
    text = read_variation("trainjob-without-jobset", edit=lambda items: find_object(items, "TrainJob").update(change))
    assert get_findings("-", AT, stdin=text) == []


@pytest.mark.parametrize(
    ("kind", "group"),
    [("PyTorchJob", "kubeflow.org"), ("RayCluster", "ray.io"), ("InferenceService", "serving.kserve.io")],
)
def test_another_operators_object_without_children_is_reported(kind, group):
    change = {"kind": kind, "apiVersion": f"{group}/v1"}
    text = read_variation("trainjob-without-jobset", edit=lambda items: find_object(items, "TrainJob").update(change))
    assert get_root_cause(text)["cause"] == "children_not_created"


def test_a_failed_launch_is_explained_without_a_pod():
    def edit(items):
        condition = {"type": "Launched", "status": "Unknown", "reason": "LaunchFailed", "message": "VcpuLimitExceeded"}
        items[:] = [find_object(items, "NodeClaim") | {"status": {"conditions": [condition]}}]

    result = get_why_result(
        "nodeclaim/gpu-h7t2q", "-", AT, stdin=read_variation("karpenter-gpu-never-registers", edit=edit)
    )
    assert result["root_cause"]["cause"] == "node_launch_failing" and "quota" in result["root_cause"]["remedy"]


@pytest.mark.parametrize(("pool", "cause"), [("cpu", "no_node_type_fits"), ("gpu-large", "node_limit_reached")])
def test_a_limit_counts_only_for_a_nodepool_that_may_have_gpus(pool, cause):
    def edit(items):
        event = next(item for item in items if item.get("message", "").startswith("Failed to schedule pod"))
        limit = f"all available instance types exceed limits for nodepool (NodePool={pool})"
        event["message"] = f"Failed to schedule pod, {limit}; no instance type has enough resources"

    assert get_root_cause(read_variation("karpenter-types-too-small", edit=edit))["cause"] == cause
