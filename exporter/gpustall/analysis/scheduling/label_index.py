"""The nodes by label. A lookup for a key that no node has, or for one value, does not visit the nodes."""

import bisect
import heapq
from collections.abc import Iterable, Mapping, Sequence

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, iter_set_bits, merge_masks, toggle_node
from gpustall.domain.constraints import NODE_NAME_KEY, Requirement
from gpustall.domain.nodes import Node

MAX_LISTED_VALUES = 8


def _get_labels(node: Node | None) -> Mapping[str, str]:
    return {**node.labels, NODE_NAME_KEY: node.name} if node else {}


class _ValueIndex:
    """The nodes by their value of one label."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeMask] = {}
        self._first_values: list[str] | None = None
        # The integer values in order, and for each the nodes whose value comes before it.
        self._ordered: tuple[list[int], list[NodeMask]] | None = None

    def toggle(self, value: str, node: NodeMask) -> None:
        toggle_node(self.nodes, value, node)
        self._first_values = self._ordered = None

    def get_first_values(self) -> Sequence[str]:
        if self._first_values is None:
            self._first_values = heapq.nsmallest(MAX_LISTED_VALUES, self.nodes)
        return self._first_values

    def select_by_comparison(self, operator: str, bound: int) -> NodeMask:
        if self._ordered is None:
            pairs = sorted((int(value), nodes) for value, nodes in self.nodes.items() if taints.is_integer(value))
            below = [0]
            for _, nodes in pairs:
                below.append(below[-1] | nodes)
            self._ordered = [number for number, _ in pairs], below
        numbers, below = self._ordered
        if operator == "Lt":
            return below[bisect.bisect_left(numbers, bound)]
        return below[-1] ^ below[bisect.bisect_right(numbers, bound)]


class LabelIndex:
    def __init__(self, nodes: Sequence[Node | None]) -> None:
        self._nodes = nodes
        self._with_key: dict[str, NodeMask] = {}
        # For each key, the number of the last change to it.
        self._change_count = 0
        self._changed_at: dict[str, int] = {}
        # Only for the keys that a pod has selected on.
        self._values: dict[str, _ValueIndex] = {}

    def replace_node(self, old: Node | None, new: Node | None, node: NodeMask) -> None:
        self._change_count += 1
        for key, value in _get_labels(old).items() ^ _get_labels(new).items():
            toggle_node(self._with_key, key, node)
            self._changed_at[key] = self._change_count
            if key not in self._with_key:
                del self._changed_at[key]
            if key in self._values:
                self._values[key].toggle(value, node)
                if not self._values[key].nodes:
                    del self._values[key]

    def get_revision(self, keys: Iterable[str]) -> tuple[int, ...]:
        """Returns a value that changes when a label in `keys` changes on any node."""
        return tuple([self._changed_at.get(key, 0) for key in keys])

    def select_matching(self, requirement: Requirement) -> NodeMask:
        key, operator, values = requirement.key, requirement.operator, requirement.values
        if operator in ("In", "NotIn"):
            by_value = self._get_value_index(key).nodes
            nodes = merge_masks(by_value.get(value, 0) for value in values)
        elif operator in ("Exists", "DoesNotExist"):
            nodes = self._with_key.get(key, 0)
        elif operator in ("Gt", "Lt") and len(values) == 1 and taints.is_integer(values[0]):
            nodes = self._get_value_index(key).select_by_comparison(operator, int(values[0]))
        else:
            return 0
        return self._with_key.get(NODE_NAME_KEY, 0) ^ nodes if operator in ("NotIn", "DoesNotExist") else nodes

    def get_values(self, key: str) -> tuple[Sequence[str], int]:
        """Returns the first MAX_LISTED_VALUES values that nodes have for `key`, and the total number of values."""
        values = self._get_value_index(key)
        return values.get_first_values(), len(values.nodes)

    def _get_value_index(self, key: str) -> _ValueIndex:
        if key not in self._with_key:
            return _ValueIndex()
        if key not in self._values:
            values = self._values[key] = _ValueIndex()
            for index in iter_set_bits(self._with_key[key]):
                if node := self._nodes[index]:
                    values.toggle(node.name if key == NODE_NAME_KEY else node.labels[key], 1 << index)
        return self._values[key]
