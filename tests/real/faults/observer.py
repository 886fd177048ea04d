"""Scrapes the exporter throughout a fault, and records every violated invariant."""

import threading
import traceback

from tests.real.faults.objects import is_in_grace_period

SCRAPE_INTERVAL_SECONDS = 0.25
# Gauges whose series never decrease in the scenario, by the source that they depend on.
STABLE_GAUGES = {
    "kubernetes": (
        "gpustall_admission_rejected_pods",
        "gpustall_admission_stuck_pods",
        "gpustall_admission_stuck_nodes",
        "gpustall_capacity_lost_gpus",
        "gpustall_gpus",
        "gpustall_kueue_waiting_workloads",
        "gpustall_lost_gpus",
        "gpustall_provisioning_pods",
        "gpustall_startup_stuck_pods",
        "gpustall_keda_ready",
        "gpustall_keda_scalers",
        "gpustall_node_allocatable_gpus",
        "gpustall_scale_in_problem",
        "gpustall_scale_in_workloads",
        "gpustall_scheduling_waiting_pods",
        "gpustall_slinky_nodeset_ready_replicas",
        "gpustall_slinky_worker_state",
        "gpustall_unschedulable_pods",
        "gpustall_volcano_podgroups",
        "gpustall_volcano_waiting_podgroups",
        "gpustall_keda_problem",
        "gpustall_keda_target_replicas",
        "gpustall_keda_query_value",
    ),
    "prometheus": ("gpustall_keda_query_value",),
    "slurm": (
        "gpustall_slurm_cpus",
        "gpustall_slurm_jobs",
        "gpustall_slurm_jobs_flagged",
        "gpustall_slurm_partition_jobs",
        "gpustall_slurm_partition_unheld_pending_jobs",
        "slurm_partition_jobs_pending_total",
    ),
}
_ALL_STABLE_GAUGES = {name for names in STABLE_GAUGES.values() for name in names}


def _index_series(scrape):
    return {(sample.name, tuple(sorted(sample.labels.items()))): sample.value for sample in scrape.samples}


def _list_finding_keys(findings):
    return {
        (finding["collector"], finding["cause"], finding["namespace"], finding["workload"], finding["node"])
        for finding in findings
        if not is_in_grace_period(finding)
    }


class Observer:
    """Checks the invariants on a thread, and collects `violations`.

    The series of `failing_sources` may become absent, and `causes` are the Slurm findings that may appear.
    """

    def __init__(self, scenario, failing_sources, causes):
        self.violations = set()
        self.scrape_count = 0
        self._scenario = scenario
        self._exporter = scenario.exporter
        self._causes = {("slurm", cause) for cause in causes}
        self._may_lose_findings = "kubernetes" in failing_sources
        self._optional_gauges = {name for source in failing_sources for name in STABLE_GAUGES.get(source, ())}
        self._counters = {}
        self._stable_series = {
            key
            for key, value in _index_series(self._exporter.scrape()).items()
            if value and key[0] in _ALL_STABLE_GAUGES
        }
        assert {name for name, _ in self._stable_series} == _ALL_STABLE_GAUGES
        self._findings = _list_finding_keys(self._exporter.fetch_findings()["findings"])
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._observe, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _observe(self):
        while True:
            try:
                self.violations.update(self._iter_violations())
            except Exception:
                self.violations.add(traceback.format_exc())
            self.scrape_count += 1
            if self._stopping.wait(SCRAPE_INTERVAL_SECONDS):
                return

    def _iter_violations(self):
        for path in ("/-/healthy", "/-/ready"):
            if (status := self._exporter.get(path).status) != 200:
                yield f"{path} returned HTTP {status}"
        scrape = self._exporter.scrape()
        yield from self._check_gauges(_index_series(scrape))
        yield from self._check_counters(scrape)
        response = self._exporter.get("/api/v1/findings").assert_ok()
        yield from self._check_findings(_list_finding_keys(response.json()["findings"]))
        served_text = scrape.text + response.text + self._exporter.get("/").assert_ok().text
        yield from (
            f"a page shows the secret {secret}" for secret in list(self._scenario.secrets) if secret in served_text
        )

    def _check_gauges(self, series):
        for key in self._stable_series:
            if series.get(key) == 0:
                yield f"{key} became 0"
            elif key not in series and key[0] not in self._optional_gauges:
                yield f"{key} became absent"

    def _check_counters(self, scrape):
        for key, value in _index_series(scrape).items():
            if key[0].startswith("gpustall_") and key[0].endswith("_total"):
                if value < self._counters.get(key, 0):
                    yield f"the counter {key} decreased"
                self._counters[key] = value
        for name, count in self._scenario.extract_counts(scrape).items():
            if count is not None and count > self._scenario.expected_counts[name]:
                yield f"the count of {name} is {count}, which exceeds the expected count"

    def _check_findings(self, findings):
        yield from (f"unexpected finding {key}" for key in findings - self._findings if key[:2] not in self._causes)
        if not self._may_lose_findings:
            yield from (f"the finding {key} disappeared" for key in self._findings - findings)
