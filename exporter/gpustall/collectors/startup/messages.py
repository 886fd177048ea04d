"""Recognises the errors of the kubelet, the runtimes, CNI plugins and NVIDIA's container toolkit."""

import functools
import re
from collections.abc import Sequence

from gpustall.collectors.startup import causes
from gpustall.collectors.startup.errors import (
    DISK_FULL,
    Attribution,
    ErrorRule,
    StartupErrorInfo,
    compile_rule,
    match_rules,
)
from gpustall.collectors.startup.mount_messages import ATTACH_RULES, DRA_RULES, MOUNT_RULES, REFERENCE_RULES

_BAD_CONFIG = causes.CONTAINER_CONFIG_INVALID, Attribution.NEVER
_CONFIG_RULES = (
    *REFERENCE_RULES,
    DISK_FULL,
    compile_rule(
        r"runAsNonRoot|non-root policy", *_BAD_CONFIG, "runAsNonRoot forbids the user of container {container}", "user"
    ),
    compile_rule(
        r"failed to (?:prepare|create) subPath",
        causes.VOLUME_MOUNT_FAILED,
        Attribution.NEVER,
        "a subPath mount of container {container} cannot be prepared",
    ),
    compile_rule(
        r"failed to sync (?:secret|configmap) cache|services have not yet been read",
        causes.UNKNOWN,
        Attribution.IF_SHARED,
        "the kubelet cannot read what container {container} needs from the API server",
    ),
    compile_rule("", *_BAD_CONFIG, "the configuration of container {container} is invalid"),
)

