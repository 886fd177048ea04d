"""A replaying API server. Like the real one it uses TLS, and compresses a large list if the client accepts gzip."""

import asyncio
import gzip
import json
import math
import ssl
import sys
import time

import trustme
from aiohttp import web

from benchmarks.inputs.clusters import CLUSTERS, Listing
from benchmarks.inputs.failed_jobs import NAMESPACE
from benchmarks.servers.fake_server import FakeServer
from tests.servers.web import send_request as send

_GROUPS = {
    **dict.fromkeys(("resource.k8s.io", "karpenter.sh"), "v1"),
    **dict.fromkeys(("scheduling.volcano.sh", "slinky.slurm.net"), "v1beta1"),
    **dict.fromkeys(("batch.volcano.sh", "keda.sh", "apps.kruise.io"), "v1alpha1"),
    "kueue.x-k8s.io": "v1beta2",
}
_EMPTY_LISTING = Listing(0, bytes)
_COMPRESS_FROM_BYTES = 128 * 1024
_STEPS_PER_WRITE = 100
_EXPIRED_EVENT = b'{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old resource version"}}\n'


class ReplayServer(FakeServer):
    """Serves `cluster`. Its state counts `lists` of pods that a watch has followed, `steps` sent and `logs` read."""

    name = "replay"
    module = "benchmarks.servers.replay"

    def __init__(self, cluster):
        super().__init__(type(cluster).__name__, cluster.pods, cluster.nodes)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.directory / "ca.crt")
        authority.issue_cert(self.host).private_key_and_cert_chain_pem.write_to_path(self.directory / "tls.pem")
        self.tls = ssl.create_default_context(cafile=self.directory / "ca.crt")
        self.kubeconfig = self.directory / "kubeconfig"
        config = {
            "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": self.url, "certificate-authority": "ca.crt"}}],
            "users": [{"name": "replay", "user": {"token": "unchecked"}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    @property
    def url(self):
        return f"https://{self.address}"

    def release_steps(self, *, until, per_second=math.inf):
        self._post(f"play?until={until}&per_second={per_second}")

    def force_relist(self):
        """Replaces a tenth of the pods without sending watch events, and ends the watch with a 410."""
        self._post("compact")

    def _post(self, action):
        send(f"{self.url}/control/{action}", method="POST", tls=self.tls).assert_ok()


class _Api:
    def __init__(self, cluster):
        self._cluster = cluster
        self._listings = cluster.build_listings()
        self._state = {"lists": 0, "steps": 0, "logs": 0}
        self._just_listed = False
        self._compacted = False
        self._count_released_steps = lambda: 0

    def build_routes(self):
        return [
            web.get("/control", self._get_state),
            web.post("/control/play", self._release_steps),
            web.post("/control/compact", self._compact),
            web.get("/apis", self._list_groups),
            web.get("/api/v1/namespaces/{namespace}/pods/{name}/log", self._read_log),
            web.get("/{path:.+}", self._read),
        ]

    async def _get_state(self, request):
        return web.json_response(self._state)

    async def _release_steps(self, request):
        first, start_time = self._count_released_steps(), time.monotonic()
        until, rate = int(request.query["until"]), float(request.query["per_second"])
        self._count_released_steps = lambda: int(min(until, first + (time.monotonic() - start_time) * rate))
        return web.Response()

    async def _compact(self, request):
        self._cluster.replace_a_tenth()
        self._compacted = True
        return web.Response()

    async def _list_groups(self, request):
        groups = [{"name": name, "versions": [{"version": version}]} for name, version in _GROUPS.items()]
        return web.json_response({"groups": groups})

    async def _read_log(self, request):
        self._state["logs"] += 1
        return web.Response(text=self._cluster.generate_log(int(request.match_info["name"].rpartition("-")[2])))

    async def _read(self, request):
        # Only the failed Jobs' namespace can be read alone, and not Volcano's. There are no Volcano Jobs either.
        is_other_namespace = "/namespaces/" in request.path and f"/namespaces/{NAMESPACE}/" not in request.path
        is_empty = is_other_namespace or "/batch.volcano.sh/" in request.path
        plural = "" if is_empty else request.path.rpartition("/")[2]
        return await self._watch(request, plural) if "watch" in request.query else self._list(request, plural)

    def _list(self, request, plural):
        listing = self._listings.get(plural, _EMPTY_LISTING)
        start = int(request.query.get("continue", 0))
        end = min(listing.count, start + int(request.query.get("limit", listing.count)))
        version = self._state["steps"] + 1 if request.query.get("fieldSelector", "").startswith("metadata.name") else 1
        metadata = {"resourceVersion": str(version)} | ({"continue": str(end)} if end < listing.count else {})
        items = b",".join(map(listing.generate_item, range(start, end)))
        body = b'{"metadata":%b,"items":[%b]}' % (json.dumps(metadata).encode(), items)
        if plural == "pods":
            self._just_listed, self._compacted = True, False
        if len(body) < _COMPRESS_FROM_BYTES or "gzip" not in request.headers.get("Accept-Encoding", ""):
            return web.Response(body=body, content_type="application/json")
        headers = {"Content-Encoding": "gzip"}
        return web.Response(body=gzip.compress(body, 1), content_type="application/json", headers=headers)

    async def _watch(self, request, plural):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        if plural == "pods":
            self._state["lists"] += self._just_listed
            self._just_listed = False
        sent = int(request.query["resourceVersion"]) - 1
        deadline = time.monotonic() + int(request.query["timeoutSeconds"])
        if plural != "pods" and plural not in self._cluster.changing_plurals:
            await asyncio.sleep(deadline - time.monotonic())
        while time.monotonic() < deadline:
            if plural == "pods" and self._compacted:
                await response.write(_EXPIRED_EVENT)
                break
            until = min(self._count_released_steps(), sent + _STEPS_PER_WRITE)
            # The other kinds never advance beyond the pods' step.
            until = until if plural == "pods" else max(sent, min(until, self._state["steps"]))
            if lines := b"".join(self._cluster.generate_watch_events(plural, step + 1) for step in range(sent, until)):
                await response.write(lines)
            if plural == "pods":
                self._state["steps"] = until
            await asyncio.sleep(0 if until - sent == _STEPS_PER_WRITE else 0.005 if plural == "pods" else 0.05)
            sent = until
        return response


def main(port, cluster, pods, nodes):
    app = web.Application()
    app.add_routes(_Api(CLUSTERS[cluster](int(pods), int(nodes))).build_routes())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.pem")
    web.run_app(app, host="127.0.0.1", port=int(port), ssl_context=tls, access_log=None, handler_cancellation=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
