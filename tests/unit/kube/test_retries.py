"""Transient failures repeat one request, and never a whole list."""

import dataclasses
import itertools

import pytest
from aiohttp import web

from gpustall.core.supervisor import read_once_supervised
from gpustall.demo.cluster_state import Resource
from gpustall.domain import events as events_module
from gpustall.domain.events import EVENTS
from gpustall.domain.pods import WirePod
from gpustall.kube import watch as watch_module
from gpustall.kube.client import MAX_THROTTLED_RETRIES, KubeClient
from gpustall.kube.credentials import AnonymousCredentials
from tests.support.builders import make_event, make_object_reference, make_pod
from tests.support.polling import wait_until_async
from tests.unit.kube.test_watch import WIDGETS, WatchHarness, api, read_once, run_watches, short_backoff

__all__ = ["api", "short_backoff"]


def drop_connection(request):
    request.transport.abort()
    return web.Response()


FAULTS = {
    "429": lambda _: web.Response(status=429, headers={"Retry-After": "0"}),
    "500": lambda _: web.Response(status=500),
    "504": lambda _: web.Response(status=504, text="<html>Gateway timeout</html>"),
    "401": lambda _: web.Response(status=401),
    "proxy page": lambda _: web.Response(text="<html>Sign in</html>"),
    "disconnect": drop_connection,
}


def count_first_pages(api):
    return len([request for request in api.lists if "continue" not in request.query])


@pytest.fixture
def paged_api(api, monkeypatch):
    monkeypatch.setattr(watch_module, "PAGE_SIZE", 2)
    for number in range(16):
        api.state.put(make_pod(f"p{number}", "a"))
    return api


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("is_continuous", [True, False])
async def test_a_list_finishes_although_every_third_request_fails(paged_api, fault, is_continuous):
    request_numbers = itertools.count(1)

    async def respond(request):
        return FAULTS[fault](request) if next(request_numbers) % 3 == 0 and "limit" in request.query else None

    paged_api.fault = respond
    if is_continuous:
        async with run_watches(paged_api) as harness:
            await wait_until_async(lambda: harness.names)
    else:
        harness = await read_once(paged_api)
    assert (len(harness.names), count_first_pages(paged_api)) == (16, 1)


async def test_a_long_failure_shows_in_the_source_and_the_list_then_continues(paged_api):
    async def throttle_later_pages(request):
        return FAULTS["429"](request) if "continue" in request.query else None

    paged_api.fault = throttle_later_pages
    async with run_watches(paged_api) as harness:
        await wait_until_async(lambda: harness.source.state == "throttled")
        assert harness.names is None
        paged_api.fault = None
        assert len(await wait_until_async(lambda: harness.names)) == 16
    assert count_first_pages(paged_api) == 1


async def test_a_single_read_of_a_server_that_always_throttles_ends(api):
    async def throttle(request):
        return FAULTS["429"](request)

    api.fault = throttle
    assert ((await read_once(api)).source.state, len(api.requests)) == ("throttled", MAX_THROTTLED_RETRIES + 1)


@pytest.mark.parametrize("fault", ["429", "500", "disconnect"])
async def test_a_direct_read_is_repeated(paged_api, fault):
    async def respond(request):
        return FAULTS[fault](request) if len(paged_api.requests) < 3 else None

    paged_api.fault = respond
    async with KubeClient(AnonymousCredentials(paged_api.url)) as client:
        assert (await client.get_as(WirePod, "/api/v1/namespaces/a/pods/p1")).metadata.name == "p1"


@pytest.mark.parametrize(("versions", "state"), [(("v2", "v1"), "error"), (("v1alpha5",), "not_installed")])
async def test_a_group_in_only_an_unsupported_version_is_not_reported_as_absent(api, versions, state):
    api.state.install(Resource("example.com/v1alpha5", "Machine", "machines"))
    harness = WatchHarness(dataclasses.replace(WIDGETS, versions=versions), ())
    async with KubeClient(AnonymousCredentials(api.url)) as client:
        await read_once_supervised(*harness.create_watches(client))
    assert harness.source.state == state
    assert ("example.com/v1alpha5 is not supported" in harness.source.detail) == (state == "error")


async def test_evicted_events_are_listed_again_once_the_storm_has_ended(api, monkeypatch):
    monkeypatch.setattr(events_module, "MAX_EVENTS", 20)
    api.state.install(Resource("v1", "Event", "events"))
    events = [
        make_event(make_object_reference("Pod", f"p{number}", "a"), "FailedMount", "text", last=1e9 + number)
        for number in range(30)
    ]
    for event in events:
        api.state.put(event)
    async with run_watches(api, EVENTS) as harness:
        assert len(await wait_until_async(lambda: harness.names)) == 20
        assert "FailedMount" in harness.source.incomplete_detail
        for event in events[10:]:
            api.state.delete(event)
        await wait_until_async(lambda: not harness.source.incomplete_detail)
        assert {event.involved.name for event in harness.store} == {f"p{number}" for number in range(10)}
