"""The recorded logs of failed jobs, and objects for them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.builders import make_condition
from tests.support.harness import parse_timestamp
from tests.support.recordings import FIXTURES
from tests.support.startup_builders import format_time_ago, make_exit_state
from tests.unit.why.builders import make_ml_object, make_owned_pod

FAILURE_LOGS = FIXTURES / "failure-logs"


@dataclass(frozen=True)
class FailureLogCase:
    directory: Path

    @property
    def name(self) -> str:
        return self.directory.name

    def read_expected(self) -> dict[str, Any]:
        return json.loads((self.directory / "answer.json").read_text())

    def read_containers(self) -> dict[str, Any]:
        return json.loads((self.directory / "containers.json").read_text())

    def list_logs(self, suffix: str) -> list[Path]:
        return sorted(self.directory.glob(f"*{suffix}"))


FAILURE_LOG_CASES = [FailureLogCase(directory) for directory in sorted(FAILURE_LOGS.iterdir())]
# Its process ended on SIGTERM and logged nothing, so only the exit code shows the cause.
CASE_WITHOUT_MESSAGE = "sigterm-direct"


def make_job(name="trainer", outcome="Failed", rank_count=1, age=60):
    """Returns an Indexed Job that ended `age` seconds before NOW."""
    reason = "BackoffLimitExceeded" if outcome == "Failed" else None
    status = {"conditions": [make_condition(outcome, reason=reason, since=format_time_ago(age))]}
    spec = {"completions": rank_count, "parallelism": rank_count, "completionMode": "Indexed"}
    return make_ml_object("Job", name, spec=spec, status=status)


def make_rank_pod(job, rank, exit_code, exit_age):
    """Returns a pod of `job` on a node of its own, which ran from 900 to `exit_age` seconds before NOW."""
    state = make_exit_state(exit_code, "Error" if exit_code else "Completed", "", exit_age, 900 - exit_age)
    name, labels = job["metadata"]["name"], {"batch.kubernetes.io/job-completion-index": str(rank)}
    phase = "Failed" if exit_code else "Succeeded"
    return make_owned_pod(job, f"{name}-{rank}-x7k2p", {"state": state}, node=f"gpu-{rank}", phase=phase, labels=labels)


def make_case_objects(case):
    """Returns a Job and its pods, which have the exit codes of `case` and exit in the same order."""
    containers = list(case.read_containers().values())
    end_times = [parse_timestamp(container["finished_at"]) for container in containers]
    job = make_job(outcome="Failed" if case.read_expected()["accepted"] else "Complete", rank_count=len(containers))
    pods = [
        make_rank_pod(job, rank, container["exit_code"], round(60 + max(end_times) - end_times[rank]))
        for rank, container in enumerate(containers)
    ]
    return [job, *pods]
