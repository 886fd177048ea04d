"""kubectl's protections of credentials: the plugin policy of kuberc, and no credentials without TLS."""

import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpustall.core.sources import SourceError
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import Kubeconfig
from gpustall.kube.kuberc import MAX_KUBERC_BYTES
from tests.support.kubeconfig import write_kubeconfig

EXEC_VERSION = "client.authentication.k8s.io/v1"
HEADER = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
DENY_ALL = HEADER + "credentialPluginPolicy: DenyAll\n"
ALLOWLIST = HEADER + "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: "


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """A home directory with the plugins `bin/login`, which is in PATH, and `other/login`. Each creates `has_run`."""
    response = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": "t"}})
    for name in ("bin", "other", ".kube"):
        (tmp_path / name).mkdir()
    for plugin in (tmp_path / "bin/login", tmp_path / "other/login"):
        plugin.write_text(f"#!/bin/sh\n: > '{tmp_path}/has_run'\necho '{response}'\n")
        plugin.chmod(0o700)
    for name in [name for name in os.environ if name == "KUBERC" or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


async def find_plugin_error(home, kuberc, command="login"):
    """Returns None if the plugin ran, or else the error. `HOME` in either argument stands for that directory."""
    (home / ".kube/kuberc").write_text(kuberc.replace("HOME", str(home)), newline="")
    user = {"exec": {"apiVersion": EXEC_VERSION, "command": command.replace("HOME", str(home))}}
    try:
        connection = await Kubeconfig(write_kubeconfig(home, user), None).get_connection()
    except SourceError as error:
        assert not (home / "has_run").exists()
        return str(error)
    assert connection.authorization == "Bearer t"
    return None


@pytest.mark.parametrize(
    ("kuberc", "command"),
    [
        ("", "login"),
        (HEADER + "aliases: [{name: p, command: get}]\n", "login"),
        (HEADER + "credentialPluginPolicy: AllowAll\n", "login"),
        (ALLOWLIST + "[{command: aws}, {command: login}]", "login"),
        (ALLOWLIST + "[{name: login}]", "login"),
        (ALLOWLIST + "[{command: login}]", "HOME/bin/login"),
        (ALLOWLIST + "[{command: HOME/bin/login}]", "login"),
        (ALLOWLIST + "[{command: HOME/other/login}]", "./bin/../other/login"),
        (HEADER + "---\n" + DENY_ALL, "login"),
    ],
)
async def test_an_allowed_plugin_runs(home, kuberc, command):
    assert await find_plugin_error(home, kuberc, command) is None


@pytest.mark.parametrize(
    ("kuberc", "command", "expected"),
    [
        (DENY_ALL, "login", "credentialPluginPolicy is DenyAll"),
        (DENY_ALL.replace("v1beta1", "v1"), "login", "DenyAll"),
        ("\ufeff" + DENY_ALL.replace("\n", "\r\n"), "login", "DenyAll"),
        (HEADER.replace("v1beta1", "v9") + "---\n" + DENY_ALL, "login", "DenyAll"),
        (ALLOWLIST + "[{command: aws}]", "login", "not in credentialPluginAllowlist"),
        (ALLOWLIST + "[{command: login}]", "HOME/other/login", "not in credentialPluginAllowlist"),
        (ALLOWLIST + "[{command: HOME/other/login}]", "login", "not in credentialPluginAllowlist"),
        (ALLOWLIST + "[{command: aws}]", "missing", "not in credentialPluginAllowlist"),
        (ALLOWLIST + "[]", "login", "missing or empty"),
        (ALLOWLIST + "[{}]", "login", "[0].command is empty"),
        (ALLOWLIST + "[{command: HOME/other/../bin/login}]", "login", "not a normalized path"),
        (ALLOWLIST + "[{command: login, name: aws}]", "login", "different values"),
        (ALLOWLIST + "login", "login", "credentialPluginAllowlist"),
        (HEADER + "credentialPluginAllowlist: [{command: login}]", "login", "needs the credentialPluginPolicy"),
        (HEADER + "credentialPluginPolicy: denyall", "login", "must be AllowAll, DenyAll or Allowlist"),
        ("credentialPluginPolicy: DenyAll", "login", "no document has the kind Preference"),
        (DENY_ALL + "[", "login", "not valid YAML"),
        pytest.param("#" * (MAX_KUBERC_BYTES + 1), "login", "larger than the limit of 1 MiB", id="too_large"),
    ],
)
async def test_any_other_plugin_is_not_run(home, kuberc, command, expected):
    error = await find_plugin_error(home, kuberc, command)
    assert expected in error and f"{home}/.kube/kuberc" in error


async def test_the_variable_kuberc_selects_the_file_or_disables_it(home, monkeypatch):
    monkeypatch.setenv("KUBERC", str(home / "policy"))
    assert "no such file" in await find_plugin_error(home, "")
    (home / "policy").write_text(DENY_ALL)
    assert "DenyAll" in await find_plugin_error(home, "")
    monkeypatch.setenv("KUBERC", "off")
    assert await find_plugin_error(home, DENY_ALL) is None


@pytest.mark.parametrize(
    ("user", "url_prefix"),
    [
        ({"token": "hunter2"}, "http://"),
        ({"token": "hunter2"}, ""),
        ({"tokenFile": "token"}, "http://"),
        ({"username": "ml", "password": "hunter2"}, "http://"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "login"}}, "http://"),
        ({}, "http://ml:hunter2@"),
    ],
)
async def test_no_credential_is_sent_over_plain_http(home, user, url_prefix):
    (home / "token").write_text("hunter2")
    received_headers = []

    async def refuse_request(request):
        received_headers.append(request.headers)
        return web.Response(status=401)

    application = web.Application()
    application.router.add_get("/apis", refuse_request)
    async with TestServer(application) as server:
        path = write_kubeconfig(home, user | {"as": "viewer"}, f"{url_prefix}127.0.0.1:{server.port}")
        async with KubeClient(Kubeconfig(path, None)) as client:
            with pytest.raises(SourceError, match="not sent over plain HTTP"):
                await client.get("/apis")
    (headers,) = received_headers
    assert "Authorization" not in headers and headers["Impersonate-User"] == "viewer"
    assert not (home / "has_run").exists()
