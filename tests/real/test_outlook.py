"""Checks outlooks and relocations against what the real scheduler and controllers then do.

The test is the kubelet: a Job's pod succeeds after it gets a node, and a gang's once all of its pods have one.
"""

import os
import random
import re
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

from tests.real.outlook_cases import HIGH_PRIORITY, NAMESPACE, NODE_CPUS, make_outlook_case, make_relocation_case
from tests.servers.kube_api import KubeApiError
from tests.support.builders import DEFAULT_NODE_RESOURCES, GPU, make_node, make_object
from tests.support.doctor import get_findings
from tests.support.polling import wait_until

pytestmark = pytest.mark.timeout(900)

OUTLOOK_CASE_COUNT = 200
RELOCATION_CASE_COUNT = 50
FIRST_SEED = int(os.environ.get("OUTLOOK_FIRST_SEED", "0"))
CONTROLLERS = ("job", "deployment", "replicaset", "statefulset")
TIMEOUT_SECONDS = 300
# The cluster counts as settled once no pod has changed for this long. It exceeds the scheduler's longest back-off.
SETTLE_SECONDS = 11
_RELOCATION = re.compile(r"To start it now, move (.*?)\. ")


class Prediction(NamedTuple):
    outlook: str
    cause: str
    summary: str
    # The names of the workloads whose pods are to be moved.
    moved_work: list


def list_pods_by_work(cluster, **query):
    pods_by_work = defaultdict(list)
    for pod in cluster.list("v1", "Pod", NAMESPACE, fieldSelector="status.phase=Pending", **query):
        if not pod["metadata"].get("deletionTimestamp"):
            pods_by_work[pod["metadata"]["labels"]["work"]].append(pod)
    return pods_by_work


def is_bound(pod):
    return bool(pod["spec"].get("nodeName"))


def wait_for_pods(cluster, pod_counts, is_processed):
    """Waits until each work has its number in `pod_counts` of pods for which `is_processed` is true."""

    def check_pods():
        pods_by_work = list_pods_by_work(cluster, labelSelector=f"work in ({','.join(pod_counts)})")
        for name in [name for name, count in pod_counts.items() if sum(map(is_processed, pods_by_work[name])) >= count]:
            del pod_counts[name]
        assert not pod_counts
        return True

    wait_until(check_pods, timeout=TIMEOUT_SECONDS, interval=1)


def create_cases(cluster, cases):
    cluster.create_namespace(NAMESPACE)
    cluster.create(make_object("scheduling.k8s.io/v1", "PriorityClass", HIGH_PRIORITY, value=100))
    for case in cases:
        for name, options in case.nodes.items():
            labels = {"kubernetes.io/hostname": name, **case.selector}
            capacity = DEFAULT_NODE_RESOURCES | {"cpu": NODE_CPUS, GPU: 8}
            node = make_node(name, labels=labels, capacity=capacity, unschedulable=options["is_cordoned"])
            node["status"]["allocatable"] = node["status"]["capacity"] | {GPU: str(options["gpus"])}
            cluster.call("POST", "/api/v1/nodes", node)
    cluster.start_scheduler()
    controllers = ",".join(f"{name}-controller" for name in CONTROLLERS)
    cluster.start_controller_manager(f"--controllers={controllers}", "--kube-api-qps=500", "--kube-api-burst=500")
    holders = [(work, 1) for case in cases for work in case.holders]
    partial_gangs = [(work, work.initial_count) for case in cases for work in case.waiting if work.initial_count]
    for step in (holders, partial_gangs):
        for work, pod_count in step:
            cluster.create(work.build_manifest(pod_count))
        wait_for_pods(cluster, {work.name: pod_count for work, pod_count in step}, is_bound)
    # A pool's waiting work is submitted in order.
    for index in range(max(len(case.waiting) for case in cases)):
        step = [case.waiting[index] for case in cases if index < len(case.waiting)]
        for work in step:
            manifest = work.build_manifest(work.pod_count)
            if work.initial_count:
                cluster.patch(manifest, {"spec": {"parallelism": work.pod_count}})
            else:
                cluster.create(manifest)
        wait_for_pods(cluster, {work.name: work.pod_count for work in step}, lambda pod: "conditions" in pod["status"])


def run_until_stable(cluster, advance=lambda pods_by_work: False):
    """Calls `advance` with the pods, until it returns False and no pod has appeared or got a node for a while."""
    previous_state, change_time, deadline = None, time.monotonic(), time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() - change_time < SETTLE_SECONDS:
        assert time.monotonic() < deadline
        pods_by_work = list_pods_by_work(cluster)
        state = {(pod["metadata"]["uid"], is_bound(pod)) for pods in pods_by_work.values() for pod in pods}
        if advance(pods_by_work) or state != previous_state:
            previous_state, change_time = state, time.monotonic()
        time.sleep(2)
    return pods_by_work


