"""Each pod creation error, from the real admission plugins and controller manager, is fixed by its printed remedy."""

import shlex
import socket
from pathlib import Path

import pytest

from tests.programs.catalog import require_program
from tests.real.end_to_end.environment import make_deployment
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.kubernetes import Cluster
from tests.servers.server import run_command
from tests.support.polling import wait_until
from tests.support.refusal_builders import make_resource_quota, make_unreachable_webhook

GPU = "nvidia.com/gpu"
GPU_QUOTA = f"requests.{GPU}"
ADMISSION = "admissionregistration.k8s.io/v1"


class CreationHarness:
    def __init__(self, cluster, gpustall):
        self.cluster, self.gpustall = cluster, gpustall
        self.environment = cluster.api_server.environment | {"KUBECONFIG": str(cluster.kubeconfig)}
        self.environment["PATH"] = f"{Path(require_program('kubectl')).parent}:{self.environment['PATH']}"

    def create_namespace(self, labels=None):
        namespace = self.cluster.create_namespace(labels=labels)
        wait_until(lambda: self.cluster.list("v1", "ServiceAccount", namespace))
        return namespace

    def add_quota(self, namespace, hard):
        created = self.cluster.create(make_resource_quota(namespace, hard))
        wait_until(lambda: self.cluster.refresh(created)["status"].get("used"))

    def wait_until_refused(self, workload):
        """Waits until a dry run of the workload's pod is rejected, since admission plugins read from caches."""
        namespace = workload["metadata"]["namespace"]
        pod = {"metadata": {"name": "probe"}, "spec": workload["spec"]["template"]["spec"]}
        path = f"/api/v1/namespaces/{namespace}/pods"
        wait_until(lambda: self.cluster.send("POST", path, pod, dryRun="All").status >= 400)

    def fetch_creation_findings(self, namespace):
        findings = self.gpustall.get(f"/api/v1/findings?namespace={namespace}").json()["findings"]
        return [finding for finding in findings if finding["collector"] == "creation"]

    def wait_for_finding(self, namespace, cause):
        def get_single_finding():
            findings = self.fetch_creation_findings(namespace)
            assert [finding["cause"] for finding in findings] == [cause]
            return findings[0]

        return wait_until(get_single_finding)

    def run_steps(self, steps, sed_script=""):
        """Runs the command of each step. `sed_script` is the editor for `kubectl edit`."""
        environment = self.environment | {"KUBE_EDITOR": f"sed -i -e {shlex.quote(sed_script)}"}
        for step in steps:
            if step["command"]:
                run_command(["bash", "-c", step["command"]], environment=environment)

    def wait_for_recovery(self, namespace, pod_count):
        wait_until(lambda: len(self.cluster.list("v1", "Pod", namespace)) >= pod_count, 90)
        wait_until(lambda: not self.fetch_creation_findings(namespace))


@pytest.fixture(scope="module")
def harness(start_shared):
    cluster = start_shared(Cluster("--disable-admission-plugins=TaintNodesByCondition"))
    cluster.start_controller_manager()
    cluster.add_node("gpu-1", allocatable={GPU: 8})
    cluster.create({**make_reference("scheduling.k8s.io/v1", "PriorityClass", "high"), "value": 10})
    cluster.create({**make_reference("node.k8s.io/v1", "RuntimeClass", "nvidia"), "handler": "nvidia"})
    flags = "serve", "--creation.grace=1s"
    return CreationHarness(cluster, start_shared(Gpustall(*flags, environment={"KUBECONFIG": str(cluster.kubeconfig)})))


def convert_to_kind(kind, workload):
    spec = workload["spec"]
    if kind == "DaemonSet":
        del spec["replicas"]
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        spec = {"parallelism": spec["replicas"], "template": spec["template"]}
    if kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"
    return workload | {"kind": kind, "apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "spec": spec}


@pytest.mark.parametrize(("kind", "pods"), [("Deployment", 2), ("StatefulSet", 2), ("DaemonSet", 1), ("Job", 2)])
def test_a_quota_that_is_too_small(harness, kind, pods):
    namespace = harness.create_namespace()
    harness.add_quota(namespace, {GPU_QUOTA: "4"})
    harness.cluster.create(convert_to_kind(kind, make_deployment("work", namespace, 2, limits={GPU: "8"})))
    finding = harness.wait_for_finding(namespace, "quota_too_small")
    assert (finding["workload_type"], finding["count"], finding["waiting_gpus"]) == (kind.lower(), pods, 8 * pods)
    harness.run_steps(finding["steps"])
    harness.wait_for_recovery(namespace, pods)


def test_a_quota_that_another_deployment_uses_is_stuck_until_that_is_scaled_in(harness):
    namespace = harness.create_namespace()
    harness.add_quota(namespace, {GPU_QUOTA: "4"})
    holder = harness.cluster.create(make_deployment("holder", namespace, limits={GPU: "4"}))
    wait_until(lambda: harness.cluster.list("v1", "Pod", namespace))
    harness.cluster.create(make_deployment("work", namespace, 2, limits={GPU: "2"}))
    finding = harness.wait_for_finding(namespace, "quota_exhausted")
    assert (finding["outlook"], finding["severity"]) == ("stuck", "warning")
    harness.cluster.patch(holder, {"spec": {"replicas": 0}})
    harness.wait_for_recovery(namespace, 2)


@pytest.mark.parametrize(("replicas", "patched"), [(1, "resourcequota"), (2, "deployment")])
def test_a_rollout_whose_old_pods_use_the_quota(harness, replicas, patched):
    namespace = harness.create_namespace()
    harness.add_quota(namespace, {GPU_QUOTA: str(replicas)})
    workload = harness.cluster.create(make_deployment("work", namespace, replicas, limits={GPU: "1"}))
    wait_until(lambda: len(harness.cluster.list("v1", "Pod", namespace)) == replicas)
    harness.cluster.patch(workload, {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}})
    finding = harness.wait_for_finding(namespace, "quota_exhausted")
    assert finding["outlook"] == "stuck" and f"patch {patched}" in finding["remedy"]
    harness.run_steps(finding["steps"])

    def list_versions():
        return [
            pod["metadata"].get("annotations", {}).get("version")
            for pod in harness.cluster.list("v1", "Pod", namespace)
        ]

    wait_until(lambda: "2" in list_versions(), 90)
    harness.wait_for_recovery(namespace, replicas)


