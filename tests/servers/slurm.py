"""A real slurmctld whose nodes have no slurmd.

By default it has two nodes with 8 CPUs and 2 GPUs each, in the partition
`gpu`. Settings are `slurm.conf` keys, and `None` removes one: `Slurmctld(MetricsType=None)`.

- `submit(*options)` queues a batch job, `allocate(*options)` makes a running one, and `run("squeue", ...)` runs any
  client. There is no slurmd, so allocate in the first seconds, before the nodes are marked as not responding.
- With `jwt=True` the metrics need a token, which `create_token(user, seconds=)` returns.
- `slurmrestd.Slurmrestd(slurmctld, *flags)` is the real slurmrestd. Its slurmctld needs `jwt=True`, and
  `PrivateData=None` to show every job to every token.
- `slurmd.ElasticSlurmctld(partitions=)` starts with no nodes, and each `slurmd.Slurmd(slurmctld, name)` adds a real one
  with 4 GPUs that runs jobs.
- `slurmdbd.Slurmdbd(mariadb, slurmctld)` adds accounting, with enforced QOS and association limits.
- For a pair, call `backup = primary.add_backup()` first, then start the primary and the backup in that order.
"""

import getpass
import os
import re
import secrets
import socket
from pathlib import Path

from tests.programs.catalog import DEBIAN, require_program
from tests.servers import web
from tests.servers.server import Server, reserve_port, run_command

NODES = "NodeName=n[0-1] NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:2 State=IDLE"
PARTITIONS = "PartitionName=gpu Nodes=ALL Default=YES"


class Slurmctld(Server):
    """`settings` are slurm.conf keys that add to or replace the defaults; None removes one."""

    name = "slurmctld"

    def __init__(self, *, nodes=NODES, partitions=PARTITIONS, jwt=False, **settings):
        self._program = require_program("slurmctld")
        super().__init__()
        self.nodes = nodes
        self.partitions = partitions
        self.config_file = self.directory / "slurm.conf"
        self.environment["SLURM_CONF"] = str(self.config_file)
        (self.directory / "state").mkdir()
        self.settings = {**self._build_default_settings(), **(self._create_jwt_settings() if jwt else {}), **settings}

    def _build_default_settings(self):
        return {
            "ClusterName": "lab",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": self.port,
            "SlurmdPort": reserve_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": getpass.getuser(),
            "AuthType": "auth/none",
            "CredType": "cred/none",
            "PluginDir": DEBIAN.slurm_plugins if DEBIAN.is_complete() else None,
            "StateSaveLocation": self.directory / "state",
            "SlurmctldPidFile": self.directory / "slurmctld.pid",
            "MailProg": "/bin/true",
            "MetricsType": "metrics/openmetrics",
            "SlurmdTimeout": 0,
            "GresTypes": "gpu",
        }

    def _create_jwt_settings(self):
        key = self.directory / "jwt.key"
        key.touch(mode=0o600)
        key.write_text(secrets.token_hex(32))
        return {
            "AuthAltTypes": "auth/jwt",
            "AuthAltParameters": f"jwt_key={key}",
            "SlurmctldHttpAuthParameters": f"jwt_key={key}",
            "PrivateData": "jobs",
        }

    def build_command(self):
        lines = [
            f"{key}={value}"
            for key, values in self.settings.items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        ]
        self.config_file.write_text("\n".join([*lines, self.nodes, self.partitions, ""]))
        return ["env", *self.build_loopback_environment(), self._program, "-D"]

    def build_loopback_environment(self):
        """Returns the `NAME=value` variables that make a Slurm daemon listen on the loopback address `host`.

        slurmctld listens on its host name's address. If that is not `host`, a preloaded library overrides the name.
        """
        if _resolve_host_address() == self.host:
            return []
        library = self.directory / "host_name.so"
        source = Path(__file__).with_name("host_name.c")
        if not library.exists():
            compiler = [require_program("cc"), "-shared", "-fPIC", f'-DHOST_NAME="{self.host}"']
            run_command([*compiler, "-o", library, source], environment=self.environment)
        return [f"LD_PRELOAD={library}"]

    def is_ready(self):
        if "disable_http" in self.settings["CommunicationParameters"]:
            return self.run("scontrol", "ping", check=False).returncode == 0
        return self.get("/readyz").status == 204

    def get(self, path, **options):
        return web.send_request(self.url + path, **options)

    def run(self, client, *arguments, stdin="", check=True):
        """Runs sbatch, squeue, scontrol or another client against this controller."""
        return run_command(
            [require_program(client), *arguments], environment=self.environment, stdin=stdin, check=check
        )

    def submit(self, *options):
        """Queues a batch job and returns its id. No slurmd can start it, so `options` must keep it pending."""
        output = self.run("sbatch", "--parsable", f"--output={os.devnull}", *options, "--wrap=sleep 3600").stdout
        return int(output.split(";")[0])

    def allocate(self, *options):
        """Creates a running job and returns its id."""
        output = self.run("salloc", "--no-shell", "--immediate=30", *options).stderr
        return int(re.search(r"Granted job allocation (\d+)", output)[1])

    def create_token(self, user=None, *, seconds=3600):
        """Returns a JWT for `user` that is valid for `seconds`. Requires `jwt=True`."""
        output = self.run("scontrol", "token", f"username={user or getpass.getuser()}", f"lifespan={seconds}").stdout
        return output.strip().removeprefix("SLURM_JWT=")

    def add_backup(self, *, takeover_seconds=6):
        """Call before starting. Returns a standby on 127.0.0.2, to be started after this controller."""
        backup = _Backup(nodes=self.nodes, partitions=self.partitions)
        backup.port = self.port
        # A controller takes "localhost" to mean itself, which lets two of them share one host name.
        self.settings["SlurmctldHost"] = ["localhost(127.0.0.1)", "backup(127.0.0.2)"]
        self.settings["SlurmctldTimeout"] = takeover_seconds
        self.settings["DebugFlags"] = "NO_CONF_HASH"
        backup.settings = {
            **self.settings,
            "SlurmctldHost": ["primary(127.0.0.1)", "localhost(127.0.0.2)"],
            "SlurmctldPidFile": backup.directory / "slurmctld.pid",
        }
        return backup


class _Backup(Slurmctld):
    host = "127.0.0.2"

    def is_ready(self):
        return self.get("/livez", timeout=5).status == 204


def _resolve_host_address():
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return None
