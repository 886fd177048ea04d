"""Formats a pod's requests, and explains the clauses of the scheduler's message."""

import re

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.clauses import Clause, FilterStage
from gpustall.core.text import format_count, format_list
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.resources import format_amount

_ONE_UNIT = 1000
_FIXED_EXPLANATIONS = {
    WaitCause.NO_NODES: "the cluster has no nodes",
    WaitCause.CORDONED: "the nodes that the pod can use are cordoned",
    WaitCause.UNSUPPORTED_FEATURE: "the pod needs a feature that no eligible node supports",
    WaitCause.GANG_INCOMPLETE: "the gang has fewer pods than its minimum",
    WaitCause.QUEUE_QUOTA: "the pod's queue has no quota left",
    WaitCause.BIND_FAILED: "the scheduler chose a node, but binding the pod to it failed",
}
_VOLUME_TEMPLATES = {
    WaitCause.VOLUME_MISSING: "{} is missing, is being deleted, or has lost its volume",
    WaitCause.VOLUME_UNBOUND: "{} is not bound to a volume",
    WaitCause.VOLUME_NODE_AFFINITY: "the volume of {} cannot be attached to any node that can take the pod",
    WaitCause.VOLUME_CAPACITY: "no node has enough storage to provision {}",
    WaitCause.VOLUME_CONFLICT: "{} is in use by another pod",
    WaitCause.VOLUME_LIMIT: "the nodes are at their limit of attached volumes, and cannot attach {}",
}
_UNKNOWN_EXPLANATIONS = {
    FilterStage.VOLUMES: "the CSI driver for the pod's volume is not installed on the nodes that have room",
    FilterStage.EXTENDERS: "the GPU-sharing scheduler finds no suitable GPU. The pod's events or its log say why",
}
_POD_RULE_TEMPLATES = {
    WaitCause.POD_AFFINITY: "the pod's affinity requires {}, and no eligible node has any",
    WaitCause.POD_ANTI_AFFINITY: "the pod's anti-affinity excludes {}, and every eligible node has one",
    WaitCause.TOPOLOGY_SPREAD: "every eligible node would break the topology spread constraint on {}",
}
_EXTENDER_URL = re.compile(r"https?://[^\s\"]+")
_MIN_RESOURCE = re.compile(r"\(minResource: ([^)]{1,300})\)")
_PRIORITIES = re.compile(r"as the pod group's priority, got (-?\d{1,10}) and (-?\d{1,10})")
_CEL_ERROR = re.compile(r"CEL (?:runtime|compile) error: (.{1,200})")


