import asyncio
import subprocess
import sys

import pytest

from gpustall.core.clock import ManualClock
from gpustall.core.poller import KeyedPoller, Poller, PollResults, PollSchedule, RequestOptions
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.core.supervisor import run_readers


class CountingPoller(Poller):
    def __init__(self, interval=0.001, max_age=0, **options):
        super().__init__(interval, **options)
        self.clock = ManualClock(1000)
        self.source = Source("counted", self.clock, max_age)
        self.reads = asyncio.Queue()
        self.pause_checks = asyncio.Queue()
        self.error, self.paused = None, False

    @property
    def sources(self):
        return (self.source,)

    def is_paused(self):
        if self.paused:
            self.pause_checks.put_nowait(None)
        return self.paused

    async def read_once(self):
        self.reads.put_nowait(self.source.state)
        if self.error:
            raise self.error
        self.source.record_success()


@pytest.mark.parametrize(
    ("durations", "max_duty_cycle", "expected_delay"),
    [
        ([1, 1, 1], 1, 29),
        ([40, 40, 40], 1, 15),
        ([1, 1, 1], 0.05, 29),
        ([2, 2, 2], 0.05, 38),
        ([25], 0.05, 15),
        ([1, 1, 25], 0.05, 19),
        ([25, 25, 1], 0.05, 29),
        ([20, 20, 20], 0.05, 50),
        ([200, 200, 200], 0.05, 15),
    ],
)
def test_only_repeated_slow_reads_lengthen_the_delay_and_max_age_caps_it(durations, max_duty_cycle, expected_delay):
    poller = CountingPoller(30, max_age=120, max_duty_cycle=max_duty_cycle)
    assert [poller.compute_delay(duration) for duration in durations][-1] == pytest.approx(expected_delay)


@pytest.mark.parametrize(("max_age", "expected_max_age"), [(9000, 9000), (60, 7200)])
async def test_data_older_than_max_age_is_unusable_although_no_read_failed(max_age, expected_max_age):
    poller = CountingPoller(3600, max_age)
    async with asyncio.timeout(30), run_readers([poller]):
        await poller.reads.get()
        poller.clock.advance(expected_max_age)
        assert (poller.source.state, poller.source.is_usable) == ("ok", True)
        poller.clock.advance(1)
        assert (poller.source.is_usable, poller.source.up, poller.source.state) == (False, False, "overdue")
        assert poller.source.failed_at == poller.clock.now
        await poller.read_once()
        assert (poller.source.state, poller.source.is_usable) == ("ok", True)


async def test_the_data_of_a_single_read_does_not_expire():
    poller = CountingPoller(30, max_age=60)
    await poller.read_once()
    poller.clock.advance(3600)
    assert poller.source.up


async def test_an_error_fails_the_source_and_polling_goes_on():
    poller = CountingPoller()
    poller.error = SourceError(SourceState.FORBIDDEN, "no")
    async with asyncio.timeout(30), run_readers([poller]):
        assert [await poller.reads.get(), await poller.reads.get()] == ["starting", "forbidden"]
        poller.error = None
        while await poller.reads.get() != "ok":
            pass


async def test_nothing_is_read_during_a_pause_and_its_end_cuts_the_interval_short():
    poller = CountingPoller(3600)
    async with asyncio.timeout(30), run_readers([poller]):
        await poller.reads.get()
        poller.paused = True
        for _ in range(3):
            await poller.pause_checks.get()
        assert poller.reads.empty()
        poller.paused = False
        assert await poller.reads.get() == "ok"


class FakeKeyedPoller(KeyedPoller):
    def __init__(self, **requests):
        self.clock = ManualClock(0)
        super().__init__(PollResults("letters", self.clock), PollSchedule(30, 1e6, 120, 30, "--limit"))
        self.requests, self.sent_requests, self.error = requests, [], None

    def list_requests(self):
        return self.requests

    def get_idle_state(self):
        return SourceState.NOT_CONFIGURED, "nothing to ask"

    async def send_request(self, request, context):
        self.sent_requests.append(request)
        if self.error:
            raise self.error
        return context

    async def poll_after(self, seconds):
        self.sent_requests.clear()
        self.clock.advance(seconds)
        await self.read_once()
        return self.sent_requests


async def test_urgent_and_changed_requests_are_sent_first_and_more_often():
    poller = FakeKeyedPoller(a=RequestOptions(1), b=RequestOptions(1, is_urgent=True))
    assert await poller.poll_after(0) == ["b", "a"]
    assert await poller.poll_after(10) == ["b"]
    poller.requests["a"] = RequestOptions(2)
    assert await poller.poll_after(1) == ["a"]
    assert poller.results.get("a").answer == 2
    poller.requests = {}
    assert await poller.poll_after(60) == []
    assert (poller.results.entries, poller.results.source.state) == ({}, "not_configured")


@pytest.mark.parametrize("state", [SourceState.UNREACHABLE, SourceState.UNAUTHORIZED, SourceState.FORBIDDEN])
async def test_a_response_is_retained_after_any_failure_until_max_age(state):
    poller = FakeKeyedPoller(a=RequestOptions(1))
    poller.results.max_age = 120
    await poller.poll_after(0)
    poller.error = SourceError(state, "no")
    await poller.poll_after(120)
    assert (poller.results.get("a").answer, poller.results.source.state) == (1, state)
    await poller.poll_after(1)
    assert poller.results.get("a").answer is None


def test_the_poller_loads_no_http_client():
    code = "import sys, gpustall.core.poller; print([name for name in sys.modules if name.startswith('aiohttp')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
