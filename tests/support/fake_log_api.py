"""A fake API server for the pod list and `pods/log`, with the kubelet's behaviour and fault injection."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import TestServer

from gpustall.core.clock import format_rfc3339
from tests.support.builders import (
    make_condition,
    make_container,
    make_container_status,
    make_pod,
    make_pod_status,
    make_running_state,
    make_terminated_state,
    make_waiting_state,
)

START = 1_800_000_000


@dataclass
class ContainerLog:
    started_at: float
    lines: list = field(default_factory=list)
    # A new request sees only the current file, which starts at this line.
    rotated_at: int = 0
    running: bool = True


class FakePod:
    def __init__(self, api, name, containers):
        self.name = name
        self.containers = containers
        self.logs = [ContainerLog(api.now)]
        self.ready = True
        # While set, the list returns this instead of the current status.
        self.stale_status = None
        self._api = api

    def write(self, *lines, step=0.01):
        for line in lines:
            self._api.now += step
            timestamp = self._api.now
            self.logs[-1].lines.append(
                (timestamp, f"{format_rfc3339(timestamp)[:-1]}.{int(timestamp % 1 * 1e9):09d}Z ".encode() + line)
            )

    def rotate(self):
        self.logs[-1].rotated_at = len(self.logs[-1].lines)

    def crash(self):
        self.logs[-1].running = False

    def restart(self):
        self.crash()
        self.logs.append(ContainerLog(self._api.now))

    def find_previous_log(self):
        """Returns the previous log, or None. While a container waits to restart, that is also its current log."""
        return self.logs[-1] if not self.logs[-1].running else self.logs[-2] if len(self.logs) > 1 else None

    def build_status(self):
        log = self.logs[-1]
        fields = {
            "restartCount": len(self.logs) - 1,
            "state": make_running_state(log.started_at) if log.running else make_waiting_state("CrashLoopBackOff"),
            "lastState": make_terminated_state(2) if self.find_previous_log() else {},
        }
        containers = [make_container_status(name, **fields) for name in self.containers]
        return make_pod_status("Running", make_condition("Ready", self.ready), containers=containers)

    def build_manifest(self):
        containers = [make_container(name, args=[f"--{name}", "-v=3"]) for name in self.containers]
        return make_pod(self.name, "volcano", containers=containers, status=self.stale_status or self.build_status())


class FakeLogApi:
    def __init__(self):
        self.now = float(START)
        self.pods = {}
        self.log_requests = []
        # Called with each request. A response that it returns is sent instead of the normal one.
        self.intercept = lambda request: None
        self.stall_new_requests = False
        self.abort_after_bytes = None
        self._open_requests = []
        self._stalled_transports = []

    def add_pod(self, name, containers=("volcano-scheduler",)):
        self.pods[name] = FakePod(self, name, containers)
        return self.pods[name]

    def abort_streams(self):
        for request in self._open_requests:
            if request.transport:
                request.transport.abort()

    def stall_streams(self):
        self._stalled_transports += [request.transport for request in self._open_requests]

    def refuse(self, code, message="refused", path_filter=""):
        body = {"kind": "Status", "code": code, "message": message}
        self.intercept = lambda request: web.json_response(body, status=code) if path_filter in request.path else None
        self.abort_streams()

    def recover(self):
        self.intercept = lambda request: None

    @contextlib.asynccontextmanager
    async def serve(self):
        app = web.Application()
        app.router.add_get("/api/v1/namespaces/volcano/pods", self._handle_list)
        app.router.add_get("/api/v1/namespaces/volcano/pods/{pod}/log", self._handle_log)
        async with TestServer(app, host="127.0.0.1") as server:
            yield f"http://127.0.0.1:{server.port}"

    async def _handle_list(self, request):
        if (response := self.intercept(request)) is not None:
            return response
        items = [pod.build_manifest() for pod in self.pods.values()]
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})

    async def _handle_log(self, request):
        self.log_requests.append(request.query)
        if (response := self.intercept(request)) is not None:
            return response
        pod = self.pods.get(request.match_info["pod"])
        log = pod and (pod.find_previous_log() if "previous" in request.query else pod.logs[-1])
        if not log:
            return web.json_response({"kind": "Status", "message": "not found"}, status=400 if pod else 404)
        if self.stall_new_requests:
            self._stalled_transports.append(request.transport)
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        self._open_requests.append(request)
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await self._send_log(request, response, log)
        finally:
            self._open_requests = [other for other in self._open_requests if other is not request]
        return response

    async def _send_log(self, request, response, log):
        position = max(log.rotated_at, len(log.lines) - int(request.query.get("tailLines", 10**9)))
        while request.transport:
            if request.transport not in self._stalled_transports:
                since, is_last_write = (
                    request.query.get("sinceTime", ""),
                    not (log.running and "follow" in request.query),
                )
                data = b"".join(
                    line + b"\n" for timestamp, line in log.lines[position:] if format_rfc3339(timestamp) >= since
                )
                position = len(log.lines)
                if self.abort_after_bytes is not None and len(data) > self.abort_after_bytes:
                    await response.write(data[: self.abort_after_bytes])
                    self.abort_after_bytes = None
                    await asyncio.sleep(0.02)
                    return self.abort_streams()
                if data:
                    await response.write(data)
                if is_last_write:
                    return None
            await asyncio.sleep(0.003)
        return None
