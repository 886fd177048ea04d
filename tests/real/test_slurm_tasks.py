"""The commands and queries of the manual's Slurm tasks, on real slurmctld, slurmrestd and Prometheus."""

import re
import shlex

import yaml

from tests.real.chart.helm import filter_by_kind, get_container, get_single_object, render_chart
from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.servers.slurm import Slurmctld
from tests.servers.slurmrestd import Slurmrestd
from tests.support.manual import list_code_blocks
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

MIGRATE = "docs/tasks/migrate-from-slurm-exporter.md"
AUTOSCALE = "docs/tasks/autoscale-a-nodeset.md"
TWO_CLUSTERS = "docs/tasks/watch-two-slurm-clusters.md"


def make_documented_exporter(command, slurmctld):
    """Returns a server that runs the documented `command`, with the test's addresses substituted."""
    command = re.sub(r" --web.listen-address=\S+", "", re.sub(r"http://\S+", slurmctld.url, command))
    return Gpustall(*shlex.split(command)[1:], "--slurm.interval=500ms")


def test_the_old_name_counts_array_tasks_and_held_jobs_and_the_new_one_leaves_held_jobs_out(start, slurmctld):
    slurmctld.submit("--begin=now+1day", "--array=1-1000%2")
    slurmctld.submit("--hold")
    (command,) = list_code_blocks(MIGRATE, "sh")
    prometheus = start(Prometheus({"gpustall": start(make_documented_exporter(command, slurmctld)).address}))
    wait_until(lambda: [prometheus.query_value(query) for query in list_code_blocks(MIGRATE, "promql")] == [1001, 1000])


def test_two_clusters_are_told_apart(start):
    east, west = start(Slurmctld(ClusterName="east")), start(Slurmctld(ClusterName="west"))
    east.submit("--hold")
    west.submit("--hold", "--array=1-3")
    (commands,) = list_code_blocks(TWO_CLUSTERS, "sh")
    exporters = [
        start(make_documented_exporter(*arguments))
        for arguments in zip(commands.splitlines(), (east, west), strict=True)
    ]
    prometheus = start(Prometheus({"gpustall": [exporter.address for exporter in exporters]}))
    (query,) = list_code_blocks(TWO_CLUSTERS, "promql")

    def query_pending_count(cluster):
        return prometheus.query_value(
            f'({query}) and on (slurm_cluster) gpustall_slurm_jobs{{slurm_cluster="{cluster}"}}'
        )

    wait_until(lambda: (query_pending_count("east"), query_pending_count("west")) == (1, 3))


def test_the_second_release_reads_only_its_slurm():
    (values,) = list_code_blocks(TWO_CLUSTERS, "yaml")
    objects = render_chart(yaml.safe_load(values), release="gpustall-west")
    assert {"--slurm.cluster=west", "--slurm.url=http://west:6817"} <= {
        *get_container(get_single_object(objects, "Deployment"))["args"]
    }
    assert filter_by_kind(objects, "ServiceMonitor") and not filter_by_kind(objects, "ClusterRole", "Role")


def test_the_trigger_reads_0_for_an_empty_queue_and_the_check_shows_a_broken_scaler(start, cluster, tmp_path):
    slurmctld = start(Slurmctld(jwt=True, PrivateData=None))
    (tmp_path / "token").write_text(slurmctld.create_token("nobody"))
    cluster.create_namespace("slurm")
    cluster.install_crd("keda.sh/v1alpha1", "ScaledObject")
    sources = [f"--slurm.rest-url={start(Slurmrestd(slurmctld)).url}", f"--slurm.rest-token-file={tmp_path}/token"]
    gpustall = start(Gpustall("serve", *sources, f"--kubeconfig={cluster.kubeconfig}", "--keda.grace=1s"))
    prometheus = start(Prometheus({"gpustall": gpustall.address}))
    trigger, problems = list_code_blocks(AUTOSCALE, "promql")
    wait_until(lambda: prometheus.query_value(trigger) == 0)
    assert not prometheus.query(problems)

    (command,) = list_code_blocks(AUTOSCALE, "sh")
    _, *arguments, example = shlex.split(command)
    scaler = yaml.safe_load((ROOT / example).read_text())
    assert "".join(scaler["spec"]["triggers"][0]["metadata"]["query"].split()) == "".join(trigger.split())
    cluster.run_kubectl(*arguments, ROOT / example)
    # This cluster has neither KEDA's operator nor Slinky.
    wait_until(lambda: prometheus.query(problems))
