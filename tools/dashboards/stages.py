"""The stages that have collectors, and the dashboard of each."""

from typing import NamedTuple

from gpustall.collectors.registry import list_stage_collectors
from gpustall.domain.stages import Stage


class StageInfo(NamedTuple):
    title: str
    collectors: tuple[str, ...]
    page: str
    description: str


_PAGES_AND_DESCRIPTIONS = {
    Stage.SLURM: ("slurm", "Whether slurmctld answers and pending jobs can start. Ordinary queueing is not a fault."),
    Stage.AUTOSCALER: ("autoscaling", "Whether KEDA, Slinky and the node autoscaler add workers and nodes."),
    Stage.CREATION: ("scheduling", "Whether the API server and Kueue let workloads create their pods."),
    Stage.SCHEDULER: ("scheduling", "Whether pods and gangs can be scheduled. Ordinary queueing is not a fault."),
    Stage.ADMISSION: ("nodes", "Whether kubelets admit the pods that are bound to their nodes."),
    Stage.STARTUP: ("nodes", "Whether pods that have a node start, and stop when they are deleted."),
    Stage.RUNTIME: ("nodes", "Whether work that has started keeps running and uses its GPUs."),
    Stage.DRIVER: ("nodes", "Whether nodes offer their GPUs and NVML works."),
    Stage.SCALE_IN: ("autoscaling", "Whether the next scale-in would remove idle pods before busy ones."),
}
STAGES = {
    stage.value: StageInfo(stage.heading, list_stage_collectors(stage), *_PAGES_AND_DESCRIPTIONS[stage])
    for stage in Stage
    if list_stage_collectors(stage)
}
