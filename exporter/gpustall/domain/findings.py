"""Causes and findings. A finding is a cause detected on specific objects, with its evidence and its remedy."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from gpustall.core.clock import format_rfc3339
from gpustall.core.text import escape_unprintable
from gpustall.domain.objects import Kind, Record
from gpustall.domain.pods import Pod

MAX_OBJECTS = 20
MAX_EVIDENCE_LENGTH = 2000
# Labels by which alerts locate a finding, beyond its namespace, workload and node.
LOCATION_LABELS = ("slurm_cluster", "partition", "cluster_queue", "nodeset", "kind", "name")
NO_LOCATION = ("",) * len(LOCATION_LABELS)
# Shared, because the garbage collector tracks even an empty dictionary.
NO_GPUS: Mapping[str, float] = frozendict()


class Severity(StrEnum):
    """Ordered from the most to the least severe."""

    CRITICAL = "critical"
    WARNING = "warning"
    INFO = "info"

    def get_rank(self) -> int:
        return _SEVERITY_RANKS[self]


_SEVERITY_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class Outlook(StrEnum):
    """Whether waiting can help."""

    # It cannot: someone has to change the workload or the cluster.
    STUCK = "stuck"
    # It can: the work starts when other work finishes or its turn comes.
    QUEUED = "queued"
    UNKNOWN = "unknown"
    # Someone chose to hold the work.
    DELIBERATE = "deliberate"


@dataclass(frozen=True)
class Cause:
    """The declaration of a cause. `remedy` is generic; a finding has the exact steps."""

    collector: str
    name: str
    meaning: str
    remedy: str


class Causes(list[Cause]):
    """A collector's causes, in the order in which they are declared."""

    def __init__(self, collector: str) -> None:
        super().__init__()
        self._collector = collector
        self._by_name: dict[str, Cause] = {}

    def add(self, name: str, meaning: str, remedy: str) -> Cause:
        if name in self._by_name:
            raise ValueError(f"collector {self._collector} declares the cause {name} twice")
        cause = self._by_name[name] = Cause(self._collector, name, meaning, remedy)
        self.append(cause)
        return cause

    def get_cause(self, name: str) -> Cause:
        return self._by_name[name]


@dataclass(frozen=True, slots=True)
class Step:
    """One step of a remedy. Build the command with `core.text.command`, and keep messages out of the text."""

    text: str
    command: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class FindingFields:
    """The fields that a Problem shares with the Finding that is built from it."""

    cause: Cause
    severity: Severity
    summary: str
    # The start time. If a Problem has none, the engine uses the time at which the problem first appeared.
    since: float | None = None
    # The default is STUCK, or UNKNOWN for Severity.INFO.
    outlook: Outlook | None = None
    namespace: str = ""
    workload: str = ""
    workload_type: str = ""
    node: str = ""
    resource: str = ""
    # Distinguishes findings that have the same cause and the same five fields above.
    subject: str = ""
    # If True, the id depends only on the cause and the node, and is stable while the affected workloads change.
    node_scoped: bool = False
    # Replaces the five fields and `subject` in the id, where one of them comes from a source that may be unreadable.
    id_scope: tuple[str, str, str, str, str, str] | None = None
    count: int = 1
    # As `Kind/namespace/name`, the main one first. Views show the first MAX_OBJECTS; links and `why` use all.
    objects: Sequence[str] = ()
    evidence: Sequence[str] = ()
    # Evidence lines that quote text that a workload wrote: log lines, termination messages and probe output. It is
    # private to its namespace, so the finding builder keeps it only in a single run, which uses the user's credentials.
    workload_text: Sequence[str] = ()
    # Without steps, the remedy is the cause's general one.
    steps: Sequence[Step] = ()
    # Set by the engine during the grace period, and by a collector whose evidence is indirect.
    suspected: bool = False
    # True if the work has failed and nothing will retry it. The history then records the end as `failed`.
    is_terminal: bool = False
    # Every affected (namespace, workload) and node that the single-valued fields above cannot express.
    # Filters and links use them.
    related_workloads: frozenset[tuple[str, str]] = frozenset()
    related_nodes: frozenset[str] = frozenset()
    # For links: the objects that it depends on, and those that it explains beyond its own objects and node.
    blames: frozenset[str] = frozenset()
    explains: frozenset[str] = frozenset()
    # GPUs lost: pods that hold GPUs without running, and physical GPUs out of service, by node.
    idle_pods: Sequence[Pod] = ()
    unavailable_gpus: Mapping[str, float] = NO_GPUS
    # GPUs lost to running work that does not use them, in physical GPUs, by the reference of their holder: a Pod, a
    # SlurmNode for those of Slurm jobs, or a Node for those that no pod holds. A SlurmNode that is the first of
    # `objects` stands for GPUs that no job holds. One holder's counts add up, to at most the GPUs that it holds.
    inactive_gpus: Mapping[str, float] = NO_GPUS
    # GPUs waiting: pods that have no node, and GPUs requested by work that has no pods yet, by object.
    waiting_pods: Sequence[Pod] = ()
    requested_gpus: Mapping[str, float] = NO_GPUS
    # An identifier that is stable across runs for the same fault.
    id: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        digest = hashlib.blake2b(ascii(self.get_id_scope()).encode(), digest_size=6).hexdigest()
        object.__setattr__(self, "id", f"{self.cause.collector}-{self.cause.name}-{digest}")

    def get_id_scope(self) -> tuple[str, str, str, str, str, str]:
        if self.id_scope:
            return self.id_scope
        if self.node_scoped:
            return "", "", "", self.node, "", ""
        return self.namespace, self.workload, self.workload_type, self.node, self.resource, self.subject

    @property
    def nodes(self) -> frozenset[str]:
        return self.related_nodes | {self.node} if self.node else self.related_nodes

    @property
    def workloads(self) -> frozenset[tuple[str, str]]:
        workloads = {(self.namespace, self.workload), *self.related_workloads}
        return frozenset(workload for workload in workloads if workload[1])

    @property
    def effective_outlook(self) -> Outlook:
        return self.outlook or (Outlook.UNKNOWN if self.severity is Severity.INFO else Outlook.STUCK)


