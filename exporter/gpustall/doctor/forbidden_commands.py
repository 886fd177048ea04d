"""Withholds the kubectl commands that the user's own permissions were just found to forbid."""

import dataclasses
import itertools
import re
from collections.abc import Iterable

from gpustall.core.sources import SourceState
from gpustall.domain.findings import Finding, Step
from gpustall.engine.health import SourceStatus

OTHER_NAMESPACES = SourceStatus(
    "why",
    "other namespaces",
    SourceState.FORBIDDEN,
    "you may not list their pods, so the GPUs in use and the state of the operators are unknown.",
)
_RESOURCES_BY_WORD = frozendict(
    dict.fromkeys(("cordon", "uncordon", "drain"), "nodes"),
    pv="persistentvolumes",
    pvc="persistentvolumeclaims",
    hpa="horizontalpodautoscalers",
    logs="logs",
)
# The verb, and the resource after it, follow the flags that select the cluster and the namespace.
_KUBECTL = re.compile(r"\bkubectl(?: (?:-n \S+|'?-\S+))* (?P<verb>\S+)(?:(?<!logs)(?<!exec) (?P<resources>\S+))?")
_NAMESPACE_FLAG = re.compile(r" (?:-n |--namespace[ =])(\S+)")


def lacks_permission(source: SourceStatus) -> bool:
    """Returns whether Kubernetes RBAC denied access to `source`."""
    return source.state is SourceState.FORBIDDEN and "RBAC does not grant" in source.detail


class ForbiddenCommands:
    def __init__(self, sources: Iterable[SourceStatus], watched_namespaces: Iterable[str]) -> None:
        sources = [source for source in sources if source.state is SourceState.FORBIDDEN]
        self._resources = {
            re.split(r"[./]", source.source)[0]
            for source in sources
            if source.source == "logs" or (lacks_permission(source) and not source.is_collector_specific)
        }
        # Empty if no namespace is known to be forbidden.
        self._own_namespaces = set(watched_namespaces) if OTHER_NAMESPACES in sources else set()

    @property
    def hides_cluster(self) -> bool:
        """Whether the user may not list nodes, or the pods of other namespaces."""
        return bool(self._own_namespaces or self._resources & {"nodes", "pods"})

    def is_forbidden(self, command: str) -> bool:
        if not (matches := list(_KUBECTL.finditer(command))):
            return False
        spans_namespaces = not {"-A", "--all-namespaces"}.isdisjoint(command.split())
        if self._own_namespaces and (spans_namespaces or set(_NAMESPACE_FLAG.findall(command)) - self._own_namespaces):
            return True
        words = itertools.chain.from_iterable(
            (match["verb"], *(match["resources"] or "").split(",")) for match in matches
        )
        names = (re.split(r"[./]", word)[0].lower() for word in words)
        return any(
            self._resources & {_RESOURCES_BY_WORD.get(name, name), f"{name}s", f"{name}es"} for name in names if name
        )

    def rewrite_finding(self, finding: Finding) -> Finding:
        steps = [
            Step(f"{step.text} You lack the permission for this, so ask an administrator.")
            if self.is_forbidden(step.command)
            else step
            for step in finding.steps
        ]
        return finding if steps == list(finding.steps) else dataclasses.replace(finding, steps=steps)
