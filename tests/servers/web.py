"""Plain HTTP requests that use no proxy, follow no redirect and raise on no status."""

import copy
import http.client
import json
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def json(self):
        return json.loads(self.body)

    def assert_ok(self):
        """Asserts that the status is 2xx, and returns this response."""
        assert 200 <= self.status < 300, f"HTTP {self.status}: {self.text[:2000]}"
        return self


def create_connection(url, *, tls=None, timeout=60):
    parts = urlsplit(url)
    if parts.scheme == "https":
        return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=tls)
    return http.client.HTTPConnection(parts.netloc, timeout=timeout)


def send_on_connection(connection, method, path, body, headers):
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        raise ConnectionError(f"{method} {path}: {error!r}") from error


def send_request(url, *, method="GET", body=None, headers=None, tls=None, timeout=60):
    path = copy.replace(urlsplit(url), scheme="", netloc="").geturl() or "/"
    connection = create_connection(url, tls=tls, timeout=timeout)
    try:
        return send_on_connection(connection, method, path, body, headers or {})
    finally:
        connection.close()
