"""ResourceQuotas, OpenShift's ClusterResourceQuotas, and LimitRanges."""

import msgspec

from gpustall.collectors.creation.creation_errors import LimitBound
from gpustall.domain.objects import Kind, Record, Wire, WireObject, extract_record_fields
from gpustall.domain.resources import Amounts, WireQuantities, format_amount, parse_amounts


class WireUsage(Wire):
    hard: WireQuantities = {}
    used: WireQuantities = {}


class WireQuotaSpec(Wire):
    scopes: list[str] | None = None
    # Only its presence is kept.
    scope_selector: Wire | None = None


class WireQuota(WireObject):
    spec: WireQuotaSpec | None = None
    status: WireUsage = msgspec.field(default_factory=WireUsage)


class WireClusterUsage(Wire):
    total: WireUsage = msgspec.field(default_factory=WireUsage)


class WireClusterQuota(WireObject):
    status: WireClusterUsage = msgspec.field(default_factory=WireClusterUsage)


class Quota(Record, frozen=True):
    """A quota's status, which admission enforces. Both fields are empty until the controller writes the status."""

    hard: Amounts
    used: Amounts
    # Whether it counts only some pods of its namespace.
    is_scoped: bool


def _convert_quota(wire: WireQuota | WireClusterQuota) -> Quota:
    usage = wire.status.total if isinstance(wire, WireClusterQuota) else wire.status
    spec = wire.spec if isinstance(wire, WireQuota) else None
    is_scoped = spec is not None and (bool(spec.scopes) or spec.scope_selector is not None)
    return Quota(
        **extract_record_fields(wire.metadata),
        hard=parse_amounts(usage.hard),
        used=parse_amounts(usage.used),
        is_scoped=is_scoped,
    )


def get_base_resource(quota_resource: str) -> str:
    """Returns the resource name that a container uses, such as `memory` for `limits.memory`."""
    return quota_resource.removeprefix("requests.").removeprefix("limits.")


def format_quota_amount(quota_resource: str, amount: int) -> str:
    return format_amount("memory" if quota_resource.endswith("storage") else get_base_resource(quota_resource), amount)


class WireLimit(Wire):
    type: str = ""
    max: WireQuantities = {}
    min: WireQuantities = {}
    default: WireQuantities = {}
    max_limit_request_ratio: WireQuantities = {}


class WireLimitRangeSpec(Wire):
    limits: list[WireLimit] | None = None


class WireLimitRange(WireObject):
    spec: WireLimitRangeSpec = msgspec.field(default_factory=WireLimitRangeSpec)


class LimitRange(Record, frozen=True):
    bounds: frozenset[LimitBound]


def _convert_limit_range(wire: WireLimitRange) -> LimitRange:
    bounds = frozenset(
        LimitBound(limit.type, field, resource, amount)
        for limit in wire.spec.limits or ()
        for field, quantities in (
            *(("max", limit.max), ("min", limit.min), ("default", limit.default)),
            ("maxLimitRequestRatio", limit.max_limit_request_ratio),
        )
        for resource, amount in parse_amounts(quantities).items()
    )
    return LimitRange(**extract_record_fields(wire.metadata), bounds=bounds)


RESOURCE_QUOTAS = Kind(
    kind="ResourceQuota", group="", plural="resourcequotas", wire_type=WireQuota, convert=_convert_quota
)
CLUSTER_QUOTAS = Kind(
    kind="ClusterResourceQuota",
    group="quota.openshift.io",
    plural="clusterresourcequotas",
    wire_type=WireClusterQuota,
    convert=_convert_quota,
    is_namespaced=False,
    is_custom=True,
)
LIMIT_RANGES = Kind(
    kind="LimitRange", group="", plural="limitranges", wire_type=WireLimitRange, convert=_convert_limit_range
)
