"""Parses Slurm's notations: GPUs in GRES and TRES lists, array ranges and host lists."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping

MAX_HOSTS = 10_000

_GPU = re.compile(r"(?:gres[/:])?gpu(?::([^:=]+?))??(?:[:=]([0-9]{1,9}))?")
_TRES = re.compile(r"([^,=]++)=([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_PARENTHESISED = re.compile(r"\([^()]*\)")
_TASKS = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?")
_HOST = re.compile(r"(?:[^,\[]|\[[^\[\]]*+\])++")
_HOST_RANGE = re.compile(r"\[([^\[\]]*+)\]")


@functools.lru_cache(maxsize=4096)
def parse_gpus_by_type(text: str) -> Mapping[str, int]:
    """Returns the GPU counts in `text` by type, where the empty type means any.

    Examples are `gres/gpu`, `gres/gpu:h100:2`, `cpu=4,gres/gpu=2` and `gpu:h100:4(S:0-1)`.
    """
    counts: dict[str, int] = {}
    for item in _PARENTHESISED.sub("", text).split(","):
        if gpu := _GPU.fullmatch(item):
            counts[gpu[1] or ""] = counts.get(gpu[1] or "", 0) + int(gpu[2] or 1)
    return counts


def count_requested_gpus(text: str) -> int:
    """Returns the number of GPUs that `text` requests. An untyped count includes the typed counts."""
    counts = parse_gpus_by_type(text)
    return max(counts.get("", 0), sum(count for kind, count in counts.items() if kind))


@functools.lru_cache(maxsize=4096)
def parse_tres(text: str) -> Mapping[str, int]:
    """Returns the counts in a TRES list such as `cpu=4,mem=1.50G,gres/gpu=2`, with memory in MiB."""
    counts = {}
    for match in filter(None, map(_TRES.fullmatch, text.split(","))):
        name, number, unit = match.groups()
        exponent = "KMGTP".index(unit) + (-1 if name == "mem" else 1) if unit else 0
        counts[name] = round(float(number) * 1024**exponent)
    return counts


def is_truncated(task_string: str) -> bool:
    """Returns whether Slurm truncated an array's `task_string`, which it does at 64 bytes."""
    return "..." in task_string


def count_tasks(task_string: str) -> int:
    """Returns the number of tasks in a range such as `1-100`, `0-100:5` or `1,3,50%3`.

    The result is 1 for a job that is not an array, and a lower bound if `task_string` is truncated.
    """
    ranges = (_TASKS.fullmatch(part) for part in task_string.partition("%")[0].split(","))
    counts = (
        len(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1) or 1)) for match in ranges if match
    )
    return max(1, sum(counts) + is_truncated(task_string))


def expand_host_list(host_list: str) -> list[str]:
    """Returns up to `MAX_HOSTS` names from a `host_list` such as `gpu-[01-03,7],login`."""
    names = (name for pattern in _HOST.findall(host_list) for name in _expand_host_pattern(pattern))
    return list(itertools.islice(names, MAX_HOSTS))


def _expand_host_pattern(pattern: str) -> Iterator[str]:
    parts = _HOST_RANGE.split(pattern, maxsplit=4)
    choices = [
        itertools.islice(_expand_ranges(part), MAX_HOSTS) if index % 2 else [part] for index, part in enumerate(parts)
    ]
    return map("".join, itertools.product(*choices))


def _expand_ranges(ranges: str) -> Iterator[str]:
    for match in filter(None, map(_TASKS.fullmatch, ranges.split(","))):
        yield from (str(number).zfill(len(match[1])) for number in range(int(match[1]), int(match[2] or match[1]) + 1))
