"""The probe's DaemonSet through a driver upgrade, and on a cluster where its pods cannot be created."""

import os
import sys

import pytest
import yaml

from gpustall.collectors.nvml import metrics as nvml
from tests.programs.catalog import require_program
from tests.real.chart.helm import (
    CHART,
    ENABLED,
    get_container,
    get_single_object,
    make_collector_values,
    merge_rules,
    render_chart,
    run_helm,
)
from tests.servers.kube_api import make_reference
from tests.servers.server import make_clean_environment, run_command
from tests.support.polling import wait_until
from tools.rules.alerts.self_monitoring import PROBE_MISSING
from tools.rules.cases.model import ExpectedAlert, Fault, make_series
from tools.rules.cases.nodes import GPU_NODE, NODE
from tools.rules.promtool import build_fire_and_resolve_test

# $1 and $2 are the volume's host path and mount path. The upgrade replaces the mount after the pod has started.
UPGRADE_SCRIPT = """
for version in 580 595; do
  mkdir $version; mount -t tmpfs driver $version; mkdir $version/lib64; echo $version > $version/lib64/libnvidia-ml.so.1
done
mkdir host; mount -t tmpfs host host; mount --make-shared host; mkdir -p host/run/nvidia/driver "pod$2"
mount --rbind 580 host/run/nvidia/driver
mount --rbind "host$1" "pod$2"; mount --make-rslave "pod$2"
umount -R host/run/nvidia/driver; mount --rbind 595 host/run/nvidia/driver
"$3" -c "
from pathlib import Path
from gpustall.collectors.nvml.child import find_library
print(Path(find_library([Path('pod/run/nvidia/driver')])).read_text())"
"""


@pytest.mark.parametrize(
    ("mode", "host_path"), [("gpuOperator", ""), ("gpuOperator", "/run/nvidia/driver/"), ("dra", "")]
)
def test_the_gpu_operator_modes_find_the_library_of_an_upgraded_driver(tmp_path, mode, host_path):
    probe = get_single_object(
        render_chart({"node": {**ENABLED, "mode": mode, "driverHostPath": host_path}}), "DaemonSet"
    )
    (volume,) = (volume for volume in probe["spec"]["template"]["spec"]["volumes"] if volume["name"] == "driver")
    (mount,) = (mount for mount in get_container(probe)["volumeMounts"] if mount["name"] == "driver")
    assert mount["mountPropagation"] == "HostToContainer"
    arguments = volume["hostPath"]["path"], mount["mountPath"], sys.executable
    script = f"cd {tmp_path}{UPGRADE_SCRIPT}"
    command = [require_program("unshare"), "-rm", "sh", "-ec", script, "sh", *arguments]
    assert run_command(command, environment=dict(os.environ)).stdout.strip() == "595"


def test_the_dra_mode_needs_no_runtime_class_and_may_create_the_device_files():
    probe = get_single_object(render_chart({"node": {**ENABLED, "mode": "dra"}}), "DaemonSet")
    assert "runtimeClassName" not in probe["spec"]["template"]["spec"]
    context = get_container(probe)["securityContext"]
    assert (context["privileged"], context["runAsUser"], context["runAsNonRoot"]) == (True, 0, False)
    assert "capabilities" not in context


def test_the_notes_warn_of_a_missing_runtime_class(kubelet_cluster):
    def render_notes():
        flags = f"--kubeconfig={kubelet_cluster.kubeconfig}", "--dry-run=server"
        return run_helm("install", "notes", CHART, *flags, values={"node": ENABLED}).stdout.partition("NOTES:")[2]

    assert "the RuntimeClass nvidia was not found" in render_notes()
    kubelet_cluster.apply({**make_reference("node.k8s.io/v1", "RuntimeClass", "nvidia"), "handler": "nvidia"})
    assert "RuntimeClass" not in render_notes()


@pytest.mark.parametrize(
    ("operand", "values"),
    [
        ("device-plugin", {"runtimeClassName": ""}),
        (
            "device-plugin",
            {"runtimeClassName": "", "mode": "gpuOperator", "nodeSelector": {"nvidia.com/gpu.present": "true"}},
        ),
        # With the default runtimeClassName, which this cluster may lack.
        ("dra-driver", {"mode": "dra"}),
    ],
)
def test_the_probe_leaves_its_node_while_the_operator_works_on_the_driver(kubelet_cluster, operand, values):
    cluster, namespace = kubelet_cluster, f"probe-{operand}-{len(values)}"

    def set_deploy_label(label):
        labels = {"nvidia.com/gpu.present": "true", f"nvidia.com/gpu.deploy.{operand}": label}
        cluster.patch(make_reference("v1", "Node", cluster.node_name), {"metadata": {"labels": labels}})
        return lambda: [
            pod for pod in cluster.list("v1", "Pod", namespace) if "deletionTimestamp" not in pod["metadata"]
        ]

    cluster.create_namespace(namespace)
    node = {**ENABLED, **values}
    cluster.create(
        get_single_object(render_chart(make_collector_values() | {"node": node}, namespace=namespace), "DaemonSet")
    )
    wait_until(set_deploy_label("true"))
    list_pods = set_deploy_label("paused-for-driver-upgrade")
    wait_until(lambda: not list_pods())
    wait_until(set_deploy_label("true"))


def test_a_probe_that_has_never_started_on_any_node_alerts(tmp_path):
    rules = merge_rules(render_chart({"node": ENABLED, "prometheusRule": ENABLED}))
    text = f"{NODE} has NVIDIA GPUs and no result from gpustall node, so its driver is not checked."
    text += " The node has 8 GPU devices. Check that the probe's pod runs on the node and is scraped."
    # The node joins when the fault starts. No series of any probe exists until the fix.
    test = build_fire_and_resolve_test(
        Fault(
            alert=PROBE_MISSING,
            name="a DaemonSet with no pods",
            fault_series=GPU_NODE,
            healthy_series=[make_series(nvml.INIT_SUCCESS, node=NODE).on_probe(NODE).limit_to_interval(10, 1000)],
            expected=[ExpectedAlert({"node": NODE, "severity": "warning"}, text)],
        )
    )
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    run_command(
        [require_program("promtool"), "test", "rules", tmp_path / "tests.yaml"],
        environment=make_clean_environment(tmp_path),
    )
