"""`gpustall why --server`. It loads no collector unless it reads a log."""

import asyncio
import base64
import copy
import dataclasses
import json
import sys
from pathlib import Path

import click
import msgspec

from gpustall.cli.progress import ProgressCallback, show_progress
from gpustall.cli.settings import ConfigSettings, SettingsCommand
from gpustall.core.http import MIB, HttpClient, Response, TokenFile
from gpustall.core.options import (
    DURATION,
    NAMESPACE,
    PATH,
    TEXT,
    URL,
    Settings,
    SettingsError,
    build_choice_type,
    declare_option,
)
from gpustall.core.prometheus_settings import validate_server_url
from gpustall.core.secret_files import MAX_TOKEN_BYTES, SecretFileError, read_secret
from gpustall.core.sources import SourceError, SourceState
from gpustall.core.text import sanitize_text
from gpustall.kube.credentials import find_credentials
from gpustall.kube.settings import KubeSettings
from gpustall.why.query import ObjectQuery, parse_query
from gpustall.why.remote import Document, add_unread_logs, check_document, escape_document
from gpustall.why.terminal import print_result
lazy from gpustall.cli.why_cluster import add_own_logs, build_unavailable_result

MAX_RESPONSE_BYTES = 16 * MIB


@dataclasses.dataclass(frozen=True)
class WhySettings:
    namespace: str | None = declare_option(
        "namespace", NAMESPACE, "The object's namespace. The default is that of the kubeconfig's context.", short="n"
    )
    output: str = declare_option(
        "output", build_choice_type("text", "json"), "The output format.", default="text", short="o"
    )


@dataclasses.dataclass(frozen=True)
class ServerSettings:
    url: str | None = declare_option("server", URL, "Ask the gpustall exporter at this URL, and not the cluster.")
    username: str | None = declare_option("server.username", TEXT, "The user for that exporter's basic authentication.")
    password_file: Path | None = declare_option("server.password-file", PATH, "File with that user's password.")
    token_file: Path | None = declare_option(
        "server.token-file", PATH, "File with a bearer token for a proxy in front of that exporter."
    )
    ca_file: Path | None = declare_option(
        "server.ca-file", PATH, "CA bundle (PEM) that verifies that exporter's certificate."
    )
    timeout: float = declare_option("server.timeout", DURATION, "Timeout for that exporter's response.", default="30s")

    def __post_init__(self) -> None:
        if bool(self.username) != bool(self.password_file):
            raise SettingsError("--server.username and --server.password-file need each other")
        if self.username and self.token_file:
            raise SettingsError("give --server.token-file or --server.username, not both")
        if self.url:
            flag = "--server.token-file" if self.token_file else "--server.username" if self.username else ""
            validate_server_url(self.url, "--server", flag)


def run_why_on_server(settings: Settings, name: str) -> None:
    """Explain one object from an exporter's latest diagnosis."""
    why_settings = settings.get_group(WhySettings)
    query = parse_query(name, why_settings.namespace or "")
    if settings.get_group(ConfigSettings).check:
        click.echo("The settings are valid.")
        return
    with show_progress(settings) as progress:
        document = asyncio.run(_query_server(name, query, settings, progress))
    if why_settings.output == "json":
        click.echo(json.dumps(document, indent=2))
    else:
        print_result(escape_document(document))
    sys.exit(document["exit_code"])


async def _query_server(name: str, query: ObjectQuery, settings: Settings, progress: ProgressCallback) -> Document:
    progress("Asking the exporter")
    query = copy.replace(query, namespace=query.namespace or _get_context_namespace(settings))
    try:
        document = _parse_response(await _send_request(settings.get_group(ServerSettings), name, query.namespace))
    except SourceError as error:
        return build_unavailable_result(query, settings, error).as_json()
    if not (document["report"]["failed_pod_uids"] and document["object"]):
        return document
    try:
        return await add_own_logs(document, query, settings, progress)
    except SettingsError as error:
        return add_unread_logs(document, str(error))


def _get_context_namespace(settings: Settings) -> str:
    """Returns "" if the default kubeconfig is missing or unusable, since the exporter needs none."""
    kube = settings.get_group(KubeSettings)
    try:
        credentials = find_credentials(kube)
    except SettingsError:
        if kube.kubeconfig or kube.context:
            raise
        return ""
    return credentials.namespace if credentials else ""


async def _send_request(server: ServerSettings, name: str, namespace: str) -> Response:
    url = f"{server.url}/api/v1/why"
    if server.username and server.password_file:
        try:
            password = read_secret(server.password_file, MAX_TOKEN_BYTES).rstrip(b"\r\n")
        except SecretFileError as error:
            raise SettingsError(f"--server.password-file: {error}") from None
        headers = [("Authorization", f"Basic {base64.b64encode(server.username.encode() + b':' + password).decode()}")]
    else:
        headers = []
    bearer = TokenFile(server.token_file, "--server.token-file") if server.token_file else None
    client = HttpClient(timeout=server.timeout, max_bytes=MAX_RESPONSE_BYTES, bearer=bearer, ca_file=server.ca_file)
    async with client:
        return await client.get(url, params=[("name", name), ("namespace", namespace)], headers=headers)


def _parse_response(response: Response) -> Document:
    """Raises SourceError unless `response` is the JSON of `why`, which has the status 200, 404 or 503."""
    if response.status in (401, 403) or 300 <= response.status < 400:
        reason = "redirects, as to a login page" if response.status < 400 else "denied access"
        hint = "Check the URL, and --server.username with --server.password-file, or --server.token-file"
        raise SourceError(SourceState.UNAUTHORIZED, f"it {reason} (HTTP {response.status}). {hint}")
    try:
        body = msgspec.json.decode(response.body)
        if isinstance(body, dict) and isinstance(body.get("error"), str):
            raise response.build_error(f"{sanitize_text(body['error'], 300)} (HTTP {response.status})")
        return check_document(body)
    except (ValueError, RecursionError) as error:
        if response.status == 404:
            detail = "it has no /api/v1/why. Pass the base URL of `gpustall serve`, version 0.3.0 or later"
        else:
            detail = f"its response is not the JSON of `why`: {sanitize_text(str(error), 200)}"
        raise response.build_error(detail if response.status in (200, 404) else "") from None


command = SettingsCommand(
    "why", run_why_on_server, [WhySettings, ServerSettings, KubeSettings], [click.Argument(["name"])]
)
