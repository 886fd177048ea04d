"""The wire structs of the controllers that create pods."""

from datetime import datetime

from gpustall.domain.objects import Int64, Wire, WireCondition, WireObject
from gpustall.domain.pod_spec import WireResources
from gpustall.domain.resources import WireQuantities


class WireTemplateContainer(Wire):
    resources: WireResources | None = None
    restart_policy: str = ""


class WirePodTemplateSpec(Wire):
    """Only the fields that determine a pod's requests. Commands and environment variables can hold secrets."""

    containers: list[WireTemplateContainer] = []
    init_containers: list[WireTemplateContainer] = []
    resources: WireResources | None = None
    overhead: WireQuantities = {}


class WirePodTemplate(Wire):
    spec: WirePodTemplateSpec | None = None


class WireJobSpec(Wire):
    parallelism: Int64 | None = None
    completions: Int64 | None = None
    suspend: bool = False
    managed_by: str = ""
    completion_mode: str = ""
    active_deadline_seconds: Int64 = 0
    template: WirePodTemplate | None = None


class WireJobStatus(Wire):
    active: Int64 = 0
    ready: Int64 = 0
    succeeded: Int64 = 0
    failed: Int64 = 0
    start_time: datetime | None = None
    conditions: list[WireCondition] = []


class WireJob(WireObject):
    spec: WireJobSpec | None = None
    status: WireJobStatus | None = None


class WireJobTemplate(Wire):
    spec: WireJobSpec | None = None


class WireCronJobSpec(Wire):
    suspend: bool = False
    job_template: WireJobTemplate | None = None


class WireCronJobStatus(Wire):
    last_schedule_time: datetime | None = None


class WireCronJob(WireObject):
    spec: WireCronJobSpec | None = None
    status: WireCronJobStatus | None = None


class WireReplicatedSpec(Wire):
    replicas: Int64 = 1
    paused: bool = False
    template: WirePodTemplate | None = None


class WireReplicatedStatus(Wire):
    replicas: Int64 = 0
    ready_replicas: Int64 = 0
    # A DaemonSet's names for the counts.
    desired_number_scheduled: Int64 = 0
    current_number_scheduled: Int64 = 0
    number_ready: Int64 = 0
    conditions: list[WireCondition] = []


class WireReplicated(WireObject):
    spec: WireReplicatedSpec | None = None
    status: WireReplicatedStatus | None = None
