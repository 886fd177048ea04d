"""Diagnoses the pods that a queue of KAI or YuniKorn refuses, from its message and the queue's running pods."""

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.gpus import count_gpu_devices, is_placeholder, parse_gpu_fraction
from gpustall.analysis.outlook import OWN_PODS, Ending, Holder, Lifetime, format_holders, predict_outlook
from gpustall.analysis.pod_lifetimes import PodLifetimes, classify_pod
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import Fix, QueueFix, SchedulingDiagnosis
from gpustall.analysis.scheduling.message import format_quotation
from gpustall.analysis.scheduling.message_diagnosis import build_unknown_diagnosis
from gpustall.analysis.scheduling.queue_messages import (
    KAI_GPUS,
    KaiRefusal,
    YuniKornRefusal,
    parse_kai_refusal,
    parse_yunikorn_refusal,
)
from gpustall.analysis.scheduling.scheduler_inactivity import find_scheduling_condition
from gpustall.core.cooperative import Task
from gpustall.domain.events import EVENTS, Event, events_of, is_yunikorn_request_event
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod
from gpustall.domain.resources import format_amount
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store

KAI, YUNIKORN = "KAI", "YuniKorn"
_SCHEDULERS = {"kai-scheduler": KAI, "runai-scheduler": KAI, "yunikorn": YUNIKORN}
_QUEUE_KEYS = ("kai.scheduler/queue", "runai/queue", "yunikorn.apache.org/queue", "queue", "project")
_APPLICATION_KEYS = ("yunikorn.apache.org/app-id", "applicationId", "spark-app-selector")
# The causes that say no more than the queue's message. A pod that fits no node keeps that cause.
_REPLACED_CAUSES = (WaitCause.UNKNOWN, WaitCause.NO_SCHEDULER, WaitCause.QUEUE_QUOTA, WaitCause.GANG_INCOMPLETE)
_KAI_NON_PREEMPTIBLE_PRIORITY = 100
_OTHER_PLACEHOLDERS = Lifetime(Ending.UNKNOWN, "reserved for a gang")


class QueueKey(NamedTuple):
    scheduler: str
    # The queue that the pod names, or else its namespace, by which placement rules usually choose one.
    queue: str
    is_bound: bool


def get_queue_key(pod: Pod) -> QueueKey | None:
    """Returns the key of an unfinished pod of KAI or YuniKorn, and None for other pods. For `Store.grouped`."""
    if (scheduler := _SCHEDULERS.get(pod.spec.scheduler)) is None or pod.is_finished:
        return None
    return QueueKey(scheduler, _find_metadata(pod, _QUEUE_KEYS) or f"/{pod.namespace}", bool(pod.node))


def _find_metadata(pod: Pod, keys: Sequence[str]) -> str:
    return next((value for key in keys if (value := pod.labels.get(key) or pod.annotations.get(key))), "")


