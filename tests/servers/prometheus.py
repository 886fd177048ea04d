"""Prometheus and Alertmanager, with intervals short enough for tests.

- `prometheus.Prometheus({job: address}, scrape_configs=, rule_files=, alertmanager=)` scrapes and evaluates every
  second. It has `query()`, `query_value()`, `fetch_targets()`, `fetch_alerts()`, `call_api()` and `reload()`.
- `prometheus.Alertmanager(webhook, config=)` sends each alert to a `webhook.Webhook()`, whose `list_alerts("firing")`
  returns the alerts received.
"""

from urllib.parse import urlencode

import yaml

from tests.programs.catalog import require_program
from tests.servers import web
from tests.servers.server import Server


class Prometheus(Server):
    """`targets` maps a job's name to one `host:port` or a list of them; `scrape_configs` are used unchanged."""

    name = "prometheus"

    def __init__(self, targets=None, *, scrape_configs=(), rule_files=(), alertmanager=None, flags=()):
        self._program = require_program(self.name)
        super().__init__()
        self._flags = flags
        jobs = [
            {"job_name": job, "static_configs": _build_static_configs(addresses)}
            for job, addresses in (targets or {}).items()
        ]
        self.config = {
            "global": {"scrape_interval": "1s", "scrape_timeout": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [*jobs, *scrape_configs],
            "rule_files": [str(path) for path in rule_files],
        }
        if alertmanager:
            self.config["alerting"] = {
                "alertmanagers": [{"static_configs": _build_static_configs(alertmanager.address)}]
            }

    def build_command(self):
        return [
            self._program,
            f"--config.file={self._write_config()}",
            f"--storage.tsdb.path={self.directory / 'data'}",
            f"--web.listen-address={self.address}",
            "--web.enable-lifecycle",
            "--rules.alert.resend-delay=1s",
            "--scrape.discovery-reload-interval=100ms",
            *self._flags,
        ]

    def is_ready(self):
        return web.send_request(f"{self.url}/-/ready").status == 200

    def reload(self):
        """Applies changes to `config` and to the rule files."""
        self._write_config()
        web.send_request(f"{self.url}/-/reload", method="POST").assert_ok()

    def call_api(self, path, **parameters):
        """Returns the `data` field of the response from /api/v1/`path`."""
        return web.send_request(f"{self.url}/api/v1/{path}?{urlencode(parameters)}").assert_ok().json()["data"]

    def query(self, expression):
        """Returns the result of an instant query as (labels, value) pairs."""
        data = self.call_api("query", query=expression)
        if data["resultType"] == "scalar":
            return [({}, float(data["result"][1]))]
        return [(series["metric"], float(series["value"][1])) for series in data["result"]]

    def query_value(self, expression):
        """Returns the value of the single series that `expression` selects, or None if it selects none."""
        series = self.query(expression)
        assert len(series) <= 1, f"{expression} returns more than one series: {series}"
        return series[0][1] if series else None

    def fetch_targets(self):
        return self.call_api("targets")["activeTargets"]

    def fetch_alerts(self):
        return self.call_api("alerts")["alerts"]

    def _write_config(self):
        path = self.directory / "prometheus.yaml"
        path.write_text(yaml.safe_dump(self.config))
        return path


class Alertmanager(Server):
    """Sends every alert to `webhook`. Keys of `config`, such as `inhibit_rules` or `route`, override the defaults."""

    name = "alertmanager"

    def __init__(self, webhook=None, *, config=None):
        self._program = require_program(self.name)
        super().__init__()
        hooks = [{"url": webhook.url, "send_resolved": True}] if webhook else []
        self.config = {
            "route": {"receiver": "webhook", "group_by": ["..."], "group_wait": "1s", "group_interval": "1s"},
            "receivers": [{"name": "webhook", "webhook_configs": hooks}],
            **(config or {}),
        }

    def build_command(self):
        path = self.directory / "alertmanager.yaml"
        path.write_text(yaml.safe_dump(self.config))
        return [
            self._program,
            f"--config.file={path}",
            f"--storage.path={self.directory / 'data'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]

    def is_ready(self):
        return web.send_request(f"{self.url}/-/ready").status == 200

    def fetch_alerts(self):
        """Returns the current alerts, including those whose `status` shows them as inhibited or silenced."""
        return web.send_request(f"{self.url}/api/v2/alerts").assert_ok().json()


def _build_static_configs(addresses):
    return [{"targets": [addresses] if isinstance(addresses, str) else list(addresses)}]
