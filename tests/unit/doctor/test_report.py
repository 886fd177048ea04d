import json
import shlex
import shutil

import pytest
from rich.text import Text

from tests.support.doctor import get_findings, list_causes, run_doctor
from tests.support.hostile import HOSTILE_TEXT, make_hostile_pods
from tests.support.recordings import FIXTURES

INCIDENTS = [
    "activity/gpu_idle",
    "activity/hang_suspected",
    "admission/nvml_init",
    "capacity/gpus_unallocatable",
    "capacity/node_unhealthy",
    "creation/quota_too_small",
    "failure/gpu_out_of_memory",
    "failure/out_of_memory",
    "keda/null_reads_as_zero",
    "keda/query_empty",
    "keda/stale_discovery",
    "kueue/blocked_by_queue_head",
    "kueue/queue_quota_too_small",
    "nvml/nvml_init",
    "provisioning/node_launch_failing",
    "scale_in/uniform_cost",
    "scheduling/insufficient_gpu",
    "scheduling/node_selector",
    "scheduling/node_selector",
    "slurm_queue/drained_by_admin",
    "slurm_queue/gpus_missing",
    "slurm_queue/held",
    "slurm_queue/nodes_unavailable",
    "slurm_queue/partition_too_small",
    "startup/gpu_runtime_failed",
    "volcano/gang_stuck",
    "volcano/partial_gang",
]


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("look") / "saved"
    return directory, get_findings("--demo", "--save", directory)


def test_the_demo_shows_its_incidents_worst_first(saved_run):
    _, demo_findings = saved_run
    assert list_causes(demo_findings) == INCIDENTS
    assert [finding["cause"] for finding in demo_findings if finding["severity"] == "critical"] == [
        "nvml_init",
        "query_empty",
    ]
    assert demo_findings[0]["cause"] == "nvml_init"


def test_a_gang_is_shown_under_its_root_cause(saved_run):
    directory, demo_findings = saved_run
    by_id = {finding["id"]: finding["cause"] for finding in demo_findings}
    links = {finding["cause"]: by_id[finding["caused_by"]] for finding in demo_findings if finding["caused_by"]}
    assert (
        links.items()
        >= {"partial_gang": "nvml_init", "nvml_init": "nvml_init", "gang_stuck": "insufficient_gpu"}.items()
    )
    text = run_doctor(directory).output
    assert (
        text.index("CRITICAL nvml_init")
        < text.index("Which leads to WARNING partial_gang")
        < text.index("CRITICAL query_empty")
    )


def test_a_saved_run_gives_the_same_findings_without_the_workloads_text(saved_run):
    directory, demo_findings = saved_run
    expected = [
        finding | {"evidence": [line for line in finding["evidence"] if "torch.OutOfMemoryError" not in line]}
        for finding in demo_findings
    ]
    assert get_findings(directory) == expected != demo_findings


def test_a_run_saved_in_format_1_still_opens():
    result = run_doctor("-o", "json", FIXTURES / "saved-look-1")
    # What the demo had when this was saved. Later incidents do not belong here.
    expected = [
        "admission/nvml_init",
        "keda/null_reads_as_zero",
        "keda/query_empty",
        "keda/stale_discovery",
        "scale_in/uniform_cost",
        "scheduling/insufficient_gpu",
        "scheduling/node_selector",
        "slurm/nodes_drained",
        "volcano/gang_stuck",
        "volcano/partial_gang",
    ]
    assert (list_causes(json.loads(result.stdout)["findings"]), result.stderr) == (expected, "")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-n", "render"], ["scale_in/uniform_cost"]),
        (["-n", "vision"], ["admission/nvml_init", "volcano/partial_gang"]),
        (["--node", "gpu-03"], ["admission/nvml_init", "nvml/nvml_init", "volcano/partial_gang"]),
        (["--workload", "deployment/reranker"], ["scheduling/node_selector"]),
        (["--workload", "basalt"], ["keda/stale_discovery"]),
        (["-n", "search", "--workload", "chat"], []),
    ],
)
def test_narrowing_keeps_what_matches_and_its_causes(saved_run, flags, expected):
    assert list_causes(get_findings(saved_run[0], *flags)) == expected


