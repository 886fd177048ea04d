"""Runs a module of this package as a server."""

import sys

from tests.programs.directory import REPOSITORY
from tests.servers import web
from tests.servers.server import Server


class FakeServer(Server):
    """Runs `module` with the port and `arguments`. The module must return its state for GET /control."""

    module = ""
    tls = None

    def __init__(self, *arguments):
        super().__init__()
        self.environment["PYTHONPATH"] = str(REPOSITORY)
        self._arguments = arguments

    def build_command(self):
        return [sys.executable, "-m", self.module, self.port, *self._arguments]

    def is_ready(self):
        return self.fetch_state() is not None

    def fetch_state(self):
        return web.send_request(f"{self.url}/control", tls=self.tls).assert_ok().json()
