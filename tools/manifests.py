"""Writes deploy/manifests/ from the Helm chart: `python -m tools.manifests`."""

import copy
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tests.programs.catalog import find_program, format_install_hint

ROOT = Path(__file__).parents[1]
CHART = ROOT / "deploy/helm/gpustall"
DIRECTORY = ROOT / "deploy/manifests"
NAME = "gpustall"
HEADER = "# `python -m tools.manifests` writes this file from deploy/helm/gpustall.\n"
HELM_LABELS = ("app.kubernetes.io/managed-by", "helm.sh/chart")

type Manifest = dict[str, Any]

_ON = {"enabled": True}
# Each component holds what its values add to the base, which needs nothing but Kubernetes.
COMPONENTS: dict[str, Manifest] = {
    "monitoring": {"serviceMonitor": _ON, "prometheusRule": _ON, "alertmanagerConfig": _ON},
    "failure-logs": {"failure": {"readLogs": True}},
    "volcano-logs": {"volcano": {"grantLogs": True}},
    "node": {"node": _ON},
    "node-dra": {"node": {**_ON, "mode": "dra"}},
    "node-monitoring": {"node": _ON, "podMonitor": _ON},
}
BASE_COMPONENTS = {"node-monitoring": "node"}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def _render_chart(helm: Path, values: Manifest) -> list[Manifest]:
    command = [str(helm), "template", NAME, str(CHART), f"--namespace={NAME}", "--values=-"]
    output = subprocess.run(command, input=yaml.safe_dump(values), stdout=subprocess.PIPE, text=True, check=True).stdout
    objects = [item for item in yaml.safe_load_all(output) if item]
    for item in objects:
        for part in (item, item.get("spec", {}).get("template")):
            for label in HELM_LABELS if part else ():
                del part["metadata"]["labels"][label]
    # Every mode but the default mounts a host path.
    level = "privileged" if "mode" in values.get("node", {}) else "restricted"
    metadata = {"name": NAME, "labels": {"pod-security.kubernetes.io/enforce": level}}
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, *objects]


def _format_yaml(*objects: Manifest) -> str:
    return HEADER + yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=120, allow_unicode=True)


def _split_by_kind(objects: list[Manifest]) -> dict[str, str]:
    """Returns one YAML file for each kind, in an order that does not depend on Helm's version."""
    kinds = sorted({item["kind"] for item in objects})
    return {f"{kind.lower()}.yaml": _format_yaml(*(item for item in objects if item["kind"] == kind)) for kind in kinds}


def _get_identity(item: Manifest) -> tuple[str, str]:
    return item["kind"], item["metadata"]["name"]


def _is_exporter(item: Manifest) -> bool:
    return item["kind"] == "Deployment"


def _build_flag_patch(deployment: Manifest, base: Manifest) -> Manifest:
    """Returns a patch that appends the flags that `base` lacks. A merge would replace other components' flags."""
    changed = copy.deepcopy(deployment)
    container, base_container = (item["spec"]["template"]["spec"]["containers"][0] for item in (changed, base))
    flags = [flag for flag in container["args"] if flag not in base_container["args"]]
    container["args"] = [flag for flag in container["args"] if flag not in flags]
    if changed != base:
        raise ValueError("a component changes more than the flags of the Deployment")
    operations = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag} for flag in flags]
    return {"target": {"kind": "Deployment", "name": NAME}, "patch": yaml.safe_dump(operations, sort_keys=False)}


def _build_component(objects: list[Manifest], base: list[Manifest]) -> dict[str, str]:
    base_objects = {_get_identity(item): item for item in base}
    added = _split_by_kind([item for item in objects if _get_identity(item) not in base_objects])
    changed = [item for item in objects if base_objects.get(_get_identity(item), item) != item]
    flag_patches = [
        _build_flag_patch(item, base_objects[_get_identity(item)]) for item in changed if _is_exporter(item)
    ]
    files = _split_by_kind([item for item in changed if not _is_exporter(item)])
    patches = {f"patch-{name}": text for name, text in files.items()}
    index: Manifest = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": list(added)}
    if patches or flag_patches:
        index["patches"] = [*({"path": name} for name in patches), *flag_patches]
    return {**added, **patches, "kustomization.yaml": _format_yaml(index)}


def generate_files(helm: Path) -> Mapping[str, str]:
    """Returns each file's text, keyed by its path under deploy/manifests/."""
    base = _render_chart(helm, {})
    files = _split_by_kind(base)
    index = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": list(files)}
    files["kustomization.yaml"] = _format_yaml(index)
    rendered = {name: _render_chart(helm, values) for name, values in COMPONENTS.items()}
    for name, objects in rendered.items():
        component = _build_component(objects, rendered[BASE_COMPONENTS[name]] if name in BASE_COMPONENTS else base)
        files |= {f"components/{name}/{file}": text for file, text in component.items()}
    return files


def main() -> None:
    files = generate_files(find_program("helm") or sys.exit(format_install_hint("helm")))
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    for name, text in files.items():
        (DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
        (DIRECTORY / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
