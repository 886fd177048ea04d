"""The runbook for refused pods."""

from gpustall.domain.findings import Step
from tools.rules.alerts.creation import POD_CREATION_REFUSED
from tools.rules.runbooks.model import Runbook

RUNBOOKS = (
    Runbook(
        alert=POD_CREATION_REFUSED,
        meaning="A controller wants pods and cannot create them. A quota that other workloads use does not count. An "
        "unavailable webhook or a stopped Volcano controller is one alert, with no namespace or workload label. "
        'It has `webhook="kueue"` if the webhook belongs to Kueue.',
        impact="The workload runs short of pods or not at all, and has no Pending pod to show it. A rollout cannot "
        "finish, and a node autoscaler sees no demand.",
        diagnosis=[
            Step("Get the API server's error, the numbers and the steps.", "gpustall doctor"),
            Step("Read the refusals themselves.", "kubectl get events -A --field-selector reason=FailedCreate"),
            Step(
                "For a quota or a LimitRange, compare the limits with what is in use.",
                'kubectl -n "$NAMESPACE" describe resourcequota,limitrange',
            ),
            Step(
                "For a webhook, find its configuration, and then check the pods behind its Service.",
                "kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations",
            ),
        ],
        mitigation=[
            Step("Apply the fix for the cause. A Job's pod template cannot be changed, so submit a corrected Job."),
            Step(
                "Restore a webhook's server instead of setting its failurePolicy to Ignore, which would admit pods "
                "without its checks or changes."
            ),
            Step(
                "A controller can take 17 minutes to try again. Changing any annotation on the ReplicaSet, StatefulSet "
                "or DaemonSet makes it try at once."
            ),
        ],
    ),
)
