"""A fake slurmctld that replays raw responses, for 25.11 and for faults that the real one cannot reproduce."""

import asyncio

from tests.servers.server import reserve_port
from tests.support.slurm_harness import make_http_response, read_bodies, read_slurm_recording

HANG = object()


class FakeSlurmctld:
    """Serves `responses` by path.

    Each is raw bytes (empty to close the connection), HANG, or a function that returns one of those.
    """

    def __init__(self, scenario):
        self.requests = []
        self.request_heads = []
        self.max_concurrent_requests = 0
        self._active_requests = 0
        self.serve(scenario)

    def serve(self, scenario):
        self.responses = {
            f"/metrics/{endpoint}": make_http_response(body) for endpoint, body in read_bodies(scenario).items()
        }
        self.responses["/readyz"] = read_slurm_recording("25.11.0/http/readyz.http")

    def set_metrics_response(self, response):
        self.responses |= {path: response for path in self.responses if path != "/readyz"}

    @property
    def scraped(self):
        return [path.removeprefix("/metrics/") for path in self.requests if path != "/readyz"]

    async def start(self, port=None):
        # Not an ephemeral port, which another process could take while this server is stopped.
        self._server = await asyncio.start_server(self._handle_request, "127.0.0.1", port or reserve_port())
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def stop(self):
        self._server.close()

    async def _handle_request(self, reader, writer):
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            self.request_heads.append(head)
            self.requests.append(head.split()[1])
            response = self.responses[self.requests[-1]]
            response = response() if callable(response) else response
            if response is HANG:
                await reader.read()
                return
            self._active_requests += 1
            self.max_concurrent_requests = max(self.max_concurrent_requests, self._active_requests)
            await asyncio.sleep(0)
            self._active_requests -= 1
            writer.write(response)
            await writer.drain()
        except ConnectionError:
            pass
        finally:
            writer.close()
