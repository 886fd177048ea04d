"""Splits a log into lines, without the prefixes that runtimes, launchers and loggers add."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

# A longer line loses its middle, which bounds the cost of every pattern that runs on it.
MAX_LINE_CHARACTERS = 3000
MAX_PROCESS_PREFIXES = 6

_RFC3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)"
_POD_PREFIX = r"\[pod/(?P<pod>[^\s/\]]{1,253})/(?P<container>[^\s\]]{1,253})\] ?"
POD_PREFIX = re.compile(_POD_PREFIX)
_FRAME = re.compile(
    rf"(?:{_POD_PREFIX})?(?:(?P<time>{_RFC3339})(?:[ \t]|$)(?:(?P<stream>stdout|stderr) (?P<flag>[FP])(?: |$))?)?",
    re.ASCII,
)
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]|\ufeff|\x00")
_PROCESS_PREFIX = re.compile(
    r"\[rank(?P<rank>\d{1,6})\]: ?"
    r"|\[(?:default|trainer|worker)\d{0,4}\]:"  # torchrun --tee
    r"|\[\d{1,4},(?P<mpi_task>\d{1,6})\] ?<std(?:out|err)>: ?"
    r"| {0,5}(?P<task>\d{1,6}):(?: |$)"  # srun --label
    r"|\([^\n]{0,100}?\bpid=\d{1,8}[^)]{0,80}\)(?: |$)"  # Ray and vLLM
    r"|\[\d{1,4}\](?=[\w-]{1,63}:\d{1,8}:)"
    r"|(?=[a-z.-]{0,62}\d)(?P<host>[a-z0-9][a-z0-9.-]{0,62})(?::| {1,20}\|)(?: |$)",  # pdsh and Compose
    re.ASCII,
)
_VLLM_HEADER = re.compile(
    r"(DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{3})? \[?[\w./-]{1,120}:\d{1,6}\](?: |$)"
)
_GLOG_HEADER = re.compile(r"\[?([IWEF])(?:(\d\d?)(\d\d) (\d\d:\d\d:\d\d)| [\w/.-]{1,120}:\d{1,6}\])", re.ASCII)
_GLOG_HEADER_END = re.compile(r"\.py:\d{1,6}\](?: |$)")
_LOGGER_TIME = re.compile(
    r"\[?(\d{4}-\d\d-\d\d)[ T_](\d\d:\d\d:\d\d)(?:[.,](\d{1,6})\d{0,3})?(?:: ([IWEF]) )?", re.ASCII
)
_LEVEL = re.compile(r"(?<![\w=])(DEBUG|INFO|WARNING|(?<!NCCL )(?<!\d )WARN|ERROR|CRITICAL|FATAL)(?![\w=])")
_LEVEL_SEARCH_CHARACTERS = 90
_JSON_TEXT_KEYS = ("log", "message", "msg", "textPayload", "exc_info", "exception")


@dataclass(slots=True)
class Line:
    text: str
    # The prefixes that identify the process, so that interleaved tracebacks can be separated.
    writer: str = ""
    rank: int | None = None
    # The number in the prefix of `srun --label` or mpirun. It is the rank only if no launcher runs inside the task.
    task: int | None = None
    host: str = ""
    time: float | None = None
    # "I" (debug or info), "W", "E", "F", or "" for a line without a level.
    level: str = ""
    # vLLM's logger repeats its header on every line of a traceback.
    has_vllm_header: bool = False
    # True if a logger's header starts the line, which therefore continues no earlier message.
    starts_record: bool = False


def iter_lines(text: str) -> Iterator[Line]:
    """Yields the lines of `text`. A carriage return also ends a line, so each state of a progress bar is one line."""
    year = ""
    for content, pod, timestamp in _iter_unframed_lines(text):
        frame_time = _parse_time(timestamp)
        for part in _ESCAPE_SEQUENCE.sub("", content).replace("\xa0", " ").rstrip("\r").split("\r"):
            line = _strip_process_prefixes(_truncate_line(part).rstrip(), pod)
            year = _parse_header(line, year)
            if frame_time is not None:
                line.time = frame_time
            yield line


def _iter_unframed_lines(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields the content, the pod and the timestamp of each line, with a runtime's partial lines joined."""
    fragments: dict[tuple[str, str], list[str]] = {}
    for raw_line in text.removeprefix("\ufeff").split("\n"):
        frame = _FRAME.match(raw_line)
        assert frame, "every part is optional"
        content, pod, timestamp = raw_line[frame.end() :], frame["pod"] or "", frame["time"] or ""
        if frame["flag"] == "P":
            fragments.setdefault((pod, frame["stream"]), []).append(content)
            continue
        if fragments and frame["stream"]:
            content = "".join([*fragments.pop((pod, frame["stream"]), ()), content])
        for part in _unwrap_json(content) if content.startswith('{"') else (content,):
            yield part, pod, timestamp
    for (pod, _), parts in fragments.items():
        yield "".join(parts), pod, ""


