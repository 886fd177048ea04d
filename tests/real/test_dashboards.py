"""The dashboards on the real Prometheus and through Grafana's libraries."""

import asyncio
import colorsys
import contextlib
import functools
import json
import math
import re
import threading
import time
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import pytest

from gpustall.collectors.registry import load_collector_types
from gpustall.demo.api_server import ApiServer
from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.incidents import INCIDENTS
from gpustall.demo.loopback import serve_on_loopback
from tests.grafana import layout
from tests.grafana.history import SeriesHistory
from tests.grafana.view import DashboardView, Grafana
from tests.servers import web
from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.support.dashboard_pages import GRAPHS, PAGES, PANELS, QUERIES, TABLES, TILES, get_panel
from tests.support.nvml import build_stub
from tests.support.polling import wait_until
from tools.dashboards.stages import STAGES

STAGE_TITLES = [stage.title for stage in STAGES.values()]
STAGE_BY_COLLECTOR = {collector: stage for stage in STAGES.values() for collector in stage.collectors}
EXPORTERS = "overview: Exporters scraped"
CAUSES, LOCATIONS = "overview: Why: causes", "overview: Where: workloads and nodes"
LOST, MISSING = "overview: Lost GPUs by root cause and namespace", "overview: Why a stage is Unknown"
HOURS = "overview: GPU-hours lost"
# The demo's failures precede its exporter, and none is a node's fault. These graphs are tested on synthetic series.
FAILURE_GRAPHS = [graph.name for graph in GRAPHS if re.search("in the last hour|those runs|faulty node", graph.name)]
UNKNOWN, NOT_READ = ("Unknown", "purple"), ("Not read", "#6e7079")
LONG_NODE_NAMES = ("gke-prod-a100-pool-8f3c2a1b-x7k2", "ip-10-123-145-201.us-east-2.compute.internal")


def make_job(name, *targets):
    """Returns a scrape job. Each of `targets` is a (server, labels) pair."""
    static = [{"targets": [server.address], "labels": labels} for server, labels in targets]
    return {"job_name": name, "scrape_interval": "2s", "scrape_timeout": "2s", "static_configs": static}


def render_stages(view):
    return {title: view.render_tile(f"overview: {title}")[0] for title in STAGE_TITLES}


def list_green_tiles(view):
    return {tile.name for tile in TILES if any(colour == "green" for _, colour in view.render_values(tile))}


def is_green_hue(colour):
    if not colour.startswith("#"):
        return colour == "green"
    hue, _, saturation = colorsys.rgb_to_hls(*(part / 255 for part in bytes.fromhex(colour[1:7])))
    return 70 <= 360 * hue <= 170 and saturation > 0.15


@pytest.fixture(scope="module")
def grafana():
    with contextlib.closing(Grafana()) as process:
        yield process


@pytest.fixture(scope="module")
def demo(start_shared):
    return start_shared(Gpustall("demo", "--demo.period=2h", "--slurm.names=normalised"))


@pytest.fixture(scope="module")
def incidents(start_shared, demo):
    """The demo, scraped as a single exporter, as two replicas in one cluster, and as the only one in another."""
    replicas = [(demo, {"cluster": "east", "instance": name, "pod": name}) for name in "ab"]
    jobs = [make_job("lone", (demo, {})), make_job("fleet", *replicas, (demo, {"cluster": "west"}))]
    prometheus = start_shared(Prometheus(scrape_configs=jobs))
    warmed_up_query = 'count(count_over_time(gpustall_findings{cause="gang_stuck"}[30s]) >= 6)'
    wait_until(lambda: prometheus.query_value(warmed_up_query) == 4, timeout=120)
    # GPU-hours are sampled on the half minute.
    loss_query = "count(count by (instance, cluster) (irate(gpustall_lost_gpu_seconds_total[5m]) > 0))"
    wait_until(lambda: prometheus.query_value(f"last_over_time({loss_query}[1m:30s] offset 3s)") == 4, timeout=120)
    return prometheus


