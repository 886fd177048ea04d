"""A container runtime (CRI) that keeps sandboxes and containers in memory and runs nothing."""

import ipaddress
import itertools
import threading
import time
from pathlib import Path

import grpc

from tests.servers.kubelet import rpc

SANDBOX_READY, SANDBOX_STOPPED = 0, 1
CREATED, RUNNING, EXITED = 0, 1, 2
# Pods get loopback addresses, so that no connection to a pod leaves the machine.
POD_ADDRESSES = ipaddress.ip_network("127.1.0.0/16")

# Only the fields of runtime.v1 that the kubelet needs; a map is encoded as a list of entries.
MESSAGES = rpc.Messages(
    {
        "Empty": "",
        "Id": "1 id string",
        "Entry": "1 key string, 2 value string",
        "Number": "1 value int",
        "Version": "1 version string, 2 runtime_name string, 3 runtime_version string, 4 runtime_api_version string",
        "Condition": "1 type string, 2 status bool",
        "Conditions": "1 conditions []Condition",
        "RuntimeStatus": "1 status Conditions",
        "NamespaceOptions": "1 network int",
        "SecurityContext": "1 namespace_options NamespaceOptions",
        "LinuxConfig": "2 security_context SecurityContext",
        "Namespaces": "2 options NamespaceOptions",
        "LinuxStatus": "1 namespaces Namespaces",
        "Network": "1 ip string",
        "SandboxMetadata": "1 name string, 2 uid string, 3 namespace string, 4 attempt int",
        "SandboxConfig": "1 metadata SandboxMetadata, 3 log_directory string, 6 labels []Entry,"
        "7 annotations []Entry, 8 linux LinuxConfig",
        "RunSandbox": "1 config SandboxConfig",
        "Sandbox": "1 id string, 2 metadata SandboxMetadata, 3 state int, 4 created_at int, 5 labels []Entry,"
        "6 annotations []Entry",
        "Sandboxes": "1 items []Sandbox",
        "SandboxFilter": "1 id string, 2 state Number, 3 labels []Entry",
        "ListSandboxes": "1 filter SandboxFilter",
        "SandboxDetail": "1 id string, 2 metadata SandboxMetadata, 3 state int, 4 created_at int, 5 network Network,"
        "6 linux LinuxStatus, 7 labels []Entry, 8 annotations []Entry",
        "SandboxStatus": "1 status SandboxDetail",
        "ContainerMetadata": "1 name string, 2 attempt int",
        "ContainerConfig": "1 metadata ContainerMetadata, 2 image Id, 9 labels []Entry, 10 annotations []Entry,"
        "11 log_path string",
        "CreateContainer": "1 sandbox_id string, 2 config ContainerConfig, 3 sandbox SandboxConfig",
        "Container": "1 id string, 2 sandbox_id string, 3 metadata ContainerMetadata, 4 image Id, 5 image_ref string,"
        "6 state int, 7 created_at int, 8 labels []Entry, 9 annotations []Entry",
        "Containers": "1 items []Container",
        "ContainerFilter": "1 id string, 2 state Number, 3 sandbox_id string, 4 labels []Entry",
        "ListContainers": "1 filter ContainerFilter",
        "ContainerDetail": "1 id string, 2 metadata ContainerMetadata, 3 state int, 4 created_at int,"
        "5 started_at int, 6 finished_at int, 7 exit_code int, 8 image Id, 9 image_ref string, 10 reason string,"
        "11 message string, 12 labels []Entry, 13 annotations []Entry, 15 log_path string",
        "ContainerStatus": "1 status ContainerDetail",
        "Image": "1 id string, 4 size int",
        "ImageRequest": "1 image Id",
        "ImageStatus": "1 image Image",
        "Filesystem": "1 timestamp int, 2 mount_point Id, 3 used_bytes Number, 4 inodes_used Number",
        "Filesystems": "1 images []Filesystem, 2 containers []Filesystem",
    }
)


class InjectedError(Exception):
    """A runtime error that a test has injected. Its message is returned to the kubelet."""


