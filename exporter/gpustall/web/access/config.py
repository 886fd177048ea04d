"""Reads and checks the web configuration file. No message quotes a key or a hash."""

import os
import re
import stat
from pathlib import Path
from typing import Any

import msgspec
import yaml

from gpustall.core import bounded_yaml
from gpustall.core.options import DURATION, SettingsError
from gpustall.core.text import escape_unprintable

MAX_FILE_BYTES = 1024 * 1024

# The headers that may be set, with their allowed values. An empty tuple allows any.
_HEADERS: dict[str, tuple[str, ...]] = {
    "Content-Security-Policy": (),
    "Strict-Transport-Security": (),
    "X-Content-Type-Options": ("nosniff",),
    "X-Frame-Options": ("deny", "sameorigin"),
    "X-XSS-Protection": (),
}
_BCRYPT_HASH = re.compile(r"\$2[abxy]\$(?:0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")


class _Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class TlsConfig(_Section, frozen=True):
    cert: str = ""
    key: str = ""
    client_ca: str = ""
    cert_file: str = ""
    key_file: str = ""
    client_ca_file: str = ""
    client_auth_type: str = ""
    client_allowed_sans: tuple[str, ...] | None = None
    min_version: str = "TLS12"
    max_version: str = "TLS13"
    cipher_suites: tuple[str, ...] = ()
    prefer_server_cipher_suites: bool = True
    curve_preferences: tuple[str, ...] = ()

    @property
    def is_enabled(self) -> bool:
        return self != TlsConfig()


class HttpConfig(_Section, frozen=True):
    # It permits HTTP/2, and every client falls back to HTTP/1.1.
    http2: bool = True
    headers: dict[str, str] = {}


class RateLimit(_Section, frozen=True):
    interval: str = "0"
    burst: int = 0

    @property
    def seconds(self) -> float:
        """The interval in seconds, or 0 for no limit."""
        return 0.0 if re.fullmatch(r"0[a-z]{0,2}", self.interval) else float(DURATION.parse(self.interval))


class WebConfig(_Section, frozen=True):
    tls_server_config: TlsConfig = TlsConfig()
    http_server_config: HttpConfig = HttpConfig()
    basic_auth_users: dict[str, str] = {}
    rate_limit: RateLimit = RateLimit()


def read_file(path: Path) -> bytes:
    try:
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
                raise SettingsError(f"{path} is a pipe, which cannot be read again")
            content = file.read(MAX_FILE_BYTES + 1) or b""
    except (OSError, ValueError) as error:
        # A key that was pasted in place of its path must not appear in the error.
        name = "a path that holds PEM text" if "-----" in str(path) else escape_unprintable(str(path), 300)
        raise SettingsError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError(f"{path} is larger than the limit of 1 MiB")
    return content


def parse_config(content: bytes) -> WebConfig:
    try:
        documents = [_convert_node(node) for node in bounded_yaml.compose_all(content)] or [None]
        if documents[1:]:
            raise SettingsError("the file has more than one YAML document")
        config = msgspec.convert(documents[0] or {}, WebConfig, strict=False)
    except (ValueError, RecursionError) as error:
        detail = str(error).replace("Object contains unknown field", "unsupported key").replace("`$.", "`")
        raise SettingsError(escape_unprintable(re.sub(r"\$2\w\$[^`]*", "...", detail), 300)) from None
    _check_users(config.basic_auth_users)
    _check_headers(config.http_server_config.headers)
    _check_rate_limit(config.rate_limit)
    return config


def _convert_node(node: yaml.Node, keep_empty: bool = False) -> Any:
    """Converts `node` to strings, lists and dicts. A key with no value is dropped, unless `keep_empty` is set."""
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag == bounded_yaml.NULL_TAG else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item) for item in node.value]
    keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
    if len(set(keys)) != len(node.value):
        raise SettingsError(f"line {node.start_mark.line + 1}: a key is set twice, or is not text")
    values = {key.value: _convert_node(value, key.value == "basic_auth_users") for key, value in node.value}
    return {key: "" if value is None else value for key, value in values.items() if value is not None or keep_empty}


def _check_users(users: dict[str, str]) -> None:
    for number, (user, password_hash) in enumerate(users.items(), 1):
        if ":" in user or not user.isprintable():
            raise SettingsError(f"basic_auth_users: name {number} has a colon or control character; write `name: hash`")
        if not _BCRYPT_HASH.fullmatch(password_hash):
            raise SettingsError(
                f"basic_auth_users: the password of {escape_unprintable(user, 80)} is not a bcrypt hash; "
                "make one with `htpasswd -nBC 10 USER`"
            )


def _check_headers(headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if name not in _HEADERS:
            raise SettingsError(f"the header {escape_unprintable(name, 80)} cannot be set, only {', '.join(_HEADERS)}")
        if not (value.strip().isprintable() and value.isascii()):
            raise SettingsError(f"the header {name} must be one line of ASCII")
        if value and _HEADERS[name] and value.lower() not in _HEADERS[name]:
            raise SettingsError(f"the header {name} must be {' or '.join(_HEADERS[name])}")


def _check_rate_limit(limit: RateLimit) -> None:
    try:
        seconds = limit.seconds
    except ValueError as error:
        raise SettingsError(f"rate_limit.interval: {escape_unprintable(str(error), 200)}") from None
    if seconds and not 1 <= limit.burst <= 10**9:
        raise SettingsError("rate_limit.burst must be from 1 to 1000000000")
