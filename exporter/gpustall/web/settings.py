"""Settings for the HTTP server."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpustall.core.options import BOOLEAN, COUNT, PATH, ValueType, declare_option

SERVE_PORT = 10471
NODE_PORT = 10472


class Address(NamedTuple):
    # Empty for every interface.
    host: str
    port: int


def _parse_address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:/\s]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not an address like :10471, 127.0.0.1:10471 or [::1]:10471")
    return Address(match[1] or match[2], int(match[3]))


def _parse_telemetry_path(text: str) -> str:
    if not re.fullmatch(r"(/[\w.~-]+)+", text) or text.startswith(("/-/", "/api/")):
        raise ValueError(f"{text!r} is not a free path like /metrics")
    return text


@dataclass(frozen=True)
class WebSettings:
    addresses: tuple[Address, ...] = declare_option(
        "web.listen-address",
        ValueType("HOST:PORT", _parse_address),
        f"The address to listen on. The default is :{SERVE_PORT}, or :{NODE_PORT} for `node`.",
        repeated=True,
    )
    telemetry_path: str = declare_option(
        "web.telemetry-path",
        ValueType("PATH", _parse_telemetry_path),
        "The URL path of the metrics.",
        default="/metrics",
    )
    config_file: Path | None = declare_option(
        "web.config.file",
        PATH,
        "A file that configures TLS, basic authentication and a rate limit, in exporter-toolkit's format.",
    )
    max_requests: int = declare_option(
        "web.max-requests",
        COUNT,
        "The maximum number of concurrent scrapes, and of concurrent requests for findings. 0 means no limit.",
        default="40",
    )
    disable_exporter_metrics: bool = declare_option(
        "web.disable-exporter-metrics", BOOLEAN, "Leave out the process_* metrics.", default="false"
    )
