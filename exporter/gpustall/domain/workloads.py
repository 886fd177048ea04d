"""The controllers that create pods, and the workload that a pod belongs to."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from gpustall.core.text import format_count
from gpustall.domain.objects import (
    Condition,
    FrozenStruct,
    Kind,
    Owner,
    Record,
    WireCondition,
    convert_condition,
    extract_record_fields,
    intern_value,
    to_timestamp,
)
from gpustall.domain.pod_spec import WirePodSpec, compute_effective_requests
from gpustall.domain.pods import Pod
from gpustall.domain.resources import Amounts
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workload_wire import (
    WireCronJob,
    WireCronJobSpec,
    WireJob,
    WireJobSpec,
    WireJobStatus,
    WirePodTemplate,
    WireReplicated,
    WireReplicatedStatus,
)

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS_LABEL = "kueue.x-k8s.io/priority-class"
# The conditions that are retained, each with the status in which it is informative.
_NOTABLE_CONDITIONS = frozenset(
    {
        *(("ReplicaFailure", "True"), ("Progressing", "False"), ("Suspended", "True")),
        *(("Failed", "True"), ("FailureTarget", "True")),
    }
)
_JOB_OUTCOMES = {
    "Complete": "Complete",
    "SuccessCriteriaMet": "Complete",
    "Failed": "Failed",
    "FailureTarget": "Failed",
}


class PodController(Record, frozen=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob."""

    # The pods that it should have now; for a CronJob, those of one run. None in a file that has only metadata.
    desired_replicas: int | None = None
    current_replicas: int = 0
    ready_replicas: int = 0
    # The requests of one pod.
    requests: Amounts = frozendict()
    # `spec.suspend`, or a Deployment's `spec.paused`.
    is_suspended: bool = False
    # Kueue's LocalQueue.
    queue: str = ""
    # ReplicaFailure, Suspended, Failed and FailureTarget while True, and Progressing while False.
    conditions: tuple[Condition, ...] = ()

    @property
    def missing_replicas(self) -> int:
        return max((self.desired_replicas or 0) - self.current_replicas, 0)


class ReplicaSet(PodController, frozen=True):
    # The ReplicaSet with its Deployment's highest revision is the current one.
    revision: int = 0


class Job(PodController, frozen=True):
    """A Job.

    `desired_replicas` is 0 while it is suspended and once it has an outcome. There can be as many Jobs as pods, so only
    one that is suspended or lacks pods retains its `requests`.
    """

    # Complete, Failed, or empty while it is unfinished.
    outcome: str = ""
    # The pods that it would run if it were not suspended.
    parallelism: int = 0
    succeeded: int = 0
    failed: int = 0
    # When it was last resumed.
    started_at: float | None = None
    # Kueue's WorkloadPriorityClass.
    priority_class: str = ""
    # Set where another controller runs it, such as MultiKueue in another cluster.
    managed_by: str = ""
    # When it completed or failed.
    finished_at: float | None = None
    is_indexed: bool = False
    # activeDeadlineSeconds, or 0 if it has none.
    deadline_seconds: int = 0


class CronJob(PodController, frozen=True):
    last_scheduled_at: float | None = None


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(WirePodSpec).decode


@functools.lru_cache(maxsize=4096)
def _decode_requests(encoded: bytes) -> Amounts:
    return compute_effective_requests(_decode(encoded))


def get_template_requests(template: WirePodTemplate | None) -> Amounts:
    """Returns the requests of one pod of `template`. Equal templates share one copy."""
    return _decode_requests(_encode(template.spec) if template and template.spec else b"{}")


def _convert_notable_conditions(conditions: list[WireCondition]) -> tuple[Condition, ...]:
    return tuple(
        convert_condition(condition)
        for condition in conditions
        if (condition.type, condition.status) in _NOTABLE_CONDITIONS
    )


def _extract_controller_fields(wire: WireReplicated) -> dict[str, Any]:
    spec, status = wire.spec, wire.status or WireReplicatedStatus()
    return {
        **extract_record_fields(wire.metadata),
        "desired_replicas": spec.replicas if spec else None,
        "current_replicas": status.replicas or status.current_number_scheduled,
        "ready_replicas": status.ready_replicas or status.number_ready,
        "requests": get_template_requests(spec.template if spec else None),
        "is_suspended": spec is not None and spec.paused,
        "queue": intern_value(wire.metadata.labels.get(QUEUE_LABEL, "")),
        "conditions": _convert_notable_conditions(status.conditions),
    }


