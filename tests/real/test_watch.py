"""Events, discovery and 404s against the real API server."""

import contextlib
import copy

import msgspec
import pytest

from gpustall.core.clock import SystemClock
from gpustall.core.supervisor import run_readers
from gpustall.domain.events import EVENTS, events_of, events_with_reason
from gpustall.domain.nodes import NODES
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import REPLICA_SETS
from gpustall.kube import watch as watch_module
from gpustall.kube.client import ApiError, KubeClient
from gpustall.kube.credentials import find_credentials
from gpustall.kube.settings import KubeSettings
from gpustall.kube.watch import Watch
from tests.servers.kubernetes import Cluster
from tests.support.polling import wait_until_async


def make_client(cluster, timeout=45):
    return KubeClient(find_credentials(KubeSettings(kubeconfig=str(cluster.kubeconfig))), timeout)


@contextlib.asynccontextmanager
async def run_watch(client, kind):
    snapshot = Snapshot(SystemClock())
    async with client, run_readers([Watch(client, kind, snapshot.get_store(kind), "")]):
        await wait_until_async(lambda: snapshot.get_store(kind).sources[""].state != "starting")
        yield snapshot


def make_pod_event(name, reason, message, type="Warning", minute=0):
    return {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": name},
        "regarding": {"kind": "Pod", "namespace": "default", "name": "p", "uid": "u"},
        "eventTime": f"2026-01-05T10:{minute:02}:00.000000Z",
        "reportingController": "karpenter",
        "reportingInstance": "karpenter-0",
        "action": "Test",
        "type": type,
        "reason": reason,
        "note": message,
    }


async def test_events_are_listed_selected_followed_and_deleted(cluster):
    listed = cluster.create(make_pod_event("listed", "FailedMount", "old"))
    cluster.create(make_pod_event("routine", "Scheduled", "assigned", "Normal"))
    selected = cluster.list("v1", "Event", "default", fieldSelector=EVENTS.field_selector)
    assert "routine" not in [event["metadata"]["name"] for event in selected]
    async with run_watch(make_client(cluster), EVENTS) as snapshot:
        store = snapshot.objects(EVENTS)

        def list_messages():
            return [event.message for event in events_of(store, "Pod", "default", "p", "u")]

        assert list_messages() == ["old"]
        newer = cluster.create(make_pod_event("newer", "FailedMount", "new", minute=1))
        cluster.create(make_pod_event("nominated", "Nominated", "coming", "Normal", minute=2))
        await wait_until_async(lambda: list_messages() == ["coming", "new"])
        cluster.delete(listed)
        newer = cluster.patch(newer, {"series": {"count": 4, "lastObservedTime": "2026-01-05T10:09:00.000000Z"}})
        await wait_until_async(lambda: list_messages() == ["new", "coming"])
        # The object as events.k8s.io serves it, which is what a file can hold.
        from_file = EVENTS.convert(msgspec.convert(newer, EVENTS.wire_type))
        (watched,) = events_with_reason(store, "FailedMount")
        assert (watched.count, watched.component) == (4, "karpenter")
        assert copy.replace(from_file, first_seen=watched.first_seen) == watched
        cluster.delete(newer)
        await wait_until_async(lambda: list_messages() == ["coming"])


async def test_an_idle_watch_of_events_follows_etcds_revision_without_a_relist(cluster):
    client, watch_requests = make_client(cluster, timeout=2), []
    stream = client.stream
    client.stream = lambda path, params, **options: watch_requests.append(params) or stream(path, params, **options)
    async with run_watch(client, EVENTS):
        version = int(cluster.add_node("unrelated")["metadata"]["resourceVersion"])
        await wait_until_async(lambda: watch_requests and int(watch_requests[-1]["resourceVersion"]) >= version)
    assert {params["fieldSelector"] for params in watch_requests} == {EVENTS.field_selector}


@pytest.mark.parametrize(
    ("group", "plural", "state"),
    [
        ("resource.k8s.io", "resourceclaims", "ok"),
        ("resource.k8s.io", "podschedulingcontexts", "not_installed"),
        ("storagemigration.k8s.io", "storageversionmigrations", "not_installed"),
    ],
)
async def test_an_optional_kind_is_read_in_a_served_version(cluster, group, plural, state):
    kind = copy.replace(REPLICA_SETS, group=group, plural=plural, versions=("v2", "v1"), is_optional=True)
    async with run_watch(make_client(cluster), kind) as snapshot:
        assert snapshot.get_store(kind).sources[""].state == state


@pytest.mark.parametrize(
    "path",
    [
        "/apis/example.com",
        "/apis/example.com/v1",
        "/apis/example.com/v1/widgets",
        "/apis/apps/v9",
        "/apis/apps/v1/widgets",
        "/api/v9",
        "/apis/apps/v1/namespaces/default/deployments/none/scale",
        "/api/v1/namespaces/default/pods/none/log",
    ],
)
async def test_each_404_of_the_api_server_is_known_as_its_own(cluster, path):
    async with make_client(cluster) as client:
        with pytest.raises(ApiError) as raised:
            await client.get(path)
    assert raised.value.code == 404


async def test_a_list_finishes_although_etcd_is_compacted_before_every_page(monkeypatch):
    monkeypatch.setattr(watch_module, "PAGE_SIZE", 2)
    monkeypatch.setattr(watch_module, "MAX_PAGE_SIZE", 2)
    # With its cache, the API server can continue the list without etcd.
    with Cluster("--watch-cache=false") as cluster:
        for number in range(7):
            cluster.add_node(f"n{number}")
        client = make_client(cluster)
        get = client.get

        async def get_and_compact(*arguments, **options):
            body = await get(*arguments, **options)
            cluster.create_namespace()
            cluster.etcd.compact()
            return body

        monkeypatch.setattr(client, "get", get_and_compact)
        async with run_watch(client, NODES) as snapshot:
            assert [node.name for node in snapshot.objects(NODES)] == [f"n{number}" for number in range(7)]
            assert snapshot.get_store(NODES).sources[""].expired_lists >= 3
