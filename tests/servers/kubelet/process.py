"""The kubelet's process."""

import signal
import sys

import pytest
import yaml

from tests.programs.catalog import require_program
from tests.programs.directory import REPOSITORY
from tests.servers import web
from tests.servers.kubelet.relay import Relay
from tests.servers.server import Server, run_command

NAMESPACES = ("--user", "--map-root-user", "--mount", "--net", "--uts")


class Kubelet(Server):
    """The kubelet. Its only network access is two relays: to the API server, and from its port on the host."""

    name = "kubelet"
    stop_signal = signal.SIGKILL

    def __init__(self, api_server, kubeconfig, node_name):
        self._program = require_program(self.name)
        super().__init__()
        self._api_server = api_server
        self._kubeconfig = kubeconfig
        self._node_name = node_name
        self.environment.update(PYTHONPATH=str(REPOSITORY), TMPDIR=str(self.directory))
        self.runtime_socket = self.directory / "runtime.sock"
        self.device_plugin_directory = self.directory / "root/device-plugins"
        self.device_plugin_directory.mkdir(parents=True)
        self._relays = [
            Relay(self.directory / "api.sock", api_server.port),
            Relay(self.port, self.directory / "kubelet.sock"),
        ]

    @property
    def url(self):
        return f"https://{self.address}"

    @property
    def scrape_config(self):
        """A Prometheus job for the kubelet's own metrics."""
        return {
            "job_name": "kubelet",
            "scheme": "https",
            "tls_config": {"ca_file": str(self._api_server.ca_file)},
            "static_configs": [{"targets": [self.address], "labels": {"node": self._node_name}}],
        }

    def get(self, path):
        return web.send_request(self.url + path, tls=self._api_server.tls)

    def is_ready(self):
        return self.get("/healthz").status == 200 and (self.device_plugin_directory / "kubelet.sock").exists()

    def build_command(self):
        self._require_namespaces()
        (self.device_plugin_directory / "kubelet.sock").unlink(missing_ok=True)
        config = self.directory / "kubelet.yaml"
        config.write_text(yaml.safe_dump(self._build_config()))
        setpriv_command = [require_program("setpriv"), "--pdeathsig=KILL"]
        return [
            *[require_program("unshare"), *NAMESPACES, *setpriv_command],
            *[sys.executable, "-m", "tests.servers.kubelet.confine", self.directory, self._api_server.port, self.port],
            *setpriv_command,
            self._program,
            f"--config={config}",
            f"--kubeconfig={self._kubeconfig}",
            f"--hostname-override={self._node_name}",
            # The kubelet then keeps the address that its Node already has; it would refuse loopback as its own.
            "--cloud-provider=external",
        ]

    def close(self):
        super().close()
        while self._relays:
            self._relays.pop().close()

    def _require_namespaces(self):
        probe_command = [
            require_program("unshare"),
            *NAMESPACES,
            require_program("mount"),
            "--no-mtab",
            "--types",
            "tmpfs",
            "tmpfs",
            "/run",
        ]
        result = run_command(probe_command, environment=self.environment, check=False)
        if result.returncode:
            pytest.skip(
                f"the kubelet needs user namespaces, which this machine does not allow: {result.stderr.strip()}"
            )

    def _build_config(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self.host,
            "port": self.port,
            "healthzPort": 0,
            "tlsCertFile": str(self._api_server.certificate_file),
            "tlsPrivateKeyFile": str(self._api_server.key_file),
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{self.runtime_socket}",
            "podLogsDir": str(self.directory / "logs"),
            "volumePluginDir": str(self.directory / "volume-plugins"),
            "resolvConf": "",
            "featureGates": {"KubeletInUserNamespace": True, "KubeletCrashLoopBackOffMax": True},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
            "nodeStatusUpdateFrequency": "1s",
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failCgroupV1": False,
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            # A full disk on the developer's machine must not evict the test's pods.
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        }
