"""The simulated cluster in its healthy state."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from gpustall.collectors.nvml.result import SUCCESS, Probe, ProbeResult
from gpustall.demo import manifests
from gpustall.demo.cluster_state import ClusterState, Object, Resource
from gpustall.demo.gpu_usage import UNUSED, GpuUsage
from gpustall.demo.manifests import SECONDS_PER_DAY, Gang, PodFactory, build_condition, build_manifest
from gpustall.demo.slurmctld import Partition, Slurmctld

GPU_NODES = tuple(f"gpu-{number:02}" for number in range(1, 17))
NODE_COUNT = len(GPU_NODES) + 1
_CPU_NODE = "cpu-01"

_RESOURCES = (
    ("v1", "Pod", "pods"),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("apps/v1", "ReplicaSet", "replicasets"),
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("batch/v1", "Job", "jobs"),
    ("batch/v1", "CronJob", "cronjobs"),
    ("v1", "ResourceQuota", "resourcequotas"),
    ("v1", "LimitRange", "limitranges"),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    ("keda.sh/v1alpha1", "ScaledObject", "scaledobjects"),
    ("keda.sh/v1alpha1", "ScaledJob", "scaledjobs"),
    ("kueue.x-k8s.io/v1beta2", "Workload", "workloads"),
    ("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues"),
    ("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
    ("apps.kruise.io/v1alpha1", "PodProbeMarker", "podprobemarkers"),
)


class AllocationAttempt(NamedTuple):
    """Volcano's allocation attempt for one gang in one scheduling cycle."""

    gang: Gang
    assigned_nodes: tuple[str, ...]
    # Why the next member fits on no node. Empty if every member was assigned.
    failure_reason: str = ""


