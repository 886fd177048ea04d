"""Builds the problem of one workload, of a group of workloads, or of a node."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.failure import causes, metrics
from gpustall.collectors.failure.descriptions import (
    describe_action,
    describe_run,
    format_workload,
    iter_evidence,
    list_workload_text,
    summarize_failure,
)
from gpustall.collectors.failure.history import MAX_FINISHED_PER_NAMESPACE
from gpustall.collectors.failure.node_faults import NodeFault
from gpustall.collectors.failure.records import FailureState, WorkloadFailure, WorkloadKey
from gpustall.collectors.failure.remedies import (
    build_failure_steps,
    build_log_step,
    build_node_steps,
    build_release_step,
)
from gpustall.core.metrics import Sample
from gpustall.core.text import capitalize_first, command, format_count, format_list
from gpustall.domain.findings import MAX_OBJECTS, Cause, Outlook, Severity, Step
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace

# The `subject` of a finding that stands for many workloads.
GROUP_SUBJECT = "many workloads"
# Beyond these numbers of findings for one cause, ordinary failures are grouped: in a namespace, and in the cluster.
MAX_FINDINGS_PER_NAMESPACE = 5
MAX_FINDINGS_PER_CAUSE = 25
_MAX_EXAMPLES = 3
# The other ranks normally exit within a minute or two, and a container can stay up after a restart.
_GRACE_STATES = (FailureState.RANK_FAILED, FailureState.CRASHING)


def is_persistent(failure: WorkloadFailure) -> bool:
    return failure.state not in (FailureState.FAILED, FailureState.RETRYING)


def build_workload_problem(failure: WorkloadFailure, grace_period: float) -> Problem:
    key, first, is_terminal = failure.key, failure.first, failure.state is FailureState.FAILED
    runs = (first, *failure.followers)
    owners = {run.owner.name for run in runs if run.owner and run.owner.kind == "StatefulSet"}
    return Problem(
        cause=first.cause,
        severity=Severity.WARNING if is_persistent(failure) else Severity.INFO,
        outlook=Outlook.STUCK if failure.is_stuck else Outlook.UNKNOWN,
        summary=summarize_failure(failure),
        since=failure.since,
        namespace=key.namespace,
        workload=key.workload.name,
        workload_type=key.workload.type,
        subject=key.subject,
        count=len(runs),
        objects=_list_references(failure),
        evidence=list(iter_evidence(failure)),
        workload_text=[*list_workload_text(first), *failure.workload_text],
        steps=build_failure_steps(failure),
        is_terminal=is_terminal,
        related_workloads=frozenset((key.namespace, name) for name in owners),
        related_nodes=frozenset(run.node for run in runs if run.node),
        blames=frozenset([f"Node//{first.node}"] if first.node else []),
        idle_pods=failure.idle_pods,
        grace=Grace(grace_period, failure.since) if failure.state in _GRACE_STATES else None,
        series=list(_iter_samples(key, first.cause, failure)),
    )


def _list_references(failure: WorkloadFailure) -> list[str]:
    """Returns the pod that failed first, the controllers, and then the other pods."""
    key, first = failure.key, failure.first
    # The pods of earlier attempts have their own cause, unless they are part of a loop.
    runs = (*failure.followers, *(failure.other_attempts if is_persistent(failure) else ()))
    references = [
        f"{PODS.kind}/{key.namespace}/{first.pod_name}" if first.pod_name else "",
        failure.controller,
        _format_reference(key) if key.workload.name else "",
        *(PODS.reference(run.pod) for run in runs if run.pod),
        *map(PODS.reference, failure.replacements if is_persistent(failure) else ()),
    ]
    return list(dict.fromkeys(filter(None, references)))


def _format_reference(key: WorkloadKey) -> str:
    return key.workload.format_reference(key.namespace) if key.workload.name else f"Pod/{key.namespace}/{key.subject}"


def _iter_samples(key: WorkloadKey, cause: Cause, failure: WorkloadFailure | None, node: str = "") -> Iterator[Sample]:
    labels = {"namespace": key.namespace, **key.workload.labels, "node": node, "cause": cause.name}
    yield metrics.WORKLOADS.sample(**labels)
    # A node's finding is confirmed at once, while the peers of the rank that it failed may still exit.
    if failure is None or not is_persistent(failure) or (failure.state in _GRACE_STATES and not failure.is_stuck):
        return
    if failure.idle_gpus or failure.uses_gpus:
        yield metrics.PERSISTENT_WORKLOADS.sample(**labels)
    if failure.idle_gpus:
        yield metrics.IDLE_GPUS.sample(round(failure.idle_gpus, 6), **labels)


def build_group_problem(cause: Cause, namespace: str, failures: Sequence[WorkloadFailure]) -> Problem:
    """Returns one problem for the `failures` of a namespace, or of many if `namespace` is empty. None is persistent."""
    latest = heapq.nlargest(MAX_OBJECTS, failures, key=lambda failure: (failure.since, failure.key))
    counts = Counter(failure.key.namespace for failure in failures)
    scope = f"namespace {namespace}" if namespace else format_count(len(counts), "namespace")
    example = latest[0].key
    name = example.workload.kubectl_name if example.workload.name else f"pod/{latest[0].first.pod_name}"
    labels = {"workload": "", "workload_type": "", "node": "", "cause": cause.name}
    return Problem(
        cause=cause,
        severity=Severity.INFO,
        outlook=Outlook.STUCK if all(failure.is_stuck for failure in failures) else Outlook.UNKNOWN,
        summary=f"{format_count(len(failures), 'workload')} in {scope} failed recently. {cause.meaning}",
        since=latest[0].since,
        namespace=namespace,
        subject=GROUP_SUBJECT,
        count=len(failures),
        objects=[
            *([f"Namespace//{namespace}"] if namespace else []),
            *(_format_reference(failure.key) for failure in latest),
        ],
        evidence=[summarize_failure(failure) for failure in latest[:_MAX_EXAMPLES]],
        steps=[
            Step("Ask for the details of one.", command("gpustall why {} -n {}", name, example.namespace)),
            Step(cause.remedy),
        ],
        is_terminal=any(failure.state is FailureState.FAILED for failure in failures),
        related_workloads=frozenset((failure.key.namespace, failure.key.workload.name) for failure in failures),
        related_nodes=frozenset(failure.first.node for failure in failures) - {""},
        series=[metrics.WORKLOADS.sample(count, namespace=name, **labels) for name, count in counts.items()],
    )


def build_skipped_problem(namespace: str, count: int) -> Problem:
    """Returns the problem of the `count` failures in `namespace` that are beyond the limit, and were not examined."""
    labels = {"workload": "", "workload_type": "", "node": "", "cause": causes.UNKNOWN.name}
    return Problem(
        cause=causes.UNKNOWN,
        severity=Severity.INFO,
        outlook=Outlook.STUCK,
        summary=(
            f"{format_count(count, 'more workload')} in namespace {namespace} failed recently. Only the latest "
            f"{MAX_FINISHED_PER_NAMESPACE:,} that have finished are examined."
        ),
        namespace=namespace,
        subject="not examined",
        count=count,
        objects=[f"Namespace//{namespace}"],
        steps=[Step("List them. `gpustall why` explains any one.", command("kubectl -n {} get jobs,pods", namespace))],
        is_terminal=True,
        series=[metrics.WORKLOADS.sample(count, namespace=namespace, **labels)],
    )


def build_node_problem(
    fault: NodeFault, failures: Mapping[WorkloadKey, WorkloadFailure], repair: NodeRepair, grace_period: float
) -> Problem:
    """Returns the one problem of the workloads in `fault`. `failures` has those of them that have not recovered."""
    node, cause, suspects = fault
    key, run, _ = suspects[0]
    parts = [build_workload_problem(failure, grace_period) for failure in failures.values()]
    samples = (_iter_samples(suspect.key, cause, failures.get(suspect.key), node) for suspect in suspects)
    rank_failures = [failure for failure in failures.values() if failure.state is FailureState.RANK_FAILED]
    log_step = build_log_step(run, key.namespace)
    problem = Problem(
        cause=cause,
        severity=Severity.CRITICAL if len(suspects) > 1 else Severity.WARNING,
        summary=_summarize_fault(fault, failures.get(key)),
        since=min(suspect.run.time for suspect in suspects),
        node=node,
        node_scoped=True,
        count=len(suspects),
        objects=_merge_references(fault, parts),
        evidence=list(parts[0].evidence if parts and len(suspects) == 1 else _iter_fault_evidence(fault)),
        workload_text=list_workload_text(run),
        steps=[
            *([log_step] if log_step else []),
            *build_node_steps(repair, cause),
            *map(build_release_step, rank_failures[:1]),
        ],
        is_terminal=any(part.is_terminal for part in parts),
        related_workloads=frozenset((suspect.key.namespace, suspect.key.workload.name) for suspect in suspects),
        blames=frozenset([f"Node//{node}"]),
        idle_pods=[pod for part in parts for pod in part.idle_pods],
        series=[sample for workload_samples in samples for sample in workload_samples],
    )
    if len(suspects) > 1:
        return problem
    return replace(problem, namespace=key.namespace, workload=key.workload.name, workload_type=key.workload.type)


def _merge_references(fault: NodeFault, parts: Iterable[Problem]) -> list[str]:
    """Returns the objects of the workloads that have not recovered, and the node."""
    references = [reference for part in parts for reference in part.objects]
    return list(dict.fromkeys([*references[:1], f"Node//{fault.node}", *references]))


def _summarize_fault(fault: NodeFault, latest_failure: WorkloadFailure | None) -> str:
    key, run, _ = fault.suspects[0]
    if len(fault.suspects) == 1:
        failure = (
            summarize_failure(latest_failure)
            if latest_failure
            else f"{capitalize_first(describe_run(run, key.namespace))}."
        )
        return f"A GPU of node {fault.node} may be faulty. {failure}"
    workloads = f"{len(fault.suspects):,} workloads"
    if fault.cause is causes.GPU_HARDWARE_ERROR:
        return f"{workloads} reported a GPU hardware error on node {fault.node}."
    detail = fault.cause.meaning if run.error else f"Each {describe_action(run)}."
    return f"{workloads} failed in the same way on node {fault.node}, and on no other. {detail}"


def _iter_fault_evidence(fault: NodeFault) -> Iterator[str]:
    for key, run, healthy_node in fault.suspects[:_MAX_EXAMPLES]:
        comparison = f" Another of its pods works on {healthy_node}." if healthy_node else ""
        yield f"{capitalize_first(format_workload(key))}: {describe_run(run)}.{comparison}"
    if others := [format_workload(suspect.key) for suspect in fault.suspects[_MAX_EXAMPLES:]]:
        yield f"Also: {format_list(others)}."
