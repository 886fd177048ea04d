"""The cause and the remedy for the reasons that Slurm and the cloud resume programs give a node."""

import pytest

from gpustall.domain.findings import Severity
from tests.support.slurm_queue_builders import SlurmQueueHarness, make_job, make_slurm_node

INVALID, DRAINED, CLOUD_DOWN = "IDLE+DRAIN+INVALID_REG", "IDLE+DRAIN", "DOWN+CLOUD+POWERED_DOWN+NOT_RESPONDING"
MISMATCH, LAUNCH = "node_config_mismatch", "node_launch_failing"
LOW_MEMORY = "Low RealMemory (reported:{} < 100.00% of configured:104000)"
FAULTS = [
    (INVALID, LOW_MEMORY.format(72000), MISMATCH, "RealMemory in slurm.conf"),
    (DRAINED, "Low RealMemory", MISMATCH, "RealMemory in slurm.conf"),
    (INVALID, "Low socket*core*thread count, Low CPUs", MISMATCH, "ThreadsPerCore"),
    (INVALID, f"Low CPUs, {LOW_MEMORY.format(1)}", MISMATCH, "RealMemory in slurm.conf"),
    (INVALID, "Low TmpDisk", MISMATCH, "TmpFS"),
    (INVALID, "CoreSpec differ", MISMATCH, "CpuSpecList"),
    (INVALID, "gres/gpu type (a100) reported but not configured", MISMATCH, "gres.conf"),
    (INVALID, "gres/shard count reported lower than configured (0 < 8)", MISMATCH, "gres.conf"),
    (INVALID, "gres/gpu count changed and jobs are using them (4 != 8)", MISMATCH, "gres.conf"),
    (INVALID, "RestrictedCoresPerGPU=2 but no gpus on node a", MISMATCH, "RestrictedCoresPerGPU"),
    (INVALID, "Failed to set topology 'tree:s9'", MISMATCH, "Topology"),
    (INVALID, "an error of a later release", MISMATCH, "slurmd -C"),
    (INVALID, "gres/gpu count reported lower than configured (7 < 8), Low CPUs", "gpus_missing", "ThreadsPerCore"),
    ("DOWN", "NO NETWORK ADDRESS FOUND", MISMATCH, "NodeAddr"),
    ("DOWN", "Node unexpectedly rebooted", "unexpected_reboot", "journalctl"),
    ("DOWN+DRAIN", "Reboot ASAP : reboot issued : reboot timed out", "resume_timeout", "RebootProgram"),
    (DRAINED, "Prolog error", "prolog_epilog_failed", "Prolog"),
    (DRAINED, "Prolog/Epilog failure", "prolog_epilog_failed", "Prolog"),
    (DRAINED, "Kill task failed (JobId=7 StepId=0)", "kill_task_failed", "hung"),
    (DRAINED, "SlurmdSpoolDir is full", "slurmd_error", "inodes"),
    (DRAINED, "batch job complete failure", "slurmd_error", "user resolves"),
    (DRAINED, "Duplicate jobid", "slurmd_error", "slurmstepd"),
    (DRAINED, "switch_g_job_postfini failed", "slurmd_error", "switch plugin"),
    (DRAINED, "NHC: check_fs_mount: /home not mounted, Low CPUs", "drained_by_admin", "`nhc` passes"),
    (CLOUD_DOWN, "(Code:InsufficientInstanceCapacity)Failure when resuming nodes", LAUNCH, "instance type or zone"),
    (CLOUD_DOWN, "(Code:VcpuLimitExceeded)Failure when resuming nodes", LAUNCH, "quota"),
    (CLOUD_DOWN, "(Code:UnauthorizedOperation)Failure when resuming nodes", LAUNCH, "Grant"),
    (CLOUD_DOWN, "(Code:InsufficientFreeAddressesInSubnet)Failure when resuming nodes", LAUNCH, "subnet"),
    (CLOUD_DOWN, "(Code:SpotMaxPriceTooLow)Temporarily disabling node due to insufficient capacity", LAUNCH, "price"),
    (CLOUD_DOWN, "(Code:Exception)Failure when resuming nodes", LAUNCH, "ResumeProgram's log"),
    (CLOUD_DOWN, "GCP Error: ZONE_RESOURCE_POOL_EXHAUSTED: The zone is full", LAUNCH, "no capacity"),
    (CLOUD_DOWN, "GCP Error: Quota 'NVIDIA_A100_GPUS' exceeded. Limit: 8.0", LAUNCH, "quota"),
    (CLOUD_DOWN, "Reservation is not active, nodes cannot be resumed", LAUNCH, "reservation"),
    ("DOWN+CLOUD", "Instance stopped/deleted", "instance_failed", "preemption"),
    ("DOWN+CLOUD", "cyclecloud_no_node", "instance_failed", "preemption"),
    ("DOWN+CLOUD", "cyclecloud_zombie_node", "instance_failed", "power_down"),
    ("DOWN+CLOUD", "Scheduler health check failed", "instance_failed", "clustermgtd"),
    ("MIXED+CLOUD+DRAIN", "Node failing ec2_health_check", "instance_failed", "clustermgtd"),
]