@pytest.fixture(scope="module")
def make_view(grafana, incidents, demo):
    """Returns a function that creates views of the demo, all at one timestamp."""
    return functools.partial(DashboardView, grafana, incidents, end=time.time() - 2, status_page=demo.url)


@pytest.fixture(scope="module")
def query_exported(incidents, make_view):
    """Returns a function that lists a metric's (labels, value) pairs for the single exporter at that timestamp."""

    def query_exported(name):
        return [
            (dict(labels), value)
            for labels, value in make_view().query_series({"expr": f'{name}{{job="lone"}}'}).items()
        ]

    return query_exported


def test_every_query_returns_data_on_the_demo_and_no_tile_is_unknown(make_view):
    view = make_view(job="lone")
    results = {f"{panel.name} {target['refId']}": view.query_series(target) for panel, target in QUERIES}
    empty = [name for name, series in results.items() if not series or any(map(math.isnan, series.values()))]
    assert set(empty) <= {f"{name} A" for name in (MISSING, *FAILURE_GRAPHS)}
    assert [tile.name for tile in TILES if {UNKNOWN, NOT_READ} & set(view.render_values(tile))] == []


def test_a_tile_with_an_empty_result_is_unknown(make_view):
    for tile in TILES:
        values = make_view().render(tile, [[] for _ in tile.targets])
        assert {(value["text"], value["colour"]) for value in values} == {UNKNOWN}, tile.name


def test_every_tables_queries_merge_into_whole_rows_under_their_headings(make_view):
    view = make_view()
    for table in (table for table in TABLES if table.name != MISSING):
        first, *others = (view.query_series(target) for target in table.targets)
        assert all(column.keys() <= first.keys() for column in others), table.name
        columns = view.render(table)
        headings = [column["heading"] for column in columns]
        assert len(set(headings)) == len(headings), table.name
        assert set(headings) <= set(table.model["transformations"][-1]["options"]["renameByName"].values())
        assert {len(column["cells"]) for column in columns} == {len(first)}, table.name


def test_an_empty_overview_table_has_no_stray_headings(make_view):
    for name in (CAUSES, LOCATIONS, MISSING):
        assert make_view().render(name, [[]]) == []


def test_the_variables_offer_what_is_scraped(incidents, make_view):
    def query_variable_values(page, name):
        (variable,) = [
            variable for variable in PAGES[f"gpustall-{page}"]["templating"]["list"] if variable["name"] == name
        ]
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        return incidents.call_api(f"label/{label}/values", **{"match[]": make_view().interpolate(selector)})

    assert (query_variable_values("overview", "cluster"), query_variable_values("overview", "job")) == (
        ["east", "west"],
        ["fleet", "lone"],
    )
    assert len(query_variable_values("overview", "instance")) == 3
    assert {"research", "vision"} <= set(query_variable_values("scheduling", "namespace"))
    assert {"gpu-01", "gpu-03"} <= set(query_variable_values("nodes", "node"))
    assert {"infer", "train"} <= set(query_variable_values("slurm", "partition"))


def test_the_filters_narrow_tables_and_graphs_and_leave_the_stages_alone(make_view):
    assert set(make_view(namespace="research").render_rows(LOCATIONS, "Namespace")) == {("research",)}
    assert set(make_view(node=["gpu-03", "gpu-14"]).render_rows(LOCATIONS, "Node")) == {("gpu-03",), ("gpu-14",)}
    assert make_view(job="lone", node="gpu-03").render_rows("nodes: GPU nodes", "Node", "NVML") == [("gpu-03", "fails")]
    assert make_view(job="lone", partition="train").render_rows("slurm: Partitions", "Partition") == [("train",)]
    assert list(make_view(job="lone", partition="train").render_lines("slurm: Waiting jobs")) == ["simulated train"]
    assert render_stages(make_view(namespace="none", node="none")) == render_stages(make_view())