class OtherQueueDiagnoser:
    """An instance is valid for one diagnosis."""

    def __init__(self, snapshot: Snapshot, pods: Store[Pod], now: float) -> None:
        self._snapshot, self._now = snapshot, now
        self._groups = pods.grouped(get_queue_key)
        self._are_holders_known = pods.covers("")
        # Only for the queues that refuse a pod.
        self._holders: dict[QueueKey, list[tuple[Pod, Holder]]] = {}
        self._shared_resources: dict[tuple[QueueKey, str], bool] = {}
        self._single_pod_diagnoses: dict[tuple[QueueKey, YuniKornRefusal], SchedulingDiagnosis] = {}

    def update_diagnoses(self, diagnoses: dict[ObjectKey, SchedulingDiagnosis]) -> Task[None]:
        """Replaces the entries of `diagnoses` for the pods that a queue refuses."""
        for key, pods in self._groups.items():
            if not key.is_bound:
                update_queue = self._update_kai_queue if key.scheduler == KAI else self._update_yunikorn_queue
                yield from update_queue(key._replace(is_bound=True), pods, diagnoses)

    def _collect_holders(self, key: QueueKey) -> Task[None]:
        if key not in self._holders:
            lifetimes, self._holders[key] = PodLifetimes(self._snapshot), []
            for pod in self._groups.get(key, {}).values():
                self._holders[key].append((pod, lifetimes.build_holder(pod)))
                yield

    def _may_share_headroom(self, key: QueueKey, resource: str) -> bool:
        """Returns whether another queue may release `resource`. The headroom can be a parent queue's or a user's."""
        if (key, resource) not in self._shared_resources:
            self._shared_resources[key, resource] = not self._are_holders_known or any(
                resource in pod.spec.requests and classify_pod(pod).ending is not Ending.NEVER
                for other_key, pods in self._groups.items()
                if other_key.is_bound and other_key.scheduler == key.scheduler and other_key != key
                for pod in pods.values()
            )
        return self._shared_resources[key, resource]

    def _list_events(self, pod: Pod) -> list[Event]:
        return events_of(self._snapshot.objects(EVENTS), "Pod", *pod.key, pod.uid)

    def _update_kai_queue(
        self, key: QueueKey, pods: Mapping[ObjectKey, Pod], diagnoses: dict[ObjectKey, SchedulingDiagnosis]
    ) -> Task[None]:
        results: dict[str, SchedulingDiagnosis] = {}
        for pod in pods.values():
            if pod.key in diagnoses and diagnoses[pod.key].cause in _REPLACED_CAUSES:
                condition = find_scheduling_condition(pod)
                events = (event for event in self._list_events(pod) if event.reason == "Unschedulable")
                message = condition.message if condition else next((event.message for event in events), "")
                if refusal := parse_kai_refusal(message):
                    yield from self._collect_holders(key)
                    diagnoses[pod.key] = results.get(message) or results.setdefault(
                        message, self._diagnose_kai_refusal(key, refusal, f"{pod.spec.scheduler} says", message)
                    )
            yield

    def _diagnose_kai_refusal(
        self, key: QueueKey, refusal: KaiRefusal, source: str, message: str
    ) -> SchedulingDiagnosis:
        queue, resource, requested, limit, used, is_quota = refusal
        holders = [
            holder._replace(amounts={resource: _get_kai_amount(pod, resource)})
            for pod, holder in self._holders.get(key, ())
            if not is_quota or _is_non_preemptible(pod, holder)
        ]
        # KAI rounds the amounts that it prints. A larger total means that it counts other pods than these.
        if sum(holder.amounts[resource] for holder in holders) > used * 1.01:
            holders = []
        # KAI adds fractions as floating-point numbers, so 0.1 + 0.2 exceeds 0.3.
        effective_limit = min(limit, requested + used - 1)
        prediction = predict_outlook({resource: requested}, {resource: effective_limit}, holders, {resource: used})
        noun, unit = "quota" if is_quota else "limit", "" if resource == KAI_GPUS else f" of {resource}"
        explanation = (
            f"the workload needs {_format_kai_amount(resource, requested)}{unit}, and the {noun} is "
            f"{_format_kai_amount(resource, limit)} in queue {queue}"
        )
        if not prediction.is_over_limit:
            explanation += f", with {_format_kai_amount(resource, used)} in use"
        if requested + used <= limit:
            explanation += ". KAI's sum exceeds that by a rounding error"
        return SchedulingDiagnosis(
            cause=WaitCause.QUEUE_QUOTA,
            outlook=prediction.outlook,
            explanation=explanation,
            evidence=(*self._describe_holders(holders, resource), f"{source}: {format_quotation(message)}"),
            fix=Fix(queue=QueueFix(KAI, queue, resource, noun, _format_kai_amount(resource, requested + used))),
        )

    def _update_yunikorn_queue(
        self, key: QueueKey, pods: Mapping[ObjectKey, Pod], diagnoses: dict[ObjectKey, SchedulingDiagnosis]
    ) -> Task[None]:
        # A gang's own pods get no Event while its placeholders wait, so one Event applies to the application.
        applications: defaultdict[Hashable, list[Pod]] = defaultdict(list)
        latest_events: dict[Hashable, Event] = {}
        for pod in pods.values():
            application = _get_application(pod)
            applications[application].append(pod)
            event = next(filter(_is_yunikorn_decision, self._list_events(pod)), None)
            if event and (application not in latest_events or parse_yunikorn_refusal(event.message)):
                latest_events[application] = event
            yield
        for application, event in latest_events.items():
            yield from self._collect_holders(key)
            members = applications[application]
            if diagnosis := self._diagnose_yunikorn_event(key, event, members):
                quotation = f"yunikorn says: {format_quotation(event.message)}"
                diagnosis = copy.replace(diagnosis, evidence=(*diagnosis.evidence, quotation))
                for pod in members:
                    if pod.key in diagnoses and diagnoses[pod.key].cause in _REPLACED_CAUSES:
                        diagnoses[pod.key] = diagnosis
            yield

    def _diagnose_yunikorn_refusal(
        self, key: QueueKey, refusal: YuniKornRefusal, members: Sequence[Pod]
    ) -> SchedulingDiagnosis:
        application, placeholders = _get_application(members[0]), list(filter(is_placeholder, members))
        requests = sum((Counter(pod.spec.requests) for pod in placeholders), Counter[str]()) or refusal.requested
        holders = [
            holder._replace(
                lifetime=OWN_PODS if placeholders and _get_application(pod) == application else _OTHER_PLACEHOLDERS
            )
            if is_placeholder(pod)
            else holder
            for pod, holder in self._holders.get(key, ())
        ]
        # The message has only the headroom, so the limit is that plus what the queue's pods use.
        used = sum((Counter(holder.amounts) for holder in holders), Counter[str]())
        limits = {resource: available + used[resource] for resource, available in refusal.available.items()}
        prediction = predict_outlook(requests, limits, holders)
        resource = prediction.resource or next(
            (name for name, amount in refusal.requested.items() if amount > refusal.available.get(name, amount)), "pods"
        )
        is_uncertain = not prediction.resource or (
            prediction.outlook is Outlook.STUCK and self._may_share_headroom(key, resource)
        )
        own_amount = sum(holder.amounts.get(resource, 0) for holder in holders if holder.lifetime is OWN_PODS)
        needed = format_amount(resource, requests.get(resource, 0) + own_amount)
        available = format_amount(resource, max(refusal.available.get(resource, 0), 0) + own_amount)
        return SchedulingDiagnosis(
            cause=WaitCause.QUEUE_QUOTA,
            outlook=Outlook.UNKNOWN if is_uncertain else prediction.outlook,
            explanation=f"the {'gang' if placeholders else 'pod'} needs {needed} {resource}, and "
            f"{f'queue {refusal.queue}' if refusal.queue else "its user's quota"} leaves it {available}",
            evidence=self._describe_holders(holders, resource),
            fix=Fix(queue=QueueFix(YUNIKORN, refusal.queue, resource, "max", "")),
        )

    def _diagnose_yunikorn_event(
        self, key: QueueKey, event: Event, members: Sequence[Pod]
    ) -> SchedulingDiagnosis | None:
        if refusal := parse_yunikorn_refusal(event.message):
            if any(map(is_placeholder, members)):
                return self._diagnose_yunikorn_refusal(key, refusal, members)
            return self._single_pod_diagnoses.get((key, refusal)) or self._single_pod_diagnoses.setdefault(
                (key, refusal), self._diagnose_yunikorn_refusal(key, refusal, members)
            )
        if event.message.startswith("Unschedulable"):
            return build_unknown_diagnosis("YuniKorn finds no node for the pod")
        if event.reason != "ApplicationFailed":
            return None
        is_too_large = "cannot fit application" in event.message
        return SchedulingDiagnosis(
            cause=WaitCause.QUEUE_QUOTA if is_too_large else WaitCause.QUEUE_UNAVAILABLE,
            outlook=Outlook.STUCK,
            explanation=f"YuniKorn has rejected the application, because "
            f"{'its gang exceeds the maximum of its queue' if is_too_large else 'no queue accepts it'}",
            fix=Fix(queue=QueueFix(YUNIKORN, "" if key.queue.startswith("/") else key.queue, "", "", "")),
        )

    def _describe_holders(self, holders: Sequence[Holder], resource: str) -> tuple[str, ...]:
        text = format_holders(holders, resource, self._now)
        return (f"The queue's {resource} {'are' if resource == KAI_GPUS else 'is'} held by {text}.",) if text else ()


