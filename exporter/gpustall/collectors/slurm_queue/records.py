"""Jobs, nodes and partitions in Slurm's JSON. Only the fields named here are ever decoded, kept or saved."""

import re
from typing import Annotated

import msgspec

from gpustall.domain.slurm_cluster import FAILED_JOB_STATES

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

# A description can contain paths and user names, so only the phrases that determine a cause are retained.
_DIAGNOSTIC_PHRASES = re.compile(r"launch failed requeued held|fail|Reserved for maintenance|DOWN, DRAINED")


class _Record(msgspec.Struct, gc=False, omit_defaults=True):
    pass


class Number(msgspec.Struct, frozen=True, gc=False):
    set: bool = False
    infinite: bool = False
    number: Count = 0

    @property
    def value(self) -> int:
        """The number, or 0 if it is unset or unlimited."""
        return self.number if self.set and not self.infinite else 0


_UNSET = Number()


class _Signal(_Record):
    id: Number = _UNSET


class ExitCode(_Record):
    return_code: Number = _UNSET
    signal: _Signal | None = None


class SlurmJob(_Record):
    job_id: Count
    job_state: tuple[str, ...]
    state_reason: str = ""
    state_description: str = ""
    # A comma-separated list.
    partition: str = ""
    qos: str = ""
    association_id: Count = 0
    resv_name: str = ""
    dependency: str = ""
    required_nodes: str = ""
    excluded_nodes: str = ""
    features: str = ""
    licenses: str = ""
    restart_cnt: Count = 0
    shared: tuple[str, ...] = ()
    submit_time: Number = _UNSET
    eligible_time: Number = _UNSET
    # In minutes.
    time_limit: Number = _UNSET
    array_job_id: Number = _UNSET
    array_task_id: Number = _UNSET
    array_task_string: str = ""
    array_max_tasks: Number = _UNSET
    het_job_id: Number = _UNSET
    het_job_offset: Number = _UNSET
    node_count: Number = _UNSET
    max_nodes: Number = _UNSET
    cpus: Number = _UNSET
    minimum_cpus_per_node: Number = _UNSET
    memory_per_cpu: Number = _UNSET
    memory_per_node: Number = _UNSET
    tasks: Number = _UNSET
    tasks_per_tres: Number = _UNSET
    sockets_per_node: Number = _UNSET
    tres_req_str: str = ""
    tres_alloc_str: str = ""
    tres_per_job: str = ""
    tres_per_node: str = ""
    tres_per_socket: str = ""
    tres_per_task: str = ""
    # Kept only for a job that has failed.
    exit_code: ExitCode | None = None
    failed_node: str = ""
    # Kept only for a job that has failed or holds resources.
    nodes: str = ""
    # For a pending job, the scheduler's estimate.
    start_time: Number = _UNSET
    # For a running job, when it reaches its time limit. Not kept for a pending job.
    end_time: Number = _UNSET
    # Kept only for a pending job that has an estimate.
    last_sched_evaluation: Number = _UNSET

    def __post_init__(self) -> None:
        if FAILED_JOB_STATES.isdisjoint(self.job_state):
            self.exit_code, self.failed_node = None, ""
            if not self.holds_resources:
                self.nodes = ""
                if self.is_pending:
                    self.end_time = _UNSET
                if not (self.is_pending and self.start_time.value):
                    self.start_time = _UNSET
        if not (self.is_pending and self.start_time.value):
            self.last_sched_evaluation = _UNSET
        if self.state_description:
            match = _DIAGNOSTIC_PHRASES.search(self.state_description)
            self.state_description = match[0] if match else ""

    @property
    def is_pending(self) -> bool:
        return "PENDING" in self.job_state

    @property
    def holds_resources(self) -> bool:
        return "RUNNING" in self.job_state or "SUSPENDED" in self.job_state

    @property
    def display_id(self) -> str:
        """The id as squeue prints it, such as `1234_7` or `1234+1`. An array's waiting tasks have the array's id."""
        if self.array_job_id.value and self.array_task_id.set:
            return f"{self.array_job_id.value}_{self.array_task_id.number}"
        return f"{self.het_job_id.value}+{self.het_job_offset.number}" if self.het_job_id.value else str(self.job_id)

    @property
    def partitions(self) -> list[str]:
        return self.partition.split(",")


class JobRow(_Record):
    """A row of `jobs/state/`, which has one for each array task."""

    job_id: str
    state: tuple[str, ...]


class DrainedTres(_Record):
    """Devices, CPUs or memory that Slurm 26.11 has drained on a node that stays in service."""

    # `gres/gpu`, `gres/gpu:h100`, `cpu` or `mem`.
    tres_name: str
    reason: str = ""
    # A range list like `0,2-3`. Resources without indexes have a count instead.
    index: str = ""
    count: Number = _UNSET


class SlurmNode(_Record):
    name: str
    state: frozenset[str]
    reason: str = ""
    reason_changed_at: Number = _UNSET
    partitions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    gres: str = ""
    gres_used: str = ""
    cpus: Count = 0
    real_memory: Count = 0
    drained_tres: tuple[DrainedTres, ...] | None = None


class _Size(_Record):
    total: Count = 0


class _Maximums(_Record):
    nodes: Number = _UNSET
    time: Number = _UNSET


class _Minimums(_Record):
    nodes: Count = 0


class _State(_Record):
    state: frozenset[str] = frozenset()


class _PartitionQos(msgspec.Struct, frozen=True, gc=False):
    assigned: str = ""


class Partition(_Record):
    name: str
    partition: _State
    # Down nodes are included.
    nodes: _Size
    maximums: _Maximums = msgspec.field(default_factory=_Maximums)
    minimums: _Minimums = msgspec.field(default_factory=_Minimums)
    qos: _PartitionQos = _PartitionQos()

    @property
    def starts_jobs(self) -> bool:
        return not self.partition.state & {"DOWN", "INACTIVE"}


class _Names(_Record):
    nodes: tuple[str, ...] = ()


class _Range(_Record):
    maximum: Count = 0


class _Total(_Record):
    total: str = ""
    used: str = ""


class _Reason(_Record):
    description: str = ""
    time: Count = 0


class NodeGroup(_Record):
    """A row of `sinfo --json`: a group of equivalent nodes in one partition."""

    partition: Partition
    node: _State
    nodes: _Names
    reason: _Reason = msgspec.field(default_factory=_Reason)
    gres: _Total = msgspec.field(default_factory=_Total)
    features: _Total = msgspec.field(default_factory=_Total)
    cpus: _Range = msgspec.field(default_factory=_Range)
    memory: _Range = msgspec.field(default_factory=_Range)

    def build_node(self, name: str, partitions: tuple[str, ...]) -> SlurmNode:
        return SlurmNode(
            name=name,
            state=self.node.state,
            reason=self.reason.description,
            reason_changed_at=Number(set=True, number=self.reason.time),
            partitions=partitions,
            features=tuple(filter(None, self.features.total.split(","))),
            gres=self.gres.total,
            gres_used=self.gres.used,
            cpus=self.cpus.maximum,
            real_memory=self.memory.maximum,
        )