def test_the_overview_accounts_for_the_demos_gpus(make_view, query_exported):
    view = make_view(job="lone")
    states = {labels["state"]: f"{gpus:g}" for labels, gpus in query_exported("gpustall_gpus")}
    assert [(value["name"], value["text"], value["colour"]) for value in view.render("overview: GPUs by state")] == [
        ("In use", states["in_use"], "text"),
        ("Free", states["free"], "text"),
        ("Idle", states["idle"], "orange") if "idle" in states else ("Idle", "Not read", "#6e7079"),
        ("Blocked", states["blocked"], "orange"),
        ("Unavailable", states["unavailable"], "orange"),
    ]
    lost = {
        (labels["collector"], labels["cause"], labels.get("namespace", "-"), f"{gpus:g}")
        for labels, gpus in query_exported("gpustall_lost_gpus")
    }
    rows = [row for row in view.render_rows(LOST, "Collector", "Cause", "Namespace", "GPUs now") if row[-1] != "0"]
    assert set(rows) == lost
    assert [float(row[-1]) for row in rows] == sorted((float(row[-1]) for row in lost), reverse=True)
    waiting = Counter()
    for labels, gpus in query_exported("gpustall_waiting_gpus"):
        waiting[labels["outlook"] == "stuck"] += gpus
    assert view.render_values("overview: Waiting GPUs") == [
        (f"{waiting[True]:g}", "orange"),
        (f"{waiting[False]:g}", "text"),
    ]


def test_the_overview_shows_every_finding_with_its_stage_meaning_and_location(make_view, query_exported):
    view = make_view(job="lone")
    meanings = {
        (cause.collector, cause.name): cause.meaning
        for collector in load_collector_types()
        for cause in collector.causes
    }
    expected = {
        (labels["severity"].title(), STAGE_BY_COLLECTOR[labels["collector"]].title, labels["cause"]): (
            meanings[labels["collector"], labels["cause"]],
            f"{count:g}",
        )
        for labels, count in query_exported("gpustall_findings")
    }
    causes = view.render_rows(CAUSES, "Severity", "Stage", "Cause", "Meaning", "Count")
    assert {row[:3]: row[3:] for row in causes} == expected
    faults = {key for key in expected if key[0] != "Info"}
    assert render_stages(view) == {
        title: min((severity for severity, stage, _ in faults if stage == title), default="OK")
        for title in STAGE_TITLES
    }

    locations = view.render_rows(LOCATIONS, "Severity", "Stage", "Cause", "Namespace", "Workload or partition", "Node")
    assert {row[1:3] for row in locations} == {key[1:] for key in faults}
    assert {
        ("Critical", "Admission", "nvml_init", "search", "embedder", "gpu-03"),
        ("Critical", "Autoscaler", "query_empty", "slurm", "amber", "-"),
        ("Warning", "GPUs", "node_unhealthy", "-", "-", "gpu-14"),
        ("Warning", "Scheduler", "node_selector", "search", "reranker", "-"),
    } <= set(locations)
    for rows in (causes, locations):
        severities = [row[0] for row in rows]
        assert severities == sorted(severities, key=["Critical", "Warning", "Info"].index)
    assert view.render_rows(LOCATIONS, "Severity", cell_field="colour")[0] == ("red",)


def test_cells_have_their_words_units_and_colours(make_view):
    view = make_view(job="lone")
    scalers = view.render_rows("autoscaling: Scalers", "Name", "Blocked", "Ready in KEDA", "Jobs waiting")
    assert ("amber", "yes", "yes", "14") in scalers
    assert ("red",) in view.render_rows("nodes: Nodes with rejections", "State", cell_field="colour")
    for (text,) in view.render_rows("scheduling: Waiting pods", "Oldest"):
        assert re.fullmatch(r"[\d.]+ (s|mins?|hours?|days?)", text)


