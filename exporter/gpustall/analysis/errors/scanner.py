"""Scans a log once, for its errors and for the signs that the process continued after them."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum, auto

from gpustall.analysis.errors.exits import Exit, parse_exit
from gpustall.analysis.errors.lines import Line
from gpustall.analysis.errors.signatures import Role, Signature
from gpustall.analysis.errors.user_data import has_user_data
from gpustall.analysis.errors.wordings import find_signature

MAX_MESSAGE_LINES = 12
MAX_OUTPUT_LINES_AFTER_ERROR = 40
# A retry is announced within this many lines of the error.
MAX_RECOVERY_DISTANCE = 3

_HEADER = "Traceback (most recent call last)"
_STACK_FRAME = re.compile(r'File "[^"]{1,500}", line \d{1,7}(?:, in (\S{1,100}))?')
# The outermost frames of an exception that ended a process: of a script, a module, a worker or a launcher.
_ENTRY_FRAMES = {"<module>", "_run_module_as_main", "_bootstrap", "_wrap", "wrapper"}
_CHAIN_SEPARATOR = re.compile(
    r"(The above exception was the direct cause|Original Traceback)|During handling of the above exception"
)
_NONFATAL_HEADING = re.compile(r"Exception (?:ignored|in thread)|Error in atexit|--- Logging error|was never retrieved")
_NAME = r"(?:[A-Za-z_]\w{0,60}+\.){0,10}+"
_SUFFIX = r"(?:Error(?:_[A-Za-z]{1,30})?|Exception|Interrupt|SystemExit)"
_EXCEPTION = re.compile(rf"{_NAME}((?:_?[A-Z]\w{{0,60}}?)?{_SUFFIX})(?:\([\w.]{{1,80}}\))?(?::(?: |$)|$)", re.ASCII)
_OTHER_EXCEPTION = re.compile(rf"(?=\w{{1,60}}\.|[A-Z][a-z]{{1,16}}[A-Z]){_NAME}([A-Za-z]{{1,60}})(?:: |$)", re.ASCII)
_EXCEPTION_MODULE = re.compile(r"[\w.]{1,100}\.(?:errors?|exc|exceptions?)\.[A-Z]")
_EMBEDDED_EXCEPTION = re.compile(rf"(?<![\w.]){_NAME}([A-Z]\w{{0,60}}?{_SUFFIX}): ", re.ASCII)
_CPP_EXCEPTION = re.compile(r"terminate called after throwing an instance of '(?:\w{1,60}::){0,5}(\w{1,60})")
_JVM_EXCEPTION = re.compile(rf'Exception in thread "(?P<thread>[^"]{{1,200}})" (?={_NAME}(?P<type>[\w$]{{1,100}}))')
_JVM_FRAME = re.compile(r"at [\w$./@<>-]{1,500}\(|\.\.\. \d{1,6} more$", re.ASCII)
_NATIVE_FATAL = re.compile(r"what\(\): |terminated with exception: |^panic: |^thread '.{1,60} panicked at")
_WARNING = re.compile(r"^[Ww]arning|Warning:")
_ROOT_CAUSE_FIELD = re.compile(r"\s{0,4}(rank|host)\s{0,8}: ([\w.-]{1,253})", re.ASCII)
_RANK = re.compile(r"\b[Rr]ank (\d{1,6})\]", re.ASCII)
_NCCL_HOST = re.compile(r"(?<![\w.-])([\w.-]{1,63}):\d{1,8}:\d{1,8} \[\d{1,2}\] ", re.ASCII)

# These run on lower-case text. A line that is outside an exception and has none of the hints is not matched further.
_ERROR_HINT = re.compile(
    "err|fail|warn|exit|signal|kill|cancel|terminat|abort|fault|illegal|exceed|time|memory|nan|finite|loss (?:is|sc|be)"
    "|assert|gpu|cuda|nccl|driver|space|connection|unable|not |exception|hangup|interrupt"
)
# What a line can have beside its progress, since a process that fails does not first end a progress bar's line.
_ERROR_WORDS = (
    "err",
    "except",
    "trace",
    "fail",
    "warn",
    "nan",
    "inf ",
    "memory",
    "exit",
    "signal",
    "kill",
    "core",
    'file "',
)
_PROGRESS = re.compile(
    r"\b(?:global_)?(?:step|iter|iteration|epoch|batch)\b\W{1,5}\d.{0,200}?(?:loss|lr\b|acc|ppl|/s\b|elapsed)"
    r"|loss\W{1,4}\d{1,6}\.\d|^\W{0,3}(?:step|iter|iteration|epoch)\W{1,3}\d{1,9}(?:/\d{1,9})?(?: done| ok)?$"
    r'|"post \S{1,200} http/1\.[01]" 2\d\d|generation throughput: [1-9]|application startup complete'
)
_PROGRESS_BAR = re.compile(r"\| ?(\d{1,12})/\d{1,12} \[")
_SUCCESS_WORDS = ("finish", "complete", "done", "succe", "train_runtime")
_SUCCESS = re.compile(
    r"\b(?:training|evaluation|fine-?tuning) (?:is |has )?(?:finished|complete|done|succeeded)"
    r"|(?:finished|completed|exits) successfully|finished training|'train_runtime'"
)
_END_OF_WORK = re.compile(r"(?:^|[:\]] |info )(?:all |run )?(?:done|finished|completed?|success(?:ful)?)[.!]?$")
_RECOVERY = re.compile(
    r"\b(?:retrying|will retry|retry (?:with|in)|trying again|smaller batch|"
    r"halving|(?:reducing|lowering|decreasing) (?:the )?batch"
    r"|recovered|recovering|resuming|restarting|will restart|skipping|falling back|continuing|ignoring)\b"
)


class Origin(Enum):
    # An exception that reached the top of its process, or a native abort.
    UNCAUGHT = auto()
    # An exception that the process printed, and may have survived.
    LOGGED = auto()
    # A line outside any exception that has a known wording.
    MESSAGE = auto()
    # The same at the level of a warning, or an error that the process says it will retry.
    WARNING = auto()
    # A report of a launcher, a shell or Slurm.
    EXIT = auto()


@dataclass(slots=True)
class LogEvent:
    origin: Origin
    line: Line
    # The position of `line`, in lines and in characters, and the index of the event's last line.
    index: int
    offset: int
    end_index: int
    message: list[str]
    exception_type: str = ""
    signature: Signature | None = None
    exit: Exit | None = None
    # The previous exception of a chain, and whether it is an explicit cause (`raise ... from`).
    inner: LogEvent | None = None
    is_inner_cause: bool = False
    # True if a later exception of its chain represents it.
    is_chained: bool = False
    is_retried: bool = False
    # True if its traceback passes through a function that downloads.
    is_in_download: bool = False
    # The fields of "Root Cause" in the summary that torchrun printed after it.
    root_cause: dict[str, str] | None = None

    @property
    def role(self) -> Role:
        return self.signature.role if self.signature else Role.PRIMARY


@dataclass(slots=True)
class _WriterState:
    # The tracebacks that have started and have no exception yet. Processes without a prefix interleave theirs.
    open_tracebacks: int = 0
    has_frames: bool = False
    origin: Origin | None = None
    last_exception: LogEvent | None = None
    # The exception whose message the next line can continue.
    open_exception: LogEvent | None = None
    separator: re.Match[str] | None = None
    has_warning_heading: bool = False
    has_download_frame: bool = False


@dataclass(slots=True)
class _LauncherState:
    """The state of one node's torchrun, whose workers have prefixes of their own."""

    summary_section: str = ""
    # The fields of the next summary, which the events before it share.
    root_cause: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class LogScan:
    events: list[LogEvent] = field(default_factory=list)
    # The last line that shows work being done, and its position.
    progress_index: int = -1
    progress_offset: int = 0
    progress_line: Line | None = None
    # The last line that says that the work has succeeded.
    success_index: int = -1
    # The last index after which there is more output, unrelated to errors, than a failing process writes.
    output_index: int = -1


