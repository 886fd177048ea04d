"""Volcano's Jobs."""

from collections import Counter

import msgspec

from gpustall.analysis.pools import NodePool
from gpustall.domain.constraints import Toleration, WireAffinity, WireToleration, convert_node_terms, convert_toleration
from gpustall.domain.objects import Int64, Kind, Wire, WireObject, extract_record_fields, intern_mapping, intern_value
from gpustall.domain.resources import Amounts, is_gpu
from gpustall.domain.workload_wire import WirePodTemplate, WirePodTemplateSpec
from gpustall.domain.workloads import PodController, get_template_requests

_ACTIVE_PHASES = ("", "Pending", "Running", "Restarting")


class WireTaskPodSpec(WirePodTemplateSpec):
    node_selector: dict[str, str] = {}
    tolerations: list[WireToleration] | None = None
    affinity: WireAffinity | None = None


class WireTaskTemplate(WirePodTemplate):
    spec: WireTaskPodSpec | None = None


class WireTask(Wire):
    replicas: Int64 = 0
    template: WireTaskTemplate | None = None


class WireVolcanoJobSpec(Wire):
    queue: str = ""
    tasks: list[WireTask] = []


class WireJobState(Wire):
    phase: str = ""


class WireVolcanoJobStatus(Wire):
    state: WireJobState = msgspec.field(default_factory=WireJobState)
    pending: Int64 = 0
    running: Int64 = 0
    succeeded: Int64 = 0
    failed: Int64 = 0


class WireVolcanoJob(WireObject):
    spec: WireVolcanoJobSpec = msgspec.field(default_factory=WireVolcanoJobSpec)
    status: WireVolcanoJobStatus = msgspec.field(default_factory=WireVolcanoJobStatus)


class VolcanoJob(PodController, frozen=True):
    """Its tasks' pods differ, so `requests` is empty and `gpu_requests` has the totals."""

    volcano_queue: str = ""
    # Empty until Volcano's controller has processed it.
    phase: str = ""
    gpu_requests: Amounts = frozendict()
    # The pools of its tasks that request GPUs.
    gpu_pools: tuple[NodePool, ...] = ()


def _convert_gpu_pool(template: WireTaskTemplate | None) -> NodePool | None:
    gpu_resources = list(filter(is_gpu, get_template_requests(template)))
    if template is None or (spec := template.spec) is None or not gpu_resources:
        return None
    # The ExtendedResourceToleration admission plugin adds these to the pods, and not to the template.
    added_tolerations = (Toleration(resource, "Exists", "", "NoSchedule") for resource in gpu_resources)
    tolerations = (*map(convert_toleration, spec.tolerations or ()), *added_tolerations)
    return NodePool(tuple(sorted(spec.node_selector.items())), tolerations, convert_node_terms(spec.affinity))


def _convert_job(wire: WireVolcanoJob) -> VolcanoJob:
    tasks, status = wire.spec.tasks, wire.status
    gpu_requests: Counter[str] = Counter()
    for task in tasks:
        requests = get_template_requests(task.template)
        gpu_requests.update({name: amount * task.replicas for name, amount in requests.items() if is_gpu(name)})
    return VolcanoJob(
        **extract_record_fields(wire.metadata),
        desired_replicas=sum(task.replicas for task in tasks) if status.state.phase in _ACTIVE_PHASES else 0,
        current_replicas=status.pending + status.running + status.succeeded + status.failed,
        ready_replicas=status.running,
        volcano_queue=intern_value(wire.spec.queue or "default"),
        phase=intern_value(status.state.phase),
        gpu_requests=intern_mapping(gpu_requests),
        gpu_pools=intern_value(tuple(pool for task in tasks if (pool := _convert_gpu_pool(task.template)))),
    )


VOLCANO_JOBS = Kind(
    kind="Job",
    group="batch.volcano.sh",
    plural="jobs",
    wire_type=WireVolcanoJob,
    convert=_convert_job,
    versions=("v1alpha1",),
    is_custom=True,
)
