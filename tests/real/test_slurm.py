"""The real slurmctld, through `gpustall serve`, into the real Prometheus."""

import time
from collections import Counter

import pytest

from gpustall.domain.slurm_names import ENDPOINTS, SERVED_LEGACY
from tests.programs.catalog import require_program
from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.servers.server import run_command
from tests.servers.slurm import Slurmctld
from tests.support.polling import wait_until
from tests.support.scrape import Scrape

ALL_SERIES_FLAGS = ("--slurm.names=native,normalised,legacy", "--slurm.per-node", "--slurm.per-user")
PROTOCOLS = {"text": "PrometheusText0.0.4", "openmetrics": "OpenMetricsText1.0.0"}
ACCOUNTS = ('a"b', "tail\\", "two\nlines")


def make_exporter(*controllers, flags=()):
    return Gpustall(
        "serve", *(f"--slurm.url={controller.url}" for controller in controllers), "--slurm.interval=500ms", *flags
    )


def make_job(name, gpustall, **options):
    timing = {"scrape_interval": "2s", "scrape_timeout": "2s"}
    return {"job_name": name, "static_configs": [{"targets": [gpustall.address]}], **timing, **options}


def fetch_causes(gpustall):
    return [finding["cause"] for finding in gpustall.fetch_findings()["findings"]]


def scrape_held_job_count(gpustall):
    return gpustall.scrape().get_value("gpustall_slurm_jobs_flagged", flag="held")


@pytest.fixture(scope="module")
def busy_slurmctld(start_shared):
    slurmctld = start_shared(Slurmctld())
    slurmctld.allocate("--nodes=2", "--exclusive")
    slurmctld.submit()
    slurmctld.submit("--array=1-5")
    for account in ACCOUNTS:
        slurmctld.submit("--hold", f"--account={account}")
    return slurmctld


@pytest.fixture(scope="module")
def exporter(start_shared, busy_slurmctld):
    gpustall = start_shared(make_exporter(busy_slurmctld, flags=(*ALL_SERIES_FLAGS, "--slurm.timestamps")))
    wait_until(
        lambda: (
            gpustall.get("/-/ready").status == 200 and scrape_held_job_count(gpustall) and not fetch_causes(gpustall)
        )
    )
    return gpustall


@pytest.fixture(scope="module")
def prometheus(start_shared, exporter):
    jobs = [make_job(name, exporter, scrape_protocols=[protocol]) for name, protocol in PROTOCOLS.items()]
    jobs += [make_job(endpoint, exporter, metrics_path=f"/metrics/{endpoint}") for endpoint in ENDPOINTS]
    server = start_shared(Prometheus(scrape_configs=jobs))
    wait_until(lambda: server.query_value("sum(up)") == len(jobs))
    return server


@pytest.mark.parametrize("format", PROTOCOLS)
def test_submitted_jobs_reach_prometheus_and_agree_with_squeue(busy_slurmctld, prometheus, format):
    busy_slurmctld.submit()
    queue = Counter(busy_slurmctld.run("squeue", "--noheader", "--array", "--format=%T %r").stdout.splitlines())
    pending = sum(count for row, count in queue.items() if row.startswith("PENDING"))
    assert pending >= 10
    selector = f'{{job="{format}", partition="gpu"}}'

    wait_until(lambda: prometheus.query_value(f"slurm_partition_jobs_pending_total{selector}") == pending)

    unheld = prometheus.query_value(f"gpustall_slurm_partition_unheld_pending_jobs{selector}")
    assert unheld == pending - queue["PENDING JobHeldUser"]
    assert prometheus.query_value(f"slurm_partition_jobs_running_total{selector}") == queue["RUNNING None"] == 1
    assert time.time() - prometheus.query_value(f"timestamp(slurm_partition_jobs_pending_total{selector})") < 60


def test_accounts_with_special_characters_keep_their_series_and_names(prometheus):
    for query in ('slurm_account_jobs_hold{job="jobs-users-accts"}', "gpustall_slurm_account_jobs_flagged"):
        assert {labels.get("account") for labels, value in prometheus.query(query) if value} >= set(ACCOUNTS)


def test_the_migration_tables_queries_give_what_the_legacy_names_give(prometheus):
    def query_values(query):
        return sorted(value for labels, value in prometheus.query(query) if labels["job"] == "text")

    # The scheduler's values change between queries, and a total of job records has no exact equivalent.
    rows = [row for row in SERVED_LEGACY.values() if row.endpoint != "scheduler"]
    records = ("slurm_partition_jobs_total", "slurm_user_jobs_total", "slurm_account_jobs_total", "slurm_job_total")
    for row in rows:
        assert query_values(row.build_native_query()) == query_values(row.name) != [], row.name
        if row.name not in records and "memory_free" not in row.name:
            assert query_values(row.build_normalised_query()) == query_values(row.name), row.name


