"""Recognises why an image pull fails, in the wording of containerd, CRI-O, Docker and the registries."""

import functools
import re

from gpustall.collectors.startup import causes
from gpustall.collectors.startup.errors import (
    DISK_FULL,
    Attribution,
    StartupErrorInfo,
    build_workload_error,
    compile_rule,
    match_rules,
)


def _build_status_pattern(codes: str) -> str:
    return rf"(?:status|code|http|response|error)[a-z :=]{{0,24}}\b(?:{codes})\b"


_UNAUTHORIZED = (
    causes.IMAGE_UNAUTHORIZED,
    Attribution.IF_STARTS_ELSEWHERE,
    "the registry refuses access to image {name}",
)
_UNREACHABLE = causes.REGISTRY_UNREACHABLE, Attribution.IF_STARTS_ELSEWHERE
_UNKNOWN_PULL = causes.UNKNOWN, Attribution.NEVER, "image {name} cannot be pulled, with an error that is not recognised"

_PULL_RULES = (
    DISK_FULL,
    compile_rule(
        r"no match for platform|no matching manifest for|no image found in (?:manifest list|image index)"
        r"|cannot be used on this platform|does not match the (?:specified|expected) platform",
        causes.IMAGE_WRONG_PLATFORM,
        Attribution.NEVER,
        "image {name} has no build for the node's platform",
    ),
    compile_rule(
        r"InvalidImageName|invalid reference format|couldn't parse image|short[- ]name",
        causes.IMAGE_NAME_INVALID,
        Attribution.NEVER,
        "{name} is not a valid, fully qualified image reference",
    ),
    compile_rule(
        r"ErrImageNeverPull|pull policy of Never",
        causes.IMAGE_NOT_FOUND,
        Attribution.IF_RUNS_ELSEWHERE,
        "image {name} is not on the node, and imagePullPolicy is Never",
        "never",
    ),
    compile_rule(
        r"pull QPS exceeded",
        causes.IMAGE_RATE_LIMITED,
        Attribution.NEVER,
        "the kubelet's registryPullQPS limit delays the pull of image {name}",
        "kubelet",
    ),
    compile_rule(
        rf"too ?many ?requests|rate ?limit|rate exceeded|quota exceeded|over the account "
        rf"limit|{_build_status_pattern('429')}",
        causes.IMAGE_RATE_LIMITED,
        Attribution.IF_STARTS_ELSEWHERE,
        "the registry is rate-limiting pulls of image {name}",
    ),
    # These end in "not found" too, but concern the node's own image store.
    compile_rule(r"(?:content digest|snapshot|failed to extract layer|lease).{0,300}not found", *_UNKNOWN_PULL),
    compile_rule(
        r"accept (?:the )?licen[cs]e|Payment Required",
        causes.IMAGE_UNAUTHORIZED,
        Attribution.NEVER,
        "the registry requires a licence or a subscription for image {name}",
        "licence",
    ),
    # The runtime requests a layer only after the registry has accepted its request for the manifest.
    compile_rule(
        r"^(?=.*(?:failed to copy:|reading blob|fetching blob|pulling image configuration))"
        r".*(?:unauthori[sz]ed|authorization failed|authentication required|403 \(?Forbidden|token has expired)",
        *_UNAUTHORIZED[:2],
        "the registry accepts the pull of image {name}, and then refuses one of its layers",
        "layer",
    ),
    compile_rule(
        r"no basic auth credentials|error getting credentials|token has expired|token auth challenge", *_UNAUTHORIZED
    ),
    # The kubelet tries each credential and lists every error. One "not found" shows that a credential worked.
    compile_rule(
        r": not found(?:$|[,\]:;])|manifest[ _]unknown|name[ _]unknown|404 \(?Not Found|was deleted or has expired"
        rf"|(?:manifest for|repository|artifact|image|tag) (?:\S+ )?not found|{_build_status_pattern('404')}",
        causes.IMAGE_NOT_FOUND,
        Attribution.NEVER,
        "image {name} does not exist in the registry",
    ),
    compile_rule(
        r"pull access denied|repository does not exist|requested access to the resource is denied|or it may not exist",
        causes.IMAGE_DENIED_OR_MISSING,
        Attribution.NEVER,
        "the repository of image {name} does not exist, or needs credentials",
    ),
    compile_rule(
        r"x509:|tls: |certificate (?:signed|has expired|is not|is valid)|HTTP response to HTTPS client",
        *_UNREACHABLE,
        "the TLS connection to the registry of image {name} fails",
        "tls",
    ),
    compile_rule(
        r"no such host|server misbehaving|failure in name resolution|dial tcp: lookup",
        *_UNREACHABLE,
        "the registry's host name in image {name} does not resolve",
        "dns",
    ),
    compile_rule(
        r"proxyconnect|Proxy Authentication Required", *_UNREACHABLE, "the proxy for image {name} fails", "network"
    ),
    compile_rule(
        r"unauthori[sz]ed|forbidden|authentication required|authorization failed|not authorized|\bdenied:|: denied$"
        rf"|access denied|insufficient_scope|invalid username|incorrect username|{_build_status_pattern('401|403')}",
        *_UNAUTHORIZED,
    ),
    compile_rule(
        rf"Service Unavailable|Bad Gateway|Gateway Time-?out|Internal Server Error|{_build_status_pattern('50[0-4]')}",
        *_UNREACHABLE,
        "the registry of image {name} answers with a server error",
        "server",
    ),
    compile_rule(
        r"failed to do request|dial tcp|read tcp|i/o timeout|connection (?:refused|reset|timed out)|no route to host"
        r"|network is unreachable|handshake timeout|Client\.Timeout|pinging (?:container|docker) registry"
        r"|RegistryUnavailable|registry is unavailable|unexpected EOF",
        *_UNREACHABLE,
        "the connection to the registry of image {name} fails",
        "network",
    ),
    compile_rule(
        r"context canceled|context deadline exceeded|because of no progress",
        *_UNREACHABLE,
        "the download of image {name} stalls or times out",
        "stalled",
    ),
)

