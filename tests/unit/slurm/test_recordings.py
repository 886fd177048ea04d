"""Compares each recording's series with the squeue, sinfo and sdiag output that was recorded with it."""

import functools
import re
from collections import Counter

import pytest

from gpustall.core.exposition import ExpositionFormat
from gpustall.domain.demand import PARTITION_DEMAND, PartitionDemand
from gpustall.domain.slurm_names import LEGACY, NATIVE
from tests.support.scrape import Scrape
from tests.support.slurm_harness import (
    ALL_SERIES_SETTINGS,
    MIXED,
    SCENARIOS,
    SlurmHarness,
    assert_valid_openmetrics,
    read_bodies,
    read_slurm_recording,
)

MIB = 2**20
STATES = ("running", "suspended", "completed", "cancelled", "failed", "timeout", "preempted", "node_fail")
FLAGS = {"drain": "drain", "fail": "fail", "maintenance": "maintenance", "reserved": "reserved", "cloud": "cloud"}
FLAGS |= {
    "not_responding": "not_responding",
    "planned": "planned",
    "completing": "completing",
    "dynamic": "dynamic_norm",
}


def select_scenarios(endpoint):
    return pytest.mark.parametrize(
        "scenario", [scenario for scenario in SCENARIOS if endpoint in read_bodies(scenario)]
    )


@functools.cache
def build_series_lookup(scenario):
    """Returns a function that finds a normalised series' value by name suffix and label values."""
    harness = SlurmHarness(names=("normalised",), per_user=True, per_node="large" not in scenario).replay(scenario)
    assert harness.get_causes() == []
    samples = Scrape(harness.render_text()).samples
    values = {(s.name, frozenset(v for k, v in s.labels.items() if k != "slurm_cluster")): s.value for s in samples}
    return lambda name, *labels: values.get((f"gpustall_slurm_{name}", frozenset(labels)))


@functools.cache
def read_table(scenario, file_name):
    header, *lines = read_slurm_recording(f"{scenario}/{file_name}").decode(errors="backslashreplace").split("\n")[:-1]
    columns, rows, pending = header.split("|"), [], ""
    for line in lines:
        pending += line
        if pending.count("|") < len(columns) - 1:
            pending += "\n"
        else:
            rows.append(dict(zip(columns, pending.split("|"), strict=True)))
            pending = ""
    return rows


def group_jobs(scenario, column):
    groups = {}
    for job in read_table(scenario, "squeue-array-tasks.txt"):
        # squeue shows a uid that has no name as a number, and the metrics give it no label.
        nameless = job[column] == "(null)" or (column == "USER" and job[column].isdigit())
        groups.setdefault("" if nameless else job[column], []).append(job)
    return groups


def sum_allocated(jobs, resource):
    amounts = [
        re.search(rf"(?:^|,){resource}=([\d.]+)([MGT]?)", j["TRES_ALLOC"]) for j in jobs if j["STATE"] == "RUNNING"
    ]
    return sum(float(m[1]) * {"": 1, "M": MIB, "G": 2**30, "T": 2**40}[m[2]] for m in amounts if m)


def check_jobs(find_value, scope, labels, jobs, *, may_wrap, shared=()):
    """Compares the job series with `jobs`. `shared` are jobs in several partitions, which may also be counted."""
    states = Counter(job["STATE"].lower() for job in jobs)
    held_count = sum(job["STATE"] == "PENDING" and job["REASON"].startswith("JobHeld") for job in jobs)
    pending = find_value(f"{scope}jobs", *labels, "pending")
    # squeue shows a requeued job as completing alone.
    assert states["pending"] <= pending <= states["pending"] + states["completing"] + len(shared)
    assert find_value(f"{scope}unheld_pending_jobs", *labels) == pending - held_count
    assert find_value(f"{scope}jobs_flagged", *labels, "held") == held_count
    assert find_value(f"{scope}jobs_flagged", *labels, "completing") == states["completing"]
    assert {state: find_value(f"{scope}jobs", *labels, state) for state in STATES} == {s: states[s] for s in STATES}
    for name, resource in (("cpus", "cpu"), ("memory_bytes", "mem")):
        actual, expected = find_value(f"{scope}job_{name}", *labels), sum_allocated(jobs, resource)
        assert actual == pytest.approx(expected, rel=1e-3) or (actual is None and may_wrap and expected), (name, labels)
    gpus = find_value(f"{scope}job_gpus", *labels)
    assert gpus is None or gpus == sum_allocated(jobs, "gres/gpu")


@select_scenarios("jobs")
def test_the_clusters_jobs_agree_with_squeue(scenario):
    jobs = read_table(scenario, "squeue-array-tasks.txt")
    check_jobs(build_series_lookup(scenario), "", (), jobs, may_wrap=scenario.startswith("25.11"))