class SimulatedCluster:
    def __init__(self) -> None:
        self.state = ClusterState()
        self.slurm = Slurmctld()
        self.broken_drivers: set[str] = set()
        self.gpu_usage: dict[tuple[str, str], GpuUsage] = {}
        self.stuck_attempts: dict[str, AllocationAttempt] = {}
        self._scenarios: dict[str, dict[tuple[str, str, str], Object]] = {}
        self._volcano_pods = {
            component: manifests.create_deployment_factory("volcano-system", f"volcano-{component}").build_running_pod(
                suffix, _CPU_NODE
            )
            for component, suffix in (("scheduler", "x2k8p"), ("controller", "d7n4w"), ("admission", "j5t9c"))
        }
        self._cycle_count = 0

        for api_version, kind, plural in _RESOURCES:
            self.state.install(Resource(api_version, kind, plural))
        self.state.install(Resource("v1", "Event", "events"))
        self.state.install(Resource("v1", "ServiceAccount", "serviceaccounts"))
        self.state.install(Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False))
        self.state.install(Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False))
        self.state.install(Resource("v1", "Node", "nodes", namespaced=False))
        self.state.install(Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False))
        self.state.install(Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False))
        self.state.install(Resource("scheduling.volcano.sh/v1beta1", "Queue", "queues", namespaced=False))
        for kind in ("ClusterQueue", "ResourceFlavor", "Cohort", "AdmissionCheck"):
            self.state.install(Resource("kueue.x-k8s.io/v1beta2", kind, f"{kind.lower()}s", namespaced=False))
        self.state.install(Resource("kueue.x-k8s.io/v1beta2", "Topology", "topologies", namespaced=False))
        self.state.install(Resource("slinky.slurm.net/v1beta1", "NodeSet", "nodesets", scalable=True))
        self.apply_scenario("lasting", self._build_base_objects())

    def apply_scenario(self, scenario: str, objects: Iterable[Object]) -> None:
        """Creates or replaces `objects`, and deletes the other objects that `scenario` had."""
        objects_by_key = {
            (item["kind"], item["metadata"]["namespace"], item["metadata"]["name"]): item for item in objects
        }
        for key, item in self._scenarios.get(scenario, {}).items():
            if key not in objects_by_key:
                self.state.delete(item)
        for item in objects_by_key.values():
            self.state.put(item)
        self._scenarios[scenario] = objects_by_key

    def _build_base_objects(self) -> Iterable[Object]:
        plugin = manifests.create_daemon_set_factory("gpu-operator", "nvidia-device-plugin-daemonset")
        yield manifests.build_node(_CPU_NODE, 0)
        for name in GPU_NODES:
            yield manifests.build_node(name, 8)
            yield plugin.build_running_pod(name[-2:], name)
        for queue in ("default", "research", "vision"):
            yield build_manifest("Queue", "", queue, spec={"weight": 1}, status={"state": "Open"})
        yield from self._volcano_pods.values()
        yield manifests.create_deployment_factory("keda", "keda-operator").build_running_pod("m4q7z", _CPU_NODE)
        yield from (
            manifests.create_deployment_factory("search", "chat", gpus=4).build_running_pod(suffix, "gpu-01")
            for suffix in ("b5d2n", "w8r4t")
        )
        finetune = Gang("research", "finetune", "research", 1)
        yield finetune.build_pod_group("Running", SECONDS_PER_DAY, running=1)
        yield finetune.create_pod_factory(gpus=8).build_running_pod("worker-0", "gpu-02")

    def configure_slurm_partition(self, name: str, partition: Partition, nodes: Iterable[str] = ()) -> Iterable[Object]:
        """Sets the Slurm partition `name` to `partition`, and yields its NodeSet and worker pods."""
        self.slurm.partitions[name] = partition
        nodeset, count = f"slurm-worker-{name}", partition.nodes
        spec = {"replicas": count, "partition": {"enabled": True}, "template": {"spec": {"hostname": f"{name}-"}}}
        status = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), count)
        status |= {"slurmAllocated": partition.running, "slurmIdle": count - partition.running}
        yield build_manifest("NodeSet", "slurm", nodeset, spec=spec, status=status | {"slurmDrain": partition.drained})
        workers = PodFactory(
            "slurm", manifests.build_owner_reference("slinky.slurm.net/v1beta1", "NodeSet", nodeset), gpus=8
        )
        for index, node in enumerate(nodes):
            states = [build_condition("SlurmNodeStateAllocated" if index < partition.running else "SlurmNodeStateIdle")]
            if index >= count - partition.drained:
                states.append(build_condition("SlurmNodeStateDrain", message=partition.drain_reason))
            pod = workers.build_running_pod(index, node, *states)
            yield self.set_gpu_usage(pod, None if index < partition.running else UNUSED)

    def set_gpu_usage(self, pod: Object, usage: GpuUsage | None) -> Object:
        """Sets what the GPUs of `pod` do, and returns `pod`. With None, they compute."""
        key = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self.gpu_usage.pop(key, None)
        if usage:
            self.gpu_usage[key] = usage
        return pod

    def get_probe_result(self, node: str) -> ProbeResult:
        return ProbeResult("unknown_error") if node in self.broken_drivers else ProbeResult(SUCCESS, "580.82.07", 8)

    def create_probes(self) -> dict[str, Probe]:
        async def run_probe(node: str) -> ProbeResult:
            return self.get_probe_result(node)

        return {node: partial(run_probe, node) for node in GPU_NODES}

    def run_volcano_cycle(self) -> None:
        self._cycle_count += 1
        session = uuid.uuid4()
        attempts = list(self.stuck_attempts.values())
        if self._cycle_count % 3 == 0:
            attempts.append(AllocationAttempt(Gang("ml", f"eval-{self._cycle_count}", "default", 1), ("gpu-16",)))
            self._log_submission(attempts[-1].gang)
        self._write_log_line("session.go:279", f"Open Session {session} with <{len(attempts) + 1}> Job and <3> Queues")
        for attempt in attempts:
            self._log_attempt(attempt)
        if self._cycle_count % 12 == 0:
            self._write_log_line(
                "cache.go:271", f"Evicting pod ml/eval-{self._cycle_count - 3}-worker-0, because of preempt"
            )
        self._write_log_line("session.go:577", f"Close Session {session}")

    def _log_submission(self, gang: Gang) -> None:
        response = f"&AdmissionResponse{{UID:{uuid.uuid4()},Allowed:true,Result:nil,}}"
        self._write_log_line("server.go:71", f"sending response: {response}", "admission")
        job = f"{gang.namespace}/{gang.name}"
        self._write_log_line(
            "job_controller_actions.go:352", f"Starting to sync up Job <{job}>, current version 0", "controller"
        )

    def _log_attempt(self, attempt: AllocationAttempt) -> None:
        gang = attempt.gang
        worker = f"{gang.namespace}/{gang.name}-worker"
        self._write_log_line(
            "allocate.go:328",
            f'"Try to allocate resource" queue="{gang.queue}" job="{gang.namespace}/{gang.group_name}"',
        )
        for index, node in enumerate(attempt.assigned_nodes):
            self._write_log_line("allocate.go:956", f"Binding Task <{worker}-{index}> to node <{node}>")
            self._write_log_line("statement.go:307", "Allocating operations ...")
        if not attempt.failure_reason:
            self._write_log_line("statement.go:393", "Committing operations ...")
            self._write_log_line("cache.go:992", "bind ok, latency 12.5ms")
            return
        for node in GPU_NODES:
            task = f"{worker}-{len(attempt.assigned_nodes)}"
            self._write_log_line(
                "predicate_helper.go:115",
                f"Predicates failed: task {task} on node {node} fit failed: {attempt.failure_reason}",
            )
        self._write_log_line("statement.go:366", "Discarding operations ...")

    def _write_log_line(self, location: str, message: str, component: str = "scheduler") -> None:
        header = f"I{datetime.now(UTC):%m%d %H:%M:%S.%f}       1 {location}]"
        self.state.append_log_line(
            "volcano-system", self._volcano_pods[component]["metadata"]["name"], f"{header} {message}"
        )
