"""Checks requests against the state and limits of Volcano queues, and finds Volcano's own pods."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from gpustall.analysis.outlook import (
    Ending,
    Holder,
    Lifetime,
    format_holders,
    predict_outlook,
    rank_outlook,
    sort_gpus_first,
)
from gpustall.domain.findings import Outlook
from gpustall.domain.podgroups import Queue
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import Amounts, format_amount
from gpustall.domain.store import Store

ROOT_QUEUE = "root"
# Values of the `app` label.
CONTROLLER_COMPONENT, SCHEDULER_COMPONENT = "volcano-controller", "volcano-scheduler"
# Also terminates a cycle of parents.
_MAX_DEPTH = 16


class QueueRefusalReason(StrEnum):
    MISSING = "missing"
    CLOSED = "closed"
    OVER_CAPABILITY = "over_capability"
    CAPABILITY_IN_USE = "capability_in_use"


class QueueRefusal(NamedTuple):
    reason: QueueRefusalReason
    # The work's own queue, or the ancestor that refuses it.
    queue: str
    # A clause: "queue research is closed".
    explanation: str
    resource: str = ""
    outlook: Outlook = Outlook.STUCK
    evidence: tuple[str, ...] = ()


class QueueUsage:
    """The holders of a queue's capability at one time."""

    def __init__(self, holders: Sequence[Holder], now: float) -> None:
        totals: defaultdict[Ending, Counter[str]] = defaultdict(Counter)
        for holder in holders:
            totals[holder.lifetime.ending].update(holder.amounts)
        # A backlog has thousands of groups, which all check the same holders.
        self.totals = [Holder("", amounts, Lifetime(ending)) for ending, amounts in totals.items()]
        self.format_holders = functools.cache(lambda resource: format_holders(holders, resource, now))


type UsageGetter = Callable[[Queue], QueueUsage]


def _get_unknown_usage(queue: Queue) -> QueueUsage:
    return QueueUsage((), 0)


def find_queue_refusal(
    queues: Store[Queue] | None,
    name: str,
    requested: Amounts = frozendict(),
    get_usage: UsageGetter = _get_unknown_usage,
) -> QueueRefusal | None:
    """Returns why queue `name` or an ancestor refuses `requested` on top of its usage, or None.

    The worst outlook takes precedence.
    """
    if queues is None or not name:
        return None
    if queues.covers("") and queues.get("", name) is None:
        return QueueRefusal(QueueRefusalReason.MISSING, name, f"its queue {name} does not exist")
    # Closing a queue closes those below it, which cannot be opened before it is.
    refusals = (
        refusal
        for queue in reversed(list(iter_queue_and_ancestors(queues, name)))
        for refusal in _iter_refusals(queue, requested, get_usage)
    )
    return min(
        refusals,
        key=lambda r: (r.reason is not QueueRefusalReason.CLOSED, rank_outlook(r.outlook), bool(r.evidence)),
        default=None,
    )


def iter_queue_and_ancestors(queues: Store[Queue] | None, name: str) -> Iterator[Queue]:
    """Yields queue `name` and its ancestors, except the root, whose capability is only the cluster's size."""
    for _ in range(_MAX_DEPTH):
        if queues is None or name == ROOT_QUEUE or (queue := queues.get("", name)) is None:
            return
        yield queue
        name = queue.parent


def list_child_queues(queues: Store[Queue], name: str) -> list[str]:
    return sorted(child for _, child in queues.grouped(_get_parent_name).get(name, ()))


def sum_sibling_guarantees(queues: Store[Queue] | None, queue: Queue, resource: str) -> int:
    """Returns the amount of `resource` that `queue` can never use, because it is guaranteed to sibling queues."""
    siblings = queues.grouped(_get_parent_name).get(_get_parent_name(queue) or "", {}) if queues else {}
    return sum(other.guarantee.get(resource, 0) for other in siblings.values() if other.name != queue.name)


def get_volcano_component(pod: Pod) -> str | None:
    """Returns the Volcano component that `pod` runs, or None. It is a key function for `Store.grouped`."""
    component = pod.labels.get("app")
    return component if component in (CONTROLLER_COMPONENT, SCHEDULER_COMPONENT) and not pod.is_finished else None


def list_unready_component_pods(pods: Store[Pod] | None, component: str) -> tuple[str, ...]:
    """Returns references to the pods of `component`, or () if one of them is ready."""
    replicas = pods.grouped(get_volcano_component).get(component, {}).values() if pods else ()
    return () if any(pod.ready for pod in replicas) else tuple(sorted(map(PODS.reference, replicas)))


def _get_parent_name(queue: Queue) -> str | None:
    return None if queue.name == ROOT_QUEUE else queue.parent or ROOT_QUEUE


def _iter_refusals(queue: Queue, requested: Amounts, get_usage: UsageGetter) -> Iterator[QueueRefusal]:
    # Closing is what a closed queue is called while it still has PodGroups. Volcano starts nothing in either.
    if queue.state in ("Closed", "Closing"):
        state = "closed" if queue.state == "Closed" else "closed (its state is Closing)"
        yield QueueRefusal(QueueRefusalReason.CLOSED, queue.name, f"queue {queue.name} is {state}")
    for resource in sort_gpus_first(requested):
        amount, limit, used = requested[resource], queue.capability.get(resource), queue.allocated.get(resource, 0)
        # Volcano reads a CPU or memory capability of 0 as no limit. For any other resource, 0 is 0.
        if limit is None or not amount or (limit <= 0 and resource in ("cpu", "memory")) or used + amount <= limit:
            continue
        need_text, capability = f"it needs {format_amount(resource, amount)} {resource}", format_amount(resource, limit)
        if amount > limit:
            explanation = f"{need_text}, and the capability of queue {queue.name} is {capability}"
            yield QueueRefusal(QueueRefusalReason.OVER_CAPABILITY, queue.name, explanation, resource)
        else:
            explanation = (
                f"{need_text}, and queue {queue.name} uses {format_amount(resource, used)} of its {capability}"
            )
            usage = get_usage(queue)
            outlook = predict_outlook({resource: amount}, {resource: limit}, usage.totals, queue.allocated).outlook
            explanation += ", for work that does not end" if outlook is Outlook.STUCK else ""
            holders = usage.format_holders(resource)
            evidence = (f"In queue {queue.name}, {resource} is held by {holders}.",) if holders else ()
            yield QueueRefusal(
                QueueRefusalReason.CAPABILITY_IN_USE, queue.name, explanation, resource, outlook, evidence
            )
