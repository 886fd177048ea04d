"""The commands of the page "Find why a job failed" print what it shows."""

import shlex
import shutil

from tests.support.doctor import run_doctor, run_why
from tests.support.failure_logs import FAILURE_LOGS
from tests.support.manual import list_code_blocks

PAGE = "docs/tasks/find-why-a-job-failed.md"


def test_the_commands_print_the_documented_output(tmp_path, monkeypatch):
    commands = [shlex.split(block) for block in list_code_blocks(PAGE, "sh")]
    expected_outputs = [*list_code_blocks(PAGE, "text"), "gpu_out_of_memory", "video/diffusion"]
    shutil.copy(FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun/trainer-1.log", tmp_path / "slurm-1234.out")
    monkeypatch.chdir(tmp_path)
    for (_, command, *arguments), expected in zip(commands, expected_outputs, strict=True):
        result = {"why": run_why, "doctor": run_doctor}[command](*arguments)
        output = " ".join(result.stdout.split())
        assert result.exit_code == 1
        assert [line for line in expected.splitlines() if line not in output] == []
