"""`gpustall why --log`, with and without objects."""

import gzip
import json

import pytest

from gpustall.why import log_files
from tests.support.doctor import get_why_result, run_why
from tests.support.failure_logs import CASE_WITHOUT_MESSAGE, FAILURE_LOG_CASES, FAILURE_LOGS, make_case_objects
from tests.support.recordings import FIXTURES
from tests.support.slurm_queue_builders import make_document
from tests.support.slurm_queue_builders import make_job as make_slurm_job
from tests.support.startup_builders import make_restarted_container
from tests.unit.failure.test_slurm_failures import make_ended_job
from tests.unit.why.builders import make_cluster, make_finished_pod, make_ml_object, make_owned_pod, query_cluster_file

OUT_OF_MEMORY_LOGS = FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun"
FATAL_LOG = OUT_OF_MEMORY_LOGS / "trainer-1.log"
RECOVERED_LOG = FAILURE_LOGS / "recovered_out_of_memory-direct/trainer-0.log"
JOB = make_ml_object("Job", "trainer", status={"active": 2})

for_each_case = pytest.mark.parametrize("case", FAILURE_LOG_CASES, ids=lambda case: case.name)


def list_flags(*paths):
    return [f"--log={path}" for path in paths]


def get_root(result):
    return result["root_cause"] and (result["root_cause"]["cause"], result["root_cause"]["objects"][0])


@for_each_case
@pytest.mark.parametrize("suffix", [".log", ".cri"])
def test_logs_alone_give_the_cause_and_the_first_file(case, suffix):
    expected, result = case.read_expected(), get_why_result(*list_flags(*case.list_logs(suffix)))
    if case.name == CASE_WITHOUT_MESSAGE:
        assert (result["state"], result["exit_code"], result["root_cause"]) == ("unknown", 2, None)
    elif not expected["accepted"]:
        assert (result["state"], result["exit_code"], result["root_cause"]) == ("done", 0, None)
    else:
        assert (result["state"], result["exit_code"]) == ("failed", 1)
        first_file = expected["first_failure"].replace(".log", suffix)
        assert get_root(result) in [(cause, f"LogFile//{first_file}") for cause in expected["accepted"]]
        assert len(result["root_cause"]["objects"]) == 1 + len(expected["victims"])


@for_each_case
@pytest.mark.parametrize("suffix", [".log", ".cri"])
def test_logs_with_objects_give_the_cause_and_the_first_pod(case, suffix):
    expected, flags = case.read_expected(), list_flags(*case.list_logs(suffix))
    result = query_cluster_file("job/trainer", *make_case_objects(case), flags=flags)
    if not expected["accepted"]:
        assert (result["state"], result["root_cause"]) == ("done", None)
    else:
        first_pod = f"Pod/ml/{expected['first_failure'].removesuffix('.log')}-x7k2p"
        assert get_root(result) in [(cause, first_pod) for cause in expected["accepted"]]
        assert len(result["chains"]) == 1


@pytest.mark.parametrize("directory", sorted(FIXTURES.glob("field/logs/*")), ids=lambda directory: directory.name)
def test_field_case_gives_its_cause(directory):
    expected = json.loads((directory / "answer.json").read_text())
    result = get_why_result(*expected["why"].split(), directory / "input.json.gz", "--log", directory / "container.log")
    assert result["root_cause"]["cause"] in expected["accepted"]
    assert (result["exit_code"], len(result["chains"])) == (1, 1)
    assert all(phrase in result["root_cause"]["summary"] for phrase in expected["must_mention"])


def test_prefixed_lines_of_one_stream_are_split_by_pod():
    lines = [
        (line, path.stem) for path in sorted(OUT_OF_MEMORY_LOGS.glob("*.cri")) for line in path.read_text().splitlines()
    ]
    text = "".join(f"[pod/{name}/main] {line}\n" for line, name in sorted(lines, key=lambda item: item[0][:30]))
    result = get_why_result("--log=-", stdin=text)
    assert get_root(result) == ("gpu_out_of_memory", "LogFile//standard input")
    assert "Rank 1 in pod trainer-1 ran out of GPU memory" in result["summary"]


def test_victims_alone_do_not_name_a_first_failure():
    result = get_why_result(*list_flags(OUT_OF_MEMORY_LOGS / "trainer-0.cri", OUT_OF_MEMORY_LOGS / "trainer-2.cri"))
    assert "the logs that were read do not show which" in result["summary"]


def test_slurm_output_gets_slurm_commands(tmp_path):
    path = tmp_path / "slurm-1234.out"
    path.write_text("slurmstepd: error: Detected 1 oom_kill event in StepId=1234.0.\n")
    result = get_why_result("slurm/1234", "--log", path)
    assert get_root(result) == ("out_of_memory", "LogFile//slurm-1234.out")
    assert "sacct -j 1234 " in result["root_cause"]["remedy"]
    assert result["warnings"] == ["No cluster is configured. This is from the logs alone."]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: b"\xff\xfa caf\xe9\n" + b"\0" * 5000 + text.encode(),
    ],
    ids=["utf-16", "bom", "gzip", "invalid bytes"],
)
def test_encoding_does_not_change_the_result(tmp_path, encode):
    (tmp_path / FATAL_LOG.name).write_bytes(encode(FATAL_LOG.read_text()))
    expected = get_why_result("--log", FATAL_LOG)["root_cause"]
    assert get_why_result("--log", tmp_path / FATAL_LOG.name)["root_cause"] == expected


