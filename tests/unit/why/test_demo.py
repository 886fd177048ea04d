"""`why` on the simulated cluster. An incident that is added later is covered with no change here."""

import pytest

from gpustall.cli.single_run import diagnose_files
from gpustall.core.options import Settings
from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.incidents import INCIDENTS
from gpustall.why.query import parse_query
from gpustall.why.readers import WORKLOAD_KINDS
from gpustall.why.result import build_why_result
from tests.support.doctor import get_findings, get_why_result, run_why


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("why") / "saved"
    get_findings("--demo", "--save", directory)
    return directory


@pytest.fixture(scope="module")
def result(saved_directory):
    return diagnose_files(Settings(), [str(saved_directory)], lambda _: None, WORKLOAD_KINDS)


def find_root(finding, result):
    by_id = {candidate.id: candidate for candidate in result.diagnosis.findings}
    while finding.caused_by:
        finding = by_id[finding.caused_by]
    return finding


def run_query(reference, result):
    why_result = build_why_result(parse_query(reference), result)
    return why_result, {
        candidate.id for candidate in (*(chain.root for chain in why_result.chains), *why_result.other_findings)
    }


def test_the_main_object_of_every_finding_leads_to_its_root_cause(result):
    for finding in result.diagnosis.findings:
        why_result, ids = run_query(finding.objects[0], result)
        assert find_root(finding, result).id in ids, (finding.id, why_result.summary_line)
        if finding.idle_pods or finding.waiting_pods or finding.unavailable_gpus or finding.requested_gpus:
            assert why_result.exit_code == 1, (finding.id, why_result.summary_line)


@pytest.mark.parametrize("incident", INCIDENTS, ids=lambda incident: incident.__name__)
def test_every_incident_has_an_object_for_which_why_gives_its_root_cause(result, incident):
    references = {
        f"{item['kind']}/{item['metadata'].get('namespace') or ''}/{item['metadata']['name']}"
        for item in incident(SimulatedCluster()).simulate_failure()
    }
    matches = [
        (candidate, name)
        for candidate in result.diagnosis.findings
        for name in references.intersection(candidate.objects[:3])
    ]
    assert matches
    for finding, name in matches:
        assert find_root(finding, result).id in run_query(name, result)[1], (finding.id, name)


@pytest.mark.parametrize(
    ("name", "state", "chain"),
    [
        ("slurm/4301", "stuck", ["nodes_unavailable", "gpus_missing", "gpus_unallocatable"]),
        ("4101", "stuck", ["partition_too_small", "query_empty"]),
        ("slurm/4115", "waiting", ["held"]),
        ("vcjob/detector", "stuck", ["partial_gang", "nvml_init"]),
        ("jobs.v1alpha1.batch.volcano.sh/pretrain", "stuck", ["gang_stuck", "insufficient_gpu"]),
        ("deploy/reranker", "stuck", ["node_selector"]),
        ("reranker", "stuck", ["node_selector"]),
        ("po/reranker-7d9f6c5b8-f2h6j", "stuck", ["node_selector"]),
        ("pod/embedder-7d9f6c5b8-01000", "failed", ["nvml_init"]),
        ("no/gpu-03", "stuck", ["nvml_init", "nvml_init"]),
        ("gpu-14", "stuck", ["node_unhealthy"]),
        ("so/amber", "stuck", ["query_empty"]),
        ("nodeset/slurm-worker-train", "stuck", ["query_empty"]),
        ("pytorchjob/distill", "stuck", ["hang_suspected"]),
        ("node/gpu-01", "running", None),
        ("deployments.apps/chat", "running", None),
        ("deployment/frames", "running", None),
    ],
)
def test_a_known_object_has_its_state_and_cause_chain(result, name, state, chain):
    why_result = build_why_result(parse_query(name), result)
    assert why_result.status.state == state
    assert [[candidate.cause.name for candidate in cause_chain.findings] for cause_chain in why_result.chains[:1]] == (
        [chain] if chain else []
    )


def test_no_pod_that_is_not_ready_is_called_running(result):
    pods = [
        (reference, record)
        for reference, record in result.inventory.records.items()
        if reference.kind == "Pod" and record
    ]
    unready = [reference for reference, pod in pods if not pod.ready and pod.phase != "Succeeded"]
    assert unready and {
        build_why_result(parse_query(reference.reference), result).exit_code for reference in unready
    } == {1}


def test_the_text_gives_the_state_then_the_chain_then_the_fix_for_the_root_cause():
    result = run_why("slurm/4301", "--demo")
    assert result.exit_code == 1
    first_line, second_line, *_ = result.stdout.splitlines()
    assert first_line.startswith("slurm/4301 is stuck. Waiting will not help. ")
    assert first_line.endswith("ause: gpus_unallocatable on node slurm-gpu-02.")
    assert second_line.startswith("1 job waits for 16 GPUs")
    fields = [
        "Symptom: nodes_unavailable",
        "Caused by: gpus_missing",
        "Root cause: gpus_unall",
        "\nFix\n",
        "nvidia-smi",
    ]
    assert sorted(fields, key=result.stdout.index) == fields
    assert "scontrol update" not in result.stdout


def test_a_warning_about_a_running_workload_is_shown_and_does_not_fail(saved_directory):
    why_result = get_why_result("deploy/frames", saved_directory)
    assert (why_result["exit_code"], [finding["cause"] for finding in why_result["other_findings"]]) == (
        0,
        ["uniform_cost"],
    )


@pytest.mark.parametrize(
    ("arguments", "nearest"),
    [
        (["rerankr"], ("Deployment", "search", "reranker")),
        (["job/reranker"], ("Deployment", "search", "reranker")),
        (["deploy/reranker", "-n", "vision"], ("Deployment", "search", "reranker")),
        (["node/gpu03"], ("Node", "", "gpu-03")),
        (["slurm/43011"], ("SlurmJob", "", "4301")),
    ],
)
def test_a_name_that_does_not_exist_gets_the_nearest_ones(arguments, nearest):
    why_result = get_why_result(*arguments, "--demo")
    assert (why_result["state"], why_result["exit_code"]) == ("not_found", 2), why_result["summary"]
    assert tuple(why_result["candidates"][0][key] for key in ("kind", "namespace", "name")) == nearest
