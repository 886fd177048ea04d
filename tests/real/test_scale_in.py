"""The predicted deletion order against what the real controller manager deletes."""

import random
import shlex
import subprocess
import time
from datetime import UTC, datetime

import pytest

from gpustall.collectors.scale_in.collector import ScaleInCollector
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import REPLICA_SETS
from tests.programs.catalog import require_program
from tests.servers.crds import make_minimal_crd
from tests.servers.gpustall import Gpustall
from tests.support.harness import CollectorHarness
from tests.support.polling import wait_until
from tests.support.scale_in_builders import BUSY, BY_LABEL, COST, IDLE, make_idleness_marker

NODES = ("a", "b", "c", "d")
RULES = [
    {"apiGroups": [group], "resources": [resource], "verbs": ["list", "watch"]}
    for group, resource in (("", "pods"), ("apps", "replicasets"), ("apps.kruise.io", "podprobemarkers"))
]


@pytest.fixture(scope="module", autouse=True)
def controllers(cluster):
    cluster.start_controller_manager("--controllers=deployment,replicaset", "--kube-api-qps=500")


class Workload:
    """A workload whose pods the real controllers create and delete. The test acts as the scheduler and kubelet."""

    def __init__(self, cluster, kind, replicas, annotations=None, namespace=None):
        self.cluster = cluster
        self.namespace = cluster.create_namespace(namespace)
        template = {
            "metadata": {"labels": {"app": "frames"}, "annotations": annotations or {}},
            "spec": {
                "initContainers": [{"name": "sidecar", "image": "none", "restartPolicy": "Always"}],
                "containers": [{"name": "main", "image": "none"}],
                "terminationGracePeriodSeconds": 0,
            },
        }
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "frames"}}, "template": template}
        metadata = {"name": "frames", "namespace": self.namespace}
        self.item = cluster.create({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
        self.wait_for_pod_count(replicas)

    def list_pods(self):
        return self.cluster.list("v1", "Pod", self.namespace)

    def list_pod_names(self):
        return {f"Pod/{self.namespace}/{pod['metadata']['name']}" for pod in self.list_pods()}

    def wait_for_pod_count(self, count):
        wait_until(lambda: len(self.list_pods()) == count, interval=0.05)

    def set_pod_state(self, pod, *, node="a", phase="Running", age=None, cost=None, labels=None, restarts=(0, 0)):
        """Binds `pod` and sets its metadata and status. `age` is the seconds since it became ready, or None."""
        costs = {} if cost is None else {COST: str(cost)}
        self.cluster.patch(pod, {"metadata": {"labels": labels or {}, "annotations": costs}})
        if node:
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node}}
            self.cluster.call("POST", self.cluster.get_path(pod) + "/binding", binding)
            since = datetime.fromtimestamp(time.time() - (age or 0), UTC)
            ready = {"type": "Ready", "status": str(age is not None), "lastTransitionTime": since}
            main, sidecar = (
                [{"name": name, "restartCount": count, "image": "none", "imageID": "", "ready": True}]
                for name, count in zip(("main", "sidecar"), restarts, strict=True)
            )
            status = {"containerStatuses": main, "initContainerStatuses": sidecar}
            self.cluster.set_status(pod, {"phase": phase, "conditions": [ready], **status})

    def list_replica_sets(self):
        return self.cluster.list("apps/v1", "ReplicaSet", self.namespace)

    def wait_for_controller_sync(self):
        """Waits until the controller counts every ready pod. The last change readies a pod, so it has seen them all."""
        ready = sum(
            condition["type"] == "Ready" and condition["status"] == "True"
            for pod in self.list_pods()
            for condition in get_conditions(pod)
        )
        wait_until(
            lambda: (
                sum(replica_set["status"].get("readyReplicas", 0) for replica_set in self.list_replica_sets()) == ready
            ),
            interval=0.05,
        )

    def predict_deletion_order(self):
        harness = CollectorHarness(ScaleInCollector, now=time.time(), settings=[BY_LABEL], is_continuous=False)
        harness.put(PODS, *self.list_pods())
        harness.put(REPLICA_SETS, *self.list_replica_sets())
        (finding,) = harness.get_findings()
        return finding["objects"]

    def scale_in(self, count):
        """Scales in by `count` replicas, and returns the names of the deleted pods."""
        before = self.list_pod_names()
        self.cluster.patch(self.item, {"spec": {"replicas": len(before) - count}})
        self.wait_for_pod_count(len(before) - count)
        return before - self.list_pod_names()


