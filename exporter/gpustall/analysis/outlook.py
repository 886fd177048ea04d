"""Decides whether waiting helps, from the holders of a resource. It is independent of Kubernetes and Slurm.

Work is queued if it fits once the holders that can end have ended. It is stuck if it does not fit even when the holders
with an unknown ending have ended too. Otherwise its outlook is unknown.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from gpustall.core.text import format_duration, format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.resources import Amounts, format_amount, is_gpu


class Ending(IntEnum):
    """Whether a holder releases its resources without intervention, from the most to the least favourable."""

    CAN_END = auto()
    UNKNOWN = auto()
    NEVER = auto()


class Lifetime(NamedTuple):
    ending: Ending
    # A short phrase for evidence, such as "does not end". Empty for work that runs to completion.
    reason: str = ""
    start_time: float | None = None
    # The time by which it is stopped. It is a limit that was set, never an estimate.
    deadline: float | None = None


class Holder(NamedTuple):
    """Work that uses part of a limit: a pod, a workload or a Slurm job."""

    # As evidence shows it, such as "job ml/train". Holders with equal names are shown as one.
    name: str
    amounts: Amounts
    lifetime: Lifetime


class Prediction(NamedTuple):
    outlook: Outlook
    # The resource that determines `outlook`. Empty if the requests fit now.
    resource: str = ""
    # Whether the request for `resource` exceeds the limit by itself.
    is_over_limit: bool = False


# The waiting work's own pods, which cannot finish before it starts.
OWN_PODS = Lifetime(Ending.NEVER, "the waiting work itself")
WAITING_GANG = Lifetime(Ending.NEVER, "itself waiting")
MAY_START = Lifetime(Ending.UNKNOWN, WAITING_GANG.reason)
# Evidence that has the ages of holders is rebuilt this often.
AGE_RESOLUTION_SECONDS = 60
_OUTLOOK_RANKS = {Outlook.STUCK: 0, Outlook.UNKNOWN: 1, Outlook.QUEUED: 2}


def decide_outlook(fits_after: Callable[[Ending], bool]) -> Outlook:
    """Returns the outlook. `fits_after(ending)` is whether the work fits without the holders up to that `ending`."""
    if fits_after(Ending.CAN_END):
        return Outlook.QUEUED
    return Outlook.UNKNOWN if fits_after(Ending.UNKNOWN) else Outlook.STUCK


def rank_outlook(outlook: Outlook) -> int:
    """Returns a sort key with STUCK first.

    Use `min` over limits that must all be met, and `max` over alternatives such as flavors or partitions.
    """
    return _OUTLOOK_RANKS[outlook]


def predict_outlook(
    requests: Amounts, limits: Amounts, holders: Iterable[Holder], used: Amounts = frozendict()
) -> Prediction:
    """Checks each of `requests` against `limits`, and returns the worst outlook. A resource without a limit fits.

    `used` is the total that the limit's owner reports. What `holders` do not account for has an unknown ending, so pass
    it whenever some holders may be invisible.
    """
    amounts_by_ending: dict[Ending, Counter[str]] = {ending: Counter() for ending in Ending}
    for holder in holders:
        amounts_by_ending[holder.lifetime.ending].update(holder.amounts)

    def predict_resource(resource: str) -> Prediction | None:
        spare = limits[resource] - requests[resource]
        visible = sum(amounts[resource] for amounts in amounts_by_ending.values())
        if max(visible, used.get(resource, 0)) <= spare:
            return None
        permanent = amounts_by_ending[Ending.NEVER][resource]
        uncertain = amounts_by_ending[Ending.UNKNOWN][resource] + max(0, used.get(resource, 0) - visible)
        outlook = decide_outlook(lambda ending: permanent + (uncertain if ending is Ending.CAN_END else 0) <= spare)
        return Prediction(outlook, resource, spare < 0)

    resources = (resource for resource in sort_gpus_first(requests) if requests[resource] and resource in limits)
    return min(
        filter(None, map(predict_resource, resources)),
        key=lambda prediction: (rank_outlook(prediction.outlook), not prediction.is_over_limit),
        default=Prediction(Outlook.QUEUED),
    )


def sort_gpus_first(resources: Iterable[str]) -> list[str]:
    """Sorts devices first: they determine a pod's candidate nodes, and CPU and memory only whether it fits there."""
    return sorted(resources, key=lambda name: (not is_gpu(name), "/" not in name, name == "pods", name))


def format_holders(holders: Iterable[Holder], resource: str, now: float) -> str:
    """Returns the largest holders of `resource`, as in "job ml/train (8, for 3h, deadline in 20m)", or ""."""
    by_name: dict[str, list[Holder]] = {}
    for holder in holders:
        if holder.amounts.get(resource):
            by_name.setdefault(holder.name, []).append(holder)
    totals = {name: sum(holder.amounts[resource] for holder in parts) for name, parts in by_name.items()}

    def format_holder(name: str) -> str:
        details = _describe_lifetimes([holder.lifetime for holder in by_name[name]], now)
        return f"{name} ({', '.join([format_amount(resource, totals[name]), *details])})"

    return format_list(map(format_holder, sorted(totals, key=lambda name: (-totals[name], name))))


def _describe_lifetimes(lifetimes: Sequence[Lifetime], now: float) -> list[str]:
    """Returns the age of the oldest of `lifetimes`, the time until all have ended, and the least favourable reason."""
    details = []
    if start_times := [lifetime.start_time for lifetime in lifetimes if lifetime.start_time is not None]:
        details.append(f"for {format_duration(now - min(start_times))}")
    deadlines = [lifetime.deadline for lifetime in lifetimes if lifetime.deadline is not None]
    if len(deadlines) == len(lifetimes):
        remaining_seconds = max(deadlines) - now
        details.append(
            f"deadline in {format_duration(remaining_seconds)}" if remaining_seconds > 0 else "past its deadline"
        )
    reason = max(lifetimes, key=lambda lifetime: (lifetime.ending, not lifetime.reason)).reason
    return [*details, reason] if reason else details
