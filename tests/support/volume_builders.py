"""Builds PersistentVolumeClaims, PersistentVolumes and StorageClasses."""

from tests.support.builders import make_object

NO_PROVISIONER = "kubernetes.io/no-provisioner"


def make_volume_claim(name="data", namespace="ml", *, size="10Gi", phase="Pending", metadata=None, **spec):
    """Returns a ReadWriteOnce claim of no class. `storageClassName=None` leaves the class to the default."""
    defaults = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, "storageClassName": ""}
    return make_object(
        "v1", "PersistentVolumeClaim", name, namespace, metadata=metadata, spec=defaults | spec, status={"phase": phase}
    )


def make_volume(name="disk", *, size="10Gi", phase="Available", labels=None, metadata=None, **spec):
    """Returns a ReadWriteOnce volume of no class."""
    defaults = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "hostPath": {"path": "/mnt/disk"}}
    return make_object(
        "v1", "PersistentVolume", name, labels=labels, metadata=metadata, spec=defaults | spec, status={"phase": phase}
    )


def make_storage_class(name, provisioner=NO_PROVISIONER, *, is_default=False, **fields):
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"} if is_default else None
    return make_object(
        "storage.k8s.io/v1", "StorageClass", name, annotations=annotations, provisioner=provisioner, **fields
    )


def make_claim_volumes(*names):
    """Returns a pod's `volumes` for the claims `names`."""
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
