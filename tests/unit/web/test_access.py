import asyncio
import base64
import contextlib
import logging
import ssl
import threading
import time

import aiohttp
import bcrypt
import pytest
import yaml

from gpustall.web import connections
from gpustall.web.access import passwords, policy
from gpustall.web.server import Server
from gpustall.web.settings import Address, WebSettings
from tests.support.certificates import CertificateAuthority, hash_password
from tests.support.harness import CollectorHarness
from tests.support.polling import wait_until_async

AUTHORITY, UNTRUSTED_AUTHORITY = CertificateAuthority(), CertificateAuthority()
USERS = {"basic_auth_users": {"alice": hash_password("sécret")}}
FILES = {"cert_file": "server.crt", "key_file": "server.key"}
VERIFY = {**FILES, "client_ca_file": "server-ca.crt", "client_auth_type": "RequireAndVerifyClientCert"}
REFUSED = "refused"


def make_basic_auth_headers(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


ALICE = make_basic_auth_headers("alice", "sécret")


class ServerHarness:
    def __init__(self, directory, session, stack):
        self.directory = directory
        self.session = session
        self._stack = stack
        AUTHORITY.write(directory, "server", "127.0.0.1")

    def write_config(self, **config):
        (self.directory / "web.yaml").write_text(yaml.safe_dump(config))

    async def start(self, **config):
        self.write_config(**config)
        settings = WebSettings(addresses=(Address("127.0.0.1", 0),), config_file=self.directory / "web.yaml")
        (self.url,) = await self._stack.enter_async_context(Server(CollectorHarness().monitor, settings, 0).listen())

    async def get(self, path="/metrics", headers=None, tls=None):
        async with self.session.get(
            self.url + path, headers=headers, ssl=tls or AUTHORITY.create_client_context()
        ) as response:
            await response.read()
            return response

    async def get_status(self, *arguments, **options):
        try:
            return (await self.get(*arguments, **options)).status
        except aiohttp.ClientError:
            return REFUSED

    async def wait_for_status(self, status, **options):
        async with asyncio.timeout(30):
            while await self.get_status(**options) != status:
                await asyncio.sleep(0.01)

    async def perform_handshake(self, context):
        """Returns the negotiated TLS version and cipher."""
        _, writer = await asyncio.open_connection("127.0.0.1", int(self.url.rpartition(":")[2]), ssl=context)
        with contextlib.closing(writer):
            return writer.get_extra_info("ssl_object").version(), writer.get_extra_info("cipher")[0]


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "RELOAD_SECONDS", 0.02)
    async with contextlib.AsyncExitStack() as stack, aiohttp.ClientSession() as session:
        yield ServerHarness(tmp_path, session, stack)


@pytest.fixture
def comparisons(monkeypatch):
    """The hash of each bcrypt comparison. None may overlap another or run on the event loop."""
    hashes, running, check = [], threading.Lock(), bcrypt.checkpw

    def record_comparison(password, password_hash):
        assert threading.current_thread() is not threading.main_thread()
        assert running.acquire(blocking=False)
        hashes.append(password_hash)
        time.sleep(0.002)
        running.release()
        return check(password, password_hash)

    monkeypatch.setattr(bcrypt, "checkpw", record_comparison)
    return hashes


async def test_every_route_but_the_health_ones_needs_a_password(server):
    await server.start(**USERS)

    for path in ("/metrics", "/", "/api/v1/findings", "/api/v1/why?name=x", "/metrics/jobs", "/-/healthy/more"):
        response = await server.get(path)
        assert (response.status, response.headers["WWW-Authenticate"][:5]) == (401, "Basic"), path
    for path in ("/metrics", "/api/v1/findings"):
        assert await server.get_status(path, ALICE) == 200
    assert await server.get_status("/-/healthy") == 200
    assert await server.get_status("/-/ready") == await server.get_status("/-/ready", ALICE) != 401


@pytest.mark.parametrize(
    "headers",
    [
        make_basic_auth_headers("alice", "wrong"),
        make_basic_auth_headers("alice", ""),
        make_basic_auth_headers("alice", "\0" * 500),
        make_basic_auth_headers("bob", "sécret"),
        {"Authorization": "Basic not-base64"},
        {"Authorization": "Basic é"},
        {"Authorization": ALICE["Authorization"].replace("Basic", "Bearer")},
    ],
)
async def test_wrong_or_malformed_credentials_get_401(server, headers):
    await server.start(**USERS)

    assert await server.get_status(headers=headers) == 401


