"""A simulated Prometheus that has the series of dcgm-exporter, the NVML probes and slurmctld.

It does not evaluate PromQL. It identifies each query of gpustall, and computes the result from the simulated state.
"""

import re
import time
from collections.abc import Iterator

from aiohttp import web

from gpustall.collectors.activity import queries
from gpustall.collectors.activity.settings import ActivitySettings
from gpustall.collectors.activity.signals import MIN_RESIDENT_BYTES
from gpustall.collectors.nvml import metrics, published_results
from gpustall.collectors.nvml.classification import classify_result
from gpustall.core.prometheus import Sample
from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.gpu_usage import GpuUsage, iter_gpus, list_gpu_nodes
from gpustall.domain.gpu_activity import GpuState

_WATTS = {GpuState.WORKING: 640.0, GpuState.SPINNING: 125.0, GpuState.STOPPED: 75.0}


class SimulatedPrometheus:
    def __init__(self, cluster: SimulatedCluster, settings: ActivitySettings) -> None:
        self._cluster = cluster
        self._settings = settings
        window_queries = queries.build_window_queries(settings.hang_after, settings.idle_after)
        self._window_fields = {expression: field for field, expression in window_queries._asdict().items()}

    def create_application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/api/v1/query", self._handle_query)
        return app

    async def _handle_query(self, request: web.Request) -> web.Response:
        now = time.time()
        result = [
            {"metric": labels, "value": [now, str(float(value))]}
            for labels, value in self._evaluate(request.query.get("query", ""), now)
        ]
        return web.json_response({"status": "success", "data": {"resultType": "vector", "result": result}})

    def _evaluate(self, expression: str, now: float) -> Iterator[Sample]:
        if expression == queries.SERVER_TIME_QUERY:
            yield Sample({}, now)
        elif expression == published_results.QUERY:
            yield from self._iter_probe_samples()
        elif field := self._window_fields.get(expression):
            yield from self._iter_gpu_samples(field, now)
        elif "DCGM_" in expression:
            yield from self._evaluate_history(expression, now)
        elif (total := self._cluster.slurm.sum_selectors(expression)) is not None:
            yield Sample({}, total)

    def _evaluate_history(self, expression: str, now: float) -> Iterator[Sample]:
        lookback = max(map(int, re.findall(r"\[(\d+)s", expression)), default=0)
        nodes = next(iter(re.findall(r'hostname=~"([^"]*)"', expression)), "")
        parameters = lookback, queries.get_step(self._settings.hang_after), nodes
        history_queries = queries.build_history_queries(*parameters)
        if expression in history_queries:
            field = history_queries._fields[history_queries.index(expression)]
            for labels, usage in iter_gpus(self._cluster.state, self._cluster.gpu_usage):
                if (value := _compute_history_value(field, usage, now - lookback)) is not None:
                    yield Sample(labels, value)
        elif expression != queries.build_xid_query(*parameters):
            raise web.HTTPNotImplemented(text="The simulated Prometheus does not know this query.")

    def _iter_gpu_samples(self, field: str, now: float) -> Iterator[Sample]:
        for labels, usage in iter_gpus(self._cluster.state, self._cluster.gpu_usage):
            value = self._compute_value(field, usage, now)
            if value is not False and labels["node"] not in self._cluster.broken_drivers:
                yield Sample(labels, value)

    def _compute_value(self, field: str, usage: GpuUsage, now: float) -> float:
        """Returns the value of the WindowQueries entry `field`, or False if it does not select the GPU."""
        is_stopped, seconds = usage.state is GpuState.STOPPED, now - usage.since
        fills_hang_window = seconds >= self._settings.hang_after or not usage.was_active
        values: dict[str, float] = {
            "present": True,
            "busy": not (is_stopped and fills_hang_window),
            "stopped": is_stopped and fills_hang_window,
            "idle": is_stopped and seconds >= self._settings.idle_after,
            "spinning": usage.state is GpuState.SPINNING and fills_hang_window,
            "profiled": True,
            "resident": usage.memory_bytes >= MIN_RESIDENT_BYTES,
            "memory_bytes": usage.memory_bytes,
        }
        return values.get(field, _WATTS[usage.state])

    def _iter_probe_samples(self) -> Iterator[Sample]:
        for node in list_gpu_nodes(self._cluster.state):
            yield Sample({"__name__": metrics.INIT_SUCCESS.name, "node": node}, 1)
            for failure in classify_result(self._cluster.get_probe_result(node)):
                labels = {"node": node, "cause": failure.cause.name, "status": failure.status}
                yield Sample({"__name__": metrics.PROBLEM.name, **labels}, 1)


def _compute_history_value(field: str, usage: GpuUsage, start_time: float) -> float | None:
    """Returns the value of the HistoryQueries entry `field` for a range that begins at `start_time`."""
    has_activity = usage.was_active and usage.since > start_time
    if field == "measured_since":
        # The series have no gap.
        return 0
    if field == "peak_watts":
        return _WATTS[GpuState.WORKING if has_activity else usage.state]
    return usage.since if has_activity else None
