"""Writes families as exposition text, several times faster than prometheus-client can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpustall.core.exposition import Block, ExpositionFormat


@dataclass(frozen=True)
class Family:
    name: str
    help: str
    type: str
    # Complete lines, without timestamps.
    samples: bytes

    def format_header(self, format: ExpositionFormat) -> bytes:
        name, kind, help = self.name, self.type, self.help.replace("\\", r"\\")
        if format is ExpositionFormat.OPENMETRICS:
            help = help.replace('"', r"\"")
            if kind == "counter" and name.startswith("gpustall_"):
                name = name.removesuffix("_total")
            elif kind != "gauge":
                # As a counter, a later Slurm's x_total would be renamed x, and could clash with its gauge x.
                kind = "unknown"
        return f"# HELP {name} {help}\n# TYPE {name} {kind}\n".encode()


def format_samples(
    name: str, label: str, series: Mapping[str, float], leading_labels: str = "", trailing_labels: str = ""
) -> str:
    """Returns the exposition lines for `series`, whose keys are escaped values of `label`.

    `leading_labels` and `trailing_labels` are formatted label pairs that every sample has.
    """
    if not label:
        labels = ",".join(filter(None, (leading_labels, trailing_labels)))
        return "".join(
            [f"{name}{{{labels}}} {value}\n" if labels else f"{name} {value}\n" for value in series.values()]
        )
    start = f'{name}{{{leading_labels}{"," if leading_labels else ""}{label}="'
    end = f'"{"," if trailing_labels else ""}{trailing_labels}}} '
    # Most nodes have the same few values, so each is formatted once, and no Python runs for each series.
    between_keys = {value: f"{end}{value}\n{start}" for value in set(series.values())}
    parts = [start] * (2 * len(series) + 1)
    parts[1::2], parts[2::2] = series, map(between_keys.__getitem__, series.values())
    parts[-1] = parts[-1].removesuffix(start)
    return "".join(parts)


def build_block(families: Sequence[Family], timestamp: float | None = None) -> Block:
    def render(format: ExpositionFormat) -> bytes:
        parts = []
        for family in families:
            parts.append(family.format_header(format))
            parts.append(family.samples if timestamp is None else _add_timestamps(family.samples, timestamp, format))
        return b"".join(parts)

    return Block(render)


def _add_timestamps(samples: bytes, timestamp: float, format: ExpositionFormat) -> bytes:
    milliseconds = int(timestamp * 1000)
    timestamp_text = (
        b"%d" % milliseconds if format is ExpositionFormat.TEXT else b"%d.%03d" % divmod(milliseconds, 1000)
    )
    return samples.replace(b"\n", b" %s\n" % timestamp_text)
