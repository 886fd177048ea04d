import codecs
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.slurm_harness import (
    ALL_SERIES_SETTINGS,
    MIXED,
    SlurmHarness,
    make_http_response,
    read_bodies,
    read_slurm_recording,
)

BODIES = read_bodies(MIXED)


def load_files(*files):
    return SlurmHarness(is_continuous=False, **ALL_SERIES_SETTINGS).load(*files)


@pytest.mark.parametrize(
    "content",
    [
        b"".join(BODIES.values()),
        b"".join(reversed(BODIES.values())),
        b"".join(BODIES.values()) + BODIES["jobs-users-accts"],
        b"".join(BODIES.values()).replace(b"\n", b"\r\n"),
        b"".join(map(make_http_response, BODIES.values())),
        codecs.BOM_UTF8.join(BODIES.values()),
        codecs.BOM_UTF8.join(map(make_http_response, BODIES.values())),
    ],
    ids=["joined", "reversed", "one twice", "saved on Windows", "with headers", "with BOMs", "with headers and BOMs"],
)
def test_one_file_of_all_the_bodies_gives_what_five_files_give(content):
    assert load_files(content).render_text() == load_files(*BODIES.values()).render_text()


def test_one_body_leaves_the_other_endpoints_unknown_and_not_failing():
    harness = load_files(read_slurm_recording("25.11.0/http/connection-close-jobs.http"))
    assert (harness.get_source_states()["jobs"], harness.get_source_states()["nodes"], harness.get_findings()) == (
        "ok",
        "not_configured",
        [],
    )
    assert harness.scrape().get_value("slurm_nodes") is None


@pytest.mark.parametrize("wrap", [bytes, make_http_response])
def test_a_truncated_body_is_named_and_the_rest_of_its_file_is_kept(wrap):
    harness = load_files()
    with pytest.raises(ValueError, match="/metrics/partitions is truncated"):
        harness.load(wrap(BODIES["jobs"]) + wrap(BODIES["partitions"])[:-45])
    assert (harness.scrape().get_value("slurm_jobs_pending"), harness.scrape().get_value("slurm_partitions")) == (
        22,
        None,
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("25.11.0/metrics-disabled/jobs.http", [("metrics_disabled", True)]),
        ("25.11.0/private-data/jobs.http", [("unauthorized", False)]),
        ("26.05.5/private-data-jwt/jobs-bearer-garbage.http", [("unauthorized", False)]),
        ("26.05.5/auth-without-http-key/jobs-bearer-slurm.http", [("unauthorized", False)]),
        ("26.05.5/backup-standby/jobs.http", [("controller_down", True)]),
        ("25.11.0/backup-standby/readyz.http", [("controller_down", True)]),
        ("26.05.5/backup-standby/jobs-after-takeover.http", []),
        ("26.05.5/private-data-ignored/jobs.http", []),
        ("26.05.5/http/readyz.http", []),
        ("26.05.5/http/metrics.http", []),
    ],
)
def test_a_saved_response_gives_its_cause(name, expected):
    assert [
        (finding["cause"], finding["suspected"]) for finding in load_files(read_slurm_recording(name)).get_findings()
    ] == expected


def test_slurmctlds_own_reason_for_a_refusal_is_in_the_evidence():
    (finding,) = load_files(read_slurm_recording("26.05.5/auth-users/jobs-bearer-expired.http")).get_findings()
    assert "401: Authentication credential expired" in finding["evidence"][0]


def test_the_fix_for_disabled_metrics_checks_the_version_first_and_names_slinkys_chart_value():
    (finding,) = load_files(read_slurm_recording("25.11.0/metrics-disabled/jobs.http")).get_findings()
    steps = json.dumps(finding["remedy"])
    assert steps.index("SLURM_VERSION") < steps.index("controller.metrics.enabled=true") < steps.index("MetricsType=")


def test_the_fix_for_a_refusal_does_not_require_an_administrators_token():
    (finding,) = load_files(read_slurm_recording("26.05.5/auth-users/jobs-bearer-expired.http")).get_findings()
    assert "add an unprivileged user to MetricsAuthUsers" in json.dumps(finding["remedy"])


def test_a_standbys_empty_cluster_is_ignored_given_its_readyz_response():
    files = [read_slurm_recording(f"25.11.0/backup-standby/{name}.http") for name in ("readyz", "nodes", "scheduler")]
    for ordered in itertools.permutations(files):
        harness = load_files(*ordered)
        assert (harness.get_causes(), harness.scrape().get_value("slurm_nodes")) == (["controller_down"], None)


def test_an_empty_response_beside_a_body_is_the_list_of_users_in_any_order():
    for files in itertools.permutations([make_http_response(b""), BODIES["jobs"]]):
        harness = load_files(*files)
        assert (
            harness.get_findings(),
            harness.get_source_states()["jobs-users-accts"],
            harness.get_source_states()["nodes"],
        ) == ([], "ok", "not_configured")


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"kind: Pod\n",
        b"# HELP go_goroutines x\n",
        b"HTTP/1.1 200 OK\r\nServer: x\r\n\r\n",
        b"slurm_jobs_total 1\n",
    ],
)
def test_other_files_are_not_claimed(head):
    assert not load_files().collector.slot_reader.can_load(head.replace(b"\r", b""))


def test_a_file_past_the_limit_is_refused_before_its_end():
    with pytest.raises(ValueError, match="limit of 64 MiB"):
        load_files().collector.slot_reader.load(itertools.repeat(b"#" * 2**20))


@given(
    st.sampled_from([b"", b"HTTP/1.1 200 OK\r\n", make_http_response(b""), b"# gpustall slurm endpoint: "]), st.binary()
)
def test_any_file_is_taken_or_refused_with_a_reason(start, suffix):
    harness = load_files()
    harness.collector.slot_reader.can_load(start + suffix)
    try:
        harness.collector.slot_reader.load([start + suffix])
    except ValueError as error:
        assert str(error)
    harness.collector.slot_reader.finish_loading()
    assert harness.scrape().get_value("slurm_jobs_pending") is None
