"""The settings for slurmrestd."""

from dataclasses import dataclass
from pathlib import Path

from gpustall.core.options import COUNT, DURATION, PATH, URL, declare_option


@dataclass(frozen=True)
class SlurmQueueSettings:
    url: str | None = declare_option(
        "slurm.rest-url", URL, "The address of slurmrestd, like http://slurm-restapi:6820."
    )
    token_file: Path | None = declare_option(
        "slurm.rest-token-file", PATH, "A file with a JWT for slurmrestd. It is read again for each request."
    )
    max_jobs: int = declare_option(
        "slurm.rest-max-jobs",
        COUNT,
        "Above this many job records, jobs are not listed and the demand is estimated. "
        "slurmrestd needs about 150 MB for each 1,000.",
        default="10000",
    )
    timeout: float = declare_option(
        "slurm.rest-timeout", DURATION, "How long one request to slurmrestd may take.", default="30s"
    )
    ca_file: Path | None = declare_option("slurm.rest-ca-file", PATH, "A CA bundle for an https --slurm.rest-url.")