def diagnose_node(state, reason):
    harness = SlurmQueueHarness().load_objects([make_job(1)], [make_slurm_node("gpu-0", state, reason)])
    return harness.get_findings_by_object("SlurmNode")["gpu-0"], harness.get_findings_by_object("SlurmJob")["1"]


@pytest.mark.parametrize(("state", "reason", "cause", "remedy_text"), FAULTS)
def test_a_fault_has_its_cause_and_is_fixed_before_the_node_is_resumed(state, reason, cause, remedy_text):
    node, job = diagnose_node(state, reason)
    assert (node.cause.name, node.severity, job.caused_by) == (cause, Severity.WARNING, node.id)
    assert remedy_text in " ".join(step.text for step in node.steps)
    resume_steps = [step for step in node.steps if "state=resume" in step.command]
    if "CLOUD" in state:
        assert not resume_steps
        assert not any("state=resume" in step.command for step in job.steps)
    else:
        assert resume_steps == [node.steps[-1]]
        assert resume_steps[0].text.startswith("Only once")


@pytest.mark.parametrize(
    ("state", "reason", "cause", "remedy_text"),
    [
        ("MIXED+DRAIN+POWER_DOWN", "POWER_DOWN_ASAP", "power_saving", "No action"),
        ("DOWN", "Set in slurm.conf", "down_by_admin", "DownNodes"),
        (CLOUD_DOWN, "inactive partition", "down_by_admin", "compute-fleet"),
        ("DOWN+CLOUD", "keep_alive", "down_by_admin", "KeepAlive"),
        (DRAINED, "Low priority move to rack 7", "drained_by_admin", "whoever set it"),
        (
            DRAINED,
            "slurm-operator: Node (a) was cordoned, Pod (s/b) must be cordoned",
            "drained_by_operator",
            "uncordon",
        ),
        ("IDLE+CLOUD+POWERED_DOWN", "(Code:InsufficientInstanceCapacity)Failure", "power_saving", "No action"),
    ],
)
def test_a_reason_that_names_no_current_fault_is_no_warning(state, reason, cause, remedy_text):
    node, _ = diagnose_node(state, reason)
    assert (node.cause.name, node.severity) == (cause, Severity.INFO)
    assert remedy_text in " ".join(step.text for step in node.steps)


def test_nodes_that_report_slightly_different_memory_share_one_finding():
    nodes = [make_slurm_node(f"gpu-{index}", INVALID, LOW_MEMORY.format(72000 + index)) for index in range(3)]
    (finding,) = SlurmQueueHarness().load_objects([], nodes).diagnose().findings
    assert finding.count == 3
