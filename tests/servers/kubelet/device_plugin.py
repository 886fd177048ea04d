"""A fake of NVIDIA's device plugin. Initially every allocation fails with NVML's initialisation error."""

import threading

import grpc

from tests.servers.kubelet import rpc

RESOURCE = "nvidia.com/gpu"
NVML_INIT_FAILURE = (
    "error getting list of preferred allocation devices: unable to get device link information: "
    "error calling nvml.Init: Unknown Error"
)
OPTIONS = {"get_preferred_allocation_available": True}
MESSAGES = rpc.Messages(
    {
        "Empty": "",
        "Options": "2 get_preferred_allocation_available bool",
        "Registration": "1 version string, 2 endpoint string, 3 resource_name string, 4 options Options",
        "Device": "1 id string, 2 health string",
        "Devices": "1 devices []Device",
        "PerContainer": "1 containers []Empty",
    }
)


class DevicePlugin:
    def __init__(self, directory, gpus):
        self.gpus = gpus
        # The indexes of the GPUs that it reports as unhealthy.
        self.unhealthy_indexes = frozenset()
        self._directory = directory
        self._failure = NVML_INIT_FAILURE
        self._responsive = threading.Event()
        self._responsive.set()
        self._server = None

    def recover(self):
        self._failure = None
        self._responsive.set()

    def fail(self, message=NVML_INIT_FAILURE):
        self._failure = message
        self._responsive.set()

    def hang(self):
        """Blocks allocations until `recover` or `fail` is called, which stops admission on the whole node."""
        self._responsive.clear()

    def start(self):
        """Starts the server and registers it. Start the kubelet first: it removes plugin sockets on start-up."""
        methods = {
            "GetDevicePluginOptions": MESSAGES.build_unary_handler(lambda *_: OPTIONS, "Empty", "Options"),
            "ListAndWatch": MESSAGES.build_stream_handler(self._list_and_watch, "Empty", "Devices"),
            "GetPreferredAllocation": MESSAGES.build_unary_handler(self._allocate, "PerContainer", "PerContainer"),
            "Allocate": MESSAGES.build_unary_handler(self._allocate, "PerContainer", "PerContainer"),
        }
        self._server = rpc.start_server(self._directory / "gpu.sock", {"v1beta1.DevicePlugin": methods})
        registration = {"version": "v1beta1", "endpoint": "gpu.sock", "resource_name": RESOURCE, "options": OPTIONS}
        kubelet = f"unix:{self._directory / 'kubelet.sock'}"
        with grpc.insecure_channel(kubelet, [("grpc.default_authority", "localhost")]) as channel:
            register = channel.unary_unary("/v1beta1.Registration/Register", MESSAGES.build_encoder("Registration"))
            register(registration, timeout=120, wait_for_ready=True)

    def stop(self):
        self._responsive.set()
        if self._server:
            self._server.stop(None).wait()

    def _list_and_watch(self, _, context):
        ended = threading.Event()
        reported_health = None
        if context.add_callback(ended.set):
            while not ended.is_set():
                health = ["Unhealthy" if index in self.unhealthy_indexes else "Healthy" for index in range(self.gpus)]
                if health != reported_health:
                    yield {"devices": [{"id": f"GPU-{index}", "health": state} for index, state in enumerate(health)]}
                reported_health = health
                ended.wait(0.2)

    def _allocate(self, request, context):
        """Returns an empty response for each container: no preferred devices, and no mounts."""
        while not self._responsive.wait(0.2) and context.is_active():
            pass
        if self._failure:
            context.abort(grpc.StatusCode.UNKNOWN, self._failure)
        return request
