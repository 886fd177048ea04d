"""Parses the messages in which KAI and YuniKorn say that a queue refuses a request."""

import functools
import re
from typing import NamedTuple

from gpustall.domain.resources import Amounts

# The resource under which KAI's queues count all GPUs and fractions of GPUs.
KAI_GPUS = "GPUs"

_NUMBER = r"\d{1,15}(?:\.\d{1,20})?"
_UNIT = r"(?P<unit>GPUs|(?:CPU )?cores|GB)"
_KAI_QUOTA = re.compile(
    rf"Workload requested (?P<requested>{_NUMBER}) {_UNIT}[ a-z]{{0,10}}, but (?P<queue>.{{1,253}}?) quota is "
    rf"(?P<limit>{_NUMBER}) \w+, while (?P<used>{_NUMBER}) "
)
_KAI_LIMIT = re.compile(
    rf"(?P<queue>[\w.-]{{1,253}})'? quota has reached the allowable limit of [\w ]{{1,20}}\. Limit is "
    rf"(?P<limit>{_NUMBER}) {_UNIT}, (?:currently (?P<used>{_NUMBER}) \w+ allocated and )?"
    rf"workload requested (?P<requested>{_NUMBER})"
)
# The resource of each unit, and the thousandths of its base unit.
_KAI_UNITS = {"GPUs": (KAI_GPUS, 1000), "cores": ("cpu", 1000), "GB": ("memory", 10**12)}
_YUNIKORN_HEADROOM = re.compile(
    r"Request '[^']{0,253}' (?:does not fit in queue '(?P<queue>[^']{1,253})'|exceeds the available user quota) "
    r"\(requested map\[(?P<requested>[^\]]*)\], available map\[(?P<available>[^\]]*)\]"
)


class KaiRefusal(NamedTuple):
    """The amounts are in thousandths. `requested` is for the whole workload."""

    queue: str
    resource: str
    requested: int
    limit: int
    used: int
    # True for the quota, which binds only non-preemptible workloads, and False for the limit, which binds all.
    is_quota: bool


class YuniKornRefusal(NamedTuple):
    # Empty for a user's quota.
    queue: str
    requested: Amounts
    # What the queue and its parents have left. A resource that none of them limits is absent.
    available: Amounts


@functools.lru_cache(maxsize=1024)
def parse_kai_refusal(message: str) -> KaiRefusal | None:
    if not (match := _KAI_QUOTA.search(message) or _KAI_LIMIT.search(message)):
        return None
    resource, scale = _KAI_UNITS[match["unit"].removeprefix("CPU ")]
    requested, limit, used = (round(float(match[name] or 0) * scale) for name in ("requested", "limit", "used"))
    return KaiRefusal(match["queue"], resource, requested, limit, used, is_quota=match.re is _KAI_QUOTA)


@functools.lru_cache(maxsize=1024)
def parse_yunikorn_refusal(message: str) -> YuniKornRefusal | None:
    if not (match := _YUNIKORN_HEADROOM.match(message)):
        return None
    return YuniKornRefusal(match["queue"] or "", _parse_go_map(match["requested"]), _parse_go_map(match["available"]))


def _parse_go_map(text: str) -> Amounts:
    """Parses "memory:1000 vcore:500". YuniKorn counts CPU in thousandths, and the rest in base units."""
    entries = (entry.rpartition(":") for entry in text.split())
    return frozendict(
        ("cpu", int(value)) if name == "vcore" else (name, int(value) * 1000)
        for name, _, value in entries
        if re.fullmatch(r"-?[0-9]{1,19}", value)
    )
