"""Builds NodeSets and their pods, as the operator writes them."""

from tests.support.builders import (
    make_condition,
    make_container,
    make_object,
    make_owner_reference,
    make_pod,
    make_pod_status,
)

PREFIX = "nodeset.slinky.slurm.net/"
OLD_TIMESTAMP = "2026-01-05T08:00:00Z"


def make_nodeset(key="gpu", *, version="v1beta1", namespace="slurm", status=None, **spec):
    """Returns the NodeSet that Slinky's chart creates for the entry `key` of its values."""
    defaults = {
        "controllerRef": {"name": "slurm"},
        "replicas": 2,
        "partition": {"enabled": True},
        "template": {"spec": {"hostname": f"{key}-"}},
    }
    api_version, name = f"slinky.slurm.net/{version}", f"slurm-worker-{key}"
    return make_object(api_version, "NodeSet", name, namespace, spec=defaults | spec, status=status)


def make_worker(
    index, *states, since=OLD_TIMESTAMP, reason="", deadline=None, cordon=False, namespace="slurm", **metadata
):
    """Returns a pod of `make_nodeset()`. `states` are the suffixes of its conditions' types, such as Idle and Drain."""
    annotations = {PREFIX + "pod-deadline": deadline} if deadline else {}
    if cordon:
        annotations[PREFIX + "pod-cordon"] = "true"
    conditions = [make_condition(f"SlurmNodeState{state}", message=reason, since=since) for state in states]
    return make_pod(
        f"slurm-worker-gpu-{index}",
        namespace,
        labels={PREFIX + "pod-hostname": f"gpu-{index}"},
        annotations=annotations,
        owner=make_owner_reference("slinky.slurm.net/v1beta1", "NodeSet", "slurm-worker-gpu", uid="u"),
        metadata=metadata,
        node=f"host-{index}",
        containers=[make_container("slurmd", "slurmd")],
        status=make_pod_status("Running", *conditions),
    )
