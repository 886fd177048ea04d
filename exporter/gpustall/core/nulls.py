"""Removes null fields, which Kubernetes treats as absent."""

from typing import Any


def drop_nulls(mapping: dict[str, Any]) -> dict[str, Any]:
    """Returns `mapping` without its None values. Nested mappings are not changed."""
    return {key: value for key, value in mapping.items() if value is not None} if None in mapping.values() else mapping
