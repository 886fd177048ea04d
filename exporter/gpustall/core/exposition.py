"""Renders metric families as response bodies, compressing each unchanged block only once."""

import functools
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import chain, repeat
from operator import itemgetter

import prometheus_client
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.utils import floatToGoString
from zlib_ng import zlib_ng

from gpustall.core.cooperative import Task, run_sync
from gpustall.core.metrics import Labels, Metric

_END_OF_OPENMETRICS = b"# EOF\n"
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"


class ExpositionFormat(Enum):
    TEXT = "text/plain; version=0.0.4; charset=utf-8"
    OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"


class Block:
    """Complete families, rendered and compressed on first use. Reuse one while its values are unchanged."""

    def __init__(self, render: Callable[[ExpositionFormat], bytes]) -> None:
        """`render` returns complete lines, without OpenMetrics' `# EOF`."""
        self._render = render
        self._plain: dict[ExpositionFormat, bytes] = {}
        self._deflated: dict[ExpositionFormat, bytes] = {}

    def get_plain(self, format: ExpositionFormat) -> bytes:
        if format not in self._plain:
            self._plain[format] = self._render(format)
        return self._plain[format]

    def get_deflated(self, format: ExpositionFormat) -> bytes:
        if format not in self._deflated:
            self._deflated[format] = _deflate_bytes(self.get_plain(format), zlib_ng.Z_FULL_FLUSH)
        return self._deflated[format]


class _FamilyRegistry:
    """The one method of a registry that prometheus-client's encoders call."""

    def __init__(self, families: Callable[[], Iterable[Family]]) -> None:
        self.collect = families


def build_families_block(families: Callable[[], Iterable[Family]]) -> Block:
    def render(format: ExpositionFormat) -> bytes:
        if format is ExpositionFormat.TEXT:
            return prometheus_client.generate_latest(_FamilyRegistry(families))
        body: bytes = openmetrics.generate_latest(_FamilyRegistry(families))  # type: ignore[no-untyped-call]
        return body.removesuffix(_END_OF_OPENMETRICS)

    return Block(render)


def build_series_block(metric: Metric, series: Mapping[Labels, float]) -> Block:
    """Returns a block with the same bytes as prometheus-client's, whose name validation makes it ten times slower."""
    return Block(lambda format: _build_header_block(metric).get_plain(format) + _render_sample_lines(metric, series))


@functools.cache
def _build_header_block(metric: Metric) -> Block:
    name = metric.name.removesuffix("_total") if metric.type == "counter" else metric.name
    return build_families_block(lambda: [Family(name, metric.help, metric.type)])


def _render_sample_lines(metric: Metric, series: Mapping[Labels, float]) -> bytes:
    """Renders `series` column by column, so that no Python bytecode runs for each series."""
    columns: list[Iterable[str]] = []
    prefix = metric.name + "{"
    for name in sorted(metric.labels):
        values = list(map(itemgetter(metric.labels.index(name)), series))
        text = "".join(values)
        is_plain = not any(character in text for character in '\\"\n')
        columns += [repeat(f'{prefix}{name}="'), values if is_plain else map(escape_label, values)]
        prefix = '",'
    suffix = '"}' if metric.labels else metric.name
    line_endings = {
        value: f"{suffix} {floatToGoString(value)}\n"  # type: ignore[no-untyped-call]
        for value in set(series.values())
    }
    columns.append(map(line_endings.__getitem__, series.values()))
    return "".join(chain.from_iterable(zip(*columns, strict=False))).encode()


def escape_label(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def assemble_body(blocks: Sequence[Block], format: ExpositionFormat, *, gzip: bool) -> bytes:
    return run_sync(assemble_body_task(blocks, format, gzip=gzip))


def assemble_body_task(blocks: Sequence[Block], format: ExpositionFormat, *, gzip: bool) -> Task[bytes]:
    terminator = _END_OF_OPENMETRICS if format is ExpositionFormat.OPENMETRICS else b""
    parts = []
    for block in blocks:
        parts.append(block.get_plain(format))
        yield
    parts.append(terminator)
    if not gzip:
        return b"".join(parts)
    # One gzip member of separately flushed parts: curl refuses a body of several members.
    checksum = 0
    for part in parts:
        checksum = zlib_ng.crc32(part, checksum)
    trailer = struct.pack("<II", checksum, sum(map(len, parts)) & 0xFFFFFFFF)
    deflated = []
    for block in blocks:
        deflated.append(block.get_deflated(format))
        yield
    return b"".join([_GZIP_HEADER, *deflated, _deflate_bytes(terminator, zlib_ng.Z_FINISH), trailer])


def _deflate_bytes(data: bytes, flush: int) -> bytes:
    compressor = zlib_ng.compressobj(level=2, wbits=-zlib_ng.MAX_WBITS)
    return compressor.compress(data) + compressor.flush(flush)
