"""Parses the message in which Kueue says why it could not assign flavors."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from gpustall.domain.resources import parse_quantity


class Blocker(Enum):
    """Why a flavor cannot be assigned, from least to most severe."""

    IN_USE = auto()
    # Kueue 0.7 and earlier give the same message for a cohort's quota whether it is in use or too small.
    COHORT = auto()
    # Kueue has not yet cached the flavor's topology.
    TOPOLOGY_PENDING = auto()
    UNKNOWN = auto()
    TOPOLOGY = auto()
    TOO_SMALL = auto()
    FLAVOR_MISSING = auto()
    TAINT = auto()
    AFFINITY = auto()
    FLAVOR_UNSUITED = auto()
    INVALID_TOPOLOGY_REQUEST = auto()
    NOT_COVERED = auto()


class FlavorReason(NamedTuple):
    blocker: Blocker
    text: str
    flavor: str = ""
    resource: str = ""
    # A taint, or a topology's name.
    detail: str = ""
    # For TOO_SMALL, where the message gives them. `requested` includes the previous pod sets.
    requested: int | None = None
    maximum: int | None = None


_POD_SET = re.compile(r"(?:^|; )couldn't assign flavors (?:to|for) pod ?set ([^\s:]{0,253}): ")
_PROGRESS = re.compile(
    r"(?:\. (?:Pending the (?:preemption|migration) of|Preempt(?:ed|ing)) \d+ workload\(s\)"
    r"|; preemptions blocked by PreemptionLimit ).*",
    re.S,
)
_FLAVOR = r"(?P<flavor>[\w.-]{1,253})"
_QUOTA = rf"for (?P<resource>[^\s,]{{1,320}}) in flavor {_FLAVOR}"
_AMOUNT = r"[\w.+-]{1,40}"
# These end in free text. The reasons are sorted, so few can follow.
_TRAILING_TEXT = r'.*?(?=, (?:untolerated taint [{&]|topology ")|$)'
_REASON_PATTERNS = [
    (blocker, re.compile(rf"(?:{pattern})(?=, |\.?$)", re.S))
    for blocker, pattern in (
        (Blocker.IN_USE, rf"insufficient unused quota {_QUOTA}(?:, {_AMOUNT} more needed)?"),
        (Blocker.COHORT, rf"insufficient unused quota in cohort {_QUOTA}(?:, {_AMOUNT} more needed)?"),
        (Blocker.COHORT, rf"borrowing limit {_QUOTA} exceeded"),
        (
            Blocker.TOO_SMALL,
            rf"insufficient quota {_QUOTA}, previously considered podsets requests \((?P<earlier>{_AMOUNT})\) "
            rf"\+ current podset request \((?P<asked>{_AMOUNT})\) > maximum capacity \((?P<maximum>{_AMOUNT})\)",
        ),
        (
            Blocker.TOO_SMALL,
            rf"insufficient quota {_QUOTA}, request > maximum capacity "
            rf"\((?P<asked>{_AMOUNT}) > (?P<maximum>{_AMOUNT})\)",
        ),
        (Blocker.TOO_SMALL, rf"insufficient quota {_QUOTA}(?: in ClusterQueue)?"),
        (Blocker.TAINT, rf"untolerated taint (?P<detail>.{{1,600}}?) in flavor {_FLAVOR}"),
        (Blocker.AFFINITY, rf"flavor {_FLAVOR} doesn't match (?:with )?node affinity"),
        (Blocker.FLAVOR_MISSING, rf"flavor {_FLAVOR} not found"),
        (Blocker.NOT_COVERED, r"resource (?P<resource>[^\s,]{1,320}) unavailable in ClusterQueue"),
        (
            Blocker.FLAVOR_UNSUITED,
            rf'Flavor "{_FLAVOR}" (?:(?:does not support|supports only) TopologyAwareScheduling'
            r"|does not contain (?:the requested level|a topology level required by topology spreading))",
        ),
        (Blocker.FLAVOR_UNSUITED, rf"skipping flavor {_FLAVOR} due to WorkloadAllowedResourceFlavor[^,]*"),
        (Blocker.FLAVOR_UNSUITED, rf"could not assign {_FLAVOR} flavor since the original workload[^,]*"),
        (Blocker.FLAVOR_UNSUITED, r"[Ww]orkload requires Topology, but there is no TAS cache information[^,]*"),
        (Blocker.TOPOLOGY, rf'topology "(?P<detail>[^"]{{0,253}})" (?:allows|doesn\'t allow) to fit{_TRAILING_TEXT}'),
        (Blocker.TOPOLOGY, r"no (?:topology domains at|requested topology) level[^,]*"),
        (Blocker.TOPOLOGY, r"topology spreading excludes all topology domains[^,]*"),
        (Blocker.TOPOLOGY_PENDING, rf'Flavor "{_FLAVOR}" information missing in TAS cache'),
        (
            Blocker.INVALID_TOPOLOGY_REQUEST,
            r"(?:topology spreading level|podset slice topology) \S{1,320} is (?:below|above) the podset topology[^,]*"
            r"|additional slice layer (?:topology|size) [^,]*|slice topology requested, but slice size not provided",
        ),
    )
]


def parse_flavor_message(message: str) -> dict[str, list[FlavorReason]]:
    """Returns the reasons by pod set, or {} for another kind of message. Unrecognised text is an UNKNOWN reason."""
    prefix, *parts = _POD_SET.split(_PROGRESS.sub("", message))
    return (
        {} if prefix else {name: list(_parse_reasons(text)) for name, text in zip(parts[::2], parts[1::2], strict=True)}
    )


def _parse_reasons(text: str) -> Iterator[FlavorReason]:
    """Yields the reasons in `text`. They are separated by commas and contain commas, so they are matched in order."""
    position = 0
    while position < len(text) or not position:
        reason = next(
            (
                _build_reason(blocker, m)
                for blocker, pattern in _REASON_PATTERNS
                if (m := pattern.match(text, position))
            ),
            None,
        )
        if reason is None:
            end = text.find(", ", position)
            reason = FlavorReason(Blocker.UNKNOWN, text[position : end if end >= 0 else None])
        yield reason
        position += len(reason.text) + len(", ")


def _build_reason(blocker: Blocker, match: re.Match[str]) -> FlavorReason:
    groups = match.groupdict()
    reason = FlavorReason(
        blocker, match[0], groups.get("flavor", ""), groups.get("resource", ""), groups.get("detail", "")
    )
    try:
        requested = parse_quantity(groups.get("asked", "")) + parse_quantity(groups.get("earlier", "0"))
        return reason._replace(requested=requested, maximum=parse_quantity(groups["maximum"]))
    except ValueError:
        return reason