def _convert_controller(wire: WireReplicated) -> PodController:
    return PodController(**_extract_controller_fields(wire))


def _convert_replica_set(wire: WireReplicated) -> ReplicaSet:
    revision = wire.metadata.annotations.get("deployment.kubernetes.io/revision", "")
    return ReplicaSet(**_extract_controller_fields(wire), revision=int(revision[:18]) if revision.isdecimal() else 0)


def _convert_daemon_set(wire: WireReplicated) -> PodController:
    desired_replicas = wire.status.desired_number_scheduled if wire.status else None
    return msgspec.structs.replace(_convert_controller(wire), desired_replicas=desired_replicas)


def _compute_parallelism(spec: WireJobSpec, status: WireJobStatus) -> int:
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    if spec.completions is None:
        # Such a Job starts no more pods once one has succeeded.
        return status.active if status.succeeded else parallelism
    return max(min(parallelism, spec.completions - status.succeeded), 0)


def _convert_job(wire: WireJob) -> Job:
    spec, status, labels = wire.spec or WireJobSpec(), wire.status or WireJobStatus(), wire.metadata.labels
    outcomes = (_JOB_OUTCOMES.get(condition.type, "") for condition in status.conditions if condition.status == "True")
    outcome, parallelism = max(outcomes, default=""), _compute_parallelism(spec, status)
    terminal_conditions = [
        condition for condition in status.conditions if condition.status == "True" and condition.type in _JOB_OUTCOMES
    ]
    desired_replicas = 0 if outcome or spec.suspend else parallelism
    return Job(
        **extract_record_fields(wire.metadata),
        desired_replicas=None if wire.spec is None else desired_replicas,
        current_replicas=status.active,
        ready_replicas=status.ready,
        requests=get_template_requests(spec.template if spec.suspend or desired_replicas > status.active else None),
        is_suspended=spec.suspend,
        queue=intern_value(labels.get(QUEUE_LABEL, "")),
        conditions=_convert_notable_conditions(status.conditions),
        outcome=outcome,
        parallelism=parallelism,
        succeeded=status.succeeded,
        failed=status.failed,
        started_at=to_timestamp(status.start_time),
        priority_class=intern_value(labels.get(PRIORITY_CLASS_LABEL, "")),
        managed_by="" if spec.managed_by == "kubernetes.io/job-controller" else intern_value(spec.managed_by),
        finished_at=max(
            filter(None, (to_timestamp(condition.last_transition_time) for condition in terminal_conditions)),
            default=None,
        ),
        is_indexed=spec.completion_mode == "Indexed",
        deadline_seconds=spec.active_deadline_seconds,
    )


def _convert_cron_job(wire: WireCronJob) -> CronJob:
    spec = wire.spec or WireCronJobSpec()
    job = (spec.job_template and spec.job_template.spec) or WireJobSpec()
    return CronJob(
        **extract_record_fields(wire.metadata),
        desired_replicas=0 if spec.suspend else _compute_parallelism(job, WireJobStatus()),
        requests=get_template_requests(job.template),
        is_suspended=spec.suspend,
        last_scheduled_at=to_timestamp(wire.status.last_schedule_time) if wire.status else None,
    )


DEPLOYMENTS = Kind(
    kind="Deployment", group="apps", plural="deployments", wire_type=WireReplicated, convert=_convert_controller
)
REPLICA_SETS = Kind(
    kind="ReplicaSet", group="apps", plural="replicasets", wire_type=WireReplicated, convert=_convert_replica_set
)
STATEFUL_SETS = Kind(
    kind="StatefulSet", group="apps", plural="statefulsets", wire_type=WireReplicated, convert=_convert_controller
)
DAEMON_SETS = Kind(
    kind="DaemonSet", group="apps", plural="daemonsets", wire_type=WireReplicated, convert=_convert_daemon_set
)
JOBS = Kind(kind="Job", group="batch", plural="jobs", wire_type=WireJob, convert=_convert_job)
CRON_JOBS = Kind(kind="CronJob", group="batch", plural="cronjobs", wire_type=WireCronJob, convert=_convert_cron_job)

CONTROLLER_KINDS: tuple[Kind[Any], ...] = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS, JOBS, CRON_JOBS)
# The owners that are only a revision or a run of something else, and whose names are therefore unbounded.
OWNER_KINDS: tuple[Kind[Any], ...] = (REPLICA_SETS, JOBS)


def get_owner_key(record: Record) -> tuple[str, str, str] | None:
    """Returns the kind, namespace and name of the record's controller. For `Store.grouped`."""
    return (record.owner.kind, record.namespace, record.owner.name) if record.owner else None


