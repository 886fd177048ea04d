"""Synthetic clusters. Every object and event is generated from its number, so none has to be stored."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.inputs import failed_jobs, objects
from benchmarks.inputs.pods import SELECTOR_LABELS, Workload, generate_controller, generate_pod

REPLICAS = 20


@dataclass(frozen=True)
class Listing:
    count: int
    generate_item: Callable[[int], bytes]

    def __iter__(self):
        return map(self.generate_item, range(self.count))


def _format_watch_event(type, item):
    return b'{"type":"%b","object":%b}\n' % (type, item)


def _make_deployment_workload(index):
    return Workload("deployment", index)


def _concatenate_listings(first, second):
    return Listing(
        first.count + second.count,
        lambda n: first.generate_item(n) if n < first.count else second.generate_item(n - first.count),
    )


def _generate_controllers(kind, get_workload, count, replicas):
    return Listing(count, lambda index: generate_controller(kind, get_workload(index), replicas))


class BusyCluster:
    """Deployments of 20. Of 100 pods, 2 are rejected, 3 wait for a GPU, and 10 have a deletion cost.

    A tenth of the pods have started within the hour, and so still have an Event.
    """

    # The kinds that change along with the pods.
    changing_plurals = ()

    def __init__(self, pods, nodes):
        self.pods, self.nodes = pods, nodes
        self.rejected, self.waiting = pods * 2 // 100, pods * 3 // 100
        self.first_pod = 0

    def build_listings(self):
        """Returns the `Listing` of each resource, by its plural name in the API path."""
        gpus = max(1, (self.pods - self.rejected - self.waiting) // max(1, self.nodes))
        return {
            "pods": Listing(self.pods, lambda index: self.generate_pod(self.first_pod + index)),
            "nodes": Listing(self.nodes, functools.partial(objects.generate_node, gpus=gpus)),
            "deployments": _generate_controllers(
                "Deployment", _make_deployment_workload, self.pods // REPLICAS, REPLICAS
            ),
            "replicasets": _generate_controllers(
                "ReplicaSet", _make_deployment_workload, self.pods // REPLICAS, REPLICAS
            ),
            "events": Listing(self.pods // 10, lambda index: self._generate_pulled_event(index * 10 + 9)),
            "queues": Listing(objects.QUEUE_COUNT, objects.generate_queue),
        }

    def _generate_pulled_event(self, number, **options):
        return objects.generate_pod_event(
            number, _make_deployment_workload(number // REPLICAS), "Pulled", node=number % self.nodes, **options
        )

    def generate_pod(self, number):
        workload, cost = _make_deployment_workload(number // REPLICAS), number % 7 if number % 10 == 9 else None
        if number % 100 < 2:
            return generate_pod(number, workload, "rejected", node=number // 100 % 5)
        if number % 100 < 5:
            return generate_pod(number, workload, "waiting", nodes=self.nodes)
        return generate_pod(number, workload, "running", node=(number - number // 100 * 5) % self.nodes, cost=cost)

    def replace_a_tenth(self):
        self.first_pod += self.pods // 10

    def generate_watch_events(self, plural, step):
        """Returns the watch events of `plural` for `step`. Steps count from 1; the resource version is `step` + 1."""
        return b""


class StormCluster(BusyCluster):
    """The worst case: 12,000 rejected pods, each of its own Job, and 5,000 that wait, half of them in gangs of 5.

    Another 5,000, in Deployments of 5, cannot pull their image.
    Each step is one pod event. Pods of new workloads are created, are bound, run or are rejected, and are deleted.
    Two steps in five also have an Event: one repeats a pull error, and one is about a new pod.
    """

    changing_plurals = ("events",)

    GANG_SIZE = 5
    BROKEN_NODES = 200
    _STATES = ("new", "bound", "running", "running")
    # The number of steps between two consecutive events of one short-lived pod.
    _IN_FLIGHT = 250
    _REJECT_EVERY = 5

    def __init__(self, pods, nodes):
        super().__init__(pods, nodes)
        self.rejected, self.waiting = pods * 8 // 100, pods // 30
        self.unpullable = pods // 30
        self.gangs = self.waiting // 2 // self.GANG_SIZE

    def build_listings(self):
        def generate_group(index):
            return objects.generate_pod_group(Workload("gang", index), self.GANG_SIZE, "Inqueue")

        listings, unpullable_workload_count = super().build_listings(), self.unpullable // self.GANG_SIZE
        extra_listings = {
            "deployments": _generate_controllers(
                "Deployment", self._make_unpullable_workload, unpullable_workload_count, self.GANG_SIZE
            ),
            "replicasets": _generate_controllers(
                "ReplicaSet", self._make_unpullable_workload, unpullable_workload_count, self.GANG_SIZE
            ),
            "events": Listing(2 * self.unpullable, self._generate_pull_error),
        }
        return listings | {
            **{plural: _concatenate_listings(listings[plural], listing) for plural, listing in extra_listings.items()},
            "jobs": _generate_controllers("Job", functools.partial(Workload, "job"), self.rejected, 1),
            "podgroups": Listing(self.gangs, generate_group),
        }

    def _make_unpullable_workload(self, index):
        return _make_deployment_workload(self.pods + index)

    def _generate_pull_error(self, index, **options):
        round_index, offset = divmod(index, self.unpullable)
        number, workload = (
            self.rejected + self.waiting + offset,
            self._make_unpullable_workload(offset // self.GANG_SIZE),
        )
        reason = ("BackOff", "Failed")[round_index % 2]
        return objects.generate_pod_event(number, workload, reason, node=number % self.nodes, **options)

    def _generate_kubelet_event(self, step):
        index, offset = divmod(step, 5)
        options = {"timestamp": time.time(), "version": step + 1}
        if offset == 0:
            return _format_watch_event(
                b"MODIFIED", self._generate_pull_error(index, count=2 + index // self.unpullable, **options)
            )
        return (
            _format_watch_event(b"ADDED", self._generate_pulled_event(self.pods + index, **options))
            if offset == 2
            else b""
        )

    def generate_pod(self, number):
        if number < self.rejected:
            return generate_pod(number, Workload("job", number), "rejected", node=number % self.BROKEN_NODES)
        offset = number - self.rejected
        if offset < self.gangs * self.GANG_SIZE:
            return generate_pod(number, Workload("gang", offset // self.GANG_SIZE), "waiting", nodes=self.nodes)
        if offset < self.waiting:
            return generate_pod(
                number, _make_deployment_workload(offset // self.GANG_SIZE), "waiting", nodes=self.nodes
            )
        if (offset := offset - self.waiting) < self.unpullable:
            return generate_pod(
                number, self._make_unpullable_workload(offset // self.GANG_SIZE), "unpullable", node=number % self.nodes
            )
        cost = number % 7 if number % 10 == 9 else None
        return generate_pod(
            number, _make_deployment_workload(number // REPLICAS), "running", node=number % self.nodes, cost=cost
        )

    def generate_watch_events(self, plural, step):
        if plural == "events":
            return self._generate_kubelet_event(step)
        if plural != "pods":
            return b""
        stage, serial = self._split_step(step)
        number = self.pods + serial
        is_rejected = serial % self._REJECT_EVERY == 0
        item = generate_pod(
            number,
            Workload("job", number) if is_rejected else _make_deployment_workload(number // REPLICAS),
            "rejected" if is_rejected and stage >= 2 else self._STATES[stage],
            node=serial // self._REJECT_EVERY % self.BROKEN_NODES if is_rejected else serial % self.nodes,
            cost=None if is_rejected else serial % 7,
            timestamp=time.time(),
            version=step + 1,
        )
        return _format_watch_event((b"ADDED", b"MODIFIED", b"MODIFIED", b"DELETED")[stage], item)

    def count_rejections(self, steps):
        events = map(self._split_step, range(1, steps + 1))
        return sum(stage == 2 and serial % self._REJECT_EVERY == 0 for stage, serial in events)

    def _split_step(self, step):
        batch, offset = divmod(step - 1, self._IN_FLIGHT)
        return batch % 4, batch // 4 * self._IN_FLIGHT + offset


class ChurnCluster(BusyCluster):
    """Starts with only nodes. Each step adds a pod of a new workload, and deletes the one from `pods` steps ago."""

    changing_plurals = ("podgroups",)
    _POD_VARIANTS = (("job", "rejected"), ("deployment", "running"), ("job", "waiting"), ("gang", "waiting"))

    def build_listings(self):
        return {
            plural: listing for plural, listing in super().build_listings().items() if plural in ("nodes", "queues")
        }

    def generate_watch_events(self, plural, step):
        changes = [(b"ADDED", step), (b"DELETED", step - self.pods)]
        items = [(type, self._generate_object(plural, number, step + 1)) for type, number in changes if number > 0]
        return b"".join(_format_watch_event(type, item) for type, item in items if item)

    def count_rejections(self, steps):
        return steps // len(self._POD_VARIANTS)

    def _generate_object(self, plural, number, version):
        type, state = self._POD_VARIANTS[number % len(self._POD_VARIANTS)]
        if plural == "podgroups" and type == "gang":
            return objects.generate_pod_group(Workload(type, number), 1, "Inqueue", version)
        if plural != "pods":
            return None
        node_options = {"node": number // len(self._POD_VARIANTS) % self.nodes, "nodes": self.nodes}
        cost = number % 7 if state == "running" else None
        return generate_pod(
            number, Workload(type, number), state, **node_options, cost=cost, version=version, brief=True
        )


class HealthyCluster(BusyCluster):
    """Nothing waits. Every Deployment has deletion costs and a KEDA scaler, and every node a Slurm worker."""

    def build_listings(self):
        def generate_pod_or_worker(index):
            return self.generate_pod(index) if index < self.pods else objects.generate_slurm_worker(index - self.pods)

        return super().build_listings() | {
            "pods": Listing(self.pods + self.nodes, generate_pod_or_worker),
            "nodesets": Listing(1, lambda _: objects.generate_nodeset(self.nodes)),
            "scaledobjects": Listing(
                self.pods // REPLICAS, lambda index: objects.generate_scaled_object(_make_deployment_workload(index))
            ),
        }

    def generate_pod(self, number):
        workload = _make_deployment_workload(number // REPLICAS)
        return generate_pod(number, workload, "running", node=number % self.nodes, cost=number % 7, brief=True)


class SweepCluster(BusyCluster):
    """Every pod runs, and is the only one of its Job, with its own labels and requests."""

    def __init__(self, pods, nodes):
        super().__init__(pods, nodes)
        self.rejected = self.waiting = 0

    def build_listings(self):
        def generate_pulled_event(index):
            return objects.generate_pod_event(
                index * 10, Workload("sweep", index * 10), "Pulled", node=index * 10 % self.nodes
            )

        return {
            "pods": Listing(self.pods, self.generate_pod),
            "nodes": Listing(self.nodes, functools.partial(objects.generate_node, gpus=8)),
            "jobs": _generate_controllers("Job", functools.partial(Workload, "sweep"), self.pods, 1),
            "events": Listing(self.pods // 10, generate_pulled_event),
        }

    def generate_pod(self, number):
        return generate_pod(number, Workload("sweep", number), "running", node=number % self.nodes, brief=True)


class GpuJobCluster(BusyCluster):
    """Every pod runs on one GPU, and is the only one of its Job."""

    def build_listings(self):
        return {
            "pods": Listing(self.pods, self.generate_pod),
            "nodes": Listing(self.nodes, functools.partial(objects.generate_node, gpus=8)),
            "jobs": _generate_controllers("Job", functools.partial(Workload, "job"), self.pods, 1),
        }

    def generate_pod(self, number):
        return generate_pod(number, Workload("job", number), "running", node=number % self.nodes, brief=True)


class NodeSelectorCluster(BusyCluster):
    """Every node is full, and `pods` distinct Jobs wait for a label that no node has. Each step labels a node."""

    changing_plurals = ("nodes",)

    def __init__(self, pods, nodes):
        super().__init__(pods, nodes)
        self.rejected, self.waiting = 0, pods

    def build_listings(self):
        return {
            "pods": Listing(self.pods + self.nodes, self.generate_pod),
            "nodes": Listing(self.nodes, functools.partial(objects.generate_node, gpus=1)),
            "jobs": _generate_controllers("Job", functools.partial(Workload, "picky"), self.pods, 1),
        }

    def generate_pod(self, number):
        if number < self.pods:
            return generate_pod(number, Workload("picky", number), "waiting", nodes=self.nodes)
        return generate_pod(number, _make_deployment_workload(number // REPLICAS), "running", node=number - self.pods)

    def generate_watch_events(self, plural, step):
        return (
            _format_watch_event(b"MODIFIED", objects.generate_node(step - 1, 1, SELECTOR_LABELS, step + 1))
            if plural == "nodes"
            else b""
        )


class FailedJobCluster(BusyCluster):
    """One failed Job, `llm`, whose pods have logs and no termination messages."""

    def build_listings(self):
        return {
            "pods": Listing(self.pods, self.generate_pod),
            "nodes": Listing(self.nodes, functools.partial(objects.generate_node, gpus=8)),
            "jobs": Listing(1, lambda _: failed_jobs.generate_job("llm", self.pods)),
        }

    def generate_pod(self, number):
        return failed_jobs.generate_failed_pod("llm", number, number % self.nodes)

    def generate_log(self, number):
        return failed_jobs.generate_rank_log(number, 200_000)


class AdversarialJobCluster(FailedJobCluster):
    """The pods' logs and termination messages all differ, and are as long and as slow to classify as they can be."""

    def generate_pod(self, number):
        line = failed_jobs.LOG_LINES["short exceptions"]
        message = failed_jobs.generate_rank_log(number, failed_jobs.MAX_MESSAGE_BYTES, line)
        return failed_jobs.generate_failed_pod("llm", number, number % self.nodes, message)

    def generate_log(self, number):
        return failed_jobs.generate_rank_log(number, 600_000, failed_jobs.LOG_LINES["long near misses"])


class FinishedJobsCluster(FailedJobCluster):
    """Every pod is the only one of its Job, and has failed with its own termination message."""

    def build_listings(self):
        jobs = Listing(self.pods, lambda number: failed_jobs.generate_job(f"sweep-{number}", 1))
        return super().build_listings() | {"jobs": jobs}

    def generate_pod(self, number):
        message = f"run {number}\n{failed_jobs.OUT_OF_MEMORY}"
        return failed_jobs.generate_failed_pod(f"sweep-{number}", 0, number % self.nodes, message)


CLUSTERS = {
    cluster_type.__name__: cluster_type
    for cluster_type in (
        BusyCluster,
        StormCluster,
        ChurnCluster,
        HealthyCluster,
        SweepCluster,
        GpuJobCluster,
        NodeSelectorCluster,
        FailedJobCluster,
        AdversarialJobCluster,
        FinishedJobsCluster,
    )
}
