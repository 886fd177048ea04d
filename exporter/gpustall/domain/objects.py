"""Kubernetes objects in two forms: wire structs that decode only the required fields, and compact records."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, TypedDict

import msgspec

type ObjectKey = tuple[str, str]
# For a number that becomes a sample. JSON can hold one that no float does, and that would fail the whole scrape.
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

# The capacity of a shared key table in CPython. A dict that outgrows it gets an oversized private table.
_MAX_SHARED_KEYS = 29

# Every other annotation is dropped on arrival: they are large, and some hold a copy of the whole spec.
_RETAINED_ANNOTATION_PREFIXES = (
    "nodeset.slinky.slurm.net/",
    "autoscaling.keda.sh/",
    "scheduling.k8s.io/",
    "scheduling.volcano.sh/",
    "volcano.sh/",
    "hami.io/node-nvidia-register",
    "apps.kruise.io/",
    "gpu-fraction",
    *(f"yunikorn.apache.org/{name}" for name in ("app-id", "queue", "placeholder")),
    "kueue.x-k8s.io/pod-group-",
    "kubernetes.io/config.",
    "gpustall/",
    "deployment.kubernetes.io/",
    "kubectl.kubernetes.io/default-container",
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
)


@functools.lru_cache(maxsize=4096)
def _is_retained_annotation(key: str) -> bool:
    lowered = key.lower()
    return key.startswith(_RETAINED_ANNOTATION_PREFIXES) or ("delet" in lowered and "cost" in lowered)


@functools.lru_cache(maxsize=16384)
def _intern_any(value: Any, value_type: type | None = None) -> Any:
    """`value_type` separates equal values, such as 1 and True. Without it, a str or an int needs no tuple as a key."""
    return value


def intern_value[Value](value: Value) -> Value:
    """Returns a cached value equal to the hashable `value`, so that thousands of records hold one copy."""
    value_type: Any = type(value)
    interned: Value = _intern_any(value) if value_type is str else _intern_any(value, value_type)
    return interned


class _SharedKeys:
    """One key table for many dicts. CPython shares one only among the attribute dicts of a class (PEP 412)."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys
        self.is_reused = False

    @functools.cached_property
    def instance_type(self) -> type:
        instance_type = type("SharedKeys", (), {})
        vars(instance_type()).update(dict.fromkeys(self.keys))
        # CPython reserves spare slots in a class's first instances: one fewer in each, down to one.
        for _ in range(_MAX_SHARED_KEYS - len(self.keys)):
            instance_type()
        return instance_type


@functools.lru_cache(maxsize=1024)
def _get_shared_keys(keys: tuple[str, ...]) -> _SharedKeys:
    return _SharedKeys(keys)


def compact_mapping[Value](mapping: Mapping[str, Value]) -> dict[str, Value]:
    """Returns a dict equal to `mapping` that is never larger than a plain copy, and typically half the size.

    It shares its key table with other results that have the same keys in the same order.
    """
    if not 0 < len(mapping) <= _MAX_SHARED_KEYS:
        return dict(mapping)
    shared_keys = _get_shared_keys(tuple(mapping))
    if not shared_keys.is_reused:
        # A shared table is larger than a private one, so keys that occur only once do not get one.
        shared_keys.is_reused = True
        return dict(zip(shared_keys.keys, mapping.values(), strict=True))
    result: dict[str, Value] = vars(shared_keys.instance_type())
    result.update(zip(shared_keys.keys, mapping.values(), strict=True))
    return result


@functools.lru_cache(maxsize=4096)
def _intern_items(*keys_then_values: Any) -> Mapping[str, Any]:
    """The arguments are flat, because the cache would retain a tuple of 64 bytes for each pair."""
    key_count = len(keys_then_values) // 2
    keys, values = keys_then_values[:key_count], keys_then_values[key_count:]
    return compact_mapping(dict(zip(keys, map(_intern_any, values), strict=True)))


def intern_mapping[Value: (str, int)](mapping: Mapping[str, Value]) -> Mapping[str, Value]:
    return _intern_items(*mapping, *mapping.values()) if mapping else _intern_items()


