"""Xids, leftover processes and Slurm jobs, and the links from failed and hung work to their causes."""

import pytest

from gpustall.collectors.nvml import published_results
from tests.real.activity.replayed import start_replay
from tests.support.builders import (
    make_condition,
    make_container_status,
    make_pod,
    make_pod_status,
    make_terminated_state,
)
from tests.support.doctor import get_findings
from tests.support.gpu_traces import TRAINING, Exporter, GpuReplay

IDLE, SPINNING, STOPPED, UNUSED = "notebook_idle", "hung_collective", "host_deadlock", "no_process"
WAS_TRAINING = (TRAINING, 100)
NEW_EXPORTER = Exporter("dcgm-4.9", honors_labels=False)

# By node: each value of the gauge with its start and end, and the Xid to report.
XID_CASES = {
    "xid-from-zero": ([(0, 100, 20.5), (79, 20, 0)], 79),
    "xid-from-blank": ([(48, 20, 0)], 48),
    "xid-replaced-by-cleanup": ([(0, 100, 20.5), (48, 20, 18.5), (45, 18, 0)], 48),
    "xid-after-application": ([(13, 100, 20.5), (119, 20, 0)], 119),
    "xid-unchanged": ([(79, 100, 0)], None),
    "xid-old": ([(0, 100, 70.5), (79, 70, 0)], None),
    "xid-across-gap": ([(79, 100, 30), (79, 20, 0)], None),
    **{f"xid-{code}": ([(0, 100, 20.5), (code, 20, 0)], None) for code in (13, 31, 43)},
}


def make_failed_status(replay, minutes):
    state = make_terminated_state(1, "Error", started=replay.end - 6000, finished=replay.end - 60 * minutes)
    return make_pod_status("Failed", started=replay.end - 6000, containers=[make_container_status(state=state)])


def add_xid_cases(replay):
    for node, (values, _) in XID_CASES.items():
        replay.add_gpu(replay.add_node(node), None, (UNUSED, 100))
        for code, since, until in values:
            replay.add_xid(node, None, code, since, until)
    # The exporter starts with a value, and later labels it with another pod.
    node = replay.add_node("xid-first-scrape")
    replay.add_gpu(node, None, (UNUSED, 30))
    replay.add_xid(node, None, 79, 30, 20.5)
    replay.add_xid(node, make_pod("later", "xid"), 79, 20)
    for namespace, minutes in (("hung-on-xid", 20), ("long-hung-on-xid", 80)):
        pod = replay.add_pod("a", namespace, replay.add_node(namespace))
        replay.add_gpu(namespace, pod, WAS_TRAINING, (SPINNING, minutes), exporter=NEW_EXPORTER)
        replay.add_xid(namespace, pod, 74, minutes, exporter=NEW_EXPORTER)
    pod = replay.add_pod("a", "beside-xid", "hung-on-xid")
    replay.add_gpu("hung-on-xid", pod, WAS_TRAINING, (SPINNING, 20), index=1)
    node = replay.add_node("failed-on-xid")
    pod = replay.add_pod("a", node, node, kind=None, status=make_failed_status(replay, 9))
    replay.add_gpu(node, pod, WAS_TRAINING, until=9)
    replay.add_xid(node, pod, 48, 10, 9)


def add_xids_with_lost_gpus(replay):
    """Adds two nodes with a new Xid that a health check reports as unhealthy: one since then, and one for a day."""
    for node, minutes in (("lost-on-xid", 19), ("lost-before-xid", 1440)):
        replay.add_gpu(replay.add_node(node), None, (UNUSED, 100))
        replay.add_xid(node, None, 79, 20)
        condition = make_condition("XIDErrors", since=replay.end - 60 * minutes, message="Xid 79")
        replay.objects[-1]["status"]["conditions"].append(condition)
        replay.objects[-1]["spec"] = {"taints": [{"key": "nvidia.com/gpu-unhealthy", "effect": "NoSchedule"}]}


def add_leftover_cases(replay):
    replay.add_gpu(replay.add_node("leftover"), None, (IDLE, 30), exporter=NEW_EXPORTER)
    replay.add_gpu("leftover", None, (UNUSED, 30), index=1, exporter=NEW_EXPORTER)
    replay.add_gpu(replay.add_node("leftover-brief"), None, (UNUSED, 30), (IDLE, 5))
    # The exporter does not label pods.
    replay.add_pod("a", "unlabelled", replay.add_node("leftover-unlabelled"))
    replay.add_gpu("leftover-unlabelled", None, (IDLE, 30))
    replay.add_gpu(replay.add_node("leftover-pod-ended"), make_pod("deleted", "ml"), (IDLE, 30))
    replay.add_gpu("leftover-other-cluster", None, (IDLE, 30))


def add_slurm_jobs(replay):
    replay.add_gpu("slurm-1", None, WAS_TRAINING, (SPINNING, 20), hpc_job="101")
    replay.add_gpu("slurm-2", None, WAS_TRAINING, (STOPPED, 20), hpc_job="101")
    replay.add_gpu("slurm-1", None, (UNUSED, 100), index=1, hpc_job="102")
    replay.add_gpu("slurm-1", None, WAS_TRAINING, (IDLE, 20), index=2, hpc_job="103")
    for job in ("104", "105"):
        replay.add_gpu("slurm-1", None, (IDLE, 100), index=3, hpc_job=job)
    replay.add_gpu("slurm-2", None, (IDLE, 100), index=1)
    replay.add_gpu("slurm-3", None, (IDLE, 100), exporter=Exporter("amd", is_profiled=False), job_id="106")
    worker = replay.add_pod("worker-0", "slurm", replay.add_node("slinky"), kind="NodeSet", gpus=2)
    replay.add_gpu("slinky", worker, (IDLE, 100), hpc_job="107")
    replay.add_gpu("slinky", worker, (UNUSED, 100), index=1)


