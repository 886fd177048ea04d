"""Real slurmctld, slurmd and slurmrestd, through `gpustall serve`, into the real Prometheus."""

import json
import shlex

import pytest
import yaml

from tests.servers import proxy
from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.servers.slurm import Slurmctld
from tests.servers.slurmd import ElasticSlurmctld, Slurmd
from tests.servers.slurmrestd import Slurmrestd
from tests.support.doctor import get_findings, run_doctor
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

PARTITIONS = """PartitionName=gpu Nodes=gpu Default=YES MaxTime=60
PartitionName=closed Nodes=gpu State=DOWN
PartitionName=narrow Nodes=gpu MaxNodes=1 Hidden=YES"""
EXAMPLE = yaml.safe_load((ROOT / "deploy/examples/nodeset-by-demand.yaml").read_text())
TRIGGER = EXAMPLE["spec"]["triggers"][0]["metadata"]["query"]
DEMAND = "gpustall_slurm_partition_demand_"


class SlurmQueueHarness:
    def __init__(self, start, directory, slurmctld, *flags, api=(), proxied=False):
        self.slurmctld = start(slurmctld)
        self.slurmrestd = start(Slurmrestd(self.slurmctld, *api))
        self.server = start(proxy.FaultProxy(self.slurmrestd.url)) if proxied else self.slurmrestd
        self.token_file = directory / "token"
        self.use_token(self.slurmctld.create_token("nobody"))
        self.source_flags = (f"--slurm.rest-url={self.server.url}", f"--slurm.rest-token-file={self.token_file}")
        self.gpustall = start(Gpustall("serve", *self.source_flags, "--slurm.interval=500ms", *flags))

    def use_token(self, token):
        self.token_file.with_suffix(".new").write_text(token)
        self.token_file.with_suffix(".new").replace(self.token_file)

    def submit(self, *options, command="true"):
        """Submits a job that runs `command`, and returns its id. `command` must exit before the test ends."""
        output = self.slurmctld.run("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap={command}").stdout
        return int(output)

    def find_job_finding(self, job):
        return next(
            (
                finding
                for finding in self.gpustall.fetch_findings()["findings"]
                if f"SlurmJob//{job}" in finding["objects"]
            ),
            {},
        )

    def has_run(self, job):
        return "JobState=COMPLETED" in self.slurmctld.run("scontrol", "show", "job", str(job)).stdout

    def fetch_source_status(self):
        sources = self.gpustall.fetch_findings()["sources"]
        return next(source for source in sources if source["source"] == "pending-reasons")

    def scrape_pending_count(self):
        return self.gpustall.scrape().get_total("gpustall_slurm_pending_jobs")

    def wait_until_pending_count_absent(self, state):
        def is_absent():
            if (count := self.scrape_pending_count()) not in (1, None):
                pytest.fail(f"the pending job count is {count}, expected 1 or no series")
            return count is None and self.fetch_source_status()["state"] == state

        wait_until(is_absent)


@pytest.fixture(scope="module")
def harness(start_shared, tmp_path_factory):
    """Returns a harness with no nodes. The first test adds two, and the other tests use them."""
    harness = SlurmQueueHarness(
        start_shared, tmp_path_factory.mktemp("site"), ElasticSlurmctld(partitions=PARTITIONS, Licenses="cad:1")
    )
    workers = {}
    harness.scale_to = lambda count: [
        workers.get(n) or workers.setdefault(n, start_shared(Slurmd(harness.slurmctld, f"gpu-{n}")))
        for n in range(count)
    ]
    return harness


def test_the_example_trigger_scales_from_zero_until_an_8_gpu_job_runs_on_4_gpu_nodes(start, harness):
    prometheus = start(Prometheus({"gpustall": harness.gpustall.address}))
    wait_until(lambda: prometheus.query_value(TRIGGER) == 0)
    job = harness.submit("--gpus=8", "--time=5")
    others = [harness.submit("--hold", "--array=1-50"), harness.submit("--time=600")]
    wait_until(lambda: prometheus.query_value("sum(gpustall_slurm_pending_jobs)") == 52)
    wait_until(lambda: prometheus.query_value(f"sum({DEMAND}jobs)") == 1)
    assert (prometheus.query_value(TRIGGER), prometheus.query_value(f"sum({DEMAND}gpus)")) == (1, 8)

    harness.scale_to(1)
    wait_until(lambda: "BadConstraints" in str(harness.find_job_finding(job)))
    assert harness.find_job_finding(job)["cause"] == "partition_too_small"
    wait_until(lambda: prometheus.query_value(TRIGGER) == 2)

    harness.scale_to(2)
    wait_until(lambda: harness.has_run(job))
    wait_until(lambda: prometheus.query_value(TRIGGER) == 0)
    harness.slurmctld.run("scancel", *map(str, others))


def run_remedies(harness, jobs):
    """Waits until each job in `jobs` has its cause, runs the printed commands, and waits for the jobs to complete."""
    for job, cause in jobs.items():
        wait_until(lambda job=job, cause=cause: harness.find_job_finding(job).get("cause") == cause)
    remedies = {finding["id"]: finding["steps"] for finding in map(harness.find_job_finding, jobs)}
    for step in (step for steps in remedies.values() for step in steps if step["command"]):
        harness.slurmctld.run(*shlex.split(step["command"]))
    wait_until(lambda: not [cause for job, cause in jobs.items() if not harness.has_run(job)])


