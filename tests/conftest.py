"""Fixtures and policy for all tests. docs/development.md describes them."""

import contextlib
import os
import platform

import pytest
from hypothesis import HealthCheck, settings

from tests.servers.kubernetes import Cluster
from tests.servers.server import Server
from tests.servers.slurm import Slurmctld

LOG_TAIL_LINE_COUNT = 40
# Modules start in this order, so that no worker begins a long one near the end. The unit tests come last.
MODULE_ORDER = (
    "tests/real/faults/",
    "tests/real/end_to_end/",
    "tests/real/test_dashboards.py",
    "tests/real/test_pod_logs.py",
    "tests/real/chart/",
    "tests/real/",
    "",
)
SKIPS_ARE_FAILURES = os.environ.get("CI") == "true" and platform.machine() == "x86_64"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="Rewrite the files in tests/golden.")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next(rank for rank, path in enumerate(MODULE_ORDER) if item.nodeid.startswith(path)))


@pytest.fixture
def start():
    """Returns a function that starts a server and returns it. The server is closed after the test."""
    with contextlib.ExitStack() as servers:
        yield servers.enter_context


@pytest.fixture(scope="module")
def start_shared():
    """Returns a function like `start`, for servers that are closed after the last test of the module."""
    with contextlib.ExitStack() as servers:
        yield servers.enter_context


@pytest.fixture(scope="module")
def cluster(start_shared):
    return start_shared(Cluster())


@pytest.fixture(scope="module")
def kubelet_cluster(start_shared):
    # gRPC is slow to import. pytest reads every global of this module, which would resolve a `lazy` import.
    from tests.servers.kubelet.cluster import KubeletCluster

    return start_shared(KubeletCluster())


@pytest.fixture
def slurmctld(start):
    return start(Slurmctld())


def pytest_sessionfinish():
    for server in list(Server.open_servers):
        server.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = _fail_if_skipped_in_ci((yield))
    if report.failed:
        for server in Server.open_servers:
            tail = server.read_log().splitlines()[-LOG_TAIL_LINE_COUNT:]
            report.sections.append((f"Log of {server.name} on {server.address}", "\n".join(tail)))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    """Turns a skip into a failure in CI. Every program is available on x86-64, so a skip hides lost coverage."""
    if SKIPS_ARE_FAILURES and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI. {report.longrepr[-1]}"
    return report
