import asyncio
import contextlib
import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpustall.core.http import (
    BodyTooLargeError,
    HttpClient,
    TokenFile,
    TransportError,
    TransportFault,
    create_tls_context,
)
from gpustall.core.sources import SourceError


@contextlib.asynccontextmanager
async def run_server(respond, tls=None):
    async def handle(request):
        return respond(request)

    app = web.Application()
    app.router.add_get("/{path:.*}", handle)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    async with server:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"


def make_client(**options):
    return HttpClient(timeout=30, max_bytes=1000, **options)


@pytest.mark.parametrize(
    ("status", "state"),
    [(307, "invalid_response"), (401, "unauthorized"), (403, "forbidden"), (429, "throttled"), (503, "unreachable")],
)
async def test_a_status_has_one_meaning_and_no_redirect_is_followed(status, state):
    headers = {"Retry-After": "7", "Location": "/elsewhere"}
    async with run_server(lambda _: web.Response(status=status, headers=headers)) as url, make_client() as http:
        error = (await http.get(url)).build_error()
    assert (error.state, error.retry_after) == (state, 7)


async def test_a_body_over_the_limit_is_refused():
    async with run_server(lambda _: web.Response(body=b"x" * 1001)) as url, make_client() as http:
        with pytest.raises(BodyTooLargeError):
            await http.get(url)


async def test_a_rotated_token_is_sent_and_a_missing_one_names_its_flag(tmp_path):
    token = TokenFile(tmp_path / "token", "--token-file", prefix="JWT=")
    async with (
        run_server(lambda r: web.Response(text=r.headers["Authorization"])) as url,
        make_client(bearer=token) as http,
    ):
        with pytest.raises(SourceError, match="--token-file: cannot read"):
            await http.get(url)
        for written, sent in [("JWT=first\n", b"Bearer first"), ("second", b"Bearer second")]:
            token.path.write_text(written)
            assert (await http.get(url)).body == sent


async def test_an_intermediate_ca_is_a_trust_anchor_and_another_ca_is_not(tmp_path):
    intermediate, bundle = trustme.CA().create_child_ca(), tmp_path / "ca.pem"
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    intermediate.issue_cert("127.0.0.1").configure_cert(tls)
    trustme.CA().cert_pem.write_to_path(bundle)
    async with run_server(lambda _: web.Response(), tls) as url, make_client(ca_file=bundle) as http:
        with pytest.raises(TransportError) as exc_info:
            await http.get(url)
        assert exc_info.value.fault is TransportFault.TLS
        intermediate.cert_pem.write_to_path(bundle)
        assert (await http.get(url)).status == 200


def test_the_strict_checks_that_python_enables_by_default_are_off():
    context = create_tls_context()
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize(
    ("sent", "fault"),
    [
        (b"", TransportFault.DISCONNECTED),
        (b"hello\r\n\r\n", TransportFault.NOT_HTTP),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab", TransportFault.TRUNCATED),
    ],
)
async def test_a_malformed_response_is_classified_and_the_request_is_not_resent(sent, fault):
    requests = []

    async def respond(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(sent)
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1", 0) as server, make_client(resend=False) as http:
        with pytest.raises(TransportError) as failure:
            await http.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    assert (failure.value.fault, len(requests)) == (fault, 1)
