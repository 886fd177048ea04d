"""Finds the API server's address and credentials, and reloads them when they expire or are rejected."""

import asyncio
import base64
import contextlib
import os
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import msgspec

from gpustall.core.http import create_tls_context
from gpustall.core.options import SettingsError
from gpustall.core.secret_files import SecretFileError, open_temporary_path, read_token
from gpustall.core.sources import SourceError, SourceState
from gpustall.core.text import escape_unprintable, sanitize_text
from gpustall.kube.exec_plugin import run_plugin
from gpustall.kube.kubeconfig import (
    AuthProvider,
    Certificates,
    ClientConfiguration,
    KubeconfigContext,
    KubeconfigError,
    UserEntry,
    read_context,
)
from gpustall.kube.settings import KubeSettings
lazy from gpustall.kube import config_loaders

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RELOAD_SECONDS = 60.0
# All watches receive a 401 at the same time, and an exec plugin can be slow or interactive.
_MIN_RELOAD_SECONDS = 1.0


@dataclass(frozen=True)
class ConnectionConfig:
    server: str
    authorization: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    lifetime: float = _RELOAD_SECONDS
    headers: tuple[tuple[str, str], ...] = ()
    has_withheld_credentials: bool = False


class Credentials(ABC):
    def __init__(self, cluster_description: str) -> None:
        # Describes the cluster in logs and reports.
        self.cluster_description = sanitize_text(cluster_description)
        # The values of --kubeconfig and --context that make kubectl use the same cluster.
        self.explicit_kubeconfig = self.explicit_context = ""
        # The namespace that kubectl would use. Empty if the context sets none.
        self.namespace = ""
        self._lock = asyncio.Lock()
        self._cached_result: ConnectionConfig | SourceError | None = None
        self._loaded_at = self._expires_at = float("-inf")

    @abstractmethod
    async def load(self) -> ConnectionConfig:
        """Reads the credentials without caching. Raises SourceError."""

    async def get_connection(self) -> ConnectionConfig:
        async with self._lock:
            if self._cached_result is None or time.monotonic() >= self._expires_at:
                try:
                    self._cached_result = await self.load()
                    lifetime = self._cached_result.lifetime
                except SourceError as error:
                    self._cached_result, lifetime = error, 0.0
                self._loaded_at = time.monotonic()
                self._expires_at = self._loaded_at + max(lifetime, _MIN_RELOAD_SECONDS)
            if isinstance(self._cached_result, SourceError):
                raise SourceError(self._cached_result.state, str(self._cached_result))
            return self._cached_result

    def invalidate_connection(self, connection: ConnectionConfig) -> None:
        """Expires the cached credentials after a 401, unless they were reloaded since `connection` was returned."""
        if connection is self._cached_result:
            self._expires_at = self._loaded_at + _MIN_RELOAD_SECONDS


class AnonymousCredentials(Credentials):
    def __init__(self, server: str) -> None:
        super().__init__(f"the cluster at {server}")
        self._server = server

    async def load(self) -> ConnectionConfig:
        return ConnectionConfig(self._server)


class ServiceAccount(Credentials):
    """The credentials of the pod's service account."""

    def __init__(self, host: str, port: str, directory: Path = SERVICE_ACCOUNT_DIRECTORY) -> None:
        self._environment = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        self._directory = directory
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        super().__init__(f"the cluster at https://{address} (the pod's service account)")
        with contextlib.suppress(OSError, ValueError):
            self.namespace = (directory / "namespace").read_text().strip()

    async def load(self) -> ConnectionConfig:
        token_path, ca_path = self._directory / "token", self._directory / "ca.crt"
        configuration = ClientConfiguration()
        try:
            # The library checks neither the token's size nor its characters.
            read_token(token_path)
            config_loaders.load_incluster_config(
                configuration,
                try_refresh_token=False,
                token_filename=str(token_path),
                cert_filename=str(ca_path),
                environ=self._environment,
            )
            authorization = configuration.api_key["BearerToken"].strip()
            return ConnectionConfig(configuration.host, authorization, create_tls_context(configuration.ssl_ca_cert))
        except config_loaders.ConfigException:
            reason = f"{ca_path} is missing or empty"
        except (OSError, ValueError, SecretFileError) as error:
            reason = str(error)
        raise SourceError(SourceState.UNAUTHORIZED, f"cannot read the service account: {reason}")


class NoCurrentContextError(SettingsError):
    pass


class Kubeconfig(Credentials):
    """Rereads the files on each load. The context name is fixed, so `kubectl config use-context` has no effect."""

    def __init__(self, paths: str, context: str | None) -> None:
        self._paths = paths
        try:
            selected_context = read_context(_list_existing_files(paths), context)
            if selected_context is None:
                raise NoCurrentContextError(
                    self._format_error("current-context is not set; choose one with --kube.context")
                )
        except (KubeconfigError, SecretFileError) as error:
            raise SettingsError(self._format_error(error)) from None
        self._context_name = selected_context.name
        super().__init__(f"the cluster at {selected_context.server} (context {selected_context.name})")
        self.explicit_context = context or ""
        self.namespace = selected_context.namespace

    async def load(self) -> ConnectionConfig:
        try:
            context = await asyncio.to_thread(read_context, _list_existing_files(self._paths), self._context_name)
        except (KubeconfigError, SecretFileError) as error:
            raise SourceError(SourceState.UNAUTHORIZED, self._format_error(error)) from None
        assert context is not None
        try:
            return await _load_connection(context)
        except KubeconfigError as error:
            raise SourceError(
                SourceState.UNAUTHORIZED, self._format_error(f'context "{context.name}": {error}')
            ) from None

    def _format_error(self, reason: Exception | str) -> str:
        return escape_unprintable(f"cannot use the kubeconfig {self._paths}: {reason}")


