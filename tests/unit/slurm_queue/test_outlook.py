"""Whether waiting helps a pending job, when it starts, and what `why` says about that job alone."""

import pytest

from gpustall.collectors.slurm_queue.decoding import encode_quotas
from gpustall.collectors.slurm_queue.features import has_features
from gpustall.collectors.slurm_queue.quota_records import Association, Qos, Quotas, Scope
from gpustall.core.clock import format_rfc3339
from tests.support.doctor import get_why_result
from tests.support.slurm_queue_builders import (
    LISTS,
    NOW,
    make_document,
    make_job,
    make_partition,
    make_slurm_node,
)

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
UNLIMITED = {"set": False, "infinite": True, "number": 0}
BUSY_NODES = [make_slurm_node(f"gpu-{index}", "ALLOCATED") for index in range(2)]
ALICE, BOB = 2, 3


def make_gpu_job(job_id, reason="Resources", gpus=4, **fields):
    request = {"tres_per_job": f"gres/gpu:{gpus}", "tres_req_str": f"cpu=1,node=1,gres/gpu={gpus}"}
    return make_job(job_id, reason, **{"qos": "normal", "association_id": ALICE, **request, **fields})


def make_running_job(job_id, node, gpus=4, age=3 * HOUR, **fields):
    lifetime = {"start_time": NOW - age, "end_time": NOW + 1200, "time_limit": 200}
    allocation = {"state": "RUNNING", "nodes": node, "tres_alloc_str": f"cpu=1,node=1,gres/gpu={gpus}"}
    return make_gpu_job(job_id, "None", gpus, **allocation | lifetime | fields)


def make_unlimited_job(job_id, node, gpus=4, age=58 * DAY, **fields):
    return make_running_job(job_id, node, gpus, age, time_limit=UNLIMITED, end_time=NOW - age + YEAR, **fields)


def make_quotas(scope, maximum, *, is_enforced=True, budgets=frozendict()):
    associations = {1: Association(), ALICE: Association(parent_id=1, user_index=1), BOB: Association(parent_id=1)}
    qos = Qos(limits={scope: {"gres/gpu": maximum}}, budgets=dict(budgets))
    return Quotas(is_enforced, {"normal": qos}, associations)


@pytest.fixture
def explain_job(tmp_path):
    def explain(jobs, nodes=BUSY_NODES, *flags, quotas=None, job_id="1"):
        documents = [*map(make_document, LISTS, (jobs, nodes, [make_partition("gpu", len(nodes))]), strict=True)]
        path = tmp_path / "slurm.json"
        path.write_bytes(b"\n".join([*documents, encode_quotas(quotas) if quotas else b""]))
        result = get_why_result(f"slurm/{job_id}", path, *flags)
        symptom = result["chains"][0][0]
        return result | {"symptom": symptom, "cause": symptom["cause"], "evidence": " ".join(symptom["evidence"])}

    return explain


@pytest.mark.parametrize(
    ("reason", "others", "outlook"),
    [
        ("QOSMaxGRESPerUser", [], "stuck"),
        ("QOSMaxGRESPerUser", [make_running_job(2, "gpu-0", qos="debug")], "stuck"),
        ("AssocGrpGRES", [make_job(2, state="RUNNING", tres_alloc_str="cpu=1,node=1")], "stuck"),
        ("AssocGrpGRES", [make_running_job(2, "gpu-0", qos="debug")], "unknown"),
        ("QOSMaxGRESPerUser", [make_running_job(2, "gpu-0", 2)], "unknown"),
        ("QOSMaxGRESPerUser", [make_running_job(2, "gpu-0", association_id=BOB)], "unknown"),
        ("QOSMaxGRESPerUser", [make_running_job(2, "gpu-0", state="COMPLETED", end_time=NOW - 10)], "unknown"),
        ("QOSMaxGRESPerUser", [make_running_job(2, "gpu-0", state="COMPLETED", end_time=NOW - 200)], "stuck"),
        ("QOSMaxGRESPerUser", [make_running_job(2, "gpu-0")], "queued"),
        ("QOSMaxGRESPerUser", [make_unlimited_job(2, "gpu-0")], "unknown"),
        ("AssocMaxJobsLimit", [make_running_job(2, "gpu-0", 1)], "queued"),
        ("AssocMaxJobsLimit", [make_running_job(2, "gpu-0", association_id=BOB)], "stuck"),
        ("AssocGrpGRESRunMinutes", [make_running_job(2, "gpu-0")], "unknown"),
        ("MaxPoweredUpNodes", [], "unknown"),
    ],
)
def test_a_limit_that_was_not_read_is_inferred_from_the_running_jobs(explain_job, reason, others, outlook):
    result = explain_job([make_gpu_job(1, reason), *others])
    assert (result["cause"], result["outlook"]) == ("quota_reached", outlook)


