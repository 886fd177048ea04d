"""A healthy, busy cluster with two replicas of gpustall. Its harmless states must raise no alert in any test."""

from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.real.end_to_end.recordings import VolcanoLog, read_keda_status, read_volcano_objects
from tests.servers.crds import make_minimal_crd
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.slurm import Slurmctld
from tests.support.builders import make_pod_template
from tests.support.nvml import build_stub
from tests.support.polling import wait_until

VOLCANO_API = "scheduling.volcano.sh/v1beta1"
NODESET_API = "slinky.slurm.net/v1beta1"
PROMETHEUS_IN_CLUSTER = "http://prometheus.monitoring.svc:9090"
VALID_QUERY = 'max(gpustall_slurm_partition_unheld_pending_jobs{partition="train"})'
PENDING_JOB_COUNT = 14
SHORT_INTERVAL_FLAGS = (
    *("--slurm.interval=1s", "--slurm.max-age=6s", "--keda.interval=2s", "--keda.grace=2s", "--scale-in.grace=1s"),
    *("--volcano.grace=2s", "--volcano.stall-after=6s", "--scheduling.grace=2s"),
)


def make_deployment(name, namespace, replicas=1, **template_options):
    """Returns a Deployment whose pods terminate immediately. `template_options` go to `make_pod_template`."""
    template = make_pod_template(labels={"app": name}, terminationGracePeriodSeconds=0, **template_options)
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {**make_reference("apps/v1", "Deployment", name, namespace), "spec": spec}


def make_triggers(query=VALID_QUERY, ignore_null_values="false"):
    metadata = {"serverAddress": PROMETHEUS_IN_CLUSTER, "query": query, "threshold": "5"}
    return [{"type": "prometheus", "metadata": metadata | {"ignoreNullValues": ignore_null_values}}]


