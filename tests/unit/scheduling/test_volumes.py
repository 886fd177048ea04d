"""Pods whose PersistentVolumeClaim is not bound."""

import msgspec
import pytest

from gpustall.core.sources import SourceState
from gpustall.domain.events import EVENTS
from gpustall.domain.volume_claims import STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES
from tests.support.builders import make_event, make_object_reference, make_owner_reference
from tests.support.scheduling_builders import (
    CREATED,
    create_scheduling_harness,
    get_only_finding,
    is_stuck,
    join_commands,
    make_pending_pod,
    make_worker_node,
)
from tests.support.volume_builders import make_claim_volumes, make_storage_class, make_volume, make_volume_claim

UNBOUND = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."
NO_VOLUME_ON_NODE = "0/1 nodes are available: 1 node(s) didn't find available persistent volumes to bind."
CSI_CLASS = make_storage_class("fast", "disk.csi.example.com")
DELAYED = {"volumeBindingMode": "WaitForFirstConsumer"}


def create_volume_harness(claims, volumes=(), classes=(), *, message=UNBOUND, pods=None, **options):
    """A kind whose list is None is not read."""
    names = [claim["metadata"]["name"] for claim in claims or [make_volume_claim()]]
    pods = pods or [make_pending_pod("p", message, volumes=make_claim_volumes(*names))]
    harness = create_scheduling_harness([make_worker_node("a")], *pods, **options)
    for kind, items in ((VOLUME_CLAIMS, claims), (VOLUMES, volumes), (STORAGE_CLASSES, classes)):
        harness.fail(kind, SourceState.FORBIDDEN) if items is None else harness.put(kind, *items)
    return harness


def make_provisioning_failure(message):
    claim = make_object_reference("PersistentVolumeClaim", "data", "ml")
    return make_event(claim, "ProvisioningFailed", message, last=CREATED)


def make_claim_reference(name, **fields):
    return {"claimRef": {"namespace": "ml", "name": name, **fields}}


