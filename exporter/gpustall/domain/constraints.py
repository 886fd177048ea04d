"""A waiting pod's scheduling constraints, other than its resource requests and nodeSelector."""

from collections.abc import Mapping
from enum import StrEnum, auto

import msgspec

from gpustall.domain.objects import FrozenStruct, Wire, intern_value

# The key under which a node's name is matched. No label can have it, as it holds a space.
NODE_NAME_KEY = "field metadata.name"
_REQUIRED_FIELD = "requiredDuringSchedulingIgnoredDuringExecution"


class WireToleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class WireRequirement(Wire):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None


class WireNodeTerm(Wire):
    match_expressions: list[WireRequirement] | None = None
    match_fields: list[WireRequirement] | None = None


class WireNodeSelector(Wire):
    node_selector_terms: list[WireNodeTerm] | None = None


class WireNodeAffinity(Wire):
    required: WireNodeSelector | None = msgspec.field(name=_REQUIRED_FIELD, default=None)


class WireLabelSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: list[WireRequirement] | None = None


class WirePodTerm(Wire):
    label_selector: WireLabelSelector | None = None
    topology_key: str = ""


class WireSpread(WirePodTerm):
    when_unsatisfiable: str = ""


class WirePodAffinity(Wire):
    required: list[WirePodTerm] | None = msgspec.field(name=_REQUIRED_FIELD, default=None)


class WireAffinity(Wire):
    node_affinity: WireNodeAffinity | None = None
    pod_affinity: WirePodAffinity | None = None
    pod_anti_affinity: WirePodAffinity | None = None


class WireClaimSource(Wire):
    claim_name: str = ""


class WireVolume(Wire):
    """Omits the volume's name, because the service account's volume has a different one in every pod."""

    persistent_volume_claim: WireClaimSource | None = None


class WireResourceClaimSource(Wire):
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class WireResourceClaim(WireResourceClaimSource):
    # Kubernetes 1.30 and older nest the two names here.
    source: WireResourceClaimSource | None = None

    @property
    def reference(self) -> str:
        source = self.source or self
        if source.resource_claim_template_name:
            return f"resourceclaimtemplate/{source.resource_claim_template_name}"
        return f"resourceclaim/{source.resource_claim_name or ''}"


class WireGate(Wire):
    name: str = ""


class WireGroupReference(Wire):
    """A reference to a native Kubernetes gang: `workloadRef` in 1.35, and `schedulingGroup` in later releases."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""
    pod_group_name: str | None = None

    @property
    def full_name(self) -> str:
        return self.pod_group_name or "/".join(filter(None, (self.name, self.pod_group, self.pod_group_replica_key)))


class Toleration(FrozenStruct, frozen=True):
    key: str
    operator: str
    value: str
    effect: str
    seconds: int | None = None


class Requirement(FrozenStruct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Returns whether `labels` satisfy it. Gt and Lt never match here: `LabelIndex` evaluates them for nodes."""
        is_present, is_listed = self.key in labels, labels.get(self.key) in self.values
        results = {"In": is_listed, "NotIn": not is_listed, "Exists": is_present, "DoesNotExist": not is_present}
        return results.get(self.operator, False)

    def __str__(self) -> str:
        """Returns the requirement in kubectl's selector syntax."""
        key, values = self.key.removeprefix("field "), ",".join(self.values)
        if self.operator == "In" and len(self.values) == 1:
            return f"{key}={values}"
        forms = {"Exists": key, "DoesNotExist": f"!{key}", "Gt": f"{key}>{values}", "Lt": f"{key}<{values}"}
        return forms.get(self.operator, f"{key} {self.operator.lower()} ({values})")


class PodRuleType(StrEnum):
    """Each value is also the scheduling cause of a pod for which the rule excludes every node."""

    POD_AFFINITY = auto()
    POD_ANTI_AFFINITY = auto()
    TOPOLOGY_SPREAD = auto()


class PodRule(FrozenStruct, frozen=True):
    """A required constraint on the pod's placement relative to other pods."""

    type: PodRuleType
    selector: str
    topology_key: str
    requirements: tuple[Requirement, ...] = ()


type SelectorTerm = tuple[Requirement, ...]


class Constraints(FrozenStruct, frozen=True):
    tolerations: tuple[Toleration, ...] = ()
    # Required node affinity: a node must meet all of one term. None where there is no such affinity.
    node_terms: tuple[SelectorTerm, ...] | None = None
    pod_rules: tuple[PodRule, ...] = ()
    host_ports: tuple[int, ...] = ()
    volume_claims: tuple[str, ...] = ()
    # As kubectl names them, such as `resourceclaimtemplate/gpu`.
    resource_claims: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    gang: str = ""
    container_requests: tuple[tuple[str, tuple[tuple[str, int], ...]], ...] = ()


UNCONSTRAINED = Constraints()


def convert_toleration(wire: WireToleration) -> Toleration:
    return Toleration(wire.key, wire.operator or "Equal", wire.value, wire.effect, wire.toleration_seconds)


def _convert_requirements(wires: list[WireRequirement] | None, key: str = "") -> SelectorTerm:
    return tuple(Requirement(key or wire.key, wire.operator, tuple(wire.values or ())) for wire in wires or ())


def convert_selector(wire: WireLabelSelector) -> SelectorTerm:
    exact = (Requirement(key, "In", (value,)) for key, value in sorted((wire.match_labels or {}).items()))
    return (*exact, *_convert_requirements(wire.match_expressions))


def convert_node_terms(affinity: WireAffinity | None) -> tuple[SelectorTerm, ...] | None:
    if not (affinity and affinity.node_affinity and affinity.node_affinity.required):
        return None
    return intern_value(
        tuple(
            _convert_requirements(term.match_expressions) + _convert_requirements(term.match_fields, NODE_NAME_KEY)
            for term in affinity.node_affinity.required.node_selector_terms or ()
        )
    )


def convert_pod_rules(affinity: WireAffinity | None, spreads: list[WireSpread]) -> tuple[PodRule, ...]:
    rules = [
        _convert_pod_rule(PodRuleType.TOPOLOGY_SPREAD, spread)
        for spread in spreads
        if spread.when_unsatisfiable == "DoNotSchedule"
    ]
    if affinity:
        for rule_type, wire in (
            (PodRuleType.POD_AFFINITY, affinity.pod_affinity),
            (PodRuleType.POD_ANTI_AFFINITY, affinity.pod_anti_affinity),
        ):
            rules += [_convert_pod_rule(rule_type, term) for term in (wire.required if wire else None) or ()]
    return tuple(rules)


def _convert_pod_rule(rule_type: PodRuleType, term: WirePodTerm) -> PodRule:
    selector = convert_selector(term.label_selector or WireLabelSelector())
    return PodRule(rule_type, ",".join(map(str, selector)), term.topology_key, selector)
