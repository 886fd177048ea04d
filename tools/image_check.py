"""Runs a built image's `demo` as the image's user on a read-only root: `image_check.py ROOT INSPECT_JSON`.

`buildah run` cannot make the root read-only, so this mounts it in namespaces of its own. It needs root.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

TIMEOUT_SECONDS = 120
CONFINE = """
root=$1 user=$2 chroot=$3 search=$4; shift 4
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 dev "$root/dev"
for name in null urandom; do touch "$root/dev/$name"; mount --bind "/dev/$name" "$root/dev/$name"; done
mount -o remount,bind,ro "$root"
PATH=$search exec "$chroot" --userspec="$user" --groups="${user#*:}" "$root" "$@"
"""


def start_demo(root: str, inspect_file: Path, port: int) -> subprocess.Popen[bytes]:
    config = json.loads(inspect_file.read_text())["OCIv1"]["config"]
    environment = dict(entry.split("=", 1) for entry in config["Env"])
    confined = ["unshare", "--mount", "sh", "-ec", CONFINE, "sh", root, config["User"]]
    confined += [shutil.which("chroot") or "/usr/sbin/chroot", environment["PATH"]]
    demo = [*config["Entrypoint"], "demo", f"--web.listen-address=127.0.0.1:{port}"]
    return subprocess.Popen([*confined, *demo], env={**environment, "PATH": os.environ["PATH"]})


def fetch_page(port: int, path: str) -> str:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{path} returned status {response.status}")
        return response.read().decode()
    finally:
        connection.close()


def wait_for_findings(demo: subprocess.Popen[bytes], port: int) -> int:
    deadline, last_error = time.monotonic() + TIMEOUT_SECONDS, "/api/v1/findings returned no findings"
    while demo.poll() is None and time.monotonic() < deadline:
        try:
            if findings := json.loads(fetch_page(port, "/api/v1/findings"))["findings"]:
                return len(findings)
        except OSError as error:
            last_error = str(error)
        time.sleep(0.5)
    sys.exit(f"The demo does not work in the image: {last_error}")


def read_confinement(pid: int) -> tuple[int, bool]:
    """Returns the effective UID of process `pid`, and whether its root file system is read-only, from /proc."""
    process = Path(f"/proc/{pid}")
    user = next(line for line in (process / "status").read_text().splitlines() if line.startswith("Uid:"))
    return int(user.split()[2]), bool(os.statvfs(process / "root").f_flag & os.ST_RDONLY)


def main(root: str, inspect_file: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    demo = start_demo(root, Path(inspect_file), port)
    try:
        findings = wait_for_findings(demo, port)
        series = sum(line.startswith("gpustall_") for line in fetch_page(port, "/metrics").splitlines())
        fetch_page(port, "/")
        user, read_only = read_confinement(demo.pid)
        demo.terminate()
        status = demo.wait(30)
    finally:
        demo.kill()
    print(
        f"The demo ran as user {user}, root read-only: {read_only}; {series} series, {findings} findings; exit {status}"
    )
    if user == 0 or not read_only or not series or status:
        sys.exit("The image check failed: expected a non-root user, a read-only root, some series and exit status 0")


if __name__ == "__main__":
    main(*sys.argv[1:])
