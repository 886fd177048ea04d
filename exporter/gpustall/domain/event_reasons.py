"""The reasons of the Events that are read."""

from gpustall.domain.event_eviction import SUCCESS_REASONS

# Every Warning is kept. A collector that needs a Normal Event adds its reason here.
NORMAL_REASONS = SUCCESS_REASONS | {
    "Pulling",
    "SandboxChanged",
    "BackOff",  # the kubelet's, for an image pull
    "TriggeredScaleUp",  # cluster-autoscaler
    "NotTriggerScaleUp",
    "Preempted",  # the scheduler's, for the victim
    "Evicted",  # Karpenter
    "ScaleDown",  # cluster-autoscaler, for a pod that it evicts
    "TaintManagerEviction",
    "Nominated",  # Karpenter
    "Unschedulable",  # Volcano, for a PodGroup that a plugin does not let it enqueue
}
# The API server leaves these out. Selectors have no OR, and each list reads every Event from etcd, so one stream
# that excludes the frequent reasons costs less than a stream for each relevant one.
FREQUENT_REASONS = frozenset(
    {
        *("Scheduled", "Created", "Started", "Killing", "AddedInterface"),
        *("SuccessfulCreate", "SuccessfulDelete", "SuccessfulRescale", "ScalingReplicaSet"),
        *("Completed", "SawCompletedJob", "Suspended", "Resumed"),
        *("CreatedWorkload", "QuotaReserved", "Admitted", "FinishedWorkload"),
    }
)
