import asyncio
import contextlib
import dataclasses
import logging
import time

import pytest
from aiohttp import web

from gpustall.core.backoff import Backoff
from gpustall.core.clock import ManualClock
from gpustall.core.metrics import Samples
from gpustall.core.supervisor import read_once_supervised, run_readers
from gpustall.demo.cluster_state import Resource
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import REPLICA_SETS
from gpustall.engine.health import EXPIRED_LISTS, SourceStatus, add_source_health
from gpustall.kube import client as client_module
from gpustall.kube import watch as watch_module
from gpustall.kube.client import MAX_FAILED_RETRIES, KubeClient, build_api_path
from gpustall.kube.credentials import AnonymousCredentials
from gpustall.kube.watch import Watch
from tests.support.builders import make_node, make_pod
from tests.support.faulty_api import FaultyApi
from tests.support.polling import wait_until_async

WIDGETS = dataclasses.replace(
    REPLICA_SETS, kind="Widget", group="example.com", plural="widgets", versions=("v2", "v1"), is_custom=True
)


def make_response_fault(**options):
    async def respond(request):
        return web.Response(**options)

    return respond


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(watch_module, "Backoff", lambda **_: Backoff(initial_delay=0.02, max_delay=0.05))
    monkeypatch.setattr(client_module, "_RETRY_BACKOFF_SECONDS", (0.001, 0.001))


@pytest.fixture
async def api():
    async with FaultyApi().serve() as running:
        yield running


class WatchHarness:
    def __init__(self, kind, namespaces):
        self.kind = kind
        self.clock = ManualClock(1000)
        self.snapshot = Snapshot(self.clock, namespaces=namespaces, max_age=60)
        self.store = self.snapshot.get_store(kind)
        self.source = next(iter(self.store.sources.values()))
        self.changes = []
        self.store.subscribe(
            lambda old, new, initial: self.changes.append((old and old.name, new and new.name, initial))
        )

    @property
    def names(self):
        objects = self.snapshot.objects(self.kind)
        return None if objects is None else sorted(record.name for record in objects)

    def create_watches(self, client):
        return [Watch(client, self.kind, self.store, scope) for scope in self.store.sources]


@contextlib.asynccontextmanager
async def run_watches(api, kind=PODS, namespaces=(), timeout=2):
    harness = WatchHarness(kind, namespaces)
    async with (
        KubeClient(AnonymousCredentials(api.url), timeout) as client,
        run_readers(harness.create_watches(client)),
    ):
        yield harness


async def read_once(api):
    harness = WatchHarness(PODS, ())
    async with KubeClient(AnonymousCredentials(api.url)) as client:
        await read_once_supervised(*harness.create_watches(client))
    return harness


async def test_a_list_is_paged_and_then_followed_without_listing_again(api):
    for number in range(1100):
        api.state.put(make_pod(f"p{number}", "a"))
    async with run_watches(api, timeout=30) as harness:
        await wait_until_async(lambda: harness.names)
        assert len(harness.names) == 1100
        api.state.put(make_pod("new", "a"))
        api.state.delete(make_pod("p0", "a"))
        await wait_until_async(lambda: "p0" not in harness.names)
    assert len(api.lists) == 3
    assert all(initial for _, _, initial in harness.changes[:1100])
    assert harness.changes[1100:] == [(None, "new", False), ("p0", None, False)]


async def test_a_bookmark_moves_the_point_of_resumption(api):
    async with run_watches(api) as harness:
        await wait_until_async(lambda: api.watches)
        api.state.put(make_node("other-kind"))
        await wait_until_async(lambda: len(api.watches) > 1)
    assert api.watches[1].query["resourceVersion"] == str(api.state.version)
    assert harness.source.skipped_count == 0


async def test_expiry_relists_and_reports_only_the_difference(api):
    api.state.put(make_pod("stays", "a"))
    api.state.put(make_pod("goes", "a"))
    async with run_watches(api) as harness:
        await wait_until_async(lambda: api.watches)
        api.state.delete(make_pod("goes", "a"))
        api.state.put(make_pod("comes", "a"))
        api.state.compact()
        await wait_until_async(lambda: harness.names == ["comes", "stays"])
    assert harness.changes[2:] == [(None, "comes", False), ("goes", None, False)]
    assert harness.source.last_error == ""


