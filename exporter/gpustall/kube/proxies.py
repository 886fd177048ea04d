"""Chooses the proxy for the API server from HTTPS_PROXY, HTTP_PROXY and NO_PROXY, by Go's rules."""

import ipaddress
import os
import re

from yarl import URL


def find_environment_proxy(server: URL) -> str | None:
    proxy = _get_variable(f"{server.scheme}_proxy")
    no_proxy_entries = ["localhost", "127.0.0.0/8", "::1", *_get_variable("no_proxy").lower().split(",")]
    if not proxy or any(_matches_server(entry.strip(), server) for entry in no_proxy_entries):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _get_variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _matches_server(entry: str, server: URL) -> bool:
    """Returns whether the NO_PROXY `entry` covers `server`.

    An entry is `*`, an IP address, a CIDR range, a domain with its subdomains, or `.domain` for only its subdomains.
    """
    host = server.raw_host or ""
    if port_match := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
        if port_match[2] != str(server.port):
            return False
        entry = port_match[1].strip("[]")
    if entry == "*":
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))