def test_promtool_accepts_everything_but_the_legacy_names(exporter):
    def lint_metrics(text):
        return run_command([require_program("promtool"), "check", "metrics"], environment={}, stdin=text, check=False)

    for endpoint in ENDPOINTS:
        result = lint_metrics(exporter.get(f"/metrics/{endpoint}").assert_ok().text)
        assert result.returncode == 0, result.stderr
    result = lint_metrics(exporter.get("/metrics").assert_ok().text)
    lint_errors = (result.stdout + result.stderr).splitlines()
    assert [line for line in lint_errors if line.split()[0] not in SERVED_LEGACY] == []


def test_when_slurmctld_stops_its_series_become_absent_and_none_becomes_zero(start, slurmctld):
    slurmctld.submit("--hold")
    slurmctld.submit("--begin=now+1day")
    gpustall = start(make_exporter(slurmctld, flags=("--slurm.max-age=4s",)))
    prometheus = start(Prometheus(scrape_configs=[make_job("gpustall", gpustall)]))
    names = (
        "slurm_partition_jobs_pending_total",
        "gpustall_slurm_partition_unheld_pending_jobs",
        "gpustall_slurm_cpus",
    )
    wait_until(lambda: [prometheus.query_value(name) for name in names] == [2, 1, 16])
    before = {
        (sample.name, str(sample.labels))
        for sample in gpustall.scrape().samples
        if "slurm_" in sample.name and sample.value
    }
    stable_series = {
        series for series in before if not any(word in series[0] for word in ("sched", "agent", "thread", "fill"))
    }

    slurmctld.stop()

    def are_series_absent():
        samples = gpustall.scrape().samples
        if zeros := stable_series & {(sample.name, str(sample.labels)) for sample in samples if not sample.value}:
            pytest.fail(f"these series became 0: {zeros}")
        return {sample.name for sample in samples if "slurm_" in sample.name} == {"gpustall_slurm_problem"}

    wait_until(are_series_absent)
    wait_until(lambda: prometheus.query_value(names[0]) is None)
    assert [prometheus.query_value(f"min_over_time({name}[10m])") for name in names] == [2, 1, 16]
    assert prometheus.query_value('sum(gpustall_collector_up{collector="slurm"})') == 0
    assert (gpustall.get("/metrics/partitions").status, gpustall.get("/-/healthy").status) == (503, 200)
    assert fetch_causes(gpustall) == ["controller_down"]

    slurmctld.start()
    wait_until(lambda: Scrape(gpustall.get("/metrics/jobs").assert_ok().text).get_value("slurm_jobs_pending") == 2)


@pytest.mark.parametrize(
    "settings", [{"MetricsType": None}, {"CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny,disable_http"}]
)
def test_metrics_that_are_off_are_named_and_give_no_series(start, settings):
    gpustall = start(make_exporter(start(Slurmctld(**settings))))
    wait_until(lambda: gpustall.get("/-/ready").status == 200 and fetch_causes(gpustall) == ["metrics_disabled"])
    wait_until(lambda: len(gpustall.scrape().list_series("gpustall_collector_source_state", state="disabled")) == 5)
    assert {name for name in gpustall.scrape().names if "slurm_" in name} == {"gpustall_slurm_problem"}


def test_a_token_that_expires_is_named_and_its_successor_is_picked_up(start, tmp_path):
    slurmctld, token_file = start(Slurmctld(jwt=True)), tmp_path / "token"
    slurmctld.submit("--hold")
    token_file.write_text(slurmctld.create_token(seconds=1))
    gpustall = start(make_exporter(slurmctld, flags=(f"--slurm.token-file={token_file}",)))
    wait_until(
        lambda: "expired" in str(gpustall.fetch_findings()["findings"]) and fetch_causes(gpustall) == ["unauthorized"]
    )

    token = slurmctld.create_token()
    token_file.write_text(f"SLURM_JWT={token}\n")

    wait_until(lambda: scrape_held_job_count(gpustall) == 1 and not fetch_causes(gpustall))
    assert token not in gpustall.read_log()


def test_the_backup_is_read_once_it_takes_over(start):
    primary = Slurmctld()
    backup = primary.add_backup()
    start(primary)
    start(backup)
    gpustall = start(make_exporter(backup, primary))
    primary.submit("--hold")
    wait_until(lambda: scrape_held_job_count(gpustall) == 1)

    primary.stop()
    backup.wait_until(lambda: backup.get("/readyz").status == 204, "take over")
    backup.submit("--hold")

    wait_until(lambda: scrape_held_job_count(gpustall) == 2 and not fetch_causes(gpustall))
