"""The simulated API server, with fault injection."""

import contextlib

from aiohttp import web

from gpustall.demo.api_server import ApiServer
from gpustall.demo.cluster_state import ClusterState, Resource
from gpustall.demo.loopback import serve_on_loopback


class FaultyApi:
    def __init__(self):
        self.state = ClusterState()
        self.state.install(Resource("v1", "Pod", "pods"))
        self.state.install(Resource("v1", "Node", "nodes", namespaced=False))
        self.requests = []
        # An async function of the request. Its response replaces the server's, unless it returns None.
        self.fault = None
        self.url = None

    @contextlib.asynccontextmanager
    async def serve(self):
        @web.middleware
        async def intercept(request, handler):
            self.requests.append(request)
            response = await self.fault(request) if self.fault else None
            return await handler(request) if response is None else response

        app = ApiServer(self.state).create_application()
        app.middlewares.append(intercept)
        async with serve_on_loopback(app) as self.url:
            yield self

    @property
    def lists(self):
        return [request for request in self.requests if "limit" in request.query]

    @property
    def watches(self):
        return [request for request in self.requests if "watch" in request.query]
