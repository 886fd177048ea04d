"""Separates new uncorrectable ECC errors from the old ones that a healthy GPU can have."""

import copy

from gpustall.collectors.nvml.result import Probe, ProbeResult


class EccTrackingProbe:
    """Counts the errors above each GPU's lowest count so far. They remain until a GPU reset clears the counter."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._lowest_counts: dict[str, int] = {}

    async def __call__(self) -> ProbeResult:
        result = await self._probe()
        readings = dict(result.readings)
        for index, gpu in result.readings.items():
            if (count := gpu.uncorrectable_error_count) is not None and gpu.uuid:
                lowest_count = self._lowest_counts[gpu.uuid] = min(count, self._lowest_counts.get(gpu.uuid, count))
                readings[index] = gpu._replace(new_uncorrectable_error_count=count - lowest_count)
        return copy.replace(result, readings=readings)
