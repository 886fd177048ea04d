"""The causal graph under promtool: which alerts fire at any time during an incident of several findings."""

from copy import replace

import pytest

from gpustall.collectors.activity import metrics as activity
from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.capacity import metrics as capacity
from gpustall.collectors.creation import metrics as creation
from gpustall.collectors.kueue import metrics as kueue
from gpustall.collectors.nvml import metrics as nvml
from gpustall.collectors.provisioning import metrics as provisioning
from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.collectors.slinky import metrics as slinky
from gpustall.collectors.slurm_queue import metrics as slurm_queue
from gpustall.collectors.startup import metrics as startup
from gpustall.engine import health
from tests.real.test_rules import run_group_tests
from tools.rules import graph, rendering
from tools.rules.cases.model import make_failing_source_series, make_finding, make_series, make_slurm_series
from tools.rules.cases.nodes import make_rejection_series
from tools.rules.cases.startup import make_driver_rollout_series
from tools.rules.promtool import build_incident_test

PARTITION = {"slurm_cluster": "slurm", "partition": "gpu"}


def make_job_labels(name):
    return {"namespace": "ml", "workload": name, "workload_type": "job"}


def make_lost_node(node="a", caused_by=""):
    labels = {"node": node, "cause": "node_not_ready"}
    return [
        make_series(capacity.LOST_GPUS, 8, **labels),
        make_finding("capacity", "node_not_ready", node, node=node, caused_by=caused_by),
    ]


def make_stuck_job(name="train", caused_by="a"):
    labels = make_job_labels(name)
    return [
        make_series(scheduling.STUCK, **labels, cause="insufficient_gpu"),
        make_finding("scheduling", "insufficient_gpu", name, **labels, caused_by=caused_by),
    ]


def make_stuck_slurm_jobs(caused_by):
    return [
        make_series(slurm_queue.PENDING_JOBS, **PARTITION, cause="nodes_unavailable", outlook="stuck"),
        make_finding("slurm_queue", "nodes_unavailable", "jobs", **PARTITION, caused_by=caused_by),
    ]


def make_broken_slurm_node(cause, state, caused_by=""):
    """Returns the series of a cluster of two nodes, of which one is in `state`: down or drained."""
    return [
        make_series(slurm_queue.UNAVAILABLE_NODES, **PARTITION, cause=cause),
        make_finding("slurm_queue", cause, "worker", caused_by=caused_by),
        make_slurm_series("nodes", int(state == "down"), state="down"),
        make_slurm_series("nodes", 2 - int(state == "down"), state="idle"),
        make_slurm_series("nodes_flagged", int(state == "drained"), flag="drained"),
        make_slurm_series("nodes_flagged", 0, flag="maintenance"),
    ]


def limit_series(series, start, end=1000):
    return [item.limit_to_interval(start, end) for item in series]


def add_labels(series, **labels):
    return [replace(item, labels={**item.labels, **labels}) for item in series]


def expect_alert(short_name, **labels):
    return {"alertname": f"Gpustall{short_name}", **labels}


GPUS_LOST, UNSCHEDULABLE = expect_alert("GpusLost"), expect_alert("WorkloadUnschedulable")


def select_rule_groups(series, settings=None, disabled=""):
    """Returns the graph's rules, and the alerts that read `series` or findings. The others would only take time."""
    names = {graph.FINDINGS, *(item.name for item in series)}
    groups = rendering.fill_template(rendering.build_rules(), settings)["groups"]
    for group in groups[1:]:
        group["rules"] = [
            rule
            for rule in group["rules"]
            if rule.get("alert") != f"Gpustall{disabled}" and any(name in rule["expr"] for name in names)
        ]
    return groups


@pytest.fixture
def check_alerts(tmp_path):
    def run_test(series, expected, *, end=40, settings=None, disabled="", restart_minutes=(), other_replica=()):
        groups = select_rule_groups(series, settings, disabled)
        replicas = {"a": series} | ({"b": other_replica} if other_replica else {})
        # The graph is evaluated last, which is the order with the longest delay.
        run_group_tests(tmp_path, groups[::-1], [build_incident_test(replicas, end, expected, restart_minutes)])

    return run_test


