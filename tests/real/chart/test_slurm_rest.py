"""The chart's values for slurmrestd."""

from tests.real.chart.helm import (
    filter_by_kind,
    get_render_error,
    get_single_object,
    make_collector_values,
    render_chart,
)

REST_URL = "http://slurm-restapi:6820"


def get_pod_spec(objects):
    return get_single_object(objects, "Deployment")["spec"]["template"]["spec"]


def test_slinkys_token_is_written_to_the_secret_that_the_pod_mounts():
    objects = render_chart(
        make_collector_values("slurm_queue") | {"slurm": {"restUrl": REST_URL, "slinkyToken": {"create": True}}}
    )
    pod, token = get_pod_spec(objects), get_single_object(objects, "Token")["spec"]
    (volume,), (mount,) = pod["volumes"], pod["containers"][0]["volumeMounts"]
    assert (token["username"], token["jwtKeyRef"]) == ("nobody", {"name": "slurm-auth-jwt", "key": "jwt.key"})
    assert volume["secret"]["secretName"] == token["secretRef"]["name"]
    # A file that is mounted with subPath would not follow the token's rotation.
    assert "subPath" not in mount
    token_flag = f"--slurm.rest-token-file={mount['mountPath']}/{token['secretRef']['key']}"
    assert {token_flag, f"--slurm.rest-url={REST_URL}"} <= set(pod["containers"][0]["args"])
    assert not pod["automountServiceAccountToken"] and not filter_by_kind(objects, "ClusterRole", "Role")


def test_slurmrestd_alone_is_enough_and_takes_an_existing_secret():
    slurm = {"restUrl": REST_URL, "restTokenSecret": {"name": "jwt"}, "restMaxJobs": 2000000, "cluster": "east"}
    objects = render_chart(make_collector_values("slurm_queue") | {"slurm": slurm})
    assert {"--slurm.cluster=east", "--slurm.rest-max-jobs=2000000"} <= set(
        get_pod_spec(objects)["containers"][0]["args"]
    )
    assert get_pod_spec(objects)["volumes"][0]["secret"]["secretName"] == "jwt" and not filter_by_kind(objects, "Token")


def test_an_address_that_would_be_ignored_is_refused():
    assert "collectors.slurm_queue" in get_render_error(
        make_collector_values("keda") | {"slurm": {"restUrl": REST_URL}}
    )
