"""The collectors. Flags, RBAC, chart values and reference pages follow from this list and their declarations."""

import functools
import importlib

from gpustall.collectors.base import ProblemCollector
from gpustall.domain.stages import Stage

# In the order of the stages that a workload passes through.
COLLECTOR_NAMES = (
    "slurm",
    "slurm_queue",
    "keda",
    "slinky",
    "provisioning",
    "creation",
    "kueue",
    "scheduling",
    "volcano",
    "admission",
    "startup",
    "failure",
    "activity",
    "nvml",
    "capacity",
    "scale_in",
)
# `gpustall node` runs these. The other commands run the module `cluster_collector` of each, which reads their results.
NODE_COLLECTORS = ("nvml",)


def load_collector_types(names: tuple[str, ...] = COLLECTOR_NAMES) -> list[type[ProblemCollector]]:
    """Imports and returns only the collectors in `names`, which limits the memory use of `gpustall node`."""
    return [_import_collector_type(name, "collector") for name in names]


def load_cluster_collector_types() -> list[type[ProblemCollector]]:
    return [
        _import_collector_type(name, "cluster_collector" if name in NODE_COLLECTORS else "collector")
        for name in COLLECTOR_NAMES
    ]


def _import_collector_type(name: str, module: str) -> type[ProblemCollector]:
    collector_type: type[ProblemCollector] = importlib.import_module(f"gpustall.collectors.{name}.{module}").COLLECTOR
    return collector_type


@functools.cache
def find_stage(collector: str) -> Stage | None:
    return load_collector_types((collector,))[0].stage if collector in COLLECTOR_NAMES else None


def list_stage_collectors(stage: Stage) -> tuple[str, ...]:
    return tuple(name for name in COLLECTOR_NAMES if find_stage(name) is stage)
