"""`python -m benchmarks [SCENARIO...]`."""

import os
import platform
import sys
from pathlib import Path

import click

from benchmarks.results import Result
from benchmarks.scenarios import (
    activity,
    failure,
    growth,
    node,
    slurm,
    slurm_queue,
    storm,
    sync,
    templates,
    volcano,
    why,
)

SCENARIOS = {
    "sync": sync.measure_initial_sync,
    "limit": sync.measure_size_limit,
    "jobs": sync.measure_one_pod_jobs,
    "why": why.measure_why,
    "failed": failure.measure_failed_job,
    "classify": failure.measure_classification,
    "finished": failure.measure_finished_jobs,
    "slurm": slurm.measure_refresh,
    "queue": slurm_queue.measure_job_decoding,
    "scrape": slurm.measure_concurrent_scrapes,
    "volcano": volcano.measure_scheduler_log,
    "storm": storm.measure_storm,
    "templates": templates.measure_distinct_templates,
    "relabel": templates.measure_label_change,
    "node": node.measure_node_probe,
    "activity": activity.measure_gpu_activity,
    "series": growth.measure_series_count,
    "churn": growth.measure_churn,
}


@click.command()
@click.argument("scenario_names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option(
    "--kube-state-metrics",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    envvar="KUBE_STATE_METRICS",
    show_envvar=True,
    help="The peer in the scenario sync. Without it, only gpustall's results are printed.",
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    help="Another gpustall executable, such as the last release, to measure beside this one in the scenario sync.",
)
def main(scenario_names, kube_state_metrics, baseline):
    """Measures gpustall beside its peers, in the named scenarios or in all. Exits 1 if a target is missed."""
    click.echo(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    missed_count = 0
    for name in scenario_names or SCENARIOS:
        run_scenario = SCENARIOS[name]
        click.echo(f"\n{name}: {run_scenario.__doc__} (load average {os.getloadavg()[0]:.1f})")
        for line in run_scenario(kube_state_metrics, baseline) if name == "sync" else run_scenario():
            is_result = isinstance(line, Result)
            click.echo(f"  {line}" if is_result else f"  {'note':7}{line}")
            missed_count += is_result and line.is_met is False
    click.echo(f"\nTargets missed: {missed_count}")
    sys.exit(bool(missed_count))


if __name__ == "__main__":
    main()
