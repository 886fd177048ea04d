"""The steps that fix a node that rejects pods or does not acknowledge them."""

from collections.abc import Collection

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.admission import causes
from gpustall.core.text import command
from gpustall.domain.findings import Step


def build_repair_steps(cause: str, repair: NodeRepair) -> list[Step]:
    if cause == "nvml_init":
        return repair.build_plugin_repair_steps()
    if cause == "gpu_lost":
        return repair.build_driver_repair_steps()
    if cause == "admission_stuck":
        return repair.wrap_in_cordon(*_build_kubelet_steps(repair))
    general_step = repair.build_describe_step(causes.CAUSES.get_cause(cause).remedy)
    if cause == "device_plugin_unregistered":
        return [
            repair.build_plugin_log_step(),
            repair.build_plugin_restart_step("If it runs and the rejections continue"),
        ]
    return [general_step, repair.build_plugin_log_step()] if cause in causes.DEVICE_CAUSES else [general_step]


def build_cleanup_steps(node: str, namespaces: Collection[str]) -> list[Step]:
    """Returns the steps that delete the Failed pods on `node`.

    They use a field selector, because a StatefulSet's replacement pod has the same name and may be running.
    """
    selector = f"spec.nodeName={node},status.phase=Failed"
    if len(namespaces) == 1:
        delete = command("kubectl delete pods --namespace={} --field-selector={}", *namespaces, selector)
    else:
        delete = command("kubectl delete pods --all-namespaces --field-selector={}", selector)
    return [
        Step("List the node's Failed pods. Some may have failed for other reasons.", f"{delete} --dry-run=client"),
        Step("If you do not need their logs, delete them. They remain until they are deleted.", delete),
    ]


def _build_kubelet_steps(repair: NodeRepair) -> list[Step]:
    # Deleting the plugin's pod has no effect: the kubelet handles deletions in the loop that the plugin blocks.
    find_plugin = command("crictl pods --name {}", repair.plugin[1] if repair.plugin else "device-plugin")
    return [
        Step("On the node, check the kubelet's log for errors.", command("journalctl -u kubelet -n 100")),
        Step("On the node, find the device plugin's pod ID, then restart it with `crictl stopp ID`.", find_plugin),
        Step("If the pods still wait, restart the kubelet on the node.", command("systemctl restart kubelet")),
    ]