def _get_application(pod: Pod) -> Hashable:
    return pod.namespace, _find_metadata(pod, _APPLICATION_KEYS) or pod.key


def _is_yunikorn_decision(event: Event) -> bool:
    is_rejection = event.reason == "ApplicationFailed" and "ApplicationRejected" in event.message
    return is_rejection or is_yunikorn_request_event(event)


def _is_non_preemptible(pod: Pod, holder: Holder) -> bool:
    if preemptibility := pod.labels.get("kai.scheduler/preemptibility"):
        return preemptibility == "non-preemptible"
    if priority_class := pod.labels.get("priorityClassName"):
        return priority_class in ("build", "inference")
    if pod.spec.priority:
        return pod.spec.priority >= _KAI_NON_PREEMPTIBLE_PRIORITY
    # KAI gives services and notebooks a non-preemptible class by default.
    return holder.lifetime.ending is not Ending.CAN_END


def _get_kai_amount(pod: Pod, resource: str) -> int:
    if resource == KAI_GPUS:
        return round((parse_gpu_fraction(pod) or count_gpu_devices(pod.spec.requests)) * 1000)
    return pod.spec.requests.get(resource, 0)


def _format_kai_amount(resource: str, amount: int) -> str:
    if resource == "memory":
        return f"{amount / 10**12:g} GB"
    return f"{amount / 1000:g} {'GPU' if resource == KAI_GPUS else 'core'}{'' if amount == 1000 else 's'}"
