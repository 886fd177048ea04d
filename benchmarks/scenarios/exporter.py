"""Starts `gpustall serve` and waits for it."""

import re

from benchmarks.measurement import fetch_exposition, sum_series
from benchmarks.results import assert_count
from tests.servers.gpustall import Gpustall
from tests.support.polling import wait_until

TIMEOUT_SECONDS = 600


def make_full_exporter(api, slurmctld, *flags):
    slurm = f"--slurm.url={slurmctld.url}", f"--slurm.rest-url={slurmctld.url}"
    return Gpustall("serve", f"--kubeconfig={api.kubeconfig}", *slurm, *flags)


def wait_until_ready(gpustall):
    wait_until(lambda: gpustall.get("/-/ready").status == 200, TIMEOUT_SECONDS, interval=0.1)


def wait_for_complete_scrape(gpustall, cluster):
    """Scrapes until every rejected and waiting pod is counted, and every workload's scale-in is diagnosed."""

    def scrape_if_complete():
        exposition = fetch_exposition(gpustall)
        counts = [sum_series(exposition, f"gpustall_{name}_pods") for name in ("admission_rejected", "unschedulable")]
        is_complete = counts == [cluster.rejected, cluster.waiting] and b"\ngpustall_scale_in_workloads{" in exposition
        return is_complete and exposition

    wait_until_ready(gpustall)
    exposition = wait_until(scrape_if_complete, 120, interval=1)
    assert_no_failed_source(exposition)
    return exposition


def assert_no_failed_source(exposition):
    """Asserts that no source has failed, since a failed collector uses fewer resources than a working one."""
    faults = re.findall(rb'gpustall_collector_source_state{.*state="(?:error|invalid_response)".*} 1', exposition)
    assert_count(f"failed sources {faults}", len(faults), 0)