@pytest.mark.parametrize(
    ("flags", "suggestion"),
    [
        (["-n", "serch"], "Did you mean search"),
        (["-n", "zzz"], "Known names: "),
        (["--node", "gpu03"], "Did you mean gpu-03"),
        (["--workload", "deployment/rerankr"], "Did you mean reranker?"),
        (["-n", "slurm", "--workload", "reranker"], "There is one in: search."),
        (["--cause", "nvml-init"], "Did you mean nvml_init"),
    ],
)
def test_a_mistyped_filter_is_an_error_with_suggestions(saved_run, flags, suggestion):
    result = run_doctor(saved_run[0], *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert suggestion in result.stderr


def test_a_namespace_is_refused_for_files_that_have_no_kubernetes_objects():
    result = run_doctor(FIXTURES / "saved-look-1" / "slurm-nodes.prom.gz", "-n", "search")
    assert (result.exit_code, "no pods or workloads in namespace search" in result.stderr) == (2, True)


@pytest.mark.parametrize("flags", [["-n", "keda"], ["--node", "gpu-01"], ["--cause", "no_nodes"]])
def test_a_filter_that_names_something_healthy_finds_nothing(saved_run, flags):
    result = run_doctor(saved_run[0], *flags)
    assert (result.exit_code, result.stdout.startswith("Nothing found")) == (0, True)
    assert "Not checked" not in result.stdout


@pytest.mark.parametrize(
    ("cause", "fail_on", "exit_code"),
    [
        ("held", "info", 1),
        ("held", "warning", 0),
        ("node_selector", "warning", 1),
        ("node_selector", "critical", 0),
        ("nvml_init", "warning", 1),
    ],
)
def test_fail_on_sets_the_lowest_severity_that_fails(saved_run, cause, fail_on, exit_code):
    result = run_doctor(saved_run[0], "--cause", cause, "--fail-on", fail_on)
    assert (result.exit_code, cause in result.stdout) == (exit_code, True)


def test_fail_on_does_not_hide_a_file_that_could_not_be_read(saved_run, tmp_path):
    assert run_doctor(saved_run[0], tmp_path / "gone.json", "--cause=held", "--fail-on=critical").exit_code == 2


def test_the_summary_line_and_the_root_causes_come_first(saved_run):
    directory, demo_findings = saved_run
    head, table, *_ = run_doctor(directory).stdout.split("\n\n")
    assert head.startswith(f"{len(demo_findings)} findings (")
    assert f" {sum(finding['gpus'] for finding in demo_findings):g} GPUs are lost." in head
    assert table.splitlines()[1].split() == ["critical", "16", "-", "nvml_init", "node", "gpu-03"]
    assert "partial_gang" not in table


def test_on_a_terminal_only_commands_are_wider_than_the_screen(saved_run):
    directory, demo_findings = saved_run
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}
    lines = Text.from_ansi(run_doctor(directory, environment=terminal).stdout).plain.splitlines()
    commands = {step["command"] for finding in demo_findings for step in finding["steps"]}
    assert [line for line in lines if len(line) > 80 and line.strip() not in commands] == []


def test_help_puts_the_common_flags_first():
    common, *others = run_doctor("--help-all").stdout.partition("Common options:\n")[2].split("\n\n")
    assert all(flag in common for flag in ("--namespace", "--fail-on", "--kubeconfig", "--context", "--slurm.url"))
    assert "--keda." not in common and any(section.startswith("KEDA:") for section in others)


def test_at_is_also_when_slurm_was_last_read():
    metrics = run_doctor(
        FIXTURES / "saved-look-1" / "slurm-nodes.prom.gz", "--at=2030-01-01T00:00:00Z", "-o", "metrics"
    ).stdout
    times = {float(line.split()[-1]) for line in metrics.splitlines() if line.startswith("gpustall_collector_last_s")}
    assert times == {1893456000}


def test_a_saved_run_that_lacks_a_file_reports_it_and_infers_nothing_from_it(saved_run, tmp_path):
    shutil.copytree(saved_run[0], tmp_path / "copy")
    (tmp_path / "copy" / "nodes.json").unlink()
    result = run_doctor("-o", "json", tmp_path / "copy")
    assert "nodes.json: the manifest lists this file, and it is missing" in result.stderr
    assert "scheduling/no_nodes" not in list_causes(json.loads(result.stdout)["findings"])


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "gpustall-save.json").write_text('{"gpustall_save_format": 2}')
    assert "needs a newer gpustall" in run_doctor(tmp_path).output


def test_saving_never_overwrites(saved_run):
    result = run_doctor("--demo", "--save", saved_run[0])
    assert (result.exit_code, "new or empty directory" in result.output) == (2, True)


def test_without_a_source_the_exit_code_is_2():
    result = run_doctor()
    assert (result.exit_code, "--kubeconfig" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("environment", "coloured"),
    [({}, False), ({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False)],
)
def test_colour_is_only_for_a_terminal_without_no_color(saved_run, environment, coloured):
    output = run_doctor(saved_run[0], environment={"TERM": "xterm", **environment}).stdout
    assert ("\x1b[36m" in output) == coloured


def test_text_from_the_cluster_is_inert_in_the_terminal_and_in_commands():
    text = json.dumps(make_hostile_pods())
    output = run_doctor("-", stdin=text).output
    assert "[bold red]" in output and r"\x1b[2J" in output
    assert not any(character in output for character in "\x1b\x07\u202e")

    commands = [
        step["command"] for finding in get_findings("-", stdin=text) for step in finding["steps"] if step["command"]
    ]
    assert any(HOSTILE_TEXT[:12] in command for command in commands)
    for command in commands:
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        assert not {";", "(", "touch", "&&"} & set(words), command
