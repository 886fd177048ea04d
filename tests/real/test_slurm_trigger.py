"""The value of the example trigger, on real slurmctld, slurmd, slurmdbd, slurmrestd and Prometheus."""

import yaml

from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.servers.slurmd import ElasticSlurmctld, Slurmd
from tests.servers.slurmdbd import Mariadb, Slurmdbd
from tests.servers.slurmrestd import Slurmrestd
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

EXAMPLE = yaml.safe_load((ROOT / "deploy/examples/nodeset-by-demand.yaml").read_text())
TRIGGER = EXAMPLE["spec"]["triggers"][0]["metadata"]["query"]


class ScaledPool:
    """A partition whose workers the test adds, as KEDA and Slinky would."""

    def __init__(self, start, directory, *flags, has_accounting=False, api=()):
        self._start, self._worker_count = start, 0
        self.slurmctld = ElasticSlurmctld(partitions="PartitionName=gpu Nodes=gpu Default=YES")
        if has_accounting:
            start(Slurmdbd(start(Mariadb()), self.slurmctld))
        start(self.slurmctld)
        (directory / "token").write_text(self.slurmctld.create_token("nobody"))
        source_flags = (
            f"--slurm.url={self.slurmctld.url}",
            f"--slurm.rest-url={start(Slurmrestd(self.slurmctld, *api)).url}",
            f"--slurm.rest-token-file={directory}/token",
        )
        gpustall = start(Gpustall("serve", *source_flags, "--slurm.interval=500ms", *flags))
        self.prometheus = start(Prometheus({"gpustall": gpustall.address}))

    def scale_to(self, worker_count):
        for index in range(self._worker_count, worker_count):
            self._start(Slurmd(self.slurmctld, f"gpu-{index}"))
        self._worker_count = worker_count

    def drain_worker(self, index):
        self.slurmctld.run("scontrol", "update", f"nodename=gpu-{index}", "state=drain", "reason=Kill task failed")

    def set_user_limit(self, tres):
        self.slurmctld.run("sacctmgr", "--immediate", "modify", "qos", "normal", "set", f"MaxTRESPerUser={tres}")

    def cancel_all_jobs(self):
        self.slurmctld.run("scancel", "--partition=gpu")

    def wait_until_trigger_is(self, expected_value, *, busy_count, is_estimate=False):
        queries = (TRIGGER, "gpustall_slurm_partition_busy_nodes", "gpustall_slurm_partition_demand_estimated")
        expected_values = [expected_value, busy_count, is_estimate]
        wait_until(lambda: list(map(self.prometheus.query_value, queries)) == expected_values)


def test_a_drained_worker_is_replaced_and_the_pool_returns_to_zero(start, tmp_path):
    pool = ScaledPool(start, tmp_path)
    pool.scale_to(2)
    pool.drain_worker(1)
    pool.wait_until_trigger_is(0, busy_count=0)
    pool.slurmctld.submit("--nodes=2", "--gres=gpu:4")
    pool.wait_until_trigger_is(3, busy_count=0)
    pool.scale_to(3)
    pool.wait_until_trigger_is(3, busy_count=2)
    pool.cancel_all_jobs()
    pool.wait_until_trigger_is(0, busy_count=0)


def test_growth_stops_when_every_new_worker_is_drained(start, tmp_path):
    pool = ScaledPool(start, tmp_path)
    pool.scale_to(4)
    for index in range(4):
        pool.drain_worker(index)
    pool.slurmctld.submit("--gres=gpu:4")
    wait_until(lambda: pool.prometheus.query_value("sum(gpustall_slurm_pending_jobs)") == 1)
    pool.wait_until_trigger_is(4, busy_count=0)


def test_only_the_jobs_that_a_quota_lets_start_ask_for_nodes(start, tmp_path):
    pool = ScaledPool(start, tmp_path, has_accounting=True)
    pool.set_user_limit("gres/gpu=12")
    pool.scale_to(1)
    pool.slurmctld.submit("--array=1-10", "--gres=gpu:4")
    pool.wait_until_trigger_is(3, busy_count=1)
    pool.scale_to(4)
    pool.wait_until_trigger_is(3, busy_count=3)
    assert pool.slurmctld.run("squeue", "--noheader", "--states=RUNNING").stdout.count("\n") == 3
    pool.cancel_all_jobs()
    pool.wait_until_trigger_is(0, busy_count=0)


def test_without_readable_limits_the_pool_grows_in_steps_until_slurm_reports_the_quota(start, tmp_path):
    pool = ScaledPool(start, tmp_path, has_accounting=True, api=("-s", "slurmctld"))
    pool.set_user_limit("gres/gpu=8")
    pool.scale_to(1)
    pool.slurmctld.submit("--array=1-10", "--gres=gpu:4")
    pool.wait_until_trigger_is(2, busy_count=1, is_estimate=True)
    pool.scale_to(2)
    pool.wait_until_trigger_is(2, busy_count=2)
    pool.cancel_all_jobs()
    pool.wait_until_trigger_is(0, busy_count=0)


def test_above_the_job_limit_the_pool_keeps_growing_and_returns_to_zero(start, tmp_path):
    pool = ScaledPool(start, tmp_path, "--slurm.rest-max-jobs=4")
    pool.scale_to(1)
    for _ in range(8):
        pool.slurmctld.submit("--gres=gpu:4")
    pool.wait_until_trigger_is(2, busy_count=1, is_estimate=True)
    pool.scale_to(2)
    pool.wait_until_trigger_is(4, busy_count=2, is_estimate=True)
    pool.cancel_all_jobs()
    pool.wait_until_trigger_is(0, busy_count=0, is_estimate=True)
