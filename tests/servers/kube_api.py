"""A small client for the Kubernetes API that takes and returns plain dictionaries."""

import json
import select
import threading
import time
from urllib.parse import urlencode

from tests.servers import web


class KubeApiError(AssertionError):
    """An error response of the API server. It is an AssertionError so that `wait_until` retries."""

    def __init__(self, action, response):
        super().__init__(f"{action}: HTTP {response.status}: {response.text[:2000]}")
        self.status = response.status


def make_reference(api_version, kind, name, namespace=None):
    """Returns an object with only its type and name. A namespaced kind defaults to the `default` namespace."""
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


class KubeApi:
    def __init__(self, url, token, tls):
        self.url = url
        self.token = token
        self.tls = tls
        self._connection = web.create_connection(url, tls=tls)
        self._lock = threading.Lock()
        self._resources = {}

    def send(self, method, path, body=None, *, content_type="application/json", token=None, **query):
        """Sends a request over the persistent connection, and returns the response whatever its status."""
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": content_type}
        payload = None if body is None else json.dumps(body, default=_format_timestamp).encode()
        target = f"{path}?{urlencode(query)}" if query else path
        with self._lock:
            if self._is_closed_by_server():
                self._connection.close()
            return web.send_on_connection(self._connection, method, target, payload, headers)

    def call(self, method, path, body=None, **options):
        """Sends a request, retrying on HTTP 429, and returns the decoded body. An error raises KubeApiError."""
        response = self.send(method, path, body, **options)
        for _ in range(30):
            if response.status != 429:  # as when a new kind's watch cache is still filling
                break
            time.sleep(0.5)
            response = self.send(method, path, body, **options)
        if response.status >= 300:
            raise KubeApiError(f"{method} {path}", response)
        return response.json()

    def create(self, item, **query):
        """Creates the object. If it has a `status`, that is written too."""
        namespace = item["metadata"].get("namespace") or "default"
        created = self.call(
            "POST", self._get_collection_path(item["apiVersion"], item["kind"], namespace), item, **query
        )
        if item.get("status") and created.get("status") != item["status"] and "dryRun" not in query:
            return self.set_status(created, item["status"])
        return created

    def apply(self, item, **query):
        """Server-side apply: creates the object or updates it."""
        options = {"content_type": "application/apply-patch+yaml", "fieldManager": "tests", "force": "true"}
        return self.call("PATCH", self.get_path(item), item, **options, **query)

    def get(self, api_version, kind, name, namespace=None):
        return self.refresh(make_reference(api_version, kind, name, namespace))

    def refresh(self, item):
        return self.call("GET", self.get_path(item))

    def list(self, api_version, kind, namespace=None, **query):
        """Returns the objects in `namespace`, or in all. `query` can have `labelSelector` and `fieldSelector`."""
        items = self.call("GET", self._get_collection_path(api_version, kind, namespace), **query)["items"]
        return [{"apiVersion": api_version, "kind": kind, **item} for item in items]

    def patch(self, item, changes, subresource=None):
        """Applies `changes` as a merge patch: None removes a key, and a list replaces the old list."""
        path = f"{self.get_path(item)}/{subresource}" if subresource else self.get_path(item)
        return self.call("PATCH", path, changes, content_type="application/merge-patch+json")

    def set_status(self, item, status):
        has_subresource = self._discover_resource(item["apiVersion"], item["kind"])["has_status"]
        return self.patch(item, {"status": status}, "status" if has_subresource else None)

    def delete(self, item):
        """Deletes `item` with no grace period, since there may be no kubelet to terminate a pod."""
        return self.call("DELETE", self.get_path(item), gracePeriodSeconds=0, propagationPolicy="Background")

    def delete_all(self, api_version, kind, namespace="default", **query):
        collection = self._get_collection_path(api_version, kind, namespace)
        return self.call("DELETE", collection, gracePeriodSeconds=0, propagationPolicy="Background", **query)

    def get_path(self, item):
        namespace = item["metadata"].get("namespace") or "default"
        return f"{self._get_collection_path(item['apiVersion'], item['kind'], namespace)}/{item['metadata']['name']}"

    def disconnect(self):
        self._connection.close()

    def _get_collection_path(self, api_version, kind, namespace):
        resource = self._discover_resource(api_version, kind)
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_get_group_path(api_version)}{scope}/{resource['name']}"

    def _discover_resource(self, api_version, kind):
        if (api_version, kind) not in self._resources:
            resources = {entry["name"]: entry for entry in self.call("GET", _get_group_path(api_version))["resources"]}
            for name, entry in resources.items():
                if "/" not in name:
                    self._resources[api_version, entry["kind"]] = {**entry, "has_status": f"{name}/status" in resources}
        assert (api_version, kind) in self._resources, f"{api_version} serves no {kind}"
        return self._resources[api_version, kind]

    def _is_closed_by_server(self):
        """Returns whether the server closed the connection, the only case in which an idle socket is readable."""
        if self._connection.sock is None:
            return False
        poller = select.poll()
        poller.register(self._connection.sock, select.POLLIN)
        return bool(poller.poll(0))


def _get_group_path(api_version):
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _format_timestamp(timestamp):
    return timestamp.strftime("%Y-%m-%dT%H:%M:%SZ")
