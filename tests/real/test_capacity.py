"""Cordons as the real API server records them."""

from tests.servers.kube_api import make_reference
from tests.support.doctor import get_findings


def test_managed_fields_date_a_cordon_in_a_cluster_and_in_its_saved_files(cluster, tmp_path):
    cluster.add_node("gpu-1", allocatable={"nvidia.com/gpu": 8})
    cluster.patch(make_reference("v1", "Node", "gpu-1"), {"spec": {"unschedulable": True}})
    node = cluster.get("v1", "Node", "gpu-1")
    # No controller manager runs, so there is no taint to date it.
    assert "unschedulable" not in str(node["spec"].get("taints"))
    managers = node["metadata"]["managedFields"]
    (cordon_time,) = (manager["time"] for manager in managers if "f:unschedulable" in str(manager["fieldsV1"]))

    live_findings = get_findings(f"--kubeconfig={cluster.kubeconfig}", f"--save={tmp_path / 'saved'}")
    saved_findings = get_findings(tmp_path / "saved", "--at=2100-01-01T00:00:00Z")

    for findings, severity in ((live_findings, "info"), (saved_findings, "warning")):
        (finding,) = findings
        assert (finding["cause"], finding["since"], finding["severity"]) == ("node_cordoned", cordon_time, severity)
