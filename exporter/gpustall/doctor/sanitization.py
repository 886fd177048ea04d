"""Removes credentials, and the text that workloads wrote, from everything that `doctor --save` writes."""

import functools
import re
from typing import Any

import msgspec

from gpustall.core.redaction import redact_credentials
from gpustall.domain.containers import RUNTIME_MESSAGE_REASONS
from gpustall.domain.workload_text import strip_event_workload_text, strip_workload_text
lazy from gpustall.analysis.errors import classify_text, format_saved_error

_JSON_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')
# Most of the strings in a list of objects or jobs are repeated.
_redact_cached = functools.lru_cache(maxsize=4096)(redact_credentials)


def sanitize_object(item: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of the Kubernetes object `item` that is safe to share, and that gives the same causes."""
    if item["kind"] == "Event" and (message := item.get("message")):
        involved = item.get("involvedObject") or item.get("regarding") or {}
        group = (involved.get("apiVersion") or "").rpartition("/")[0]
        item = item | {"message": strip_event_workload_text(message, item.get("reason", ""), group)}
    return sanitize_mapping(item)


def sanitize_mapping(mapping: dict[str, Any], parent_key: str = "") -> dict[str, Any]:
    """Returns a sanitized copy of `mapping`, which is the value of `parent_key`."""
    result = {key: _sanitize_value(value, key) for key, value in mapping.items()}
    if parent_key == "terminated" and result.get("reason") not in RUNTIME_MESSAGE_REASONS:
        if result.pop("message", None) and (saved_error := _format_termination_error(mapping["message"])):
            result["message"] = saved_error
    elif parent_key == "conditions" and result.get("type") == "Finished":
        # Kueue copies the message of the job, which its operator may have copied from a log.
        result.pop("message", None)
    return result


@functools.lru_cache(maxsize=256)
def _format_termination_error(message: str) -> str:
    """Returns the cause and the values parsed from a termination `message`, or "" if it states no error."""
    return format_saved_error(error) if (error := classify_text(message)) else ""


def _sanitize_value(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return sanitize_mapping(value, key)
    if isinstance(value, list | tuple):
        return [_sanitize_value(inner, key) for inner in value]
    if not isinstance(value, str):
        return value
    return _redact_cached(strip_workload_text(value) if key in ("message", "reason") else value)


def redact_file(content: bytes) -> bytes:
    """Returns a collector's file with each JSON string redacted, and each line that has none. Its syntax is kept."""
    return b"\n".join(
        _JSON_STRING.sub(_redact_json_string, line) if b'"' in line else _redact_line(line)
        for line in content.split(b"\n")
    )


def _redact_line(line: bytes) -> bytes:
    return redact_credentials(line.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _redact_json_string(match: re.Match[bytes]) -> bytes:
    try:
        text = msgspec.json.decode(match[0], type=str)
    except ValueError:
        return _redact_line(match[0])
    redacted = _redact_cached(text)
    return match[0] if redacted == text else msgspec.json.encode(redacted)
