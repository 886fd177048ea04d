import base64
import json
import logging
import os
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import trustme
from aiohttp.test_utils import TestServer

from gpustall.core.options import SettingsError
from gpustall.core.secret_files import open_temporary_path
from gpustall.core.sources import SourceError
from gpustall.demo.api_server import ApiServer
from gpustall.demo.cluster_state import ClusterState
from gpustall.engine.kubectl_target import KubectlTarget
from gpustall.kube import credentials
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import Kubeconfig, ServiceAccount, find_credentials
from gpustall.kube.settings import KubeSettings
from tests.support.faulty_api import FaultyApi
from tests.support.kubeconfig import write_kubeconfig


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "_MIN_RELOAD_SECONDS", 0)


def test_there_are_none_where_nothing_is_configured():
    assert find_credentials(KubeSettings()) is None


def test_a_named_kubeconfig_must_exist(tmp_path):
    with pytest.raises(SettingsError, match="does not exist"):
        find_credentials(KubeSettings(kubeconfig=str(tmp_path / "none")))


def test_an_unknown_context_is_named(tmp_path):
    with pytest.raises(SettingsError, match="staging"):
        Kubeconfig(write_kubeconfig(tmp_path, {"token": "t"}), "staging")


@pytest.mark.parametrize("content", ["", "text", "users: [{token: hunter2", "- 1"])
def test_a_broken_kubeconfig_is_refused_without_quoting_it(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(SettingsError, match="cannot use the kubeconfig") as error_info:
        Kubeconfig(str(tmp_path / "config"), None)
    assert "hunter2" not in str(error_info.value)


async def test_an_incomplete_user_is_refused_without_its_secrets(tmp_path):
    user = {"exec": {"apiVersion": "v1", "command": "true", "env": [{"value": "hunter2"}]}, "token": "hunter2"}
    with pytest.raises(SettingsError, match="env") as error_info:
        await Kubeconfig(write_kubeconfig(tmp_path, user), None).get_connection()
    assert "hunter2" not in str(error_info.value)


async def test_a_token_file_is_read_again_after_a_refusal(tmp_path):
    (tmp_path / "token").write_text("one\n")
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"tokenFile": "token"}), None)
    first = await kubeconfig.get_connection()
    (tmp_path / "token").write_text("two\n")
    assert (await kubeconfig.get_connection()).authorization == "Bearer one"
    kubeconfig.invalidate_connection(first)
    assert (await kubeconfig.get_connection()).authorization == "Bearer two"


@pytest.mark.parametrize(("expiry", "runs"), [("2000-01-01T00:00:00Z", 2), ("2999-01-01T00:00:00Z", 1)])
async def test_an_exec_plugin_runs_again_only_once_its_token_expires(tmp_path, expiry, runs):
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "t", "expirationTimestamp": expiry}}
    script = f"open({str(tmp_path / 'runs')!r}, 'a').write('x'); print({json.dumps(reply)!r})"
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"exec": plugin}), None)
    assert [(await kubeconfig.get_connection()).authorization for _ in range(2)] == ["Bearer t"] * 2
    assert len((tmp_path / "runs").read_text()) == runs


async def test_a_service_accounts_token_rotates(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("one")
    account = ServiceAccount("::1", "443", tmp_path)
    first = await account.get_connection()
    (tmp_path / "token").write_text("two")
    account.invalidate_connection(first)
    assert (first.server, (await account.get_connection()).authorization) == ("https://[::1]:443", "Bearer two")


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("api.example.com", True), ("api.internal.test", False), ("192.0.2.7", False), ("127.0.0.1", False)],
)
async def test_the_proxy_variables_apply_as_for_kubectl(tmp_path, monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", ".internal.test,192.0.2.0/24")
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"token": "t"}, f"https://{host}:6443"), None)
    assert bool((await kubeconfig.get_connection()).proxy) == proxied


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [
        ("", True),
        ("*", False),
        ("*.corp.example", False),
        ("other, CORP.example", False),
        ("orp.example", True),
        (".api.corp.example", True),
        ("api.corp.example:6443", False),
        ("api.corp.example:443", True),
    ],
)
async def test_no_proxy_and_a_proxy_without_a_scheme(tmp_path, monkeypatch, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"token": "t"}, "https://api.corp.example:6443"), None)
    assert (await kubeconfig.get_connection()).proxy == ("http://127.0.0.1:1" if proxied else None)


def test_in_a_pod_a_kubeconfig_comes_first_and_a_context_is_never_ignored(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("t")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    (tmp_path / ".kube").mkdir()
    with pytest.raises(SettingsError, match="context needs a kubeconfig"):
        find_credentials(KubeSettings(context="c"))
    (tmp_path / ".kube/config").write_text("")
    assert isinstance(find_credentials(KubeSettings()), ServiceAccount)
    write_kubeconfig(tmp_path / ".kube", {})
    assert find_credentials(KubeSettings()).cluster_description == "the cluster at https://127.0.0.1:1 (context c)"


async def test_the_context_stays_when_the_current_one_changes(tmp_path):
    path = tmp_path / "config"
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"token": "t"}), None)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"current-context": "elsewhere"}))
    assert (await kubeconfig.get_connection()).server == "https://127.0.0.1:1"