def test_a_broken_node_with_slurm_kueue_and_plain_jobs_is_one_alert(check_alerts):
    queue = {"namespace": "ml", "cluster_queue": "gpu"}
    nodeset = {"namespace": "slurm", "nodeset": "gpu"}
    series = [
        *make_lost_node(),
        *make_stuck_job(),
        *make_broken_slurm_node("not_responding", "down", caused_by="a"),
        *make_stuck_slurm_jobs("worker"),
        make_series(kueue.WAITING, **queue, cause="topology_no_fit", outlook="stuck"),
        make_finding("kueue", "topology_no_fit", "stuck", **queue, caused_by="a"),
        make_finding("kueue", "topology_no_fit", "unknown", **queue, outlook="unknown", caused_by="a"),
        make_series(slinky.LONG_DRAINS, **nodeset, cause="left_drained"),
        make_finding("slinky", "left_drained", "drain", **nodeset, caused_by="a"),
    ]
    check_alerts(series, [GPUS_LOST], end=75)


def test_a_broken_node_does_not_suppress_a_job_that_waits_for_something_else(check_alerts):
    series = [*make_lost_node(), *make_stuck_job(), *make_stuck_job("other", caused_by="")]
    check_alerts(series, [GPUS_LOST, UNSCHEDULABLE | {"workload": "other"}])


@pytest.mark.parametrize("label", ["cluster", "job"])
def test_the_same_id_in_another_cluster_or_release_is_another_finding(check_alerts, label):
    check_alerts([*make_lost_node(), *add_labels(make_stuck_job(), **{label: "other"})], [GPUS_LOST, UNSCHEDULABLE])


def test_a_disabled_alert_suppresses_nothing(check_alerts):
    check_alerts([*make_lost_node(), *make_stuck_job()], [UNSCHEDULABLE], disabled="GpusLost")


@pytest.mark.parametrize(
    ("namespaces", "expected"), [("", GPUS_LOST), ("gpu-operator", expect_alert("PodsNotStarting"))]
)
def test_a_cause_suppresses_its_effects_only_if_the_settings_let_it_alert(check_alerts, namespaces, expected):
    daemon = {"namespace": "gpu-operator", "workload": "plugin", "workload_type": "daemonset"}
    series = [
        make_series(startup.STUCK_PODS, **daemon, cause="crash_loop"),
        make_finding("startup", "crash_loop", "daemon", **daemon),
        *make_lost_node(caused_by="daemon"),
        *make_stuck_job(),
    ]
    check_alerts(series, [expected], settings={"startupNamespaces": namespaces})


def test_findings_without_an_alert_do_not_break_the_chain(check_alerts):
    links = [
        make_finding("slurm_queue", "drained_by_operator", finding, severity="info", caused_by=parent)
        for finding, parent in (("first", "a"), ("second", "first"))
    ]
    check_alerts([*make_lost_node(), *links, *make_stuck_job(caused_by="second")], [GPUS_LOST])


def test_nothing_is_suppressed_without_the_series_of_findings(check_alerts):
    series = [item for item in (*make_lost_node(), *make_stuck_job()) if item.name != health.FINDING_INFO.name]
    check_alerts(series, [GPUS_LOST, UNSCHEDULABLE])


def test_an_alert_fires_if_one_of_its_findings_has_no_cause(check_alerts):
    uncovered = make_finding("scheduling", "insufficient_gpu", "second", **make_job_labels("train"))
    check_alerts([*make_lost_node(), *make_stuck_job(), uncovered], [GPUS_LOST, UNSCHEDULABLE])


def test_a_cause_and_its_effect_that_share_an_alert_do_not_suppress_it(check_alerts):
    effect = make_finding("scheduling", "insufficient_gpu", "effect", **make_job_labels("train"), caused_by="train")
    check_alerts([*make_stuck_job(caused_by=""), effect], [UNSCHEDULABLE], end=15)


def test_a_pending_cause_suppresses_an_effect_that_would_fire_sooner(check_alerts):
    check_alerts([*make_lost_node(), *make_stuck_job()], [GPUS_LOST], end=75, settings={"GpustallGpusLost.for": "40m"})


