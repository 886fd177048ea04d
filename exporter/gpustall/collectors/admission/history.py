"""Records rejections from store changes, because a rejected pod can be deleted before the next diagnosis."""

import math
from collections import Counter, OrderedDict
from collections.abc import Container
from typing import NamedTuple

from gpustall.analysis.rejections import Rejection, find_rejection
from gpustall.collectors.admission.causes import DEVICE_CAUSES
from gpustall.core.clock import SteadyClock
from gpustall.core.metrics import LabeledCounter
from gpustall.domain.objects import ObjectKey, Owner
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import ALL_NAMESPACES

ANY_POD = ""
RETENTION_SECONDS = 6 * 3600.0
MAX_EXAMPLES = 20
MAX_DELETED_UIDS = 20_000
_SWEEP_INTERVAL_SECONDS = 600.0


class NodeCause(NamedTuple):
    node: str
    cause: str


class RejectionWindow:
    """One node's rejections for one cause. Its times are on the SteadyClock, except the pod timestamps."""

    def __init__(self, window: float) -> None:
        self.last_time = -math.inf
        # Taken from the pods, so that they are comparable with other pods' timestamps despite node clock skew.
        self.first_pod_timestamp = math.inf
        self.last_pod_timestamp = -math.inf
        self.last_resource = ""
        # The pods that were added, deleted or updated since the last report.
        self.changed_keys: set[ObjectKey] = set()
        # The latest rejected pod of each owner, with its time. It describes a run whose pods were all deleted.
        self.examples: dict[tuple[str, Owner | None], tuple[float, Pod]] = {}
        self._window = window
        self._counts_by_second: Counter[int] = Counter()
        self._run_start = math.inf
        self._oldest_retained_second = -math.inf
        self._is_compacted = True

    def add(self, timestamp: float, pod_timestamp: float, resource: str) -> None:
        self.last_time = max(self.last_time, timestamp)
        self.first_pod_timestamp = min(self.first_pod_timestamp, pod_timestamp)
        self.last_pod_timestamp, self.last_resource = max(
            (self.last_pod_timestamp, self.last_resource), (pod_timestamp, resource)
        )
        self._counts_by_second[math.floor(timestamp)] += 1
        self._is_compacted = False

    def add_example(self, timestamp: float, pod: Pod) -> None:
        owner = pod.namespace, pod.owner
        if owner not in self.examples or timestamp >= self.examples[owner][0]:
            self.examples[owner] = timestamp, pod
        if len(self.examples) > MAX_EXAMPLES:
            del self.examples[min(self.examples, key=lambda key: self.examples[key][0])]

    def list_recent_examples(self, now: float) -> list[Pod]:
        return [pod for timestamp, pod in self.examples.values() if timestamp >= math.floor(now - self._window)]

    def count_recent(self, now: float) -> int:
        oldest = math.floor(now - self._window)
        return (
            0
            if self.last_time < oldest
            else sum(count for second, count in self._counts_by_second.items() if second >= oldest)
        )

    def compute_run_start(self) -> float:
        """Returns the time of the first rejection of the latest run. No gap within a run exceeds the window."""
        if not self._is_compacted:
            self._compact_counts()
        return self._run_start

    def _compact_counts(self) -> None:
        seconds = sorted(self._counts_by_second, reverse=True)
        start = seconds[0]
        for second in seconds:
            if start - second > self._window:
                break
            start = second
        self._run_start = min(start, self._run_start) if start <= self._oldest_retained_second else start
        retained_seconds = [second for second in seconds if seconds[0] - second <= self._window]
        self._counts_by_second = Counter({second: self._counts_by_second[second] for second in retained_seconds})
        self._oldest_retained_second = retained_seconds[-1]
        self._is_compacted = True


