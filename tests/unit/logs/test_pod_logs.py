import contextlib
import functools
import logging

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gpustall.core.clock import ManualClock
from gpustall.core.sources import Source, SourceState
from gpustall.core.supervisor import read_once_supervised, run_readers
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import AnonymousCredentials
from gpustall.logs import follower as log_follower
from gpustall.logs.cursor import Cursor, Replay
from gpustall.logs.lines import MAX_LINE_BYTES
from gpustall.logs.pod_logs import PodLogs
from tests.support.fake_log_api import START, FakeLogApi
from tests.support.log_sink import ENDED, GAP, RecordingSink
from tests.support.polling import wait_until_async


class PodLogsHarness:
    def __init__(self, api, client):
        self.api = api
        self.client = client
        self.pod = api.add_pod("a")
        self.pod.write(b"history")
        self.clock = ManualClock(START)
        self.sink = RecordingSink()
        self.source = Source("log", self.clock, max_age=0)
        options = {"container_hints": ["scheduler"], "list_interval": 0.02, "resume_interval": 0.04}
        self.reader = PodLogs(
            client, self.source, self.sink, self.clock, namespace="volcano", selector="x=y", **options
        )
        self.wait_for_events = functools.partial(self.sink.wait_for_events, "a")

    @contextlib.asynccontextmanager
    async def run_reader(self):
        async with run_readers([self.reader]):
            await wait_until_async(lambda: self.source.state is not SourceState.STARTING)
            yield

    @contextlib.asynccontextmanager
    async def simulate_outage(self):
        self.api.refuse(503)
        await wait_until_async(lambda: not self.source.up)
        yield
        self.api.recover()

    async def wait_for_resumptions(self, count=2):
        before = len(self.api.log_requests)
        await wait_until_async(lambda: len(self.api.log_requests) > before + 3 * count)

    @property
    def progress(self):
        return self.reader.get_progress()[0]


@pytest.fixture
async def harness():
    api = FakeLogApi()
    async with api.serve() as url, KubeClient(AnonymousCredentials(url)) as client:
        yield PodLogsHarness(api, client)


@given(
    st.lists(st.sampled_from([0, 0, 1, 400, 1500, 20_000]), min_size=1, max_size=30),
    st.lists(st.integers(0, 30), max_size=10),
    st.integers(1, 5),
)
def test_resuming_after_any_lines_gives_each_once_even_where_timestamps_are_shared(steps, cuts, lines_per_chunk):
    pod = FakeLogApi().add_pod("a")
    for number, milliseconds in enumerate(steps):
        pod.write(b"line %d" % number, step=milliseconds / 1000)
    log = [line + b"\n" for _, line in pod.logs[0].lines]
    cursor, delivered = Cursor(), b""

    for cut in [*cuts, len(log)]:
        since = cursor.build_since_params().get("sinceTime", "")[:-1].encode()
        response, replay = [line for line in log if line >= since][:cut], Replay(cursor, "a")
        for start in range(0, len(response), lines_per_chunk):
            for lines in replay.extract_new_lines(b"".join(response[start : start + lines_per_chunk])):
                delivered += lines.data
                replay.advance_cursor()
        assert not replay.has_missed_anchor

    assert delivered == b"".join(b"line %d\n" % number for number in range(len(steps)))


async def test_it_starts_from_the_present_and_repeats_nothing_when_it_resumes(harness):
    harness.pod.write(b"same", b"same", step=0)
    async with harness.run_reader():
        harness.pod.write(b"same", b"\xff invalid", step=0)
        await harness.wait_for_resumptions()
        await harness.wait_for_events(b"same", b"\xff invalid")


async def test_a_connection_cut_in_the_middle_of_a_line_loses_nothing_and_is_no_outage(harness):
    async with harness.run_reader():
        harness.api.abort_after_bytes = 120
        harness.pod.write(*[b"the same line"] * 5, step=0)
        await harness.wait_for_resumptions()
        await harness.wait_for_events(*[b"the same line"] * 5)
        assert harness.api.abort_after_bytes is None
        assert harness.source.last_error == ""


