"""Volcano's scheduler log."""

import re
import resource
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.inputs.volcano_log import load_large_log
from benchmarks.measurement import MB, LatencyProbe, fetch_exposition, read_cpu_seconds, sum_series
from benchmarks.results import Result, assert_count, build_latency_result
from benchmarks.scenarios.exporter import wait_until_ready
from tests.programs.catalog import find_program, format_install_hint
from tests.servers.gpustall import Gpustall
from tests.servers.server import make_clean_environment, reserve_port, run_command
from tests.support.polling import wait_until

ROUND_COUNT = 5
_PATTERNS = {
    "opened": "Open Session ",
    "closed": "Close Session ",
    "commits": "Committing operations",
    "discards": "Discarding operations",
    "attempts": "Try to allocate resource",
    "placements": "Binding Task <",
    "binds": "bind ok, latency",
    "bind_errors": "Failed to bind pod <",
    "predicates": "Predicates failed",
    "queue_refusals": "is overused when considering task",
    "queues_overused": "is overused, ignore it",
    "cluster_refusals": "Resource in cluster is overused",
    "preemptions": "Try to preempt Task",
    "reclaims": "Try to reclaim Task",
    "evictions": "Evicting pod ",
}


def measure_scheduler_log():
    """Volcano's large level-4 log, followed as a file: every signal, with attribution"""
    log, origin = load_large_log()
    mtail = find_program("mtail")
    own_samples, peer_samples = [], []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "scheduler.log"
        for _ in range(ROUND_COUNT):
            own_samples.append(_measure_gpustall_cpu(path, log))
            if mtail:
                peer_samples.append(_measure_mtail_cpu(mtail, path, log))
        latency_probe = _measure_gpustall_latency(path, log)
    peer_value = median(peer_samples) if peer_samples else None
    yield Result("CPU", median(own_samples), "s", peer="mtail with 15 patterns", peer_value=peer_value, ratio_limit=0.1)
    yield build_latency_result("reading the log", latency_probe)
    lines = log.count(b"\n")
    yield f"{origin}: {lines:,} lines, {len(log) / MB:.1f} MB"
    if not mtail:
        yield f"this is gpustall's result alone: {format_install_hint('mtail')}"


def compute_count_error(exposition, log):
    """Returns the total absolute difference between the counters in `exposition` and the line counts in `log`."""
    counted = {
        b"\n": sum_series(exposition, "gpustall_volcano_log_lines_total"),
        b"] Open Session ": sum_series(exposition, "gpustall_volcano_sessions_total"),
        b"] Predicates failed": sum_series(exposition, "gpustall_volcano_predicate_failures_total"),
        b"] Committing operations": sum_series(exposition, "gpustall_volcano_allocations_total", '"committed"'),
        b"] Discarding operations": sum_series(exposition, "gpustall_volcano_allocations_total", '"discarded"'),
    }
    return sum(abs(log.count(text) - count) for text, count in counted.items())


def _measure_gpustall_cpu(path, log):
    path.write_bytes(b"")
    with Gpustall("serve", f"--volcano.log-file={path}") as gpustall:
        wait_until_ready(gpustall)
        before = read_cpu_seconds(gpustall)
        _write_log_and_wait(gpustall, path, log)
        cpu = read_cpu_seconds(gpustall) - before
        assert_count("counts lost", compute_count_error(fetch_exposition(gpustall), log), 0)
    return cpu


def _measure_gpustall_latency(path, log):
    path.write_bytes(b"")
    with Gpustall("serve", f"--volcano.log-file={path}") as gpustall, LatencyProbe(gpustall) as latency_probe:
        wait_until_ready(gpustall)
        _write_log_and_wait(gpustall, path, log)
    return latency_probe


def _write_log_and_wait(gpustall, path, log):
    path.write_bytes(log)
    lines = log.count(b"\n")
    wait_until(lambda: sum_series(fetch_exposition(gpustall), "gpustall_volcano_log_lines_total") >= lines, interval=1)


def _measure_mtail_cpu(mtail, path, log):
    program = path.with_name("volcano.mtail")
    program.write_text("".join(f"counter {name}\n/{text}/ {{\n  {name}++\n}}\n" for name, text in _PATTERNS.items()))
    flags = ["--one_shot", "--one_shot_format=prometheus", "--address=127.0.0.1", f"--port={reserve_port()}"]
    command = [mtail, *flags, "--logtostderr", f"--progs={program}", f"--logs={path}"]
    before = _read_children_cpu()
    output = run_command(command, environment=make_clean_environment(path.parent)).stdout
    cpu = _read_children_cpu() - before
    failure_count = float(re.search(r"^predicates\S* (\S+)", output, re.MULTILINE)[1])
    assert_count("predicate failures in mtail", failure_count, log.count(b"Predicates failed"))
    return cpu


def _read_children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
