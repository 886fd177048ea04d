"""Classifies one HTTP response from slurmctld."""

import re
from dataclasses import dataclass

from gpustall.collectors.slurm import causes
from gpustall.collectors.slurm.parsing import InvalidBodyError, MetricsBody, parse_body
from gpustall.core.http import MIB
from gpustall.core.sources import SourceState
from gpustall.domain.findings import Cause
from gpustall.domain.slurm_names.native import USERS

# 5,000 nodes take 2.3 MB.
MAX_BODY_BYTES = 32 * MIB
# slurmctld writes this after the body if the request had it, and it becomes the body where that is empty.
CLOSE_TRAILER = "Connection: Close\r\n"
SEE_OTHER = 303

# Only slurmctld's own error text is quoted, because another server's page could echo the token.
_SLURM_REASON = re.compile(r"slurmctld HTTP server request for '[^']{1,60}':\sFailed: ([A-Za-z ]{1,80})")


@dataclass(frozen=True)
class EndpointFailure:
    cause: Cause
    state: SourceState
    detail: str
    suspected: bool = False


EMPTY_RESPONSE = EndpointFailure(
    causes.METRICS_DISABLED, SourceState.DISABLED, "it returned an empty body, as it does when MetricsType is not set"
)
ON_STANDBY = EndpointFailure(
    causes.CONTROLLER_DOWN, SourceState.UNREACHABLE, "it is a backup on standby, or is still starting"
)


def build_invalid_response_failure(detail: str) -> EndpointFailure:
    return EndpointFailure(causes.UNKNOWN, SourceState.INVALID_RESPONSE, detail)


def parse_metrics_response(endpoint: str, status: int, text: str) -> MetricsBody | EndpointFailure:
    if status != 200:
        return classify_http_error(status, text)
    text = text.removesuffix(CLOSE_TRAILER)
    # With no jobs there are no users, so that one body can be empty.
    if not text and endpoint != USERS:
        return EMPTY_RESPONSE
    try:
        return parse_body(endpoint, text)
    except InvalidBodyError as error:
        return build_invalid_response_failure(str(error))


def find_readiness_failure(status: int, text: str) -> EndpointFailure | None:
    if status in (200, 204):
        return None
    if status == 500:
        return ON_STANDBY
    if status in (502, 503, 504):
        return EndpointFailure(causes.CONTROLLER_DOWN, SourceState.UNREACHABLE, f"/readyz returned {status}")
    return classify_http_error(status, text)


def classify_http_error(status: int, text: str) -> EndpointFailure:
    reason = _SLURM_REASON.match(text)
    detail = f"it returned {status}" + (f": {reason[1]}" if reason else "")
    if status == 401:
        return EndpointFailure(causes.UNAUTHORIZED, SourceState.UNAUTHORIZED, detail)
    if status == 403:
        return EndpointFailure(
            causes.UNAUTHORIZED, SourceState.FORBIDDEN, f"{detail}; is the user in MetricsAuthUsers?"
        )
    if status == SEE_OTHER:
        return ON_STANDBY
    if status == 429:
        return EndpointFailure(causes.UNKNOWN, SourceState.THROTTLED, detail)
    return build_invalid_response_failure(
        f"{detail}, and gpustall does not follow redirects" if 300 <= status < 400 else detail
    )


def select_primary_failure(failures: list[EndpointFailure]) -> EndpointFailure:
    return min(failures, key=lambda failure: (causes.BY_PRECEDENCE.index(failure.cause), failure.detail))
