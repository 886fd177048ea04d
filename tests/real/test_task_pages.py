"""Runs the commands of the task pages for `why`, scripts and past incidents, and the loop that saves a cluster."""

import re
import time

import pytest

from gpustall.core.clock import format_rfc3339
from tests.servers.gpustall import Gpustall
from tests.servers.shell import run_script
from tests.support import kueue
from tests.support.builders import make_object, make_pod_template
from tests.support.doctor import get_findings, list_causes
from tests.support.manual import find_code_block, list_code_blocks, replace_text
from tests.support.polling import wait_until

WAITING_PAGE = "docs/tasks/find-why-a-job-waits.md"
SCRIPT_PAGE = "docs/tasks/use-in-a-script.md"
INCIDENT_PAGE = "docs/tasks/look-up-a-past-incident.md"
# Replaces the loop's `sleep`, so that a loop that would go on ends with this output.
SLEEP_STUB = "sleep() { echo 'still waiting'; exit; }\n"


def test_the_commands_for_a_waiting_job_print_what_the_page_says(start, tmp_path):
    *commands, server_command = list_code_blocks(WAITING_PAGE, "sh")
    demo = start(Gpustall("demo"))
    wait_until(lambda: "creation/quota_too_small" in list_causes(demo.fetch_findings()["findings"]))
    commands.append(replace_text(server_command, "https://gpustall.example.com", demo.url))
    commands.append("kubectl gpustall job/asr-train --demo")
    (first_lines,) = list_code_blocks(WAITING_PAGE, "text")
    expected_outputs = [first_lines, "on node slurm-gpu-02", "deployment/reranker -n search", first_lines, first_lines]
    for command, expected in zip(commands, expected_outputs, strict=True):
        output = run_script(command, tmp_path, programs=["kubectl"], check=False)
        assert " ".join(expected.split()) in " ".join(output.split())


def test_the_commands_for_scripts_run_on_the_demo(tmp_path):
    wait_loop, health_check, root_causes = list_code_blocks(SCRIPT_PAGE, "sh")
    assert run_script(SLEEP_STUB + wait_loop, tmp_path, programs=["jq"]) == "stuck\n"
    assert run_script(health_check, tmp_path) == "exit code 1\n"
    rows = [line.split("\t") for line in run_script(root_causes, tmp_path, programs=["jq"], check=False).splitlines()]
    assert ["16", "nvml_init", "gpu-03"] in rows
    assert f" {sum(int(row[0]) for row in rows)} GPUs are lost" in (tmp_path / "report.txt").read_text()


@pytest.mark.parametrize(
    ("spec", "pod_phase", "expected"),
    [
        ({"suspend": True}, None, "held"),
        ({"backoffLimit": 0}, "Failed", "failed"),
        ({}, "Succeeded", "done"),
        ({}, None, "still waiting"),
    ],
)
def test_the_wait_loop_ends_unless_the_job_may_still_start(cluster, tmp_path, spec, pod_phase, expected):
    cluster.start_controller_manager()
    namespace = cluster.create_namespace()
    spec = spec | {"template": make_pod_template(restartPolicy="Never")}
    job = cluster.create(make_object("batch/v1", "Job", "asr-train", namespace, spec=spec))
    if pod_phase:
        (pod,) = wait_until(lambda: cluster.list("v1", "Pod", namespace))
        cluster.set_status(pod, {"phase": pod_phase})
        wait_until(lambda: len(cluster.refresh(job)["status"].get("conditions", ())) == 2)
    else:
        # No scheduler runs, so a new pod has no reason yet. The node keeps it from being reported as stuck.
        cluster.add_node(namespace)
    wait_loop = replace_text(find_code_block(SCRIPT_PAGE, "while "), "-n speech --demo", f"-n {namespace}")
    output = run_script(SLEEP_STUB + wait_loop, tmp_path, programs=["jq"], KUBECONFIG=cluster.kubeconfig)
    assert output == f"{expected}\n"


def test_the_saved_cluster_gives_the_causes_of_the_live_one(cluster, tmp_path):
    for kind in kueue.KINDS:
        cluster.install_crd(f"{kueue.GROUP}/v1beta2", kind)
    kueue.replay_scenario(cluster, "kueue-strict-fifo-head-never-fits", format_rfc3339(time.time() - 600))
    save_loop = find_code_block("docs/doctor.md", "> cluster.json")
    run_script(save_loop, tmp_path, programs=["kubectl"], check=False, KUBECONFIG=cluster.kubeconfig)
    saved_causes, live_causes = (
        [cause for cause in list_causes(get_findings(argument)) if cause.startswith("kueue/")]
        for argument in (tmp_path / "cluster.json", f"--kubeconfig={cluster.kubeconfig}")
    )
    assert saved_causes == live_causes == ["kueue/blocked_by_queue_head", "kueue/queue_quota_too_small"]


def test_a_past_incident_is_in_the_history_and_the_log(start, tmp_path):
    demo = start(Gpustall("demo", "--demo.period=1m"))
    history_query, log_search = list_code_blocks(INCIDENT_PAGE, "sh")
    history_query = replace_text(history_query, "http://localhost:10471", demo.url)
    wait_until(lambda: demo.get("/api/v1/findings?resolved=true&cause=nvml_init").json()["findings"], timeout=120)
    history = run_script(history_query, tmp_path, programs=["curl", "jq"])
    finding_id = re.search(r"\tresolved\t(\w+-nvml_init-\w+)\t", history)[1]
    (tmp_path / "gpustall.log").write_text(demo.read_log())
    messages = re.findall(rf'msg="(finding \w+)" id="{finding_id}"', run_script(log_search, tmp_path))
    assert messages == ["finding opened", "finding ended"]
