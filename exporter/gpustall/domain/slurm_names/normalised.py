"""The gpustall_slurm_* families, and the native expression behind each of their series."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from gpustall.core.metrics import Metric, declare_counter, declare_gauge
from gpustall.domain.slurm_names.native import NATIVE, NATIVE_NAME

CLUSTER_LABEL = "slurm_cluster"
MEBIBYTE = 2**20
MICROSECOND = 1e-6


class Defect(Enum):
    """A way in which a native value can be wrong, and what is done about it."""

    NODE_CPU_WRAP = (
        "Wraps at 65,536 up to 26.05.3. Where it may have wrapped, it is recomputed from the nodes or absent."
    )
    JOB_CPU_WRAP = "Absent where it may have wrapped at 65,536, or reads 0 while jobs run."
    JOB_MEMORY_WRAP = "Absent where it may have wrapped at 2^32 MiB, or reads 0 while jobs run."
    UNTRACKED_GPUS = "Absent until Slurm counts a GPU, since it reads 0 without AccountingStorageTRES=gres/gpu."
    ZERO_IS_UNKNOWN = "Absent where Slurm writes 0 for unknown."
    NO_SCHEDULE_CYCLE = "Absent until a cycle has run."
    NO_BACKFILL_CYCLE = "Absent until a backfill cycle has run."


@dataclass(frozen=True)
class NameMapping:
    """Series of a normalised family. `expression` adds and subtracts native families of one endpoint."""

    metric: Metric
    expression: str
    # The value of the family's last label, such as a state, or empty where it has no such label.
    variant: str = ""
    scale: float = 1
    defect: Defect | None = None
    # Whether the nodes' values are added up into one for the cluster.
    is_summed: bool = False

    @property
    def endpoint(self) -> str:
        return NATIVE[NATIVE_NAME.findall(self.expression)[0]].endpoint

    @property
    def native_label(self) -> str:
        return "" if self.is_summed else NATIVE[NATIVE_NAME.findall(self.expression)[0]].label


def _map_to_self(*names: str) -> dict[str, str]:
    return {name: name for name in names}


# Each maps a label's value to the suffix of the native name.
_JOB_STATES = {
    **_map_to_self(
        "pending", "running", "suspended", "completed", "cancelled", "failed", "timeout", "preempted", "deadline"
    ),
    "node_fail": "node_failed",
    "boot_fail": "bootfail",
    "out_of_memory": "outofmemory",
}
_JOB_FLAGS = {
    "held": "hold",
    **_map_to_self("completing", "configuring", "expediting", "requeued", "resizing", "revoked", "signaling"),
    "federation_requeued": "fed_requeued",
    "power_up_node": "powerup_node",
    "stage_out": "stageout",
}
_NODE_STATES = {"allocated": "alloc", **_map_to_self("mixed", "idle", "down", "future", "unknown")}
_NODE_FLAGS = {
    **_map_to_self("drained", "draining", "fail", "planned", "blocked", "cloud", "external", "completing"),
    **_map_to_self("power_down", "power_up", "powered_down", "reboot_issued"),
    "maintenance": "maint",
    "reserved": "resv",
    "not_responding": "noresp",
    "reboot_requested": "reboot_req",
    "invalid_registration": "invalid_reg",
    "dynamic": "dyn_normal",
    "dynamic_future": "dyn_future",
}
_PARTITION_NODE_FLAGS = {
    **_NODE_FLAGS,
    **_map_to_self("reboot_requested", "powering_up", "powering_down"),
    "completing": "cg",
    "not_responding": "no_resp",
}
_UNUSABLE_NODE_FLAGS = (
    *("drained", "fail", "maint", "resv", "no_resp", "planned", "blocked", "cg", "invalid_reg", "external"),
    *("powered_down", "powering_up", "powering_down", "power_down", "reboot_requested", "reboot_issued"),
)
USABLE_IDLE_NODES = " - ".join(f"slurm_partition_nodes_{suffix}" for suffix in ("idle", *_UNUSABLE_NODE_FLAGS))
# A resource's name, its description, and the suffixes of its native names for a node and for a partition.
_RESOURCES = (
    ("cpus", "CPUs", "cpus", "cpus"),
    ("cpus_effective", "CPUs that are not reserved for the system", "cpus_effective", "nodes_cpus_efctv"),
    ("cpus_allocated", "Allocated CPUs", "cpus_alloc", "nodes_cpus_alloc"),
    ("cpus_unallocated", "Unallocated CPUs, usable or not,", "cpus_idle", "nodes_cpus_idle"),
    ("memory_bytes", "Memory", "memory_bytes", "nodes_mem_tot"),
    (
        "memory_effective_bytes",
        "Memory that is not reserved for the system",
        "memory_effective_bytes",
        "nodes_mem_avail",
    ),
    ("memory_allocated_bytes", "Allocated memory", "memory_alloc_bytes", "nodes_mem_alloc"),
    ("memory_free_bytes", "Free memory, where slurmd reports it,", "memory_free_bytes", "nodes_mem_free"),
    ("gpus", "GPUs", "gpus", "gpus"),
    ("gpus_allocated", "Allocated GPUs", "gpus_alloc", ""),
)


def _build_gauge(name: str, help: str, *labels: str, additive: bool = True) -> Metric:
    return declare_gauge(f"gpustall_slurm_{name}", help, CLUSTER_LABEL, *labels, additive=additive)


def _build_counter(name: str, help: str, *labels: str) -> Metric:
    return declare_counter(f"gpustall_slurm_{name}_total", help, CLUSTER_LABEL, *labels)


def _iter_variants(metric: Metric, stem: str, suffixes: Mapping[str, str]) -> Iterator[NameMapping]:
    return (NameMapping(metric, f"{stem}_{suffix}", variant) for variant, suffix in suffixes.items())


def _iter_job_mappings(scope: str, possessive: str, *labels: str) -> Iterator[NameMapping]:
    stem = f"slurm_{scope}jobs"
    help = (
        f"{possessive} jobs by state. Each pending array task counts. Finished jobs count until MinJobAge has passed."
    )
    yield from _iter_variants(_build_gauge(f"{scope}jobs", help, *labels, "state"), stem, _JOB_STATES)
    help = f"{possessive} jobs with a flag. A job can have several flags in addition to its state."
    yield from _iter_variants(
        _build_gauge(f"{scope}jobs_flagged", help, *labels, "flag", additive=False), stem, _JOB_FLAGS
    )
    help = (
        f"{possessive} pending jobs that are not held, including those that wait for a dependency, a time or a limit."
    )
    yield NameMapping(_build_gauge(f"{scope}unheld_pending_jobs", help, *labels), f"{stem}_pending - {stem}_hold")

    def build_allocation_gauge(name: str, description: str) -> Metric:
        return _build_gauge(f"{scope}job_{name}", f"{possessive} running and suspended jobs' {description}.", *labels)

    memory_defect = None if scope == "partition_" else Defect.JOB_MEMORY_WRAP
    yield NameMapping(build_allocation_gauge("cpus", "CPUs"), f"{stem}_cpus_alloc", defect=Defect.JOB_CPU_WRAP)
    yield NameMapping(
        build_allocation_gauge("memory_bytes", "memory"), f"{stem}_memory_alloc", scale=MEBIBYTE, defect=memory_defect
    )
    yield NameMapping(build_allocation_gauge("gpus", "GPUs"), f"{stem}_gpus_alloc", defect=Defect.UNTRACKED_GPUS)


def _iter_node_mappings(scope: str, possessive: str, flags: Mapping[str, str], *labels: str) -> Iterator[NameMapping]:
    stem = f"slurm_{scope}nodes"
    help = f"{possessive} nodes by base state. Idle includes drained, failed and unresponsive nodes that run nothing."
    yield from _iter_variants(_build_gauge(f"{scope}nodes", help, *labels, "state"), stem, _NODE_STATES)
    help = f"{possessive} nodes with a flag. A node can have several flags. The flag drain is drained plus draining."
    flagged = _build_gauge(f"{scope}nodes_flagged", help, *labels, "flag", additive=False)
    yield NameMapping(flagged, f"{stem}_drained + {stem}_draining", "drain")
    yield from _iter_variants(flagged, stem, flags)


def _iter_resource_mappings() -> Iterator[NameMapping]:
    defects = {"gpus": Defect.UNTRACKED_GPUS, "memory_free_bytes": Defect.ZERO_IS_UNKNOWN}
    for name, description, node_suffix, partition_suffix in _RESOURCES:
        scale, defect = MEBIBYTE if name.endswith("_bytes") else 1, defects.get(name)
        native = f"slurm_node_{node_suffix}"
        yield NameMapping(
            _build_gauge(f"node_{name}", f"{description} on a node.", "slurm_node"), native, scale=scale, defect=defect
        )
        yield NameMapping(
            _build_gauge(name, f"{description} on all nodes."), native, scale=scale, defect=defect, is_summed=True
        )
        if partition_suffix:
            metric = _build_gauge(
                f"partition_{name}", f"{description} on a partition's nodes. Partitions can overlap.", "partition"
            )
            defect = Defect.NODE_CPU_WRAP if name.startswith("cpus_") else defect
            yield NameMapping(metric, f"slurm_partition_{partition_suffix}", scale=scale, defect=defect)


def _iter_partition_mappings() -> Iterator[NameMapping]:
    def build_partition_gauge(name: str, help: str) -> Metric:
        return _build_gauge(f"partition_{name}", help, "partition", additive=False)

    yield NameMapping(_build_gauge("partitions", "Partitions, hidden ones included."), "slurm_partitions")
    for jobs, suffix in (("pending", ""), ("unheld_pending", "_nohold")):
        help = f"The largest minimum node count that any {jobs.replace('_', ' ')} job requests. It may need more."
        yield NameMapping(
            build_partition_gauge(f"largest_{jobs}_job_nodes", help), f"slurm_partition_jobs_min_job_nodes{suffix}"
        )
    help = "A lower bound on the idle nodes that can start a job, such as those that are not drained or reserved."
    yield NameMapping(build_partition_gauge("usable_idle_nodes_min", help), USABLE_IDLE_NODES)


def _iter_scheduler_mappings() -> Iterator[NameMapping]:
    def map_counter(name: str, help: str, native: str) -> NameMapping:
        return NameMapping(_build_counter(name, help), f"slurm_{native}", scale=MICROSECOND if "seconds" in name else 1)

    def map_gauge(name: str, help: str, native: str, defect: Defect | None = None) -> NameMapping:
        scale = MICROSECOND if name.endswith("_seconds") and "timestamp" not in name else 1
        return NameMapping(_build_gauge(name, help, additive=False), f"slurm_{native}", scale=scale, defect=defect)

    for name, stem, description, defect in (
        ("schedule", "schedule", "main scheduler", Defect.NO_SCHEDULE_CYCLE),
        ("backfill", "bf", "backfill", Defect.NO_BACKFILL_CYCLE),
    ):
        yield map_counter(f"{name}_cycles", f"Finished {description} cycles.", f"{stem}_cycle_cnt")
        yield map_counter(f"{name}_cycle_seconds", f"Time spent in {description} cycles.", f"{stem}_cycle_tot")
        yield map_gauge(
            f"{name}_cycle_last_seconds", f"The last {description} cycle's length.", f"{stem}_cycle_last", defect
        )
        help = f"The longest {description} cycle since Slurm's statistics were reset."
        yield map_gauge(f"{name}_cycle_max_seconds", help, f"{stem}_cycle_max", defect)
        yield map_gauge(
            f"{name}_queue_length", f"Jobs in the last {description} cycle's queue.", f"{stem}_queue_len", defect
        )
    yield map_counter("schedule_considered_jobs", "Jobs that main scheduler cycles considered.", "schedule_cycle_depth")
    yield map_counter("backfill_considered_jobs", "Jobs that backfill cycles considered.", "bf_depth_tot")
    yield map_counter("backfill_tried_jobs", "Jobs that backfill cycles tried to place.", "bf_depth_try_tot")
    yield map_counter("backfill_queued_jobs", "The sum of backfill cycles' queue lengths.", "bf_queue_len_tot")
    yield map_counter("backfill_table_slots", "The sum of backfill cycles' time slots.", "bf_table_size_tot")
    yield map_counter("backfilled_jobs", "Jobs that backfill started.", "backfilled_jobs")
    yield map_counter(
        "backfilled_heterogeneous_jobs", "Heterogeneous job components backfilled.", "backfilled_het_jobs"
    )
    for name, help, native in (
        ("considered_jobs", "Jobs that the last backfill cycle considered.", "last_depth"),
        ("tried_jobs", "Jobs that the last backfill cycle tried to place.", "last_depth_try"),
        ("table_slots", "Time slots in the last backfill cycle.", "table_size"),
    ):
        yield map_gauge(f"backfill_last_{name}", help, f"bf_{native}", Defect.NO_BACKFILL_CYCLE)
    help = "When backfill last ran."
    yield map_gauge("backfill_last_cycle_timestamp_seconds", help, "bf_when_last_cycle", Defect.ZERO_IS_UNKNOWN)
    yield map_gauge("backfill_active", "1 while a backfill cycle runs.", "bf_active")

    exit_suffixes = {"end_of_queue": "end", **_map_to_self("max_job_start", "timeout")}
    exits = _build_counter("schedule_exits", "Main scheduler cycles, by why they ended.", "reason")
    yield from _iter_variants(
        exits,
        "slurm_sched_exit",
        exit_suffixes | _map_to_self("max_depth") | {"licenses": "lic", "max_rpcs": "rpc_cnt"},
    )
    exits = _build_counter("backfill_exits", "Backfill cycles, by why they ended.", "reason")
    yield from _iter_variants(
        exits, "slurm_bf_exit", exit_suffixes | _map_to_self("max_job_test", "state_changed", "table_limit")
    )

    yield map_counter("jobs_submitted", "Jobs submitted.", "sdiag_jobs_submitted")
    yield map_counter("jobs_started", "Jobs started.", "sdiag_jobs_started")
    yield map_counter("jobs_completed", "Jobs that ran to completion, with any exit code.", "sdiag_jobs_completed")
    yield map_counter("jobs_cancelled", "Jobs cancelled.", "sdiag_jobs_canceled")
    yield map_counter(
        "jobs_failed", "Jobs that failed through a Slurm error, not by their exit code.", "sdiag_jobs_failed"
    )

    yield map_gauge("agents", "slurmctld's agents, which send its messages to nodes.", "agent_cnt")
    yield map_gauge("agent_threads", "Threads that the agents run.", "agent_thread_cnt")
    yield map_gauge("agent_queue_length", "Outgoing messages that wait for a retry.", "agent_queue_size")
    yield map_gauge("server_threads", "slurmctld's threads that are serving a request.", "server_thread_cnt")
    yield map_gauge("dbd_queue_length", "Messages that wait for slurmdbd.", "slurmdbd_queue_size")
    help = "When Slurm's statistics were last reset: at start, at midnight UTC or by sdiag -r."
    yield map_gauge("statistics_reset_timestamp_seconds", help, "last_proc_req_start", Defect.ZERO_IS_UNKNOWN)
    yield map_gauge("statistics_timestamp_seconds", "slurmctld's clock when it answered.", "sched_stats_timestamp")


MAPPINGS = (
    *_iter_job_mappings("", "The cluster's"),
    *_iter_job_mappings("partition_", "A partition's", "partition"),
    *_iter_job_mappings("user_", "A user's", "username"),
    *_iter_job_mappings("account_", "An account's", "account"),
    *_iter_node_mappings("", "The cluster's", _NODE_FLAGS),
    *_iter_node_mappings("partition_", "A partition's", _PARTITION_NODE_FLAGS, "partition"),
    *_iter_partition_mappings(),
    *_iter_resource_mappings(),
    *_iter_scheduler_mappings(),
)
NORMALISED = {mapping.metric.name: mapping.metric for mapping in MAPPINGS}