def get_conditions(pod):
    return pod["status"].get("conditions", [])


def choose_age_in_bucket(rng):
    """Returns an age in seconds that stays inside one of Kubernetes' logarithmic buckets for the whole test."""
    return 2 ** rng.choice([43, 43, 45]) / 1e9 * rng.uniform(1.1, 1.8)


@pytest.mark.parametrize("seed", range(6))
def test_the_predicted_order_is_what_the_controller_deletes(cluster, seed):
    rng = random.Random(seed)
    workload = Workload(cluster, "ReplicaSet" if seed % 3 == 2 else "Deployment", 16)
    pods = workload.list_pods()
    rng.shuffle(pods)
    *varied, busy, idle = pods
    for restarts, pod in enumerate(varied):
        state = rng.choices(["ready", "unready", "Unknown", "Pending", "unassigned"], [10, 4, 1, 1, 1])[0]
        workload.set_pod_state(
            pod,
            node="" if state == "unassigned" else rng.choice(NODES),
            phase=state if state in ("Unknown", "Pending") else "Running",
            # Pods that tie on every rule have no defined order, so ages, restarts and unassigned pods' costs differ.
            age=choose_age_in_bucket(rng) + restarts if state == "ready" else None,
            cost=1000 + restarts if state == "unassigned" else rng.choice([None, None, 0, 0, -7, 5]),
            restarts=(restarts // 3, restarts % 3),
        )
    # These two are deleted last, and keep the finding open until then.
    workload.set_pod_state(busy, age=choose_age_in_bucket(rng), cost=50, labels=BUSY)
    workload.set_pod_state(idle, age=choose_age_in_bucket(rng), cost=60, labels=IDLE)
    workload.wait_for_controller_sync()

    while len(order := workload.predict_deletion_order()) > 2:
        count = min(rng.choice([1, 1, 1, 3]), len(order) - 2)
        assert workload.scale_in(count) == set(order[:count])
    assert workload.scale_in(1) == {order[0]} == {f"Pod/{workload.namespace}/{busy['metadata']['name']}"}


def test_a_broken_probe_is_reported_until_it_marks_a_pod(cluster, start):
    cluster.apply_crd(make_minimal_crd("apps.kruise.io/v1alpha1", "PodProbeMarker"))
    workload = Workload(cluster, "Deployment", 3, annotations={COST: "100"}, namespace="render")
    pods = workload.list_pods()
    for pod, age in zip(pods, (10_000, 40_000, 160_000), strict=True):
        workload.set_pod_state(pod, age=age)
    marker = make_idleness_marker()
    marker["spec"]["probes"][0]["probe"] |= {"periodSeconds": 1, "failureThreshold": 1}
    cluster.create(marker)
    kubeconfig = cluster.create_kubeconfig("gpustall", RULES)
    gpustall = start(Gpustall("serve", f"--kubeconfig={kubeconfig}", "--scale-in.grace=1s"))

    def fetch_scale_in_findings():
        all_findings = gpustall.fetch_findings()["findings"]
        return {finding["cause"]: finding for finding in all_findings if finding["collector"] == "scale_in"}

    wait_until(lambda: set(fetch_scale_in_findings()) == {"uniform_cost", "probe_marked_none"})
    scrape = gpustall.scrape()
    assert (
        scrape.get_value("gpustall_scale_in_problem", namespace="render", workload="frames", cause="uniform_cost") == 1
    )
    collector_metrics = "".join(line for line in scrape.text.splitlines(keepends=True) if "gpustall_scale_in_" in line)
    lint = subprocess.run(
        [require_program("promtool"), "check", "metrics"], input=collector_metrics, text=True, capture_output=True
    )
    assert lint.returncode == 0, lint.stdout + lint.stderr

    finding = fetch_scale_in_findings()["uniform_cost"]
    result = cluster.run_kubectl(*shlex.split(finding["steps"][0]["command"])[1:])
    assert result.stdout.split()[3::2] == ["100"] * 3
    assert workload.scale_in(1) == {finding["objects"][0]}

    cluster.patch(pods[-1], {"metadata": {"labels": IDLE, "annotations": {COST: "-10"}}})
    wait_until(lambda: not fetch_scale_in_findings())
