"""Why a pod has no node."""

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.domain.findings import Causes

CAUSES = Causes("scheduling")


def _declare_cause(cause: WaitCause, meaning: str, remedy: str) -> None:
    CAUSES.add(cause.value, meaning, remedy)


_CAPACITY_REMEDY = "Compare the request with what the nodes have. If they are only busy, wait or add nodes."

_declare_cause(WaitCause.INSUFFICIENT_CPU, "No eligible node has the CPU that the pod requests.", _CAPACITY_REMEDY)
_declare_cause(
    WaitCause.INSUFFICIENT_MEMORY, "No eligible node has the memory that the pod requests.", _CAPACITY_REMEDY
)
_declare_cause(
    WaitCause.INSUFFICIENT_GPU,
    "No eligible node has the GPUs that the pod requests.",
    "Check that the nodes advertise all of their GPUs, and that the pods which hold them are running. "
    "If so, wait or add nodes.",
)
_declare_cause(
    WaitCause.INSUFFICIENT_EPHEMERAL_STORAGE,
    "No eligible node has the ephemeral storage that the pod requests.",
    _CAPACITY_REMEDY,
)
_declare_cause(
    WaitCause.INSUFFICIENT_HUGEPAGES,
    "No eligible node has the huge pages that the pod requests.",
    "Reserve huge pages of that size on the nodes, or lower the request.",
)
_declare_cause(
    WaitCause.INSUFFICIENT_EXTENDED_RESOURCE,
    "No eligible node has an extended resource that the pod requests, such as a MIG slice or a NIC.",
    "Check the resource's name, and that its device plugin advertises it. If it is only in use, wait.",
)
_declare_cause(
    WaitCause.TOO_MANY_PODS,
    "The eligible nodes are at their maxPods limit.",
    "Wait, add nodes, or raise the kubelet's maxPods.",
)
_declare_cause(
    WaitCause.NODE_SELECTOR,
    "No node has the labels in the pod's nodeSelector.",
    "Compare the nodeSelector with the nodes' labels, and correct whichever is wrong.",
)
_declare_cause(
    WaitCause.NODE_AFFINITY,
    "No node matches the pod's required node affinity.",
    "Compare the node affinity with the nodes' labels, and correct whichever is wrong.",
)
_declare_cause(
    WaitCause.TAINT,
    "The nodes that the pod could use have a taint that it does not tolerate.",
    "Find out why the nodes are tainted. If the taint reports a fault, fix the node. "
    "If it reserves the nodes for pods like this one, add a toleration.",
)
_declare_cause(
    WaitCause.CORDONED,
    "The nodes that the pod could use are cordoned, or an autoscaler is removing them.",
    "Find out why the nodes are cordoned. Uncordon them when that work is finished, or add nodes.",
)
_declare_cause(
    WaitCause.NODE_NOT_READY,
    "The nodes that the pod could use are NotReady, unreachable, or under memory, disk or PID pressure.",
    "Read the nodes' conditions, and fix or replace them. A node that has just joined may only need time.",
)
_declare_cause(WaitCause.NO_NODES, "The cluster has no nodes.", "Add nodes, or find out why they do not register.")
_declare_cause(
    WaitCause.NODE_MISSING,
    "The pod's nodeName names a node that does not exist.",
    "Correct or remove nodeName in the pod's template.",
)
_declare_cause(
    WaitCause.HOST_PORT,
    "A host port that the pod needs is in use on the eligible nodes.",
    "Change or remove the hostPort, run fewer replicas, or add nodes.",
)
_declare_cause(
    WaitCause.POD_AFFINITY,
    "No eligible node is near the pods that the pod's affinity requires.",
    "Start those pods where this one can run, or change the affinity from required to preferred.",
)
_declare_cause(
    WaitCause.POD_ANTI_AFFINITY,
    "The anti-affinity of the pod, or of running pods, excludes every eligible node.",
    "Add nodes, run fewer replicas, or change the anti-affinity from required to preferred.",
)
_declare_cause(
    WaitCause.TOPOLOGY_SPREAD,
    "Every eligible node would break a topology spread constraint, or lacks its topology label.",
    "Add capacity in the domain with the fewest pods, or set whenUnsatisfiable to ScheduleAnyway.",
)
_declare_cause(
    WaitCause.VOLUME_MISSING,
    "A PersistentVolumeClaim of the pod, or its volume, does not exist or is being deleted.",
    "Check the claim's name in the pod's template. If it is right, create or restore the claim.",
)
_declare_cause(
    WaitCause.VOLUME_UNBOUND,
    "A PersistentVolumeClaim of the pod is not bound to a volume.",
    "Read the claim's events, and check its StorageClass and provisioner.",
)
_declare_cause(
    WaitCause.VOLUME_NODE_AFFINITY,
    "The pod's volume can only be attached to nodes that cannot take the pod.",
    "Free or add a node in the volume's zone.",
)
_declare_cause(
    WaitCause.VOLUME_CAPACITY,
    "No eligible node has enough storage to provision the pod's volume.",
    "Add storage, or request a smaller volume.",
)
_declare_cause(
    WaitCause.VOLUME_CONFLICT,
    "Another pod uses one of the pod's volumes, which cannot be shared.",
    "Find the pod that uses the claim. Wait for it to end, or give this pod its own claim.",
)
_declare_cause(
    WaitCause.VOLUME_LIMIT,
    "The eligible nodes are at their limit of attached volumes.",
    "Add nodes, or wait for pods with volumes to end.",
)
_declare_cause(
    WaitCause.DRA,
    "A ResourceClaim of the pod is missing or cannot be allocated.",
    "Check that the claim or its template and the DeviceClass exist, and that its selectors match a free device.",
)
_declare_cause(
    WaitCause.UNSUPPORTED_FEATURE,
    "The pod needs a feature that no eligible node supports.",
    "Enable the feature on the nodes, or stop using it in the pod.",
)
_declare_cause(
    WaitCause.SCHEDULING_GATE,
    "The pod has a scheduling gate. Job queues such as Kueue set one until they admit the job.",
    "Check the controller that owns the gate. Removing the gate by hand bypasses that controller's quota.",
)
_declare_cause(
    WaitCause.PREEMPTION_IN_PROGRESS,
    "The pod has been nominated for a node, and waits for preempted pods to leave it.",
    "Wait. If this lasts, look for pods that are stuck in Terminating on that node.",
)
_declare_cause(
    WaitCause.GANG_INCOMPLETE,
    "The pod waits for other members of its gang, which do not exist or could not be read.",
    "Read the events of the pods' owner to see why the other members are not created.",
)
_declare_cause(
    WaitCause.QUEUE_QUOTA,
    "The pod's queue has no quota left for it.",
    "Compare the request with the queue's quota. Wait for the queue's other jobs, or raise the quota.",
)
_declare_cause(
    WaitCause.QUEUE_UNAVAILABLE,
    "The pod's queue does not exist or is closed.",
    "Create or reopen the queue, or submit the job to another one.",
)
_declare_cause(
    WaitCause.PODGROUP_MISSING,
    "The pod names a PodGroup that does not exist.",
    "Create the PodGroup, or correct the pod's schedulingGroup or its scheduling.k8s.io/group-name annotation.",
)
_declare_cause(
    WaitCause.PODGROUP_MISMATCH,
    "The pods of a gang differ from their PodGroup, or from one another, in priority, preemption policy or scheduler.",
    "Give the PodGroup and all of its pods the same priorityClassName, and the pods the same schedulerName.",
)
_declare_cause(
    WaitCause.NETWORK_TOPOLOGY,
    "No Volcano HyperNode that the gang's network topology allows can hold the gang.",
    "Compare the gang's size with the HyperNodes. Raise highestTierAllowed, use mode soft, or request less.",
)
_declare_cause(
    WaitCause.BIND_FAILED,
    "The scheduler chose a node, but could not bind the pod to it.",
    "Read the error. It often comes from an admission policy, a webhook, or a GPU-sharing scheduler's extender.",
)
_declare_cause(
    WaitCause.GANG_DEADLOCK,
    "Two or more multi-pod jobs each hold part of the nodes, and none can get the rest.",
    "Suspend one of them until the others have started. To prevent it, use gang scheduling.",
)
_declare_cause(
    WaitCause.ROLLOUT_DEADLOCK,
    "A Deployment's rolling update waits for a new pod, which needs the GPUs that the old pods hold.",
    "Set maxUnavailable to 1 so that an old pod stops first, or add GPUs for one more pod.",
)
_declare_cause(
    WaitCause.NO_SCHEDULER,
    "The scheduler that the pod names has not handled it, or any other pod since it was created.",
    "Check the pod's schedulerName, and that this scheduler is running.",
)
_declare_cause(
    WaitCause.UNKNOWN,
    "The pod has no node, and the objects and the scheduler's message do not show a single cause.",
    "Read the pod's events, and the scheduler's log.",
)
