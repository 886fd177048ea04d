import random

import pytest

from gpustall.collectors.admission.history import RETENTION_SECONDS
from gpustall.core.clock import format_rfc3339
from gpustall.core.metrics import MetricsSettings
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import REPLICA_SETS
from tests.support.admission_builders import (
    DAY,
    NO_CPU_REJECTION,
    NOW,
    NVML_REJECTION,
    UNHEALTHY_REJECTION,
    create_admission_harness,
    get_admission_states,
    make_bound_pod,
    make_gpu_node,
    make_rejected_pod,
    make_running_pod,
)
from tests.support.builders import GPU

TOTAL = "gpustall_admission_rejections_total"
LAST = "gpustall_admission_last_rejection_timestamp_seconds"
FIRST = "gpustall_admission_first_rejection_timestamp_seconds"
RECENT = "gpustall_admission_recent_rejections"
EXISTING = "gpustall_admission_rejected_pods"
NODES_REJECTING = "gpustall_admission_rejecting_nodes"


def reject_pods(harness, count, rejection=NVML_REJECTION, *, interval=1):
    """Rejects `count` pods of a StatefulSet, `interval` seconds apart. Each is deleted before the next is created."""
    for _ in range(count):
        harness.clock.advance(interval)
        options = {"timestamp": harness.clock.now, "uid": f"uid-{harness.clock.now}"}
        harness.put(PODS, make_bound_pod("serve-0", **options), make_rejected_pod("serve-0", rejection, **options))
        harness.delete(PODS, make_bound_pod("serve-0"))


def list_severities(harness):
    return [finding["severity"] for finding in harness.get_findings()]


def test_a_healthy_cluster_shows_a_true_zero():
    harness = create_admission_harness(make_running_pod("a"))
    assert not harness.get_findings()
    assert harness.scrape().get_value(NODES_REJECTING) == 0


def test_a_nodes_first_rejection_is_visible_without_a_rate():
    harness = create_admission_harness()
    harness.put(PODS, make_rejected_pod("a"))
    scrape = harness.scrape()
    assert (
        scrape.get_value(TOTAL, node="gpu-1", reason="UnexpectedAdmissionError", cause="nvml_init", resource=GPU) == 1
    )
    assert (scrape.get_value(LAST), scrape.get_value(RECENT), scrape.get_value(NODES_REJECTING)) == (NOW, 1, 1)
    assert scrape.get_value(EXISTING, namespace="ml", workload="serve", workload_type="statefulset") == 1


def test_91_short_lived_rejections_count_as_91_and_end_with_the_window():
    harness = create_admission_harness()
    reject_pods(harness, 91, interval=0.25)
    (finding,) = harness.get_findings()
    assert (harness.scrape().get_value(TOTAL), finding["count"], finding["severity"]) == (91, 91, "critical")

    harness.clock.advance(302)
    assert not harness.get_findings()
    assert (harness.scrape().get_value(RECENT), harness.scrape().get_value(TOTAL)) == (0, 91)


def test_a_relist_counts_a_new_uid_under_an_old_name_and_nothing_twice():
    harness = create_admission_harness()
    first, second = make_rejected_pod("serve-0", uid="1"), make_rejected_pod("serve-0", uid="2")
    relabelled = first | {"metadata": first["metadata"] | {"labels": {"a": "b"}}}
    harness.put(PODS, first, first, relabelled, second, first)
    assert harness.scrape().get_value(TOTAL) == 2


def test_after_a_restart_the_counter_is_zero_and_the_storm_still_shows():
    harness = create_admission_harness(
        *(make_rejected_pod(f"p{age}", NO_CPU_REJECTION, timestamp=NOW - age) for age in range(2, 1000, 2))
    )
    scrape = harness.scrape()
    assert (scrape.get_value(TOTAL), scrape.get_value(RECENT)) == (0, 150)
    assert (scrape.get_value(FIRST), scrape.get_value(LAST)) == (NOW - 998, NOW - 2)
    assert list_severities(harness) == ["critical"]


def test_old_failed_pods_keep_their_own_time_and_do_not_page():
    harness = create_admission_harness(
        make_rejected_pod("a", timestamp=NOW - DAY), make_rejected_pod("b", NO_CPU_REJECTION, timestamp=NOW - DAY)
    )
    assert harness.scrape().get_value(LAST, cause="nvml_init") == NOW - DAY
    assert (get_admission_states(harness), list_severities(harness)) == ({"quiet"}, ["warning", "info"])


def test_a_new_run_starts_after_a_gap_and_a_long_run_keeps_its_start():
    harness = create_admission_harness(make_rejected_pod("old", timestamp=NOW - DAY))
    for _ in range(10):
        reject_pods(harness, 2, interval=100)
        assert harness.scrape().get_value(FIRST) == NOW + 100


