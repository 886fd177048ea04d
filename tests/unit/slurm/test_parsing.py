import contextlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpustall.collectors.slurm.parsing import InvalidBodyError, parse_body, unescape_label
from gpustall.core.exposition import ExpositionFormat
from gpustall.domain.slurm_names import ENDPOINTS
from tests.support.scrape import Scrape
from tests.support.slurm_harness import ALL_SERIES_SETTINGS, MIXED, SlurmHarness, assert_valid_openmetrics, read_bodies

BODIES = {endpoint: body.decode() for endpoint, body in read_bodies(MIXED).items()}
USERS = "jobs-users-accts"
FRAGMENTS = [
    '"',
    "\\",
    "\n",
    "\r",
    "}",
    "{",
    ",",
    " ",
    "1",
    '"} 1\n',
    "#",
    "# HELP slurm_x y\n",
    "é",
    "slurm_x",
    '{a="',
]
FRAGMENTS += ['slurm_account_jobs_bootfail{account="', 'slurm_partition_jobs_pending_total{partition="gpu']
EDGE_CASE_NAMES = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_body_cut_at_any_line_or_inside_its_last_number_is_refused(endpoint):
    text = BODIES[endpoint]
    line_ends = [index + 1 for index, character in enumerate(text[:-1]) if character == "\n"]
    for end in [*line_ends[::7], *line_ends[-12:], len(text) - 1]:
        with pytest.raises(InvalidBodyError):
            parse_body(endpoint, text[:end])


@pytest.mark.parametrize("text", ["<html>Bad gateway</html>\n", "go_goroutines 5\n", BODIES["nodes"]])
def test_a_body_that_is_not_this_endpoints_is_refused(text):
    with pytest.raises(InvalidBodyError, match="none of the families"):
        parse_body("jobs", text)


def test_an_invalid_line_drops_only_its_series_and_the_sums_that_need_it():
    body = BODIES["nodes"].replace('slurm_node_cpus{node="cpu-1"} 8', 'slurm_node_cpus{node="cpu-1"} many')
    scrape = SlurmHarness(per_node=True).load(body.encode()).scrape()
    assert len(scrape.list_series("gpustall_slurm_node_cpus")) == 12
    assert scrape.get_value("gpustall_slurm_cpus") is None
    assert scrape.get_value("gpustall_slurm_cpus_allocated") == 40
    assert scrape.get_value("gpustall_collector_skipped_items_total", source="nodes") == 1


@given(EDGE_CASE_NAMES)
@example('x"} 1\nslurm_account_jobs_bootfail{account="y')
@example('x"} 1\nslurm_partition_jobs_pending_total{partition="gpu')
def test_no_account_name_invalidates_the_endpoint_or_injects_series_into_another(name):
    body = parse_body(USERS, BODIES[USERS].replace('"ml"', f'"_{name}"'))
    assert body.families["slurm_account_jobs_pending"]["physics"] == 11
    assert "slurm_partition_jobs_pending_total" not in body.unknown_families
    if '"} ' not in name:
        assert {unescape_label(key): n for key, n in body.families["slurm_account_jobs_pending"].items()}[
            f"_{name}"
        ] == 4


@pytest.mark.parametrize("name", ['x"} 9\nslurm_account_jobs_pending{account="physics', 'x"} 9\ny', 'x"} 9'])
def test_an_account_that_imitates_a_sample_keeps_its_name_and_changes_no_other(name):
    pending = parse_body(USERS, BODIES[USERS].replace('"ml"', f'"{name}"')).families["slurm_account_jobs_pending"]
    assert {unescape_label(key): n for key, n in pending.items()} == {"physics": 11, name: 4, "chem": 6, "": 1}


def test_lines_picked_out_of_a_body_are_read_without_their_comments():
    body = parse_body(
        USERS, "".join(line for line in BODIES[USERS].splitlines(True) if '"bob"' in line and "ing{" in line)
    )
    assert (body.families["slurm_user_jobs_pending"], body.skipped) == ({"bob": 4}, [])


@pytest.mark.parametrize(("line", "count"), [("\n", 1_000_001), ("noise\n", 10_001)])
def test_a_body_past_a_limit_on_lines_is_refused(line, count):
    with pytest.raises(InvalidBodyError, match="more than"):
        parse_body("jobs", BODIES["jobs"] + line * count)


@given(
    st.lists(EDGE_CASE_NAMES, max_size=4),
    st.sampled_from(["slurm_jobs_pending 1\n", 'slurm_user_jobs{username="a"} 1\n']),
)
def test_any_text_gives_a_valid_exposition_or_a_plain_refusal(lines, first_line):
    harness = SlurmHarness(**ALL_SERIES_SETTINGS)
    with contextlib.suppress(ValueError):
        harness.collector.slot_reader.load(
            [(first_line + "".join(f"{line}\nslurm_x{line} 1\n" for line in lines)).encode()]
        )
    harness.collector.slot_reader.finish_loading()
    assert_valid_openmetrics(harness.render_text(ExpositionFormat.OPENMETRICS))


def test_a_later_slurms_families_pass_through_as_native():
    unknown_families = (
        "# HELP slurm_licenses Licenses in use\n# TYPE slurm_licenses gauge\n"
        'slurm_licenses{name="a",server="b"} 1.5\n'
        "# HELP slurm_licenses_total Taken\n# TYPE slurm_licenses_total counter\nslurm_licenses_total 7\n"
        'slurm_qos_jobs{qos="a"b"} 2\n'
    )
    harness = SlurmHarness(**ALL_SERIES_SETTINGS).load((unknown_families + BODIES["jobs"]).encode())
    for scrape in (harness.scrape(), Scrape(harness.render_text(endpoint="jobs"))):
        assert scrape.get_value("slurm_licenses", name="a", server="b") == 1.5
        assert scrape.get_value("slurm_licenses_total") == 7
        assert scrape.get_value("slurm_qos_jobs", qos='a"b') == 2
    assert_valid_openmetrics(harness.render_text(ExpositionFormat.OPENMETRICS))
