"""Kubeconfigs, token files and exec plugins."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from gpustall.core import child_process
from gpustall.core.options import URL, SettingsError
from gpustall.core.secret_files import MAX_TOKEN_BYTES
from gpustall.core.sources import SourceError
from gpustall.kube import exec_plugin
from gpustall.kube.credentials import Kubeconfig, ServiceAccount
from gpustall.kube.kubeconfig import MAX_KUBECONFIG_BYTES
from tests.support.kubeconfig import write_kubeconfig
from tests.support.polling import wait_until_async

VERSION = "client.authentication.k8s.io/v1"
TOKEN = "eyJhbGciOiJFUzI1NiIsImtpZCI6Ikl5In0"
BILLION_LAUGHS = "a0: &a0 [ha, ha]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def load_plugin_kubeconfig(directory, script):
    (directory / "plugin").write_text(f"#!/bin/sh\ncd '{directory}'\n{script}\n")
    (directory / "plugin").chmod(0o700)
    return Kubeconfig(write_kubeconfig(directory, {"exec": {"apiVersion": VERSION, "command": "./plugin"}}), None)


def format_credential_script(**status):
    return f"cat <<'END'\n{json.dumps({'apiVersion': VERSION, 'kind': 'ExecCredential', 'status': status})}\nEND"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.fixture(autouse=True)
def no_terminal(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)


@pytest.mark.parametrize("ending", ["its time runs out", "gpustall stops"])
async def test_a_plugin_that_hangs_is_killed_with_its_children(tmp_path, monkeypatch, ending):
    now = [0.0]
    monkeypatch.setattr(child_process, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    connect_task = asyncio.create_task(
        load_plugin_kubeconfig(tmp_path, "sleep 600 &\necho $$ $! >new; mv new pids; wait").get_connection()
    )
    await wait_until_async((tmp_path / "pids").exists)
    pids = (tmp_path / "pids").read_text().split()
    assert [is_running(pid) for pid in pids] == [True, True]

    if ending == "gpustall stops":
        connect_task.cancel()
    else:
        now[0] += exec_plugin.TIMEOUT_SECONDS
        with pytest.raises(SourceError, match="did not finish within 60s"):
            await connect_task

    await wait_until_async(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("yes", "more than the limit of 1 MiB"),
        ("yes >&2", "more than the limit of 1 MiB"),
        (f"echo {TOKEN}", "did not print an ExecCredential"),
        (f"echo 'token {TOKEN} expired, log in' >&2; exit 3", r"exited with 3: token \.\.\. expired, log in"),
        (format_credential_script(), "neither a token nor a certificate"),
    ],
)
async def test_a_plugin_that_fails_is_explained_without_its_token(tmp_path, script, reason):
    with pytest.raises(SourceError, match=reason) as raised:
        await load_plugin_kubeconfig(tmp_path, script).get_connection()
    assert TOKEN not in str(raised.value)


async def test_a_plugins_certificate_is_loaded(tmp_path):
    leaf, other = (trustme.CA().issue_cert("operator") for _ in range(2))

    def load_with_key(key):
        pems = (leaf.cert_chain_pems[0].bytes().decode(), key.private_key_pem.bytes().decode())
        return load_plugin_kubeconfig(
            tmp_path, format_credential_script(clientCertificateData=pems[0], clientKeyData=pems[1])
        )

    assert (await load_with_key(leaf).get_connection()).authorization is None
    with pytest.raises(SourceError, match="KEY_VALUES_MISMATCH"):
        await load_with_key(other).get_connection()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("#" * (MAX_KUBECONFIG_BYTES + 1), "larger than the limit of 8 MiB"),
        (BILLION_LAUGHS + "users: [{name: u, user: *a60}]", "with aliases expanded"),
        ("users: &self [*self]", "no finished anchor"),
        ("users: " + "[" * 101 + "]" * 101, "deeper than the limit of 100"),
    ],
    ids=["large", "aliases", "an alias of itself", "deep"],
)
def test_a_kubeconfig_past_a_limit_is_refused(tmp_path, content, reason):
    (tmp_path / "config").write_text(content)
    with pytest.raises(SettingsError, match=reason):
        Kubeconfig(str(tmp_path / "config"), None)


@given(
    st.lists(
        st.sampled_from(["users:", "clusters:", "- ", "name: u", "\n", " ", "[", "{", "*a", "&a ", "hunter2", "\x00"])
    )
)
def test_any_broken_kubeconfig_is_refused_without_quoting_it(tmp_path_factory, fragments):
    path = tmp_path_factory.getbasetemp() / "any-kubeconfig"
    path.write_text("".join(fragments))
    with pytest.raises(SettingsError) as raised:
        Kubeconfig(str(path), None)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(TOKEN.ljust(MAX_TOKEN_BYTES + 1, "x"), "limit of 64 KiB"), (f"{TOKEN}\n{TOKEN}", "one line of ASCII")],
    ids=["large", "two lines"],
)
async def test_a_token_file_that_holds_no_token_is_refused_without_quoting_it(tmp_path, content, reason):
    (tmp_path / "token").write_text(content)
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path, {"tokenFile": "token"}), None)
    for credentials in (kubeconfig, ServiceAccount("127.0.0.1", "1", tmp_path)):
        with pytest.raises(SourceError, match=reason) as raised:
            await credentials.get_connection()
        assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2",
        "http://me:1/hunter2@host",
        "http://me:hunter2#@host",
        "me:hunter2@host",
        "ftp://me:hunter2@host",
    ],
)
def test_a_url_that_would_misplace_its_password_is_refused_without_it(url):
    with pytest.raises(ValueError, match="percent-encode") as raised:
        URL.parse(url)
    assert "hunter2" not in str(raised.value)
