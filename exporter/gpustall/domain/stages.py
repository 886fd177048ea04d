"""The stages that work passes through, in order."""

from enum import StrEnum


class Stage(StrEnum):
    SLURM = "slurm"
    AUTOSCALER = "autoscaler"
    CREATION = "creation"
    SCHEDULER = "scheduler"
    ADMISSION = "admission"
    STARTUP = "startup"
    RUNTIME = "runtime"
    DRIVER = "driver"
    SCALE_IN = "scale_in"

    @property
    def heading(self) -> str:
        return _HEADINGS[self]


_HEADINGS = {
    Stage.SLURM: "Slurm queue",
    Stage.AUTOSCALER: "Autoscaler",
    Stage.CREATION: "Pod creation",
    Stage.SCHEDULER: "Scheduler",
    Stage.ADMISSION: "Admission",
    Stage.STARTUP: "Start-up",
    Stage.RUNTIME: "Running",
    Stage.DRIVER: "GPUs",
    Stage.SCALE_IN: "Scale-in",
}
