"""Controls a running container from a test: writes its log, and terminates it."""

import time
from datetime import UTC, datetime

from tests.support.polling import wait_until


class Container:
    """The running instance of the container `name` in `pod`. The constructor waits until there is one."""

    def __init__(self, cluster, pod, name):
        self._cluster = cluster
        self._pod = pod
        self._name = name or pod["spec"]["containers"][0]["name"]
        self._id = wait_until(self._find_running_id, timeout=120)

    @property
    def log_path(self):
        return self._cluster.runtime.get_log_path(self._id)

    def write(self, *lines, partial=False):
        """Appends lines, text or bytes, in the runtime's format. A `partial` line is continued by the next."""
        with self.log_path.open("ab") as log:
            for line in lines:
                seconds, nanoseconds = divmod(time.time_ns(), 10**9)
                timestamp = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09d}Z"
                content = line.encode() if isinstance(line, str) else line
                log.write(f"{timestamp} stderr {'P' if partial else 'F'} ".encode() + content + b"\n")

    def rotate_log(self):
        """Renames the log and creates an empty one, as the kubelet and the runtime do."""
        self.log_path.rename(f"{self.log_path}.{datetime.now(UTC):%Y%m%d-%H%M%S}")
        self.log_path.touch()

    def exit(self, exit_code, reason=""):
        self._cluster.runtime.exit_container(self._id, exit_code, reason)

    def restart(self, exit_code=1):
        """Terminates the container with `exit_code`, and waits until the kubelet reports a new instance."""
        self.exit(exit_code)
        self._id = wait_until(lambda: self._find_running_id(excluded_id=self._id), timeout=120)

    def _find_running_id(self, excluded_id=None):
        for status in self._cluster.refresh(self._pod)["status"].get("containerStatuses", []):
            if status["name"] == self._name and "running" in status["state"]:
                container_id = status["containerID"].partition("://")[2]
                return None if container_id == excluded_id else container_id
        return None
