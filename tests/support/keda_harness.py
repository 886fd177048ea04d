"""Object builders, and a harness that runs the real readers against a simulated API server and Prometheus."""

import asyncio
import contextlib

from aiohttp import web

from gpustall.collectors.keda.collector import KedaCollector
from gpustall.collectors.keda.scalers import SCALED_JOBS, SCALED_OBJECTS
from gpustall.collectors.keda.settings import KedaSettings
from gpustall.core.sources import Source
from gpustall.core.supervisor import run_readers
from gpustall.demo.cluster_state import Resource
from gpustall.demo.loopback import serve_on_loopback
from gpustall.domain.demand import PARTITION_DEMAND, PartitionDemand
from gpustall.domain.hpas import HPAS
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import AnonymousCredentials
from tests.support.faulty_api import FaultyApi
from tests.support.harness import CollectorHarness

OLD_TIMESTAMP = "2026-01-01T00:00:00Z"
IN_CLUSTER = "http://prometheus.monitoring.svc:9090"
NODESET_VERSION = "slinky.slurm.net/v1beta1"
PENDING = 'slurm_partition_jobs_pending{partition="train"}'
RETIRED = 'slurm_partition_jobs_pending_total{partition="train"}'
INVALID_TARGET = "ScaledObject doesn't have correct scaleTargetRef specification"
STALE = f"{INVALID_TARGET}: the server could not find the requested resource (get nodesets.meta.k8s.io amber)"


def make_condition(type, status, reason="", message=""):
    return {"type": type, "status": status, "reason": reason, "message": message}


READY = make_condition("Ready", "True", "ScaledObjectReady")
ACTIVE = make_condition("Active", "True", "ScalerActive")
TRIGGER_ERROR = make_condition("Ready", "False", "TriggerError")


def make_failed_check(message):
    return make_condition("Ready", "False", "ScaledObjectCheckFailed", message)


def make_trigger(query=PENDING, **metadata):
    defaults = {"serverAddress": IN_CLUSTER, "query": query, "threshold": "1", "ignoreNullValues": "false"}
    return {"type": "prometheus", "metadata": {k: v for k, v in (defaults | metadata).items() if v is not None}}


def make_scaled_object(*conditions, name="amber", namespace="slurm", metadata=None, status=None, **spec):
    target = {"apiVersion": NODESET_VERSION, "kind": "NodeSet", "name": name}
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"namespace": namespace, "name": name, "creationTimestamp": OLD_TIMESTAMP, **(metadata or {})},
        "spec": {"scaleTargetRef": target, "maxReplicaCount": 3, "triggers": [make_trigger()], **spec},
        "status": {"conditions": list(conditions), "hpaName": f"keda-hpa-{name}", **(status or {})},
    }


def make_vector(*values):
    series = [{"metric": {"job": f"copy-{index}"}, "value": [1, str(value)]} for index, value in enumerate(values)]
    return 200, {"status": "success", "data": {"resultType": "vector", "result": series}}


PARSE_ERROR = 400, {"status": "error", "errorType": "bad_data", "error": "1:33: parse error: unclosed left parenthesis"}


def get_causes(harness):
    return harness.scrape().get_label_values("gpustall_keda_problem", "cause")


def get_skipped_checks(harness):
    return harness.scrape().get_label_values("gpustall_keda_unchecked", "check")


def get_finding(harness, cause):
    (match,) = [finding for finding in harness.get_findings() if finding["cause"] == cause]
    return match


def set_demand(harness, **partitions):
    """Sets each partition's demand from (unheld pending jobs, nodes of the largest job, node count)."""
    source = Source("slurm", harness.clock, 0)
    source.record_success()
    demand = {name: PartitionDemand(jobs, 0, largest, nodes) for name, (jobs, largest, nodes) in partitions.items()}
    harness.snapshot.put(PARTITION_DEMAND, demand, source)


def create_file_harness(*scalers, **options):
    """Returns a single-run harness that has `scalers` and no probe results."""
    harness = CollectorHarness(KedaCollector, is_continuous=False, **options)
    for kind in (SCALED_OBJECTS, SCALED_JOBS):
        harness.put(kind, *(scaler for scaler in scalers if scaler["kind"] == kind.kind))
    return harness


class FakePrometheus:
    def __init__(self):
        self.requests = []
        # By query: a status and a JSON body, or a function that makes the response.
        self.responses = {}
        self.default = make_vector(7)

    def create_application(self):
        async def handle_query(request):
            self.requests.append(request)
            response = self.responses.get(request.query.get("query"), self.default)
            return response() if callable(response) else web.json_response(response[1], status=response[0])

        app = web.Application()
        app.router.add_get("/{path:.*}", handle_query)
        return app


class KedaHarness(CollectorHarness):
    def __init__(self, api, prometheus, kube, settings, **options):
        super().__init__(KedaCollector, settings=[settings], **options)
        self.api, self.prometheus = api, prometheus
        self.readers = self.collectors[0].slot_reader.create_readers(kube)
        for kind in (SCALED_OBJECTS, SCALED_JOBS, HPAS):
            self.put(kind)

    def put_target(self, name="amber", replicas=1, created=OLD_TIMESTAMP):
        metadata = {"namespace": "slurm", "name": name, "creationTimestamp": created}
        return self.api.state.put({"kind": "NodeSet", "metadata": metadata, "spec": {"replicas": replicas}})

    async def poll_causes(self, after=0):
        """Advances the clock by `after` seconds, sends the requests that are due, and returns the causes."""
        self.clock.advance(after)
        await asyncio.gather(*(reader.read_once() for reader in self.readers))
        return get_causes(self)

    def run_readers(self):
        return run_readers(self.readers)

    def get_source(self, name):
        return next(source for source in self.diagnose().sources if source.source == name)


@contextlib.asynccontextmanager
async def start_harness(*, with_prometheus=True, is_continuous=True, now="2026-01-05T12:00:00Z", **settings):
    prometheus = FakePrometheus()
    async with (
        FaultyApi().serve() as api,
        serve_on_loopback(prometheus.create_application()) as url,
        KubeClient(AnonymousCredentials(api.url)) as kube,
    ):
        api.state.install(Resource(NODESET_VERSION, "NodeSet", "nodesets", scalable=True))
        prometheus_settings = {"prometheus_url": url, "prometheus_addresses": (IN_CLUSTER,)} if with_prometheus else {}
        keda_settings = KedaSettings(**{"rate": 100_000, **prometheus_settings, **settings})
        yield KedaHarness(api, prometheus, kube, keda_settings, is_continuous=is_continuous, now=now)
