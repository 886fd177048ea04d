"""A stub collector that yields the problems that a test sets, and builders for its objects."""

from gpustall.collectors.base import ProblemCollector
from gpustall.core.metrics import Metrics
from gpustall.core.sources import Source
from gpustall.domain.findings import Causes, Severity
from gpustall.domain.gpu_activity import GPU_ACTIVITY
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from tests.support.builders import GPU, make_node, make_pod, make_pod_status
from tests.support.harness import CollectorHarness

CAUSES = Causes("staged")
ROOT, EFFECT = (CAUSES.add(name, "A meaning.", "A remedy.") for name in ("root", "effect"))
METRICS = Metrics()
COUNT = METRICS.gauge("gpustall_staged_pods", "Staged pods.", additive=True)


def make_problem(cause=ROOT, **fields):
    return Problem(**{"cause": cause, "severity": Severity.WARNING, "summary": "It is staged."} | fields)


def create_harness(*problems, nodes=(), pods=(), links=(), collectors=(), **options):
    """Returns a harness whose `problems` list can be changed between diagnoses."""

    class StubCollector(ProblemCollector):
        name, summary, causes, metrics, kinds = "staged", "Staged.", CAUSES, METRICS, (PODS, NODES)

        def diagnose(self, report, now):
            yield from harness.problems if self.snapshot.objects(PODS) is not None else ()

    StubCollector.links = links
    harness = CollectorHarness(StubCollector, *collectors, objects={NODES: nodes, PODS: pods}, **options)
    harness.problems = list(problems)
    return harness


def add_gpu_metrics(harness):
    """Makes GPU metrics readable, and returns their source."""
    source = Source("gpu-metrics", harness.clock, 300)
    source.record_success()
    harness.snapshot.put(GPU_ACTIVITY, {}, source)
    return source


def get_gpu_states(harness):
    return {sample.labels["state"]: sample.value for sample in harness.scrape().list_series("gpustall_gpus")}


def get_nonzero_states(harness):
    return {state: gpus for state, gpus in get_gpu_states(harness).items() if gpus}


def make_gpu_node(name, gpus=8, *, healthy=None, **options):
    """`healthy` is the number of allocatable GPUs, by default all `gpus`."""
    return make_node(name, capacity={GPU: gpus}, allocatable={GPU: gpus if healthy is None else healthy}, **options)


def make_gpu_pod(name, gpus, node="", namespace="ml", phase="Running"):
    return make_pod(name, namespace, node=node, requests={GPU: gpus}, status=make_pod_status(phase))


def list_pod_records(harness, *names):
    return [record for record in harness.snapshot.get_store(PODS) if record.name in names]
