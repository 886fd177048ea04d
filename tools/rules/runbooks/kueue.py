"""The runbook for Workloads that Kueue cannot admit."""

from gpustall.domain.findings import Step
from tools.rules.alerts.kueue import WORKLOAD_STUCK
from tools.rules.runbooks.model import Runbook

RUNBOOKS = (
    Runbook(
        alert=WORKLOAD_STUCK,
        meaning="Kueue will not admit a Workload until someone changes the job or the queue. The label `cause` says "
        "why. Waiting for Workloads that will end, for an admission check that can pass, or in a stopped queue does "
        "not count. The alert has no `namespace` when the fault is the ClusterQueue's or the controller's.",
        impact="The job stays suspended, or its pods stay gated. At the head of a StrictFIFO queue, it also blocks "
        "every Workload behind it, even while the queue's GPUs are idle.",
        diagnosis=[
            Step("Get the job, the amounts asked for and allowed, and the steps.", "gpustall doctor"),
            Step(
                "Read the QuotaReserved condition of the namespace's Workloads.",
                'kubectl -n "$NAMESPACE" describe workloads.kueue.x-k8s.io',
            ),
            Step(
                "Read the queue's quotas and its Active condition.",
                'kubectl describe clusterqueues.kueue.x-k8s.io "$CLUSTER_QUEUE"',
            ),
        ],
        mitigation=[
            Step(
                "If the job asks for what the queue cannot give, have its owner submit it again with a fitting request."
            ),
            Step("If services or the workload's own pods hold the quota, scale one in or raise the quota."),
            Step("If a queue, flavor or admission check is missing, create it. Kueue then resumes by itself."),
            Step(
                "If the Workload blocks a StrictFIFO queue, set its `spec.active` to `false` so that the rest can run. "
                "The finding has the command."
            ),
            Step("Do not resume the Job or remove the pods' scheduling gate by hand. That bypasses the quota."),
        ],
    ),
)
