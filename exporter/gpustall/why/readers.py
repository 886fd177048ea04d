"""Reads the objects that `why` needs beyond the collectors' sources."""

import asyncio
import copy
from collections.abc import Iterator
from typing import Any

from gpustall.core.sources import SourceError, SourceState
from gpustall.core.supervisor import read_once_supervised
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.domain.custom_objects import build_custom_kind, is_custom_group
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import Kind
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import CONTROLLER_KINDS
from gpustall.engine.health import SourceStatus
from gpustall.kube.client import KubeClient, build_api_path
from gpustall.kube.discovery import APIGroup, APIGroupList, APIResource, APIResourceList
from gpustall.kube.watch import Watch
from gpustall.why.lookup import list_matches
from gpustall.why.query import ObjectQuery

# These are read regardless of which collectors are enabled.
WORKLOAD_KINDS: tuple[Kind[Any], ...] = (PODS, NODES, *CONTROLLER_KINDS)


async def read_custom_objects(
    client: KubeClient, query: ObjectQuery, result: DoctorResult
) -> tuple[ObjectQuery, DoctorResult]:
    """Adds an operator's own kind, and the kinds between it and its pods, such as the RayCluster of a RayJob.

    Returns `query`, with a short kind name expanded, and `result` with the added objects.
    """
    inventory = result.inventory
    matches = list_matches(query, inventory)
    is_known = query.kind and any(query.matches_kind(kind.kind, kind.group) for kind in inventory.kinds)
    if not query.may_be_for_workload or (matches and all(inventory.get_record(object_id) for object_id in matches)):
        return query, result
    try:
        served_kinds = await _read_served_kinds(client)
    except SourceError as error:
        return query, result.with_sources([SourceStatus("why", "discovery", error.state, str(error))])

    requested_keys = set()
    for (group, kind), resource in served_kinds.items():
        if not is_known and query.kind in (resource.name, *resource.short_names):
            expanded_query = copy.replace(query, kind=kind.lower())
            if expanded_query.matches_kind(kind, group):
                query = copy.replace(expanded_query, group=group)
        if query.kind and query.matches_kind(kind, group):
            requested_keys.add((group, kind))
    snapshot, kinds = inventory.snapshot, list(inventory.kinds)
    while unread_keys := (
        (requested_keys | set(_iter_unread_owner_kinds(inventory, query))) & served_kinds.keys()
    ) - _get_kind_keys(kinds):
        added_kinds = [
            build_custom_kind(
                kind, group, served_kinds[group, kind].name, namespaced=served_kinds[group, kind].namespaced
            )
            for group, kind in sorted(unread_keys)
        ]
        watches = [
            Watch(client, kind, snapshot.get_store(kind), scope)
            for kind in added_kinds
            for scope in snapshot.get_store(kind).sources
        ]
        await asyncio.gather(*map(read_once_supervised, watches))
        sources = (source for watch in watches for source in watch.sources)
        result = result.with_sources(
            [SourceStatus.from_source("why", source, is_collector_specific=False) for source in sources]
        )
        kinds += added_kinds
        inventory = Inventory(snapshot, kinds)
    return query, copy.replace(result, inventory=inventory)


def _get_kind_keys(kinds: list[Kind[Any]]) -> set[tuple[str, str]]:
    return {(kind.group, kind.kind) for kind in kinds}


def _iter_unread_owner_kinds(inventory: Inventory, query: ObjectQuery) -> Iterator[tuple[str, str]]:
    for object_id, record in inventory.records.items():
        if record is None and query.namespace in ("", object_id.namespace):
            yield object_id.group, object_id.kind


async def _read_served_kinds(client: KubeClient) -> dict[tuple[str, str], APIResource]:
    """Returns custom resources by group and kind, each from the most preferred version that serves it."""

    async def read_resources(group: APIGroup) -> list[APIResource]:
        paths = (build_api_path(f"{group.name}/{group_version.version}") for group_version in reversed(group.versions))
        try:
            lists = [await client.get_as(APIResourceList, path) for path in paths]
        except SourceError as error:
            if error.state is SourceState.THROTTLED:
                raise
            # An aggregated API that is down must not hide the other groups.
            return []
        return [
            resource
            for resource_list in lists
            for resource in resource_list.resources or ()
            if "/" not in resource.name
        ]

    groups = [group for group in (await client.get_as(APIGroupList, "/apis")).groups if is_custom_group(group.name)]
    resources_by_group = await asyncio.gather(*map(read_resources, groups))
    return {
        (group.name, resource.kind): resource
        for group, resources in zip(groups, resources_by_group, strict=True)
        for resource in resources
    }
