"""Parses what launchers, shells and Slurm report about the end of a process."""

import re
from dataclasses import dataclass

from gpustall.analysis.errors.user_data import remove_user_data
from gpustall.domain.process_errors import SIGNAL_NAMES, ErrorCause

# The details of the errors that Slurm reports.
SLURM_DETAILS = ("slurm_oom_kill", "slurm_time_limit", "slurm_preemption", "slurm_node_failure", "slurm_cancelled")

_SIGNAL_NUMBERS = {name: number for number, name in SIGNAL_NAMES.items()} | {
    "Hangup": 1,
    "Interrupt": 2,
    "Illegal instruction": 4,
    "Aborted": 6,
    "Bus error": 7,
    "Floating point exception": 8,
    "Killed": 9,
    "Segmentation fault": 11,
    "Terminated": 15,
}
_DESCRIPTION = "(?P<name>{})".format("|".join(name for name in _SIGNAL_NUMBERS if not name.startswith("SIG")))
_HOST = r"(?P<host>[\w.-]{1,63})"
_SRUN_TASK = rf"srun: error: {_HOST}: tasks? (?P<task>\d{{1,6}})[\d,-]{{0,200}}: "
_CANCELLED = r"\*\*\* (?:JOB|STEP) [\w.+]{1,40} (?:ON [\w.-]{1,63} )?CANCELLED AT [\dT:.-]{1,30} "

_SLURM_PATTERNS = [
    (re.compile(pattern, re.ASCII), cause, detail)
    for pattern, cause, detail in (
        (r"Detected \d{1,6} oom[-_]kill event", ErrorCause.OUT_OF_MEMORY, "slurm_oom_kill"),
        (_SRUN_TASK + "Out Of Memory", ErrorCause.OUT_OF_MEMORY, "slurm_oom_kill"),
        (
            r"error: (?:Exceeded (?:job|step) memory limit|(?:Job|Step)\S{0,40} ?\S{0,30} exceeded memory limit)",
            ErrorCause.OUT_OF_MEMORY,
            "slurm_oom_kill",
        ),
        (_CANCELLED + "DUE TO TIME LIMIT", ErrorCause.DEADLINE_EXCEEDED, "slurm_time_limit"),
        (_CANCELLED + "DUE TO PREEMPTION", ErrorCause.PREEMPTED, "slurm_preemption"),
        (_CANCELLED + "DUE TO NODE FAILURE", ErrorCause.NODE_LOST, "slurm_node_failure"),
        (rf"srun: error: Node failure on {_HOST}", ErrorCause.NODE_LOST, "slurm_node_failure"),
        (_CANCELLED + r"(?:\*\*\*|DUE to SIGNAL|DUE TO JOB REQUEUE)", ErrorCause.KILLED_BY_SIGNAL, "slurm_cancelled"),
    )
]
_EXIT_PATTERNS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        # torchrun
        r"failed \(exitcode: (?P<code>-?\d{1,3})\) local_rank: (?P<local_rank>\d{1,4})",
        r"^\s{0,4}exitcode\s{0,3}: (?P<code>-?\d{1,3}) \(pid",
        r"^\s{0,4}traceback\s?: Signal (?P<signal>\d{1,2}) \(",
        r"Received (?:Signals\.)?(?:(?P<signal>\d{1,2})|(?P<name>SIG[A-Z]{3,4})) death signal",
        r"SignalException: Process \d{1,8} got signal: (?P<signal>\d{1,2})",
        # DeepSpeed, torch.multiprocessing, Lightning, subprocess and vLLM
        r"exits with return code = (?P<code>-?\d{1,3})",
        r"process (?P<local_rank>\d{1,4}) terminated with "
        r"(?:signal (?P<name>SIG[A-Z]{3,4})|exit code (?P<code>\d{1,3}))",
        r"Child process with PID \d{1,8} terminated with code (?P<code>-?\d{1,3})",
        r"died with <Signals\.\w{1,10}: (?P<signal>\d{1,2})>",
        r"pid \d{1,8} died, exit code: (?P<code>-?\d{1,3})",
        r"Worker proc \S{1,60} died unexpectedly \(exit code: (?P<code>-?\d{1,3})\)",
        # mpirun and srun
        rf"process rank (?P<task>\d{{1,6}}) with PID \d{{1,8}} on node {_HOST} "
        r"exited on signal (?P<signal>\d{1,2})",
        _SRUN_TASK + rf"(?:Exited with exit code (?P<code>\d{{1,3}})|{_DESCRIPTION})",
        # A shell, and Python's fault handler
        rf"(?:line \d{{1,6}}: {{1,8}}\d{{1,8}} |^(?=[A-Za-z ]{{6,24}}(?:\(core dumped\).{{0,300}})?$))"
        rf"{_DESCRIPTION}(?:$|  | \(core)",
        rf"Fatal Python error: {_DESCRIPTION}",
        r"Caught signal (?P<signal>\d{1,2}) \(",
    )
]


@dataclass(frozen=True, slots=True)
class Exit:
    cause: ErrorCause
    detail: str = ""
    signal: int | None = None
    exit_code: int | None = None
    task: int | None = None
    host: str = ""


def parse_exit(text: str) -> Exit | None:
    """Returns the end of a process that the line `text` reports, or None."""
    text = remove_user_data(text)
    for pattern, cause, detail in _SLURM_PATTERNS:
        if match := pattern.search(text):
            return Exit(cause, detail, task=_get_task(match), host=match.groupdict().get("host") or "")
    match = next(filter(None, (pattern.search(text) for pattern in _EXIT_PATTERNS)), None)
    if match is None:
        return None
    groups = match.groupdict()
    code = int(groups.get("code") or 0)
    signal = int(groups.get("signal") or 0) or _SIGNAL_NUMBERS.get(groups.get("name") or "", 0) or -min(code, 0)
    # A shell exits with 128 plus the number of the signal that ended its command.
    if code - 128 in SIGNAL_NAMES:
        signal = code - 128
    task, host = _get_task(match), groups.get("host") or ""
    if 0 < signal <= 64:
        return Exit(ErrorCause.KILLED_BY_SIGNAL, signal=signal, task=task, host=host)
    return Exit(ErrorCause.NONZERO_EXIT, exit_code=code, task=task, host=host) if code > 0 else None


def _get_task(match: re.Match[str]) -> int | None:
    task = match.groupdict().get("task")
    return None if task is None else int(task)