class RejectionHistory:
    def __init__(self, snapshot: Snapshot, counter: LabeledCounter, window: float) -> None:
        self.clock = SteadyClock(snapshot.clock, is_continuous=snapshot.is_continuous)
        self.windows: dict[NodeCause, RejectionWindow] = {}
        self._snapshot = snapshot
        self._counter = counter
        self._window = window
        self._pods = snapshot.get_store(PODS)
        # By node and then by extended resource or ANY_POD: the latest start of a pod that was admitted.
        self._admission_times: dict[str, dict[str, float]] = {}
        # An API server that lags can list a deleted pod once more.
        self._deleted_uids: OrderedDict[str, None] = OrderedDict()
        self._next_sweep = self.clock.get_time() + _SWEEP_INTERVAL_SECONDS
        for pod in self._pods:
            self._on_pod_change(None, pod, True)
        self._pods.subscribe(self._on_pod_change)

    def get_last_admission_time(self, node: str, resource: str = ANY_POD) -> float:
        return self._admission_times.get(node, {}).get(resource, -math.inf)

    def has_admitted_since(self, key: NodeCause) -> bool:
        """Returns whether the node has admitted a pod since the last rejection for `key`.

        For a cause in DEVICE_CAUSES, the admitted pod must request the same resource.
        """
        (node, cause), window = key, self.windows[key]
        resource = window.last_resource if cause in DEVICE_CAUSES else ANY_POD
        if cause in DEVICE_CAUSES and not resource:
            return False
        admission_time = self.get_last_admission_time(node, resource)
        # Timestamps are whole seconds, so the first admitted pod often has the same one as the last rejected pod.
        return admission_time >= window.last_pod_timestamp and admission_time > window.first_pod_timestamp

    def evict_windows(self, keys_with_pods: Container[NodeCause], limit: int, now: float) -> None:
        """Evicts the windows that are not in `keys_with_pods` if they have expired, or if they exceed `limit`.

        `now` is on the SteadyClock.
        """
        oldest = now - max(RETENTION_SECONDS, self._window)
        evictable_windows = sorted(
            (window.last_time, key) for key, window in self.windows.items() if key not in keys_with_pods
        )
        for index, (last_time, key) in enumerate(evictable_windows):
            if last_time < oldest or index < len(evictable_windows) - limit:
                del self.windows[key]
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_INTERVAL_SECONDS
            self._admission_times = {
                node: self._admission_times[node] for node, _ in self.windows if node in self._admission_times
            }

    def _on_pod_change(self, old: Pod | None, new: Pod | None, initial: bool) -> None:
        is_same_pod = old is not None and new is not None and old.uid == new.uid
        previous_rejection = old and find_rejection(old)
        if old and previous_rejection:
            if window := self.windows.get(NodeCause(old.node, previous_rejection.cause)):
                window.changed_keys.add(old.key)
            if not is_same_pod and old.uid:
                self._deleted_uids[old.uid] = None
                if len(self._deleted_uids) > MAX_DELETED_UIDS:
                    self._deleted_uids.popitem(last=False)
        if new is None:
            return
        if rejection := find_rejection(new):
            is_duplicate = bool(is_same_pod and previous_rejection) or new.uid in self._deleted_uids
            had_run = bool(is_same_pod and old and old.has_kubelet_status)
            self._record_rejection(
                new, rejection, is_duplicate=is_duplicate, is_watch_event=not initial, had_run=had_run
            )
        elif new.started is not None and not (is_same_pod and old and old.started == new.started):
            self._record_admission(new, new.started)

    def _record_rejection(
        self, pod: Pod, rejection: Rejection, *, is_duplicate: bool, is_watch_event: bool, had_run: bool
    ) -> None:
        key = NodeCause(pod.node, rejection.cause)
        if key not in self.windows:
            self.windows[key] = RejectionWindow(self._window)
        elif is_duplicate:
            self.windows[key].changed_keys.add(pod.key)
            return
        window, now, wall_time = self.windows[key], self.clock.get_time(), self._snapshot.clock.get_wall_time()
        window.changed_keys.add(pod.key)
        is_watch_event = is_watch_event and self._snapshot.is_continuous and not is_duplicate
        # A pod that is rejected after a kubelet restart keeps the start time of its first admission.
        pod_timestamp = pod.failed_at or (
            wall_time if is_watch_event and had_run else pod.started or pod.scheduled_at or pod.created or wall_time
        )
        source = self._pods.sources.get(pod.namespace) or self._pods.sources.get(ALL_NAMESPACES)
        if not self._snapshot.is_continuous:
            timestamp = pod_timestamp
        elif is_watch_event and source and source.up:
            timestamp = now
        else:
            # The pod was listed at start-up or after an outage, so the rejection may be much older than `now`.
            timestamp = min(now, pod_timestamp - self.clock.get_wall_offset())
        window.add(timestamp, pod_timestamp, rejection.resource)
        if self._snapshot.is_continuous:
            window.add_example(timestamp, pod)
            # Adding 0 starts the series, so that increase() sees the next rejection.
            self._counter.add(int(is_watch_event), node=pod.node, **rejection._asdict())

    def _record_admission(self, pod: Pod, start_time: float) -> None:
        admission_times = self._admission_times.setdefault(pod.node, {})
        for resource in (ANY_POD, *pod.spec.requests):
            if ("/" in resource or resource == ANY_POD) and start_time >= admission_times.get(resource, start_time):
                admission_times[resource] = start_time
