"""`why --server`, against a stub that returns what each test sets."""

import base64
import http.server
import json
import threading

import pytest

from gpustall.cli.why_server import MAX_RESPONSE_BYTES
from gpustall.why.remote import add_local_result
from tests.support.doctor import get_why_result, run_why
from tests.support.recordings import FIXTURES
from tests.unit.cli.test_terminal import list_loaded_modules

SCENARIO = FIXTURES / "failures/job-oom-killed"


class StubHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        self.send_response(self.server.status)
        self.send_header("Location", "/login")
        self.end_headers()
        body = self.server.body
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def document():
    return get_why_result("job/train", SCENARIO)


@pytest.fixture
def server(document):
    with http.server.HTTPServer(("127.0.0.1", 0), StubHandler) as server:
        server.requests, server.status, server.body = [], 200, document
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_it_prints_what_a_local_run_does(server, document):
    remote, local = run_why("job/train", "--server", server.url), run_why("job/train", SCENARIO)
    assert (remote.stdout, remote.exit_code) == (local.stdout, 1)
    assert get_why_result("job/train", "-n", "oom", environment={"GPUSTALL_SERVER": f"{server.url}/base/"}) == document
    assert server.requests[-1][0] == "/base/api/v1/why?name=job/train&namespace=oom"


def test_other_flags_and_a_configuration_file_work_too(server, document, tmp_path):
    (tmp_path / "config.yaml").write_text(f"server: {server.url}\n")
    assert get_why_result("job/train", "--config.file", tmp_path / "config.yaml") == document
    assert get_why_result("job/train", "--server", server.url, "--no-failure.read-logs") == document


def test_files_override_the_variable_and_conflict_with_the_flag(server):
    assert run_why("job/train", SCENARIO, environment={"GPUSTALL_SERVER": server.url}).exit_code == 1
    assert "--server cannot be used with files" in run_why("job/train", SCENARIO, "--server", server.url).stderr
    assert server.requests == []


def test_the_kubeconfig_gives_the_namespace_and_no_credential(server, tmp_path):
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "oom"}}],
        "clusters": [{"name": "c", "cluster": {"server": server.url}}],
        "users": [{"name": "u", "user": {"token": "kubernetes-token"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    run_why("job/train", "--server", server.url, "--kubeconfig", tmp_path / "config", "--no-failure.read-logs")
    ((path, headers),) = server.requests
    assert path.endswith("namespace=oom") and "kubernetes-token" not in str(headers) and "Authorization" not in headers


def test_a_broken_default_kubeconfig_does_not_hide_the_answer(server, tmp_path):
    (tmp_path / "config").write_text("{")
    result = run_why("job/train", "--server", server.url, environment={"KUBECONFIG": str(tmp_path / "config")})
    assert result.exit_code == 1 and "The failed container's log: " in result.stdout


def test_credentials_for_the_server(server, tmp_path):
    (secret := tmp_path / "secret").write_text("s3:cret\r\n")
    run_why("x", "--server", server.url, "--server.token-file", secret)
    run_why("x", "--server", server.url, "--server.username=ml", "--server.password-file", secret)
    basic = f"Basic {base64.b64encode(b'ml:s3:cret').decode()}"
    assert [headers["Authorization"] for _, headers in server.requests] == ["Bearer s3:cret", basic]
    assert "need each other" in run_why("x", "--server", server.url, "--server.username=ml").stderr


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (401, b"", "denied access (HTTP 401)"),
        (302, b"", "redirects"),
        (404, b"404: Not Found", "it has no /api/v1/why"),
        (502, b"<html>", "HTTP 502"),
        (503, {"error": "still reading\x1b[2J"}, "still reading\\x1b[2J"),
        (200, b"<html>", "not the JSON of `why`"),
        (200, {"state": "running"}, "missing required field"),
        (200, b"[" * 100_000, "not the JSON of `why`"),
        (200, b" " * (MAX_RESPONSE_BYTES + 1), "larger than the limit of 16 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_any_other_response_is_the_state_unknown(server, status, body, expected):
    server.status, server.body = status, body
    result = run_why("job/train", "--server", server.url)
    assert (result.exit_code, len(server.requests)) == (2, 1) and expected in result.stdout
    assert get_why_result("job/train", "--server", server.url)["state"] == "unknown"


def test_the_answer_is_untrusted(server, document):
    server.body = json.loads(json.dumps(document).replace("train", "\\u001b[2J\\n[red]")) | {"exit_code": 0}
    result = run_why("job/train", "--server", server.url)
    assert result.exit_code == 1 and "\x1b" not in result.stdout and "\\x1b[2J\\n[red]" in result.stdout
    server.body = document | {"chains": []}
    assert "does not match" in run_why("job/train", "--server", server.url).stdout


def test_it_loads_no_collector(server):
    server.body = get_why_result("job/run-a", FIXTURES / "outlook/gang-mutual-deadlock")
    modules = list_loaded_modules("why", "job/run-a", "-n", "mutual", "--server", server.url)
    assert "gpustall.why.terminal" in modules
    assert not [name for name in modules if name.startswith(("gpustall.collectors", "kubernetes_asyncio"))]


def test_a_log_does_not_replace_a_node_fault_and_must_come_from_the_same_pods(document):
    node_fault = document["root_cause"] | {"cause": "gpu_lost", "node": "gpu-01"}
    served = document | {"root_cause": node_fault, "chains": [[node_fault]]}
    root_cause = add_local_result(served, document, ["CUDA error"])["root_cause"]
    assert (root_cause["cause"], root_cause["evidence"][-1]) == ("gpu_lost", "CUDA error")
    other_cluster = document | {"report": document["report"] | {"failed_pod_uids": ["other"]}}
    assert "CUDA error" not in json.dumps(add_local_result(served, other_cluster, ["CUDA error"]))
