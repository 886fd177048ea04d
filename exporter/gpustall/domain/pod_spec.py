"""The part of a pod's spec that decides where it can run. Pods of one template share one copy."""

import functools
import hashlib
from collections import Counter
from collections.abc import Mapping

import msgspec

from gpustall.domain.constraints import (
    UNCONSTRAINED,
    Constraints,
    WireAffinity,
    WireGate,
    WireGroupReference,
    WireResourceClaim,
    WireSpread,
    WireToleration,
    WireVolume,
    convert_node_terms,
    convert_pod_rules,
    convert_toleration,
)
from gpustall.domain.objects import FrozenStruct, Wire, compact_mapping, intern_mapping, intern_value
from gpustall.domain.resources import Amounts, WireQuantities, parse_amounts


class WireResources(Wire):
    requests: WireQuantities = {}
    limits: WireQuantities = {}


class WirePort(Wire):
    host_port: int = 0


class WireProbe(Wire):
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    failure_threshold: int = 3


class WireLifecycle(Wire):
    # Only its presence is kept, because a hook's command can hold a secret.
    post_start: Wire | None = None


class WireContainer(Wire):
    name: str = ""
    resources: WireResources | None = None
    restart_policy: str = ""
    ports: list[WirePort] | None = None
    startup_probe: WireProbe | None = None
    readiness_probe: WireProbe | None = None
    lifecycle: WireLifecycle | None = None


class WireLocalReference(Wire):
    name: str = ""


class WirePodSpec(Wire):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int = 0
    node_selector: dict[str, str] = {}
    containers: list[WireContainer] = []
    init_containers: list[WireContainer] = []
    resources: WireResources | None = None
    overhead: WireQuantities = {}
    tolerations: list[WireToleration] | None = None
    affinity: WireAffinity | None = None
    topology_spread_constraints: list[WireSpread] | None = None
    volumes: list[WireVolume] | None = None
    resource_claims: list[WireResourceClaim] | None = None
    scheduling_gates: list[WireGate] | None = None
    workload_ref: WireGroupReference | None = None
    scheduling_group: WireGroupReference | None = None
    subdomain: str = ""
    service_account_name: str = ""
    image_pull_secrets: list[WireLocalReference] | None = None
    active_deadline_seconds: int = 0
    restart_policy: str = ""
    preemption_policy: str = ""


class PodSpec(FrozenStruct, frozen=True):
    # Equal for equal specs, and used as the cache key of a diagnosis.
    digest: bytes
    scheduler: str
    priority: int
    requests: Amounts
    node_selector: Mapping[str, str]
    sidecars: tuple[str, ...]
    # activeDeadlineSeconds, or 0 if it has none.
    deadline_seconds: int
    is_always_restarted: bool
    # Whether its scheduler evicts pods of lower priority for it. Other schedulers do so only if configured to.
    can_preempt: bool
    # Only the host ports remain once the pod has a node.
    constraints: Constraints = UNCONSTRAINED


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(WirePodSpec).decode


def convert_pod_spec(wire: WirePodSpec) -> PodSpec:
    if not wire.node_name:
        return _decode_waiting_spec(_encode(wire))
    # Constraints differ within a template: a DaemonSet's pods each name a node, a StatefulSet's each a claim.
    template = WirePodSpec(
        scheduler_name=wire.scheduler_name,
        priority=wire.priority,
        node_selector=wire.node_selector,
        containers=wire.containers,
        init_containers=wire.init_containers,
        resources=wire.resources,
        overhead=wire.overhead,
        active_deadline_seconds=wire.active_deadline_seconds,
        restart_policy=wire.restart_policy,
    )
    return _decode_template_spec(_encode(template))


@functools.lru_cache(maxsize=1024)
def _decode_waiting_spec(encoded: bytes) -> PodSpec:
    wire = _decode(encoded)
    return msgspec.structs.replace(_build_spec(wire, encoded), constraints=_convert_constraints(wire))


@functools.lru_cache(maxsize=4096)
def _decode_template_spec(encoded: bytes) -> PodSpec:
    wire = _decode(encoded)
    spec, ports = _build_spec(wire, encoded), _list_host_ports(wire)
    return msgspec.structs.replace(spec, constraints=Constraints(host_ports=ports)) if ports else spec


def _list_host_ports(wire: WirePodSpec) -> tuple[int, ...]:
    containers = (*wire.containers, *wire.init_containers)
    return tuple(sorted({port.host_port for container in containers for port in container.ports or ()} - {0}))


def _build_spec(wire: WirePodSpec, encoded: bytes) -> PodSpec:
    return PodSpec(
        digest=hashlib.blake2b(encoded, digest_size=12).digest(),
        scheduler=intern_value(wire.scheduler_name or "default-scheduler"),
        priority=wire.priority,
        requests=compute_effective_requests(wire),
        node_selector=intern_mapping(wire.node_selector),
        sidecars=tuple(container.name for container in wire.init_containers if container.restart_policy == "Always"),
        deadline_seconds=wire.active_deadline_seconds,
        is_always_restarted=wire.restart_policy == "Always",
        can_preempt=wire.preemption_policy != "Never" and wire.scheduler_name in ("", "default-scheduler"),
    )


def _convert_constraints(wire: WirePodSpec) -> Constraints:
    group = wire.scheduling_group or wire.workload_ref
    return Constraints(
        tolerations=intern_value(tuple(map(convert_toleration, wire.tolerations or ()))),
        node_terms=convert_node_terms(wire.affinity),
        pod_rules=intern_value(convert_pod_rules(wire.affinity, wire.topology_spread_constraints or [])),
        host_ports=_list_host_ports(wire),
        volume_claims=tuple(
            volume.persistent_volume_claim.claim_name for volume in wire.volumes or () if volume.persistent_volume_claim
        ),
        resource_claims=tuple(claim.reference for claim in wire.resource_claims or ()),
        gates=tuple(gate.name for gate in wire.scheduling_gates or ()),
        gang=group.full_name if group else "",
        container_requests=intern_value(
            tuple(
                (container.name, tuple(_convert_requests(container.resources).items())) for container in wire.containers
            )
        ),
    )


def _convert_requests(resources: WireResources | None) -> Counter[str]:
    # The API server copies a limit to a missing request; a manifest read from a file has not been through that.
    return Counter(parse_amounts(resources.limits | resources.requests) if resources else {})


def compute_effective_requests(spec: WirePodSpec) -> Amounts:
    """Returns what the scheduler reserves: the running containers or the largest start-up step, plus overhead."""
    if len(spec.containers) == 1 and not (spec.init_containers or spec.resources or spec.overhead):
        # Fast path for the common pod, where Counter's arithmetic would dominate the conversion time.
        resources = spec.containers[0].resources or WireResources()
        return compact_mapping(
            {
                name: amount
                for name, amount in parse_amounts(resources.limits | resources.requests).items()
                if amount > 0
            }
        )
    sidecars: Counter[str] = Counter()
    startup_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        step = sidecars + _convert_requests(container.resources)
        startup_peak |= step
        if container.restart_policy == "Always":
            sidecars = step
    total = sum((_convert_requests(container.resources) for container in spec.containers), sidecars) | startup_peak
    if spec.resources:
        total = Counter(dict(total) | parse_amounts(spec.resources.requests))
    return compact_mapping(total + Counter(parse_amounts(spec.overhead)))
