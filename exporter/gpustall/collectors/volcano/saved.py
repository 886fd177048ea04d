"""Loads saved logs, and the digest that `doctor --save` writes instead of them."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from gpustall.collectors.volcano.logs.sink import ComponentSink
from gpustall.collectors.volcano.logs.sources import VolcanoLogs
from gpustall.collectors.volcano.logs.state import LogState
from gpustall.logs.lines import read_log
from gpustall.logs.streams import Lines

DIGEST_NAME = "volcano-logs.txt"
MAX_DIGEST_BYTES = 64 * 1024 * 1024
_DIGEST_START = b"gpustall digest of Volcano's logs, format "
_DIGEST_FORMAT = b"1\n"
_SNIFF_BYTES = 64 * 1024

_FILE = rb"\d (?:%s)\.go:\d+\] "
# Patterns that only one component logs. Many file names are shared with Kubernetes' scheduler and controllers.
_COMPONENT_PATTERNS = {
    "scheduler": re.compile(
        _FILE % rb"allocate|enqueue|backfill|reclaim|preempt|statement|predicate_helper|proportion|overcommit|job_info"
        rb"|job_updater|device_info|gang|drf|binpack|nodeorder|scheduler_helper"
        + rb"|\] (?:Open|Close) Session |\] bind ok, |\] Failed to bind pod <|FLAG: --scheduler-conf=|SnapShot for sch"
        rb"|\] (?:Added|Deleted) pod <|loaded [Ss]cheduler conf|Node out of sync|Idle resources turn into negative"
        rb"|\] Evicting pod \S{1,320}, because of |panic: failed init \w{1,20} queue"
        rb"| (?:cache|session)\.go:\d+\] .{0,300}\.volcano\.sh"
        rb"|volcano/pkg/scheduler|serviceaccount:[\w-]{1,63}:[\w-]{0,63}volcano-scheduler"
    ),
    "controller": re.compile(
        _FILE % rb"job_controller_(?:actions|handler|util|resync|plugins)"
        rb"|(?:queue|pg|jobflow|jobtemplate|hypernode)_controller(?:_action|_handler)?"
        + rb"|\] (?:Execute <\w{1,40}> on|Failed to handle) Job <|\] Dropping job<|FLAG: --max-requeue-num="
        rb"|volcano/pkg/controllers|\] Failed to get job by <Queue: "
    ),
    "webhook": re.compile(
        _FILE
        % rb"admit_(?:job|pod|queue)|mutate_(?:job|pod|queue|podgroup)"
        + rb"|FLAG: --enabled-admission=|sending response: &AdmissionResponse|volcano/pkg/webhooks"
        rb"|\] loadAdmissionConf|\] Registered '/\w{1,30}/(?:mutate|validate)' as webhook"
    ),
}
_PANIC = re.compile(rb'\] \\?"?Observed a panic')
_OTHER_PROGRAM = re.compile(rb"k8s\.io/kubernetes/|controller-runtime|github\.com/|sigs\.k8s\.io/")


def detect_component(text: bytes) -> str | None:
    text = text[:_SNIFF_BYTES]
    match_counts = Counter(
        {component: len(pattern.findall(text)) for component, pattern in _COMPONENT_PATTERNS.items()}
    )
    ((component, count),) = match_counts.most_common(1)
    if count:
        return component
    # An excerpt of a crash may stop before any frame names its program.
    return "scheduler" if _PANIC.search(text, 0, 1024) and not _OTHER_PROGRAM.search(text) else None


def is_log_or_digest(head: bytes) -> bool:
    return head.startswith(_DIGEST_START) or detect_component(head) is not None


def load_logs(logs: VolcanoLogs, chunks: Iterable[bytes]) -> None:
    remaining_chunks = iter(chunks)
    head = _read_bytes(remaining_chunks, _SNIFF_BYTES)
    if head.startswith(_DIGEST_START):
        _load_digest(logs, head + _read_bytes(remaining_chunks, MAX_DIGEST_BYTES))
        return
    # Streams of different files must not be mixed, and their names must not depend on the files' order.
    suffix = "#" + hashlib.blake2b(head[:_SNIFF_BYTES], digest_size=4).hexdigest()
    sinks = {sink.component: sink for sink in logs.sinks}
    default_sink = sinks[detect_component(head) or "scheduler"]
    # One file can hold several pods' lines. Each stream is buffered until its component is known.
    sinks_by_stream: dict[str, ComponentSink] = {}
    buffered_lines: dict[str, list[Lines]] = {}
    buffered_bytes: Counter[str] = Counter()

    def flush_stream(stream: str) -> None:
        for batch in buffered_lines.pop(stream):
            sinks_by_stream[stream].on_lines(Lines(stream + suffix, batch.data, batch.first_time, batch.last_time))

    for lines in read_log(itertools.chain([head], remaining_chunks)):
        stream = lines.stream
        buffered_lines.setdefault(stream, []).append(lines)
        if stream not in sinks_by_stream:
            buffered_bytes[stream] += len(lines.data)
            if not (component := detect_component(lines.data)) and buffered_bytes[stream] < _SNIFF_BYTES:
                continue
            sinks_by_stream[stream] = sinks.get(component or "", default_sink)
        flush_stream(stream)
    for stream in list(buffered_lines):
        sinks_by_stream[stream] = default_sink
        flush_stream(stream)
    for sink in sinks_by_stream.values():
        sink.source.record_success("a saved log")


def _read_bytes(chunks: Iterator[bytes], min_size: int) -> bytes:
    read_chunks, size = [], 0
    while size < min_size and (chunk := next(chunks, None)) is not None:
        read_chunks.append(chunk)
        size += len(chunk)
    return b"".join(read_chunks)


class _Digest(msgspec.Struct):
    components: list[str]
    signs: LogState


def dump_digest(logs: VolcanoLogs) -> dict[str, bytes]:
    """Returns the digest by file name. It has only the parsed state, because raw lines can quote whole pod specs."""
    components = [sink.component for sink in logs.sinks if sink.source.is_usable]
    if not components:
        return {}
    digest = _Digest(components, msgspec.structs.replace(logs.state, reading=logs.get_read_status()))
    return {DIGEST_NAME: _DIGEST_START + _DIGEST_FORMAT + msgspec.json.encode(digest) + b"\n"}


def _load_digest(logs: VolcanoLogs, content: bytes) -> None:
    if len(content) > MAX_DIGEST_BYTES:
        raise ValueError(f"the digest of Volcano's logs is over {MAX_DIGEST_BYTES // 2**20} MiB")
    first_line, _, body = content.partition(b"\n")
    if first_line.strip() != (_DIGEST_START + _DIGEST_FORMAT).strip():
        raise ValueError("the digest of Volcano's logs is from another version of gpustall")
    try:
        digest = msgspec.json.decode(body, type=_Digest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the digest of Volcano's logs is damaged: {error}") from None
    # The sinks hold this state, so it is filled in place.
    for field in LogState.__struct_fields__:
        value = getattr(digest.signs, field)
        if isinstance(value, dict):
            getattr(logs.state, field).update(value)
        elif value:
            setattr(logs.state, field, value)
    for sink in logs.sinks:
        if sink.component in digest.components:
            sink.source.record_success("a saved digest")
