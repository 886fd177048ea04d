"""Reports the scheduled pods that do not run, or do not terminate."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpustall.analysis.gang_members import get_gang_key
from gpustall.analysis.node_repair import get_daemon_node
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.startup import causes, links, metrics
from gpustall.collectors.startup.aggregates import AggregateBuilder, AggregateCandidate, build_candidate
from gpustall.collectors.startup.attribution import BATCH_SIZE, StartupProblemKey, StuckPod, group_stuck_pods
from gpustall.collectors.startup.context import ProblemContext, ProblemContextBuilder, find_gpu_role
from gpustall.collectors.startup.history import HealthyPodIndex, get_template_key
from gpustall.collectors.startup.pod_diagnosis import PodFailureClassifier
from gpustall.collectors.startup.pod_failure import PodFailure, strip_runtime_ids
from gpustall.collectors.startup.problems import build_startup_problem
from gpustall.collectors.startup.pull_messages import get_failing_registry
from gpustall.collectors.startup.settings import StartupSettings
from gpustall.core.cache import Cache
from gpustall.core.options import Settings
from gpustall.domain.dra import DEVICE_CLASSES, RESOURCE_CLAIMS
from gpustall.domain.events import EVENTS, Event, events_of
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS, Pod, is_node_daemon
from gpustall.domain.problems import Problem
from gpustall.domain.resource_slices import RESOURCE_SLICES
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState
from gpustall.domain.workloads import JOBS, OWNER_KINDS, WorkloadResolver


class _StartupDiagnosis(NamedTuple):
    stuck: StuckPod | None = None
    valid_until: float = math.inf


def _is_unhealthy(pod: Pod) -> bool | None:
    return True if pod.failure_details else None


def _build_candidate(
    group_key: StartupProblemKey, group: Sequence[StuckPod], context: ProblemContext, states: Sequence[GraceState]
) -> AggregateCandidate:
    return build_candidate(build_startup_problem(group_key, group, context, states), group)


class StartupCollector(ProblemCollector):
    name = "startup"
    stage = Stage.STARTUP
    summary = "Pods that have a node and do not run or do not terminate, and whether the node or workload is to blame."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    kinds = (
        PODS,
        NODES,
        EVENTS,
        *OWNER_KINDS,
        POD_GROUPS,
        NATIVE_POD_GROUPS,
        RESOURCE_CLAIMS,
        RESOURCE_SLICES,
        DEVICE_CLASSES,
    )
    timed_by = (PODS, NODES, EVENTS)
    settings_groups = (StartupSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._startup_settings = settings.get_group(StartupSettings)
        self._diagnoses: Cache[ObjectKey, _StartupDiagnosis] = self.cache()
        self._problems: Cache[StartupProblemKey, AggregateCandidate] = self.cache()
        self._aggregates = AggregateBuilder(self.cache())
        self._previous_diagnoses: dict[ObjectKey, _StartupDiagnosis] = {}
        pods = snapshot.get_store(PODS)
        self._healthy_pods = HealthyPodIndex(pods, self.cache())
        # Creating the indexes here fills them incrementally during the initial list, not in one blocking pass.
        for key_function in (_is_unhealthy, get_gang_key, get_daemon_node):
            pods.grouped(key_function)
        snapshot.get_store(EVENTS).subscribe(self._on_event_change)

    def _on_event_change(self, old: Event | None, new: Event | None, initial: bool) -> None:
        if (event := new or old) and event.involved.kind == "Pod":
            self._diagnoses.invalidate((event.involved.namespace, event.involved.name))

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        if (pods := self.snapshot.objects(PODS)) is None:
            return
        nodes, events = self.snapshot.objects(NODES), self.snapshot.objects(EVENTS)
        unhealthy_pods, workloads = pods.grouped(_is_unhealthy).get(True, {}), WorkloadResolver(self.snapshot)
        event_scopes = {scope for scope, source in events.sources.items() if source.is_usable} if events else set()

        def find_node(pod: Pod) -> Node | None:
            return nodes.get("", pod.node) if nodes else None

        def get_cache_context(key: ObjectKey) -> object:
            pod = unhealthy_pods[key]
            return find_node(pod), workloads.resolve(pod), event_scopes, self._has_finished_job(pod)

        def diagnose_pod(key: ObjectKey) -> _StartupDiagnosis:
            pod = unhealthy_pods[key]
            pod_events = events_of(events, "Pod", *key, pod.uid) if event_scopes & {"", pod.namespace} else None
            return self._diagnose_pod(pod, find_node(pod), pod_events, workloads, now)

        self._previous_diagnoses = yield from self._diagnoses.refresh(
            unhealthy_pods,
            diagnose_pod,
            inputs=unhealthy_pods.__getitem__,
            context=get_cache_context,
            valid_until=lambda diagnosis: diagnosis.valid_until,
            now=now,
        )
        reported_pods, grace_states = [], {}
        for batch in itertools.batched(self._previous_diagnoses.items(), BATCH_SIZE, strict=False):
            for key, (stuck, _) in batch:
                if stuck and (grace_state := self._check_grace(stuck)) is not GraceState.PENDING:
                    reported_pods.append(stuck)
                    grace_states[key] = grace_state
            yield None
        groups = yield from group_stuck_pods(reported_pods, self._healthy_pods, now)
        context_builder = ProblemContextBuilder(self.snapshot, pods, self._healthy_pods, groups, grace_states)
        candidates, confirmed_count = [], 0
        for group_key, group in groups.items():
            states = [grace_states[stuck.pod.key] for stuck in group]
            confirmed_count += len(states) - states.count(GraceState.SUSPECTED)
            inputs = group_key, group, context_builder.build_context(group_key, group), states
            candidates.append(self._problems.get(group_key, inputs, functools.partial(_build_candidate, *inputs)))
            yield candidates[-1].problem
        yield from self._aggregates.iter_problems(candidates)
        report.set(metrics.AFFECTED_PODS, confirmed_count)

    def _has_finished_job(self, pod: Pod) -> bool:
        if not (pod.is_finished and pod.owner and pod.owner.kind == "Job" and (jobs := self.snapshot.objects(JOBS))):
            return False
        job = jobs.get(pod.namespace, pod.owner.name)
        return job is not None and bool(job.outcome)

    def _check_grace(self, stuck: StuckPod) -> GraceState:
        failure = stuck.failure
        key = (stuck.pod.key, stuck.pod.uid) if failure.start_time is None else None
        # A controller normally removes its finalizer, and the kubelet an evicted pod, at once.
        is_brief = failure.error.cause in (causes.TERMINATING_FINALIZER, causes.TERMINATING_NODE_LOST)
        grace = Grace(failure.grace_period, failure.start_time, key, can_clear=not failure.has_error, is_brief=is_brief)
        return self.timer.check(grace)

    def _is_node_setup(self, pod: Pod, node: Node | None, failure: PodFailure) -> bool:
        """Returns whether `failure` is normal for a daemon until the node's driver, toolkit or network is installed."""
        if not (is_node_daemon(pod) or find_gpu_role(pod)) or failure.error.is_permanent or failure.failed_at:
            return False
        if failure.error.cause is causes.RUNTIME_HANDLER_MISSING:
            return True
        if not (node and node.created and failure.start_time):
            return False
        return failure.start_time - node.created < self._startup_settings.slow_after

    def _diagnose_pod(
        self, pod: Pod, node: Node | None, events: list[Event] | None, workloads: WorkloadResolver, now: float
    ) -> _StartupDiagnosis:
        previous_pod = self._previous_diagnoses.get(pod.key, _StartupDiagnosis()).stuck
        previous_failure = previous_pod.failure if previous_pod and previous_pod.pod.uid == pod.uid else None
        failure = (
            PodFailureClassifier(
                pod, pod.failure_details, node, events, previous_failure, self._startup_settings, now
            ).find_failure()
            if pod.failure_details
            else None
        )
        if failure is None:
            return _StartupDiagnosis()
        error, workload, valid_until = failure.error, workloads.resolve(pod), failure.expiry_time
        # A repeated Event then gives an equal StuckPod, and the finding is not built again.
        failure = failure._replace(expiry_time=math.inf)
        if (
            previous_failure
            and previous_failure.error == error
            and strip_runtime_ids(previous_failure.evidence) == strip_runtime_ids(failure.evidence)
        ):
            failure = failure._replace(evidence=previous_failure.evidence)
        if self._is_node_setup(pod, node, failure):
            failure = failure._replace(grace_period=max(failure.grace_period, self._startup_settings.slow_after))
        bare_pod_key = (pod.spec.digest, failure.container and failure.container.image) if not workload.name else None
        stuck = StuckPod(
            pod,
            failure,
            workload,
            template=get_template_key(pod),
            gang=get_gang_key(pod),
            role=find_gpu_role(pod),
            is_job_finished=self._has_finished_job(pod),
            owner=(pod.namespace, workload, bare_pod_key),
            signature=(error.cause.name, error.variant, error.name if error.variant in ("host_path", "never") else ""),
            registry=get_failing_registry(error),
        )
        return _StartupDiagnosis(stuck, valid_until)


COLLECTOR = StartupCollector
