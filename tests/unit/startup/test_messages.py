"""Messages that no recording contains, modelled on containerd, CRI-O, Docker, registries and plugins."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gpustall.collectors.startup import messages, pull_messages
from gpustall.collectors.startup.causes import CAUSES
from gpustall.collectors.startup.pod_failure import PodFailure

CONTAINERD = 'failed to pull and unpack image "{0}": failed to resolve reference "{0}": '
CRIO = "initializing source docker://{0}: "
PULLS = [
    (CONTAINERD + "{0}: not found", "image_not_found"),
    (CRIO + "reading manifest 1 in {0}: manifest unknown", "image_not_found"),
    (CRIO + "reading manifest 1 in {0}: name unknown: The repository does not exist", "image_not_found"),
    ("Error response from daemon: manifest for {0} not found: manifest unknown", "image_not_found"),
    (f"[{CONTAINERD}{{0}}: not found, {CONTAINERD}failed to authorize: 401 Unauthorized]", "image_not_found"),
    (CONTAINERD + "unexpected status from HEAD request to https://{0}: 403 Forbidden", "image_unauthorized"),
    (CONTAINERD + "pull access denied: authorization failed: no basic auth credentials", "image_unauthorized"),
    (CRIO + "unable to retrieve auth token: invalid username/password: unauthorized", "image_unauthorized"),
    ('Error response from daemon: Head "https://{0}": denied: denied', "image_unauthorized"),
    ("failed to copy: failed open: server message: insufficient_scope: authorization failed", "image_unauthorized"),
    (CRIO + "reading manifest 1 in {0}: requested access to the resource is denied", "image_denied_or_missing"),
    (CRIO + "reading manifest 1 in {0}: toomanyrequests: You have reached your pull limit", "image_rate_limited"),
    (CONTAINERD + "unexpected status code https://{0}: 429 Too Many Requests", "image_rate_limited"),
    ("pull QPS exceeded", "image_rate_limited"),
    (
        CRIO + 'pinging container registry r.io: Get "https://{0}": dial tcp 10.4.0.1:443: i/o timeout',
        "registry_unreachable",
    ),
    (CONTAINERD + 'failed to authorize: Get "https://{0}": net/http: TLS handshake timeout', "registry_unreachable"),
    (CONTAINERD + 'Head "https://{0}": http: server gave HTTP response to HTTPS client', "registry_unreachable"),
    (
        CONTAINERD + "unexpected status from HEAD request to https://{0}: 503 Service Unavailable",
        "registry_unreachable",
    ),
    (CONTAINERD + 'Head "https://{0}": proxyconnect tcp: Forbidden', "registry_unreachable"),
    ('choosing image instance: no image found in manifest list for architecture "arm64"', "image_wrong_platform"),
    ("no matching manifest for linux/arm64/v8 in the manifest list entries", "image_wrong_platform"),
    ("short name mode is enforcing, but image name {0} returns ambiguous list", "image_name_invalid"),
    ("writing blob: storing blob to file: write /var/tmp/1: no space left on device", "node_disk_full"),
    (CONTAINERD + "content digest sha256:ab12: not found", "unknown"),
    (CONTAINERD + "the moon is in the wrong phase", "unknown"),
]
HOOK = "OCI runtime create failed: error running hook #0: exit status 1, stdout: , stderr: "
STARTS = [
    (HOOK + "nvidia-container-cli: initialization error: driver rpc error: timed out", "gpu_runtime_failed", "ALWAYS"),
    (HOOK + "nvidia-container-cli.real: detection error: nvml error: unknown error", "gpu_runtime_failed", "ALWAYS"),
    (HOOK + "nvidia-container-cli: device error: GPU-5f1c: unknown device", "stale_device_allocation", "USUALLY"),
    (HOOK + "nvidia-container-cli: mount error: failed to add device rules", "gpu_runtime_failed", "USUALLY"),
    (
        HOOK + "nvidia-container-cli: mount error: file creation failed: /usr/bin/nvidia-smi: file exists",
        "gpu_runtime_failed",
        "IF_RUNS_ELSEWHERE",
    ),
    ("fork/exec /usr/bin/nvidia-container-runtime: no such file or directory", "gpu_runtime_failed", "USUALLY"),
    ('failed to stat CDI host device "/dev/nvidia-uvm": no such file or directory', "gpu_runtime_failed", "USUALLY"),
    ("container create failed: unsatisfied condition: cuda>=13.0", "gpu_driver_too_old", "IF_RUNS_ELSEWHERE"),
    ("CDI device injection failed: unresolvable CDI devices amd.com/gpu=0", "gpu_cdi_unresolvable", "USUALLY"),
    ("container create failed: executable file `nvidia-ctk` not found in $PATH", "container_start_failed", "NEVER"),
    ('exec: "/opt/nvidia/entrypoint.sh": permission denied', "container_start_failed", "NEVER"),
    ("container init was OOM-killed (memory limit too low?)", "out_of_memory", "NEVER"),
    ("mkdir /var/lib/containerd/x: no space left on device", "node_disk_full", "ALWAYS"),
    ("failed to create inotify watch: no space left on device", "container_start_failed", "IF_STARTS_ELSEWHERE"),
]
SANDBOX, MOUNT, ATTACH = "FailedCreatePodSandBox", "FailedMount", "FailedAttachVolume"
SETUPS = [
    (SANDBOX, "failed to find runtime handler nvidia from runtime list map[runc:0xc0]", "runtime_handler_missing"),
    (SANDBOX, 'RuntimeHandler "nvidia" not supported', "runtime_handler_missing"),
    (
        SANDBOX,
        'failed to create pod network sandbox k8s_a_b_1(c): error adding pod b_a to CNI network "x"',
        "pod_network_failed",
    ),
    (SANDBOX, 'plugin type="aws-cni" failed (add): failed to assign an IP address to container', "pod_network_failed"),
    (
        SANDBOX,
        'failed to setup network for sandbox "a": plugin type="calico": context deadline exceeded',
        "pod_network_failed",
    ),
    (SANDBOX, 'failed to reserve sandbox name "cni-test_a_1": name is reserved', "sandbox_failed"),
    (SANDBOX, "OCI runtime create failed: something new", "sandbox_failed"),
    (MOUNT, 'MountVolume.SetUp failed for volume "a" : [secret "b" not found, x]', "secret_missing"),
    (
        MOUNT,
        'MountVolume.SetUp failed for volume "a" : configmap references non-existent config key: k',
        "configmap_missing",
    ),
    (
        MOUNT,
        'MountVolume.SetUp failed for volume "a" : failed to find the secret b: secrets "b" not found',
        "secret_missing",
    ),
    (
        MOUNT,
        'MountVolume.SetUp failed for volume "multi-attach" : mount.nfs: Connection timed out',
        "volume_mount_failed",
    ),
    (MOUNT, 'MountVolume.SetUp failed for volume "a" : mount failed: No space left on device', "volume_mount_failed"),
    (
        ATTACH,
        'AttachVolume.Attach failed for volume "a" : VolumeInUse: vol-1 is already attached to i-2',
        "volume_in_use_elsewhere",
    ),
    (ATTACH, 'AttachVolume.Attach failed for volume "a" : something new', "volume_attach_failed"),
]
MISLEADING_NAMES = [
    "401",
    "403",
    "429",
    "404",
    "denied",
    "unauthorized",
    "forbidden",
    "x509",
    "toomanyrequests",
    "short-name",
]
images = st.builds("r.example.com/{}/{}:{}".format, *[st.sampled_from(MISLEADING_NAMES)] * 3)


def parse_pull_template(template, image):
    return pull_messages.classify_pull_error("ErrImagePull", template.format(image), image)


@pytest.mark.parametrize(("template", "cause"), PULLS)
def test_a_pull_error(template, cause):
    assert parse_pull_template(template, "r.example.com/ml/train:1").cause.name == cause


@pytest.mark.parametrize(("message", "cause", "attribution"), STARTS)
def test_a_start_error(message, cause, attribution):
    error = messages.classify_start_error(message)
    assert (error.cause.name, error.attribution.name) == (cause, attribution)


@pytest.mark.parametrize(("reason", "message", "cause"), SETUPS)
def test_an_event(reason, message, cause):
    assert messages.classify_setup_error(reason, message).cause.name == cause


@seed(1)
@settings(max_examples=300, deadline=None)
@given(st.sampled_from(PULLS), images, st.sampled_from(["", 'Back-off pulling image "{0}": ErrImagePull: ']))
def test_neither_the_image_name_nor_the_back_off_changes_the_cause(case, image, prefix):
    error = parse_pull_template(prefix + case[0], image)
    assert (error.cause.name, error.name) == (case[1], image)


@seed(2)
@settings(max_examples=200, deadline=None)
@given(st.lists(st.text(max_size=8) | st.sampled_from([*(c[0] for c in STARTS), *(c[1] for c in SETUPS), "{", '"'])))
def test_any_text_gives_a_declared_cause_and_a_sentence(fields):
    text = "".join(fields)
    errors = [
        pull_messages.classify_pull_error("", text, ""),
        messages.classify_config_error(text),
        messages.classify_start_error(text),
    ]
    for error in [*errors, *(messages.classify_setup_error(reason, text) for reason in messages.SETUP_EVENTS)]:
        assert error.cause in CAUSES and PodFailure(error, None, 0).clause
