"""The API server's errors, as each controller wraps them."""

import random

import pytest

from gpustall.collectors.creation.creation_errors import LimitBound, QuotaOverrun, RefusalCause, parse_refusal
from gpustall.collectors.creation.webhooks import classify_webhook_failure, find_policy, find_service

FORBIDDEN = 'pods "w-0" is forbidden: '
QUOTA = "exceeded quota: team, requested: pods=1, used: pods=5, limited: pods=5"
KYVERNO = (
    'admission webhook "validate.kyverno.svc-fail" denied the request: \n\nresource Pod/ml/w-0 was blocked due to the '
    "following policies \n\nrequire-labels:\n  check-team: 'validation error: label team is required.'\n"
)
GATEKEEPER = 'admission webhook "validation.gatekeeper.sh" denied the request: [allowed-repos] bad image repo'
# Each error, its cause, and the name that it gives.
ERRORS = [
    (FORBIDDEN + QUOTA, "quota_exhausted", "team"),
    (
        FORBIDDEN + "exceeded quota: compute-deploy, requested: limits.memory=9048576k,requests.cpu=3010m, "
        "used: limits.memory=14330Mi,requests.cpu=2810m, limited: limits.memory=18Gi,requests.cpu=3",
        "quota_too_small",
        "compute-deploy",
    ),
    (
        'jobs.batch "s-pptcj" is forbidden: exceeded quota: q, requested: count/jobs.batch=1, '
        "used: count/jobs.batch=0, limited: count/jobs.batch=0",
        "quota_too_small",
        "q",
    ),
    ("insufficient quota to match these scopes: [{PriorityClass In [system-node-critical]}]", "quota_too_small", ""),
    (FORBIDDEN + "insufficient quota to consume: requests.nvidia.com/gpu", "quota_too_small", ""),
    (FORBIDDEN + "failed quota: q: must specify limits.cpu,limits.memory", "quota_requires_limits", "q"),
    (FORBIDDEN + "status unknown for quota: q, resources: pods", "unknown", ""),
    (FORBIDDEN + "minimum cpu usage per Pod is 100m.  No request is specified", "limit_range", ""),
    (
        FORBIDDEN + "cpu max limit to request ratio per Container is 2, but provided ratio is 8.000000",
        "limit_range",
        "",
    ),
    (
        'Pod "w-0" is invalid: spec.containers[0].resources.limits: Required value: Limit must be set for non '
        "overcommitable resources",
        "pod_invalid",
        "",
    ),
    ('Job.batch "s-1" is invalid: spec.template.spec.restartPolicy: Required value', "pod_invalid", ""),
    (FORBIDDEN + "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead", "pod_invalid", ""),
    (FORBIDDEN + 'violates PodSecurity "restricted:v1.30": runAsNonRoot != true', "pod_security", "restricted:v1.30"),
    (
        FORBIDDEN + 'unable to validate against any security context constraint: [provider "anyuid": Forbidden]',
        "pod_security",
        "",
    ),
    (FORBIDDEN + "PodSecurityPolicy: unable to admit pod: []", "pod_security", ""),
    (
        FORBIDDEN + 'error looking up service account ml/sa: serviceaccount "sa" not found',
        "service_account_missing",
        "sa",
    ),
    (FORBIDDEN + "no PriorityClass with name high was found", "priority_class_missing", "high"),
    (FORBIDDEN + 'pod rejected: RuntimeClass "nvidia" not found', "runtime_class_missing", "nvidia"),
    (KYVERNO, "policy_denied", "validate.kyverno.svc-fail"),
    (GATEKEEPER, "policy_denied", "validation.gatekeeper.sh"),
    ('admission webhook "a.example.com" denied the request without explanation', "policy_denied", "a.example.com"),
    (FORBIDDEN + "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no", "policy_denied", "p"),
    (
        "pods \"w-0\" is invalid: : ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no",
        "policy_denied",
        "p",
    ),
    (
        "The pods \"w-0\" is invalid: : ValidatingAdmissionPolicy 'p' denied request: failed to configure",
        "policy_denied",
        "p",
    ),
    (FORBIDDEN + "pod node label selector conflicts with its namespace node label selector", "policy_denied", ""),
    (FORBIDDEN + "image policy webhook backend denied one or more images: unsigned", "policy_denied", ""),
    ('Internal error occurred: failed calling admission webhook "w.io": EOF', "webhook_unavailable", "w.io"),
    (FORBIDDEN + 'User "system:serviceaccount:a:b" cannot create resource "pods" in API group ""', "unknown", ""),
    ("etcdserver: request timed out", "unknown", ""),
]
WRAPPERS = [
    lambda error: error,
    lambda error: f"Error creating: {error}",
    lambda error: f"create Pod w-0 in StatefulSet w failed error: {error}",
    lambda error: f"Failed to create worker Pod for the cluster ml/ray, {error}",
    lambda error: f'job "js-w-0" creation failed with error: {error}',
    lambda error: (
        'Error creating pods: [failed to create pod w-0, err: &errors.StatusError{ErrStatus:v1.Status{Status:"F", '
        + 'Message:"{}", Reason:"Forbidden", Code:403}}}}]'.format(error.replace('"', '\\"').replace("\n", "\\n"))
    ),
]