def find_credentials(settings: KubeSettings) -> Credentials | None:
    """Returns the credentials that kubectl would use, or None if there is no kubeconfig and no service account."""
    if settings.kubeconfig:
        if not (files := _list_existing_files(settings.kubeconfig)):
            raise SettingsError(f"the kubeconfig {settings.kubeconfig} does not exist")
        kubeconfig = Kubeconfig(settings.kubeconfig, settings.context)
        kubeconfig.explicit_kubeconfig = os.pathsep.join(str(file.absolute()) for file in files)
        return kubeconfig
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    service_account = None
    if host and (SERVICE_ACCOUNT_DIRECTORY / "token").exists():
        service_account = ServiceAccount(host, os.environ.get("KUBERNETES_SERVICE_PORT") or "443")
    if _list_existing_files(paths):
        try:
            return Kubeconfig(paths, settings.context)
        except NoCurrentContextError:
            if service_account is None:
                raise
    if settings.context:
        raise SettingsError(f"--kube.context needs a kubeconfig, and {paths} does not exist")
    return service_account


def _list_existing_files(paths: str) -> list[Path]:
    # pathlib raises where a pod's user has no home directory, or may not enter it.
    expanded = map(os.path.expanduser, paths.split(os.pathsep))
    return [Path(path) for path in filter(os.path.isfile, expanded)]


async def _load_connection(context: KubeconfigContext) -> ConnectionConfig:
    configuration = await context.load_configuration()
    certificates = await asyncio.to_thread(context.read_certificates, configuration)
    authorization = await asyncio.to_thread(_read_authorization, context, configuration)
    lifetime = _RELOAD_SECONDS
    if context.user.exec and not (authorization or certificates.client_certificate):
        credential = await run_plugin(context.user.exec, context, certificates.authority)
        if credential.token:
            authorization = _check_header_value("the token from user.exec", f"Bearer {credential.token.strip()}")
        certificates = Certificates(
            certificates.authority, credential.client_certificate_data.encode(), credential.client_key_data.encode()
        )
        if credential.expiration_timestamp:
            lifetime = (credential.expiration_timestamp.timestamp() - time.time()) * 0.8
    headers = tuple(_iter_impersonation_headers(context.user))
    return ConnectionConfig(
        server=configuration.host,
        authorization=authorization,
        tls=await asyncio.to_thread(_build_tls_context, certificates, verify=configuration.verify_ssl),
        server_name=configuration.tls_server_name,
        proxy=context.proxy,
        lifetime=lifetime,
        headers=(*headers, ("Accept-Encoding", "identity")) if context.cluster.disable_compression else headers,
        has_withheld_credentials=context.has_withheld_credentials,
    )


def _read_authorization(context: KubeconfigContext, configuration: ClientConfiguration) -> str | None:
    """Returns the Authorization header. As in kubectl, a readable tokenFile overrides token, which may be older."""
    user = context.user
    if user.token_file:
        try:
            return f"Bearer {read_token(context.user_directory / user.token_file)}"
        except SecretFileError as error:
            if not user.token:
                raise KubeconfigError(f"user.tokenFile: {error}") from None
    if configuration.authorization:
        return _check_header_value("user.token", configuration.authorization)
    return f"Bearer {_get_id_token(user.auth_provider)}" if user.auth_provider else None


def _check_header_value(field_name: str, value: str) -> str:
    """Returns `value`, or raises KubeconfigError if it cannot be sent in a header."""
    if not value.isprintable():
        raise KubeconfigError(f"{field_name} contains a control character")
    return value


class _Claims(msgspec.Struct):
    exp: float


def _get_id_token(provider: AuthProvider) -> str:
    """Returns the OIDC id-token of `provider`, or raises KubeconfigError if it has expired.

    A refresh can invalidate the refresh token, and only kubectl may write the new one to the file.
    """
    token = str(provider.config.get("id-token", ""))
    if payload := re.fullmatch(r"[\w-]+\.([\w-]+)\.[\w-]*", token):
        with contextlib.suppress(ValueError, RecursionError):
            if msgspec.json.decode(base64.urlsafe_b64decode(payload[1] + "=="), type=_Claims).exp > time.time():
                return token
    raise KubeconfigError(
        "the OIDC id-token in user.auth-provider is missing or has expired, and gpustall does not refresh one; "
        "run `kubectl version` with this context to refresh it"
    )


def _iter_impersonation_headers(user: UserEntry) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", _check_header_value("user.as", user.as_user)
    if user.as_uid:
        yield "Impersonate-Uid", _check_header_value("user.as-uid", user.as_uid)
    for group in user.as_groups:
        yield "Impersonate-Group", _check_header_value("user.as-groups", group)
    for key, values in user.as_user_extra.items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", _check_header_value("user.as-user-extra", value)


def _build_tls_context(certificates: Certificates, *, verify: bool) -> ssl.SSLContext:
    def reject_encrypted_key() -> bytes:
        raise KubeconfigError("user.client-key is encrypted, which is not supported")

    try:
        tls = create_tls_context(ca_data=certificates.authority.decode("ascii", "ignore") or None)
    except ssl.SSLError:
        raise KubeconfigError("cluster.certificate-authority contains no PEM certificate") from None
    if certificates.client_certificate:
        try:
            with (
                open_temporary_path(certificates.client_certificate) as cert_path,
                open_temporary_path(certificates.client_key) as key_path,
            ):
                tls.load_cert_chain(cert_path, key_path, password=reject_encrypted_key)
        except OSError as error:
            raise KubeconfigError(f"the user's client certificate and key cannot be loaded: {error}") from None
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
