"""The first line, "Not checked", and facts that are stated once."""

import copy
import re
from collections import Counter

import pytest

from gpustall.cli.single_run import diagnose_files
from gpustall.core.options import Settings
from gpustall.core.sources import SourceState
from gpustall.doctor.forbidden_commands import OTHER_NAMESPACES, ForbiddenCommands
from gpustall.domain.slurm_cluster import JOB_STATES, NODE_STATES
from gpustall.engine.health import SourceStatus
from gpustall.why.headline import MAX_HEADLINE_LENGTH
from gpustall.why.query import parse_query
from gpustall.why.readers import WORKLOAD_KINDS
from gpustall.why.result import build_why_result
from tests.support.doctor import get_findings, run_doctor, run_why
from tests.support.failure_logs import FAILURE_LOGS
from tests.support.recordings import FIXTURES
from tests.unit.why.builders import make_finished_pod, make_ml_object, make_owned_pod, query_cluster_file

SCENARIOS = sorted(
    path for area in ("failures", "outlook", "field/scenes") for path in (FIXTURES / area).iterdir() if path.is_dir()
)
RECORDINGS = sorted(path for area in ("startup", "queueing") for path in (FIXTURES / area).glob("recordings/*.json*"))


def check_every_object(path):
    """Checks the result for each object in `path`, and for a missing one. Returns the states that occurred."""
    result = diagnose_files(Settings(), [str(path)], lambda _: None, WORKLOAD_KINDS)
    snapshot, counts = result.inventory.snapshot, Counter()
    names = ["job/absent", "slurm/999999", *(f"slurm/{job_id}" for job_id in snapshot.get(JOB_STATES) or ())]
    names += [f"slurmnode/{name}" for name in snapshot.get(NODE_STATES) or ()]
    for object_id in result.inventory.records:
        # The many members of one workload have the same result.
        counts[key := (object_id.kind, object_id.namespace, object_id.name[:6])] += 1
        names += [object_id.reference] if counts[key] <= 3 else []
    states = set()
    for name in names:
        why_result = build_why_result(parse_query(name), result)
        document = why_result.as_json()
        summary_line, conclusion = document["report"]["headline"]
        assert len(f"{summary_line} {conclusion}".rstrip()) <= MAX_HEADLINE_LENGTH, name
        assert summary_line[-9:] == why_result.summary_line[-9:]
        if why_result.chains:
            assert re.search(r"ause: (\w+)", conclusion)[1] in {finding["cause"] for finding in document["chains"][0]}
        else:
            assert document["summary"].endswith(document["report"]["detail"])
        assert not re.search(
            rf"[ /]{re.escape(why_result.query.name)}[ .,:]", re.sub(r"ause: \w+|\d+ ", "", conclusion)
        )
        assert bool(re.search("Waiting|on purpose", conclusion)) is bool(document["outlook"]), name
        for finding in (finding for chain in document["chains"] for finding in chain):
            commands = [step["command"] for step in finding["steps"] if step["command"]]
            assert len(commands) == len(set(commands)), finding["id"]
        states.add(document["state"])
    return states


@pytest.mark.parametrize("path", [*SCENARIOS, *RECORDINGS], ids=lambda path: path.name)
def test_the_first_line_of_every_recorded_object(path):
    assert check_every_object(path)


def test_the_first_line_of_every_object_of_the_demo(tmp_path):
    get_findings("--demo", "--save", tmp_path / "saved")
    assert check_every_object(tmp_path / "saved") >= {"running", "waiting", "stuck", "not_found"}


def test_a_long_name_loses_its_middle_and_not_the_answer():
    name = "start-" + "x" * 200 + "-end"
    document = query_cluster_file(f"pod/{name}", make_finished_pod(None, name, 137, "OOMKilled"))
    line = " ".join(document["report"]["headline"])
    assert re.fullmatch(r"pod/start-x+\.\.\.x+-end in namespace ml has failed\. Cause: out_of_memory\.", line)
    assert len(line) <= MAX_HEADLINE_LENGTH and document["summary"].startswith(
        f"pod/{name} in namespace ml has failed."
    )


def test_the_first_line_for_log_files():
    paths = sorted((FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun").glob("*.log"))
    line = run_why(*(f"--log={path}" for path in paths)).stdout.partition("\n")[0]
    assert line.endswith("has failed. Cause: gpu_out_of_memory.") and len(line) <= MAX_HEADLINE_LENGTH


@pytest.mark.parametrize(
    ("scenario", "name"),
    [
        ("job-pending-after-preemption", "job/victim"),
        ("job-restarted-after-preemption", "job/train"),
        ("kueue-preemptor-shown-as-uid", "job/victim"),
    ],
)
def test_a_preemption_is_stated_once(scenario, name):
    lines = run_why(name, FIXTURES / "failures" / scenario).stdout.splitlines()
    statements = [line for line in lines if re.search("preempted|evicted|failed", line) and not line.startswith("  - ")]
    assert len(statements) == 1 and "preempted" in statements[0], statements


def get_absent_sources(name, *objects):
    return " ".join(query_cluster_file(name, *objects)["report"]["absent_sources"])


def test_not_checked_names_only_the_features_that_the_object_uses():
    job = make_ml_object("Job", "train")
    absent_sources = get_absent_sources("job/train", job)
    assert "resourcequotas" in absent_sources
    assert not re.search("openshift|kruise|slurm|keda|volcano|kueue|karpenter|nvml|persistentvolume", absent_sources)
    pod = make_owned_pod(job, "train-0", node="", phase="Pending", age=1)
    pod["spec"]["schedulerName"] = "volcano"
    assert "scheduling.volcano.sh" in get_absent_sources("job/train", job, pod)


def test_an_object_that_was_not_found_names_only_the_sources_that_could_have_it():
    assert get_absent_sources("job/absent") == "Not in the files: events, jobs."
    assert get_absent_sources("slurm/5") == "Not in the files: slurm, slurm_queue."


def test_doctor_names_a_feature_only_if_the_objects_show_it():
    def get_not_checked(scenario):
        return run_doctor(FIXTURES / "failures" / scenario).stdout.partition("Not checked")[2]

    assert "resourcequotas" in (text := get_not_checked("job-oom-killed"))
    assert not re.search("openshift|kruise|slurm|keda|volcano|kueue", text)
    assert "kueue" in get_not_checked("kueue-preemptor-shown-as-uid")


@pytest.mark.parametrize(
    ("command", "is_forbidden"),
    [
        ("kubectl get nodes -L pool", True),
        ("kubectl --context=prod describe node/gpu-1", True),
        ("kubectl cordon gpu-1", True),
        ("kubectl get pods -A -o wide", True),
        ("kubectl -n kube-system logs ds/plugin", True),
        ("kubectl -n team get pods,storageclass", True),
        ("kubectl -n team describe pod nodes-0", False),
        ("kubectl -n team logs node -c main", False),
        ("scontrol show node gpu-1", False),
    ],
)
def test_forbidden_commands(command, is_forbidden):
    nodes = SourceStatus("scheduling", "nodes", SourceState.FORBIDDEN, "RBAC does not grant list")
    sources = [nodes, copy.replace(nodes, source="storageclasses"), OTHER_NAMESPACES]
    assert ForbiddenCommands(sources, ["team"]).is_forbidden(command) is is_forbidden
    assert not ForbiddenCommands([], ["team"]).is_forbidden(command)
