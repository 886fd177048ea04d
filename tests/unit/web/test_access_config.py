import contextlib

import pytest
import yaml
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st

from gpustall.cli.main import main
from gpustall.core.options import SettingsError
from gpustall.web.access.config import parse_config
from gpustall.web.access.policy import AccessPolicy
from tests.support.certificates import CertificateAuthority, hash_password

HASH = hash_password("secret")
TLS = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n"
VERIFY = TLS + "  client_auth_type: RequireAndVerifyClientCert\n"


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("access"), CertificateAuthority()
    authority.write(directory, "server", "127.0.0.1")
    authority.write(directory, "other", "127.0.0.1")
    key = serialization.load_pem_private_key((directory / "server.key").read_bytes(), None)
    encrypted = serialization.BestAvailableEncryption(b"password")
    (directory / "locked.key").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encrypted)
    )
    return directory / "web.yaml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("basic_auth_user: {}", "unsupported key `basic_auth_user`"),
        (TLS + "  certfile: x", "unsupported key `certfile` - at `tls_server_config`"),
        ("- a list", "Expected `object`, got `array`"),
        (f"basic_auth_users:\n  alice: '{HASH}", "line 2: not valid YAML: found unexpected end of stream"),
        (f"basic_auth_users:\n\talice: {HASH}", "line 2: not valid YAML: replace the tab"),
        (f"basic_auth_users:\n\xa0 alice: {HASH}", "line 2: not valid YAML: replace the no-break space"),
        (f"rate_limit: {{}}\nbasic_auth_users:\xa0{HASH}\n", "line 2: not valid YAML: replace the no-break space"),
        ("```yaml\nbasic_auth_users: {}\n```", "line 1: not valid YAML: remove the Markdown code fence"),
        ("basic_auth_users:\n  alice: *secret", "line 2: an alias has no finished anchor"),
        (f"{{}}\n---\nbasic_auth_users: {{a: {HASH}}}", "more than one YAML document"),
        (f"basic_auth_users:\n  alice:{HASH}", "Expected `object`, got `str` - at `basic_auth_users`"),
        (f"basic_auth_users: {{alice:{HASH}}}", "name 1 has a colon"),
        ("basic_auth_users:\n  alice: secret", "the password of alice is not a bcrypt hash"),
        ("basic_auth_users:\n  alice:", "the password of alice is not a bcrypt hash"),
        (f"basic_auth_users: {{a: {HASH}}}\nbasic_auth_users: {{}}", "a key is set twice"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expanded"),
        ("- " * 2000, "deeper than the limit of 100"),
        ("#" * 2**20 + "\n", "larger than the limit of 1 MiB"),
        ("http_server_config: {headers: {Server: x}}", "the header Server cannot be set"),
        ("http_server_config: {headers: {X-Frame-Options: allow}}", "must be deny or sameorigin"),
        ('http_server_config: {headers: {X-XSS-Protection: "0\\nA: b"}}', "must be one line"),
        ("rate_limit: {interval: 5, burst: 1}", "write it with a unit"),
        ("rate_limit: {interval: 1s}", "rate_limit.burst must be"),
        ("tls_server_config: {min_version: TLS13}", "needs cert_file or cert"),
        ("tls_server_config: {cert_file: server.crt}", "needs key_file or key"),
        (TLS + "  key: text", "has both key and key_file"),
        (TLS.replace("server.key", "none.key"), "none.key: No such file"),
        (TLS.replace("server.key", "-----BEGIN secret"), "a path that holds PEM text"),
        (TLS.replace("server.key", "other.key"), "does not match the certificate"),
        (TLS.replace("server.key", "locked.key"), "the key is encrypted"),
        (TLS.replace("server.crt", "web.yaml"), "cannot be used"),
        (TLS + "  min_version: TLS10", "min_version: TLS10 is not supported"),
        (TLS + "  min_version: TLS13\n  max_version: TLS12", "min_version is above max_version"),
        (TLS + "  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]", "TLS_RSA_WITH_RC4_128_SHA is not supported"),
        (TLS + "  curve_preferences: [P256]", "P256 is not supported"),
        (TLS + "  client_auth_type: RequireAnyClientCert", "RequireAnyClientCert is not supported"),
        (TLS + "  client_ca_file: server-ca.crt", "no effect without client_auth_type"),
        (TLS + "  client_allowed_sans: [a]", "client_allowed_sans needs client_auth_type"),
        (VERIFY, "needs client_ca_file or client_ca"),
        (VERIFY + "  client_ca_file: server.key", "not a list of PEM certificates"),
    ],
    ids=lambda value: value.replace(HASH, "HASH")[-40:],
)
def test_a_mistake_is_refused_by_name_without_quoting_a_secret(config_path, text, message):
    config_path.write_text(text)

    with pytest.raises(SettingsError) as error_info:
        AccessPolicy(config_path)

    assert str(error_info.value).startswith(f"--web.config.file {config_path}: ")
    assert message in str(error_info.value)
    assert HASH[7:] not in str(error_info.value)
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "{}", "tls_server_config:\nbasic_auth_users:\nrate_limit: ~"])
def test_an_empty_file_enables_nothing(config_path, text):
    config_path.write_text(text)

    policy = AccessPolicy(config_path)

    assert (policy.context, policy.passwords) == (None, None)


@pytest.mark.parametrize(("text", "status", "output"), [(TLS, 0, "are valid"), ("tls: {}", 2, "unsupported key `tls`")])
def test_config_check_covers_the_file(config_path, text, status, output, monkeypatch):
    monkeypatch.setattr("gpustall.cli.settings.configure_logging", lambda settings: None)
    config_path.write_text(text)

    result = CliRunner().invoke(main, ["node", "--config.check", f"--web.config.file={config_path}"])

    assert (result.exit_code, output in result.output) == (status, True), result.output


KEYS = st.sampled_from(
    [
        "tls_server_config",
        "http_server_config",
        "headers",
        "basic_auth_users",
        "rate_limit",
        "interval",
        "burst",
        "cert",
    ]
)
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
)


@given(st.binary(max_size=40) | DOCUMENTS.map(lambda document: yaml.safe_dump(document).encode()))
def test_any_content_is_read_or_refused(content):
    with contextlib.suppress(SettingsError):
        assert parse_config(content).rate_limit.seconds >= 0
