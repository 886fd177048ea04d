import asyncio
import time

import pytest
from aiohttp import web

from gpustall.collectors.keda.scalers import SCALED_OBJECTS
from gpustall.collectors.keda.settings import Operator
from gpustall.demo.cluster_state import Resource
from gpustall.domain.pods import PODS
from tests.support.keda_harness import (
    ACTIVE,
    INVALID_TARGET,
    READY,
    STALE,
    get_causes,
    get_finding,
    get_skipped_checks,
    make_condition,
    make_failed_check,
    make_scaled_object,
    start_harness,
)
from tests.support.polling import wait_until_async

RECENT_TIMESTAMP = "2026-01-05T11:59:50Z"


def make_fault(status, *, paths="/scale", **options):
    async def handle_request(request):
        return web.Response(status=status, **options) if request.path.endswith(paths) else None

    return handle_request


def list_scale_requests(harness):
    return [request.match_info["name"] for request in harness.api.requests if request.path.endswith("/scale")]


@pytest.mark.parametrize("message", [INVALID_TARGET, f'{INVALID_TARGET}: nodesets.slinky.slurm.net "amber" not found'])
async def test_a_target_just_created_is_no_problem_until_keda_has_had_its_retry(harness, message):
    harness.put_target(created=RECENT_TIMESTAMP)
    harness.put(SCALED_OBJECTS, make_scaled_object(make_failed_check(message)))
    assert await harness.poll_causes() == set()
    assert await harness.poll_causes(after=15 * 60) == set()
    assert await harness.poll_causes(after=3 * 60) == {"stale_discovery" if message == INVALID_TARGET else "unknown"}


async def test_a_refusal_written_after_the_target_was_created_needs_no_wait_for_a_retry(harness):
    harness.put_target(created=RECENT_TIMESTAMP)
    written = {"managedFields": [{"manager": "keda", "time": "2026-01-05T11:59:55Z"}]}
    harness.put(SCALED_OBJECTS, make_scaled_object(make_failed_check(INVALID_TARGET), metadata=written))
    assert await harness.poll_causes() == set()
    assert await harness.poll_causes(after=60) == {"stale_discovery"}


async def test_an_operator_that_lacks_permissions_is_not_diagnosed_with_a_stale_cache(harness):
    harness.put(
        SCALED_OBJECTS, make_scaled_object(make_failed_check(f'{INVALID_TARGET}: nodesets "amber" is forbidden'))
    )
    assert await harness.poll_causes() == {"unknown"}
    assert "is forbidden" in " ".join(get_finding(harness, "unknown")["evidence"])


async def test_a_result_from_before_kedas_refusal_does_not_prove_a_stale_cache(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY))
    await harness.poll_causes()
    harness.api.state.uninstall("NodeSet")
    harness.put(SCALED_OBJECTS, make_scaled_object(make_failed_check(STALE)))
    assert get_causes(harness) == set()
    assert await harness.poll_causes(after=1) == {"crd_missing"}


async def test_only_a_probe_after_the_grace_period_shows_that_a_target_is_stuck(harness):
    harness.put_target(replicas=0)
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    assert await harness.poll_causes() == set()
    harness.clock.advance(90)
    assert get_causes(harness) == set()
    assert await harness.poll_causes() == {"stuck_at_zero"}
    harness.put_target(replicas=1)
    assert await harness.poll_causes(after=10) == set()


@pytest.mark.parametrize(
    ("scaler", "is_stuck"),
    [
        (make_scaled_object(READY, minReplicaCount=2), True),
        (make_scaled_object(READY, minReplicaCount=2, idleReplicaCount=0), False),
        (make_scaled_object(READY), False),
        (
            make_scaled_object(READY, ACTIVE, metadata={"annotations": {"autoscaling.keda.sh/paused-replicas": "0"}}),
            False,
        ),
        (make_scaled_object(READY, ACTIVE, metadata={"annotations": {"autoscaling.keda.sh/paused": "yes"}}), False),
        (make_scaled_object(READY, ACTIVE, metadata={"annotations": {"autoscaling.keda.sh/paused": "false"}}), True),
        (
            make_scaled_object(READY, ACTIVE, metadata={"annotations": {"autoscaling.keda.sh/paused-scale-out": "1"}}),
            False,
        ),
        (
            make_scaled_object(
                READY,
                ACTIVE,
                make_condition("Paused", "True"),
                metadata={"annotations": {"autoscaling.keda.sh/paused-scale-in": "true"}},
            ),
            True,
        ),
        (make_scaled_object(READY, ACTIVE, metadata={"deletionTimestamp": RECENT_TIMESTAMP}), False),
    ],
)
async def test_a_target_at_zero_is_stuck_only_where_keda_should_have_raised_it(harness, scaler, is_stuck):
    harness.put_target(replicas=0)
    harness.put(SCALED_OBJECTS, scaler)
    await harness.poll_causes()
    assert await harness.poll_causes(after=60) == ({"stuck_at_zero"} if is_stuck else set())


