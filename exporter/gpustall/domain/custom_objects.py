"""Custom resources that no collector reads, such as a PyTorchJob. Only their owner and their outcome are kept."""

import copy
import functools
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import Any, NamedTuple

from gpustall.domain.events import sanitize_message
from gpustall.domain.objects import Kind, Record, WireObject, extract_record_fields


class Outcome(IntEnum):
    """What a controller reports of its own object. Of several reports, the highest applies."""

    NONE = auto()
    RUNNING = auto()
    # It is not ready, or is being restarted.
    NOT_READY = auto()
    SUSPENDED = auto()
    COMPLETE = auto()
    # A failure from which it can still recover, such as a rollout past its deadline.
    DEGRADED = auto()
    FAILED = auto()


class OutcomeReport(NamedTuple):
    outcome: Outcome = Outcome.NONE
    # The condition or phase and its reason. The last is its message, which an operator may have copied from a log.
    details: tuple[str, ...] = ()


# Phases and the types of True conditions, in lower case and without underscores.
_OUTCOMES = {
    **dict.fromkeys(("running", "ready", "available", "healthy"), Outcome.RUNNING),
    **dict.fromkeys(("restarting", "retrying", "pendingrerun", "replicafailure"), Outcome.NOT_READY),
    **dict.fromkeys(("suspended", "rayclustersuspended", "stopped"), Outcome.SUSPENDED),
    **dict.fromkeys(("succeeded", "successful", "complete", "completed", "finished"), Outcome.COMPLETE),
    **dict.fromkeys(("degraded", "unhealthy", "failing", "deployfailed", "blockedbyfailedload"), Outcome.DEGRADED),
    **dict.fromkeys(("invalidspec", "specerror", "submissionerror"), Outcome.DEGRADED),
    **dict.fromkeys(("failed", "failuretarget", "error", "submissionfailed", "validationfailed"), Outcome.FAILED),
    **dict.fromkeys(("aborting", "aborted", "terminated"), Outcome.FAILED),
}
_FALSE_CONDITION_OUTCOMES = {"Ready": Outcome.NOT_READY, "Available": Outcome.NOT_READY}
# The reasons of False conditions that state a failure, from Knative, KServe and Argo Rollouts.
_FAILURE_REASONS = ("ProgressDeadlineExceeded", "RevisionFailed", "RolloutAborted")
# The paths in `status` that hold a phase, each with the operators that use it.
_PHASE_PATHS = (
    ("phase",),  # Argo, AppWrapper
    ("state",),  # RayCluster
    ("state", "phase"),  # Volcano
    ("terminalState",),  # JobSet
    ("jobDeploymentStatus",),  # RayJob
    ("jobStatus",),  # RayJob
    ("jobStatus", "state"),  # Flink
    ("applicationState", "state"),  # Spark
    ("modelStatus", "transitionStatus"),  # KServe
)


class WireCustom(WireObject):
    # Each operator has its own schema, so nothing is assumed of it.
    spec: Any = None
    status: Any = None


class CustomObject(Record, frozen=True):
    kind: str
    group: str
    report: OutcomeReport
    is_multikueue_managed: bool
    # False if it is suspended, is scaled to 0, or runs elsewhere.
    expects_children: bool
    # Whether an operator has written any status.
    has_status: bool

    def drop_workload_text(self) -> CustomObject:
        """Returns a copy whose report has an empty message."""
        return copy.replace(self, report=self.report._replace(details=(*self.report.details[:-1], "")))


def is_custom_group(group: str) -> bool:
    return group == "sparkoperator.k8s.io" or ("." in group and not group.endswith(".k8s.io"))


def convert_custom_object(kind: str, group: str, wire: WireCustom) -> CustomObject:
    spec, status = _as_mapping(wire.spec), _as_mapping(wire.status)
    # Kubeflow's v1 kinds have the field in runPolicy.
    managed_by = spec.get("managedBy") or _as_mapping(spec.get("runPolicy")).get("managedBy")
    reports = [*_iter_condition_reports(kind, status), *_iter_phase_reports(group, status)]
    outcome, details = max(reports, key=lambda report: report.outcome, default=OutcomeReport())
    if outcome is Outcome.FAILED and status.get("jobDeploymentStatus") == "Retrying":
        outcome = Outcome.NOT_READY
    return CustomObject(
        **extract_record_fields(wire.metadata),
        kind=kind,
        group=group,
        report=OutcomeReport(outcome, tuple(map(sanitize_message, details))),
        is_multikueue_managed=managed_by == "kueue.x-k8s.io/multikueue",
        expects_children=_expects_children(spec) and managed_by != "kueue.x-k8s.io/multikueue",
        has_status=any(status.values()),
    )


