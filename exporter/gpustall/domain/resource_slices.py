"""ResourceSlices, in which a DRA driver publishes a node's devices."""

import re
from collections import Counter
from collections.abc import Iterable

import msgspec

from gpustall.domain.gpu_partitions import MIG_SLICES, count_amd_partitions, parse_mig_slice_count
from gpustall.domain.nodes import Taint, WireTaint
from gpustall.domain.objects import FrozenStruct, Kind, Record, Wire, WireObject, extract_record_fields, intern_value
from gpustall.domain.resources import parse_quantity

DRA_GROUP = "resource.k8s.io"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")

# NVIDIA's driver names a MIG device after its GPU, as in gpu-0-mig-1g10gb-19-0.
_MIG_NAME = re.compile(r"(gpu-\d+)-mig-")
# These attributes differ on every device, so they are dropped in order that equal nodes share one list of devices.
_IDENTIFIER = re.compile(r"(?i)uuid|serial|guid|clique|\bmac")

# The names of a counter set and of one of its counters.
type CounterKey = tuple[str, str]
type Counters = tuple[tuple[CounterKey, int], ...]


class WireAttribute(Wire):
    string: str | None = None
    integer: int | None = msgspec.field(name="int", default=None)
    boolean: bool | None = msgspec.field(name="bool", default=None)


class WireQuantity(Wire):
    value: str | int | float = 0


class WireCounterUse(Wire):
    counter_set: str = ""
    counters: dict[str, WireQuantity] | None = None


class WireCounterSet(Wire):
    name: str = ""
    counters: dict[str, WireQuantity] | None = None


class WireDeviceDetails(Wire):
    attributes: dict[str, WireAttribute] | None = None
    capacity: dict[str, WireQuantity] | None = None
    node_name: str | None = None
    allow_multiple_allocations: bool | None = None
    consumes_counters: list[WireCounterUse] | None = None
    taints: list[WireTaint] | None = None

    def __post_init__(self) -> None:
        if self.attributes:
            self.attributes = {key: value for key, value in self.attributes.items() if not _IDENTIFIER.search(key)}


class WireDevice(WireDeviceDetails):
    name: str = ""
    # Where v1beta1 has the details.
    basic: WireDeviceDetails | None = None


class WirePool(Wire):
    name: str = ""
    generation: int = 0


class WireSliceSpec(Wire):
    driver: str = ""
    node_name: str = ""
    pool: WirePool = msgspec.field(default_factory=WirePool)
    devices: list[WireDevice] | None = None
    shared_counters: list[WireCounterSet] | None = None


class WireResourceSlice(WireObject):
    spec: WireSliceSpec = msgspec.field(default_factory=WireSliceSpec)


class DeviceProperties(FrozenStruct, frozen=True):
    """What a CEL selector can read, as (name, value) pairs. Capacities are in thousandths."""

    driver: str
    attributes: tuple[tuple[str, str | int], ...]
    capacity: tuple[tuple[str, int], ...]


class Device(FrozenStruct, frozen=True):
    name: str
    # The attribute by which NVIDIA's classes tell whole GPUs from MIG devices.
    type: str
    # The physical GPUs that it represents.
    gpus: float
    # Several claims can hold it at once.
    is_shareable: bool
    # Identifies the physical GPU, if other devices can be parts or alternative uses of the same one. Otherwise empty.
    parent: str
    # Set where the slice leaves the choice of node to each device.
    node: str
    properties: DeviceProperties
    # What it takes from the counters that it shares with the other partitions of a physical device.
    counters: Counters
    # Only those that prevent allocation.
    taints: tuple[Taint, ...] = ()


class ResourceSlice(Record, frozen=True):
    driver: str
    node: str
    pool: str = ""
    generation: int = 0
    devices: tuple[Device, ...] = ()
    # The totals of the counters that it defines for its pool.
    counters: Counters = ()
    # When the first of its devices' taints was added.
    tainted_at: float | None = None


def is_gpu_driver(driver: str) -> bool:
    """Returns True for a driver such as gpu.nvidia.com, and False for one such as compute-domain.nvidia.com."""
    return "gpu" in driver or driver.partition(".")[0] in ("tpu", "gaudi", "neuron", "npu", "ascend")