def describe_amount(resource: str, amount: int) -> str:
    """Returns a phrase such as "8 GPUs", "500m CPU", "16Gi of memory" or "2 example.com/fpga"."""
    noun = "GPU" if resource.endswith("/gpu") else {"cpu": "CPU", "pods": "pod slot"}.get(resource)
    if noun and not amount % _ONE_UNIT:
        return format_count(amount // _ONE_UNIT, noun)
    return f"{format_amount(resource, amount)} {noun or (resource if '/' in resource else f'of {resource}')}"


def describe_request(spec: PodSpec, resource: str) -> str:
    if resource == "pods":
        return "1 pod slot (maxPods)"
    return describe_amount(resource, spec.requests[resource]) if resource in spec.requests else resource or "GPUs"


def describe_need(spec: PodSpec, resource: str, pod_count: int = 1) -> str:
    """Returns the opening of a shortage's explanation, such as "the pod needs 8 GPUs"."""
    if pod_count > 1:
        return f"the gang needs {pod_count:,} pods with {describe_request(spec, resource)} each"
    return f"the pod needs {describe_request(spec, resource)}"


def explain_too_large(spec: PodSpec, resource: str) -> str:
    """Explains a request that exceeds every node. A node that is too small for one device advertises none."""
    if "/" in resource and spec.requests.get(resource) == _ONE_UNIT:
        return f"no eligible node advertises {resource}"
    return f"{describe_need(spec, resource)}, and no eligible node is that large"


def explain_missing_claim(name: str) -> str:
    return f"PersistentVolumeClaim {name} does not exist"


def format_selector(spec: PodSpec) -> str:
    parts = [f"{key}={value}" for key, value in sorted(spec.node_selector.items())]
    if terms := spec.constraints.node_terms:
        parts.append(" or ".join(",".join(map(str, term)) for term in terms[:5]))
    return format_list(parts) or "the pod's node selector"


def explain_clause(spec: PodSpec, cause: WaitCause, resource: str, clause: Clause) -> str:
    constraints = spec.constraints
    if cause in _FIXED_EXPLANATIONS:
        return _FIXED_EXPLANATIONS[cause]
    if cause in _VOLUME_TEMPLATES:
        if clause.name and ("not found" in clause.text or "could not find" in clause.text):
            return explain_missing_claim(clause.name)
        claims = clause.name or " or ".join(constraints.volume_claims[:5])
        return _VOLUME_TEMPLATES[cause].format(f"PersistentVolumeClaim {claims}" if claims else "a claim of the pod")
    if cause in _POD_RULE_TEMPLATES:
        return _explain_rule(spec, cause, clause)
    match cause:
        case WaitCause.NODE_SELECTOR | WaitCause.NODE_AFFINITY if clause.name:
            return f"the pod's node affinity names node {clause.name}, which does not exist"
        case WaitCause.NODE_AFFINITY if "scheduler-enforced" in clause.text:
            return "no eligible node matches the node affinity that the scheduler's profile adds"
        case WaitCause.NODE_SELECTOR | WaitCause.NODE_AFFINITY:
            return f"no node matches {format_selector(spec)}"
        case WaitCause.TAINT if clause.taint and taints.is_fault_taint(clause.taint):
            return f"the nodes that the pod can use are tainted as unhealthy ({taints.format_taint(clause.taint)})"
        case WaitCause.TAINT:
            taint = f"the taint {taints.format_taint(clause.taint)}" if clause.taint else "the nodes' taints"
            return f"the pod does not tolerate {taint}"
        case WaitCause.NODE_NOT_READY:
            return "the nodes that the pod can use are not ready" + (f" ({clause.taint.key})" if clause.taint else "")
        case WaitCause.HOST_PORT:
            ports = " or ".join(map(str, constraints.host_ports[:5]))
            return f"{f'host port {ports}' if ports else 'a host port'} is in use on the eligible nodes"
        case WaitCause.SCHEDULING_GATE:
            gates = format_list(constraints.gates)
            return f"the pod has the scheduling gate {gates}" if gates else "a scheduling gate holds the pod"
        case WaitCause.QUEUE_UNAVAILABLE:
            return f"queue {clause.name} does not exist"
        case WaitCause.PODGROUP_MISSING:
            return f"it names PodGroup {clause.name}, which does not exist"
        case WaitCause.PODGROUP_MISMATCH:
            return _explain_group_mismatch(clause)
        case WaitCause.NETWORK_TOPOLOGY:
            request = _MIN_RESOURCE.search(clause.text)
            suffix = f"has the gang's minResource ({request[1]}) free" if request else "is available"
            return f"no HyperNode that the gang's topology rules allow {suffix}"
        case WaitCause.DRA:
            return _explain_claim(spec, clause)
        case WaitCause.UNKNOWN if clause.stage is FilterStage.POD:
            url = _EXTENDER_URL.search(clause.text)
            return f"the scheduler's call to {f'the extender at {url[0]}' if url else 'an extender'} fails"
        case WaitCause.UNKNOWN:
            return _UNKNOWN_EXPLANATIONS.get(
                clause.stage, "a scheduler plugin ruled out every node before filtering began"
            )
    return _explain_shortage(spec, resource, clause)


def _explain_group_mismatch(clause: Clause) -> str:
    if priorities := _PRIORITIES.search(clause.text):
        return f"a pod has priority {priorities[1]}, and its PodGroup has {priorities[2]}. They must be equal"
    return clause.text.rstrip(". ")


def _explain_claim(spec: PodSpec, clause: Clause) -> str:
    claims = format_list(spec.constraints.resource_claims) or "the pod's ResourceClaim"
    if clause.name:
        return f"DeviceClass {clause.name} does not exist"
    if error := _CEL_ERROR.search(clause.text):
        return f'a CEL selector for {claims} fails with "{error[1]}"'
    return f"no devices can be allocated for {claims}"


def _explain_shortage(spec: PodSpec, resource: str, clause: Clause) -> str:
    if clause.stage is FilterStage.NO_GPUS:
        return "no eligible node has registered its GPUs with the GPU-sharing scheduler"
    if clause.stage is FilterStage.POD:
        return f"the cluster has too little free {resource} for the gang's minResources"
    return f"{describe_need(spec, resource)}, and no eligible node has that free"


def _explain_rule(spec: PodSpec, cause: WaitCause, clause: Clause) -> str:
    if "existing pods" in clause.text:
        return "the anti-affinity of running pods excludes the pod from every eligible node"
    rules = [rule for rule in spec.constraints.pod_rules if rule.type.value == cause.value]
    if rules and "missing required label" in clause.text:
        return f"the eligible nodes lack the topology label {' or '.join(rule.topology_key for rule in rules[:5])}"
    pods = format_list(f"pods with {rule.selector or 'any labels'} (by {rule.topology_key})" for rule in rules)
    return _POD_RULE_TEMPLATES[cause].format(pods or "certain other pods")