@pytest.mark.parametrize(("end", "expected"), [(50, []), (75, [UNSCHEDULABLE])])
def test_a_cause_that_flaps_and_never_fires_suppresses_its_effect_for_about_an_hour(check_alerts, end, expected):
    flapping = [replace(item, value=lambda minute: None if minute % 10 == 9 else 1) for item in make_lost_node()]
    check_alerts([*flapping, *make_stuck_job()], expected, end=end)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"criticalNamespaces": "ml"}, [GPUS_LOST, UNSCHEDULABLE]),
        ({"GpustallWorkloadUnschedulable.severity": "critical"}, [GPUS_LOST, UNSCHEDULABLE]),
        ({"criticalNamespaces": "ml", "GpustallGpusLost.severity": "critical"}, [GPUS_LOST]),
        ({"GpustallGpusLost.severity": "info"}, [GPUS_LOST, UNSCHEDULABLE]),
    ],
)
def test_a_less_severe_alert_suppresses_nothing(check_alerts, settings, expected):
    check_alerts([*make_lost_node(), *make_stuck_job()], expected, end=25, settings=settings)


def test_suppression_lasts_through_restarts_of_both_replicas(check_alerts):
    series, settings = [*make_lost_node(), *make_stuck_job()], {"GpustallWorkloadUnschedulable.for": "3m"}
    check_alerts(series, [GPUS_LOST], other_replica=series, restart_minutes=(6, 20, 24), settings=settings)


def test_a_replica_that_lacks_the_link_does_not_end_suppression(check_alerts):
    check_alerts([*make_lost_node(), *make_stuck_job()], [GPUS_LOST], other_replica=make_stuck_job(caused_by=""))


def test_replicas_that_link_two_findings_in_opposite_directions_still_alert(check_alerts):
    check_alerts(
        [*make_lost_node(), *make_stuck_job()],
        [GPUS_LOST],
        other_replica=[*make_lost_node(caused_by="train"), *make_stuck_job(caused_by="")],
        end=80,
    )


@pytest.mark.parametrize(("effect_end", "expected"), [(25, [GPUS_LOST]), (1000, [GPUS_LOST, UNSCHEDULABLE])])
def test_an_effect_alerts_only_if_it_outlasts_its_cause_by_its_own_for(check_alerts, effect_end, expected):
    series = [
        *limit_series([*make_lost_node(), *make_stuck_job()], 0, 20),
        *limit_series(make_stuck_job(caused_by=""), 20, effect_end),
    ]
    check_alerts(series, expected, end=45)


def test_an_effect_that_already_fires_is_not_resolved_by_a_later_cause(tmp_path):
    series = [
        *limit_series(make_stuck_job(caused_by=""), 0, 20),
        *limit_series([*make_lost_node(), *make_stuck_job()], 20),
    ]
    test = build_incident_test({"a": series}, 40, [GPUS_LOST, UNSCHEDULABLE])
    query = 'sum(count_over_time(ALERTS{alertname="GpustallWorkloadUnschedulable", alertstate="firing"}[25m30s]))'
    test["promql_expr_test"].append({"expr": query, "eval_time": "40m", "exp_samples": [{"value": 26}]})
    run_group_tests(tmp_path, select_rule_groups(series), [test])


def test_a_bad_driver_on_many_nodes_suppresses_each_nodes_alerts_and_those_of_its_probe(check_alerts):
    probes = [make_series(nvml.PROBLEM, node=node, cause="nvml_init").on_probe(node) for node in "abcd"]
    # Alertmanager inhibits the warning.
    expected = [expect_alert("NodeFailingPods"), expect_alert("PodsNotStarting")]
    check_alerts(
        [*make_driver_rollout_series(), *probes], [*expected, expect_alert("NvmlInitFailing", node="d")], end=25
    )


def test_lost_gpus_on_nodes_that_have_a_critical_alert_raise_no_aggregate_alert(check_alerts):
    series = [make_finding("capacity", "node_not_ready", "aggregate")]
    for node in "abc":
        series += [*make_lost_node(node, "aggregate"), *make_rejection_series(node=node)]
    # Alertmanager inhibits each node's warning, which it could not do for an alert without a node.
    expected = [expect_alert(name, node=node) for name in ("GpusLost", "NodeRejectingPods") for node in "abc"]
    check_alerts(series, expected, end=30)


def test_a_broken_driver_suppresses_the_nodes_other_critical_alerts(check_alerts):
    critical = {"node": "a", "severity": "critical"}
    series = [
        *make_rejection_series(node="a"),
        make_finding("admission", "nvml_init", "driver", **critical, caused_by="runtime"),
        *make_rejection_series(node="a", cause="no_healthy_devices"),
        make_finding("admission", "no_healthy_devices", "devices", **critical, caused_by="driver"),
        make_series(startup.FAILING_WORKLOADS, 2, node="a", cause="gpu_runtime_failed"),
        make_finding("startup", "gpu_runtime_failed", "runtime", **critical),
        make_series(admission.CAPACITY_GPUS, 8, node="a"),
    ]
    check_alerts(series, [expect_alert("NodeFailingPods")], end=15, settings={"rejectingNodes": "1"})


