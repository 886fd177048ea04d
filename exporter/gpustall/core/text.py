"""Escapes untrusted text, builds shell commands, and formats counts and durations."""

import functools
import re
import shlex
from collections.abc import Iterable
from typing import LiteralString

from gpustall.core.redaction import redact_credentials

# Control characters, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unprintable(text: str, limit: int | None = None) -> str:
    """Returns `text` as one line with control characters escaped, after truncating it to `limit` characters."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 3] + "..."
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def sanitize_text(text: str, limit: int | None = None) -> str:
    """Returns `escape_unprintable` of `text` without its credentials. Truncation could hide one, so it comes second."""
    return escape_unprintable(redact_credentials(text), limit)


def join_shell_words(*words: str) -> str:
    """Returns a shell command in which each of `words` is one literal argument, whatever it contains."""
    return shlex.join(escape_unprintable(word) for word in words)


@functools.cache
def _split_template(template: str) -> list[str]:
    return shlex.split(template)


def command(template: LiteralString, *values: str | Iterable[str]) -> str:
    """Returns a shell command, as in `command("kubectl -n {} describe pod {}", namespace, names)`.

    Each `{}` in `template` takes the next of `values`, quoted as one argument. A word that is only `{}` also takes a
    list. Returns "" if a value would become a flag, since no real object's name starts with a dash.
    """
    remaining, words = iter(values), []
    for word in _split_template(template):
        prefix, *suffixes = word.split("{}")
        if word == "{}":
            value = next(remaining)
            arguments = [value] if isinstance(value, str) else list(value)
        else:
            arguments = [prefix + "".join(f"{next(remaining)}{suffix}" for suffix in suffixes)]
        if not prefix and any(argument.startswith("-") for argument in arguments):
            return ""
        words += arguments
    return join_shell_words(*words)


def format_count(count: float, noun: str, plural: str | None = None) -> str:
    count = round(count) if round(count, 2) == round(count) else round(count, 2)
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_gpu_count(gpus: float) -> str:
    return f"{round(gpus, 2):g} GPU{'' if gpus == 1 else 's'}"


def capitalize_first(text: str) -> str:
    """Returns `text` with its first character in upper case. Unlike `str.capitalize`, it leaves the rest unchanged."""
    return text[:1].upper() + text[1:]


def format_list(items: Iterable[object], limit: int = 5) -> str:
    names = list(items)
    return ", ".join(map(str, names[:limit])) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def format_duration(seconds: float) -> str:
    """Returns `seconds` rounded down to one unit: 45s, 12m, 3h, 5d."""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"
