"""The problems that keep slurmctld's metrics from being read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpustall.collectors.slurm import causes
from gpustall.collectors.slurm.metrics import PROBLEM
from gpustall.collectors.slurm.remedies import FIRST_STEPS
from gpustall.collectors.slurm.responses import EndpointFailure
from gpustall.core.redaction import redact_credentials
from gpustall.domain.findings import Cause, Severity, Step
from gpustall.domain.problems import Problem

SUMMARIES = {
    causes.CONTROLLER_DOWN: "slurmctld is down or unreachable, so Slurm's queue is unknown.",
    causes.METRICS_DISABLED: "slurmctld serves no metrics, so an autoscaler that reads them sees no jobs.",
    causes.UNAUTHORIZED: "gpustall is not allowed to read slurmctld's metrics.",
    causes.SCRAPE_CRASHES_CONTROLLER: "slurmctld crashes when its job metrics are requested.",
    causes.SEVERAL_CLUSTERS: "The --slurm.url addresses belong to different Slurm clusters, and only one is read.",
    causes.UNKNOWN: "Some of slurmctld's metrics cannot be read.",
}
_CRITICAL = (causes.CONTROLLER_DOWN, causes.SCRAPE_CRASHES_CONTROLLER)


def build_failure_problems(failures: Mapping[str, EndpointFailure], cluster: str) -> Iterator[Problem]:
    endpoints: dict[Cause, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for endpoint, failure in failures.items():
        endpoints[failure.cause][failure.detail].append(endpoint)
    if causes.CONTROLLER_DOWN in endpoints:
        # A request that was interrupted when the controller stopped is part of the same fault.
        endpoints.pop(causes.UNKNOWN, None)
    for cause, by_detail in endpoints.items():
        yield Problem(
            cause=cause,
            severity=Severity.CRITICAL if cause in _CRITICAL else Severity.WARNING,
            summary=SUMMARIES[cause],
            evidence=[f"{detail} (endpoints: {', '.join(names)})" for detail, names in by_detail.items()],
            steps=(FIRST_STEPS[cause], Step(cause.remedy)),
            suspected=all(failure.suspected for failure in failures.values() if failure.cause is cause),
            series=[PROBLEM.sample(slurm_cluster=cluster, cause=cause.name)],
        )


def build_conflicting_clusters_problem(urls: Sequence[str], cluster: str) -> Problem:
    active_url, *ignored_urls = map(redact_credentials, urls)
    return Problem(
        cause=causes.SEVERAL_CLUSTERS,
        severity=Severity.WARNING,
        summary=SUMMARIES[causes.SEVERAL_CLUSTERS],
        evidence=[f"The metrics come from {active_url}. A controller is also in control at {', '.join(ignored_urls)}."],
        steps=(FIRST_STEPS[causes.SEVERAL_CLUSTERS], Step(causes.SEVERAL_CLUSTERS.remedy)),
        series=[PROBLEM.sample(slurm_cluster=cluster, cause=causes.SEVERAL_CLUSTERS.name)],
    )
