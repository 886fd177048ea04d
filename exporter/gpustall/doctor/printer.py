"""The output that the reports of `doctor` and `why` share. Cluster text is never interpreted as markup."""

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

import click

# `serve` uses only the functions that format.
lazy from rich.console import Console
lazy from rich.text import Text

from gpustall.core.clock import format_rfc3339
from gpustall.core.text import escape_unprintable, format_count, format_list
from gpustall.doctor.forbidden_commands import lacks_permission
from gpustall.doctor.result import NOT_IN_FILES, DoctorResult
from gpustall.engine.health import SourceStatus, group_by_source

# By severity.
STYLES = frozendict(critical="bold red", warning="bold yellow", info="bold blue")
_MAX_NAMES = 60
# An outage of the API server fails every kind for one reason.
_MAX_FAILED_NAMES = 6


# Text, alone or with its style.
type Span = str | tuple[str, str]


class Printer:
    """Wraps and colours lines on a terminal. In a pipe each stays one line, for grep, and rich is not loaded."""

    def __init__(self) -> None:
        may_be_terminal = (sys.stdout and sys.stdout.isatty()) or os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}
        console = Console(highlight=False) if may_be_terminal else None
        self._console = console if console and console.is_terminal else None

    def print_line(self, indent: int, *spans: Span, label: str = "") -> None:
        if self._console is None:
            self.print_unwrapped((" " * indent + label + "".join(map(_get_text, spans))).rstrip())
            return
        margin = indent + len(label)
        for index, line in enumerate(Text.assemble(*spans).wrap(self._console, max(20, self._console.width - margin))):
            line.rstrip()
            prefix = Text(" " * margin) if index else Text.assemble(" " * indent, (label, "dim"))
            self._console.print(prefix + line, soft_wrap=True)

    def print_unwrapped(self, *spans: Span) -> None:
        if self._console is None:
            click.echo("".join(map(_get_text, spans)))
        else:
            self._console.print(Text.assemble(*spans), soft_wrap=True)

    def print_row(self, *spans: Span) -> None:
        """Prints a row of a table, truncated to the terminal's width."""
        if self._console is None:
            self.print_unwrapped(*spans)
        else:
            self._console.print(Text.assemble(*spans), no_wrap=True, overflow="ellipsis")

    def print_command(self, indent: int, command: str) -> None:
        """Prints `command` without wrapping, so that it can be pasted."""
        self.print_unwrapped((" " * indent + command, "cyan"))

    def print_blank_line(self) -> None:
        self.print_unwrapped()

    def print_heading(self, title: str, *spans: Span) -> None:
        self.print_blank_line()
        self.print_line(0, (title, "bold"), *spans)

    def print_steps(self, indent: int, steps: Sequence[Mapping[str, str]], label: str = "") -> None:
        for index, step in enumerate(steps):
            self.print_line(indent, step["text"], label=" " * len(label) if index else label)
            if step["command"]:
                self.print_command(indent + len(label) + 2, step["command"])

    def print_unchecked_lines(self, failures: Sequence[str], absences: Sequence[str]) -> None:
        if failures or absences:
            self.print_heading("Not checked")
        for line in failures:
            if line.endswith(".json"):
                # It ends with a command for saving a file.
                self.print_unwrapped("  " + line)
            else:
                self.print_line(2, line)
        for line in absences:
            self.print_line(2, (line, "dim"))


def _get_text(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def format_origin(result: DoctorResult) -> str:
    verb = "Tried to read" if result.diagnosis.sources and result.has_read_nothing else "Read"
    return f"{verb} {result.subject}, as of {format_rfc3339(result.diagnosis.time)}. {result.time_note}".rstrip()


def format_gpu_count(gpus: float) -> str:
    """Formats `gpus` with up to two decimals, since MIG and time-slicing give fractions."""
    return f"{gpus:,.2f}".rstrip("0").rstrip(".")


def format_failure_lines(sources: Sequence[SourceStatus]) -> list[str]:
    """Returns one line for each failure reason, with all the `sources` that share it."""
    forbidden: dict[str, list[str]] = defaultdict(list)
    failed: dict[str, list[str]] = defaultdict(list)
    for source in _sort_core_sources_first(sources):
        if lacks_permission(source) and not source.is_collector_specific:
            resource, _, namespace = source.source.partition("/")
            forbidden[f"in namespace {namespace}" if namespace else "cluster-wide"].append(resource)
        elif source.is_failing:
            failed[source.detail or source.state].append(source.title)
        elif source.is_up and source.skipped:
            failed[f"{format_count(source.skipped, 'item')} skipped: {source.last_error}"].append(source.title)
    return [
        *(f"Missing RBAC permission to list {scope}: {_format_names(names)}." for scope, names in forbidden.items()),
        *(f"{_format_names(names, _MAX_FAILED_NAMES)}: {reason}" for reason, names in failed.items()),
    ]


def format_absence_lines(sources: Sequence[SourceStatus]) -> list[str]:
    not_in_files = []
    titles_by_reason: dict[str, list[str]] = defaultdict(list)
    idle = [source for source in _sort_core_sources_first(sources) if source.is_idle]
    read_groups = {_get_api_group(source) for source in sources if source.is_up}
    read_collectors = {source.collector for source in sources if source.is_up and source.is_collector_specific}
    for source in idle:
        # An API group or a collector of which nothing was read is named once, and not for each of its sources.
        if source.is_collector_specific:
            name = source.title if source.collector in read_collectors else source.collector
        else:
            name = source.source.partition("/")[0] if _get_api_group(source) in read_groups else _get_api_group(source)
        if source.detail == NOT_IN_FILES:
            not_in_files.append(name)
        else:
            titles_by_reason[source.detail or source.state].append(source.title)
    return [
        *([f"Not in the files: {_format_names(not_in_files)}."] if not_in_files else []),
        *(f"{_format_names(names)}: {reason.removesuffix('.')}." for reason, names in titles_by_reason.items()),
    ]


def is_core_source(source: SourceStatus) -> bool:
    """Returns whether nearly every Kubernetes diagnosis depends on `source`."""
    return not source.is_collector_specific and source.source.partition("/")[0] in (
        "kubernetes",
        "pods",
        "nodes",
        "events",
    )


def _sort_core_sources_first(sources: Sequence[SourceStatus]) -> list[SourceStatus]:
    distinct = (source for source, _ in group_by_source(sources))
    return sorted(
        distinct, key=lambda source: (not is_core_source(source), source.is_collector_specific, "." in source.source)
    )


def _get_api_group(source: SourceStatus) -> str:
    """Returns the API group of the resource that `source` reads, or the resource's name if it is built in."""
    resource = source.source.partition("/")[0]
    return resource.partition(".")[2] or resource


def _format_names(names: Sequence[str], limit: int = _MAX_NAMES) -> str:
    return escape_unprintable(format_list(dict.fromkeys(names), limit))
