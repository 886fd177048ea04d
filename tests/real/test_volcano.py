"""PodGroups and Queues on the real API server, and recorded logs through a file and through the real kubelet."""

import asyncio
import json
import subprocess

import pytest

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.core.clock import SystemClock
from gpustall.core.options import Settings
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.readers import read_sources_once
from gpustall.engine.runner import Monitor
from gpustall.kube.credentials import find_credentials
from gpustall.kube.settings import KubeSettings
from tests.programs.catalog import require_program
from tests.servers.gpustall import Gpustall
from tests.servers.kubelet.cluster import KubeletCluster
from tests.support.builders import make_container, make_pod
from tests.support.polling import wait_until
from tests.support.volcano_builders import load_saved_logs, read_volcano_recording

API = "scheduling.volcano.sh/v1beta1"
MIXED = "v1.15-mixed-v3"
LOG = read_volcano_recording(f"{MIXED}/scheduler.log")
EXPECTED_COUNTS = json.loads(read_volcano_recording(f"{MIXED}/truth.json"))["lines_containing"]


@pytest.fixture(scope="module")
def volcano_cluster(start_shared):
    return start_shared(KubeletCluster(controllers=False))


def create_recorded_objects(cluster, file, api_version, kind):
    for item in json.loads(read_volcano_recording(f"{MIXED}/{file}"))["items"]:
        for field in ("uid", "resourceVersion", "creationTimestamp", "managedFields"):
            item["metadata"].pop(field, None)
        cluster.create({**item, "apiVersion": api_version, "kind": kind})


def scrape_problems(gpustall):
    series = gpustall.scrape().list_series("gpustall_volcano_problem")
    return {(sample.labels["queue"], sample.labels["cause"]): sample.value for sample in series}


def scrape_statement_counts(gpustall):
    scrape = gpustall.scrape()
    return [scrape.get_value("gpustall_volcano_statements_total", operation=name) for name in ("commit", "discard")]


def has_scheduler_state(gpustall, state):
    return gpustall.scrape().get_value("gpustall_volcano_scheduler_state", state=state) == 1


def has_source_state(gpustall, source, state):
    return gpustall.scrape().get_value(
        "gpustall_collector_source_state", collector="volcano", source=source, state=state
    )


def read_cluster_once(cluster):
    async def read_sources():
        settings, snapshot = (
            Settings(KubeSettings(kubeconfig=str(cluster.kubeconfig))),
            Snapshot(SystemClock(), is_continuous=False),
        )
        monitor = Monitor(snapshot, [VolcanoCollector(snapshot, settings)], settings)
        await read_sources_once(monitor, find_credentials(settings.get_group(KubeSettings)), settings)
        return monitor

    return asyncio.run(read_sources())


