"""Runs `doctor` and `why` on a replay's objects, and on a real Prometheus that has its series."""

import functools
from typing import NamedTuple

from gpustall.core.clock import format_rfc3339
from tests.servers.prometheus import Prometheus
from tests.support.doctor import get_findings, get_why_result


class ReplayedCluster(NamedTuple):
    # The arguments that name the objects, their time and Prometheus.
    arguments: tuple[str, ...]

    @functools.cache  # noqa: B019
    def list_findings(self):
        return get_findings(*self.arguments)

    def select_findings(self, *, collector="activity", **fields):
        expected = {"collector": collector, **fields}
        return [finding for finding in self.list_findings() if expected.items() <= finding.items()]

    def list_causes(self, **fields):
        return sorted(finding["cause"] for finding in self.select_findings(**fields))

    def get_why_result(self, name, namespace):
        return get_why_result(name, "-n", namespace, *self.arguments)


def start_replay(start, replay):
    prometheus = Prometheus()
    path = replay.write(prometheus)
    start(prometheus)
    return ReplayedCluster((str(path), f"--at={format_rfc3339(replay.end)}", f"--prometheus.url={prometheus.url}"))
