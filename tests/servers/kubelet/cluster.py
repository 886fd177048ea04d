"""A cluster with one node that has a real kubelet.

`kubelet.cluster.KubeletCluster(node_name=, gpus=, controllers=)` is a `Cluster` with the scheduler, the controller
manager and one node, `node_name`, that has a real kubelet. Its container runtime is a fake that runs nothing: any
image starts immediately and stays running. Its fake device plugin has 8 `nvidia.com/gpu`, and initially fails with
NVIDIA's `nvml.Init` error.

- Change the plugin: `device_plugin.recover()`, `device_plugin.fail(message)`, `device_plugin.hang()`
- Read the kubelet's metrics: `scrape_kubelet()`, or `Prometheus(scrape_configs=[cluster.kubelet.scrape_config])`
- Control a container: `wait_for_container(pod)` has `write(*lines)`, `rotate_log()`, `restart()` and `log_path`
- Restart the kubelet: `restart_kubelet()`

The kubelet runs in its own user, mount, network and UTS namespaces, and sees the machine's files, cgroups and sysctls
read-only. This needs Linux 5.12 or newer with user namespaces allowed, but not root.
"""

from tests.servers.kube_api import make_reference
from tests.servers.kubelet.container import Container
from tests.servers.kubelet.device_plugin import RESOURCE, DevicePlugin
from tests.servers.kubelet.process import Kubelet
from tests.servers.kubelet.runtime import Runtime
from tests.servers.kubernetes import Cluster
from tests.support.scrape import Scrape


class KubeletCluster(Cluster):
    """`controllers=False` leaves out the scheduler and the controller manager, for tests that pin bare pods."""

    def __init__(self, *flags, node_name="gpu-node", gpus=8, controllers=True):
        super().__init__(*flags)
        self.node_name = node_name
        self.kubelet = Kubelet(self.api_server, self.kubeconfig, node_name)
        self.runtime = Runtime(self.kubelet.runtime_socket)
        self.device_plugin = DevicePlugin(self.kubelet.device_plugin_directory, gpus)
        self._has_controllers = controllers

    def start(self):
        super().start()
        node = make_reference("v1", "Node", self.node_name)
        self.create({**node, "status": {"addresses": [{"type": "InternalIP", "address": self.kubelet.host}]}})
        self.runtime.start()
        self.kubelet.launch()
        if self._has_controllers:
            self.start_scheduler()
            self.start_controller_manager()
        self._register_gpus()
        return self

    def close(self):
        self.device_plugin.stop()
        self.kubelet.close()
        self.runtime.stop()
        super().close()

    def restart_kubelet(self):
        """Restarts the kubelet. Containers keep running, and the device plugin registers again."""
        self.kubelet.kill()
        self.device_plugin.stop()
        self.kubelet.launch()
        self._register_gpus()

    def scrape_kubelet(self):
        return Scrape(self.kubelet.get("/metrics").assert_ok().text)

    def wait_for_container(self, pod, name=None):
        return Container(self, pod, name)

    def _register_gpus(self):
        self.kubelet.wait_until(self.kubelet.is_ready, "become ready")
        self.device_plugin.start()
        self.kubelet.wait_until(self._is_ready_with_gpus, "report a Ready node with GPUs")

    def _is_ready_with_gpus(self):
        status = self.get("v1", "Node", self.node_name)["status"]
        conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
        gpus = status.get("allocatable", {}).get(RESOURCE)
        return conditions.get("Ready") == "True" and gpus == str(self.device_plugin.gpus)
