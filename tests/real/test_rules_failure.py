"""The alerts on failed work in the causal graph, under promtool: each fault is exactly one alert."""

import pytest

from gpustall.collectors.activity import metrics as activity
from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.failure import metrics as failure
from gpustall.collectors.nvml import metrics as nvml
from gpustall.collectors.startup import metrics as startup
from tests.real.test_rules_graph import check_alerts, expect_alert, limit_series, make_job_labels  # noqa: F401
from tools.rules.cases.failure import make_persistent_series
from tools.rules.cases.model import make_finding, make_series

# ruff: noqa: F811

HARDWARE = {"node": "a", "cause": "gpu_hardware_error"}
TRAIN = make_job_labels("train")


def make_crash_loop(name, caused_by):
    labels = make_job_labels(name)
    return [
        make_series(startup.STUCK_PODS, **labels, cause="crash_loop"),
        make_series(startup.BLOCKING_PODS, **labels, cause="crash_loop"),
        make_finding("startup", "crash_loop", f"loop-{name}", **labels, caused_by=caused_by),
    ]


def make_failing_job(cause="gpu_out_of_memory"):
    return [*make_persistent_series(**TRAIN, cause=cause), make_finding("failure", cause, cause, **TRAIN)]


def make_faulty_node(caused_by="", cause="gpu_hardware_error"):
    series = [make_finding("failure", cause, "node", node="a", severity="critical", caused_by=caused_by)]
    for name in ("train", "tune"):
        series += make_persistent_series(**make_job_labels(name), node="a", cause=cause)
        series += make_crash_loop(name, "node")
    return series


PROBE_FAULT = [make_series(nvml.PROBLEM, cause="memory_failure", node="a").on_probe("a")]


@pytest.mark.parametrize(("disabled", "expected"), [("", "WorkloadFailing"), ("WorkloadFailing", "PodsNotStarting")])
def test_a_crash_loop_with_a_known_error_is_one_alert(check_alerts, disabled, expected):
    series = [*make_failing_job(), *make_crash_loop("train", "gpu_out_of_memory")]
    check_alerts(series, [expect_alert(expected)], end=20, disabled=disabled)


def test_a_crash_loop_without_gpus_keeps_its_own_alert(check_alerts):
    series = [
        make_series(failure.WORKLOADS, **TRAIN, cause="application_error"),
        make_finding("failure", "application_error", "error", **TRAIN),
        *make_crash_loop("train", "error"),
    ]
    check_alerts(series, [expect_alert("PodsNotStarting")], end=20)


def test_a_cause_that_changes_with_each_attempt_is_one_alert(check_alerts):
    causes = ("preempted", "nan_loss", "nonzero_exit", "disk_full")
    series = [
        item
        for index, cause in enumerate(causes)
        for item in limit_series(make_failing_job(cause), 6 * index, 6 * index + 6)
    ]
    check_alerts(series, [expect_alert("WorkloadFailing")], end=20)


def test_a_node_under_two_crash_loops_is_one_alert(check_alerts):
    check_alerts(make_faulty_node(), [expect_alert("NodeFailingWorkloads", **HARDWARE)], end=20)


def test_workloads_that_keep_failing_on_a_cordoned_node_have_one_alert_each(check_alerts):
    expected = [expect_alert("WorkloadFailing", workload=name, node="a") for name in ("train", "tune")]
    check_alerts([*make_faulty_node(), make_series(admission.CORDONED, node="a")], expected, end=20)


def test_a_node_whose_probe_alerts_gets_no_other_alert(check_alerts):
    check_alerts([*PROBE_FAULT, *limit_series(make_faulty_node(), 12)], [expect_alert("GpuHardwareFault")], end=30)


def test_a_probes_alert_does_not_suppress_another_fault_of_its_node(check_alerts):
    expected = [
        expect_alert("GpuHardwareFault", cause="memory_failure"),
        expect_alert("NodeFailingWorkloads", cause="disk_full"),
    ]
    check_alerts([*PROBE_FAULT, *limit_series(make_faulty_node(cause="disk_full"), 12)], expected, end=20)


def test_a_node_whose_xid_alerts_gets_no_other_alert(check_alerts):
    series = [
        make_series(activity.XID_GPUS, node="a", xid="79"),
        make_finding("activity", "gpu_xid_error", "xid", node="a"),
        *make_faulty_node("xid", "cuda_kernel_error"),
    ]
    check_alerts(series, [expect_alert("GpuHardwareFault", cause="gpu_xid_error")], end=20)
