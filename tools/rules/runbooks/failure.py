"""Runbooks for failed work."""

from gpustall.domain.findings import Step
from tools.rules.alerts.failure import NODE_FAILING_WORKLOADS, WORKLOAD_FAILING
from tools.rules.runbooks.model import Runbook
from tools.rules.runbooks.nodes import CHECK_DRIVER, DRAIN, UNCORDON

RUNBOOKS = (
    Runbook(
        alert=NODE_FAILING_WORKLOADS,
        meaning="Two or more workloads failed first on one node, with a GPU hardware error or in a way that they do "
        "not fail elsewhere. [The collector's page](../collectors/failure.md#how-it-decides) has the rules. It does "
        "not start for a cordoned node, or for a GPU fault that another alert already reports.",
        impact="The node looks healthy, so it gets the next job too. One failed rank ends a job on all of its nodes.",
        diagnosis=[
            Step("Get the workloads, their error and the steps.", 'gpustall doctor --node "$NODE"'),
            Step("Look for Xid errors, and for a full or failing disk, in the node's kernel log."),
            CHECK_DRIVER,
        ],
        mitigation=[
            Step(
                "If the node is faulty, cordon it. This also resolves the alert, which otherwise lasts until "
                "`--failure.window` after the failures.",
                'kubectl cordon "$NODE"',
            ),
            DRAIN,
            Step("Tell the workloads' owners to submit them again unchanged."),
            UNCORDON,
        ],
    ),
    Runbook(
        alert=WORKLOAD_FAILING,
        meaning="A GPU workload has failed or been preempted three times in succession and still retries, or one of "
        "its ranks has failed and the others still hold GPUs. One failure that ends a job raises no alert. The alert "
        "has a `node` label where the node may be at fault. It replaces GpustallPodsNotStarting for a crash loop "
        "whose error gpustall recognises.",
        impact="Each attempt loses the work since its last checkpoint. The other ranks' GPUs do no work.",
        diagnosis=[
            Step(
                "Get the pod that failed first, its error and the fix. Unlike the exporter by default, this reads "
                "the failed containers' logs, so its cause can be more specific than the alert's.",
                'gpustall doctor --namespace "$NAMESPACE"',
            ),
            Step("If the alert names a node, check that too.", 'gpustall doctor --node "$NODE"'),
        ],
        mitigation=[
            Step("Fix what the finding names in the rank that failed first. The other ranks' timeouts are its effect."),
            Step(
                "If the other ranks still run, check in their logs that they make no progress, since an elastic job "
                "can continue. Then restart or suspend the job, which frees their GPUs."
            ),
            Step("If it is preempted, raise its priority, give it quota of its own, or save checkpoints more often."),
        ],
    ),
)
