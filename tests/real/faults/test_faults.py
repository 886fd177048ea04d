"""Injects each fault into one running exporter. `FaultScenario.check_invariants` has the common assertions."""

import base64
import json
import time

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.real.faults import objects
from tests.real.faults.scenario import ACCOUNT, PASSWORD, TIMEOUT_SECONDS, FaultScenario, make_klog_line
from tests.servers import proxy
from tests.servers.kube_api import make_reference
from tests.support.polling import wait_until

LOGIN_PAGE = "<html><body><h1>Please sign in</h1><pre>$HEADERS</pre></body></html>"
PODS_PATH = "/api/v1/pods"
HOUR = 3600


@pytest.fixture(scope="module")
def scenario(start_shared, tmp_path_factory):
    scenario = FaultScenario(start_shared, tmp_path_factory.mktemp("faults"))
    scenario.secrets.add(base64.b64encode(f"operator:{PASSWORD}".encode()).decode())
    return scenario


def wait_for_requests(server, path, count):
    wait_until(lambda: server.request_counts[path] >= count, TIMEOUT_SECONDS)


def list_source_warnings(scenario, source):
    return [line for line in scenario.new_log_text.splitlines() if f'level=warn msg="{source}: ' in line]


def test_the_api_server_restarts_after_long_enough_for_its_series_to_go_absent(scenario):
    with scenario.check_invariants("kubernetes"):
        scenario.cluster.api_server.stop()
        try:
            scenario.wait_for_state("unreachable", "admission", "pods")
            scenario.expect_other_sources_to_update("kubernetes")
            scenario.wait_until_absent("gpustall_admission_rejected_pods")
        finally:
            scenario.cluster.api_server.start()
    assert len([line for line in list_source_warnings(scenario, "pods") if ": unreachable: " in line]) == 1


def test_the_api_server_throttles_and_its_retry_after_is_respected(scenario):
    error_body = json.dumps({"kind": "Status", "code": 429, "message": "Too many requests, please try again later."})
    api = scenario.api_proxy
    with (
        scenario.check_invariants("kubernetes"),
        api.inject_fault(proxy.make_response_fault(429, error_body, "application/json", Retry_After="2")),
    ):
        started = time.monotonic()
        api.drop_connections()
        scenario.wait_for_state("throttled", "admission", "pods")
        scenario.expect_other_sources_to_update("kubernetes")
        wait_for_requests(api, PODS_PATH, 2)
        assert api.request_counts[PODS_PATH] <= 1 + (time.monotonic() - started) / 2
    assert len([line for line in list_source_warnings(scenario, "pods") if ": throttled: " in line]) == 1


def test_the_api_server_stalls_in_the_middle_of_an_event(scenario):
    with scenario.check_invariants("kubernetes"), scenario.api_proxy.inject_fault(proxy.hang_response):
        scenario.expect_other_sources_to_update("kubernetes")
        scenario.wait_for_state("unreachable", "admission", "pods")
        assert "no answer in time" in scenario.fetch_source_detail("admission", "pods")


@pytest.mark.parametrize("status", [200, 403, 404])
def test_a_proxy_responds_for_the_api_server_with_html(scenario, status):
    api = scenario.api_proxy
    with scenario.check_invariants("kubernetes"), api.inject_fault(proxy.make_response_fault(status, LOGIN_PAGE)):
        api.drop_connections()
        scenario.expect_other_sources_to_update("kubernetes")
        for collector, source in (
            ("admission", "pods"),
            ("keda", "scaledobjects.keda.sh"),
            ("keda", "scale-probes"),
            ("volcano", "scheduler-log"),
        ):
            scenario.wait_for_state("invalid_response", collector, source)
        assert "does not grant" not in scenario.fetch_source_detail("admission", "pods")