def make_limit_range_setup(**limit):
    def create_limit_range(harness, namespace):
        limits = {"limits": [{"type": "Container", **limit}]}
        harness.cluster.create({**make_reference("v1", "LimitRange", "caps", namespace), "spec": limits})

    return create_limit_range


def enforce_baseline(harness, namespace):
    harness.cluster.run_kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")


def create_policy(harness, namespace):
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
    validation = {"expression": "object.spec.hostname != 'bad'", "message": "exceeded quota is not the reason"}
    spec = {"matchConstraints": {"resourceRules": rules}, "validations": [validation]}
    harness.cluster.create({**make_reference(ADMISSION, "ValidatingAdmissionPolicy", namespace), "spec": spec})
    selector = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    spec = {"policyName": namespace, "validationActions": ["Deny"], "matchResources": selector}
    harness.cluster.create({**make_reference(ADMISSION, "ValidatingAdmissionPolicyBinding", namespace), "spec": spec})


def make_resources_spec(**resources):
    return {"containers": [{"name": "main", "image": "work", "resources": resources}]}


# By cause: the function that sets up the namespace, the pod's spec, and the sed script that fixes the spec.
SCENARIOS = {
    "quota_requires_limits": (
        lambda harness, namespace: harness.add_quota(namespace, {"limits.memory": "1Ti"}),
        make_resources_spec(limits={"cpu": "3"}),
        's/cpu: "3"/memory: 1Gi/',
    ),
    "limit_range": (
        make_limit_range_setup(max={"memory": "64Gi"}),
        make_resources_spec(limits={"memory": "200Gi"}),
        "s/200Gi/64Gi/",
    ),
    "pod_invalid": (
        make_limit_range_setup(default={"cpu": "500m"}),
        make_resources_spec(requests={"cpu": "8"}),
        "s/requests:/limits:/",
    ),
    "pod_security": (enforce_baseline, {"hostIPC": True}, "/hostIPC: true/d"),
    "service_account_missing": (None, {"serviceAccountName": "trainer"}, ""),
    "priority_class_missing": (None, {"priorityClassName": "hihg"}, "s/: hihg/: high/"),
    "runtime_class_missing": (None, {"runtimeClassName": "nvidai"}, "s/: nvidai/: nvidia/"),
    "policy_denied": (create_policy, {"hostname": "bad"}, "s/hostname: bad/hostname: good/"),
}


@pytest.mark.parametrize("cause", SCENARIOS)
def test_a_refused_deployment(harness, cause):
    set_up, pod_spec, sed_script = SCENARIOS[cause]
    namespace = harness.create_namespace()
    if set_up:
        set_up(harness, namespace)
    workload = make_deployment("work", namespace, **pod_spec)
    harness.wait_until_refused(workload)
    harness.cluster.create(workload)
    harness.run_steps(harness.wait_for_finding(namespace, cause)["steps"], sed_script)
    harness.wait_for_recovery(namespace, 1)


def test_a_dead_webhook_is_one_finding_for_every_namespace(harness):
    namespaces = [harness.create_namespace({"hooked": "yes"}) for _ in range(2)]
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        configuration = harness.cluster.create(
            make_unreachable_webhook(closed_socket.getsockname()[1], {"hooked": "yes"})
        )
        for namespace in namespaces:
            harness.wait_until_refused(make_deployment("work", namespace))
            harness.cluster.create(make_deployment("work", namespace))
        wait_until(lambda: harness.wait_for_finding(namespaces[0], "webhook_unavailable")["count"] == 2)
        finding = harness.wait_for_finding(namespaces[1], "webhook_unavailable")
        assert "inject.example.com: the connection is refused" in finding["summary"]
        harness.cluster.delete(configuration)
    harness.run_steps(finding["steps"])
    for namespace in namespaces:
        harness.wait_for_recovery(namespace, 1)


def test_the_retry_step_ends_a_long_back_off(harness):
    namespace = harness.create_namespace()
    harness.cluster.create(make_deployment("work", namespace, serviceAccountName="trainer"))
    *fix, retry = harness.wait_for_finding(namespace, "service_account_missing")["steps"]
    (replica_set,) = harness.cluster.list("apps/v1", "ReplicaSet", namespace)
    # Each change is one more failed attempt, and doubles the delay.
    for attempt in range(20):
        harness.cluster.run_kubectl(
            "-n", namespace, "annotate", "--overwrite", "replicaset", replica_set["metadata"]["name"], f"n={attempt}"
        )
    harness.run_steps(fix)
    wait_until(lambda: harness.wait_for_finding(namespace, "service_account_missing")["outlook"] == "queued", 20)
    harness.run_steps([retry])
    wait_until(lambda: harness.cluster.list("v1", "Pod", namespace), 20)
