"""The steps that get a PersistentVolumeClaim bound. None deletes a volume or a bound claim, or rebinds a volume."""

from gpustall.analysis.scheduling.diagnosis_types import ClaimFault, ClaimFix
from gpustall.core.text import command
from gpustall.domain.findings import Step

_RECREATE_CLAIM = "A claim's spec cannot be changed, so that needs a new claim. This one is unbound and holds no data."


def build_claim_steps(fix: ClaimFix, namespace: str) -> list[Step]:
    describe_claim = command("kubectl -n {} describe pvc/{}", namespace, fix.claim)
    inspect_volume = command("kubectl describe pv/{}", fix.volume) if fix.volume else "kubectl get pv"
    match fix.fault:
        case ClaimFault.CLASS_MISSING:
            return [
                Step(f"Compare the name {fix.storage_class} with the existing classes.", "kubectl get storageclasses"),
                Step(f"Create that class, or correct storageClassName. {_RECREATE_CLAIM}"),
            ]
        case ClaimFault.NO_DEFAULT_CLASS:
            return [
                Step("List the StorageClasses.", "kubectl get storageclasses"),
                Step(
                    "Set storageClassName in the claim, or make one class the default with the annotation "
                    "storageclass.kubernetes.io/is-default-class=true. That affects every claim without a class."
                ),
            ]
        case ClaimFault.NO_MATCHING_VOLUME:
            return [
                Step("Read what the claim requests.", describe_claim),
                Step("Compare it with what the volumes offer.", inspect_volume),
                Step(f"Create a PersistentVolume that matches, or correct the request. {_RECREATE_CLAIM}"),
            ]
        case ClaimFault.VOLUME_CLAIMED:
            return [
                Step("See which claim has the volume. Deleting that claim can delete its data.", inspect_volume),
                Step(
                    "Create another PersistentVolume. If the pod needs the same data, use the existing claim instead."
                ),
            ]
        case ClaimFault.VOLUME_RELEASED:
            return [
                Step("Check the volume's reclaim policy. It may still hold the deleted claim's data.", inspect_volume),
                Step(
                    "If the policy is Retain and this workload is meant to have that data, set the volume's "
                    f"spec.claimRef to namespace {namespace} and name {fix.claim}, with no uid. Otherwise, create "
                    "another PersistentVolume."
                ),
            ]
        case ClaimFault.NODE_AFFINITY:
            return [
                Step("Read the volume's node affinity.", inspect_volume),
                Step("Let the pod run on that node, or create a volume on a node that can take the pod."),
            ]
        case ClaimFault.PROVISIONING_FAILED:
            return [
                Step("Read the provisioner's error in the claim's events.", describe_claim),
                Step(
                    "Correct what it names in the class, the driver or the storage system. Provisioning is retried.",
                    command("kubectl describe storageclass/{}", fix.storage_class),
                ),
            ]
        case ClaimFault.PROVISIONING:
            return [
                Step("Wait, and read the claim's events.", describe_claim),
                Step("If this lasts, check that the provisioner is installed and running.", "kubectl get csidrivers"),
            ]
        case ClaimFault.BINDING:
            return [Step("Wait. If this lasts, check that kube-controller-manager is running.", describe_claim)]
        case None:
            return [Step("Read the claim's events, and check its StorageClass and provisioner.", describe_claim)]
