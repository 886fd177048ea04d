"""The collector that reads the probes' results, on the series that the probe's own collector exports."""

import functools

import pytest

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.nvml.cluster_collector import ClusterNvmlCollector
from gpustall.collectors.nvml.collector import NvmlCollector
from gpustall.collectors.nvml.faults import FAULT_TYPES
from gpustall.collectors.nvml.result import STATUSES, GpuReadings, ProbeResult
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.engine.stages import list_stage_states
from tests.support.builders import make_node
from tests.support.harness import CollectorHarness
from tests.unit.nvml.test_collector import HEALTHY, FakeProbe, probe_once

GPU = "nvidia.com/gpu"
DRA_LABELS = {"nvidia.com/gpu.deploy.dra-driver": "true"}
NO_DRIVER = ProbeResult("driver_not_loaded")


def make_result(**readings):
    return ProbeResult("success", "580", 8, readings={3: GpuReadings("GPU-3", "0000:1b:00.0", **readings)})


def make_gpu_node(name, allocatable=8):
    return make_node(name, capacity={GPU: 8}, allocatable={GPU: allocatable}, ready_since="2026-01-01T00:00:00Z")


def create_harness(*nodes):
    objects = dict.fromkeys(CapacityCollector.kinds, ()) | {NODES: nodes} if nodes else {}
    return CollectorHarness(ClusterNvmlCollector, CapacityCollector, objects=objects)


async def publish_results(harness, **results):
    """Gives `harness` the series of the probes that have `results`, by node. Returns the probes' own findings."""
    probes = CollectorHarness(
        functools.partial(NvmlCollector, probes={node: FakeProbe(result) for node, result in results.items()})
    )
    await probe_once(probes)
    series = [{"__name__": sample.name, **sample.labels} for sample in probes.scrape().samples]
    harness.collectors[0].slot_reader.store_series(series)
    # The capacity collector's grace periods elapse.
    for seconds in (0, 1800):
        harness.clock.advance(seconds)
        harness.diagnose()
    return probes.get_findings()


def get_driver_stage(harness):
    return next(stage for stage in list_stage_states(harness.diagnose()) if stage.name == "driver")


@pytest.mark.parametrize(
    "result",
    [
        *(ProbeResult(status) for status in STATUSES[1:]),
        *(ProbeResult("success", query_status=status) for status in ("timeout", "crashed", "gpu_lost")),
        *(ProbeResult("success", "580", 12, {10: status, 2: status}) for status in (*FAULT_TYPES, "crashed")),
        ProbeResult("success", "580", 8, {1: "gpu_lost", 2: "insufficient_power"}),
        ProbeResult("success", device_count=0),
        ProbeResult("driver_not_loaded", is_module_loaded=True, has_control_device=True),
        make_result(has_remapping_failed=True, recovery_action=1),
    ],
)
async def test_the_cluster_has_the_same_findings_as_the_probe_and_none_of_its_series(result):
    harness = create_harness()
    expected = await publish_results(harness, a=result)

    def select_fields(findings):
        return [[finding[key] for key in ("id", "severity", "summary", "count", "steps")] for finding in findings]

    assert expected and select_fields(harness.get_findings()) == select_fields(expected)
    assert not [name for name in harness.scrape().names if name.startswith("gpustall_nvml")]


@pytest.mark.parametrize(
    ("result", "allocatable", "cause", "lost_count"),
    [
        (make_result(recovery_action=1), 8, "reset_required", 1),
        # The device plugin reports the same GPU.
        (make_result(recovery_action=1), 7, "reset_required", 1),
        (NO_DRIVER, 8, "nvml_init", 8),
        (NO_DRIVER, 0, "nvml_init", 8),
    ],
)
async def test_a_failed_gpu_is_lost_once_under_its_root_cause(result, allocatable, cause, lost_count):
    harness = create_harness(make_gpu_node("a", allocatable))
    await publish_results(harness, a=result)
    assert [finding["cause"] for finding in harness.get_findings() if not finding["caused_by"]] == [cause]
    scrape = harness.scrape()
    assert scrape.get_value("gpustall_gpus", state="unavailable") == lost_count
    assert scrape.get_value("gpustall_lost_gpus", collector="nvml", cause=cause) == lost_count


