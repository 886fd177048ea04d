"""Parses the error with which the API server refused to create an object."""

import functools
import re
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from gpustall.core.patterns import compile_lazily
from gpustall.domain.resources import parse_quantity


class RefusalCause(StrEnum):
    QUOTA_TOO_SMALL = "quota_too_small"
    QUOTA_EXHAUSTED = "quota_exhausted"
    QUOTA_REQUIRES_LIMITS = "quota_requires_limits"
    LIMIT_RANGE = "limit_range"
    POD_INVALID = "pod_invalid"
    POD_SECURITY = "pod_security"
    SERVICE_ACCOUNT_MISSING = "service_account_missing"
    PRIORITY_CLASS_MISSING = "priority_class_missing"
    RUNTIME_CLASS_MISSING = "runtime_class_missing"
    POLICY_DENIED = "policy_denied"
    WEBHOOK_UNAVAILABLE = "webhook_unavailable"
    LEADER_NOT_SCHEDULED = "leader_not_scheduled"
    UNKNOWN = "unknown"


class QuotaOverrun(NamedTuple):
    """A resource of a quota that one more object would exceed. Amounts are in thousandths."""

    resource: str
    requested: int
    used: int
    hard: int


class LimitBound(NamedTuple):
    """An entry of a LimitRange, such as ("Container", "max", "memory", 64Gi)."""

    type: str
    field: str
    resource: str
    amount: int


class Refusal(NamedTuple):
    cause: RefusalCause
    # What refused, where a cause has several mechanisms: a webhook or a ValidatingAdmissionPolicy, for example.
    mechanism: str = ""
    # The quota, webhook, policy or Pod Security level that refused, or the object that is missing.
    name: str = ""
    # The message from the refusing component, on one line.
    detail: str = ""
    overruns: tuple[QuotaOverrun, ...] = ()
    bounds: tuple[LimitBound, ...] = ()
    # The resources that a quota requires each container to set.
    unset_resources: tuple[str, ...] = ()
    # The kind of the refused object, or empty if the message does not name it.
    kind: str = ""


_NAME = r"[a-zA-Z0-9][\w.:-]{0,252}"
_QUANTITY = r"\d[\d.]{0,40}(?:[eE][+-]?\d{1,2}|[a-zA-Z]{0,2})"
_RESOURCE = r"\w[\w./-]{0,320}"
_AMOUNTS = rf"{_RESOURCE}={_QUANTITY}(?:, ?{_RESOURCE}={_QUANTITY})*"
_BOUND = compile_lazily(
    rf"(?:(?P<extreme>max|min)imum (?P<resource>{_RESOURCE}) usage|\b(?P<ratio>{_RESOURCE}) max limit to request ratio)"
    rf" per (?P<type>\w+) is (?P<amount>{_QUANTITY})"
)
_ABOVE_LIMIT = compile_lazily(rf"must be less than or equal to ({_RESOURCE}) limit of ({_QUANTITY})")
_OBJECT = compile_lazily(r'\b([A-Za-z]{1,40})(?:\.[a-z0-9.-]{1,100})? "[^"]{0,253}" is (?:forbidden|invalid)')
_KINDS = {
    kind.lower() + plural: kind
    for kind in (
        *("Pod", "Job", "ReplicaSet", "StatefulSet", "Deployment", "PodGroup", "Service", "ConfigMap", "Secret"),
        *("PersistentVolumeClaim", "ResourceClaim"),
    )
    for plural in ("", "s")
}
# Volcano prints the error as a Go value, in which the text is one quoted field.
_GO_MESSAGE = compile_lazily(r'Message:"((?:[^"\\]|\\.)*)')


def _parse_amounts(text: str) -> dict[str, int]:
    pairs = (pair.strip().partition("=") for pair in text.split(","))
    return {resource: parse_quantity(quantity.rstrip(".")) for resource, _, quantity in pairs}


