"""The fields of a Kueue Workload that are decoded, in v1beta1 and v1beta2."""

from datetime import datetime

import msgspec

from gpustall.domain.objects import Int64, Wire, WireCondition, WireObject
from gpustall.domain.pod_spec import WirePodSpec
from gpustall.domain.resources import WireQuantities


class WireTemplate(Wire):
    # It has no commands or environment variables, which can hold secrets.
    spec: WirePodSpec = msgspec.field(default_factory=WirePodSpec)


class WireTopologyRequest(Wire):
    required: str = ""


class WirePodSet(Wire):
    name: str = "main"
    count: Int64 = 1
    min_count: Int64 | None = None
    template: WireTemplate = msgspec.field(default_factory=WireTemplate)
    topology_request: WireTopologyRequest | None = None


class WireWorkloadSpec(Wire):
    queue_name: str = ""
    priority: Int64 = 0
    active: bool = True
    pod_sets: list[WirePodSet] = []
    maximum_execution_time_seconds: Int64 = 0


class WireAssignment(Wire):
    flavors: dict[str, str] = {}
    resource_usage: WireQuantities = {}


class WireAdmission(Wire):
    cluster_queue: str = ""
    pod_set_assignments: list[WireAssignment] = []


class WireCheck(Wire):
    name: str = ""
    state: str = ""
    message: str = ""


class WireRequeueState(Wire):
    count: Int64 = 0
    requeue_at: datetime | None = None


class WireRequest(Wire):
    name: str = ""
    resources: WireQuantities = {}


class WireEvictionCount(Wire):
    reason: str = ""
    count: Int64 = 0


class WireSchedulingStats(Wire):
    evictions: list[WireEvictionCount] = []


class WireWorkloadStatus(Wire):
    conditions: list[WireCondition] = []
    admission: WireAdmission | None = None
    admission_checks: list[WireCheck] = []
    requeue_state: WireRequeueState | None = None
    resource_requests: list[WireRequest] = []
    scheduling_stats: WireSchedulingStats | None = None
    cluster_name: str | None = None
    accumulated_past_execution_time_seconds: Int64 = 0


class WireWorkload(WireObject):
    spec: WireWorkloadSpec = msgspec.field(default_factory=WireWorkloadSpec)
    status: WireWorkloadStatus = msgspec.field(default_factory=WireWorkloadStatus)
