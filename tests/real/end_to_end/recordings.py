"""Replays recordings of KEDA and Volcano, which do not run in the tests."""

import json
import re
import threading

from tests.support.recordings import FIXTURES, read_recording

VOLCANO = FIXTURES / "volcano/recordings/v1.15-mixed-v3"


def read_keda_status(case):
    status = json.loads(read_recording(FIXTURES / f"keda/recordings/v2.20.2/{case}.json"))["object"]["status"]
    # No operator updates lastActiveTime, and a stale value is diagnosed as a fault.
    status.pop("lastActiveTime", None)
    return status


def read_volcano_objects(file, api_version, kind, prefix=""):
    """Returns the recorded objects whose names start with `prefix`, without their server-assigned metadata."""
    items = [
        item
        for item in json.loads(read_recording(VOLCANO / file))["items"]
        if item["metadata"]["name"].startswith(prefix)
    ]
    for item in items:
        for field in ("uid", "resourceVersion", "creationTimestamp", "managedFields"):
            item["metadata"].pop(field, None)
        item |= {"apiVersion": api_version, "kind": kind}
    return items


class VolcanoLog:
    """Writes the last recorded cycle to `path` repeatedly. The cycle discards several gangs, as on a full cluster."""

    def __init__(self, path):
        self.path = path
        path.touch()
        cycles = re.findall(
            rb"(?ms)^[^\n]*Open Session.*?Close Session[^\n]*\n", read_recording(VOLCANO / "scheduler.log")
        )
        self._first_line, self._remaining_lines = cycles[-1].split(b"\n", 1)
        self._running = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._write_cycles, daemon=True)

    def hang(self):
        """Stops writing in the middle of a cycle, until `resume` is called."""
        self._running.clear()

    def resume(self):
        self._running.set()

    def _write_cycles(self):
        with self.path.open("ab", buffering=0) as log:
            while not self._closed.wait(0.5):
                log.write(self._first_line + b"\n")
                self._running.wait()
                log.write(self._remaining_lines)

    def __enter__(self):
        self.resume()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.resume()
        self._thread.join()
