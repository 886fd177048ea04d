"""Finds the objects of a controller, through one index for all collectors."""

from collections.abc import Iterator

from gpustall.domain.objects import Record
from gpustall.domain.store import Store

# An index with an entry for each owner would cost a dictionary for each of 150,000 one-pod Jobs.
_BUCKET_COUNT = 4096


def _get_name_prefix(kind: str, name: str) -> str:
    """Returns `name` without a ReplicaSet's hash, so that a Deployment and its ReplicaSets share a prefix."""
    return name.rpartition("-")[0] if kind == "ReplicaSet" else name


def _get_bucket(namespace: str, name_prefix: str) -> int:
    return hash((namespace, name_prefix)) % _BUCKET_COUNT


def get_owner_bucket(record: Record) -> int | None:
    """Returns the record's bucket, for `Store.get_compact_index`.

    A collector requests that index in its constructor, so that it is built incrementally during the first list.
    """
    owner = record.owner
    return _get_bucket(record.namespace, _get_name_prefix(owner.kind, owner.name)) if owner else None


def iter_owned_candidates[R: Record](store: Store[R], namespace: str, kind: str, name: str) -> Iterator[R]:
    """Yields all objects of the controller and of its ReplicaSets, plus some whose controller has a similar name."""
    name_prefix = _get_name_prefix(kind, name)
    for record in store.get_compact_index(get_owner_bucket).get(_get_bucket(namespace, name_prefix), {}).values():
        if record.namespace == namespace and record.owner and record.owner.name.startswith(name_prefix):
            yield record
