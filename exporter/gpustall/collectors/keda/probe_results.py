"""Results of scale probes and trigger queries. `doctor --save` writes them, so field names must not change."""

from enum import StrEnum

from gpustall.collectors.keda.scalers import Scaler, Target
from gpustall.collectors.keda.triggers import Query
from gpustall.core.poller import PollResults
from gpustall.domain.objects import FrozenStruct, Int64
from gpustall.domain.snapshot import Slot


class TargetOutcome(StrEnum):
    SCALABLE = "scalable"
    MISSING = "missing"
    KIND_NOT_SERVED = "kind_not_served"
    VERSION_NOT_SERVED = "version_not_served"
    CLUSTER_SCOPED = "cluster_scoped"
    NO_SCALE = "no_scale"


class TargetRequest(FrozenStruct, frozen=True):
    scaler: str
    target: Target


class ReportedStatus(FrozenStruct, frozen=True):
    """The scaler's status when a probe started. A result can contradict only a status that preceded it."""

    uid: str
    refuses_target: bool
    should_run: bool


def build_reported_status(scaler: Scaler) -> ReportedStatus:
    return ReportedStatus(scaler.uid, scaler.refuses_target, scaler.should_run)


class TargetResponse(FrozenStruct, frozen=True):
    outcome: TargetOutcome
    claim: ReportedStatus
    plural: str = ""
    # The API versions in which the kind is served, preferred first, if the requested one is not among them.
    served_in: tuple[str, ...] = ()
    replicas: Int64 | None = None
    created: float | None = None


class QueryOutcome(StrEnum):
    VALUE = "value"
    EMPTY = "empty"
    # Empty only because its own condition is not met, such as `queue > 0` on an empty queue.
    FILTERED = "filtered"
    NOT_A_NUMBER = "not_a_number"
    MULTIPLE = "multiple"
    ERROR = "error"


class QueryResponse(FrozenStruct, frozen=True):
    outcome: QueryOutcome
    value: float | None = None
    detail: str = ""
    equal_series: bool = False
    # If the query gives KEDA no value: a corrected query that was run and returned one.
    replacement: str = ""


TargetResults = PollResults[TargetRequest, TargetResponse]
QueryResults = PollResults[Query, QueryResponse]
TARGET_RESULTS: Slot[TargetResults] = Slot("scale probes")
QUERY_RESULTS: Slot[QueryResults] = Slot("trigger queries")
