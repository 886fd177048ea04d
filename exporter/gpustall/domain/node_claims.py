"""Karpenter's NodeClaims: one for each node that it launches."""

import msgspec

from gpustall.domain.events import sanitize_message
from gpustall.domain.objects import (
    Condition,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireObject,
    convert_condition,
    extract_record_fields,
)

# In the order in which they become True. While a step fails, its condition is Unknown.
_LIFECYCLE_CONDITIONS = ("Launched", "Registered", "Initialized")


class WireNodeClaimStatus(Wire):
    node_name: str = ""
    conditions: list[WireCondition] = []

    def __post_init__(self) -> None:
        for condition in self.conditions:
            condition.message = sanitize_message(condition.message)


class WireNodeClaim(WireObject):
    status: WireNodeClaimStatus = msgspec.field(default_factory=WireNodeClaimStatus)


class NodeClaim(Record, frozen=True):
    node: str
    # The first step that has not succeeded. None once the node is ready for pods.
    pending_condition: Condition | None


def get_uninitialized_node(claim: NodeClaim) -> str | None:
    """Returns the node of a `claim` that is not yet ready for pods, and None for other claims. For `Store.grouped`."""
    return claim.node if claim.node and claim.pending_condition and claim.deleted is None else None


def find_launch_error(claim: NodeClaim) -> str:
    """Returns the error with which the cloud has refused `claim`, or ""."""
    pending = claim.pending_condition
    is_failing = pending and pending.type == "Launched" and pending.reason not in ("", "AwaitingReconciliation")
    return f"{pending.reason}: {pending.message}" if pending and is_failing else ""


def _convert_node_claim(wire: WireNodeClaim) -> NodeClaim:
    by_type = {condition.type: condition for condition in wire.status.conditions}
    steps = (by_type.get(step) or WireCondition(type=step) for step in _LIFECYCLE_CONDITIONS)
    pending = next((convert_condition(step) for step in steps if step.status != "True"), None)
    return NodeClaim(**extract_record_fields(wire.metadata), node=wire.status.node_name, pending_condition=pending)


NODE_CLAIMS = Kind(
    kind="NodeClaim",
    group="karpenter.sh",
    plural="nodeclaims",
    wire_type=WireNodeClaim,
    convert=_convert_node_claim,
    versions=("v1", "v1beta1"),
    is_namespaced=False,
    is_custom=True,
)
