"""A GPU exporter on loopback that serves the recorded traces in real time."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.builders import GPU, make_owner_reference, make_pod, make_pod_status
from tests.support.gpu_traces import Exporter

_EXPORTER = Exporter("dcgm-4.9")


class _TraceHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        second = int(time.time())
        lines = [
            f"{name}{{{','.join(f'{label}="{text}"' for label, text in labels.items())}}} {values[second % 28]}\n"
            for labels, trace in list(self.server.gpus.values())
            for name, values in _EXPORTER.convert_trace(trace).items()
        ]
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(lines).encode())

    def log_message(self, *_):
        """Keeps requests out of the tests' output."""


class GpuExporter(ThreadingHTTPServer):
    """It serves inside a `with` block."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _TraceHandler)
        self.gpus = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def set_trace(self, node, index, pod, trace, **labels):
        self.gpus[node, index] = _EXPORTER.build_labels(node, index, pod) | labels, trace

    def set_rank_traces(self, pods, traces):
        """Gives each of `pods` the GPU with its index, which replays the trace with that index."""
        for index, (pod, trace) in enumerate(zip(pods, traces, strict=True)):
            self.set_trace(pod["spec"]["nodeName"], index, pod, trace)

    def make_scrape_job(self):
        """The target has its own `pod`, so the workload is in `exported_pod`."""
        target = {"targets": [f"127.0.0.1:{self.server_port}"], "labels": {"pod": "gpu-agent", "namespace": "ops"}}
        return {"job_name": "dcgm", "static_configs": [target]}


def create_running_pod(cluster, name, namespace, node, **fields):
    pod = make_pod(name, namespace, node=node, limits={GPU: 1}, **fields)
    cluster.create(
        pod | {"status": make_pod_status("Running", {"type": "Ready", "status": "True"}, started=time.time())}
    )
    return pod


def create_ranks(cluster, namespace, nodes):
    """Creates and returns a running pod of the Indexed Job `train` on each of `nodes`."""
    return [
        create_running_pod(
            cluster,
            f"train-{index}",
            namespace,
            node,
            owner=make_owner_reference("batch/v1", "Job", "train"),
            labels={"batch.kubernetes.io/job-completion-index": str(index), "batch.kubernetes.io/job-name": "train"},
            subdomain="train",
        )
        for index, node in enumerate(nodes)
    ]
