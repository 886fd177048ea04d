"""Other stages' findings are linked to the pod that cannot start."""

import pytest

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.domain.podgroups import POD_GROUPS
from tests.support.admission_builders import NVML_REJECTION, UNHEALTHY_REJECTION, make_rejected_pod
from tests.support.startup_builders import (
    NO_DRIVER,
    create_startup_harness,
    format_time_ago,
    make_exit_state,
    make_start_error_container,
    make_workload_pod,
)


def test_a_partial_gang_is_linked_to_its_member_that_failed_to_start():
    metadata = {"annotations": {"scheduling.k8s.io/group-name": "llm"}}
    failed = make_workload_pod(
        "llm-0", "a", {"state": make_exit_state(128, "StartError", NO_DRIVER)}, phase="Failed", **metadata
    )
    running = make_workload_pod("llm-1", "b", **metadata)
    for member in (failed, running):
        member["spec"]["schedulerName"] = "volcano"
    harness = create_startup_harness(failed, running, collectors=[VolcanoCollector])
    owners = running["metadata"]["ownerReferences"]
    group = {"name": "llm", "namespace": "ml", "creationTimestamp": format_time_ago(900), "ownerReferences": owners}
    harness.put(POD_GROUPS, {"metadata": group, "spec": {"minMember": 2}, "status": {"phase": "Unknown", "running": 1}})
    harness.diagnose()
    harness.clock.advance(400)
    by_cause = {finding["cause"]: finding for finding in harness.get_findings()}
    assert by_cause["partial_gang"]["caused_by"] == by_cause["gpu_runtime_failed"]["id"]


@pytest.mark.parametrize(
    ("failing_nodes", "rejecting_nodes", "rejection", "expected_root"),
    [
        ("a", "a", NVML_REJECTION, ("startup", "a")),
        ("abc", "abc", NVML_REJECTION, ("startup", None)),
        ("a", "d", NVML_REJECTION, ("admission", "d")),
        ("abc", "d", NVML_REJECTION, ("admission", "d")),
        ("a", "a", UNHEALTHY_REJECTION, ("admission", "a")),
    ],
)
def test_an_nvml_rejection_is_linked_to_the_driver_failure_of_its_nodes(
    failing_nodes, rejecting_nodes, rejection, expected_root
):
    container = make_start_error_container(NO_DRIVER)
    harness = create_startup_harness(
        *(make_workload_pod(f"job{node}-0", node, container, gpus=1) for node in failing_nodes),
        *(make_rejected_pod(f"{node}-{index}", rejection, node=node) for node in rejecting_nodes for index in range(5)),
        collectors=[AdmissionCollector],
    )
    findings = {finding.id: finding for finding in harness.diagnose().findings}
    roots = set()
    for finding in [finding for finding in findings.values() if finding.cause.collector == "admission"]:
        root = finding
        while root.caused_by:
            root = findings[root.caused_by]
        roots.add((root.cause.collector, root.node or None))
    assert roots == {expected_root}
