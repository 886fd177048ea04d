import json
import shlex
import socket
import ssl

import msgspec
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpustall.collectors.keda.collector import KedaCollector
from gpustall.collectors.keda.retired_names import correct_query
from gpustall.collectors.keda.scalers import SCALED_OBJECTS
from gpustall.collectors.keda.settings import KedaSettings
from gpustall.core.options import SettingsError
from gpustall.demo.loopback import serve_on_loopback
from tests.support.harness import CollectorHarness
from tests.support.keda_harness import (
    ACTIVE,
    PARSE_ERROR,
    PENDING,
    READY,
    RETIRED,
    TRIGGER_ERROR,
    FakePrometheus,
    create_file_harness,
    get_causes,
    get_finding,
    get_skipped_checks,
    make_condition,
    make_scaled_object,
    make_trigger,
    make_vector,
    start_harness,
)


def make_response(type, value):
    return 200, {"status": "success", "data": {"resultType": type, "result": value}}


def list_suggested_queries(harness):
    commands = [shlex.split(step["command"]) for finding in harness.get_findings() for step in finding["steps"]]
    patches = [json.loads(words[-1])[0] for words in commands if "patch" in words]
    return [patch["value"] for patch in patches if patch["path"].endswith("/query")]


def put_trigger(harness, *arguments, **metadata):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, triggers=[make_trigger(*arguments, **metadata)]))


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (make_vector(0), None),
        (make_vector(), "query_empty"),
        (make_response("vector", None), "query_empty"),
        (make_vector("+Inf"), "query_empty"),
        (make_vector("NaN"), "query_empty"),
        (make_response("matrix", [{"metric": {}, "values": [[1, "1"]]}]), "query_empty"),
        (make_vector(1, 1), "query_multiple_series"),
        (make_response("scalar", [1, "4"]), "query_error"),
        (PARSE_ERROR, "query_error"),
        ((422, {"status": "error", "errorType": "execution", "error": "many-to-many matching"}), "query_error"),
    ],
)
async def test_a_response_is_interpreted_as_keda_interprets_it(harness, response, cause):
    harness.prometheus.default = response
    put_trigger(harness)
    assert await harness.poll_causes() == {cause} - {None}
    assert get_skipped_checks(harness) == set()
    assert harness.scrape().get_value("gpustall_keda_query_value", trigger="0") == (None if cause else 0)


@pytest.mark.parametrize(
    ("response", "state"),
    [
        ((401, {"status": "error", "error": "no"}), "unauthorized"),
        ((403, {}), "forbidden"),
        ((503, {"status": "error", "errorType": "timeout"}), "unreachable"),
        ((404, {}), "invalid_response"),
        ((200, {"status": "success"}), "invalid_response"),
        (lambda: web.Response(status=400, text="no org id"), "invalid_response"),
        (lambda: web.Response(text="<html>log in</html>"), "invalid_response"),
        (lambda: web.Response(body=b" " * (9 << 20)), "invalid_response"),
    ],
)
async def test_a_response_without_a_query_result_leaves_the_query_unchecked(harness, response, state):
    harness.prometheus.default = response
    put_trigger(harness)
    assert await harness.poll_causes() == set()
    assert get_skipped_checks(harness) == {"query"}
    assert harness.get_source("trigger-queries").state == state


async def test_an_unreachable_prometheus_is_unchecked_and_its_password_is_redacted():
    # Bound and not listening, so that the port is ours and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with start_harness(prometheus_url=f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}") as harness:
            harness.put_target()
            harness.put(SCALED_OBJECTS, make_scaled_object(TRIGGER_ERROR))
            assert await harness.poll_causes() == {"trigger_error"}
    assert get_skipped_checks(harness) == {"query"}
    assert "cannot run it either" in " ".join(get_finding(harness, "trigger_error")["evidence"])
    assert "hunter2" not in json.dumps(harness.diagnose().document) + str(harness.collectors[0].slot_reader.dump())


async def test_another_server_gets_no_request_by_a_trigger_or_by_a_redirect(harness):
    other = FakePrometheus()
    async with serve_on_loopback(other.create_application()) as url:
        harness.prometheus.default = lambda: web.Response(status=307, headers={"Location": f"{url}/api/v1/query"})
        harness.put(
            SCALED_OBJECTS, make_scaled_object(READY, triggers=[make_trigger("up", serverAddress=url), make_trigger()])
        )
        assert await harness.poll_causes() == set()
    assert other.requests == []
    assert [request.query["query"] for request in harness.prometheus.requests] == [PENDING]
    assert get_skipped_checks(harness) == {"query"}


