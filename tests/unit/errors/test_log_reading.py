"""`why`, `doctor` and `serve` read failed containers' logs from a simulated API server."""

import asyncio
import contextlib
import json
import os
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import unused_port

from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.collectors.failure import reader
from gpustall.collectors.failure.collector import FailureCollector
from gpustall.collectors.failure.log_results import LogResults
from gpustall.collectors.failure.log_selection import MAX_LOGS_PER_WORKLOAD
from gpustall.demo.api_server import ApiServer
from gpustall.demo.cluster_state import ClusterState, Resource
from gpustall.demo.loopback import serve_on_loopback
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import find_credentials
from gpustall.kube.settings import KubeSettings
from gpustall.logs import tails
from gpustall.why.readers import WORKLOAD_KINDS
from tests.support.doctor import get_findings, get_why_result, run_doctor
from tests.support.failure_logs import FAILURE_LOG_CASES, FAILURE_LOGS, make_case_objects, make_job, make_rank_pod
from tests.support.harness import CollectorHarness, group_by_kind
from tests.support.kubeconfig import write_kubeconfig
from tests.support.startup_builders import make_crashing_container
from tests.unit.why.builders import make_cluster, make_ml_object, make_owned_pod
from tests.unit.why.test_fast_paths import shift_to_present

SECRET = "zq81-correct-horse"
OUT_OF_MEMORY = f"""starting with {SECRET}
Traceback (most recent call last):
  File "/{SECRET}/train.py", line 9, in <module>
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. {SECRET}
"""
VICTIM = (FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun/trainer-2.log").read_text()
JOB = make_job()
POD = make_rank_pod(JOB, 0, 1, 60)


class LogApi:
    """A cluster whose `get_log` returns the text of a pod's log, or a response."""

    def __init__(self, objects, get_log):
        self.state, self.queries, self.get_log = ClusterState(), [], get_log
        # The state has one resource for each kind name, so the built-in Job must come after Volcano's.
        for kind in (*(kind for collector in COLLECTOR_TYPES for kind in collector.kinds), *WORKLOAD_KINDS):
            if not kind.versions:
                continue
            self.state.install(
                Resource(kind.format_api_version(kind.versions[0]), kind.kind, kind.plural, kind.is_namespaced)
            )
        self.put(*make_cluster(*objects))

    def put(self, *objects):
        for item in shift_to_present(objects):
            self.state.put(item)

    @contextlib.asynccontextmanager
    async def serve(self, directory):
        """Yields the flag that selects this cluster."""

        @web.middleware
        async def handle_log(request, handler):
            if not request.path.endswith("/log"):
                return await handler(request)
            self.queries.append({"pod": request.match_info["name"], **request.query})
            log = self.get_log(request.match_info["name"])
            if not isinstance(log, str):
                return log
            lines = log.splitlines(keepends=True)[-int(request.query["tailLines"]) :]
            return web.Response(body="".join(lines).encode()[: int(request.query["limitBytes"])])

        application = ApiServer(self.state).create_application()
        application.middlewares.append(handle_log)
        async with serve_on_loopback(application) as url:
            yield f"--kubeconfig={write_kubeconfig(directory, {}, url)}"

    async def run(self, directory, function, *arguments):
        async with self.serve(directory) as flag:
            return await asyncio.to_thread(function, *arguments, flag)

    async def run_why(self, directory, name="job/trainer", *flags):
        return await self.run(directory, get_why_result, name, "-n", "ml", *flags)


def make_status_response(code, message):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code)


def make_large_job(name, rank_count):
    """Returns a Job whose rank 300 exits third."""
    job = make_job(name, rank_count=rank_count)
    exit_ages = {0: 200, 1: 199, 300: 198}
    return [job, *(make_rank_pod(job, rank, 1, exit_ages.get(rank, 120)) for rank in range(rank_count))]


@pytest.mark.parametrize(
    "case", [case for case in FAILURE_LOG_CASES if case.read_expected()["victims"]], ids=lambda case: case.name
)
async def test_why_reads_the_logs_and_names_the_first_rank(case, tmp_path):
    expected = case.read_expected()
    api = LogApi(make_case_objects(case), lambda pod: (case.directory / f"{pod[:9]}.cri").read_text())
    root = (await api.run_why(tmp_path))["root_cause"]
    assert root["cause"] in expected["accepted"]
    assert root["objects"][0] == f"Pod/ml/{expected['first_failure'][:9]}-x7k2p"
    assert f"on node gpu-{expected['first_failure'][8]} " in root["summary"]