async def test_a_long_password_with_colons_works(server):
    await server.start(basic_auth_users={"alice": hash_password("a:b" * 40)})

    assert await server.get_status(headers=make_basic_auth_headers("alice", "a:b" * 40)) == 200


async def test_a_password_is_compared_once_despite_concurrent_and_failed_requests(server, comparisons, monkeypatch):
    monkeypatch.setattr(passwords, "MAX_CACHED", 2)
    await server.start(**USERS)

    assert set(await asyncio.gather(*(server.get_status(headers=ALICE) for _ in range(5)))) == {200}
    assert set(
        await asyncio.gather(*(server.get_status(headers=make_basic_auth_headers("alice", n)) for n in range(5)))
    ) == {401}
    assert await server.get_status(headers=ALICE) == 200
    assert len(comparisons) == 6


async def test_an_unknown_user_costs_a_comparison_of_the_same_cost(server, comparisons):
    await server.start(basic_auth_users={"alice": hash_password("secret", cost=5)})

    assert await server.get_status(headers=make_basic_auth_headers("nobody", "secret")) == 401
    assert [password_hash[:7] for password_hash in comparisons] == [b"$2y$05$"]


async def test_a_full_queue_of_comparisons_rejects_only_new_credentials(server, monkeypatch):
    await server.start(**USERS)
    assert await server.get_status(headers=ALICE) == 200
    monkeypatch.setattr(passwords, "MAX_WAITING", 0)

    assert await server.get_status(headers=make_basic_auth_headers("alice", "guess")) == 429
    assert await server.get_status(headers=ALICE) == 200


async def test_users_change_without_a_restart(server):
    await server.start(**USERS)
    assert await server.get_status(headers=ALICE) == 200

    server.write_config(basic_auth_users={"alice": hash_password("new")})

    await server.wait_for_status(401, headers=ALICE)
    assert await server.get_status(headers=make_basic_auth_headers("alice", "new")) == 200


@pytest.mark.parametrize("fault", ["not yaml", "emptied", "no users", "no tls", "removed", "wrong key"])
async def test_a_broken_new_file_keeps_the_last_good_one_and_is_logged_once(server, caplog, fault):
    await server.start(tls_server_config=FILES, **USERS)
    path = server.directory / "web.yaml"

    {
        "not yaml": lambda: path.write_text("{"),
        "emptied": lambda: path.write_text(""),
        "no users": lambda: server.write_config(tls_server_config=FILES),
        "no tls": lambda: server.write_config(**USERS),
        "removed": path.unlink,
        "wrong key": lambda: (server.directory / "server.key").write_text(AUTHORITY.issue("other")[1]),
    }[fault]()

    await wait_until_async(lambda: "keeping the last good configuration" in caplog.text)
    await asyncio.sleep(4 * policy.RELOAD_SECONDS)
    assert (await server.get_status(), await server.get_status(headers=ALICE)) == (401, 200)
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 1


async def test_a_malformed_request_does_not_put_its_credentials_in_the_log(server, caplog):
    await server.start(**USERS)
    reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))

    with contextlib.closing(writer):
        writer.write(b"GET /metrics HTTP/1.1\r\nHost: x\r\nAuthorization: Basic c2VjcmV0\x01\r\n\r\n")
        assert b" 400 " in await reader.readline()

    assert "c2VjcmV0" not in caplog.text


async def test_headers_are_set_on_successful_and_error_responses(server):
    headers = {"X-Frame-Options": "deny", "X-XSS-Protection": "1; mode=block", "Strict-Transport-Security": ""}
    await server.start(http_server_config={"http2": False, "headers": headers}, **USERS)

    for response in (await server.get(), await server.get(headers=ALICE), await server.get("/none", ALICE)):
        assert [response.headers.get(name) for name in headers] == ["deny", "1; mode=block", None]


async def test_the_rate_limit_allows_a_burst_and_exempts_the_health_routes(server):
    await server.start(rate_limit={"interval": "1h", "burst": 2})

    assert [await server.get_status() for _ in range(3)] == [200, 200, 429]
    assert (await server.get()).headers["Retry-After"] == "3600"
    assert await server.get_status("/-/healthy") == 200


async def test_the_rate_limit_refills(server):
    await server.start(rate_limit={"interval": "200ms", "burst": 1})

    await server.wait_for_status(429)
    await server.wait_for_status(200)


async def test_an_inline_certificate_serves_https_and_nothing_else(server):
    cert, key = AUTHORITY.issue("127.0.0.1")
    await server.start(tls_server_config={"cert": cert, "key": key})

    assert await server.get_status() == 200
    server.url = server.url.replace("https:", "http:")
    assert await server.get_status() == REFUSED


