"""Makes the requests that KEDA makes: API discovery for the target's kind, then the target's scale subresource."""

import asyncio
from collections.abc import Mapping
from copy import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from gpustall.collectors.keda.probe_results import (
    ReportedStatus,
    TargetOutcome,
    TargetRequest,
    TargetResponse,
    TargetResults,
    build_reported_status,
)
from gpustall.collectors.keda.scalers import SCALED_OBJECTS, Target, get_probe_idle_state
from gpustall.collectors.keda.settings import KedaSettings
from gpustall.core.http import MIB
from gpustall.core.poller import KeyedPoller, RequestOptions
from gpustall.core.sources import SourceError, SourceState
from gpustall.domain.objects import Int64, Wire, to_timestamp
from gpustall.domain.snapshot import Snapshot
from gpustall.kube.client import ApiError, KubeClient, Permission, build_api_path
from gpustall.kube.decoding import decode_json
from gpustall.kube.discovery import APIGroup, APIResource, APIResourceList

MAX_BODY_BYTES = 4 * MIB
MAX_VERSIONS = 10
# Discovery older than this cannot explain a 404: the CRD may just have changed.
_MAX_DISCOVERY_AGE_SECONDS = 2.0


class _ScaleMeta(Wire):
    creation_timestamp: datetime | None = None


class _ScaleSpec(Wire):
    # The API server omits the field if it is 0.
    replicas: Int64 = 0


class _Scale(Wire):
    kind: str
    metadata: _ScaleMeta
    spec: _ScaleSpec = msgspec.field(default_factory=_ScaleSpec)


class _DiscoveryCacheEntry(NamedTuple):
    fetch_time: float
    document: object