async def test_a_403_names_the_verb_and_the_resource_once(api, caplog):
    async def refuse_watches(request):
        return web.Response(status=403) if "watch" in request.query else None

    api.fault = refuse_watches
    async with run_watches(api, namespaces=("a",)) as harness:
        await wait_until_async(lambda: len(api.watches) > 3)
    assert harness.source.state == "forbidden"
    assert 'verb "watch" on resource "pods" in namespace "a"' in harness.source.detail
    assert len([record for record in caplog.records if record.levelno == logging.WARNING]) == 1


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"text": "<html>Sign in</html>"}, "invalid_response"),
        ({"text": "{}"}, "invalid_response"),
        ({"text": '{"items": []}'}, "invalid_response"),
        ({"text": ""}, "invalid_response"),
        ({"text": '{"x":' + "[" * 100_000}, "invalid_response"),
        ({"status": 302, "headers": {"Location": "/api/v1/nodes"}}, "invalid_response"),
        ({"status": 502, "text": "<html>Bad gateway</html>"}, "unreachable"),
        ({"status": 401}, "unauthorized"),
    ],
)
async def test_a_response_that_is_not_a_list_is_never_an_empty_cluster(api, options, state):
    api.fault = make_response_fault(**options)
    harness = await read_once(api)
    request_count = 1 + MAX_FAILED_RETRIES if state == "unreachable" else 1
    assert (harness.source.state, harness.names, len(api.requests)) == (state, None, request_count)


async def test_objects_outlive_a_failure_for_a_bounded_time_and_come_back(api):
    api.state.put(make_pod("p", "a"))
    async with run_watches(api) as harness:
        await wait_until_async(lambda: harness.names)
        api.fault = make_response_fault(text="")
        await wait_until_async(lambda: not harness.source.up)
        assert harness.names == ["p"]
        harness.clock.advance(61)
        assert harness.names is None
        api.state.put(make_pod("q", "a"))
        api.fault = None
        assert await wait_until_async(lambda: harness.names) == ["p", "q"]


async def test_a_stream_that_sends_only_headers_stays_down(api):
    async def stall_watches(request):
        if "watch" in request.query:
            await web.StreamResponse().prepare(request)
            await asyncio.sleep(60)

    api.fault = stall_watches
    async with run_watches(api, timeout=0.3) as harness:
        # On a busy machine the list can time out too, and then succeed.
        await wait_until_async(lambda: api.watches and harness.source.state == "unreachable")
        harness.clock.advance(61)
        await wait_until_async(lambda: len(api.watches) > 2)
        assert harness.names is None


async def test_retry_after_is_obeyed(api):
    times = []

    async def throttle(request):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"})

    api.fault = throttle
    async with run_watches(api) as harness:
        await wait_until_async(lambda: len(times) >= 2 and harness.source.state == "throttled")
    assert times[1] - times[0] >= 1


async def test_one_unreadable_object_costs_no_other(api):
    api.state.put(make_pod("good", "a"))
    api.state.put(make_pod("bad-type", "a", priority="high"))
    api.state.put(make_pod("bad-quantity", "a", requests={"cpu": "many"}))
    async with run_watches(api) as harness:
        assert await wait_until_async(lambda: harness.names) == ["good"]
        api.state.put(make_pod("good", "a", status={"phase": 7}))
        api.state.put(make_pod("later", "a"))
        await wait_until_async(lambda: harness.names == ["later"])
    assert (harness.source.skipped_count, harness.source.up) == (3, True)


async def test_a_refused_namespace_costs_no_other(api):
    async def refuse_b(request):
        return web.Response(status=403) if "/b/" in request.path else None

    for namespace in "abc":
        api.state.put(make_pod(f"in-{namespace}", namespace))
    async with run_watches(api, namespaces=("a", "b")) as harness:
        await wait_until_async(lambda: harness.names == ["in-a", "in-b"])
        api.fault = refuse_b
        await wait_until_async(lambda: not harness.store.sources["b"].up)
        harness.clock.advance(61)
        assert harness.names == ["in-a"]
        assert [harness.store.covers(namespace) for namespace in "abc"] == [True, False, False]