@select_scenarios("partitions")
def test_each_partitions_jobs_agree_with_squeue(scenario):
    groups = group_jobs(scenario, "PARTITION")
    partitions = set(SlurmHarness().replay(scenario).snapshot.get(PARTITION_DEMAND))
    assert {name for names in groups for name in names.split(",")} <= partitions
    for partition in partitions:
        shared = [
            job for names, jobs in groups.items() if "," in names and partition in names.split(",") for job in jobs
        ]
        may_wrap = scenario == "25.11.0/large" and partition == "all"
        check_jobs(
            build_series_lookup(scenario),
            "partition_",
            [partition],
            groups.get(partition, []),
            may_wrap=may_wrap,
            shared=shared,
        )


@select_scenarios("jobs-users-accts")
def test_each_users_and_accounts_jobs_agree_with_squeue_whatever_its_name(scenario):
    for scope, column in (("user_", "USER"), ("account_", "ACCOUNT")):
        for name, jobs in group_jobs(scenario, column).items():
            may_wrap = scenario == "25.11.0/large" and name in ("user000", "acct00")
            check_jobs(build_series_lookup(scenario), scope, [name], jobs, may_wrap=may_wrap)


def check_nodes(find_value, scope, labels, nodes, flags=FLAGS):
    states = [node["STATECOMPLETE"].split("+") for node in nodes]
    for state in ("allocated", "mixed", "idle", "down", "future", "unknown"):
        assert find_value(f"{scope}nodes", *labels, state) == sum(node_state[0] == state for node_state in states), (
            state
        )
    for flag, word in flags.items():
        assert find_value(f"{scope}nodes_flagged", *labels, flag) == sum(word in node_state for node_state in states), (
            flag
        )
    check_resources(find_value, scope, labels, nodes)


def check_resources(find_value, scope, labels, nodes):
    cpus = [[int(count) for count in node["CPUS(A/I/O/T)"].split("/")] for node in nodes]
    assert find_value(f"{scope}cpus", *labels) == sum(cpu_counts[3] for cpu_counts in cpus)
    assert find_value(f"{scope}cpus_allocated", *labels) == sum(cpu_counts[0] for cpu_counts in cpus)
    assert find_value(f"{scope}cpus_unallocated", *labels) == sum(cpu_counts[1] + cpu_counts[2] for cpu_counts in cpus)
    assert find_value(f"{scope}memory_bytes", *labels) == sum(int(node["MEMORY"]) for node in nodes) * MIB
    assert find_value(f"{scope}memory_allocated_bytes", *labels) == sum(int(node["ALLOCMEM"]) for node in nodes) * MIB
    for name, column in (("gpus", "GRES"), ("gpus_allocated", "GRES_USED")):
        counts = [re.match(r"gpu:(?:\w+:)?(\d+)", node[column]) for node in nodes]
        assert find_value(f"{scope}{name}", *labels) in (None, sum(int(count[1]) for count in counts if count))


def read_sinfo_nodes(scenario):
    return [node for node in read_table(scenario, "sinfo.txt") if node["MEMORY"] != "0"]


@select_scenarios("nodes")
def test_nodes_agree_with_sinfo(scenario):
    find_value, nodes = build_series_lookup(scenario), {node["NODELIST"]: node for node in read_sinfo_nodes(scenario)}
    check_nodes(find_value, "", (), nodes.values())
    assert find_value("nodes_flagged", "powering_up") is None
    for name in nodes if "large" not in scenario else ():
        check_resources(find_value, "node_", [name], [nodes[name]])


@select_scenarios("partitions")
def test_each_partitions_nodes_agree_with_sinfo_even_past_65536_cpus(scenario):
    find_value, groups = build_series_lookup(scenario), {}
    for node in read_sinfo_nodes(scenario):
        groups.setdefault(node["PARTITION"], []).append(node)
    for partition, nodes in groups.items():
        check_nodes(
            find_value, "partition_", [partition], nodes, FLAGS | {f: f for f in ("powering_up", "powering_down")}
        )
        usable = sum(set(node["STATECOMPLETE"].split("+")) <= {"idle", "dynamic_norm", "cloud"} for node in nodes)
        assert find_value("partition_usable_idle_nodes_min", partition) <= usable
        if all(node["STATECOMPLETE"] == "idle" for node in nodes):
            assert find_value("partition_usable_idle_nodes_min", partition) == len(nodes)