class Environment:
    def __init__(self, start, cluster, directory):
        self.cluster = cluster
        self.slurmctld = start(Slurmctld(partitions="PartitionName=train Nodes=n0\nPartitionName=debug Nodes=n1"))
        self._populate_slurm()
        self._populate_kubernetes()
        self.volcano = start(VolcanoLog(directory / "scheduler.log"))
        self.alerting_stack = AlertingStack(start, directory)
        flags = [
            *(f"--kubeconfig={cluster.kubeconfig}", f"--volcano.log-file={self.volcano.path}"),
            # Serving the legacy names would fix the first incident before it starts.
            *(f"--slurm.url={self.slurmctld.url}", "--slurm.names=normalised"),
            *(
                f"--keda.prometheus-url={self.alerting_stack.prometheus.url}",
                f"--keda.prometheus-address={PROMETHEUS_IN_CLUSTER}",
            ),
        ]
        self.replicas = [start(Gpustall("serve", *flags, *SHORT_INTERVAL_FLAGS)) for _ in range(2)]
        self.probe = start(
            Gpustall("node", f"--node.name={cluster.node_name}", f"--nvml.library={build_stub(directory)}")
        )
        self.alerting_stack.set_scrape_jobs(
            make_scrape_job("gpustall", self.replicas),
            make_scrape_job("gpustall-node", [self.probe], node=cluster.node_name),
        )
        self.wait_for_value(VALID_QUERY, PENDING_JOB_COUNT)
        self.amber_scaler = self._add_scaler("amber", "healthy-active")
        self._add_scaler("jade", "paused", "debug", {"autoscaling.keda.sh/paused": "true"})

    def _populate_slurm(self):
        self.slurmctld.allocate("--partition=train", "--exclusive")
        self.slurmctld.submit("--partition=train", f"--array=1-{PENDING_JOB_COUNT}")
        self.slurmctld.submit("--partition=train", "--hold", "--array=1-3")
        self.slurmctld.submit("--partition=debug", "--hold", "--array=1-20")

    def _populate_kubernetes(self):
        cluster = self.cluster
        cluster.device_plugin.recover()
        for api_version, kind in [
            *(("keda.sh/v1alpha1", "ScaledObject"), (NODESET_API, "NodeSet")),
            *((VOLCANO_API, "PodGroup"), (VOLCANO_API, "Queue")),
        ]:
            cluster.install_crd(api_version, kind)
        cluster.apply_crd(make_minimal_crd("apps.kruise.io/v1alpha1", "PodProbeMarker"))
        for namespace in ("batch", "ml", "render", "slurm", "vision"):
            cluster.create_namespace(namespace)
        for queue in read_volcano_objects("queues.json", VOLCANO_API, "Queue"):
            cluster.create(queue)
        spec = {"minMember": 1, "queue": "default", "minResources": {"cpu": "100m"}}
        cluster.create(
            {**make_reference(VOLCANO_API, "PodGroup", "next", "batch"), "spec": spec, "status": {"phase": "Pending"}}
        )

        kibibytes = int(cluster.get("v1", "Node", cluster.node_name)["status"]["allocatable"]["memory"].rstrip("Ki"))
        # Pods that wait behind a Job's pod are queued. Behind a Deployment's they would be stuck.
        template = make_pod_template(limits={"memory": f"{kibibytes * 6 // 10}Ki"}, restartPolicy="Never")
        spec = {"parallelism": 3, "template": template}
        cluster.create({**make_reference("batch/v1", "Job", "too-many", "batch"), "spec": spec})
        cluster.create(make_deployment("gated", "batch", schedulingGates=[{"name": "example.com/quota"}]))
        self.web_deployment = cluster.create(make_deployment("web", "batch", 2, limits={"nvidia.com/gpu": "1"}))

    def _add_scaler(self, name, recording, partition="train", annotations=None):
        spec = {"controllerRef": {"name": "slurm"}, "replicas": 1}
        self.cluster.create({**make_reference(NODESET_API, "NodeSet", f"worker-{name}", "slurm"), "spec": spec})
        scaler = make_reference("keda.sh/v1alpha1", "ScaledObject", name, "slurm")
        scaler["metadata"]["annotations"] = annotations or {}
        target = {"apiVersion": NODESET_API, "kind": "NodeSet", "name": f"worker-{name}"}
        query = VALID_QUERY.replace("train", partition)
        spec = {"scaleTargetRef": target, "pollingInterval": 3, "triggers": make_triggers(query)}
        return self.cluster.create({**scaler, "spec": spec, "status": read_keda_status(recording)})

    def wait_for_value(self, query, value):
        def has_value():
            assert self.alerting_stack.prometheus.query_value(query) == value, query
            return True

        wait_until(has_value, TIMEOUT_SECONDS, interval=0.5)

    def label_node(self, labels):
        self.cluster.patch(make_reference("v1", "Node", self.cluster.node_name), {"metadata": {"labels": labels}})

    def set_nvml(self, code):
        """Restarts the probe with `code` as the result of nvmlInit, which the stub reads from the environment."""
        self.probe.environment["STUB_INIT"] = str(code)
        self.probe.restart()
        self.wait_for_value("gpustall_nvml_init_success", int(code == 0))

    def restart_gpustall(self):
        """Restarts both replicas simultaneously, so that at least one scrape of each fails."""
        for replica in self.replicas:
            replica.kill()
        self.wait_for_value('max(up{job="gpustall"})', 0)
        for replica in self.replicas:
            replica.launch()
        self.wait_for_value('min(up{job="gpustall"})', 1)

    def fetch_linked_causes(self, annotations):
        """Returns the causes on the status page that an alert's `annotations` link to."""
        gpustall = self.replicas[0]
        page = gpustall.get(annotations["status_url"].removeprefix("http://localhost:10471")).assert_ok().text
        return {
            finding["cause"] for finding in gpustall.fetch_findings()["findings"] if f'id="{finding["id"]}"' in page
        }
