import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.domain.pods import PODS
from gpustall.domain.resources import format_amount, get_shortage_cause, parse_quantity
from gpustall.domain.workloads import JOBS, REPLICA_SETS, WorkloadResolver
from tests.support.builders import make_container, make_object, make_owner_reference, make_pod
from tests.support.harness import CollectorHarness


def make_owned_pod(name="p", owner=None, **options):
    """`owner` is (api_version, kind, name)."""
    reference = owner and make_owner_reference(*owner, uid="")
    return make_pod(name, "a", owner=reference, created="2026-01-05T10:00:00Z", **options)


def convert_pod(item):
    return PODS.convert(msgspec.convert(item, PODS.wire_type))


def make_cpu_container(cpu, **fields):
    return make_container(requests={"cpu": cpu}, **fields)


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("100m", 100),
        ("1.5", 1500),
        ("1Ki", 1024000),
        ("2e3", 2000000),
        ("1E", 10**21),
        ("1n", 1),
        (".5Gi", 2**29 * 1000),
    ],
)
def test_quantities(text, thousandths):
    assert parse_quantity(text) == thousandths


@given(st.sampled_from(["cpu", "memory"]), st.integers(0, 2**60))
def test_a_formatted_amount_reads_back(resource, amount):
    assert parse_quantity(format_amount(resource, amount)) == amount


@pytest.mark.parametrize(
    ("resource", "cause"),
    [
        ("amd.com/gpu", "insufficient_gpu"),
        ("nvidia.com/mig-1g.5gb", "insufficient_extended_resource"),
        ("gpu.intel.com/i915", "insufficient_gpu"),
        ("hugepages-2Mi", "insufficient_hugepages"),
        ("nvidia.com/hostdev", "insufficient_extended_resource"),
    ],
)
def test_shortages(resource, cause):
    assert get_shortage_cause(resource) == cause


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [make_cpu_container("1"), make_cpu_container("2")]}, 3000),
        (
            {
                "containers": [make_cpu_container("1")],
                "initContainers": [make_cpu_container("4"), make_cpu_container("2")],
            },
            4000,
        ),
        (
            {
                "containers": [make_cpu_container("1")],
                "initContainers": [make_cpu_container("2", restartPolicy="Always")],
            },
            3000,
        ),
        (
            {
                "containers": [make_cpu_container("1")],
                "initContainers": [make_cpu_container("2", restartPolicy="Always"), make_cpu_container("4")],
            },
            6000,
        ),
        ({"containers": [make_cpu_container("1")], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [make_cpu_container("1")], "resources": {"requests": {"cpu": "8"}}}, 8000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 2000),
    ],
)
def test_a_pod_requests_what_the_scheduler_reserves(spec, cpu):
    assert convert_pod(make_owned_pod(**spec)).spec.requests == {"cpu": cpu}


def test_pods_of_one_template_share_their_spec():
    first, second = (convert_pod(make_owned_pod(node=node, requests={"cpu": 1})) for node in "ab")
    assert first.spec is second.spec


@pytest.mark.parametrize(
    ("owner", "labels", "expected"),
    [
        (None, {}, ("", "")),
        (("v1", "Node", "n1"), {}, ("", "")),
        (("apps/v1", "ReplicaSet", "web-5d8f"), {"pod-template-hash": "5d8f"}, ("web", "deployment")),
        (("apps/v1", "ReplicaSet", "web-old"), {}, ("web-old", "replicaset")),
        (("batch/v1", "Job", "nightly-29460120"), {}, ("nightly", "cronjob")),
        (("batch/v1", "Job", "export-20260105"), {}, ("export-20260105", "job")),
        (("slinky.slurm.net/v1beta1", "NodeSet", "gpu"), {}, ("gpu", "nodeset")),
    ],
)
def test_the_workload_follows_naming_rules_where_its_owner_is_not_known(owner, labels, expected):
    workload = WorkloadResolver(CollectorHarness().snapshot).resolve(
        convert_pod(make_owned_pod(owner=owner, labels=labels))
    )
    assert (workload.name, workload.type) == expected


def test_a_known_owner_outranks_the_naming_rules():
    harness = CollectorHarness()
    scaled_job = make_owner_reference("keda.sh/v1alpha1", "ScaledJob", "run")
    harness.put(JOBS, make_object("batch/v1", "Job", "run-x7", "a", owner=scaled_job))
    harness.put(REPLICA_SETS, make_object("apps/v1", "ReplicaSet", "web-5d8f", "a"))
    workloads = WorkloadResolver(harness.snapshot)
    assert (
        workloads.resolve(convert_pod(make_owned_pod(owner=("batch/v1", "Job", "run-x7")))).kubectl_name
        == "scaledjob.keda.sh/run"
    )
    orphaned = make_owned_pod(owner=("apps/v1", "ReplicaSet", "web-5d8f"), labels={"pod-template-hash": "5d8f"})
    assert workloads.resolve(convert_pod(orphaned)).kubectl_name == "replicaset/web-5d8f"


def get_node_name(pod):
    return pod.node or None


@given(st.lists(st.tuples(st.sampled_from("pqr"), st.sampled_from(["", "n1", "n2", None]))))
def test_an_index_that_followed_changes_equals_a_new_one(changes):
    harness = CollectorHarness()
    store = harness.snapshot.get_store(PODS)
    incremental_index = store.grouped(get_node_name)
    for name, node in changes:
        if node is None:
            harness.delete(PODS, make_owned_pod(name))
        else:
            harness.put(PODS, make_owned_pod(name, node=node))
    assert incremental_index == store.grouped(lambda pod: get_node_name(pod))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("pq"), st.sampled_from(["", "n1", "n2", None]))))
def test_a_compact_index_keeps_namesakes_of_different_namespaces_apart(changes):
    def list_keys(index):
        return {node: sorted(pod.key for pod in members.values()) for node, members in index.items()}

    store, expected = CollectorHarness().snapshot.get_store(PODS), {}
    incremental_index = store.get_compact_index(get_node_name)
    for namespace, name, node in changes:
        expected[namespace, name] = node
        if node is None:
            store.delete((namespace, name))
        else:
            store.put(convert_pod(make_pod(name, namespace, node=node)))
    by_node = {node: sorted(key for key in expected if expected[key] == node) for node in expected.values() if node}
    assert list_keys(incremental_index) == list_keys(store.get_compact_index(lambda pod: get_node_name(pod))) == by_node
    assert {(namespace, name) for namespace, names in store.get_names_by_namespace("").items() for name in names} == {
        key for key, node in expected.items() if node is not None
    }
    assert set(store.get_names_by_namespace("b").get("b", ())) == {pod.name for pod in store if pod.namespace == "b"}
