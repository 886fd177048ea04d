"""Replays the traces that were recorded on an H200 as a GPU exporter's series, with the objects that hold the GPUs."""

import csv
import functools
import json
from typing import NamedTuple

from tests.grafana.history import SeriesHistory
from tests.support.builders import (
    GPU,
    make_condition,
    make_node,
    make_owner_reference,
    make_pod,
    make_pod_status,
)
from tests.support.recordings import FIXTURES

TRACE_DIRECTORY = FIXTURES / "gpu" / "traces"
EXPECTED_DIAGNOSES = {
    entry["state"]: entry["verdict"] for entry in json.loads((TRACE_DIRECTORY / "answers.json").read_text()).values()
}
TRAINING = "transformer_training"
# Coprime with a trace's 28 rows, so that consecutive scrapes are seconds apart in it and every row is used.
_ROW_STRIDE = 11

# By the trace's column: the metric's name, and the factor from the column's unit to the metric's.
_SCHEMES = {
    "dcgm-4.8": {
        "utilization_gpu_percent": ("DCGM_FI_DEV_GPU_UTIL", 1),
        "utilization_memory_percent": ("DCGM_FI_DEV_MEM_COPY_UTIL", 1),
        "memory_used_mib": ("DCGM_FI_DEV_FB_USED", 1),
        "power_watts": ("DCGM_FI_DEV_POWER_USAGE", 1),
        "gpm_graphics_percent": ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0.01),
        "gpm_tensor_active_percent": ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 0.01),
        "gpm_dram_active_percent": ("DCGM_FI_PROF_DRAM_ACTIVE", 0.01),
    },
    "dcgm-4.9": {
        "utilization_gpu_percent": ("DCGM_FI_DEV_GPU_UTIL_RATIO", 0.01),
        "utilization_memory_percent": ("DCGM_FI_DEV_MEMORY_UTIL_RATIO", 0.01),
        "memory_used_mib": ("DCGM_FI_DEV_FB_USED_BYTES", 2**20),
        "power_watts": ("DCGM_FI_DEV_BOARD_POWER_WATTS", 1),
        "gpm_graphics_percent": ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", 0.01),
        "gpm_tensor_active_percent": ("DCGM_FI_PROF_TENSOR_UTIL_RATIO", 0.01),
        "gpm_dram_active_percent": ("DCGM_FI_PROF_DRAM_UTIL_RATIO", 0.01),
    },
    "amd": {
        "utilization_gpu_percent": ("amd_gpu_gfx_activity", 1),
        "utilization_memory_percent": ("amd_gpu_umc_activity", 1),
        "memory_used_mib": ("amd_gpu_used_vram", 1),
        "power_watts": ("amd_gpu_power_usage", 1),
    },
}


class Exporter(NamedTuple):
    """How a GPU exporter names its series, and how Prometheus labels them."""

    scheme: str = "dcgm-4.8"
    # Without it, the workload is in `exported_pod`, and `pod` is the exporter's own.
    honors_labels: bool = True
    is_profiled: bool = True
    job: str = "gpu-exporter"
    interval_seconds: int = 30

    def convert_trace(self, trace, *, is_mig=False):
        """Returns the values of each metric. A MIG instance's utilisation is always 0."""
        return {
            name: [
                0 if is_mig and column.startswith("utilization_") else round(float(row[column]) * factor, 6)
                for row in read_trace(trace)
            ]
            for column, (name, factor) in _SCHEMES[self.scheme].items()
            if self.is_profiled or not column.startswith("gpm_")
        }

    def build_labels(self, node, index, pod):
        if self.scheme == "amd":
            labels = {"hostname": node, "gpu_id": index, "gpu_compute_partition_type": "spx"}
        else:
            node_label = "Hostname" if self.scheme == "dcgm-4.8" else "hostname"
            labels = {node_label: node, "gpu": index, "UUID": f"GPU-{node}-{index}"}
        holder = {"namespace": pod["metadata"]["namespace"], "pod": pod["metadata"]["name"]} if pod else {}
        if not self.honors_labels:
            holder = {f"exported_{label}": value for label, value in holder.items()}
            holder |= {"namespace": "gpu-operator", "pod": f"nvidia-dcgm-exporter-{self.job}"}
        return {"job": self.job, **labels, **holder}


