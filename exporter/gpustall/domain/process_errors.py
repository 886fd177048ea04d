"""The error that ended a process, as parsed from its log or its termination message."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto

# Linux's numbers, whatever system gpustall runs on.
SIGNAL_NAMES: Mapping[int, str] = frozendict(
    enumerate(
        (f"SIG{name}" for name in "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM".split()),  # noqa: SIM905
        start=1,
    )
)

# Starts the text that `doctor --save` writes in place of a termination message.
SAVED_PREFIX = "gpustall-error/1 "


class ErrorCause(StrEnum):
    """Each value is also the name of a cause of the collector `failure`."""

    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
    CUDA_KERNEL_ERROR = "cuda_kernel_error"
    GPU_ARCHITECTURE_MISMATCH = "gpu_architecture_mismatch"
    GPU_DRIVER_MISMATCH = "gpu_driver_mismatch"
    GPU_NOT_VISIBLE = "gpu_not_visible"
    GPU_HARDWARE_ERROR = "gpu_hardware_error"
    SHARED_MEMORY_TOO_SMALL = "shared_memory_too_small"
    DISK_FULL = "disk_full"
    NCCL_CONFIG_ERROR = "nccl_config_error"
    NCCL_NETWORK_ERROR = "nccl_network_error"
    COLLECTIVE_TIMEOUT = "collective_timeout"
    RENDEZVOUS_FAILED = "rendezvous_failed"
    DOWNLOAD_FAILED = "download_failed"
    NAN_LOSS = "nan_loss"
    APPLICATION_ERROR = "application_error"
    # A launcher or slurmstepd can report these in the log of a process that wrote no error itself.
    OUT_OF_MEMORY = "out_of_memory"
    KILLED_BY_SIGNAL = "killed_by_signal"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    PREEMPTED = "preempted"
    NODE_LOST = "node_lost"
    NONZERO_EXIT = "nonzero_exit"


class FirstFailureBasis(Enum):
    """Why a rank is taken to have failed first."""

    # It has an error that no other rank can have caused, and it has the earliest if several do.
    OWN_ERROR = auto()
    # Several ranks have errors of their own, and the logs do not order them.
    UNORDERED = auto()
    # The others timed out in a collective that it had not entered.
    STALLED = auto()
    # It is the only rank without an error that another rank can have caused.
    SILENT = auto()
    # Every error can be the effect of a failure that the logs do not show. The key is only the first to report.
    UNKNOWN = auto()


@dataclass(frozen=True, kw_only=True, slots=True)
class ProcessError:
    """Every field except `excerpt` and `host` is safe to serve and to save."""

    cause: ErrorCause
    # Sizes, counts, versions and identifiers, each matched by a strict pattern. They are never free text.
    # `detail` names the wording that was recognized, and `exception` is the type of an unrecognized exception.
    values: Mapping[str, str] = frozendict()
    rank: int | None = None
    # When the error was logged, if the text has timestamps.
    time: float | None = None
    # True if the error can be the effect of another rank's failure, such as a closed connection or a timeout.
    is_secondary: bool = False
    # The lines that state the error. A workload wrote them, so they belong only in `Problem.workload_text`.
    excerpt: tuple[str, ...] = field(default=(), compare=False)
    # The host that the log gives for the rank. It is as private as `excerpt`.
    host: str = field(default="", compare=False)

    def drop_workload_text(self) -> ProcessError:
        return replace(self, excerpt=(), host="")
