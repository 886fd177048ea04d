"""Seeded random node pools, each with holders and waiting work. A label keeps the pools apart."""

import random
from typing import NamedTuple

from tests.support.builders import GPU, make_container, make_object, make_pod_template

NAMESPACE = "outlook"
HIGH_PRIORITY = "high"
NODE_CPUS = 32


class Work(NamedTuple):
    name: str
    # Job, Deployment, StatefulSet, or Gang for an Indexed Job with a subdomain.
    kind: str
    pod_count: int
    requests: dict
    selector: dict
    priority_class: str | None = None
    # The pods of a gang that are created, and get a node, before any waiting work.
    initial_count: int = 0

    def build_manifest(self, pod_count):
        labels, is_job = {"work": self.name}, self.kind in ("Job", "Gang")
        template = make_pod_template(
            labels=labels,
            containers=[make_container(limits=self.requests)],
            nodeSelector=self.selector,
            priorityClassName=self.priority_class,
            restartPolicy="Never" if is_job else "Always",
            subdomain=self.name if self.kind == "Gang" else None,
            terminationGracePeriodSeconds=0,
        )
        if is_job:
            spec = {"parallelism": pod_count, "completions": self.pod_count, "backoffLimit": 100, "template": template}
            spec["completionMode"] = "Indexed" if self.kind == "Gang" else "NonIndexed"
            return make_object("batch/v1", "Job", self.name, NAMESPACE, spec=spec)
        spec = {"replicas": pod_count, "selector": {"matchLabels": labels}, "template": template}
        if self.kind == "StatefulSet":
            # In order, it would wait for a pod to become ready before it removed one.
            spec["podManagementPolicy"] = "Parallel"
        return make_object("apps/v1", self.kind, self.name, NAMESPACE, spec=spec)


class Case:
    """A pool whose holders and initial gang members all fit."""

    def __init__(self, seed):
        self.name, self.random = f"c{seed}", random.Random(seed)
        self.selector = {"pool": self.name}
        self.nodes, self.holders, self.waiting = {}, [], []

    def add_node(self, *, gpus=8, is_cordoned=False):
        name = f"{self.name}-n{len(self.nodes)}"
        self.nodes[name] = {"gpus": gpus, "is_cordoned": is_cordoned}
        return name

    def add_holder(self, node, kind, gpus, cpus):
        requests = {"cpu": cpus} | ({GPU: gpus} if gpus else {})
        selector = {"kubernetes.io/hostname": node}
        self.holders.append(Work(f"{self.name}-h{len(self.holders)}", kind, 1, requests, selector))

    def add_waiting(self, kind, pod_count, gpus, cpus, **options):
        name, requests = f"{self.name}-w{len(self.waiting)}", {GPU: gpus, "cpu": cpus}
        self.waiting.append(Work(name, kind, pod_count, requests, self.selector, **options))

    def fill_node(self, node, *, min_gpus=1):
        """Adds up to three holders of random kinds and sizes. One may request CPUs only."""
        choose, free_gpus, free_cpus = self.random.choice, self.nodes[node]["gpus"], NODE_CPUS
        for index in range(self.random.randint(1, 3)):
            sizes = [gpus for gpus in (0, 1, 2, 4, 8) if (0 if index else min_gpus) <= gpus <= free_gpus]
            gpus = choose(sizes)
            if (cpus := choose([1, 4]) if gpus else choose([12, 22])) <= free_cpus:
                self.add_holder(node, choose(["Job", "Job", "Job", "Deployment", "StatefulSet"]), gpus, cpus)
                free_gpus, free_cpus = free_gpus - gpus, free_cpus - cpus


def make_outlook_case(seed):
    case = Case(seed)
    choose, randint = case.random.choice, case.random.randint
    for _ in range(randint(1, 3)):
        case.fill_node(case.add_node())
    if case.random.random() < 0.2:
        case.add_node(**choose([{"gpus": 7}, {"is_cordoned": True}]))
    for _ in range(choose([0, 0, 1, 2, 2, 3])):
        initial_count = randint(1, 2)
        for _ in range(initial_count):
            case.add_node()
        case.add_waiting("Gang", initial_count + choose([1, 1, 2]), 8, 4, initial_count=initial_count)
    for _ in range(randint(0 if case.waiting else 1, 2)):
        kind = choose(["Job", "Job", "Job", "Gang", "Deployment"])
        pod_count = randint(2, 3) if kind == "Gang" else randint(1, 2)
        priority_class = HIGH_PRIORITY if kind == "Job" and case.random.random() < 0.15 else None
        case.add_waiting(kind, pod_count, choose([4, 8, 8]), choose([4, 16]), priority_class=priority_class)
    return case


def make_relocation_case(seed):
    """Returns a pool with one waiting Job or gang, for which GPUs are often fragmented or stranded."""
    case = Case(seed)
    for _ in range(case.random.randint(2, 4)):
        case.fill_node(case.add_node(), min_gpus=case.random.choice([0, 1]))
    kind, pod_count = case.random.choice([("Job", 1), ("Job", 1), ("Gang", 2)])
    case.add_waiting(kind, pod_count, 8, case.random.choice([4, 24]))
    return case