@pytest.mark.parametrize(
    ("address", "is_same_server"),
    [
        ("http://prometheus.monitoring:9090/", True),
        ("http://Prometheus.monitoring.svc.cluster.local.:9090", True),
        (" http://me:pw@prometheus.monitoring.svc:9090", True),
        ("http://prometheus.monitoring.svc:9091", False),
        ("http://prometheus.monitoring.svc:9090/tenant", False),
        ("http://prometheus:9090", False),
        ("http://[:9090", False),
    ],
)
async def test_equivalent_addresses_of_a_service_match_the_configured_server(harness, address, is_same_server):
    put_trigger(harness, serverAddress=address)
    await harness.poll_causes()
    assert len(harness.prometheus.requests) == is_same_server
    assert get_skipped_checks(harness) == (set() if is_same_server else {"query"})


async def test_the_request_has_the_triggers_parameters_and_tenant_but_none_of_its_secrets(harness):
    item = make_scaled_object(
        READY,
        triggers=[
            make_trigger(
                'up{a="b&c"} + 1',
                serverAddress="http://me:hunter2@prometheus.monitoring.svc:9090",
                namespace="team",
                queryParameters="dedup=true, api_key=hunter2",
                customHeaders="X-Scope-OrgID=lab,Authorization=Bearer hunter2",
                apiKey="hunter2",
            ),
            {"type": "postgresql", "metadata": {"connection": "hunter2", "query": "SELECT hunter2"}},
        ],
    )
    harness.put(SCALED_OBJECTS, item)
    await harness.poll_causes()

    (request,) = harness.prometheus.requests
    assert (request.path, dict(request.query)) == (
        "/api/v1/query",
        {"query": 'up{a="b&c"} + 1', "namespace": "team", "dedup": "true"},
    )
    assert (request.headers["X-Scope-OrgID"], request.headers.get("Authorization")) == ("lab", None)
    wire = msgspec.convert(item, SCALED_OBJECTS.wire_type)
    assert b"hunter2" not in msgspec.json.encode(wire) + b"".join(harness.collectors[0].slot_reader.dump().values())
    saved = msgspec.json.decode(msgspec.json.encode(wire), type=SCALED_OBJECTS.wire_type)
    assert SCALED_OBJECTS.convert(saved) == SCALED_OBJECTS.convert(wire)


@pytest.mark.parametrize(
    ("other", "is_unchecked"),
    [
        (make_trigger(customHeaders="X-Cluster=a"), True),
        (make_trigger(customHeaders="X-Scope-OrgID=a\r\nb"), True),
        (make_trigger("up" + " " * 20_000 + "+ 1"), True),
        ({"type": "kafka", "metadata": {}}, True),
        ({"type": "cron", "metadata": {}}, False),
    ],
)
async def test_a_trigger_that_cannot_be_repeated_is_not_sent(harness, other, is_unchecked):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, triggers=[other]))
    await harness.poll_causes()
    assert harness.prometheus.requests == []
    assert get_skipped_checks(harness) == ({"query"} if is_unchecked else set())


