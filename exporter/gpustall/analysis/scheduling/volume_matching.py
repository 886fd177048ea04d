"""Compares a claim with PersistentVolumes by the rules of the PV controller's FindMatchingVolume."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from gpustall.core.cache import Cache
from gpustall.core.text import format_list
from gpustall.domain.objects import ObjectKey
from gpustall.domain.resources import format_amount
from gpustall.domain.store import Store
from gpustall.domain.volume_claims import PersistentVolume, StorageSpec, VolumeClaim

# Limits the volumes that cannot match, being claimed or of another class, and are compared only to explain why.
MAX_COMPARED_VOLUMES = 200


class MismatchKind(IntEnum):
    SIZE = auto()
    ACCESS_MODES = auto()
    VOLUME_MODE = auto()
    SELECTOR = auto()
    ATTRIBUTES_CLASS = auto()
    STORAGE_CLASS = auto()
    # Its claim was deleted, and it may still hold that claim's data.
    RELEASED = auto()
    CLAIMED = auto()
    # It is being deleted, or is not in phase Available.
    UNAVAILABLE = auto()


class Mismatch(NamedTuple):
    kind: MismatchKind
    # A predicate whose subject is the volume, such as "has 1Gi, less than the requested 3Gi".
    description: str


class VolumeComparison(NamedTuple):
    volume: PersistentVolume
    # Empty if the volume can be bound to the claim.
    mismatches: tuple[Mismatch, ...]


def format_storage_class(spec: StorageSpec) -> str:
    return f"class {spec.storage_class}" if spec.storage_class else "no class"


def compare_volume(claim: VolumeClaim, request: StorageSpec, volume: PersistentVolume) -> VolumeComparison:
    """Returns every reason for which `volume` cannot be bound to `claim`, whose spec is `request`."""
    return VolumeComparison(volume, tuple(_iter_mismatches(claim, request, volume)))


def _iter_mismatches(claim: VolumeClaim, request: StorageSpec, volume: PersistentVolume) -> Iterator[Mismatch]:
    offer, holder = volume.spec, volume.claim
    has_same_name = holder is not None and (holder.namespace, holder.name) == claim.key
    is_reserved = has_same_name and holder is not None and holder.uid in ("", claim.uid)
    if volume.deleted is not None:
        yield Mismatch(MismatchKind.UNAVAILABLE, "is being deleted")
    if holder and not is_reserved:
        holder_name = f"claim {holder.namespace}/{holder.name}"
        if has_same_name or volume.phase == "Released":
            yield Mismatch(MismatchKind.RELEASED, f"is still bound to the deleted {holder_name}")
        else:
            state = "bound to" if volume.phase == "Bound" else "reserved for"
            yield Mismatch(MismatchKind.CLAIMED, f"is {state} {holder_name}")
    elif not holder and not claim.volume_name and volume.phase != "Available":
        yield Mismatch(MismatchKind.UNAVAILABLE, f"is in phase {volume.phase or 'Pending'}")
    # A claim and a volume that name each other are bound without any check.
    if is_reserved and claim.volume_name:
        return
    if offer.size < request.size:
        sizes = [format_amount("memory", spec.size) for spec in (offer, request)]
        yield Mismatch(MismatchKind.SIZE, f"has a capacity of {sizes[0]}, less than the requested {sizes[1]}")
    if missing_modes := [mode for mode in request.access_modes if mode not in offer.access_modes]:
        modes = format_list(offer.access_modes) or "none"
        yield Mismatch(MismatchKind.ACCESS_MODES, f"lacks access mode {format_list(missing_modes)} (it has {modes})")
    if offer.volume_mode != request.volume_mode:
        yield Mismatch(MismatchKind.VOLUME_MODE, f"has volumeMode {offer.volume_mode}, not {request.volume_mode}")
    if offer.attributes_class != request.attributes_class:
        names = [spec.attributes_class or "none" for spec in (offer, request)]
        yield Mismatch(MismatchKind.ATTRIBUTES_CLASS, f"has VolumeAttributesClass {names[0]}, not {names[1]}")
    if is_reserved:
        return
    if (offer.storage_class or "") != (request.storage_class or ""):
        description = f"has {format_storage_class(offer)}, while the claim has {format_storage_class(request)}"
        yield Mismatch(MismatchKind.STORAGE_CLASS, description)
    if not claim.volume_name and (unmet := [term for term in request.selector if not term.matches(volume.labels)]):
        labels = format_list(f"{term.key}={volume.labels[term.key]}" for term in unmet if term.key in volume.labels)
        description = f"does not match the selector {format_list(unmet)}" + (f" (it has {labels})" if labels else "")
        yield Mismatch(MismatchKind.SELECTOR, description)


def _get_reserving_claim(volume: PersistentVolume) -> ObjectKey | None:
    return (volume.claim.namespace, volume.claim.name) if volume.claim and volume.phase != "Bound" else None


def _get_class_and_state(volume: PersistentVolume) -> tuple[str, bool]:
    """Returns the class of `volume`, and whether it is unclaimed."""
    return volume.spec.storage_class or "", volume.claim is None


class VolumeMatcher(NamedTuple):
    volumes: Store[PersistentVolume]
    cache: Cache[Hashable, Sequence[PersistentVolume]]

    def find_reserved(self, claim: VolumeClaim, request: StorageSpec) -> VolumeComparison | None:
        """Returns the nearest volume whose claimRef has the name of `claim`, or None."""
        volumes = self.volumes.grouped(_get_reserving_claim).get(claim.key, {}).values()
        return _select_nearest([compare_volume(claim, request, volume) for volume in volumes])

    def find_nearest(self, claim: VolumeClaim, request: StorageSpec) -> VolumeComparison | None:
        """Returns the volume with the fewest mismatches, among those of the claim's class and the unclaimed ones."""

        def select_volume() -> list[PersistentVolume]:
            volumes = self._list_candidates(request.storage_class or "")
            nearest = _select_nearest([compare_volume(claim, request, volume) for volume in volumes])
            return [nearest.volume] if nearest else []

        # The claims of one template have equal requests, and share the search.
        selected = self.cache.get(request, self.volumes.revision, select_volume)
        return compare_volume(claim, request, selected[0]) if selected else None

    def has_class(self, storage_class: str) -> bool:
        groups = self.volumes.get_compact_index(_get_class_and_state)
        return (storage_class, True) in groups or (storage_class, False) in groups

    def _list_candidates(self, storage_class: str) -> Sequence[PersistentVolume]:
        def build_candidates() -> list[PersistentVolume]:
            groups = self.volumes.get_compact_index(_get_class_and_state)
            unclaimed_others = (
                volume
                for (name, is_unclaimed), volumes in groups.items()
                if is_unclaimed and name != storage_class
                for volume in volumes.values()
            )
            return [
                *groups.get((storage_class, True), {}).values(),
                *heapq.nsmallest(MAX_COMPARED_VOLUMES, groups.get((storage_class, False), {}).values(), key=_get_name),
                *heapq.nsmallest(MAX_COMPARED_VOLUMES, unclaimed_others, key=_get_name),
            ]

        return self.cache.get(storage_class, self.volumes.revision, build_candidates)


def _get_name(volume: PersistentVolume) -> str:
    return volume.name


def _select_nearest(comparisons: Sequence[VolumeComparison]) -> VolumeComparison | None:
    return min(
        comparisons,
        key=lambda c: (len(c.mismatches), [mismatch.kind for mismatch in c.mismatches], c.volume.name),
        default=None,
    )
