import contextlib
import os
import shutil

import pytest

from gpustall.core.clock import ManualClock
from gpustall.core.sources import Source, SourceState
from gpustall.core.supervisor import read_once_supervised, run_readers
from gpustall.logs import files as log_files
from gpustall.logs.files import LogFile
from tests.support.log_sink import ENDED, GAP, RecordingSink
from tests.support.polling import wait_until_async

KLOG_LINE = b"I1225 09:05:22.512641       1 main.go:1] started"


class LogFileHarness:
    def __init__(self, directory):
        self.path = directory / "scheduler.log"
        self.clock = ManualClock(1000.0)
        self.sink = RecordingSink()
        self.source = Source("log", self.clock, max_age=0)
        self.reader = LogFile(self.path, self.source, self.sink, self.clock, poll_interval=0.005)

    def write(self, data, suffix=""):
        with self.path.with_name(self.path.name + suffix).open("ab") as file:
            file.write(data)

    def rename(self, suffix):
        self.path.rename(self.path.with_name(self.path.name + suffix))

    async def wait_for_events(self, *events):
        await self.sink.wait_for_events(self.path.name, *events)

    @contextlib.asynccontextmanager
    async def run_reader(self):
        async with run_readers([self.reader]):
            await wait_until_async(lambda: self.source.state is not SourceState.STARTING)
            yield


@pytest.fixture
def harness(tmp_path):
    return LogFileHarness(tmp_path)


async def test_it_starts_at_the_first_whole_line_after_the_present_end(harness):
    harness.write(b"history\nhalf a li")
    async with harness.run_reader():
        harness.write(b"ne\nnew\ncut in ")
        await harness.wait_for_events(b"new")
        harness.write(b"two\n")
        await harness.wait_for_events(b"new", b"cut in two")


async def test_the_old_file_is_read_for_as_long_as_the_writer_keeps_to_it(harness):
    harness.write(b"")
    async with harness.run_reader():
        harness.rename(".1")
        harness.write(b"")
        harness.write(b"one\n", ".1")
        await harness.wait_for_events(b"one")
        harness.write(b"two\n", ".1")
        harness.write(b"three\n")
        await harness.wait_for_events(b"one", b"two", b"three")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"cut in ", b"two\n", [b"cut in two"]),
        (b"last wor", KLOG_LINE + b"\n", [b"last wor", KLOG_LINE]),
        (b"2026-01-01T00:00:00Z stderr P in \n", b"2026-01-01T00:00:00Z stderr F pieces\n", [b"in pieces"]),
    ],
)
async def test_a_line_that_rotation_cuts_is_joined_unless_a_new_one_starts(harness, old, new, expected):
    harness.write(b"")
    async with harness.run_reader():
        harness.write(old)
        harness.rename(".1")
        harness.write(new)
        await harness.wait_for_events(*expected)


@pytest.mark.parametrize("after", [b"x", b"longer than all that was there before it was truncated"])
@pytest.mark.parametrize("copy", ["made", "stale", "none"])
async def test_copytruncate_is_a_gap_and_the_copy_gives_the_unread_lines(harness, after, copy):
    harness.write(b"history\n")
    async with harness.run_reader():
        harness.write(b"unread\n")
        if copy == "made":
            shutil.copy(harness.path, f"{harness.path}.1")
        elif copy == "stale":
            harness.write(b"from an earlier rotation\n", ".1")
        harness.path.write_bytes(after + b"\n")
        await harness.wait_for_events(*[b"unread"] * (copy == "made"), GAP, after)


async def test_the_hole_that_a_writer_leaves_after_truncation_is_skipped(harness):
    harness.write(b"history\n")
    async with harness.run_reader():
        harness.path.write_bytes(b"\0" * 300_000 + b"new\n")
        await harness.wait_for_events(GAP, b"new")


