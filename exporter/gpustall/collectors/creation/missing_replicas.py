"""Finds the controllers that lack pods, and the latest creation error of each."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gpustall.analysis.volcano_jobs import VOLCANO_JOBS, VolcanoJob
from gpustall.collectors.creation.children import ChildLookup
from gpustall.collectors.creation.creation_errors import Refusal, parse_refusal
from gpustall.collectors.creation.refusal_events import get_refused_object
from gpustall.core.cache import Cache
from gpustall.domain.events import EVENTS, Event, InvolvedObject
from gpustall.domain.objects import Condition, Kind, find_condition
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.workloads import (
    CONTROLLER_KINDS,
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    REPLICA_SETS,
    STATEFUL_SETS,
    CronJob,
    Job,
    PodController,
    ReplicaSet,
    Workload,
    WorkloadResolver,
    resolve_controller_workload,
)

# Controllers back off for up to 1,000 seconds, so an Event this old can still be the latest attempt.
MAX_RETRY_SECONDS = 1200
# Event recorders send only one Event in five minutes for an object that has had many.
_MIN_RETRY_SECONDS = 360
# An unchanged Event is evaluated again at this interval, because the result depends on its age.
_RECHECK_SECONDS = 10
MAX_UNEXPLAINED = 1000

_KINDS = {(kind.group, kind.kind): kind for kind in (*CONTROLLER_KINDS, VOLCANO_JOBS)}
# Only these record a refusal in their status.
_KINDS_WITH_CONDITION: tuple[Kind[Any], ...] = (REPLICA_SETS, DEPLOYMENTS)
_KINDS_WITHOUT_CONDITION: tuple[Kind[Any], ...] = (JOBS, STATEFUL_SETS, DAEMON_SETS)
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_SCHEDULED_MINUTE = re.compile(r'-(\d{8,10})" is ')


@dataclass(frozen=True, kw_only=True)
class ReplicaDeficit:
    namespace: str
    # What creates the pods, such as a ReplicaSet, and the workload that it belongs to.
    owner: Workload
    uid: str
    workload: Workload
    # None if the owner is known only from an Event.
    controller: PodController | None = None
    # Set if the pod exists and a claim that it needs was refused.
    pod: Pod | None = None
    # Empty if no Event or condition has an error.
    message: str = ""
    start_time: float | None = None
    last_refusal_time: float | None = None
    # Whether the objects do not show that the state has persisted since `start_time`, as with a stale Event.
    is_unconfirmed: bool = False

    @functools.cached_property
    def refusal(self) -> Refusal:
        return parse_refusal(self.message)

    @property
    def missing_replicas(self) -> int:
        if isinstance(self.controller, CronJob):
            return self.controller.desired_replicas or 1
        return max(self.controller.missing_replicas if self.controller else 0, 1)


def _find_failure_condition(controller: PodController) -> Condition | None:
    for type, reason in (("Progressing", "ReplicaSetCreateError"), ("ReplicaFailure", "FailedCreate")):
        if (condition := find_condition(controller.conditions, type)) and condition.reason == reason:
            return condition
    return None


def has_failure(controller: PodController) -> bool | None:
    return (
        True if controller.conditions and controller.deleted is None and _find_failure_condition(controller) else None
    )


def _is_run_elsewhere(controller: PodController) -> bool:
    """Returns whether MultiKueue creates the pods of `controller` in another cluster."""
    return isinstance(controller, Job) and controller.managed_by == _MULTIKUEUE


def get_deficit_namespace(controller: PodController) -> str | None:
    """Returns the namespace of `controller` if it lacks pods and is not delaying them on purpose, or else None."""
    if not controller.missing_replicas or controller.deleted is not None or controller.created is None:
        return None
    # A Job backs off after a pod fails. A StatefulSet waits for each pod to be ready.
    if isinstance(controller, Job):
        return None if controller.failed or controller.managed_by else controller.namespace
    return controller.namespace if controller.ready_replicas >= controller.current_replicas else None


class DeficitFinder:
    """Finds replica deficits from Events, conditions and replica counts. An instance is valid for one diagnosis."""

    def __init__(self, snapshot: Snapshot, children: ChildLookup, now: float) -> None:
        self._snapshot, self._children, self._now = snapshot, children, now
        self._stores = {key: snapshot.objects(kind) for key, kind in _KINDS.items()}
        self._pods = snapshot.objects(PODS)
        self._deficits: dict[tuple[str, Workload], ReplicaDeficit] = {}

    def collect_deficits(self, cache: Cache[InvolvedObject, ReplicaDeficit | None]) -> Iterator[None]:
        """Fills `deficits`. Yields None at each point where it can be suspended."""
        events = self._snapshot.objects(EVENTS)
        groups = events.grouped(get_refused_object) if events else {}
        latest_events = {
            involved: max(group.values(), key=lambda event: event.sort_key) for involved, group in groups.items()
        }
        revisions = [store and store.revision for store in (self._pods, *self._stores.values())]
        event_deficits = yield from cache.refresh(
            latest_events,
            lambda involved: self._find_event_deficit(involved, latest_events[involved]),
            inputs=lambda involved: (latest_events[involved], self._resolve_owner(involved)),
            context=lambda _: (revisions, self._now // _RECHECK_SECONDS),
        )
        for deficit in event_deficits.values():
            self._add_deficit(deficit)
        for kind in _KINDS_WITH_CONDITION:
            store = self._stores[kind.group, kind.kind]
            for controller in store.grouped(has_failure).get(True, {}).values() if store else ():
                self._add_deficit(self._find_condition_deficit(kind, controller))
                yield
        self._drop_duplicates()
        explained_counts = Counter(namespace for namespace, _ in self._deficits)
        for kind in _KINDS_WITHOUT_CONDITION:
            store = self._stores[kind.group, kind.kind]
            # If a namespace has MAX_UNEXPLAINED refusals, further Events were probably dropped at the Event limit.
            controller_groups = store.grouped(get_deficit_namespace).items() if store else ()
            candidates = (
                controller
                for namespace, group in controller_groups
                if explained_counts[namespace] < MAX_UNEXPLAINED
                for controller in group.values()
            )
            for controller in itertools.islice(candidates, MAX_UNEXPLAINED):
                self._add_deficit(self._find_unexplained_deficit(kind, controller))
                yield

    @property
    def deficits(self) -> list[ReplicaDeficit]:
        return list(self._deficits.values())

    def _add_deficit(self, deficit: ReplicaDeficit | None) -> None:
        if deficit is not None:
            self._deficits[deficit.namespace, deficit.owner] = deficit

    def _resolve_owner(self, involved: InvolvedObject) -> tuple[Workload, Store[Any] | None, Any]:
        """Returns the owner that `involved` names, the store of its kind, and its record. The last two may be None."""
        # Some reporters leave out the API version.
        group = involved.group or next((group for group, kind in _KINDS if kind == involved.kind), "")
        store = self._pods if involved.kind == "Pod" else self._stores.get((group, involved.kind))
        return (
            Workload(involved.name, involved.kind, group),
            store,
            store.get(involved.namespace, involved.name) if store else None,
        )

    def _find_event_deficit(self, involved: InvolvedObject, event: Event) -> ReplicaDeficit | None:
        owner, store, record = self._resolve_owner(involved)
        if record is None and store is not None and store.covers(involved.namespace):
            return None
        if record is not None and (record.deleted is not None or (record.uid and involved.uid not in ("", record.uid))):
            return None
        deficit = ReplicaDeficit(
            namespace=involved.namespace,
            owner=owner,
            uid=involved.uid,
            workload=resolve_controller_workload(owner, record, event.last_seen),
            message=event.message,
            start_time=event.first_seen or None,
            last_refusal_time=event.last_seen or None,
        )
        if isinstance(record, Pod):
            if record.node or record.is_finished:
                return None
            workload = WorkloadResolver(self._snapshot).resolve(record)
            return self._check_event_age(replace(deficit, pod=record, workload=workload), event)
        # A Job that a quota throttles keeps creating pods, and the quota itself shows whether that still holds.
        is_throttled = isinstance(record, Job) and record.current_replicas and deficit.refusal.overruns
        if (
            event.last_seen
            and not is_throttled
            and self._children.has_child_created_since(event.last_seen, involved.namespace, owner, involved.uid)
        ):
            return None
        if record is None or record.desired_replicas is None:
            return None if "already exists" in event.message else self._check_event_age(deficit, event)
        return self._check_controller_status(replace(deficit, controller=record), record, event)

    def _check_event_age(self, deficit: ReplicaDeficit, event: Event) -> ReplicaDeficit | None:
        """Returns `deficit` while `event` is recent enough, given that the retry interval doubles.

        Only the Event shows whether the owner still needs the pods.
        """
        seconds_since_event = self._now - event.last_seen if event.last_seen else 0
        retry_seconds = min(max(2 * (event.last_seen - event.first_seen), _MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)
        return deficit if seconds_since_event <= retry_seconds else None

    def _check_controller_status(
        self, deficit: ReplicaDeficit, controller: PodController, event: Event
    ) -> ReplicaDeficit | None:
        is_recent = self._now - event.last_seen <= MAX_RETRY_SECONDS
        if isinstance(controller, CronJob):
            # The Job may have run and been deleted since. It tries again at least at each scheduled time.
            minute = _SCHEDULED_MINUTE.search(event.message)
            refused_run = int(minute[1]) * 60 if minute else event.last_seen
            return (
                deficit if controller.desired_replicas and (controller.last_scheduled_at or 0) < refused_run else None
            )
        if not controller.missing_replicas or self._is_superseded(deficit) or _is_run_elsewhere(controller):
            return None
        if isinstance(controller, Job) and controller.started_at is not None:
            if event.last_seen < controller.started_at or (
                not is_recent and (controller.failed or controller.succeeded)
            ):
                return None
            deficit = replace(deficit, start_time=max(event.first_seen, controller.started_at))
        if isinstance(controller, VolcanoJob):
            return deficit
        if isinstance(controller, ReplicaSet):
            # Its condition, which is read next, is what confirms the Event.
            return replace(deficit, is_unconfirmed=True)
        if is_recent:
            return deficit
        return replace(deficit, is_unconfirmed=True) if get_deficit_namespace(controller) else None

    def _is_superseded(self, deficit: ReplicaDeficit) -> bool:
        """Returns whether a newer ReplicaSet replaces the controller, whose template then needs no fix."""
        old = deficit.controller
        if not isinstance(old, ReplicaSet) or old.owner is None:
            return False
        siblings = self._children.iter_controllers(old.namespace, deficit.workload, old.owner.uid)
        return any(
            isinstance(sibling, ReplicaSet) and sibling.revision > old.revision and sibling.desired_replicas
            for sibling in siblings
        )

    def _find_condition_deficit(self, kind: Kind[Any], controller: PodController) -> ReplicaDeficit | None:
        condition = _find_failure_condition(controller)
        deficit = self._build_deficit(kind, controller)
        if condition is None or not controller.desired_replicas:
            return None
        if kind is REPLICA_SETS and (not controller.missing_replicas or self._is_superseded(deficit)):
            return None
        # A Deployment copies its ReplicaSet's condition.
        replica_sets = self._children.iter_controllers(controller.namespace, deficit.owner, controller.uid)
        if kind is DEPLOYMENTS and condition.type == "ReplicaFailure" and any(replica_sets):
            return None
        deficit = replace(
            deficit, message=condition.message, start_time=condition.since, last_refusal_time=condition.since
        )
        # The condition keeps its first text, so a later Event is more accurate.
        key = controller.namespace, deficit.owner
        event_deficit = self._deficits.get(key)
        if event_deficit is not None and (event_deficit.last_refusal_time or 0) >= (condition.since or 0):
            return replace(deficit, message=event_deficit.message, last_refusal_time=event_deficit.last_refusal_time)
        return deficit

    def _drop_duplicates(self) -> None:
        """Drops the deficits that duplicate another.

        An operator can copy its child's Event, and input files can have a Deployment without its ReplicaSet.
        """
        deployments = self._stores[DEPLOYMENTS.group, DEPLOYMENTS.kind]
        parents = {
            (deficit.namespace, Workload(parent.name, parent.kind, parent.group))
            for deficit in self._deficits.values()
            if deficit.controller and (parent := deficit.controller.owner)
        }
        for key, deficit in list(self._deficits.items()):
            if deficit.controller is not None or deficit.pod is not None:
                continue
            if key in parents:
                del self._deficits[key]
            elif deficit.workload.kind == "Deployment" != deficit.owner.kind and deployments is not None:
                if deployments.get(deficit.namespace, deficit.workload.name) is None:
                    continue
                del self._deficits[key]
                if (deployment_deficit := self._deficits.get((deficit.namespace, deficit.workload))) is not None:
                    self._add_deficit(
                        replace(
                            deployment_deficit, message=deficit.message, last_refusal_time=deficit.last_refusal_time
                        )
                    )

    def _find_unexplained_deficit(self, kind: Kind[Any], controller: PodController) -> ReplicaDeficit | None:
        deficit = self._build_deficit(kind, controller)
        if (controller.namespace, deficit.owner) in self._deficits:
            return None
        # The status lags, or cannot be written, while the pods do exist.
        pods = self._children.list_pods(controller.namespace, deficit.owner, controller.uid)
        if len(pods) > controller.current_replicas + (controller.succeeded if isinstance(controller, Job) else 0):
            return None
        if isinstance(controller, Job) and not pods and not controller.succeeded:
            return replace(deficit, start_time=controller.started_at or controller.created)
        last_progress = max((record.created or 0 for record in (controller, *pods)), default=None)
        return replace(deficit, start_time=last_progress, is_unconfirmed=True)

    def _build_deficit(self, kind: Kind[Any], controller: PodController) -> ReplicaDeficit:
        owner = Workload(controller.name, kind.kind, kind.group)
        return ReplicaDeficit(
            namespace=controller.namespace,
            owner=owner,
            uid=controller.uid,
            workload=resolve_controller_workload(owner, controller, self._now),
            controller=controller,
        )
