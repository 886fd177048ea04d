"""The read-only part of the Kubernetes API that gpustall uses, over a ClusterState."""

import asyncio
import contextlib
import json
from datetime import datetime
from typing import Any

from aiohttp import web

from gpustall.demo.cluster_state import ClusterState, Object, Resource


def _build_status(code: int, reason: str, message: str) -> Object:
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def _build_not_found_error(message: str = "the server could not find the requested resource") -> web.HTTPNotFound:
    return web.HTTPNotFound(text=json.dumps(_build_status(404, "NotFound", message)), content_type="application/json")


def _encode_watch_event(type: str, item: Object) -> bytes:
    return json.dumps({"type": type, "object": item}).encode() + b"\n"


def _is_selected(item: Object, request: web.Request) -> bool:
    metadata = item["metadata"]
    selector_terms = (term.partition("=") for term in request.query.get("labelSelector", "").split(",") if term)
    return request.match_info.get("namespace") in (None, metadata.get("namespace")) and all(
        metadata.get("labels", {}).get(key) == value for key, _, value in selector_terms
    )


class ApiServer:
    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def create_application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/apis", self._handle_group_list)
        app.router.add_get("/apis/{group}", self._handle_group)
        app.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}/log", self._handle_log)
        for root in ("/api/{version}", "/apis/{group}/{version}"):
            app.router.add_get(root, self._handle_resource_list)
            app.router.add_get(root + "/{plural}", self._handle_collection)
            app.router.add_get(root + "/{plural:nodes}/{name}", self._handle_object)
            app.router.add_get(root + "/namespaces/{namespace}/{plural}", self._handle_collection)
            app.router.add_get(root + "/namespaces/{namespace}/{plural}/{name}", self._handle_object)
            app.router.add_get(root + "/namespaces/{namespace}/{plural}/{name}/scale", self._handle_scale)
        return app

    def _build_api_groups(self) -> dict[str, Object]:
        groups: dict[str, Object] = {}
        for api_version in sorted({resource.api_version for resource in self._state.resources.values()} - {"v1"}):
            name, version = api_version.split("/")
            entry = {"groupVersion": api_version, "version": version}
            groups.setdefault(name, {"name": name, "versions": [], "preferredVersion": entry})["versions"].append(entry)
        return groups

    async def _handle_group_list(self, request: web.Request) -> web.Response:
        return web.json_response({"kind": "APIGroupList", "groups": list(self._build_api_groups().values())})

    async def _handle_group(self, request: web.Request) -> web.Response:
        if group := self._build_api_groups().get(request.match_info["group"]):
            return web.json_response({"kind": "APIGroup", **group})
        raise _build_not_found_error()

    def _match_resources(self, request: web.Request) -> list[Resource]:
        api_version = "/".join(request.match_info[part] for part in ("group", "version") if part in request.match_info)
        resources = [
            resource
            for resource in self._state.resources.values()
            if resource.api_version == api_version and request.match_info.get("plural") in (None, resource.plural)
        ]
        if not resources:
            raise _build_not_found_error()
        return resources

    async def _handle_resource_list(self, request: web.Request) -> web.Response:
        resources = self._match_resources(request)
        entries = [
            {"name": resource.plural, "kind": resource.kind, "namespaced": resource.namespaced}
            for resource in resources
        ]
        entries += [
            {"name": f"{resource.plural}/scale", "kind": "Scale", "namespaced": True}
            for resource in resources
            if resource.scalable
        ]
        return web.json_response(
            {"kind": "APIResourceList", "groupVersion": resources[0].api_version, "resources": entries}
        )

    def _get_requested_object(self, request: web.Request) -> Object:
        resource, name = self._match_resources(request)[0], request.match_info["name"]
        if item := resource.objects.get((request.match_info.get("namespace", ""), name)):
            return item
        raise _build_not_found_error(f'{resource.plural} "{name}" not found')

    async def _handle_object(self, request: web.Request) -> web.Response:
        return web.json_response(self._get_requested_object(request))

    async def _handle_scale(self, request: web.Request) -> web.Response:
        item = self._get_requested_object(request)
        counts = {part: {"replicas": item.get(part, {}).get("replicas", 0)} for part in ("spec", "status")}
        return web.json_response(
            {"kind": "Scale", "apiVersion": "autoscaling/v1", "metadata": item["metadata"], **counts}
        )

    async def _handle_collection(self, request: web.Request) -> web.StreamResponse:
        resource = self._match_resources(request)[0]
        if request.query.get("watch"):
            return await self._handle_watch(request, resource)
        version, last_key = json.loads(request.query.get("continue") or f"[{self._state.version}, []]")
        keys = sorted(
            key for key, item in resource.objects.items() if key > tuple(last_key) and _is_selected(item, request)
        )
        page = keys[: int(request.query.get("limit", 0)) or None]
        metadata: dict[str, Any] = {"resourceVersion": str(version)}
        if len(page) < len(keys):
            metadata["continue"] = json.dumps([version, page[-1]])
        items = [resource.objects[key] for key in page]
        return web.json_response({"kind": f"{resource.kind}List", "metadata": metadata, "items": items})

    async def _handle_watch(self, request: web.Request, resource: Resource) -> web.StreamResponse:
        state, last_version = self._state, int(request.query["resourceVersion"])
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while state.resources.get(resource.kind) is resource:
                    changed_event = state.get_changed_event()
                    if last_version < state.compacted_version:
                        await response.write(
                            _encode_watch_event("ERROR", _build_status(410, "Expired", "too old resource version"))
                        )
                        return response
                    changes = [
                        change
                        for change in state.changes
                        if change.version > last_version and change.resource is resource
                    ]
                    last_version = state.version
                    if body := b"".join(
                        _encode_watch_event(change.type, change.item)
                        for change in changes
                        if _is_selected(change.item, request)
                    ):
                        await response.write(body)
                    await changed_event.wait()
        with contextlib.suppress(ConnectionError):
            await response.write(
                _encode_watch_event(
                    "BOOKMARK", {"kind": resource.kind, "metadata": {"resourceVersion": str(last_version)}}
                )
            )
        return response

    async def _handle_log(self, request: web.Request) -> web.StreamResponse:
        pod = request.match_info["namespace"], request.match_info["name"]
        since = datetime.fromisoformat(request.query.get("sinceTime", "1970-01-01T00:00:00Z"))
        tail = int(request.query.get("tailLines", len(self._state.log_lines)))
        lines = [line for line in self._state.log_lines if line.pod == pod and line.time >= since]
        lines = lines[max(0, len(lines) - tail) :]
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with contextlib.suppress(ConnectionError):
            while True:
                changed_event = self._state.get_changed_event()
                last_line_number = self._state.log_lines[-1].number if self._state.log_lines else 0
                await response.prepare(request)
                timestamp_format = "{:%Y-%m-%dT%H:%M:%S.%f}000Z " if request.query.get("timestamps") == "true" else ""
                if lines:
                    await response.write(
                        "".join(f"{timestamp_format.format(line.time)}{line.text}\n" for line in lines).encode()
                    )
                if request.query.get("follow") != "true":
                    break
                await changed_event.wait()
                lines = [line for line in self._state.log_lines if line.pod == pod and line.number > last_line_number]
        return response