@select_scenarios("scheduler")
def test_the_scheduler_agrees_with_sdiag(scenario):
    find_value, sdiag = build_series_lookup(scenario), read_slurm_recording(f"{scenario}/sdiag.txt").decode()

    def get_sdiag_value(label):
        return int(re.search(rf"{label}: *(\d+)", sdiag)[1])

    for event, label in (("submitted",) * 2, ("started",) * 2, ("completed",) * 2, ("cancelled", "canceled")):
        assert find_value(f"jobs_{event}_total") == get_sdiag_value(f"Jobs {label}")
    # sdiag ran just afterwards, so a cycle may have passed.
    assert 0 <= get_sdiag_value("Total cycles") - find_value("schedule_cycles_total") <= 1
    if get_sdiag_value("Total cycles") == find_value("schedule_cycles_total") > 0:
        assert find_value("schedule_cycle_last_seconds") == get_sdiag_value("Last cycle") / 1e6
        assert find_value("schedule_cycle_max_seconds") == get_sdiag_value("Max cycle") / 1e6


def test_gpus_are_counted_with_accounting_and_absent_without():
    assert [build_series_lookup(MIXED)(name) for name in ("gpus", "gpus_allocated", "job_gpus")] == [16, 8, 8]
    untracked = build_series_lookup("26.05.5/mixed-no-accounting")
    assert [untracked(name) for name in ("gpus", "gpus_allocated", "job_gpus")] == [None, 8, None]
    assert untracked("partition_gpus", "gpu") is None


def test_unknown_free_memory_and_a_backfill_that_never_ran_are_absent():
    assert build_series_lookup(MIXED)("node_memory_free_bytes", "cpu-0") == 20339 * MIB
    assert build_series_lookup(MIXED)("node_memory_free_bytes", "spare-0") is None
    assert build_series_lookup("26.05.5/empty")("backfill_last_cycle_timestamp_seconds") is None
    assert build_series_lookup("26.05.5/empty")("backfill_cycle_last_seconds") is None


def test_a_wrapped_sum_is_absent_without_node_series_to_correct_it():
    scrape = SlurmHarness(names=("normalised",)).load(read_bodies("25.11.0/large")["partitions"]).scrape()
    assert scrape.get_value("gpustall_slurm_partition_cpus_allocated", partition="all") is None
    assert scrape.get_value("gpustall_slurm_partition_cpus_allocated", partition="p26") == 46 * 26


def test_demand_is_what_squeue_shows_waiting_and_running():
    demand = SlurmHarness().replay(MIXED).snapshot.get(PARTITION_DEMAND)
    assert demand["cpu"] == PartitionDemand(unheld_pending_jobs=2, running_jobs=1, largest_job_nodes=1, node_count=9)
    assert SlurmHarness().replay("26.05.5/scaled-to-zero").snapshot.get(PARTITION_DEMAND)["gpu"] == PartitionDemand(
        3, 0, 2, 0
    )


@pytest.mark.parametrize(
    "scenario", [scenario for scenario in SCENARIOS if "large" not in scenario and "names" not in scenario]
)
def test_a_well_formed_body_is_served_as_slurmctld_wrote_it(scenario):
    harness = SlurmHarness().replay(scenario)
    for endpoint, body in read_bodies(scenario).items():
        assert harness.render_text(endpoint=endpoint) == body.decode()


@pytest.mark.parametrize("scenario", [MIXED, *(scenario for scenario in SCENARIOS if "26.05.5/names" in scenario)])
def test_all_three_sets_together_are_valid_openmetrics(scenario):
    assert_valid_openmetrics(
        SlurmHarness(**ALL_SERIES_SETTINGS).replay(scenario).render_text(ExpositionFormat.OPENMETRICS)
    )


def test_every_slinky_name_that_can_be_had_is_served_and_none_that_native_owns():
    scrape = SlurmHarness(names=("legacy",), per_node=True, per_user=True).replay(MIXED).scrape()
    slinky = {row.name for row in LEGACY if row.exporter.startswith("slinky") and row.mapping != "impossible"}
    assert {name for name in scrape.names if name.startswith("slurm_")} == slinky - set(NATIVE)


def test_legacy_names_keep_their_old_labels_units_and_meanings():
    scrape = SlurmHarness(**ALL_SERIES_SETTINGS).replay(MIXED).scrape()
    assert scrape.get_value("slurm_partition_jobs_pending_total", partition="cpu") == 6
    assert scrape.get_value("slurm_partition_pending_jobs", partition="cpu") == 2
    assert scrape.get_value("slurm_nodes_total") == 12
    assert scrape.get_value("slurm_nodes_drain_total") == 3
    assert scrape.get_value("slurm_user_running_jobs", user="bob") == 2
    assert scrape.get_value("slurm_user_jobs_running_total", username="bob") == 2
    assert scrape.get_value("slurm_partition_nodes_memory_bytes", partition="gpu") == 4 * 128000
    assert scrape.get_value("slurm_scheduler_cycle_last_seconds") == 177
    assert scrape.get_value("slurm_scheduler_cycle_perminute_total") == 0
