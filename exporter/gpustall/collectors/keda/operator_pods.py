"""Finds the KEDA operator among the pods."""

from gpustall.collectors.keda.settings import KedaSettings, Operator
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Slot, Snapshot
from gpustall.domain.workloads import infer_workload

DEFAULT_OPERATOR = Operator("keda", "keda-operator")
SAVED_OPERATOR: Slot[Operator] = Slot("saved KEDA operator")


def get_operator_pod_key(pod: Pod) -> bool | None:
    """Returns True for an unfinished operator pod, otherwise None. KEDA's manifests and chart both set the label."""
    return True if pod.labels.get("app") == "keda-operator" and not pod.is_finished else None


def find_operator(snapshot: Snapshot, settings: KedaSettings) -> Operator:
    pods = snapshot.objects(PODS)
    candidates = pods.grouped(get_operator_pod_key).get(True, {}).values() if pods else ()
    owners = ((pod.namespace, infer_workload(pod, pod.owner)) for pod in candidates if pod.owner)
    operators = (Operator(namespace, owner.name) for namespace, owner in owners if owner.kind == "Deployment")
    return settings.operator or snapshot.get_latest(SAVED_OPERATOR) or min(operators, default=DEFAULT_OPERATOR)


def list_down_operator_pods(snapshot: Snapshot) -> tuple[Pod, ...]:
    """Returns the operator's pods if none is ready. The pods of a managed KEDA may not be visible."""
    pods = snapshot.objects(PODS)
    candidates = pods.grouped(get_operator_pod_key).get(True, {}).values() if pods else ()
    operator_pods = tuple(pod for pod in candidates if pod.created is not None)
    return () if any(pod.ready for pod in operator_pods) else operator_pods
