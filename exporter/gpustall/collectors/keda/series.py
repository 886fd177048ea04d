"""The series of a scaler, apart from those that its problems carry."""

import re
from collections.abc import Iterator

from gpustall.collectors.keda import causes, metrics
from gpustall.collectors.keda.problems import ScalerInputs
from gpustall.core.metrics import Samples

_WORD = re.compile(r"[A-Za-z]{0,64}")
_NOT_BLOCKING = {cause.name for cause in causes.NOT_BLOCKING}


def build_series(inputs: ScalerInputs) -> Samples:
    samples, scaler, response = Samples(), inputs.scaler, inputs.target.answer
    labels = scaler.labels
    samples.set(metrics.READY, int(scaler.has_condition("Ready")), **labels)
    samples.set(metrics.PAUSED, int(scaler.is_paused), **labels)
    samples.set(metrics.BLOCKED, 0, **labels)
    samples.set(metrics.MAX_REPLICAS, scaler.max_replicas, **labels)
    for condition in scaler.conditions:
        status, reason = (text if _WORD.fullmatch(text) else "Other" for text in (condition.status, condition.reason))
        samples.set(metrics.CONDITION, 1, **labels, condition=condition.type, status=status, reason=reason)
    for check in _iter_skipped_checks(inputs):
        samples.set(metrics.UNCHECKED, 1, **labels, check=check)
    for partition in inputs.partitions:
        samples.set(metrics.PARTITION_INFO, 1, **labels, partition=partition)
    if scaler.target is not None:
        samples.set(metrics.TARGET_INFO, 1, **labels, **scaler.workload.labels)
    if response is not None and response.replicas is not None:
        samples.set(metrics.TARGET_REPLICAS, response.replicas, **labels)
    for index, result in enumerate(inputs.queries):
        if result.answer is not None and result.answer.value is not None:
            samples.set(metrics.QUERY_VALUE, result.answer.value, **labels, trigger=str(index))
    return samples


def mark_blocked(samples: Samples) -> None:
    """Sets BLOCKED for each blocking problem. Call it last: a problem has a series only after its grace period."""
    for namespace, kind, name, cause in samples.get_family(metrics.PROBLEM):
        if cause not in _NOT_BLOCKING:
            samples.set(metrics.BLOCKED, 1, namespace=namespace, kind=kind, name=name)


def _iter_skipped_checks(inputs: ScalerInputs) -> Iterator[str]:
    scaler = inputs.scaler
    if scaler.kind == "ScaledObject" and (inputs.target.answer is None or inputs.target.failure):
        yield "target"
    triggers = zip(scaler.triggers, inputs.queries, strict=True)
    if any(trigger.has_external_source and (result.answer is None or result.failure) for trigger, result in triggers):
        yield "query"
    if (
        scaler.hpa_name
        and not scaler.is_paused
        and not inputs.has_hpa_data
        and not scaler.get_condition("HPAActive").status
    ):
        yield "hpa"
