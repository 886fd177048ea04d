"""The evaluation of DRA device selectors. `A` stands for the driver's attributes, and `C` for its capacity."""

import re

import pytest

from gpustall.domain.device_selectors import evaluate_selectors
from gpustall.domain.resource_slices import DeviceProperties
from gpustall.domain.resources import parse_quantity

DEVICE = DeviceProperties(
    "gpu.nvidia.com",
    (("productName", "NVIDIA H100"), ("index", 3), ("mig", False), ("resource.kubernetes.io/pcieRoot", "pci0")),
    (("memory", parse_quantity("80Gi")),),
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("A.productName == 'H100'", False),
        ('A["productName"] != "H100"', True),
        ("A.productName in ['A100', 'NVIDIA H100']", True),
        ("A.productName.startsWith('H100')", False),
        ("A.productName.lowerAscii().matches('^.*h100.*$')", True),
        ("A.productName.matches('^H100')", False),
        ("A.productName.matches('H100$')", True),
        ("A.index >= 4", False),
        ("A.mig", False),
        ("A.mig == false", True),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci1'", False),
        ("device.driver == 'gpu.amd.com'", False),
        ("C.memory.compareTo(quantity('80Gi')) >= 0", True),
        ("C.memory.isGreaterThan(quantity('80Gi'))", False),
        ("A.index == 3 || A.index == 1 && A.mig", True),
        ("(A.index == 3 || A.index == 1) && (A.mig)", False),
        ("A.productName == 'x || y'", False),
        ("A.missing == 'x' && A.index == 1", False),
        # Whatever is not supported must neither select nor exclude the device.
        ("A.missing == 'x' || A.index == 1", None),
        ("device.attributes['other.com'].productName == 'H100'", None),
        ("A.index == '3'", None),
        ("A.index == 1 + 2", None),
        ("!(A.index == 1 && A.mig)", None),
        ("A.mig && A.mig ? false : true", None),
        ("A.productName.matches('(a+)+$')", None),
        ("(" * 500 + "A.mig" + ")" * 500, None),
    ],
)
def test_a_selector_is_evaluated_or_left_undecided(expression, expected):
    expression = re.sub(r"\bA(?=[.[])", "device.attributes['gpu.nvidia.com']", expression)
    expression = expression.replace("C.", "device.capacity['gpu.nvidia.com'].")
    assert evaluate_selectors([expression], DEVICE) is expected
