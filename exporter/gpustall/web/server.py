"""The routes. No handler does I/O beyond its own response."""

import asyncio
import contextlib
import functools
import importlib
import logging
import os
import socket
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from gpustall.collectors.registry import NODE_COLLECTORS
from gpustall.core.cooperative import run_async
from gpustall.core.options import SettingsError
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.filters import FindingSearch
from gpustall.engine.runner import MAX_DIAGNOSIS_INTERVAL, Monitor
from gpustall.web.bodies import ChunkedResponse, GzipBody
from gpustall.web.connections import ConnectionManager, open_listeners
from gpustall.web.negotiation import accepts_gzip, choose_format
from gpustall.web.selection import FindingQuery, select_findings
from gpustall.web.settings import Address, WebSettings

# Most `gpustall node` processes never need Jinja2, YAML or bcrypt.
lazy from gpustall.web import object_view, status_page
lazy from gpustall.web.access.middleware import AccessControl
lazy from gpustall.web.why_service import WhyService

MAX_LINE_BYTES = 8190
_SHUTDOWN_SECONDS = 2.0
# Counted separately, so that clients of the page and the JSON cannot lock out Prometheus.
_SCRAPES, _PAGES = "scrapes", "requests for findings"

type _Responder = Callable[[web.Request], Awaitable[ChunkedResponse | web.Response]]


