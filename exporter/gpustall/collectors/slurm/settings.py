"""The Slurm collector's settings."""

from dataclasses import dataclass
from pathlib import Path

from gpustall.core.options import BOOLEAN, DURATION, PATH, URL, build_choice_type, declare_option
from gpustall.domain.slurm_names import ENDPOINTS


@dataclass(frozen=True)
class SlurmSettings:
    urls: tuple[str, ...] = declare_option(
        "slurm.url",
        URL,
        "The address of slurmctld, like http://host:6817. Repeat it for each backup controller of the same cluster.",
        repeated=True,
    )
    timeout: float = declare_option(
        "slurm.timeout", DURATION, "How long one request to slurmctld may take.", default="10s"
    )
    crash_pause: float = declare_option(
        "slurm.crash-pause",
        DURATION,
        "How long job metrics are not requested after slurmctld has crashed twice while serving them.",
        default="1h",
    )
    token_file: Path | None = declare_option(
        "slurm.token-file", PATH, "A file with a JWT for slurmctld, read for each refresh."
    )
    endpoints: tuple[str, ...] = declare_option(
        "slurm.endpoints",
        build_choice_type(*ENDPOINTS),
        "The metrics endpoints of slurmctld to read.",
        default=",".join(ENDPOINTS),
        repeated=True,
    )
    names: tuple[str, ...] = declare_option(
        "slurm.names",
        build_choice_type("native", "normalised", "legacy"),
        "The sets of metric names to serve on /metrics. Omit native if Prometheus also scrapes slurmctld.",
        default="normalised,legacy",
        repeated=True,
    )
    per_node: bool = declare_option("slurm.per-node", BOOLEAN, "Serve each node's series on /metrics.", default="false")
    per_user: bool = declare_option(
        "slurm.per-user", BOOLEAN, "Serve each user's and each account's series on /metrics.", default="false"
    )
    timestamps: bool = declare_option(
        "slurm.timestamps",
        BOOLEAN,
        "Add timestamps to the slurm_* samples, so that a KEDA trigger sees no gap when a gpustall pod is replaced.",
        default="false",
    )
