import re

import pytest

from gpustall.core.cooperative import run_sync
from gpustall.core.exposition import ExpositionFormat
from gpustall.core.options import SettingsError
from gpustall.domain.slurm_names import NATIVE
from tests.support.scrape import Scrape
from tests.support.slurm_harness import ALL_SERIES_SETTINGS, MIXED, SlurmHarness, assert_valid_openmetrics, read_bodies


def make_scheduler_body(**values):
    body = read_bodies(MIXED)["scheduler"].decode()
    for name, value in values.items():
        body = re.sub(rf"(?m)^slurm_{name} \d+", f"slurm_{name} {value}", body)
    return body.encode()


def test_by_default_there_is_no_native_name_and_no_node_user_or_account():
    scrape = SlurmHarness().replay(MIXED).scrape()
    assert not scrape.names & set(NATIVE)
    assert not {"node", "slurm_node", "user", "username", "account"} & {k for s in scrape.samples for k in s.labels}
    assert scrape.get_value("gpustall_slurm_cpus", slurm_cluster="slurm") == 136


def test_every_normalised_family_is_served_with_its_declared_labels():
    harness = SlurmHarness(**ALL_SERIES_SETTINGS, cluster='east "1"').replay(MIXED)
    samples = [sample for sample in harness.scrape().samples if sample.name.startswith("gpustall_slurm_")]
    declared = {(metric.name, metric.labels) for metric in harness.collector.metrics if "problem" not in metric.name}
    assert {(sample.name, tuple(sample.labels)) for sample in samples} == declared
    assert {sample.labels["slurm_cluster"] for sample in samples} == {'east "1"'}


def test_counts_above_the_cap_are_summed_and_the_endpoints_own_path_is_uncapped():
    harness = SlurmHarness(**ALL_SERIES_SETTINGS, max_series=10).replay(MIXED)
    scrape = harness.scrape()
    assert len(scrape.list_series("gpustall_slurm_node_cpus")) == 11
    assert scrape.get_total("gpustall_slurm_node_cpus") == 136
    for name in ("gpustall_slurm_node_cpus", "slurm_node_cpus", "slurm_node_cpus_total"):
        assert scrape.get_value("gpustall_series_overflow", metric=name) == 3
    assert len(scrape.list_series("slurm_node_cpus")) == 10
    assert len(scrape.list_series("gpustall_slurm_partition_jobs", state="pending")) == 5
    assert len(Scrape(harness.render_text(endpoint="nodes")).list_series("slurm_node_cpus")) == 13


def test_only_unprefixed_names_get_the_reports_timestamp():
    harness = SlurmHarness(timestamps=True).replay(MIXED)
    harness.diagnose()
    harness.clock.advance(5.25)
    assert f"\nslurm_jobs_pending_total 22 {int(harness.clock.now * 1000)}\n" in harness.render_text()
    assert f"\nslurm_jobs_pending_total 22 {harness.clock.now:.3f}\n" in harness.render_text(
        ExpositionFormat.OPENMETRICS
    )
    assert all(
        (sample.timestamp is not None) == sample.name.startswith("slurm_") for sample in harness.scrape().samples
    )
    assert "\nslurm_jobs_pending 22\n" in harness.render_text(endpoint="jobs")
    assert_valid_openmetrics(harness.render_text(ExpositionFormat.OPENMETRICS))


def test_an_unchanged_body_is_not_rendered_again():
    harness = SlurmHarness().replay(MIXED)
    first, second = (run_sync(harness.collector.build_report(now)).blocks for now in (1, 2))
    assert first == second != []


@pytest.mark.parametrize(("after_reset", "total"), [(2, 102), (150, 250)])
def test_counters_run_on_through_a_reset_even_one_that_the_value_does_not_show(after_reset, total):
    harness = (
        SlurmHarness()
        .load(make_scheduler_body(schedule_cycle_cnt=90))
        .load(make_scheduler_body(schedule_cycle_cnt=100, backfilled_jobs=7))
    )
    harness.load(make_scheduler_body(schedule_cycle_cnt=after_reset, backfilled_jobs=8, last_proc_req_start=1798243200))
    assert harness.scrape().get_value("gpustall_slurm_schedule_cycles_total") == total
    assert harness.scrape().get_value("gpustall_slurm_backfilled_jobs_total") == 8
    assert harness.scrape().get_value("slurm_scheduler_cycle_total") == after_reset


def test_cycle_time_runs_on_through_its_wrap():
    harness = (
        SlurmHarness()
        .load(make_scheduler_body(schedule_cycle_tot=2**32 - 1_000_000))
        .load(make_scheduler_body(schedule_cycle_tot=2_000_000))
    )
    assert harness.scrape().get_value("gpustall_slurm_schedule_cycle_seconds_total") == (2**32 + 2_000_000) / 1e6


def test_cycles_per_minute_divides_by_whole_minutes():
    harness = SlurmHarness().load(
        make_scheduler_body(schedule_cycle_cnt=9, last_proc_req_start=1000, sched_stats_timestamp=1170)
    )
    assert harness.scrape().get_value("slurm_scheduler_cycle_perminute_total") == 4


def test_a_url_with_an_endpoints_path_is_refused_with_the_right_form():
    with pytest.raises(SettingsError, match="without /metrics"):
        SlurmHarness("http://127.0.0.1:6817/metrics/jobs")


@pytest.mark.parametrize("node_mib", [1, 16_000, 2**20])
@pytest.mark.parametrize(
    ("unit", "help_text"), [(1, b"Memory allocatable"), (2**20, b"Memory in bytes allocatable")], ids=["26.05", "26.11"]
)
def test_node_memory_is_in_bytes_whatever_slurms_unit(node_mib, unit, help_text):
    body = read_bodies(MIXED)["nodes"].replace(b"Memory allocatable", help_text)
    body = re.sub(rb"(?m)^(slurm_node_memory_\w+\{.*\}) [0-9]+$", rb"\1 %d" % (node_mib * unit), body)
    has_ambiguous_values = unit > 1 and node_mib == 1
    for text in [body] if has_ambiguous_values else [body, re.sub(rb"(?m)^# HELP.*\n", b"", body)]:
        scrape = SlurmHarness(**ALL_SERIES_SETTINGS).load(text).scrape()
        total_mib = node_mib * scrape.get_value("slurm_nodes")
        assert scrape.get_total("slurm_node_memory_bytes") == total_mib * unit
        for suffix in ("bytes", "effective_bytes", "allocated_bytes", "free_bytes"):
            assert scrape.get_value(f"gpustall_slurm_memory_{suffix}") == total_mib * 2**20
            assert scrape.get_total(f"gpustall_slurm_node_memory_{suffix}") == total_mib * 2**20
