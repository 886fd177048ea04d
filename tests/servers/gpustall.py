"""The exporter as a process of its own."""

import sys
from pathlib import Path

import gpustall
from tests.servers import web
from tests.servers.server import Server
from tests.support.scrape import Scrape


class Gpustall(Server):
    """Runs `gpustall` with `arguments`, such as `"serve", FLAG...`. If it serves HTTPS, `tls` is an SSL context."""

    name = "gpustall"

    def __init__(self, *arguments, environment=None, executable=None, tls=None):
        super().__init__()
        self.arguments = list(arguments)
        if not executable:
            # The environment's editable install can belong to another checkout.
            self.environment["PYTHONPATH"] = str(Path(gpustall.__file__).parents[1])
        self.environment.update({name: str(value) for name, value in (environment or {}).items()})
        self._executable = [executable] if executable else [sys.executable, "-m", "gpustall"]
        self._tls = tls

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://{self.address}"

    def build_command(self):
        return [*self._executable, *self.arguments, f"--web.listen-address={self.address}"]

    def is_ready(self):
        return self.get("/-/healthy").status == 200

    def get(self, path, **options):
        return web.send_request(self.url + path, **{"tls": self._tls, **options})

    def scrape(self):
        return Scrape(self.get("/metrics").assert_ok().text)

    def fetch_findings(self):
        """Returns the decoded response of /api/v1/findings: `schema_version`, `findings` and `sources`."""
        return self.get("/api/v1/findings").assert_ok().json()
