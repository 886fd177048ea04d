"""Slurm's metric names: slurmctld's own, gpustall's normalised ones, and those of the retired exporters."""

from gpustall.domain.slurm_names.legacy import LEGACY, SERVED_LEGACY, LegacyName, find_retired_name
from gpustall.domain.slurm_names.native import ENDPOINTS, NATIVE
from gpustall.domain.slurm_names.queries import LabelMatcher, build_normalised_query

__all__ = [
    "ENDPOINTS",
    "LEGACY",
    "NATIVE",
    "SERVED_LEGACY",
    "LabelMatcher",
    "LegacyName",
    "build_normalised_query",
    "find_retired_name",
    "is_slurm_series",
]


def is_slurm_series(name: str) -> bool:
    """Returns whether `name` is in the native, legacy or normalised set, or could be in a later Slurm release."""
    return name.startswith(("slurm_", "gpustall_slurm_"))
