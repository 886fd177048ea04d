"""Why some native families have no normalised mapping."""

_JOB_SCOPES = ("slurm_jobs", "slurm_partition_jobs", "slurm_user_jobs", "slurm_account_jobs")
_MEANS = (
    *("sched_mean_cycle", "sched_mean_depth_cycle", "bf_mean_cycle", "bf_mean_table_sz"),
    *("bf_depth_mean", "bf_try_depth_mean", "bf_queue_len_mean"),
)

_NAMES_BY_REASON = {
    "Counts records or tasks, with or without finished jobs, depending on the endpoint. Sum the states.": _JOB_SCOPES,
    "The sum of the states after pending, running and suspended.": [f"{stem}_finished" for stem in _JOB_SCOPES],
    "Counts jobs that were cancelled before they started.": [f"{stem}_started" for stem in _JOB_SCOPES],
    "Counts a shared node once a job before 26.05.2, and the cluster's is always 0 before 25.11.5.": [
        f"{stem}_nodes_alloc" for stem in _JOB_SCOPES if "partition" not in stem
    ],
    "Reads a job's node count in 25.11 and its task count in 26.05.": [
        "slurm_partition_jobs_max_job_nodes",
        "slurm_partition_jobs_max_job_nodes_nohold",
    ],
    "Also counts jobs that wait for unrelated reasons.": ["slurm_partition_jobs_wait_part_node_limit"],
    "The sum of the states.": ["slurm_nodes", "slurm_partition_nodes"],
    "Leaves out draining nodes, and so repeats the drained count.": [
        "slurm_nodes_drain",
        "slurm_partition_nodes_drain",
    ],
    "Carries the count of nodes that are powering down. The partitions' flags are right.": ["slurm_nodes_powering_up"],
    "A rounded mean since the last reset. Divide the rates of the counters.": [f"slurm_{name}" for name in _MEANS],
    "Part of a copy of the job counts that lags by up to 30 seconds.": [
        "slurm_sdiag_jobs_pending",
        "slurm_sdiag_jobs_running",
        "slurm_sdiag_job_states_ts",
    ],
    "The count of backfilled jobs again, reset at midnight.": ["slurm_last_backfilled_jobs"],
    "The cost of reading the clock, not a latency of Slurm's.": ["slurm_sdiag_latency"],
}
UNMAPPED = {name: reason for reason, names in _NAMES_BY_REASON.items() for name in names}
