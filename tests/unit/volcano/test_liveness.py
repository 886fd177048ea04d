import pytest

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.core.sources import SourceState
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.kube.client import ApiError, Permission
from tests.support.harness import CollectorHarness
from tests.support.volcano_builders import FakeLogReader, get_problem_counts, make_pod_group

OBSERVED = '"Observed a panic" panic="runtime error: index out of range" stacktrace=<'
TRACE = b"\tgoroutine 5 [running]:\n\tpanic({0x1, 0x2})\n >\n"
RAISED_AGAIN = b"panic: runtime error: index out of range [recovered]\n\tpanic: runtime error: index out of range\n"


@pytest.fixture
def log():
    return FakeLogReader(CollectorHarness(VolcanoCollector))


def advance_clock(log, seconds, on_tick=None):
    for _ in range(seconds // 10):
        log.harness.clock.advance(10)
        if on_tick:
            on_tick()


def test_a_scheduler_that_cycles_has_no_problem(log):
    assert log.state == "starting"
    advance_clock(log, 300, log.write_cycle)
    assert (log.state, get_problem_counts(log.harness)) == ("cycling", {})
    assert (
        log.harness.scrape().get_value("gpustall_volcano_last_session_timestamp_seconds")
        == log.harness.clock.get_wall_time()
    )


def test_a_cycle_that_never_ends_is_a_stall_until_the_next_one_does(log):
    log.write_cycle()
    log.write_messages("Open Session 2")
    advance_clock(log, 50)
    assert get_problem_counts(log.harness) == {}
    advance_clock(log, 20)
    assert get_problem_counts(log.harness) == {("", "scheduler_stalled"): 1}
    log.write_messages("Close Session 2")
    assert get_problem_counts(log.harness) == {}
    assert log.harness.scrape().get_value("gpustall_volcano_last_session_duration_seconds") == 70


def test_a_stall_is_critical_only_while_work_may_wait(log):
    log.write_messages("Open Session 2")
    advance_clock(log, 70)
    log.harness.put(POD_GROUPS)
    assert [finding["severity"] for finding in log.harness.get_findings()] == ["warning"]
    assert log.harness.scrape().get_total("gpustall_volcano_waiting_podgroups") == 0
    log.harness.put(POD_GROUPS, make_pod_group(phase="Pending"))
    assert log.harness.get_findings()[0]["severity"] == "critical"


def test_level_3_lines_without_cycles_are_a_stall(log):
    log.write_cycle()
    advance_clock(log, 70, lambda: log.write_messages("Added pod <ml/a> into cache."))
    assert log.state == "scheduler_stalled"


@pytest.mark.parametrize("cycled", [True, False])
def test_a_log_without_new_lines_could_be_a_hang_or_a_low_level(log, cycled):
    if cycled:
        log.write_cycle()
    advance_clock(log, 70)
    assert get_problem_counts(log.harness) == {("", "log_silent"): 1}
    assert ("gpustall_volcano_sessions_total" in log.harness.scrape().names) == cycled


def test_a_restart_at_level_2_hides_the_level_3_series_until_it_is_raised(log):
    log.write_cycle()
    advance_clock(log, 10)
    log.write_messages('FLAG: --v="2"')
    advance_clock(log, 10)
    assert get_problem_counts(log.harness) == {("", "log_level_too_low"): 1}
    advance_clock(log, 600)
    assert log.state == "log_level_too_low"
    assert "gpustall_volcano_sessions_total" not in log.harness.scrape().names
    log.write_cycle()
    assert (log.state, log.harness.scrape().get_value("gpustall_volcano_sessions_total")) == ("cycling", 2)


def test_retried_bindings_prove_a_level_lowered_in_mid_cycle(log):
    log.write_messages("Open Session 2")
    advance_clock(log, 70, lambda: log.write_messages("Failed to bind pod <ml/a> to node n : refused", severity="E"))
    assert log.state == "log_level_too_low"


@pytest.mark.parametrize(
    "line", ["attempting to acquire leader lease volcano-system/volcano...", '"Attempting to acquire leader lease..."']
)
def test_a_standby_is_no_problem_and_has_time_to_take_over(log, line):
    log.write_messages('FLAG: --v="3"', line, file="leaderelection.go")
    advance_clock(log, 600)
    assert (log.state, get_problem_counts(log.harness)) == ("standby", {})
    log.write_messages("successfully acquired lease volcano-system/volcano", file="leaderelection.go")
    advance_clock(log, 10)
    assert log.state == "starting"
    advance_clock(log, 60)
    assert log.state == "scheduler_stalled"


def test_the_leader_decides_beside_a_standby(log):
    log.write_messages("attempting to acquire leader lease x...", stream="a")
    advance_clock(log, 100, lambda: log.write_cycle(stream="b"))
    assert log.state == "cycling"
    log.write_messages("Open Session 2", stream="b")
    advance_clock(log, 70)
    assert log.state == "scheduler_stalled"


def test_a_standby_that_may_not_read_its_lease_is_stalled(log):
    log.write_messages("attempting to acquire leader lease x...")
    advance_clock(
        log,
        70,
        lambda: log.write_messages("error retrieving resource lock: forbidden", file="leaderelection.go", severity="E"),
    )
    (finding,) = log.harness.get_findings()
    assert (finding["cause"], finding["evidence"]) == (
        "scheduler_stalled",
        ["error retrieving resource lock: forbidden"],
    )


def test_a_reader_that_is_behind_reports_no_problem(log):
    log.write_cycle()
    log.write_messages("Open Session 2")
    advance_clock(log, 300)
    log.lag = 290
    assert (log.state, get_problem_counts(log.harness)) == ("reader_behind", {})
    assert log.harness.scrape().get_value("gpustall_volcano_log_lag_seconds") == 290


def test_an_unreadable_log_reports_no_problem_and_then_its_series_go(log):
    log.write_cycle()
    log.write_messages("Open Session 2")
    log.sink.source.record_failure(SourceState.UNREACHABLE, "staged")
    advance_clock(log, 200)
    assert (log.state, get_problem_counts(log.harness)) == (None, {})
    assert log.harness.scrape().get_value("gpustall_volcano_sessions_total") == 2
    advance_clock(log, 200)
    assert not [name for name in log.harness.scrape().names if name.startswith("gpustall_volcano")]


def test_a_step_of_the_wall_clock_is_no_stall(log):
    log.write_cycle()
    log.harness.clock.now += 3600
    assert log.state == "cycling"
    assert (
        log.harness.scrape().get_value("gpustall_volcano_last_session_timestamp_seconds")
        == log.harness.clock.get_wall_time()
    )


def test_a_panic_counts_once_a_trace_and_stays_reported_for_a_while(log):
    log.write_cycle()
    advance_clock(log, 10)
    log.write_messages(OBSERVED, severity="E", file="panic.go")
    log.write(TRACE)
    log.write(RAISED_AGAIN)
    log.sink.on_end("a")
    assert log.harness.scrape().get_value("gpustall_volcano_panics_total", component="scheduler") == 1
    assert (log.state, log.harness.get_findings()[0]["severity"]) == ("scheduler_panic", "critical")
    log.write(b"fatal error: concurrent map writes\n\ngoroutine 1 [running]:\n")
    assert log.harness.scrape().get_value("gpustall_volcano_panics_total", component="scheduler") == 2
    advance_clock(log, 100, log.write_cycle)
    assert (log.state, log.harness.get_findings()[0]["severity"]) == ("cycling", "warning")
    advance_clock(log, 900, log.write_cycle)
    assert get_problem_counts(log.harness) == {}


def test_the_controllers_panic_is_not_the_schedulers(log):
    FakeLogReader(log.harness, "controller").write(RAISED_AGAIN)
    assert log.harness.scrape().get_value("gpustall_volcano_panics_total", component="controller") == 1
    assert get_problem_counts(log.harness) == {}


def test_a_change_of_phase_shows_progress_at_any_level(log):
    log.harness.put(POD_GROUPS, make_pod_group(phase="Pending"))
    assert "gpustall_volcano_last_progress_timestamp_seconds" not in log.harness.scrape().names
    log.harness.put(POD_GROUPS, make_pod_group(phase="Inqueue"))
    assert (
        log.harness.scrape().get_value("gpustall_volcano_last_progress_timestamp_seconds")
        == log.harness.clock.get_wall_time()
    )


def test_a_refusal_in_a_cluster_without_volcano_is_not_an_outage(log):
    refusal = (SourceState.FORBIDDEN, str(ApiError(403, "", Permission("list", "pods", "", "volcano-system"))))
    log.sink.source.record_failure(*refusal)
    assert log.harness.scrape().get_value("gpustall_collector_up", source="scheduler-log") == 0
    log.harness.fail(POD_GROUPS, SourceState.NOT_INSTALLED)
    log.sink.source.record_failure(*refusal)
    assert log.harness.scrape().get_value("gpustall_collector_up", source="scheduler-log") is None