def _unwrap_json(content: str) -> list[str]:
    try:
        record = msgspec.json.decode(content.encode(errors="replace"), type=dict[str, object])
    except ValueError, RecursionError:
        return [content]
    if isinstance(fields := record.get("fields"), dict):
        record |= fields
    texts = [text for key in _JSON_TEXT_KEYS if isinstance(text := record.get(key), str)]
    if str(record.get("level") or record.get("levelname")).upper() in ("DEBUG", "INFO", "WARNING", "WARN"):
        return [content]
    return [part for text in texts for part in text.removesuffix("\n").split("\n")] or [content]


def _truncate_line(text: str) -> str:
    if len(text) <= MAX_LINE_CHARACTERS:
        return text
    return f"{text[: MAX_LINE_CHARACTERS * 2 // 3]} ... {text[-MAX_LINE_CHARACTERS // 3 :]}"


def _strip_process_prefixes(text: str, pod: str) -> Line:
    line, position = Line(text), 0
    for _ in range(MAX_PROCESS_PREFIXES):
        if not (prefix := _PROCESS_PREFIX.match(text, position)):
            break
        position = prefix.end()
        if prefix["rank"]:
            line.rank = int(prefix["rank"])
        if task := prefix["task"] or prefix["mpi_task"]:
            line.task = int(task)
        line.host = prefix["host"] or line.host
    line.text, line.writer = text[position:], pod + text[:position].strip()
    return line


def _parse_header(line: Line, year: str) -> str:
    """Sets the level and the time of `line`. Returns the latest year seen, since glog's header has none."""
    if header := _VLLM_HEADER.match(line.text):
        line.text, line.level, line.has_vllm_header = line.text[header.end() :], _get_level(header[1]), True
        line.starts_record = line.level != "E"
        return year
    if header := _GLOG_HEADER.match(line.text):
        line.level, line.starts_record = header[1], True
        if year and header[2]:
            line.time = _parse_time(f"{year}-{header[2]:0>2}-{header[3]}T{header[4]}")
        # PyTorch's logger repeats the header on every line of a traceback.
        if line.level == "E" and (end := _GLOG_HEADER_END.search(line.text, 0, 300)):
            line.text = line.text[end.end() :]
        return year
    if header := _LOGGER_TIME.match(line.text):
        line.time = _parse_time(f"{header[1]}T{header[2]}.{header[3] or 0}")
        line.level, line.starts_record, year = header[4] or "", True, header[1][:4]
    level = None if line.level else _LEVEL.search(line.text, 0, _LEVEL_SEARCH_CHARACTERS)
    # In "RuntimeError: set NCCL_DEBUG to INFO", the word is part of the message.
    if level and "rror: " not in line.text[: level.start()]:
        line.level, line.starts_record = _get_level(level[1]), True
    return year


def _get_level(name: str) -> str:
    return {"D": "I", "C": "F"}.get(name[0], name[0])


def _parse_time(timestamp: str) -> float | None:
    """Returns the Unix time of `timestamp`, taken as UTC if it has no offset."""
    if not timestamp:
        return None
    try:
        parsed = datetime.fromisoformat(timestamp)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None
