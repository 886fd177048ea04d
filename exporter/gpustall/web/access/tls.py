"""Builds the server's TLS context from `tls_server_config`."""

import contextlib
import ipaddress
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from gpustall.core.options import SettingsError
from gpustall.core.secret_files import open_temporary_path
from gpustall.core.text import escape_unprintable
from gpustall.web.access.config import TlsConfig, read_file

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# Python cannot accept a certificate without verifying it, which rules out RequireAnyClientCert.
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    # Accepts every client, with any certificate or none.
    "RequestClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_CURVES = {"X25519": "X25519", "CurveP256": "prime256v1", "CurveP384": "secp384r1", "CurveP521": "secp521r1"}
# Go's names and OpenSSL's. TLS 1.3's suites may be listed, and cannot be chosen in either.
_CIPHERS = {
    f"TLS_ECDHE_{signature}_WITH_{go}": f"ECDHE-{signature}-{openssl}"
    for signature in ("ECDSA", "RSA")
    for go, openssl in (
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
        ("AES_128_CBC_SHA", "AES128-SHA"),
        ("AES_256_CBC_SHA", "AES256-SHA"),
    )
} | dict.fromkeys(("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"), "")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@dataclass(frozen=True, repr=False)
class TlsMaterial:
    """The settings, with the content of the files that they name. If two are equal, nothing has rotated."""

    config: TlsConfig
    cert: bytes
    key: bytes
    client_ca: bytes | None


class RotatingContext(ssl.SSLContext):
    """Delegates each new connection to the current context. An SNI callback could change only the certificate."""

    get_current_context: Callable[[], ssl.SSLContext]

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self.get_current_context().wrap_bio(*args, **kwargs)


def read_material(config: TlsConfig, directory: Path) -> TlsMaterial:
    def read_pem(name: str) -> bytes | None:
        inline, file = getattr(config, name), getattr(config, f"{name}_file")
        if inline and file:
            raise SettingsError(f"tls_server_config has both {name} and {name}_file")
        return read_file(directory / file) if file else inline.encode(errors="replace") or None

    cert, key = read_pem("cert"), read_pem("key")
    if cert is None or key is None:
        missing = "cert" if cert is None else "key"
        raise SettingsError(f"tls_server_config needs {missing}_file or {missing}")
    return TlsMaterial(config, cert, key, read_pem("client_ca"))


def build_context(material: TlsMaterial) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    _set_algorithms(context, material.config)
    _set_client_auth(context, material)
    try:
        with open_temporary_path(material.cert) as cert, open_temporary_path(material.key) as key:
            context.load_cert_chain(cert, key, password=_reject_encrypted_key)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise SettingsError("the key does not match the certificate") from None
        raise SettingsError(f"the certificate and key cannot be used: {error.reason or 'one is not PEM'}") from None
    except OSError as error:
        raise SettingsError(f"cannot load the certificate: {error.strerror}") from None
    return context


def is_client_allowed(config: TlsConfig, certificate: Mapping[str, Any] | None) -> bool:
    """Returns whether `config` allows a client whose handshake verified `certificate`."""
    if config.client_auth_type != "RequireAndVerifyClientCert":
        return True
    if not certificate:
        return False
    return config.client_allowed_sans is None or any(
        name in config.client_allowed_sans for name in _iter_sans(certificate)
    )


def _iter_sans(certificate: Mapping[str, Any]) -> Iterator[str]:
    for kind, name in certificate.get("subjectAltName", ()):
        if kind in ("DNS", "email", "URI"):
            yield name
        elif kind == "IP Address":
            # OpenSSL writes IPv6 addresses uncompressed and in upper case.
            with contextlib.suppress(ValueError):
                yield str(ipaddress.ip_address(name.strip()))


def _set_algorithms(context: ssl.SSLContext, config: TlsConfig) -> None:
    context.minimum_version = _parse_choice("min_version", config.min_version, _VERSIONS)
    context.maximum_version = _parse_choice("max_version", config.max_version, _VERSIONS)
    if context.minimum_version > context.maximum_version:
        raise SettingsError("min_version is above max_version")
    ciphers = [cipher for name in config.cipher_suites if (cipher := _parse_choice("cipher_suites", name, _CIPHERS))]
    curves = [_parse_choice("curve_preferences", name, _CURVES) for name in config.curve_preferences]
    if config.cipher_suites and not ciphers:
        if config.max_version != "TLS13":
            raise SettingsError("cipher_suites has no suite for TLS12")
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if not config.prefer_server_cipher_suites:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if ciphers:
        try:
            context.set_ciphers(":".join(ciphers))
        except ssl.SSLError:
            raise SettingsError(f"{ssl.OPENSSL_VERSION} lacks these cipher_suites") from None
    if curves:
        try:
            context.set_groups(":".join(dict.fromkeys(curves)))
        except ssl.SSLError:
            names = ", ".join(config.curve_preferences)
            raise SettingsError(f"curve_preferences: {ssl.OPENSSL_VERSION} lacks one of {names}") from None


def _set_client_auth(context: ssl.SSLContext, material: TlsMaterial) -> None:
    auth_type = material.config.client_auth_type or "NoClientCert"
    context.verify_mode = _parse_choice("client_auth_type", auth_type, _CLIENT_AUTH)
    if material.config.client_allowed_sans is not None and context.verify_mode != ssl.CERT_REQUIRED:
        raise SettingsError("client_allowed_sans needs client_auth_type: RequireAndVerifyClientCert")
    if material.client_ca is None:
        if context.verify_mode != ssl.CERT_NONE:
            raise SettingsError(f"client_auth_type: {auth_type} needs client_ca_file or client_ca")
        return
    if auth_type == "NoClientCert":
        raise SettingsError("a client CA has no effect without client_auth_type: RequireAndVerifyClientCert")
    # An intermediate certificate may be the one that is trusted.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=b"\n".join(_CERTIFICATE.findall(material.client_ca)).decode("ascii"))
    except ssl.SSLError, ValueError:
        raise SettingsError("the client CA is not a list of PEM certificates") from None


def _parse_choice[T](key: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise SettingsError(f"{key}: {escape_unprintable(name, 80)} is not supported; use one of {', '.join(choices)}")
    return choices[name]


def _reject_encrypted_key() -> NoReturn:
    raise SettingsError("the key is encrypted, which is not supported; give an unencrypted key")
