"""Shows what a single run is doing, on standard error and only if that is a terminal."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
lazy from rich.table import Column

from gpustall.core.logging import LogSettings
from gpustall.core.options import Settings
from gpustall.core.text import escape_unprintable

type ProgressCallback = Callable[[str], None]


@contextlib.contextmanager
def show_progress(settings: Settings) -> Iterator[ProgressCallback]:
    """Yields a function that sets the text. A thread redraws the line, so the time advances while the caller blocks."""
    if settings.get_group(LogSettings).level != "debug":
        # The report contains the same warnings as the log.
        logging.getLogger("gpustall").setLevel(logging.ERROR)
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda text: None
        return
    text_column = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    columns = SpinnerColumn(), text_column, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task_id = progress.add_task("Starting")
        yield lambda text: progress.update(task_id, description=escape_unprintable(text, 60))
