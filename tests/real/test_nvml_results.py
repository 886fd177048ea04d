"""Real probes on the stub library, through the real Prometheus, into `serve`, `doctor` and `why`."""

import json
import sys

from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.prometheus import Prometheus
from tests.servers.server import make_clean_environment, run_command
from tests.support.nvml import build_stub, get_stub_uuid
from tests.support.polling import wait_until


def test_a_probes_fault_is_the_root_cause_of_rejected_pods(start, kubelet_cluster, tmp_path):
    cluster, node = kubelet_cluster, kubelet_cluster.node_name
    flags = [f"--node.name={node}", f"--nvml.library={build_stub(tmp_path)}"]
    probe = start(Gpustall("node", *flags, environment={"STUB_RECOVERY_ACTION": 2}))
    prometheus = start(Prometheus({"gpustall-node": probe.address}))
    wait_until(lambda: prometheus.query_value("gpustall_nvml_problem"))
    sources = [f"--kubeconfig={cluster.kubeconfig}", f"--prometheus.url={prometheus.url}"]

    def run_gpustall(*arguments):
        command = [sys.executable, "-m", "gpustall", *arguments, "--output=json"]
        return json.loads(
            run_command(command, environment=make_clean_environment(tmp_path) | server.environment, check=False).stdout
        )

    def select_nvml_findings(document):
        return [finding for finding in document["findings"] if finding["collector"] == "nvml"]

    server = start(Gpustall("serve", *sources))
    (finding,) = wait_until(lambda: select_nvml_findings(server.fetch_findings()))
    assert (finding["id"], finding["node"]) == (probe.fetch_findings()["findings"][0]["id"], node)
    assert get_stub_uuid(1) in finding["evidence"][0]
    wait_until(lambda: server.scrape().get_value("gpustall_lost_gpus", collector="nvml", cause="reset_required") == 1)
    assert not [name for name in server.scrape().names if name.startswith("gpustall_nvml")]

    cluster.device_plugin.fail()
    container = {"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    template = {"metadata": {"labels": {"app": "trainer"}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": "trainer"}}, "template": template}
    cluster.create({**make_reference("apps/v1", "Deployment", "trainer"), "spec": spec})
    wait_until(lambda: server.scrape().get_value("gpustall_finding_info", collector="admission", root_collector="nvml"))
    assert run_gpustall("why", "deployment/trainer", *sources)["root_cause"]["id"] == finding["id"]

    live = select_nvml_findings(run_gpustall("doctor", *sources, f"--save={tmp_path}/saved"))
    assert [live_finding["id"] for live_finding in live] == [finding["id"]]
    saved = select_nvml_findings(run_gpustall("doctor", f"{tmp_path}/saved"))
    assert [saved_finding["summary"] for saved_finding in saved] == [finding["summary"]]

    probe.stop()
    wait_until(lambda: not prometheus.query("gpustall_nvml_problem"))
    document = run_gpustall("doctor", *sources)
    assert not select_nvml_findings(document)
    assert [source["up"] for source in document["sources"] if source["collector"] == "nvml"] == [False]
