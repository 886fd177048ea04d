"""A real slurmd that joins a slurmctld as a dynamic node, as Slinky's workers do."""

import getpass

from tests.programs.catalog import require_program
from tests.servers.server import Server
from tests.servers.slurm import Slurmctld

# Slurm ignores a GPU that has no device file.
GPU_FILES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/urandom")


class ElasticSlurmctld(Slurmctld):
    """A slurmctld that has no nodes until a Slurmd joins. It accepts JWTs, and shows every job to every user."""

    def __init__(self, *, partitions, **settings):
        super().__init__(nodes="NodeSet=gpu Feature=gpu", partitions=partitions, jwt=True, PrivateData=None)
        self.settings |= {
            "MaxNodeCount": 16,
            "SlurmdUser": getpass.getuser(),
            "SlurmdSpoolDir": self.directory / "spool-%n",
            "SlurmdPidFile": self.directory / "slurmd-%n.pid",
            "SlurmdParameters": "config_overrides",
            "ProctrackType": "proctrack/pgid",
            "MpiDefault": "none",
            "DefMemPerCPU": 100,
            "SchedulerParameters": "sched_interval=1,bf_interval=1,batch_sched_delay=0",
            **settings,
        }
        (self.directory / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        (self.directory / "gres.conf").write_text("".join(f"Name=gpu File={path}\n" for path in GPU_FILES))


class Slurmd(Server):
    """A node with 16 CPUs and 4 GPUs."""

    name = "slurmd"

    def __init__(self, slurmctld, node):
        self._programs = require_program("slurmd"), require_program("slurmstepd")
        super().__init__()
        self._slurmctld, self.node = slurmctld, node
        self.environment["SLURM_CONF"] = str(slurmctld.config_file)

    def build_command(self):
        slurmd, slurmstepd = self._programs
        resources = f"CPUs=16 Sockets=16 CoresPerSocket=1 ThreadsPerCore=1 RealMemory=1600 Gres=gpu:{len(GPU_FILES)}"
        node = ["-Z", "-N", self.node, "--conf", f"{resources} Feature=gpu Port={self.port}"]
        return ["env", *self._slurmctld.build_loopback_environment(), slurmd, "-D", "-d", slurmstepd, *node]

    def is_ready(self):
        return self.node in self._slurmctld.run("sinfo", "--noheader", "--Node", "--responding").stdout
