"""Loads a kubeconfig context with kubernetes-asyncio, and corrects where the library differs from kubectl.

The files are parsed and merged here, because the library's `KubeConfigMerger` has no size or alias limit, fails on an
empty file, and takes the last current-context. The library's error messages can quote a user entry, so none is shown.
"""

import base64
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from yarl import URL

from gpustall.core.http import MIB
from gpustall.core.secret_files import SecretFileError, read_secret
from gpustall.kube.proxies import find_environment_proxy

# A pod's service account needs no YAML, and saved files need neither module.
lazy from gpustall.core import bounded_yaml
lazy from gpustall.kube import config_loaders

MAX_KUBECONFIG_BYTES = 8 * MIB
# KubeConfigLoader sees only these fields. Given the others, it would refresh an OIDC token, run an exec plugin without
# a timeout, read a tokenFile without a size limit, and keep embedded keys in temporary files until the process exits.
_LOADER_FIELDS = frozenset(
    {
        *("server", "certificate-authority", "insecure-skip-tls-verify", "tls-server-name"),
        *("token", "username", "password", "client-certificate", "client-key"),
    }
)
# The loader's attribute for each field that is a path, in the order in which it sets them.
_PATH_FIELDS = {
    "ssl_ca_cert": "cluster.certificate-authority",
    "cert_file": "user.client-certificate",
    "key_file": "user.client-key",
}

# `dataclass` evaluates annotations, which would import the library. A `type` alias is not evaluated.
type _Loader = config_loaders.KubeConfigLoader


class KubeconfigError(Exception):
    """An unusable kubeconfig. The message contains no credential."""


class _Fields(msgspec.Struct, rename="kebab", kw_only=True):
    """Unknown fields are ignored, as kubectl does."""


class EnvironmentVariable(msgspec.Struct):
    name: str
    value: str = ""


