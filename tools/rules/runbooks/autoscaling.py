"""Runbooks for scalers and scale-in."""

from gpustall.collectors.scale_in import causes as scale_in
from gpustall.domain.findings import Step
from tools.rules.alerts import autoscaling
from tools.rules.runbooks.model import Runbook

_SCALER_FINDINGS = Step(
    "Get the evidence and the commands that fix it. To check the trigger's query too, add `--keda.prometheus-url` and "
    "`--keda.prometheus-address`, as described in [KEDA](../collectors/keda.md).",
    'gpustall doctor --namespace "$NAMESPACE" --workload "$NAME"',
)
_SCALER = Step(
    "Read the scaler's triggers, conditions and events.", 'kubectl --namespace "$NAMESPACE" describe "$KIND" "$NAME"'
)
_KRUISE_DAEMON = Step(
    "Check that kruise-daemon, which runs the probes, is on the pods' nodes.",
    "kubectl --namespace kruise-system get pods --output wide",
)

RUNBOOKS = (
    Runbook(
        alert=autoscaling.AUTOSCALER_BROKEN,
        meaning="A KEDA ScaledObject or ScaledJob cannot follow demand, even if its `Ready` condition is True. The "
        "alert is a warning, and becomes critical when unheld Slurm jobs have also waited that long in a partition "
        "that the scaler serves. `partition` is `_several` if it serves more than one.",
        impact="Waiting jobs get no workers. With `query_empty`, KEDA may treat the missing value as 0 and remove the "
        "existing workers.",
        diagnosis=[
            _SCALER_FINDINGS,
            _SCALER,
            Step("Read the operator's logs.", "kubectl --namespace keda logs --selector app=keda-operator --tail 100"),
        ],
        mitigation=[
            Step(
                "For `stale_discovery` and `stuck_at_zero`, restart the KEDA operator. Do the same for `operator_down` "
                "if its pod is running, and for `credentials_missing` after you create what is missing.",
                "kubectl --namespace keda rollout restart deployment/keda-operator",
            ),
            Step(
                "For `query_empty` after a Slinky upgrade, let gpustall serve the legacy names, or move the trigger to "
                "the [current name](../slurm-names.md). Run the new query in Prometheus before you change the "
                "trigger."
            ),
            Step(
                "To keep a ScaledObject's current replicas while you work, pause it. Remove the annotation afterwards, "
                "because this alert does not fire for a paused scaler.",
                'kubectl --namespace "$NAMESPACE" annotate scaledobject "$NAME" autoscaling.keda.sh/paused=true',
            ),
        ],
    ),
    Runbook(
        alert=autoscaling.AUTOSCALER_AT_RISK,
        meaning="A scaler works as it is configured, but its settings leave Slurm jobs waiting or would remove their "
        "workers. This alert is never critical.",
        impact="Jobs wait although more workers would start them, or a metrics outage would scale the workers to zero.",
        diagnosis=[_SCALER_FINDINGS, _SCALER],
        mitigation=[Step("Follow the steps in the finding, which has the `kubectl` commands for this scaler.")],
    ),
    Runbook(
        alert=autoscaling.SCALE_IN_UNSAFE,
        meaning="A workload uses pod deletion costs, and they do not protect its busy pods.",
        impact="There is none yet. The next scale-in may delete busy pods and keep idle ones.",
        diagnosis=[
            Step(
                "See which pods would go first, and which annotation the controller reads.",
                'gpustall doctor --namespace "$NAMESPACE" --workload "$WORKLOAD"',
            ),
            Step(
                "List the costs that ReplicaSets read. A NodeSet reads another key, which the finding names.",
                'kubectl --namespace "$NAMESPACE" get pods --output '
                r"'custom-columns=POD:.metadata.name,COST:.metadata.annotations.controller\.kubernetes\.io/"
                "pod-deletion-cost'",
            ),
            _KRUISE_DAEMON,
        ],
        mitigation=[
            Step("Apply the remedy for the alert's cause, listed below."),
            Step("Until costs differ again, pause the workload's autoscaler or raise its minimum."),
        ],
    ),
    Runbook(
        alert=autoscaling.SCALE_IN_PROBE_BROKEN,
        meaning="An OpenKruise PodProbeMarker selects running pods, and has marked none of them.",
        impact="The pods' labels and deletion costs do not show which are busy, so a scale-in can delete busy pods.",
        diagnosis=[
            Step("See which pods it selects.", 'gpustall doctor --namespace "$NAMESPACE" --cause probe_marked_none'),
            Step("Read its probe.", 'kubectl --namespace "$NAMESPACE" get podprobemarker "$MARKER" --output yaml'),
            _KRUISE_DAEMON,
        ],
        mitigation=[Step(scale_in.MARKED_NONE.remedy), Step("Delete the marker if nothing uses it any more.")],
    ),
)
