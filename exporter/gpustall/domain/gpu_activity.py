"""The measured activity of GPUs. `doctor --save` writes these structs, so their field names must not change."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum

from gpustall.domain.objects import FrozenStruct, ObjectKey
from gpustall.domain.snapshot import Slot


class GpuState(StrEnum):
    """What a GPU did in the hang window."""

    # No activity was seen, and its series have a gap or are newer than the window.
    UNKNOWN = "unknown"
    WORKING = "working"
    # Fully busy in every sample, with no memory or tensor activity.
    SPINNING = "spinning"
    # No activity in any sample.
    STOPPED = "stopped"

    @property
    def is_stalled(self) -> bool:
        return self in (GpuState.SPINNING, GpuState.STOPPED)


class Device(FrozenStruct, frozen=True, order=True):
    """A GPU or a MIG instance, as the exporter labels it."""

    node: str
    index: str
    uuid: str = ""
    mig_instance: str = ""


def format_gpu_reference(uuid: str) -> str:
    """Returns the name by which findings about one GPU are linked."""
    return f"GPU//{uuid}"


class Holder(FrozenStruct, frozen=True):
    """The pod and the Slurm job that the exporter names for a device. Both are empty for an unallocated one."""

    namespace: str = ""
    pod: str = ""
    job: str = ""
    # Whether the exporter labels the device as a time-sliced replica.
    is_virtual: bool = False


class GpuHistory(FrozenStruct, frozen=True):
    """What preceded a stall. Times are Unix seconds."""

    # The stall began at this time or earlier, and the series have no gap since.
    stalled_since: float
    # True if the series show the GPU in another state just before `stalled_since`.
    is_start_known: bool
    # The series have no gap since this time.
    measured_since: float
    # A run that began before this time did sustained work on the GPU. None if no such work was found.
    active_after: float | None = None
    peak_watts: float | None = None


class GpuReading(FrozenStruct, frozen=True):
    """One device under one holder."""

    device: Device
    holder: Holder
    state: GpuState
    # Whether it was STOPPED for the whole idle window too.
    is_idle: bool = False
    # Whether profiling metrics cover the hang window. Without them, activity between two samples is not seen.
    is_profiled: bool = False
    memory_bytes: float | None = None
    # Whether a process's memory was in use throughout the hang window.
    has_resident_memory: bool = False
    # The range of its power in the hang window.
    min_watts: float | None = None
    max_watts: float | None = None
    # Only for a stalled device that has a holder.
    history: GpuHistory | None = None


class XidEvent(FrozenStruct, frozen=True):
    """A change of a GPU's Xid gauge to `code`."""

    device: Device
    holder: Holder
    code: int
    time: float


class GpuMeasurement(FrozenStruct, frozen=True):
    """The result of one round of queries, which were all evaluated at `time`."""

    time: float
    hang_window: float
    idle_window: float
    readings: Sequence[GpuReading]
    xid_events: Sequence[XidEvent] = ()


class GpuActivity:
    """A measurement with its indexes. It compares by identity, so it is a cheap cache input."""

    def __init__(self, measurement: GpuMeasurement) -> None:
        self.measurement = measurement
        by_pod: defaultdict[ObjectKey, list[GpuReading]] = defaultdict(list)
        by_job: defaultdict[str, list[GpuReading]] = defaultdict(list)
        by_device: defaultdict[Device, list[GpuReading]] = defaultdict(list)
        for reading in measurement.readings:
            holder = reading.holder
            by_device[reading.device].append(reading)
            if holder.pod:
                by_pod[holder.namespace, holder.pod].append(reading)
            if holder.job:
                by_job[holder.job].append(reading)
        self.by_pod: Mapping[ObjectKey, Sequence[GpuReading]] = dict(by_pod)
        self.by_job: Mapping[str, Sequence[GpuReading]] = dict(by_job)
        self.by_device: Mapping[Device, Sequence[GpuReading]] = dict(by_device)


# The accounting has the state `idle` only while this slot is usable.
GPU_ACTIVITY: Slot[GpuActivity] = Slot("gpu activity")
