"""Fills slurmctld's slots from the poller or from saved responses, and dumps them for `doctor --save`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import replace

from gpustall.collectors.base import SlotReader
from gpustall.collectors.slurm import causes, responses
from gpustall.collectors.slurm.parsing import InvalidBodyError, MetricsBody, decode_body, parse_body
from gpustall.collectors.slurm.reader import SlurmctldPoller
from gpustall.collectors.slurm.responses import EndpointFailure
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.collectors.slurm.slots import EndpointRecorder, get_current_failures, get_usable_bodies
from gpustall.core.http import MIB
from gpustall.core.sources import SourceState
from gpustall.core.supervisor import Reader
from gpustall.domain.slurm_cluster import SlurmClusterSettings
from gpustall.domain.slurm_names import ENDPOINTS, NATIVE, find_retired_name
from gpustall.domain.slurm_names.native import USERS
from gpustall.domain.snapshot import Snapshot

MAX_FILE_BYTES = 2 * responses.MAX_BODY_BYTES
MAX_RESPONSES = 100

# Starts the one line of a dump that represents an endpoint with no body to save.
_NOTE = "# gpustall slurm endpoint: "
_RESPONSE_HEAD = re.compile(r"^HTTP/[12](?:\.[01])? ([0-9]{3})[^\n]*\n((?:[\w-]+: [^\n]*\n){0,100})\n", re.MULTILINE)
_CONTENT_LENGTH = re.compile(r"^content-length: *([0-9]{1,12})", re.MULTILINE | re.IGNORECASE)
_FAMILY_LINE = re.compile(r"^(?:# (?:HELP|TYPE) )?(slurm_\w+)[{ ]", re.MULTILINE)
_INDEX = "slurmctld index of"
_CONTENT_START = re.compile(rf"^(?:HTTP/[12]|{_NOTE}|(?:# (?:HELP|TYPE) )?slurm_\w+[{{ ])", re.MULTILINE)
_MAX_PREAMBLE_LINES = 20
# The trailer follows a body, or the blank line after the headers.
_CLOSE_TRAILER = re.compile(r"(?<=\n)Connection: Close\n\Z")
# Concatenated files keep every byte order mark but the first.
_INNER_BOM = re.compile("\n\ufeff+")
_COMMAND_LINE = re.compile(
    r"^(?:(?!slurm_|# HELP).{0,200}?[$#%>] (?:curl|wget|kubectl|cat|ssh) .*|```\w*)\n", re.MULTILINE
)


class SlurmctldReader(SlotReader):
    def __init__(self, snapshot: Snapshot, settings: SlurmSettings, cluster: SlurmClusterSettings) -> None:
        self._snapshot = snapshot
        self._recorder = EndpointRecorder(snapshot, settings, cluster.max_age)
        self.sources = list(self._recorder.sources.values())
        self._pollers = [SlurmctldPoller(self._recorder, settings, cluster)] if settings.urls else []
        self._loaded: dict[str, MetricsBody | EndpointFailure] = {}
        # Failures from saved responses that do not identify their endpoint.
        self._unattributed_failures: set[EndpointFailure] = set()

    def create_readers(self, kube: object) -> Sequence[Reader]:
        return self._pollers

    def can_load(self, head: bytes) -> bool:
        text = _strip_preamble(decode_body(head))
        if response := _RESPONSE_HEAD.match(text):
            text = text[response.end() :]
            # Without a body, only the spelling of this header distinguishes slurmctld's response from another server's.
            if response[2].splitlines()[-1:] == ["Connection: Close"] or text.startswith("slurmctld "):
                return True
        if first := _FAMILY_LINE.match(text):
            return find_retired_name(first[1]) is None and any(name in NATIVE for name in _FAMILY_LINE.findall(text))
        return text.startswith(_NOTE)

    def load(self, chunks: Iterable[bytes]) -> None:
        """Loads every complete body in the file, and then raises ValueError if any other body is invalid."""
        errors = [
            error for response in _split_responses(_read_text(chunks)) for error in self._load_response(*response)
        ]
        if errors:
            raise ValueError("; ".join(dict.fromkeys(errors)))

    def _load_response(self, status: int, text: str, length: int) -> Iterator[str]:
        """Loads one response, and yields an error message for each invalid part."""
        bodies = list(_split_bodies(text))
        if status != 200:
            if failure := responses.find_readiness_failure(status, text):
                # One standby controller does not prove that no other controller is in control.
                self._unattributed_failures.add(replace(failure, suspected=failure is responses.ON_STANDBY))
        elif len(text.encode()) < length:
            yield f"the body{f' of /metrics/{bodies[-1][0]}' if bodies else ''} is truncated"
        elif text.startswith(_NOTE):
            self._loaded.update([_parse_note(text)])
        elif not text.strip():
            self._unattributed_failures.add(replace(responses.EMPTY_RESPONSE, suspected=True))
        elif bodies:
            for endpoint, body in bodies:
                try:
                    self._loaded[endpoint] = parse_body(endpoint, body)
                except InvalidBodyError as error:
                    yield str(error)
        elif not text.startswith(_INDEX):
            yield "the file contains none of Slurm's metrics"

    def finish_loading(self) -> None:
        """Records the loaded outcomes. A failure with no endpoint counts only if no body shows a working controller."""
        loaded, self._loaded = self._loaded, {}
        failure_causes = {failure.cause for failure in self._unattributed_failures}
        bodies = [outcome for outcome in loaded.values() if isinstance(outcome, MetricsBody)]
        if failure_causes and (
            not bodies or (causes.CONTROLLER_DOWN in failure_causes and all(map(_may_be_from_standby, bodies)))
        ):
            failures = {
                endpoint: outcome for endpoint, outcome in loaded.items() if isinstance(outcome, EndpointFailure)
            }
            default_failure = responses.select_primary_failure(list(self._unattributed_failures))
            loaded = {endpoint: failures.get(endpoint, default_failure) for endpoint in ENDPOINTS}
        elif causes.METRICS_DISABLED in failure_causes:
            loaded.setdefault(USERS, MetricsBody(USERS))
        for endpoint, outcome in loaded.items():
            self._recorder.record_outcome(endpoint, outcome)

    def dump(self) -> dict[str, bytes]:
        texts = {
            name: body.text or _format_note(name, None) for name, body in get_usable_bodies(self._snapshot).items()
        }
        texts |= {name: _format_note(name, failure) for name, failure in get_current_failures(self._snapshot).items()}
        return {f"slurm-{name}.prom": text.encode() for name, text in texts.items()}


def _may_be_from_standby(body: MetricsBody) -> bool:
    """Returns whether `body` shows an empty cluster, as a 25.11 standby's nodes and scheduler endpoints do."""
    return body.find_value("slurm_nodes") == 0 or body.find_value("slurm_schedule_cycle_cnt") == 0


