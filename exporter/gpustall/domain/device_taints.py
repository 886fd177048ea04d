"""DeviceTaintRules, which taint DRA devices without a change to their ResourceSlices."""

from collections.abc import Iterable

import msgspec

from gpustall.domain.nodes import Taint, WireTaint
from gpustall.domain.objects import Kind, Record, Wire, WireObject, extract_record_fields, to_timestamp
from gpustall.domain.resource_slices import DRA_GROUP, Device, ResourceSlice, convert_blocking_taints


class WireDeviceSelector(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""


class WireTaintRuleSpec(Wire):
    device_selector: WireDeviceSelector | None = None
    taint: WireTaint = msgspec.field(default_factory=WireTaint)


class WireTaintRule(WireObject):
    spec: WireTaintRuleSpec = msgspec.field(default_factory=WireTaintRuleSpec)


class DeviceTaintRule(Record, frozen=True):
    # None if the rule has no selector, or if its effect does not prevent allocation.
    taint: Taint | None
    tainted_at: float | None
    # An empty value matches everything.
    driver: str
    pool: str
    device: str


def _convert_rule(wire: WireTaintRule) -> DeviceTaintRule:
    selector, taints = wire.spec.device_selector, convert_blocking_taints([wire.spec.taint])
    return DeviceTaintRule(
        **extract_record_fields(wire.metadata),
        taint=taints[0] if taints and selector is not None else None,
        tainted_at=to_timestamp(wire.spec.taint.time_added),
        **msgspec.structs.asdict(selector or WireDeviceSelector()),
    )


DEVICE_TAINT_RULES = Kind(
    kind="DeviceTaintRule",
    group=DRA_GROUP,
    plural="devicetaintrules",
    wire_type=WireTaintRule,
    convert=_convert_rule,
    versions=("v1", "v1beta2", "v1alpha3"),
    is_namespaced=False,
    is_optional=True,
)


def get_rule_pool(rule: DeviceTaintRule) -> str | None:
    """Returns the pool that an effective `rule` selects, which is empty for all pools. For `Store.grouped`."""
    return rule.pool if rule.taint else None


def list_matching_rules(
    rules: Iterable[DeviceTaintRule], resource_slice: ResourceSlice, device: Device
) -> list[DeviceTaintRule]:
    return [
        rule
        for rule in rules
        if rule.driver in ("", resource_slice.driver)
        and rule.pool in ("", resource_slice.pool)
        and rule.device in ("", device.name)
    ]
