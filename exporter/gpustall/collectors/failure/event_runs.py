"""Reads how a pod's run ended from its Events, which outlive it by an hour."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.pod_runs import format_job_replica, parse_eviction_resource
from gpustall.collectors.failure.records import FailedRun
from gpustall.domain.events import Event
from gpustall.domain.findings import Cause
from gpustall.domain.objects import ObjectKey, Owner
from gpustall.domain.store import Store

# A generated name is a prefix of at most 58 characters and 5 random ones.
_MAX_PREFIX_LENGTH = 58
_GENERATED_NAME = re.compile(r"(.+-|.{58})[bcdfghjklmnpqrstvwxz2456789]{5}")
# The pods of an Indexed Job. Kubernetes shortens the Job's name, and never the index.
_INDEXED_PREFIX = re.compile(r"(.+)-(\d{1,9})-")
# The pods of Kubeflow's and Volcano's jobs, such as bert-worker-3, and of StatefulSets.
_STABLE_NAME = re.compile(r"(.+?)(?:-(?:master|worker|launcher|chief|ps|evaluator|server))?-\d{1,9}")
_PREEMPTION = re.compile(r"Preempted by (?:a pod|pod (\S+)|(\S+/\S+)) on node (\S+)")
# A pod can outlive these Events, so they explain only a Job that has failed.
SURVIVABLE_REASONS = ("BackOff", "NodeNotReady")
_AUTOSCALER_NAMES = {"karpenter": "Karpenter"}


def classify_event(event: Event) -> Cause | None:
    """Returns the cause if `event` says that its pod was stopped, or that its container failed, and otherwise None."""
    if event.involved.kind != "Pod":
        return None
    match event.reason:
        case "Preempted" | "Preempting":
            return causes.PREEMPTED
        case "Evict":
            # Volcano and KAI. Volcano also evicts to rebalance nodes.
            return causes.NODE_DRAINED if "shuffle" in event.message else causes.PREEMPTED
        case "Evicted":
            return causes.EVICTED if event.is_warning else causes.NODE_DRAINED
        case "ScaleDown":
            return causes.NODE_DRAINED
        case "TaintManagerEviction" if event.message.startswith("Marking for deletion"):
            return causes.NODE_LOST
        case "NodeNotReady":
            return causes.NODE_LOST
        case "DeadlineExceeded":
            return causes.DEADLINE_EXCEEDED
        case "BackOff" if "restarting failed container" in event.message:
            return causes.UNKNOWN
    return None


def convert_event(event: Event, owner: Owner | None = None, replica: str = "") -> FailedRun:
    """Returns the run that `event`, which has a cause, describes."""
    cause, actor, node = classify_event(event) or causes.UNKNOWN, "", event.host
    if cause is causes.PREEMPTED:
        match = _PREEMPTION.match(event.message)
        # Up to Kubernetes 1.25 the message names the preemptor. Later it has the UID, and `related` has the name.
        name = event.related.removeprefix("Pod/") if event.related.startswith("Pod/") else match and match[2]
        actor, node = f"pod {name}" if name else "", match[3] if match else node
    elif cause is causes.EVICTED:
        actor = parse_eviction_resource(event.message)
    elif cause is causes.NODE_DRAINED:
        actor = _AUTOSCALER_NAMES.get(event.component, event.component)
    return FailedRun(
        cause=cause,
        time=event.last_seen,
        pod_name=event.involved.name,
        pod_uid=event.involved.uid,
        node=node,
        owner=owner,
        replica=replica or event.involved.name,
        message=f"Event {event.reason}{event.component and f' from {event.component}'}: {event.message.strip()}",
        actor=actor,
        has_pod_survived=event.reason in SURVIVABLE_REASONS,
    )


def add_event_details(run: FailedRun, event_run: FailedRun) -> FailedRun:
    """Returns `run`, which is from a pod's status, with what `event_run` adds, such as the preemptor's name."""
    if event_run.cause is not run.cause or not event_run.actor:
        return run
    return replace(run, actor=event_run.actor, message=event_run.message)


def list_owner_names(pod_name: str) -> list[str]:
    """Returns the names that the controller of the pod `pod_name` can have, by the controllers' naming rules."""
    if generated := _GENERATED_NAME.fullmatch(pod_name):
        indexed = _INDEXED_PREFIX.fullmatch(generated[1])
        return [generated[1].removesuffix("-"), *([indexed[1]] if indexed else [])]
    return [stable[1]] if (stable := _STABLE_NAME.fullmatch(pod_name)) else []


def get_first_owner_name(event: Event) -> ObjectKey | None:
    """A key function for `Store.grouped`."""
    names = list_owner_names(event.involved.name) if classify_event(event) else []
    return (event.involved.namespace, names[0]) if names else None


def get_second_owner_name(event: Event) -> ObjectKey | None:
    """A key function for `Store.grouped`."""
    names = list_owner_names(event.involved.name) if classify_event(event) else []
    return (event.involved.namespace, names[1]) if names[1:] else None


def iter_owner_runs(events: Store[Event], namespace: str, owner: Owner, *, is_indexed: bool) -> Iterator[FailedRun]:
    """Yields a run for each Event of a pod that, by its name, belongs or belonged to `owner`."""
    is_job = (owner.group, owner.kind) == ("batch", "Job")
    for event in _iter_named_events(events, namespace, owner.name, is_indexed=is_indexed):
        generated = _GENERATED_NAME.fullmatch(event.involved.name)
        if is_job or owner.kind == "ReplicaSet":
            if generated is None:
                continue
            indexed = _INDEXED_PREFIX.fullmatch(generated[1]) if is_indexed else None
            replica = format_job_replica(owner.name, indexed[2] if indexed else "") if is_job else ""
            yield replace(convert_event(event, owner), replica=replica)
        elif generated is None:
            yield convert_event(event, owner)


def _iter_named_events(events: Store[Event], namespace: str, name: str, *, is_indexed: bool) -> Iterable[Event]:
    if not is_indexed:
        prefix = f"{name}-"[:_MAX_PREFIX_LENGTH].removesuffix("-")
        return events.grouped(get_first_owner_name).get((namespace, prefix), {}).values()
    index = events.grouped(get_second_owner_name)
    # The name is shortened by as much as the index and its two dashes need.
    prefixes = {name[: _MAX_PREFIX_LENGTH - 2 - digit_count] for digit_count in range(1, 6)}
    return [event for prefix in sorted(prefixes) for event in index.get((namespace, prefix), {}).values()]
