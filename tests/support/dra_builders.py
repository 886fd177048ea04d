"""Builds the objects of Dynamic Resource Allocation, as NVIDIA's driver writes them."""

from tests.support.builders import make_metadata

DRIVER = "gpu.nvidia.com"


def make_device_class(name=DRIVER, type="gpu", **spec):
    expression = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{type}'"
    return {"metadata": make_metadata(name), "spec": {"selectors": [{"cel": {"expression": expression}}], **spec}}


def make_resource_slice(node, count, *, version="v1", generation=1, attributes=None, name=None, **fields):
    """Returns a slice of `count` devices on `node`. Each device has `attributes` and `fields`."""
    attributes = {key: {"string": value} for key, value in (attributes or {"type": "gpu"}).items()}
    details = {"attributes": attributes, **fields}
    devices = [{"name": f"gpu-{n}", **({"basic": details} if version == "v1beta1" else details)} for n in range(count)]
    spec = {"driver": DRIVER, "nodeName": node, "pool": {"name": node, "generation": generation}, "devices": devices}
    return {"metadata": make_metadata(name or f"{node}-{generation}"), "spec": spec}


def make_taint_rule(selector, key="example.com/maintenance", effect="NoSchedule"):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": effect}}
    return {"metadata": make_metadata("repair"), "spec": spec}


def make_resource_claim(name, count, *, version="v1", node=None, consumers=(), **fields):
    """Returns a claim for `count` devices. With `node`, it is allocated there and reserved for the pods `consumers`."""
    exact = {"deviceClassName": DRIVER, "count": count, **fields}
    request = {"name": "gpu", **(exact if version == "v1beta1" else {"exactly": exact})}
    claim = {"metadata": make_metadata(name, "ml"), "spec": {"devices": {"requests": [request]}}}
    if node:
        results = [{"driver": DRIVER, "pool": node, "device": f"gpu-{n}", **fields} for n in range(count)]
        reserved = [{"name": consumer} for consumer in consumers]
        claim["status"] = {"allocation": {"devices": {"results": results}}, "reservedFor": reserved}
    return claim
