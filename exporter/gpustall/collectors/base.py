"""The collector base class, and the types that a collector uses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.exposition import Block
from gpustall.core.metrics import LabeledCounter, Metric, MetricsSettings, Samples
from gpustall.core.options import Settings
from gpustall.core.sources import Source
from gpustall.core.supervisor import Reader
from gpustall.domain.findings import Cause, Finding
from gpustall.domain.links import Link
from gpustall.domain.objects import Kind
from gpustall.domain.pods import Pod
from gpustall.domain.problems import FindingBuilder, Problem
from gpustall.domain.slurm_gpus import SlurmGpus
from gpustall.domain.snapshot import Dependency, Snapshot
from gpustall.domain.source_recovery import FalseZeroFilter, SourceRecovery, TimerCheckpoint, select_expired_sources
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Timer
lazy from gpustall.kube.client import KubeClient


class Report(Samples):
    """One collector's series and findings from one diagnosis."""

    def __init__(self) -> None:
        super().__init__()
        self.findings: list[Finding] = []
        # Families for /metrics that the collector has rendered, and capped, itself.
        self.blocks: list[Block] = []
        # Series left out of those blocks, by family name.
        self.overflow: dict[str, int] = {}
        # Bodies for the collector's `endpoints`. One that is missing answers 503.
        self.endpoints: dict[str, Block] = {}
        # The number of items whose diagnosis is out of date.
        self.backlog = 0
        # True for the empty placeholder report of a collector that cannot diagnose.
        self.is_withheld = False
        # The `idle_pods` of the findings that ended when a source expired.
        self.unknown_pods: list[Pod] = []
        # For the GPU accounting, from the collector that reads Slurm's nodes.
        self.slurm_gpus: SlurmGpus | None = None
        # Returns True for a node on which the collector has no data, so that its findings there are not resolved.
        self.is_node_unchecked: Callable[[str], bool] | None = None


class Permission(NamedTuple):
    """An RBAC rule that a collector needs beyond listing and watching its kinds."""

    group: str
    resource: str
    verbs: tuple[str, ...] = ("get",)
    namespaced: bool = True


class SlotReader:
    """Reads something other than Kubernetes objects into slots of the snapshot, and saves and loads it."""

    sources: Sequence[Source] = ()

    def create_readers(self, kube: KubeClient | None) -> Sequence[Reader]:
        """Returns the readers that do the I/O. In a `doctor` run they start after the kinds have been read."""
        return ()

    def create_history_readers(self, at: float) -> Sequence[Reader]:
        """Returns readers of what Prometheus had at the Unix time `at`, to add to files that were saved then."""
        return ()

    def create_follow_up_readers(self, kube: KubeClient, findings: Sequence[Finding]) -> Sequence[Reader]:
        """Returns readers for what `findings` make worth reading. A single run reads them, and diagnoses again."""
        return ()

    def observe_findings(self, findings: Sequence[Finding]) -> None:
        """Called after each diagnosis in `serve`, so that a reader can follow up on `findings`. It must do no I/O."""

    def can_load(self, head: bytes) -> bool:
        """Returns whether `load` accepts the file that starts with `head`. The file is not Kubernetes objects."""
        return False

    def load(self, chunks: Iterable[bytes]) -> None:
        """Loads a file that `can_load` accepted. Raises ValueError if the content is invalid.

        `chunks` holds UTF-8 bytes, split at arbitrary offsets.
        """
        raise NotImplementedError

    def finish_loading(self) -> None:
        """Called once all files are loaded and the clock is set, before the diagnosis."""

    def find_latest_timestamp(self) -> float | None:
        """Returns the latest timestamp in the loaded files, or None if they have none."""
        return None

    def dump(self) -> Mapping[str, bytes]:
        """Returns the data that was read, by file name, without secrets and in formats that `load` accepts."""
        return {}


