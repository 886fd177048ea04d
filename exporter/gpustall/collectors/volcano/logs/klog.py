"""The text format of Volcano's logs."""

import functools
import re
from datetime import UTC, datetime

from gpustall.core.redaction import redact_credentials

MAX_ERROR_LENGTH = 400
_SECONDS_PER_DAY = 86400

# I1225 09:05:22.512641    4501 cache.go:245]
# In a pasted line the padding may be tabs or no-break spaces, and the process ID may be missing.
HEADER = re.compile(
    rb"([IWEF])(\d{4}) (\d\d):(\d\d):(\d\d\.\d{6})[ \t\xc2\xa0]{1,16}+(?:\d{1,8} )?([\w.-]{1,80}):\d{1,6}\] "
)

_DUMPED_MESSAGE = re.compile(r'\b(?:Message|s|msg):"((?:[^"\\]|\\.)*)')
# From here on, the API server's errors quote what was submitted: an environment value, or a whole spec.
_QUOTED_INPUT = re.compile(r"(?<=[ed] value):|\{|\\n|\n|(?<=\benv)\b|(?<=\bargs)\b|(?<=\bcommand)\b")


@functools.lru_cache(maxsize=64)
def _find_midnight(month_and_day: bytes, today: int) -> float | None:
    year = datetime.fromtimestamp(today * _SECONDS_PER_DAY, UTC).year
    for candidate in range(year + 1, year - 8, -1):
        try:
            midnight = datetime(candidate, int(month_and_day[:2]), int(month_and_day[2:]), tzinfo=UTC).timestamp()
        except ValueError:
            continue
        if midnight <= (today + 1) * _SECONDS_PER_DAY:
            return midnight
    return None


def parse_header_time(header: re.Match[bytes], now: float) -> float | None:
    """Returns the latest UTC time that matches `header`, up to the day after `now`. A header has no year or zone."""
    midnight = _find_midnight(header[2], int(now // _SECONDS_PER_DAY))
    return None if midnight is None else midnight + int(header[3]) * 3600 + int(header[4]) * 60 + float(header[5])


def decode_text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def extract_error_message(raw: bytes) -> str:
    """Returns the error message in `raw`, which may be a dump of a Go struct, without any input that it quotes."""
    text = decode_text(raw)
    if dumped := _DUMPED_MESSAGE.search(text):
        text = dumped[1].replace('\\"', '"')
    if quoted := _QUOTED_INPUT.search(text):
        text = text[: quoted.start()] + " ..."
    return redact_credentials(text[: 2 * MAX_ERROR_LENGTH])[:MAX_ERROR_LENGTH].strip()
