"""ScaledObjects and ScaledJobs, which share one record, and the HPAs that KEDA creates for them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial

import msgspec

from gpustall.collectors.keda.triggers import MAX_QUERY_LENGTH, Trigger, WireTrigger, convert_trigger, parse_go_boolean
from gpustall.core.sources import SourceState
from gpustall.domain.hpas import WireTarget
from gpustall.domain.objects import (
    Condition,
    FrozenStruct,
    Int64,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireObject,
    convert_condition,
    extract_record_fields,
    find_condition,
    to_timestamp,
)
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import Workload

MAX_TRIGGERS = 64
CONDITION_TYPES = ("Ready", "Active", "Fallback", "Paused", "HPAActive")
PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"
PAUSED = "autoscaling.keda.sh/paused"
_PAUSED_SCALE_IN = "autoscaling.keda.sh/paused-scale-in"
_PAUSED_SCALE_OUT = "autoscaling.keda.sh/paused-scale-out"
HPA_CREATION_ERRORS = ("failed to ensure HPA is correctly created", "Failed to ensure HPA is correctly created")
_NO_CONDITION = Condition("", "", "", "", None)


class WireFallback(Wire):
    replicas: Int64 = 0


class WireModifiers(Wire):
    formula: str = ""


class WireAdvanced(Wire):
    scaling_modifiers: WireModifiers | None = None


class WireScalerSpec(Wire):
    advanced: WireAdvanced | None = None
    scale_target_ref: WireTarget | None = None
    polling_interval: Int64 = 30
    idle_replica_count: Int64 | None = None
    min_replica_count: Int64 = 0
    max_replica_count: Int64 = 100
    fallback: WireFallback | None = None
    triggers: list[WireTrigger] | None = None


class WireHealth(Wire):
    status: str = ""


class WireScalerStatus(Wire):
    conditions: list[WireCondition] | None = None
    hpa_name: str = ""
    last_active_time: datetime | None = None
    external_metric_names: list[str] | None = None
    health: dict[str, WireHealth] | None = None


class WireScaler(WireObject):
    spec: WireScalerSpec = msgspec.field(default_factory=WireScalerSpec)
    status: WireScalerStatus = msgspec.field(default_factory=WireScalerStatus)


class Target(FrozenStruct, frozen=True):
    namespace: str
    api_version: str
    kind: str
    name: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Scaler(Record, frozen=True):
    kind: str
    # A ScaledJob has none.
    target: Target | None
    triggers: tuple[Trigger, ...]
    polling_interval: int
    idle_replicas: int | None
    min_replicas: int
    max_replicas: int
    fallback_replicas: int | None
    conditions: tuple[Condition, ...]
    # The last write to an object that is not ready. KEDA writes to a working one at every poll.
    last_write_time: float | None
    hpa_name: str
    failing_metrics: tuple[str, ...]
    formula: str
    last_active_time: float | None
    # The annotations that stop it from scaling out.
    pause_annotations: tuple[str, ...]
    # Whether all scaling is paused on purpose.
    is_paused: bool
    # Paused=True, with no pause annotation.
    is_stuck_paused: bool
    # The value of the paused-replicas annotation, where KEDA cannot read it.
    invalid_paused_replicas: str | None

    def get_condition(self, type: str) -> Condition:
        """Returns the condition of this `type`, or one with empty fields if there is none."""
        return find_condition(self.conditions, type) or _NO_CONDITION

    def has_condition(self, type: str) -> bool:
        return self.get_condition(type).status == "True"

    @property
    def workload(self) -> Workload:
        if self.target is None:
            return Workload(self.name, self.kind, "keda.sh")
        return Workload(self.target.name, self.target.kind, self.target.group)

    @property
    def reference(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def labels(self) -> dict[str, str]:
        return {"namespace": self.namespace, "kind": self.kind, "name": self.name}

    @property
    def kubectl_name(self) -> str:
        return Workload(self.name, self.kind, "keda.sh").kubectl_name

    @property
    def lacks_target_name(self) -> bool:
        ready = self.get_condition("Ready")
        return ready.status == "False" and ready.message.endswith("scaleTargetRef.name is missing")

    @property
    def refuses_target(self) -> bool:
        """Whether KEDA reports that it cannot read the target's scale."""
        ready = self.get_condition("Ready")
        return ready.status == "False" and (
            ready.reason == "ErrorGettingCurrentReplicas" or "correct scaleTargetRef" in ready.message
        )

    @property
    def should_run(self) -> bool:
        """Whether KEDA's own status says that it should keep the target above 0."""
        if not self.has_condition("Ready") or self.is_paused or self.pause_annotations or not self.max_replicas:
            return False
        # With a fallback, a failing trigger leaves the count alone and Ready true.
        keeps_minimum = self.min_replicas > 0 and self.idle_replicas is None and self.fallback_replicas is None
        return self.has_condition("Active") or keeps_minimum

    @property
    def reports_healthy(self) -> bool:
        """Whether its status claims that KEDA is polling its triggers without errors."""
        return self.has_condition("Ready") and not (
            self.has_condition("Fallback") or self.failing_metrics or self.is_stuck_paused
        )

    @property
    def reports_failure(self) -> bool:
        return not self.is_paused and (not self.has_condition("Ready") or self.has_condition("Fallback"))


