"""Builds hints that name the command to run instead, for output that cannot be diagnosed."""

import re
from collections.abc import Sequence
from typing import Any

from gpustall.domain.objects import Kind

_SAVE_SLURM_COMMAND = "{ squeue --all --json; sinfo --all --json; } > slurm.json"

_DESCRIBE = re.compile(r"(?m)^Name:[ \t]+\S+\n(?:.*\n){0,12}?(?:Labels|Namespace|Roles):[ \t]")
_TABLE_HEADER = re.compile(r"(?m)^(?:NAMESPACE[ \t]+)?(?:NAME|LAST SEEN)[ \t]{2,}[A-Z].*$")
_SLURM_TABLE = re.compile(r"(?m)^[ \t]*(?:JOBID[ \t]+PARTITION|PARTITION[ \t]+AVAIL|NODELIST[ \t]+[A-Z]+)")
_KUBECTL_ERROR = re.compile(r"(?m)^(?:error: |Error from server|The connection to the server|Unable to connect).*")


def build_save_command(kinds: Sequence[Kind[Any]]) -> str:
    """Returns a loop with one kubectl call for each kind, because a kind that is not installed fails a whole call."""
    names = " ".join(sorted({kind.name for kind in kinds}))
    return f'for kind in {names}; do kubectl get "$kind" -A -o json --show-managed-fields; done > cluster.json'


def find_hint(text: str, kinds: Sequence[Kind[Any]]) -> str | None:
    """Returns a hint if `text` is output that users often save by mistake, and otherwise None."""
    if _SLURM_TABLE.search(text):
        return f"the file is a Slurm table. Save the JSON instead: {_SAVE_SLURM_COMMAND}"
    if _DESCRIBE.search(text):
        description = "`kubectl describe` output"
    elif _TABLE_HEADER.search(text):
        description = "a kubectl table"
    elif error := _KUBECTL_ERROR.search(text):
        return f"the file holds only kubectl's error: {error[0][:200]}"
    else:
        return None
    command = build_save_command(kinds)
    return f"the file is {description}, which lacks fields that a diagnosis needs. Save the objects instead: {command}"
