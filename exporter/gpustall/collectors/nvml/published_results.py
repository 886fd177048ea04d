"""The probes' results as Prometheus has them: their query, and their form in a `doctor --save` directory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from gpustall.collectors.nvml import causes, metrics
from gpustall.collectors.nvml.classification import ProbeFailure
from gpustall.collectors.nvml.faults import GpuFault, get_status_rank, sort_gpu_faults

# A server with a longer lookback than Prometheus's default would otherwise return the result of a probe that is gone.
MAX_SAMPLE_AGE_SECONDS = 300
FILE_NAME = "nvml-results.json"
MARKER = b'"gpustall_nvml_results"'
FORMAT_VERSION = 1

_METRIC_NAMES = (metrics.INIT_SUCCESS.name, metrics.PROBLEM.name, metrics.DEVICE_ERROR.name)
# A healthy node has one series. Only `gpustall node` exports these metrics, so no exporter reads its own output.
QUERY = (
    f"group by (__name__, node, cause, status, gpu, uuid, pci_bus_id) ("
    f'{{__name__=~"{"|".join(_METRIC_NAMES)}", node!=""}} and on (job, instance, node) '
    f"(time() - timestamp({metrics.INIT_SUCCESS.name}) < {MAX_SAMPLE_AGE_SECONDS}))"
)
_CAUSES_BY_NAME = {cause.name: cause for cause in causes.CAUSES}

type SeriesLabels = dict[str, str]
# By node. A healthy node has no failures, and a node without a current result has no entry.
type FailuresByNode = Mapping[str, Sequence[ProbeFailure]]


class SavedResults(msgspec.Struct):
    gpustall_nvml_results: int
    series: list[SeriesLabels]


def parse_series(series: Iterable[SeriesLabels]) -> FailuresByNode:
    """Returns the failures that the result of QUERY describes."""
    series_by_node: defaultdict[str, list[SeriesLabels]] = defaultdict(list)
    for labels in series:
        series_by_node[labels.get("node", "")].append(labels)
    series_by_node.pop("", None)
    return {node: _build_failures(node_series) for node, node_series in series_by_node.items()}


def _build_failures(series: Sequence[SeriesLabels]) -> tuple[ProbeFailure, ...]:
    statuses_by_gpu: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    statuses_by_cause: dict[str, str] = {}
    for labels in sorted(series, key=lambda labels: (get_status_rank(labels.get("status", "")), *labels.items())):
        if labels.get("__name__") == metrics.DEVICE_ERROR.name:
            identity = labels.get("gpu", ""), labels.get("uuid", ""), labels.get("pci_bus_id", "")
            statuses_by_gpu[identity].append(labels.get("status", ""))
        elif labels.get("__name__") == metrics.PROBLEM.name:
            statuses_by_cause.setdefault(labels.get("cause", ""), labels.get("status", ""))
    gpus = sort_gpu_faults(GpuFault(*identity, tuple(statuses)) for identity, statuses in statuses_by_gpu.items())
    failures = []
    for name, status in statuses_by_cause.items():
        # A probe of another release can have another cause for a status, or one that this release lacks.
        cause = _CAUSES_BY_NAME.get(name, causes.UNKNOWN)
        cause_gpus = tuple(gpu for gpu in gpus if gpu.fault_type.cause is cause or gpu.statuses[0] == status)
        failures.append(ProbeFailure(cause, status, cause_gpus))
    return tuple(failures)


def encode_series(series: list[SeriesLabels]) -> bytes:
    return msgspec.json.encode(SavedResults(FORMAT_VERSION, series)) + b"\n"


def decode_series(body: bytes) -> list[SeriesLabels]:
    """Raises ValueError if `body` is not what `encode_series` returns."""
    saved = msgspec.json.decode(body, type=SavedResults)
    if (version := saved.gpustall_nvml_results) != FORMAT_VERSION:
        raise ValueError(f"the file has format {version}, and this gpustall reads format {FORMAT_VERSION}")
    if unexpected_names := {labels.get("__name__", "") for labels in saved.series}.difference(_METRIC_NAMES):
        raise ValueError(f"__name__ is {min(unexpected_names)!r}, which is not a metric of the probe's result")
    return saved.series