async def test_why_makes_few_requests_for_512_pods_and_none_for_other_workloads(tmp_path):
    objects = [*make_large_job("trainer", 512), *make_large_job("other", 4)]
    api = LogApi(objects, lambda pod: OUT_OF_MEMORY if pod == "trainer-300-x7k2p" else VICTIM)
    root = (await api.run_why(tmp_path))["root_cause"]
    assert (root["cause"], root["objects"][0], root["count"]) == ("gpu_out_of_memory", "Pod/ml/trainer-300-x7k2p", 512)
    assert len(api.queries) <= MAX_LOGS_PER_WORKLOAD
    assert all(query["pod"].startswith("trainer-") for query in api.queries)


async def test_unread_pod_is_not_blamed_when_every_log_that_was_read_is_a_victims(tmp_path):
    root = (await LogApi(make_large_job("trainer", 40), lambda pod: VICTIM).run_why(tmp_path))["root_cause"]
    assert root["cause"] == "nccl_network_error"
    assert "the logs that were read do not show which" in root["summary"]


async def test_doctor_reads_one_log_of_each_workload_before_a_second(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LOGS_PER_ROUND", 4)
    api = LogApi([item for name in "abcd" for item in make_large_job(name, 20)], lambda pod: OUT_OF_MEMORY)
    findings = await api.run(tmp_path, get_findings)
    assert sorted(query["pod"][0] for query in api.queries) == list("abcd")
    assert [finding["cause"] for finding in findings] == ["gpu_out_of_memory"] * 4


async def test_crash_loop_is_caused_by_the_error_of_the_previous_run(tmp_path):
    stateful_set = make_ml_object("StatefulSet", "server", spec={"replicas": 1}, status={"replicas": 1})
    api = LogApi(
        [stateful_set, make_owned_pod(stateful_set, "server-0", make_crashing_container())], lambda pod: OUT_OF_MEMORY
    )
    result = await api.run_why(tmp_path, "sts/server")
    assert [finding["cause"] for finding in result["chains"][0]] == ["crash_loop", "gpu_out_of_memory"]
    assert [(query["container"], query.get("previous")) for query in api.queries] == [("main", "true")]


@pytest.mark.parametrize(
    ("make_response", "reason"),
    [
        (lambda: make_status_response(403, "forbidden"), 'RBAC does not grant verb "get" on resource "pods/log"'),
        (lambda: make_status_response(404, 'pods "trainer-0-x7k2p" not found'), "not found"),
        (lambda: "unable to retrieve container logs for containerd://1f", "the kubelet has removed the log"),
    ],
    ids=["forbidden", "deleted", "removed"],
)
async def test_unreadable_log_is_reported_and_changes_no_exit_code(tmp_path, make_response, reason):
    api = LogApi([JOB, POD], lambda pod: make_response())
    result = await api.run_why(tmp_path)
    assert (result["exit_code"], result["root_cause"]["cause"]) == (1, "nonzero_exit")
    assert any("trainer-0-x7k2p was not read" in line and reason in line for line in result["root_cause"]["evidence"])
    report = await api.run(tmp_path, run_doctor, "--fail-on=critical")
    assert report.exit_code == 0, report.output


async def test_missing_permission_stops_the_requests_in_its_namespace(tmp_path):
    api = LogApi(make_large_job("trainer", 40), lambda pod: make_status_response(403, "forbidden"))
    result = await api.run_why(tmp_path)
    assert len(api.queries) <= reader.WORKER_COUNT
    assert ("failure", "logs", "forbidden") in [
        (s["collector"], s["source"], s["state"]) for s in result["not_checked"]
    ]


async def test_flag_turns_reading_off(tmp_path):
    api = LogApi([JOB, POD], lambda pod: OUT_OF_MEMORY)
    assert (await api.run_why(tmp_path, "job/trainer", "--no-failure.read-logs"))["root_cause"][
        "cause"
    ] == "nonzero_exit"
    assert not api.queries


async def test_long_lines_are_requested_again_with_a_shorter_tail(tmp_path, monkeypatch):
    monkeypatch.setattr(tails, "MAX_RESPONSE_BYTES", 200_000)
    api = LogApi([JOB, POD], lambda pod: f"{'.' * 1000}\n" * 500 + OUT_OF_MEMORY)
    assert (await api.run_why(tmp_path))["root_cause"]["cause"] == "gpu_out_of_memory"
    assert [int(query["tailLines"]) for query in api.queries] == list(tails.TAIL_LINE_COUNTS)


async def test_saved_directory_has_the_cause_and_none_of_the_text(tmp_path):
    directory = tmp_path / "saved"
    (live,) = await LogApi([JOB, POD], lambda pod: OUT_OF_MEMORY).run(tmp_path, get_findings, f"--save={directory}")
    (replayed,) = get_findings(directory)
    assert SECRET in json.dumps(live)
    assert not any(SECRET in path.read_text() for path in directory.iterdir())
    assert (replayed["id"], replayed["summary"]) == (live["id"], live["summary"])
    assert "2.00 GiB requested" in replayed["summary"]


@contextlib.asynccontextmanager
async def run_serve(api, directory, *flags):
    """Yields a function that returns the body of a path once it has some text. The process logs to `serve.log`."""
    address = f"127.0.0.1:{unused_port()}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GPUSTALL_", "KUBE"))}
    async with api.serve(directory) as flag, aiohttp.ClientSession() as session:

        async def wait_for_body(path, text=""):
            async with asyncio.timeout(60):
                while True:
                    with contextlib.suppress(aiohttp.ClientConnectionError):
                        async with session.get(f"http://{address}{path}") as response:
                            if response.status == 200 and text in (body := await response.text()):
                                return body
                    await asyncio.sleep(0.1)

        with (directory / "serve.log").open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "gpustall", "serve", flag, f"--web.listen-address={address}", *flags),
                *("--log.level=debug", "--collector.disable-defaults", "--collector.failure"),
                stdout=output,
                stderr=output,
                env=environment,
            )
        try:
            await wait_for_body("/metrics", "gpustall_failure_affected_workloads")
            yield wait_for_body
        finally:
            process.terminate()
            await process.wait()