def _parse_exceeded_quota(match: re.Match[str], remainder: str) -> Refusal:
    requested, used, hard = (_parse_amounts(match[part]) for part in ("requested", "used", "hard"))
    overruns = tuple(
        QuotaOverrun(resource, requested[resource], used.get(resource, 0), hard[resource])
        for resource in requested
        if resource in hard
    )
    return Refusal(classify_overruns(overruns), name=match["name"], overruns=overruns)


def classify_overruns(overruns: tuple[QuotaOverrun, ...]) -> RefusalCause:
    if any(overrun.requested > overrun.hard for overrun in overruns):
        return RefusalCause.QUOTA_TOO_SMALL
    return RefusalCause.QUOTA_EXHAUSTED if overruns else RefusalCause.UNKNOWN


def _parse_required_limits(match: re.Match[str], remainder: str) -> Refusal:
    # Since Kubernetes 1.24, each resource is followed by the containers that lack it.
    names = (name for part in remainder.split(";") for name in part.partition(" for: ")[0].split(","))
    unset = tuple(resource_match[0] for name in names if (resource_match := re.match(_RESOURCE, name.strip())))
    return Refusal(RefusalCause.QUOTA_REQUIRES_LIMITS, name=match["name"], detail=remainder, unset_resources=unset)


def _parse_limit_range(match: re.Match[str], remainder: str) -> Refusal:
    text = match[0] + remainder
    bounds = tuple(
        LimitBound(
            bound_match["type"],
            bound_match["extreme"] or "maxLimitRequestRatio",
            bound_match["resource"] or bound_match["ratio"],
            parse_quantity(bound_match["amount"].rstrip(".")),
        )
        for bound_match in _BOUND.finditer(text)
    )
    return Refusal(RefusalCause.LIMIT_RANGE, detail=text.removesuffix("]"), bounds=bounds)


def _parse_invalid_object(match: re.Match[str], remainder: str) -> Refusal:
    """Parses a validation error. The result's `bounds` are the LimitRange defaults that would explain the error."""
    limits = _ABOVE_LIMIT.findall(remainder)
    bounds = tuple(
        LimitBound("Container", "default", name, parse_quantity(amount.rstrip("."))) for name, amount in limits
    )
    return Refusal(RefusalCause.POD_INVALID, detail=remainder, bounds=bounds)


type _Parser = Callable[[re.Match[str], str], Refusal]


def _create_parser(cause: RefusalCause, mechanism: str = "") -> _Parser:
    return lambda match, remainder: Refusal(cause, mechanism, match.groupdict().get("name") or "", remainder)


def _create_quoting_parser(cause: RefusalCause, mechanism: str) -> _Parser:
    return lambda match, remainder: Refusal(cause, mechanism, detail=match[0] + remainder)


