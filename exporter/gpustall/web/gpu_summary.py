"""The GPU figures of the status page. The rows of each breakdown add up to its total."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from gpustall.engine.gpu_account import GpuLoss


class Share(NamedTuple):
    state: str
    gpus: float
    # The position and width in the bar, in percent.
    start: float
    width: float


class Subtotal(NamedTuple):
    # A state, a node, or a namespace, which is empty for GPUs that no pod is responsible for.
    key: str
    gpus: float


class LossGroup(NamedTuple):
    """Losses with the same `key`."""

    key: Any
    losses: Sequence[GpuLoss]
    gpus: float

    @property
    def has_finding(self) -> bool:
        """False for a node that has been out of service too briefly to be a finding."""
        return any(loss.finding_id for loss in self.losses)

    def group_by_cause(self) -> list[LossGroup]:
        return group_losses(self.losses, attrgetter("collector", "cause"))

    def sum_by(self, field: str) -> list[Subtotal]:
        """Returns the GPUs for each value of `field`, the most first."""
        keys = list(map(itemgetter(GpuLoss._fields.index(field)), self.losses))
        totals = dict.fromkeys(keys, 0.0)
        if len(totals) == 1:
            return [Subtotal(keys[0], self.gpus)]
        for key, loss in zip(keys, self.losses, strict=True):
            totals[key] += loss.gpus
        return list(map(Subtotal._make, sorted(totals.items(), key=lambda item: (-item[1], not item[0], item[0]))))


def build_loss_group(losses: Sequence[GpuLoss], key: Any = None) -> LossGroup:
    return LossGroup(key, losses, sum(map(attrgetter("gpus"), losses)))


def group_losses(losses: Iterable[GpuLoss], get_key: Callable[[GpuLoss], Any]) -> list[LossGroup]:
    """Returns the groups, the largest first."""
    by_key: defaultdict[Any, list[GpuLoss]] = defaultdict(list)
    for key, members in itertools.groupby(losses, get_key):
        by_key[key] += members
    groups = (build_loss_group(members, key) for key, members in by_key.items())
    return sorted(groups, key=lambda group: (-group.gpus, group.key))


def list_shares(states: Mapping[str, float]) -> list[Share]:
    shares, start, total = [], 0.0, sum(states.values())
    for state, gpus in states.items():
        width = 100 * gpus / total if total else 0
        shares.append(Share(state, gpus, round(start, 2), round(width, 2)))
        start += width
    return shares
