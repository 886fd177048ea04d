"""The processes of a Kubernetes control plane."""

import json
import secrets
import signal
import ssl

import trustme

from tests.programs.catalog import require_program
from tests.servers import web
from tests.servers.server import Server, reserve_port

# Both plugins depend on controllers that most tests do not run.
_DISABLE_ADMISSION_FLAG = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"


class Etcd(Server):
    name = "etcd"

    def __init__(self):
        self._program = require_program("etcd")
        super().__init__()
        self._peer_url = f"http://127.0.0.1:{reserve_port()}"
        self.environment["ETCD_UNSAFE_NO_FSYNC"] = "true"  # older releases reject the flag, but ignore this

    def build_command(self):
        return [
            self._program,
            f"--data-dir={self.directory / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]

    def is_ready(self):
        return web.send_request(f"{self.url}/health").status == 200

    def compact(self):
        """Discards every revision but the latest."""
        revision = self._post("range", {"key": "AA=="})["header"]["revision"]
        self._post("compaction", {"revision": revision, "physical": True})

    def _post(self, action, body):
        return web.send_request(f"{self.url}/v3/kv/{action}", method="POST", body=json.dumps(body)).assert_ok().json()


class ApiServer(Server):
    name = "kube-apiserver"
    stop_signal = signal.SIGKILL  # a graceful stop waits a minute for open watches

    def __init__(self, etcd_url, flags):
        self._program = require_program(self.name)
        super().__init__()
        self._etcd_url = etcd_url
        self.flags = list(flags)
        self.environment["GOGC"] = "400"
        self.admin_token = secrets.token_hex(16)
        (self.directory / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        self.ca_file = self.directory / "ca.crt"
        self.certificate_file = self.directory / "tls.crt"
        self.key_file = self.directory / "tls.key"
        authority = trustme.CA()
        certificate = authority.issue_cert("127.0.0.1", "localhost")
        authority.cert_pem.write_to_path(self.ca_file)
        certificate.cert_chain_pems[0].write_to_path(self.certificate_file)
        certificate.private_key_pem.write_to_path(self.key_file)
        self.tls = ssl.create_default_context(cafile=self.ca_file)

    @property
    def url(self):
        return f"https://{self.address}"

    def build_serving_flags(self, port):
        return [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self.certificate_file}",
            f"--tls-private-key-file={self.key_file}",
        ]

    def build_command(self):
        return [
            self._program,
            *self.build_serving_flags(self.port),
            f"--etcd-servers={self._etcd_url}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--service-account-key-file={self.key_file}",
            f"--service-account-signing-key-file={self.key_file}",
            "--service-account-issuer=https://kubernetes.default.svc",
            *(
                []
                if any(flag.startswith("--disable-admission-plugins") for flag in self.flags)
                else [_DISABLE_ADMISSION_FLAG]
            ),
            "--allow-privileged=true",
            "--kubelet-preferred-address-types=InternalIP",
            *self.flags,
        ]

    def is_ready(self):
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        return all(
            web.send_request(self.url + path, headers=headers, tls=self.tls).status == 200
            for path in ("/readyz", "/api/v1/namespaces/default")
        )


class Controller(Server):
    """kube-scheduler or kube-controller-manager."""

    def __init__(self, name, api_server, kubeconfig, flags):
        self.name = name
        self._program = require_program(name)
        super().__init__()
        self._api_server = api_server
        self._flags = [f"--kubeconfig={kubeconfig}", "--leader-elect=false", *flags]

    @property
    def url(self):
        return f"https://{self.address}"

    def build_command(self):
        return [self._program, *self._api_server.build_serving_flags(self.port), *self._flags]

    def is_ready(self):
        return web.send_request(f"{self.url}/healthz", tls=self._api_server.tls).status == 200
