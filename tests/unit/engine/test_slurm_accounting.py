"""The GPUs of Slurm's nodes: without Kubernetes, in worker pods, and on Kubernetes nodes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpustall.collectors.base import ProblemCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.collectors.slinky.collector import SlinkyCollector
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.nodesets import NODESETS
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_condition, make_node
from tests.support.doctor import run_doctor
from tests.support.gpu_breakdowns import check_breakdowns
from tests.support.scheduling_builders import format_unschedulable_message
from tests.support.slinky_builders import OLD_TIMESTAMP, make_nodeset, make_worker
from tests.support.slurm_queue_builders import SlurmQueueHarness, make_document, make_job, make_slurm_node
from tests.unit.engine.builders import (
    CAUSES,
    METRICS,
    add_gpu_metrics,
    create_harness,
    get_gpu_states,
    get_nonzero_states,
    make_gpu_node,
    make_gpu_pod,
    make_problem,
)

LOST, WAITING = "gpustall_lost_gpus", "gpustall_waiting_gpus"


def make_gres_node(name, state, used=0, reason=""):
    return make_slurm_node(name, state, reason, gres="gpu:h100:8(S:0-1)", gres_used=f"gpu:h100:{used}(IDX:0,2-3)")


def make_gpu_worker(index, *states, is_ready=True):
    pod = make_worker(index, *states, creationTimestamp=OLD_TIMESTAMP)
    pod["spec"]["containers"][0]["resources"] = {"requests": {GPU: 8}}
    pod["status"].setdefault("conditions", []).append(make_condition("Ready", is_ready))
    return pod


def create_hybrid_harness(slurm_nodes, nodes, pods=(), *, jobs=(), collectors=(SlinkyCollector,), has_slinky=True):
    harness = SlurmQueueHarness(*collectors)
    harness.put(NODESETS, *([make_nodeset()] if has_slinky else []))
    harness.put(NODES, *nodes)
    harness.put(PODS, *pods)
    return harness.load_objects(list(jobs), slurm_nodes)


def create_stub_collector(*problems):
    class StubCollector(ProblemCollector):
        name, summary, causes, metrics = "staged", "Staged.", CAUSES, METRICS

        def diagnose(self, report, now):
            yield from problems

    return StubCollector


def fail_node_source(harness):
    source = next(source for source in harness.collector.list_sources() if source.name == "node-reasons")
    source.record_failure(SourceState.UNREACHABLE, "connection refused")


@pytest.mark.parametrize(
    ("node", "expected", "cause"),
    [
        (make_gres_node("a", "IDLE"), {"free": 8}, None),
        (make_gres_node("a", "MIXED", 3), {"in_use": 3, "free": 5}, None),
        (make_gres_node("a", "ALLOCATED", 0), {"free": 8}, None),
        (make_gres_node("a", "IDLE+POWERED_DOWN"), {"free": 8}, None),
        (make_gres_node("a", "IDLE+CLOUD+POWERED_DOWN"), {}, None),
        (make_gres_node("a", "FUTURE"), {}, None),
        (make_gres_node("a", "IDLE+DRAIN", 0, "Kill task failed"), {"unavailable": 8}, "kill_task_failed"),
        (make_gres_node("a", "MIXED+DRAIN", 3, "firmware"), {"in_use": 3, "unavailable": 5}, "drained_by_admin"),
        (make_gres_node("a", "ALLOCATED+NOT_RESPONDING", 8), {"unavailable": 8}, "not_responding"),
        (make_gres_node("a", "IDLE+MAINTENANCE+RESERVED"), {"unavailable": 8}, "maintenance"),
        (
            make_gres_node("a", "MIXED+DEGRADED", 3) | {"drained_tres": [{"tres_name": "gres/gpu", "index": "6-7"}]},
            {"in_use": 3, "free": 3, "unavailable": 2},
            "node_degraded",
        ),
        (make_slurm_node("a", "DOWN", gres=""), {}, None),
        (make_slurm_node("a", "ALLOCATED"), {"in_use": 4}, None),
        (make_slurm_node("a", gres="gpu:3g.40gb:16", gres_used="gpu:3g.40gb:3"), {"in_use": 1.5, "free": 6.5}, None),
        (
            make_slurm_node("a", gres="gpu:a100:1,gpu:a100_4g.40gb:1,gpu:a100_3g.40gb:1", gres_used="gpu:a100:1"),
            {"in_use": 1, "free": 1},
            None,
        ),
        (
            make_slurm_node("a", gres="gpu:l4:2,shard:l4:8(S:0)", gres_used="gpu:l4:0,shard:l4:2(2/4,0/4)"),
            {"in_use": 0.5, "free": 1.5},
            None,
        ),
    ],
)
def test_a_cluster_without_kubernetes_accounts_for_each_slurm_node(node, expected, cause):
    harness = SlurmQueueHarness().load_objects([], [node])
    assert len(get_gpu_states(harness)) == 4 and get_nonzero_states(harness) == expected
    lost = {sample.labels["cause"]: sample.value for sample in harness.scrape().list_series(LOST)}
    assert lost == ({cause: expected["unavailable"]} if cause else {})
    assert sum(finding["gpus"] for finding in harness.get_findings()) == expected.get("unavailable", 0)


def test_gpu_seconds_and_states_follow_the_health_of_the_node_list():
    harness = SlurmQueueHarness().load_objects([], [make_gres_node("a", "DOWN", 0, "PSU")])

    def get_seconds_after(step):
        harness.clock.advance(step)
        return harness.scrape().get_total("gpustall_lost_gpu_seconds_total")

    assert [get_seconds_after(0), get_seconds_after(10)] == [0, 80]
    fail_node_source(harness)
    assert get_seconds_after(10) == 80 and get_nonzero_states(harness) == {"unavailable": 8}
    assert get_seconds_after(600) == 80 and not get_gpu_states(harness)


def test_doctor_accounts_for_slurm_files_alone(tmp_path):
    path = tmp_path / "nodes.json"
    path.write_bytes(make_document("nodes", [make_gres_node("a", "DOWN", 0, "PSU"), make_gres_node("b", "MIXED", 2)]))
    assert "8 GPUs are lost" in run_doctor(path).stdout
    assert 'gpustall_gpus{state="free"} 6' in run_doctor(path, "-o", "metrics").stdout
    pods = tmp_path / "pods.json"
    pods.write_text(json.dumps(make_gpu_pod("a", 1, "n1")))
    assert "gpustall_gpus{" not in run_doctor(path, pods, "-o", "metrics").stdout, "the Kubernetes nodes are unknown"


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["Idle"], {"free": 8}),
        (["Mixed"], {"in_use": 8}),
        (["Idle", "Completing"], {"in_use": 8}),
        ([], {"in_use": 8}),
        (["Idle", "Drain"], {"unavailable": 8}),
        (["Down"], {"unavailable": 8}),
    ],
)
def test_without_slurmrestd_the_conditions_of_a_worker_decide(states, expected):
    harness = create_harness(nodes=[make_gpu_node("host-0")], pods=[make_gpu_worker(0, *states)])
    assert get_nonzero_states(harness) == expected


@pytest.mark.parametrize(("is_cordoned", "cause"), [(False, "left_drained"), (True, "drain_planned")])
def test_a_drained_worker_is_lost_before_its_drain_is_a_finding(is_cordoned, cause):
    nodes = [make_gpu_node("host-0", unschedulable=is_cordoned)]
    harness = create_harness(nodes=nodes, pods=[make_gpu_worker(0, "Idle", "Drain")])
    assert harness.scrape().get_value(LOST, collector="slinky", cause=cause) == 8


@pytest.mark.parametrize("reference", ["Node//a", "SlurmNode//a"])
def test_a_finding_about_the_host_applies_to_a_slurm_node_outside_kubernetes(reference):
    problem = make_problem(objects=[reference], unavailable_gpus={"a": 1}, inactive_gpus={reference: 2})
    harness = SlurmQueueHarness(create_stub_collector(problem)).load_objects([], [make_gres_node("a", "MIXED", 3)])
    add_gpu_metrics(harness)
    assert get_nonzero_states(harness) == {"in_use": 3, "free": 2, "idle": 2, "unavailable": 1}


def test_a_worker_is_counted_once_and_a_removed_worker_not_at_all():
    slurm_nodes = [
        make_gres_node("gpu-0", "MIXED+DYNAMIC_NORM", 3),
        make_gres_node("gpu-1", "IDLE+DRAIN+DYNAMIC_NORM", 0, "Kill task failed"),
        make_gres_node("gpu-2", "DOWN+NOT_RESPONDING+DYNAMIC_NORM"),
        make_gres_node("gpu-3", "DOWN+NOT_RESPONDING+DYNAMIC_NORM"),
    ]
    pods = [make_gpu_worker(0, "Idle"), make_gpu_worker(1), make_gpu_worker(2, is_ready=False)]
    harness = create_hybrid_harness(slurm_nodes, [make_gpu_node(f"host-{index}") for index in range(3)], pods)
    expected = {"in_use": 3, "free": 5, "blocked": 8, "unavailable": 8}
    assert get_gpu_states(harness) == expected
    assert harness.scrape().get_value(LOST, cause="kill_task_failed", namespace="") == 8
    fail_node_source(harness)
    harness.clock.advance(600)
    assert harness.scrape().get_total("gpustall_gpus") is None, "a blocked worker can no longer be diagnosed"


@pytest.mark.parametrize(
    ("node", "pods", "total"),
    [
        (make_gpu_node("a"), [], 8),
        (make_gpu_node("a.example.com"), [make_gpu_pod("bridged", 3, "a.example.com")], 8),
        (make_gpu_node("n1", labels={"slinky.slurm.net/slurm-nodename": "a"}), [], 8),
        (make_node("a", capacity={}), [], 8),
        (make_gpu_node("n1"), [make_gpu_pod("a", 8, "n1")], 8),
        (make_gpu_node("n1"), [], 16),
    ],
)
def test_a_slurm_node_adds_gpus_only_if_it_is_no_kubernetes_node_or_pod(node, pods, total):
    harness = create_hybrid_harness([make_gres_node("a", "MIXED+DRAIN", 3, "firmware")], [node], pods, has_slinky=False)
    assert get_gpu_states(harness) == {"in_use": 3, "free": total - 8, "blocked": 0, "unavailable": 5}


def test_the_states_are_absent_while_slurm_nodes_outside_kubernetes_are_unknown():
    harness = create_hybrid_harness([make_gres_node("a", "IDLE")], [make_gpu_node("n1")])
    assert get_nonzero_states(harness) == {"free": 16}
    fail_node_source(harness)
    harness.clock.advance(600)
    assert not get_gpu_states(harness)


@pytest.mark.parametrize(("job_count", "worker_count", "gpus"), [(1, 1, 8), (3, 1, 24), (1, 2, 16)])
def test_a_job_and_the_workers_that_wait_for_it_are_counted_once(job_count, worker_count, gpus):
    pods = [make_gpu_worker(index) for index in range(worker_count)]
    message = format_unschedulable_message(1, "1 Insufficient nvidia.com/gpu")
    for pod in pods:
        refusal = make_condition("PodScheduled", False, reason="Unschedulable", message=message, since=OLD_TIMESTAMP)
        pod["spec"]["nodeName"], pod["status"] = "", {"phase": "Pending", "conditions": [refusal]}
    jobs = [make_job(index + 1, "PartitionConfig", tres_per_node="gres/gpu:8") for index in range(job_count)]
    harness = create_hybrid_harness([], [make_gpu_node("n1", 4)], pods, jobs=jobs, collectors=[SchedulingCollector])
    assert harness.scrape().get_total(WAITING) == gpus
    assert sum(finding["waiting_gpus"] for finding in harness.get_findings() if not finding["caused_by"]) == gpus


@pytest.mark.parametrize(
    ("request_text", "gres", "gpus"),
    [
        ("gres/gpu:1g.10gb:7", "gpu:1g.10gb:7", 1),
        ("gres/gpu:3g.40gb:1", "gpu:3g.40gb:2", 0.5),
        ("gres/gpu:7", "gpu:1g.10gb:14", 1),
        ("gres/gpu:2", "gpu:h100:2,gpu:1g.10gb:7", 2),
    ],
)
def test_a_job_waits_for_the_physical_gpus_behind_its_mig_slices(request_text, gres, gpus):
    harness = SlurmQueueHarness().load_objects(
        [make_job(1, tres_per_node=request_text)], [make_slurm_node("a", gres=gres)]
    )
    assert harness.scrape().get_total(WAITING) == gpus
    assert f"waits for {gpus} GPU" in harness.get_findings()[0]["summary"]


any_slurm_node = st.tuples(
    st.sampled_from(["worker", "host", "external"]),
    st.sampled_from(["MIXED", "MIXED+DRAIN", "DOWN"]),
    st.integers(0, 8),
    st.integers(0, 10),
    st.fixed_dictionaries({"healthy": st.sampled_from([8, 8, 5]), "unschedulable": st.booleans()}),
)


def create_machines_harness(machines):
    """Returns the harness, and the number of GPUs that should be idle."""
    slurm_nodes, nodes, pods, inactive_gpus, expected_idle = [], [], [], {}, 0
    for index, (location, state, used, inactive, node_options) in enumerate(machines):
        slurm_nodes.append(make_gres_node(f"gpu-{index}", state, used, "firmware"))
        inactive_gpus[f"SlurmNode//gpu-{index}"] = inactive
        if location != "external":
            nodes.append(make_gpu_node(f"{'gpu' if location == 'host' else 'host'}-{index}", **node_options))
        pods += [make_gpu_worker(index)] if location == "worker" else []
        healthy = 8 if location == "external" else node_options["healthy"]
        expected_idle += 0 if state == "DOWN" else min(used, inactive, healthy)
    collectors = [SlinkyCollector, create_stub_collector(make_problem(inactive_gpus=inactive_gpus))]
    harness = create_hybrid_harness(slurm_nodes, nodes, pods, collectors=collectors)
    add_gpu_metrics(harness)
    return harness, expected_idle


@settings(max_examples=20)
@given(st.lists(any_slurm_node, min_size=1, max_size=3))
def test_every_breakdown_on_the_page_adds_up(machines):
    check_breakdowns(create_machines_harness(machines)[0])


@settings(max_examples=60)
@given(st.lists(any_slurm_node, min_size=1, max_size=3))
def test_each_gpu_of_a_slurm_node_is_in_exactly_one_state(machines):
    harness, expected_idle = create_machines_harness(machines)
    states = get_gpu_states(harness)
    assert sum(states.values()) == 8 * len(machines) and min(states.values()) >= 0
    assert states["idle"] == expected_idle
    assert (harness.scrape().get_total(LOST) or 0) == states["idle"] + states["blocked"] + states["unavailable"]