class Scanner:
    """Call `add_line` for each line, then `finish`."""

    def __init__(self) -> None:
        self._scan = LogScan()
        self._states: dict[str, _WriterState] = {}
        self._index, self._offset = -1, 0
        self._bar: tuple[str, int] = ("", -1)
        self._launchers: defaultdict[tuple[int | None, str], _LauncherState] = defaultdict(_LauncherState)
        self._output_indexes: deque[int] = deque(maxlen=MAX_OUTPUT_LINES_AFTER_ERROR)
        self._cpp_exception_type = ""
        self._untimed_events: list[LogEvent] = []

    def add_line(self, line: Line) -> None:
        self._index, self._offset = self._index + 1, self._offset + len(line.text) + 1
        if line.time is not None:
            # A traceback has no time of its own, and the launcher's next line follows it closely.
            for event in self._untimed_events:
                event.line.time = line.time
            self._untimed_events.clear()
        text = line.text.lstrip(" \t|+")
        if not text:
            return
        state = self._states.get(line.writer) or self._states.setdefault(line.writer, _WriterState())
        lower_text = text.lower()
        if self._add_plain_progress(line, lower_text, state):
            return
        if self._add_summary_line(line) or self._add_jvm_line(line, text, state):
            return
        if self._add_traceback_line(line, text, state):
            return
        has_hint = _ERROR_HINT.search(lower_text) is not None
        if has_hint and (exit := parse_exit(line.text)):
            state.open_exception, state.open_tracebacks, state.has_frames, state.origin = None, 0, False, None
            self._add_event(Origin.EXIT, line, text).exit = exit
        elif not self._add_exception(line, text, state):
            self._add_other_line(line, text, lower_text, has_hint, state)

    def finish(self) -> LogScan:
        return self._scan

    def _add_plain_progress(self, line: Line, lower_text: str, state: _WriterState) -> bool:
        """Handles a line of progress that is far from any error, which is most of a log, with few patterns."""
        events = self._scan.events
        is_near_error = bool(events) and self._index - events[-1].end_index <= MAX_RECOVERY_DISTANCE
        if is_near_error or state.has_frames or state.open_exception or line.level in ("E", "F"):
            return False
        if any(word in lower_text for word in _ERROR_WORDS) or not _PROGRESS.search(lower_text, 0, 600):
            return False
        return self._add_progress(line, lower_text)

    def _add_event(self, origin: Origin, line: Line, text: str) -> LogEvent:
        event = LogEvent(origin, line, self._index, self._offset, self._index, [text])
        event.root_cause = self._launchers[line.task, line.host].root_cause
        if line.rank is None and (rank := _RANK.search(text)):
            line.rank = int(rank[1])
        if "NCCL" in text and (host := _NCCL_HOST.search(text)):
            line.host = host[1]
        if line.time is None:
            self._untimed_events.append(event)
        self._scan.events.append(event)
        return event

    def _add_summary_line(self, line: Line) -> bool:
        """Handles torchrun's summary, in which only the section "Root Cause" is about the first failure."""
        launcher = self._launchers[line.task, line.host]
        if line.text.startswith(("Failures:", "Other Failures:", "Root Cause")):
            launcher.summary_section = "root" if line.text.startswith("Root") else "others"
            return True
        if not launcher.summary_section:
            return False
        if line.text.startswith("=====") or line.starts_record:
            launcher.summary_section, launcher.root_cause = "", {}
        elif launcher.summary_section == "root" and (match := _ROOT_CAUSE_FIELD.match(line.text)):
            launcher.root_cause[match[1]] = match[2]
            return True
        return launcher.summary_section == "others" and line.text.lstrip().startswith(("exitcode", "traceback : Sig"))

    def _add_jvm_line(self, line: Line, text: str, state: _WriterState) -> bool:
        """Handles a JVM's exception, which precedes its frames. Each "Caused by" continues its message."""
        if match := _JVM_EXCEPTION.match(text):
            origin = Origin.UNCAUGHT if match["thread"] == "main" else Origin.LOGGED
            state.open_exception = self._add_event(origin, line, text[match.end() :])
            state.open_exception.exception_type = match["type"].rpartition("$")[2]
            return True
        return state.open_exception is not None and _JVM_FRAME.match(text) is not None

    def _add_traceback_line(self, line: Line, text: str, state: _WriterState) -> bool:
        if separator := _CHAIN_SEPARATOR.match(text):
            state.separator, state.open_exception = separator, None
            return True
        if _HEADER in text:
            state.open_tracebacks, state.has_frames, state.open_exception = state.open_tracebacks + 1, False, None
            # PyTorch adds the rank in its hook for uncaught exceptions, and rich draws a box in its own.
            if state.origin is None and ("[rank" in line.writer or "─" in text):
                state.origin = Origin.UNCAUGHT
            return True
        if frame := _STACK_FRAME.match(text):
            if state.origin is None:
                is_uncaught = frame[1] in _ENTRY_FRAMES or not state.open_tracebacks
                state.origin = Origin.UNCAUGHT if is_uncaught else Origin.LOGGED
            state.has_frames, state.open_exception = True, None
            state.has_download_frame |= "download" in (frame[1] or "")
            return True
        if _NONFATAL_HEADING.search(text, 0, 200):
            state.origin, state.open_exception = Origin.WARNING, None
            return True
        if text.startswith("Error executing job with overrides"):  # Hydra removes the outermost frames.
            state.origin = Origin.UNCAUGHT
            return True
        is_source = state.has_frames and line.text.startswith("    ") and not _EXCEPTION.match(text)
        return is_source or text.startswith(("│", "frame #"))

    def _add_exception(self, line: Line, text: str, state: _WriterState) -> bool:
        is_expected = state.has_frames or state.open_tracebacks > 0
        match = _EXCEPTION.match(text)
        if match and (match[1] == "Error" or text.startswith("nccl")) and "." not in match[0]:
            match = None
        if not match and not line.starts_record and (state.has_frames or _EXCEPTION_MODULE.match(text)):
            match = _OTHER_EXCEPTION.match(text)
        if not match and is_expected and line.level not in ("I", "W"):
            match = _EMBEDDED_EXCEPTION.search(text, 0, 400)
        origin = state.origin or Origin.LOGGED
        if match:
            text = text[match.start() :]
        elif match := _CPP_EXCEPTION.search(text):
            origin, self._cpp_exception_type = Origin.UNCAUGHT, match[1]
        elif _NATIVE_FATAL.search(text):
            origin = Origin.UNCAUGHT
        else:
            return False
        event = self._add_event(origin, line, text)
        event.exception_type = match[1] if match else self._cpp_exception_type
        event.is_in_download, state.has_download_frame = state.has_download_frame, False
        if state.separator and (inner := state.last_exception):
            event.inner, event.is_inner_cause, inner.is_chained = inner, bool(state.separator[1]), True
            # PyTorch prints a worker's traceback after the exception that reports it.
            if state.separator[0].startswith("Original") or inner.origin is Origin.WARNING:
                event.origin = inner.origin
        state.last_exception, state.open_exception = event, None if has_user_data(text) else event
        state.open_tracebacks, state.has_frames, state.separator = max(state.open_tracebacks - 1, 0), False, None
        if not state.open_tracebacks:
            state.origin = None
        return True

    def _add_other_line(self, line: Line, text: str, lower_text: str, has_hint: bool, state: _WriterState) -> None:
        is_progress = self._add_progress(line, lower_text)
        # The text of a Python warning can start on the line after its category.
        is_warning = state.has_warning_heading or line.level == "W" or _WARNING.search(text) is not None
        state.has_warning_heading = text.endswith("Warning:")
        exception = state.open_exception
        if exception and "%|" in text:  # A progress bar can be drawn between the lines of a message.
            return
        is_new_message = is_progress or is_warning or line.starts_record or "NCCL WARN" in text
        is_new_message |= _END_OF_WORK.search(lower_text) is not None
        if exception and not (
            is_new_message or len(exception.message) == MAX_MESSAGE_LINES or _RECOVERY.search(lower_text)
        ):
            exception.message.append(text)
            exception.end_index = self._index
            return
        state.open_exception = None
        if not (has_hint or is_progress):
            self._add_output(lower_text)
        if "supports CUDA capabilities" in text and "not compatible" not in text:
            self._extend_last_event(text)
        elif has_hint and (line.level != "I" or "NCCL WARN" in text):
            is_exception = "Error" in text and _EMBEDDED_EXCEPTION.search(text, 0, 400) is not None
            if signature := find_signature(text, is_exception=is_exception):
                origin = Origin.WARNING if is_warning and "NCCL WARN" not in text else Origin.MESSAGE
                self._add_event(origin, line, text).signature = signature
        events = self._scan.events
        if events and self._index - events[-1].end_index <= MAX_RECOVERY_DISTANCE and _RECOVERY.search(lower_text):
            events[-1].is_retried = True

    def _add_output(self, lower_text: str) -> None:
        self._output_indexes.append(self._index)
        if _END_OF_WORK.search(lower_text):
            self._scan.output_index = self._index
        elif len(self._output_indexes) == MAX_OUTPUT_LINES_AFTER_ERROR:
            self._scan.output_index = max(self._scan.output_index, self._output_indexes[0])

    def _extend_last_event(self, text: str) -> None:
        if self._scan.events and len(self._scan.events[-1].message) < MAX_MESSAGE_LINES:
            self._scan.events[-1].message.append(text)

    def _add_progress(self, line: Line, lower_text: str) -> bool:
        scan, index = self._scan, self._index
        if any(word in lower_text for word in _SUCCESS_WORDS) and _SUCCESS.search(lower_text):
            scan.success_index = index
            return True
        if bar := _PROGRESS_BAR.search(lower_text):
            # tqdm draws its bar once more at exit, so the process worked only after the previous state.
            (previous_count, index), self._bar = self._bar, (bar[1], index)
            if previous_count == bar[1]:
                return True
        elif line.level in ("E", "F") or not _PROGRESS.search(lower_text, 0, 600):
            return False
        if index > scan.progress_index:
            scan.progress_index, scan.progress_offset, scan.progress_line = index, self._offset, line
        return True
