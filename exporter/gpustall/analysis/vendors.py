"""Accelerator vendors: how their node daemons are named, and which tools inspect their devices."""

import functools
import re
from typing import NamedTuple

from gpustall.domain.resources import is_gpu

# Part of the AMD GPU Operator's namespace. Its pods are named after a DeviceConfig, and so can be named anything.
_AMD_NAMESPACE = "amd-gpu"
_GENERIC_WORDS = frozenset(
    {"device", "devices", "plugin", "driver", "daemonset", "k8s", "kube", "kubernetes", "com", "gpu", "shared"}
)


class Vendor(NamedTuple):
    name: str
    # Searched in the names of its resources, its DRA drivers and its daemon pods.
    pattern: str
    # The command that lists its devices, and the text by which the kernel log names its driver. Empty if unknown.
    list_command: str = ""
    kernel_module: str = ""


NVIDIA = Vendor("nvidia", r"nvidia|hami|vgpu", "nvidia-smi", "NVRM")
AMD = Vendor("amd", r"amd(?!64)", "amd-smi list", "amdgpu")
# The first match wins. HAMi's and Volcano's sharing plugins serve NVIDIA's GPUs unless they name another vendor.
_VENDORS = (
    AMD,
    Vendor("habana", r"habana|gaudi", "hl-smi", "habanalabs"),
    Vendor("intel", r"intel[.-]?[gn]pu|[gn]pu\.intel", "xpu-smi discovery", "i915|xe "),
    Vendor("neuron", r"neuron", "neuron-ls", "neuron"),
    Vendor("tpu", r"\btpus?\b"),
    Vendor("ascend", r"ascend|huawei", "npu-smi info", "ascend"),
    Vendor("cambricon", r"cambricon|\bmlu", "cnmon"),
    Vendor("hygon", r"hygon|\bdcu"),
    Vendor("enflame", r"enflame|\bgcu"),
    Vendor("kunlunxin", r"kunlun|\bxpu\b"),
    Vendor("qualcomm", r"qualcomm|qaic"),
    Vendor("spyre", r"spyre"),
    *(Vendor(name, name) for name in ("furiosa", "graphcore", "iluvatar", "metax", "mthreads", "tenstorrent")),
    Vendor("rebellions", r"rebellions|rbln"),
    NVIDIA,
)


@functools.lru_cache(maxsize=1024)
def _find_vendor(name: str) -> Vendor | None:
    return next((vendor for vendor in _VENDORS if re.search(vendor.pattern, name.lower())), None)


def get_resource_vendor(resource: str) -> Vendor:
    """Returns the vendor of the accelerator `resource`. An unlisted one is named after the resource's domain."""
    name = resource.partition("/")[0].rpartition(".")[0].rpartition(".")[2]
    return _find_vendor(resource) or (Vendor(name, re.escape(name)) if name else NVIDIA)


def find_daemon_vendor(namespace: str, name: str) -> Vendor | None:
    """Returns the listed vendor of the DaemonSet `name`, or None."""
    return _find_vendor(name) or (AMD if _AMD_NAMESPACE in namespace else None)


def list_resource_keys(resource: str) -> frozenset[str]:
    """Returns keys that intersect `list_daemon_keys` for the device plugin that offers the extended `resource`."""
    if is_gpu(resource):
        return frozenset([get_resource_vendor(resource).name])
    # These vendors also name network devices, which other plugins offer.
    return _split_words(resource) - {"nvidia", "intel", "amd"} if "/" in resource else frozenset()


def list_daemon_keys(namespace: str, name: str) -> frozenset[str]:
    """Returns the vendor of the DaemonSet `name`, or else the distinctive words of `name`, such as `sriov`."""
    vendor = find_daemon_vendor(namespace, name)
    return frozenset([vendor.name]) if vendor else _split_words(name)


def _split_words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z][a-z0-9]{2,}", name.lower())) - _GENERIC_WORDS