async def test_a_version_that_is_removed_while_discovery_is_cached_is_not_a_missing_target(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY))
    await harness.poll_causes()
    harness.api.state.install(Resource("slinky.slurm.net/v1", "NodeSet", "nodesets", scalable=True))
    harness.api.state.install(Resource("slinky.slurm.net/v1beta1", "Token", "tokens"))
    harness.api.state.install(Resource("slinky.slurm.net/v0", "Other", "others"))
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    assert await harness.poll_causes() == {"version_not_served"}
    finding = get_finding(harness, "version_not_served")
    assert finding["summary"].endswith("but as slinky.slurm.net/v1.")
    assert '"value":"slinky.slurm.net/v1"' in finding["steps"][0]["command"]


@pytest.mark.parametrize("reference", [{}, {"apiVersion": "apps/v1beta2"}, {"kind": "deployment"}])
async def test_a_deployment_is_found_as_keda_finds_it(harness, reference):
    harness.api.state.install(Resource("apps/v1", "Deployment", "deployments", scalable=True))
    harness.api.state.put(
        {"kind": "Deployment", "metadata": {"namespace": "slurm", "name": "web"}, "spec": {"replicas": 4}}
    )
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, scaleTargetRef={"name": "web", **reference}))
    assert await harness.poll_causes() == set()
    assert harness.scrape().get_value("gpustall_keda_target_replicas") == 4
    assert harness.scrape().get_value("gpustall_keda_target_info", workload="web", workload_type="deployment") == 1


@pytest.mark.parametrize(
    "fault",
    [
        make_fault(403),
        make_fault(500),
        make_fault(404, text="<html>no route</html>"),
        make_fault(404, text="<html>no route</html>", paths=""),
        make_fault(200, text="<html>log in</html>", paths=""),
        make_fault(200, text='{"kind": "Status", "metadata": {}}'),
        make_fault(503, paths="/v1beta1"),
    ],
)
async def test_a_probe_that_cannot_be_made_is_unchecked_and_no_problem(harness, fault):
    harness.api.fault = fault
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    await harness.poll_causes()
    assert await harness.poll_causes(after=60) == set()
    assert get_skipped_checks(harness) == {"target"}
    assert harness.scrape().get_value("gpustall_keda_target_replicas") is None
    assert harness.scrape().get_value("gpustall_collector_up", source="scale-probes") == 0

    harness.api.fault = None
    await harness.poll_causes(after=30)
    assert get_skipped_checks(harness) == set()
    assert harness.get_source("scale-probes").is_up


@pytest.mark.parametrize("page", ["<html>no route</html>", "404 page not found"])
async def test_a_proxy_that_fails_during_discovery_is_no_missing_crd(harness, page):
    async def fail_except_group_list(request):
        return None if request.path == "/apis" else web.Response(status=404, text=page)

    harness.api.fault = fail_except_group_list
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    await harness.poll_causes()
    assert await harness.poll_causes(after=60) == set()
    assert harness.get_source("scale-probes").state == "invalid_response"


async def test_a_403_names_the_missing_permission_and_leaves_kedas_refusal_unexplained(harness):
    harness.api.fault = make_fault(403)
    harness.put(SCALED_OBJECTS, make_scaled_object(make_failed_check(STALE)))
    assert await harness.poll_causes() == {"unknown"}
    assert 'verb "get" on resource "nodesets/scale"' in harness.get_source("scale-probes").detail


async def test_a_result_is_retained_during_a_short_outage_and_then_expires():
    async with start_harness(interval=0.03) as harness, harness.run_readers():
        harness.put(SCALED_OBJECTS, make_scaled_object(READY))
        await wait_until_async(lambda: get_causes(harness) == {"target_missing"})
        harness.api.fault = make_fault(503, paths="")
        harness.clock.advance(60)
        await wait_until_async(lambda: get_skipped_checks(harness) == {"target"})
        assert get_causes(harness) == {"target_missing"}
        harness.clock.advance(61)
        assert (get_causes(harness), "target" in get_skipped_checks(harness)) == (set(), True)


