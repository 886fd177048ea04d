"""Slurm and the Prometheus programs from Debian's forky suite, unpacked with the C library that they need."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import ClassVar

from tests.programs.directory import FetchError, PackageSource

SUITE = "forky"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
TEMPLATES = "/usr/share/prometheus/alertmanager"
GO_PROGRAMS = {
    "prometheus": "prometheus",
    "promtool": "promtool",
    "alertmanager": "prometheus-alertmanager",
    "amtool": "amtool",
    "mtail": "mtail",
}
SLURM_PROGRAMS = (
    "slurmctld",
    "slurmd",
    "slurmstepd",
    "salloc",
    "sbatch",
    "scancel",
    "scontrol",
    "sdiag",
    "sinfo",
    "squeue",
    "srun",
)


class DebianForky(PackageSource):
    name = "debian"
    packages = (
        "prometheus",
        "promtool",
        "prometheus-alertmanager",
        "mtail",
        "slurmctld",
        "slurmd",
        "slurm-client",
        "slurm-wlm-jwt-plugin",
        "patchelf",
    )
    wrapped_programs = GO_PROGRAMS
    relinked_programs = SLURM_PROGRAMS

    @property
    def root(self):
        return self.directory / "root"

    @property
    def libraries(self):
        return self.root / "usr/lib" / f"{platform.machine()}-linux-gnu"

    @property
    def slurm_plugins(self):
        return self.libraries / "slurm-wlm"

    @property
    def _loader(self):
        return next(self.libraries.glob("ld-linux-*.so.*"))

    def install(self):
        if not (shutil.which("apt-get") and KEYRING.exists()):
            raise FetchError("this needs apt-get and the debian-archive-keyring package")
        with tempfile.TemporaryDirectory(dir=self.directory) as state_directory:
            for package in _download_packages(self.packages, Path(state_directory)):
                _run_command("dpkg", "-x", package, self.root)
        (self.directory / "bin").mkdir()
        for name, debian_name in self.wrapped_programs.items():
            self._write_wrapper_script(name, debian_name)
        for name in self.relinked_programs:
            self._relink(name)

    def _build_loader_command(self, name):
        return [str(self._loader), "--library-path", str(self.libraries), str(self.root / "usr/bin" / name)]

    def _write_wrapper_script(self, name, debian_name):
        command = f'exec {shlex.join(self._build_loader_command(debian_name))} "$@"'
        if name in ("alertmanager", "amtool"):
            # Debian compiles the templates' path in. Replace it with a descriptor that the script opens.
            binary = self.root / "usr/bin" / debian_name
            descriptor_path = "/proc/self/fd/9".ljust(len(TEMPLATES), "/")
            binary.write_bytes(binary.read_bytes().replace(TEMPLATES.encode(), descriptor_path.encode()))
            command += f" 9<{shlex.quote(f'{self.root}{TEMPLATES}')}"
        script = self.directory / "bin" / name
        script.write_text(f"#!/bin/sh\n{command}\n")
        script.chmod(0o755)

    def _relink(self, name):
        """Copies the program `name`, and sets its ELF interpreter and library path.

        Slurm's daemons execute themselves again, which would bypass a wrapper script.
        """
        candidates = [
            self.root / directory / file for file in (f"{name}-wlm", name) for directory in ("usr/sbin", "usr/bin")
        ]
        original = next((path for path in candidates if path.is_file()), None)
        if original is None:
            raise FetchError(f"the Slurm packages of {SUITE} hold no {name}")
        copy = shutil.copy(original, self.directory / "bin" / name)
        patchelf = self._build_loader_command("patchelf")
        _run_command(*patchelf, "--set-interpreter", self._loader, copy)
        _run_command(*patchelf, "--force-rpath", "--set-rpath", f"{self.libraries}:{self.slurm_plugins}", copy)


class DebianSlurmrestd(DebianForky):
    """Distributions package slurmrestd apart from the rest of Slurm, so PATH often has one without the other."""

    name = "debian-slurmrestd"
    packages = ("slurmrestd", "slurm-wlm-jwt-plugin", "patchelf")
    wrapped_programs: ClassVar[dict[str, str]] = {}
    relinked_programs = ("slurmrestd",)


class DebianSlurmdbd(DebianForky):
    """Slurm's accounting daemon and its database, which enforce QOS and association limits."""

    name = "debian-slurmdbd"
    packages = (
        "slurmdbd",
        "slurm-client",
        "slurm-wlm-jwt-plugin",
        "slurm-wlm-mysql-plugin",
        "mariadb-server-core",
        "patchelf",
    )
    wrapped_programs: ClassVar[dict[str, str]] = {}
    relinked_programs = ("slurmdbd", "sacctmgr", "mariadbd")


def _download_packages(packages, state_directory):
    """Returns the paths of `packages` and their dependencies, downloaded under `state_directory`.

    apt runs on private state, so that it needs no root and treats no dependency as installed.
    """
    for directory in ("sources.d", "lists/partial", "cache/archives/partial"):
        (state_directory / directory).mkdir(parents=True)
    (state_directory / "status").touch()
    (state_directory / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_find_mirror()} {SUITE} main\n")
    settings = {
        "Dir::Etc::SourceList": state_directory / "sources.list",
        "Dir::Etc::SourceParts": state_directory / "sources.d",
        "Dir::State::Lists": state_directory / "lists",
        "Dir::State::status": state_directory / "status",
        "Dir::State::extended_states": state_directory / "extended_states",
        "Dir::Cache": state_directory / "cache",
        "Debug::NoLocking": 1,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    # The machine's own hooks would clean or refresh its caches after our update.
    (state_directory / "apt.conf").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt = ["apt-get", "-c", state_directory / "apt.conf", *(f"-o{name}={value}" for name, value in settings.items())]
    _run_command(*apt, "update", "--error-on=any")
    _run_command(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    return sorted((state_directory / "cache/archives").glob("*.deb"))


def _find_mirror():
    if configured_mirror := os.environ.get("TEST_DEBIAN_MIRROR"):
        return configured_mirror
    system = platform.freedesktop_os_release()
    if system["ID"] == "debian":
        suites = {system.get("VERSION_CODENAME"), "oldstable", "stable", "testing", "unstable", "sid"}
        targets = _run_command("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
        for suite, _, address in (line.partition(" ") for line in targets.splitlines()):
            if suite in suites and "debian" in address:
                return address
    raise FetchError("apt is configured with no Debian mirror; set TEST_DEBIAN_MIRROR to the URL of one")


def _run_command(*command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        raise FetchError(f"{Path(command[0]).name} failed: {result.stderr.strip()[-2000:]}")
    return result.stdout
