"""Parses NAME, in kubectl's syntax or as an object reference from a finding."""

import re
from dataclasses import dataclass

from gpustall.core.options import SettingsError
from gpustall.core.text import escape_unprintable
from gpustall.doctor.inventory import SLURM_JOB, SLURM_NODE

# Files have no API discovery. A live cluster adds the short names of its other custom resources.
_SHORT_NAMES = {
    "po": "pod",
    "no": "node",
    "deploy": "deployment.apps",
    "rs": "replicaset.apps",
    "sts": "statefulset.apps",
    "ds": "daemonset.apps",
    "cj": "cronjob.batch",
    "hpa": "horizontalpodautoscaler",
    "so": "scaledobject",
    "sj": "scaledjob",
    "vcjob": "job.batch.volcano.sh",
    "vj": "job.batch.volcano.sh",
    "pg": "podgroup",
    "nss": "nodeset",
    "wl": "workload",
    "lws": "leaderworkerset",
    "slurm": "slurmjob",
}
_VERSION = re.compile(r"v[0-9]+(?:(?:alpha|beta)[0-9]+)?(?:\.|\Z)")
_SLURM_JOB_ID = re.compile(r"[0-9]+(?:_[0-9]+|_\[.*\]|\+[0-9]+)?")
_SYNTAX_HINT = "write KIND/NAME, such as pod/train-0, job/train, node/gpu-07 or slurm/1234"


@dataclass(frozen=True)
class ObjectQuery:
    name: str
    # In lower case, singular or plural. Empty for a bare name.
    kind: str = ""
    # A prefix of an API group, or empty for any.
    group: str = ""
    # Empty for any.
    namespace: str = ""

    def matches_kind(self, kind: str, group: str = "") -> bool:
        singular = kind.lower()
        spellings = ("", singular, f"{singular}s", f"{singular}es", f"{singular.removesuffix('y')}ies")
        return self.kind in spellings and (not self.group or f"{group}.".startswith(f"{self.group}."))

    def has_explicit_kind(self, kind: str) -> bool:
        return bool(self.kind) and self.matches_kind(kind)

    @property
    def is_for_pod(self) -> bool:
        return self.has_explicit_kind("Pod")

    @property
    def is_for_slurm_job(self) -> bool:
        return self.has_explicit_kind(SLURM_JOB) or (not self.kind and bool(_SLURM_JOB_ID.fullmatch(self.name)))

    @property
    def may_be_for_workload(self) -> bool:
        return not (self.is_for_slurm_job or any(map(self.has_explicit_kind, ("Pod", "Node", SLURM_NODE))))

    def __str__(self) -> str:
        kind = "slurm" if self.has_explicit_kind(SLURM_JOB) else ".".join(filter(None, (self.kind, self.group)))
        is_namespaced = self.namespace and (self.is_for_pod or self.may_be_for_workload)
        return (f"{kind}/{self.name}" if kind else self.name) + (
            f" in namespace {self.namespace}" * bool(is_namespaced)
        )


def parse_query(text: str, namespace: str = "") -> ObjectQuery:
    match text.strip().split("/"):
        case [name] if name:
            return ObjectQuery(name, namespace=namespace)
        case [kind, name] if kind and name:
            pass
        case [kind, name_namespace, name] if kind and name:
            if name_namespace and namespace not in ("", name_namespace):
                raise SettingsError(
                    escape_unprintable(f"{text} is not in namespace {namespace}, which --namespace names", 600)
                )
            namespace = name_namespace or namespace
        case _:
            raise SettingsError(f"{text[:300]!r} is not the name of an object; {_SYNTAX_HINT}")
    kind_name, _, group = kind.lower().partition(".")
    if version := _VERSION.match(group):
        group = group[version.end() :]
    kind_name, _, default_group = _SHORT_NAMES.get(kind_name, kind_name).partition(".")
    return ObjectQuery(name, kind_name, group or default_group, namespace)
