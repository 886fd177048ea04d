"""The objects that a pod names and that must exist at admission. Only their metadata is read."""

from gpustall.collectors.creation.creation_errors import RefusalCause
from gpustall.domain.objects import Kind, Record, WireObject, extract_record_fields


def _convert_metadata(wire: WireObject) -> Record:
    return Record(**extract_record_fields(wire.metadata) | {"uid": "", "owner": None})


def _build_kind(kind: str, group: str, plural: str, *, is_namespaced: bool) -> Kind[Record]:
    return Kind(
        kind=kind,
        group=group,
        plural=plural,
        wire_type=WireObject,
        convert=_convert_metadata,
        versions=("v1", "v1beta1") if group else ("v1",),
        is_namespaced=is_namespaced,
        is_optional=True,
        metadata_only=True,
    )


SERVICE_ACCOUNTS = _build_kind("ServiceAccount", "", "serviceaccounts", is_namespaced=True)
PRIORITY_CLASSES = _build_kind("PriorityClass", "scheduling.k8s.io", "priorityclasses", is_namespaced=False)
RUNTIME_CLASSES = _build_kind("RuntimeClass", "node.k8s.io", "runtimeclasses", is_namespaced=False)

NAMED_KINDS = {
    RefusalCause.SERVICE_ACCOUNT_MISSING: SERVICE_ACCOUNTS,
    RefusalCause.PRIORITY_CLASS_MISSING: PRIORITY_CLASSES,
    RefusalCause.RUNTIME_CLASS_MISSING: RUNTIME_CLASSES,
}