class ProblemCollector(ABC):
    """Declares what it reports and reads, and yields problems. The engine times them and builds the findings."""

    name: ClassVar[str]
    summary: ClassVar[str]
    stage: ClassVar[Stage]
    metrics: ClassVar[Sequence[Metric]]
    causes: ClassVar[Sequence[Cause]]
    # Set in `diagnose` to what its sources, although up, leave out. A single run lists it under "Not checked".
    coverage_gap = ""
    # Kinds are read for it, once however many collectors name them.
    kinds: ClassVar[Sequence[Kind[Any]]] = ()
    # The kinds whose outage stops the collector's timer, and without all of whose objects it writes no zero.
    # None means all of `kinds`.
    timed_by: ClassVar[Sequence[Kind[Any]] | None] = None
    permissions: ClassVar[Sequence[Permission]] = ()
    links: ClassVar[Sequence[Link]] = ()
    # The configuration that `is_configured` requires, as the end of the sentence "It needs ...".
    needs: ClassVar[str] = "Kubernetes credentials, such as --kubeconfig"
    # The source name that `doctor` shows if the collector did not run. The default is `name`.
    source_name: ClassVar[str] = ""
    # Frozen dataclasses of `option` fields. They become flags, variables and configuration keys.
    settings_groups: ClassVar[Sequence[type]] = ()
    # Served as /metrics/<endpoint>.
    endpoints: ClassVar[Sequence[str]] = ()

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        """Does no I/O. Raises SettingsError if `settings` has conflicting values."""
        self.snapshot = snapshot
        self.settings = settings
        self.timer = Timer(snapshot.clock, is_continuous=snapshot.is_continuous)
        self.slot_reader = SlotReader()
        self._builder = FindingBuilder(self.timer)
        self._recovery = SourceRecovery(snapshot.clock)
        self._checkpoint = TimerCheckpoint(self.timer, snapshot.clock)
        self._zero_filter = FalseZeroFilter()
        # Every store and slot that a diagnosis has read, declared or not.
        self._read_dependencies: set[Dependency] = set()
        self._caches: list[Cache[Any, Any]] = []
        # Assigns the store listeners that the subclass subscribes next to this collector.
        snapshot.listener_guard.owner = self.name

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return has_kubernetes

    @classmethod
    def drop_kinds(cls) -> type[ProblemCollector]:
        """Returns the collector for a site without Kubernetes, so that its kinds are not listed as missing sources."""
        return type(cls.__name__, (cls,), {"kinds": (), "timed_by": ()}) if cls.kinds else cls

    @abstractmethod
    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        """Yields each problem, and None wherever it can pause. Other series go into `report`.

        It does no I/O, and changes no source and no reader.
        """

    def build_report(self, now: float) -> Task[Report]:
        """Runs `diagnose` and builds the findings. Between two yields, slot readers run but no store changes."""
        report, stop_time = Report(), self.find_stop_time()
        if self._recovery.is_in_progress(self.snapshot.list_sources(self.kinds)):
            report.is_withheld = True
            return report
        now = stop_time or now
        self.timer.start_round(now, is_stopped=stop_time is not None, is_time_inferred=self.snapshot.is_time_inferred)
        expired_sources = select_expired_sources(self.list_used_sources())
        self._checkpoint.start_round(expired_sources)
        task = self._builder.build(self.diagnose(report, now), report, self._list_stale_prefixes(), expired_sources)
        report.findings = yield from self.snapshot.record_dependencies(task, self._read_dependencies)
        self._checkpoint.end_round()
        report.unknown_pods = self._builder.substitutes.list_idle_pods()
        # An undeclared source adds only detail, so its outage removes no series, such as an autoscaler's input.
        self._zero_filter.remove_false_zeros(report, expired_sources.intersection(self.list_sources()))
        if any(source.incomplete_detail for source in self.snapshot.list_sources(self._get_timing_kinds())):
            report.remove_series(list(report.iter_gauges(is_zero=True)))
        for cache in self._caches:
            cache.end_round()
            report.backlog += cache.backlog
        return report

    def cache(self) -> Cache[Any, Any]:
        """Returns a new cache. The engine ends its rounds and exports its backlog."""
        self._caches.append(Cache(self.snapshot.clock))
        return self._caches[-1]

    def create_counter(self, metric: Metric, retention_seconds: float | None = None) -> LabeledCounter:
        return LabeledCounter(
            metric, self.settings.get_group(MetricsSettings).max_series, self.snapshot.clock, retention_seconds
        )

    def list_sources(self) -> list[Source]:
        return [*self.slot_reader.sources, *self.snapshot.list_sources(self.kinds)]

    def list_used_sources(self) -> set[Source]:
        """Returns the declared sources, and those of other collectors that `diagnose` has read from the snapshot."""
        return {*self.list_sources(), *self.snapshot.list_dependency_sources(self._read_dependencies)}

    def find_stop_time(self) -> float | None:
        """Returns the time at which a kind in `timed_by` went down, or None if none is down.

        The engine passes that time as `now` until the outage ends.
        """
        return self.snapshot.get_outage_start(self._get_timing_kinds())

    def _get_timing_kinds(self) -> Sequence[Kind[Any]]:
        return self.kinds if self.timed_by is None else self.timed_by

    def _list_stale_prefixes(self) -> list[str]:
        """Returns the reference prefixes, such as `Pod/`, of the objects whose source is stale."""
        return [
            f"{kind.kind}/{scope}/" if scope else f"{kind.kind}/"
            for kind in self.kinds
            for scope, source in self.snapshot.get_store(kind).sources.items()
            if source.is_stale
        ]