def _read_text(chunks: Iterable[bytes]) -> str:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // MIB} MiB for Slurm's metrics")
    text = _CLOSE_TRAILER.sub("", _strip_preamble(_INNER_BOM.sub("\n", decode_body(bytes(data)))))
    # Copying from a terminal pads the lines, and loses the last line end or adds the next prompt after it.
    if text.partition("\n")[0].endswith((" ", "\t")):
        text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    complete_lines, line_end, last_line = _COMMAND_LINE.sub("", text).rpartition("\n")
    return complete_lines + line_end + (last_line + "\n" if last_line.startswith("slurm_") else "")


def _strip_preamble(text: str) -> str:
    """Returns `text` without a leading shell prompt, warnings or curl progress meter."""
    start = _CONTENT_START.search(text)
    if start and text.count("\n", 0, start.start()) <= _MAX_PREAMBLE_LINES and "# TYPE " not in text[: start.start()]:
        return text[start.start() :]
    return text.lstrip()


def _split_responses(text: str) -> Iterator[tuple[int, str, int]]:
    """Yields each response's status, body and Content-Length. A file without HTTP headers is one body."""
    before, *fields = _RESPONSE_HEAD.split(text, MAX_RESPONSES) if text.startswith("HTTP/") else [text]
    if before:
        yield 200, before, 0
    for status, headers, body in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        length = _CONTENT_LENGTH.search(headers)
        yield int(status), body, int(length[1]) if length else 0


def _split_bodies(text: str) -> Iterator[tuple[str, str]]:
    """Yields the endpoint and text of each concatenated body.

    A body ends where the endpoint changes or its first line repeats.
    """
    endpoint, start, first_line = "", 0, ""
    for line in _FAMILY_LINE.finditer(text):
        if line[1] not in NATIVE or (endpoint == USERS and line[0][0] != "#" and first_line[0] == "#"):
            continue
        if NATIVE[line[1]].endpoint != endpoint or (line[0] == first_line and first_line[0] == "#"):
            if endpoint:
                yield endpoint, text[start : line.start()]
                start = line.start()
            endpoint, first_line = NATIVE[line[1]].endpoint, line[0]
    if endpoint:
        yield endpoint, text[start:]


def _format_note(endpoint: str, failure: EndpointFailure | None) -> str:
    fields = failure and [failure.cause.name, failure.state.value, failure.detail, failure.suspected]
    return f"{_NOTE}{json.dumps({'endpoint': endpoint, 'failure': fields})}\n"


def _parse_note(text: str) -> tuple[str, MetricsBody | EndpointFailure]:
    try:
        note = json.loads(text.removeprefix(_NOTE))
        endpoint = ENDPOINTS[ENDPOINTS.index(note["endpoint"])]
        if note["failure"] is None:
            return USERS, MetricsBody(USERS)
        name, state, detail, suspected = note["failure"]
        return endpoint, EndpointFailure(
            causes.CAUSES.get_cause(name), SourceState(state), str(detail), bool(suspected)
        )
    except ValueError, KeyError, TypeError, RecursionError:
        raise ValueError(f"the line that starts with {_NOTE.strip()!r} is malformed") from None