def test_only_an_admitted_pod_with_the_same_device_shows_a_recovery():
    harness = create_admission_harness(
        make_rejected_pod("a", timestamp=NOW - 20),
        make_running_pod("cpu", limits={}),
        make_running_pod("before", timestamp=NOW - 30),
    )
    assert list_severities(harness) == ["critical"]

    harness.put(PODS, make_running_pod("gpu"))
    harness.delete(PODS, make_bound_pod("gpu"))
    (finding,) = harness.get_findings()
    assert (finding["severity"], get_admission_states(harness)) == ("info", {"recovered"})
    assert "cordon" not in finding["remedy"]

    harness.delete(PODS, make_bound_pod("a"))
    assert not harness.get_findings()


def test_the_pod_that_ends_a_storm_may_start_in_the_second_of_the_last_rejection():
    harness = create_admission_harness(
        make_rejected_pod("a", timestamp=NOW - 1), make_rejected_pod("b"), make_running_pod("c")
    )
    assert get_admission_states(harness) == {"recovered"}


def test_one_burst_does_not_page_and_a_persistent_run_does_even_while_other_pods_are_admitted():
    harness = create_admission_harness()
    reject_pods(harness, 40, NO_CPU_REJECTION, interval=0.1)
    assert (get_admission_states(harness), list_severities(harness)) == ({"burst"}, ["warning"])

    reject_pods(harness, 7, NO_CPU_REJECTION, interval=10)
    harness.put(PODS, make_running_pod("small", timestamp=harness.clock.now + 1))
    assert (get_admission_states(harness), list_severities(harness)) == ({"rejecting"}, ["critical"])


def test_a_persistent_run_pages_from_its_fifth_rejection():
    harness = create_admission_harness()
    reject_pods(harness, 4, NO_CPU_REJECTION, interval=30)
    assert get_admission_states(harness) == {"burst"}
    reject_pods(harness, 1, NO_CPU_REJECTION, interval=30)
    assert get_admission_states(harness) == {"rejecting"}


def test_more_rejections_than_the_node_holds_pods_are_no_burst():
    assert get_admission_states(
        create_admission_harness(*(make_rejected_pod(f"p{n}", NO_CPU_REJECTION) for n in range(111)))
    ) == {"rejecting"}


def test_missing_devices_are_attributed_to_a_boot_for_ten_minutes():
    harness = create_admission_harness(nodes=[make_gpu_node(since=NOW)])
    reject_pods(harness, 50, UNHEALTHY_REJECTION, interval=10)
    assert get_admission_states(harness) == {"booting"}
    reject_pods(harness, 11, UNHEALTHY_REJECTION, interval=10)
    assert get_admission_states(harness) == {"rejecting"}


def test_a_running_pod_that_is_rejected_after_a_reboot_is_dated_by_that_and_not_by_its_start():
    harness = create_admission_harness(
        make_running_pod("a", timestamp=NOW - DAY), make_running_pod("b", timestamp=NOW - 3600)
    )
    harness.put(PODS, make_rejected_pod("a", timestamp=NOW - DAY))
    assert (harness.scrape().get_value(LAST), get_admission_states(harness)) == (NOW, {"rejecting"})

    listed_pod = make_rejected_pod("a", timestamp=NOW - DAY)
    listed_pod["metadata"]["managedFields"] = [{"manager": "kubelet", "time": format_rfc3339(NOW - 9)}]
    assert create_admission_harness(listed_pod).scrape().get_value(LAST) == NOW - 9


def test_a_rejection_during_an_outage_counts_at_its_own_time():
    harness = create_admission_harness()
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(3600)
    harness.put(PODS, make_rejected_pod("a", timestamp=NOW + 5))
    assert (harness.scrape().get_value(TOTAL), harness.scrape().get_value(LAST), get_admission_states(harness)) == (
        1,
        NOW + 5,
        {"quiet"},
    )


def test_an_outage_holds_the_last_values_and_then_gives_none():
    harness = create_admission_harness(make_rejected_pod("a", timestamp=NOW - 200))
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(250)
    assert harness.scrape().get_value(NODES_REJECTING) == 1

    harness.clock.advance(100)
    assert not {name for name in harness.scrape().names if name.startswith("gpustall_admission")}
    assert not harness.get_findings()


def test_a_namespace_that_becomes_unreadable_is_not_reported_as_quiet():
    harness = create_admission_harness(make_rejected_pod("a"), namespaces=("ml", "web"))
    harness.snapshot.get_store(PODS).sources["ml"].record_failure(SourceState.FORBIDDEN, "no")
    harness.clock.advance(400)
    assert not harness.scrape().names & {RECENT, NODES_REJECTING, EXISTING}


def test_a_step_of_the_wall_clock_does_not_end_a_run():
    harness = create_admission_harness()
    reject_pods(harness, 10, NO_CPU_REJECTION, interval=10)
    harness.clock.now += 3600
    scrape = harness.scrape()
    assert (scrape.get_value(RECENT), scrape.get_value(LAST), get_admission_states(harness)) == (
        10,
        harness.clock.now,
        {"rejecting"},
    )


def test_a_node_that_was_removed_no_longer_pages():
    harness = create_admission_harness(make_rejected_pod("a", timestamp=NOW - 90))
    harness.delete(NODES, make_gpu_node())
    assert (get_admission_states(harness), list_severities(harness)) == ({"node_gone"}, ["info"])