async def test_a_fault_that_lets_work_continue_loses_no_gpu_and_explains_nothing():
    harness = create_harness(make_gpu_node("a", allocatable=0))
    await publish_results(harness, a=make_result(is_remapping_pending=True))
    assert {finding["collector"]: (finding["caused_by"], finding["gpus"]) for finding in harness.get_findings()} == {
        "capacity": (None, 8),
        "nvml": (None, 0),
    }


async def test_one_driver_fault_on_many_nodes_has_one_root_cause():
    harness = create_harness(*(make_gpu_node(name, allocatable=0) for name in "abcd"))
    await publish_results(harness, **dict.fromkeys("abcd", NO_DRIVER))
    (root,) = (finding for finding in harness.get_findings() if not finding["caused_by"])
    assert (root["cause"], root["count"], root["gpus"]) == ("nvml_init", 4, 32)


async def test_a_node_without_a_result_is_not_taken_for_healthy():
    harness = create_harness(make_gpu_node("a"), make_node("b", labels=DRA_LABELS), make_node("cpu-only", capacity={}))
    await publish_results(harness, a=HEALTHY, b=HEALTHY)
    assert get_driver_stage(harness).state == "ok"

    await publish_results(harness, a=HEALTHY)
    assert get_driver_stage(harness).state == "partial"
    assert "no current result from 1 node: b" in [source.detail for source in harness.diagnose().sources]


async def test_the_nodes_of_another_cluster_are_ignored():
    harness = create_harness(make_gpu_node("a"))
    await publish_results(harness, elsewhere=NO_DRIVER)
    assert (harness.get_findings(), get_driver_stage(harness).state) == ([], "partial")
    assert b"elsewhere" not in harness.collectors[0].slot_reader.dump()["nvml-results.json"]


@pytest.mark.parametrize("ending", ["healthy result", "node deleted"])
@pytest.mark.parametrize("other_results", [{"b": HEALTHY}, {"elsewhere": HEALTHY}])
async def test_a_finding_is_not_resolved_because_its_probe_disappears(ending, other_results):
    harness = create_harness(make_gpu_node("a"), make_gpu_node("b"))
    await publish_results(harness, a=NO_DRIVER, b=HEALTHY)
    harness.diagnose()

    await publish_results(harness, **other_results)
    assert [ended.status for ended in harness.diagnose().ended_findings] == ["unknown"]

    if ending == "node deleted":
        harness.delete(NODES, make_gpu_node("a"))
    else:
        await publish_results(harness, a=HEALTHY)
    assert [ended.status for ended in harness.diagnose().ended_findings] == ["resolved"]


async def test_a_prometheus_outage_keeps_the_results_for_a_while_and_resolves_nothing():
    harness = create_harness(make_gpu_node("a"))
    await publish_results(harness, a=NO_DRIVER)
    harness.diagnose()
    harness.collectors[0].slot_reader.query_source.record_success()
    harness.collectors[0].slot_reader.query_source.record_failure(SourceState.UNREACHABLE, "staged by a test")
    assert len(harness.get_findings()) == 1

    harness.clock.advance(301)
    assert [ended.status for ended in harness.diagnose().ended_findings] == ["unknown"]
    assert get_driver_stage(harness).state == "unknown"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"gpustall_nvml_results": 2, "series": []}', "has format 2"),
        (b'{"gpustall_nvml_results": 1, "series": [{"node"', "truncated"),
        (b'{"gpustall_nvml_results": 1, "series": [1]}', "Expected `object`"),
        (b'{"gpustall_nvml_results": 1, "series": [{"__name__": "up", "node": "a"}]}', "__name__ is 'up'"),
    ],
)
def test_an_unreadable_saved_file_gives_the_reason(body, message):
    with pytest.raises(ValueError, match=f"the saved NVML results cannot be read: .*{message}"):
        create_harness().collectors[0].slot_reader.load([body])


def test_a_dra_node_has_the_series_that_the_probes_alerts_need():
    node = make_node("a", capacity={}, labels=DRA_LABELS, unschedulable=True, ready_since="2026-01-01T00:00:00Z")
    scrape = CollectorHarness(AdmissionCollector, objects={NODES: [node], PODS: []}).scrape()
    for name in ("dra_driver_info", "cordoned", "ready_since_timestamp_seconds"):
        assert scrape.get_value(f"gpustall_node_{name}", node="a")
