"""Oversized responses to gpustall's clients, and malformed requests to its server."""

import asyncio
import contextlib
import functools
import logging
import tracemalloc
import zlib

import pytest
from aiohttp import web

from gpustall.collectors.slurm.responses import MAX_BODY_BYTES
from gpustall.core.http import MIB, HttpClient
from gpustall.core.sources import SourceError
from gpustall.demo.loopback import serve_on_loopback
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import AnonymousCredentials
from gpustall.web.server import MAX_LINE_BYTES, Server
from gpustall.web.settings import Address, WebSettings
from tests.support.harness import CollectorHarness

SECRET = b"c2VjcmV0"
HEAD = b"GET /metrics HTTP/1.1\r\nHost: x\r\n"


@functools.cache
def make_gzip_bomb():
    compressor = zlib.compressobj(wbits=31)
    first, later = (compressor.compress(bytes(MIB)) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + later * 4096


async def read_from_api_server(url):
    async with KubeClient(AnonymousCredentials(url)) as client:
        await client.get("/")


async def read_from_slurmctld(url):
    async with HttpClient(timeout=60, max_bytes=MAX_BODY_BYTES) as client:
        await client.get(url)


@pytest.mark.parametrize(
    ("read", "status", "limit"),
    [(read_from_api_server, 200, 64), (read_from_api_server, 500, 1), (read_from_slurmctld, 200, 32)],
)
async def test_a_gzip_bomb_is_refused_in_little_more_memory_than_the_limit(read, status, limit):
    async def respond(request):
        return web.Response(status=status, body=make_gzip_bomb(), headers={"Content-Encoding": "gzip"})

    app = web.Application()
    app.router.add_get("/", respond)
    async with serve_on_loopback(app) as url:
        tracemalloc.start()
        try:
            with pytest.raises(SourceError, match=f"larger than the limit of {limit} MiB"):
                await read(url)
            assert tracemalloc.get_traced_memory()[1] < (limit + 48) * MIB
        finally:
            tracemalloc.stop()


@pytest.fixture
async def port(monkeypatch):
    monkeypatch.setattr(logging.getLogger("aiohttp.server"), "filters", [])
    server = Server(CollectorHarness().monitor, WebSettings(addresses=(Address("127.0.0.1", 0),)), 0)
    async with server.listen() as (url,):
        yield int(url.rpartition(":")[2])


async def request_status(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(request)
        return int((await reader.readline()).split()[1])


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (HEAD + b"Authorization: Basic " + SECRET + b"\x01\r\n\r\n", 400),
        (HEAD + b"Authorization: Basic " + SECRET + b"x" * MAX_LINE_BYTES + b"\r\n\r\n", 400),
        (b"GET /?token=" + SECRET + b"x" * MAX_LINE_BYTES + b" HTTP/1.1\r\n\r\n", 400),
        (HEAD + b"A: b\r\n" * 200 + b"\r\n", 400),
        (b"\x16\x03\x01\x02\x00" + SECRET + b"\r\n\r\n", 400),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + SECRET + b"\r\n", 400),
        (HEAD + b"Content-Encoding: gzip\r\nContent-Length: 8\r\n\r\n" + SECRET, 200),
        (HEAD + b"Content-Length: 1000000000\r\n\r\n" + SECRET, 200),
        (HEAD + b"Accept: \xff;q=nan,*/*;q=1e999,;;=\r\nAccept-Encoding: ,;q\r\n\r\n", 200),
        (b"GET /?namespace=%ff%00&collector=%ed%a0%80\xff HTTP/1.1\r\nHost: x\r\n\r\n", (200, 400)),
    ],
    ids=["control", "long header", "long path", "many headers", "TLS", "chunks", "gzip", "body", "weights", "query"],
)
async def test_a_malformed_request_gets_a_response_and_not_logged(port, caplog, request_bytes, status):
    assert await request_status(port, request_bytes) in (status if isinstance(status, tuple) else (status,))
    assert await request_status(port, HEAD + b"\r\n") == 200
    assert caplog.text == ""


@pytest.mark.parametrize("path", ["/", "/metrics", "/api/v1/findings"])
async def test_a_client_that_leaves_is_not_logged(port, caplog, path):
    request = f"GET {path} HTTP/1.1\r\nHost: x\r\nAccept-Encoding: gzip\r\n\r\n".encode()
    for length in (10, len(request)):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request[:length])
        writer.transport.abort()
    assert await request_status(port, request) == 200
    assert caplog.text == ""
