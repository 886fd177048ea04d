"""Builds commands from groups of settings. Flags override environment variables, which override the config file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
lazy from click.shell_completion import CompletionItem

from gpustall.core.logging import LogSettings, configure_logging
from gpustall.core.metrics import MetricsSettings
from gpustall.core.options import (
    BOOLEAN,
    NAMESPACE,
    PATH,
    URL,
    Option,
    RawValue,
    Settings,
    SettingsError,
    declare_option,
    get_options,
)
lazy from gpustall.cli.config_file import read_config_file
lazy from gpustall.cli.main import COMMANDS, main


@dataclass(frozen=True)
class ConfigSettings:
    file: Path | None = declare_option(
        "config.file", PATH, "A YAML configuration file. Its keys are the names of these flags."
    )
    check: bool = declare_option("config.check", BOOLEAN, "Check the settings and exit.", default="false")


COMMON_GROUPS = (ConfigSettings, LogSettings, MetricsSettings)
_MACHINE_SPECIFIC_OPTIONS = ("kubeconfig", "kube.context")
# kubectl's names for the same flags.
_ALIASES = {"kube.context": ["--context"]}
_COMMON_SECTION = "Common options"
# --help lists these, and a command's own flags, which have no dot in their names.
_COMMON_FLAGS = frozenset(
    {
        *("kube.context", "kube.namespace", "slurm.url", "slurm.rest-url", "prometheus.url", "node.name"),
        *("web.listen-address", "web.config.file", "demo.period", "config.file", "log.level"),
    }
)
# Set in `Context.meta` by --help-all.
_SHOWS_ALL_OPTIONS = "gpustall.shows_all_options"
_SECTIONS = {
    "collector": "Collectors",
    "kube": "Kubernetes",
    "web": "Web server",
    "server": "The exporter that --server names",
    "keda": "KEDA",
    "nvml": "NVML",
    **dict.fromkeys(("config", "log", "metrics"), "Configuration, logging and limits"),
}


class _InvalidSettingsError(click.ClickException):
    exit_code = 2


class _BooleanFlag(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return f"--[no-]{self.opts[0].removeprefix('--')}", self.help or ""


class SettingsCommand(click.Command):
    """Calls `run(settings, **arguments)`, and shows a SettingsError as a plain message."""

    def __init__(
        self, name: str, run: Callable[..., None], groups: Iterable[type], arguments: Sequence[click.Parameter] = ()
    ) -> None:
        self.groups = list(dict.fromkeys([*groups, *COMMON_GROUPS]))
        self.options = _list_options(self.groups)
        self._run = run
        super().__init__(
            name,
            params=[*arguments, *map(_build_flag, self.options), _build_help_all_flag()],
            help=run.__doc__,
            epilog="A setting is also a variable (--log.level is GPUSTALL_LOG_LEVEL), and a key in --config.file.",
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = {declared.environment_variable.lower(): declared.name for declared in self.options}
        sections: dict[str, list[tuple[str, str]]] = {_COMMON_SECTION: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(_get_help_section(names.get(parameter.name or "", "")), []).append(row)
        for title, rows in list(sections.items())[: None if ctx.meta.get(_SHOWS_ALL_OPTIONS) else 1]:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)

    def invoke(self, ctx: click.Context) -> None:
        arguments = dict(ctx.params)
        flags = {declared.name: arguments.pop(declared.environment_variable.lower()) for declared in self.options}
        try:
            settings = resolve_settings(self.groups, flags, os.environ)
            configure_logging(settings.get_group(LogSettings))
            self._run(settings, **arguments)
        except SettingsError as error:
            raise _InvalidSettingsError(str(error)) from None


def _build_help_all_flag() -> click.Option:
    def print_help(ctx: click.Context, _: click.Parameter, is_set: bool) -> None:
        if is_set and not ctx.resilient_parsing:
            ctx.meta[_SHOWS_ALL_OPTIONS] = True
            click.echo(ctx.get_help())
            ctx.exit()

    text = "Show all the options and exit."
    return click.Option(["--help-all"], is_flag=True, is_eager=True, expose_value=False, callback=print_help, help=text)


def complete_path(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type="file")]


def _get_help_section(name: str) -> str:
    prefix, dot, _ = name.partition(".")
    return _COMMON_SECTION if not dot or name in _COMMON_FLAGS else _SECTIONS.get(prefix, prefix.capitalize())


def _build_flag(declared: Option) -> click.Option:
    key = declared.environment_variable.lower()
    text = declared.help + (" Repeatable." if declared.repeated else "")
    if declared.default and declared.default != "false":
        text += f" [default: {declared.default}]"
    if declared.value_type is BOOLEAN:
        return _BooleanFlag([f"--{declared.name}/--no-{declared.name}", key], default=None, help=text)
    metavar = declared.value_type.metavar
    short = [f"-{declared.short}"] if declared.short else []
    names = [*short, f"--{declared.name}", *_ALIASES.get(declared.name, ())]
    choices = metavar.split("|") if "|" in metavar else []

    def complete_choice(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    is_path = declared.value_type is PATH or declared.name == "kubeconfig"
    complete = complete_path if is_path else complete_choice
    return click.Option([*names, key], multiple=True, metavar=metavar, help=text, shell_complete=complete)


def resolve_settings(groups: Sequence[type], flags: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    explicit_values: dict[str, RawValue] = {}
    for declared in _list_options(groups):
        flag = flags.get(declared.name)
        if flag not in (None, ()):
            # If a single-valued flag is repeated, the last value applies.
            texts = [str(flag)] if isinstance(flag, bool) else list(flag if declared.repeated else flag[-1:])
            explicit_values[declared.name] = RawValue(f"--{declared.name}", texts)
        elif environment.get(declared.environment_variable):
            explicit_values[declared.name] = RawValue(
                declared.environment_variable, [environment[declared.environment_variable].strip()]
            )
    if config_file := _build_group(ConfigSettings, explicit_values).file:
        explicit_values = _read_file(config_file, groups) | explicit_values
    return Settings(*(_build_group(group, explicit_values) for group in groups), explicit_values=explicit_values)


def get_portable_values(settings: Settings, groups: Sequence[type]) -> dict[str, list[str]]:
    """Returns the values that the user set for `groups`, without paths and other machine-specific values."""
    names = (
        declared.name
        for declared in _list_options(groups)
        if declared.value_type is not PATH and declared.name not in _MACHINE_SPECIFIC_OPTIONS
    )
    return {name: settings.explicit_values[name].texts for name in names if name in settings.explicit_values}


def drop_sources(settings: Settings, groups: Sequence[type]) -> Settings:
    """Returns `settings` without the paths, URLs and namespaces in `groups`."""
    source_options = {
        declared.name for declared in _list_options(groups) if declared.value_type in (PATH, URL, NAMESPACE)
    }
    explicit_values = {name: value for name, value in settings.explicit_values.items() if name not in source_options}
    return settings.with_groups(
        *(_build_group(group, explicit_values) for group in groups), explicit_values=explicit_values
    )


def apply_fallbacks(
    settings: Settings, groups: Sequence[type], fallbacks: Mapping[str, list[str]], origin: str
) -> Settings:
    """Returns `settings` with `fallbacks` for the options that the user did not set. Errors name `origin`."""
    explicit_values = {name: RawValue(f"{origin}: {name}", texts) for name, texts in fallbacks.items()} | dict(
        settings.explicit_values
    )
    return settings.with_groups(
        *(_build_group(group, explicit_values) for group in groups), explicit_values=explicit_values
    )


def _list_options(groups: Iterable[type]) -> list[Option]:
    return [declared for group in groups for declared in get_options(group).values()]


def _build_group(group: type, explicit_values: Mapping[str, RawValue]) -> Any:
    values = {}
    for field, declared in get_options(group).items():
        if declared.name not in explicit_values:
            continue
        origin, texts = explicit_values[declared.name]
        if len(texts) != 1 and not declared.repeated:
            raise SettingsError(f"{origin} takes one value")
        try:
            values[field] = declared.parse(part for text in texts for part in declared.split(text))
        except ValueError as error:
            raise SettingsError(f"{origin}: {error}") from None
    return group(**values)


def _read_file(path: Path, groups: Sequence[type]) -> dict[str, RawValue]:
    try:
        return read_config_file(path, {declared.name for declared in _list_options(groups)})
    except SettingsError:
        # The file may contain other commands' keys. Those commands are imported only in that case.
        return read_config_file(path, {declared.name for command in list_commands() for declared in command.options})


def list_commands() -> list[SettingsCommand]:
    commands = (main.get_command(click.Context(main), name) for name in COMMANDS)
    return [command for command in commands if isinstance(command, SettingsCommand)]
