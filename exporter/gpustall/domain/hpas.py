"""HorizontalPodAutoscalers."""

import msgspec

from gpustall.domain.objects import (
    Condition,
    Int64,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireObject,
    convert_condition,
    extract_record_fields,
    find_condition,
    intern_value,
)


class WireTarget(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""


class WireHpaSpec(Wire):
    scale_target_ref: WireTarget = msgspec.field(default_factory=WireTarget)
    min_replicas: Int64 = 1


class WireHpaStatus(Wire):
    current_replicas: Int64 = 0
    desired_replicas: Int64 = 0
    conditions: list[WireCondition] | None = None


class WireHpa(WireObject):
    spec: WireHpaSpec = msgspec.field(default_factory=WireHpaSpec)
    status: WireHpaStatus = msgspec.field(default_factory=WireHpaStatus)


class Hpa(Record, frozen=True):
    # False until its controller has written a condition.
    is_evaluated: bool
    failure: Condition | None
    replicas: int
    desired_replicas: int
    is_at_maximum: bool
    min_replicas: int
    target_kind: str
    target_name: str


def _convert_hpa(wire: WireHpa) -> Hpa:
    # ScalingDisabled is normal for a target at 0 replicas, and a back-off is a pause between two resizes.
    failing = tuple(
        convert_condition(condition)
        for condition in wire.status.conditions or ()
        if condition.status == "False"
        and condition.reason != "ScalingDisabled"
        and not condition.reason.startswith("Backoff")
    )
    failure = find_condition(failing, "AbleToScale") or find_condition(failing, "ScalingActive")
    is_limited = any(
        (condition.status, condition.reason) == ("True", "TooManyReplicas")
        for condition in wire.status.conditions or ()
    )
    return Hpa(
        **extract_record_fields(wire.metadata),
        is_evaluated=bool(wire.status.conditions),
        failure=failure,
        replicas=wire.status.current_replicas,
        desired_replicas=wire.status.desired_replicas,
        # The condition keeps its last value while the target has 0 replicas.
        is_at_maximum=is_limited and wire.status.current_replicas > 0,
        min_replicas=wire.spec.min_replicas,
        target_kind=intern_value(wire.spec.scale_target_ref.kind),
        target_name=wire.spec.scale_target_ref.name,
    )


HPAS = Kind(
    kind="HorizontalPodAutoscaler",
    group="autoscaling",
    plural="horizontalpodautoscalers",
    wire_type=WireHpa,
    convert=_convert_hpa,
    versions=("v2",),
)


def get_scalable_target(hpa: Hpa) -> tuple[str, str, str] | None:
    """Returns the namespace, kind and name of the target if it can be scaled in, or None. For `Store.grouped`."""
    # KEDA scales below its HPA's minReplicas by itself.
    is_at_minimum = 0 < hpa.replicas <= hpa.min_replicas and not (hpa.owner and hpa.owner.group == "keda.sh")
    return None if is_at_minimum else (hpa.namespace, hpa.target_kind, hpa.target_name)
