"""Tests the reader against fake servers that replay the responses of real controllers."""

import asyncio
import json
import logging

import pytest

from gpustall.collectors.slurm import responses
from gpustall.core.supervisor import run_readers
from gpustall.domain.demand import PARTITION_DEMAND
from gpustall.domain.slurm_names import ENDPOINTS
from tests.support.polling import wait_until_async
from tests.support.slurm_harness import MIXED, SlurmHarness, read_slurm_recording
from tests.unit.slurm.fake_server import HANG, FakeSlurmctld

SLURM_25_11_SCENARIO = "25.11.0/mixed-no-accounting"


@pytest.fixture
async def start_controller():
    started = []

    async def start(scenario=MIXED):
        started.append(await FakeSlurmctld(scenario).start())
        return started[-1]

    yield start
    for server in started:
        server.stop()


def get_pending_job_count(harness):
    return harness.scrape().get_value("slurm_partition_jobs_pending_total", partition="cpu")


def set_standby(server, version="25.11.0"):
    server.responses["/readyz"] = read_slurm_recording(f"{version}/backup-standby/readyz.http")


async def test_readyz_comes_before_each_request_and_requests_go_one_at_a_time(start_controller):
    server = await start_controller()
    harness = await SlurmHarness(server).refresh()
    assert get_pending_job_count(harness) == 6
    assert server.requests == [path for endpoint in ENDPOINTS for path in ("/readyz", f"/metrics/{endpoint}")]
    assert server.max_concurrent_requests == 1


async def test_reports_cause_no_requests_between_refreshes(start_controller):
    server = await start_controller()
    harness = SlurmHarness(server, interval=3600)
    async with run_readers(harness.collector.slot_reader.create_readers(None)):
        await wait_until_async(lambda: harness.monitor.is_ready)
        for _ in range(20):
            harness.diagnose()
            await asyncio.sleep(0)
    assert server.scraped == list(ENDPOINTS)


async def test_endpoints_that_are_not_enabled_are_not_requested(start_controller):
    server = await start_controller()
    harness = await SlurmHarness(server, endpoints=("nodes",)).refresh()
    assert (server.scraped, harness.get_source_states()["jobs"], harness.monitor.is_ready) == (
        ["nodes"],
        "not_configured",
        True,
    )


async def test_a_standby_is_never_scraped_and_control_is_followed_there_and_back(start_controller):
    backup, primary = await start_controller("25.11.0/scaled-to-zero"), await start_controller(SLURM_25_11_SCENARIO)
    set_standby(backup)
    harness = await SlurmHarness(backup, primary).refresh()
    assert (get_pending_job_count(harness), backup.scraped) == (6, [])

    primary.stop()
    assert (await harness.refresh()).get_causes() == ["controller_down"]
    backup.serve("25.11.0/scaled-to-zero")
    assert (get_pending_job_count(await harness.refresh()), harness.get_causes()) == (8, [])

    await primary.start(primary.port)
    set_standby(backup)
    assert get_pending_job_count(await harness.refresh()) == 6


async def test_a_hang_up_beside_a_standby_is_a_controller_that_is_down_and_not_disabled_http(start_controller):
    backup, empty_proxy = await start_controller(), await start_controller()
    set_standby(backup)
    empty_proxy.responses["/readyz"] = b""
    assert (await SlurmHarness(backup, empty_proxy).refresh()).get_causes() == ["controller_down"]


async def test_a_redirect_is_not_followed(start_controller, tmp_path):
    server, redirect_target = await start_controller(), await start_controller()
    server.set_metrics_response(
        f"HTTP/1.1 303 SEE OTHER\r\nLocation: {redirect_target.url}/metrics/jobs\r\n\r\n".encode()
    )
    assert (await SlurmHarness(server).refresh()).get_causes() == ["controller_down"]
    assert redirect_target.requests == []


async def test_values_outlast_the_controller_for_max_age_and_then_go_absent(start_controller, caplog):
    server = await start_controller()
    harness = await SlurmHarness(server, max_age=120).refresh()
    server.stop()
    harness.clock.advance(30)
    scrape = (await harness.refresh()).scrape()
    assert (get_pending_job_count(harness), scrape.get_total("gpustall_collector_up")) == (6, 0)
    assert scrape.get_value("gpustall_slurm_problem", cause="controller_down") == 1
    since = harness.get_findings()[0]["since"]

    harness.clock.advance(91)
    scrape = (await harness.refresh()).scrape()
    assert {name for name in scrape.names if "slurm_" in name} == {"gpustall_slurm_problem"}
    assert (harness.diagnose().endpoints, harness.snapshot.get(PARTITION_DEMAND)) == ({}, None)
    assert harness.get_findings()[0]["since"] == since
    assert len([record for record in caplog.records if record.levelno == logging.WARNING]) == len(ENDPOINTS)


