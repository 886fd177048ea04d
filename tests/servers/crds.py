"""CustomResourceDefinitions: the upstream file if ../shared/crds has it, and otherwise a minimal equivalent."""

import yaml

from tests.programs.directory import REPOSITORY

UPSTREAM_DIRECTORY = REPOSITORY.parent / "shared" / "crds"

# Maps (apiVersion, kind) to the upstream file, and to the options that give a minimal CRD its subresources and scope.
# The versions that one file serves are listed oldest first.
KNOWN_CRDS = {
    ("keda.sh/v1alpha1", "ScaledObject"): ("keda-v2.20.2-scaledobjects.yaml", {}),
    ("keda.sh/v1alpha1", "ScaledJob"): ("keda-v2.20.2-scaledjobs.yaml", {}),
    ("slinky.slurm.net/v1alpha1", "NodeSet"): ("slinky-v0.4.1-nodesets-v1alpha1.yaml", {"scale": True}),
    ("slinky.slurm.net/v1beta1", "NodeSet"): ("slinky-v1.0.0-nodesets-v1beta1.yaml", {"scale": True}),
    ("scheduling.volcano.sh/v1beta1", "PodGroup"): ("volcano-v1.15.1-podgroups.yaml", {"status": False}),
    ("scheduling.volcano.sh/v1beta1", "Queue"): ("volcano-v1.15.1-queues.yaml", {"namespaced": False}),
    ("batch.volcano.sh/v1alpha1", "Job"): ("volcano-v1.15.1-jobs.yaml", {}),
    **{
        (f"kueue.x-k8s.io/{version}", kind): (f"kueue-v0.19.2-{kind.lower()}s.yaml", options)
        for version in ("v1beta1", "v1beta2")
        for kind, options in (
            ("Workload", {}),
            ("LocalQueue", {}),
            ("ClusterQueue", {"namespaced": False}),
            ("ResourceFlavor", {"namespaced": False, "status": False}),
        )
    },
    ("monitoring.coreos.com/v1", "PodMonitor"): ("monitoring.coreos.com_podmonitors.yaml", {}),
    ("monitoring.coreos.com/v1", "PrometheusRule"): ("monitoring.coreos.com_prometheusrules.yaml", {}),
    ("monitoring.coreos.com/v1", "ServiceMonitor"): ("monitoring.coreos.com_servicemonitors.yaml", {}),
    ("monitoring.coreos.com/v1alpha1", "AlertmanagerConfig"): ("monitoring.coreos.com_alertmanagerconfigs.yaml", {}),
}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    """Parses an unquoted `=`, one of Alertmanager's match types, as a string."""


_Loader.add_constructor("tag:yaml.org,2002:value", _Loader.construct_scalar)


def load_crd(api_version, kind):
    """Returns the upstream CRD that serves `api_version`, or its minimal equivalent if the file is absent."""
    file, _ = KNOWN_CRDS[api_version, kind]
    if (UPSTREAM_DIRECTORY / file).exists():
        return yaml.load((UPSTREAM_DIRECTORY / file).read_bytes(), _Loader)
    return make_fallback_crd(api_version, kind)


def make_fallback_crd(api_version, kind):
    """Returns a minimal CRD that serves every version of the upstream file, and stores the newest.

    The API server rejects an update that removes a stored version, so each version of a file must give the same CRD.
    """
    file, options = KNOWN_CRDS[api_version, kind]
    *older_versions, newest_version = (version for (version, _), entry in KNOWN_CRDS.items() if entry[0] == file)
    definition = make_minimal_crd(newest_version, kind, **options)
    (stored,) = definition["spec"]["versions"]
    older = [stored | {"name": version.partition("/")[2], "storage": False} for version in older_versions]
    definition["spec"]["versions"] = [*older, stored]
    return definition


def make_minimal_crd(api_version, kind, *, plural=None, namespaced=True, status=True, scale=False):
    """Returns a single-version CRD whose schema accepts any fields."""
    group, version = api_version.split("/")
    plural = plural or f"{kind.lower()}s"
    subresources = {}
    if status:
        subresources["status"] = {}
    if scale:
        subresources["scale"] = {
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        }
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": True, "storage": True, "schema": schema, "subresources": subresources}
            ],
        },
    }