def test_many_pods_of_several_workloads_are_one_finding_whatever_their_order():
    pods = [
        make_rejected_pod(f"p{n}", timestamp=NOW - n, namespace=f"team-{n % 2}", owner=("Job", f"job-{n % 7}"))
        for n in range(500)
    ]
    (finding,) = create_admission_harness(*pods, is_continuous=False).get_findings()
    assert (finding["count"], len(finding["objects"]), finding["namespace"], finding["workload"]) == (500, 20, "", "")
    assert finding["id"] == create_admission_harness(pods[0]).get_findings()[0]["id"]
    assert "It still advertises 8 GPUs." in finding["summary"]

    random.Random(1).shuffle(pods)
    assert create_admission_harness(*pods).get_findings() == [finding]


def test_a_node_that_rejects_a_queue_of_jobs_costs_few_series_and_loses_no_count():
    pods = [make_rejected_pod(f"p{n}", owner=("Job", f"job-{n}")) for n in range(300)]
    harness = create_admission_harness(*pods)
    assert (
        len(harness.scrape().list_series(EXISTING)),
        harness.scrape().get_value(EXISTING, workload="_overflow"),
    ) == (201, 100)

    for pod in pods[50:]:
        harness.delete(PODS, pod)
    assert harness.scrape().get_label_values(EXISTING, "workload") == {f"job-{n}" for n in range(50)}


def test_the_workload_is_looked_up_again_once_owners_can_be_read():
    harness = create_admission_harness(make_rejected_pod("a", owner=("ReplicaSet", "web-1")))
    assert harness.get_findings()[0]["workload"] == "web-1"
    harness.put(REPLICA_SETS, make_bound_pod("web-1", owner=("Deployment", "web")))
    assert harness.get_findings()[0]["workload"] == "web"


def list_remedy_commands(*daemon_names, labels=None, cordoned=False, **options):
    daemons = [
        make_running_pod(name, namespace="op", owner=("DaemonSet", name[:-2]), limits={}) for name in daemon_names
    ]
    labelled = make_gpu_node(labels=labels, unschedulable=cordoned)
    (finding,) = create_admission_harness(make_rejected_pod("a", **options), *daemons, nodes=[labelled]).get_findings()
    return [step["command"] for step in finding["steps"] if step["command"]]


@pytest.mark.parametrize("driver", ["nvidia-driver-daemonset-y", "nvidia-gpu-driver-ubuntu22-y"])
def test_the_remedy_for_nvml_init_checks_the_driver_before_it_restarts_or_drains(driver):
    delete = "kubectl delete pods --namespace=ml --field-selector=spec.nodeName=gpu-1,status.phase=Failed"
    assert list_remedy_commands("nvidia-device-plugin-daemonset-x", driver, "rdma-device-plugin-z") == [
        "kubectl cordon gpu-1",
        f"kubectl exec --namespace=op {driver} -- nvidia-smi",
        "kubectl delete pod --namespace=op nvidia-device-plugin-daemonset-x",
        "kubectl drain gpu-1 --ignore-daemonsets --delete-emptydir-data",
        "kubectl uncordon gpu-1",
        f"{delete} --dry-run=client",
        delete,
    ]


def test_on_gke_the_installer_is_not_taken_for_the_driver():
    commands = list_remedy_commands(
        "nvidia-driver-installer-y", labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}
    )
    assert commands[1] == "/home/kubernetes/bin/nvidia/bin/nvidia-smi"
    assert "installer" not in " ".join(commands)


def test_a_node_that_someone_else_cordoned_is_not_uncordoned():
    assert "cordon" not in " ".join(list_remedy_commands(cordoned=True))


def test_an_old_rejection_gives_no_command_that_disturbs_the_node():
    assert not [
        command for command in list_remedy_commands(timestamp=NOW - DAY) if "cordon" in command or "drain" in command
    ]


def test_a_rejecting_nodes_free_gpus_are_lost_until_it_recovers():
    harness = create_admission_harness(
        make_running_pod("before", timestamp=NOW - 60), make_rejected_pod("a", timestamp=NOW - 1)
    )
    assert harness.get_findings()[0]["gpus"] == 7
    harness.put(PODS, make_running_pod("after"))
    assert harness.get_findings()[0]["gpus"] == 0


def test_series_level_off_over_ever_new_nodes_and_then_expire():
    harness = create_admission_harness(settings=[MetricsSettings(max_series=20)])
    for n in range(200):
        harness.put(PODS, make_rejected_pod(f"p{n}", node=f"node-{n}"))
        harness.delete(PODS, make_bound_pod(f"p{n}"))
    node_findings = [finding for finding in harness.get_findings() if finding["node"]]
    assert (len(node_findings), harness.scrape().get_total(TOTAL)) == (20, 200)

    harness.clock.advance(RETENTION_SECONDS + 1)
    assert not harness.scrape().names & {TOTAL, LAST, RECENT}
