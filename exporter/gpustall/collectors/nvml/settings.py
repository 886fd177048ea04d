"""The probe's settings."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from gpustall.core.options import BOOLEAN, DURATION, PATH, TEXT, declare_option


@dataclass(frozen=True)
class NvmlSettings:
    node_name: str | None = declare_option(
        "node.name", TEXT, "This node's name in Kubernetes. Defaults to $NODE_NAME, then the host name."
    )
    interval: float = declare_option("nvml.interval", DURATION, "How long to wait between probes.", default="1m")
    timeout: float = declare_option(
        "nvml.timeout",
        DURATION,
        "How long a probe may run before it is killed. Without persistence mode, NVML needs up to 3s for each GPU.",
        default="45s",
    )
    library: Path | None = declare_option(
        "nvml.library", PATH, "The path of libnvidia-ml.so.1. If set, no other is tried."
    )
    driver_roots: tuple[Path, ...] = declare_option(
        "nvml.driver-root",
        PATH,
        "A directory with a mounted driver. It is searched for the library before the system paths.",
        default="/run/nvidia/driver,/home/kubernetes/bin/nvidia,/usr/local/nvidia",
        repeated=True,
    )
    system_root: Path = declare_option(
        "nvml.system-root",
        PATH,
        "The directory with sys, proc and dev, in which the probe finds the GPUs.",
        default="/",
    )
    expect_all_gpus: bool = declare_option(
        "nvml.expect-all-gpus",
        BOOLEAN,
        "Report a GPU that the probe's container lacks. It is implied on a host and by NVIDIA_VISIBLE_DEVICES=all.",
        default="false",
    )
    pause_file: Path = declare_option(
        "nvml.pause-file", PATH, "No probe runs while this file exists.", default="/run/gpustall/pause"
    )

    @property
    def node(self) -> str:
        return self.node_name or os.environ.get("NODE_NAME") or socket.gethostname().lower()