_START_FAILED = causes.CONTAINER_START_FAILED
_NVIDIA_HOOK = r"nvidia-container-(?:cli|runtime|toolkit)|nvidia-(?:cdi-hook|ctk)|NVIDIA Container Runtime|libnvidia-ml"
_GPU_RULES = (
    compile_rule(
        r"unresolvable CDI devices? ?([\w./=-]*)",
        causes.GPU_CDI_UNRESOLVABLE,
        Attribution.USUALLY,
        "the node has no CDI specification for device {name}",
    ),
    compile_rule(
        r'failed to stat CDI host device \\?"([^"\\\s]+)',
        causes.GPU_RUNTIME_FAILED,
        Attribution.USUALLY,
        "the node's CDI specification names {name}, which does not exist",
        "cdi",
    ),
    compile_rule(
        r"unsatisfied condition: ((?:cuda|driver)[<>=]+[\d.]*\d)|unsatisfied condition: cuda|please update your driver",
        causes.GPU_DRIVER_TOO_OLD,
        Attribution.IF_RUNS_ELSEWHERE,
        "the node's NVIDIA driver is too old for the image's requirement {name}",
    ),
    compile_rule(
        r"driver/library version mismatch|LIB_RM_VERSION_MISMATCH",
        causes.GPU_RUNTIME_FAILED,
        Attribution.ALWAYS,
        "the NVIDIA kernel module and driver libraries have different versions",
        "mismatch",
    ),
    compile_rule(
        r"driver[ _]not[ _]loaded",
        causes.GPU_RUNTIME_FAILED,
        Attribution.ALWAYS,
        "the NVIDIA driver is not loaded",
        "driver",
    ),
    compile_rule(
        r"unknown device id: ((?:GPU|MIG)-[\w/-]+)|device error: ((?:GPU|MIG)-[\w/-]+): unknown device"
        r"|device handle (?:from|by) UUID[^:]{0,60}: (?:ERROR_)?Not.Found"
        r"|(/dev/(?:dri/card|dri/renderD|neuron|accel/accel|accel|davinci|vfio/)\d+)\W.{0,40}no such file",
        causes.STALE_DEVICE_ALLOCATION,
        Attribution.USUALLY,
        "the node no longer has the device {name} that the pod was allocated",
    ),
    compile_rule(
        r"nvml error|(?:initiali[sz]e|init|load) NVML|driver (?:rpc )?error|load library failed|GPU is lost"
        r"|nvidia-container-cli[\w.]*: (?:initialization|detection) error",
        causes.GPU_RUNTIME_FAILED,
        Attribution.ALWAYS,
        "the NVIDIA container runtime cannot use the node's driver",
        "driver",
    ),
    # The image contains driver files, or requires a capability that no GPU on the node has.
    compile_rule(
        r"nvidia-container-cli[\w.]*: (?:mount error.{0,400}file exists|requirement error"
        r"|device error: (?!GPU-|MIG-)\S+ unknown device)",
        causes.GPU_RUNTIME_FAILED,
        Attribution.IF_RUNS_ELSEWHERE,
        "the NVIDIA container runtime rejects the image or environment of container {container}",
        "image",
    ),
)
# The memory limit is below what runc or crun needs for itself, or below the minimum of CRI-O or Docker.
_INIT_OOM = compile_rule(
    r"init was OOM-killed|possibly OOM-killed|memory limit (?:could be |\d+ )?too low"
    r"|unable to set memory limit to|minimum memory limit",
    causes.OUT_OF_MEMORY,
    Attribution.NEVER,
    "the memory limit is too low for container {container} to start",
)
_BAD_COMMAND = _START_FAILED, Attribution.NEVER, "the command of container {container} cannot be executed", "command"
_HOOK_FAILS = causes.GPU_RUNTIME_FAILED, Attribution.USUALLY
_START_RULES = (
    _INIT_OOM,
    *_GPU_RULES,
    DISK_FULL,
    compile_rule(
        r'exec: \\*"[^"]*": (?!exec format)|executable file .{0,200}not found in|no command specified', *_BAD_COMMAND
    ),
    compile_rule(r"ldcache error", *_HOOK_FAILS, "the NVIDIA container runtime cannot run ldconfig", "ldconfig"),
    compile_rule(
        r"nvidia-container-cli.{0,200}(?:failed to add device rules|cgroup subsystem devices not found)",
        *_HOOK_FAILS,
        "the NVIDIA container runtime cannot add the GPUs to the container's cgroup",
        "cgroup",
    ),
    # This is crun's wording, which leaves out the hook's own output.
    compile_rule(
        r"error executing hook `(\S{0,200}nvidia[\w./-]*)`",
        *_HOOK_FAILS,
        "the OCI runtime fails to run the hook {name}",
        "oci_hook",
    ),
    compile_rule(
        r"(habana-container-\w+|ascend-docker-\w+|amd-container-runtime)",
        *_HOOK_FAILS,
        "{name} fails to set up the devices",
        "toolkit",
    ),
    compile_rule(
        rf"{_NVIDIA_HOOK}|CDI device injection failed|failed to inject (?:CDI )?devices"
        r"|(?:mounting|stat|mount|open) .{0,60}(?:/dev/nvidia|libcuda|libnv|_nvidia\.so|nvidia-persistenced)",
        causes.GPU_RUNTIME_FAILED,
        Attribution.USUALLY,
        "the NVIDIA container runtime fails to set up the GPUs",
        "toolkit",
    ),
    compile_rule(
        r"(/dev/kfd).{0,40}no such file",
        causes.GPU_RUNTIME_FAILED,
        Attribution.USUALLY,
        "the node has no {name}, which the amdgpu driver provides",
        "amd",
    ),
    compile_rule(
        r"(?:content digest|parent snapshot) \S+:? (?:not found|does not exist)",
        _START_FAILED,
        Attribution.USUALLY,
        "the node's copy of the image of container {container} is incomplete",
        "image_store",
    ),
    compile_rule(
        r"name is reserved|is reserved for",
        _START_FAILED,
        Attribution.USUALLY,
        "the container runtime has not finished an earlier attempt to create container {container}",
        "runtime",
    ),
    compile_rule(
        r"exec format error",
        causes.IMAGE_WRONG_PLATFORM,
        Attribution.NEVER,
        "container {container} is built for another CPU architecture",
    ),
    compile_rule(
        r"Post-?Start ?Hook",
        _START_FAILED,
        Attribution.NEVER,
        "the postStart hook of container {container} fails",
        "hook",
    ),
    compile_rule(
        r"unable to find (?:user|group)|no users found|chdir to cwd|error mounting|not a directory"
        r"|read-only file system",
        _START_FAILED,
        Attribution.NEVER,
        "the runtime cannot set up the user, directory or mounts of container {container}",
        "spec",
    ),
    compile_rule(
        r"deadline exceeded|too many open files|resource temporarily unavailable"
        r"|cannot allocate memory|input/output error|cgroup",
        _START_FAILED,
        Attribution.IF_STARTS_ELSEWHERE,
        "the container runtime times out or lacks resources when it starts container {container}",
        "runtime",
    ),
    compile_rule("", _START_FAILED, Attribution.IF_STARTS_ELSEWHERE, "the runtime cannot start container {container}"),
)