@pytest.fixture(scope="module")
def replayed(start_shared):
    replay = GpuReplay()
    for add_cases in (add_xid_cases, add_xids_with_lost_gpus, add_leftover_cases, add_slurm_jobs):
        add_cases(replay)
    node = replay.add_node("rank-failed")
    replay.add_gpu(node, replay.add_rank(0, node, node), WAS_TRAINING, (SPINNING, 15))
    replay.add_rank(1, node, node, status=make_failed_status(replay, 15))
    return start_replay(start_shared, replay)


@pytest.mark.parametrize("node", [*XID_CASES, "xid-first-scrape"])
def test_only_a_change_to_a_hardware_xid_is_reported(replayed, node):
    code = XID_CASES.get(node, ((), None))[1]
    summaries = [finding["summary"].partition(":")[0] for finding in replayed.select_findings(node=node)]
    assert summaries == ([f"GPU 0 of node {node} has reported Xid {code}"] if code else [])


def test_an_xid_comes_with_nvidias_action_after_an_inspection(replayed):
    (finding,) = replayed.select_findings(node="xid-from-zero")
    assert finding["severity"] == "critical"
    assert finding["steps"][0]["command"].startswith("journalctl")
    assert finding["steps"][-1]["text"].endswith("reboot the node.")


@pytest.mark.parametrize(
    ("collector", "name"), [("activity", "hung-on-xid"), ("activity", "long-hung-on-xid"), ("failure", "failed-on-xid")]
)
def test_a_hung_or_failed_job_is_an_effect_of_its_gpus_xid(replayed, collector, name):
    (xid,) = replayed.select_findings(node=name, cause="gpu_xid_error")
    (effect,) = replayed.select_findings(collector=collector, namespace=name)
    assert effect["caused_by"] == xid["id"]


def test_lost_gpus_are_an_effect_of_an_xid_unless_they_were_lost_earlier(replayed):
    (xid,) = replayed.select_findings(node="lost-on-xid")
    for node, cause_id in (("lost-on-xid", xid["id"]), ("lost-before-xid", None)):
        assert [loss["caused_by"] for loss in replayed.select_findings(collector="capacity", node=node)] == [cause_id]


def test_an_xid_is_an_effect_of_the_probes_finding_for_the_same_gpu(replayed, tmp_path):
    def make_probe_series(node, cause, status, uuid):
        return [
            {"__name__": "gpustall_nvml_problem", "node": node, "cause": cause, "status": status},
            {"__name__": "gpustall_nvml_device_error", "node": node, "gpu": "0", "status": status, "uuid": uuid},
        ]

    path = tmp_path / published_results.FILE_NAME
    series = [
        *make_probe_series("xid-from-blank", "memory_failure", "row_remap_failed", "GPU-xid-from-blank-0"),
        *make_probe_series("xid-from-zero", "gpu_lost", "gpu_lost", ""),
        *make_probe_series("xid-after-application", "memory_failure", "row_remap_failed", "GPU-other"),
    ]
    path.write_bytes(published_results.encode_series(series))
    findings = get_findings(path, *replayed.arguments)
    causes = {finding["id"]: finding["cause"] for finding in findings}
    parents = {f["node"]: causes.get(f["caused_by"]) for f in findings if f["cause"] == "gpu_xid_error"}
    expected = {"xid-from-blank": "memory_failure", "xid-from-zero": "gpu_lost", "xid-after-application": None}
    assert parents.items() >= expected.items()


def test_a_hang_on_another_gpu_of_the_node_is_not_an_effect_of_the_xid(replayed):
    assert [finding["caused_by"] for finding in replayed.select_findings(namespace="beside-xid")] == [None]


def test_a_hang_is_an_effect_of_its_failed_rank(replayed):
    (failure,) = replayed.select_findings(collector="failure", namespace="rank-failed")
    (hang,) = replayed.select_findings(namespace="rank-failed")
    assert (hang["cause"], hang["caused_by"]) == ("hang_suspected", failure["id"])


def test_a_leftover_process_is_reported_only_where_every_holder_is_known(replayed):
    findings = {finding["node"]: finding for finding in replayed.select_findings(cause="leftover_process")}
    assert findings.keys() == {"leftover", "slurm-2"}
    assert (findings["leftover"]["gpus"], findings["leftover"]["evidence"]) == (
        1,
        ["In use: GPU 0 (10.3 GiB, stopped)."],
    )


def test_slurm_jobs_are_checked_by_their_id(replayed):
    findings = {finding["workload"]: finding for finding in replayed.select_findings(workload_type="slurmjob")}
    causes = {job: finding["cause"] for job, finding in findings.items()}
    assert causes == {"101": "hang_suspected", "102": "gpu_unused", "106": "gpu_idle", "107": "gpu_idle"}
    assert replayed.list_causes(namespace="slurm") == []
    assert (findings["101"]["node"], findings["101"]["objects"]) == ("slurm-2", ["SlurmJob//101"])
    assert findings["101"]["steps"][0]["command"] == "scontrol show job 101"
