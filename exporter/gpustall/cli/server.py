"""Runs an exporter process: it listens, watches the sources, and stops on a signal."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import click

from gpustall import __version__
from gpustall.cli.settings import ConfigSettings
from gpustall.core.gc_tuning import schedule_full_collections
from gpustall.core.options import Settings
from gpustall.engine.runner import Monitor
from gpustall.web.server import Server

log = logging.getLogger(__name__)


def run_until_stopped(coroutine: Coroutine[Any, Any, None]) -> None:
    async def main() -> None:
        task = asyncio.create_task(coroutine)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        # Python exits with 120 if its final flush fails, which a full disk or a closed pipe must not cause.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


async def run_exporter(
    server: Server,
    monitor: Monitor,
    settings: Settings,
    sources: contextlib.AbstractAsyncContextManager[None],
    on_listening: Callable[[Sequence[str]], None] | None = None,
) -> None:
    names = ", ".join(collector.name for collector in monitor.collectors)
    if settings.get_group(ConfigSettings).check:
        click.echo(f"The settings are valid. Collectors: {names}.")
        return
    with schedule_full_collections(lambda: monitor.is_ready):
        async with server.listen() as urls, sources:
            log.info("gpustall %s listens on %s with the collectors %s", __version__, ", ".join(urls), names)
            if on_listening:
                on_listening(urls)
            await monitor.run_diagnosis_loop()