def convert_blocking_taints(taints: Iterable[WireTaint]) -> tuple[Taint, ...]:
    """Returns those of `taints` that prevent allocation. The API defines an unknown effect to mean None."""
    return tuple(
        Taint(taint.key, taint.value, taint.effect) for taint in taints if taint.effect in ("NoSchedule", "NoExecute")
    )


def _convert_quantities(quantities: dict[str, WireQuantity] | None) -> tuple[tuple[str, int], ...]:
    return tuple((name, parse_quantity(str(quantity.value))) for name, quantity in (quantities or {}).items())


def _convert_counters(counter_set: str, counters: dict[str, WireQuantity] | None) -> Counters:
    return tuple(((counter_set, name), amount) for name, amount in _convert_quantities(counters))


def _convert_properties(driver: str, details: WireDeviceDetails) -> DeviceProperties:
    attributes = tuple(
        (name, value)
        for name, attribute in (details.attributes or {}).items()
        for value in (attribute.string, attribute.integer, attribute.boolean)
        if value is not None
    )
    return intern_value(DeviceProperties(driver, attributes, _convert_quantities(details.capacity)))


def _convert_device(driver: str, wire: WireDevice) -> Device:
    details = wire.basic or wire
    attributes = details.attributes or {}
    type, profile, amd_profile, product = (
        attributes.get(name, WireAttribute()).string or ""
        for name in ("type", "profile", "partitionProfile", "productName")
    )
    if type == "mig":
        gpus = (parse_mig_slice_count(profile) or 1) / MIG_SLICES
    else:
        gpus = is_gpu_driver(driver) / (count_amd_partitions(amd_profile, product) or 1)
    if details.consumes_counters:
        parent = details.consumes_counters[0].counter_set
    else:
        parent = match[1] if (match := _MIG_NAME.match(wire.name)) else ""
    counters = tuple(
        counter
        for use in details.consumes_counters or ()
        # A saved file may have only the name of the set. The device's share of the GPU then stands for its counters.
        for counter in _convert_counters(use.counter_set, use.counters) or [((use.counter_set, ""), int(gpus * 1000))]
    )
    return Device(
        name=wire.name,
        type=type,
        gpus=gpus,
        is_shareable=bool(details.allow_multiple_allocations),
        parent=parent,
        node=details.node_name or "",
        properties=_convert_properties(driver, details),
        counters=intern_value(counters),
        taints=convert_blocking_taints(details.taints or ()),
    )


def _convert_devices(spec: WireSliceSpec) -> tuple[Device, ...]:
    """Returns the devices of `spec`. The fixed MIG devices of one GPU are scaled so that they add up to 1."""
    devices = [_convert_device(spec.driver, device) for device in spec.devices or ()]
    totals: Counter[str] = Counter()
    for device in devices:
        if device.parent and not device.counters:
            totals.update({device.parent: device.gpus})
    return tuple(
        msgspec.structs.replace(device, gpus=device.gpus / total) if (total := totals.get(device.parent)) else device
        for device in devices
    )


def _convert_slice(wire: WireResourceSlice) -> ResourceSlice:
    spec = wire.spec
    taints = (taint for device in spec.devices or () for taint in (device.basic or device).taints or ())
    taint_times = [taint.time_added for taint in taints if taint.time_added and convert_blocking_taints([taint])]
    return ResourceSlice(
        **extract_record_fields(wire.metadata),
        driver=intern_value(spec.driver),
        node=spec.node_name,
        pool=spec.pool.name,
        generation=spec.pool.generation,
        devices=intern_value(_convert_devices(spec)),
        tainted_at=min(taint_times).timestamp() if taint_times else None,
        counters=intern_value(
            tuple(
                counter
                for item in spec.shared_counters or ()
                for counter in _convert_counters(item.name, item.counters)
            )
        ),
    )


def get_gpu_slice_node(resource_slice: ResourceSlice) -> str | None:
    """Returns the node of a GPU driver's slice, and None for other slices. For `Store.grouped`."""
    return resource_slice.node if is_gpu_driver(resource_slice.driver) else None


RESOURCE_SLICES = Kind(
    kind="ResourceSlice",
    group=DRA_GROUP,
    plural="resourceslices",
    wire_type=WireResourceSlice,
    convert=_convert_slice,
    versions=DRA_VERSIONS,
    is_namespaced=False,
    is_optional=True,
)
