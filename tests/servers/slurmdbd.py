"""A real slurmdbd on a real MariaDB, for QOS and association limits.

Start a `Mariadb`, then `Slurmdbd(mariadb, slurmctld)`, which adds its settings to `slurmctld`, and then `slurmctld`.
"""

import getpass
import socket
from pathlib import Path

from tests.programs.catalog import DEBIAN_SLURMDBD, MARIADB_CONNECTOR, require_program
from tests.servers.server import Server, run_command


class Mariadb(Server):
    """An empty database server that accepts every user."""

    name = "mariadb"

    def __init__(self):
        self._program = require_program("mariadbd")
        super().__init__()

    def build_command(self):
        server = [
            self._program,
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={self.directory}",
            f"--socket={self.directory}/socket",
            f"--bind-address={self.host}",
            f"--port={self.port}",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        if not (self.directory / "mysql").exists():
            share = (DEBIAN_SLURMDBD.root if DEBIAN_SLURMDBD.is_complete() else Path("/")) / "usr/share/mariadb"
            # slurmdbd's stored procedures need the system tables.
            script = "CREATE DATABASE mysql;\nUSE mysql;\n" + (share / "mariadb_system_tables.sql").read_text()
            run_command([*server, "--bootstrap"], environment=self.environment, stdin=script)
        return [*server, "--skip-grant-tables"]

    def is_ready(self):
        with socket.create_connection((self.host, self.port), timeout=5) as connection:
            return bool(connection.recv(1))


class Slurmdbd(Server):
    """`settings` are further slurmdbd.conf keys, such as `PrivateData`."""

    name = "slurmdbd"

    def __init__(self, mariadb, slurmctld, **settings):
        self._program = require_program("slurmdbd")
        super().__init__()
        self._slurmctld = slurmctld
        shared_keys = ("SlurmUser", "AuthType", "AuthAltTypes", "AuthAltParameters")
        self.settings = {key: slurmctld.settings[key] for key in shared_keys} | {
            "DbdHost": "localhost",
            "DbdAddr": self.host,
            "DbdPort": self.port,
            "CommunicationParameters": "NoInAddrAny",
            "PidFile": self.directory / "slurmdbd.pid",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": mariadb.host,
            "StoragePort": mariadb.port,
            "StorageUser": "root",
            **({"PluginDir": DEBIAN_SLURMDBD.slurm_plugins} if DEBIAN_SLURMDBD.is_complete() else {}),
            **settings,
        }
        self.environment["SLURM_CONF"] = str(self.directory / "slurm.conf")
        slurmctld.settings |= {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": self.host,
            "AccountingStoragePort": self.port,
            "AccountingStorageTRES": "gres/gpu",
            "AccountingStorageEnforce": "associations,limits,qos",
        }

    def build_command(self):
        config_file = self.directory / "slurmdbd.conf"
        config_file.touch(mode=0o600)
        config_file.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        libraries = [variable.partition("=")[2] for variable in self._slurmctld.build_loopback_environment()]
        if MARIADB_CONNECTOR.is_complete():
            libraries.append(str(MARIADB_CONNECTOR.library))
        return ["env", f"LD_PRELOAD={':'.join(libraries)}", self._program, "-D"]

    def is_ready(self):
        socket.create_connection((self.host, self.port), timeout=5).close()
        return True
