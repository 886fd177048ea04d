"""The series that do not depend on a problem being reported."""

from collections.abc import Iterable

from gpustall.analysis.gpus import has_nvidia_dra_label, is_gpu_device
from gpustall.collectors.admission import metrics
from gpustall.collectors.admission.state import NodeRejections
from gpustall.core.metrics import Sample, Samples
from gpustall.domain.nodes import Node


def build_rejection_series(rejections: NodeRejections) -> Samples:
    samples, key_labels = Samples(), rejections.key._asdict()
    samples.set(metrics.LAST_REJECTION, rejections.activity.last_time, **key_labels)
    samples.set(metrics.FIRST_REJECTION, rejections.activity.run_start, **key_labels)
    samples.set(metrics.RECENT_REJECTIONS, rejections.activity.recent_count, **key_labels)
    samples.set(metrics.STATE, 1, **key_labels, resource=rejections.summary.resource, state=rejections.state.value)
    for rejection_labels, count in rejections.summary.counts.items():
        labels = {
            **key_labels,
            **rejection_labels.workload.labels,
            "namespace": rejection_labels.namespace,
            "reason": rejection_labels.reason,
        }
        samples.add(metrics.REJECTED_PODS, count, **labels)
    return samples


def build_node_series(node: Node, has_rejections: bool) -> tuple[Sample, ...]:
    """Returns the series of `node` that the rejection alerts and the NVML alerts join with."""
    resources = [name for name in node.capacity.keys() | node.allocatable.keys() if is_gpu_device(name)]
    # A resource stays listed at 0 after its plugin is removed, or after MIG replaces it with another resource.
    nonzero_resources = [name for name in resources if node.capacity.get(name) or node.allocatable.get(name)]
    samples = [metrics.DRA_DRIVER_INFO.sample(node=node.name)] if has_nvidia_dra_label(node) else []
    if not (resources or samples or has_rejections):
        return ()
    for resource in sorted(nonzero_resources or resources):
        allocatable = node.allocatable.get(resource, 0)
        capacity = node.capacity.get(resource, allocatable)
        samples.append(metrics.ALLOCATABLE_GPUS.sample(allocatable / 1000, node=node.name, resource=resource))
        samples.append(metrics.CAPACITY_GPUS.sample(capacity / 1000, node=node.name, resource=resource))
    if node.ready and node.ready_changed_at is not None:
        samples.append(metrics.READY_SINCE.sample(node.ready_changed_at, node=node.name))
    if node.is_cordoned:
        samples.append(metrics.CORDONED.sample(node=node.name))
    return tuple(samples)


def merge_samples(parts: Iterable[Iterable[Sample]]) -> Samples:
    merged = Samples()
    for part in parts:
        merged.add_all(part)
    return merged
