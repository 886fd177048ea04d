"""A healthy cohort under churn, simulated with Kueue's partial messages and lagging statuses, gives no warning."""

import random
from dataclasses import dataclass

import pytest

from gpustall.domain.kueue_workloads import WORKLOADS
from tests.support.builders import format_timestamp
from tests.unit.kueue.builders import (
    create_harness,
    format_quota_in_use,
    format_quota_too_small,
    format_unassigned,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_local_queue,
    make_manifest,
    make_workload,
    put_objects,
)

QUEUES = ("a", "b", "c")
# The nominal quota of each queue. A Job of 8 GPUs fits only in the first flavor.
QUOTAS = {"big": 8, "small": 1}
STEP_SECONDS = 10


@dataclass
class SimulatedJob:
    name: str
    queue: str
    gpus: int
    created: str
    flavor: str = ""
    end_time: float = 0.0


class CohortSimulator:
    def __init__(self, seed):
        self.random, self.jobs, self.job_count, self.partial_message_count = random.Random(seed), [], 0, 0
        flavors = (make_manifest("ResourceFlavor", name, "", spec={}) for name in QUOTAS)
        self.harness = create_harness(*flavors, *(make_local_queue(name, clusterQueue=name) for name in QUEUES))
        self.write_queues()

    def sum_usage(self, flavor, queues=QUEUES):
        return sum(job.gpus for job in self.jobs if job.flavor == flavor and job.queue in queues)

    def write_queues(self):
        for name in QUEUES:
            strategy = "StrictFIFO" if name == "c" else "BestEffortFIFO"
            queue = make_cluster_queue(name, quotas=QUOTAS, cohortName="churn", queueingStrategy=strategy)
            for usage in queue["status"]["flavorsReservation"]:
                usage["resources"][0]["total"] = self.sum_usage(usage["name"], [name])
            put_objects(self.harness, queue)

    def write_workload(self, job, message="", **fields):
        workload = make_workload(job.name, message, gpus=job.gpus, namespace=job.queue, created=job.created, **fields)
        put_objects(self.harness, workload)

    def run_step(self):
        """Changes the cluster, and yields after each write that a watch can deliver separately."""
        self.harness.clock.advance(STEP_SECONDS)
        now = self.harness.clock.get_wall_time()
        for job in [job for job in self.jobs if job.flavor and job.end_time <= now]:
            self.jobs.remove(job)
            self.harness.snapshot.get_store(WORKLOADS).delete((job.queue, f"job-{job.name}"))
        while len(self.jobs) < 36:
            self.job_count += 1
            queue, gpus = self.random.choice(QUEUES), self.random.choice([1, 2, 8, 8])
            self.jobs.append(SimulatedJob(f"run-{self.job_count:04}", queue, gpus, format_timestamp(now)))
            self.write_workload(self.jobs[-1])
        yield
        if (running := [job for job in self.jobs if job.flavor]) and self.random.random() < 0.2:
            victim = self.random.choice(running)
            victim.flavor, since = "", format_timestamp(now)
            evicted = make_dated_condition("Evicted", "True", "Preempted", "Preempted to accommodate a workload", since)
            self.write_workload(victim, evicted["message"], reason="PendingEvaluation", conditions=[evicted])
            yield
        self.schedule_jobs(now)
        yield
        self.write_queues()
        yield

    def schedule_jobs(self, now):
        refusals = {}
        for job in [job for job in self.jobs if not job.flavor]:
            if job.queue == "c" and any(queue == "c" for queue, _ in refusals):
                continue
            capacities = {flavor: quota * len(QUEUES) for flavor, quota in QUOTAS.items()}
            if fitting := [name for name, total in capacities.items() if self.sum_usage(name) + job.gpus <= total]:
                job.flavor, job.end_time = fitting[0], now + self.random.randint(20, 120)
                fields = {"queue": job.queue, "flavor": job.flavor, "since": format_timestamp(now)}
                put_objects(self.harness, make_admitted_workload(job.name, job.gpus, namespace=job.queue, **fields))
            elif (job.queue, job.gpus) not in refusals:
                reasons = [
                    format_quota_in_use(name) if job.gpus <= total else format_quota_too_small(job.gpus, total, name)
                    for name, total in capacities.items()
                ]
                is_partial = job.gpus == 8 and self.random.random() < 0.5
                self.partial_message_count += is_partial
                reason = refusals[job.queue, job.gpus] = "ExceedsMaxQuota" if is_partial else "WaitingForQuota"
                self.write_workload(job, format_unassigned(*reasons[is_partial:]), reason=reason)
            elif self.random.random() < 0.3:
                self.write_workload(job, "Bypassed scheduling evaluation", reason=refusals[job.queue, job.gpus])


@pytest.mark.parametrize("seed", range(2))
def test_a_healthy_cohort_under_churn_gives_no_warning(seed):
    simulator, confirmed_causes = CohortSimulator(seed), set()
    for _ in range(90):
        for _ in simulator.run_step():
            findings = simulator.harness.get_findings()
            assert [finding["summary"] for finding in findings if finding["severity"] != "info"] == []
            confirmed_causes |= {finding["cause"] for finding in findings if not finding["suspected"]}
    assert confirmed_causes >= {"queue_quota_in_use", "blocked_by_queue_head"}
    assert simulator.partial_message_count > 50 and simulator.job_count > 60
