"""Model-written clusters in which one fault shows in several collectors."""

import json

import pytest

from tests.support.builders import GPU, make_condition, make_rejected_status, make_taint
from tests.support.doctor import get_findings, list_causes
from tests.support.startup_builders import (
    format_time_ago,
    make_crashing_container,
    make_gpu_node,
    make_pod_event,
    make_waiting_container,
    make_workload_pod,
)
from tests.unit.field.builders import make_unschedulable_pod

PLUGIN = "nvidia-device-plugin-daemonset"
PENDING_GPU_POD = make_unschedulable_pod(f"0/1 nodes are available: 1 Insufficient {GPU}.")
NO_CNI = 'failed to setup network for sandbox: plugin type="calico" failed (add): stat /var/lib/calico/nodename'
NO_CSI = 'MountVolume.MountDevice failed for volume "d" : driver name x not found in the list of registered CSI drivers'


def make_node_with_state(gpus=8, labels=None, taint=None, condition=None):
    """`taint` is the key of a taint, and `condition` the type of a condition that is True."""
    taints = [make_taint(taint)] if taint else []
    conditions = [make_condition(condition, since=format_time_ago(1800))] if condition else []
    return make_gpu_node("a", gpus=gpus, labels=labels, taints=taints, conditions=conditions)


def make_crashing_daemon_pod(name, namespace="kube-system"):
    return make_workload_pod(f"{name}-a", "a", make_crashing_container(), gpus=0, kind="DaemonSet", namespace=namespace)


def make_creating_pod_with_event(reason, message):
    return [make_workload_pod("job-0", "a", make_waiting_container()), make_pod_event("job-0", reason, message)]


def diagnose_objects(objects):
    return get_findings(
        "-", f"--at={format_time_ago(0)}", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )


def list_root_findings(findings):
    return [finding for finding in findings if not finding["caused_by"]]


@pytest.mark.parametrize(
    ("objects", "daemon_name"),
    [
        ([make_node_with_state(0), make_crashing_daemon_pod(PLUGIN), PENDING_GPU_POD], PLUGIN),
        (
            [
                make_node_with_state(),
                make_crashing_daemon_pod(PLUGIN),
                make_crashing_daemon_pod("gpu-feature-discovery"),
                make_crashing_daemon_pod("dcgm-exporter"),
            ],
            PLUGIN,
        ),
        (
            [
                make_node_with_state(),
                make_crashing_daemon_pod("calico-node"),
                *make_creating_pod_with_event("FailedCreatePodSandBox", NO_CNI),
            ],
            "calico-node",
        ),
        (
            [
                make_node_with_state(),
                make_crashing_daemon_pod("fsx-csi-node"),
                *make_creating_pod_with_event("FailedMount", NO_CSI),
            ],
            "fsx-csi-node",
        ),
        (
            [
                make_node_with_state(0, {"feature.node.kubernetes.io/amd-gpu": "true"}),
                make_crashing_daemon_pod("my-device-plugin", "kube-amd-gpu"),
            ],
            "my-device-plugin",
        ),
    ],
)
def test_a_failing_node_agent_is_the_one_root(objects, daemon_name):
    findings = diagnose_objects(objects)
    assert len(findings) > 1 and [finding["workload"] for finding in list_root_findings(findings)] == [daemon_name]


def test_an_unrelated_pod_in_the_device_plugins_namespace_is_a_root_of_its_own():
    assert (
        len(
            list_root_findings(
                diagnose_objects(
                    [make_node_with_state(), make_crashing_daemon_pod(PLUGIN), make_crashing_daemon_pod("fluent-bit")]
                )
            )
        )
        == 2
    )


def test_a_full_disk_is_one_root():
    disk_full_pod = make_workload_pod(
        "job-0", "a", make_waiting_container("ErrImagePull", "write /var/lib/x: no space left on device")
    )
    rejected = make_crashing_daemon_pod("logs")
    message = "Pod was rejected: The node had condition: [DiskPressure]. "
    rejected["status"] = make_rejected_status(message, reason="Evicted", started=format_time_ago(60))
    findings = diagnose_objects(
        [
            make_node_with_state(taint="node.kubernetes.io/disk-pressure", condition="DiskPressure"),
            disk_full_pod,
            rejected,
        ]
    )
    assert list_causes(findings) == ["admission/node_pressure", "capacity/node_unhealthy", "startup/node_disk_full"]
    (root,) = list_root_findings(findings)
    assert "df -h" in root["remedy"]


def test_a_failed_mig_configuration_is_named():
    (finding,) = diagnose_objects(
        [make_node_with_state(0, {f"{GPU}.present": "true", "nvidia.com/mig.config.state": "failed"})]
    )
    assert "MIG manager" in finding["summary"] and "MIG manager" in finding["remedy"]


def test_no_pod_is_told_to_tolerate_host_maintenance():
    taint = "cloud.google.com/maintenance-window-started"
    pending_pod = make_unschedulable_pod(f"0/1 nodes are available: 1 node(s) had untolerated taint {{{taint}: }}.")
    (finding,) = diagnose_objects([make_node_with_state(taint=taint), pending_pod])
    assert finding["cause"] == "cordoned" and "tolerate" not in finding["remedy"]
