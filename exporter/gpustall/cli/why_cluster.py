"""Reads what `why` needs from files or from a cluster."""

import asyncio
import copy
import functools
import os
from collections.abc import Sequence

from gpustall.cli.cluster import CLUSTER_GROUPS, build_collectors, list_enabled_collectors
from gpustall.cli.progress import ProgressCallback
from gpustall.cli.settings import COMMON_GROUPS, resolve_settings
from gpustall.cli.single_run import (
    LiveCluster,
    diagnose_files,
    open_cluster,
)
from gpustall.collectors.failure.reader import FailureLogSettings
from gpustall.core.options import NAMESPACE, Settings
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import SourceError
from gpustall.core.text import escape_unprintable
from gpustall.doctor.forbidden_commands import OTHER_NAMESPACES
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.domain.findings import MAX_EVIDENCE_LENGTH
from gpustall.domain.stages import Stage
from gpustall.engine.health import SourceStatus
from gpustall.engine.runner import Monitor
from gpustall.kube.credentials import find_credentials
from gpustall.kube.settings import KubeSettings
from gpustall.why.fast_paths import complete_namespace_result, complete_pod_result, read_healthy_pod
from gpustall.why.log_files import LogFile
from gpustall.why.logs import add_log_files, add_pod_logs
from gpustall.why.query import ObjectQuery
from gpustall.why.readers import WORKLOAD_KINDS, read_custom_objects
from gpustall.why.remote import Document, add_local_result
from gpustall.why.result import WhyResult, build_why_result, withhold_forbidden_commands
from gpustall.why.status import ObjectState, ObjectStatus


def query_object(
    query: ObjectQuery, settings: Settings, paths: Sequence[str], logs: Sequence[LogFile], progress: ProgressCallback
) -> WhyResult | None:
    """Returns None if there are only `logs` to read."""
    if paths:
        return add_log_files(build_why_result(query, diagnose_files(settings, paths, progress, WORKLOAD_KINDS)), logs)
    return asyncio.run(_query_live_object(query, settings, logs, progress))


async def _query_live_object(
    query: ObjectQuery, settings: Settings, logs: Sequence[LogFile], progress: ProgressCallback
) -> WhyResult | None:
    why_result = await _read_live_object(query, settings, logs, progress)
    return why_result and withhold_forbidden_commands(why_result)


async def add_own_logs(
    served: Document, query: ObjectQuery, settings: Settings, progress: ProgressCallback
) -> Document:
    """Returns an exporter's answer with the failed containers' logs, if the user has credentials for the cluster."""
    flags = {name: tuple(value.texts) for name, value in settings.explicit_values.items()}
    settings = resolve_settings([*COMMON_GROUPS, *CLUSTER_GROUPS], flags, os.environ)
    kube = settings.get_group(KubeSettings)
    if settings.get_group(FailureLogSettings).read_logs is False or find_credentials(kube) is None:
        return served
    try:
        namespace = NAMESPACE.parse(query.namespace or served["object"]["namespace"])
    except ValueError:
        return served
    settings = settings.with_groups(copy.replace(kube, namespaces=(namespace,)))
    local = await _query_live_object(copy.replace(query, namespace=namespace), settings, (), progress)
    assert local is not None
    findings = [finding for chain in local.chains[:1] for finding in chain.findings]
    lines = [escape_unprintable(line, MAX_EVIDENCE_LENGTH) for finding in findings for line in finding.workload_text]
    return add_local_result(served, local.as_json(), lines)


def build_unavailable_result(query: ObjectQuery, settings: Settings, error: SourceError) -> WhyResult:
    """Returns the state `unknown`, for an exporter that gave no answer."""
    monitor = Monitor(*build_collectors([], settings, is_continuous=False), settings)
    source = SourceStatus("why", "--server", error.state, str(error))
    result = DoctorResult(monitor.diagnose(), "the exporter", Inventory(monitor.snapshot, []))
    return WhyResult(
        query, result.with_sources([source]), ObjectStatus(ObjectState.UNKNOWN, "The exporter gave no answer.")
    )


async def _read_live_object(
    query: ObjectQuery, settings: Settings, logs: Sequence[LogFile], progress: ProgressCallback
) -> WhyResult | None:
    reads_logs = settings.get_group(FailureLogSettings).read_logs is not False
    async with open_cluster(settings) as cluster:
        if logs and cluster.credentials is None and not _has_source_without_kubernetes(cluster.settings):
            return None
        # The collector would read the logs of every failed workload.
        cluster = cluster._replace(settings=cluster.settings.with_groups(FailureLogSettings(read_logs=False)))
        why_result = add_log_files(await _query_cluster(query, cluster, progress, has_logs=bool(logs)), logs)
        if not (reads_logs and cluster.credentials):
            return why_result
        progress("Reading logs")
        async with cluster.create_client() as client:
            return await add_pod_logs(why_result, client)


def _has_source_without_kubernetes(settings: Settings) -> bool:
    return any(
        collector.is_configured(settings, has_kubernetes=False) for collector in list_enabled_collectors(settings)
    )


async def _query_cluster(
    query: ObjectQuery, cluster: LiveCluster, progress: ProgressCallback, *, has_logs: bool
) -> WhyResult:
    """Reads the pod, then its namespace, then the cluster, and stops as soon as the result cannot change."""
    if cluster.credentials is None:
        return build_why_result(query, await cluster.diagnose(progress))
    query = copy.replace(query, namespace=query.namespace or cluster.credentials.namespace)
    if cluster.settings.get_group(KubeSettings).namespaces:
        return build_why_result(*await _read_cluster(query, cluster, progress))
    namespace, may_be_healthy = query.namespace or "default", bool(query.namespace) and query.may_be_for_workload
    create_node_monitor = functools.partial(_create_node_monitor, cluster.settings)
    if has_logs:
        may_be_healthy = False
    # The activity of a pod's GPUs is judged with that of its peers, which are in its namespace.
    elif query.is_for_pod and cluster.settings.get_group(PrometheusSettings).url:
        may_be_healthy = True
    elif query.is_for_pod:
        async with cluster.create_client() as client:
            pod_result = await read_healthy_pod(client, copy.replace(query, namespace=namespace), cluster.title)
            if pod_result and (completed := await complete_pod_result(client, pod_result, create_node_monitor)):
                return completed
        may_be_healthy = pod_result is not None
    if await cluster.forbids_listing_all_pods():
        query = copy.replace(query, namespace=namespace)
        query, result = await _read_cluster(query, cluster.limit_to_namespace(namespace), progress)
        return build_why_result(query, result.with_sources([OTHER_NAMESPACES]))
    if may_be_healthy:
        namespace_result = build_why_result(
            *await _read_cluster(query, cluster.limit_to_namespace(namespace), progress)
        )
        async with cluster.create_client() as client:
            if completed := await complete_namespace_result(client, namespace_result, create_node_monitor):
                return completed
    return build_why_result(*await _read_cluster(query, cluster, progress))


def _create_node_monitor(settings: Settings) -> Monitor:
    """Returns a monitor with the one collector that finds a GPU fault in the other pods of a node, if it is enabled."""
    types = [collector for collector in list_enabled_collectors(settings) if collector.stage is Stage.ADMISSION]
    return Monitor(*build_collectors(types, settings, is_continuous=False), settings)


async def _read_cluster(
    query: ObjectQuery, cluster: LiveCluster, progress: ProgressCallback
) -> tuple[ObjectQuery, DoctorResult]:
    result = await cluster.diagnose(progress, extra_kinds=WORKLOAD_KINDS)
    async with cluster.create_client() as client:
        return await read_custom_objects(client, query, result)
