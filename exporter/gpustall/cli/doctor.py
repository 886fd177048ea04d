"""`gpustall doctor`."""

import asyncio
import copy
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gpustall.cli.cluster import CLUSTER_GROUPS, COLLECTOR_TYPES, CollectorFlags
from gpustall.cli.progress import ProgressCallback, show_progress
from gpustall.cli.settings import ConfigSettings, SettingsCommand, complete_path
from gpustall.cli.single_run import (
    InputSettings,
    LiveCluster,
    diagnose_files,
    open_cluster,
)
from gpustall.core.options import (
    BOOLEAN,
    NAMESPACE,
    PATH,
    TEXT,
    Settings,
    SettingsError,
    build_choice_type,
    declare_option,
)
from gpustall.core.sources import SourceError
from gpustall.doctor.filters import check_cause, check_object_filters
from gpustall.doctor.printer import format_failure_lines
from gpustall.doctor.result import DoctorResult
from gpustall.doctor.terminal import TerminalReport
from gpustall.domain.findings import Severity
from gpustall.domain.pods import PODS
from gpustall.engine.filters import FindingFilter
from gpustall.kube.client import ApiError, build_api_path

EXIT_NO_FINDINGS, EXIT_FINDINGS, EXIT_SOURCE_ERROR = 0, 1, 2


@dataclasses.dataclass(frozen=True)
class DoctorSettings:
    namespace: str | None = declare_option(
        "namespace", NAMESPACE, "Show only the findings in this namespace.", short="n"
    )
    workload: str | None = declare_option("workload", TEXT, "Show only the findings for this workload.")
    node: str | None = declare_option("node", TEXT, "Show only the findings for this node.")
    cause: str | None = declare_option("cause", TEXT, "Show only the findings with this cause, and list all of them.")
    output: str = declare_option(
        "output", build_choice_type("text", "json", "metrics"), "The output format.", default="text", short="o"
    )
    brief: bool = declare_option("brief", BOOLEAN, "Print only the summary and the table of causes.", default="false")
    fail_on: str = declare_option(
        "fail-on",
        build_choice_type(*Severity),
        "Exit with 1 only for a finding of this severity or a higher one.",
        default="info",
    )
    save: Path | None = declare_option("save", PATH, "Write what was read to a new directory, for `doctor DIRECTORY`.")

    @property
    def finding_filter(self) -> FindingFilter:
        return FindingFilter(
            namespace=self.namespace or "", workload=self.workload or "", node=self.node or "", cause=self.cause or ""
        )


def run_doctor(settings: Settings, paths: Sequence[str]) -> None:
    """List everything that is stalled, with its root cause and fix.

    It reads the cluster of your kubeconfig, or PATHS: files, directories or - for standard input. They can hold
    Kubernetes objects as JSON or YAML, Volcano logs, and Slurm's metrics or JSON.

    The exit code is 0 with no findings, 1 with findings, and 2 if a source could not be read.
    """
    doctor_settings = settings.get_group(DoctorSettings)
    settings.get_group(InputSettings).check_paths(paths)
    _check_settings(doctor_settings, paths)
    if settings.get_group(ConfigSettings).check:
        click.echo("The settings are valid.")
        return
    with show_progress(settings) as progress:
        if paths:
            result, namespace_exists = diagnose_files(settings, paths, progress), None
        else:
            result, namespace_exists = asyncio.run(_diagnose_cluster(settings, progress))
    if doctor_settings.finding_filter and not result.has_read_nothing:
        try:
            check_object_filters(doctor_settings.finding_filter, result, namespace_exists=namespace_exists)
        except SettingsError:
            # A file that could not be read may be the reason.
            _print_failures(result)
            raise
    sys.exit(_print_report(result, settings))


def _check_settings(doctor_settings: DoctorSettings, paths: Sequence[str]) -> None:
    if paths and doctor_settings.save:
        raise SettingsError("--save cannot be used with files")
    if doctor_settings.finding_filter and doctor_settings.output == "metrics":
        raise SettingsError("--output metrics cannot be filtered; use --output json, or --kube.namespace")
    if doctor_settings.brief and doctor_settings.output != "text":
        raise SettingsError(f"--brief shortens only --output text, not {doctor_settings.output}")
    if doctor_settings.cause:
        check_cause(doctor_settings.cause)


async def _diagnose_cluster(settings: Settings, progress: ProgressCallback) -> tuple[DoctorResult, bool | None]:
    """Returns the result, and whether --namespace exists, or None if that is unknown."""
    doctor_settings = settings.get_group(DoctorSettings)
    async with open_cluster(settings) as cluster:
        if doctor_settings.namespace and await cluster.forbids_listing_all_pods():
            result = await cluster.limit_to_namespace(doctor_settings.namespace).diagnose(
                progress, output_directory=doctor_settings.save
            )
            # A permission for one namespace comes from a RoleBinding in it.
            return result, result.inventory.has_listed(PODS, doctor_settings.namespace) or None
        result = await cluster.diagnose(progress, output_directory=doctor_settings.save)
        return result, await _has_namespace(cluster, doctor_settings.namespace) if doctor_settings.namespace else None


async def _has_namespace(cluster: LiveCluster, name: str) -> bool | None:
    if cluster.credentials is None:
        return None
    async with cluster.create_client() as client:
        try:
            await client.get(build_api_path("v1", "namespaces", name))
        except SourceError as error:
            return False if isinstance(error, ApiError) and error.code == 404 else None
    return True


def _print_report(result: DoctorResult, settings: Settings) -> int:
    doctor_settings = settings.get_group(DoctorSettings)
    findings = doctor_settings.finding_filter.filter_findings(
        result.diagnosis.findings, result.diagnosis.account.losses
    )
    if result.has_failed_source:
        findings = list(map(result.forbidden_commands.rewrite_finding, findings))
    if doctor_settings.output == "text":
        TerminalReport(result, doctor_settings.finding_filter, is_brief=doctor_settings.brief).print(findings)
    else:
        filtered_diagnosis = copy.replace(result.diagnosis, findings=findings)
        is_json = doctor_settings.output == "json"
        with show_progress(settings) as progress:
            progress("Formatting the report")
            output = (
                json.dumps(filtered_diagnosis.document, indent=2) if is_json else filtered_diagnosis.render_exposition()
            )
        click.echo(output, nl=is_json)
        _print_failures(result)
    if any(finding.severity.get_rank() <= Severity(doctor_settings.fail_on).get_rank() for finding in findings):
        return EXIT_FINDINGS
    explicit_collectors = [
        collector_type.name
        for collector_type in COLLECTOR_TYPES
        if getattr(settings.get_group(CollectorFlags), collector_type.name)
    ]
    return EXIT_SOURCE_ERROR if result.lacks_required_source(explicit_collectors) else EXIT_NO_FINDINGS


def _print_failures(result: DoctorResult) -> None:
    for line in format_failure_lines([source for source in result.diagnosis.sources if source.is_failing]):
        click.echo(line, err=True)


command = SettingsCommand(
    "doctor",
    run_doctor,
    [DoctorSettings, InputSettings, *CLUSTER_GROUPS],
    [click.Argument(["paths"], nargs=-1, shell_complete=complete_path)],
)
