"""The graphs of failed work on synthetic series in the real Prometheus."""

import contextlib
import functools

import pytest

from tests.grafana.history import SeriesHistory
from tests.grafana.view import DashboardView, Grafana
from tests.servers.prometheus import Prometheus
from tests.support.dashboard_pages import QUERIES


def add_run(history, cluster, instance, since, until, failure_minutes):
    """Adds one run of an exporter that sees a pod with 8 GPUs fail after an hour at each of `failure_minutes`."""
    labels = {"cluster": cluster, "instance": instance}
    history.add_exporter(since, until, **labels)
    history.add_series("gpustall_failure_affected_workloads", since, until, lambda _: 1, **labels)
    labels |= {"namespace": "ml", "cause": "gpu_hardware_error"}
    for name, amount in (("pods", 1), ("gpu_seconds", 8 * 3600)):

        def compute_counter(minute, amount=amount):
            return amount * sum(failure_minute <= minute for failure_minute in failure_minutes)

        first_minute = max(since, failure_minutes[0])
        history.add_series(f"gpustall_failure_{name}_total", first_minute, until, compute_counter, **labels)
    for name, value in (("workloads", 1), ("idle_gpus", 16)):
        history.add_series(f"gpustall_failure_{name}", since, until, lambda _, value=value: value, **labels, node="a")


@pytest.fixture(scope="module")
def make_view(start_shared):
    history = SeriesHistory(minutes=120)
    add_run(history, "first", "a", 0, 120, [100])
    add_run(history, "several", "a", 0, 120, [10, 70, 70, 110])
    add_run(history, "replicas", "a", 0, 120, [80, 100])
    add_run(history, "replicas", "b", 0, 120, [81, 101])
    add_run(history, "restart", "a", 0, 89.5, [70, 80])
    add_run(history, "restart", "a", 96, 120, [100])
    # Prometheus begins to scrape an exporter that has counted failures before.
    add_run(history, "late-scrape", "a", 90, 120, [1, 2, 3, 100])
    prometheus = Prometheus()
    history.write(prometheus)
    with contextlib.closing(Grafana()) as grafana:
        yield functools.partial(DashboardView, grafana, start_shared(prometheus), end=history.end, span=600, step=60)


def query_graph(view, title):
    (target,) = [target for panel, target in QUERIES if panel.name == f"nodes: {title}"]
    return list(view.query_series(target).values())


@pytest.mark.parametrize("label", ["cause", "namespace"])
@pytest.mark.parametrize(
    ("cluster", "expected"), [("first", 1), ("several", 3), ("replicas", 2), ("restart", 3), ("late-scrape", 1)]
)
def test_each_failure_of_the_last_hour_counts_once(make_view, label, cluster, expected):
    view = make_view(cluster=cluster)
    assert query_graph(view, f"Failed GPU pods in the last hour by {label}") == [expected]
    assert query_graph(view, f"GPU-hours of those runs by {label}") == [8 * expected]


def test_a_faulty_node_counts_once_with_two_replicas(make_view):
    view = make_view(cluster="replicas")
    assert query_graph(view, "Failed workloads by faulty node") == [1]
    assert query_graph(view, "GPUs held idle by faulty node") == [16]