@functools.lru_cache(maxsize=4096)
def to_timestamp(time: datetime | None) -> float | None:
    """Returns `time` as a Unix timestamp. The cache makes equal times, such as most of a pod's, share one float."""
    return None if time is None else time.timestamp()


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of an object as the API sends it. `doctor --save` writes these, so they never hold a secret."""


class WireOwner(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class WireManager(Wire):
    manager: str = ""
    time: datetime | None = None


class WireMeta(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[WireOwner] = []
    managed_fields: list[WireManager] = []
    finalizers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.annotations:
            self.annotations = {key: value for key, value in self.annotations.items() if _is_retained_annotation(key)}


class WireCondition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class WireObject(Wire):
    metadata: WireMeta


class FrozenStruct(msgspec.Struct, frozen=True, gc=False):
    """An immutable, long-lived value. The garbage collector does not track it, so it must not be part of a cycle."""


class Owner(FrozenStruct, frozen=True):
    group: str
    kind: str
    name: str
    uid: str


class Condition(FrozenStruct, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    since: float | None


class Record(FrozenStruct, frozen=True):
    """The fields of every kind's record. `deleted` is the deletion timestamp of a terminating object."""

    namespace: str
    name: str
    uid: str
    created: float | None
    deleted: float | None
    owner: Owner | None

    @property
    def key(self) -> ObjectKey:
        return self.namespace, self.name


class RecordFields(TypedDict):
    namespace: str
    name: str
    uid: str
    created: float | None
    deleted: float | None
    owner: Owner | None


def extract_record_fields(meta: WireMeta) -> RecordFields:
    """Returns the fields of Record, to pass as keyword arguments to a subclass."""
    return {
        "namespace": _intern_any(meta.namespace),
        "name": meta.name,
        "uid": meta.uid,
        "created": to_timestamp(meta.creation_timestamp),
        "deleted": to_timestamp(meta.deletion_timestamp),
        "owner": find_controller(meta.owner_references),
    }


def find_controller(owners: list[WireOwner]) -> Owner | None:
    for owner in owners:
        if owner.controller:
            return _intern_owner(owner.api_version, owner.kind, owner.name, owner.uid)
    return None


@functools.lru_cache(maxsize=4096)
def _intern_owner(api_version: str, kind: str, name: str, uid: str) -> Owner:
    # Pods' labels often repeat the name and the UID.
    return Owner(
        intern_value(api_version.rpartition("/")[0]), intern_value(kind), intern_value(name), intern_value(uid)
    )


def convert_condition(wire: WireCondition) -> Condition:
    since = to_timestamp(wire.last_transition_time)
    return Condition(
        intern_value(wire.type), intern_value(wire.status), intern_value(wire.reason), intern_value(wire.message), since
    )


def find_condition(conditions: tuple[Condition, ...], type: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type), None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Kind[R: Record]:
    """A kind of object: where the API serves it, and how it becomes a record."""

    kind: str
    group: str
    plural: str
    wire_type: type[WireObject]
    convert: Callable[[Any], R]
    # In order of preference. A custom or optional kind uses the first version served. Empty means any version.
    versions: tuple[str, ...] = ("v1",)
    is_namespaced: bool = True
    is_custom: bool = False
    metadata_only: bool = False
    # A built-in kind that not every cluster serves.
    is_optional: bool = False
    # Groups that serve the same objects, as files may have them.
    other_groups: tuple[str, ...] = ()
    field_selector: str = ""
    # False where the API server reads etcd for every request, and sends no bookmarks.
    has_watch_cache: bool = True
    # Whether `doctor --save` writes an object.
    should_save: Callable[[R], bool] = lambda _: True
    # A subclass of Store, for a kind that does not store every object.
    store_type: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}" if self.is_custom else self.plural

    def format_api_version(self, version: str) -> str:
        return f"{self.group}/{version}" if self.group else version

    def describe_unsupported_versions(self, versions: Sequence[str]) -> str:
        """Returns an error that names `versions`, or an empty string if one of them is supported or there are none."""
        has_fixed_schema = self.versions and (self.is_custom or self.is_optional)
        if not has_fixed_schema or not versions or any(version in self.versions for version in versions):
            return ""
        return (
            f"API version {', '.join(map(self.format_api_version, versions))} is not supported, so findings may be "
            f"missing. gpustall supports {', '.join(self.versions)}"
        )

    def reference(self, record: Record) -> str:
        """Returns `Kind/namespace/name`, the form in which findings list objects."""
        return f"{self.kind}/{record.namespace}/{record.name}"