def test_blocked_jobs_get_their_causes_and_the_printed_commands_release_them(harness):
    harness.scale_to(2)
    failed = harness.submit("--time=1", command="false")
    jobs = {
        harness.submit("--time=1", "--hold"): "held",
        harness.submit("--time=1", "--begin=now+1day"): "deferred",
        harness.submit("--time=1", f"--dependency=afterok:{failed}"): "dependency_never_satisfied",
        harness.submit("--time=600"): "request_cannot_fit",
        harness.submit("--partition=narrow", "--nodes=2"): "request_cannot_fit",
        harness.submit("--partition=closed"): "partition_closed",
    }
    run_remedies(harness, jobs)


def test_jobs_are_attributed_to_the_drained_node_and_run_once_it_is_resumed(harness):
    harness.scale_to(2)
    harness.slurmctld.run("scontrol", "update", "nodename=gpu-1", "state=drain", "reason=xid 79")
    two_node_job = harness.submit("--time=1", "--nodes=2", "--gres=gpu:4")
    wait_until(
        lambda: harness.find_job_finding(two_node_job).get("caused_by", "").startswith("slurm_queue-drained_by_admin")
    )
    clients = (("squeue", "--all", "--json"), ("sinfo", "--all", "--json"))
    piped = get_findings("-", stdin="".join(harness.slurmctld.run(*client).stdout for client in clients))
    assert {finding["id"] for finding in piped} >= {
        harness.find_job_finding(two_node_job)["id"],
        harness.find_job_finding(two_node_job)["caused_by"],
    }
    run_remedies(harness, {two_node_job: "nodes_unavailable"})


def test_nothing_private_is_saved_and_a_cut_array_has_its_true_size(harness, tmp_path):
    tasks = ",".join(str(root**2) for root in range(1, 31))
    private = ("--job-name=s3cret\udce9", "--comment=s3cret", "--export=ALL,KEY=s3cret", "--error=/tmp/s3cret")
    job = harness.submit("--hold", f"--array={tasks}", *private, command="echo s3cret")
    result = run_doctor("-o", "json", *harness.source_flags, "--save", tmp_path)
    harness.slurmctld.run("scancel", str(job))
    (finding,) = [
        finding for finding in json.loads(result.stdout)["findings"] if f"SlurmJob//{job}" in finding["objects"]
    ]
    assert finding["count"] == 30 and finding in get_findings(tmp_path)
    assert "s3cret" not in result.output + harness.gpustall.read_log() + "".join(
        path.read_text() for path in tmp_path.iterdir()
    )


def test_with_private_data_an_ordinary_token_gives_no_zero(start, tmp_path):
    slurmctld = Slurmctld(jwt=True)
    harness = SlurmQueueHarness(start, tmp_path, slurmctld, "--slurm.max-age=1s")
    slurmctld.submit("--hold")
    wait_until(
        lambda: "PrivateData=jobs" in harness.fetch_source_status()["detail"] and harness.scrape_pending_count() is None
    )
    harness.use_token(slurmctld.create_token())
    wait_until(lambda: harness.scrape_pending_count() == 1)


def test_an_older_api_version_is_found_and_an_expired_token_or_a_dead_controller_gives_no_zero(start, tmp_path):
    slurmctld = Slurmctld(jwt=True, PrivateData=None)
    harness = SlurmQueueHarness(start, tmp_path, slurmctld, "--slurm.max-age=1s", api=("-d", "v0.0.43"))
    slurmctld.submit("--hold")
    wait_until(lambda: harness.scrape_pending_count() == 1)
    harness.use_token(slurmctld.create_token("nobody", seconds=1))
    harness.wait_until_pending_count_absent("unauthorized")
    harness.use_token(token := slurmctld.create_token("nobody"))
    wait_until(lambda: harness.scrape_pending_count() == 1)

    slurmctld.stop()
    harness.wait_until_pending_count_absent("unreachable")
    assert "slurmctld is down" in harness.fetch_source_status()["detail"]
    slurmctld.start()
    wait_until(lambda: harness.scrape_pending_count() == 1)
    assert token not in harness.gpustall.read_log() and "Traceback" not in harness.gpustall.read_log()


def test_a_truncated_response_or_a_proxys_page_gives_no_zero(start, tmp_path):
    harness = SlurmQueueHarness(
        start, tmp_path, Slurmctld(jwt=True, PrivateData=None), "--slurm.max-age=1s", proxied=True
    )
    harness.slurmctld.submit("--hold")
    faults = {
        "unreachable": proxy.make_truncation_fault(),
        "invalid_response": proxy.make_response_fault(200, "<html>Sign in</html>"),
    }
    for state, fault in faults.items():
        wait_until(lambda: harness.scrape_pending_count() == 1)
        with harness.server.inject_fault(fault):
            harness.wait_until_pending_count_absent(state)
