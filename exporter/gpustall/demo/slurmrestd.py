"""A simulated slurmrestd, which lists the jobs and nodes of the simulated slurmctld."""

import itertools
import time
from collections.abc import Iterator

from aiohttp import web

from gpustall.demo.cluster_state import Object
from gpustall.demo.slurmctld import NODE_CPUS, NODE_GPUS, NODE_MIB, Slurmctld

_JOB_AGE_SECONDS = 25 * 60


def _wrap_number(value: float) -> Object:
    return {"set": True, "infinite": False, "number": int(value)}


class Slurmrestd:
    def __init__(self, slurmctld: Slurmctld) -> None:
        self._partitions = slurmctld.partitions
        self._start_time = _wrap_number(time.time() - _JOB_AGE_SECONDS)

    def create_application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/slurm/v0.0.46/{route:.+}/", self._handle_request)
        return app

    async def _handle_request(self, request: web.Request) -> web.Response:
        jobs = list(self._iter_jobs())
        routes = {
            "ping": {},
            "jobs": {"jobs": jobs},
            "jobs/state": {"jobs": [{"job_id": str(job["job_id"]), "state": job["job_state"]} for job in jobs]},
            "nodes": {"nodes": list(self._iter_nodes())},
            "partitions": {
                "partitions": [
                    {"name": name, "partition": {"state": ["UP"]}, "nodes": {"total": partition.nodes}}
                    for name, partition in self._partitions.items()
                ]
            },
        }
        if (body := routes.get(request.match_info["route"])) is None:
            raise web.HTTPNotFound
        return web.json_response({**body, "last_update": _wrap_number(time.time()), "errors": []})

    def _iter_jobs(self) -> Iterator[Object]:
        for id_prefix, (name, partition) in enumerate(self._partitions.items(), 41):
            pending_reason = "Resources" if partition.nodes >= partition.job_nodes else "PartitionConfig"
            job_specs = itertools.chain(
                [("RUNNING", "None", 1)] * partition.running,
                [("PENDING", pending_reason, partition.job_nodes)] * (partition.pending - partition.held),
                [("PENDING", "JobHeldUser", 1)] * partition.held,
            )
            for job_id, (state, reason, nodes) in enumerate(job_specs, id_prefix * 100 + 1):
                yield {
                    "job_id": job_id,
                    "job_state": [state],
                    "state_reason": reason,
                    "partition": name,
                    "submit_time": self._start_time,
                    "node_count": _wrap_number(nodes),
                    "tres_per_node": f"gres/gpu:{NODE_GPUS}",
                }

    def _iter_nodes(self) -> Iterator[Object]:
        for name, partition in self._partitions.items():
            for index in range(partition.nodes):
                drained = index >= partition.nodes - partition.drained
                yield {
                    "name": f"{name}-{index}",
                    "state": ["ALLOCATED" if index < partition.running else "IDLE", "DYNAMIC_NORM"]
                    + ["DRAIN"] * drained,
                    "reason": partition.drain_reason * drained,
                    "reason_changed_at": self._start_time,
                    "partitions": [name],
                    "gres": f"gpu:{NODE_GPUS}",
                    "cpus": NODE_CPUS,
                    "real_memory": NODE_MIB,
                }