def test_graphs_tell_their_lines_apart_and_draw_no_fault_in_green(make_view):
    healthy_pattern = "in_use|allocated|mixed|success|commit|committed|completed|safe"
    faults = {cause.name for collector in load_collector_types() for cause in collector.causes}
    faults |= {"down", "error", "failed", "unsafe", "stuck", "blocked", "unavailable", "panics", "drained", "gpu-03"}
    seen_faults = set()
    for graph in GRAPHS:
        lines = make_view().render_lines(graph)
        assert lines or graph.name in FAILURE_GRAPHS, graph.name
        for name, points in lines.items():
            last_word = name.split()[-1]
            if re.fullmatch(healthy_pattern, last_word):
                assert is_green_hue(points[-1]["colour"]), (graph.name, name)
            elif (named_faults := faults & set(name.split())) and graph.name != "nodes: Slowest probes":
                assert not is_green_hue(points[-1]["colour"]), (graph.name, name)
                seen_faults |= named_faults
    assert {"down", "error", "unsafe", "nvml_init", "gpu-03"} <= seen_faults
    assert len(make_view(job="lone").render_lines("nodes: Slowest probes")) == 5
    (points,) = make_view(job="lone").render_lines("scheduling: Volcano scheduler state").values()
    assert (points[-1]["text"], points[-1]["colour"]) == ("cycling", "green")


def test_links_keep_the_selection_and_lead_to_pages_that_exist(make_view, demo):
    view = make_view(cluster="east", job="fleet")
    expected_parameters = {
        "from": ["now-1h"],
        "var-datasource": ["chosen"],
        "var-cluster": ["east"],
        "var-job": ["fleet"],
    }
    links = set()
    for stage in STAGES.values():
        ((link,),) = [value["links"] for value in view.render(f"overview: {stage.title}")]
        assert get_panel(f"{urlsplit(link).path.removeprefix('/d/gpustall-')}: {stage.title}")
        links.add(link)
    for table in TABLES:
        table_links = {link for column in view.render(table) for cell in column["cells"] for link in cell["links"]}
        assert table_links or table.name in (MISSING, "overview: Sources"), table.name
        links |= table_links
    to_status_page = {link for link in links if link.startswith(demo.url)}
    for url in map(urlsplit, links - to_status_page):
        assert url.path.split("/")[2] in PAGES
        parameters = parse_qs(url.query, strict_parsing=True)
        assert expected_parameters.items() <= parameters.items(), url
    for link in to_status_page:
        assert web.send_request(link).status == 200, link

    headings = ("Stage", "Cause", "Node")
    rows = dict(
        zip(
            view.render_rows(LOCATIONS, *headings),
            view.render_rows(LOCATIONS, *headings, cell_field="links"),
            strict=True,
        )
    )
    (stage,), (cause,), (node,) = rows["GPUs", "node_unhealthy", "gpu-14"]
    assert stage.startswith("/d/gpustall-nodes/") and node.startswith("/d/gpustall-nodes?")
    assert parse_qs(node)["var-node"] == ["gpu-14"]
    assert b"gpu-14" in web.send_request(cause).body
    assert parse_qs(rows["Scheduler", "node_selector", "-"][2][0])["var-node"] == ["All"]


@pytest.mark.parametrize("screen", [layout.LAPTOP_WIDTH, layout.DESKTOP_WIDTH])
def test_titles_headings_causes_and_long_node_names_fit(grafana, make_view, screen):
    assert [panel.name for panel in PANELS if not layout.fits_title(grafana, panel, screen)] == []
    longest_cause = max(
        (cause.name for collector in load_collector_types() for cause in collector.causes), key=grafana.measure_width
    )
    # The Cluster column appears only with that label.
    view = make_view(job="lone" if screen == layout.LAPTOP_WIDTH else "fleet")
    truncated = []
    for table in TABLES:
        columns = view.render(table)
        for column in columns:
            extra = {"Node": LONG_NODE_NAMES, "Cause": [longest_cause]}.get(column["heading"], [])
            column["cells"] += [{"text": text, "width": grafana.measure_width(text)} for text in extra]
        truncated += [(table.name, heading) for heading in layout.iter_truncated_headings(table, columns, screen)]
        # On a laptop, wide tables scroll, and a sentence or a long name expands on hover.
        flexible = {column["heading"] for column in columns if "width" not in column["custom"]}
        for heading, text in layout.iter_truncated_cells(table, columns, screen):
            if screen == layout.DESKTOP_WIDTH or heading not in flexible:
                truncated.append((table.name, heading, text))
        if layout.has_horizontal_scrollbar(table, columns, screen):
            assert screen == layout.LAPTOP_WIDTH and table.page != "gpustall-overview", table.name
        assert not any(column["custom"]["inspect"] for column in columns)
    assert not truncated, "\n".join(map(str, truncated))


