"""Corrects the wall clock from the API server's Date header."""

import time
from email.utils import formatdate

import pytest
from aiohttp import web

from gpustall.core.clock import SystemClock
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import AnonymousCredentials
from tests.support.faulty_api import FaultyApi

DAY = 86400


@pytest.mark.parametrize(
    ("date", "content_type", "offset"),
    [
        (formatdate(time.time() + DAY, usegmt=True), "application/json", DAY),
        (formatdate(time.time() + DAY, usegmt=True), "text/html", 0),
        ("Mon, 99 Jan 99999999999999999999 00:00:00 GMT", "application/json", 0),
        ("soon", "application/json", 0),
    ],
    ids=["the API's", "a proxy's", "out of range", "no date"],
)
async def test_only_a_date_of_the_api_server_sets_the_time(monkeypatch, date, content_type, offset):
    async def respond(request):
        return web.Response(text="{}", content_type=content_type, headers={"Date": date})

    monkeypatch.setattr("gpustall.kube.client._MAX_CLOCK_SAMPLE_SECONDS", float("inf"))
    clock = SystemClock()
    async with FaultyApi().serve() as api, KubeClient(AnonymousCredentials(api.url), clock=clock) as client:
        api.fault = respond
        await client.get("/apis")
    assert clock.get_wall_time() - time.time() == pytest.approx(offset, abs=DAY / 4)


def test_a_small_difference_leaves_this_machines_time_in_force():
    clock = SystemClock()
    clock.observe_server_time(time.time() + 4)
    assert time.time() <= clock.get_wall_time() <= time.time()