@pytest.mark.parametrize(
    ("claim", "volume", "expected"),
    [
        ({}, {"size": "1Gi"}, "disk has a capacity of 1Gi, less than the requested 10Gi."),
        ({"accessModes": ["ReadWriteMany"]}, {}, "disk lacks access mode ReadWriteMany (it has ReadWriteOnce)."),
        ({}, {"storageClassName": "slow"}, "disk has class slow, while the claim has no class."),
        ({"volumeMode": "Block"}, {}, "disk has volumeMode Filesystem, not Block."),
        ({"volumeAttributesClassName": "gold"}, {}, "disk has VolumeAttributesClass none, not gold."),
        (
            {"selector": {"matchLabels": {"tier": "ssd"}}},
            {"labels": {"tier": "hdd"}},
            "disk does not match the selector tier=ssd (it has tier=hdd).",
        ),
        ({}, {"phase": "Bound", **make_claim_reference("other")}, "disk is bound to claim ml/other."),
        ({}, make_claim_reference("other"), "disk is reserved for claim ml/other."),
        (
            {"metadata": {"uid": "new"}},
            {"phase": "Released", **make_claim_reference("data", uid="old")},
            "disk is still bound to the deleted claim ml/data.",
        ),
        ({}, {"phase": "Failed"}, "disk is in phase Failed."),
        ({}, {"metadata": {"deletionTimestamp": CREATED}}, "disk is being deleted."),
        ({"volumeName": "dsk"}, {}, "its volumeName is dsk, and no such PersistentVolume exists."),
        # A named volume is not checked against the selector, nor a reserved one against the class.
        (
            {"volumeName": "disk", "selector": {"matchLabels": {"tier": "ssd"}}},
            {"size": "1Gi"},
            "the requested PersistentVolume disk has a capacity of 1Gi, less than the requested 10Gi.",
        ),
        ({}, {"size": "1Gi", "storageClassName": "slow", **make_claim_reference("data")}, "requested 10Gi."),
        # A class of volumes that are created by hand needs no StorageClass object.
        ({"storageClassName": "manual"}, {"storageClassName": "manual", "size": "1Gi"}, "requested 10Gi."),
        ({"storageClassName": "fsat"}, {}, "because StorageClass fsat does not exist."),
        ({"metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "old"}}}, {}, "old does not exist."),
        ({"storageClassName": None}, {"storageClassName": "slow"}, "and the cluster has no default one."),
    ],
)
def test_an_unbound_claim_gets_its_reason_at_once(claim, volume, expected):
    harness = create_volume_harness([make_volume_claim(**claim)], [make_volume(**volume)], [CSI_CLASS], now=CREATED)
    finding = get_only_finding(harness)
    assert (finding["cause"], finding["outlook"]) == ("volume_unbound", "stuck")
    assert finding["summary"].endswith(expected)
    assert not {"delete", "patch", "edit"} & set(join_commands(finding).split())


def test_the_volume_with_the_fewest_mismatches_is_named_until_one_matches():
    volumes = [make_volume("a", size="1Gi", volumeMode="Block"), make_volume("b", size="5Gi")]
    harness = create_volume_harness([make_volume_claim()], volumes)
    assert "PersistentVolume b has a capacity of 5Gi" in get_only_finding(harness)["summary"]
    harness.put(VOLUMES, make_volume("c", size="20Gi", accessModes=["ReadWriteOnce", "ReadOnlyMany"]))
    assert get_only_finding(harness)["summary"].endswith("PersistentVolume c, which matches.")


def test_a_class_without_provisioner_or_volumes_is_named():
    harness = create_volume_harness([make_volume_claim(storageClassName="local")], [], [make_storage_class("local")])
    assert get_only_finding(harness)["summary"].endswith("StorageClass local has no provisioner.")


def test_a_default_class_is_recognised():
    default_class = make_storage_class("fast", "disk.csi.example.com", is_default=True)
    harness = create_volume_harness([make_volume_claim(storageClassName=None)], [], [default_class])
    assert "the default StorageClass has not been assigned" in get_only_finding(harness)["summary"]


def test_provisioning_is_not_stuck_during_the_grace_period_and_its_error_is_quoted():
    claims = [make_volume_claim(storageClassName="fast")]
    harness = create_volume_harness(claims, [make_volume(size="1Gi")], [CSI_CLASS], now=CREATED)
    first = get_only_finding(harness)
    assert first["outlook"] == "unknown"
    assert first["summary"].endswith("disk.csi.example.com of StorageClass fast has not created its volume.")
    harness.put(EVENTS, make_provisioning_failure("rpc error: quota SSD_TOTAL_GB exceeded"))
    harness.clock.advance(120)
    finding = get_only_finding(harness)
    assert (finding["id"], finding["outlook"], is_stuck(harness)) == (first["id"], "stuck", True)
    assert finding["summary"].endswith("fails to create its volume.")
    assert "Event ProvisioningFailed of claim data: rpc error: quota SSD_TOTAL_GB exceeded" in finding["evidence"]


def test_the_claim_that_cannot_bind_is_named_before_one_that_waits_for_its_consumer():
    claims = [make_volume_claim("a", storageClassName="fast"), make_volume_claim("b", storageClassName="none")]
    harness = create_volume_harness(claims, [], [CSI_CLASS | DELAYED])
    assert "PersistentVolumeClaim b is not bound" in get_only_finding(harness)["summary"]


def test_a_matching_local_volume_points_to_its_node():
    harness = create_volume_harness(
        [make_volume_claim(storageClassName="local")],
        [make_volume(storageClassName="local")],
        [make_storage_class("local", **DELAYED)],
        message=NO_VOLUME_ON_NODE,
    )
    assert "are tied to nodes that cannot take the pod" in get_only_finding(harness)["summary"]


def test_each_pod_gets_the_reason_of_its_own_ephemeral_claim():
    claims = [
        make_volume_claim(
            f"{pod}-scratch",
            storageClassName=f"class-{pod}",
            metadata={"ownerReferences": [make_owner_reference("v1", "Pod", pod)]},
        )
        for pod in "pq"
    ]
    harness = create_volume_harness(claims, pods=[make_pending_pod(pod, UNBOUND) for pod in "pq"])
    text = str(harness.get_findings())
    assert "StorageClass class-p does not exist" in text
    assert "StorageClass class-q does not exist" in text


@pytest.mark.parametrize(
    ("claims", "volumes", "classes", "note"),
    [
        (
            [make_volume_claim(storageClassName="fast")],
            None,
            None,
            "PersistentVolumes and StorageClasses were not read",
        ),
        ([make_volume_claim(storageClassName="fast")], [], None, "StorageClasses were not read"),
        ([{"metadata": {"name": "data", "namespace": "ml"}}], None, None, "were not read in full"),
        (None, None, None, "were not read in full"),
    ],
)
def test_a_kind_that_was_not_read_costs_only_the_reason(claims, volumes, classes, note):
    finding = get_only_finding(create_volume_harness(claims, volumes, classes))
    assert finding["summary"].endswith("PersistentVolumeClaim data is not bound to a volume.")
    assert note in " ".join(finding["evidence"])
    detailed = get_only_finding(create_volume_harness([make_volume_claim(storageClassName="fast")]))
    assert (finding["id"], finding["outlook"]) == (detailed["id"], "stuck")


def test_the_event_names_a_missing_class_if_classes_cannot_be_read():
    harness = create_volume_harness([make_volume_claim(storageClassName="fsat")], None, None)
    harness.put(EVENTS, make_provisioning_failure('storageclass.storage.k8s.io "fsat" not found'))
    assert get_only_finding(harness)["summary"].endswith("StorageClass fsat does not exist.")


def test_a_pod_without_a_condition_gets_the_provisioning_error_and_not_no_scheduler():
    harness = create_volume_harness(
        [make_volume_claim(storageClassName="fast")], [], [CSI_CLASS | DELAYED], message=None
    )
    assert get_only_finding(harness)["cause"] == "unknown"
    harness.put(EVENTS, make_provisioning_failure("rpc error: zone is full"))
    assert get_only_finding(harness)["cause"] == "volume_unbound"


def test_a_bound_claim_does_not_explain_a_silent_scheduler():
    harness = create_volume_harness([make_volume_claim(phase="Bound")], message=None)
    assert get_only_finding(harness)["cause"] == "no_scheduler"


def test_volume_sources_and_class_parameters_are_never_decoded():
    volume = make_volume(csi={"volumeHandle": "hidden", "volumeAttributes": {"key": "hidden"}}, mountOptions=["hidden"])
    for kind, item in ((VOLUMES, volume), (STORAGE_CLASSES, CSI_CLASS | {"parameters": {"password": "hidden"}})):
        assert b"hidden" not in msgspec.json.encode(msgspec.convert(item, kind.wire_type))
