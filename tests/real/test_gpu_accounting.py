"""GPU states from the real scheduler's DRA allocations, and from a real Slurm cluster without Kubernetes."""

from tests.servers.gpustall import Gpustall
from tests.servers.kubernetes import Cluster
from tests.servers.prometheus import Prometheus
from tests.servers.slurmd import ElasticSlurmctld, Slurmd
from tests.servers.slurmrestd import Slurmrestd
from tests.support.builders import make_pod
from tests.support.doctor import run_doctor
from tests.support.dra_builders import DRIVER, make_device_class, make_resource_slice, make_taint_rule
from tests.support.polling import wait_until

FEATURE_GATES = "--feature-gates=DRADeviceTaints=true,DRAConsumableCapacity=true"


def wait_until_states(gpustall, **expected):
    def has_expected_states():
        series = gpustall.scrape().list_series("gpustall_gpus")
        assert {sample.labels["state"]: sample.value for sample in series if sample.value} == expected
        return True

    wait_until(has_expected_states)


def test_shares_taints_and_a_deleted_slice(start, tmp_path):
    cluster = start(Cluster(FEATURE_GATES, "--runtime-config=resource.k8s.io/v1alpha3=true"))
    cluster.start_scheduler(FEATURE_GATES)
    cluster.create_namespace("ml")
    cluster.add_node("n1", allocatable={"cpu": 8, "pods": 110})

    def create_dra_object(kind, item, version="v1"):
        metadata = {key: value for key, value in item["metadata"].items() if key in ("name", "namespace")}
        return cluster.create(item | {"apiVersion": f"resource.k8s.io/{version}", "kind": kind, "metadata": metadata})

    def create_pod_with_claim(name, **fields):
        requests = [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, **fields}}]
        metadata = {"name": name, "namespace": "ml"}
        create_dra_object("ResourceClaim", {"metadata": metadata, "spec": {"devices": {"requests": requests}}})
        cluster.create(make_pod(name, "ml", resourceClaims=[{"name": "gpu", "resourceClaimName": name}]))

    create_dra_object("DeviceClass", make_device_class())
    resource_slice = make_resource_slice("n1", 4, allowMultipleAllocations=True, capacity={"memory": {"value": "80Gi"}})
    resource_slice["spec"]["pool"]["resourceSliceCount"] = 1
    resource_slice["spec"]["devices"][3]["taints"] = [{"key": f"{DRIVER}/xid", "value": "79", "effect": "NoSchedule"}]
    resource_slice = create_dra_object("ResourceSlice", resource_slice)
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}"))
    wait_until_states(gpustall, free=3, unavailable=1)

    for name in "ab":
        create_pod_with_claim(name, capacity={"requests": {"memory": "20Gi"}})
    wait_until_states(gpustall, in_use=0.5, free=2.5, unavailable=1)
    create_dra_object("DeviceTaintRule", make_taint_rule({"pool": "n1", "device": "gpu-2"}), "v1alpha3")
    wait_until_states(gpustall, in_use=0.5, free=1.5, unavailable=2)

    run_doctor(f"--kubeconfig={cluster.kubeconfig}", f"--save={tmp_path / 'saved'}")
    saved_metrics = run_doctor(tmp_path / "saved", "-o", "metrics").stdout
    assert 'gpustall_gpus{state="free"} 1.5' in saved_metrics

    cluster.delete(resource_slice)
    wait_until(lambda: gpustall.scrape().get_value("gpustall_gpus", state="free") == 0)
    assert gpustall.scrape().get_total("gpustall_gpus") == 4


def test_a_slurm_cluster_without_kubernetes(start, tmp_path):
    slurmctld = start(ElasticSlurmctld(partitions="PartitionName=gpu Nodes=gpu Default=YES MaxTime=60"))
    slurmrestd, token_file = start(Slurmrestd(slurmctld)), tmp_path / "token"
    token_file.write_text(slurmctld.create_token("nobody"))
    for name in ("gpu-0", "gpu-1"):
        start(Slurmd(slurmctld, name))
    flags = f"--slurm.rest-url={slurmrestd.url}", f"--slurm.rest-token-file={token_file}"
    # It enables a collector that declares Kubernetes kinds.
    prometheus_flag = f"--prometheus.url={start(Prometheus({})).url}"
    gpustall = start(Gpustall("serve", *flags, prometheus_flag, "--slurm.interval=500ms"))
    wait_until_states(gpustall, free=8)

    slurmctld.run("salloc", "--no-shell", "--nodelist=gpu-0", "--gpus=3", "--time=5")
    wait_until_states(gpustall, in_use=3, free=5)
    slurmctld.run("scontrol", "update", "nodename=gpu-0", "state=drain", "reason=firmware")
    slurmctld.run("scontrol", "update", "nodename=gpu-1", "state=down", "reason=power supply failed")
    wait_until_states(gpustall, in_use=3, unavailable=5)
    wait_until(lambda: gpustall.scrape().get_value("gpustall_lost_gpu_seconds_total", cause="down_by_admin"))
    assert "5 GPUs are lost" in run_doctor(*flags).stdout
    assert 'gpustall_gpus{state="in_use"} 3' in run_doctor(*flags, prometheus_flag, "-o", "metrics").stdout
    assert "8 GPUs <span" in gpustall.get("/").text
