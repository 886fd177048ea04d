"""`gpustall why`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gpustall.cli.cluster import CLUSTER_GROUPS, build_collectors, list_enabled_collectors
from gpustall.cli.progress import show_progress
from gpustall.cli.settings import ConfigSettings, SettingsCommand, complete_path
from gpustall.cli.single_run import (
    InputSettings,
)
from gpustall.cli.why_cluster import query_object
from gpustall.cli.why_server import ServerSettings, WhySettings, run_why_on_server
from gpustall.collectors.failure.collector import FailureCollector
from gpustall.core.options import Settings, SettingsError
from gpustall.core.text import escape_unprintable
from gpustall.doctor.inputs import STANDARD_INPUT
from gpustall.engine.runner import Monitor
from gpustall.why.log_files import read_log_files
from gpustall.why.logs import explain_log_files
from gpustall.why.query import parse_query
from gpustall.why.status import ObjectState
from gpustall.why.terminal import print_result

# Like NAME and PATHS it is an input, so it has no environment variable and no configuration key.
_LOG_OPTION = click.Option(
    ["--log", "log_paths"],
    multiple=True,
    metavar="FILE",
    shell_complete=complete_path,
    help="A job's log, a directory of logs, or - for standard input. With NAME, a file belongs to the pod in its name "
    "or in its `kubectl logs --prefix`. Repeatable.",
)


def run_why(settings: Settings, name: str | None, paths: Sequence[str], log_paths: Sequence[str]) -> None:
    """Explain why one pod, workload, node or Slurm job is not running.

    NAME is written as for kubectl, such as pod/train-0, job/train, deploy/web, pytorchjob/bert or node/gpu-07. It can
    also be slurm/1234, or a name without a kind. It reads the cluster of your kubeconfig, or PATHS as `doctor` does.

    With --log and no NAME, it needs no cluster: the files are the logs of one job's ranks, such as slurm-1234.out.

    The exit code is 0 if the object is running or done, 1 if it is waiting, stuck or failed, and 2 if it was not found
    or could not be read.
    """
    why_settings = settings.get_group(WhySettings)
    if name and Path(name).suffix and Path(name).is_file():
        if not log_paths:
            raise SettingsError(escape_unprintable(f"{name} is a file. Pass a log with --log, and objects after NAME"))
        # A shell expands `--log *.log` to one option and arguments.
        log_paths = [*log_paths, name, *paths]
        name, paths = None, ()
    settings.get_group(InputSettings).check_paths(paths)
    if name is None and not log_paths:
        raise click.UsageError("Missing argument 'NAME'. Pass it, or --log FILE.")
    if settings.get_group(ServerSettings).url:
        if name is not None and not (paths or log_paths or settings.get_group(InputSettings).demo):
            return run_why_on_server(settings, name)
        # These inputs override an exporter that the environment or the configuration file names.
        if settings.explicit_values["server"].origin == "--server":
            raise SettingsError("--server cannot be used with files, --log or --demo")
    query = None if name is None else parse_query(name, why_settings.namespace or "")
    if log_paths and FailureCollector not in list_enabled_collectors(settings):
        raise SettingsError("--log needs the collector failure, which is disabled")
    if STANDARD_INPUT in paths and STANDARD_INPUT in log_paths:
        raise SettingsError("standard input cannot be both a PATH and a --log")
    if settings.get_group(ConfigSettings).check:
        click.echo("The settings are valid.")
        return None
    with show_progress(settings) as progress:
        progress("Reading")
        logs = read_log_files(log_paths) if log_paths else []
        why_result = query_object(query, settings, paths, logs, progress) if query else None
        if why_result is None or (logs and why_result.status.state in (ObjectState.NOT_FOUND, ObjectState.UNKNOWN)):
            monitor = Monitor(*build_collectors([FailureCollector], settings, is_continuous=False), settings)
            why_result = explain_log_files(logs, monitor, query, why_result)
    if why_settings.output == "json":
        click.echo(json.dumps(why_result.as_json(), indent=2))
    else:
        print_result(why_result.as_json())
    sys.exit(why_result.exit_code)


command = SettingsCommand(
    "why",
    run_why,
    [WhySettings, ServerSettings, InputSettings, *CLUSTER_GROUPS],
    [
        click.Argument(["name"], required=False),
        click.Argument(["paths"], nargs=-1, shell_complete=complete_path),
        _LOG_OPTION,
    ],
)
