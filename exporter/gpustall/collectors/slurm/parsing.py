"""Parses one endpoint's body. Standard parsers cannot, because slurmctld does not escape label values."""

import functools
import re
from dataclasses import dataclass, field

from gpustall.core.exposition import escape_label
from gpustall.domain.slurm_names import ENDPOINTS, NATIVE, SERVED_LEGACY
from gpustall.domain.slurm_names.native import PARTITIONS, USERS

# Values by escaped label value. The empty key is a sample with no label.
type Series = dict[str, int]

MAX_LINES = 1_000_000
MAX_SKIPPED_LINES = 10_000
MAX_LABEL_CHARACTERS = 4096
MAX_AMBIGUOUS_NAMES = 20

_NAME = re.compile(r"slurm\w{0,200}(?=[{ ])", re.ASCII)
_COMMENT = re.compile(r"# (HELP|TYPE) (slurm\w{0,200}) (.*)", re.ASCII)
_INTEGER = re.compile(r"[0-9]{1,20}")
_SAMPLE_END = re.compile(r'"\} ([0-9]+)\n')
_NUMBER = r"[-+]?(?:[0-9]{1,30}(?:\.[0-9]{1,30})?(?:[eE][-+]?[0-9]{1,2})?|Inf)|NaN"
_PAIR = r'((?!__)[a-zA-Z_]\w{0,200})="(?:[^"\\]++|\\[\\"n])*+"'
_WELL_FORMED = re.compile(rf"(?P<labels>\{{{_PAIR}(?:,{_PAIR})*+\}})? (?P<value>{_NUMBER})(?: [0-9]+)?", re.ASCII)
_UNESCAPED = re.compile(rf'\{{([a-zA-Z]\w{{0,200}})="(.*)"\}} ({_NUMBER})', re.ASCII)
_FAMILIES = {endpoint: [name for name in NATIVE if NATIVE[name].endpoint == endpoint] for endpoint in ENDPOINTS}


class InvalidBodyError(ValueError):
    """The body cannot be used at all."""


@dataclass(eq=False)
class MetricsBody:
    endpoint: str
    text: str = ""
    families: dict[str, Series] = field(default_factory=dict)
    # The lines of each family that needed no repair, which can be served as they are.
    verbatim: dict[str, str] = field(default_factory=dict)
    # Families that a later Slurm version added: unparsed values, keyed by their labels as written.
    unknown_families: dict[str, dict[str, str]] = field(default_factory=dict)
    helps: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    # True if one family's samples occur among another's, as when an account name contains complete lines.
    is_interleaved: bool = False
    # Label values that contain text that looks like the end of a sample.
    ambiguous_names: list[str] = field(default_factory=list)

    def find_value(self, name: str) -> int | None:
        """Returns the value of the unlabelled sample of the family `name`, or None."""
        return self.families.get(name, {}).get("")


def unescape_label(key: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], key)


def decode_body(data: bytes) -> str:
    """Decodes `data` as UTF-8. Invalid bytes become backslash escapes, so that distinct names stay distinct."""
    return data.decode(errors="backslashreplace")


def parse_body(endpoint: str, text: str) -> MetricsBody:
    """Parses `text`, skipping invalid lines.

    Raises `InvalidBodyError` if `text` is truncated, exceeds a line limit or has none of the families of `endpoint`.
    """
    if text.count("\n") > MAX_LINES:
        raise InvalidBodyError(f"it has more than the limit of {MAX_LINES:,} lines")
    body = MetricsBody(endpoint, text)
    complete_lines_end = text.rfind("\n") + 1
    position = 0
    while position < complete_lines_end:
        position = _parse_next(body, position)
        if len(body.skipped) > MAX_SKIPPED_LINES:
            raise InvalidBodyError(f"more than {MAX_SKIPPED_LINES:,} of its lines are not Slurm's metrics")
    if text and not body.families:
        raise InvalidBodyError(f"it holds none of the families of Slurm's /metrics/{endpoint}")
    if complete_lines_end < len(text) or _is_truncated(body):
        last_line = text.rstrip("\n").count("\n") + 1
        raise InvalidBodyError(f"the body of /metrics/{endpoint} is truncated at its line {last_line}")
    return body


def _parse_next(body: MetricsBody, start: int) -> int:
    """Parses the comment, sample or run of samples at offset `start`, and returns its end offset."""
    text = body.text
    line_end = text.index("\n", start)
    if match := _NAME.match(text, start):
        name = match[0]
        if name in NATIVE and NATIVE[name].endpoint == body.endpoint:
            if end := _parse_plain_run(body, name, start) or _parse_sample(body, name, start):
                return end
        elif _parse_unknown_sample(body, name, text[match.end() : line_end]):
            return line_end + 1
    elif comment := _COMMENT.fullmatch(text, start, line_end):
        (body.helps if comment[1] == "HELP" else body.types).setdefault(comment[2], comment[3])
        return line_end + 1
    elif start == line_end or text[start] == "#":
        return line_end + 1
    body.skipped.append(text[start : min(line_end, start + 200)])
    return line_end + 1


