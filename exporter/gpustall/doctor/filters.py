"""Rejects a filter that names something unknown, since an empty report would look like a healthy cluster."""

from collections.abc import Iterable

from gpustall.collectors.registry import load_collector_types
from gpustall.core.options import SettingsError
from gpustall.core.text import escape_unprintable
from gpustall.doctor.inventory import MAX_SUGGESTIONS, suggest_names
from gpustall.doctor.result import DoctorResult
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS, Pod
from gpustall.engine.filters import FindingFilter


def check_cause(cause: str) -> None:
    cause_names = {declared_cause.name for collector in load_collector_types() for declared_cause in collector.causes}
    if cause not in cause_names:
        hint = _format_suggestions(
            [*suggest_names(cause, cause_names), *sorted(name for name in cause_names if cause in name)]
        )
        raise _build_error(f"--cause: there is no cause named {cause}.{hint or ' docs/causes.md lists the causes.'}")


def check_object_filters(finding_filter: FindingFilter, result: DoctorResult, *, namespace_exists: bool | None) -> None:
    """Raises SettingsError if `finding_filter` names an unknown namespace, node or workload.

    `namespace_exists` is the API server's response, or None. If a list failed, the report says that instead.
    """
    inventory, findings = result.inventory, result.diagnosis.findings
    records = inventory.records
    subject = "the files have" if inventory.from_files else "gpustall found"
    failed_resources = {
        source.source.partition("/")[0]
        for source in result.diagnosis.sources
        if source.is_failing and not source.is_collector_specific
    }
    workloads = {(object_id.namespace, object_id.name) for object_id in records if object_id.namespace}
    workloads.update(workload for finding in findings for workload in finding.workloads)

    namespaces = {namespace for namespace, _ in workloads} | {finding.namespace for finding in findings} - {""}
    if finding_filter.namespace and finding_filter.namespace not in namespaces and not namespace_exists:
        hint = _build_hint(finding_filter.namespace, namespaces)
        if namespace_exists is False:
            raise _build_error(f"--namespace: {subject} no namespace named {finding_filter.namespace}.{hint}")
        if PODS.name not in failed_resources:
            raise _build_error(
                f"--namespace: {subject} no pods or workloads in namespace {finding_filter.namespace}.{hint}"
            )

    nodes = {object_id.name for object_id in records if object_id.kind == NODES.kind}
    nodes.update(record.node for record in records.values() if isinstance(record, Pod) and record.node)
    nodes.update(node for finding in findings for node in finding.nodes)
    if finding_filter.node and finding_filter.node not in nodes and NODES.name not in failed_resources:
        raise _build_error(
            f"--node: {subject} no node named {finding_filter.node}.{_build_hint(finding_filter.node, nodes)}"
        )

    name = finding_filter.workload.rpartition("/")[2]
    names = {workload_name for namespace, workload_name in workloads if finding_filter.namespace in ("", namespace)}
    if name and name not in names and PODS.name not in failed_resources:
        other_namespaces = ", ".join(
            sorted(namespace for namespace, workload_name in workloads if workload_name == name)[:MAX_SUGGESTIONS]
        )
        # Pods and ReplicaSets are not suggested, because they would displace their workloads.
        owned_names = {object_id.name for object_id in records if inventory.list_ancestors(object_id)}
        hint = f" There is one in: {other_namespaces}." if other_namespaces else _build_hint(name, names - owned_names)
        scope = f" in namespace {finding_filter.namespace}" if finding_filter.namespace else ""
        raise _build_error(f"--workload: {subject} no workload named {name}{scope}.{hint}")


def _build_hint(name: str, known_names: set[str]) -> str:
    name_list = ", ".join(sorted(known_names)[:10]) + (
        f" and {len(known_names) - 10:,} more" if len(known_names) > 10 else ""
    )
    return _format_suggestions(suggest_names(name, known_names)) or (
        f" Known names: {name_list}." if known_names else ""
    )


def _format_suggestions(names: Iterable[str]) -> str:
    name_list = ", ".join(list(dict.fromkeys(names))[:MAX_SUGGESTIONS])
    return f" Did you mean {name_list}?" if name_list else ""


def _build_error(text: str) -> SettingsError:
    return SettingsError(escape_unprintable(text, 2000))
