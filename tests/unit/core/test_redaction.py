"""Every credential here is made up."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.core.redaction import redact_credentials

GENERATED = "x9Qw7Zr4Lm2KpT0vB8"
# `{}` stands for the credential. In these forms, any value is one.
NAMED_FORMS = [
    "HF_TOKEN={} is not valid",
    "export S3_SECRET_KEY='{}'; run",
    "SECRET_KEY={}",
    "WANDB_KEY={}",
    "DB_PASSWORD_ADMIN={}",
    "PGPASSWORD={} psql",
    "DB_PASS={}",
    "mount -o username=ml,password={} failed",
    "Server=db;Uid=ml;Pwd={};",
    "DefaultEndpointsProtocol=https;AccountKey={}==",
    "aws_secret_access_key = {}",
    "//registry.example.com/:_authToken={}",
    "invalid config: password: {}",
    "user: ml\npassword: {}\nhost: db",
    "user: ml password: {} host: db",
    "client-key-data: {}",
    "token: {}",
    "token: |\n  {}\n",
    'clientSecret: "{}" is wrong',
    "login failed for {'user': 'ml', 'password': '{}'}",
    "config: {'hf_token': b'{}'}",
    'Config(api_key="two words {}")',
    '{"apiKey":"{}","model":"m"}',
    '{"password": "a\\"{}"}',
    '{"auths":{"r":{"auth":"{}"}}}',
    '{".dockerconfigjson":"{}"}',
    'os.environ["HF_TOKEN"] = "{}"',
    ":password => '{}'",
    "<password>{}</password>",
    '{"name":"HF_TOKEN","value":"{}"}',
    "- name: DB_PASSWORD\n  value: {}",
    'core.EnvVar{Name:"HF_TOKEN", Value:"{}", ValueFrom:nil}',
    "map[password:{} user:ml]",
    "request failed, headers: X-Api-Key: {}",
    "Invalid API key: {}",
    "X-SLURM-USER-TOKEN: {}",
    "Authorization: Basic {}",
    "curl -H 'Authorization: Bearer {}' failed",
    "{'Authorization': 'Token {}'}",
    "map[Authorization:[Bearer {}]]",
    'http.Header{"X-Api-Key":["{}"]}',
    "Cookie: theme=dark; session={}",
    "Command 'huggingface-cli login --token {}' returned 1",
    "Command '['hf', 'login', '--token', '{}']' returned 1",
    "mysql --password={}",
    "serve --api-key {} --port 80",
    "sh -c curl -u ml:{} http://tracker/register",
    "curl --user=ml:{} http://tracker",
    "docker login -u ml -p {} registry.example.com",
    "mysql -h db -p{}",
    "redis-cli -h cache -a {} ping",
    "postgresql://ml:{}@db:5432/runs",
    "postgresql://ml:ab/{}@db:5432/runs",
    "https://u:p@{}@host/x",
    "postgresql://ml:a@b/{}@db:5432/runs",
    "SLURM_JWT={}",
    "redis://:{}@cache",
    "https://{}@git.example.com/x.git",
    "ml:{}@tcp(db:3306)/runs",
    'Get "https://blobs.example.com/data?se=2027-01-10&sig={}&sp=r": dial tcp: i/o timeout',
    "https://blobs.example.com/data?se=1\\u0026sig={}\\u0026sp=r",
    "https://s3.example.com/x?X-Amz-Credential={}&X-Amz-Signature={}&X-Amz-Security-Token={}",
    "https://maps.example.com/x?key={}",
    "https://hooks.slack.com/services/T0/B0/{}",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n{}\n-----END RSA PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY-----\n{}",
]
# In these forms, only a generated value is one.
AMBIGUOUS_FORMS = [
    "train --key {}",
    "key={}",
    "invalid token {} for user ml",
    'the password is "{}"',
    "machine example.com login ml password {}",
    "aws configure set aws_secret_access_key {}",
    "[('password', '{}')]",
    "sent Bearer {}",
    "wandb login {}{}",
    "{}{}\n{}{}\nAbc=\n-----END PRIVATE KEY-----",
    "eyJhbGciOiJIUzI1NiJ9.{}.{} has expired",
    *(f"rejected {prefix}{{}}{{}}." for prefix in ("hf_", "ghp_", "github_pat_", "glpat-", "sk-proj-", "nvapi-")),
    *(f"rejected {prefix}{{}}" for prefix in ("xoxb-", "AIza", "ya29.", "dckr_pat_", "sha256~", "hvs.")),
]
ORDINARY_MESSAGES = [
    'secret "foo" not found',
    'MountVolume.SetUp failed for volume "hf-token" : secret "hf-token" not found',
    "couldn't find key token in Secret ml/hf-token",
    "couldn't find key AWS_SECRET_ACCESS_KEY in Secret ml/s3",
    "references non-existent secret key: password",
    "references non-existent secret key: tls.key",
    "failed to sync secret cache: timed out waiting for the condition",
    'failed to get secret: secrets "db" is forbidden: User "system:serviceaccount:auth:default" cannot get resource',
    "serviceaccount token is not mounted",
    'failed to fetch token: serviceaccounts "trainer" not found',
    "failed to authorize: failed to fetch oauth token: unexpected status from GET request: 401 Unauthorized",
    'failed to fetch anonymous token: Get "https://auth.example.com/token?scope=repository%3Aml%3Apull": EOF',
    "failed to fetch oauth token: 401 Unauthorized",
    "failed to get token: x509: certificate signed by unknown authority",
    "unable to retrieve auth token: invalid username/password: unauthorized: incorrect username or password",
    "error getting credentials: AccessDenied: not authorized",
    "pull access denied: authorization failed: no basic auth credentials",
    'Www-Authenticate: Bearer realm="https://auth.example.com/token",service="registry"',
    "the bearer token has expired",
    "auth/jwt: cannot load the key; AuthAltTypes=auth/jwt, jwt_key=/etc/slurm/jwt.key",
    "Unable to retrieve some image pull secrets (regcred); imagePullSecret: regcred",
    "add a toleration with --key nvidia.com/gpu, or --key dedicated, or --key=/etc/tls/tls.key",
    "1 node(s) had untolerated taint {example.com/token: true}, key=gpu-a100, topologyKey: kubernetes.io/hostname",
    "exceeded quota: q, requested: secrets=1,example.com/token=1, used: count/secrets=10",
    "max_tokens=4096 max_new_tokens: 512 eos_token='</s>' tokenizer=llama-3 num_key_value_heads=8",
    "Pod ml/refresh-token: container main is not ready",
    "Workload job-token: couldn't assign flavors",
    "dial tcp token-service:8080: connect: connection refused",
    "secretName: db, secretKeyRef: db, TOKEN_FILE=/var/run/token, --token-file /var/run/token, PWD=/work",
    "pass --token or --password-stdin, with --token=$TOKEN or password: <password>",
    "automountServiceAccountToken: false",
    "oci://registry.example.com:5000/ml/train@sha256:0123456789abcdef0123456789abcdef",
    "docker://nvcr.io/nvidia/pytorch:25.01@sha256:0123456789abcdef",
    "https://example.com:8443/users/ml@example.com",
    "pod sk-learn-training-7d9f6c5b8-abcde uses hf_transfer and hf_hub_download",
    "docker run -u 1000:1000; journalctl -u kubelet",
    "SignatureValidationFailed: invalid signature: crypto/rsa: verification error",
    "exit signal: 9, assigned: 4, bypass=1, passed: 3",
]
CASES = [
    *((form, value) for form in NAMED_FORMS for value in (GENERATED, "hunter2", "swordfish")),
    *((form, GENERATED) for form in AMBIGUOUS_FORMS),
]


@pytest.mark.parametrize(("form", "value"), CASES)
def test_a_credential_is_removed(form, value):
    text = form.replace("{}", value)
    for variant in (text, f"İé {text}", json.dumps({"message": text})):
        redacted = redact_credentials(variant)
        assert value not in redacted
        assert redact_credentials(redacted) == redacted


@pytest.mark.parametrize("text", ORDINARY_MESSAGES)
def test_an_ordinary_message_is_unchanged(text):
    assert redact_credentials(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("login with {'password': 'a b', 'user': 'ml'}", "login with {'password': 'redacted', 'user': 'ml'}"),
        ('Get "https://h/x?sig=a%2Fb&sp=r": timeout', 'Get "https://h/x?sig=redacted&sp=r": timeout'),
        ("hook ([mysql --password=a,b&c]) failed", "hook ([mysql --password=redacted]) failed"),
        ("see http://user:hunter2@host/x", "see http://host/x"),
        ("denied for AKIAIOSFODNN7EXAMPLE.", "denied for redacted."),
    ],
)
def test_the_text_around_a_credential_is_kept(text, expected):
    assert redact_credentials(text) == expected


def test_a_long_credential_is_removed_in_full():
    assert redact_credentials(f"token='{'a1 ' * 500}' password={'b' * 500} x") == "token='redacted' password=redacted x"


@given(st.lists(st.sampled_from([*"=:\"'\\ \n,@/>[é", "token", "key", "--password", "://", "value", "bearer ", "a1"])))
def test_any_text_can_be_redacted(fragments):
    assert redact_credentials("".join(fragments) + "\nend http://ml:hunter2@host").count("hunter2") == 0