async def test_serve_reports_the_cause_once_and_no_text_of_the_log(tmp_path):
    api = LogApi([], lambda pod: OUT_OF_MEMORY)
    async with run_serve(api, tmp_path, "--failure.read-logs") as wait_for_body:
        api.put(JOB, POD)
        findings = await wait_for_body("/api/v1/findings", "2.00 GiB requested")
        metrics = await wait_for_body("/metrics", 'gpustall_failure_pods_total{cause="gpu_out_of_memory"')
        outputs = [findings, metrics, await wait_for_body("/"), (tmp_path / "serve.log").read_text()]
    assert not [output for output in outputs if SECRET in output or "Tried to allocate" in output]
    assert "nonzero_exit" not in outputs[0] + outputs[-1]
    assert len(api.queries) == 1


async def test_serve_reads_a_log_again_once_it_has_the_permission(tmp_path):
    api = LogApi([], lambda pod: make_status_response(403, "forbidden"))
    objects = group_by_kind([JOB, POD], FailureCollector.kinds)
    harness = CollectorHarness(FailureCollector, objects=objects, settings=[reader.FailureLogSettings(read_logs=True)])
    log_reader = harness.collectors[0].log_reader
    async with api.serve(tmp_path):
        credentials = find_credentials(KubeSettings(kubeconfig=str(tmp_path / "config")))
        async with KubeClient(credentials) as client:

            async def poll_logs(elapsed_seconds):
                harness.clock.advance(elapsed_seconds)
                await log_reader.read_queued_logs(client)
                return log_reader.sources[0].state, harness.get_findings()[0]["cause"], len(api.queries)

            assert await poll_logs(0) == ("forbidden", "nonzero_exit", 1)
            api.get_log = lambda pod: OUT_OF_MEMORY
            assert await poll_logs(1) == ("forbidden", "nonzero_exit", 1)
            assert await poll_logs(reader.RETRY_SECONDS) == ("ok", "gpu_out_of_memory", 2)
            assert await poll_logs(reader.RETRY_SECONDS) == ("ok", "gpu_out_of_memory", 2)
    assert SECRET not in repr(harness.snapshot.get_derived(LogResults).by_container)


async def test_serve_reads_no_log_by_default(tmp_path):
    api = LogApi([JOB, POD], lambda pod: OUT_OF_MEMORY)
    async with run_serve(api, tmp_path) as wait_for_body:
        await wait_for_body("/api/v1/findings", "nonzero_exit")
    assert not api.queries
