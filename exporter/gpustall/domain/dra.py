"""Dynamic resource allocation (DRA): claims, their templates, and device classes."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from gpustall.domain.constraints import Toleration, WireToleration, convert_toleration
from gpustall.domain.device_taints import DEVICE_TAINT_RULES
from gpustall.domain.objects import (
    FrozenStruct,
    Kind,
    ObjectKey,
    Record,
    Wire,
    WireObject,
    extract_record_fields,
    intern_value,
)
from gpustall.domain.pods import Pod
from gpustall.domain.resource_slices import (
    DRA_GROUP,
    DRA_VERSIONS,
    RESOURCE_SLICES,
    ResourceSlice,
)
from gpustall.domain.resources import WireQuantities, parse_amounts
from gpustall.domain.snapshot import Snapshot

# The two CEL terms that drivers' own classes are made of. `device_selectors` evaluates the others.
_DRIVER_TERM = re.compile(r"""device\.driver\s*==\s*["']([^"']+)["']""")
_TYPE_TERM = re.compile(r"""device\.attributes\[["'][^"']+["']\]\.type\s*==\s*["']([^"']+)["']""")
_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


class WireCel(Wire):
    expression: str = ""


class WireSelector(Wire):
    cel: WireCel | None = None


class WireCapacityRequests(Wire):
    requests: WireQuantities | None = None


class WireExactRequest(Wire):
    device_class_name: str = ""
    count: int = 1
    allocation_mode: str = ""
    admin_access: bool | None = None
    selectors: list[WireSelector] | None = None
    capacity: WireCapacityRequests | None = None
    tolerations: list[WireToleration] | None = None


class WireRequest(WireExactRequest):
    """v1beta1 has the fields of `exactly` in the request itself."""

    exactly: WireExactRequest | None = None
    first_available: list[WireExactRequest] | None = None


class WireConstraint(Wire):
    match_attribute: str | None = None


class WireDeviceClaim(Wire):
    requests: list[WireRequest] | None = None
    constraints: list[WireConstraint] | None = None


class WireClaimSpec(Wire):
    devices: WireDeviceClaim = msgspec.field(default_factory=WireDeviceClaim)


class WireResult(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    share_id: str | None = msgspec.field(name="shareID", default=None)
    consumed_capacity: WireQuantities | None = None


class WireAllocatedDevices(Wire):
    results: list[WireResult] | None = None


class WireAllocation(Wire):
    devices: WireAllocatedDevices = msgspec.field(default_factory=WireAllocatedDevices)


class WireConsumer(Wire):
    name: str = ""


class WireClaimStatus(Wire):
    allocation: WireAllocation | None = None
    reserved_for: list[WireConsumer] | None = None


class WireClaim(WireObject):
    spec: WireClaimSpec = msgspec.field(default_factory=WireClaimSpec)
    status: WireClaimStatus = msgspec.field(default_factory=WireClaimStatus)


class WireClaimTemplateSpec(Wire):
    spec: WireClaimSpec = msgspec.field(default_factory=WireClaimSpec)


class WireClaimTemplate(WireObject):
    spec: WireClaimTemplateSpec = msgspec.field(default_factory=WireClaimTemplateSpec)


class WireClassSpec(Wire):
    selectors: list[WireSelector] | None = None
    extended_resource_name: str | None = None


class WireDeviceClass(WireObject):
    spec: WireClassSpec = msgspec.field(default_factory=WireClassSpec)


class DeviceRequest(FrozenStruct, frozen=True):
    device_class: str
    # At least this many devices.
    count: int
    # CEL expressions.
    selectors: tuple[str, ...] = ()
    # The names and amounts of the capacity that each device must have.
    capacity: tuple[tuple[str, str], ...] = ()
    # Descriptions of the claim's constraints between devices, which counting cannot check.
    constraints: tuple[str, ...] = ()
    # True for allocationMode All: every matching device of one node.
    needs_all: bool = False
    # The requests that are tried in order if this one cannot be satisfied.
    alternatives: tuple[DeviceRequest, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class DeviceId(FrozenStruct, frozen=True):
    driver: str
    pool: str
    device: str


class DeviceShare(FrozenStruct, frozen=True):
    """One allocation of a device that allows several."""

    device: DeviceId
    # The names and amounts, in thousandths, of the capacity that it consumes.
    capacity: tuple[tuple[str, int], ...]


class ResourceClaim(Record, frozen=True):
    requests: tuple[DeviceRequest, ...]
    # The devices that it holds, without admin access. None until it is allocated.
    allocated: tuple[DeviceId, ...] | None
    # The names of the pods that use it.
    consumers: tuple[str, ...]
    # Those of `allocated` that other claims can hold too.
    shares: tuple[DeviceShare, ...] = ()


class ResourceClaimTemplate(Record, frozen=True):
    requests: tuple[DeviceRequest, ...]


class DeviceClass(Record, frozen=True):
    # Each is empty where the selectors do not fix it.
    driver: str
    type: str
    # The remaining CEL expressions.
    selectors: tuple[str, ...]
    # The resource names under which a container can request its devices without a claim.
    resources: tuple[str, ...]


def _list_expressions(selectors: list[WireSelector] | None) -> list[str]:
    return [" ".join(selector.cel.expression.split()) for selector in selectors or () if selector.cel]


def _convert_exact_request(wire: WireExactRequest, constraints: tuple[str, ...]) -> DeviceRequest:
    capacity = (wire.capacity.requests if wire.capacity else None) or {}
    # It raises ValueError for an amount that is not a quantity, so that such an object is skipped.
    parse_amounts(capacity)
    return DeviceRequest(
        device_class=wire.device_class_name,
        count=0 if wire.admin_access else max(wire.count, 1),
        selectors=tuple(_list_expressions(wire.selectors)),
        capacity=tuple((name, str(amount)) for name, amount in capacity.items()),
        constraints=constraints,
        needs_all=wire.allocation_mode == "All",
        tolerations=tuple(map(convert_toleration, wire.tolerations or ())),
    )


def _convert_requests(spec: WireClaimSpec) -> tuple[DeviceRequest, ...]:
    constraints = tuple(
        f"the constraint on {constraint.match_attribute or 'an attribute'}"
        for constraint in spec.devices.constraints or ()
    )
    requests = []
    for wire in spec.devices.requests or ():
        first, *others = (
            _convert_exact_request(exact, constraints) for exact in wire.first_available or [wire.exactly or wire]
        )
        requests.append(msgspec.structs.replace(first, alternatives=tuple(others)))
    return intern_value(tuple(requests))


def _convert_claim(wire: WireClaim) -> ResourceClaim:
    allocation = wire.status.allocation
    results = [result for result in allocation.devices.results or () if not result.admin_access] if allocation else []
    device_ids = tuple(
        DeviceId(intern_value(result.driver), intern_value(result.pool), intern_value(result.device))
        for result in results
    )
    return ResourceClaim(
        **extract_record_fields(wire.metadata),
        requests=_convert_requests(wire.spec),
        allocated=device_ids if allocation else None,
        consumers=tuple(consumer.name for consumer in wire.status.reserved_for or ()),
        shares=tuple(
            DeviceShare(device_id, intern_value(tuple(parse_amounts(result.consumed_capacity or {}).items())))
            for device_id, result in zip(device_ids, results, strict=True)
            if result.share_id or result.consumed_capacity
        ),
    )


def _convert_claim_template(wire: WireClaimTemplate) -> ResourceClaimTemplate:
    return ResourceClaimTemplate(**extract_record_fields(wire.metadata), requests=_convert_requests(wire.spec.spec))


def _convert_device_class(wire: WireDeviceClass) -> DeviceClass:
    driver, type, selectors = "", "", []
    for expression in _list_expressions(wire.spec.selectors):
        # Only a term of a plain conjunction is known to hold for every device of the class.
        terms = [expression] if re.search(r"\|\||\?|!\s*\(", expression) else expression.split("&&")
        for term in map(str.strip, terms):
            if match := _DRIVER_TERM.fullmatch(term):
                driver = match[1]
            elif match := _TYPE_TERM.fullmatch(term):
                type = match[1]
            else:
                selectors.append(term)
    resources = filter(None, (_IMPLICIT_RESOURCE + wire.metadata.name, wire.spec.extended_resource_name))
    return DeviceClass(
        **extract_record_fields(wire.metadata),
        driver=driver,
        type=type,
        selectors=tuple(selectors),
        resources=tuple(resources),
    )


_KIND_OPTIONS: dict[str, Any] = {"group": DRA_GROUP, "versions": DRA_VERSIONS, "is_optional": True}
RESOURCE_CLAIMS = Kind(
    kind="ResourceClaim", plural="resourceclaims", wire_type=WireClaim, convert=_convert_claim, **_KIND_OPTIONS
)
CLAIM_TEMPLATES = Kind(
    kind="ResourceClaimTemplate",
    plural="resourceclaimtemplates",
    wire_type=WireClaimTemplate,
    convert=_convert_claim_template,
    **_KIND_OPTIONS,
)
DEVICE_CLASSES = Kind(
    kind="DeviceClass",
    plural="deviceclasses",
    wire_type=WireDeviceClass,
    convert=_convert_device_class,
    is_namespaced=False,
    **_KIND_OPTIONS,
)
DRA_KINDS: tuple[Kind[Any], ...] = (
    RESOURCE_CLAIMS,
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    RESOURCE_SLICES,
    DEVICE_TAINT_RULES,
)


def list_current_slices(slices: Iterable[ResourceSlice]) -> list[ResourceSlice]:
    """Returns the `slices` that belong to the latest generation of their pool."""
    ordered = sorted(slices, key=lambda resource_slice: resource_slice.generation)
    latest_generations = {
        (resource_slice.driver, resource_slice.pool): resource_slice.generation for resource_slice in ordered
    }
    return [
        resource_slice
        for resource_slice in ordered
        if resource_slice.generation == latest_generations[resource_slice.driver, resource_slice.pool]
    ]


def _get_owner_pod_key(claim: ResourceClaim) -> ObjectKey | None:
    return (claim.namespace, claim.owner.name) if claim.owner and claim.owner.kind == "Pod" else None


def _list_consumer_keys(claim: ResourceClaim) -> list[ObjectKey]:
    """Returns the keys of the consumers of `claim`, except for the pod that owns it."""
    owner_key = _get_owner_pod_key(claim)
    return [key for name in claim.consumers if (key := (claim.namespace, name)) != owner_key]


def is_for_extended_resources(claim: ResourceClaim) -> bool:
    """Returns whether the scheduler created `claim` for a container's plain request, such as nvidia.com/gpu."""
    return "-extended-resources-" in claim.name


def list_pod_claims(snapshot: Snapshot, pod: Pod) -> list[ResourceClaim]:
    """Returns the claims that `pod` owns, consumes or references, sorted by name."""
    if (claims := snapshot.objects(RESOURCE_CLAIMS)) is None:
        return []
    claims_by_name = {
        claim.name: claim
        for claim in claims.grouped(_get_owner_pod_key).get(pod.key, {}).values()
        if claim.owner and claim.owner.uid == pod.uid
    }
    for claim in claims.get_multi_index(_list_consumer_keys).get(pod.key, {}).values():
        claims_by_name[claim.name] = claim
    for reference in pod.spec.constraints.resource_claims:
        kind, _, name = reference.partition("/")
        if kind == "resourceclaim" and (claim := claims.get(pod.namespace, name)):
            claims_by_name[name] = claim
    return [claims_by_name[name] for name in sorted(claims_by_name)]
