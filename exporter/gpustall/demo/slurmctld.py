"""A simulated slurmctld 26.05."""

import re
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

from gpustall.domain.slurm_names import NATIVE

NODE_CPUS, NODE_GPUS, NODE_MIB = 96, 8, 1024 * 1024


@dataclass
class Partition:
    """A partition's node and job counts. Each running job uses one whole node."""

    nodes: int = 0
    running: int = 0
    pending: int = 0
    held: int = 0
    drained: int = 0
    drain_reason: str = "firmware update"
    # The nodes that each pending job needs.
    job_nodes: int = 1

    def build_job_metrics(self) -> dict[str, int]:
        return {
            "jobs": self.running + self.pending,
            "jobs_running": self.running,
            "jobs_started": self.running,
            "jobs_pending": self.pending,
            "jobs_hold": self.held,
            "jobs_cpus_alloc": self.running * NODE_CPUS,
            "jobs_gpus_alloc": self.running * NODE_GPUS,
            "jobs_memory_alloc": self.running * NODE_MIB,
            "jobs_nodes_alloc": self.running,
        }

    def build_node_metrics(self) -> dict[str, int]:
        return {
            "nodes": self.nodes,
            "nodes_alloc": self.running,
            "nodes_idle": self.nodes - self.running,
            "nodes_drain": self.drained,
            "nodes_drained": self.drained,
        }

    def build_partition_metrics(self) -> dict[str, int]:
        pending_job_nodes = self.job_nodes if self.pending > self.held else 0
        return {
            **self.build_job_metrics(),
            **self.build_node_metrics(),
            **{
                f"jobs_{bound}_job_nodes{part}": pending_job_nodes
                for bound in ("min", "max")
                for part in ("", "_nohold")
            },
            "cpus": self.nodes * NODE_CPUS,
            "gpus": self.nodes * NODE_GPUS,
            "nodes_cpus_efctv": self.nodes * NODE_CPUS,
            "nodes_cpus_alloc": self.running * NODE_CPUS,
            "nodes_cpus_idle": (self.nodes - self.running) * NODE_CPUS,
            "nodes_mem_tot": self.nodes * NODE_MIB,
            "nodes_mem_avail": self.nodes * NODE_MIB,
            "nodes_mem_alloc": self.running * NODE_MIB,
            "nodes_mem_free": (self.nodes - self.running) * NODE_MIB,
        }


def _build_single_node_metrics(is_busy: bool) -> dict[str, int]:
    return {
        "cpus": NODE_CPUS,
        "cpus_effective": NODE_CPUS,
        "cpus_alloc": NODE_CPUS * is_busy,
        "cpus_idle": NODE_CPUS * (not is_busy),
        "gpus": NODE_GPUS,
        "gpus_alloc": NODE_GPUS * is_busy,
        "memory_bytes": NODE_MIB,
        "memory_effective_bytes": NODE_MIB,
        "memory_alloc_bytes": NODE_MIB * is_busy,
        "memory_free_bytes": NODE_MIB * (not is_busy),
    }


class Slurmctld:
    def __init__(self) -> None:
        self.partitions: dict[str, Partition] = {}
        self._start_time = int(time.time()) - 600

    def create_application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/readyz", self._handle_ready)
        app.router.add_get("/metrics/{endpoint}", self._handle_metrics)
        return app

    async def _handle_ready(self, request: web.Request) -> web.Response:
        return web.Response(status=204)

    async def _handle_metrics(self, request: web.Request) -> web.Response:
        by_label, lines = self._build_metrics(), []
        for family in NATIVE.values():
            if family.endpoint != request.match_info["endpoint"] or not by_label[family.label]:
                continue
            lines += [f"# HELP {family.name} Simulated", f"# TYPE {family.name} gauge"]
            # `slurm_user_jobs` is the value `jobs` of a user, and `slurm_jobs` that of the cluster.
            key = family.name.split("_", 2 if family.label else 1)[-1]
            for name, values in by_label[family.label].items():
                labels = f'{{{family.label}="{name}"}}' if family.label else ""
                lines.append(f"{family.name}{labels} {values.get(key, 0)}")
        return web.Response(text="".join(f"{line}\n" for line in lines))

    def _build_metrics(self) -> dict[str, dict[str, dict[str, int]]]:
        totals = Counter(self._build_scheduler_metrics() | {"partitions": len(self.partitions)})
        for partition in self.partitions.values():
            totals.update(partition.build_job_metrics() | partition.build_node_metrics())
        owners = {f"{name}-team": partition.build_job_metrics() for name, partition in self.partitions.items()}
        return {
            "": {"": totals},
            "partition": {name: partition.build_partition_metrics() for name, partition in self.partitions.items()},
            "node": {
                f"{name}-{index}": _build_single_node_metrics(index < partition.running)
                for name, partition in self.partitions.items()
                for index in range(partition.nodes)
            },
            "username": owners,
            "account": owners,
        }

    def _build_scheduler_metrics(self) -> dict[str, int]:
        now = int(time.time())
        cycles, backfills, jobs = ((now - self._start_time) // interval for interval in (2, 10, 5))
        return {
            **dict.fromkeys(("schedule_cycle_cnt", "sched_exit_end"), cycles),
            **dict.fromkeys(("bf_cycle_cnt", "bf_exit_end", "backfilled_jobs"), backfills),
            **dict.fromkeys(("sdiag_jobs_submitted", "sdiag_jobs_started", "sdiag_jobs_completed"), jobs),
            **dict.fromkeys(("sched_stats_timestamp", "bf_when_last_cycle", "sdiag_job_states_ts"), now),
            "schedule_cycle_last": 1500 + now % 7 * 100,
            "schedule_cycle_max": 2100,
            "schedule_cycle_tot": cycles * 1800,
            "bf_cycle_last": 9000,
            "bf_cycle_max": 9000,
            "bf_cycle_tot": backfills * 9000,
            "server_thread_cnt": 2,
            "last_proc_req_start": self._start_time,
        }

    def sum_selectors(self, query: str) -> int | None:
        """Returns the sum of the selectors in the PromQL `query`, or None if none has a native name."""
        selectors = re.findall(r'(\w+)\{partition="(\w+)"\}', query)
        values = [
            self.partitions[partition].build_partition_metrics()[name.removeprefix("slurm_partition_")]
            for name, partition in selectors
            if name in NATIVE
        ]
        return sum(values) if values else None
