"""Help, shell completion, progress and start-up cost, with the program in a process of its own where that matters."""

import contextlib
import json
import os
import pty
import re
import select
import shlex
import subprocess
import sys

import pytest

from gpustall.cli.main import COMMANDS
from gpustall.cli.settings import list_commands
from tests.support.doctor import run_cli, run_doctor
from tests.support.recordings import FIXTURES
from tests.unit.why.builders import make_cluster

PROGRAM = "from gpustall.cli.main import main; main(prog_name='gpustall')"
CLUSTER_JSON = json.dumps({"kind": "List", "items": make_cluster()})
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("GPUSTALL_")} | {
    "KUBECONFIG": "/nonexistent",
    "TERM": "xterm",
}


def run_program(*arguments, code=PROGRAM, stdin="", **variables):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, input=stdin, text=True, capture_output=True, env=ENVIRONMENT | variables)


def list_loaded_modules(*arguments, **options):
    code = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {PROGRAM}"
    return set(run_program(*arguments, code=code, **options).stderr.split())


@pytest.mark.parametrize("command", list_commands(), ids=lambda command: command.name)
def test_help_is_short_and_help_all_has_every_flag(command):
    short_help, full_help = (run_cli(command.name, flag).stdout for flag in ("--help", "--help-all"))
    assert len(short_help.splitlines()) <= 60 and "--help-all" in short_help
    assert [option.name for option in command.options if not re.search(rf"[-\]]{option.name}\b", full_help)] == []
    assert command.help.startswith(COMMANDS[command.name])


@pytest.mark.parametrize(("arguments", "variables"), [(["--help"], {}), ([], {"_GPUSTALL_COMPLETE": "bash_complete"})])
def test_listing_the_commands_imports_none_of_them(arguments, variables):
    modules = list_loaded_modules(*arguments, COMP_WORDS="gpustall ", COMP_CWORD="1", **variables)
    assert {name for name in modules if name.startswith("gpustall.cli.")} == {"gpustall.cli.main"}


def test_why_on_a_file_loads_no_network_or_terminal_library():
    modules = list_loaded_modules("why", "pod/dns", "-", stdin=CLUSTER_JSON)
    assert "gpustall.why.terminal" in modules
    assert not modules & {"aiohttp", "asyncio", "rich", "yaml", "prometheus_client", "kubernetes_asyncio"}


@pytest.mark.parametrize("output", ["text", "json", "metrics"])
def test_deferred_imports_do_not_change_the_output(output):
    arguments = FIXTURES / "saved-demo-0.1.0", f"--output={output}"
    process, expected = run_program("doctor", *arguments), run_doctor(*arguments)
    assert (process.returncode, process.stderr) == (expected.exit_code, expected.stderr)
    assert sorted(process.stdout.splitlines()) == sorted(expected.stdout.splitlines())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gpustall d", ["doctor", "demo"]),
        ("gpustall doctor --bri", ["--brief"]),
        ("gpustall why --slurm.rest-u", ["--slurm.rest-url"]),
        ("gpustall why job/train -o j", ["json"]),
        ("gpustall why --log x", ["compopt -o default"]),
    ],
)
def test_bash_completes(line, expected, tmp_path):
    program = tmp_path / "gpustall"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", PROGRAM])} "$@"\n')
    program.chmod(0o755)
    # The builtin compopt works only while readline completes.
    script = f"""
        eval "$(_GPUSTALL_COMPLETE=bash_source gpustall)"
        compopt() {{ echo compopt "$@"; }}
        COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
        $(complete -p gpustall | sed -E 's/.* -F ([^ ]+) .*/\\1/') gpustall
        for word in "${{COMPREPLY[@]}}"; do echo "$word"; done
    """
    environment = ENVIRONMENT | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-ec", script], text=True, env=environment).splitlines() == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_completion_script(shell):
    assert f"_GPUSTALL_COMPLETE={shell}_complete" in run_program(_GPUSTALL_COMPLETE=f"{shell}_source").stdout


@pytest.mark.parametrize("arguments", [("doctor", "-"), ("why", "pod/dns", "-"), ("why", "--log", "-")], ids=" ".join)
def test_a_blocked_run_shows_progress_on_a_terminal(arguments):
    reader, writer = pty.openpty()
    command = [sys.executable, "-c", PROGRAM, *arguments, "--output=json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": writer}
    with subprocess.Popen(command, env=ENVIRONMENT, **pipes) as process, os.fdopen(reader, "rb", 0) as terminal:
        os.close(writer)
        screen = b""
        # The program is blocked on its standard input meanwhile.
        while not re.search(rb"Reading[^\r]*0:00:0[1-9]", screen):
            assert select.select([terminal], [], [], 60)[0], screen
            screen += terminal.read(65536)
        process.stdin.write(CLUSTER_JSON.encode())
        process.stdin.close()
        with contextlib.suppress(OSError):
            while chunk := terminal.read(65536):
                screen += chunk
        assert json.load(process.stdout)["schema_version"]
    assert screen.endswith(b"\x1b[2K")


def test_there_is_no_progress_in_a_pipe_even_with_forced_colour():
    assert run_program("doctor", "-", stdin=CLUSTER_JSON, FORCE_COLOR="1").stderr == ""


def test_brief_prints_the_summary_and_a_row_for_every_root_cause():
    path = FIXTURES / "saved-demo-0.1.0"
    brief, full = run_doctor(path, "--brief"), run_doctor(path)
    findings = json.loads(run_doctor(path, "--output=json").stdout)["findings"]
    summary, table = brief.stdout.split("\n\n")
    assert full.stdout.startswith(summary) and brief.exit_code == full.exit_code == 1
    assert {row.split()[3] for row in table.splitlines()[1:]} == {
        finding["cause"] for finding in findings if not finding["caused_by"]
    }
    assert "--brief shortens only --output text" in run_doctor(path, "--brief", "--output=json").stderr


def test_brief_still_names_a_source_that_failed(tmp_path):
    (tmp_path / "broken.json").write_text('{"kind": "List", "items": [')
    assert "broken.json" in run_doctor("-", tmp_path / "broken.json", "--brief", stdin=CLUSTER_JSON).stdout