class ExecConfig(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] = []
    env: list[EnvironmentVariable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(_Fields):
    name: str = ""
    config: dict[str, Any] = {}


class _Extension(_Fields):
    name: str = ""
    extension: Any = None


class ClusterEntry(_Fields):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[_Extension] = []


class UserEntry(_Fields):
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _ContextEntry(_Fields):
    cluster: str = ""
    user: str = ""
    namespace: str | int = ""


class _NamedEntry(_Fields):
    """A named list entry. Only those that the context uses are validated, so an error in another is ignored."""

    name: str | int = ""
    cluster: Any = None
    user: Any = None
    context: Any = None


class _KubeconfigFile(_Fields):
    current_context: str | int = ""
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []


@dataclass(repr=False)
class ClientConfiguration:
    """Receives a loader's results, in place of the library's `Configuration`, which imports the generated client."""

    host: str = ""
    api_key: dict[str, str] = field(default_factory=dict)
    ssl_ca_cert: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verify_ssl: bool = True
    tls_server_name: str | None = None

    @property
    def authorization(self) -> str | None:
        return self.api_key.get("BearerToken")


@dataclass(frozen=True, repr=False)
class Certificates:
    """PEM text. A field is empty if the context does not set it."""

    authority: bytes
    client_certificate: bytes
    client_key: bytes


@dataclass(frozen=True, repr=False)
class KubeconfigContext:
    """A validated context. Relative paths in `user` start at `user_directory`."""

    name: str
    namespace: str
    server: URL
    proxy: str | None
    cluster: ClusterEntry
    user: UserEntry
    user_directory: Path
    loader: _Loader
    # True if `user` lacks the kubeconfig's credentials, because `server` does not use TLS.
    has_withheld_credentials: bool

    async def load_configuration(self) -> ClientConfiguration:
        """Returns the server, the static Authorization header, the TLS options and the absolute certificate paths."""
        configuration = ClientConfiguration()
        try:
            await self.loader.load_and_set(configuration)
        except config_loaders.ConfigException:
            # The value is not shown, because it can be a key that was pasted in place of its path.
            field_name = next(name for attribute, name in _PATH_FIELDS.items() if not hasattr(self.loader, attribute))
            raise KubeconfigError(f"{field_name} is not the path of an existing file") from None
        return configuration

    def read_certificates(self, configuration: ClientConfiguration) -> Certificates:
        """Returns the embedded certificates and key, or the contents of the files in `configuration`."""
        cluster, user = self.cluster, self.user
        return Certificates(
            _read_pem("cluster.certificate-authority", cluster.certificate_authority_data, configuration.ssl_ca_cert),
            _read_pem("user.client-certificate", user.client_certificate_data, configuration.cert_file),
            _read_pem("user.client-key", user.client_key_data, configuration.key_file),
        )


def read_context(paths: Sequence[Path], name: str | None) -> KubeconfigContext | None:
    """Returns the context `name`, or else the first file's current context. Returns None if neither is set."""
    files = {path.absolute(): _read_file(path) for path in paths}
    name = name or next((str(file.current_context) for file in files.values() if file.current_context), None)
    if not name:
        return None
    try:
        return _build_context(name, _merge_files(files))
    except KubeconfigError as error:
        raise KubeconfigError(f'context "{name}": {error}') from None


def _read_file(path: Path) -> _KubeconfigFile:
    try:
        return _convert_fields(bounded_yaml.load(read_secret(path, MAX_KUBECONFIG_BYTES)), _KubeconfigFile, str(path))
    except bounded_yaml.YamlError as error:
        raise KubeconfigError(f"{path}: {error}") from None


def _merge_files(files: dict[Path, _KubeconfigFile]) -> config_loaders.ConfigNode:
    """Returns the first definition of each name. A node keeps its file's path, where its relative paths start."""
    sections = {}
    for kind in ("context", "cluster", "user"):
        nodes: dict[str, config_loaders.ConfigNode] = {}
        for path, file in files.items():
            for entry in getattr(file, f"{kind}s"):
                value = {"name": str(entry.name), kind: getattr(entry, kind)}
                nodes.setdefault(value["name"], config_loaders.ConfigNode(kind, value, str(path)))
        sections[f"{kind}s"] = list(nodes.values())
    return config_loaders.ConfigNode("kubeconfig", sections)


def _build_context(name: str, config: config_loaders.ConfigNode) -> KubeconfigContext:
    if (context_node := config["contexts"].get_with_name(name, safe=True)) is None:
        raise KubeconfigError("no entry in contexts has this name")
    context = _convert_fields(context_node.value["context"], _ContextEntry, "context")
    if (cluster_node := config["clusters"].get_with_name(context.cluster, safe=True)) is None:
        raise KubeconfigError(f'no entry in clusters has the name "{context.cluster}"')
    cluster = _convert_fields(cluster_node.value["cluster"], ClusterEntry, "cluster")
    # kubectl treats a user that is not defined as anonymous.
    user_node = config["users"].get_with_name(context.user, safe=True)
    user = _convert_fields(user_node and user_node.value["user"], UserEntry, "user")
    _check_fields(cluster, user)
    server = _parse_server(cluster, user)
    configured_identity = server.password, user
    if server.scheme == "http":
        # As in client-go, no credential is loaded without TLS. aiohttp would send a URL's password too.
        server = server.with_user(None)
        user = UserEntry(
            as_user=user.as_user, as_uid=user.as_uid, as_groups=user.as_groups, as_user_extra=user.as_user_extra
        )
    user_directory = Path((user_node or cluster_node).path or "").parent

    context_node.value["context"] = msgspec.to_builtins(context)
    cluster_node.value["cluster"] = _select_loader_fields(cluster) | {"server": str(server)}
    if user_node:
        user_node.value["user"] = user_fields = _select_loader_fields(user)
        # The library would resolve these against the cluster's file, and kubectl resolves them against the user's.
        for field_name in user_fields.keys() & {"client-certificate", "client-key"}:
            user_fields[field_name] = str(user_directory / user_fields[field_name])
    return KubeconfigContext(
        name=name,
        namespace=str(context.namespace),
        server=server,
        proxy=_find_proxy(cluster, server),
        cluster=cluster,
        user=user,
        user_directory=user_directory,
        loader=config_loaders.KubeConfigLoader(config, name, config_base_path=None),
        has_withheld_credentials=(server.password, user) != configured_identity,
    )


def _select_loader_fields(entry: ClusterEntry | UserEntry) -> dict[str, Any]:
    """Returns the fields of `entry` that are set and in `_LOADER_FIELDS`. Embedded data overrides a path."""
    fields = msgspec.to_builtins(entry)
    if "token" in fields:
        fields["token"] = fields["token"].strip()
    selected = {name: fields[name] for name in _LOADER_FIELDS if fields.get(name) and not fields.get(f"{name}-data")}
    # The library needs both keys for basic auth, and kubectl only one.
    return {"username": "", "password": ""} | selected if selected.keys() & {"username", "password"} else selected


def _convert_fields[T: _Fields](value: Any, struct_type: type[T], description: str) -> T:
    try:
        return msgspec.convert(value or {}, struct_type)
    except msgspec.ValidationError as error:
        # These errors name the field and the types, and never the value.
        raise KubeconfigError(f"{description} is not valid: {error}") from None


def _check_fields(cluster: ClusterEntry, user: UserEntry) -> None:
    """Raises KubeconfigError for fields that kubectl rejects, or that only kubectl supports."""
    if not cluster.server:
        raise KubeconfigError("cluster.server is not set")
    if cluster.insecure_skip_tls_verify and (cluster.certificate_authority or cluster.certificate_authority_data):
        raise KubeconfigError("cluster.insecure-skip-tls-verify cannot be combined with cluster.certificate-authority")
    if user.auth_provider and user.auth_provider.name != "oidc":
        raise KubeconfigError(f'user.auth-provider "{user.auth_provider.name}" is not supported; use its exec plugin')
    if (user.token or user.token_file) and (user.username or user.password):
        raise KubeconfigError("user.token and user.tokenFile cannot be combined with user.username or user.password")
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise KubeconfigError("user.as-uid, user.as-groups and user.as-user-extra need user.as")


def _parse_server(cluster: ClusterEntry, user: UserEntry) -> URL:
    """Returns `cluster.server`. As in kubectl, the default scheme is https only if a TLS field is set."""
    server = cluster.server
    if "://" not in server:
        authority = cluster.certificate_authority or cluster.certificate_authority_data
        certificate = user.client_certificate or user.client_certificate_data
        uses_tls = authority or certificate or cluster.insecure_skip_tls_verify
        server = f"{'https' if uses_tls else 'http'}://{server}"
    return _parse_http_url(server.rstrip("/"), "cluster.server")


def _find_proxy(cluster: ClusterEntry, server: URL) -> str | None:
    proxy = cluster.proxy_url or find_environment_proxy(server)
    field_name = "cluster.proxy-url" if cluster.proxy_url else f"{server.scheme.upper()}_PROXY"
    return proxy and str(_parse_http_url(proxy, field_name))


def _parse_http_url(text: str, field_name: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text)
        if url.scheme.startswith("socks"):
            hint = "run `kubectl proxy`, and use a kubeconfig whose server is its address"
            raise KubeconfigError(f"{field_name} uses {url.scheme}, which is not supported; {hint}")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise KubeconfigError(f"{field_name} is not an http or https URL")


def _read_pem(field_name: str, base64_data: str, path: str | None) -> bytes:
    try:
        return read_secret(Path(path), MAX_KUBECONFIG_BYTES) if path else base64.b64decode(base64_data)
    except SecretFileError as error:
        raise KubeconfigError(f"{field_name}: {error}") from None
    except ValueError:
        raise KubeconfigError(f"{field_name}-data is not valid base64") from None
