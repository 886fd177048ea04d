"""Reads the versioned JSON files that collectors write for `doctor --save`."""

from collections.abc import Iterable

import msgspec

from gpustall.core.http import MIB

MAX_FILE_BYTES = 64 * MIB


def decode_saved_json[T](
    chunks: Iterable[bytes], struct_type: type[T], version_key: str, version: int, title: str
) -> T:
    """Raises ValueError if the file is invalid or its `version_key` is not `version`. `title` is a plural noun."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_FILE_BYTES:
            raise ValueError(f"{title} are larger than the limit of {MAX_FILE_BYTES // MIB} MiB")
    try:
        header: object = msgspec.json.decode(body, type=msgspec.defstruct("Header", [(version_key, int)]))
        if (file_version := getattr(header, version_key)) != version:
            raise ValueError(f"the file has format {file_version}, and this gpustall reads format {version}")
        return msgspec.json.decode(body, type=struct_type)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{title} cannot be read: {error}") from None
