"""Finds the objects that a controller has created."""

from collections.abc import Iterator

from gpustall.domain.objects import Record
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import CONTROLLER_KINDS, Workload


class ChildLookup:
    """Looks up a controller's pods and child controllers. An instance is valid for one diagnosis."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._pods = snapshot.objects(PODS)
        self._controllers = [store for kind in CONTROLLER_KINDS if (store := snapshot.objects(kind)) is not None]

    def list_pods(self, namespace: str, owner: Workload, uid: str) -> list[Pod]:
        candidates = iter_owned_candidates(self._pods, namespace, owner.kind, owner.name) if self._pods else ()
        return [pod for pod in candidates if _is_child(pod, namespace, owner, uid)]

    def iter_controllers(self, namespace: str, owner: Workload, uid: str) -> Iterator[Record]:
        for store in self._controllers:
            for record in iter_owned_candidates(store, namespace, owner.kind, owner.name):
                if _is_child(record, namespace, owner, uid):
                    yield record

    def has_child_created_since(self, timestamp: float, namespace: str, owner: Workload, uid: str) -> bool:
        children = (*self.list_pods(namespace, owner, uid), *self.iter_controllers(namespace, owner, uid))
        return any(child.created is not None and child.created >= int(timestamp) for child in children)


def _is_child(record: Record, namespace: str, owner: Workload, uid: str) -> bool:
    owner_reference = record.owner
    if owner_reference is None or (record.namespace, owner_reference.kind, owner_reference.name) != (
        namespace,
        owner.kind,
        owner.name,
    ):
        return False
    return not uid or owner_reference.uid in ("", uid)
