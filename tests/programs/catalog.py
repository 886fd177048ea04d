"""The programs that tests can require, and how each is located."""

import functools
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.programs.conda import CondaForge, MariadbConnector
from tests.programs.debian import SLURM_PROGRAMS, DebianForky, DebianSlurmdbd, DebianSlurmrestd
from tests.programs.directory import PackageSource
from tests.programs.npm import GrafanaLibraries

CONDA_FORGE = CondaForge()
DEBIAN = DebianForky()
DEBIAN_SLURMRESTD = DebianSlurmrestd()
DEBIAN_SLURMDBD = DebianSlurmdbd()
MARIADB_CONNECTOR = MariadbConnector()


@dataclass(frozen=True)
class Program:
    source: PackageSource | None = None
    minimum_version: str | None = None
    version_arguments: tuple[str, ...] = ("--version",)
    aliases: tuple[str, ...] = ()
    debian_package: str = ""


PROGRAMS = {
    "kube-apiserver": Program(CONDA_FORGE, "1.34"),
    "kube-scheduler": Program(CONDA_FORGE, "1.34"),
    "kube-controller-manager": Program(CONDA_FORGE, "1.34"),
    "kubelet": Program(CONDA_FORGE, "1.34"),
    "kubectl": Program(CONDA_FORGE, "1.33", ("version", "--client")),
    "etcd": Program(CONDA_FORGE, "3.4"),
    "helm": Program(CONDA_FORGE, "3.14", ("version", "--short")),
    "prometheus": Program(DEBIAN, "3.0"),
    "promtool": Program(DEBIAN, "3.0"),
    "alertmanager": Program(DEBIAN, "0.27", aliases=("prometheus-alertmanager",)),
    "amtool": Program(DEBIAN, "0.27"),
    "mtail": Program(DEBIAN),
    # Slurm's clients read a configuration even to print their version, so only slurmctld's version is checked.
    **{name: Program(DEBIAN) for name in SLURM_PROGRAMS},
    "slurmctld": Program(DEBIAN, "26.05", ("-V",)),
    "slurmrestd": Program(DEBIAN_SLURMRESTD, "26.05", ("-V",)),
    "slurmdbd": Program(DEBIAN_SLURMDBD),
    "sacctmgr": Program(DEBIAN_SLURMDBD),
    "mariadbd": Program(DEBIAN_SLURMDBD),
    "mariadb_config": Program(MARIADB_CONNECTOR),
    "grafana-node": Program(GrafanaLibraries()),
    "cc": Program(aliases=("gcc", "clang"), debian_package="gcc libc6-dev"),
    "chromium": Program(aliases=("chromium-browser", "google-chrome"), debian_package="chromium"),
    "curl": Program(debian_package="curl"),
    "jq": Program(debian_package="jq"),
    "git": Program(debian_package="git"),
    "mount": Program(debian_package="mount"),
    "setpriv": Program(debian_package="util-linux"),
    "unshare": Program(debian_package="util-linux"),
}


def require_program(name):
    """Returns the path of the program `name`. Skips the calling test if it is not installed."""
    return find_program(name) or pytest.skip(format_install_hint(name))


def find_program(name):
    """Returns the path of the fetched copy of `name`, else of one on PATH that has the minimum version, else None."""
    source = PROGRAMS[name].source
    if source and source.is_complete():
        return source.directory / "bin" / name
    return _find_on_path(name)


def format_install_hint(name):
    program = PROGRAMS[name]
    if program.source is None:
        return f"{name} is missing: put it on PATH (on Debian, `apt-get install {program.debian_package}`)"
    version = f" {program.minimum_version} or newer" if program.minimum_version else ""
    return f"{name} is missing: run `make programs`, or put {name}{version} on PATH"


@functools.cache
def _find_on_path(name):
    program = PROGRAMS[name]
    for path in filter(None, map(shutil.which, (name, *program.aliases))):
        if program.minimum_version is None or _read_version(path, program.version_arguments) >= _parse_version(
            program.minimum_version
        ):
            return Path(path)
    return None


def _read_version(path, arguments):
    try:
        result = subprocess.run([path, *arguments], capture_output=True, text=True, timeout=60)
    except OSError, subprocess.TimeoutExpired:
        return (0, 0)
    return _parse_version(result.stdout + result.stderr)


def _parse_version(text):
    match = re.search(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)
