"""Why a scaler that works as it is configured adds no replicas for waiting work."""

from copy import replace

from gpustall.collectors.keda import causes, remedies
from gpustall.collectors.keda.partitions import scales_nodeset
from gpustall.collectors.keda.problems import ScalerInputs, build_scaler_problem
from gpustall.collectors.keda.promql import parse_query
from gpustall.collectors.keda.query_checks import format_query
from gpustall.collectors.keda.triggers import Trigger
from gpustall.core.text import command, format_count
from gpustall.domain.findings import Outlook, Severity, Step
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_names import is_slurm_series
from gpustall.domain.timer import Grace


def diagnose_demand(inputs: ScalerInputs, *, is_working: bool) -> Problem | None:
    configuration_problem = diagnose_pause(inputs) or _diagnose_job_size(inputs)
    return configuration_problem or (
        (_diagnose_max_replicas(inputs) or _diagnose_metric_type(inputs)) if is_working else None
    )


def diagnose_pause(inputs: ScalerInputs) -> Problem | None:
    scaler = inputs.scaler
    is_paused_at_zero = not scaler.is_paused and scaler.has_condition("Active") and inputs.replicas == 0
    if not scaler.pause_annotations or not (inputs.waiting_jobs_text or is_paused_at_zero):
        return None
    removals = [f"{annotation}-" for annotation in scaler.pause_annotations]
    resume = command("kubectl -n {} annotate {} {}", scaler.namespace, scaler.kubectl_name, removals)
    problem = build_scaler_problem(
        scaler,
        causes.PAUSED_WITH_DEMAND,
        f"scaling out is paused while {inputs.waiting_jobs_text or 'its triggers are active and it has 0 replicas'}",
        [f"It has the annotation {annotation}." for annotation in scaler.pause_annotations],
        (Step("Find out why it was paused."), Step("If the pause is no longer needed, resume scaling.", resume)),
    )
    return _apply_configured_outlook(problem, inputs, Outlook.DELIBERATE)


def _diagnose_max_replicas(inputs: ScalerInputs) -> Problem | None:
    scaler, hpa = inputs.scaler, inputs.hpa
    if hpa is not None and hpa.is_evaluated:
        is_limited = hpa.is_at_maximum
    else:
        is_limited = bool(inputs.waiting_jobs_text) and (inputs.replicas or 0) >= scaler.max_replicas > 0
    if not is_limited or not scaler.has_condition("Active"):
        return None
    problem = build_scaler_problem(
        scaler,
        causes.AT_MAX_REPLICAS,
        f"it is at its maxReplicaCount of {scaler.max_replicas} while "
        f"{inputs.waiting_jobs_text or 'demand calls for more'}",
        steps=(remedies.build_edit_step(scaler, causes.AT_MAX_REPLICAS.remedy),),
    )
    return _apply_configured_outlook(problem, inputs, Outlook.QUEUED)


def _apply_configured_outlook(problem: Problem, inputs: ScalerInputs, outlook: Outlook) -> Problem:
    """Sets `outlook`. The state is intentional, so it is INFO and has no series unless Slurm jobs are waiting."""
    problem = replace(problem, outlook=outlook)
    return problem if inputs.waiting_jobs_text else replace(problem, severity=Severity.INFO, series=())


def _diagnose_job_size(inputs: ScalerInputs) -> Problem | None:
    scaler, limits = inputs.scaler, inputs.node_limits
    if not scales_nodeset(scaler):
        return None
    node_deficits = [
        (demand.largest_job_nodes - limits[partition], partition)
        for partition, demand in inputs.demand.items()
        if demand.unheld_pending_jobs and demand.largest_job_nodes > max(limits[partition], demand.node_count)
    ]
    if not node_deficits:
        return None
    missing_node_count, partition = max(node_deficits)
    demand, limit = inputs.demand[partition], limits[partition]
    needed = format_count(demand.largest_job_nodes, "node")
    evidence = [
        f"maxReplicaCount is {scaler.max_replicas}, and {partition} has {format_count(demand.node_count, 'node')} now."
    ]
    if limit != scaler.max_replicas:
        evidence.append(f"Together, the scalers of {partition} allow {format_count(limit, 'node')}.")
    return build_scaler_problem(
        scaler,
        causes.JOB_EXCEEDS_MAX_REPLICAS,
        f"a pending job in {partition} needs {needed}, and maxReplicaCount allows {limit}",
        evidence,
        (
            Step("Find the job.", command("squeue --partition={} --states=PENDING --sort=-D", partition)),
            remedies.build_patch_step(
                scaler,
                "If it should run, raise the limit.",
                "/spec/maxReplicaCount",
                scaler.max_replicas + missing_node_count,
            ),
        ),
        # Nodes that no scaler owns may cover the deficit after the scalers have scaled out.
        Grace(inputs.grace, can_clear=True) if missing_node_count <= demand.node_count else None,
    )


def _diagnose_metric_type(inputs: ScalerInputs) -> Problem | None:
    scaler, hpa = inputs.scaler, inputs.hpa
    if hpa is None or not 0 < hpa.replicas == hpa.desired_replicas < scaler.max_replicas:
        return None
    if not scaler.has_condition("Active") or scaler.formula or not all(map(_is_pending_jobs_as_value, scaler.triggers)):
        return None
    if not scaler.triggers or (inputs.demand and not inputs.waiting_jobs_text):
        return None
    # The type alone must not change: AverageValue on pending jobs would remove the workers that run jobs.
    hint = f"{causes.VALUE_METRIC_TYPE.remedy} Change both at once, or the HPA will remove busy workers."
    return build_scaler_problem(
        scaler,
        causes.VALUE_METRIC_TYPE,
        f"it stays at {hpa.replicas} of {scaler.max_replicas} replicas while "
        f"{inputs.waiting_jobs_text or 'jobs are pending'}",
        (
            "With metricType: Value, the HPA adds replicas only when the value is above the threshold.",
            *map(format_query, scaler.triggers),
        ),
        (remedies.build_edit_step(scaler, hint),),
        Grace(inputs.grace, key=(scaler.reference, "replicas", hpa.replicas), can_clear=True),
    )


def _is_pending_jobs_as_value(trigger: Trigger) -> bool:
    names = [selector.name for selector in parse_query(trigger.query.text).selectors] if trigger.query else []
    return trigger.metric_type == "Value" and bool(names) and all(is_slurm_series(n) and "pending" in n for n in names)
