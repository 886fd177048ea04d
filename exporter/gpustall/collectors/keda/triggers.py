"""A scaler's triggers, parsed as KEDA's Prometheus scaler parses them, with credentials removed."""

import re
from typing import Any
from urllib.parse import urlsplit

from gpustall.domain.objects import FrozenStruct, Wire

MAX_QUERY_LENGTH = 16_384

Pairs = tuple[tuple[str, str], ...]

_PLAIN_KEYS = ("query", "threshold", "activationThreshold", "ignoreNullValues", "namespace", "authModes")
# These headers select the tenant. Any other header's value may be a credential.
_TENANT_HEADERS = frozenset({"x-scope-orgid", "thanos-tenant", "accountid", "projectid"})
_SECRET_NAME = re.compile(r"(?i)auth|token|key|secret|pass|cookie|sig|credential|jwt|session")
# kube-prometheus-stack names its Service RELEASE-kube-prometheus-stack-prometheus, cut to fit.
_CHART_SERVICE = re.compile(r"://[a-z0-9-]{1,52}-prometheus(?=\.[a-z0-9-]{1,63}:9090)")
_REDACTED = "redacted"
_SELF_CONTAINED_TYPES = ("cpu", "memory", "cron")
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "FALSE", "False"), False
)


class WireAuthenticationRef(Wire):
    name: str = ""
    kind: str = ""


class WireTrigger(Wire):
    type: str = ""
    name: str = ""
    metric_type: str = ""
    authentication_ref: WireAuthenticationRef | None = None
    metadata: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        # Other scalers keep connection strings here.
        self.metadata = _redact_metadata(self.metadata or {}) if self.type == "prometheus" else None


class Query(FrozenStruct, frozen=True):
    """All parameters that determine a query's result. Triggers with equal parameters share one request."""

    server: str
    text: str
    parameters: Pairs = ()
    headers: Pairs = ()


class AuthenticationRef(FrozenStruct, frozen=True):
    kind: str
    name: str


class Trigger(FrozenStruct, frozen=True):
    index: int
    type: str
    name: str
    metric_type: str
    authentication: AuthenticationRef | None
    # None for other types, and where the text is missing or too long.
    query: Query | None = None
    # False where gpustall cannot send what KEDA sends.
    is_reproducible: bool = False
    ignores_null: bool = True
    activation_threshold: float = 0.0
    has_credentials: bool = False
    # KEDA may send a header from a TriggerAuthentication, which is one way to name a tenant.
    has_custom_auth: bool = False
    # Errors in the metadata that KEDA would reject.
    validation_errors: tuple[str, ...] = ()

    @property
    def has_external_source(self) -> bool:
        return self.type not in _SELF_CONTAINED_TYPES


def convert_trigger(index: int, wire: WireTrigger) -> Trigger:
    reference = wire.authentication_ref
    authentication = AuthenticationRef(reference.kind or "TriggerAuthentication", reference.name) if reference else None
    common = index, wire.type, wire.name, wire.metric_type, authentication
    if wire.metadata is None:
        return Trigger(*common)
    metadata: dict[str, str] = wire.metadata
    text = metadata.get("query", "")
    parameters = _parse_pairs(metadata.get("queryParameters", ""))
    headers = _parse_pairs(metadata.get("customHeaders", ""))
    namespace = (("namespace", metadata["namespace"]),) if "namespace" in metadata else ()
    tenants = tuple(pair for pair in headers if pair[0].lower() in _TENANT_HEADERS)
    query = Query(
        server=normalise_server_address(metadata.get("serverAddress", "")),
        text=text,
        parameters=namespace + tuple(pair for pair in parameters if not _SECRET_NAME.search(pair[0])),
        headers=tenants,
    )
    # gpustall's own credentials replace the trigger's, but it cannot reproduce a header of unknown effect.
    has_only_known_headers = all(name.lower() in _TENANT_HEADERS or _SECRET_NAME.search(name) for name, _ in headers)
    is_well_formed = all(name for name, _ in parameters) and all(v.isascii() and v.isprintable() for _, v in tenants)
    return Trigger(
        *common,
        query=query if 0 < len(text) <= MAX_QUERY_LENGTH else None,
        is_reproducible=has_only_known_headers and is_well_formed,
        ignores_null=parse_go_boolean(metadata.get("ignoreNullValues", "true")) is not False,
        activation_threshold=_parse_number(metadata.get("activationThreshold", "0")) or 0.0,
        has_credentials=authentication is not None or any(_SECRET_NAME.search(name) for name, _ in headers),
        # The TriggerAuthentication can also set authModes.
        has_custom_auth=authentication is not None and "custom" in metadata.get("authModes", "custom"),
        validation_errors=_validate_metadata(metadata),
    )


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def parse_go_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text)


