"""Explains why a pod's PersistentVolumeClaim is missing or not bound."""

import copy
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import ClaimFault, ClaimFix, Fix, SchedulingDiagnosis
from gpustall.analysis.scheduling.explanations import explain_missing_claim
from gpustall.analysis.scheduling.volume_matching import (
    MismatchKind,
    VolumeComparison,
    VolumeMatcher,
    compare_volume,
    format_storage_class,
)
from gpustall.core.cache import Cache
from gpustall.core.text import format_list
from gpustall.domain.events import EVENTS, Event, events_of
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.volume_claims import (
    STORAGE_CLASSES,
    VOLUME_CLAIMS,
    VOLUMES,
    PersistentVolume,
    StorageClass,
    StorageSpec,
    VolumeClaim,
)

_MISSING_CLASS = re.compile(r'storageclass\.storage\.k8s\.io "([^"]{1,253})" not found')
_FAULT_BY_MISMATCH = {
    MismatchKind.RELEASED: ClaimFault.VOLUME_RELEASED,
    MismatchKind.CLAIMED: ClaimFault.VOLUME_CLAIMED,
}
_ABSENT_CLASS_FAULTS = (ClaimFault.CLASS_MISSING, ClaimFault.NO_DEFAULT_CLASS)
# No error is stated for these, and they normally end within seconds.
_PROGRESS_FAULTS = (ClaimFault.PROVISIONING, ClaimFault.BINDING)


class _ClaimReason(NamedTuple):
    # None if the objects that were read do not show the reason.
    fault: ClaimFault | None
    explanation: str = ""
    volume: str = ""
    evidence: tuple[str, ...] = ()


def _get_unbound_claim_owner(claim: VolumeClaim) -> ObjectKey | None:
    """Returns the pod of an unbound generic ephemeral volume, whose spec does not name the claim."""
    is_ephemeral = claim.owner is not None and claim.owner.kind == "Pod" and claim.phase != "Bound"
    return (claim.namespace, claim.owner.name) if claim.owner and is_ephemeral else None


def _describe_comparison(comparison: VolumeComparison) -> str:
    descriptions = ", and ".join(mismatch.description for mismatch in comparison.mismatches)
    return f"PersistentVolume {comparison.volume.name} {descriptions}"


def _build_mismatch_reason(prefix: str, comparison: VolumeComparison) -> _ClaimReason:
    faults = (_FAULT_BY_MISMATCH[m.kind] for m in comparison.mismatches if m.kind in _FAULT_BY_MISMATCH)
    explanation = f"{prefix}{_describe_comparison(comparison)}"
    return _ClaimReason(next(faults, ClaimFault.NO_MATCHING_VOLUME), explanation, comparison.volume.name)