@pytest.mark.parametrize(
    ("auth_type", "without", "trusted", "untrusted"),
    [("RequireAndVerifyClientCert", REFUSED, 200, REFUSED), ("VerifyClientCertIfGiven", 200, 200, REFUSED)],
)
async def test_client_certificates_are_verified(server, auth_type, without, trusted, untrusted):
    await server.start(tls_server_config={**VERIFY, "client_auth_type": auth_type})

    assert await server.get_status() == without
    assert await server.get_status(tls=AUTHORITY.create_client_context("prometheus")) == trusted
    assert (
        await server.get_status(tls=AUTHORITY.create_client_context("prometheus", issuer=UNTRUSTED_AUTHORITY))
        == untrusted
    )


async def test_only_clients_with_an_allowed_name_get_in(server):
    allowed = ["prometheus.example", "ops@example.org", "192.0.2.1", "2001:db8::1"]
    await server.start(tls_server_config={**VERIFY, "client_allowed_sans": allowed})

    for name in allowed:
        assert await server.get_status(tls=AUTHORITY.create_client_context("other", name)) == 200, name
    for name in ("other", "*.example", "prometheus.example.org"):
        assert await server.get_status(tls=AUTHORITY.create_client_context(name)) == 403, name


async def test_a_certificate_rotates_and_open_connections_reconnect(server):
    await server.start(tls_server_config=FILES)
    old = AUTHORITY.create_client_context()
    assert await server.get_status(tls=old) == 200

    UNTRUSTED_AUTHORITY.write(server.directory, "server", "127.0.0.1")

    await server.wait_for_status(200, tls=UNTRUSTED_AUTHORITY.create_client_context())
    assert [await server.get_status(tls=old) for _ in range(2)] == [200, REFUSED]


async def test_a_new_client_ca_and_a_new_demand_for_certificates_need_no_restart(server):
    await server.start(tls_server_config=FILES)
    anonymous = AUTHORITY.create_client_context()
    assert await server.get_status(tls=anonymous) == 200

    server.write_config(tls_server_config=VERIFY)
    await server.wait_for_status(REFUSED)
    assert await server.get_status(tls=anonymous) == 403

    (server.directory / "server-ca.crt").write_text(UNTRUSTED_AUTHORITY.pem)
    await server.wait_for_status(200, tls=AUTHORITY.create_client_context("prometheus", issuer=UNTRUSTED_AUTHORITY))
    assert await server.get_status(tls=AUTHORITY.create_client_context("prometheus")) == REFUSED


async def test_the_minimum_version_is_enforced(server):
    await server.start(
        tls_server_config={**FILES, "min_version": "TLS13", "curve_preferences": ["X25519", "CurveP384"]}
    )
    old_client = AUTHORITY.create_client_context()
    old_client.maximum_version = ssl.TLSVersion.TLSv1_2

    assert await server.get_status(tls=old_client) == REFUSED
    assert await server.get_status() == 200


@pytest.mark.parametrize(("group", "expected"), [("X25519", 200), ("secp384r1", 200), ("prime256v1", REFUSED)])
async def test_every_listed_curve_is_accepted_and_no_other(server, group, expected):
    await server.start(tls_server_config={**FILES, "curve_preferences": ["X25519", "CurveP384", "X25519"]})
    client = AUTHORITY.create_client_context()
    client.set_groups(group)
    assert await server.get_status(tls=client) == expected


async def test_the_maximum_version_and_the_cipher_suites_are_enforced(server):
    suites = ["TLS_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"]
    await server.start(tls_server_config={**FILES, "max_version": "TLS12", "cipher_suites": suites})

    assert await server.perform_handshake(AUTHORITY.create_client_context()) == (
        "TLSv1.2",
        "ECDHE-ECDSA-CHACHA20-POLY1305",
    )


async def test_at_the_limit_unfinished_handshakes_are_evicted_for_a_health_check(server, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 8)
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 600)
    await server.start(tls_server_config=FILES)
    with contextlib.ExitStack() as stack:
        readers = []
        for _ in range(30):
            reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
            stack.callback(writer.close)
            # The start of a ClientHello.
            writer.write(b"\x16\x03\x01\x02\x00\x01")
            readers.append(reader)
        assert await server.get_status("/-/healthy") == 200
        await wait_until_async(lambda: sum(bool(reader.at_eof() or reader.exception()) for reader in readers) == 23)