def test_two_replicas_double_nothing_and_two_clusters_add_up(make_view, query_exported):
    both, first, second = (make_view(cluster="east", instance=names) for names in (["a", "b"], "a", "b"))
    for panel, target in QUERIES:
        if panel.name == EXPORTERS:
            continue
        # Which nodes are in the top differs from scrape to scrape.
        unlimited_target = target | {"expr": re.sub(r"topk\(\d+", "topk(1000", target["expr"])}
        combined, *per_replica = (view.query_series(unlimited_target) for view in (both, first, second))
        assert combined.keys() == per_replica[0].keys() | per_replica[1].keys(), panel.name
        for labels, value in combined.items():
            replica_values = [series[labels] for series in per_replica if labels in series]
            if "irate(" in target["expr"]:
                # It is exact only at real scrape intervals, and is tested on synthetic series.
                continue
            if "rate(" in target["expr"]:
                # The two are scraped at different times, so their rates differ a little.
                assert 0.6 * min(replica_values) <= value <= 1.4 * max(replica_values), panel.name
            else:
                assert min(replica_values) <= value <= max(replica_values), panel.name
    (stuck,) = [
        pods for labels, pods in query_exported("gpustall_scheduling_waiting_pods") if labels["outlook"] == "stuck"
    ]
    assert (both.render_tile(EXPORTERS)[0], both.render_tile("scheduling: Pods stuck")[0]) == ("2", f"{stuck:g}")
    assert make_view(job="fleet").render_tile("scheduling: Pods stuck")[0] == f"{2 * stuck:g}"


@pytest.fixture(scope="module")
def make_history_view(grafana, start_shared):
    """Returns a function that creates views of three hours of synthetic series, with one cluster for each case."""
    history = SeriesHistory(minutes=180)

    def add_loss(cluster, instance, since, until, gpus=8, loss=(30, 150)):
        """Adds one run of an exporter, whose counter starts at 0."""
        labels = {"cluster": cluster, "instance": instance}
        history.add_exporter(since, until, **labels)
        first = max(since, loss[0])
        attribution = {"collector": "capacity", "cause": "gpus_missing"}

        def compute_counter(minute):
            return gpus * 60 * (min(minute, loss[1]) - first)

        history.add_series("gpustall_lost_gpu_seconds_total", first, until, compute_counter, **labels, **attribution)
        history.add_series("gpustall_gpus", since, until, lambda _: 0, **labels, state="blocked")

    add_loss("single", "a", 0, 180)
    for instance in "ab":
        add_loss("replicas", instance, 0, 180)
    add_loss("restart", "a", 0, 89.5)
    add_loss("restart", "a", 90, 180)
    add_loss("replaced", "a", 0, 90)
    add_loss("replaced", "b", 89, 180)
    history.add_exporter(0, 180, cluster="healthy", instance="a")
    history.add_series("gpustall_gpus", 0, 180, lambda _: 0, cluster="healthy", instance="a", state="blocked")
    history.add_exporter(0, 180, cluster="no-accounting", instance="a")

    labels = {"cluster": "brief", "instance": "a"}
    history.add_exporter(0, 180, **labels)
    finding = {"collector": "admission", "cause": "nvml_init", "severity": "critical"}
    history.add_series("gpustall_findings", 62, 81, lambda _: 1, **labels, **finding)
    source = {"collector": "admission", "source": "nodes"}
    history.add_series("gpustall_collector_up", 0, 180, lambda minute: int(not 125 < minute < 135), **labels, **source)

    storm = {"cluster": "slow", "instance": "a", "node": "gpu-03", "cause": "nvml_init"}
    history.add_series(
        "gpustall_admission_rejections_total", 0, 180, lambda minute: 480 * minute, interval_seconds=60, **storm
    )
    prometheus = Prometheus()
    history.write(prometheus)
    return functools.partial(DashboardView, grafana, start_shared(prometheus), end=history.end, span=3 * 3600, step=60)


