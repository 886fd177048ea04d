"""A Kubernetes cluster: real etcd and API server, with the other components on request.

It has TLS and RBAC. Objects are dictionaries, in the namespace `default` unless they name one. An error status
raises `KubeApiError`, which has a `status`.

- Write: `create(item)` (writes its `status` too), `apply(item)`, `patch(item, changes)`, `set_status(item, status)`
- Read: `get(api_version, kind, name, namespace)`, `list(api_version, kind, namespace, **query)`, `refresh(item)`
- Delete immediately: `delete(item)`, `delete_all(api_version, kind, namespace)`
- Send anything else: `send(method, path, body)`, `run_kubectl(*arguments, stdin=...)`
- Add objects: `create_namespace()`, `add_node(name, labels=, taints=, allocatable=)`
- Add a CRD: `install_crd(api_version, kind)`, `apply_crd(crds.make_minimal_crd(api_version, kind, scale=True))`
- Run controllers: `start_scheduler(*flags)`, `start_controller_manager(*flags)`
- Get credentials: `kubeconfig` (admin), `create_kubeconfig(account, rules)`, `create_token(account)`,
  `write_kubeconfig(user)`
- Cause faults: `api_server.restart()`, `etcd.compact()`, `grant(account, [])`

`install_crd` uses the upstream definition where it is available, and otherwise one that accepts any fields, so write
objects that are valid under both.

A watch gets 410 after compaction only if the API server restarts or runs with `--watch-cache=false`.
"""

import base64
import secrets
from datetime import UTC, datetime

import yaml

from tests.programs.catalog import require_program
from tests.servers.control_plane import ApiServer, Controller, Etcd
from tests.servers.crds import load_crd
from tests.servers.kube_api import KubeApi, make_reference
from tests.servers.server import Startable, run_command
from tests.support.builders import DEFAULT_NODE_RESOURCES, make_node

RBAC = "rbac.authorization.k8s.io"


class Cluster(KubeApi, Startable):
    """Starts a cluster, and is an administrator's client for it. `flags` are passed to the API server."""

    def __init__(self, *flags):
        self.etcd = Etcd()
        self.api_server = ApiServer(self.etcd.url, flags)
        self.scheduler = None
        self.controller_manager = None
        self._servers = [self.etcd, self.api_server]
        super().__init__(self.api_server.url, self.api_server.admin_token, self.api_server.tls)
        self.directory = self.api_server.directory
        self.kubeconfig = self.write_kubeconfig({"token": self.token})

    def start(self):
        self.etcd.start()
        self.api_server.start()
        return self

    def close(self):
        self.disconnect()
        for server in reversed(self._servers):
            server.close()

    def start_scheduler(self, *flags):
        """Starts kube-scheduler with `flags`, unless it is running, and returns it."""
        if not (self.scheduler and self.scheduler.is_running):
            self.scheduler = self._start_controller("kube-scheduler", "--kube-api-qps=500", *flags)
        return self.scheduler

    def start_controller_manager(self, *flags):
        """Starts kube-controller-manager with `flags`, unless it is running, and returns it.

        The node lifecycle controller is off, so nodes without a kubelet stay Ready.
        """
        if not (self.controller_manager and self.controller_manager.is_running):
            controllers = "*,-node-lifecycle-controller"
            self.controller_manager = self._start_controller(
                "kube-controller-manager",
                *([] if any(flag.startswith("--controllers") for flag in flags) else [f"--controllers={controllers}"]),
                f"--flex-volume-plugin-dir={self.directory / 'flex-volumes'}",
                *flags,
            )
        return self.controller_manager

    def _start_controller(self, name, *flags):
        controller = Controller(name, self.api_server, self.kubeconfig, flags)
        self._servers.append(controller)
        return controller.start()

    def run_kubectl(self, *arguments, stdin="", check=True, kubeconfig=None):
        command = [require_program("kubectl"), f"--kubeconfig={kubeconfig or self.kubeconfig}", *arguments]
        return run_command(command, environment=self.api_server.environment, stdin=stdin, check=check)

    def create_namespace(self, name=None, labels=None):
        """Creates or updates a namespace, and returns its name. Without `name`, a random one is generated."""
        namespace = make_reference("v1", "Namespace", name or f"test-{secrets.token_hex(4)}")
        namespace["metadata"]["labels"] = labels or {}
        return self.apply(namespace)["metadata"]["name"]

    def add_node(self, name, *, labels=None, taints=(), allocatable=None, ready=True, unschedulable=False):
        """Creates a Node that has no kubelet. `allocatable` extends the default 8 CPUs, 32Gi of memory and 110 pods."""
        node = make_node(
            name,
            labels={"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})},
            capacity=DEFAULT_NODE_RESOURCES | (allocatable or {}),
            ready=ready,
            ready_since=datetime.now(UTC),
            taints=taints,
            unschedulable=unschedulable,
        )
        return self.call("POST", "/api/v1/nodes", node)

    def install_crd(self, api_version, kind):
        """Installs a CRD from `crds.KNOWN_CRDS`, and returns it."""
        return self.apply_crd(load_crd(api_version, kind))

    def apply_crd(self, definition):
        """Creates or updates a definition, and waits until its versions can be listed."""
        installed = self.apply({key: value for key, value in definition.items() if key != "status"})
        self._resources.clear()
        spec = installed["spec"]
        for version in spec["versions"]:
            if version["served"]:
                self._wait_until_served(f"/apis/{spec['group']}/{version['name']}", spec["names"]["plural"])
        return installed

    def _wait_until_served(self, group_path, plural):
        def is_served():
            discovery = self.send("GET", group_path)
            is_listed = discovery.status == 200 and plural in [entry["name"] for entry in discovery.json()["resources"]]
            return is_listed and self.send("GET", f"{group_path}/{plural}").status == 200

        self.api_server.wait_until(is_served, f"serve {group_path}/{plural}")

    def grant(self, account, rules, namespace="default"):
        """Creates the ServiceAccount `account` if it is absent, and sets its cluster-wide permissions to `rules`."""
        role = f"{namespace}-{account}"
        self.apply(make_reference("v1", "ServiceAccount", account, namespace))
        self.apply({**make_reference(f"{RBAC}/v1", "ClusterRole", role), "rules": rules})
        binding = make_reference(f"{RBAC}/v1", "ClusterRoleBinding", role)
        binding["roleRef"] = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
        binding["subjects"] = [{"kind": "ServiceAccount", "name": account, "namespace": namespace}]
        self.apply(binding)

    def create_token(self, account, namespace="default", *, seconds=3600):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {"expirationSeconds": seconds}})["status"]["token"]

    def create_kubeconfig(self, account, rules=None, namespace="default"):
        """Returns the path of a new kubeconfig for `account`. Without `rules` to grant, the account must exist."""
        if rules is not None:
            self.grant(account, rules, namespace)
        return self.write_kubeconfig({"token": self.create_token(account, namespace)})

    def write_kubeconfig(self, user, *, server=None):
        """Writes a kubeconfig with the entry `user`, and returns its path. `server` overrides the server's URL."""
        authority = base64.b64encode(self.api_server.ca_file.read_bytes()).decode()
        cluster = {"server": server or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.directory / f"kubeconfig-{secrets.token_hex(4)}.yaml"
        path.write_text(yaml.safe_dump(config))
        return path
