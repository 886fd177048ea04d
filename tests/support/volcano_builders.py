"""Builds Volcano's objects and log lines, and feeds them to the collector."""

import json
from datetime import UTC, datetime

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.collectors.volcano.logs.sources import LOGS
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from gpustall.logs.streams import Lines, StreamProgress
from tests.support.builders import (
    GPU,
    make_metadata,
    make_node,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_unschedulable_status,
)
from tests.support.harness import CollectorHarness
from tests.support.recordings import get_recording_path, list_recordings, read_recording

OLD_TIMESTAMP = "2026-01-05T11:00:00Z"


def read_volcano_recording(name):
    return read_recording(get_recording_path(f"volcano/recordings/{name}"))


def list_scenarios(file="scheduler.log"):
    return [path.parent.name for path in list_recordings(f"volcano/recordings/*/{file}")]


def load_saved_logs(*logs, **options):
    """Returns a single-run harness that has loaded `logs`. Each is bytes or a list of chunks."""
    harness = CollectorHarness(VolcanoCollector, is_continuous=False, **{"now": "2026-12-25T10:00:00Z", **options})
    for log in logs:
        harness.collectors[0].slot_reader.load([log] if isinstance(log, bytes) else log)
    return harness


def put_recorded(harness, scenario, nodes_from="v1.15-mixed-v3"):
    harness.put(POD_GROUPS, *json.loads(read_volcano_recording(f"{scenario}/podgroups.json"))["items"])
    harness.put(PODS, *json.loads(read_volcano_recording(f"{scenario}/pods.json"))["items"])
    if nodes_from:
        harness.put(NODES, *json.loads(read_volcano_recording(f"{nodes_from}/nodes.json"))["items"])
        harness.put(QUEUES, *json.loads(read_volcano_recording(f"{nodes_from}/queues.json"))["items"])


def get_problem_counts(harness):
    series = harness.scrape().list_series("gpustall_volcano_problem")
    return {(sample.labels["queue"], sample.labels["cause"]): sample.value for sample in series}


class FakeLogReader:
    """Replaces a component's log reader, so that the test controls which lines arrive and when."""

    def __init__(self, harness, component="scheduler"):
        self.harness = harness
        self.lag = 0.0
        self.sink = getattr(harness.snapshot.get_latest(LOGS), component)
        self.sink.reader = self
        self.sink.source.record_success()
        self._last_line_at = {"a": harness.clock.get_monotonic_time()}
        harness.diagnose()

    def get_progress(self):
        now = self.harness.clock.get_monotonic_time() - self.lag
        return [
            StreamProgress(stream, self.lag, max(0, now - last_line_time))
            for stream, last_line_time in self._last_line_at.items()
        ]

    def write(self, data, stream="a"):
        self._last_line_at[stream] = self.harness.clock.get_monotonic_time()
        self.sink.on_lines(Lines(stream, data))

    def write_messages(self, *messages, stream="a", file="session.go", severity="I"):
        timestamp = datetime.fromtimestamp(self.harness.clock.get_wall_time(), UTC)
        header = f"{severity}{timestamp:%m%d %H:%M:%S.%f}       1 {file}:100] "
        self.write("".join(f"{header}{message}\n" for message in messages).encode(), stream)

    def write_cycle(self, *messages, stream="a"):
        self.write_messages("Open Session 1 with <1> Job and <1> Queues", *messages, "Close Session 1", stream=stream)

    @property
    def state(self):
        states = self.harness.scrape().get_label_values("gpustall_volcano_scheduler_state", "state")
        return states.pop() if states else None


def format_attempt(group, *messages, queue="default"):
    return (f'"Try to allocate resource" queue="{queue}" job="ml/{group}" taskNum=2', *messages)


def make_pod_group(
    name="train", *, minimum=2, phase="Inqueue", queue="default", resources=None, created=OLD_TIMESTAMP, **status
):
    return {
        "metadata": make_metadata(name, "ml", uid=name, created=created, owner=_make_job_reference(name)),
        "spec": {"minMember": minimum, "queue": queue, "minResources": resources or {}},
        "status": {"phase": phase, **status},
    }


def make_member(name, group="train", *, node="", gpus=8, message=None, selector=None, created=OLD_TIMESTAMP, **status):
    """Returns a pod of the PodGroup `group`. `message` is the reason why it is unschedulable."""
    defaults = make_unschedulable_status(message) if message else make_pod_status("Running" if node else "Pending")
    return make_pod(
        name,
        "ml",
        uid=name,
        created=created,
        annotations={"scheduling.k8s.io/group-name": group},
        owner=_make_job_reference(group),
        schedulerName="volcano",
        node=node,
        nodeSelector=selector,
        requests={GPU: gpus},
        status=defaults | status,
    )


def make_gpu_node(name, gpus=8):
    return make_node(name, capacity={"cpu": 32, "memory": "256Gi", "pods": 110, GPU: gpus})


def make_queue(name="default", *, state="Open", capability=None, allocated=None, parent="root"):
    return {
        "metadata": {"name": name},
        "spec": {"capability": capability or {}, "parent": parent},
        "status": {"state": state, "allocated": allocated or {}},
    }


def _make_job_reference(name):
    return make_owner_reference("batch.volcano.sh/v1alpha1", "Job", name, uid=name)


def create_volcano_harness(*groups, pods=(), queues=None, collector=VolcanoCollector, **options):
    """Returns a harness with the PodGroups `groups`, and nodes `a` and `b` with 8 GPUs each."""
    objects = {
        NODES: [make_gpu_node("a"), make_gpu_node("b")],
        QUEUES: queues or [make_queue()],
        POD_GROUPS: groups,
        PODS: pods,
    }
    return CollectorHarness(collector, objects=objects, **options)