class TargetProbe(KeyedPoller[TargetRequest, ReportedStatus, TargetResponse]):
    def __init__(self, snapshot: Snapshot, results: TargetResults, settings: KedaSettings, kube: KubeClient) -> None:
        super().__init__(results, settings.schedule)
        self._snapshot = snapshot
        self._settings = settings
        self._kube = kube
        self._discovery: dict[str, _DiscoveryCacheEntry] = {}
        self._pending_discoveries: dict[str, asyncio.Event] = {}

    def list_requests(self) -> Mapping[TargetRequest, RequestOptions[ReportedStatus]]:
        return {
            TargetRequest(scaler.name, scaler.target): RequestOptions(
                build_reported_status(scaler), scaler.reports_failure
            )
            for scaler in self._snapshot.objects(SCALED_OBJECTS) or ()
            if scaler.target
        }

    def is_unhealthy(self, response: TargetResponse) -> bool:
        return response.outcome is not TargetOutcome.SCALABLE or (response.claim.should_run and not response.replicas)

    def get_idle_state(self) -> tuple[SourceState, str] | None:
        detail = "there are no ScaledObjects to probe"
        return get_probe_idle_state(self._snapshot, [SCALED_OBJECTS], detail)

    async def send_request(self, request: TargetRequest, context: ReportedStatus) -> TargetResponse:
        target, reported_status = request.target, context
        discovery_response = await self._resolve_kind(target, reported_status, self._settings.interval)
        if discovery_response.outcome is not TargetOutcome.SCALABLE:
            return discovery_response
        try:
            return await self._read_scale(target, discovery_response)
        except ApiError as error:
            if error.code != 404:
                raise
            # Only a Status proves that the object is missing. A bare 404 means that the API version is gone.
            discovery_response = await self._resolve_kind(
                target, reported_status, _MAX_DISCOVERY_AGE_SECONDS if "not found" in error.message else 0
            )
            if discovery_response.outcome is not TargetOutcome.SCALABLE:
                return discovery_response
            if not error.message:
                raise
            return replace(discovery_response, outcome=TargetOutcome.MISSING)

    async def _read_scale(self, target: Target, discovery_response: TargetResponse) -> TargetResponse:
        path = build_api_path(
            target.api_version, "namespaces", target.namespace, discovery_response.plural, target.name, "scale"
        )
        scale = await self._read_document(
            _Scale, path, Permission("get", f"{discovery_response.plural}/scale", target.group, target.namespace)
        )
        if scale.kind != "Scale":
            raise SourceError(SourceState.INVALID_RESPONSE, f"the scale of {target} is not a Scale object")
        return replace(
            discovery_response, replicas=scale.spec.replicas, created=to_timestamp(scale.metadata.creation_timestamp)
        )

    async def _resolve_kind(self, target: Target, reported_status: ReportedStatus, max_age: float) -> TargetResponse:
        """Checks the kind in API discovery. A kind with no scale subresource gives the same 404 as a missing object."""
        resource_list = await self._read_discovery(APIResourceList, build_api_path(target.api_version), max_age)
        resource = _find_resource(resource_list, target.kind)
        if resource_list is None or resource is None:
            versions = await self._list_other_versions(target, max_age)
            outcome = TargetOutcome.VERSION_NOT_SERVED if versions else TargetOutcome.KIND_NOT_SERVED
            return TargetResponse(outcome, reported_status, served_in=versions)
        if not resource.namespaced:
            return TargetResponse(TargetOutcome.CLUSTER_SCOPED, reported_status, resource.name)
        has_scale = any(entry.name == f"{resource.name}/scale" for entry in resource_list.resources or ())
        return TargetResponse(
            TargetOutcome.SCALABLE if has_scale else TargetOutcome.NO_SCALE, reported_status, resource.name
        )

    async def _list_other_versions(self, target: Target, max_age: float) -> tuple[str, ...]:
        """Returns the other API versions that serve the target's kind. A group's versions can have different kinds."""
        versions = []
        for api_version in (await self._list_group_versions(target.group, max_age))[:MAX_VERSIONS]:
            if api_version != target.api_version:
                resource_list = await self._read_discovery(APIResourceList, build_api_path(api_version), max_age)
                if resource_list is None or _find_resource(resource_list, target.kind):
                    versions.append(api_version)
        return tuple(versions)

    async def _list_group_versions(self, name: str, max_age: float) -> list[str]:
        if not name:
            return ["v1"]
        group = await self._read_discovery(APIGroup, build_api_path(f"{name}/").removesuffix("/"), max_age)
        return [version.group_version for version in group.versions] if group else []

    async def _read_discovery[T](self, struct_type: type[T], path: str, max_age: float) -> T | None:
        """Returns the discovery document at `path`, or None for a 404. Concurrent calls share one request."""
        now = self._snapshot.clock.get_monotonic_time()
        if path in self._pending_discoveries:
            await self._pending_discoveries[path].wait()
        cached = self._discovery.get(path)
        if (
            cached
            and now - cached.fetch_time < max_age
            and (cached.document is None or isinstance(cached.document, struct_type))
        ):
            return cached.document
        done = self._pending_discoveries[path] = asyncio.Event()
        try:
            document: T | None = await self._read_document(struct_type, path)
        except ApiError as error:
            if error.code != 404:
                raise
            document = None
        finally:
            self._pending_discoveries.pop(path, None)
            done.set()
        self._discovery = {
            key: entry for key, entry in self._discovery.items() if now - entry.fetch_time < self._settings.interval
        }
        self._discovery[path] = _DiscoveryCacheEntry(self._snapshot.clock.get_monotonic_time(), document)
        return document

    async def _read_document[T](self, struct_type: type[T], path: str, permission: Permission | None = None) -> T:
        await self.limiter.wait()
        try:
            async with asyncio.timeout(self._settings.timeout):
                # In a continuous run, the poller backs off and repeats the probe.
                retry = not self._snapshot.is_continuous
                body = await self._kube.get(path, permission=permission, limit=MAX_BODY_BYTES, retry=retry)
                return decode_json(struct_type, body)
        except TimeoutError:
            raise SourceError(SourceState.UNREACHABLE, "the request to the API server timed out") from None


def _find_resource(resource_list: APIResourceList | None, kind: str) -> APIResource | None:
    """Returns the resource for `kind`, or None. Like KEDA's REST mapper, accepts the kind in lower case."""
    resources = (resource_list.resources if resource_list else None) or ()
    return next(
        (entry for entry in resources if "/" not in entry.name and kind in (entry.kind, entry.kind.lower())), None
    )
