"""Applies the access rules to every route."""

import asyncio
import math
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from gpustall.web.access.passwords import TooManyAttemptsError
from gpustall.web.access.policy import AccessPolicy
from gpustall.web.access.tls import RotatingContext, is_client_allowed

# The kubelet's probes have no password, and a refused probe would restart the exporter.
HEALTH_PATHS = frozenset({"/-/healthy", "/-/ready"})


class AccessControl:
    def __init__(self, config_file: Path) -> None:
        self._policy = AccessPolicy(config_file)

    def build_tls_context(self) -> ssl.SSLContext | None:
        """Returns the TLS context for the listeners, or None if TLS is not configured."""
        initial_context = self._policy.context
        if initial_context is None:
            return None
        context = RotatingContext(ssl.PROTOCOL_TLS_SERVER)
        context.get_current_context = lambda: self._policy.context or initial_context
        return context

    def install_middleware(self, app: web.Application) -> None:
        app.middlewares.append(self._authorize_request)
        app.on_response_prepare.append(self._set_headers)
        app.cleanup_ctx.append(self._run_reload_task)

    @web.middleware
    async def _authorize_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        rejection = await self._find_rejection(request)
        return await handler(request) if rejection is None else rejection

    async def _find_rejection(self, request: web.Request) -> web.Response | None:
        policy = self._policy
        if not is_client_allowed(policy.config.tls_server_config, request.get_extra_info("peercert")):
            return web.Response(status=403, text="This client certificate is not allowed.\n")
        # Compares the matched route, because a path has several encodings.
        resource = request.match_info.route.resource
        if resource is not None and resource.canonical in HEALTH_PATHS:
            return None
        if not policy.bucket.acquire_token():
            return _build_throttled_response(policy.bucket.interval)
        try:
            if policy.passwords and not await policy.passwords.verify_authorization(
                request.headers.get("Authorization", "")
            ):
                challenge = {"WWW-Authenticate": 'Basic realm="gpustall", charset="UTF-8"'}
                return web.Response(status=401, text="Unauthorized.\n", headers=challenge)
        except TooManyAttemptsError:
            return _build_throttled_response(1)
        return None

    async def _set_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        headers = self._policy.config.http_server_config.headers
        response.headers.update({name: value.strip() for name, value in headers.items() if value})
        # Prometheus reuses its connection indefinitely, and new certificates apply only to a new handshake.
        connection = request.get_extra_info("ssl_object")
        if connection is not None and connection.context is not self._policy.context:
            response.headers["Connection"] = "close"
            response.force_close()

    async def _run_reload_task(self, app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._policy.run_reload_loop())
        yield
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _build_throttled_response(retry_after: float) -> web.Response:
    return web.Response(status=429, text="Too many requests.\n", headers={"Retry-After": str(math.ceil(retry_after))})
