"""An aiohttp server of precomputed bodies: the peer for scrapes, and a fake slurmctld and slurmrestd."""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import quote, unquote

from aiohttp import web

from benchmarks.servers.fake_server import FakeServer
from gpustall.domain.slurm_names import ENDPOINTS
from tests.support.recordings import FIXTURES, read_recording


class StaticServer(FakeServer):
    """Serves `bodies`, which maps a path to bytes. Its state is the number of requests by path."""

    name = "static"
    module = "benchmarks.servers.static"

    def __init__(self, bodies):
        super().__init__()
        for path, body in bodies.items():
            file = self.directory / "bodies" / quote(path, safe="")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(body)


def read_slurm_bodies(recording):
    directory = FIXTURES / "slurm/recordings/26.05.5" / recording
    return {f"/metrics/{endpoint}": read_recording(directory / f"{endpoint}.prom") for endpoint in ENDPOINTS}


def _read_slurmrestd_bodies():
    directory = FIXTURES / "slurmrestd/recordings/mixed"
    bodies = {name: read_recording(directory / f"{name}.json") for name in ("jobs", "nodes", "partitions")}
    jobs = json.loads(bodies["jobs"])
    rows = [{"job_id": str(job["job_id"]), "state": job["job_state"]} for job in jobs["jobs"]]
    bodies |= {"ping": b"{}", "jobs/state": json.dumps(jobs | {"jobs": rows}).encode()}
    return {f"/slurm/v0.0.42/{name}/": body for name, body in bodies.items()}


def make_fake_slurmctld(recording):
    return StaticServer({"/readyz": b"", **read_slurm_bodies(recording), **_read_slurmrestd_bodies()})


def main(port):
    root = Path("bodies")
    bodies = {unquote(file.name): file.read_bytes() for file in root.iterdir()}
    requests = Counter()

    async def get_state(request):
        return web.json_response(requests)

    async def serve_body(request):
        requests[request.path] += 1
        return web.Response(body=bodies[request.path], content_type="text/plain")

    app = web.Application()
    app.add_routes([web.get("/control", get_state), *(web.get(path, serve_body) for path in bodies)])
    web.run_app(app, host="127.0.0.1", port=port, access_log=None)


if __name__ == "__main__":
    main(int(sys.argv[1]))
