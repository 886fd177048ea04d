"""A pod's log, followed through the real API server and the real kubelet."""

import asyncio
import time

from gpustall.core.clock import SystemClock
from gpustall.core.sources import Source, SourceState
from gpustall.core.supervisor import read_once_supervised, run_readers
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import Kubeconfig
from gpustall.logs.cursor import MIN_FILE_SECONDS
from gpustall.logs.pod_logs import PodLogs
from tests.support.builders import make_container, make_pod
from tests.support.log_sink import ENDED, GAP, RecordingSink
from tests.support.polling import wait_until_async

LIST_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
GET_LOGS = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}


def make_reader(client, sink, app="vc", resume_interval=1.0):
    clock = SystemClock()
    options = {"container_hints": ["scheduler"], "list_interval": 0.5, "resume_interval": resume_interval}
    return PodLogs(client, Source("log", clock, 0), sink, clock, namespace="default", selector=f"app={app}", **options)


def start_scheduler_pod(cluster, name):
    containers = [make_container(container_name, args=["-v=3"]) for container_name in ("sidecar", "volcano-scheduler")]
    pod = make_pod(name, labels={"app": name}, node=cluster.node_name, containers=containers)
    container = cluster.wait_for_container(cluster.create(pod), "volcano-scheduler")
    container.write("history")
    return container


async def test_no_line_is_repeated_or_silently_lost_through_restarts_and_rotation(kubelet_cluster):
    cluster, sink, expected = kubelet_cluster, RecordingSink(), []
    container = start_scheduler_pod(cluster, "vc")
    kubeconfig = cluster.create_kubeconfig("logs", [LIST_PODS])

    async def expect_events(*events):
        expected.extend(events)
        await sink.wait_for_events("vc", *expected, timeout=120)

    async with KubeClient(Kubeconfig(str(kubeconfig), None)) as client:
        reader = make_reader(client, sink)
        async with run_readers([reader]):
            await wait_until_async(lambda: '"get" on resource "pods/log"' in reader.source.detail, timeout=60)
            cluster.grant("logs", [LIST_PODS, GET_LOGS])
            await wait_until_async(lambda: reader.source.up, timeout=60)

            container.write("in ", partial=True)
            container.write("pieces", b"\xff invalid")
            with container.log_path.open("ab") as log:
                log.write(container.log_path.read_bytes().splitlines(keepends=True)[-1] * 2)
            await expect_events(b"in pieces", *[b"\xff invalid"] * 3)
            await wait_until_async(lambda: reader.get_progress()[0].idle_seconds > 2, timeout=60)

            container.write("panic: boom")
            # This call blocks the event loop, so the reader detects the restart late.
            container.restart()
            container.write("started")
            await expect_events(b"panic: boom", ENDED, b"started")

            cluster.api_server.kill()
            await wait_until_async(lambda: reader.source.state is SourceState.UNREACHABLE)
            container.write("during the outage")
            await asyncio.to_thread(cluster.api_server.start)
            await expect_events(b"during the outage")

            cluster.grant("logs", [LIST_PODS])
            await wait_until_async(lambda: '"pods/log"' in reader.source.detail, timeout=60)
            container.write("lost")
            container.rotate_log()
            container.write("after rotation")
            cluster.grant("logs", [LIST_PODS, GET_LOGS])
            await expect_events(GAP, b"after rotation")
            await wait_until_async(lambda: reader.source.up and reader.get_progress()[0].idle_seconds > 1, timeout=60)
            await expect_events()
            assert [(replica.restarts, replica.args) for replica in reader.replicas] == [(1, ("-v=3",))]

        single_read_sink = RecordingSink()
        await read_once_supervised(make_reader(client, single_read_sink))
        assert single_read_sink.events["vc"][-3:] == [b"panic: boom", ENDED, b"after rotation"]


async def test_a_file_that_the_kubelet_skips_for_a_slow_reader_is_a_gap_and_the_next_is_read_once(kubelet_cluster):
    container, sink = start_scheduler_pod(kubelet_cluster, "busy"), RecordingSink()
    events = sink.events["busy"]

    def rotate_twice_while_blocked():
        """Blocks the event loop, so that the unread data exceeds the intermediate buffers."""
        container.write(*["x" * 4000] * 10_000)
        container.rotate_log()
        container.write("skipped")
        time.sleep(MIN_FILE_SECONDS + 2)
        container.rotate_log()
        container.write("last")

    async with KubeClient(Kubeconfig(str(kubelet_cluster.kubeconfig), None)) as client:
        reader = make_reader(client, sink, "busy", resume_interval=60)
        async with run_readers([reader]):
            await wait_until_async(lambda: reader.source.up, timeout=60)
            container.write("first")
            await sink.wait_for_events("busy", b"first")
            rotate_twice_while_blocked()
            await wait_until_async(lambda: events[-1] == b"last", timeout=120)
            container.write("later")
            await wait_until_async(lambda: events[-1] == b"later", timeout=120)

    assert events[-3:] == [GAP, b"last", b"later"]
    assert b"skipped" not in events
