"""Requests a container's log from the API server."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp

from gpustall.kube.client import ApiError, KubeClient, Permission, build_api_path, build_invalid_response_error


class ContainerName(NamedTuple):
    namespace: str
    pod: str
    container: str


class LogNotFoundError(Exception):
    """The container has not started, or its log has been removed."""


@asynccontextmanager
async def request_log(
    client: KubeClient, name: ContainerName, params: Mapping[str, str], read_timeout: float
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Yields the response, whose lines have timestamps. Raises LogNotFoundError or SourceError."""
    try:
        async with client.stream(
            build_api_path("v1", "namespaces", name.namespace, "pods", name.pod, "log"),
            {"container": name.container, "timestamps": "true", **params},
            permission=Permission("get", "pods/log", "", name.namespace),
            read_timeout=read_timeout,
            accept="*/*",
        ) as response:
            if response.content_type == "text/html":
                raise build_invalid_response_error(b"<", ValueError())
            yield response
    except ApiError as error:
        if error.message and (error.code in (400, 404) or (error.code == 500 and "previous" in params)):
            raise LogNotFoundError(error.message) from None
        raise