@functools.cache
def _compile_patterns(name: str, spans_lines: bool) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Returns the family's patterns for a run of samples that need no repair, and for one sample of any form."""
    label = NATIVE[name].label
    end_lookahead = rf"(?={name}[{{ ]|#|\n|\Z)" if spans_lines else ""
    plain = rf'(?:{name}\{{{label}="[^"\\\n]++"\}} [0-9]{{1,20}}\n{end_lookahead})++'
    value = rf'(?:\{{{label}="(.{{0,{MAX_LABEL_CHARACTERS}}}?)"\}})?' if label else "()"
    sample = rf"{name}{value} (\S{{1,40}})\n" + (rf"(?(1){end_lookahead})" if spans_lines else "")
    return re.compile(plain), re.compile(sample, re.DOTALL if spans_lines else 0)


def _may_span_lines(body: MetricsBody, name: str) -> bool:
    """Returns whether a sample of the family `name` can span lines.

    A job's submitter chooses the account name, which may contain a newline or the end of a sample.
    """
    return body.endpoint == USERS and name in body.helps


def _parse_plain_run(body: MetricsBody, name: str, start: int) -> int | None:
    """Parses a run of samples that need no repair, and returns its end offset or None.

    This is the fast path: nearly every family is one such run, which is split without a Python loop over its lines.
    """
    label = NATIVE[name].label
    if not label or name in body.families or body.ambiguous_names:
        return None
    if not (run := _compile_patterns(name, _may_span_lines(body, name))[0].match(body.text, start)):
        return None
    lines = run[0]
    fields = lines.replace(f'{name}{{{label}="', "").replace('"} ', "\n").split("\n")
    series = dict(zip(fields[:-1:2], map(int, fields[1::2]), strict=True))
    if len(series) != len(fields) // 2:
        return None
    body.families[name], body.verbatim[name] = series, lines
    return run.end()


def _parse_sample(body: MetricsBody, name: str, start: int) -> int | None:
    series = body.families.setdefault(name, {})
    body.verbatim.pop(name, None)
    body.is_interleaved |= name != next(reversed(body.families))
    if not (sample := _find_sample(body, name, start)) or not _INTEGER.fullmatch(sample[1]):
        return None
    label_value, value, end = sample
    ambiguous_names = body.ambiguous_names
    if '"} ' in label_value and label_value not in ambiguous_names and len(ambiguous_names) < MAX_AMBIGUOUS_NAMES:
        ambiguous_names.append(label_value)
    key = escape_label(label_value)
    if body.endpoint == USERS:
        # Two accounts can map to one label value, such as an empty name and a missing one.
        series[key] = series.get(key, 0) + int(value)
    else:
        series.setdefault(key, int(value))
    return end


def _find_sample(body: MetricsBody, name: str, start: int) -> tuple[str, str, int] | None:
    """Returns the label value, the value and the end offset of the sample at `start`, or None."""
    text, label_start = body.text, start + len(f'{name}{{{NATIVE[name].label}="')
    # A name that imitates this family's lines was already parsed unambiguously in the previous families.
    for ambiguous_name in body.ambiguous_names:
        if text.startswith(ambiguous_name, label_start) and (
            end := _SAMPLE_END.match(text, label_start + len(ambiguous_name))
        ):
            return ambiguous_name, end[1], end.end()
    for spans_lines in (True, False) if _may_span_lines(body, name) else (False,):
        if sample := _compile_patterns(name, spans_lines)[1].match(text, start):
            return sample[1] or "", sample[2], sample.end()
    return None


def _parse_unknown_sample(body: MetricsBody, name: str, line_suffix: str) -> bool:
    # An account name can contain complete lines, which must not be accepted as another endpoint's series.
    if name in NATIVE or (name in SERVED_LEGACY and SERVED_LEGACY[name].endpoint != body.endpoint):
        return False
    if sample := _WELL_FORMED.fullmatch(line_suffix):
        labels, value = sample["labels"] or "", sample["value"]
        names = re.findall(_PAIR, labels)
        if len(set(names)) < len(names):
            return False
    elif sample := _UNESCAPED.fullmatch(line_suffix):
        labels, value = f'{{{sample[1]}="{escape_label(sample[2])}"}}', sample[3]
    else:
        return False
    body.unknown_families.setdefault(name, {}).setdefault(labels, value)
    return True


def _is_truncated(body: MetricsBody) -> bool:
    """Returns whether `body` starts like a complete response from slurmctld, but lacks the end of the last family."""
    first, *_, last = _FAMILIES[body.endpoint]
    first_series = body.families.get(first) or body.families.get("slurm_nodes")
    if not first_series:
        return False
    last_series = body.families.get(last, {})
    if body.endpoint == PARTITIONS:
        expected = first_series.get("", 0)
    elif body.endpoint == USERS and not (body.is_interleaved or body.ambiguous_names):
        expected = len(body.families.get("slurm_account_jobs_bootfail", ())) or 1
    else:
        expected = 1
    return len(last_series) + sum(line.startswith(last) for line in body.skipped) < expected
