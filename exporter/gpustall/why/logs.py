"""Gives the collector `failure` the logs of the object in question, and diagnoses again."""

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from gpustall.collectors.failure.attempts import group_attempts
from gpustall.collectors.failure.collector import FailureCollector
from gpustall.collectors.failure.history import FailureHistory
from gpustall.collectors.failure.log_results import (
    LogResults,
    SuppliedJob,
    SuppliedLog,
    build_result,
    get_container_name,
)
from gpustall.collectors.failure.log_selection import may_log_explain
from gpustall.collectors.failure.pod_runs import find_failed_run
from gpustall.core.options import SettingsError
from gpustall.core.supervisor import read_once_supervised
from gpustall.core.text import escape_unprintable, format_count, format_list
from gpustall.doctor.inventory import SLURM_NODE, Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.runner import Monitor
from gpustall.kube.client import KubeClient
from gpustall.why.chains import Chain
from gpustall.why.log_files import LogFile
from gpustall.why.query import ObjectQuery
from gpustall.why.result import WhyResult, build_why_result
from gpustall.why.states import get_owning_job, list_pods
from gpustall.why.status import ObjectState, ObjectStatus
lazy from gpustall.analysis.errors import classify_text, has_reported_success

_NAME_SEPARATORS = re.compile(r"[^a-z0-9]+")


async def add_pod_logs(why_result: WhyResult, client: KubeClient) -> WhyResult:
    """Returns `why_result` after reading the logs of its subject's failed pods, and of those in its findings."""
    collector = _find_collector(why_result)
    if collector is None or why_result.subject is None or why_result.status.state.is_healthy:
        return why_result
    pods = {pod.key: pod for pod in (*_list_subject_pods(why_result), *_list_finding_pods(why_result, collector))}
    await collector.log_reader.read_logs(client, pods.values())
    findings = (finding for chain in why_result.chains for finding in chain.findings)
    for reader in collector.log_reader.create_hang_log_readers(client, findings):
        await read_once_supervised(reader)
    return _diagnose_again(why_result) if collector.log_reader.sources else why_result


def add_log_files(why_result: WhyResult, logs: Sequence[LogFile]) -> WhyResult:
    """Returns `why_result` with `logs`. One that belongs to no particular pod is taken as the whole job's."""
    subject, state = why_result.subject, why_result.status.state
    if not logs or subject is None or state is ObjectState.UNKNOWN:
        return why_result
    if subject.kind in (NODES.kind, SLURM_NODE):
        raise SettingsError(escape_unprintable(f"--log takes the logs of a job or a pod, and {subject} is a node"))
    if (collector := _find_collector(why_result)) is None:
        raise SettingsError("--log needs the collector failure, which has no source or is not in the saved directory")
    if state is ObjectState.DONE:
        return why_result
    snapshot, supplied_logs = collector.snapshot, []
    pods = {pod.name: pod for pod in _list_subject_pods(why_result) if pod.node}
    findings = [finding for chain in why_result.chains for finding in chain.findings]
    explained_references = {reference for finding in findings for reference in finding.objects}
    only_pod = _find_only_pod(pods.values(), snapshot) if len(logs) == 1 else None
    is_running = state is ObjectState.RUNNING
    for log in logs:
        pod = pods.get(log.pod_name) if log.pod_name else _find_named_pod(log, pods) or only_pod
        if pod and pod.phase == "Running" and not _has_stopped(pod, PODS.reference(pod) in explained_references):
            supplied_logs.append(_classify_running_log(log, pod))
        elif pod:
            _add_failed_run_log(log, pod, snapshot)
        # The log of a deleted pod says nothing about a workload that now runs without it.
        elif not (is_running and log.pod_name):
            supplied_logs.append(_classify_log(log, is_running=is_running))
    is_running |= any(log.pod for log in supplied_logs)
    object_cause = why_result.chains[0].nearest.cause if why_result.chains else None
    job = SuppliedJob(supplied_logs, subject.reference, is_running, object_cause)
    snapshot.get_derived(LogResults).supplied_job = job
    return _diagnose_again(why_result)


def explain_log_files(
    logs: Sequence[LogFile], monitor: Monitor, query: ObjectQuery | None, object_result: WhyResult | None
) -> WhyResult:
    """Returns the result from `logs` alone. `object_result` says why the object in `query` could not be used."""
    supplied_logs = [_classify_log(log) for log in logs]
    monitor.snapshot.get_derived(LogResults).supplied_job = SuppliedJob(supplied_logs)
    diagnosis = monitor.diagnose()
    sources = object_result.doctor_result.diagnosis.sources if object_result else []
    internal_errors = [source for source in diagnosis.sources if source.source == "diagnosis"]
    file_names = list(dict.fromkeys(log.file_name for log in logs))
    result = DoctorResult(
        copy.replace(diagnosis, sources=[*internal_errors, *(source for source in sources if source.is_failing)]),
        format_count(len(file_names), "log file"),
        Inventory(monitor.snapshot, []),
    )
    chains = [Chain([finding], finding) for finding in diagnosis.findings]
    if chains:
        status = ObjectStatus(ObjectState.FAILED, chains[0].root.summary)
    elif not internal_errors and any(has_reported_success(log.text) for log in logs):
        status = ObjectStatus(ObjectState.DONE, "Its log says that it finished, and has no error after that.")
    else:
        status = ObjectStatus(
            ObjectState.UNKNOWN,
            "The end of its log has no error that gpustall recognizes. It may be running or done, or it was killed by "
            "a signal, which leaves no message.",
        )
    reason = object_result.summary_line if object_result else "No cluster is configured."
    warnings = [f"{reason} This is from the logs alone."] if query else []
    title = f"{'the' if status.state is ObjectState.UNKNOWN else 'The'} job in {format_list(file_names, 3)}"
    return WhyResult(query or ObjectQuery(""), result, status, chains=chains, warnings=warnings, log_title=title)