async def test_an_outage_loses_nothing_is_logged_once_and_is_lag_not_idle_time(harness, caplog):
    async with harness.run_reader():
        async with harness.simulate_outage():
            harness.pod.write(b"during")
            await harness.wait_for_resumptions()
            harness.clock.advance(60)
            assert (harness.progress.lag, harness.progress.idle_seconds) == (60, 0)
        await harness.wait_for_events(b"during")
        await wait_until_async(lambda: harness.source.up and harness.progress.lag == 0)
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 1


async def test_rotation_during_an_outage_is_a_gap(harness):
    async with harness.run_reader():
        harness.pod.write(b"one")
        await harness.wait_for_events(b"one")
        async with harness.simulate_outage():
            harness.pod.write(b"lost")
            harness.pod.rotate()
            harness.pod.write(b"two")
        await harness.wait_for_resumptions()
        await harness.wait_for_events(b"one", GAP, b"two")


@pytest.mark.parametrize("status", ["current", "stale"])
@pytest.mark.parametrize("empty_at_first", [False, True])
async def test_a_restart_during_an_outage_gives_the_previous_containers_last_lines(harness, status, empty_at_first):
    if empty_at_first:
        harness.pod.rotate()
    async with harness.run_reader():
        async with harness.simulate_outage():
            harness.pod.stale_status = harness.pod.build_status() if status == "stale" else None
            harness.pod.write(b"panic: boom")
            harness.pod.restart()
            harness.pod.write(b"started")
        await harness.wait_for_resumptions()
        await harness.wait_for_events(b"panic: boom", ENDED, b"started")


async def test_two_restarts_during_an_outage_are_a_gap(harness):
    async with harness.run_reader():
        async with harness.simulate_outage():
            harness.pod.write(b"lost")
            harness.pod.restart()
            harness.pod.write(b"second")
            harness.pod.restart()
            harness.pod.write(b"third")
        await harness.wait_for_events(GAP, b"second", ENDED, b"third")


async def test_a_crash_loop_is_read_once_and_is_told_from_a_missing_component(harness):
    async with harness.run_reader():
        harness.pod.write(b"panic: boom")
        harness.pod.crash()
        await harness.wait_for_events(b"panic: boom", ENDED)
        await harness.wait_for_resumptions()
        (replica,) = harness.reader.replicas
        assert (replica.running, replica.reason) == (False, "CrashLoopBackOff")
        assert harness.source.up
        harness.pod.restart()
        await harness.wait_for_resumptions(4)
        harness.api.now += 60
        harness.pod.write(b"started")
        await harness.wait_for_events(b"panic: boom", ENDED, b"started")
        assert harness.reader.replicas[0].restarts == 1


async def test_a_crash_from_before_it_started_is_history(harness):
    harness.pod.restart()
    async with harness.run_reader():
        await harness.wait_for_resumptions()
        harness.pod.write(b"new")
        await harness.wait_for_events(b"new")


async def test_an_idle_log_is_healthy_and_its_idle_time_is_confirmed(harness):
    async with harness.run_reader():
        harness.clock.advance(300)
        await wait_until_async(lambda: harness.progress.idle_seconds == 300)
        assert harness.source.up
        assert harness.progress.lag == 0


async def test_a_connection_that_stalls_silently_is_replaced(harness):
    async with harness.run_reader():
        await wait_until_async(lambda: "follow" in harness.api.log_requests[-1], interval=0)
        harness.api.stall_streams()
        harness.pod.write(b"behind the stall")
        await harness.wait_for_events(b"behind the stall")


async def test_a_server_that_sends_only_headers_is_an_outage_and_not_idle_time(harness):
    async with harness.run_reader():
        harness.api.stall_new_requests, harness.client.timeout = True, 0.1
        harness.api.stall_streams()
        await wait_until_async(lambda: "no answer in time" in harness.source.detail)
        harness.clock.advance(300)
        await harness.wait_for_resumptions(1)
        assert harness.progress.idle_seconds == 0


