"""Runs the runbooks' commands as written, on the real API server and slurmctld."""

import sys
from pathlib import Path

import pytest

from tests.programs.catalog import require_program
from tests.real.end_to_end.environment import VOLCANO_API, make_deployment, make_triggers
from tests.real.end_to_end.recordings import read_volcano_objects
from tests.servers.crds import make_minimal_crd
from tests.servers.kube_api import make_reference
from tests.servers.prometheus import Prometheus
from tests.servers.server import run_command
from tests.servers.slurm import Slurmctld
from tests.support.scale_in_builders import make_idleness_marker
from tools.rules.runbooks import RUNBOOKS

# These act on a GPU node's own driver and services, so no test may run them.
NODE_COMMANDS = ("nvidia-smi", "journalctl", "systemctl")
COMMANDS = sorted(
    {
        step.command
        for runbook in RUNBOOKS.values()
        for step in (*runbook.diagnosis, *runbook.mitigation)
        if step.command and not any(name in step.command for name in NODE_COMMANDS)
    }
)
VARIABLES = {
    **{"NAMESPACE": "render", "WORKLOAD": "frames", "KIND": "ScaledObject", "NAME": "amber", "MARKER": "idleness"},
    **{"NODE": "gpu-a-17", "QUEUE": "research", "CAUSE": "scheduler_stalled", "EXPORTER_NAMESPACE": "default"},
    **{"PARTITION": "gpu", "SLURM_NODE": "n0", "NODESET": "amber", "CLUSTER_QUEUE": "a100"},
}


@pytest.fixture(scope="module")
def environment(start_shared, cluster):
    for namespace in ("render", "keda"):
        cluster.create_namespace(namespace)
    for api_version, kind in (("keda.sh/v1alpha1", "ScaledObject"), (VOLCANO_API, "PodGroup"), (VOLCANO_API, "Queue")):
        cluster.install_crd(api_version, kind)
    cluster.apply_crd(make_minimal_crd("apps.kruise.io/v1alpha1", "PodProbeMarker"))
    for kind in ("Workload", "ClusterQueue"):
        cluster.install_crd("kueue.x-k8s.io/v1beta2", kind)
    cluster.create({**make_reference("kueue.x-k8s.io/v1beta2", "ClusterQueue", "a100"), "spec": {}})
    cluster.apply_crd(make_minimal_crd("karpenter.sh/v1", "NodeClaim"))
    cluster.create(make_reference("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system"))
    cluster.add_node("gpu-a-17")
    scaler = make_reference("keda.sh/v1alpha1", "ScaledObject", "amber", "render")
    scaler["spec"] = {"scaleTargetRef": {"name": "frames"}, "triggers": make_triggers()}
    queues = read_volcano_objects("queues.json", VOLCANO_API, "Queue", "research")
    for item in (scaler, make_idleness_marker(), make_deployment("keda-operator", "keda"), *queues):
        cluster.create(item)
    slurmctld = start_shared(Slurmctld())
    slurmctld.run("scontrol", "update", "nodename=n0", "state=drain", "reason=drill")

    directories = [
        Path(executable).parent
        for executable in (sys.executable, require_program("kubectl"), require_program("scontrol"))
    ]
    path = ":".join(map(str, (*directories, slurmctld.environment["PATH"])))
    prometheus = start_shared(Prometheus())
    servers = {"KUBECONFIG": str(cluster.kubeconfig), "SLURM_URL": slurmctld.url, "PROMETHEUS_URL": prometheus.url}
    return slurmctld.environment | VARIABLES | servers | {"PATH": path}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_runbooks_command_works(environment, command):
    result = run_command(["bash", "-u", "-o", "pipefail", "-c", command], environment=environment, check=False)
    # doctor exits 1 where it has findings.
    assert result.returncode in ((0, 1) if "gpustall doctor" in command else (0,)), result.stderr
    assert "Traceback" not in result.stderr
