"""Outlooks, start estimates and node reasons on real slurmctld, slurmd, slurmdbd and slurmrestd."""

import shlex

import pytest

from tests.servers.slurmd import ElasticSlurmctld, Slurmd
from tests.servers.slurmdbd import Mariadb, Slurmdbd
from tests.servers.slurmrestd import Slurmrestd
from tests.support.doctor import get_why_result
from tests.support.polling import wait_until


class AccountingCluster:
    """Two nodes with 4 GPUs each, and enforced limits."""

    def __init__(self, start, directory):
        self.slurmctld = ElasticSlurmctld(partitions="PartitionName=gpu Nodes=gpu Default=YES")
        start(Slurmdbd(start(Mariadb()), self.slurmctld))
        self.slurmctld.settings["AccountingStorageEnforce"] += ",safe"
        start(self.slurmctld)
        for index in range(2):
            start(Slurmd(self.slurmctld, f"gpu-{index}"))
        (directory / "token").write_text(self.slurmctld.create_token("nobody"))
        url = start(Slurmrestd(self.slurmctld)).url
        self._flags = (f"--slurm.rest-url={url}", f"--slurm.rest-token-file={directory}/token")

    def run(self, command):
        return self.slurmctld.run(*shlex.split(command)).stdout.strip()

    def submit(self, options):
        return self.run(f"sbatch --parsable --output=/dev/null {options} --wrap='sleep 300'")

    def set_limits(self, limits):
        self.run(f"sacctmgr --immediate modify qos normal set {limits}")

    def wait_until_running(self, job_id):
        wait_until(lambda: self.run(f"squeue --noheader --format=%T --jobs={job_id}") == "RUNNING")

    def explain_job(self, job_id):
        return get_why_result(f"slurm/{job_id}", *self._flags)

    def wait_for_result(self, job_id, cause, outlook, *expected_texts):
        def get_expected_result():
            result = self.explain_job(job_id)
            assert ((result["root_cause"] or {}).get("cause"), result["outlook"]) == (cause, outlook), result
            assert all(text in str(result["chains"]) for text in expected_texts), result
            return result

        return wait_until(get_expected_result, interval=0.5)


@pytest.fixture(scope="module")
def shared_cluster(start_shared, tmp_path_factory):
    return AccountingCluster(start_shared, tmp_path_factory.mktemp("outlook"))


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.run("scancel --partition=gpu")
    wait_until(lambda: not shared_cluster.run("squeue --noheader"))


def test_when_the_holder_of_a_limit_ends_the_queued_job_starts_and_the_stuck_job_does_not(cluster):
    cluster.set_limits("MaxTRESPerUser=gres/gpu=4")
    holder = cluster.submit("--gpus=2 --time=30")
    cluster.wait_until_running(holder)
    stuck_job, queued_job = cluster.submit("--gpus=5 --time=5"), cluster.submit("--gpus=4 --time=5")
    limit_text = "MaxTRESPerUser of QOS normal is gres/gpu=4"
    cluster.wait_for_result(stuck_job, "quota_reached", "stuck", limit_text, "alone needs 5")
    cluster.wait_for_result(queued_job, "quota_reached", "queued", limit_text, f"job {holder} (2, for", "deadline in")

    cluster.run(f"scancel {holder}")
    cluster.wait_until_running(queued_job)
    cluster.wait_for_result(stuck_job, "quota_reached", "stuck")
    cluster.set_limits("MaxTRESPerUser=gres/gpu=-1")


def test_a_job_over_its_budget_starts_once_the_budget_is_raised(cluster):
    cluster.set_limits("GrpTRESMins=gres/gpu=100")
    job = cluster.submit("--gpus=4 --time=60")
    # The outlook is unknown if another test's job has just ended.
    wait_until(lambda: "GRESMinutes" in cluster.run(f"squeue --noheader --format=%r --jobs={job}"))
    result = cluster.explain_job(job)
    assert (result["root_cause"]["cause"], result["outlook"] != "queued") == ("budget_exhausted", True)
    assert "gres/gpu=100 (QOS normal)" in str(result["chains"])

    cluster.set_limits("GrpTRESMins=gres/gpu=-1")
    cluster.wait_until_running(job)


def test_the_start_estimate_is_that_of_squeue_and_is_omitted_behind_a_job_without_a_time_limit(cluster):
    holder = cluster.submit("--gpus=8 --time=90")
    cluster.wait_until_running(holder)
    job = cluster.submit("--gpus=1 --time=5")
    result = cluster.wait_for_result(job, "partition_busy", "queued", "Slurm estimates", f"job {holder} (8, for")
    squeue = f"squeue --noheader --format=%S --jobs={job}"
    assert f"job {job} starts at {cluster.run(squeue)[:16]}" in str(result["chains"])

    cluster.run(f"scontrol update jobid={holder} timelimit=UNLIMITED")
    wait_until(
        lambda: "estimates" not in str(cluster.wait_for_result(job, "partition_busy", "queued", "no time limit"))
    )


class StaticSlurmd(Slurmd):
    """A node that slurm.conf defines."""

    def build_command(self):
        command = super().build_command()
        return [*command[: command.index("-Z")], "-N", self.node]


def test_a_node_with_too_little_memory_runs_the_job_after_the_printed_fix(start):
    slurmctld = ElasticSlurmctld(partitions="PartitionName=gpu Nodes=ALL Default=YES", SlurmdParameters=None)
    slurmd = StaticSlurmd(slurmctld, "gpu-0")
    node_line = f"NodeName=gpu-0 NodeAddr=127.0.0.1 Port={slurmd.port} CPUs=1 Gres=gpu:4 RealMemory="
    slurmctld.nodes = f"{node_line}900000000"
    start(slurmctld)
    start(slurmd)
    wait_until(lambda: "Low RealMemory" in slurmctld.run("sinfo", "--noheader", "--format=%E").stdout)
    job = slurmctld.run("sbatch", "--parsable", "--output=/dev/null", "--gpus=1", "--wrap=true").stdout.strip()
    listings = "".join(slurmctld.run(client, "--all", "--json").stdout for client in ("squeue", "sinfo"))
    root_cause = get_why_result(f"slurm/{job}", "-", stdin=listings)["root_cause"]
    assert root_cause["cause"] == "node_config_mismatch"
    *_, fix_step, resume_step = root_cause["steps"]
    assert "RealMemory in slurm.conf" in fix_step["text"]

    slurmctld.nodes = f"{node_line}1000"
    slurmctld.restart()
    slurmd.restart()
    wait_until(lambda: "INVALID_REG" not in slurmctld.run("scontrol", "show", "node", "gpu-0").stdout)
    slurmctld.run(*shlex.split(resume_step["command"]))
    wait_until(lambda: "JobState=COMPLETED" in slurmctld.run("scontrol", "show", "job", job).stdout)