@pytest.mark.parametrize(
    ("waited", "rotated", "between"),
    [(0, True, [GAP]), (0, False, []), (20, False, []), (20, True, [])],
    ids=["a skipped file", "a quiet spell that is read late", "a quiet spell", "a quiet spell and a rotation"],
)
async def test_a_timestamp_jump_is_a_gap_only_where_a_file_can_be_missing(harness, waited, rotated, between):
    options = {"namespace": "volcano", "selector": "x=y", "resume_interval": 600}
    harness.reader = PodLogs(harness.client, harness.source, harness.sink, harness.clock, **options)
    async with harness.run_reader():
        await wait_until_async(lambda: "follow" in harness.api.log_requests[-1])
        harness.clock.advance(30)
        harness.pod.write(b"before")
        await harness.wait_for_events(b"before")
        harness.clock.advance(waited)
        if rotated:
            harness.pod.rotate()
        harness.pod.write(b"after", step=20)
        await harness.wait_for_events(b"before", *between, b"after")


def test_lines_are_split_at_a_timestamp_jump_and_the_cursor_can_stay_before_it():
    pod, cursor = FakeLogApi().add_pod("a"), Cursor()
    pod.write(b"before")
    pod.write(b"after", step=20)
    replay = Replay(cursor, "a")
    before, after = replay.extract_new_lines(b"".join(line + b"\n" for _, line in pod.logs[0].lines))
    replay.advance_cursor()
    assert (before.data, after.data) == (b"before\n", b"after\n")
    assert cursor.time == before.last_time < after.first_time


async def test_idle_periods_during_an_outage_are_no_gap(harness):
    async with harness.run_reader():
        async with harness.simulate_outage():
            harness.pod.write(b"one", b"two", step=60)
        await harness.wait_for_events(b"one", b"two")


async def test_old_lines_show_as_lag(harness):
    lags = []
    harness.sink.on_lines = lambda lines: lags.append(harness.progress.lag)
    async with harness.run_reader():
        harness.clock.advance(45)
        harness.pod.write(b"late")
        await wait_until_async(lambda: lags)
    assert lags == [pytest.approx(45, abs=0.1)]


async def test_the_nodes_clock_stepping_back_repeats_nothing(harness):
    async with harness.run_reader():
        harness.pod.write(b"before", step=5)
        await harness.wait_for_events(b"before")
        harness.pod.write(b"after", step=0.001)
        harness.pod.write(b"stepped back", step=-0.002)
        await harness.wait_for_resumptions()
        await harness.wait_for_events(b"before", b"after", b"stepped back")


async def test_a_step_back_that_hides_lines_is_a_gap_and_reading_goes_on(harness):
    async with harness.run_reader():
        await wait_until_async(lambda: "follow" in harness.api.log_requests[-1], interval=0)
        harness.pod.write(b"hidden", step=-3600)
        await harness.wait_for_events(GAP)
        harness.pod.write(b"next")
        await harness.wait_for_resumptions()
        await harness.wait_for_events(GAP, b"next")
        harness.pod.restart()
        harness.pod.write(b"started")
        await harness.wait_for_events(GAP, b"next", ENDED, b"started")


async def test_a_ten_megabyte_line_is_cut(harness):
    async with harness.run_reader():
        harness.pod.write(b"x" * 10_000_000, b"next")
        await wait_until_async(lambda: len(harness.sink.events["a"]) == 2)
        await harness.wait_for_resumptions(1)
    head, following_line = harness.sink.events["a"]
    assert (len(head), following_line) == (pytest.approx(MAX_LINE_BYTES, abs=40), b"next")


async def test_a_new_replica_is_read_from_its_first_line_and_a_removed_one_ends(harness):
    async with harness.run_reader():
        harness.api.add_pod("b").write(b"first")
        await harness.sink.wait_for_events("b", b"first")
        harness.pod.crash()
        await harness.wait_for_events(ENDED)
        del harness.api.pods["a"]
        await wait_until_async(lambda: [progress.stream for progress in harness.reader.get_progress()] == ["b"])
        await harness.wait_for_events(ENDED)


