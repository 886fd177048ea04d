"""Parses a scheduler's message."""

import copy
import functools
import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

from gpustall.analysis.scheduling.clauses import EXCEEDS_POOL, Clause, FilterStage, parse_clause
from gpustall.core.patterns import compile_lazily

MAX_LENGTH = 32768
MAX_CLAUSE_LENGTH = 1024


class MessageType(Enum):
    # The message is about this pod.
    POD_SPECIFIC = auto()
    # It fits, or was refused along with its gang.
    FITS = auto()
    # It fits once other pods have left.
    PIPELINED = auto()
    # No node was tried for it.
    UNTRIED = auto()


@dataclass(frozen=True)
class GangCounts:
    minimum: int
    members: int
    scheduled: int


@dataclass(frozen=True)
class SchedulerMessage:
    type: MessageType = MessageType.POD_SPECIFIC
    # The N of "0/N nodes".
    node_count: int | None = None
    clauses: tuple[Clause, ...] = ()
    is_preempting: bool = False
    # Evicting every pod would not help on any node.
    is_preemption_unhelpful: bool = False
    gang: GangCounts | None = None
    # The sibling that Volcano reports as the origin, and its message for that pod.
    origin_pod: str = ""
    origin: SchedulerMessage | None = None

    def list_clauses(self, *stages: FilterStage) -> list[Clause]:
        return [clause for clause in self.clauses if clause.stage in stages]

    def count_nodes(self, *stages: FilterStage) -> int:
        return sum(clause.count for clause in self.list_clauses(*stages))

    @property
    def refused_node_count(self) -> int:
        """A lower bound on the nodes in the clauses, assuming that each has one reason, or several shortages."""
        shortages = max((clause.count for clause in self.list_clauses(FilterStage.RESOURCES)), default=0)
        return shortages + sum(
            c.count for c in self.clauses if c.stage not in (FilterStage.RESOURCES, FilterStage.REDUNDANT)
        )

    @property
    def unexplained_node_count(self) -> int:
        """A lower bound on the nodes that were refused without a reason."""
        counts = [clause.count for clause in self.clauses]
        return max((self.node_count or 0) - sum(counts), 0) if counts and all(counts) else 0

    @property
    def has_overlapping_clauses(self) -> bool:
        """Whether nodes report every filter that they fail, as in 1.24, and not just the first."""
        return self.node_count is not None and self.refused_node_count > self.node_count


_GANG = compile_lazily(
    r"(?:\d{1,9}/\d{1,9} tasks in gang unschedulable: )?(?:pod group|job) is (?:not )?ready((?:,\s+\d{1,9} \w+)*)"
)
# Volcano 1.16 writes `HyperNode: ...; Node: <pod>: ...`, with either part optional. Earlier releases name an origin.
_ORIGIN = compile_lazily(r"\. (?:Origin reason is(?: ([\w.-]{1,253}))?: |(?=(?:Hyper)?Node: ))(.*)", re.DOTALL)
_ORIGIN_POD = compile_lazily(r"([a-z0-9][a-z0-9.-]{0,252}): ")
_NO_HYPERNODE = compile_lazily(r"\b0/\d{1,9} hyperNodes available")
_FITS = compile_lazily(r"Pod \S{1,320} can possibly be assigned to [^\s,]{1,253}(, once resource is released)?")
_REFUSED_WITH_GANG = compile_lazily(
    r"optimistic rejection in PostFilter|rejection in Unreserve|podGroup \S{1,320} failed recently"
    r"|pod with pgName: \S{1,320} last failed|after waiting \S{1,20} at plugin (Cos|GangS)cheduling"
)
# Kubernetes' own gangs, after 1.35. A member that fits nowhere has an ordinary message instead, or as well.
_NATIVE_GANG = compile_lazily(r"pod group is unschedulable|minCount \(\d{1,9}\) cannot be satisfied")
_MIN_COUNT = compile_lazily(r"minCount \((\d{1,9})\)")
_HEAD = compile_lazily(
    r"\b0/(\d{1,9}) nodes (?:are )?(?:un)?available:?|^all nodes are unavailable:?"
    r"|[Nn]o nodes with enough resources were found:"
)
# kube-scheduler up to 1.8, which puts each count last and gives no total.
_OLD_HEAD = compile_lazily(r"No nodes are available that match all of the (?:following )?predicates::? ")
_OLD_CLAUSE = compile_lazily(r"(?:^|, )([^,]{1,400}) \((\d{1,9})\)")
# KAI with detailed fit errors.
_NODE_LINE = compile_lazily(r"^<[\w.-]{1,253}>: (.{1,1024})", re.MULTILINE)
# What the plugins that run after the filters add.
_TAIL = compile_lazily(
    r"\.,? (?=preemption: |no new claims to deallocate|still not schedulable|not found$"
    r"|PodGroup \S{1,320} gets rejected|can not find pod group|deallocation (and deletion )?of ResourceClaim)"
)
_CLAUSE_SEPARATOR = compile_lazily(r"[,.] (?=\d{1,9} )")
_COUNTED_CLAUSE = compile_lazily(r"(\d{1,9}) (.*)", re.DOTALL)
_PREEMPTING = compile_lazily(r"terminating pod on the nominated node|found a potential placement for pod on node")
_BOILERPLATE = compile_lazily(
    r"[.,]{1,2} (?:(?:pod group )?preemption: |no new claims to deallocate|still not schedulable)"
)
_UNHELPFUL = compile_lazily(r"0/(\d{1,9}) nodes are available: \1 Preemption is not helpful")
_SCHEDULED_STATES = ("Running", "Bound", "Binding", "Allocated", "Succeeded")