def _find_collector(why_result: WhyResult) -> FailureCollector | None:
    monitor = why_result.doctor_result.monitor
    collectors = monitor.collectors if monitor else ()
    return next((collector for collector in collectors if isinstance(collector, FailureCollector)), None)


def _list_subject_pods(why_result: WhyResult) -> list[Pod]:
    assert why_result.subject
    inventory = why_result.doctor_result.inventory
    return list_pods(get_owning_job(why_result.subject, inventory), inventory)


def _list_finding_pods(why_result: WhyResult, collector: FailureCollector) -> list[Pod]:
    """Returns the subject's peers: the other ranks of its job can have the first error."""
    assert why_result.subject
    store, prefix = collector.snapshot.objects(PODS), f"{PODS.kind}/{why_result.subject.namespace}/"
    findings = (finding for chain in why_result.chains for finding in chain.findings if not finding.node_scoped)
    names = [name.removeprefix(prefix) for finding in findings for name in finding.objects if name.startswith(prefix)]
    return [pod for name in names if store and (pod := store.get(why_result.subject.namespace, name))]


def _diagnose_again(why_result: WhyResult) -> WhyResult:
    result = why_result.doctor_result
    assert result.monitor
    diagnosis = result.monitor.diagnose()
    keys = {(source.collector, source.source) for source in diagnosis.sources}
    other_sources = [source for source in result.diagnosis.sources if (source.collector, source.source) not in keys]
    return build_why_result(why_result.query, copy.replace(result, diagnosis=diagnosis).with_sources(other_sources))


def _find_named_pod(log: LogFile, pods: Mapping[str, Pod]) -> Pod | None:
    """Returns the pod in the path of `log`, or else the one that its error gives as its host."""
    for part in reversed(PurePath(log.path.lower()).parts[-3:]):
        if matches := _list_named_pods(part, pods):
            return matches[0]
    error = classify_text(log.text)
    return pods.get(error.host.partition(".")[0]) if error else None


def _find_only_pod(pods: Collection[Pod], snapshot: Snapshot) -> Pod | None:
    """Returns the pod that runs or that failed in the latest attempt, if there is only one."""
    attempts = group_attempts(filter(None, (find_failed_run(snapshot, pod) for pod in pods)))
    candidates = {pod.name: pod for pod in pods if pod.phase == "Running"}
    if attempts:
        candidates |= {run.pod_name: run.pod for run in attempts[-1] if run.pod}
    return next(iter(candidates.values())) if len(candidates) == 1 else None


def _list_named_pods(file_name: str, pods: Mapping[str, Pod]) -> list[Pod]:
    """Returns the pods that `file_name` names in full, longest first, or else the one whose name starts with it."""
    words = f"-{_NAME_SEPARATORS.sub('-', file_name)}-"
    names = [name for name in pods if f"-{_NAME_SEPARATORS.sub('-', name)}-" in words]
    if not names:
        # The pods of an Indexed Job have a random suffix after their index.
        names = [name for name in pods if name.startswith(f"{file_name.partition('.')[0]}-")]
        names = names if len(names) == 1 else []
    return [pods[name] for name in sorted(names, key=len, reverse=True)]


def _has_stopped(pod: Pod, has_finding: bool) -> bool:
    """Returns whether the log of `pod`, whose phase is Running, is that of a container that has failed."""
    return bool(pod.exits) and (has_finding or not pod.ready)


def _classify_log(log: LogFile, *, is_running: bool = False) -> SuppliedLog:
    return SuppliedLog(log.pod_name or log.file_name, log.file_name, classify_text(log.text, is_running=is_running))


def _classify_running_log(log: LogFile, pod: Pod) -> SuppliedLog:
    error = classify_text(log.text, is_running=True)
    restart_time = max((container_exit.termination.finished_at or 0 for container_exit in pod.exits), default=0)
    is_from_previous_run = error is not None and error.time is not None and error.time <= restart_time + 1
    return SuppliedLog(pod.name, log.file_name, None if is_from_previous_run else error, pod)


def _add_failed_run_log(log: LogFile, pod: Pod, snapshot: Snapshot) -> None:
    run = find_failed_run(snapshot, pod)
    if run and run.exit and may_log_explain(run) and log.container in ("", run.exit.container):
        result = build_result(run.exit, classify_text(log.text) or run.error)
        snapshot.get_derived(LogResults).put_result(get_container_name(pod, run.exit), result)
        snapshot.get_derived(FailureHistory).invalidate_pod(pod)
