"""Commands that change the template that a pod was made from."""

import json
from collections.abc import Sequence
from typing import Any

from gpustall.core.text import command
from gpustall.domain.constraints import Toleration
from gpustall.domain.nodes import Taint
from gpustall.domain.pods import Pod
from gpustall.domain.resources import format_amount
from gpustall.domain.workloads import Workload

# A Job's template is immutable, and other owners store theirs at custom paths.
_TEMPLATE_PATHS = {
    ("apps", "Deployment"): ("spec", "template", "spec"),
    ("apps", "StatefulSet"): ("spec", "template", "spec"),
    ("apps", "DaemonSet"): ("spec", "template", "spec"),
    ("apps", "ReplicaSet"): ("spec", "template", "spec"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template", "spec"),
}
# The API server adds these to each pod, so they are not the template's.
_DEFAULT_TOLERATIONS = {
    Toleration(f"node.kubernetes.io/{state}", "Exists", "", "NoExecute", 300) for state in ("not-ready", "unreachable")
}


def _format_compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _as_manifest(toleration: Toleration) -> dict[str, Any]:
    fields = {"key": toleration.key, "operator": toleration.operator, "value": toleration.value}
    manifest: dict[str, Any] = {
        name: value for name, value in (fields | {"effect": toleration.effect}).items() if value
    }
    return manifest if toleration.seconds is None else manifest | {"tolerationSeconds": toleration.seconds}


class PodTemplate:
    """Builds kubectl commands that patch a pod's template. A method returns "" if there is no safe command."""

    def __init__(self, pod: Pod, workload: Workload) -> None:
        self._pod = pod
        self._workload = workload
        self._path = _TEMPLATE_PATHS.get((workload.group, workload.kind))

    @property
    def name(self) -> str:
        return self._workload.kubectl_name if self._workload.name else f"pod/{self._pod.name}"

    @property
    def rollout_hint(self) -> str:
        """The end of a sentence that says how a template change reaches the pending pods."""
        if self._path is None:
            return ", and recreate it"
        if self._workload.kind in ("Deployment", "DaemonSet"):
            return ". This also replaces its running pods"
        return ", then delete the Pending pods"

    @property
    def can_be_patched(self) -> bool:
        return self._path is not None

    def build_patch_command(self, changes: dict[str, Any], patch_type: str = "merge") -> str:
        if self._path is None:
            return ""
        for field in reversed(self._path):
            changes = {field: changes}
        return self._format_patch_command(self.name, patch_type, changes)

    def build_no_surge_command(self) -> str:
        strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
        return self._format_patch_command(self.name, "merge", {"spec": {"strategy": strategy}})

    def build_toleration_command(self, taints: Sequence[Taint]) -> str:
        """Returns a command that adds tolerations for `taints`.

        If the template cannot be patched, it patches the pod: tolerations are the only constraint that can be added to
        an existing pod.
        """
        existing_tolerations = self._pod.spec.constraints.tolerations
        added = [
            Toleration(taint.key, "Equal" if taint.value else "Exists", taint.value, taint.effect) for taint in taints
        ]
        if self._path is None:
            tolerations = [_as_manifest(toleration) for toleration in (*existing_tolerations, *added)]
            return self._format_patch_command(f"pod/{self._pod.name}", "merge", {"spec": {"tolerations": tolerations}})
        retained_tolerations = [
            toleration for toleration in existing_tolerations if toleration not in _DEFAULT_TOLERATIONS
        ]
        return self.build_patch_command(
            {"tolerations": [_as_manifest(toleration) for toleration in (*retained_tolerations, *added)]}
        )

    def build_lower_requests_command(self, max_requests: Sequence[tuple[str, int]]) -> str:
        """Returns a command that lowers the pod's requests to `max_requests`.

        Each excess is subtracted from the container with the largest request.
        """
        spec = self._pod.spec
        containers = {name: dict(requests) for name, requests in spec.constraints.container_requests}
        changes: dict[str, dict[str, dict[str, str]]] = {}
        for resource, max_amount in max_requests:
            shares = {name: requests.get(resource, 0) for name, requests in containers.items()}
            # If the containers' requests do not add up, an init container or a pod-level request sets the total.
            if not shares or sum(shares.values()) != spec.requests.get(resource):
                return ""
            name = max(shares, key=shares.__getitem__)
            lowered = shares[name] - (spec.requests[resource] - max_amount)
            if lowered <= 0:
                return ""
            # Devices and huge pages must have a limit equal to their request.
            needs_limit = "/" in resource or resource.startswith("hugepages-")
            for section in ("requests", "limits") if needs_limit else ("requests",):
                changes.setdefault(name, {}).setdefault(section, {})[resource] = format_amount(resource, lowered)
        return self.build_patch_command(
            {"containers": [{"name": name, "resources": resources} for name, resources in changes.items()]}, "strategic"
        )

    def _format_patch_command(self, target: str, patch_type: str, body: dict[str, Any]) -> str:
        namespace = self._pod.namespace
        return command(
            "kubectl -n {} patch {} --type={} -p {}", namespace, target, patch_type, _format_compact_json(body)
        )
