"""The `gpustall` command."""

import contextlib
import gc
import importlib
import os
import sys
from typing import Any

import click
lazy from click.shell_completion import CompletionItem

from gpustall import __version__
from gpustall.core.lazy_imports import defer_imports, import_package_lazily

# Listing the commands must not import them.
COMMANDS = frozendict(
    why="Explain why one pod, workload, node or Slurm job is not running.",
    doctor="List everything that is stalled, with its root cause and fix.",
    serve="Run the exporter and the status page for a cluster.",
    node="Check this node's GPU driver through NVML.",
    demo="Run the exporter on a simulated cluster with example incidents.",
)
# aiohttp's client costs 5 MB, partly for the system's CAs, and prometheus-client's HTTP server and client cost 0.7 MB.
_LAZY_PACKAGES_BY_COMMAND = {"node": ("aiohttp", "prometheus_client"), "serve": ("prometheus_client",)}
# These exit after one diagnosis, so imports are most of their cost on a small input.
_SINGLE_RUN_COMMANDS = frozenset({"why", "doctor"})
_DEFERRING_PACKAGES = frozenset({"gpustall", "aiohttp", "prometheus_client", "rich", *sys.stdlib_module_names})
# Python's default of 2,000 allocations spends a tenth of a short run on collections that free nothing.
_SINGLE_RUN_GC_THRESHOLD = 100_000


class _LazyGroup(click.Group):
    """Imports only the command that runs, which keeps the memory of `gpustall node` low."""

    def __call__(self, args: list[str] | None = None, **options: Any) -> Any:
        """Runs the program. Unlike `main`, it changes the interpreter's settings."""
        arguments = sys.argv[1:] if args is None else args
        if "_GPUSTALL_COMPLETE" not in os.environ and _SINGLE_RUN_COMMANDS.isdisjoint(arguments[:1]):
            return self.main(arguments, **options)
        gc.set_threshold(_SINGLE_RUN_GC_THRESHOLD)
        try:
            with defer_imports(lambda module_name: module_name.partition(".")[0] in _DEFERRING_PACKAGES):
                return self.main(arguments, **options)
        finally:
            # The collections at exit skip frozen objects.
            gc.freeze()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        for package_name in _LAZY_PACKAGES_BY_COMMAND.get(cmd_name, ()):
            import_package_lazily(package_name)
        command: click.Command = importlib.import_module(f"gpustall.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Selects the form of `why` that has only the flags of --server, if `args` need no others."""
        names_server = os.environ.get("GPUSTALL_SERVER") or any(arg.partition("=")[0] == "--server" for arg in args)
        if args[0] == "why" and names_server and not ctx.resilient_parsing and "--help-all" not in args:
            command = importlib.import_module("gpustall.cli.why_server").command
            with contextlib.suppress(click.UsageError):
                command.make_context("why", args[1:], help_option_names=[])
                return "why", command, args[1:]
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        commands = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return [*commands, *click.Command.shell_complete(self, ctx, incomplete)]


@click.group(
    "gpustall",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nFor shell completion in bash (or likewise zsh and fish):\n"
    '  eval "$(_GPUSTALL_COMPLETE=bash_source gpustall)"',
)
@click.version_option(__version__, prog_name="gpustall")
def main() -> None:
    """Find out why work is not running on a GPU cluster."""