async def test_a_crd_can_arrive_change_version_and_go(api):
    async with run_watches(api, WIDGETS) as harness:
        await wait_until_async(lambda: harness.snapshot.is_not_installed(WIDGETS))
        for version in ("v1", "v2", "v9"):
            api.state.install(Resource(f"example.com/{version}", "Widget", "widgets"))
            api.state.put({"kind": "Widget", "metadata": {"namespace": "a", "name": version}})
            await wait_until_async(lambda version=version: version in (harness.names or ()))
        await wait_until_async(
            lambda: "API version example.com/v9 is not supported" in harness.source.incomplete_detail
        )
        api.state.uninstall("Widget")
        await wait_until_async(lambda: harness.snapshot.is_not_installed(WIDGETS))
        assert harness.names is None


async def test_a_proxys_404_does_not_mean_not_installed(api):
    api.fault = make_response_fault(status=404, text="404 page not found")
    async with run_watches(api, WIDGETS) as harness:
        await wait_until_async(lambda: harness.source.state == "invalid_response")


async def test_an_endless_event_is_refused_and_the_kind_listed_again(api):
    async def send_endless_line(request):
        if "watch" in request.query and len(api.lists) == 1:
            response = web.StreamResponse()
            await response.prepare(request)
            with contextlib.suppress(ConnectionError):
                for _ in range(64):
                    await response.write(b"x" * 2**20)
            return response
        return None

    api.fault = send_endless_line
    async with run_watches(api) as harness:
        await wait_until_async(lambda: len(api.lists) == 2 and harness.source.up)
    assert "limit of 16 MiB" in harness.source.last_error


def test_a_name_cannot_leave_its_path_segment():
    assert build_api_path("apps/v1", "namespaces", "..", "a/b?c") == "/apis/apps/v1/namespaces/%2E%2E/a%2Fb%3Fc"


PROXY_RESPONSES = [
    {"text": "<html>Not found</html>", "content_type": "text/html"},
    {"text": "404 page not found\n"},
    {"text": '{"message": "no Route matched"}', "content_type": "application/json"},
    {"text": "default backend - 404", "headers": {"Audit-Id": "1"}},
    {},
]


@pytest.mark.parametrize("options", PROXY_RESPONSES)
async def test_a_proxy_that_takes_over_between_discovery_and_the_list_uninstalls_nothing(api, options):
    async def refuse_all_but_discovery(request):
        return None if request.path == "/apis" else web.Response(status=404, **options)

    api.state.install(Resource("example.com/v1", "Widget", "widgets"))
    api.state.put({"kind": "Widget", "metadata": {"namespace": "a", "name": "w"}})
    async with run_watches(api, WIDGETS) as harness:
        await wait_until_async(lambda: harness.names)
        api.fault = refuse_all_but_discovery
        api.state.compact()
        await wait_until_async(lambda: not harness.source.up)
        assert (harness.source.state, harness.names) == ("invalid_response", ["w"])


@pytest.mark.parametrize("namespaces", [(), ("a",)])
@pytest.mark.parametrize(("served", "state"), [("gadgets", "not_installed"), ("widgets", "invalid_response")])
async def test_a_plain_404_in_a_served_group_is_checked_against_its_resources(api, namespaces, served, state):
    async def refuse_without_audit_id(request):
        return web.Response(status=404, text="404 page not found\n") if request.path.endswith("/widgets") else None

    api.state.install(Resource("example.com/v1", served.title().removesuffix("s"), served))
    api.fault = refuse_without_audit_id
    async with run_watches(api, WIDGETS, namespaces) as harness:
        await wait_until_async(lambda: harness.source.state == state)


def expire_continue_tokens(api, page_count, *, fresh_token):
    """Makes each continue token expire after `page_count` pages. With `fresh_token`, the 410 includes a new one."""
    served = 0

    async def respond(request):
        nonlocal served
        served = served + 1 if "continue" in request.query else 1
        if served <= page_count:
            return None
        served = 0
        metadata = {"continue": request.query["continue"]} if fresh_token else {}
        return web.json_response({"kind": "Status", "code": 410, "metadata": metadata}, status=410)

    api.fault = respond


