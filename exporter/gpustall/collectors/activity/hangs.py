"""Decides whether the GPUs of one job show a hang, and which of its ranks differ from their peers."""

from collections.abc import Sequence
from typing import NamedTuple

from gpustall.analysis.gpu_activity import HeldGpu, sum_gpus
from gpustall.collectors.activity.signals import MAX_UNPROVEN_SPINNING_WATTS
from gpustall.collectors.activity.workloads import WorkType
from gpustall.domain.gpu_activity import GpuState

# A collective blocks every rank, so ranks that spin are evidence for this share of a job that has no metrics.
_MAX_UNMEASURED_SHARE = 0.1
# On an H200, a hang draws 17% of training's power and varies by 2%. Communication-bound training varies by 7%.
_MAX_POWER_SHARE = 0.6
_MAX_POWER_RANGE = 0.04


class Hang(NamedTuple):
    spinning: Sequence[HeldGpu]
    # These have no activity, and still have their memory.
    stopped: Sequence[HeldGpu]
    # These were active, and no longer have a process.
    exited: Sequence[HeldGpu]
    # The minority that is in another state than the rest. It is empty if all are in one state.
    differing: Sequence[HeldGpu]
    # False for ranks that have spun since they started.
    was_active: bool

    @property
    def ranks(self) -> list[HeldGpu]:
        return [*self.spinning, *self.stopped, *self.exited]

    @property
    def since(self) -> float:
        return max(gpu.since for gpu in self.ranks)


def find_hang(gpus: Sequence[HeldGpu], unmeasured_gpus: float, work_type: WorkType, *, is_gang: bool) -> Hang | None:
    """Returns the hang that `gpus` show, or None. They are all the measured GPUs of ranks that work together."""
    if work_type in (WorkType.INTERACTIVE, WorkType.SERVER):
        return None
    spinning = [gpu for gpu in gpus if gpu.state is GpuState.SPINNING]
    unknown_gpus = unmeasured_gpus + sum_gpus(gpu for gpu in gpus if gpu.state is GpuState.UNKNOWN)
    max_unknown_gpus = _MAX_UNMEASURED_SHARE * (sum_gpus(gpus) + unmeasured_gpus) if spinning else 0
    if unknown_gpus > max_unknown_gpus or any(gpu.state is GpuState.WORKING for gpu in gpus):
        return None
    inactive = [gpu for gpu in gpus if gpu.state is GpuState.STOPPED]
    stopped = [gpu for gpu in inactive if not gpu.is_unused]
    exited = [gpu for gpu in inactive if gpu.is_unused and gpu.was_active]
    is_distributed = len({gpu.pod.name if gpu.pod else gpu.node for gpu in (*spinning, *stopped, *exited)}) > 1
    if spinning:
        # Ranks can hang in their first collective, and a hang can be older than the series.
        has_peers = len(spinning) + len(stopped) + len(exited) > 1 and (is_gang or not is_distributed)
        may_wait = has_peers and work_type is not WorkType.TASK_POOL
        is_hung = any(
            _is_stall_proven(gpu) and (gpu.was_active or ((may_wait or gpu.was_active is None) and _has_low_power(gpu)))
            for gpu in spinning
        )
    else:
        # One stopped process of an unknown type can be a notebook.
        is_job = work_type is WorkType.BATCH or (is_distributed and work_type is not WorkType.TASK_POOL)
        is_hung = is_job and any(
            gpu.was_active and gpu.reading.memory_bytes is not None and _is_stall_proven(gpu) for gpu in stopped
        )
    if not is_hung:
        return None
    was_active = any(gpu.was_active is not False for gpu in (*spinning, *stopped, *exited))
    return Hang(spinning, stopped, exited, _select_differing(spinning, stopped, exited), was_active)


def _has_low_power(gpu: HeldGpu) -> bool:
    """A kernel that computes within its caches has the same utilisation as a wait, and draws more power."""
    return gpu.reading.max_watts is not None and gpu.reading.max_watts <= MAX_UNPROVEN_SPINNING_WATTS


def _is_stall_proven(gpu: HeldGpu) -> bool:
    """Without profiling metrics, utilisation is a sample, which slow training can leave at 0 or 100% for minutes."""
    reading = gpu.reading
    if reading.is_profiled or gpu.is_idle:
        return True
    peak_watts = reading.history and reading.history.peak_watts
    if not (gpu.was_active and peak_watts and reading.min_watts and reading.max_watts):
        return False
    is_constant = reading.max_watts <= reading.min_watts * (1 + _MAX_POWER_RANGE)
    return is_constant and reading.max_watts <= _MAX_POWER_SHARE * peak_watts


def _select_differing(
    spinning: Sequence[HeldGpu], stopped: Sequence[HeldGpu], exited: Sequence[HeldGpu]
) -> Sequence[HeldGpu]:
    """In a tie, it selects the ranks that do not spin, since a rank that spins is waiting for another."""
    groups = [group for group in (exited, stopped, spinning) if group]
    if len(groups) < 2:
        return ()
    return exited if len(groups) == 3 else min(groups, key=len)
