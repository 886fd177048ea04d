"""Every recorded trace, replayed into a real Prometheus under every exporter at once, as in a mixed cluster."""

import itertools

import pytest

from tests.real.activity.replayed import start_replay
from tests.support.gpu_traces import EXPECTED_DIAGNOSES, TRAINING, Exporter, GpuReplay

EXPORTERS = [
    *itertools.starmap(Exporter, itertools.product(("dcgm-4.8", "dcgm-4.9"), (True, False), (True, False))),
    Exporter("amd", honors_labels=False, is_profiled=False),
]
LONG_KERNEL = "long_low_occupancy_kernel"
HEALTHY = [trace for trace, diagnosis in EXPECTED_DIAGNOSES.items() if diagnosis == "healthy" and trace != LONG_KERNEL]
EXPECTED_CAUSES = {"hung": "hang_suspected", "idle": "gpu_idle", "unused": "gpu_unused"}
FAULTY = [trace for trace, diagnosis in EXPECTED_DIAGNOSES.items() if diagnosis in EXPECTED_CAUSES]

pytestmark = pytest.mark.parametrize("exporter", EXPORTERS, ids=lambda exporter: "-".join(map(str, exporter[:3])))


def get_namespace(trace, exporter, suffix=""):
    return f"{trace.replace('_', '-')}-{EXPORTERS.index(exporter)}{suffix}"


@pytest.fixture(scope="module")
def replayed(start_shared):
    replay = GpuReplay()

    def add_job(namespace, exporter, *phases):
        resource = "amd.com/gpu" if exporter.scheme == "amd" else "nvidia.com/gpu"
        pod = replay.add_pod("train-0", namespace, replay.add_node(namespace, resource), age=80, resource=resource)
        replay.add_gpu(namespace, pod, *phases, exporter=exporter)

    for exporter, (trace, diagnosis) in itertools.product(EXPORTERS, EXPECTED_DIAGNOSES.items()):
        if diagnosis != "hung":
            add_job(get_namespace(trace, exporter), exporter, (trace, 80))
        if diagnosis in ("hung", "healthy"):
            add_job(get_namespace(trace, exporter, "-later"), exporter, (TRAINING, 80), (trace, 15))
    return start_replay(start_shared, replay)


@pytest.mark.parametrize("trace", FAULTY)
def test_an_idle_or_hung_trace_gives_its_cause(replayed, exporter, trace):
    is_hung = EXPECTED_DIAGNOSES[trace] == "hung"
    (finding,) = replayed.select_findings(namespace=get_namespace(trace, exporter, "-later" if is_hung else ""))
    assert (finding["cause"], finding["gpus"]) == (EXPECTED_CAUSES[EXPECTED_DIAGNOSES[trace]], 1)
    assert finding["suspected"] == (is_hung or (trace == "notebook_idle" and not exporter.is_profiled))
    assert ("for 15m" if is_hung else "for 80m") in finding["summary"].replace("at least ", "")


@pytest.mark.parametrize("trace", HEALTHY)
def test_a_healthy_trace_gives_no_finding(replayed, exporter, trace):
    assert replayed.list_causes(namespace=get_namespace(trace, exporter)) == []
    assert replayed.list_causes(namespace=get_namespace(trace, exporter, "-later")) == []


def test_a_long_kernel_is_at_most_suspected_and_is_no_hang_unless_other_work_preceded_it(replayed, exporter):
    expected = ["unknown"] if exporter.is_profiled else []
    assert replayed.list_causes(namespace=get_namespace(LONG_KERNEL, exporter)) == expected
    findings = [
        finding
        for suffix in ("", "-later")
        for finding in replayed.select_findings(namespace=get_namespace(LONG_KERNEL, exporter, suffix))
    ]
    assert findings and all(finding["suspected"] for finding in findings)