@pytest.mark.parametrize(
    ("cluster", "missed_seconds"), [("single", 0), ("replicas", 0), ("restart", 30), ("replaced", 0)]
)
def test_gpu_hours_are_right_with_replicas_and_across_restarts(make_history_view, cluster, missed_seconds):
    view, hours = make_history_view(cluster=cluster), 8 * (7200 - missed_seconds) / 3600
    assert view.render_tile(HOURS) == (f"{hours:.1f}", "orange")
    assert view.render_rows(LOST, "Cause", "GPUs now", "GPU-hours") == [("gpus_missing", "0", f"{hours:.1f}")]


def test_gpu_hours_follow_the_time_range_and_are_zero_only_when_that_is_known(make_history_view):
    assert make_history_view(cluster="single", span=3600).render_tile(HOURS)[0] == "4.0"
    assert make_history_view(cluster=["single", "replicas"]).render_tile(HOURS)[0] == "32.0"
    assert make_history_view(cluster="healthy").render_tile(HOURS) == ("0.0", "green")
    assert make_history_view(cluster="no-accounting").render_tile(HOURS) == UNKNOWN
    assert set(make_history_view(cluster="no-accounting").render_values("overview: GPUs by state")) == {UNKNOWN}


def test_a_short_incident_and_a_short_outage_stay_visible_over_seven_days(make_history_view):
    view = make_history_view(cluster="brief", span=7 * 86400, step=1800)
    states = [point["text"] for point in view.render_lines("overview: Stages")["Admission"]]
    assert states[-6:] == ["OK", "OK", "Critical", "OK", "Unknown", "OK"]
    assert list(view.render_lines("overview: Findings by cause")) == ["brief admission nvml_init"]


def test_rates_are_drawn_when_the_scrape_interval_exceeds_the_data_sources_setting(make_history_view):
    (points,) = (
        make_history_view(cluster="slow", scrape=15, step=15, span=600)
        .render_lines("nodes: Rejections by cause")
        .values()
    )
    assert [point["text"] for point in points] == ["8.00 ops/s"] * 41


class IncidentFreeCluster:
    """The simulated cluster with every incident fixed, on a thread of its own, until it is closed."""

    def __init__(self, without=()):
        self._uninstalled_kinds = without
        self._serving, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()
        assert self._serving.wait(30)

    async def _serve(self):
        cluster = SimulatedCluster()
        for incident in INCIDENTS:
            cluster.apply_scenario(incident.title, incident(cluster).simulate_recovery())
        for kind in self._uninstalled_kinds:
            cluster.state.uninstall(kind)
        async with (
            serve_on_loopback(ApiServer(cluster.state).create_application()) as self.api_server,
            serve_on_loopback(cluster.slurm.create_application()) as self.slurmctld,
        ):
            self._serving.set()
            while not self._closing.is_set():
                cluster.run_volcano_cycle()
                await asyncio.sleep(0.5)

    def close(self):
        self._closing.set()
        self._thread.join()


@pytest.fixture
def start_exporter(start, tmp_path_factory, request):
    """Returns a function that starts an exporter on a new `IncidentFreeCluster`, and returns both."""

    def start_exporter(*flags, slurm=True, without=()):
        cluster = IncidentFreeCluster(without)
        request.addfinalizer(cluster.close)
        kubeconfig = tmp_path_factory.mktemp("calm") / "kubeconfig"
        entries = {
            "clusters": [{"name": "calm", "cluster": {"server": cluster.api_server}}],
            "users": [{"name": "calm", "user": {"token": "simulated"}}],
            "contexts": [{"name": "calm", "context": {"cluster": "calm", "user": "calm"}}],
        }
        kubeconfig.write_text(json.dumps({"current-context": "calm", **entries}))
        if slurm:
            flags += (f"--slurm.url={cluster.slurmctld}", "--slurm.interval=2s")
        return start(Gpustall("serve", f"--kubeconfig={kubeconfig}", *flags)), cluster

    return start_exporter


