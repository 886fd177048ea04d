"""The chart's values for the Prometheus that has the GPUs' metrics."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.real.chart.helm import (
    get_container,
    get_render_error,
    get_single_object,
    make_collector_values,
    make_server,
    mount_secrets,
    render_chart,
)
from tests.support.certificates import CertificateAuthority
from tests.support.polling import wait_until

SECRET_VALUES = {"tokenSecret": {"name": "metrics"}, "caSecret": {"name": "metrics"}}


class EmptyResultHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.authorizations.add(self.headers["Authorization"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"status": "success", "data": {"resultType": "vector", "result": []}}).encode())

    def log_message(self, *_):
        """Keeps requests out of the tests' output."""


@pytest.fixture
def tls_server(tmp_path):
    authority, context = CertificateAuthority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.write(tmp_path, "server", "127.0.0.1")
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyResultHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.authorizations, server.ca_pem = set(), authority.pem
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_the_token_is_sent_to_a_server_that_the_ca_verifies(start, tls_server, tmp_path):
    prometheus = {"url": f"https://127.0.0.1:{tls_server.server_port}", **SECRET_VALUES}
    deployment = get_single_object(
        render_chart(make_collector_values("nvml") | {"prometheus": prometheus}), "Deployment"
    )
    arguments = mount_secrets(deployment, {"metrics": {"token": "example", "ca.crt": tls_server.ca_pem}}, tmp_path)
    start(make_server(deployment, arguments=arguments))
    assert wait_until(lambda: tls_server.authorizations) == {"Bearer example"}


def test_kedas_own_prometheus_has_separate_credentials():
    keda = {"prometheusUrl": "https://keda.example", "tokenSecret": {"name": "keda"}}
    values = {"prometheus": {"url": "https://gpus.example", **SECRET_VALUES}, "keda": keda}
    container = get_container(get_single_object(render_chart(values), "Deployment"))
    flags = dict(argument.split("=", 1) for argument in container["args"] if "prometheus" in argument)
    assert (flags["--prometheus.url"], flags["--keda.prometheus-url"]) == (
        "https://gpus.example",
        "https://keda.example",
    )
    assert flags["--prometheus.token-file"] != flags["--keda.prometheus-token-file"]


def test_credentials_need_a_url_which_may_come_from_the_environment():
    assert "need prometheus.url" in get_render_error({"prometheus": SECRET_VALUES})
    variable = {"name": "GPUSTALL_PROMETHEUS_URL", "value": "https://gpus.example"}
    assert render_chart({"prometheus": SECRET_VALUES, "extraEnv": [variable]})


def test_a_url_with_a_password_is_refused():
    assert "prometheus" in get_render_error({"prometheus": {"url": "https://user:secret@gpus.example"}})


def test_values_from_a_chart_without_the_section_render():
    arguments = get_container(get_single_object(render_chart({"prometheus": None}), "Deployment"))["args"]
    assert not any(argument.startswith("--prometheus.") for argument in arguments)
