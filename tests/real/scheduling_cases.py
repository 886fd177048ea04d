"""Seeded random clusters, and pods that each have one known scheduling blocker in them."""

import random
from typing import NamedTuple

from tests.support.builders import make_container, make_node_affinity, make_owner_reference, make_pod, make_taint

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PORT = 9400


def make_requesting_pod(name, *, requests=None, ports=(), **options):
    """Returns a pod whose container has `requests` as its limits, from which the API server derives the requests."""
    return make_pod(name, containers=[make_container(limits=requests, ports=list(ports))], **options)


class Pool(NamedTuple):
    name: str
    rank: int
    nodes: list
    taints: list
    cpu: int
    gpus: int


class Case(NamedTuple):
    name: str
    pod: dict
    cause: str
    shortage: str


class RandomCluster:
    """Node pools with random sizes, resources and taints, each in one state. Any pod can run on the last node."""

    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.nodes, self.running_pods, self.pools = [], [], {}
        self.gpu_taint = self.random.choice([make_taint(GPU, "present"), make_taint(GPU), make_taint("sku", "gpu")])
        team = make_taint("team", "vision", self.random.choice(["NoSchedule", "NoExecute"]))
        down = self.random.choice(["not-ready", "unreachable"])
        self._add_pool("control", taints=[make_taint("node-role.kubernetes.io/control-plane")])
        self._add_pool("team", taints=[team])
        self._add_pool("drained", gpus=self.random.choice([0, 8]), unschedulable=True)
        self._add_pool(
            "down",
            gpus=self.random.choice([0, 8]),
            state_taints=[make_taint(f"node.kubernetes.io/{down}")],
            ready=False,
        )
        self._add_pool("idle", gpus=self.random.choice([2, 4, 8]))
        self._fill_pool(self._add_pool("full", gpus=8), lambda pool: {GPU: 8})
        self._fill_pool(self._add_pool("scattered", gpus=8, min_nodes=2), lambda pool: {GPU: 6})
        self._fill_pool(self._add_pool("busy", gpus=self.random.choice([0, 8])), lambda pool: {"cpu": pool.cpu})
        self._fill_pool(self._add_pool("crowded", pods=1), lambda pool: {})
        ports = [{"containerPort": PORT, "hostPort": PORT}]
        self._fill_pool(self._add_pool("web"), lambda pool: {"cpu": 1}, labels={"app": "web"}, ports=ports)
        self._add_pool("general")

    def _add_pool(self, name, *, gpus=0, taints=(), state_taints=(), min_nodes=1, pods=110, **options):
        taints = [*taints, *([self.gpu_taint] if gpus else [])]
        names = [f"s{self.seed}-{name}-{n}" for n in range(self.random.randint(min_nodes, 4))]
        pool = self.pools[name] = Pool(name, len(self.pools) + 1, names, taints, self.random.choice([8, 16, 64]), gpus)
        capacity = {"cpu": pool.cpu, "memory": f"{pool.cpu * 4}Gi", "pods": pods, "ephemeral-storage": "100Gi"}
        soft_taints = [make_taint("spot", effect="PreferNoSchedule")] * self.random.randint(0, 1)
        for node in names:
            labels = {"pool": name, "rank": str(pool.rank), f"is-{name}": "", "zone": self.random.choice("abc")}
            allocatable = capacity | ({GPU: gpus} if gpus else {})
            node_options = {
                "name": node,
                "labels": labels,
                "taints": [*taints, *state_taints, *soft_taints],
                "allocatable": allocatable,
            }
            self.nodes.append(node_options | options)
        return pool

    def _fill_pool(self, pool, requests, **options):
        self.running_pods += [
            make_requesting_pod(f"on-{node}", requests=requests(pool), node=node, **options) for node in pool.nodes
        ]

    def choose_pool(self, *names):
        return self.pools[self.random.choice(names or ("general", "idle", "web", "team"))]

    def make_node_constraint(self, pool):
        """Returns a randomly chosen node selector or node affinity that selects the nodes of `pool`."""
        return self.random.choice(
            [
                {"nodeSelector": {"pool": pool.name}},
                {"nodeSelector": {f"is-{pool.name}": "", "kubernetes.io/os": "linux"}},
                {"affinity": make_node_affinity([("pool", "In", pool.name, "gone")])},
                {"affinity": make_node_affinity([(f"is-{pool.name}", "Exists"), ("retired", "DoesNotExist")])},
                {
                    "affinity": make_node_affinity(
                        [("rank", "Gt", str(pool.rank - 1)), ("rank", "Lt", str(pool.rank + 1))]
                    )
                },
                {
                    "affinity": make_node_affinity(
                        [("pool", "NotIn", *(name for name in self.pools if name != pool.name))]
                    )
                },
            ]
        )

    def make_tolerations(self, pool):
        def make_toleration(taint):
            exact = {"key": taint["key"], "operator": "Equal", "value": taint["value"], "effect": taint["effect"]}
            return self.random.choice([exact, {"key": taint["key"], "operator": "Exists"}])

        return {"tolerations": [make_toleration(taint) for taint in pool.taints]}

    def make_pod_options(self, pool, requests=None, **spec):
        """Returns the options of a pod that fits `pool` if it is empty and schedulable.

        `requests` and `spec` override them.
        """
        default_requests = {
            "cpu": self.random.choice(["100m", 1, 2]),
            "memory": "1Gi",
            **({GPU: 1} if pool.gpus else {}),
        }
        options = self.make_node_constraint(pool) | self.make_tolerations(pool)
        affinity = options.pop("affinity", {}) | spec.pop("affinity", {})
        return {**options, "requests": default_requests | (requests or {}), "affinity": affinity, **spec}

    def make_case(self, number):
        build_blocker = BLOCKER_BUILDERS[number % len(BLOCKER_BUILDERS)]
        cause, options, *shortage = build_blocker(self)
        name = f"s{self.seed}-{number}-{build_blocker.__name__.replace('_', '-')}"
        # A distinct owner gives each case its own series.
        owner = make_owner_reference("example.com/v1", "Case", name)
        return Case(name, make_requesting_pod(name, owner=owner, **options), cause, "".join(shortage))