def test_the_scheduler_is_followed_through_the_kubelet_from_its_arrival_to_its_crash(start, volcano_cluster):
    cluster = volcano_cluster
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", "--volcano.stall-after=4s"))
    wait_until(lambda: has_source_state(gpustall, "scheduler-log", "not_installed"))
    assert not [name for name in gpustall.scrape().names if name.startswith("gpustall_volcano")]

    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "volcano-system"}})
    labels, containers = {"app": "volcano-scheduler"}, [make_container("volcano-scheduler", args=["-v=3"])]
    pod = cluster.create(
        make_pod("scheduler", "volcano-system", labels=labels, node=cluster.node_name, containers=containers)
    )
    container = cluster.wait_for_container(pod)
    wait_until(lambda: has_source_state(gpustall, "scheduler-log", "ok"))
    container.write(*LOG.splitlines())
    expected_counts = [EXPECTED_COUNTS["Committing operations ..."], EXPECTED_COUNTS["Discarding operations ..."]]
    wait_until(lambda: scrape_statement_counts(gpustall) == expected_counts)
    assert gpustall.scrape().get_value("gpustall_volcano_allocations_total", queue="batch", result="empty") == 15

    container.write("I1225 09:06:00.000000       1 session.go:279] Open Session 1 with <1> Job and <1> Queues")
    wait_until(lambda: has_scheduler_state(gpustall, "scheduler_stalled"))

    container.write("panic: runtime error: index out of range [0] with length 0", "", "goroutine 1 [running]:")
    container.restart(exit_code=2)
    wait_until(lambda: has_scheduler_state(gpustall, "scheduler_panic"))
    container.write(*LOG.splitlines())
    wait_until(lambda: scrape_statement_counts(gpustall) == [2 * count for count in expected_counts])
    assert gpustall.scrape().get_value("gpustall_volcano_panics_total", component="scheduler") == 1

    monitor = read_cluster_once(cluster)
    findings = monitor.diagnose().document["findings"]
    assert {"scheduler_panic", "gang_stuck"} <= {finding["cause"] for finding in findings}
    reopened = load_saved_logs(
        *monitor.collectors[0].slot_reader.dump().values(), now=monitor.snapshot.clock.get_wall_time()
    )
    reopened.monitor.kubectl_target = monitor.kubectl_target
    assert reopened.get_findings() == findings

    cluster.install_crd(API, "PodGroup")
    wait_until(lambda: has_source_state(gpustall, "podgroups.scheduling.volcano.sh", "ok"))
    cluster.delete(pod)
    wait_until(
        lambda: (
            has_source_state(gpustall, "scheduler-log", "not_installed")
            and has_scheduler_state(gpustall, "scheduler_stalled")
        )
    )


def test_recorded_objects_and_a_rotating_file_give_each_groups_cause(start, cluster, tmp_path):
    for kind in ("PodGroup", "Queue"):
        cluster.install_crd(API, kind)
    for name in ("ml", "vision", "locked"):
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for item in json.loads(read_volcano_recording(f"{MIXED}/nodes.json"))["items"]:
        labels, taints = item["metadata"].get("labels", {}), item["spec"].get("taints", [])
        cluster.add_node(
            item["metadata"]["name"], labels=labels, taints=taints, allocatable=item["status"]["allocatable"]
        )
    create_recorded_objects(cluster, "queues.json", API, "Queue")
    create_recorded_objects(cluster, "podgroups.json", API, "PodGroup")
    create_recorded_objects(cluster, "pods.json", "v1", "Pod")
    path = tmp_path / "scheduler.log"
    path.touch()
    gpustall = start(
        Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", f"--volcano.log-file={path}", "--volcano.grace=1s")
    )
    wait_until(lambda: has_source_state(gpustall, "scheduler-log", "ok"))

    middle = LOG.index(b"Committing operations", len(LOG) // 2) + 5
    path.write_bytes(LOG[:middle])
    wait_until(lambda: scrape_statement_counts(gpustall)[0])
    path.rename(tmp_path / "scheduler.log.1")
    path.write_bytes(LOG[middle:])
    wait_until(
        lambda: (
            scrape_statement_counts(gpustall)
            == [EXPECTED_COUNTS["Committing operations ..."], EXPECTED_COUNTS["Discarding operations ..."]]
        )
    )

    expected = {
        ("research", "gang_stuck"): 1,
        ("research", "not_enqueued"): 1,
        ("default", "gang_stuck"): 4,
        ("default", "bind_failed"): 1,
        ("batch", "queue_quota"): 1,
    }
    wait_until(lambda: scrape_problems(gpustall) == expected)
    scrape = gpustall.scrape()
    assert scrape.get_total("gpustall_volcano_podgroups") == len(cluster.list(API, "PodGroup"))
    checked = subprocess.run(
        [require_program("promtool"), "check", "metrics"], input=scrape.text, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr

    cluster.delete_all(API, "PodGroup", "vision")
    wait_until(lambda: ("default", "gang_stuck") not in scrape_problems(gpustall))