@pytest.mark.parametrize(("error", "cause", "name"), ERRORS)
def test_an_error_has_the_same_cause_in_every_wrapper(error, cause, name):
    assert {(parse_refusal(wrap(error)).cause, parse_refusal(wrap(error)).name) for wrap in WRAPPERS} == {(cause, name)}


@pytest.mark.parametrize("inner", [error for error, _, _ in ERRORS])
def test_a_policys_own_words_never_change_the_cause(inner):
    for outer in (
        'admission webhook "w.io" denied the request: ',
        FORBIDDEN + "ValidatingAdmissionPolicy 'w.io' denied request: ",
    ):
        refusal = parse_refusal(outer + inner)
        assert (refusal.cause, refusal.name) == ("policy_denied", "w.io")


def test_the_details_are_read():
    unset = parse_refusal(
        FORBIDDEN + "failed quota: q: must specify limits.memory for: a,b; requests.cpu for: a"
    ).unset_resources
    assert unset == ("limits.memory", "requests.cpu")
    both = "[maximum cpu usage per Pod is 500m, but limit is 2, minimum memory usage per Container is 1Ki.  No request]"
    assert parse_refusal(FORBIDDEN + both).bounds == (
        LimitBound("Pod", "max", "cpu", 500),
        LimitBound("Container", "min", "memory", 1024_000),
    )
    kyverno, gatekeeper = parse_refusal(KYVERNO), parse_refusal(GATEKEEPER)
    assert find_policy(kyverno.name, kyverno.detail)[0] == "Kyverno policy require-labels"
    assert find_policy(gatekeeper.name, gatekeeper.detail) == ("Gatekeeper constraint allowed-repos", "bad image repo")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ('no endpoints available for service "hook"', "its Service has no ready pods"),
        (
            "tls: failed to verify certificate: x509: certificate has expired or is not yet valid",
            "its certificate has expired",
        ),
        ("x509: certificate signed by unknown authority", "the TLS handshake fails"),
        ("net/http: request canceled (Client.Timeout exceeded while awaiting headers)", "it does not answer in time"),
        ("EOF", "the call fails"),
    ],
)
def test_a_webhooks_failure_is_named(error, reason):
    url = "https://hook.hook-system.svc:443/mutate?timeout=10s"
    detail = parse_refusal(f'failed calling webhook "w.io": failed to call webhook: Post "{url}": {error}').detail
    assert (classify_webhook_failure(detail).reason, find_service(detail)) == (reason, ("hook-system", "hook"))


def test_any_quota_error_gives_back_its_numbers():
    generator = random.Random(13)
    units = {"": 1000, "m": 1, "k": 10**6, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30, "e3": 10**6}
    names = [
        "pods",
        "limits.memory",
        "requests.nvidia.com/mig-1g.10gb",
        "fast.storageclass.storage.k8s.io/requests.storage",
    ]
    for _ in range(500):
        resources = sorted(generator.sample(names, generator.randint(1, 4)))
        parts = [[(generator.randrange(50), generator.choice(list(units))) for _ in resources] for _ in range(3)]
        lists = [",".join(f"{r}={n}{unit}" for r, (n, unit) in zip(resources, part, strict=True)) for part in parts]
        error = FORBIDDEN + "exceeded quota: a.b-c, requested: {}, used: {}, limited: {}".format(*lists)
        expected = tuple(
            QuotaOverrun(resource, *(number * units[unit] for number, unit in amounts))
            for resource, *amounts in zip(resources, *parts, strict=True)
        )
        refusal = parse_refusal(generator.choice(WRAPPERS)(error))
        assert (refusal.name, refusal.kind, refusal.overruns) == ("a.b-c", "Pod", expected), error
        assert (refusal.cause == "quota_too_small") == any(overrun.requested > overrun.hard for overrun in expected)


def test_damaged_text_never_raises_and_unknown_text_is_quoted():
    generator = random.Random(13)
    noise = ['"', "\\", ",", "=", ".", "9" * 45, "1.2.3", "Zi", "\n", "\x00", "\u0663", ": "]
    for _ in range(3000):
        text = generator.choice(WRAPPERS[:-1])(generator.choice(ERRORS)[0])
        for _ in range(generator.randint(1, 4)):
            index = generator.randrange(len(text) + 1)
            text = text[:index] + generator.choice(noise) + text[index + generator.choice([0, 1, 30]) :]
        refusal = parse_refusal(text)
        assert "\n" not in refusal.detail
        if refusal.cause is RefusalCause.UNKNOWN and "\\" not in text:
            assert refusal.detail == " ".join(text.split())