@pytest.fixture
def start_probe(start, tmp_path):
    library = build_stub(tmp_path)

    def start_probe(node, **faults):
        return start(Gpustall("node", f"--nvml.library={library}", f"--node.name={node}", environment=faults))

    return start_probe


def wait_for_stages(view, expected):
    def has_stages():
        assert render_stages(view) == expected
        return True

    return wait_until(has_stages)


def make_stage_states(state):
    return dict.fromkeys(STAGE_TITLES, state)


def test_nothing_is_green_once_a_replica_fails_and_the_overview_shows_the_reason(
    grafana, start, start_exporter, start_probe
):
    (disconnected, failing_cluster), (healthy, _) = (
        start_exporter("--kube.max-age=1h", "--slurm.max-age=1h"),
        start_exporter(),
    )
    nodes = make_job("nodes", (start_probe("gpu-01"), {"cluster": "other"}))
    replicas = make_job("calm", (disconnected, {"instance": "cut-off"}), (healthy, {"instance": "sound"}))
    prometheus = start(Prometheus(scrape_configs=[replicas, nodes]))
    make_view = functools.partial(DashboardView, grafana, prometheus)
    view = make_view(job="calm")
    wait_until(lambda: view.render_tile(EXPORTERS)[0] == "2")
    wait_for_stages(view, make_stage_states("OK"))
    assert {"overview: GPUs by state", "scheduling: Pods stuck", "autoscaling: Scalers blocked"} <= list_green_tiles(
        view
    )
    assert view.render_rows(MISSING) == []

    failing_cluster.close()
    wait_for_stages(view, make_stage_states("Unknown") | {"Slurm queue": "Critical"})
    wait_until(lambda: list_green_tiles(view) == {"overview: Exporters down"})
    # Its last good values are still served, and the other replica still reads everything.
    assert prometheus.query_value('gpustall_scheduling_waiting_pods{instance="cut-off", outlook="stuck"}') == 0
    assert {*view.render_values("slurm: Jobs waiting"), *view.render_values("overview: GPUs by state")} == {UNKNOWN}
    assert render_stages(make_view(instance="sound")) == make_stage_states("OK")
    reasons = view.render_rows(MISSING, "Problem", "Instance", "Source", "State")
    assert ("Source fails", "cut-off", "pods", "unreachable") in reasons
    assert view.render_rows("overview: Sources", "Status")[0] == ("Failing",)

    disconnected.stop()
    wait_until(lambda: prometheus.query_value('up{instance="cut-off"}') == 0)
    wait_for_stages(view, make_stage_states("Unknown"))
    assert not list_green_tiles(view)
    assert view.render_rows(MISSING, "Problem", "Job", "Instance") == [("Scrape fails", "calm", "cut-off")]
    assert view.render_tile("overview: Exporters down") == ("1", "purple")

    # A replica that has left service discovery is no longer expected.
    del replicas["static_configs"][0]
    prometheus.reload()
    wait_for_stages(view, make_stage_states("OK"))

    # The last one is, although a node's probe still responds.
    replicas["static_configs"].clear()
    prometheus.reload()
    wait_until(lambda: not prometheus.query('up{job="calm"}'))
    wait_for_stages(make_view(), make_stage_states("Unknown"))
    assert {value for tile in TILES for value in view.render_values(tile)} == {UNKNOWN}
    assert view.render_rows(MISSING, "Problem", "Job") == [("Job has no exporter", "calm")]
    assert make_view(job="other").render_rows(MISSING, "Problem") == [("No exporter found",)]


def test_what_is_not_installed_is_neither_green_nor_alarming(grafana, start, start_exporter):
    kinds = ("ScaledObject", "ScaledJob", "NodeSet", "PodGroup", "Queue", "PodProbeMarker")
    exporter, _ = start_exporter("--volcano.namespace=none", slurm=False, without=kinds)
    view = DashboardView(grafana, start(Prometheus(scrape_configs=[make_job("plain", (exporter, {}))])))
    wait_for_stages(view, make_stage_states("OK") | {"Slurm queue": "Not read"})
    unread = {tile.name for tile in TILES if view.render_values(tile) == [NOT_READ]}
    assert {tile.name for tile in TILES if tile.page == "gpustall-slurm"} <= unread
    assert {"autoscaling: Scalers blocked", "autoscaling: Stuck drains", "scheduling: PodGroups stuck"} <= unread
    assert {colour for tile in TILES for _, colour in view.render_values(tile)} == {"green", "text", NOT_READ[1]}