@pytest.mark.parametrize(
    ("reason", "quotas", "holder", "cause", "outlook"),
    [
        ("QOSMaxGRESPerUser", make_quotas(Scope.USER, 5), make_running_job, "quota_reached", "queued"),
        ("QOSMaxGRESPerUser", make_quotas(Scope.USER, 5), make_unlimited_job, "quota_reached", "unknown"),
        ("QOSMaxGRESPerUser", make_quotas(Scope.USER, 3), make_running_job, "quota_reached", "stuck"),
        ("QOSMaxJobsPerUserLimit", make_quotas(Scope.GROUP, 3), make_running_job, "quota_reached", "stuck"),
        ("Priority", make_quotas(Scope.USER, 3), make_running_job, "quota_reached", "stuck"),
        ("Priority", make_quotas(Scope.JOB, 3), make_running_job, "request_cannot_fit", "stuck"),
        ("Priority", make_quotas(Scope.USER, 3, is_enforced=None), make_running_job, "partition_busy", "unknown"),
        ("Priority", make_quotas(Scope.USER, 3, is_enforced=False), make_running_job, "partition_busy", "queued"),
        ("Priority", make_quotas(Scope.USER, 5), make_running_job, "partition_busy", "queued"),
    ],
)
def test_every_limit_is_checked_whatever_the_reason(explain_job, reason, quotas, holder, cause, outlook):
    result = explain_job([make_gpu_job(1, reason), holder(2, "gpu-0", 2)], quotas=quotas)
    assert (result["cause"], result["outlook"]) == (cause, outlook)
    assert ("of QOS normal is gres/gpu=" in result["evidence"]) == ((cause, outlook) != ("partition_busy", "queued"))


@pytest.mark.parametrize("reason", ["AssocGrpGRESMinutes", "QOSGrpCPUMinutesLimit", "QOSGrpWallLimit"])
def test_a_spent_budget_is_never_queued(explain_job, reason):
    quotas = make_quotas(Scope.USER, 8, budgets={"gres/gpu": 6000})
    result = explain_job([make_gpu_job(1, reason)], quotas=quotas)
    assert (result["cause"], result["outlook"]) == ("budget_exhausted", "stuck")
    assert "gres/gpu=6000 (QOS normal)" in result["evidence"]
    assert explain_job([make_gpu_job(1, reason), make_running_job(2, "gpu-0")])["outlook"] == "unknown"


@pytest.mark.parametrize("reason", ["QOSMaxJobsPerUserLimit", "Licenses", "None"])
def test_a_job_whose_reason_ends_is_stuck_if_its_nodes_are_broken(explain_job, reason):
    nodes = [make_slurm_node("gpu-0", "MIXED+DRAIN", "Kill task failed")]
    result = explain_job([make_gpu_job(1, reason), make_running_job(2, "gpu-0")], nodes)
    assert (result["outlook"], result["root_cause"]["cause"]) == ("stuck", "kill_task_failed")


