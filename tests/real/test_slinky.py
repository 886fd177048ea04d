"""The Slinky collector against the real API server."""

import subprocess

from tests.programs.catalog import require_program
from tests.servers.crds import load_crd
from tests.servers.gpustall import Gpustall
from tests.support.polling import wait_until
from tests.support.slinky_builders import make_nodeset, make_worker

ALPHA, BETA = "slinky.slurm.net/v1alpha1", "slinky.slurm.net/v1beta1"
SOURCE = {"collector": "slinky", "source": "nodesets.slinky.slurm.net"}
RULES = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
    {"apiGroups": ["slinky.slurm.net"], "resources": ["nodesets"], "verbs": ["list", "watch"]},
]


def make_nodeset_status(allocated):
    return {"selector": "a=b", "nodeSetHash": "h", "replicas": 5, "readyReplicas": 5, "slurmAllocated": allocated}


def test_series_follow_the_crd_from_absent_to_v1alpha1_to_v1beta1_without_a_restart(cluster, start):
    cluster.create_namespace("slurm")
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.create_kubeconfig('gpustall', RULES)}"))

    def wait_for_allocated(count):
        name = "gpustall_slinky_nodeset_slurm_nodes"
        wait_until(lambda: gpustall.scrape().get_value(name, nodeset="slurm-worker-gpu", state="allocated") == count)

    wait_until(lambda: gpustall.scrape().get_value("gpustall_collector_source_state", **SOURCE, state="not_installed"))

    old_crd = cluster.install_crd(ALPHA, "NodeSet")
    cluster.create(make_nodeset(version="v1alpha1", status=make_nodeset_status(1)))
    cluster.create(make_worker(0, "Idle", "Drain", reason="bad GPU", labels={}))
    wait_for_allocated(1)
    node_labels = {"slurm_node": "gpu-0", "node": "host-0"}
    wait_until(lambda: gpustall.scrape().get_value("gpustall_slinky_worker_state", **node_labels, state="idle"))

    # An in-place upgrade: the stored object stays, and the version being watched stops being served.
    upgraded_crd = load_crd(BETA, "NodeSet")
    upgraded_crd["spec"]["versions"].append(old_crd["spec"]["versions"][0] | {"served": False, "storage": False})
    cluster.apply_crd(upgraded_crd)
    cluster.set_status(make_nodeset(), make_nodeset_status(2))
    wait_for_allocated(2)

    # An upgrade by replacement, as in a reinstall.
    cluster.delete(old_crd)
    wait_for_allocated(None)
    wait_until(lambda: cluster.send("GET", cluster.get_path(old_crd)).status == 404)
    cluster.install_crd(BETA, "NodeSet")
    cluster.create(make_nodeset(status=make_nodeset_status(3)))
    wait_for_allocated(3)

    scrape = gpustall.scrape()
    assert scrape.get_value("gpustall_collector_up", **SOURCE) == 1
    assert scrape.get_value("gpustall_slinky_nodeset_info", partition="gpu") == 1
    assert scrape.get_value("gpustall_slinky_long_drains", cause="left_drained") == 1
    collector_metrics = "".join(line for line in scrape.text.splitlines(keepends=True) if "gpustall_slinky_" in line)
    lint = subprocess.run(
        [require_program("promtool"), "check", "metrics"], input=collector_metrics, text=True, capture_output=True
    )
    assert lint.returncode == 0, lint.stdout + lint.stderr