def test_kueues_dead_controller_suppresses_its_webhooks_alert(check_alerts):
    series = [
        make_series(kueue.WAITING, namespace="ml", cause="queue_controller_down", outlook="stuck"),
        make_finding("kueue", "queue_controller_down", "controller", namespace="ml"),
        make_series(creation.REFUSED_PODS, **make_job_labels("train"), cause="webhook_unavailable"),
        make_finding("creation", "webhook_unavailable", "webhook", caused_by="controller"),
    ]
    check_alerts(series, [expect_alert("KueueWorkloadStuck")], end=20)


def test_pending_work_that_another_alert_reports_does_not_alert_again(check_alerts):
    labels = make_job_labels("train")
    series = [
        make_series(provisioning.PODS, **labels, cause="unknown"),
        make_finding("provisioning", "unknown", "node", **labels, outlook="unknown"),
        make_finding("scheduling", "insufficient_gpu", "pod", **labels, outlook="unknown", caused_by="node"),
    ]
    check_alerts(series, [expect_alert("NodesNotComing")], end=70)


def test_one_drained_slurm_node_in_a_small_cluster_is_one_alert(check_alerts):
    series = [*make_broken_slurm_node("gpus_missing", "drained"), *make_stuck_slurm_jobs("worker")]
    check_alerts(series, [expect_alert("SlurmNodeBroken")], end=125)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("unreachable", [{"upstream": "kubernetes"}]),
        ("forbidden", [{"upstream": "kubernetes"}, {"upstream": "volcano-logs"}]),
    ],
)
def test_volcanos_logs_have_no_alert_while_the_api_server_is_down(check_alerts, state, expected):
    series = [
        *make_failing_source_series("volcano", "pods", state),
        *make_failing_source_series("volcano", "scheduler-log", "unreachable"),
    ]
    check_alerts(series, [expect_alert("CollectorDown", **labels) for labels in expected], end=20)


def make_hung_job(caused_by=""):
    labels = make_job_labels("train")
    return [
        make_series(activity.IDLE_GPUS, 4, **labels, cause="hang_suspected"),
        make_finding("activity", "hang_suspected", "hang", **labels, caused_by=caused_by),
    ]


def make_xid(caused_by=""):
    finding = make_finding("activity", "gpu_xid_error", "xid", node="a", severity="critical", caused_by=caused_by)
    return [make_series(activity.XID_GPUS, node="a", xid="79"), finding]


def test_a_hang_after_an_xid_is_the_xids_alert(check_alerts):
    series = [*make_xid(), *limit_series(make_hung_job("xid"), 5)]
    check_alerts(series, [expect_alert("GpuHardwareFault", cause="gpu_xid_error")], end=25)
    check_alerts(series, [expect_alert("JobHung")], end=25, disabled="GpuHardwareFault")


@pytest.mark.parametrize(("cause", "alert"), [("memory_failure", "GpuHardwareFault"), ("gpu_lost", "GpuUnhealthy")])
def test_an_xid_that_the_probe_reports_too_is_the_probes_alert(check_alerts, cause, alert):
    series = [
        make_series(nvml.PROBLEM, node="a", cause=cause).on_probe("a"),
        make_finding("nvml", cause, "probe", node="a"),
        *make_xid("probe"),
        *limit_series(make_hung_job("xid"), 5),
    ]
    check_alerts(series, [expect_alert(alert, cause=cause)], end=25)


def test_an_xid_that_takes_a_gpu_out_of_service_is_one_alert_that_outlasts_it(check_alerts):
    xid_series = [
        *make_xid(),
        *limit_series(make_hung_job("xid"), 5),
        make_finding("capacity", "gpus_unallocatable", "loss", node="a", caused_by="xid").limit_to_interval(1, 1000),
    ]
    series = [
        *limit_series(xid_series, 0, 20),
        make_finding("capacity", "gpus_unallocatable", "loss", node="a").limit_to_interval(20, 1000),
        make_series(capacity.LOST_GPUS, node="a", cause="gpus_unallocatable").limit_to_interval(1, 1000),
    ]
    check_alerts(series, [GPUS_LOST], end=35)