def make_wrong_selector(cluster):
    selector = cluster.random.choice([{"disk": "ssd"}, {"pool": "Idle"}, {"pool": "general", "is-idle": ""}])
    return "node_selector", cluster.make_pod_options(cluster.choose_pool(), nodeSelector=selector)


def make_wrong_affinity(cluster):
    requirements = [("pool", "In", "gone"), ("disk", "Exists"), ("rank", "Gt", "99"), ("pool", "DoesNotExist")]
    return "node_affinity", cluster.make_pod_options(
        cluster.choose_pool(), affinity=make_node_affinity([cluster.random.choice(requirements)])
    )


def make_missing_toleration(cluster):
    pool = cluster.choose_pool("team", "idle", "control")
    wrong_tolerations = [
        [],
        [{"key": pool.taints[0]["key"], "value": "other"}],
        [{"key": "other", "operator": "Exists"}],
    ]
    return "taint", cluster.make_pod_options(pool, tolerations=cluster.random.choice(wrong_tolerations))


def make_untolerated_gpu_request(cluster):
    return "taint", {"requests": {GPU: cluster.random.choice([1, 2])}}


def select_cordoned_pool(cluster):
    return "cordoned", cluster.make_pod_options(cluster.pools["drained"])


def select_unready_pool(cluster):
    return "node_not_ready", cluster.make_pod_options(cluster.pools["down"])


def request_excess_cpu(cluster):
    pool = cluster.choose_pool()
    pool_options = cluster.make_pod_options(pool, {"cpu": f"{pool.cpu * 1000 + 1}m"})
    return "insufficient_cpu", cluster.random.choice([pool_options, {"requests": {"cpu": 500}}]), "too_large"


def request_excess_init_memory(cluster):
    init_container = {"name": "load", "image": "none", "resources": {"requests": {"memory": "2Ti"}}}
    return (
        "insufficient_memory",
        cluster.make_pod_options(cluster.choose_pool(), initContainers=[init_container]),
        "too_large",
    )


def request_excess_gpus(cluster):
    pool = cluster.pools["idle"]
    choices = [
        cluster.make_pod_options(pool, {GPU: pool.gpus + 1}),
        {"requests": {GPU: 16}, **cluster.make_tolerations(pool)},
    ]
    return "insufficient_gpu", cluster.random.choice(choices), "too_large"


def request_absent_resource(cluster):
    cause, requests = cluster.random.choice(
        [
            ("insufficient_extended_resource", {"example.com/fpga": 1}),
            ("insufficient_hugepages", {"hugepages-2Mi": "64Mi"}),
            ("insufficient_ephemeral_storage", {"ephemeral-storage": "1Ti"}),
        ]
    )
    return cause, cluster.make_pod_options(cluster.choose_pool(), requests), "too_large"


def request_allocated_gpus(cluster):
    return (
        "insufficient_gpu",
        cluster.make_pod_options(cluster.pools["full"], {GPU: cluster.random.randint(1, 8)}),
        "full",
    )


def request_fragmented_gpus(cluster):
    return (
        "insufficient_gpu",
        cluster.make_pod_options(cluster.pools["scattered"], {GPU: cluster.random.randint(3, 4)}),
        "fragmented",
    )


def request_allocated_cpu(cluster):
    return "insufficient_cpu", cluster.make_pod_options(cluster.pools["busy"]), "full"


def select_pool_at_pod_limit(cluster):
    return "too_many_pods", cluster.make_pod_options(cluster.pools["crowded"]), "full"


def request_bound_host_port(cluster):
    return "host_port", cluster.make_pod_options(cluster.pools["web"], ports=[{"containerPort": 80, "hostPort": PORT}])


def make_inter_pod_affinity(cluster):
    cause, kind, app = cluster.random.choice(
        [("pod_anti_affinity", "podAntiAffinity", "web"), ("pod_affinity", "podAffinity", "absent")]
    )
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST}
    return cause, cluster.make_pod_options(cluster.pools["web"], affinity={kind: {REQUIRED: [term]}})


def make_unlabelled_spread(cluster):
    spread = {"maxSkew": 1, "topologyKey": "row", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
    return "topology_spread", cluster.make_pod_options(cluster.choose_pool(), topologySpreadConstraints=[spread])


def mount_missing_claim(cluster):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "ghost"}}
    return "volume_missing", cluster.make_pod_options(cluster.choose_pool(), volumes=[volume])


def make_gate_or_missing_node(cluster):
    return cluster.random.choice(
        [
            (
                "scheduling_gate",
                cluster.make_pod_options(cluster.choose_pool(), schedulingGates=[{"name": "example.com/admission"}]),
            ),
            ("node_missing", {"nodeName": "gone"}),
        ]
    )


BLOCKER_BUILDERS = [
    make_wrong_selector,
    make_wrong_affinity,
    make_missing_toleration,
    make_untolerated_gpu_request,
    select_cordoned_pool,
    select_unready_pool,
    request_excess_cpu,
    request_excess_init_memory,
    request_excess_gpus,
    request_absent_resource,
    request_allocated_gpus,
    request_fragmented_gpus,
    request_allocated_cpu,
    select_pool_at_pod_limit,
    request_bound_host_port,
    make_inter_pod_affinity,
    make_unlabelled_spread,
    mount_missing_claim,
    make_gate_or_missing_node,
]
