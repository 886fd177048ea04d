"""The resources that remain on a DEGRADED node, on which Slurm 26.11 has drained some GPUs, CPUs or memory."""

from collections import Counter

from msgspec.structs import replace

from gpustall.collectors.slurm_queue.notation import count_tasks, parse_gpus_by_type
from gpustall.collectors.slurm_queue.records import DrainedTres, SlurmNode


def count_drained_units(tres: DrainedTres) -> int:
    # An index list has the syntax of an array's task list.
    return tres.count.value or (count_tasks(tres.index) if tres.index else 0)


def subtract_drained_resources(node: SlurmNode) -> SlurmNode:
    """Returns `node` with only the GPUs, CPUs and memory that are not drained."""
    if not node.drained_tres:
        return node
    drained: Counter[str] = Counter()
    for tres in node.drained_tres:
        drained[tres.tres_name] += count_drained_units(tres)
    remaining_gres = []
    for kind, count in parse_gpus_by_type(node.gres).items():
        remaining = max(0, count - drained[f"gres/gpu:{kind}"])
        untyped_count = min(remaining, drained["gres/gpu"])
        drained["gres/gpu"] -= untyped_count
        remaining_gres.append(":".join(filter(None, ("gpu", kind, str(remaining - untyped_count)))))
    # 0 means unknown, so a known size stays above it.
    return replace(
        node,
        gres=",".join(remaining_gres),
        cpus=node.cpus and max(1, node.cpus - drained["cpu"]),
        real_memory=node.real_memory and max(1, node.real_memory - drained["mem"]),
    )


def describe_drained_resources(node: SlurmNode) -> str:
    """Returns a list like `1 gres/gpu:h100 (index 3), 4096 mem`."""
    return ", ".join(
        f"{count_drained_units(tres)} {tres.tres_name[:100]}" + (f" (index {tres.index[:100]})" if tres.index else "")
        for tres in (node.drained_tres or ())[:16]
    )
