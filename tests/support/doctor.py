"""Runs `gpustall doctor` and `gpustall why` in this process, with none of the machine's settings."""

import json
import logging
import os

from click.testing import CliRunner

from gpustall.cli.main import main


def run_doctor(*arguments, **options):
    return run_cli("doctor", *arguments, **options)


def run_why(*arguments, **options):
    return run_cli("why", *arguments, **options)


def get_why_result(*arguments, **options):
    """Returns the JSON document that `why` prints, with an added key `exit_code`."""
    result = run_why("--output=json", *arguments, **options)
    assert result.stdout.startswith("{"), result.output
    return json.loads(result.stdout) | {"exit_code": result.exit_code}


def run_cli(*arguments, stdin=None, environment=None):
    inherited_names = [name for name in os.environ if name.startswith(("GPUSTALL_", "KUBE")) or "COLOR" in name]
    variables = dict.fromkeys(inherited_names) | {"KUBECONFIG": "/nonexistent"} | (environment or {})
    root_logger, gpustall_logger = logging.getLogger(), logging.getLogger("gpustall")
    handlers, level = list(root_logger.handlers), gpustall_logger.level
    try:
        return CliRunner().invoke(main, list(map(str, arguments)), stdin, variables, catch_exceptions=False)
    finally:
        root_logger.handlers = handlers
        gpustall_logger.setLevel(level)


def get_findings(*arguments, **options):
    result = run_doctor("--output=json", *arguments, **options)
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)["findings"]


def list_causes(findings):
    return sorted(f"{finding['collector']}/{finding['cause']}" for finding in findings)