class Runtime:
    def __init__(self, socket_path):
        self.socket_path = socket_path
        self._sandboxes = {}
        self._containers = {}
        self._serials = itertools.count(1)
        self._lock = threading.RLock()
        self._server = None
        # By image. Every other image is already on the node, and starts.
        self.pull_errors = {}
        self.start_errors = {}
        self.slow_images = set()
        self._pull_ended = threading.Condition(self._lock)

    def start(self):
        runtime = {
            "Version": (self._get_version, "Empty", "Version"),
            "Status": (self._get_status, "Empty", "RuntimeStatus"),
            "RunPodSandbox": (self._run_sandbox, "RunSandbox", "Id"),
            "StopPodSandbox": (self._stop_sandbox, "Id", "Empty"),
            "RemovePodSandbox": (self._remove, "Id", "Empty"),
            "PodSandboxStatus": (lambda request: {"status": self._sandboxes[request["id"]]}, "Id", "SandboxStatus"),
            "ListPodSandbox": (lambda request: _select_records(self._sandboxes, request), "ListSandboxes", "Sandboxes"),
            "CreateContainer": (self._create_container, "CreateContainer", "Id"),
            "StartContainer": (self._start_container, "Id", "Empty"),
            "StopContainer": (lambda request: self.exit_container(request["id"], 0), "Id", "Empty"),
            "RemoveContainer": (self._remove, "Id", "Empty"),
            "ContainerStatus": (lambda request: {"status": self._containers[request["id"]]}, "Id", "ContainerStatus"),
            "ListContainers": (
                lambda request: _select_records(self._containers, request),
                "ListContainers",
                "Containers",
            ),
            "ReopenContainerLog": (lambda request: self.get_log_path(request["id"]).touch(), "Id", "Empty"),
            "ListContainerStats": (_build_empty_response, "Empty", "Empty"),
            "ListPodSandboxStats": (_build_empty_response, "Empty", "Empty"),
            "UpdateContainerResources": (_build_empty_response, "Empty", "Empty"),
        }
        images = {
            "ListImages": (_build_empty_response, "Empty", "Empty"),
            "ImageStatus": (self._get_image_status, "ImageRequest", "ImageStatus"),
            "PullImage": (self._pull_image, "ImageRequest", "Id"),
            "ImageFsInfo": (self._get_filesystems, "Empty", "Filesystems"),
        }
        services = {
            f"runtime.v1.{service}": {name: self._build_handler(*method) for name, method in methods.items()}
            for service, methods in {"RuntimeService": runtime, "ImageService": images}.items()
        }
        self._server = rpc.start_server(self.socket_path, services)

    def finish_pulls(self):
        with self._lock:
            self.slow_images.clear()
            self._pull_ended.notify_all()

    def stop(self):
        self.finish_pulls()
        if self._server:
            self._server.stop(None).wait()

    def get_log_path(self, container_id):
        return Path(self._containers[container_id]["log_path"])

    def exit_container(self, container_id, exit_code, reason=""):
        with self._lock:
            container = self._containers.get(container_id)
            if container and container["state"] != EXITED:
                reason = reason or ("Error" if exit_code else "Completed")
                container.update(state=EXITED, exit_code=exit_code, reason=reason, finished_at=time.time_ns())

    def _build_handler(self, method, request_name, response_name):
        encode = MESSAGES.build_encoder(response_name)

        def handle_request(request, context):
            with self._lock:
                try:
                    return encode(method(request))
                except KeyError as key_error:
                    context.abort(grpc.StatusCode.NOT_FOUND, f"not found: {key_error}")
                except InjectedError as error:
                    context.abort(grpc.StatusCode.UNKNOWN, str(error))

        return grpc.unary_unary_rpc_method_handler(handle_request, MESSAGES.build_decoder(request_name))

    def _get_version(self, _):
        return {"version": "0.1.0", "runtime_name": "stand-in", "runtime_version": "1.0.0", "runtime_api_version": "v1"}

    def _get_status(self, _):
        return {"status": {"conditions": [{"type": name, "status": True} for name in ("RuntimeReady", "NetworkReady")]}}

    def _get_filesystems(self, _):
        usage = {"timestamp": time.time_ns(), "mount_point": {"id": "/run"}, "used_bytes": {}, "inodes_used": {}}
        return {"images": [usage], "containers": [usage]}

    def _get_image_status(self, request):
        is_absent = request["image"]["id"] in {*self.pull_errors, *self.slow_images}
        return {} if is_absent else {"image": {**request["image"], "size": 1}}

    def _pull_image(self, request):
        image = request["image"]["id"]
        self._pull_ended.wait_for(lambda: image not in self.slow_images)
        if error := self.pull_errors.get(image):
            raise InjectedError(error)
        return request["image"]

    def _run_sandbox(self, request):
        config, serial = request["config"], next(self._serials)
        sandbox = {
            **config,
            "id": f"sandbox-{serial}",
            "state": SANDBOX_READY,
            "created_at": time.time_ns(),
            "network": {"ip": str(POD_ADDRESSES[serial])},
            "linux": {"namespaces": {"options": config["linux"]["security_context"]["namespace_options"]}},
        }
        self._sandboxes[sandbox["id"]] = sandbox
        return sandbox

    def _stop_sandbox(self, request):
        if request["id"] in self._sandboxes:
            self._sandboxes[request["id"]]["state"] = SANDBOX_STOPPED
        for container in self._containers.values():
            if container["sandbox_id"] == request["id"]:
                self.exit_container(container["id"], 137)

    def _create_container(self, request):
        config = request["config"]
        container = {
            **config,
            "id": f"container-{next(self._serials)}",
            "sandbox_id": request["sandbox_id"],
            "state": CREATED,
            "created_at": time.time_ns(),
            "image_ref": config["image"]["id"],
            "log_path": str(Path(request["sandbox"]["log_directory"], config["log_path"])),
        }
        self._containers[container["id"]] = container
        return container

    def _start_container(self, request):
        container = self._containers[request["id"]]
        if error := self.start_errors.get(container["image_ref"]):
            # As containerd reports it.
            container.update(
                state=EXITED, exit_code=128, reason="StartError", message=error, finished_at=time.time_ns()
            )
            raise InjectedError(error)
        self.get_log_path(request["id"]).touch()
        self._containers[request["id"]].update(state=RUNNING, started_at=time.time_ns())

    def _remove(self, request):
        self._sandboxes.pop(request["id"], None)
        self._containers.pop(request["id"], None)


def _build_empty_response(_):
    return {}


def _select_records(records, request):
    criteria = request.get("filter", {})

    def matches(record):
        return (
            all(criteria.get(key) in (None, "", record.get(key)) for key in ("id", "sandbox_id"))
            and ("state" not in criteria or int(criteria["state"]["value"]) == record["state"])
            and all(label in record["labels"] for label in criteria.get("labels", []))
        )

    return {"items": [record for record in records.values() if matches(record)]}
