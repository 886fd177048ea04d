"""The nodes by taint. A lookup costs one operation for each toleration, however many distinct taints there are."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks, toggle_node
from gpustall.domain.constraints import Toleration
from gpustall.domain.nodes import Taint

# One mask for each layer of the index. Layer n holds the nth taint of every node.
type LayeredMasks = Sequence[NodeMask]

ANY_TAINT = ("", "")
CONTROL_PLANE = "control plane"
RESERVED = "reserved"


def get_key_group(key: str) -> Hashable:
    return key, ""


def _iter_groups(taint: Taint) -> Iterator[Hashable]:
    """Yields the index keys of `taint`: each form of toleration that selects it, and its categories."""
    for effect in ("", taint.effect):
        yield from (("", effect), (taint.key, effect), (taint.key, effect, taint.value))
    yield taints.classify_taint(taint)
    if taints.reserves_node(taint):
        yield RESERVED
    if taints.is_control_plane(taint):
        yield CONTROL_PLANE


class TaintIndex:
    def __init__(self) -> None:
        self.by_taint: dict[Taint, NodeMask] = {}
        self._layers: list[dict[Hashable, NodeMask]] = []
        self._most_common: list[tuple[int, Taint]] | None = None

    def toggle(self, node_taints: Sequence[Taint], node: NodeMask) -> None:
        """Adds the taints of `node`, or removes them if present."""
        self._layers += [{} for _ in range(len(node_taints) - len(self._layers))]
        for layer, taint in zip(self._layers, node_taints, strict=False):
            self._most_common = None
            toggle_node(self.by_taint, taint, node)
            for group in _iter_groups(taint):
                toggle_node(layer, group, node)

    def select_untolerated(self, tolerations: Iterable[Toleration]) -> LayeredMasks:
        tolerated = [group for toleration in tolerations for group in self._list_tolerated_groups(toleration)]
        return [
            layer.get(ANY_TAINT, 0) & ~merge_masks(layer.get(group, 0) for group in tolerated) for layer in self._layers
        ]

    def select_by_group(self, group: Hashable, layer_masks: LayeredMasks | None = None) -> NodeMask:
        """Returns the nodes with a taint in `group`. With `layer_masks`, only the taints that it selects count."""
        masks = [layer.get(group, 0) for layer in self._layers]
        return merge_masks(
            masks
            if layer_masks is None
            else (mask & layer_mask for mask, layer_mask in zip(masks, layer_masks, strict=False))
        )

    def get_most_common(self) -> Sequence[tuple[int, Taint]]:
        """Returns (node count, taint) pairs, the most common taint first."""
        if self._most_common is None:
            counts = [(nodes.bit_count(), taint) for taint, nodes in self.by_taint.items()]
            self._most_common = sorted(counts, key=lambda pair: (-pair[0], taints.format_taint(pair[1])))
        return self._most_common

    def _list_tolerated_groups(self, toleration: Toleration) -> list[Hashable]:
        if toleration.operator == "Exists":
            return [(toleration.key, toleration.effect)]
        if toleration.operator == "Equal" and toleration.key:
            return [(toleration.key, toleration.effect, toleration.value)]
        return [(t.key, t.effect, t.value) for t in self.by_taint if taints.is_tolerated(t, [toleration])]
