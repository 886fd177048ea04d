"""Finds the objects of training and serving operators for which the operator has created nothing."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from gpustall.collectors.creation import causes, metrics
from gpustall.core.text import command
from gpustall.domain.custom_objects import CustomObject, Outcome, build_custom_kind
from gpustall.domain.events import EVENTS, events_of
from gpustall.domain.findings import Outlook, Severity, Step
from gpustall.domain.objects import Kind
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.timer import Grace
from gpustall.domain.workloads import DEPLOYMENTS, JOBS, STATEFUL_SETS, Workload


class Operator(NamedTuple):
    kind: Kind[CustomObject]
    # What it creates for each object. None if that varies or is not read, so that only a missing status counts.
    child_kind: Kind[Any] | None
    # Part of the name of its Deployment.
    name: str


def _build_kind(kind: str, group: str) -> Kind[CustomObject]:
    return build_custom_kind(kind, group, f"{kind.lower()}s", namespaced=True)


_JOB_SETS, _RAY_CLUSTERS = _build_kind("JobSet", "jobset.x-k8s.io"), _build_kind("RayCluster", "ray.io")
OPERATORS = (
    Operator(_build_kind("TrainJob", "trainer.kubeflow.org"), _JOB_SETS, "kubeflow-trainer-controller-manager"),
    Operator(_JOB_SETS, JOBS, "jobset-controller-manager"),
    Operator(_build_kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io"), STATEFUL_SETS, "lws-controller-manager"),
    Operator(_build_kind("RayJob", "ray.io"), _RAY_CLUSTERS, "kuberay-operator"),
    Operator(_build_kind("RayService", "ray.io"), _RAY_CLUSTERS, "kuberay-operator"),
    Operator(_build_kind("Notebook", "kubeflow.org"), STATEFUL_SETS, "notebook-controller"),
    Operator(_build_kind("InferenceService", "serving.kserve.io"), None, "kserve-controller-manager"),
    Operator(_build_kind("SparkApplication", "sparkoperator.k8s.io"), None, "spark-operator"),
    Operator(_RAY_CLUSTERS, PODS, "kuberay-operator"),
    *(Operator(_build_kind(kind, "kubeflow.org"), PODS, "training-operator") for kind in ("PyTorchJob", "TFJob")),
    Operator(_build_kind("MPIJob", "kubeflow.org"), PODS, "mpi-operator or training-operator"),
)
OPERATOR_KINDS = tuple(operator.kind for operator in OPERATORS)


def _is_unstarted(record: CustomObject) -> bool | None:
    is_unstarted = record.report.outcome in (Outcome.NONE, Outcome.NOT_READY)
    return (is_unstarted and record.expects_children and record.deleted is None) or None


def iter_childless_problems(
    snapshot: Snapshot, refused_owners: Collection[tuple[str, Workload]], grace_period: float
) -> Iterator[Problem | None]:
    """Yields a problem for each childless object that is not among `refused_owners`, whose error is known."""
    for operator in OPERATORS:
        store = snapshot.objects(operator.kind)
        for record in store.grouped(_is_unstarted).get(True, {}).values() if store else ():
            owner = Workload(record.name, record.kind, record.group)
            is_childless = (record.namespace, owner) not in refused_owners and _is_childless(snapshot, operator, record)
            yield _build_problem(snapshot, operator, record, grace_period) if is_childless else None


def _is_childless(snapshot: Snapshot, operator: Operator, record: CustomObject) -> bool:
    # An object without a status has not been reconciled, so the absence of pods is enough.
    for kind in (PODS, operator.child_kind) if record.has_status else (PODS,):
        if kind is None or (store := snapshot.objects(kind)) is None or not store.covers(record.namespace):
            return False
    # A TrainJob's JobSet has the same name. With gang scheduling, the pods wait until the PodGroup is enqueued.
    owner_kinds = (record.kind, _JOB_SETS.kind) if operator.child_kind is _JOB_SETS else (record.kind,)
    child_kinds: set[Kind[Any]] = {operator.child_kind or PODS, JOBS, DEPLOYMENTS, POD_GROUPS}
    return not any(
        child.owner and child.owner.name == record.name and child.owner.kind in owner_kinds
        for kind in child_kinds
        if (store := snapshot.objects(kind)) is not None
        for child in iter_owned_candidates(store, record.namespace, record.kind, record.name)
    )


def _build_problem(snapshot: Snapshot, operator: Operator, record: CustomObject, grace_period: float) -> Problem:
    workload, namespace = Workload(record.name, record.kind, record.group), record.namespace
    events = events_of(snapshot.objects(EVENTS), record.kind, namespace, record.name, record.uid)
    evidence = [f"Event {event.reason}: {event.message}".rstrip(": ") for event in events[:2] if event.is_warning]
    if not record.has_status:
        evidence.append("It has no status, so its operator has never completed a reconciliation of it.")
    child = "pods" if operator.child_kind is None or operator.child_kind is PODS else operator.child_kind.kind
    describe = command("kubectl -n {} describe {}", namespace, workload.kubectl_name)
    return Problem(
        cause=causes.CHILDREN_NOT_CREATED,
        severity=Severity.WARNING,
        outlook=Outlook.UNKNOWN if record.has_status else Outlook.STUCK,
        summary=f"{record.kind} {namespace}/{record.name} is not suspended, and its operator has created no {child}.",
        since=None if record.has_status else record.created,
        namespace=namespace,
        workload=workload.name,
        workload_type=workload.type,
        objects=[operator.kind.reference(record)],
        evidence=evidence,
        steps=[
            *([Step("Read its conditions and Events.", describe)] if record.has_status or events else ()),
            Step(f"Check that its operator runs, usually as {operator.name}.", "kubectl get deployments -A"),
            Step(
                f"Search the operator's log for {record.name}, and fix the error: often a missing CRD, runtime or "
                f"permission, or an invalid {child.removesuffix('s')}. If the name is absent, check which namespaces "
                "the operator watches."
            ),
        ],
        # One with a status may have just been resumed or restarted, so its age does not date the state.
        grace=Grace(grace_period, None if record.has_status else record.created, can_clear=True),
        series=[
            metrics.REFUSED_PODS.sample(
                1, namespace=namespace, **workload.labels, cause=causes.CHILDREN_NOT_CREATED.name
            )
        ],
    )