@pytest.mark.parametrize(
    ("user", "cluster", "expected_message"),
    [
        ({"auth-provider": {"name": "gcp"}}, {}, 'auth-provider "gcp" is not supported'),
        ({}, {"proxy-url": "socks5://me:hunter2@127.0.0.1:1"}, "proxy-url uses socks5, which is not supported"),
        ({"as-groups": ["g"]}, {}, "need user.as"),
        ({}, {"insecure-skip-tls-verify": True, "certificate-authority": "ca"}, "cannot be combined"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, user, cluster, expected_message):
    with pytest.raises(SettingsError, match=expected_message) as error_info:
        Kubeconfig(write_kubeconfig(tmp_path, user, **cluster), None)
    assert "hunter2" not in str(error_info.value)


async def test_an_oidc_token_is_used_until_it_expires_and_never_refreshed(tmp_path):
    async def get_authorization(seconds):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + seconds}).encode()).decode().rstrip("=")
        config = {"id-token": f"e30.{claims}.x", "refresh-token": "r", "client-id": "k", "idp-issuer-url": issuer.url}
        path = write_kubeconfig(tmp_path, {"auth-provider": {"name": "oidc", "config": config}})
        return (await Kubeconfig(path, None).get_connection()).authorization

    async with FaultyApi().serve() as issuer:
        assert (await get_authorization(600)).startswith("Bearer e30.")
        with pytest.raises(SourceError, match="run `kubectl version`"):
            await get_authorization(-1)
    assert issuer.requests == []


async def test_a_plugin_receives_the_cluster_info_if_it_requests_it(tmp_path):
    script = "import json, os; print(json.dumps({'status': {'token': os.environ['KUBERNETES_EXEC_INFO']}}))"
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script], "provideClusterInfo": True}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"exec": plugin}, extensions=[extension]), None)
    exec_info = json.loads((await kubeconfig.get_connection()).authorization.removeprefix("Bearer "))
    assert exec_info["spec"]["cluster"] == {"server": "https://127.0.0.1:1", "config": {"audience": "a"}}


async def test_embedded_certificates_with_an_intermediate_ca_need_no_temporary_directory(tmp_path, monkeypatch):
    intermediate = trustme.CA().create_child_ca()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    intermediate.issue_cert("127.0.0.1").configure_cert(tls)
    clients = trustme.CA()
    clients.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    leaf = clients.issue_cert("operator")
    pems = (intermediate.cert_pem, leaf.cert_chain_pems[0], leaf.private_key_pem)
    authority, certificate, key = (base64.b64encode(pem.bytes()).decode() for pem in pems)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "none"))
    server = TestServer(ApiServer(ClusterState()).create_application())
    await server.start_server(ssl=tls)
    user = {"client-certificate-data": certificate, "client-key-data": key}
    path = write_kubeconfig(tmp_path, user, str(server.make_url("/")), **{"certificate-authority-data": authority})
    async with server, KubeClient(Kubeconfig(path, None)) as client:
        assert b"APIGroupList" in await client.get("/apis")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_key_is_loaded_from_an_unlinked_file_in_memory():
    with open_temporary_path(b"key") as path:
        target = str(Path(path).readlink())
    assert target.startswith("/dev/shm/")
    assert target.endswith("(deleted)")


async def test_relative_paths_start_at_the_file_that_defines_the_entry(tmp_path):
    cluster_directory, user_directory = tmp_path / "a", tmp_path / "b"
    cluster_directory.mkdir()
    user_directory.mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(cluster_directory / "ca.crt")
    authority.issue_cert("operator").private_key_and_cert_chain_pem.write_to_path(user_directory / "user.pem")
    first = Path(write_kubeconfig(cluster_directory, {}, **{"certificate-authority": "ca.crt"}))
    first.write_text(json.dumps(json.loads(first.read_text()) | {"users": None}))
    user = {"client-certificate": "user.pem", "client-key": "user.pem"}
    second = write_kubeconfig(user_directory, user, "https://127.0.0.1:2")

    connection = await Kubeconfig(f"{first}:{second}", None).get_connection()

    assert (connection.server, len(connection.tls.get_ca_certs())) == ("https://127.0.0.1:1", 1)


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (None, None),
        ({"token": " t\n", "exec": None}, "Bearer t"),
        ({"token": "t", "tokenFile": "missing"}, "Bearer t"),
        ({"username": "u", "password": "p"}, "Basic dTpw"),
        ({"username": "u"}, "Basic dTo="),
        ({"client-key": "missing", "client-key-data": "aw==", "token": "t"}, "Bearer t"),
    ],
)
async def test_static_credentials_give_the_authorization_header(tmp_path, user, expected):
    assert (await Kubeconfig(write_kubeconfig(tmp_path, user), None).get_connection()).authorization == expected