def test_releases_that_divide_the_namespaces_add_up_and_overflow_shows(grafana, start, start_exporter):
    research, _ = start_exporter("--kube.namespace=research", slurm=False)
    vision, _ = start_exporter("--kube.namespace=vision", slurm=False)
    capped, _ = start_exporter("--metrics.max-series=3", slurm=False)
    jobs = [
        make_job("research", (research, {})),
        make_job("vision", (vision, {})),
        make_job("capped", (capped, {"cluster": "c"})),
    ]
    prometheus = start(Prometheus(scrape_configs=jobs))
    view, overflow = DashboardView(grafana, prometheus, job=["research", "vision"]), "overview: Series over the limit"
    expected = {("research", "2"), ("vision", "1")}
    wait_until(lambda: expected <= set(view.render_rows("scheduling: Queues", "Queue", "Running")))
    wait_until(lambda: view.render_tile("overview: Scheduler") == ("OK", "green"))
    wait_until(lambda: view.render_tile(overflow) == ("0", "green"))
    wait_until(lambda: DashboardView(grafana, prometheus, job="capped").render_tile(overflow)[1] == "orange")
    # Neither release knows every pod, so neither knows which GPUs are free.
    assert set(view.render_values("overview: GPUs by state")) == {UNKNOWN}


def test_each_nodes_probe_counts_and_a_node_without_one_is_unknown(grafana, start, start_exporter, start_probe):
    exporter, _ = start_exporter(slurm=False)
    probes = [start_probe("gpu-01"), start_probe("gpu-02", STUB_DEV1=15), start_probe("gpu-03", STUB_DEV1=15)]
    nodes = make_job(
        "nodes", *((server, {"instance": f"gpu-0{n}", "node": f"gpu-0{n}"}) for n, server in enumerate(probes, 1))
    )
    prometheus = start(Prometheus(scrape_configs=[make_job("calm", (exporter, {"instance": "serve"})), nodes]))
    view = DashboardView(grafana, prometheus)
    wait_until(lambda: prometheus.query_value("count(gpustall_nvml_healthy)") == 3)
    gpu_nodes = wait_until(lambda: prometheus.query_value("count(group by (node) (gpustall_node_capacity_gpus))"))

    assert view.render_tile("nodes: Nodes failing NVML") == ("2", "orange")
    assert [row for row in view.render_rows(CAUSES, "Stage", "Cause", "Count") if row[0] == "GPUs"] == [
        ("GPUs", "gpu_lost", "2")
    ]
    assert ("gpu-02", "1", "gpu_lost") in view.render_rows("nodes: NVML failures", "Node", "GPU", "Status")
    results = sorted(row for row in view.render_rows("nodes: GPU nodes", "Node", "NVML") if row[0].startswith("gpu-"))
    assert results[:4] == [("gpu-01", "works"), ("gpu-02", "fails"), ("gpu-03", "fails"), ("gpu-04", "no result")]
    unprobed = [row for row in view.render_rows("nodes: GPU nodes", "NVML") if row == ("no result",)]
    assert len(view.render_rows("nodes: GPU nodes", "Node")) == gpu_nodes
    assert ("No NVML result", str(len(unprobed))) in view.render_rows(MISSING, "Problem", "Count")

    one_healthy = DashboardView(grafana, prometheus, instance=["serve", "gpu-01"])
    assert one_healthy.render_tile("overview: GPUs") == one_healthy.render_tile("nodes: Nodes failing NVML") == UNKNOWN
    # An empty query would make Grafana's merge quadratic.
    only_probes = DashboardView(grafana, prometheus, job="nodes")
    assert {len(only_probes.query_series(target)) for target in get_panel("nodes: GPU nodes").targets} == {3}
