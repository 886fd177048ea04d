"""Clients that send nothing, or stop reading."""

import asyncio
import contextlib
import json
import logging
import signal
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from gpustall.collectors.base import ProblemCollector
from gpustall.core.metrics import declare_gauge
from gpustall.domain.findings import Cause, Severity
from gpustall.domain.problems import Problem
from gpustall.engine.diagnosis import Diagnosis
from gpustall.web import connections
from gpustall.web.server import Server
from gpustall.web.settings import Address, WebSettings
from tests.support.harness import CollectorHarness
from tests.support.polling import wait_until_async

FILLER = declare_gauge("gpustall_test_filler", "Filler.", "text")
CAUSE = Cause("large", "filler", "Filler.", "None.")


class LargeCollector(ProblemCollector):
    """Both bodies are larger than the kernel's socket buffers."""

    name, summary, metrics, causes = "large", "", (FILLER,), (CAUSE,)

    def diagnose(self, report, now):
        for number in range(9000):
            report.set(FILLER, 1, text=f"{number:0300}")
        for number in range(1500):
            yield Problem(cause=CAUSE, severity=Severity.INFO, summary="x" * 2000, subject=str(number))


@contextlib.asynccontextmanager
async def run_server(*collectors, **settings):
    harness = CollectorHarness(*collectors)
    server = Server(harness.monitor, WebSettings(addresses=(Address("127.0.0.1", 0),), **settings), 0)
    with contextlib.ExitStack() as stack:
        async with server.listen() as (url,), aiohttp.ClientSession(url) as http:

            def connect(path=None):
                client = stack.enter_context(socket.socket())
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                client.connect(("127.0.0.1", int(url.rpartition(":")[2])))
                if path:
                    client.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
                client.setblocking(False)
                return client

            with contextlib.closing(stack):
                yield harness, http, connect


def peek_socket(client):
    """Returns the first unread bytes of `client`: None if there are none yet, and empty once it is closed."""
    try:
        return client.recv(12, socket.MSG_PEEK)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""


async def get_status(http, path):
    async with http.get(path) as response:
        return response.status


@pytest.mark.parametrize(("path", "other_path"), [("/metrics", "/api/v1/findings"), ("/api/v1/findings", "/metrics")])
async def test_clients_that_stop_reading_hold_only_their_own_route_and_not_for_long(monkeypatch, path, other_path):
    monkeypatch.setattr(connections, "STALLED_WRITE_SECONDS", 3)
    async with run_server(LargeCollector, max_requests=2) as (_, http, connect):
        stalled = [connect(path) for _ in range(2)]
        await wait_until_async(lambda: all(map(peek_socket, stalled)))
        assert [await get_status(http, route) for route in (path, other_path, "/-/healthy")] == [503, 200, 200]
        async with asyncio.timeout(30):
            while await get_status(http, path) != 200:
                await asyncio.sleep(0.1)


async def test_the_json_is_encoded_once_for_all_clients_in_either_encoding(monkeypatch):
    encoded, json_parts = [], Diagnosis.iter_json_chunks
    monkeypatch.setattr(Diagnosis, "iter_json_chunks", lambda self: encoded.append(1) or json_parts(self))
    async with run_server(LargeCollector) as (harness, http, _):

        async def read(encoding):
            response = await http.get("/api/v1/findings", headers={"Accept-Encoding": encoding})
            return response.headers.get("Content-Encoding"), json.loads(await response.read())

        responses = await asyncio.gather(*map(read, ("gzip", "identity", "gzip")))
        assert await (await http.head("/api/v1/findings")).read() == b""
        document = (await harness.monitor.get_current_diagnosis()).document
    assert responses == [("gzip", document), (None, document), ("gzip", document)]
    assert len(encoded) == 1


async def test_a_request_that_never_ends_is_cut_off(monkeypatch):
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 1)
    async with run_server() as (_, _, connect):
        finished, silent, unfinished = connect("/-/healthy"), connect(), connect()
        unfinished.sendall(b"GET /metrics HTTP/1.1\r\nHost")
        await wait_until_async(lambda: peek_socket(silent) == peek_socket(unfinished) == b"")
        assert finished.recv(4096).endswith(b"Healthy.\n")
        assert peek_socket(finished) is None


async def test_at_the_cap_health_checks_answer_and_the_log_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(connections.resource, "getrlimit", lambda _: (20, 20))
    async with run_server() as (_, http, connect):
        scraper = connect("/-/healthy")
        await wait_until_async(lambda: peek_socket(scraper))
        scraper.recv(4096)
        idle = [connect() for _ in range(50)]
        assert await get_status(http, "/-/healthy") == 200
        await wait_until_async(lambda: [peek_socket(client) for client in idle] == [b""] * 42 + [None] * 8)
        assert peek_socket(scraper) is None
    warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert [message[:27] for message in warnings] == ["The limit of 10 connections"]


def test_a_full_log_does_not_change_the_exit_code():
    script = (
        "import asyncio, logging; from gpustall.cli.server import run_until_stopped\n"
        "async def work(): logging.warning('lost'); print(flush=True); await asyncio.sleep(60)\n"
        "run_until_stopped(work())"
    )
    with (
        Path("/dev/full").open("w") as full,
        subprocess.Popen([sys.executable, "-E", "-c", script], stdout=subprocess.PIPE, stderr=full) as process,
    ):
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
