"""Accepts connections up to a limit, and gives each a deadline, so that no client can exhaust the server."""

import asyncio
import contextlib
import errno
import logging
import math
import resource
import socket
import ssl
import struct
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512
FIRST_REQUEST_SECONDS = 10
# Longer than Prometheus keeps an idle connection, so that Prometheus closes it first.
IDLE_SECONDS = 360
STALLED_WRITE_SECONDS = 15
RESPONSE_SECONDS = 120
_SWEEP_SECONDS = 0.5
_SECONDS_BETWEEN_WARNINGS = 3600


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    deadline: float
    # None until the TLS handshake ends.
    transport: asyncio.Transport | None = None
    has_sent_request: bool = False
    is_busy: bool = False
    since: float = field(default_factory=time.monotonic)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self.is_busy:
                # A reset also frees the kernel's send buffer for a client that does not read.
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if self.transport is None:
                self.socket.shutdown(socket.SHUT_RDWR)
            else:
                self.transport.abort()


class ConnectionManager:
    """Replaces asyncio's accept loop, which has no limit and exposes a TLS connection only after its handshake."""

    def __init__(self) -> None:
        file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # The other half is for the sources.
        self._max_connections = (
            MAX_CONNECTIONS if file_limit == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, file_limit // 2)
        )
        self._connections_by_fd: dict[int, _Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._warned_at: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def accept_connections(
        self, listeners: Iterable[socket.socket], protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> AsyncIterator[None]:
        self._tasks |= {asyncio.create_task(self._run_accept_loop(listener, protocol, tls)) for listener in listeners}
        self._tasks.add(asyncio.create_task(self._enforce_deadlines()))
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    @web.middleware
    async def track_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if (connection := self._find_connection(request)) is None:
            return await handler(request)
        connection.has_sent_request = connection.is_busy = True
        connection.since, connection.deadline = time.monotonic(), math.inf
        try:
            return await handler(request)
        finally:
            connection.is_busy, connection.since = False, time.monotonic()
            connection.deadline = connection.since + IDLE_SECONDS

    async def send_response(self, request: web.Request, response: web.StreamResponse, chunks: Iterable[bytes]) -> None:
        """Writes a chunk at a time, so that a client that does not read holds no copy of the body."""
        connection = self._find_connection(request)
        final_deadline = time.monotonic() + RESPONSE_SECONDS

        def extend_deadline() -> None:
            if connection:
                connection.deadline = min(time.monotonic() + STALLED_WRITE_SECONDS, final_deadline)

        with contextlib.suppress(ConnectionError):
            extend_deadline()
            await response.prepare(request)
            for chunk in () if request.method == "HEAD" else chunks:
                await response.write(chunk)
                extend_deadline()
                await asyncio.sleep(0)
            await response.write_eof()

    def log_warning(self, message: str) -> None:
        """Logs `message` at most once an hour, because clients can trigger it at any rate."""
        if time.monotonic() - self._warned_at.get(message, -math.inf) >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at[message] = time.monotonic()
            log.warning("%s. This is logged at most once an hour.", message)

    def _find_connection(self, request: web.Request) -> _Connection | None:
        accepted = request.get_extra_info("socket")
        return self._connections_by_fd.get(accepted.fileno()) if accepted else None

    async def _run_accept_loop(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                self.log_warning(f"Cannot accept connections: {error.strerror}")
                await asyncio.sleep(_SWEEP_SECONDS)
                continue
            self._evict_connection()
            connection = _Connection(accepted, time.monotonic() + FIRST_REQUEST_SECONDS)
            self._connections_by_fd[accepted.fileno()] = connection
            task = asyncio.create_task(_attach_protocol(connection, protocol, tls))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            # An evicted connection's file descriptor is closed in a later iteration of the event loop.
            await asyncio.sleep(0)

    def _evict_connection(self) -> None:
        """At the limit, closes an old connection rather than reject the new one, which may be a health check."""
        if len(self._connections_by_fd) >= self._max_connections:
            self._drop_closed_connections()
        if len(self._connections_by_fd) >= self._max_connections:
            self.log_warning(
                f"The limit of {self._max_connections} connections is reached, so the longest idle ones are closed"
            )
            # Connections that have sent no request are evicted first, unless they are few and so probably new.
            unused_fds = [fd for fd, connection in self._connections_by_fd.items() if not connection.has_sent_request]
            candidate_fds = unused_fds if len(unused_fds) > self._max_connections // 4 else self._connections_by_fd
            self._connections_by_fd.pop(
                min(
                    candidate_fds,
                    key=lambda fd: (self._connections_by_fd[fd].is_busy, self._connections_by_fd[fd].since),
                )
            ).close()

    def _drop_closed_connections(self) -> None:
        self._connections_by_fd = {
            fd: connection for fd, connection in self._connections_by_fd.items() if connection.socket.fileno() == fd
        }

    async def _enforce_deadlines(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._drop_closed_connections()
            for connection in self._connections_by_fd.values():
                if time.monotonic() >= connection.deadline:
                    if connection.is_busy:
                        self.log_warning("A client did not read its response in time, and was disconnected")
                    connection.close()


async def _attach_protocol(
    connection: _Connection, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
) -> None:
    loop = asyncio.get_running_loop()
    try:
        connection.transport, _ = await loop.connect_accepted_socket(protocol, connection.socket, ssl=tls)
    except OSError as error:
        log.debug("a connection ended before its first request: %s", error)


def open_listeners(host: str, port: int, stack: contextlib.ExitStack) -> list[socket.socket]:
    """Returns a socket for each address of `host`, or of every interface if it is empty. `stack` closes them."""
    listeners = []
    address_infos = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    for family, _, _, _, address in dict.fromkeys(address_infos):
        try:
            listeners.append(stack.enter_context(socket.create_server(address, family=family, backlog=MAX_CONNECTIONS)))
        except OSError as error:
            # A node can have IPv6 disabled.
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
            last_error = error
    if not listeners:
        raise last_error
    for listener in listeners:
        listener.setblocking(False)
    return listeners