@pytest.mark.parametrize(
    ("gpus", "holder", "outlook"),
    [
        (8, make_running_job(2, "gpu-0"), "queued"),
        (8, make_unlimited_job(2, "gpu-0", age=HOUR), "queued"),
        (8, make_unlimited_job(2, "gpu-0", 1), "unknown"),
        (7, make_unlimited_job(2, "gpu-0", 1), "queued"),
        (4, make_unlimited_job(2, "gpu-0"), "queued"),
        (7, make_unlimited_job(2, "gpu-0", 1, shared=["none"]), "unknown"),
        (8, make_running_job(2, "gpu-0", state="SUSPENDED"), "unknown"),
        (8, make_running_job(2, "gpu-0", end_time=NOW - 2 * HOUR), "unknown"),
    ],
)
def test_a_job_is_queued_if_it_fits_beside_the_holders_that_may_not_end(explain_job, gpus, holder, outlook):
    result = explain_job([make_gpu_job(1, gpus=gpus), holder, make_running_job(3, "gpu-1")])
    assert (result["cause"], result["outlook"], result["symptom"]["severity"]) == ("partition_busy", outlook, "info")


@pytest.mark.parametrize(
    ("state", "reason", "fields", "cause", "outlook"),
    [
        ("IDLE+RESERVED", "", {}, "partition_busy", "unknown"),
        ("IDLE+RESERVED", "", {"start_time": NOW + DAY}, "partition_busy", "queued"),
        ("ALLOCATED+RESERVED", "", {"resv_name": "course"}, "partition_busy", "queued"),
        ("IDLE", "", {"waited": HOUR}, "partition_busy", "unknown"),
        ("DOWN+REBOOT_ISSUED", "reboot issued", {}, "nodes_unavailable", "unknown"),
        ("ALLOCATED", "", {"excluded_nodes": "gpu-[0-1]"}, "partition_too_small", "stuck"),
    ],
)
def test_the_state_of_the_only_node_decides(explain_job, state, reason, fields, cause, outlook):
    result = explain_job([make_gpu_job(1, **fields)], [make_slurm_node("gpu-0", state, reason)])
    assert (result["cause"], result["outlook"]) == (cause, outlook)


@pytest.mark.parametrize(("holder", "outlook"), [(make_running_job, "queued"), (make_unlimited_job, "unknown")])
def test_a_license_needs_a_holder_that_ends(explain_job, holder, outlook):
    jobs = [make_gpu_job(1, "Licenses", licenses="cad:1"), holder(2, "gpu-0", licenses="db:1,cad:2")]
    assert explain_job(jobs)["outlook"] == outlook


def test_nodes_of_different_sizes_must_have_enough_gpus_in_total(explain_job):
    nodes = [make_slurm_node("gpu-0", gres="gpu:8"), make_slurm_node("gpu-1", gres="gpu:1")]
    assert explain_job([make_gpu_job(1, gpus=9)], nodes)["outlook"] == "queued"
    assert explain_job([make_gpu_job(1, gpus=10)], nodes)["cause"] == "partition_too_small"


@pytest.mark.parametrize(
    ("features", "node_count", "cause"),
    [
        ("(h100&ib)|b200", 1, "nodes_unavailable"),
        ("(a100&ib)|b200", 1, "partition_busy"),
        ("(a100&h100)|b200", 1, "request_cannot_fit"),
        ("rack1|rack2", 2, "partition_busy"),
        ("[rack1|rack2]", 2, "nodes_unavailable"),
        ("[rack1*1&rack2*1]", 2, "partition_busy"),
        ("[a100*1&h100*1]", 2, "nodes_unavailable"),
        ("(h100&ib)*2", 2, "partition_too_small"),
    ],
)
def test_feature_expressions_select_the_nodes(explain_job, features, node_count, cause):
    nodes = [
        make_slurm_node("gpu-0", features=["a100", "ib", "rack1"]),
        make_slurm_node("gpu-1", features=["a100", "rack2"]),
        make_slurm_node("gpu-2", "IDLE+DRAIN", "Kill task failed", features=["h100", "ib", "rack2"]),
    ]
    assert explain_job([make_job(1, features=features, node_count=node_count)], nodes)["cause"] == cause


