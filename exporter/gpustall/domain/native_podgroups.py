"""The PodGroups of scheduling.k8s.io, with which kube-scheduler schedules gangs."""

import msgspec

from gpustall.domain.objects import Kind, Record, Wire, WireObject, extract_record_fields


class WireGangPolicy(Wire):
    min_count: int = 0


class WireSchedulingPolicy(Wire):
    gang: WireGangPolicy | None = None


class WireNativePodGroupSpec(Wire):
    scheduling_policy: WireSchedulingPolicy = msgspec.field(default_factory=WireSchedulingPolicy)


class WireNativePodGroup(WireObject):
    spec: WireNativePodGroupSpec = msgspec.field(default_factory=WireNativePodGroupSpec)


class NativePodGroup(Record, frozen=True):
    # 0 under the basic policy, whose pods are scheduled independently.
    min_count: int


def _convert_pod_group(wire: WireNativePodGroup) -> NativePodGroup:
    gang = wire.spec.scheduling_policy.gang
    return NativePodGroup(**extract_record_fields(wire.metadata), min_count=gang.min_count if gang else 0)


# Declared as custom, so that its name includes the group and differs from that of Volcano's PodGroups.
NATIVE_POD_GROUPS = Kind(
    kind="PodGroup",
    group="scheduling.k8s.io",
    plural="podgroups",
    wire_type=WireNativePodGroup,
    convert=_convert_pod_group,
    versions=("v1", "v1beta1", "v1alpha3", "v1alpha2"),
    is_custom=True,
)
