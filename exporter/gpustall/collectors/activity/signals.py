"""The metrics of dcgm-exporter and of AMD's device-metrics-exporter, by what they measure."""

from typing import NamedTuple

_MIB = 2**20
# A MIG instance's utilisation is absent or always 0, and AMD reports a partitioned GPU's activity on one partition.
_NOT_MIG = 'GPU_I_ID=""'
_NOT_PARTITIONED = 'gpu_compute_partition_type=~"(?i)|none|spx"'


class SourceMetric(NamedTuple):
    # A metric name, or a regular expression for names that one exporter never has together.
    name: str
    # Its value for one unit of the signal: a ratio of 1, a byte or a watt.
    unit: float = 1
    matcher: str = ""
    node_labels: tuple[str, ...] = ("Hostname", "hostname")


def _declare_amd_metric(name: str, unit: float = 1) -> SourceMetric:
    """AMD's GPU Operator adds the prefix `amd_`."""
    return SourceMetric(f"(amd_)?{name}", unit, _NOT_PARTITIONED, ("hostname",))


type Signal = tuple[SourceMetric, ...]

# Each has the name up to dcgm-exporter 4.8, and then the name from 4.9.
UTILISATION: Signal = (
    SourceMetric("DCGM_FI_DEV_GPU_UTIL", 100, _NOT_MIG),
    SourceMetric("DCGM_FI_DEV_GPU_UTIL_RATIO", 1, _NOT_MIG),
    _declare_amd_metric("gpu_gfx_activity", 100),
)
MEMORY_UTILISATION: Signal = (
    SourceMetric("DCGM_FI_DEV_MEM_COPY_UTIL", 100, _NOT_MIG),
    SourceMetric("DCGM_FI_DEV_MEMORY_UTIL_RATIO", 1, _NOT_MIG),
    _declare_amd_metric("gpu_umc_activity", 100),
)
MEMORY_USED: Signal = (
    SourceMetric("DCGM_FI_DEV_FB_USED", 1 / _MIB),
    SourceMetric("DCGM_FI_DEV_FB_USED_BYTES"),
    _declare_amd_metric("gpu_used_vram", 1 / _MIB),
)
# A MIG instance's power is that of the whole GPU.
POWER: Signal = (
    SourceMetric("DCGM_FI_DEV_POWER_USAGE", 1, _NOT_MIG),
    SourceMetric("DCGM_FI_DEV_BOARD_POWER_WATTS", 1, _NOT_MIG),
    _declare_amd_metric("gpu_power_usage"),
)
GRAPHICS: Signal = (SourceMetric("DCGM_FI_PROF_GR_ENGINE_ACTIVE"), SourceMetric("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO"))
TENSOR: Signal = (SourceMetric("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"), SourceMetric("DCGM_FI_PROF_TENSOR_UTIL_RATIO"))
DRAM: Signal = (SourceMetric("DCGM_FI_PROF_DRAM_ACTIVE"), SourceMetric("DCGM_FI_PROF_DRAM_UTIL_RATIO"))
# These are off by default.
FLOATING_POINT: Signal = (
    SourceMetric("DCGM_FI_PROF_PIPE_FP32_ACTIVE"),
    SourceMetric("DCGM_FI_PROF_FP32_UTIL_RATIO"),
    SourceMetric("DCGM_FI_PROF_PIPE_FP64_ACTIVE"),
    SourceMetric("DCGM_FI_PROF_FP64_UTIL_RATIO"),
)
# The video engines do not count towards UTILISATION or GRAPHICS.
VIDEO: Signal = (SourceMetric("DCGM_FI_DEV_ENC_UTIL", 100), SourceMetric("DCGM_FI_DEV_DEC_UTIL", 100))
XID: Signal = (SourceMetric("DCGM_FI_DEV_XID_ERRORS"), SourceMetric("DCGM_FI_DEV_XID_ERROR"))
COMPUTE: Signal = (*UTILISATION, *GRAPHICS)

# The thresholds are ratios. The figures beside them are from an H200.
# Idle reads 0.0063%. Ten calls a second of 20 microseconds each add 0.02%. The lowest nonzero UTILISATION is 1%.
MAX_STOPPED_COMPUTE = 0.00015
# Idle reads exactly 0, and dcgm-exporter rounds to six decimals.
MAX_STOPPED_TENSOR = 0.000001
# Idle reads 0.0005%, and a checkpoint at least 0.0047%.
MAX_STOPPED_DRAM = 0.00002
# A hang reads 100%.
MIN_SPINNING_COMPUTE = 0.95
# A hang reads 0.0005% and 0%, and communication-bound training at least 1.4% and 0.65%.
MAX_SPINNING_DRAM = 0.0005
MAX_SPINNING_TENSOR = 0.0001
# A wait for a peer does no arithmetic.
MAX_SPINNING_FLOATING_POINT = 0.02
# A hang draws under 155 W. A GPU that draws more than this computes, even if it stays within its caches.
MAX_SPINNING_WATTS = 350
# That is half of an H200's rated power. These limits are a similar share for models that are rated far lower.
MAX_SPINNING_WATTS_BY_MODEL = frozendict(
    {"T4|L4|A2|P4": 45, "A10|A30|A16": 90, "A10G|P100|V100S?|A100|A800|A40|L40S?|L20|RTX": 150}
)
# With no earlier work, nothing but its power distinguishes a hang from a long kernel.
MAX_UNPROVEN_SPINNING_WATTS = 175
# A driver can reserve over 600 MiB with no process.
MIN_RESIDENT_BYTES = 1024 * _MIB