class VolumeDiagnoser:
    def __init__(self, snapshot: Snapshot, cache: Cache[Hashable, Sequence[PersistentVolume]]) -> None:
        self._claims = snapshot.objects(VOLUME_CLAIMS)
        self._volumes = snapshot.objects(VOLUMES)
        self._classes = snapshot.objects(STORAGE_CLASSES)
        self._events = snapshot.objects(EVENTS)
        # A comparison with only some of the volumes could miss the one that matches.
        self._matcher = VolumeMatcher(self._volumes, cache) if self._volumes and self._volumes.covers("") else None

    def covers_claims(self, namespace: str) -> bool:
        return self._claims is not None and self._claims.covers(namespace)

    def may_await_binding(self, pod: Pod) -> bool:
        """Returns whether the scheduler may have chosen a node for `pod`, and be waiting for a volume to be bound."""
        for name in pod.spec.constraints.volume_claims:
            claim = self._claims.get(pod.namespace, name) if self._claims else None
            if claim is None or claim.phase != "Bound":
                return True
            storage_class = self._find_class(claim.spec)
            volume = self._volumes.get("", claim.volume_name) if self._volumes else None
            # A volume that was provisioned for this pod shows that the scheduler has processed the pod.
            if (
                storage_class
                and storage_class.delays_binding
                and volume
                and (volume.created or 0) >= (pod.created or 0)
            ):
                return True
        return False

    def find_blocker(self, pod: Pod) -> SchedulingDiagnosis | None:
        """Returns a diagnosis if a claim of `pod` is known to be missing or unable to bind.

        kube-scheduler reports such a claim, but Volcano reports only that the gang is not ready.
        """
        if self._claims is None:
            return None
        for name in pod.spec.constraints.volume_claims if self._claims.covers(pod.namespace) else ():
            if self._claims.get(pod.namespace, name) is None:
                return SchedulingDiagnosis(
                    cause=WaitCause.VOLUME_MISSING, outlook=Outlook.STUCK, explanation=explain_missing_claim(name)
                )
        diagnosis = self._diagnose_claims(pod)
        fault = diagnosis.fix.claim.fault if diagnosis and diagnosis.fix.claim else None
        return diagnosis if fault and fault not in (*_PROGRESS_FAULTS, ClaimFault.NODE_AFFINITY) else None

    def add_reason(self, pod: Pod, diagnosis: SchedulingDiagnosis) -> SchedulingDiagnosis:
        """Returns `diagnosis`, which the scheduler's message gave the cause VOLUME_UNBOUND, with the claim's reason."""
        if detailed := self._diagnose_claims(pod):
            evidence = (*detailed.evidence, *diagnosis.evidence)
            return copy.replace(
                diagnosis,
                explanation=detailed.explanation,
                evidence=evidence,
                fix=detailed.fix,
                can_clear=detailed.can_clear,
            )
        claims = self._list_claims(pod)
        if claims and len(claims) >= len(pod.spec.constraints.volume_claims) and all(claim.spec for claim in claims):
            note = "The pod's claims are no longer Pending, so the scheduler should try the pod again."
            return copy.replace(diagnosis, evidence=(note, *diagnosis.evidence), can_clear=True)
        note = "The pod's PersistentVolumeClaims were not read in full, so they were not compared with any volume."
        return copy.replace(diagnosis, evidence=(note, *diagnosis.evidence))

    def _list_claims(self, pod: Pod) -> list[VolumeClaim]:
        if (claims := self._claims) is None:
            return []
        named = filter(None, (claims.get(pod.namespace, name) for name in pod.spec.constraints.volume_claims))
        owned = claims.grouped(_get_unbound_claim_owner).get(pod.key, {})
        return [*named, *(owned[key] for key in sorted(owned))]

    def _diagnose_claims(self, pod: Pod) -> SchedulingDiagnosis | None:
        """Diagnoses the unbound claim of `pod` that is least likely to bind, or returns None if there is none."""
        diagnoses = [
            self._diagnose_claim(claim, claim.spec)
            for claim in self._list_claims(pod)
            if claim.spec and claim.phase in ("Pending", "")
        ]
        if not diagnoses:
            return None
        # A claim that waits for its first consumer stays unbound for as long as another claim blocks the pod.
        first, *others = sorted(diagnoses, key=lambda d: (d.fix.claim and d.fix.claim.fault) or len(ClaimFault) + 1)
        evidence = (f"{other.explanation}." for other in others[:3] if not other.can_clear)
        return copy.replace(first, evidence=(*first.evidence, *evidence))

    def _diagnose_claim(self, claim: VolumeClaim, request: StorageSpec) -> SchedulingDiagnosis:
        events = events_of(self._events, VOLUME_CLAIMS.kind, claim.namespace, claim.name, claim.uid)
        warning = next((event for event in events if event.is_warning), None)
        reason = (
            self._check_named_volume(claim, request)
            if claim.volume_name
            else self._check_any_volume(claim, request, warning)
        )
        evidence = list(reason.evidence)
        if warning:
            evidence.append(f"Event {warning.reason} of claim {claim.name}: {warning.message}")
        unread = [
            name
            for name, store in (("PersistentVolumes", self._volumes), ("StorageClasses", self._classes))
            if not (store and store.covers(""))
        ]
        if unread and reason.fault in (None, ClaimFault.NO_MATCHING_VOLUME):
            evidence.append(f"{' and '.join(unread)} were not read, so the claim was not compared with them.")
        state = f", because {reason.explanation}" if reason.explanation else " to a volume"
        return SchedulingDiagnosis(
            cause=WaitCause.VOLUME_UNBOUND,
            outlook=Outlook.STUCK,
            explanation=f"PersistentVolumeClaim {claim.name} is not bound{state}",
            evidence=tuple(evidence),
            fix=Fix(claim=ClaimFix(claim.name, reason.fault, reason.volume, request.storage_class or "")),
            can_clear=reason.fault in (*_PROGRESS_FAULTS, ClaimFault.PROVISIONING_FAILED),
        )

    def _find_class(self, request: StorageSpec | None) -> StorageClass | None:
        return self._classes.get("", request.storage_class or "") if self._classes and request else None

    def _check_named_volume(self, claim: VolumeClaim, request: StorageSpec) -> _ClaimReason:
        volume = self._volumes.get("", claim.volume_name) if self._volumes else None
        if volume is None:
            explanation = f"its volumeName is {claim.volume_name}, and no such PersistentVolume exists"
            return _ClaimReason(ClaimFault.NO_MATCHING_VOLUME, explanation) if self._matcher else _ClaimReason(None)
        comparison = compare_volume(claim, request, volume)
        if comparison.mismatches:
            return _build_mismatch_reason("the requested ", comparison)
        return _build_match_reason(volume, delays_binding=False)

    def _check_any_volume(self, claim: VolumeClaim, request: StorageSpec, warning: Event | None) -> _ClaimReason:
        """Returns the reason for a claim that accepts any matching volume."""
        storage_class, matcher = self._find_class(request), self._matcher
        delays_binding = storage_class is not None and storage_class.delays_binding
        reserved = matcher.find_reserved(claim, request) if matcher else None
        if reserved and not reserved.mismatches:
            return _build_match_reason(reserved.volume, delays_binding=False)
        failure = warning if warning and warning.reason == "ProvisioningFailed" else None
        if storage_class and storage_class.provisioner:
            return _build_provisioning_reason(storage_class, has_failed=failure is not None)
        nearest = matcher.find_nearest(claim, request) if matcher else None
        if nearest and not nearest.mismatches:
            return _build_match_reason(nearest.volume, delays_binding=delays_binding)
        nearest = reserved or nearest

        class_reason = self._check_class(request, failure) if storage_class is None else None
        # Volumes that are created by hand need no StorageClass object, and no default class.
        is_static = matcher is not None and (reserved is not None or matcher.has_class(request.storage_class or ""))
        if class_reason and not (is_static and class_reason.fault in _ABSENT_CLASS_FAULTS):
            nearest_evidence = (f"{_describe_comparison(nearest)}.",) if nearest else ()
            return class_reason._replace(evidence=(*class_reason.evidence, *nearest_evidence))
        if storage_class:
            note = f"StorageClass {storage_class.name} has no provisioner"
        else:
            note = class_reason.explanation if class_reason else 'the claim has storageClassName ""'
        if nearest is None:
            existing = f"no PersistentVolume with {format_storage_class(request)} exists, and " if matcher else ""
            return _ClaimReason(ClaimFault.NO_MATCHING_VOLUME, f"{existing}none is provisioned: {note}")
        reason = _build_mismatch_reason("no volume matches it: ", nearest)
        return reason._replace(evidence=(f"No volume is provisioned for claim {claim.name}, because {note}.",))

    def _check_class(self, request: StorageSpec, failure: Event | None) -> _ClaimReason | None:
        """Returns the reason for a claim whose StorageClass was not found, or None if it requests no class."""
        classes = self._classes if self._classes and self._classes.covers("") else None
        if request.storage_class == "":
            return None
        names = sorted(storage_class.name for storage_class in classes or ())
        evidence = (f"The cluster's StorageClasses are: {format_list(names, 10) or 'none'}.",) if classes else ()
        if request.storage_class is None:
            if classes is None:
                return _ClaimReason(None, evidence=("The claim names no StorageClass, so it needs a default one.",))
            if any(storage_class.is_default for storage_class in classes):
                return _ClaimReason(ClaimFault.BINDING, "the default StorageClass has not been assigned to it yet")
            explanation = "it names no StorageClass, and the cluster has no default one"
            return _ClaimReason(ClaimFault.NO_DEFAULT_CLASS, explanation, evidence=evidence)
        if classes or (failure and _MISSING_CLASS.search(failure.message)):
            explanation = f"StorageClass {request.storage_class} does not exist"
            return _ClaimReason(ClaimFault.CLASS_MISSING, explanation, evidence=evidence)
        if failure:
            return _ClaimReason(
                ClaimFault.PROVISIONING_FAILED, f"provisioning with class {request.storage_class} fails"
            )
        return _ClaimReason(None)


def _build_match_reason(volume: PersistentVolume, *, delays_binding: bool) -> _ClaimReason:
    if delays_binding:
        explanation = (
            f"the volumes that match it, such as {volume.name}, are tied to nodes that cannot take the pod, "
            "or are needed for its other claims"
        )
        return _ClaimReason(ClaimFault.NODE_AFFINITY, explanation, volume.name)
    explanation = f"the controller has not yet bound it to PersistentVolume {volume.name}, which matches"
    return _ClaimReason(ClaimFault.BINDING, explanation, volume.name)


def _build_provisioning_reason(storage_class: StorageClass, *, has_failed: bool) -> _ClaimReason:
    provisioner = f"provisioner {storage_class.provisioner} of StorageClass {storage_class.name}"
    if has_failed:
        return _ClaimReason(ClaimFault.PROVISIONING_FAILED, f"{provisioner} fails to create its volume")
    return _ClaimReason(ClaimFault.PROVISIONING, f"{provisioner} has not created its volume")
