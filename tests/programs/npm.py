"""Grafana's libraries from npm, bundled into one file for tests/grafana/render.mjs."""

import base64
import hashlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.programs.directory import REPOSITORY, FetchError, PackageSource

_INPUTS = [
    REPOSITORY / "tests/grafana" / name
    for name in ("package.json", "package-lock.json", "libraries.mjs", "runtime.mjs")
]
# Its peer dependencies conflict with @grafana/data, and only two of its files are needed, so it is not in package.json.
_DATA_SOURCE = "@grafana/prometheus@13.2.3"
_DATA_SOURCE_SHA512 = "T/zVYpVKXhMbqCyCaJa/afqkmZ8459i5Jvo5GMsjldLO5zKZTvNZft2b1GLEDxXPt6Lq1FTV/JVA5QT/dzmrlw=="
_BUNDLE_FLAGS = (
    "--bundle",
    "--format=esm",
    "--target=node26",
    "--loader:.woff2=binary",
    "--alias:@grafana/runtime=./runtime.mjs",
)


class GrafanaLibraries(PackageSource):
    name = "npm"
    packages = ("@grafana/data", _DATA_SOURCE)

    @property
    def _fingerprint(self):
        inputs = hashlib.sha256(b"".join(path.read_bytes() for path in _INPUTS))
        return f"{super()._fingerprint}\n{inputs.hexdigest()}\n{shlex.join(_BUNDLE_FLAGS)}"

    def install(self):
        if not shutil.which("npm"):
            raise FetchError("this needs Node.js and npm (on Debian, `apt-get install nodejs npm`)")
        bundle = self.directory / "libraries.mjs"
        with tempfile.TemporaryDirectory(dir=self.directory) as build_directory:
            for path in _INPUTS:
                shutil.copy(path, build_directory)
            _run_command(
                build_directory, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"
            )
            archive = Path(
                build_directory,
                _run_command(build_directory, "npm", "pack", "--silent", "--prefer-offline", _DATA_SOURCE).strip(),
            )
            if base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode() != _DATA_SOURCE_SHA512:
                raise FetchError(f"{_DATA_SOURCE} does not have the pinned checksum")
            _run_command(build_directory, "tar", "xzf", archive)
            _run_command(
                build_directory, "node_modules/.bin/esbuild", "libraries.mjs", *_BUNDLE_FLAGS, f"--outfile={bundle}"
            )
        script = self.directory / "bin/grafana-node"
        script.parent.mkdir()
        script.write_text(f'#!/bin/sh\nGRAFANA_LIBRARIES={shlex.quote(bundle.as_uri())} exec node "$@"\n')
        script.chmod(0o755)


def _run_command(directory, *command):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        raise FetchError(f"{command[0]} failed: {result.stderr.strip()[-2000:]}")
    return result.stdout