def _expects_children(spec: dict[str, Any]) -> bool:
    is_suspended = spec.get("suspend") or _as_mapping(spec.get("runPolicy")).get("suspend")
    # A RayJob with a clusterSelector uses an existing RayCluster.
    return not (is_suspended or spec.get("replicas") == 0 or spec.get("clusterSelector"))


def parse_phase(phase: str, group: str) -> Outcome:
    """Returns the outcome that `phase`, or a True condition of that type, means for an object in the API `group`."""
    # Volcano terminates a job that has failed, and a stopped Ray job cannot be resumed.
    if (group, phase) in (("batch.volcano.sh", "Terminating"), ("ray.io", "STOPPED")):
        return Outcome.FAILED
    default = Outcome.DEGRADED if phase.endswith(("Failed", "Failure")) else Outcome.NONE
    return _OUTCOMES.get(phase.lower().replace("_", ""), default)


def _iter_condition_reports(kind: str, status: dict[str, Any]) -> Iterator[OutcomeReport]:
    for condition in _list_mappings(status.get("conditions")):
        type, value, reason, message = (_get_text(condition, key) for key in ("type", "status", "reason", "message"))
        # For an Argo Rollout, Completed means only that no update is in progress.
        if value == "True" and (kind, type) != ("Rollout", "Completed"):
            yield OutcomeReport(parse_phase(type, ""), (reason or type, message))
        elif value == "False":
            outcome = Outcome.DEGRADED if reason in _FAILURE_REASONS else _FALSE_CONDITION_OUTCOMES.get(type)
            # Tekton's only condition is Succeeded, and is Unknown during the run.
            if type == "Succeeded" and kind in ("PipelineRun", "TaskRun"):
                outcome = Outcome.FAILED
            yield OutcomeReport(outcome or Outcome.NONE, (f"{type}=False", reason, message))


def _iter_phase_reports(group: str, status: dict[str, Any]) -> Iterator[OutcomeReport]:
    for *parent_keys, key in _PHASE_PATHS:
        parent = _as_mapping(status.get(parent_keys[0])) if parent_keys else status
        phase, message = _get_text(parent, key), _get_text(parent, "message") or _get_text(parent, "errorMessage")
        yield OutcomeReport(parse_phase(phase, group), (_get_text(parent, "reason") or phase, message))
    # A RayService has a status for each of its applications.
    applications = _as_mapping(_as_mapping(status.get("activeServiceStatus")).get("applicationStatuses"))
    for name, application in applications.items():
        phase, message = (_get_text(_as_mapping(application), key) for key in ("status", "message"))
        yield OutcomeReport(parse_phase(phase, group), (f"application {name}", phase, message))
    # A JobSet and a TrainJob have no condition for running, and count their ready Jobs.
    if any(
        jobs.get("ready") for jobs in _list_mappings(status.get("replicatedJobsStatus") or status.get("jobsStatus"))
    ):
        yield OutcomeReport(Outcome.RUNNING)


def build_custom_kind(kind: str, group: str, plural: str, *, namespaced: bool) -> Kind[CustomObject]:
    return Kind(
        kind=kind,
        group=group,
        plural=plural,
        wire_type=WireCustom,
        convert=functools.partial(convert_custom_object, kind, group),
        versions=(),
        is_custom=True,
        is_namespaced=namespaced,
        # WireCustom has the whole spec and status, with environment values and copied logs.
        should_save=lambda _: False,
    )


def _as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list_mappings(value: Any) -> list[dict[str, Any]]:
    return [_as_mapping(item) for item in value] if isinstance(value, list) else []


def _get_text(mapping: dict[str, Any], key: str) -> str:
    return value if isinstance(value := mapping.get(key), str) else ""
