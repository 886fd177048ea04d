"""Detects stuck work from slurmctld's counts alone, as a fallback if slurmrestd's reasons are not read."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from gpustall.collectors.slurm import causes
from gpustall.collectors.slurm.name_sets import evaluate_expression
from gpustall.collectors.slurm.parsing import MetricsBody, unescape_label
from gpustall.core.text import command, format_count
from gpustall.domain.findings import Outlook, Severity, Step
from gpustall.domain.nodesets import UNREPORTED
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import format_partition_reference
from gpustall.domain.slurm_names.native import NODES, PARTITIONS
from gpustall.domain.slurm_names.normalised import USABLE_IDLE_NODES

MAX_LISTED_PARTITIONS = 10
_NO_REASONS = "slurmctld's metrics give counts and no reasons."
_UNUSABLE = "Some of the idle nodes are drained, reserved, powered down or not responding."
_GET_REASONS = Step(
    "On a login node, get the cause for each job and node. Or set --slurm.rest-url.",
    "{ squeue --all --json; sinfo --all --json; } | gpustall doctor -",
)


def _evaluate_by_partition(bodies: Mapping[str, MetricsBody], expression: str) -> dict[str, int]:
    series = evaluate_expression(expression, bodies[PARTITIONS]) if PARTITIONS in bodies else {}
    return {unescape_label(key): value for key, value in series.items()}


def _count_nodes(bodies: Mapping[str, MetricsBody], suffix: str) -> int:
    """Returns the cluster's value of `slurm_nodes_<suffix>`.

    Without it, returns the largest partition's value, which is a lower bound because partitions can share nodes.
    """
    total = bodies[NODES].find_value(f"slurm_nodes_{suffix}") if NODES in bodies else None
    return (
        max(_evaluate_by_partition(bodies, f"slurm_partition_nodes_{suffix}").values(), default=0)
        if total is None
        else total
    )


def _count_scaled_in_nodes(bodies: Mapping[str, MetricsBody], list_worker_states: Callable[[], Sequence[str]]) -> int:
    """Estimates the number of scaled-in Slinky workers, which remain as dynamic nodes that are down and drained."""
    down, dynamic = _count_nodes(bodies, "down"), _count_nodes(bodies, "dyn_normal")
    states = list_worker_states() if down and dynamic else ()
    return max(0, min(down - states.count("down"), dynamic - len(states) + states.count(UNREPORTED)))


def build_node_problems(
    bodies: Mapping[str, MetricsBody], list_worker_states: Callable[[], Sequence[str]]
) -> Iterator[Problem]:
    scaled_in = _count_scaled_in_nodes(bodies, list_worker_states)
    sizes, pending = (_evaluate_by_partition(bodies, f"slurm_partition_{name}") for name in ("nodes", "jobs_pending"))
    for cause, state in ((causes.NODES_DOWN, "down"), (causes.NODES_DRAINED, "drained")):
        planned = _count_nodes(bodies, "maint") if state == "drained" else 0
        if (count := _count_nodes(bodies, state) - scaled_in - planned) <= 0:
            continue
        affected = {
            name: node_count
            for name, node_count in _evaluate_by_partition(bodies, f"slurm_partition_nodes_{state}").items()
            if node_count
        }
        evidence = [
            f"Partition {name} has {node_count:,} of {format_count(sizes.get(name, node_count), 'node')} {state}, "
            f"and {format_count(pending.get(name, 0), 'pending job')}."
            for name, node_count in list(affected.items())[:MAX_LISTED_PARTITIONS]
        ]
        if scaled_in:
            evidence.append(f"{format_count(scaled_in, 'more dynamic node')} may only be scaled in.")
        yield Problem(
            cause=cause,
            severity=Severity.WARNING,
            summary=f"{format_count(count, 'Slurm node is', 'Slurm nodes are')} {state}.",
            count=count,
            objects=[format_partition_reference(name) for name in affected],
            evidence=[*evidence, _NO_REASONS],
            steps=[Step("On a login node, see which nodes and why.", "sinfo --list-reasons"), _GET_REASONS],
        )


def build_job_problems(bodies: Mapping[str, MetricsBody]) -> Iterator[Problem]:
    suffixes = ("jobs_pending", "jobs_hold", "jobs_min_job_nodes_nohold", "nodes_idle")
    pending, held_jobs, largest, idle_nodes = (
        _evaluate_by_partition(bodies, f"slurm_partition_{suffix}") for suffix in suffixes
    )
    usable = _evaluate_by_partition(bodies, USABLE_IDLE_NODES)
    drained, down = (_evaluate_by_partition(bodies, f"slurm_partition_nodes_{state}") for state in ("drained", "down"))
    for name, idle in idle_nodes.items():
        jobs = pending.get(name, 0)
        # It is normal for Slurm to keep nodes idle while it reserves them for a large job.
        unexplained = jobs > held_jobs.get(name, 0) and idle >= largest.get(name, 0)
        if not idle or not (unexplained or held_jobs.get(name)):
            continue
        caveats = [_UNUSABLE] if usable.get(name, idle) < idle else []
        # A drained node is either idle or down.
        all_drained = drained.get(name, 0) - down.get(name, 0) >= idle
        nodes = f"whose idle {'node is' if idle == 1 else 'nodes are all'} drained"
        summary = f"{format_count(jobs, 'job waits', 'jobs wait')} in Slurm partition {name}, "
        summary += f"{nodes}." if all_drained else f"which has {format_count(idle, 'idle node')}."
        if held_jobs.get(name):
            summary += (
                f" {format_count(held_jobs[name], 'job is', 'jobs are')} held, and will not start until released."
            )
        yield Problem(
            cause=causes.JOBS_BESIDE_IDLE_NODES,
            # The counts include jobs that wait for a dependency, a begin time or a limit.
            severity=Severity.INFO,
            outlook=Outlook.UNKNOWN,
            summary=summary,
            subject=name,
            count=jobs,
            objects=[format_partition_reference(name)],
            blames=frozenset([format_partition_reference(name)] if all_drained and unexplained else []),
            evidence=[*caveats, _NO_REASONS],
            steps=[
                Step("On a login node, see Slurm's reasons.", command("squeue --states=PENDING --partition={}", name)),
                _GET_REASONS,
            ],
        )