_DENIED, _SECURITY = RefusalCause.POLICY_DENIED, RefusalCause.POD_SECURITY
_PARSERS: tuple[tuple[re.Pattern[str], _Parser], ...] = tuple(
    (compile_lazily(pattern), parser)
    for pattern, parser in (
        (
            rf'failed calling (?:admission )?webhook "(?P<name>{_NAME})":? ?(?:failed to call webhook: )?',
            _create_parser(RefusalCause.WEBHOOK_UNAVAILABLE),
        ),
        (
            rf'admission webhook "(?P<name>{_NAME})" denied the request: '
            r"(?=follower pod node selector|leader pod not yet scheduled|expected 1 leader pod)",
            _create_parser(RefusalCause.LEADER_NOT_SCHEDULED, "webhook"),
        ),
        (rf'admission webhook "(?P<name>{_NAME})" denied the request:? ?', _create_parser(_DENIED, "webhook")),
        (
            rf"ValidatingAdmissionPolicy '(?P<name>{_NAME})'(?: with binding '{_NAME}')? denied request:? ?",
            _create_parser(_DENIED, "ValidatingAdmissionPolicy"),
        ),
        (
            rf"\bpolicy ['\"](?P<name>{_NAME})['\"](?: with binding ['\"]{_NAME}['\"])? denied request:? ?",
            _create_parser(_DENIED, "MutatingAdmissionPolicy"),
        ),
        (
            r"image policy webhook backend denied|pod node label selector (?:labels )?conflicts? with"
            r"|pod tolerations \(possibly merged|pods with \S+ priorityClass is not permitted",
            _create_quoting_parser(_DENIED, "admission plugin"),
        ),
        (
            rf"[Ee]xceeded quota: (?P<name>{_NAME}), requested: (?P<requested>{_AMOUNTS}), "
            rf"used: (?P<used>{_AMOUNTS}), limited: (?P<hard>{_AMOUNTS})",
            _parse_exceeded_quota,
        ),
        (r"insufficient quota to match these scopes: ?", _create_parser(RefusalCause.QUOTA_TOO_SMALL, "scopes")),
        (r"insufficient quota to consume: ?", _create_parser(RefusalCause.QUOTA_TOO_SMALL, "resources")),
        (rf"[Ff]ailed quota: (?P<name>{_NAME}): must specify ", _parse_required_limits),
        (_BOUND.pattern, _parse_limit_range),
        (r'violates PodSecurity "(?P<name>[\w.:-]{1,60})":? ?', _create_parser(_SECURITY, "PodSecurity")),
        (
            r"unable to validate against any security context constraint:? ?",
            _create_parser(_SECURITY, "SecurityContextConstraints"),
        ),
        (
            r"(?:unable to validate against any pod security policy|PodSecurityPolicy: unable to admit pod"
            r"|no providers available to validate pod request):? ?",
            _create_parser(_SECURITY, "PodSecurityPolicy"),
        ),
        (
            rf'error looking up service account \S+ serviceaccounts? "(?P<name>{_NAME})" not found',
            _create_parser(RefusalCause.SERVICE_ACCOUNT_MISSING),
        ),
        (
            rf"service account {_NAME}/(?P<name>{_NAME}) was not found",
            _create_parser(RefusalCause.SERVICE_ACCOUNT_MISSING),
        ),
        (
            rf"no PriorityClass with name (?P<name>{_NAME}) was found",
            _create_parser(RefusalCause.PRIORITY_CLASS_MISSING),
        ),
        (rf'RuntimeClass "(?P<name>{_NAME})" not found', _create_parser(RefusalCause.RUNTIME_CLASS_MISSING)),
        # A policy whose reason is Invalid has the plural here, and its own form follows.
        (r'\b[A-Z][A-Za-z]{1,40}(?:\.[a-z0-9.-]{1,100})? "[^"]{0,253}" is invalid: ?', _parse_invalid_object),
        (
            r"(?:pod rejected: )?(?:Pod's Overhead doesn't match|Pod Overhead set without|conflict: runtimeClass\.)"
            r"|the integer value of priority \(|the string value of PreemptionPolicy \(",
            _create_quoting_parser(RefusalCause.POD_INVALID, ""),
        ),
    )
)


@functools.lru_cache(maxsize=4096)
def parse_refusal(message: str) -> Refusal:
    """Parses the API server error in `message`, which a controller may have wrapped in its own text.

    The cause is `unknown` if the error is not recognised.
    """
    if go_match := _GO_MESSAGE.search(message):
        message = go_match[1]
    text = " ".join(message.replace("\\n", " ").replace('\\"', '"').split())
    # A policy's message is free text that can match any other pattern, so the leftmost match takes precedence.
    matches = [(match, parser) for pattern, parser in _PARSERS if (match := pattern.search(text))]
    refusal, end = Refusal(RefusalCause.UNKNOWN), len(text)
    if matches:
        match, parser = min(matches, key=lambda candidate: candidate[0].start())
        try:
            refusal, end = parser(match, text[match.end() :]), match.end()
        except ValueError:
            refusal = Refusal(RefusalCause.UNKNOWN)
    object_match = _OBJECT.search(text, 0, end)
    detail = text if refusal.cause is RefusalCause.UNKNOWN else refusal.detail
    return refusal._replace(detail=detail, kind=_KINDS.get(object_match[1].lower(), "") if object_match else "")
