"""kube-state-metrics, restricted to the pods and to the four families that come closest to gpustall's."""

import re

from tests.servers import web
from tests.servers.server import Server, reserve_port

ALLOWLIST = ("kube_pod_info", "kube_pod_owner", "kube_pod_status_phase", "kube_pod_status_unschedulable")


class KubeStateMetrics(Server):
    name = "kube-state-metrics"

    def __init__(self, executable, kubeconfig):
        super().__init__()
        self._executable = executable
        self._kubeconfig = kubeconfig
        self._telemetry_port = reserve_port()

    def build_command(self):
        return [
            self._executable,
            f"--kubeconfig={self._kubeconfig}",
            f"--host={self.host}",
            f"--port={self.port}",
            f"--telemetry-host={self.host}",
            f"--telemetry-port={self._telemetry_port}",
            "--resources=pods",
            f"--metric-allowlist={','.join(ALLOWLIST)}",
        ]

    def is_ready(self):
        """Returns whether the watch has started, which happens after the list is stored."""
        telemetry = web.send_request(f"http://{self.host}:{self._telemetry_port}/metrics").text
        return bool(re.search(r'kube_state_metrics_watch_total\{.*result="success"', telemetry))
