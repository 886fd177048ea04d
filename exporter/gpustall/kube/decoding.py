"""Decodes list pages and watch events, so that one malformed object does not affect the others."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec

from gpustall.domain.objects import Kind, WireObject
from gpustall.kube.client import build_invalid_response_error

# msgspec's errors and invalid UTF-8 are ValueErrors; excessive nesting is a RecursionError.
DECODE_ERRORS = (ValueError, RecursionError)


class ListMeta(msgspec.Struct, rename="camel"):
    # Required, so that any other JSON is never decoded as an empty list.
    resource_version: str
    next_page: str = msgspec.field(name="continue", default="")


class Page[T](msgspec.Struct):
    metadata: ListMeta
    items: list[T] | None


# Its items are decoded one by one, which is faster than all at once: each reuses the memory of the last.
RawPage = Page[msgspec.Raw]


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Meta(msgspec.Struct, rename="camel"):
    resource_version: str
    namespace: str = ""
    name: str = ""


class Envelope(msgspec.Struct):
    """The metadata of a bookmark, or of an object that does not match its wire struct."""

    metadata: _Meta


@functools.cache
def _get_decoder(struct_type: Any) -> Callable[[Any], Any]:
    return msgspec.json.Decoder(struct_type).decode


def decode_json[T](struct_type: type[T], data: bytes | msgspec.Raw) -> T:
    """Decodes `data` as `struct_type`. Raises SourceError if it does not match."""
    try:
        decoded: T = _get_decoder(struct_type)(data)  # type: ignore[arg-type]
    except DECODE_ERRORS as error:
        raise build_invalid_response_error(bytes(data), error) from None
    return decoded


def decode_object(kind: Kind[Any], data: msgspec.Raw, on_error: Callable[[str], None]) -> WireObject | None:
    try:
        wire: WireObject = _get_decoder(kind.wire_type)(data)
    except DECODE_ERRORS as error:
        on_error(f"a {kind.kind} cannot be read: {error}")
        return None
    return wire