def _is_server_error(record: logging.LogRecord) -> bool:
    """Returns False for aiohttp's records of disconnects and malformed requests, which can quote a password."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)


def _format_host(address: Address) -> str:
    return f"[{address.host}]" if ":" in address.host else address.host


def _bind_address(address: Address, stack: contextlib.ExitStack) -> list[socket.socket]:
    try:
        return open_listeners(address.host, address.port, stack)
    except OSError as error:
        reason = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
        raise SettingsError(
            f"cannot listen on {_format_host(address)}:{address.port}: {reason}. Choose another with "
            f"--web.listen-address."
        ) from None


class Server:
    def __init__(self, monitor: Monitor, settings: WebSettings, default_port: int, *, notice: str = "") -> None:
        """`notice` is shown at the top of the status page."""
        self._monitor = monitor
        self._settings = settings
        self._addresses = settings.addresses or (Address("", default_port),)
        self._notice = notice
        self._connections = ConnectionManager()
        self._in_progress: Counter[str] = Counter()
        self._json_lock = asyncio.Lock()
        self._page_lock = asyncio.Lock()
        # Each is used under one of these locks.
        self._json_search, self._page_search = FindingSearch(), FindingSearch()
        self._unfiltered_json: tuple[weakref.ref[Diagnosis], GzipBody] | None = None
        self._exposition_lock = asyncio.Lock()
        has_objects = any(collector.name not in NODE_COLLECTORS for collector in monitor.collectors)
        self._why = WhyService(monitor) if has_objects else None
        self._guard = None
        if settings.config_file:
            self._guard = AccessControl(settings.config_file)
        if not settings.disable_exporter_metrics:
            monitor.include_process_metrics()

    def create_application(self) -> web.Application:
        app = web.Application(middlewares=[self._connections.track_request])
        app.router.add_get(self._settings.telemetry_path, self._limit_concurrency(_SCRAPES, self._handle_metrics))
        for collector in self._monitor.collectors:
            for endpoint in collector.endpoints:
                responder = functools.partial(self._handle_metrics, endpoint=endpoint)
                app.router.add_get(f"/metrics/{endpoint}", self._limit_concurrency(_SCRAPES, responder))
        app.router.add_get("/", self._limit_concurrency(_PAGES, self._handle_status_page))
        app.router.add_get("/api/v1/findings", self._limit_concurrency(_PAGES, self._handle_findings))
        if self._why:
            app.router.add_get("/api/v1/why", self._limit_concurrency(_PAGES, self._handle_why))
        app.router.add_get("/-/healthy", self._handle_healthy)
        app.router.add_get("/-/ready", self._handle_ready)
        if self._guard:
            self._guard.install_middleware(app)
        return app

    @contextlib.asynccontextmanager
    async def listen(self) -> AsyncIterator[list[str]]:
        """Listens on every address, and yields a URL for each."""
        logging.getLogger("aiohttp.server").addFilter(_is_server_error)
        runner = web.AppRunner(
            self.create_application(),
            access_log=None,
            shutdown_timeout=_SHUTDOWN_SECONDS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            # No route reads a body, so none is decompressed.
            auto_decompress=False,
        )
        await runner.setup()
        tls = self._guard.build_tls_context() if self._guard else None
        try:
            with contextlib.ExitStack() as stack:
                bound = [(address, _bind_address(address, stack)) for address in self._addresses]
                listeners = [listener for _, sockets in bound for listener in sockets]
                assert runner.server is not None
                async with self._connections.accept_connections(listeners, runner.server, tls):
                    scheme = "https" if tls else "http"
                    yield [
                        f"{scheme}://{_format_host(address) or 'localhost'}:{sockets[-1].getsockname()[1]}"
                        for address, sockets in bound
                    ]
        finally:
            await runner.cleanup()

    def _limit_concurrency(self, group: str, responder: _Responder) -> Handler:
        """Wraps `responder` in the concurrency limit of `group`. A request counts until its body is sent."""

        async def handle_request(request: web.Request) -> web.StreamResponse:
            if 0 < self._settings.max_requests <= self._in_progress[group]:
                message = f"The limit of {self._settings.max_requests} {group} at once is reached"
                self._connections.log_warning(f"{message}, so further ones get 503")
                return web.Response(status=503, text=f"{message}.\n")
            self._in_progress[group] += 1
            try:
                result = await responder(request)
                if isinstance(result, web.Response):
                    await self._connections.send_response(request, result, ())
                    return result
                response = web.StreamResponse(status=result.status, headers=result.headers)
                response.content_length = result.length
                await self._connections.send_response(request, response, result.chunks)
                return response
            finally:
                self._in_progress[group] -= 1

        return handle_request

    async def _handle_metrics(
        self, request: web.Request, endpoint: str | None = None
    ) -> ChunkedResponse | web.Response:
        diagnosis = await self._monitor.get_current_diagnosis()
        if endpoint is not None and endpoint not in diagnosis.endpoints:
            # An empty 200 would be interpreted as a healthy, empty cluster.
            return web.Response(status=503, text=f"There is no recent data for {endpoint}. The page at / says why.\n")
        format = choose_format(request.headers.get("Accept", ""))
        gzip = accepts_gzip(request.headers.get("Accept-Encoding", ""))
        headers = {"Content-Type": format.value, "Vary": "Accept, Accept-Encoding"}
        if gzip:
            headers["Content-Encoding"] = "gzip"
        # Concurrent requests reuse the body that the first one builds.
        async with self._exposition_lock:
            body = await run_async(diagnosis.create_exposition_task(format, gzip=gzip, endpoint=endpoint))
        return ChunkedResponse.from_bytes(headers, body)

    async def _handle_findings(self, request: web.Request) -> ChunkedResponse:
        async with self._json_lock:
            body = await self._build_findings_body(
                await self._monitor.get_current_diagnosis(), FindingQuery.from_parameters(request.query)
            )
        return body.build_response("application/json", gzip=accepts_gzip(request.headers.get("Accept-Encoding", "")))

    async def _build_findings_body(self, diagnosis: Diagnosis, query: FindingQuery) -> GzipBody:
        if query.finding_filter or query.resolved:
            selection = await run_async(select_findings(self._monitor, diagnosis, query, self._json_search))
            return await run_async(GzipBody.compress_parts(selection.iter_json_chunks()))
        if self._unfiltered_json is None or self._unfiltered_json[0]() is not diagnosis:
            self._unfiltered_json = (
                weakref.ref(diagnosis),
                await run_async(GzipBody.compress_parts(diagnosis.iter_json_chunks())),
            )
        return self._unfiltered_json[1]

    async def _handle_why(self, request: web.Request) -> ChunkedResponse:
        assert self._why is not None
        status, body = await self._why.build_response(request.query.get("name", ""), request.query.get("namespace", ""))
        headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
        if status is HTTPStatus.SERVICE_UNAVAILABLE:
            headers["Retry-After"] = str(round(MAX_DIAGNOSIS_INTERVAL))
        return ChunkedResponse.from_bytes(headers, body, status)

    async def _handle_status_page(self, request: web.Request) -> ChunkedResponse:
        query, view = FindingQuery.from_parameters(request.query), None
        finding_filter = query.finding_filter
        if self._why and finding_filter.object_name and self._monitor.is_ready:
            view, diagnosis = await self._why.run_query(
                lambda monitor, diagnosis: object_view.build_object_view(finding_filter, monitor, diagnosis)
            )
        else:
            diagnosis = await self._monitor.get_current_diagnosis()
        # Renders one page at a time, so that concurrent requests do not delay scrapes.
        async with self._page_lock:
            # Resolving the lazy import on the event loop would block it.
            await asyncio.to_thread(importlib.import_module, "gpustall.web.status_page")
            selection = await run_async(select_findings(self._monitor, diagnosis, query, self._page_search, view))
            page = status_page.render_page(selection, self._monitor, self._settings.telemetry_path, self._notice)
            body = await run_async(page)
        response = body.build_response(
            "text/html; charset=utf-8", gzip=accepts_gzip(request.headers.get("Accept-Encoding", ""))
        )
        return ChunkedResponse({**response.headers, **status_page.HEADERS}, response.length, response.chunks)

    async def _handle_healthy(self, request: web.Request) -> web.Response:
        """Returns 200 regardless of the sources: a restart would lose the counters and hide the failure."""
        return web.Response(text="Healthy.\n")

    async def _handle_ready(self, request: web.Request) -> web.Response:
        if self._monitor.is_ready:
            return web.Response(text="Ready.\n")
        return web.Response(status=503, text="Still reading the sources for the first time.\n")
