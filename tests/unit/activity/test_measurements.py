"""The diagnosis of a given measurement. tests/real/activity covers the queries that produce one."""

import asyncio
import json

import pytest

from gpustall.collectors.activity import queries, saved
from gpustall.collectors.activity.collector import ActivityCollector
from gpustall.collectors.activity.settings import ActivitySettings
from gpustall.core.options import SettingsError
from gpustall.demo.loopback import serve_on_loopback
from gpustall.domain.gpu_activity import Device, GpuHistory, GpuMeasurement, GpuReading, GpuState, Holder
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_node, make_owner_reference, make_pod, make_pod_status
from tests.support.doctor import run_doctor
from tests.support.harness import CollectorHarness, group_by_kind, parse_timestamp
from tests.support.keda_harness import FakePrometheus
from tests.unit.kueue import builders as kueue

NOW = parse_timestamp("2026-01-05T12:00:00Z")
NODE = make_node("gpu-1", capacity={GPU: 32})


def make_holder(name="holder-0", gpus=1, now=NOW, **fields):
    owner, status = make_owner_reference("batch/v1", "Job", "holder"), make_pod_status("Running", started=now - 86400)
    return make_pod(name, "ml", node="gpu-1", owner=owner, limits={GPU: gpus}, status=status, **fields)


def make_reading(state, index=0, *, pod="holder-0", is_idle=False, was_active=False, now=NOW):
    history = GpuHistory(now - 10800, True, now - 86400, now - 11000 if was_active else None)
    holder = Holder("ml", pod)
    return GpuReading(Device("gpu-1", str(index)), holder, state, is_idle, True, 2**33, history=history)


def load_readings(harness, *readings):
    measurement = GpuMeasurement(harness.clock.now, 600, 3600, readings)
    (collector,) = [collector for collector in harness.collectors if collector.name == "activity"]
    collector.slot_reader.load([saved.encode_measurement(measurement)])


def create_harness(*pods, readings):
    harness = CollectorHarness(ActivityCollector, objects=group_by_kind([NODE, *pods], ActivityCollector.kinds))
    load_readings(harness, *readings)
    return harness


def list_causes(harness):
    return [finding["cause"] for finding in harness.get_findings()]


def test_a_change_of_a_pod_applies_before_the_next_measurement():
    harness = create_harness(make_holder(), readings=[make_reading(GpuState.STOPPED, is_idle=True)])
    assert list_causes(harness) == ["gpu_idle"]
    harness.put(PODS, make_holder(annotations={"gpustall/allow-idle": "true"}))
    assert list_causes(harness) == []
    harness.put(PODS, make_holder())
    assert list_causes(harness) == ["gpu_idle"]
    harness.delete(PODS, make_holder())
    assert list_causes(harness) == []


@pytest.mark.parametrize(("measured_count", "expected"), [(18, ["hang_suspected"]), (17, [])])
def test_ranks_that_spin_are_a_hang_only_if_nine_tenths_are_measured(measured_count, expected):
    readings = [make_reading(GpuState.SPINNING, index, was_active=True) for index in range(measured_count)]
    harness = create_harness(make_holder(gpus=20), readings=readings)
    assert [cause for cause in list_causes(harness) if cause != "unknown"] == expected
    assert harness.scrape().get_value("gpustall_activity_unmeasured_gpus", reason="no_metrics") == 20 - measured_count


@pytest.mark.parametrize(("state", "expected"), [(GpuState.SPINNING, ["hang_suspected"]), (GpuState.STOPPED, [])])
def test_one_of_a_jobs_independent_pods_is_hung_only_if_it_spins(state, expected):
    readings = [make_reading(state, was_active=True), make_reading(GpuState.WORKING, 1, pod="holder-1")]
    assert list_causes(create_harness(make_holder(), make_holder("holder-1"), readings=readings)) == expected


@pytest.mark.parametrize(("next_state", "is_resolved"), [(GpuState.WORKING, True), (GpuState.UNKNOWN, False)])
def test_a_hang_is_resolved_only_by_a_measurement(next_state, is_resolved):
    harness = create_harness(make_holder(), readings=[make_reading(GpuState.SPINNING, was_active=True)])
    assert list_causes(harness) == ["hang_suspected"]
    load_readings(harness, make_reading(next_state))
    assert [ended.is_resolved for ended in harness.diagnose().ended_findings] == [is_resolved]


def test_a_workload_that_waits_for_kueues_quota_is_told_which_holders_are_idle():
    harness = kueue.create_harness(
        kueue.make_workload(message=kueue.format_unassigned(kueue.format_quota_in_use())),
        kueue.make_admitted_workload("holder", 4),
        kueue.make_local_queue(),
        kueue.make_cluster_queue(used=4),
        collectors=[ActivityCollector],
    )
    now = harness.clock.now
    harness.put(PODS, make_holder(gpus=4, now=now))
    assert "idle" not in json.dumps(harness.get_findings())
    load_readings(harness, *(make_reading(GpuState.STOPPED, index, is_idle=True, now=now) for index in range(4)))
    (finding,) = [finding for finding in harness.get_findings() if finding["collector"] == "kueue"]
    assert "Holders whose GPUs are idle: job ml/holder (4 GPUs for at least 3h)." in " ".join(finding["evidence"])


def test_a_node_name_cannot_change_a_query():
    assert queries.build_node_pattern(['a"} or x{y=~"', "b.c|d"]) == "a...or.x.y...|b.c.d"


@pytest.mark.parametrize("values", [{"hang_after": 1}, {"idle_after": 86401}])
def test_a_window_out_of_range_is_refused(values):
    with pytest.raises(SettingsError, match="must be between 4s and 1d"):
        ActivitySettings(**values)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"gpustall_gpu_activity": 2}', "has format 2"), ('{"gpustall_gpu_activity": 1, "measu', "cannot be read")],
)
def test_an_unusable_saved_measurement_is_named(tmp_path, content, message):
    (tmp_path / saved.FILE_NAME).write_text(content)
    result = run_doctor(tmp_path / saved.FILE_NAME)
    assert result.exit_code == 2
    assert message in " ".join(result.output.split())


async def test_the_prometheus_that_a_saved_directory_names_is_never_contacted(tmp_path):
    prometheus = FakePrometheus()
    prometheus.default = 503, {}
    async with serve_on_loopback(prometheus.create_application()) as url:
        await asyncio.to_thread(run_doctor, f"--prometheus.url={url}", f"--save={tmp_path / 'saved'}")
        assert prometheus.requests and url in (tmp_path / "saved" / "gpustall-save.json").read_text()
        prometheus.requests.clear()
        await asyncio.to_thread(run_doctor, tmp_path / "saved")
        assert not prometheus.requests
        await asyncio.to_thread(run_doctor, tmp_path / "saved", f"--prometheus.url={url}")
        assert "time" in prometheus.requests[0].query
