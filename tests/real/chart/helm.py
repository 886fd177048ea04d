"""Renders the chart, and runs its containers' commands as a kubelet would."""

import json
from pathlib import Path

import yaml

from tests.programs.catalog import require_program
from tests.servers.gpustall import Gpustall
from tests.servers.server import make_clean_environment, run_command
from tests.support.recordings import ROOT

CHART = ROOT / "deploy/helm/gpustall"
VARIANTS = sorted(path.name.removesuffix("-values.yaml") for path in (CHART / "ci").glob("*-values.yaml"))
ENABLED = {"enabled": True}
SLURM_URL = "http://slurm-controller.slurm:6817"


def read_variant_values(name):
    return yaml.safe_load((CHART / f"ci/{name}-values.yaml").read_text())


def make_collector_values(*names):
    """Returns chart values that enable only the collectors in `names`."""
    return {"collectors": {"disableDefaults": True, **dict.fromkeys(names, True)}}


def run_helm(*arguments, values, check=True):
    command = [require_program("helm"), *arguments, "--values=-"]
    return run_command(
        command, environment=make_clean_environment("/nonexistent"), stdin=json.dumps(values), check=check
    )


def render_chart(values, *flags, release="gpustall", namespace="gpustall"):
    output = run_helm("template", release, CHART, f"--namespace={namespace}", *flags, values=values).stdout
    return [item for item in yaml.load_all(output, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if item]


def get_render_error(values):
    result = run_helm("template", "gpustall", CHART, values=values, check=False)
    assert result.returncode, f"the chart accepts the values {values}"
    return result.stderr


def filter_by_kind(objects, *kinds):
    return [item for item in objects if item["kind"] in kinds]


def get_single_object(objects, kind):
    (item,) = filter_by_kind(objects, kind)
    return item


def merge_rules(objects):
    """Returns the groups of all PrometheusRules in `objects`, as one rule file."""
    return {"groups": [group for item in filter_by_kind(objects, "PrometheusRule") for group in item["spec"]["groups"]]}


def list_permissions(objects):
    return {
        (role["metadata"].get("namespace"), group, resource, verb)
        for role in filter_by_kind(objects, "ClusterRole", "Role")
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def get_container(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    return container


def mount_secrets(workload, secrets, directory):
    """Writes `secrets` (name: key: text) under `directory`, as the workload's volumes would mount them.

    Returns the container's arguments, with the mount paths replaced.
    """
    volumes = {volume["name"]: volume for volume in workload["spec"]["template"]["spec"].get("volumes", ())}
    arguments = get_container(workload)["args"]
    for mount in get_container(workload).get("volumeMounts", ()):
        if source := volumes[mount["name"]].get("secret"):
            data = secrets[source["secretName"]]
            mount_directory = Path(f"{directory}{mount['mountPath']}")
            mount_directory.mkdir(parents=True, exist_ok=True)
            for item in source.get("items") or [{"key": key, "path": key} for key in data]:
                (mount_directory / item["path"]).write_text(data[item["key"]])
            arguments = [argument.replace(f"={mount['mountPath']}/", f"={mount_directory}/") for argument in arguments]
    return arguments


def make_server(workload, *, kubeconfig=None, node=None, arguments=None, **options):
    """Returns a server that runs the workload's container. `kubeconfig` replaces the mounted service account token."""
    container, fields = get_container(workload), {"spec.nodeName": node}
    environment = {
        variable["name"]: variable["value"]
        if "value" in variable
        else fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        for variable in container.get("env", ())
    }
    if workload["spec"]["template"]["spec"]["automountServiceAccountToken"]:
        environment["KUBECONFIG"] = kubeconfig
    return Gpustall(*(arguments or container["args"]), environment=environment, **options)