async def test_values_go_absent_while_a_refresh_is_overdue(start_controller):
    harness = SlurmHarness(await start_controller(), max_age=7200, interval=3600)
    async with run_readers(harness.collector.slot_reader.create_readers(None)):
        await wait_until_async(lambda: set(harness.get_source_states().values()) == {"ok"})
    harness.clock.advance(7201)
    assert set(harness.get_source_states().values()) == {"overdue"}
    assert (get_pending_job_count(harness), harness.snapshot.get(PARTITION_DEMAND)) == (None, None)


@pytest.mark.parametrize(
    ("recording", "cause", "state"),
    [
        ("25.11.0/metrics-disabled/jobs.http", "metrics_disabled", "disabled"),
        ("26.05.5/metrics-disabled/jobs.http", "metrics_disabled", "disabled"),
        ("26.05.5/http/connection-close-jobs-users-accts.http", "metrics_disabled", "disabled"),
        ("25.11.0/private-data/jobs.http", "unauthorized", "unauthorized"),
        ("26.05.5/auth-users/jobs-bearer-expired.http", "unauthorized", "unauthorized"),
        ("26.05.5/auth-users/jobs-bearer-bob.http", "unauthorized", "forbidden"),
        ("26.05.5/backup-standby/jobs-primary-just-died.http", "controller_down", "unreachable"),
        ("26.05.5/http/unknown-path.http", "unknown", "invalid_response"),
        ("26.05.5/http/metrics.http", "unknown", "invalid_response"),
    ],
)
async def test_a_recorded_refusal_names_its_cause_and_comes_back_from_a_dump(start_controller, recording, cause, state):
    server = await start_controller()
    # The recorded redirect names a real address, which no test may reach even if the guard broke.
    server.set_metrics_response(read_slurm_recording(recording).replace(b"http://127.0.0.2:16817", server.url.encode()))
    harness = await SlurmHarness(server, is_continuous=False).refresh()
    assert (harness.get_causes(), set(harness.get_source_states().values()), get_pending_job_count(harness)) == (
        [cause],
        {state},
        None,
    )
    assert (
        SlurmHarness(is_continuous=False).load(*harness.collector.slot_reader.dump().values()).get_findings()
        == harness.get_findings()
    )


async def test_disabled_http_is_not_taken_for_a_crash(start_controller):
    server = await start_controller()
    server.responses["/readyz"] = read_slurm_recording("25.11.0/http-disabled/readyz.http")
    harness = SlurmHarness(server)
    for _ in range(3):
        assert (await harness.refresh()).get_causes() == ["metrics_disabled"]
    assert server.requests == ["/readyz"] * 3


@pytest.mark.parametrize("scenario", ["25.11.0/empty", "26.05.5/empty", "26.05.5/names-latin1"])
async def test_a_doctor_run_reads_every_endpoint_and_its_dump_gives_the_same_series(start_controller, scenario):
    server = await start_controller()
    server.responses |= FakeSlurmctld(scenario).responses
    harness = await SlurmHarness(server, is_continuous=False, per_user=True).refresh()
    assert (harness.scrape().list_series("gpustall_slurm_problem"), set(harness.get_source_states().values())) == (
        [],
        {"ok"},
    )
    assert (
        SlurmHarness(is_continuous=False, per_user=True)
        .load(*harness.collector.slot_reader.dump().values())
        .render_text()
        == harness.render_text()
    )


