"""The fraction of a physical GPU that a partition is: an NVIDIA MIG slice, or an AMD compute partition."""

import functools
import re

MIG_SLICES = 7
MIG_PROFILE = re.compile(r"([1-7])g\.([1-9]\d{0,3})gb")
# A compute mode and a memory mode, as in amd.com/cpx_nps4 and amd.com/gpu-mi300x-cpx-nps4.
AMD_PARTITION_MODE = re.compile(r"\b([sdtqc]px)[_-]nps\d")

_AMD_PARTITION_COUNTS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
# CPX makes one partition of each compute die. These products have fewer than 8.
_AMD_DIE_COUNTS = {"mi300a": 6, "mi308": 4}


@functools.lru_cache(maxsize=1024)
def parse_mig_slice_count(name: str) -> int:
    """Returns the compute slices of the MIG profile in `name`, or 0 if it has none."""
    match = MIG_PROFILE.search(name)
    return int(match[1]) if match else 0


def count_amd_partitions(mode: str, product: str = "") -> int:
    """Returns the partitions per GPU for the partition mode in the text `mode`, or 0 if it has none."""
    if not (match := AMD_PARTITION_MODE.search(mode.lower())):
        return 0
    names = f"{mode} {product}".lower() if match[1] == "cpx" else ""
    return next((count for model, count in _AMD_DIE_COUNTS.items() if model in names), _AMD_PARTITION_COUNTS[match[1]])


@functools.lru_cache(maxsize=1024)
def parse_partition_share(name: str) -> float:
    """Returns the physical GPUs per device, as far as the resource or GRES type `name` shows, or else 1."""
    return parse_mig_slice_count(name) / MIG_SLICES or 1 / (count_amd_partitions(name) or 1)
