"""Runs a kubeconfig's exec plugin."""

import asyncio
import base64
import os
import re
import sys
from datetime import datetime
from typing import Any

import msgspec

from gpustall.core.child_process import ChildProcess
from gpustall.core.http import MIB, describe_failure
from gpustall.core.text import sanitize_text
from gpustall.kube.kubeconfig import ClusterEntry, ExecConfig, KubeconfigContext, KubeconfigError
from gpustall.kube.kuberc import check_plugin_policy

TIMEOUT_SECONDS = 60.0
MAX_OUTPUT_BYTES = MIB
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
# Matches tokens, which a plugin can print to stderr.
_TOKEN_PATTERN = re.compile(r"[\w+=~-]{24,}")


class ExecCredentialStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: ExecCredentialStatus


async def run_plugin(plugin: ExecConfig, context: KubeconfigContext, authority: bytes) -> ExecCredentialStatus:
    """Runs `plugin` and returns its credential. `authority` is the cluster's CA, for `provideClusterInfo`."""
    command = os.path.normpath(context.user_directory / plugin.command) if os.sep in plugin.command else plugin.command
    await asyncio.to_thread(check_plugin_policy, command)
    child = _start_plugin(command, plugin, context, authority)
    has_finished = await child.wait_or_kill(TIMEOUT_SECONDS, stop_at_overflow=True)
    if child.has_overflowed:
        raise KubeconfigError(f"user.exec printed more than the limit of {MAX_OUTPUT_BYTES // MIB} MiB")
    if not has_finished:
        raise KubeconfigError(f"user.exec did not finish within {TIMEOUT_SECONDS:g}s, and was killed")
    if child.returncode:
        stderr_text = sanitize_text(_TOKEN_PATTERN.sub("...", child.stderr.decode(errors="replace").strip()), 500)
        raise KubeconfigError(f"user.exec exited with {child.returncode}" + (stderr_text and f": {stderr_text}"))
    try:
        credential = msgspec.json.decode(child.stdout, type=_ExecCredential).status
    except ValueError, RecursionError:
        raise KubeconfigError("user.exec did not print an ExecCredential") from None
    if not (credential.token or (credential.client_certificate_data and credential.client_key_data)):
        raise KubeconfigError("user.exec returned neither a token nor a certificate with its key")
    return credential


def _start_plugin(command: str, plugin: ExecConfig, context: KubeconfigContext, authority: bytes) -> ChildProcess:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0) and sys.stderr.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError("user.exec.interactiveMode is Always, and there is no terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _build_cluster_info(context.cluster, authority)
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    variables = {variable.name: variable.value for variable in plugin.env}
    try:
        return ChildProcess(
            [command, *plugin.args],
            max_bytes=MAX_OUTPUT_BYTES,
            environment={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request.decode()},
            interactive=interactive,
        )
    except (OSError, ValueError) as error:
        hint = plugin.install_hint and f". {' '.join(plugin.install_hint.split())}"
        raise KubeconfigError(
            f"user.exec.command {plugin.command} cannot be run: {describe_failure(error)}{hint}"
        ) from None


def _build_cluster_info(cluster: ClusterEntry, authority: bytes) -> dict[str, Any]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next(
        (extension.extension for extension in cluster.extensions if extension.name == _CONFIG_EXTENSION), None
    )
    return {key: value for key, value in info.items() if value} | {"config": config}