@functools.lru_cache(maxsize=2048)
def parse_message(text: str) -> SchedulerMessage:
    text = text[:MAX_LENGTH].strip()
    if gang := _GANG.match(text):
        counts = {state: int(count) for count, state in re.findall(r"(\d+) (\w+)", gang[1])}
        minimum = counts.pop("minAvailable", 0)
        scheduled = sum(counts.get(state, 0) for state in _SCHEDULED_STATES)
        message = SchedulerMessage(MessageType.UNTRIED, gang=GangCounts(minimum, sum(counts.values()), scheduled))
        if origin := _ORIGIN.search(text):
            origin_pod, origin_text = origin[1] or "", _select_dimension(origin[2])
            if origin_text != origin[2] and (pod_prefix := _ORIGIN_POD.match(origin_text)):
                origin_pod, origin_text = pod_prefix[1], origin_text[pod_prefix.end() :]
            if origin_text:
                return copy.replace(message, origin_pod=origin_pod, origin=_parse_refusal(origin_text))
        return message
    if fits := _FITS.match(text):
        return SchedulerMessage(MessageType.PIPELINED if fits[1] else MessageType.FITS)
    if _REFUSED_WITH_GANG.search(text):
        return SchedulerMessage(MessageType.FITS)
    if _NATIVE_GANG.search(text) and not _HEAD.search(text.partition("preemption: ")[0]):
        minimum = int(match[1]) if (match := _MIN_COUNT.search(text)) else 0
        return SchedulerMessage(MessageType.FITS, gang=GangCounts(minimum, minimum, 0) if minimum else None)
    return _parse_refusal(_select_dimension(text))


def _select_dimension(text: str) -> str:
    """Returns the part of Volcano's `HyperNode: ...; Node: ...` that explains a refusal. Other text is unchanged.

    Nodes are tried only within an available HyperNode, so their part takes precedence.
    """
    if not text.startswith("HyperNode: "):
        return text.removeprefix("Node: ")
    return text.partition("; Node: ")[2] or (text if _NO_HYPERNODE.search(text) else "")


@functools.lru_cache(maxsize=2048)
def format_quotation(text: str) -> str:
    """Returns the message `text` on one line, without the part which states that preemption would not help."""
    text = " ".join(text[:MAX_LENGTH].split())
    boilerplate = _BOILERPLATE.search(text)
    return text if boilerplate is None or _PREEMPTING.search(text) else f"{text[: boilerplate.start()]}."


def _parse_refusal(text: str) -> SchedulerMessage:
    head = _HEAD.search(text)
    if head is None:
        return _parse_other_form(text) if text else SchedulerMessage(MessageType.UNTRIED)
    # A message that was pasted may be wrapped anywhere.
    body = " ".join(text[head.end() :].split())
    end = _TAIL.search(body)
    body, tail = (body[: end.start()], body[end.end() :]) if end else (body, "")
    parts = [part.strip(" ,.") for part in _CLAUSE_SEPARATOR.split(body)]
    clauses = tuple(_parse_counted_clause(part[:MAX_CLAUSE_LENGTH]) for part in parts if part)
    return SchedulerMessage(
        type=MessageType.POD_SPECIFIC if clauses else MessageType.UNTRIED,
        node_count=int(head[1]) if head[1] and clauses else None,
        clauses=clauses,
        is_preempting=bool(_PREEMPTING.search(tail)),
        is_preemption_unhelpful=bool(_UNHELPFUL.search(tail)),
    )


def _parse_other_form(text: str) -> SchedulerMessage:
    if by_node := Counter(_NODE_LINE.findall(text)):
        return SchedulerMessage(
            clauses=tuple(parse_clause(count, reason.rstrip(". ")) for reason, count in by_node.items())
        )
    text = text[:MAX_CLAUSE_LENGTH]
    if head := _OLD_HEAD.match(text):
        clauses = tuple(parse_clause(int(count), reason) for reason, count in _OLD_CLAUSE.findall(text[head.end() :]))
        # Nodes report every predicate that they fail, so the commonest may hold for all and hide the others.
        most_common = max(clauses, key=lambda clause: (clause.count, -clause.stage), default=None)
        if most_common and (len(clauses) == 1 or most_common.stage >= FilterStage.PORTS):
            return SchedulerMessage(clauses=clauses)
        return SchedulerMessage(clauses=(Clause(0, text, FilterStage.UNRECOGNISED),))
    # An autoscaler's reasons are about the nodes that it could add.
    if text.startswith("pod didn't trigger scale-up"):
        return SchedulerMessage(clauses=(Clause(0, text, FilterStage.UNRECOGNISED),))
    return SchedulerMessage(clauses=(parse_clause(0, text),), is_preemption_unhelpful=bool(EXCEEDS_POOL.search(text)))


@functools.lru_cache(maxsize=2048)
def _parse_counted_clause(part: str) -> Clause:
    match = _COUNTED_CLAUSE.match(part)
    return parse_clause(int(match[1]), match[2]) if match else parse_clause(0, part)
