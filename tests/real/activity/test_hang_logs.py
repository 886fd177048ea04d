"""`doctor`, `why` and `serve` read the logs of a hung job's pods, and make the error in them its cause."""

import asyncio
import copy
import time

import pytest
from aiohttp import web

from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.support.builders import GPU, make_container
from tests.support.doctor import get_findings, get_why_result
from tests.support.faulty_api import FaultyApi
from tests.support.gpu_traces import TRAINING, GpuReplay
from tests.support.kubeconfig import write_kubeconfig
from tests.support.polling import wait_until

OUT_OF_MEMORY_LOG = (
    "[rank1]: Traceback (most recent call last):",
    '[rank1]:   File "/home/private-project/train.py", line 9, in <module>',
    "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. private-project",
)


@pytest.fixture(scope="module")
def replay():
    replay = GpuReplay(end=time.time())
    containers = [make_container("proxy"), make_container("trainer", limits={GPU: 1})]
    for namespace in ("error", "silent"):
        node = replay.add_node(namespace)
        for index, trace in enumerate(("hung_collective", "host_deadlock")):
            pod = replay.add_rank(index, namespace, node, containers=containers)
            replay.add_gpu(node, pod, (TRAINING, 60), (trace, 20), index=index, until=-10)
    return replay


@pytest.fixture(scope="module")
def prometheus(start_shared, replay):
    server = Prometheus()
    replay.write(server)
    return start_shared(server)


@pytest.fixture
async def api(replay):
    async with FaultyApi().serve() as api:
        for item in replay.objects:
            api.state.put(copy.deepcopy(item))
        for line in OUT_OF_MEMORY_LOG:
            api.state.append_log_line("error", "train-1", line)
        yield api


@pytest.fixture
def flags(api, prometheus, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path, {}, api.url)
    return f"--kubeconfig={kubeconfig}", f"--prometheus.url={prometheus.url}"


def list_causes(findings):
    by_id = {finding["id"]: finding["cause"] for finding in findings}
    return sorted((f["namespace"], f["cause"], by_id.get(f["caused_by"], "")) for f in findings)


def list_log_requests(api):
    return [request for request in api.requests if request.path.endswith("/log")]


async def test_an_error_in_a_hung_pods_log_is_the_root_cause_and_is_saved_without_its_text(api, flags, tmp_path):
    result = await asyncio.to_thread(get_why_result, "job/train", "-n", "error", *flags)
    assert (result["root_cause"]["cause"], result["root_cause"]["objects"][0]) == (
        "gpu_out_of_memory",
        "Pod/error/train-1",
    )
    assert {request.query["container"] for request in list_log_requests(api)} == {"trainer"}
    findings = await asyncio.to_thread(get_findings, *flags, f"--save={tmp_path / 'saved'}")
    assert list_causes(findings) == [
        ("error", "gpu_out_of_memory", ""),
        ("error", "hang_suspected", "gpu_out_of_memory"),
        ("silent", "hang_suspected", ""),
    ]
    assert list_causes(await asyncio.to_thread(get_findings, tmp_path / "saved")) == list_causes(findings)
    assert not [path for path in (tmp_path / "saved").iterdir() if "private-project" in path.read_text()]


async def test_no_log_is_read_if_that_is_turned_off(api, flags):
    findings = await asyncio.to_thread(get_findings, *flags, "--no-failure.read-logs")
    assert [finding["cause"] for finding in findings] == ["hang_suspected"] * 2
    assert not list_log_requests(api)


@pytest.mark.parametrize("status", [403, 500])
async def test_a_hang_is_still_reported_if_its_logs_cannot_be_read(api, flags, status):
    refusal = {"kind": "Status", "code": status, "message": "refused"}

    async def refuse_logs(request):
        return web.json_response(refusal, status=status) if request.path.endswith("/log") else None

    api.fault = refuse_logs
    result = await asyncio.to_thread(get_why_result, "job/train", "-n", "error", *flags)
    assert result["root_cause"]["cause"] == "hang_suspected"
    assert "logs of hung jobs" in [source["source"] for source in result["not_checked"]]


async def test_serve_reads_each_hangs_logs_once_and_keeps_no_text(start, api, flags):
    def wait_for_root_cause():
        gpustall = start(Gpustall("serve", *flags, "--failure.read-logs"))
        expected = ("error", "hang_suspected", "gpu_out_of_memory")
        wait_until(lambda: expected in list_causes(gpustall.fetch_findings()["findings"]))
        return gpustall.get("/api/v1/findings").text

    assert "private-project" not in await asyncio.to_thread(wait_for_root_cause)
    assert len(list_log_requests(api)) == 4