def _convert_scaler(kind: str, wire: WireScaler) -> Scaler:
    spec, status, annotations = wire.spec, wire.status, wire.metadata.annotations
    if len(spec.triggers or ()) > MAX_TRIGGERS:
        raise ValueError(f"spec.triggers has more than the limit of {MAX_TRIGGERS} triggers")
    conditions = tuple(
        convert_condition(condition) for condition in status.conditions or () if condition.type in CONDITION_TYPES
    )
    paused_replicas = annotations.get(PAUSED_REPLICAS) if kind == "ScaledObject" else None
    is_count = paused_replicas is None or re.fullmatch(r"\+?[0-9]{1,10}", paused_replicas)
    is_ready = any((condition.type, condition.status) == ("Ready", "True") for condition in conditions)
    write_times = (manager.time.timestamp() for manager in wire.metadata.managed_fields if manager.time)
    # status.health keeps the entry of a trigger that has been removed.
    current_metrics = status.external_metric_names
    failing = [name for name, health in (status.health or {}).items() if health.status == "Failing"]
    modifiers = spec.advanced.scaling_modifiers if spec.advanced else None
    # Pausing one direction also sets Paused=True, and the scaler must still work in the other.
    pauses = [key for key in (PAUSED, _PAUSED_SCALE_IN, _PAUSED_SCALE_OUT) if _is_set(annotations, key)]
    if paused_replicas is not None:
        pauses.append(PAUSED_REPLICAS)
    unexplained_pause = not pauses and any(
        (condition.type, condition.status) == ("Paused", "True") for condition in conditions
    )
    # A pasted status may come without the object's annotations.
    is_excerpt = wire.metadata.creation_timestamp is None
    return Scaler(
        **extract_record_fields(wire.metadata),
        kind=kind,
        target=_convert_target(wire.metadata.namespace, spec.scale_target_ref),
        triggers=tuple(convert_trigger(index, trigger) for index, trigger in enumerate(spec.triggers or ())),
        polling_interval=spec.polling_interval,
        idle_replicas=spec.idle_replica_count,
        min_replicas=spec.min_replica_count,
        max_replicas=spec.max_replica_count,
        fallback_replicas=spec.fallback.replicas if spec.fallback else None,
        conditions=conditions,
        last_write_time=None if is_ready else max(write_times, default=None),
        hpa_name=status.hpa_name,
        failing_metrics=tuple(sorted(name for name in failing if not current_metrics or name in current_metrics)),
        formula=modifiers.formula[:MAX_QUERY_LENGTH] if modifiers else "",
        last_active_time=to_timestamp(status.last_active_time),
        pause_annotations=tuple(key for key in pauses if key != _PAUSED_SCALE_IN),
        is_paused=PAUSED in pauses or PAUSED_REPLICAS in pauses or (unexplained_pause and is_excerpt),
        is_stuck_paused=unexplained_pause and not is_excerpt,
        invalid_paused_replicas=None if is_count else paused_replicas,
    )


def _convert_target(namespace: str, wire: WireTarget | None) -> Target | None:
    if wire is None or not wire.name:
        return None
    api_version, kind = wire.api_version or "apps/v1", wire.kind or "Deployment"
    # KEDA looks these two up by group alone, so an old version in the reference still works.
    if api_version.startswith("apps/") and kind in ("Deployment", "StatefulSet"):
        api_version = "apps/v1"
    return Target(namespace, api_version, kind, wire.name)


def _is_set(annotations: Mapping[str, str], key: str) -> bool:
    """Returns whether annotation `key` is true. KEDA treats a value that is not a boolean as true."""
    return key in annotations and parse_go_boolean(annotations[key]) is not False


def _build_scaler_kind(kind: str) -> Kind[Scaler]:
    return Kind(
        kind=kind,
        group="keda.sh",
        plural=f"{kind.lower()}s",
        wire_type=WireScaler,
        convert=partial(_convert_scaler, kind),
        versions=("v1alpha1",),
        is_custom=True,
    )


SCALED_OBJECTS = _build_scaler_kind("ScaledObject")
SCALED_JOBS = _build_scaler_kind("ScaledJob")
SCALER_KINDS = (SCALED_OBJECTS, SCALED_JOBS)


def iter_scalers(snapshot: Snapshot) -> Iterator[Scaler]:
    for kind in SCALER_KINDS:
        yield from snapshot.objects(kind) or ()


def get_target_key(scaler: Scaler) -> tuple[str, ...] | None:
    """Returns a key for the target that ignores its API version, or None if `scaler` is paused, deleted or has none."""
    target = scaler.target
    if target is None or scaler.is_paused or scaler.deleted is not None:
        return None
    return target.namespace, target.group, target.kind.lower(), target.name


def get_probe_idle_state(
    snapshot: Snapshot, kinds: Iterable[Kind[Scaler]], detail: str
) -> tuple[SourceState, str] | None:
    """Returns the source state of a probe with no requests. It is idle only if the scalers could be read."""
    sources = [source for kind in kinds for source in snapshot.get_store(kind).sources.values()]
    if any(source.state is SourceState.STARTING for source in sources):
        return None
    failed_source = next((source for source in sources if not source.up and not source.is_idle), None)
    return (
        (failed_source.state, f"{failed_source.name} cannot be read")
        if failed_source
        else (SourceState.NOT_CONFIGURED, detail)
    )