@pytest.mark.parametrize(
    ("server", "cluster", "expected"),
    [
        ("127.0.0.1:1/", {}, ("http://127.0.0.1:1", None, ssl.CERT_REQUIRED)),
        ("127.0.0.1:1", {"insecure-skip-tls-verify": True}, ("https://127.0.0.1:1", None, ssl.CERT_NONE)),
        ("HTTPS://127.0.0.1:1/k8s/", {"tls-server-name": "api"}, ("https://127.0.0.1:1/k8s", "api", ssl.CERT_REQUIRED)),
    ],
)
async def test_the_server_and_its_tls_options_are_read(tmp_path, server, cluster, expected):
    connection = await Kubeconfig(write_kubeconfig(tmp_path, {}, server, **cluster), None).get_connection()
    assert (connection.server, connection.server_name, connection.tls.verify_mode) == expected


@pytest.mark.parametrize(
    ("user", "cluster", "expected"),
    [
        ({"token": "hunter2\nx"}, {}, "user.token contains a control character"),
        ({"token": "hunter2", "as": "a\nb"}, {}, "user.as contains a control character"),
        ({"token": ["hunter2"]}, {}, "user is not valid: Expected `str`, got `array` - at `$.token`"),
        ({"tokenFile": "missing"}, {}, "user.tokenFile: cannot read"),
        ({"token": "hunter2"}, {"certificate-authority": "missing"}, "cluster.certificate-authority is not the path"),
        ({"client-certificate": "missing"}, {}, "user.client-certificate is not the path"),
        ({"client-key": "hunter2"}, {}, "user.client-key is not the path"),
        ({"client-key-data": "hunter2"}, {}, "user.client-key-data is not valid base64"),
        ({}, {"certificate-authority-data": "aw=="}, "cluster.certificate-authority contains no PEM certificate"),
        ({"token": "hunter2"}, {"server": ""}, "cluster.server is not set"),
    ],
)
async def test_an_error_names_the_context_and_field_but_no_secret(tmp_path, caplog, user, cluster, expected):
    caplog.set_level(logging.DEBUG)
    with pytest.raises((SettingsError, SourceError)) as error_info:
        await Kubeconfig(write_kubeconfig(tmp_path, user, **cluster), None).get_connection()
    assert f'context "c": {expected}' in str(error_info.value)
    assert "hunter2" not in str(error_info.value) + caplog.text


async def test_a_service_account_without_a_ca_names_the_file(tmp_path):
    (tmp_path / "token").write_text("t")
    with pytest.raises(SourceError, match=r"ca\.crt is missing or empty"):
        await ServiceAccount("127.0.0.1", "1", tmp_path).get_connection()


def list_imported_modules(code, environment=None):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()


def test_loading_credentials_needs_neither_the_generated_client_nor_a_home_directory(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("t")
    path = write_kubeconfig(tmp_path, {"token": "t"}, **{"certificate-authority": "ca.crt"})
    code = f"""
import asyncio, os, pathlib, pwd, sys
from gpustall.kube.credentials import Kubeconfig, ServiceAccount
pwd.getpwuid = lambda uid: {{}}[uid]
asyncio.run(Kubeconfig({path!r}, None).get_connection())
asyncio.run(ServiceAccount("127.0.0.1", "1", pathlib.Path({str(tmp_path)!r})).get_connection())
assert (sys.get_lazy_imports(), sys.get_lazy_imports_filter(), os.environ.get("HOME")) == ("normal", None, None)
"""
    modules = list_imported_modules(code, {name: value for name, value in os.environ.items() if name != "HOME"})
    assert "kubernetes_asyncio.config.kube_config" in modules
    assert [name for name in modules if name.startswith("kubernetes_asyncio.client")] == []


@pytest.mark.parametrize("command", ["node", "doctor"])
def test_importing_a_command_does_not_import_kubernetes_asyncio(command):
    assert "kubernetes_asyncio" not in list_imported_modules(f"import gpustall.cli.{command}")


def test_the_node_command_imports_only_the_http_server_that_it_uses():
    modules = list_imported_modules("from gpustall.cli.main import main; main.get_command(None, 'node')")
    assert {"aiohttp.web", "aiohttp.client", "http.server"}.intersection(modules) == {"aiohttp.web"}


@pytest.mark.parametrize(
    ("kubeconfig", "command", "expected"),
    [
        ("", "kubectl cordon n", "kubectl --context=prod cordon n"),
        ("/k", "kubectl exec p -- kubectl x", "kubectl --context=prod exec p --kubeconfig=/k -- kubectl x"),
        ("/a b", "kubectl logs p | grep x", "kubectl --context=prod logs p '--kubeconfig=/a b' | grep x"),
        ("/a:/b", "kubectl get pods", "KUBECONFIG=/a:/b kubectl --context=prod get pods"),
        ("", "kubectl label p 'x=|  kubectl'", "kubectl --context=prod label p 'x=|  kubectl'"),
        ("/k", "scontrol show node kubectl", "scontrol show node kubectl"),
        ("/k", "", ""),
    ],
)
def test_commands_name_the_cluster_that_was_read(kubeconfig, command, expected):
    assert KubectlTarget(kubeconfig, "prod").add_flags(command) == expected
