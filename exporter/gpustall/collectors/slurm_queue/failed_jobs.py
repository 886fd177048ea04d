"""Converts the record of a failed job for the collector `failure`."""

import re

from gpustall.collectors.slurm_queue.notation import count_requested_gpus
from gpustall.collectors.slurm_queue.records import ExitCode, SlurmJob
from gpustall.collectors.slurm_queue.sizing import build_request
from gpustall.domain.slurm_cluster import FAILED_JOB_STATES, JobFailure

_MEMORY = re.compile(r"(?:^|,)mem=([\d.]{1,20}[KMGTP]?)")


def convert_failure(job: SlurmJob) -> JobFailure | None:
    """Returns how `job` ended, or None unless it has failed."""
    if (state := next((state for state in job.job_state if state in FAILED_JOB_STATES), None)) is None:
        return None
    exit_code, array_id, start_time = job.exit_code or ExitCode(), job.array_job_id.value, job.start_time.value
    return JobFailure(
        job_id=job.job_id,
        parent_id=array_id or job.het_job_id.value or job.job_id,
        name=f"{array_id}_{job.array_task_id.number}" if array_id and job.array_task_id.set else str(job.job_id),
        state=state,
        reason=job.state_reason,
        partition=job.partition,
        exit_code=exit_code.return_code.value,
        signal=exit_code.signal.id.value if exit_code.signal else 0,
        nodes=job.nodes,
        failed_node=job.failed_node,
        end_time=job.end_time.value,
        run_seconds=max(job.end_time.value - start_time, 0) if start_time else 0,
        time_limit=job.time_limit.value * 60,
        memory=match[1] if (match := _MEMORY.search(job.tres_alloc_str)) else "",
        # The allocation lists GPUs only where AccountingStorageTRES has them.
        gpus=count_requested_gpus(job.tres_alloc_str) or build_request(job).count_gpus(job.node_count.value or 1),
    )