_NETWORK = causes.POD_NETWORK_FAILED
_NETWORK_PATTERN = r"(?:set ?up|create pod) network|network for (?:pod|sandbox)|\bCNI\b|plugin type=|NetworkPlugin"
_SANDBOX_RULES = (
    compile_rule(_INIT_OOM.pattern.pattern, *_INIT_OOM.error[:2], "the pod's memory limit is too low for its sandbox"),
    compile_rule(
        r'runtimeclass(?:es)?(?:\.node\.k8s\.io)? "([^"\s]+)" not found',
        causes.RUNTIME_HANDLER_MISSING,
        Attribution.NEVER,
        "RuntimeClass {name} does not exist",
        "class",
    ),
    compile_rule(
        r'no runtime for \\?"([^"\\\s]*)\\?" is configured|failed to find runtime handler (\S+)'
        r'|RuntimeHandler \\?"([^"\\\s]+)\\?" not supported',
        causes.RUNTIME_HANDLER_MISSING,
        Attribution.USUALLY,
        "the node's container runtime has no handler {name}",
    ),
    compile_rule(
        r"network is not ready|NetworkPluginNotReady|cni plugin not initialized|no CNI configuration file",
        _NETWORK,
        Attribution.ALWAYS,
        "the node's CNI plugin is not initialised",
        "agent",
    ),
    compile_rule(
        r"network-?attachment-?definition.{0,300}not found|cannot find a network-attachment-definition",
        _NETWORK,
        Attribution.NEVER,
        "a NetworkAttachmentDefinition that the pod names does not exist",
        "attachment",
    ),
    compile_rule(
        r"failed to assign an IP",
        _NETWORK,
        Attribution.USUALLY,
        "the CNI plugin has no free IP address",
        "vpc_addresses",
    ),
    compile_rule(
        r"no IP addresses available|no (?:more )?(?:IPs|IP addresses|free \w+) available"
        r"|no available (?:IP|address)|range is full",
        _NETWORK,
        Attribution.USUALLY,
        "the CNI plugin has no free IP address",
        "addresses",
    ),
    compile_rule(
        r"could not allocate IP in range",
        _NETWORK,
        Attribution.NEVER,
        "the IP range of the pod's network is exhausted",
        "range",
    ),
    compile_rule(
        r"failed to find plugin|subnet\.env|/var/lib/calico/nodename|unable to connect to Cilium|cilium\.sock"
        r"|127\.0\.0\.1:50051|multus\.sock|already has an IP address different",
        _NETWORK,
        Attribution.USUALLY,
        "the node's CNI plugin is not installed or not working",
        "agent",
    ),
    compile_rule(
        r"VF pci addr is required|deviceID is required",
        _NETWORK,
        Attribution.NEVER,
        "the pod joins an SR-IOV network and was allocated no virtual function",
        "vf_request",
    ),
    compile_rule(
        r"sriov.cni|type=\W{0,3}(?:ib-)?sriov|to network \W{0,3}[\w-]{0,60}sriov"
        r"|(?-i:\bVFs?\b)|virtual function|pci address \S+ is already allocated",
        _NETWORK,
        Attribution.ALWAYS,
        "the node's SR-IOV network device cannot be set up",
        "sriov",
    ),
    compile_rule(
        _NETWORK_PATTERN, _NETWORK, Attribution.IF_RUNS_ELSEWHERE, "the CNI plugin cannot set up the pod's network"
    ),
    DISK_FULL,
    compile_rule(
        r"sandbox image|pause image|/pause[:@]",
        causes.SANDBOX_FAILED,
        Attribution.ALWAYS,
        "the node cannot pull its sandbox (pause) image",
        "pause",
    ),
    *_GPU_RULES,
    compile_rule(
        _NVIDIA_HOOK, causes.GPU_RUNTIME_FAILED, Attribution.USUALLY, "the NVIDIA container runtime fails", "toolkit"
    ),
    compile_rule(
        r"deadline ?exceeded|name is reserved|is reserved for",
        causes.SANDBOX_FAILED,
        Attribution.USUALLY,
        "the container runtime times out creating the pod's sandbox",
        "timeout",
    ),
    compile_rule(
        "",
        causes.SANDBOX_FAILED,
        Attribution.IF_RUNS_ELSEWHERE,
        "the container runtime cannot create the pod's sandbox",
    ),
)

_RULES_BY_REASON = {
    "FailedCreatePodSandBox": _SANDBOX_RULES,
    "FailedCreatePodContainer": _SANDBOX_RULES,
    "NetworkNotReady": _SANDBOX_RULES,
    "FailedAttachVolume": ATTACH_RULES,
    "FailedMount": MOUNT_RULES,
    "FailedMapVolume": MOUNT_RULES,
    "FailedPrepareDynamicResources": DRA_RULES,
}
SETUP_EVENTS = frozenset(_RULES_BY_REASON)

_VOLUME = re.compile(r'volume "([^"\s]+)"|unmounted volumes=\[([^\]]+)\]')
# CRI-O and Multus put the pod's name and namespace into their errors.
_POD_NAME = re.compile(r'\bk8s_\S+|(?<=adding pod )\S+|(?<=for pod )\\?"[^"\s]*"|(?<=sandbox name )\S+')


def _classify_message(rules: Sequence[ErrorRule], text: str, name: str = "") -> StartupErrorInfo:
    """Returns the error of the first rule that matches `text`. The last of `rules` must match any text."""
    return match_rules(rules, " ".join(text.split()), name) or rules[-1].error


@functools.lru_cache(maxsize=2048)
def classify_config_error(message: str) -> StartupErrorInfo:
    return _classify_message(_CONFIG_RULES, message)


@functools.lru_cache(maxsize=2048)
def classify_start_error(message: str) -> StartupErrorInfo:
    return _classify_message(_START_RULES, message)


@functools.lru_cache(maxsize=2048)
def classify_setup_error(reason: str, message: str) -> StartupErrorInfo:
    """Classifies an Event's `message`. `reason` must be in SETUP_EVENTS."""
    volume = _VOLUME.search(message)
    text = _POD_NAME.sub("_", _VOLUME.sub("volume", message))
    return _classify_message(_RULES_BY_REASON[reason], text, (volume[1] or volume[2]) if volume else "")
