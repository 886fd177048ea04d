"""Runs the queries of one round at one evaluation time, and decodes their results."""

import math
from typing import NamedTuple

from gpustall.collectors.activity.queries import ReadingKey, parse_labels
from gpustall.core.prometheus import PrometheusClient
from gpustall.domain.gpu_activity import XidEvent

# DCGM's markers for a blank value start at this one, for a double.
_MIN_BLANK_VALUE = 140737488355328


class QueryRunner(NamedTuple):
    client: PrometheusClient
    time: float

    async def read_values(self, expression: str) -> dict[ReadingKey, float]:
        samples = await self.client.query(expression, at=self.time)
        return {
            parse_labels(labels): value
            for labels, value in samples
            if math.isfinite(value) and value < _MIN_BLANK_VALUE
        }

    async def read_xid_events(self, expression: str) -> list[XidEvent]:
        return [
            XidEvent(*parse_labels(labels), int(code), time)
            for labels, time in await self.client.query(expression, at=self.time)
            if (code := labels.get("xid", "")).isdecimal() and len(code) < 5 and math.isfinite(time)
        ]
