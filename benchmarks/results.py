"""The results that a scenario yields, and their formatting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """A measurement. `limit` bounds `value`, and `ratio_limit` bounds its ratio to `peer_value`. Both are optional."""

    description: str
    value: float
    unit: str
    limit: float | None = None
    peer: str = ""
    peer_value: float | None = None
    ratio_limit: float | None = None

    @property
    def ratio(self):
        return None if self.peer_value is None else self.value / self.peer_value

    @property
    def is_met(self):
        """Whether the target is met, or None if there is no target or no `peer_value` to compare with."""
        if self.limit is not None:
            return self.value <= self.limit
        return None if self.ratio is None or self.ratio_limit is None else self.ratio <= self.ratio_limit

    def __str__(self):
        parts = [f"{self.description}: {self._format_amount(self.value)}"]
        if self.peer:
            measured = (
                "not run" if self.ratio is None else f"{self._format_amount(self.peer_value)}, ratio {self.ratio:.3f}"
            )
            parts.append(f"{self.peer}: {measured}")
        if self.limit is not None:
            parts.append(f"target at most {self._format_amount(self.limit)}")
        elif self.ratio_limit is not None:
            parts.append(f"target ratio at most {self.ratio_limit:g}")
        status = {True: "met", False: "MISSED", None: "-"}[self.is_met]
        return f"{status:7}{'; '.join(parts)}"

    def _format_amount(self, value):
        digits = f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"
        return f"{digits} {self.unit}".rstrip()


def build_latency_result(phase, latency_probe):
    description = f"slowest /-/healthy, {phase} (at most {latency_probe.max_cpu_seconds * 1000:.0f} ms of CPU)"
    return Result(description, latency_probe.max_latency * 1000, "ms", limit=250)


def assert_count(description, actual, expected):
    """Raises AssertionError unless `actual` equals `expected`. A result is valid only if all the work was done."""
    if actual != expected:
        raise AssertionError(f"{description}: found {actual:,}, expected {expected:,}")
