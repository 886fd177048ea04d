"""gpustall against the real kube-scheduler."""

import json
import shlex
from collections import Counter

import pytest

from tests.real.scheduling_cases import BLOCKER_BUILDERS, GPU, RandomCluster, make_requesting_pod
from tests.servers.gpustall import Gpustall
from tests.support.builders import make_node_affinity, make_taint
from tests.support.polling import wait_until
from tests.support.volume_builders import make_claim_volumes, make_volume, make_volume_claim

CLUSTER_COUNT = 6
CONTROLLERS_FLAG = "--controllers=deployment-controller,replicaset-controller,persistentvolume-binder-controller"
CASES_PER_CLUSTER = 3 * len(BLOCKER_BUILDERS)


@pytest.fixture(scope="module")
def gpustall(cluster, start_shared):
    cluster.start_scheduler()
    return start_shared(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}"))


def fetch_scheduling_findings(gpustall):
    return [finding for finding in gpustall.fetch_findings()["findings"] if finding["collector"] == "scheduling"]


def clear_cluster(cluster, gpustall):
    cluster.delete_all("apps/v1", "Deployment")
    cluster.delete_all("apps/v1", "ReplicaSet")
    cluster.delete_all("v1", "Pod")
    cluster.delete_all("v1", "Node")
    wait_until(lambda: not fetch_scheduling_findings(gpustall))


def wait_for_scheduler_sync(cluster, node):
    """Waits until the scheduler binds a probe pod to `node`, the last node created.

    Nodes and pods reach the scheduler through separate watches, so this shows that it has all previous ones.
    """
    probe = cluster.create(make_requesting_pod(f"probe-{node}", nodeSelector={"kubernetes.io/hostname": node}))
    wait_until(lambda: cluster.refresh(probe)["spec"].get("nodeName"))
    cluster.delete(probe)


def diagnose_random_cluster(cluster, gpustall, seed):
    """Creates the cluster for `seed`, and returns each case with the labels of its series."""
    random_cluster = RandomCluster(seed)
    for node in random_cluster.nodes:
        cluster.add_node(**node)
    for running_pod in random_cluster.running_pods:
        cluster.create(running_pod)
    wait_for_scheduler_sync(cluster, random_cluster.nodes[-1]["name"])
    cases = [random_cluster.make_case(number) for number in range(CASES_PER_CLUSTER)]
    for case in cases:
        cluster.create(case.pod)

    def scrape_all_cases():
        labels_by_workload = {
            sample.labels["workload"]: sample.labels
            for sample in gpustall.scrape().list_series("gpustall_unschedulable_pods")
        }
        assert not {case.name for case in cases} - set(labels_by_workload)
        return labels_by_workload

    labels_by_workload = wait_until(scrape_all_cases)
    return [(case, labels_by_workload[case.name]) for case in cases]


def test_seeded_random_blockers_are_diagnosed(cluster, gpustall):
    results = []
    for seed in range(CLUSTER_COUNT):
        clear_cluster(cluster, gpustall)
        results += diagnose_random_cluster(cluster, gpustall, seed)
    misses = [
        (case.name, labels["cause"], labels["shortage"])
        for case, labels in results
        if (labels["cause"], labels["shortage"]) != (case.cause, case.shortage)
    ]
    print(f"{len(results) - len(misses)} of {len(results)} right", Counter(case.cause for case, _ in results), misses)
    assert len(results) >= 300
    assert len(misses) <= 0.02 * len(results), misses


TWO_TAINTS = {"taints": [make_taint(GPU, "present"), make_taint("team", effect="NoExecute")]}
TOLERATES_ONE = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
# The cause, the node's options, the pod's, whether a Deployment owns the pod, and the kubectl verb of the step to run.
REMEDIES = {
    "label-for-selector": ("node_selector", {}, {"nodeSelector": {"disk": "ssd"}}, True, "label"),
    "drop-selector": ("node_selector", {}, {"nodeSelector": {"disk": "nvme"}}, True, "patch"),
    "label-for-affinity": (
        "node_affinity",
        {},
        {"affinity": make_node_affinity([("rack", "In", "r7", "r8")])},
        False,
        "label",
    ),
    "correct-selector": ("node_selector", {}, {"nodeSelector": {"scene": "Correct-Selector"}}, True, "patch"),
    "tolerate-in-template": ("taint", TWO_TAINTS, TOLERATES_ONE, True, "patch"),
    "tolerate-in-pod": ("taint", TWO_TAINTS, {}, False, "patch"),
    "untaint": (
        "taint",
        {"taints": [make_taint("loaned"), make_taint("team", effect="NoExecute")]},
        {},
        False,
        "taint",
    ),
    "uncordon": ("cordoned", {"unschedulable": True}, {}, False, "uncordon"),
    "lower-gpus": ("insufficient_gpu", {"allocatable": {GPU: 4}}, {"requests": {GPU: 8}}, True, "patch"),
    "lower-cpu-and-memory": ("insufficient_cpu", {}, {"requests": {"cpu": 12, "memory": "1Ti"}}, True, "patch"),
}