def normalise_server_address(address: str) -> str:
    """Returns `address` in canonical form, without credentials or a Service's DNS suffix, or "" if it is invalid."""
    try:
        parts = urlsplit(address)
        host, port = (parts.hostname or "").rstrip("."), parts.port
    except ValueError:
        return ""
    if parts.scheme not in ("http", "https") or not host:
        return ""
    host = f"[{host}]" if ":" in host else host.removesuffix(".cluster.local").removesuffix(".svc")
    return f"{parts.scheme}://{host}:{port or (443 if parts.scheme == 'https' else 80)}{parts.path.rstrip('/')}"


def is_same_server(first_address: str, second_address: str) -> bool:
    """Compares normalised addresses. prometheus-operated selects the same pods as its namespace's chart Service."""
    return (
        first_address == second_address
        or _to_operated_address(first_address) == second_address
        or _to_operated_address(second_address) == first_address
    )


def _to_operated_address(server: str) -> str:
    return _CHART_SERVICE.sub("://prometheus-operated", server, count=1)


def _redact_metadata(raw_metadata: dict[str, Any]) -> dict[str, str]:
    """Returns `raw_metadata` without secrets. Like KEDA, trims each value and treats an empty one as unset."""
    metadata = {key: text for key, value in raw_metadata.items() if value is not None and (text := str(value).strip())}
    safe_metadata = {key: metadata[key] for key in _PLAIN_KEYS if key in metadata}
    if address := metadata.get("serverAddress"):
        safe_metadata["serverAddress"] = re.split("[?#]", re.sub(r"(?s)^(\w+://)?.*@", r"\1", address))[0] or _REDACTED
    if headers := _parse_pairs(metadata.get("customHeaders", "")):
        safe_metadata["customHeaders"] = ",".join(
            f"{name}={value if name.lower() in _TENANT_HEADERS else _REDACTED}" for name, value in headers
        )
    if parameters := _parse_pairs(metadata.get("queryParameters", "")):
        safe_metadata["queryParameters"] = ",".join(
            f"{name}={_REDACTED if _SECRET_NAME.search(name) else value}" for name, value in parameters
        )
    return safe_metadata


def _parse_pairs(text: str) -> Pairs:
    """Parses `a=1,b=2`. A malformed part may be a fragment of a secret, so it becomes an empty pair."""
    parts = [part.split("=") for part in text.split(",")] if text else []
    return tuple((part[0].strip(), part[1].strip()) if len(part) == 2 else ("", "") for part in parts)


def _validate_metadata(metadata: dict[str, str]) -> tuple[str, ...]:
    errors = [f"has no {key}" for key in ("serverAddress", "query", "threshold") if key not in metadata]
    for key in ("threshold", "activationThreshold"):
        if _parse_number(metadata.get(key, "0")) is None:
            errors.append(f"has {'an' if key[0] == 'a' else 'a'} {key} that is not a number")
    if parse_go_boolean(metadata.get("ignoreNullValues", "true")) is None:
        errors.append("has an ignoreNullValues that is neither true nor false")
    for key in ("queryParameters", "customHeaders"):
        if not all(name for name, _ in _parse_pairs(metadata.get(key, ""))):
            errors.append(f"has {key} that are not in the form a=1,b=2")
    return tuple(errors)