async def test_the_token_and_the_authority_are_used_and_may_change(tmp_path):
    authority, prometheus = trustme.CA(), FakePrometheus()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    token, ca = tmp_path / "token", tmp_path / "ca.pem"
    trustme.CA().cert_pem.write_to_path(ca)
    server = TestServer(prometheus.create_application())
    await server.start_server(ssl=tls)
    url = f"https://127.0.0.1:{server.port}/prefix"
    async with server, start_harness(prometheus_url=url, prometheus_token_file=token, prometheus_ca_file=ca) as harness:
        put_trigger(harness)
        await harness.poll_causes()
        assert "--keda.prometheus-token-file: cannot read" in harness.get_source("trigger-queries").detail
        token.write_text("first\n")
        await harness.poll_causes(after=30)
        assert "not trusted" in harness.get_source("trigger-queries").detail
        authority.cert_pem.write_to_path(ca)
        await harness.poll_causes(after=30)
        token.write_text("second")
        await harness.poll_causes(after=30)
    assert [(request.path, request.headers["Authorization"]) for request in prometheus.requests] == [
        ("/prefix/api/v1/query", "Bearer first"),
        ("/prefix/api/v1/query", "Bearer second"),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        KedaSettings(prometheus_addresses=("http://prometheus:9090",)),
        KedaSettings(prometheus_url="http://me:pw@prometheus", prometheus_token_file="token"),
        KedaSettings(prometheus_url="http://prometheus/graph?g0.expr=up"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(settings):
    with pytest.raises(SettingsError, match=r"--keda\.prometheus-url"):
        CollectorHarness(KedaCollector, settings=[settings])


@pytest.mark.parametrize(
    ("series", "ignore_null", "expected"),
    [(make_vector(1), None, set()), (make_vector(), None, {"query_empty"}), (make_vector(1), "false", {"query_empty"})],
)
async def test_a_filter_that_is_not_met_is_healthy_idling_while_its_series_exist(
    harness, series, ignore_null, expected
):
    harness.prometheus.responses = {"sum(queue) > 0": make_vector(), "count(queue)": series}
    put_trigger(harness, "sum(queue) > 0", ignoreNullValues=ignore_null)
    assert await harness.poll_causes() == expected


async def test_an_empty_result_that_keda_ignores_does_not_explain_a_trigger_error(harness):
    harness.prometheus.default = make_vector()
    harness.put(SCALED_OBJECTS, make_scaled_object(TRIGGER_ERROR, triggers=[make_trigger("up", ignoreNullValues=None)]))
    assert await harness.poll_causes() == {"query_empty", "trigger_error"}


async def test_a_fallback_is_linked_to_the_query_that_causes_it(harness):
    harness.prometheus.default = make_vector(1, 1)
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, make_condition("Fallback", "True")))
    assert await harness.poll_causes() == {"query_multiple_series", "fallback"}
    cause = get_finding(harness, "query_multiple_series")
    assert get_finding(harness, "fallback")["caused_by"] == cause["id"]
    assert "Result: 2 series, which differ in job" in cause["evidence"]


@pytest.mark.parametrize(
    ("query", "ignore_null", "warns"),
    [
        (PENDING, None, True),
        (PENDING, "True", True),
        (PENDING, " ", True),
        (PENDING, "F", False),
        (f"sum({PENDING}) OR on() vector(0)", "false", True),
        ('max(gpustall_slurm_partition_unheld_pending_jobs{partition="a"})', None, True),
        ('queue{source="slurm_jobs"} # slurm_jobs', None, False),
    ],
)
def test_a_slurm_trigger_that_would_read_an_outage_as_zero_is_a_warning(query, ignore_null, warns):
    harness = create_file_harness(
        make_scaled_object(READY, triggers=[make_trigger(query, ignoreNullValues=ignore_null)])
    )
    assert get_causes(harness) == ({"null_reads_as_zero"} if warns else set())


@pytest.mark.parametrize(
    ("ready", "ignore_null", "cause"),
    [(READY, None, "null_reads_as_zero"), (TRIGGER_ERROR, "false", "trigger_error"), (READY, "false", "retired_name")],
)
def test_a_retired_name_that_cannot_be_checked_is_named_and_not_replaced(ready, ignore_null, cause):
    harness = create_file_harness(
        make_scaled_object(ready, triggers=[make_trigger(RETIRED, ignoreNullValues=ignore_null)])
    )
    (finding,) = harness.get_findings()
    assert finding["cause"] == cause
    assert any("came from a retired Slurm exporter" in line for line in finding["evidence"])
    assert list_suggested_queries(harness) == [] and "Corrected query" not in json.dumps(finding)
    assert "retired_name" not in get_causes(harness)


async def test_a_retired_name_that_is_still_served_is_no_finding(harness):
    put_trigger(harness, RETIRED)
    await harness.poll_causes()
    assert harness.get_findings() == []


@pytest.mark.parametrize("working_variant", ["native", "normalised", None])
async def test_only_a_replacement_that_returned_a_value_is_suggested(harness, working_variant):
    working = [getattr(correct_query(RETIRED), working_variant)] if working_variant else []
    harness.prometheus.default, harness.prometheus.responses = make_vector(), dict.fromkeys(working, make_vector(3))
    put_trigger(harness, RETIRED, ignoreNullValues=None)
    assert await harness.poll_causes() == {"query_empty", "null_reads_as_zero"}
    assert list_suggested_queries(harness) == working
    assert ("Change of meaning" in str(get_finding(harness, "query_empty")["evidence"])) == bool(working)


