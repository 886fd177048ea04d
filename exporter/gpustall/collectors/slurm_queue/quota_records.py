"""Decodes slurmdbd's QOS and associations into `Quotas`, which holds no user or account name."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import msgspec

from gpustall.collectors.slurm_queue.records import Count, Number

# The name under which a limit on running jobs is kept beside the limits on TRES.
JOBS = "jobs"
WALL = "wall"


class Scope(StrEnum):
    """The jobs whose usage is added up for a limit."""

    GROUP = "group"
    ACCOUNT = "account"
    USER = "user"
    JOB = "job"


# The maximum of each resource, such as `gres/gpu`, by scope.
type Limits = dict[Scope, dict[str, Count]]


class Qos(msgspec.Struct, omit_defaults=True):
    limits: Limits = {}
    # True if it has limits that depend on time or on the cluster's size, which are not evaluated.
    has_other_limits: bool = False
    overrides_partition: bool = False
    # Multiplies the associations' limits on TRES.
    limit_factor: float = 1.0
    # GrpTRESMins by resource, and GrpWall as WALL.
    budgets: dict[str, Count] = {}


class Association(msgspec.Struct, omit_defaults=True):
    limits: Limits = {}
    has_other_limits: bool = False
    # 0 for the root, and None if PrivateData hides the parent.
    parent_id: int | None = 0
    # Equal for the associations of one user.
    user_index: int = 0
    budgets: dict[str, Count] = {}


class Quotas(msgspec.Struct, omit_defaults=True):
    # Whether AccountingStorageEnforce has `limits`. None before Slurm 26.05, whose API does not say.
    is_enforced: bool | None = None
    qos: dict[str, Qos] = {}
    associations: dict[int, Association] = {}


class _Tres(msgspec.Struct):
    type: str
    name: str = ""
    count: int = 0


class _Factor(msgspec.Struct):
    set: bool = False
    number: float = 0


class _QosLimits(msgspec.Struct):
    max: dict[str, Any] = {}
    factor: _Factor = msgspec.field(default_factory=_Factor)


class _QosRecord(msgspec.Struct):
    name: str
    limits: _QosLimits
    flags: frozenset[str] = frozenset()


class _AssociationRecord(msgspec.Struct):
    id: int
    # The path from the root account, like `/physics/0-alice/`. A user's path can end with a partition.
    lineage: str
    user: str = ""
    max: dict[str, Any] = {}


class _QosDocument(msgspec.Struct):
    qos: list[_QosRecord]


class _AssociationDocument(msgspec.Struct):
    associations: list[_AssociationRecord]


class _Configuration(msgspec.Struct):
    enforcement: frozenset[str] = msgspec.field(name="AccountingStorageEnforce")


class _ConfigurationDocument(msgspec.Struct):
    slurm_conf: _Configuration


# For each scope, the paths of the limit on TRES and of the limit on running jobs.
_QOS_PATHS = {
    Scope.GROUP: ("tres/total", "active_jobs/count"),
    Scope.ACCOUNT: ("tres/per/account", "jobs/active_jobs/per/account"),
    Scope.USER: ("tres/per/user", "jobs/active_jobs/per/user"),
    Scope.JOB: ("tres/per/job",),
}
_ASSOCIATION_PATHS = {
    Scope.GROUP: ("tres/total", "jobs/per/count"),
    Scope.USER: ("jobs/active",),
    Scope.JOB: ("tres/per/job",),
}
_QOS_BUDGET_PATHS = ("tres/minutes/total", "wall_clock/per/qos")
_ASSOCIATION_BUDGET_PATHS = ("tres/group/minutes", "per/account/wall_clock")
_OTHER_QOS_PATHS = (
    *_QOS_BUDGET_PATHS,
    "tres/minutes/per/qos",
    "tres/minutes/per/account",
    "tres/minutes/per/user",
)
_OTHER_ASSOCIATION_PATHS = (*_ASSOCIATION_BUDGET_PATHS, "tres/group/active")


def decode_enforcement(body: bytes) -> bool:
    """Returns whether the slurm.conf in `body` enforces limits. Like the other decoders, it raises ValueError."""
    return "limits" in _decode_document(body, _ConfigurationDocument).slurm_conf.enforcement


def decode_qos(body: bytes) -> dict[str, Qos]:
    qos_by_name = {}
    for record in _decode_document(body, _QosDocument).qos:
        # With this flag, the limits are percentages.
        is_relative, maximums, factor = "RELATIVE" in record.flags, record.limits.max, record.limits.factor
        qos_by_name[record.name] = Qos(
            limits={} if is_relative else _build_limits(maximums, _QOS_PATHS),
            has_other_limits=is_relative or bool(_collect_limits(maximums, _OTHER_QOS_PATHS)),
            overrides_partition="OVERRIDE_PARTITION_QOS" in record.flags,
            limit_factor=factor.number if factor.set and factor.number > 0 else 1.0,
            budgets=_collect_limits(maximums, _QOS_BUDGET_PATHS, WALL),
        )
    return qos_by_name


def decode_associations(body: bytes) -> dict[int, Association]:
    """Returns the associations by id. API v0.0.42 gives every association the id 0, so the result is then empty."""
    records = [record for record in _decode_document(body, _AssociationDocument).associations if record.id]
    account_ids = {record.lineage: record.id for record in records if not record.user}
    user_indexes: dict[str, int] = {}
    return {
        record.id: Association(
            limits=_build_limits(record.max, _ASSOCIATION_PATHS),
            has_other_limits=bool(_collect_limits(record.max, _OTHER_ASSOCIATION_PATHS)),
            parent_id=0 if record.lineage == "/" else account_ids.get(_get_parent_lineage(record)),
            user_index=user_indexes.setdefault(record.user, len(user_indexes)),
            budgets=_collect_limits(record.max, _ASSOCIATION_BUDGET_PATHS, WALL),
        )
        for record in records
    }


def _decode_document[T](body: bytes, document_type: type[T]) -> T:
    try:
        return msgspec.json.decode(body.decode(errors="replace"), type=document_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _get_parent_lineage(record: _AssociationRecord) -> str:
    separator = f"/0-{record.user}/" if record.user else "/"
    return (record.lineage if record.user else record.lineage.removesuffix("/")).rpartition(separator)[0] + "/"


def _build_limits(maximums: Mapping[str, Any], paths_by_scope: Mapping[Scope, Iterable[str]]) -> Limits:
    return {scope: limits for scope, paths in paths_by_scope.items() if (limits := _collect_limits(maximums, paths))}


def _collect_limits(maximums: Mapping[str, Any], paths: Iterable[str], number_key: str = JOBS) -> dict[str, int]:
    """Returns the limits that are set at `paths`. Each path holds a list of TRES, or a number for `number_key`."""
    limits = {}
    for path in paths:
        value: Any = maximums
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        match msgspec.convert(value, list[_Tres] | Number | None):
            case Number(set=True, infinite=False, number=count):
                limits[number_key] = count
            case list(items):
                limits |= {f"{tres.type}/{tres.name}".rstrip("/"): tres.count for tres in items if tres.count >= 0}
    return limits
