"""Runbooks for scheduling and Volcano."""

from gpustall.domain.findings import Step
from tools.rules.alerts import scheduling
from tools.rules.runbooks.model import Runbook

_KUBECTL_VOLCANO = "kubectl --namespace volcano-system"
_SCHEDULER = "--selector app=volcano-scheduler"
_SCHEDULER_DIAGNOSIS_STEPS = (
    Step("Get the finding, which quotes the log and has the exact steps.", 'gpustall doctor --cause "$CAUSE"'),
    Step("After a panic, read the stack trace.", f"{_KUBECTL_VOLCANO} logs {_SCHEDULER} --previous --tail 200"),
    Step("Check the scheduler's pods and who holds the leader lease.", f"{_KUBECTL_VOLCANO} get pods,leases"),
)
_SCHEDULER_MITIGATION_STEPS = (
    Step("If the log says that the lease is forbidden, grant that RBAC permission. A restart will not help."),
    Step("After a panic, correct the object that triggers it, or upgrade to a Volcano release that fixes it."),
    Step(
        "If the scheduler hangs, restart it. Running jobs are not affected.",
        f"{_KUBECTL_VOLCANO} delete pods {_SCHEDULER}",
    ),
)

RUNBOOKS = (
    Runbook(
        alert=scheduling.VOLCANO_NOT_SCHEDULING,
        meaning="PodGroups are waiting, and the Volcano scheduler has stalled or panicked. If its log is only silent, "
        "the alert also requires that Volcano's own cycle count has stopped increasing or, if Prometheus does not "
        "scrape that count, that its pods get no PodScheduled condition. A standby replica, a low log level or a high "
        "discard ratio does not fire this alert.",
        impact="No Volcano job starts in any queue. Running jobs are not affected.",
        diagnosis=_SCHEDULER_DIAGNOSIS_STEPS,
        mitigation=_SCHEDULER_MITIGATION_STEPS,
    ),
    Runbook(
        alert=scheduling.VOLCANO_QUEUES_BLOCKED,
        meaning="The Volcano scheduler refuses waiting PodGroups although capacity is free. With the capacity plugin "
        "and hierarchical queues, one job in a queue that has child queues is enough to cause this.",
        impact="New Volcano jobs do not start, and GPUs go idle as running jobs finish.",
        diagnosis=[
            Step(
                "Get the finding, which names the job or quotes Volcano's errors.", 'gpustall doctor --cause "$CAUSE"'
            ),
            Step("Look for an error that repeats in every cycle.", f"{_KUBECTL_VOLCANO} logs {_SCHEDULER} --tail 500"),
        ],
        mitigation=[Step("Follow the finding's steps. Volcano recovers in its next cycle, and needs no restart.")],
    ),
    Runbook(
        alert=scheduling.VOLCANO_NO_CYCLES,
        meaning="The Volcano scheduler's log shows no completed cycles, but there is no evidence that jobs are "
        "affected: no PodGroup is waiting, PodGroups cannot be read, or the log level may simply be below 3.",
        impact="If the scheduler has stopped, the next job will not start.",
        diagnosis=_SCHEDULER_DIAGNOSIS_STEPS,
        mitigation=[Step("If jobs do start, set the scheduler's log level to `-v=3`."), *_SCHEDULER_MITIGATION_STEPS],
    ),
    Runbook(
        alert=scheduling.GANG_STUCK,
        meaning="A PodGroup is not enqueued, is only partly scheduled, or cannot be scheduled or bound, and waiting "
        "will not help. If the workload is listed as critical and its pods are unschedulable, "
        "GpustallWorkloadUnschedulable fires instead. That alert also replaces this one if the pods wait for "
        "cordoned or broken nodes, or for GPUs that stuck pods hold.",
        impact="The job does not start. A partly scheduled job also holds GPUs that it cannot use.",
        diagnosis=[
            Step("Find what blocks the job.", 'gpustall doctor --namespace "$NAMESPACE" --workload "$WORKLOAD"'),
            Step(
                "Read the PodGroup's conditions and events.",
                'kubectl --namespace "$NAMESPACE" describe podgroups.scheduling.volcano.sh',
            ),
            Step(
                "Check the queue's state and limits.", 'kubectl get queues.scheduling.volcano.sh "$QUEUE" --output yaml'
            ),
        ],
        mitigation=[
            Step("If the alert names a node, see [GpustallNodeRejectingPods](GpustallNodeRejectingPods.md)."),
            Step("Otherwise follow the finding's steps. To change a job's requests or queue, submit it again."),
        ],
    ),
    Runbook(
        alert=scheduling.WORKLOAD_UNSCHEDULABLE,
        meaning="A workload's pods are Pending, and will not be scheduled until something is changed or fixed. "
        "Pods that queue in a full cluster, have a scheduling gate or wait for preemption do not count. "
        "The alert has a `node` label if the pods wait for one cordoned or broken node. "
        "It is critical for workloads in `criticalNamespaces` and `criticalWorkloads`.",
        impact="The pods stay Pending until the workload or the nodes change.",
        diagnosis=[
            Step(
                "Get the finding. It names the label, taint, node or pod that is in the way, "
                "which is often not the first reason in the scheduler's message.",
                'gpustall doctor --namespace "$NAMESPACE" --workload "$WORKLOAD"',
            ),
            Step(
                "Read the scheduler's events.",
                'kubectl --namespace "$NAMESPACE" get events --field-selector reason=FailedScheduling',
            ),
            Step("Check whether a node label has changed.", "kubectl get nodes --show-labels"),
        ],
        mitigation=[
            Step(
                "If the label `shortage` is `unavailable` or `held`, the workload is correct. Fix the node or the "
                "other pod that the finding names. Do not lower the request or tolerate a health taint."
            ),
            Step("Otherwise, follow the finding's steps, which have the commands for this workload."),
        ],
    ),
)