async def test_a_query_that_works_is_never_replaced(harness):
    put_trigger(harness, RETIRED, ignoreNullValues=None)
    assert await harness.poll_causes() == {"null_reads_as_zero"}
    assert list_suggested_queries(harness) == [] and "retired" not in json.dumps(harness.get_findings())


@pytest.mark.parametrize(("series", "suggested"), [(make_vector(7, 7), [f"max({PENDING})"]), (make_vector(7, 2), [])])
async def test_max_is_suggested_only_for_series_that_are_equal(harness, series, suggested):
    harness.prometheus.responses = {PENDING: series}
    put_trigger(harness)
    assert await harness.poll_causes() == {"query_multiple_series"}
    assert list_suggested_queries(harness) == suggested


def test_no_patch_makes_a_filtering_query_fail_on_an_empty_queue():
    harness = create_file_harness(
        make_scaled_object(READY, triggers=[make_trigger(f"{PENDING} > 0", ignoreNullValues=None)])
    )
    assert "kubectl -n slurm patch" not in get_finding(harness, "null_reads_as_zero")["remedy"]


@pytest.mark.parametrize(
    ("modes", "conditions", "ignore_null", "expected"),
    [
        ("custom", (READY, ACTIVE), "false", set()),
        ("custom", (READY,), None, set()),
        (None, (READY,), None, set()),
        ("custom", (TRIGGER_ERROR,), "false", {"trigger_error"}),
        ("bearer", (READY, ACTIVE), None, set()),
        ("bearer", (READY,), "false", set()),
        ("bearer", (READY,), None, {"query_empty"}),
        ("bearer", (TRIGGER_ERROR,), "false", {"query_empty"}),
    ],
)
async def test_an_empty_result_is_unchecked_where_kedas_credentials_may_select_a_tenant(
    harness, modes, conditions, ignore_null, expected
):
    harness.prometheus.default = make_vector()
    authenticated = make_trigger("queue", authModes=modes, ignoreNullValues=ignore_null) | {
        "authenticationRef": {"name": "a"}
    }
    harness.put(SCALED_OBJECTS, make_scaled_object(*conditions, triggers=[authenticated]))
    assert await harness.poll_causes() == expected
    assert get_skipped_checks(harness) == (set() if "query_empty" in expected else {"query"})


@pytest.mark.parametrize(
    ("other_input", "conditions", "expected"),
    [
        (make_vector(3), (READY, ACTIVE), set()),
        (make_vector(0), (READY,), set()),
        (make_vector(3), (READY,), {"query_empty"}),
        (make_vector(), (READY,), {"query_empty"}),
    ],
    ids=["it scales", "it is idle", "demand has no effect", "all inputs are empty"],
)
async def test_a_formula_may_have_an_empty_input(harness, other_input, conditions, expected):
    harness.prometheus.responses = {"a": other_input, "b": make_vector()}
    triggers = [make_trigger(name, ignoreNullValues=None) | {"name": name} for name in "ab"]
    advanced = {"scalingModifiers": {"formula": "a + b"}}
    harness.put(SCALED_OBJECTS, make_scaled_object(*conditions, triggers=triggers, advanced=advanced))
    await harness.poll_causes()
    assert await harness.poll_causes(after=90) == expected


@pytest.mark.parametrize(
    ("configured", "named", "is_same_server"),
    [
        ("prometheus-operated.monitoring", "prometheus-kube-prometheus-prometheus.monitoring.svc", True),
        ("kps-kube-prometheus-stack-prometheus.monitoring", "prometheus-operated.monitoring", True),
        ("prometheus-operated.monitoring", "kps-kube-prometheus-stack-prometheus.other", False),
        ("one-prometheus.monitoring", "two-prometheus.monitoring", False),
    ],
)
async def test_the_stacks_own_service_is_the_same_server_as_prometheus_operated(configured, named, is_same_server):
    async with start_harness(prometheus_addresses=(f"http://{configured}:9090",)) as harness:
        put_trigger(harness, serverAddress=f"http://{named}:9090")
        await harness.poll_causes()
    assert len(harness.prometheus.requests) == is_same_server
    assert (named in harness.get_source("trigger-queries").detail) == (not is_same_server)