# Image names and URLs are removed first, since they can contain any word.
_IMAGE = re.compile(r'[Ii]mage \\?"([^"\\\s]+)')
_NAME_OR_URL = re.compile(r'"[^"\s]*"|(?<=reading manifest )\S+|(?<=lookup )[^\s:]+|(?<!\S)(?!i/o)[^\s/]*/\S*[^\s:,\]]')


# containerd adds the query parameter `ns` only to requests to a mirror.
_MIRROR_REFUSAL = re.compile(r"[?&]ns=[\w.%-]+: 403 Forbidden")
_DEFAULT_REGISTRY = "docker.io"


@functools.lru_cache(maxsize=2048)
def classify_pull_error(reason: str, message: str, image: str) -> StartupErrorInfo:
    image = image_match[1] if (image_match := _IMAGE.search(message)) else image
    text = _NAME_OR_URL.sub("_", " ".join(message.split())).replace(f" {image}:", " _:")
    error = match_rules(_PULL_RULES, f"{reason} {text}", image) or StartupErrorInfo(*_UNKNOWN_PULL, name=image)
    if error.cause is causes.IMAGE_UNAUTHORIZED and _MIRROR_REFUSAL.search(message):
        clause = "the registry's mirror refuses image {name}, which does not exist or is not allowed there"
        return build_workload_error(causes.IMAGE_DENIED_OR_MISSING, clause, "mirror", image)
    return error


def get_failing_registry(error: StartupErrorInfo) -> str:
    """Returns the host of the registry if `error` would affect any image in it, or else an empty string."""
    is_rate_limit = error.cause is causes.IMAGE_RATE_LIMITED and not error.variant
    if not error.name or not (is_rate_limit or error.cause is causes.REGISTRY_UNREACHABLE):
        return ""
    return get_registry_host(error.name)


def get_registry_host(image: str) -> str:
    host, separator, _ = image.lower().partition("/")
    is_host = separator and ("." in host or ":" in host or host == "localhost")
    return host if is_host and host != f"index.{_DEFAULT_REGISTRY}" else _DEFAULT_REGISTRY
