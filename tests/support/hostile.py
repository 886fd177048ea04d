"""Builds pods whose strings are harmful if they are interpreted as markup, escape codes or shell commands."""

from gpustall.demo import manifests

HOSTILE_TEXT = (
    "; touch owned && $(touch owned) `id` '\" <img src=x onerror=alert(1)></script>[bold red]\x1b[2J\x07\u202e\n{{7*7}}"
)


def make_hostile_pods():
    template = manifests.create_deployment_factory("default", "web", nodeSelector={"pool": HOSTILE_TEXT})
    rejection = f"Pod was rejected: Allocate failed due to error calling nvml.Init: {HOSTILE_TEXT}, which is unexpected"
    pending_pod = template.build_pending_pod(
        "w", f"0/1 nodes are available: 1 node(s) didn't match Pod's node affinity, 1 {HOSTILE_TEXT}.", 600
    )
    return [template.build_rejected_pod("r", HOSTILE_TEXT, rejection), pending_pod]
