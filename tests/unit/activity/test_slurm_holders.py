"""A Slurm job that queues for GPUs is told which of their holders are idle."""

from gpustall.core.sources import Source
from gpustall.domain.gpu_activity import GPU_ACTIVITY, Device, GpuActivity, GpuMeasurement, GpuReading, GpuState, Holder
from tests.support.slurm_queue_builders import NOW, SlurmQueueHarness, make_job, make_slurm_node


def make_running_job(job_id, node):
    allocation = "cpu=16,node=1,gres/gpu=4"
    return make_job(job_id, "None", state="RUNNING", nodes=node, tres_alloc_str=allocation, start_time=NOW - 7200)


def test_only_idle_holders_of_the_partitions_nodes_are_named():
    jobs = [make_running_job(1, "a"), make_running_job(2, "b"), make_job(3, tres_per_node="gres/gpu:4")]
    harness = SlurmQueueHarness().load_objects(jobs, [make_slurm_node(name, "ALLOCATED") for name in "ab"])

    def list_idle_evidence():
        return [line for line in harness.get_findings_by_object("SlurmJob")["3"].evidence if "idle" in line]

    assert list_idle_evidence() == []
    readings = [
        GpuReading(Device(node, str(index)), Holder(job=job), state, is_idle=state is GpuState.STOPPED)
        for node, job, state in (
            ("a", "1", GpuState.STOPPED),
            ("b", "2", GpuState.WORKING),
            ("c", "9", GpuState.STOPPED),
        )
        for index in range(4)
    ]
    source = Source("gpu-metrics", harness.clock, 300)
    source.record_success()
    harness.snapshot.put(GPU_ACTIVITY, GpuActivity(GpuMeasurement(NOW, 600, 3600, readings)), source)
    assert list_idle_evidence() == ["Holders whose GPUs are idle: job 1 (4 GPUs for at least 60m)."]