def wrap_in_deployment(pod):
    labels = {"app": pod["metadata"]["name"]}
    template = {"metadata": {"labels": labels}, "spec": pod["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec}


@pytest.mark.parametrize("name", REMEDIES)
def test_running_a_findings_own_command_gets_the_pod_scheduled(cluster, gpustall, name):
    cause, node_options, pod_options, has_owner, verb = REMEDIES[name]
    clear_cluster(cluster, gpustall)
    cluster.start_controller_manager(CONTROLLERS_FLAG)
    cluster.add_node(f"{name}-node", labels={"scene": name}, **node_options)
    pod = make_requesting_pod(name, **pod_options)
    cluster.create(wrap_in_deployment(pod) if has_owner else pod)

    (finding,) = wait_until(
        lambda: [finding for finding in fetch_scheduling_findings(gpustall) if finding["cause"] == cause]
    )
    (command,) = [words for step in finding["steps"] if verb in (words := shlex.split(step["command"]))]
    assert not cluster.list("v1", "Pod", "default", fieldSelector=f"spec.nodeName={name}-node")
    assert command[0] == "kubectl"
    cluster.run_kubectl(*command[1:])
    wait_until(lambda: cluster.list("v1", "Pod", "default", fieldSelector=f"spec.nodeName={name}-node"))


def test_an_unbound_claim_gets_the_reason_that_keeps_the_real_controller_from_binding_it(cluster, gpustall):
    def wait_for_summary(text):
        return wait_until(lambda: [f for f in fetch_scheduling_findings(gpustall) if text in f["summary"]])

    clear_cluster(cluster, gpustall)
    cluster.start_controller_manager(CONTROLLERS_FLAG)
    cluster.add_node("volume-node")
    cluster.create(make_volume("small", size="1Gi"))
    cluster.create(make_volume_claim("data", "default"))
    cluster.create(make_volume_claim("typo", "default", storageClassName="fsat"))
    pod = cluster.create(make_requesting_pod("reader", volumes=make_claim_volumes("data")))
    wait_for_summary("PersistentVolume small has a capacity of 1Gi, less than the requested 10Gi.")
    cluster.create(make_volume("large"))
    wait_until(lambda: cluster.refresh(pod)["spec"].get("nodeName"))

    cluster.create(make_requesting_pod("writer", volumes=make_claim_volumes("typo")))
    wait_until(lambda: "Event ProvisioningFailed" in str(wait_for_summary("StorageClass fsat does not exist.")))


def test_a_deadlocked_rollout_is_found_and_its_remedy_ends_it(cluster, gpustall):
    clear_cluster(cluster, gpustall)
    cluster.start_controller_manager(CONTROLLERS_FLAG)
    cluster.add_node("only-gpu-node", allocatable={GPU: 2})
    cluster.create(wrap_in_deployment(make_requesting_pod("llm", requests={GPU: 2}, terminationGracePeriodSeconds=0)))

    def list_bound_pods():
        return cluster.list("v1", "Pod", "default", fieldSelector="spec.nodeName=only-gpu-node")

    (old,) = wait_until(list_bound_pods)
    running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.run_kubectl("patch", "pod", old["metadata"]["name"], "--subresource=status", "-p", json.dumps(running))
    cluster.run_kubectl("set", "image", "deployment/llm", "main=newer")

    (finding,) = wait_until(
        lambda: [finding for finding in fetch_scheduling_findings(gpustall) if finding["cause"] == "rollout_deadlock"]
    )
    cluster.run_kubectl(*shlex.split(finding["steps"][-1]["command"])[1:])
    wait_until(lambda: [pod for pod in list_bound_pods() if pod["spec"]["containers"][0]["image"] == "newer"])
    wait_until(lambda: not fetch_scheduling_findings(gpustall))


def test_dra_shortages_are_told_apart_on_the_real_allocator(cluster, gpustall):
    def create_dra_object(kind, name, spec):
        return cluster.create(
            {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        )

    def create_pod_with_claim(name, count):
        request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com", "count": count}}
        create_dra_object("ResourceClaim", name, {"devices": {"requests": [request]}})
        return cluster.create(make_requesting_pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": name}]))

    clear_cluster(cluster, gpustall)
    cluster.add_node("dra-node")
    create_dra_object(
        "DeviceClass", "gpu.example.com", {"selectors": [{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]}
    )
    pool = {"name": "dra-node", "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{n}"} for n in range(4)]
    create_dra_object(
        "ResourceSlice", "gpus", {"driver": "gpu.example.com", "nodeName": "dra-node", "pool": pool, "devices": devices}
    )
    holder = create_pod_with_claim("holder", 3)
    wait_until(lambda: cluster.refresh(holder)["spec"].get("nodeName"))
    create_pod_with_claim("queued", 2)
    create_pod_with_claim("too-large", 5)

    def are_both_diagnosed():
        series = gpustall.scrape().list_series("gpustall_unschedulable_pods")
        assert {(sample.labels["cause"], sample.labels["shortage"]) for sample in series} == {
            ("dra", "full"),
            ("dra", "too_large"),
        }
        return True

    wait_until(are_both_diagnosed)