@pytest.mark.parametrize("fresh_token", [True, False])
async def test_a_list_that_outlives_its_continue_token_finishes(api, monkeypatch, fresh_token):
    monkeypatch.setattr(watch_module, "PAGE_SIZE", 2)
    if fresh_token:
        monkeypatch.setattr(watch_module, "MAX_PAGE_SIZE", 2)
    for number in range(20):
        api.state.put(make_pod(f"p{number}", "a"))
    expire_continue_tokens(api, 3, fresh_token=fresh_token)
    async with run_watches(api) as harness:
        assert len(await wait_until_async(lambda: harness.names)) == 20
    assert harness.source.expired_lists == (3 if fresh_token else 1)
    assert len([request for request in api.lists if "continue" not in request.query]) == (1 if fresh_token else 2)


async def test_a_list_that_went_on_with_a_fresh_token_is_repeated(api, monkeypatch):
    monkeypatch.setattr(watch_module, "PAGE_SIZE", 2)
    monkeypatch.setattr(watch_module, "REPEAT_LIST_SECONDS", 0.2)
    for number in range(6):
        api.state.put(make_pod(f"p{number}", "a"))
    expire_continue_tokens(api, 2, fresh_token=True)
    async with run_watches(api) as harness:
        await wait_until_async(lambda: harness.names)
        # Deleted with no watch event, like one that was deleted between the two tokens.
        del api.state.resources["Pod"].objects["a", "p0"]
        await wait_until_async(lambda: "p0" not in harness.names)


async def test_a_410_straight_after_every_list_is_counted_and_logged_once(api, caplog):
    async def expire_watches(request):
        expired = {"type": "ERROR", "object": {"kind": "Status", "code": 410}}
        return web.json_response(expired) if "watch" in request.query else None

    api.fault = expire_watches
    async with run_watches(api) as harness:
        await wait_until_async(lambda: len(api.lists) > 3)
    samples = Samples()
    add_source_health(samples, [SourceStatus.from_source("admission", harness.source, is_collector_specific=False)])
    assert samples.get_family(EXPIRED_LISTS)["admission", "pods"] >= 3
    assert len([record for record in caplog.records if "410 straight after the list" in record.message]) == 1
    assert [request.query["limit"] for request in api.lists[:4]] == ["500", "500", "2000", "8000"]


async def test_a_single_read_asks_for_each_page_before_the_last_is_stored(api, monkeypatch):
    for number in range(3000):
        api.state.put(make_pod(f"p{number}", "a"))
    monkeypatch.setattr(watch_module, "_BATCH_SIZE", 1)
    harness, stored_counts = WatchHarness(PODS, ()), []

    async def record_stored_count(request):
        stored_counts.append(len(harness.changes))

    api.fault = record_stored_count
    async with KubeClient(AnonymousCredentials(api.url)) as client:
        await read_once_supervised(*harness.create_watches(client))
    assert len(harness.names) == 3000
    assert stored_counts[1] < watch_module.PAGE_SIZE


@pytest.mark.parametrize("fresh_token", [True, False])
async def test_a_single_read_outlives_its_continue_token(api, monkeypatch, fresh_token):
    monkeypatch.setattr(watch_module, "PAGE_SIZE", 2)
    for number in range(20):
        api.state.put(make_pod(f"p{number}", "a"))
    expire_continue_tokens(api, 3, fresh_token=fresh_token)
    assert len((await read_once(api)).names) == 20


async def test_a_single_read_that_loses_a_later_page_gives_no_part_of_the_cluster(api, monkeypatch):
    monkeypatch.setattr(watch_module, "PAGE_SIZE", 2)
    for number in range(6):
        api.state.put(make_pod(f"p{number}", "a"))

    async def respond(request):
        return web.Response(status=500) if "continue" in request.query else None

    api.fault = respond
    harness = await read_once(api)
    assert (harness.names, harness.source.state.value) == (None, "unreachable")
