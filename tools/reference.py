"""Generates the reference of metrics, causes, settings and permissions from their declarations."""

from collections.abc import Iterable, Iterator, Sequence

from gpustall.cli.settings import list_commands
from gpustall.collectors.base import ProblemCollector
from gpustall.collectors.registry import load_collector_types
from gpustall.core.metrics import Metric
from gpustall.core.options import BOOLEAN, Option
from gpustall.engine import health
from tools.markdown import GeneratedPages, format_code, format_section


def _format_metric_table(title: str, metrics: Iterable[Metric]) -> str:
    rows = [
        (format_code(metric.name), metric.type, ", ".join(map(format_code, metric.labels)), metric.help)
        for metric in metrics
    ]
    return format_section(title, ("Name", "Type", "Labels", "Meaning"), rows)


def _format_metrics() -> str:
    tables = (_format_metric_table(collector.name, collector.metrics) for collector in load_collector_types())
    return _format_metric_table("Every command", health.METRICS) + "".join(tables)


def _format_causes() -> str:
    return "".join(
        format_section(
            collector.name,
            ("Cause", "Meaning", "Remedy"),
            [(format_code(cause.name), cause.meaning, cause.remedy) for cause in collector.causes],
        )
        for collector in load_collector_types()
    )


def _format_permissions() -> str:
    def format_resource(resource: str, group: str) -> str:
        return format_code(f"{resource}.{group}" if group not in ("", "*") else resource)

    def iter_rows(collector: type[ProblemCollector]) -> Iterator[Sequence[str]]:
        if collector.kinds:
            yield (
                "`list`, `watch`",
                ", ".join(sorted({format_resource(kind.plural, kind.group) for kind in collector.kinds})),
            )
        for permission in collector.permissions:
            yield ", ".join(map(format_code, permission.verbs)), format_resource(permission.resource, permission.group)

    return "".join(
        format_section(collector.name, ("Verbs", "Resources"), iter_rows(collector))
        for collector in load_collector_types()
        if collector.kinds or collector.permissions
    )


def _build_setting_row(option: Option) -> Sequence[str]:
    value = option.value_type
    flag = f"--[no-]{option.name}" if value is BOOLEAN else f"--{option.name} {value.metavar}"
    flags = ", ".join(map(format_code, [f"-{option.short}", flag] if option.short else [flag]))
    return flags, format_code(option.default), option.help + (" Repeatable." if option.repeated else "")


def _format_settings() -> str:
    commands = list_commands()
    options_by_commands: dict[tuple[str, ...], list[Option]] = {}
    for option in dict.fromkeys(option for command in commands for option in command.options):
        options_by_commands.setdefault(
            tuple(command.name for command in commands if option in command.options), []
        ).append(option)
    return "".join(
        format_section(", ".join(command_names), ("Flag", "Default", "Meaning"), map(_build_setting_row, options))
        for command_names, options in sorted(options_by_commands.items(), key=lambda entry: -len(entry[0]))
    )


PAGES = GeneratedPages(
    "tools.reference",
    {
        "docs/metrics.md": _format_metrics,
        "docs/causes.md": _format_causes,
        "docs/settings.md": _format_settings,
        "docs/permissions.md": _format_permissions,
    },
)

if __name__ == "__main__":
    PAGES.write()