# Kubernetes writes the hash's digits in an alphabet without vowels.
_TEMPLATE_HASH = re.compile("[4-9bcdf]{7,10}")
_REVISION_LABELS = {
    "pod-template-hash": ("apps", "Deployment"),
    "rollouts-pod-template-hash": ("argoproj.io", "Rollout"),
}


class Workload(FrozenStruct, frozen=True, order=True):
    """A top-level owner. A bare pod has `Workload()`."""

    name: str = ""
    kind: str = ""
    group: str = ""

    @property
    def type(self) -> str:
        return self.kind.lower()

    @property
    def labels(self) -> dict[str, str]:
        return {"workload": self.name, "workload_type": self.type}

    def format_reference(self, namespace: str) -> str:
        return f"{self.kind}/{namespace}/{self.name}"

    @property
    def kubectl_name(self) -> str:
        """The name by which kubectl finds it, such as `deployment/web`."""
        built_in = self.group in ("", "apps", "batch")
        return f"{self.type}/{self.name}" if built_in else f"{self.type}.{self.group}/{self.name}"


class WorkloadResolver:
    """Resolves pods' top-level owners. It caches results, so create one for each report."""

    def __init__(self, snapshot: Snapshot, kinds: Iterable[Kind[Any]] = OWNER_KINDS) -> None:
        self._stores = {(kind.group, kind.kind): snapshot.objects(kind) for kind in kinds}
        self._cache: dict[tuple[str, Owner], Workload] = {}

    def resolve(self, pod: Pod) -> Workload:
        # A static pod's owner is its node.
        if pod.owner is None or pod.owner.kind == "Node":
            return Workload()
        key = pod.namespace, pod.owner
        if key not in self._cache:
            self._cache[key] = self._resolve_owner(pod, pod.owner)
        return self._cache[key]

    def _resolve_owner(self, pod: Pod, owner: Owner) -> Workload:
        store = self._stores.get((owner.group, owner.kind))
        if store is not None and (owner_record := store.get(pod.namespace, owner.name)) is not None:
            top_owner = owner_record.owner or owner
            return Workload(top_owner.name, top_owner.kind, top_owner.group)
        return infer_workload(pod, owner)


def infer_workload(pod: Pod, owner: Owner) -> Workload:
    """Returns the top-level owner by the controllers' naming rules, for an `owner` whose record is unavailable."""
    stem, _, suffix = owner.name.rpartition("-")
    if stem and owner.kind == "ReplicaSet":
        for label, (group, kind) in _REVISION_LABELS.items():
            if pod.labels.get(label) == suffix:
                return Workload(stem, kind, group)
    if stem and (owner.group, owner.kind) == ("batch", "Job") and _is_scheduled_minute(suffix, pod.created):
        return Workload(stem, "CronJob", "batch")
    return Workload(owner.name, owner.kind, owner.group)


def resolve_controller_workload(controller: Workload, record: Record | None, active_at: float) -> Workload:
    """Returns the workload of the pods that `controller` creates. `active_at` is a time at which it was active."""
    if not any((controller.group, controller.kind) == (kind.group, kind.kind) for kind in OWNER_KINDS):
        return controller
    if record is not None:
        return Workload(record.owner.name, record.owner.kind, record.owner.group) if record.owner else controller
    stem, _, suffix = controller.name.rpartition("-")
    if stem and controller.kind == "ReplicaSet" and _TEMPLATE_HASH.fullmatch(suffix):
        return Workload(stem, "Deployment", "apps")
    if stem and controller.kind == "Job" and _is_scheduled_minute(suffix, active_at):
        return Workload(stem, "CronJob", "batch")
    return controller


def _is_scheduled_minute(suffix: str, created: float | None) -> bool:
    """Returns whether `suffix` is a time in Unix minutes near `created`, as in the name of a CronJob's Job.

    A date such as 20260105 is decades off.
    """
    month = 31 * 24 * 60
    return created is not None and suffix.isascii() and suffix.isdigit() and abs(int(suffix) - created / 60) < month


def describe_pods(workload: Workload, first_pod: Pod, count: int) -> str:
    """Returns a phrase such as "3 pods of job ml/train". Without a workload, it names `first_pod`."""
    if workload.name:
        return f"{format_count(count, 'pod')} of {workload.type} {first_pod.namespace}/{workload.name}"
    return f"pod {first_pod.namespace}/{first_pod.name}" + (f" and {count - 1:,} more" if count > 1 else "")