@dataclass(frozen=True, kw_only=True, slots=True)
class Finding(FindingFields):
    # False during the grace period. Only a confirmed finding has series, log lines and a history entry.
    is_confirmed: bool = True
    # The values of LOCATION_LABELS.
    location: tuple[str, ...] = NO_LOCATION
    caused_by: str | None = None
    # From GPU accounting. A lost GPU is attributed to the root cause only; waiting GPUs include those of its effects.
    gpus: float = 0
    waiting_gpus: float = 0

    def as_json(self) -> dict[str, Any]:
        """Returns the published form, which every view shows. All its text is printable."""
        steps = [
            {"text": escape_unprintable(step.text), "command": escape_unprintable(step.command)}
            for step in self.steps or [Step(self.cause.remedy)]
        ]
        evidence = (*self.evidence, *self.workload_text)
        return {
            "id": self.id,
            "collector": self.cause.collector,
            "cause": self.cause.name,
            "severity": self.severity.value,
            "since": None if self.since is None else format_rfc3339(self.since),
            "namespace": escape_unprintable(self.namespace),
            "workload": escape_unprintable(self.workload),
            "workload_type": escape_unprintable(self.workload_type),
            "node": escape_unprintable(self.node),
            "resource": escape_unprintable(self.resource),
            "count": self.count,
            "objects": [escape_unprintable(reference) for reference in self.objects[:MAX_OBJECTS]],
            "summary": escape_unprintable(self.summary, MAX_EVIDENCE_LENGTH),
            "evidence": [escape_unprintable(line, MAX_EVIDENCE_LENGTH) for line in evidence],
            "remedy": "\n".join(f"# {step['text']}\n{step['command']}".rstrip() for step in steps),
            "steps": steps,
            "caused_by": self.caused_by,
            "suspected": self.suspected,
            "outlook": self.effective_outlook.value,
            "gpus": self.gpus,
            "waiting_gpus": self.waiting_gpus,
        }


def list_references(kind: Kind[Any], records: Iterable[Record]) -> list[str]:
    """Returns the sorted references of all `records`. A Problem lists them all, for lookups and links."""
    return sorted(map(kind.reference, records))


def list_ancestors(finding: Finding, by_id: Mapping[str, Finding]) -> list[Finding]:
    """Returns the causes of `finding` that are in `by_id`, from the nearest to the root."""
    ancestors: list[Finding] = []
    while (cause := by_id.get(finding.caused_by or "")) and len(ancestors) < len(by_id):
        ancestors.append(finding := cause)
    return ancestors


def find_confirmed_id(findings: Iterable[Finding]) -> str | None:
    """Returns the id of the first confirmed one among `findings`, or None."""
    return next((finding.id for finding in findings if finding.is_confirmed), None)
