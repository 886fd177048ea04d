"""The inputs of the checks, and the builder of their problems."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import NamedTuple

from gpustall.collectors.keda import causes, metrics
from gpustall.collectors.keda.probe_results import QueryResponse, TargetResponse
from gpustall.collectors.keda.scalers import Scaler
from gpustall.collectors.keda.settings import Operator
from gpustall.core.poller import PollResult
from gpustall.core.text import format_count
from gpustall.domain.demand import PartitionDemand
from gpustall.domain.findings import Cause, Severity, Step
from gpustall.domain.hpas import Hpa
from gpustall.domain.links import SLURM_METRICS
from gpustall.domain.pods import Pod
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace


class ScalerInputs(NamedTuple):
    """All inputs for one scaler. Equal inputs give equal problems at any time, so the result can be cached."""

    scaler: Scaler
    target: PollResult[TargetResponse]
    # One for each trigger.
    queries: tuple[PollResult[QueryResponse], ...]
    hpa: Hpa | None
    has_hpa_data: bool
    operator: Operator
    # The operator's pods, if none of them is ready.
    down_operator_pods: tuple[Pod, ...]
    # If other ScaledObjects have its target: their names and its own.
    target_scalers: tuple[str, ...]
    partitions: tuple[str, ...]
    # For those of its partitions that Slurm reports: the demand, and the nodes that all scalers together may run.
    demand: Mapping[str, PartitionDemand]
    node_limits: Mapping[str, int]
    # When the pods' source went down, while `down_operator_pods` are from before that.
    pods_outage_start: float | None
    # True if the scaler is active and its lastActiveTime has stopped advancing.
    is_poll_overdue: bool
    grace: float

    @property
    def waiting_jobs_text(self) -> str:
        """Returns text such as "14 jobs wait in train", or an empty string if no Slurm job is known to wait."""
        jobs = {name: demand.unheld_pending_jobs for name, demand in self.demand.items() if demand.unheld_pending_jobs}
        return f"{format_count(sum(jobs.values()), 'job waits', 'jobs wait')} in {', '.join(jobs)}" if jobs else ""

    @property
    def replicas(self) -> int | None:
        if self.target.answer is not None:
            return self.target.answer.replicas
        return self.hpa.replicas if self.hpa is not None and self.hpa.is_evaluated else None

    def list_activating_results(self) -> list[PollResult[QueryResponse]]:
        """Returns the query results that are above their trigger's activationThreshold."""
        return [
            result
            for trigger, result in zip(self.scaler.triggers, self.queries, strict=True)
            if result.answer and result.answer.value is not None and result.answer.value > trigger.activation_threshold
        ]


def build_scaler_problem(
    scaler: Scaler,
    cause: Cause,
    reason: str,
    evidence: Sequence[str] = (),
    steps: Sequence[Step] = (),
    grace: Grace | None = None,
    *,
    fails_trigger: bool = False,
) -> Problem:
    """Returns a problem whose summary is "Scaler NAME cannot scale: `reason`."

    With `fails_trigger`, it is linked as the cause of the scaler's fallback.
    """
    workload = scaler.workload
    target = [f"{scaler.target.kind}/{scaler.namespace}/{scaler.target.name}"] if scaler.target else []
    triggers = frozenset({f"{scaler.reference}/triggers"})
    is_note = cause is causes.RETIRED_NAME
    return Problem(
        cause=cause,
        severity=Severity.INFO if is_note else Severity.WARNING,
        summary=f"Scaler {scaler.name}{'' if cause in causes.NOT_BLOCKING else ' cannot scale'}: {reason}.",
        namespace=scaler.namespace,
        workload=workload.name,
        workload_type=workload.type,
        subject=scaler.reference,
        objects=(scaler.reference, *target),
        evidence=evidence,
        steps=steps,
        related_workloads=frozenset({(scaler.namespace, scaler.name), (scaler.namespace, workload.name)}),
        explains=triggers if fails_trigger else frozenset(),
        blames=triggers if cause is causes.FALLBACK else frozenset(),
        grace=grace,
        series=() if is_note else (metrics.PROBLEM.sample(**scaler.labels, cause=cause.name),),
    )


def add_impact(problem: Problem, inputs: ScalerInputs) -> Problem:
    """Adds KEDA's own status to a problem that blocks scaling, and makes it critical while Slurm jobs wait."""
    if problem.cause in causes.NOT_BLOCKING:
        return problem
    # In a finding that several scalers share, it would be unclear whose status is quoted.
    if problem.subject:
        problem = replace(problem, evidence=(*problem.evidence, *_format_conditions(inputs.scaler)))
    if inputs.partitions:
        problem = replace(problem, blames=problem.blames | {SLURM_METRICS})
    if not inputs.waiting_jobs_text:
        return problem
    summary = f"{inputs.waiting_jobs_text} and {problem.summary[0].lower()}{problem.summary[1:]}"
    return replace(problem, severity=Severity.CRITICAL, summary=summary)


def _format_conditions(scaler: Scaler) -> list[str]:
    return [
        f"KEDA reports {condition.type}={condition.status}"
        + (f", {condition.reason}" if condition.reason else "")
        + (f": {condition.message}" if condition.message else "")
        for condition in scaler.conditions
        if condition.type == "Ready" or condition.status == ("False" if condition.type == "HPAActive" else "True")
    ]