async def test_a_name_from_an_object_stays_one_segment_of_the_path(harness):
    target = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "../secrets/x?y"}
    other = {"apiVersion": "../../api/v1", "kind": "-o", "name": "x"}
    harness.put(
        SCALED_OBJECTS,
        make_scaled_object(READY, scaleTargetRef=target),
        make_scaled_object(READY, name="b", scaleTargetRef=other),
    )
    assert await harness.poll_causes() == {"target_missing", "crd_missing"}
    paths = {request.raw_path for request in harness.api.requests}
    assert "/apis/slinky.slurm.net/v1beta1/namespaces/slurm/nodesets/..%2Fsecrets%2Fx%3Fy/scale" in paths
    assert not any("/../" in path for path in paths)


async def test_results_and_discovery_are_cached_and_a_new_last_active_time_causes_no_request(harness):
    names = [f"pool-{number}" for number in range(20)]
    for name in names:
        harness.put_target(name)
    harness.put(SCALED_OBJECTS, *(make_scaled_object(READY, ACTIVE, name=name) for name in names))
    await harness.poll_causes()
    harness.put(
        SCALED_OBJECTS, make_scaled_object(READY, ACTIVE, name=names[0], status={"lastActiveTime": RECENT_TIMESTAMP})
    )
    await harness.poll_causes(after=29)
    assert len(harness.api.requests) == 1 + len(names)
    assert len(harness.prometheus.requests) == 1
    await harness.poll_causes(after=2)
    assert len(harness.api.requests) == 2 * (1 + len(names))


async def test_a_single_run_limits_the_rate_probes_failing_scalers_first_and_reports_skipped_ones():
    async with start_harness(is_continuous=False, with_prometheus=False, rate=20, look_timeout=1) as harness:
        healthy = (make_scaled_object(READY, name=f"pool-{number}") for number in range(999))
        harness.put(SCALED_OBJECTS, *healthy, make_scaled_object(make_failed_check(INVALID_TARGET), name="last"))
        started = time.monotonic()
        await harness.readers[0].read_once()
        assert len(harness.api.requests) <= 1 + 20 * (time.monotonic() - started)

    assert list_scale_requests(harness)[0] == "last"
    diagnosis = harness.diagnose()
    assert diagnosis.render_exposition().count(b'check="target"') >= 1000 - len(list_scale_requests(harness))
    assert any("of 1,000 did not fit in --keda.look-timeout" in source.detail for source in diagnosis.sources)


async def test_retry_after_delays_every_probe():
    async with start_harness(with_prometheus=False, rate=50, interval=0.03) as harness, harness.run_readers():
        harness.api.fault = make_fault(429, paths="", headers={"Retry-After": "30"})
        harness.put(SCALED_OBJECTS, *(make_scaled_object(READY, name=f"pool-{number}") for number in range(50)))
        await wait_until_async(lambda: harness.get_source("scale-probes").state == "throttled")
        await asyncio.sleep(0.2)
        assert len(harness.api.requests) <= 4


async def test_a_target_that_hangs_does_not_block_the_others():
    async def hang(request):
        if "/slow/" in request.path:
            await asyncio.Event().wait()

    async with start_harness(interval=0.03, timeout=600) as harness, harness.run_readers():
        harness.api.fault = hang
        harness.put(SCALED_OBJECTS, make_scaled_object(READY, name="slow"), make_scaled_object(READY))
        await wait_until_async(lambda: get_causes(harness) == {"target_missing"})


async def test_the_results_of_deleted_scalers_are_evicted(harness):
    scaler = make_scaled_object(READY)
    harness.put(SCALED_OBJECTS, scaler)
    await harness.poll_causes()
    harness.delete(SCALED_OBJECTS, scaler)
    await harness.poll_causes()
    harness.put(SCALED_OBJECTS, scaler)
    assert get_skipped_checks(harness) == {"target", "query"}


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        (None, "kubectl -n kube-system rollout restart deployment/addon-keda"),
        (Operator("scaling", "op"), "kubectl -n scaling rollout restart deployment/op"),
    ],
)
async def test_the_restart_names_the_real_operator(setting, command):
    metadata = {
        "namespace": "kube-system",
        "name": "addon-keda-5d9f-x",
        "labels": {"app": "keda-operator", "pod-template-hash": "5d9f"},
        "ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "addon-keda-5d9f", "controller": True}
        ],
    }
    async with start_harness(operator=setting) as harness:
        harness.put(PODS, {"metadata": metadata})
        harness.put_target()
        harness.put(SCALED_OBJECTS, make_scaled_object(make_failed_check(STALE)))
        await harness.poll_causes()
    assert get_finding(harness, "stale_discovery")["steps"][0]["command"] == command
