"""The GPU measurement in a `doctor --save` directory, so that the same diagnosis can be made without Prometheus."""

from collections.abc import Iterable

import msgspec

from gpustall.core.saved_json import decode_saved_json
from gpustall.domain.gpu_activity import GpuMeasurement

FILE_NAME = "gpu-activity.json"
FORMAT_VERSION = 1
_VERSION_KEY = "gpustall_gpu_activity"


class _SavedMeasurement(msgspec.Struct):
    gpustall_gpu_activity: int
    measurement: GpuMeasurement


def is_saved_measurement(head: bytes) -> bool:
    return head.lstrip().startswith(b"{") and f'"{_VERSION_KEY}"'.encode() in head[:100]


def encode_measurement(measurement: GpuMeasurement) -> bytes:
    return msgspec.json.encode(_SavedMeasurement(FORMAT_VERSION, measurement)) + b"\n"


def decode_measurement(chunks: Iterable[bytes]) -> GpuMeasurement:
    title = "the saved GPU metrics"
    return decode_saved_json(chunks, _SavedMeasurement, _VERSION_KEY, FORMAT_VERSION, title).measurement
