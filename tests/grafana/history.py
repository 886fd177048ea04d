"""Writes series into a Prometheus's storage, for time ranges that a test cannot wait for."""

import time
from collections import defaultdict

from tests.programs.catalog import require_program
from tests.servers.server import run_command


class SeriesHistory:
    """Synthetic series. `since` and `until` are minutes after the start time, which is a whole hour."""

    def __init__(self, minutes):
        self._start = (int(time.time()) // 7200 - 12) * 7200
        self.end = self._start + 60 * minutes
        self._lines = defaultdict(list)

    def add_series(self, name, since, until, compute_value, *, interval_seconds=30, **labels):
        matchers = ",".join(f'{label}="{text}"' for label, text in {"job": "gpustall", **labels}.items())
        for second in range(round(60 * since), round(60 * until) + 1, interval_seconds):
            self._lines[name].append(f"{name}{{{matchers}}} {compute_value(second / 60)} {self._start + second}\n")

    def add_exporter(self, since, until, **labels):
        """Adds the series of an exporter that is scraped successfully and whose pod source is up."""
        for name in ("up", "gpustall_build_info"):
            self.add_series(name, since, until, lambda _: 1, **labels)
        self.add_series(
            "gpustall_collector_up", since, until, lambda _: 1, **labels, collector="admission", source="pods"
        )

    def write(self, prometheus):
        path = prometheus.directory / "history.txt"
        path.write_text("".join(line for lines in self._lines.values() for line in lines) + "# EOF\n")
        command = [
            require_program("promtool"),
            "tsdb",
            "create-blocks-from",
            "openmetrics",
            path,
            prometheus.directory / "data",
        ]
        run_command(command, environment=prometheus.environment)
