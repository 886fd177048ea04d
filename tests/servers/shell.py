"""Runs the manual's shell commands."""

import sys
from pathlib import Path

import gpustall
from tests.programs.catalog import require_program
from tests.servers.server import make_clean_environment, run_command


def run_script(script, directory, *, programs=(), check=True, **variables):
    """Runs `script` in `directory` with `gpustall` and `programs` on PATH, and returns its standard output.

    With `check`, the first command that fails ends the script and fails the test.
    """
    environment = make_clean_environment(directory) | {name: str(value) for name, value in variables.items()}
    program_directories = [Path(path).parent for path in (sys.executable, *map(require_program, programs))]
    environment["PATH"] = ":".join([*map(str, program_directories), environment["PATH"]])
    # The environment's editable install can belong to another checkout.
    environment["PYTHONPATH"] = str(Path(gpustall.__file__).parents[1])
    options = ("-euo", "pipefail") if check else ("-u",)
    command = ["bash", *options, "-c", f'cd "$0"; {script}', directory]
    return run_command(command, environment=environment, check=check).stdout
