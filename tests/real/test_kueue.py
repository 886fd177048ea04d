"""The kueue collector on the real API server, in both API versions."""

import json
import shlex
import time

import pytest

from gpustall.collectors.kueue.collector import KueueCollector
from gpustall.core.clock import format_rfc3339
from tests.servers.crds import load_crd, make_minimal_crd
from tests.servers.gpustall import Gpustall
from tests.support import kueue
from tests.support.doctor import get_findings, list_causes, run_doctor
from tests.support.polling import wait_until
from tests.unit.kueue import builders

ONLY_KUEUE = ("--collector.disable-defaults", "--collector.kueue")


def install_single_version(cluster, version):
    """Reinstalls Kueue's CRDs with only `version`, as in a release that serves no other version."""
    for kind in kueue.KINDS:
        definition = load_crd(f"{kueue.GROUP}/{version}", kind)
        cluster.run_kubectl("delete", "crd", definition["metadata"]["name"], "--ignore-not-found")
        spec = definition["spec"]
        spec["versions"] = [entry | {"storage": True} for entry in spec["versions"] if entry["name"] == version]
        cluster.apply_crd(definition)


def test_a_cluster_without_kueue_has_nothing_down(start, cluster):
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", *ONLY_KUEUE))

    def scrape_source_states():
        return {
            sample.labels["source"]: sample.labels["state"]
            for sample in gpustall.scrape().list_series("gpustall_collector_source_state")
            if sample.value
        }

    wait_until(lambda: set(scrape_source_states().values()) == {"ok", "not_installed"})
    assert scrape_source_states()["workloads.kueue.x-k8s.io"] == "not_installed"
    assert all(sample.value == 1 for sample in gpustall.scrape().list_series("gpustall_collector_up"))
    assert not [sample for sample in gpustall.scrape().samples if sample.name.startswith("gpustall_kueue")]


@pytest.mark.parametrize(
    ("version", "scenario", "expected"),
    [
        ("v1beta1", "kueue-preempted-v1beta1", ["kueue/queue_quota_in_use"]),
        (
            "v1beta2",
            "kueue-strict-fifo-head-never-fits",
            ["kueue/blocked_by_queue_head", "kueue/queue_quota_too_small"],
        ),
    ],
)
def test_a_version_is_read_and_saved_and_a_missing_permission_costs_only_its_own(
    cluster, tmp_path, version, scenario, expected
):
    install_single_version(cluster, version)
    kueue.replay_scenario(cluster, scenario, format_rfc3339(time.time() - 600))

    def create_kubeconfig_flag(name, *without):
        kinds = [kind for kind in KueueCollector.kinds if kind.plural not in without]
        rules = [{"apiGroups": [kind.group], "resources": [kind.plural], "verbs": ["list", "watch"]} for kind in kinds]
        return f"--kubeconfig={cluster.create_kubeconfig(f'{name}-{version}', rules)}"

    cluster_findings = get_findings(create_kubeconfig_flag("least"), *ONLY_KUEUE, f"--save={tmp_path / 'saved'}")
    assert list_causes(cluster_findings) == expected
    assert [finding["summary"] for finding in get_findings(tmp_path / "saved", *ONLY_KUEUE)] == [
        finding["summary"] for finding in cluster_findings
    ]

    result = run_doctor(create_kubeconfig_flag("partial", "clusterqueues"), *ONLY_KUEUE, "--output=json")
    assert expected[-1].removeprefix("kueue/") in result.stdout and "forbidden" in result.stdout


def test_the_remedies_resume_a_stopped_queue_and_reactivate_a_workload(cluster):
    install_single_version(cluster, "v1beta2")
    for scenario in ("kueue-local-queue-stopped", "kueue-cluster-queue-drained", "kueue-check-rejected"):
        kueue.replay_scenario(cluster, scenario, format_rfc3339(time.time() - 600))
    environment = {"KUBECONFIG": str(cluster.kubeconfig)}
    initial_findings = get_findings(*ONLY_KUEUE, environment=environment)
    assert list_causes(initial_findings) == ["kueue/deactivated", "kueue/queue_stopped", "kueue/queue_stopped"]
    for step in (step for finding in initial_findings for step in finding["steps"]):
        cluster.run_kubectl(*shlex.split(step["command"])[1:])
    # Kueue would now mark the queue active.
    queue = cluster.get(f"{kueue.GROUP}/v1beta2", "ClusterQueue", "traffic-lab")
    active = queue["status"]["conditions"][0] | {"status": "True", "reason": "Ready"}
    cluster.set_status(queue, queue["status"] | {"conditions": [active]})
    assert not {"kueue/deactivated", "kueue/queue_stopped"} & set(
        list_causes(get_findings(*ONLY_KUEUE, environment=environment))
    )


def test_cohorts_are_read_and_saved_and_a_role_without_them_gives_no_false_outlook(cluster, tmp_path):
    install_single_version(cluster, "v1beta2")
    cluster.apply_crd(make_minimal_crd(f"{kueue.GROUP}/v1beta2", "Cohort", namespaced=False))
    cluster.create_namespace("shared-pool")
    local_queue = builders.make_local_queue("shared-pool", clusterQueue="shared-pool")
    queue = builders.make_cluster_queue("shared-pool", cohortName="leaf", quotas={"a100": 0})
    workload = builders.make_workload(gpus=8, namespace="shared-pool", owner=None)
    cohorts = builders.make_cohort("leaf", "root"), builders.make_cohort("root", nominalQuota=4)
    for item in (local_queue, queue, workload, *cohorts):
        metadata = {key: value for key in ("name", "namespace") if (value := item["metadata"].get(key))}
        cluster.create(item | {"metadata": metadata})

    def list_summaries(*arguments):
        findings = get_findings(*arguments, *ONLY_KUEUE, "--kueue.grace=1s")
        return [finding["summary"] for finding in findings if finding["namespace"] == "shared-pool"]

    kubeconfig_flag = f"--kubeconfig={cluster.kubeconfig}"
    wait_until(lambda: list_summaries(kubeconfig_flag))
    (summary,) = list_summaries(kubeconfig_flag, f"--save={tmp_path / 'saved'}")
    assert "allows at most 4 in flavor a100" in summary and list_summaries(tmp_path / "saved") == [summary]

    kinds = [kind for kind in KueueCollector.kinds if kind.plural != "cohorts"]
    rules = [{"apiGroups": [kind.group], "resources": [kind.plural], "verbs": ["list", "watch"]} for kind in kinds]
    result = run_doctor(
        f"--kubeconfig={cluster.create_kubeconfig('no-cohorts', rules)}",
        *ONLY_KUEUE,
        "--kueue.grace=1s",
        "--output=json",
    )
    findings = [finding for finding in json.loads(result.stdout)["findings"] if finding["namespace"] == "shared-pool"]
    assert [finding["outlook"] for finding in findings] == ["unknown"]
