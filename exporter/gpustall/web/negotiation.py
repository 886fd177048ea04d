"""Parses Accept and Accept-Encoding, including their q weights.

prometheus-client's `choose_encoder` ignores the weights, even `q=0`, and its `gzip_accepted` ignores `*`.
"""

import functools
from collections.abc import Iterator

from gpustall.core.exposition import ExpositionFormat


def _parse_weighted_values(header: str) -> Iterator[tuple[str, dict[str, str], float]]:
    for element in header.lower().split(","):
        name, *pairs = (part.strip() for part in element.split(";"))
        parameters = {key.strip(): value.strip(' "') for key, _, value in (pair.partition("=") for pair in pairs)}
        try:
            yield name, parameters, float(parameters.get("q", "1"))
        except ValueError:
            continue


@functools.lru_cache(maxsize=64)
def choose_format(accept: str) -> ExpositionFormat:
    """Returns the format with the highest weight in `accept`. The text format is always acceptable."""
    best, best_weight = ExpositionFormat.TEXT, 0.0
    for name, parameters, weight in _parse_weighted_values(accept):
        if weight <= best_weight:
            continue
        if name == "application/openmetrics-text" and parameters.get("version", "1.0.0") == "1.0.0":
            best, best_weight = ExpositionFormat.OPENMETRICS, weight
        elif name in ("text/plain", "text/*", "*/*"):
            best, best_weight = ExpositionFormat.TEXT, weight
    return best


@functools.lru_cache(maxsize=64)
def accepts_gzip(accept_encoding: str) -> bool:
    weights = {name: weight for name, _, weight in _parse_weighted_values(accept_encoding)}
    return weights.get("gzip", weights.get("*", 0.0)) > 0
