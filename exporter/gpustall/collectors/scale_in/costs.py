"""Reads deletion costs as controllers do."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpustall.domain.nodesets import KEY_PREFIX
from gpustall.domain.pods import Pod

KUBERNETES_KEY = "controller.kubernetes.io/pod-deletion-cost"
SLINKY_KEY = KEY_PREFIX + "pod-deletion-cost"

_INTEGER = re.compile(r"0|[1-9][0-9]*|-[0-9]+")
_MAX_COST_LENGTH = 64


class CostKey(NamedTuple):
    """The annotation or label that holds a cost. No controller reads a cost from a label."""

    name: str
    is_label: bool = False

    def find_cost(self, pod: Pod) -> int | None:
        text = (pod.labels if self.is_label else pod.annotations).get(self.name)
        return None if text is None else parse_cost(text)

    def __str__(self) -> str:
        return f"the {'label' if self.is_label else 'annotation'} {self.name}"


def parse_cost(text: str) -> int | None:
    """Returns the cost in `text`, or None if a controller cannot parse it.

    Examples are `+5`, `007`, `1.5` and values beyond 32 bits, all of which a controller counts as 0.
    """
    return _parse_int32(text) if len(text) <= _MAX_COST_LENGTH else None


@functools.lru_cache(maxsize=4096)
def _parse_int32(text: str) -> int | None:
    if _INTEGER.fullmatch(text) and -(2**31) <= (cost := int(text)) < 2**31:
        return cost
    return None


@functools.lru_cache(maxsize=1024)
def is_cost_key(name: str) -> bool:
    """Returns whether the key `name` is meant as a deletion cost, even if it is misspelt."""
    lowered = name.lower()
    return "delet" in lowered and "cost" in lowered


def list_cost_keys(pod: Pod) -> list[CostKey]:
    """Returns the labels and annotations in which `pod` has a cost.

    Under a key other than `KUBERNETES_KEY` and `SLINKY_KEY`, only an integer counts as a cost.
    """
    keys = [CostKey(name, is_label=True) for name in (KUBERNETES_KEY, SLINKY_KEY) if name in pod.labels]
    for name, text in pod.annotations.items():
        if name in (KUBERNETES_KEY, SLINKY_KEY) or (is_cost_key(name) and parse_cost(text) is not None):
            keys.append(CostKey(name))
    return keys


def deduplicate_by_metadata(pods: Iterable[Pod]) -> dict[tuple[int, int], Pod]:
    """Returns one pod for each pair of label and annotation mappings, which most of a workload's pods share."""
    return {(id(pod.labels), id(pod.annotations)): pod for pod in pods}
