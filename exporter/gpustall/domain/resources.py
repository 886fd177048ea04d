"""Resource names and quantities."""

import functools
import math
import re
from collections.abc import Mapping
from fractions import Fraction

WireQuantities = dict[str, str | int | float]
# Thousandths of the base unit, as the scheduler keeps CPU, so that sums are exact.
type Amounts = Mapping[str, int]

_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?")
_DECIMAL_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_SUFFIXES = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
# The usual suffixes, which need no fractions.
_INTEGER_SCALES = {None: 1000, "m": 1, "Ki": 1000 << 10, "Mi": 1000 << 20, "Gi": 1000 << 30}
_PARTITION = re.compile(r"/mig-|/[dtqc]px_nps")
# Accelerators whose lower-case resource names lack "gpu". They are counted as GPUs.
_OTHER_ACCELERATOR = re.compile(
    r"google\.com/tpu|cloud-tpus\.google\.com/|aws\.amazon\.com/neuron|habana\.ai/|npu\.intel\.com/"
    r"|huawei\.com/(?:ascend|npu)|cambricon\.com/v?mlu|hygon\.com/dcu|enflame\.com/v?gcu"
    r"|(?:baidu|kunlunxin)\.com/xpu|qualcomm\.com/qaic|ibm\.com/spyre_[pv]f$|graphcore\.ai/ipu"
    r"|(?:furiosa|rebellions)\.ai/|tenstorrent\.com/"
)
_STANDARD_SHORTAGES = {
    "cpu": "insufficient_cpu",
    "memory": "insufficient_memory",
    "ephemeral-storage": "insufficient_ephemeral_storage",
    "pods": "too_many_pods",
}


@functools.lru_cache(maxsize=16384)
def parse_quantity(text: str) -> int:
    """Returns the Kubernetes quantity `text` in thousandths, rounded up."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity")
    number, exponent, suffix = match.groups()
    if number.isdecimal() and exponent is None and suffix in _INTEGER_SCALES:
        return int(number) * _INTEGER_SCALES[suffix]
    if suffix in _BINARY_SUFFIXES:
        scale = Fraction(1024) ** (_BINARY_SUFFIXES.index(suffix) + 1)
    else:
        scale = Fraction(10) ** (_DECIMAL_POWERS[suffix] if suffix else int(exponent or 0))
    return math.ceil(Fraction(number) * scale * 1000)


def parse_amounts(quantities: WireQuantities) -> dict[str, int]:
    return {resource: parse_quantity(str(quantity)) for resource, quantity in quantities.items()}


def format_amount(resource: str, amount: int) -> str:
    """Returns `amount`, which is in thousandths, in a manifest's notation."""
    if amount % 1000:
        return f"{amount}m"
    units = amount // 1000
    # An extended resource has no declared unit, but an amount of 1Gi or more is a byte count.
    if units >= 1 << 30 or (
        units and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"))
    ):
        for power in range(len(_BINARY_SUFFIXES), 0, -1):
            if units % 1024**power == 0:
                return f"{units // 1024**power}{_BINARY_SUFFIXES[power - 1]}"
    return str(units)


@functools.lru_cache(maxsize=1024)
def is_gpu(resource: str) -> bool:
    """Returns whether `resource` is a GPU or another accelerator, a partition of one, or a share of one."""
    vendor, _, name = resource.lower().rpartition("/")
    if "gpu" in name or vendor.startswith("gpu.") or _OTHER_ACCELERATOR.match(resource.lower()):
        return True
    return name.startswith("mig-") if vendor == "nvidia.com" else vendor == "amd.com" and name[1:].startswith("px_nps")


def get_shortage_cause(resource: str) -> str:
    if resource in _STANDARD_SHORTAGES:
        return _STANDARD_SHORTAGES[resource]
    if resource.startswith("hugepages-"):
        return "insufficient_hugepages"
    # A missing partition is a matter of how GPUs are partitioned, not of how many there are.
    return (
        "insufficient_gpu" if is_gpu(resource) and not _PARTITION.search(resource) else "insufficient_extended_resource"
    )
