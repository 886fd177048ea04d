"""The result of one `doctor` or `why` run, on a cluster or on files."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gpustall.doctor.forbidden_commands import ForbiddenCommands, lacks_permission
from gpustall.doctor.inventory import Inventory
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.health import SourceStatus
from gpustall.engine.kubectl_target import KubectlTarget
from gpustall.engine.runner import Monitor

NOT_IN_FILES = "not in the files"

# The RBAC permissions of release 0.1.0 cover these. Scripts that have no others must keep their exit codes.
_REQUIRED_RESOURCES = frozenset(
    {
        *("pods", "nodes", "replicasets", "jobs", "horizontalpodautoscalers", "podprobemarkers.apps.kruise.io"),
        *("podgroups.scheduling.volcano.sh", "queues.scheduling.volcano.sh", "nodesets.slinky.slurm.net"),
        *("scaledobjects.keda.sh", "scaledjobs.keda.sh"),
    }
)
_COLLECTORS_WITH_REQUIRED_SOURCES = ("keda", "volcano")


@dataclass(frozen=True)
class DoctorResult:
    diagnosis: Diagnosis
    # What was read, such as "3 files".
    subject: str
    inventory: Inventory
    # Names the time that durations are measured against, if that was inferred.
    time_note: str = ""
    kubectl_target: KubectlTarget = field(default_factory=KubectlTarget)
    # For a second diagnosis, after more has been read.
    monitor: Monitor | None = None

    def with_sources(self, sources: Sequence[SourceStatus]) -> DoctorResult:
        diagnosis = copy.replace(self.diagnosis, sources=[*self.diagnosis.sources, *sources])
        return copy.replace(self, diagnosis=diagnosis)

    @property
    def forbidden_commands(self) -> ForbiddenCommands:
        snapshot = self.inventory.snapshot
        # The permissions of an exporter, or of whoever saved the files, are not the user's.
        is_own_run = not (snapshot.is_continuous or self.inventory.from_files)
        return ForbiddenCommands(self.diagnosis.sources if is_own_run else (), snapshot.namespaces)

    @property
    def has_read_nothing(self) -> bool:
        return not any(source.is_up for source in self.diagnosis.sources)

    @property
    def has_failed_source(self) -> bool:
        return any(source.is_failing for source in self.diagnosis.sources)

    def lacks_required_source(self, named_collectors: Collection[str]) -> bool:
        """Returns whether nothing was read or a required source failed. `named_collectors` require every source."""
        return self.has_read_nothing or any(
            source.is_failing and (source.collector in named_collectors or not _is_optional(source))
            for source in self.diagnosis.sources
            # A log only refines a cause, and the finding says that it was not read.
            if not (source.collector == "failure" and source.source.startswith("logs"))
        )


def _is_optional(source: SourceStatus) -> bool:
    if source.is_collector_specific:
        return lacks_permission(source) and source.collector not in _COLLECTORS_WITH_REQUIRED_SOURCES
    return lacks_permission(source) and source.source.partition("/")[0] not in _REQUIRED_RESOURCES