def make_expiring_token(cluster, seconds):
    """Returns a token that expires in `seconds`, signed with the test cluster's key.

    The API server issues no token that is valid for less than ten minutes.
    """

    def encode_base64(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    header, claims, _ = cluster.create_token(ACCOUNT).split(".")
    # The API server allows a minute past the expiry.
    issued, expiry = int(time.time()) - 600, int(time.time()) - 60 + seconds
    claims = json.loads(base64.urlsafe_b64decode(claims + "==")) | {
        "exp": expiry,
        "iat": issued,
        "nbf": issued,
    }
    signed = f"{header}.{encode_base64(json.dumps(claims).encode())}"
    key = serialization.load_pem_private_key(cluster.api_server.key_file.read_bytes(), None)
    signature_parts = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
    return f"{signed}.{encode_base64(b''.join(part.to_bytes(32) for part in signature_parts))}"


def test_a_token_expires_and_its_successor_is_picked_up(scenario):
    cluster, api = scenario.cluster, scenario.api_proxy
    assert cluster.send("GET", PODS_PATH, token=make_expiring_token(cluster, HOUR)).status == 200
    with scenario.check_invariants("kubernetes"):
        scenario.use_token(make_expiring_token(cluster, 2))
        try:
            # A 401 makes the exporter read the token file immediately, instead of within a minute.
            with api.inject_fault(proxy.make_response_fault(401)):
                api.drop_connections()
                wait_for_requests(api, PODS_PATH, 2)
            wait_until(lambda: api.status_counts[401] >= 10, TIMEOUT_SECONDS)
            scenario.wait_for_state("unauthorized", "admission", "pods")
            scenario.expect_other_sources_to_update("kubernetes")
        finally:
            scenario.use_token(cluster.create_token(ACCOUNT))


def test_rbac_is_revoked_and_granted_again(scenario):
    with scenario.check_invariants("kubernetes"):
        scenario.cluster.grant(ACCOUNT, [])
        try:
            scenario.wait_for_state("forbidden", "admission", "pods")
            assert 'verb "watch" on resource "pods"' in scenario.fetch_source_detail("admission", "pods")
            scenario.expect_other_sources_to_update("kubernetes")
        finally:
            scenario.cluster.grant(ACCOUNT, objects.RBAC_RULES)
    assert len([line for line in list_source_warnings(scenario, "pods") if ": forbidden: " in line]) == 1


def test_no_credential_follows_a_redirect(scenario, start):
    redirect_target = start(proxy.FaultProxy(scenario.cluster.url))
    redirect = proxy.make_response_fault(307, Location=f"{redirect_target.url}/login")
    with (
        scenario.check_invariants("kubernetes", "slurm", causes=["unknown", "controller_down"]),
        scenario.api_proxy.inject_fault(redirect),
        scenario.slurm_proxy.inject_fault(redirect),
        scenario.prometheus_proxy.inject_fault(redirect),
    ):
        scenario.api_proxy.drop_connections()
        scenario.wait_for_state("invalid_response", "admission", "pods")
        scenario.wait_for_state("invalid_response", "keda", "trigger-queries")
        wait_until(lambda: "redirect" in scenario.fetch_source_detail("slurm", "jobs"), TIMEOUT_SECONDS)
    assert not redirect_target.request_counts


def test_history_is_compacted_while_the_exporter_is_disconnected(scenario):
    cluster, api = scenario.cluster, scenario.api_proxy
    with scenario.check_invariants("kubernetes"):
        with api.inject_fault(proxy.restrict_to_path(PODS_PATH, proxy.drop_connection)):
            api.drop_connections()
            scenario.wait_for_state("unreachable", "admission", "pods")
            cluster.delete(make_reference("v1", "Pod", "rejected-1"))
            scenario.generate_activity()
            scenario.generate_activity()
            cluster.etcd.compact()
        lists_before = api.list_counts[PODS_PATH]
        scenario.expected_counts["rejected pods"] -= 1
        scenario.wait_for_expected_counts()
        assert api.list_counts[PODS_PATH] > lists_before


@pytest.mark.parametrize(
    "fault", [proxy.drop_connection, proxy.make_truncation_fault()], ids=["before the response", "mid-response"]
)
def test_prometheus_closes_the_connection(scenario, fault):
    server = scenario.prometheus_proxy
    with scenario.check_invariants("prometheus"), server.inject_fault(fault):
        scenario.wait_for_state("unreachable", "keda", "trigger-queries")
        scenario.expect_other_sources_to_update("prometheus")
        wait_for_requests(server, "/api/v1/query", 3)
    assert len(list_source_warnings(scenario, "trigger-queries")) == 1


def test_the_log_is_cut_in_mid_line_and_rotated_there(scenario):
    line = scenario.make_file_line() + b"\n"
    commit = make_klog_line("Committing operations ...", location="statement.go:393")
    with scenario.check_invariants():
        scenario.append_to_log(line[:3])
        scenario.scheduler.write(commit[:-12], partial=True)
        scenario.increment_expected("commits")
        scenario.scheduler.write(commit[-12:])
        scenario.expect_other_sources_to_update("file")
        scenario.increment_expected("lines in the file", "lines in the file")
        scenario.append_to_log(line[3:] + line[:20])
        scenario.log_file.rename(f"{scenario.log_file}.1")
        scenario.append_to_log(line[20:])
        scenario.scheduler.rotate_log()
    assert "-log" not in scenario.new_log_text


def test_the_log_is_truncated_after_a_copy(scenario):
    with scenario.check_invariants():
        scenario.increment_expected("lines in the file")
        scenario.append_to_log(scenario.make_file_line() + b"\n")
        scenario.log_file.with_name(f"{scenario.log_file.name}.1").write_bytes(scenario.log_file.read_bytes())
        scenario.log_file.write_bytes(b"")


def test_the_log_has_invalid_utf_8_and_a_line_of_ten_megabytes(scenario):
    with scenario.check_invariants():
        for invalid_data in (b"\xff\xfe\xc3(\x00\xed\xa0\x80", b"x" * 10_000_000):
            scenario.increment_expected("lines in the file")
            scenario.append_to_log(scenario.make_file_line("") + invalid_data + b"\n")
            # A runtime splits a long line into chunks of 16 KiB.
            line = make_klog_line("") + invalid_data
            *chunks, last = (line[start : start + 16384] for start in range(0, len(line), 16384))
            scenario.scheduler.write(*chunks, partial=True)
            scenario.scheduler.write(last)


def read_last_clock_message(scenario):
    return scenario.exporter.read_log().rpartition("this machine's clock")[2]


@pytest.mark.parametrize("offset", [6 * HOUR, -6 * HOUR], ids=["forward", "back"])
def test_the_exporters_wall_clock_steps(scenario, offset):
    """A forward step would make the recent objects look stuck. A backward step would hide the stuck pod."""
    try:
        with scenario.check_invariants():
            scenario.clock.set_offset(offset)
            wait_until(lambda: "used instead" in read_last_clock_message(scenario), TIMEOUT_SECONDS)
            scenario.generate_activity()
            scenario.wait_for_expected_counts()
            scrape = scenario.exporter.scrape()
            assert scrape.get_label_values("gpustall_volcano_scheduler_state", "state") == {"cycling"}
            assert scrape.get_value("gpustall_volcano_log_lag_seconds", component="scheduler") < HOUR
            for name in ("volcano_last_session", "admission_last_rejection", "collector_last_success"):
                timestamps = [sample.value for sample in scrape.list_series(f"gpustall_{name}_timestamp_seconds")]
                assert timestamps and all(abs(timestamp - time.time()) < HOUR for timestamp in timestamps), name
    finally:
        scenario.clock.set_offset(0)
        wait_until(lambda: "agrees" in read_last_clock_message(scenario), TIMEOUT_SECONDS)
    assert scenario.new_log_text.count("this machine's clock") == 1


def test_slurmctld_is_slow(scenario):
    server = scenario.slurm_proxy
    with (
        scenario.check_invariants("slurm", causes=["unknown"]),
        server.inject_fault(proxy.restrict_to_path("/metrics/partitions", proxy.throttle_response)),
    ):
        scenario.wait_for_state("unreachable", "slurm", "partitions")
        scenario.generate_activity()
        # Even its other endpoints are still read.
        scenario.wait_for_expected_counts()
        wait_for_requests(server, "/metrics/partitions", 2)
    assert len(list_source_warnings(scenario, "slurm partitions")) == 1


def test_slurmctlds_responses_are_truncated(scenario):
    server = scenario.slurm_proxy
    with (
        scenario.check_invariants("slurm", causes=["unknown"]),
        server.inject_fault(proxy.restrict_to_path("/metrics/", proxy.make_truncation_fault())),
    ):
        scenario.wait_for_state("invalid_response", "slurm", "jobs")
        scenario.expect_other_sources_to_update("slurm")
        wait_for_requests(server, "/metrics/jobs", 3)
    assert len(list_source_warnings(scenario, "slurm jobs")) == 1


def test_slurmctld_is_killed_in_mid_body_and_the_backup_takes_over(scenario):
    """This test must be the last, because the primary stays down."""
    primary, backup = scenario.primary, scenario.backup
    with scenario.check_invariants("slurm", causes=["unknown", "controller_down"]):
        # A job is saved some seconds after it is submitted, and the backup knows only what was saved.
        primary.run("scontrol", "reconfigure")
        scenario.wait_until_stable()
        with scenario.slurm_proxy.inject_fault(
            proxy.restrict_to_path("/metrics/partitions", proxy.make_truncation_fault(primary.kill))
        ):
            wait_until(lambda: not primary.is_running, TIMEOUT_SECONDS)
        scenario.expect_other_sources_to_update("slurm")
        backup.wait_until(lambda: backup.get("/readyz").status == 204, "take over")
        scenario.slurmctld = backup
    assert list_source_warnings(scenario, "slurm partitions")
