"""Runs inside new user, mount, network and UTS namespaces: `confine DIRECTORY API_PORT KUBELET_PORT COMMAND...`.

Root's own uid still owns the host's cgroups and sysctls in there, so every mount but DIRECTORY becomes read-only.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.servers.kubelet.relay import Relay

MOUNT_SETATTR = 442  # the same on x86-64 and Arm; Linux 5.12 and later
AT_FDCWD = -100
AT_RECURSIVE = 0x8000
MOUNT_ATTR_RDONLY = 1
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def set_read_only(path, read_only):
    to_set, to_clear = (MOUNT_ATTR_RDONLY, 0) if read_only else (0, MOUNT_ATTR_RDONLY)
    attributes = struct.pack("4Q", to_set, to_clear, 0, 0)
    flags = AT_RECURSIVE if read_only else 0
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(MOUNT_SETATTR, AT_FDCWD, bytes(path), flags, attributes, ctypes.c_size_t(len(attributes))):
        raise OSError(ctypes.get_errno(), f"mount_setattr: {os.strerror(ctypes.get_errno())}", str(path))


def run_mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def confine_files(directory):
    set_read_only(Path("/"), True)
    run_mount("--bind", directory, directory)
    set_read_only(directory, False)
    for path in ("/run", "/var/lib", "/var/log"):
        run_mount("--types", "tmpfs", "tmpfs", path)
    # The device plugin directory has a fixed path under this one, and the fake plugin runs outside the namespace.
    Path("/var/lib/kubelet").mkdir()
    run_mount("--bind", directory / "root", "/var/lib/kubelet")


def enable_loopback():
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main(directory, api_port, kubelet_port, *command):
    # The namespace that `unshare` creates maps one uid; the host's maps all of them.
    if Path("/proc/self/uid_map").read_text().split()[2:] != ["1"]:
        sys.exit("Refusing to change mounts outside a new user namespace.")
    directory = Path(directory)
    confine_files(directory)
    enable_loopback()
    (directory / "kubelet.sock").unlink(missing_ok=True)
    Relay(int(api_port), directory / "api.sock")
    Relay(directory / "kubelet.sock", int(kubelet_port))
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