async def test_after_two_crashes_the_job_endpoints_are_skipped(start_controller):
    server = await start_controller(SLURM_25_11_SCENARIO)
    server.responses["/metrics/jobs"] = read_slurm_recording("25.11.0/backup-standby/jobs.http")
    harness = await SlurmHarness(server, crash_pause=3600).refresh()
    assert (server.scraped, harness.get_causes()) == (["jobs", "nodes", "scheduler"], ["unknown"])

    await harness.refresh()
    server.requests.clear()
    harness.clock.advance(3500)
    assert (await harness.refresh()).get_causes() == ["scrape_crashes_controller"]
    assert server.scraped == ["nodes", "scheduler"]
    assert harness.scrape().get_value("gpustall_slurm_nodes", state="idle") is not None

    harness.clock.advance(101)
    await harness.refresh()
    await harness.refresh()
    assert server.scraped.count("jobs") == 1

    server.serve(SLURM_25_11_SCENARIO)
    harness.clock.advance(3601)
    assert ((await harness.refresh()).get_causes(), get_pending_job_count(harness)) == ([], 6)


async def test_two_crashes_far_apart_pause_nothing(start_controller):
    server = await start_controller()
    server.responses["/metrics/jobs"] = b""
    harness = await SlurmHarness(server).refresh()
    harness.clock.advance(86400)
    assert (await harness.refresh()).get_causes() == ["unknown"]


async def test_a_single_run_suspects_the_scrape_when_the_controller_crashes_during_it(start_controller):
    server = await start_controller(SLURM_25_11_SCENARIO)
    server.responses["/metrics/jobs"] = lambda: server.stop() or b""
    harness = await SlurmHarness(server, is_continuous=False).refresh()
    suspected = {finding["cause"]: finding["suspected"] for finding in harness.get_findings()}
    assert suspected == {"scrape_crashes_controller": True, "controller_down": False}


@pytest.mark.parametrize("fault", ["cut", "cut with no length", "slow", "too large"])
async def test_a_failing_endpoint_keeps_its_last_values_affects_no_other_and_recovers(
    start_controller, monkeypatch, fault
):
    server = await start_controller("26.05.5/scaled-to-zero")
    monkeypatch.setattr(responses, "MAX_BODY_BYTES", 100_000)
    harness = await SlurmHarness(server, timeout=1 if fault == "slow" else 30).refresh()
    server.serve(MIXED)
    complete_response = server.responses["/metrics/partitions"]
    truncated_response = complete_response[: complete_response.index(b"# HELP slurm_partition_nodes_alloc")]
    server.responses["/metrics/partitions"] = {
        "cut": truncated_response,
        "cut with no length": truncated_response.replace(b"Content-Length", b"X-Was"),
        "slow": HANG,
        "too large": complete_response.replace(b"Content-Length", b"X-Was") + b"#\n" * 100_000,
    }[fault]
    for _ in range(1 if fault == "slow" else 3):
        await harness.refresh()
    assert (get_pending_job_count(harness), harness.get_causes()) == (8, ["unknown"])
    assert [name for name, state in harness.get_source_states().items() if state != "ok"] == ["partitions"]

    server.serve(MIXED)
    assert (get_pending_job_count(await harness.refresh()), harness.get_causes()) == (6, [])


async def test_the_token_is_read_afresh_and_no_secret_is_shown(start_controller, tmp_path, caplog):
    server, token_file = await start_controller(), tmp_path / "token"
    harness = await SlurmHarness(server, token_file=token_file).refresh()
    assert (harness.get_causes(), server.requests) == (["unauthorized"], [])
    for content, sent in (("SLURM_JWT=first\n", "first"), ("second", "second")):
        token_file.write_text(content)
        await harness.refresh()
        assert f"Authorization: Bearer {sent}\r\n" in server.request_heads[-1]

    token_file.write_text("s3cret")
    server.set_metrics_response(b"HTTP/1.1 401 No\r\n\r\nbad token s3cret")
    harness = await SlurmHarness(server.url.replace("//", "//me:s3cret@"), token_file=token_file).refresh()
    assert harness.get_causes() == ["unauthorized"]
    assert "s3cret" not in json.dumps(harness.diagnose().document) + caplog.text + str(
        harness.collector.slot_reader.dump()
    )


async def test_two_controllers_in_control_are_two_clusters(start_controller):
    east, west = await start_controller(), await start_controller("26.05.5/empty")
    harness = await SlurmHarness(east, west).refresh()
    assert (harness.get_causes(), get_pending_job_count(harness), west.scraped) == (["several_clusters"], 6, [])
    finding = harness.get_findings()[0]
    assert f"come from {east.url}. A controller is also in control at {west.url}" in finding["evidence"][0]
    set_standby(west)
    assert (await harness.refresh()).get_causes() == []