async def test_a_replaced_symlink_is_a_new_writer(harness):
    harness.write(b"", ".a")
    harness.path.symlink_to(f"{harness.path}.a")
    async with harness.run_reader():
        harness.write(b"panic: unfinished", ".a")
        harness.write(b"first\n", ".b")
        harness.path.unlink()
        harness.path.symlink_to(f"{harness.path}.b")
        await harness.wait_for_events(b"panic: unfinished", ENDED, b"first")


async def test_a_file_that_appears_later_is_read_from_its_start(harness):
    async with harness.run_reader():
        assert harness.source.state is SourceState.UNREACHABLE
        assert harness.source.detail == f"cannot read {harness.path}: no such file or directory"
        assert not harness.reader.get_progress()
        harness.write(b"first\n")
        await harness.wait_for_events(b"first")
        await wait_until_async(lambda: harness.source.up)


async def test_a_removed_file_is_an_outage_and_not_idle_time(harness):
    harness.write(b"")
    async with harness.run_reader():
        harness.path.unlink()
        harness.write(b"", ".elsewhere")
        await wait_until_async(lambda: harness.clock.advance(1) or not harness.source.up)
        (progress,) = harness.reader.get_progress()
        assert progress.idle_seconds <= 1 < progress.lag


async def test_an_idle_file_is_healthy_and_its_idle_time_is_measured(harness):
    harness.write(b"")
    async with harness.run_reader():
        harness.clock.advance(90)
        await wait_until_async(lambda: harness.reader.get_progress()[0].idle_seconds == 90)
        assert harness.source.up
        harness.write(b"line\n")
        await harness.wait_for_events(b"line")
        assert harness.reader.get_progress()[0].idle_seconds == 0


async def test_a_backlog_shows_as_lag_until_it_is_read(harness):
    seen = []

    def consume_slowly(lines):
        harness.clock.advance(1)
        seen.append(harness.reader.get_progress()[0].lag)

    harness.sink.on_lines = consume_slowly
    harness.write(b"")
    async with harness.run_reader():
        harness.write((KLOG_LINE + b"\n") * 25_000)
        await wait_until_async(lambda: seen and seen[-1] == 0)

    assert seen[2] == 3


async def test_files_that_rotate_faster_than_they_are_read_leave_a_gap(harness, monkeypatch):
    monkeypatch.setattr(log_files, "MAX_OPEN_FILES", 2)
    # So small that each read is delivered in one piece.
    monkeypatch.setattr(log_files, "_READ_BYTES", 32 * 1024)
    names = [b"two", b"three"]

    def rotate_while_reading(lines):
        if names:
            harness.rename(f".{len(names)}")
            harness.write(names.pop(0) + b"\n")
        RecordingSink.on_lines(harness.sink, lines)

    harness.sink.on_lines = rotate_while_reading
    harness.write(b"")
    async with harness.run_reader():
        harness.write((KLOG_LINE + b"\n") * 15_000)
        await harness.wait_for_events(*[KLOG_LINE] * 15_000, GAP, b"three")


async def test_read_once_reads_the_complete_lines_of_a_bounded_tail(harness, monkeypatch):
    monkeypatch.setattr(log_files, "TAIL_BYTES", 12)
    harness.write(b"too old\ncut off\nkept\nlast")

    await read_once_supervised(harness.reader)

    await harness.wait_for_events(b"kept", b"last")
    assert harness.source.up


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
async def test_what_is_not_a_file_is_refused_without_waiting(harness, make):
    make(harness.path)

    await read_once_supervised(harness.reader)

    assert harness.source.detail == f"{harness.path} is not a regular file"


@pytest.mark.parametrize("length", [1, 2, 16, 50])
async def test_short_lines_are_delivered_a_few_thousand_at_a_time(harness, length):
    sizes = []
    harness.sink.on_lines = lambda lines: sizes.append(lines.data.count(b"\n"))
    harness.write((b"x" * (length - 1) + b"\n") * 20_000)
    await read_once_supervised(harness.reader)
    assert sum(sizes) == 20_000
    assert max(sizes) <= 3000