async def test_a_pod_replaced_during_an_outage_is_a_gap_and_so_is_a_start_that_was_rotated_away(harness):
    async with harness.run_reader():
        async with harness.simulate_outage():
            del harness.api.pods["a"]
            pod = harness.api.add_pod("b")
            pod.write(b"lost")
            pod.rotate()
            pod.write(b"later", step=60)
        await harness.wait_for_events(GAP, ENDED)
        await harness.sink.wait_for_events("b", GAP, b"later")


async def test_a_pod_on_a_lost_node_does_not_mark_its_replacement_as_down(harness):
    harness.api.add_pod("lost").ready = False
    harness.api.refuse(500, "dial tcp: no route to host", path_filter="/lost/")
    async with harness.run_reader():
        await harness.wait_for_resumptions()
        assert harness.source.up


async def test_without_pods_it_is_not_installed_until_one_appears(harness):
    del harness.api.pods["a"]
    async with harness.run_reader():
        assert harness.source.state is SourceState.NOT_INSTALLED
        harness.api.add_pod("a").write(b"first")
        await harness.wait_for_events(b"first")
        assert harness.source.up


async def test_a_pod_that_never_started_is_listed_and_not_read(harness):
    waiting = {"name": "volcano-scheduler", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    harness.pod.stale_status = {"phase": "Pending", "containerStatuses": [waiting]}

    await read_once_supervised(harness.reader)

    assert [(replica.running, replica.reason) for replica in harness.reader.replicas] == [(False, "ImagePullBackOff")]
    assert harness.source.up
    assert not harness.api.log_requests


async def test_the_component_is_picked_from_among_sidecars(harness):
    harness.api.add_pod("a", ["istio-proxy", "scheduler-log-shipper", "prod-scheduler"])

    await read_once_supervised(harness.reader)

    assert harness.reader.replicas[0].args == ("--prod-scheduler", "-v=3")
    assert {query["container"] for query in harness.api.log_requests} == {"prod-scheduler"}


@pytest.mark.parametrize(
    ("path", "needed"), [("/log", '"get" on resource "pods/log"'), ("", '"list" on resource "pods"')]
)
async def test_a_403_names_the_verb_and_resource_and_the_source_recovers(harness, path, needed):
    harness.api.refuse(403, path_filter=path)
    async with harness.run_reader():
        assert harness.source.state is SourceState.FORBIDDEN
        assert f'{needed} in namespace "volcano"' in harness.source.detail
        harness.api.recover()
        await wait_until_async(lambda: harness.source.up)
        harness.pod.write(b"new")
        await harness.wait_for_events(b"new")


@pytest.mark.parametrize(
    ("body", "content_type", "detail"),
    [
        ("<html>\nSign in\n</html>\n", "text/html", "a proxy's page"),
        ("unable to retrieve container logs for containerd://1", "text/plain", "unable to retrieve"),
    ],
)
async def test_a_200_that_is_no_log_is_neither_lines_nor_idle_time(harness, body, content_type, detail):
    async with harness.run_reader():
        harness.api.intercept = lambda request: (
            web.Response(text=body, content_type=content_type) if request.path.endswith("/log") else None
        )
        await wait_until_async(lambda: harness.clock.advance(0.01) or detail in harness.source.detail)
        assert harness.source.state is SourceState.INVALID_RESPONSE
        harness.api.recover()
        harness.pod.write(b"new")
        await harness.wait_for_events(b"new")


async def test_read_once_gives_a_bounded_tail_after_the_previous_containers_end(harness, monkeypatch):
    monkeypatch.setattr(log_follower, "TAIL_LINES", 2)
    harness.pod.write(b"panic: boom")
    harness.pod.restart()
    harness.pod.write(b"too old", b"one", b"two", step=60)

    await read_once_supervised(harness.reader)

    await harness.wait_for_events(b"history", b"panic: boom", ENDED, b"one", b"two")
    assert harness.source.up
    assert harness.progress.last_time == pytest.approx(harness.api.now)
