"""A loopback proxy that injects the faults of networks and other proxies into a real server's responses.

`proxy.FaultProxy(upstream)` forwards to any server. Inside `with proxy.inject_fault(fault)`, `fault` handles the
requests: `hang_response`, `throttle_response`, `drop_connection`, `make_truncation_fault()` or
`make_response_fault(status, text)`. `wall_clock.WallClock(directory)` steps the clock of one process.
`tests/real/faults` uses both on one exporter, while an observer checks every scrape.
"""

import asyncio
import contextlib
import threading
from collections import Counter

import aiohttp
from aiohttp import web
from yarl import URL

from tests.servers.server import Startable, reserve_port

_REQUEST_HEADERS = ("Accept", "Authorization", "X-SLURM-USER-TOKEN")
_RESPONSE_HEADERS = ("Content-Type", "Date", "Retry-After")


class FaultProxy(Startable):
    """Forwards requests to `upstream`. A fault is an async function that takes an `Exchange` and returns a response."""

    def __init__(self, upstream, *, upstream_tls=None, tls=None):
        self._port = reserve_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"
        self.upstream, self.upstream_tls = upstream, upstream_tls
        self.fault = None
        # Since the fault was set: requests by path, and upstream responses by status.
        self.request_counts, self.status_counts = Counter(), Counter()
        # Since the start: requests for a page of a list, by path.
        self.list_counts = Counter()
        self._tls = tls
        self._open_exchanges = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._resources = contextlib.AsyncExitStack()

    def start(self):
        self._thread.start()
        self._run(self._listen())
        return self

    def close(self):
        self._run(self._resources.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextlib.contextmanager
    def inject_fault(self, fault):
        """Applies `fault` to new requests. Of the faults, only `hang_response` also affects open requests."""
        self.request_counts, self.status_counts, self.fault = Counter(), Counter(), fault
        try:
            yield
        finally:
            self.fault = None

    def drop_connections(self):
        self._run(self._drop_connections())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _drop_connections(self):
        for exchange in self._open_exchanges:
            exchange.close_connection()

    async def _listen(self):
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding"],
        )
        self.session = await self._resources.enter_async_context(session)
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        self._resources.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=self._tls).start()

    async def _handle(self, request):
        exchange = Exchange(self, request)
        self.request_counts[request.path] += 1
        self.list_counts[request.path] += "limit" in request.query
        self._open_exchanges.add(exchange)
        try:
            return await (self.fault or Exchange.relay)(exchange)
        except aiohttp.ClientError, ConnectionError:
            return exchange.close_connection()
        finally:
            self._open_exchanges.discard(exchange)


class Exchange:
    def __init__(self, proxy, request):
        self.proxy, self.request = proxy, request

    def close_connection(self):
        if self.request.transport:
            self.request.transport.close()
        return web.Response()

    @contextlib.asynccontextmanager
    async def forward_request(self):
        """Yields the upstream response, and the downstream response with its status and headers already sent."""
        proxy, request = self.proxy, self.request
        headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
        url = URL(proxy.upstream + request.raw_path, encoded=True)
        async with proxy.session.get(
            url, headers=headers, ssl=proxy.upstream_tls or True, allow_redirects=False
        ) as upstream_response:
            proxy.status_counts[upstream_response.status] += 1
            headers = {
                name: upstream_response.headers[name] for name in _RESPONSE_HEADERS if name in upstream_response.headers
            }
            response = web.StreamResponse(status=upstream_response.status, headers=headers)
            response.content_length = upstream_response.content_length
            await response.prepare(request)
            yield upstream_response, response

    async def relay(self):
        async with self.forward_request() as (upstream_response, response):
            async for chunk in upstream_response.content.iter_any():
                if self.proxy.fault is hang_response:
                    await response.write(chunk[: len(chunk) // 2])
                    break
                await response.write(chunk)
            # A connection that has stalled never recovers, nor ends.
            if self.proxy.fault is hang_response:
                await asyncio.Event().wait()
        return response


async def hang_response(exchange):
    """Sends the headers and half of the next chunk, and then sends nothing more."""
    return await exchange.relay()


async def drop_connection(exchange):
    return exchange.close_connection()


async def throttle_response(exchange):
    """Sends one byte per second, so that only a timeout on the whole request ends it."""
    async with exchange.forward_request() as (upstream_response, response):
        for byte in await upstream_response.read():
            await response.write(bytes([byte]))
            await asyncio.sleep(1)
    return response


def make_truncation_fault(on_truncate=lambda: None):
    """Returns a fault that sends half of the body, calls `on_truncate`, and closes the connection.

    It truncates at the end of a line, so the partial body looks complete.
    """

    async def truncate_response(exchange):
        async with exchange.forward_request() as (upstream_response, response):
            body = await upstream_response.read()
            await response.write(body[: body.rfind(b"\n", 0, len(body) // 2) + 1])
            await asyncio.to_thread(on_truncate)
        exchange.close_connection()
        return response

    return truncate_response


def make_response_fault(status, text="", content_type="text/html", **headers):
    async def send_response(exchange):
        # Error pages echo requests, including their credentials.
        body = text.replace("$HEADERS", str(dict(exchange.request.headers)))
        fields = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.Response(status=status, text=body, content_type=content_type, headers=fields)

    return send_response


def restrict_to_path(path, fault):
    """Returns a fault that applies `fault` to request paths that start with `path`, and relays the others."""
    return lambda exchange: fault(exchange) if exchange.request.path.startswith(path) else exchange.relay()
