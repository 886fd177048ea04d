"""PersistentVolumeClaims, PersistentVolumes and StorageClasses: only the fields that decide a binding.

A volume's source and a class's parameters are not read, because they can hold credentials.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from gpustall.domain.constraints import SelectorTerm, WireLabelSelector, convert_selector
from gpustall.domain.objects import (
    FrozenStruct,
    Kind,
    Record,
    Wire,
    WireMeta,
    WireObject,
    extract_record_fields,
    intern_mapping,
    intern_value,
)
from gpustall.domain.resources import parse_quantity

_LEGACY_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


class WireStorage(Wire):
    storage: str | int | float = 0


class WireStorageRequests(Wire):
    requests: WireStorage | None = None


class WireBindingSpec(Wire):
    """The fields that claims and volumes have in common."""

    access_modes: tuple[str, ...] | None = None
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None


class WireVolumeClaimSpec(WireBindingSpec):
    resources: WireStorageRequests | None = None
    selector: WireLabelSelector | None = None
    volume_name: str = ""


class WireClaimReference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class WireVolumeSpec(WireBindingSpec):
    capacity: WireStorage | None = None
    claim_ref: WireClaimReference | None = None


class WirePhase(Wire):
    phase: str = ""


class WireVolumeClaim(WireObject):
    spec: WireVolumeClaimSpec | None = None
    status: WirePhase = msgspec.field(default_factory=WirePhase)


class WirePersistentVolume(WireObject):
    spec: WireVolumeSpec = msgspec.field(default_factory=WireVolumeSpec)
    status: WirePhase = msgspec.field(default_factory=WirePhase)


class WireStorageClass(WireObject):
    provisioner: str = ""
    volume_binding_mode: str = ""


class StorageSpec(FrozenStruct, frozen=True):
    """What a claim requests or a volume offers. Records with equal specs share one."""

    # In thousandths of a byte, like every amount.
    size: int
    access_modes: tuple[str, ...]
    # A claim with None gets the default class, and one with "" gets none.
    storage_class: str | None
    volume_mode: str
    attributes_class: str
    # Empty for a volume.
    selector: SelectorTerm = ()


class VolumeClaim(Record, frozen=True):
    # None if only the metadata was saved.
    spec: StorageSpec | None
    volume_name: str
    phase: str


class ClaimReference(FrozenStruct, frozen=True):
    namespace: str
    name: str
    # Empty if the volume is reserved for any claim of that name.
    uid: str


class PersistentVolume(Record, frozen=True):
    spec: StorageSpec
    labels: Mapping[str, str]
    claim: ClaimReference | None
    phase: str


class StorageClass(Record, frozen=True):
    # Empty if volumes are created only by hand.
    provisioner: str
    # True for volumeBindingMode WaitForFirstConsumer, with which the scheduler starts the binding.
    delays_binding: bool
    is_default: bool


def _convert_spec(
    meta: WireMeta, wire: WireBindingSpec, size: WireStorage | None, selector: WireLabelSelector | None = None
) -> StorageSpec:
    spec = StorageSpec(
        size=parse_quantity(str(size.storage)) if size else 0,
        access_modes=wire.access_modes or (),
        storage_class=meta.annotations.get(_LEGACY_CLASS_ANNOTATION, wire.storage_class_name),
        volume_mode=wire.volume_mode or "Filesystem",
        attributes_class=wire.volume_attributes_class_name or "",
        selector=convert_selector(selector) if selector else (),
    )
    return intern_value(spec)


def _convert_claim(wire: WireVolumeClaim) -> VolumeClaim:
    spec, phase = wire.spec, intern_value(wire.status.phase)
    size = spec.resources.requests if spec and spec.resources else None
    return VolumeClaim(
        **extract_record_fields(wire.metadata),
        spec=_convert_spec(wire.metadata, spec, size, spec.selector) if spec else None,
        volume_name=spec.volume_name if spec else "",
        phase=phase,
    )


def _convert_volume(wire: WirePersistentVolume) -> PersistentVolume:
    claim = wire.spec.claim_ref
    return PersistentVolume(
        **extract_record_fields(wire.metadata),
        spec=_convert_spec(wire.metadata, wire.spec, wire.spec.capacity),
        labels=intern_mapping(wire.metadata.labels),
        claim=ClaimReference(intern_value(claim.namespace), claim.name, claim.uid) if claim else None,
        phase=intern_value(wire.status.phase),
    )


def _convert_storage_class(wire: WireStorageClass) -> StorageClass:
    return StorageClass(
        **extract_record_fields(wire.metadata),
        provisioner="" if wire.provisioner == "kubernetes.io/no-provisioner" else wire.provisioner,
        delays_binding=wire.volume_binding_mode == "WaitForFirstConsumer",
        is_default=any(wire.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS_ANNOTATIONS),
    )


VOLUME_CLAIMS = Kind(
    kind="PersistentVolumeClaim",
    group="",
    plural="persistentvolumeclaims",
    wire_type=WireVolumeClaim,
    convert=_convert_claim,
)
VOLUMES = Kind(
    kind="PersistentVolume",
    group="",
    plural="persistentvolumes",
    wire_type=WirePersistentVolume,
    convert=_convert_volume,
    is_namespaced=False,
)
STORAGE_CLASSES = Kind(
    kind="StorageClass",
    group="storage.k8s.io",
    plural="storageclasses",
    wire_type=WireStorageClass,
    convert=_convert_storage_class,
    is_namespaced=False,
)
STORAGE_KINDS: tuple[Kind[Any], ...] = (VOLUME_CLAIMS, VOLUMES, STORAGE_CLASSES)