def read_predictions(cluster, pods_by_work):
    """Returns the worst prediction for each work that has a waiting pod."""
    findings = get_findings(f"--kubeconfig={cluster.kubeconfig}", "--scheduling.grace=1h")
    work_by_pod = {pod["metadata"]["name"]: name for name, pods in pods_by_work.items() for pod in pods}
    findings = [finding for finding in findings if finding["collector"] == "scheduling"]
    predictions = {}
    for finding in sorted(findings, key=lambda finding: ["queued", "unknown", "stuck"].index(finding["outlook"])):
        moves = _RELOCATION.search(finding["remedy"])
        moved_work = [work_by_pod[name] for name in re.findall(rf"{NAMESPACE}/([\w-]+)", moves[1] if moves else "")]
        prediction = Prediction(finding["outlook"], finding["cause"], finding["summary"], moved_work)
        for reference in finding["objects"]:
            predictions[work_by_pod[reference.rpartition("/")[2]]] = prediction
    return predictions


def has_all_nodes(work, pods):
    return sum(map(is_bound, pods)) == work.pod_count


def end_all_work(cluster, cases):
    """Ends every pod that can end, in random order, and returns the names of the work that has started in full."""
    started, succeeded_counts, generator = set(), Counter(), random.Random(FIRST_SEED)

    def end_pods(pods_by_work):
        has_running_jobs = False
        for work in (work for case in cases for work in (*case.holders, *case.waiting)):
            bound_pods = list(filter(is_bound, pods_by_work[work.name]))
            if len(bound_pods) + succeeded_counts[work.name] >= work.pod_count:
                started.add(work.name)
            if bound_pods and (work.kind == "Job" or (work.kind == "Gang" and work.name in started)):
                has_running_jobs = True
                for pod in bound_pods if generator.random() < 0.7 else ():
                    try:
                        cluster.set_status(pod, {"phase": "Succeeded"})
                        succeeded_counts[work.name] += 1
                    except KubeApiError as error:
                        # The scheduler has preempted it.
                        if error.status != 404:
                            raise
        return has_running_jobs

    run_until_stable(cluster, end_pods)
    return started


class Results(NamedTuple):
    # Pairs of a prediction and whether the work then started, by work.
    outlooks: dict
    relocations: dict


@pytest.fixture(scope="module")
def results(cluster):
    seeds = range(FIRST_SEED, FIRST_SEED + OUTLOOK_CASE_COUNT + RELOCATION_CASE_COUNT)
    outlook_cases = list(map(make_outlook_case, seeds[:OUTLOOK_CASE_COUNT]))
    relocation_cases = list(map(make_relocation_case, seeds[OUTLOOK_CASE_COUNT:]))
    create_cases(cluster, outlook_cases + relocation_cases)
    predictions = read_predictions(cluster, pods_by_work := run_until_stable(cluster))
    waiting = [
        work for case in outlook_cases for work in case.waiting if not has_all_nodes(work, pods_by_work[work.name])
    ]

    relocated = []
    for case in relocation_cases:
        (work,), prediction = case.waiting, predictions.get(case.waiting[0].name)
        if prediction and prediction.moved_work:
            relocated.append(work)
            for holder in (holder for holder in case.holders if holder.name in prediction.moved_work):
                # As if its controller had recreated it in another pool.
                changes = {"suspend": True} if holder.kind == "Job" else {"replicas": 0}
                cluster.patch(holder.build_manifest(1), {"spec": changes})
    started = end_all_work(cluster, outlook_cases)
    pods_by_work = list_pods_by_work(cluster)
    return Results(
        {work.name: (predictions[work.name], work.name in started) for work in waiting},
        {work.name: (predictions[work.name], has_all_nodes(work, pods_by_work[work.name])) for work in relocated},
    )


def test_queued_work_starts_and_stuck_work_does_not(results):
    counts = Counter(prediction.outlook for prediction, _ in results.outlooks.values())
    wrong = {
        name: prediction
        for name, (prediction, has_started) in results.outlooks.items()
        if prediction.outlook == ("stuck" if has_started else "queued")
    }
    print(f"{len(wrong)} wrong outlooks of {counts.total()}", counts, *wrong.items(), sep="\n")
    assert not wrong
    assert counts["queued"] + counts["stuck"] >= 200
    assert min(counts["queued"], counts["stuck"]) >= 60
    assert counts["unknown"] <= counts.total() / 2
    assert sum(prediction.cause == "gang_deadlock" for prediction, _ in results.outlooks.values()) >= 10


def test_moving_the_named_pods_starts_the_job(results):
    wrong = [name for name, (_, has_started) in results.relocations.items() if not has_started]
    print(f"{len(wrong)} wrong relocations of {len(results.relocations)}")
    assert not wrong
    assert len(results.relocations) >= 15
