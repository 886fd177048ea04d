"""What the two Slurm collectors share: settings, object references, and the slots that others read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpustall.core.options import DURATION, TEXT, declare_option
from gpustall.domain.snapshot import Slot


@dataclass(frozen=True)
class SlurmClusterSettings:
    cluster: str = declare_option("slurm.cluster", TEXT, "The value of the slurm_cluster label.", default="slurm")
    interval: float = declare_option(
        "slurm.interval", DURATION, "How often slurmctld and slurmrestd are read.", default="30s"
    )
    max_age: float = declare_option(
        "slurm.max-age",
        DURATION,
        "Values older than this are not served. It is raised to two intervals if it is less.",
        default="2m",
    )


def format_job_reference(job_id: int | str) -> str:
    return f"SlurmJob//{job_id}"


def format_node_reference(name: str) -> str:
    return f"SlurmNode//{name}"


def format_partition_reference(name: str) -> str:
    return f"Partition//{name}"


# CANCELLED is not among them, because someone chose to end the job.
FAILED_JOB_STATES = frozenset({"FAILED", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED"})


class JobFailure(NamedTuple):
    """How a job in one of FAILED_JOB_STATES ended."""

    job_id: int
    # The id of its array or heterogeneous job, or else `job_id`.
    parent_id: int
    # As squeue prints it, such as 1234_7.
    name: str
    state: str
    reason: str
    partition: str
    exit_code: int
    signal: int
    # A host list, such as gpu-[01-04].
    nodes: str
    failed_node: str
    end_time: float
    run_seconds: float
    # In seconds. 0 if it has none.
    time_limit: int
    # Its allocation: the memory as Slurm prints it, such as 64G, and the number of GPUs.
    memory: str
    gpus: int


class JobState(NamedTuple):
    # The id under which findings list it. An array's waiting tasks share one.
    job_id: int
    # Slurm's base state: PENDING, RUNNING, SUSPENDED, COMPLETED, FAILED, CANCELLED and so on.
    state: str
    partition: str
    failure: JobFailure | None = None


# Every job that Slurm lists, by id. An array task with a record of its own is also under `ARRAY_TASK`, and a part of a
# heterogeneous job under `LEADER+OFFSET`.
JOB_STATES: Slot[Mapping[str, JobState]] = Slot("slurm job states")
# Slurm's state flags for every node, by name.
NODE_STATES: Slot[Mapping[str, frozenset[str]]] = Slot("slurm node states")


def find_job(jobs: Mapping[str, JobState], job_id: str) -> JobState | None:
    """Looks up `job_id` as squeue prints it. A task with no record of its own resolves to its pending array."""
    if job_id in jobs:
        return jobs[job_id]
    task = re.fullmatch(r"([0-9]+)_(?:[0-9]+|\[.*\])", job_id)
    array = jobs.get(task[1]) if task else None
    return array if array and array.state == "PENDING" else None
