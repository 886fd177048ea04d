"""Kueue's ResourceFlavors."""

from collections.abc import Mapping

import msgspec

from gpustall.domain.constraints import Toleration, WireToleration, convert_toleration
from gpustall.domain.kueue_workloads import GROUP, VERSIONS
from gpustall.domain.nodes import Taint, WireTaint
from gpustall.domain.objects import Kind, Record, Wire, WireObject, extract_record_fields
from gpustall.domain.pods import Pod


class WireFlavorSpec(Wire):
    node_labels: dict[str, str] = {}
    node_taints: list[WireTaint] = []
    topology_name: str = ""
    tolerations: list[WireToleration] = []


class WireFlavor(WireObject):
    spec: WireFlavorSpec = msgspec.field(default_factory=WireFlavorSpec)


class Flavor(Record, frozen=True):
    # Kueue adds these to the nodeSelector of the pods that it admits.
    node_labels: Mapping[str, str]
    # Those that pods must tolerate to get this flavor.
    taints: tuple[Taint, ...]
    topology: str
    # Kueue adds these to the pods that it admits.
    tolerations: tuple[Toleration, ...]


def has_kueue_label(pod: Pod) -> bool:
    """Returns whether `pod` shows that Kueue manages it. Older versions do not label the pods of a Job."""
    return any(label.startswith(f"{GROUP}/") for label in pod.labels)


def _convert_flavor(wire: WireFlavor) -> Flavor:
    taints = (taint for taint in wire.spec.node_taints if taint.effect != "PreferNoSchedule")
    return Flavor(
        **extract_record_fields(wire.metadata),
        node_labels=wire.spec.node_labels,
        taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in taints),
        topology=wire.spec.topology_name,
        tolerations=tuple(map(convert_toleration, wire.spec.tolerations)),
    )


FLAVORS = Kind(
    kind="ResourceFlavor",
    group=GROUP,
    plural="resourceflavors",
    versions=VERSIONS,
    is_custom=True,
    is_namespaced=False,
    wire_type=WireFlavor,
    convert=_convert_flavor,
)
