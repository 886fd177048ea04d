"""Stores one integer per node, so that a query over thousands of nodes takes a few dozen operations."""

from collections.abc import Iterable, Iterator, Sequence

# Bit n is set if the node with index n is in the set.
type NodeMask = int


def iter_set_bits(nodes: NodeMask) -> Iterator[int]:
    """Yields the index of each node in `nodes`, highest first."""
    while nodes:
        index = nodes.bit_length() - 1
        yield index
        nodes ^= 1 << index


def merge_masks(masks: Iterable[NodeMask]) -> NodeMask:
    merged = 0
    for nodes in masks:
        merged |= nodes
    return merged


def toggle_node[T](masks: dict[T, NodeMask], key: T, node: NodeMask) -> None:
    """Adds `node` to `masks[key]`, or removes it if present. Deletes a mask that becomes empty."""
    masks[key] = masks.get(key, 0) ^ node
    if not masks[key]:
        del masks[key]


class BitSlicedIndex:
    """Non-negative integers by node index. Plane b is the set of nodes whose value has bit b set."""

    def __init__(self, values: Sequence[int] = ()) -> None:
        # Most nodes have equal amounts, which then share one int object and are formatted once.
        distinct_values = {value: value for value in values}
        self._values = [distinct_values[value] for value in values]
        width = max(distinct_values, default=0).bit_length()
        digits_by_value = {value: f"{value:0{width}b}" for value in distinct_values}
        digits = "".join([digits_by_value[value] for value in reversed(values)])
        self._planes = [int(digits[width - 1 - bit :: width], 2) for bit in range(width)]

    def set(self, index: int, value: int) -> None:
        self._values += [0] * (index + 1 - len(self._values))
        changed = self._values[index] ^ value
        if not changed:
            return
        self._values[index] = value
        self._planes += [0] * (changed.bit_length() - len(self._planes))
        node = 1 << index
        while changed:
            bit = changed.bit_length() - 1
            self._planes[bit] ^= node
            changed ^= 1 << bit

    def select_at_least(self, amount: int, nodes: NodeMask) -> NodeMask:
        if amount.bit_length() > len(self._planes):
            return 0
        above, equal = 0, nodes
        for bit in reversed(range(len(self._planes))):
            if amount >> bit & 1:
                equal &= self._planes[bit]
            elif higher := equal & self._planes[bit]:
                above |= higher
                equal ^= higher
            if not equal:
                break
        return above | equal

    def compute_sum(self, nodes: NodeMask) -> int:
        return sum((plane & nodes).bit_count() << bit for bit, plane in enumerate(self._planes))

    def compute_max(self, nodes: NodeMask) -> int:
        value = 0
        for bit in reversed(range(len(self._planes))):
            if higher := nodes & self._planes[bit]:
                nodes = higher
                value |= 1 << bit
        return value
