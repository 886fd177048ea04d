"""Runbooks for admission and the driver."""

from gpustall.analysis.node_repair import NodeRepair
from gpustall.domain.findings import Step
from tools.rules.alerts import nodes
from tools.rules.runbooks.model import Runbook

CHECK_DRIVER = NodeRepair("").build_driver_check_step()
KERNEL_LOG = NodeRepair("").build_kernel_log_step()
UNCORDON = Step("When the node is fixed, uncordon it.", 'kubectl uncordon "$NODE"')
DRAIN = Step(
    "If the driver or a GPU is faulty, drain the node and then reboot it. The evicted pods lose their emptyDir data.",
    'kubectl drain "$NODE" --ignore-daemonsets --delete-emptydir-data',
)

_FINDINGS = Step("Get the kubelet's message and the name of the device plugin's pod.", 'gpustall doctor --node "$NODE"')
_CORDON = Step("Cordon the node, so that it gets no new pods. This also resolves the alert.", 'kubectl cordon "$NODE"')
_PROBE_FINDINGS = Step(
    "See how the fault affects pods. Add `--prometheus.url` to include the probe's own finding, which is also on port "
    "10472 of its pod on the node.",
    'gpustall doctor --node "$NODE"',
)
_RESTART_PROBE = Step(
    "If the driver lists every GPU, the node is healthy and the probe's container has an old library or no access to "
    "the GPUs. Delete the probe's pod, and see [the probe's page](../collectors/nvml.md) if the new pod fails too."
)

RUNBOOKS = (
    Runbook(
        alert=nodes.MANY_NODES_REJECTING_PODS,
        meaning="Several nodes keep rejecting pods at the same time. This alert inhibits each node's own alert.",
        impact="Much of the cluster's GPU work fails at once, and Failed pods accumulate in the API server.",
        diagnosis=[
            Step("List the nodes and their causes.", "gpustall doctor"),
            Step("Look for a new kernel, kubelet or runtime that they share.", "kubectl get nodes --output wide"),
            Step("Look for a driver or device plugin that is rolling out.", "kubectl get daemonsets --all-namespaces"),
        ],
        mitigation=[
            Step("Stop or roll back the change that the nodes have in common."),
            Step("Then fix each node as described in [GpustallNodeRejectingPods](GpustallNodeRejectingPods.md)."),
        ],
    ),
    Runbook(
        alert=nodes.NODE_REJECTING_PODS,
        meaning="The scheduler keeps choosing a node whose kubelet keeps rejecting the pods. The alert does not fire "
        "for old Failed pods, a single burst, a node that has just booted, or a cordoned node.",
        impact="The node looks free, so the replacement pods go there too. It can fail several pods a second, and "
        "Jobs reach their backoffLimit.",
        diagnosis=[_FINDINGS, CHECK_DRIVER, KERNEL_LOG],
        mitigation=[
            _CORDON,
            Step(
                "For `nvml_init`, if the driver works, restart the device plugin with the command in the finding. "
                "For other causes, apply the remedy in the table below."
            ),
            Step(
                "Delete the node's Failed pods. This includes pods that failed for other reasons, and their logs.",
                'kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$NODE,status.phase=Failed"',
            ),
            UNCORDON,
        ],
    ),
    Runbook(
        alert=nodes.NODE_ADMISSION_STUCK,
        meaning="Pods are bound to a Ready node, and its kubelet neither starts nor rejects them. "
        "The usual cause is a device plugin that does not answer.",
        impact="No new pod starts on the node, with or without GPUs, and the scheduler does not move them.",
        diagnosis=[
            Step("List the waiting pods and the device plugin's pod.", 'gpustall doctor --node "$NODE"'),
            Step("On the node, look for a call to the device plugin that hangs.", "journalctl -u kubelet -n 100"),
            CHECK_DRIVER,
        ],
        mitigation=[
            _CORDON,
            Step("Stop the device plugin's pod on the node, with the command in the finding."),
            Step("If the pods still wait, restart the kubelet on the node.", "systemctl restart kubelet"),
            UNCORDON,
        ],
    ),
    Runbook(
        alert=nodes.NVML_INIT_FAILING,
        meaning="`gpustall node` cannot initialise NVML in a new process. The description gives NVML's status. "
        "The alert does not fire for a cordoned node or a paused probe.",
        impact="Running pods may continue, but the next GPU pod is likely to be rejected or to find no GPU.",
        diagnosis=[_PROBE_FINDINGS, CHECK_DRIVER, KERNEL_LOG],
        mitigation=[_RESTART_PROBE, DRAIN, UNCORDON],
    ),
    Runbook(
        alert=nodes.GPU_UNHEALTHY,
        meaning="The probe finds no GPU, cannot open one, or finds one on the PCI bus that NVML does not count. "
        "`gpustall_nvml_device_error` says which one.",
        impact="Work on that GPU fails, and one lost GPU can make the device plugin reject every GPU pod.",
        diagnosis=[_PROBE_FINDINGS, CHECK_DRIVER, KERNEL_LOG],
        mitigation=[_RESTART_PROBE, DRAIN, UNCORDON],
    ),
    Runbook(
        alert=nodes.GPU_HARDWARE_FAULT,
        meaning="The driver asks for a recovery action, or a GPU has a memory or power fault. "
        "`gpustall_nvml_device_error` has the GPU's UUID, PCI address and "
        "[status](../collectors/nvml.md#how-it-decides). The alert does not fire for power capping, for old error "
        "counts, for a cordoned node or for a paused probe. With the cause `gpu_xid_error`, dcgm-exporter has reported "
        "a [hardware Xid](../collectors/activity.md#how-it-decides), and neither the probe nor the node reports that "
        "fault. That alert resolves after an hour even without a repair, unless a job still hangs on the GPU.",
        impact="If the finding is critical, work on that GPU fails or cannot be trusted. If it is a warning, running "
        "work can continue. In both cases, the scheduler may still give the GPU to new pods.",
        diagnosis=[
            _PROBE_FINDINGS,
            Step("On the node, read each GPU's recovery action, ECC errors and remapped rows.", "nvidia-smi -q"),
            KERNEL_LOG,
        ],
        mitigation=[
            _CORDON,
            Step(
                "Follow the finding's steps, which depend on the status. A reset completes a pending repair, but does "
                "not help after a failed one, or with a power fault."
            ),
            UNCORDON,
        ],
    ),
)
