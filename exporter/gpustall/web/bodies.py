"""Response bodies that many clients share."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from gpustall.core.cooperative import Task

CHUNK_BYTES = 64 * 1024
_GZIP = 16 + zlib.MAX_WBITS


@dataclass(frozen=True)
class ChunkedResponse:
    headers: Mapping[str, str]
    length: int
    chunks: Iterable[bytes]
    status: int = 200

    @classmethod
    def from_bytes(cls, headers: Mapping[str, str], body: bytes, status: int = 200) -> Self:
        chunks = (body[offset : offset + CHUNK_BYTES] for offset in range(0, len(body), CHUNK_BYTES))
        return cls(headers, len(body), chunks, status)


@dataclass(frozen=True)
class GzipBody:
    """A body that is stored compressed even for clients without gzip, so that slow clients retain little memory."""

    compressed: bytes
    uncompressed_length: int

    @classmethod
    def compress_parts(cls, parts: Iterable[bytes]) -> Task[Self]:
        compressor, chunks, length = zlib.compressobj(level=1, wbits=_GZIP), [], 0
        for part in parts:
            chunks.append(compressor.compress(part))
            length += len(part)
            yield
        return cls(b"".join([*chunks, compressor.flush()]), length)

    def build_response(self, content_type: str, *, gzip: bool) -> ChunkedResponse:
        headers = {"Content-Type": content_type, "Vary": "Accept-Encoding"}
        if gzip:
            return ChunkedResponse.from_bytes(headers | {"Content-Encoding": "gzip"}, self.compressed)
        return ChunkedResponse(headers, self.uncompressed_length, self._iter_uncompressed_chunks())

    def _iter_uncompressed_chunks(self) -> Iterator[bytes]:
        decompressor, step = zlib.decompressobj(_GZIP), CHUNK_BYTES // 16
        for offset in range(0, len(self.compressed), step):
            if chunk := decompressor.decompress(self.compressed[offset : offset + step]):
                yield chunk