def test_feature_operators_apply_from_left_to_right():
    assert not has_features({"a"}, "a|b&c")
    assert has_features({"a"}, "a|(b&c)")
    assert has_features((), "(" * 100_000)


@pytest.mark.parametrize(
    ("fields", "is_shown"),
    [
        ({"start_time": NOW + 3 * HOUR, "last_sched_evaluation": NOW - 30}, True),
        ({"start_time": NOW + 3 * HOUR, "last_sched_evaluation": NOW - DAY}, False),
        ({"start_time": NOW + 3 * HOUR, "state_reason": "JobHeldUser"}, False),
        ({"start_time": NOW + 1}, False),
        ({"start_time": NOW + YEAR}, False),
        ({"start_time": NOW + 65 * DAY}, False),
        ({}, False),
    ],
)
def test_only_a_current_estimate_of_slurm_is_shown(explain_job, fields, is_shown):
    jobs = [make_gpu_job(1, **fields), make_unlimited_job(2, "gpu-0", age=300 * DAY), make_running_job(3, "gpu-1")]
    evidence = explain_job(jobs)["evidence"]
    assert ("estimates" in evidence) == is_shown
    assert ("job 1 starts at 2026-01-05T15:00:00Z, in 3h" in evidence) == is_shown


def test_holders_are_listed_with_their_age_and_deadline(explain_job):
    evidence = explain_job([make_gpu_job(1), make_unlimited_job(2, "gpu-0"), make_running_job(3, "gpu-1")])["evidence"]
    assert "job 2 (4, for 58d, no time limit), job 3 (4, for 3h, deadline in 20m)" in evidence


def test_an_old_job_list_gives_its_time_and_no_second_duration(explain_job):
    result = explain_job([make_gpu_job(1, waited=6000)], BUSY_NODES, f"--at={format_rfc3339(NOW + 58 * DAY)}")
    assert "The job list is from 2026-01-05T12:00:00Z" in result["evidence"]
    assert "100m" not in result["evidence"]


def test_why_names_only_the_job_and_the_nodes_that_it_waits_for(explain_job):
    nodes = [
        make_slurm_node("gpu-0", "IDLE+DRAIN", "Kill task failed", features=["a100"]),
        make_slurm_node("gpu-1", "DOWN", "Node unexpectedly rebooted", features=["h100"]),
    ]
    jobs = [make_gpu_job(1, features="a100", waited=DAY), make_gpu_job(2, gpus=2, features="h100")]
    assert explain_job(jobs, nodes)["root_cause"]["cause"] == "kill_task_failed"
    result = explain_job(jobs, nodes, job_id="2")
    assert result["root_cause"]["cause"] == "unexpected_reboot"
    assert "1 job waits for 2 GPUs" in result["summary"]
    assert result["symptom"]["since"] == format_rfc3339(NOW - 60)
    assert "gpu-0" not in str(result["chains"])


def test_why_describes_one_task_of_an_array(explain_job):
    jobs = [make_gpu_job(1, array_job_id=1, array_task_string="3-12", start_time=NOW + HOUR)]
    assert "10 jobs wait for 40 GPUs" in explain_job(jobs)["summary"]
    first, later = (explain_job(jobs, job_id=job_id) for job_id in ("1_3", "1_9"))
    assert "1 job waits for 4 GPUs" in later["summary"]
    assert "job 1_3 starts at" in first["evidence"]
    assert "estimates" not in later["evidence"]


def test_a_heterogeneous_job_is_stuck_if_one_component_is(explain_job):
    jobs = [
        make_gpu_job(1, het_job_id=1, het_job_offset=0),
        make_gpu_job(2, het_job_id=1, het_job_offset=1, features="b200"),
    ]
    job_result, component_result = explain_job(jobs), explain_job(jobs, job_id="1+0")
    assert (job_result["outlook"], job_result["cause"], len(job_result["chains"])) == ("stuck", "request_cannot_fit", 1)
    assert component_result["outlook"] == "stuck"
    assert "together with 1+1" in component_result["evidence"]