def test_only_the_end_of_a_large_file_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "MAX_TAIL_CHARACTERS", 10_000)
    (tmp_path / "a.log").write_text("step 1 loss 2.5\n" * 50_000 + FATAL_LOG.read_text())
    (log,) = log_files.read_log_files([str(tmp_path / "a.log")])
    assert len(log.text) <= 10_000
    assert log.text.startswith("step 1 ")
    assert log.text.endswith(FATAL_LOG.read_text())


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file"), (b"PK\x03\x04" + bytes(range(256)) * 40, "the file is not text")],
    ids=["missing", "binary"],
)
def test_unusable_file_is_an_error(tmp_path, content, message):
    if content:
        (tmp_path / "a.log").write_bytes(content)
    result = run_why("--log", tmp_path / "a.log")
    assert result.exit_code == 2
    assert message in result.output


def test_files_that_a_shell_expands_after_the_option_are_logs_too():
    result = get_why_result("--log", *sorted(OUT_OF_MEMORY_LOGS.glob("*.log")))
    assert get_root(result) == ("gpu_out_of_memory", "LogFile//trainer-1.log")


def test_file_in_place_of_the_name_gets_a_hint():
    assert "is a file. Pass a log with --log" in run_why(FATAL_LOG).output


def test_node_takes_no_log():
    result = run_why("node/a", "-", "--log", FATAL_LOG, stdin=json.dumps({"kind": "List", "items": make_cluster()}))
    assert result.exit_code == 2
    assert "node/a is a node" in result.output


@pytest.mark.parametrize(
    ("job", "log", "expected"),
    [
        (make_ended_job(7, "FAILED", 1), FATAL_LOG, ("failed", "gpu_out_of_memory")),
        (make_ended_job(7, "FAILED", 1), RECOVERED_LOG, ("failed", "nonzero_exit")),
        (make_ended_job(7, "TIMEOUT"), FATAL_LOG, ("failed", "gpu_out_of_memory")),
        (make_ended_job(7, "OUT_OF_MEMORY"), OUT_OF_MEMORY_LOGS / "trainer-2.log", ("failed", "out_of_memory")),
        (make_ended_job(7, "NODE_FAIL"), OUT_OF_MEMORY_LOGS / "trainer-0.log", ("failed", "node_lost")),
        (make_ended_job(7, "COMPLETED"), FATAL_LOG, ("done", None)),
        (make_slurm_job(7, "None", state="RUNNING"), FATAL_LOG, ("stuck", "gpu_out_of_memory")),
        (make_slurm_job(7, "None", state="RUNNING"), RECOVERED_LOG, ("running", None)),
        (make_slurm_job(7, "Resources"), FATAL_LOG, ("waiting", None)),
    ],
)
def test_log_of_a_slurm_job_adds_to_its_record(job, log, expected):
    result = get_why_result("slurm/7", "-", "--log", log, stdin=make_document("jobs", [job]))
    failure_roots = [chain[-1]["cause"] for chain in result["chains"] if chain[-1]["collector"] == "failure"]
    assert (result["state"], *(failure_roots or [None])) == expected


def test_name_or_log_is_required():
    result = run_why()
    assert result.exit_code == 2
    assert "Pass it, or --log FILE" in result.output


def test_recovered_error_leaves_a_running_pod_running():
    result = query_cluster_file("job/trainer", JOB, make_owned_pod(JOB, "trainer-0"), flags=list_flags(RECOVERED_LOG))
    assert (result["state"], result["root_cause"]) == ("running", None)


def test_timeout_in_a_running_job_names_the_pod_that_logged_nothing(tmp_path):
    (tmp_path / "trainer-0.log").write_text("step 1 loss 2.5\n")
    (tmp_path / "trainer-1.log").write_text((FAILURE_LOGS / "collective_timeout-gloo-direct/trainer-1.log").read_text())
    pods = [make_owned_pod(JOB, f"trainer-{rank}", gpus=4) for rank in range(2)]
    result = query_cluster_file("job/trainer", JOB, *pods, flags=list_flags(tmp_path))
    assert (result["state"], get_root(result)) == ("stuck", ("collective_timeout", "Pod/ml/trainer-0"))


def test_log_that_fits_several_running_pods_is_the_whole_jobs(tmp_path):
    (tmp_path / "output.txt").write_text(FATAL_LOG.read_text())
    pods = [make_owned_pod(JOB, f"trainer-{rank}", gpus=4) for rank in range(2)]
    result = query_cluster_file("job/trainer", JOB, *pods, flags=list_flags(tmp_path / "output.txt"))
    assert (result["state"], get_root(result)) == ("stuck", ("gpu_out_of_memory", "LogFile//output.txt"))


def test_error_from_before_a_restart_leaves_the_pod_running(tmp_path):
    (tmp_path / "a.log").write_text("2026-01-05T10:59:00Z RuntimeError: CUDA error: out of memory\n")
    pod = make_owned_pod(JOB, "trainer-0", make_restarted_container(restarts=1, age=3600, duration=5000), age=9000)
    assert query_cluster_file("job/trainer", JOB, pod, flags=list_flags(tmp_path / "a.log"))["state"] == "running"


def test_log_explains_a_job_whose_pods_are_deleted():
    job, *_ = make_case_objects(FAILURE_LOG_CASES[0])
    result = query_cluster_file("job/trainer", job, flags=list_flags(FATAL_LOG))
    assert (result["state"], get_root(result)) == ("failed", ("gpu_out_of_memory", "LogFile//trainer-1.log"))
    assert "Rank 1 in trainer-1.log ran out of GPU memory" in result["summary"]
    assert len(result["chains"]) == 1


def test_log_does_not_override_an_oom_kill():
    job, *_ = make_case_objects(FAILURE_LOG_CASES[0])
    pod = make_finished_pod(job, "trainer-1", 137, "OOMKilled")
    result = query_cluster_file("job/trainer", job, pod, flags=list_flags(FATAL_LOG))
    assert get_root(result) == ("out_of_memory", "Pod/ml/trainer-1")
