"""Reports work that started and then failed, or keeps failing."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from typing import Any

from gpustall.analysis.gang_members import get_gang_key, get_gang_name
from gpustall.analysis.node_repair import NodeRepair, get_daemon_node
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.failure import causes, links, metrics
from gpustall.collectors.failure.assessment import MAX_LOOP_INTERVAL_SECONDS, WorkloadAssessor
from gpustall.collectors.failure.hang_logs import HangLogs
from gpustall.collectors.failure.history import FailureHistory, WorkloadSelection, get_failed_gang_key, get_workload_key
from gpustall.collectors.failure.kueue_preemptions import diagnose_preemptions, is_often_preempted
from gpustall.collectors.failure.log_problems import build_supplied_problem
from gpustall.collectors.failure.log_results import LogResults
from gpustall.collectors.failure.node_faults import NodeFault, find_node_faults
from gpustall.collectors.failure.pod_runs import find_failed_run
from gpustall.collectors.failure.problems import (
    MAX_FINDINGS_PER_CAUSE,
    MAX_FINDINGS_PER_NAMESPACE,
    build_group_problem,
    build_node_problem,
    build_skipped_problem,
    build_workload_problem,
    is_persistent,
)
from gpustall.collectors.failure.process_errors import classify_messages, has_termination_message
from gpustall.collectors.failure.reader import FailureLogReader, FailureLogSettings
from gpustall.collectors.failure.records import NodeSuspect, WorkloadDiagnosis, WorkloadFailure, WorkloadKey
from gpustall.collectors.failure.rollouts import diagnose_rollout, is_past_deadline
from gpustall.collectors.failure.settings import FailureSettings
from gpustall.collectors.failure.slurm_jobs import SlurmFailureHistory, build_job_problems, classify_job
from gpustall.collectors.failure.workload_objects import find_workload_objects
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.options import Settings
from gpustall.domain.dra import DEVICE_CLASSES, RESOURCE_CLAIMS
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Cause
from gpustall.domain.kueue_workloads import WORKLOADS
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import Kind, ObjectKey
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.resource_slices import RESOURCE_SLICES
from gpustall.domain.slurm_cluster import JOB_STATES
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.store import Store
from gpustall.domain.workloads import DEPLOYMENTS, JOBS, OWNER_KINDS, WorkloadResolver

_COUNTER_RETENTION_SECONDS = 86400
# A diagnosis also depends on how long other pods have run, and on objects that do not invalidate it.
_RECHECK_SECONDS = 60
_BATCH_SIZE = 256
_DRA_KINDS: tuple[Kind[Any], ...] = (RESOURCE_CLAIMS, RESOURCE_SLICES, DEVICE_CLASSES)


class FailureCollector(ProblemCollector):
    name = "failure"
    stage = Stage.RUNTIME
    summary = "Why work that had started failed or keeps failing, and whether the node or the workload is at fault."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    kinds = (PODS, NODES, EVENTS, *OWNER_KINDS, DEPLOYMENTS, WORKLOADS, POD_GROUPS, NATIVE_POD_GROUPS, *_DRA_KINDS)
    timed_by = (PODS, JOBS)
    settings_groups = (FailureSettings, FailureLogSettings)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._failure_settings = settings.get_group(FailureSettings)
        self._diagnoses: Cache[WorkloadKey, WorkloadDiagnosis] = self.cache()
        self._problems: Cache[Hashable, Problem] = self.cache()
        self._failed_pods = self.create_counter(metrics.FAILED_PODS, _COUNTER_RETENTION_SECONDS)
        self._gpu_seconds = self.create_counter(metrics.GPU_SECONDS, _COUNTER_RETENTION_SECONDS)
        self._history = snapshot.get_derived(FailureHistory)
        self._history.on_change, self._history.on_failure = self._diagnoses.invalidate, self._enqueue_failure
        self.log_reader = FailureLogReader(
            snapshot, settings.get_group(FailureLogSettings), self._failure_settings.window
        )
        self.slot_reader, self._log_results = self.log_reader, snapshot.get_derived(LogResults)
        # A failure is counted by its cause, so it waits here until its log or termination message is classified.
        self._uncounted_pods: list[Pod] = []
        # The workloads that the latest diagnosis skipped, because one of their logs is about to be read.
        self._awaiting_logs: set[WorkloadKey] = set()
        self._preemptions: Cache[ObjectKey, WorkloadDiagnosis] = self.cache()
        self._slurm_history = SlurmFailureHistory()
        self._slurm_problems: Cache[None, list[Problem]] = self.cache()
        snapshot.get_store(PODS).grouped(get_daemon_node)
        snapshot.get_store(WORKLOADS).grouped(is_often_preempted)
        snapshot.get_store(DEPLOYMENTS).grouped(is_past_deadline)

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return has_kubernetes or bool(settings.get_group(SlurmQueueSettings).url)

    def _enqueue_failure(self, pod: Pod) -> None:
        if self.log_reader.is_enabled or has_termination_message(pod) or get_gang_name(pod):
            self._uncounted_pods.append(pod)
        else:
            self._count_failure(pod)

    def _count_queued_failures(self) -> Task[None]:
        """Counts a rank under the cause of the first rank of its attempt, so it must follow the diagnosis."""
        pods, self._uncounted_pods = self._uncounted_pods, []
        first_causes: dict[WorkloadKey, dict[str, Cause]] = {}
        for pod in pods:
            key = get_workload_key(pod, WorkloadResolver(self.snapshot))
            if key not in first_causes:
                failure = (self._diagnoses.peek(key) or WorkloadDiagnosis()).failure
                first_causes[key] = (
                    {run.pod_uid: failure.first.cause for run in failure.followers if run.gang} if failure else {}
                )
            if self.log_reader.is_pending(pod) or (get_gang_name(pod) and key in self._awaiting_logs):
                self._uncounted_pods.append(pod)
            else:
                yield from classify_messages(self._log_results, [pod])
                self._count_failure(pod, first_causes[key].get(pod.uid))
            yield

    def _count_failure(self, pod: Pod, first_cause: Cause | None = None) -> None:
        if (run := find_failed_run(self.snapshot, pod)) and run.gpus and run.has_started and pod.node:
            self._count_run(pod.namespace, first_cause or run.cause, run.gpus * (run.run_seconds or 0))

    def _count_run(self, namespace: str, cause: Cause, gpu_seconds: float) -> None:
        self._failed_pods.add(namespace=namespace, cause=cause.name)
        self._gpu_seconds.add(gpu_seconds, namespace=namespace, cause=cause.name)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        if self._log_results.supplied_job:
            yield build_supplied_problem(self._log_results.supplied_job)
        else:
            yield from self.snapshot.get_derived(HangLogs).iter_problems()
        slurm_count = yield from self._iter_slurm_problems(now)
        workload_count = yield from self._iter_kubernetes_problems(now)
        yield from self._count_queued_failures()
        if slurm_count is not None or workload_count is not None:
            report.set(metrics.AFFECTED_WORKLOADS, (slurm_count or 0) + (workload_count or 0))
            report.add_counter(self._failed_pods)
            report.add_counter(self._gpu_seconds)

    def _iter_slurm_problems(self, now: float) -> Generator[Problem, None, int | None]:
        """Yields the problems of Slurm's jobs, and returns their number, or None if jobs cannot be read."""
        if (states := self.snapshot.get(JOB_STATES)) is None:
            return None
        for job in self._slurm_history.update(states, now - self._failure_settings.window):
            if job.gpus:
                self._count_run("", classify_job(job), job.gpus * job.run_seconds)
        jobs = list(self._slurm_history.failures.values())
        yield from self._slurm_problems.get(None, jobs, functools.partial(build_job_problems, jobs))
        return len({job.parent_id for job in jobs})

    def _iter_kubernetes_problems(self, now: float) -> Generator[Problem | None, None, int | None]:
        """Yields the problems of workloads and nodes. Returns the number of workloads, or None without pods."""
        if self.snapshot.objects(PODS) is None and self.snapshot.objects(JOBS) is None:
            return None
        keys, skipped_counts = yield from self._select_workloads(now)
        diagnoses = yield from self._diagnose_workloads(keys, now)
        failures: dict[WorkloadKey, WorkloadFailure] = {}
        suspects: list[NodeSuspect] = []
        for batch in itertools.batched(diagnoses.items(), _BATCH_SIZE, strict=False):
            for key, (failure, node_suspects, _) in batch:
                suspects += node_suspects
                if failure:
                    failures[key] = failure
            yield None
        for failure in (yield from self._list_controller_failures(now)):
            if failure.key not in failures or (is_persistent(failure) and not is_persistent(failures[failure.key])):
                failures[failure.key] = failure
        workload_count = len(failures) + sum(skipped_counts.values())
        yield from itertools.starmap(build_skipped_problem, skipped_counts.items())
        for fault in (yield from find_node_faults(suspects, self._history)):
            yield self._build_node_problem(fault, failures)
        yield from self._iter_workload_problems(failures)
        return None if self.snapshot.objects(PODS) is None else workload_count

    def _list_controller_failures(self, now: float) -> Task[list[WorkloadFailure]]:
        """Returns the failures that only a Kueue Workload or a Deployment shows."""
        settings, pods = self._failure_settings, self.snapshot.objects(PODS)
        workloads, deployments = self.snapshot.objects(WORKLOADS), self.snapshot.objects(DEPLOYMENTS)
        preempted = workloads.grouped(is_often_preempted).get(True, {}) if workloads else {}
        diagnoses = yield from self._preemptions.refresh(
            preempted,
            lambda key: diagnose_preemptions(self.snapshot, preempted[key], settings, now),
            inputs=preempted.__getitem__,
            valid_until=lambda diagnosis: diagnosis.valid_until,
            now=now,
        )
        failures = [diagnosis.failure for diagnosis in diagnoses.values()]
        for deployment in deployments.grouped(is_past_deadline).get(True, {}).values() if deployments else ():
            failures.append(diagnose_rollout(deployment, pods, settings.window, now))
            yield
        return list(filter(None, failures))

    def _select_workloads(self, now: float) -> Task[WorkloadSelection]:
        history, settings = self._history, self._failure_settings
        # A loop can last for twice its longest run after its last failure.
        oldest_time = now - max(settings.window, 2 * MAX_LOOP_INTERVAL_SECONDS)
        pods_with_messages = yield from history.track_changes(oldest_time)
        if pods := self.snapshot.objects(PODS):
            self._track_failed_ranks(pods, now)
        selection = yield from history.select_workloads(oldest_time, now - settings.window)
        for key in selection.keys if pods_with_messages else ():
            yield from classify_messages(self._log_results, pods_with_messages.get(key, ()))
        return selection

    def _diagnose_workloads(
        self, keys: Sequence[WorkloadKey], now: float
    ) -> Task[Mapping[WorkloadKey, WorkloadDiagnosis]]:
        history, settings = self._history, self._failure_settings

        def diagnose_workload(key: WorkloadKey) -> WorkloadDiagnosis:
            objects = find_workload_objects(
                self.snapshot, key, history.workloads[key].owners, history.memories.get(key)
            )
            if any(map(self.log_reader.is_pending, objects.pods)):
                # The log will give the cause, and a finding for the bare exit code would end at once.
                self._awaiting_logs.add(key)
                return (self._diagnoses.peek(key) or WorkloadDiagnosis())._replace(valid_until=now)
            diagnosis = WorkloadAssessor(self.snapshot, objects, settings, now).diagnose()
            if any(not pod.is_finished for pod in objects.pods):
                return diagnosis._replace(valid_until=min(diagnosis.valid_until, now + _RECHECK_SECONDS))
            return diagnosis

        self._awaiting_logs.clear()
        usable_sources = frozenset(source.name for source in self.list_sources() if source.is_usable)
        return (
            yield from self._diagnoses.refresh(
                keys,
                diagnose_workload,
                inputs=lambda key: usable_sources,
                valid_until=lambda diagnosis: diagnosis.valid_until,
                now=now,
            )
        )

    def _track_failed_ranks(self, pods: Store[Pod], now: float) -> None:
        """Keeps a gang tracked, however old its failure, while some of its pods have failed and others run."""
        failed_gangs, resolver = pods.grouped(get_failed_gang_key), WorkloadResolver(self.snapshot)
        for gang in failed_gangs.keys() & pods.grouped(get_gang_key).keys():
            self._history.keep_tracking(next(iter(failed_gangs[gang].values())), now, resolver)

    def _build_node_problem(self, fault: NodeFault, failures: dict[WorkloadKey, WorkloadFailure]) -> Problem:
        """Returns the problem of `fault`, and removes the `failures` that it includes."""
        included = {
            key: failures.pop(key)
            for key, _, _ in fault.suspects
            if key in failures and (failures[key].first.node, failures[key].first.cause) == (fault.node, fault.cause)
        }
        nodes = self.snapshot.objects(NODES)
        repair = NodeRepair.from_snapshot(self.snapshot, fault.node, nodes.get("", fault.node) if nodes else None)
        inputs = fault, included, repair, self._failure_settings.grace
        return self._problems.get((fault.node, fault.cause), inputs, functools.partial(build_node_problem, *inputs))

    def _iter_workload_problems(self, failures: Mapping[WorkloadKey, WorkloadFailure]) -> Iterator[Problem | None]:
        ordinary: defaultdict[str, defaultdict[str, list[WorkloadFailure]]] = defaultdict(lambda: defaultdict(list))
        for batch in itertools.batched(failures.values(), _BATCH_SIZE, strict=False):
            for failure in batch:
                if is_persistent(failure):
                    yield self._get_workload_problem(failure)
                else:
                    ordinary[failure.first.cause.name][failure.key.namespace].append(failure)
            yield None
        for name, by_namespace in ordinary.items():
            cause, remaining_count, overflow = causes.CAUSES.get_cause(name), MAX_FINDINGS_PER_CAUSE, []
            for namespace, group in sorted(by_namespace.items(), key=lambda item: (-len(item[1]), item[0])):
                is_grouped = len(group) > MAX_FINDINGS_PER_NAMESPACE
                remaining_count -= 1 if is_grouped else len(group)
                if remaining_count < 0:
                    overflow += group
                elif is_grouped:
                    yield self._get_group_problem(cause, namespace, group)
                else:
                    yield from map(self._get_workload_problem, group)
            if overflow:
                yield self._get_group_problem(cause, "", overflow)

    def _get_workload_problem(self, failure: WorkloadFailure) -> Problem:
        build = functools.partial(build_workload_problem, failure, self._failure_settings.grace)
        return self._problems.get(failure.key, failure, build)

    def _get_group_problem(self, cause: Cause, namespace: str, group: Sequence[WorkloadFailure]) -> Problem:
        build = functools.partial(build_group_problem, cause, namespace, group)
        return self._problems.get((cause, namespace), group, build)


COLLECTOR = FailureCollector