DEFAULT_EXPORTER = Exporter()


# These were not recorded. Each is a recorded trace with some columns replaced.
_DERIVED_TRACES = {
    **{
        f"cached_compute_{watts}w": ("long_low_occupancy_kernel", {"power_watts": watts, "memory_used_mib": 2000})
        for watts in (65, 260)
    },
    "tiny_inference": ("notebook_idle", {"gpm_graphics_percent": 0.026}),
    "tiny_tensor_inference": ("notebook_idle", {"gpm_tensor_active_percent": 0.0003}),
}


@functools.cache
def read_trace(name):
    if name in _DERIVED_TRACES:
        base, columns = _DERIVED_TRACES[name]
        return [row | columns for row in read_trace(base)]
    with (TRACE_DIRECTORY / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


class GpuReplay:
    """A cluster's objects and GPU series. Times are minutes before `end`, which is about a day ago by default."""

    def __init__(self, end=None):
        self._history = SeriesHistory(0)
        self._end_minute = int(end - self._history.end) // 60 if end else 0
        self.end = self._history.end + 60 * self._end_minute
        self.objects = []

    def add_node(self, name, resource=GPU, count=8, **fields):
        self.objects.append(make_node(name, capacity={"cpu": 96, "pods": 110, resource: count}, **fields))
        return name

    def add_pod(self, name, namespace, node, *, kind="Job", workload="train", age=120, gpus=1, resource=GPU, **fields):
        """Adds and returns a Ready pod that started `age` minutes ago. `kind` is that of its owner, or None."""
        started = self.end - 60 * age
        group = "batch" if kind == "Job" else "apps"
        defaults = {
            "owner": kind and make_owner_reference(f"{group}/v1", kind, workload),
            "status": make_pod_status("Running", make_condition("Ready", since=started), started=started),
        }
        pod = make_pod(name, namespace, node=node, created=started, limits={resource: gpus}, **defaults | fields)
        self.objects.append(pod)
        return pod

    def add_rank(self, index, namespace, node, **fields):
        """Adds a pod of an Indexed Job whose pods can reach one another."""
        labels = {"batch.kubernetes.io/job-completion-index": str(index), "batch.kubernetes.io/job-name": "train"}
        return self.add_pod(f"train-{index}", namespace, node, labels=labels, subdomain="train", **fields)

    def add_gpu(self, node, pod, *phases, index=0, exporter=DEFAULT_EXPORTER, until=0, **labels):
        """Adds one GPU's series. Each of `phases` is a trace's name, or None for a gap, and its start."""
        labels = exporter.build_labels(node, index, pod) | labels
        for (trace, start), end in zip(phases, [*(start + 0.01 for _, start in phases[1:]), until], strict=True):
            for name, values in exporter.convert_trace(trace, is_mig="GPU_I_ID" in labels).items() if trace else ():
                self._add_series(name, start, end, values, exporter, labels)

    def add_xid(self, node, pod, code, since, until=0, *, index=0, exporter=DEFAULT_EXPORTER, **labels):
        name = "DCGM_FI_DEV_XID_ERRORS" if exporter.scheme == "dcgm-4.8" else "DCGM_FI_DEV_XID_ERROR"
        labels = exporter.build_labels(node, index, pod) | {"err_code": code} | labels
        self._add_series(name, since, until, [code], exporter, labels)

    def _add_series(self, name, since, until, values, exporter, labels):
        def get_value(minute):
            return values[round(minute * 60 / exporter.interval_seconds) * _ROW_STRIDE % len(values)]

        start, end = self._end_minute - since, self._end_minute - until
        self._history.add_series(name, start, end, get_value, interval_seconds=exporter.interval_seconds, **labels)

    def write(self, prometheus):
        """Backfills `prometheus`, which has not started, and returns the path of a file with the objects."""
        self._history.write(prometheus)
        path = prometheus.directory / f"objects-{self.end}.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects}))
        return path
