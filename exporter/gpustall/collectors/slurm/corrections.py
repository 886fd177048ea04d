"""Corrects or drops the native values that Slurm gets wrong.

No response includes Slurm's version, so each check uses only the values.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from gpustall.collectors.slurm.parsing import MetricsBody, Series
from gpustall.domain.slurm_names import NATIVE
from gpustall.domain.slurm_names.native import NODES
from gpustall.domain.slurm_names.normalised import MAPPINGS, MEBIBYTE, Defect, NameMapping

CPU_WRAP = 2**16
MEMORY_WRAP = 2**32
# Upper bounds for the largest node while the nodes are unknown. They exceed any hardware that is sold.
_MAX_NODE_CPUS = 4096
_MAX_NODE_MIB = 64 * 2**20
_PER_NODE_FAMILIES = {
    "slurm_partition_nodes_cpus_efctv": "slurm_node_cpus_effective",
    "slurm_partition_nodes_cpus_alloc": "slurm_node_cpus_alloc",
    "slurm_partition_nodes_cpus_idle": "slurm_node_cpus_idle",
}
_CYCLE_COUNTS = {Defect.NO_SCHEDULE_CYCLE: "slurm_schedule_cycle_cnt", Defect.NO_BACKFILL_CYCLE: "slurm_bf_cycle_cnt"}


@dataclass(frozen=True)
class DefectEvidence:
    """The values from all usable endpoints that show which of Slurm's defects apply."""

    node_count: int | None
    # Keyed by per-node family, for the families that have a sample for every node.
    node_sums: Mapping[str, int]
    node_maxima: Mapping[str, int]
    # True if a sum exceeds 65,535, which proves that this Slurm version does not wrap sums.
    has_wide_sums: bool
    has_gpu_tracking: bool


def normalise_memory_unit(name: str, body: MetricsBody) -> Series:
    """Returns the family `name`, with a node's memory in MiB like all other memory. Slurm 26.11 writes it in bytes."""
    series = body.families.get(name, {})
    if not name.startswith("slurm_node_memory_"):
        return series
    # This is the only HELP text that changed with the unit. A filtered response may have no HELP lines.
    is_in_bytes = "in bytes" in body.helps.get("slurm_node_memory_effective_bytes", "") or (
        max(body.families.get("slurm_node_memory_bytes", series).values(), default=0) > _MAX_NODE_MIB
    )
    return {key: value // MEBIBYTE for key, value in series.items()} if is_in_bytes else series


def gather_evidence(bodies: Mapping[str, MetricsBody]) -> DefectEvidence:
    def get_max_value(*defects: Defect) -> int:
        mappings = [
            mapping
            for mapping in MAPPINGS
            if mapping.defect in defects and mapping.endpoint in bodies and not mapping.is_summed
        ]
        families = [bodies[mapping.endpoint].families.get(mapping.expression, {}) for mapping in mappings]
        return max((max(series.values(), default=0) for series in families), default=0)

    nodes = bodies.get(NODES, MetricsBody(NODES))
    node_count = nodes.find_value("slurm_nodes")
    per_node = {name: normalise_memory_unit(name, nodes) for name, family in NATIVE.items() if family.label == "node"}
    complete = {name: series for name, series in per_node.items() if len(series) == node_count}
    return DefectEvidence(
        node_count=node_count,
        node_sums={name: sum(series.values()) for name, series in complete.items()},
        node_maxima={name: max(series.values()) for name, series in complete.items() if series},
        has_wide_sums=get_max_value(Defect.NODE_CPU_WRAP, Defect.JOB_CPU_WRAP) >= CPU_WRAP,
        has_gpu_tracking=get_max_value(Defect.UNTRACKED_GPUS) > 0,
    )


def correct_values(mapping: NameMapping, series: Series, body: MetricsBody, evidence: DefectEvidence) -> Series:
    match mapping.defect:
        case None:
            return series
        case Defect.UNTRACKED_GPUS:
            return series if evidence.has_gpu_tracking else {}
        case Defect.ZERO_IS_UNKNOWN:
            return {key: value for key, value in series.items() if value}
        case Defect.NO_SCHEDULE_CYCLE | Defect.NO_BACKFILL_CYCLE:
            return series if body.find_value(_CYCLE_COUNTS[mapping.defect]) else {}
        case Defect.NODE_CPU_WRAP:
            return series if evidence.has_wide_sums else _correct_partition_cpus(mapping, series, body, evidence)
        case Defect.JOB_CPU_WRAP | Defect.JOB_MEMORY_WRAP:
            return {
                key: value for key, value in series.items() if _is_job_sum_valid(mapping, key, value, body, evidence)
            }


def _correct_partition_cpus(
    mapping: NameMapping, series: Series, body: MetricsBody, evidence: DefectEvidence
) -> Series:
    cpus, nodes = body.families.get("slurm_partition_cpus", {}), body.families.get("slurm_partition_nodes", {})
    cluster_total = evidence.node_sums.get(_PER_NODE_FAMILIES[mapping.expression])
    corrected = {}
    for key, value in series.items():
        if key in cpus and value + CPU_WRAP > cpus[key]:
            corrected[key] = value
        elif cluster_total is not None and nodes.get(key) == evidence.node_count:
            corrected[key] = cluster_total
        elif cluster_total is not None and value + CPU_WRAP > cluster_total:
            corrected[key] = value
    return corrected


def _is_job_sum_valid(mapping: NameMapping, key: str, value: int, body: MetricsBody, evidence: DefectEvidence) -> bool:
    """Returns whether the sum `value` is correct.

    It has not wrapped if one more wrap would exceed the capacity of the jobs' nodes.
    """
    prefix = mapping.expression.rsplit("_", 2)[0]

    def find_related_value(name: str) -> int | None:
        return body.families.get(name, {}).get(key)

    if find_related_value(f"{prefix}_running") == 0 and find_related_value(f"{prefix}_suspended") == 0:
        return True
    # A running job has at least one CPU, so this is the defect that makes the cluster's CPU and memory sums always 0.
    if not find_related_value(f"{prefix}_cpus_alloc") and not find_related_value(f"{prefix}_memory_alloc"):
        return False
    if mapping.defect is Defect.JOB_CPU_WRAP:
        wrap, per_node, fallback = CPU_WRAP, "slurm_node_cpus", _MAX_NODE_CPUS
    else:
        wrap, per_node, fallback = MEMORY_WRAP, "slurm_node_memory_bytes", _MAX_NODE_MIB
    if evidence.has_wide_sums or value >= wrap:
        return True
    nodes = find_related_value(f"{prefix}_nodes_alloc")
    bounds = (
        nodes * evidence.node_maxima.get(per_node, fallback) if nodes else None,
        find_related_value("slurm_partition_cpus"),
        evidence.node_sums.get(per_node),
    )
    return any(bound is not None and value + wrap > bound for bound in bounds)
