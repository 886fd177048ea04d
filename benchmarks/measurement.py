"""Measures a process from outside."""

import ctypes
import gzip
import re
import threading
import time
from pathlib import Path

from tests.servers import web

MB = 1e6
MIB = 2**20
# The request headers of Prometheus 3.
SCRAPE_HEADERS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


def read_cpu_seconds(process):
    """Returns the user and system time of all threads of `process`, to the nanosecond. /proc has only hundredths."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise ProcessLookupError(process.pid)
    return time.clock_gettime(clock.value)


def read_resident_bytes(process):
    return _read_memory_field(process, "VmRSS")


def read_peak_bytes(process):
    return _read_memory_field(process, "VmHWM")


def _read_memory_field(process, field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


def fetch_exposition(server):
    """Returns the decompressed body of /metrics, requested with Prometheus's headers."""
    response = web.send_request(f"{server.url}/metrics", headers=SCRAPE_HEADERS).assert_ok()
    return gzip.decompress(response.body) if response.headers["Content-Encoding"] == "gzip" else response.body


def sum_series(exposition, name, label=""):
    """Returns the sum of the series of `name` whose lines contain `label`. A full parser would take seconds."""
    lines = re.findall(rb"\n%b([{ ].*)" % name.encode(), exposition)
    return sum(float(line.rpartition(b" ")[2]) for line in lines if label.encode() in line)


def count_series(exposition):
    return exposition.count(b"\n") - exposition.count(b"\n#") - exposition.startswith(b"#")


class LatencyProbe:
    """Requests /-/healthy 50 times per second inside a `with` block.

    `max_latency` is the slowest response time, an upper bound on how long the event loop was blocked. `max_cpu_seconds`
    is the server's highest CPU time during one request, which depends less on other load.
    """

    def __init__(self, server):
        self.max_latency = self.max_cpu_seconds = 0.0
        self._server = server
        self._connection = web.create_connection(server.url)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._poll_health)
        self._failure = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._connection.close()
        if self._failure:
            raise self._failure

    def _poll_health(self):
        try:
            while not self._done.wait(0.02):
                start_time, start_cpu = time.perf_counter(), read_cpu_seconds(self._server)
                web.send_on_connection(self._connection, "GET", "/-/healthy", None, {}).assert_ok()
                self.max_latency = max(self.max_latency, time.perf_counter() - start_time)
                self.max_cpu_seconds = max(self.max_cpu_seconds, read_cpu_seconds(self._server) - start_cpu)
        except (OSError, AssertionError) as error:
            self._failure = error
