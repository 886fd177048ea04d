"""A real slurmrestd in front of a slurmctld that has `jwt=True`."""

import os

from tests.programs.catalog import DEBIAN_SLURMRESTD, require_program
from tests.servers import web
from tests.servers.server import Server

NOBODY = 65534


class Slurmrestd(Server):
    """`flags` are further arguments, such as `-d v0.0.42` to serve one API version."""

    name = "slurmrestd"

    def __init__(self, slurmctld, *flags):
        self._program = require_program("slurmrestd")
        super().__init__()
        self._flags = flags
        settings = {key: slurmctld.settings[key] for key in ("ClusterName", "SlurmctldHost", "SlurmctldPort")}
        accounting_keys = ("AccountingStorageType", "AccountingStorageHost", "AccountingStoragePort")
        settings |= {key: slurmctld.settings[key] for key in accounting_keys if key in slurmctld.settings}
        self._plugins = "slurmctld,slurmdbd" if "AccountingStorageType" in settings else "slurmctld"
        if DEBIAN_SLURMRESTD.is_complete():
            settings["PluginDir"] = DEBIAN_SLURMRESTD.slurm_plugins
        config_file = self.directory / "slurm.conf"
        config_file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        config_file.chmod(0o644)
        self.directory.chmod(0o755)
        self.environment |= {"SLURM_CONF": str(config_file), "SLURM_JWT": "daemon"}

    def build_command(self):
        # slurmrestd refuses to run as root.
        as_nobody = [
            require_program("setpriv"),
            f"--reuid={NOBODY}",
            f"--regid={NOBODY}",
            "--clear-groups",
            "--pdeathsig=KILL",
        ]
        arguments = ["-a", "jwt", "-s", self._plugins, *self._flags, self.address]
        return [*(as_nobody if os.geteuid() == 0 else ()), self._program, *arguments]

    def is_ready(self):
        return web.send_request(f"{self.url}/slurm/v0.0.42/ping/").status == 401
