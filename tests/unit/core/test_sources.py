import asyncio
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.core.backoff import Backoff
from gpustall.core.clock import ManualClock
from gpustall.core.redaction import redact_credentials
from gpustall.core.sources import Source, SourceState
from gpustall.core.supervisor import run_readers
from gpustall.core.text import escape_unprintable, join_shell_words
from tests.support.polling import wait_until_async


def test_a_step_of_the_wall_clock_does_not_change_what_is_usable():
    clock = ManualClock(1000)
    source = Source("s", clock, max_age=60)
    source.record_success()
    source.record_failure(SourceState.UNREACHABLE, "down")
    clock.now += 86400
    assert (source.up, source.is_usable) == (False, True)
    clock.now -= 2 * 86400
    clock.advance(61)
    assert not source.is_usable


async def test_a_reader_that_crashes_is_marked_down_and_started_again():
    class CrashingReader:
        sources = [Source("s", ManualClock(0), 60)]
        starts = 0

        async def follow(self):
            self.starts += 1
            if self.starts == 1:
                raise KeyError("oops")
            self.sources[0].record_success()
            await asyncio.Event().wait()

    reader = CrashingReader()
    async with run_readers([reader]):
        await wait_until_async(lambda: reader.sources[0].up)
    assert "KeyError" in reader.sources[0].last_error


def test_backoff_grows_to_max_delay_with_jitter():
    backoff = Backoff(initial_delay=1, max_delay=8)
    delays = [backoff.compute_next_delay() for _ in range(20)]
    assert delays[0] <= 1 and all(4 <= delay <= 8 for delay in delays[3:]) and len(set(delays)) > 10


@pytest.mark.parametrize(
    "text",
    ["see http://user:hunter2@host/x", "https://u:p@hunter2@host", "http://host/api?query=up&access_token=hunter2&x=1"],
)
def test_credentials_in_urls_are_removed(text):
    assert "hunter2" not in redact_credentials(text) and "host" in redact_credentials(text)


@given(st.lists(st.text(st.characters(), max_size=20), min_size=1, max_size=4))
def test_any_word_stays_one_argument_on_one_line(words):
    command = join_shell_words(*words)
    assert shlex.split(command) == [escape_unprintable(word) for word in words]
    assert len(command.splitlines()) == 1 and "\x1b" not in command
