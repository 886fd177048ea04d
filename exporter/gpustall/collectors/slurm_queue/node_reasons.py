"""The cause and the remedy for each reason that Slurm, a cloud resume program, Slinky or NHC gives a node."""

import functools
import re
from typing import NamedTuple

from gpustall.collectors.slurm_queue import causes
from gpustall.domain.findings import Cause

OPERATOR_PREFIX = "slurm-operator:"
_MAX_REASON_CHARACTERS = 1000


class ReasonRule(NamedTuple):
    # Matches at the start of the reason, or of one of the errors that Slurm joins with ", " or " : ".
    pattern: str
    cause: Cause | None
    # Empty where the cause's remedy is specific enough.
    remedy: str = ""
    # False where `state=resume` is useless, or is another program's job.
    needs_resume: bool = True


_RESTART = "Then restart slurmctld and slurmd."
_SLURM_RULES = (
    ReasonRule(r"gres/gpu\b.{0,100}(?:count reported lower|count too low)", causes.GPUS_MISSING),
    ReasonRule("Kill task failed", causes.KILL_TASK_FAILED),
    ReasonRule("(?:Prolog|Epilog) error|Prolog/Epilog failure", causes.PROLOG_EPILOG_FAILED),
    ReasonRule("ResumeTimeout reached", causes.RESUME_TIMEOUT),
    ReasonRule(
        "reboot timed out",
        causes.RESUME_TIMEOUT,
        "The node did not register within ResumeTimeout after a reboot. Check its console, RebootProgram, and that "
        "slurmd starts at boot.",
    ),
    ReasonRule("^Not responding$", causes.NOT_RESPONDING),
    ReasonRule("Node unexpectedly rebooted", causes.UNEXPECTED_REBOOT),
    ReasonRule("POWER_DOWN_ASAP", causes.POWER_SAVING, needs_resume=False),
    ReasonRule(
        "Low RealMemory",
        causes.NODE_CONFIG_MISMATCH,
        "Compare the memory that `slurmd -C` prints on the node with its hardware. If none has failed, lower the "
        f"node's RealMemory in slurm.conf to at most that. {_RESTART}",
    ),
    ReasonRule(
        r"Low (?:CPUs|socket\*core|sockets|cores|threads)|Bad core count",
        causes.NODE_CONFIG_MISMATCH,
        "Check the node's SMT setting and offline CPUs. If they are as intended, set its CPUs, Sockets, "
        f"CoresPerSocket and ThreadsPerCore in slurm.conf to what `slurmd -C` prints. {_RESTART}",
    ),
    ReasonRule(
        "Low TmpDisk",
        causes.NODE_CONFIG_MISMATCH,
        f"Mount the file system that TmpFS names, or lower the node's TmpDisk in slurm.conf to its size. {_RESTART}",
    ),
    ReasonRule(
        "CoreSpec differ",
        causes.NODE_CONFIG_MISMATCH,
        f"Give the node and the controller the same CoreSpecCount or CpuSpecList in slurm.conf. {_RESTART}",
    ),
    ReasonRule(
        "RestrictedCoresPerGPU",
        causes.NODE_CONFIG_MISMATCH,
        f"Lower or remove the node's RestrictedCoresPerGPU, or give each GPU its Cores in gres.conf. {_RESTART}",
    ),
    ReasonRule(
        "Reported active features",
        causes.NODE_CONFIG_MISMATCH,
        "Correct the node's features or their helpers in helpers.conf, and restart slurmd.",
    ),
    ReasonRule(
        "Failed to (?:parse dynamic_conf|set topology)",
        causes.NODE_CONFIG_MISMATCH,
        "Correct slurmd's --conf or the node's Topology, as slurmctld's log describes, and restart slurmd.",
    ),
    ReasonRule(
        "NO NETWORK ADDRESS FOUND",
        causes.NODE_CONFIG_MISMATCH,
        "Correct the node's NodeAddr in slurm.conf or its DNS record, and run `scontrol reconfigure`.",
    ),
    ReasonRule(
        r"gres/(?!gpu\b.{0,100}(?:count reported lower|count too low))|Could not unpack gres data",
        causes.NODE_CONFIG_MISMATCH,
        "Make the node's Gres in slurm.conf, and its types, files and Cores in gres.conf, agree with what "
        f"`slurmd -G` prints on the node. {_RESTART}",
    ),
    ReasonRule(
        "SlurmdSpoolDir is full", causes.SLURMD_ERROR, "Free space or inodes on the file system of SlurmdSpoolDir."
    ),
    ReasonRule(
        "batch job complete failure",
        causes.SLURMD_ERROR,
        "slurmd could not launch a batch job. Find the error in its log. Check that the job's user resolves on the "
        "node, and that SlurmdSpoolDir and the cgroups are writable.",
    ),
    ReasonRule(
        "Duplicate jobid",
        causes.SLURMD_ERROR,
        "slurmd still holds an earlier run of a job. Find its slurmstepd with `scontrol listjobs` on the node, end it "
        "if Slurm no longer runs the job there, and restart slurmd.",
    ),
    ReasonRule(
        "Switch job complete failed|switch_g_job_postfini failed",
        causes.SLURMD_ERROR,
        "The switch plugin could not release a job's network resources. Find its error in the logs of slurmd and "
        "slurmctld, and repair the interconnect's service on the node.",
    ),
    ReasonRule(
        "Cannot collect energy data",
        causes.SLURMD_ERROR,
        "Load the msr kernel module, which the RAPL plugin reads, or change AcctGatherEnergyType.",
    ),
    ReasonRule(
        "Cannot set device memory limit",
        causes.SLURMD_ERROR,
        "Check that the node's cgroups have the dmem controller, and that the GPU driver registers that region.",
    ),
    ReasonRule(
        "GRES could not be bound",
        causes.SLURMD_ERROR,
        "Compare `slurmd -G` on the node with its Gres in slurm.conf, restore what is missing, and restart slurmd.",
    ),
    ReasonRule(
        "Set in slurm.conf",
        None,
        "Remove the node's State, or its DownNodes line, from slurm.conf when it may return.",
    ),
)

# How a reason starts if the resume program of ParallelCluster, slurm-gcp or CycleCloud could not launch the node.
_LAUNCH_ERROR = r"\(Code:|Failure when resuming nodes|GCP Error|cyclecloud_node_failure"
_CLOUD_RULES = (
    ReasonRule(
        r".*(?:Insufficient(?:Instance|Host|ReservedInstance)?Capacity|LimitedInstanceCapacity|UnfulfillableCapacity"
        r"|RESOURCE_POOL_EXHAUSTED|does not have enough resources|SkuNotAvailable|AllocationFailed)",
        causes.NODE_LAUNCH_FAILING,
        "The cloud has no capacity for this instance type, so there is no machine to repair. Add another instance "
        "type or zone to the partition, or use a capacity reservation.",
        needs_resume=False,
    ),
    ReasonRule(
        r".*(?:ReservationCapacityExceeded|Reservation is not active)",
        causes.NODE_LAUNCH_FAILING,
        "The capacity reservation is full or not active. Check its size and dates, or use another one.",
        needs_resume=False,
    ),
    ReasonRule(
        r".*(?:(?:Vcpu|Instance|Volume)LimitExceeded|MaxSpotInstanceCountExceeded|QUOTA_EXCEEDED|QuotaExceeded"
        r"|Quota '\w+' exceeded)",
        causes.NODE_LAUNCH_FAILING,
        "Raise the cloud account's quota that the error names, or release instances that count against it.",
        needs_resume=False,
    ),
    *(
        ReasonRule(f"(?:{_LAUNCH_ERROR}).*(?:{codes})", causes.NODE_LAUNCH_FAILING, remedy, needs_resume=False)
        for codes, remedy in (
            ("SpotMaxPriceTooLow", "Raise or remove the maximum spot price, or use on-demand instances."),
            (r"Unsupported\)", "The zone does not offer this instance type. Choose another instance type or zone."),
            ("InsufficientFreeAddresses|IP_SPACE_EXHAUSTED", "The subnet has no free address. Use a larger subnet."),
            (
                "UnauthorizedOperation|AccessDenied|AuthFailure|[Pp]ermission|PERMISSION",
                "Grant the controller's role or service account the permission that the resume program's log names.",
            ),
        )
    ),
    ReasonRule(_LAUNCH_ERROR, causes.NODE_LAUNCH_FAILING, needs_resume=False),
    ReasonRule(
        "Instance (?:stopped/deleted|terminated)|(?:Preempted|Unbacked) instance|cyclecloud_no_node",
        causes.INSTANCE_FAILED,
        "The instance no longer runs. Look in the cloud's audit log for a preemption or a deletion. If the node stays "
        "down, set its state to power_down_force, so that Slurm launches a new instance for the next job.",
        needs_resume=False,
    ),
    ReasonRule(
        "Scheduler health check failed|Static node maintenance|Node failing (?:ec2_health|scheduled_events)_check",
        causes.INSTANCE_FAILED,
        "ParallelCluster replaces the instance by itself. If that repeats, read /var/log/parallelcluster/clustermgtd "
        "on the head node, and the instance's bootstrap logs.",
        needs_resume=False,
    ),
    ReasonRule(
        "cyclecloud_zombie_node",
        causes.INSTANCE_FAILED,
        "CycleCloud runs a VM for a node that has not joined Slurm. Check that nobody uses the VM, and then set the "
        "node's state to power_down.",
        needs_resume=False,
    ),
    ReasonRule("Repair (?:failed|successful, but restart failed)", causes.INSTANCE_FAILED, needs_resume=False),
    ReasonRule(
        "^(?:inactive partition|stopping cluster)$",
        None,
        "ParallelCluster stopped the compute fleet or the queue. If `pcluster describe-compute-fleet` says PROTECTED, "
        "fix the nodes' bootstrap first. Start it with `pcluster update-compute-fleet`.",
        needs_resume=False,
    ),
    ReasonRule(
        "^keep_alive$",
        None,
        "CycleCloud did not suspend the node because KeepAlive is set. Turn that off when the VM is no longer needed.",
        needs_resume=False,
    ),
)
# These quote text that can resemble another rule's, so they apply alone.
_EXCLUSIVE_RULES = (
    ReasonRule(
        rf"^{OPERATOR_PREFIX} Node \(.*\) was cordoned",
        causes.DRAINED_BY_OPERATOR,
        "Find out why its Kubernetes node is cordoned. The operator resumes the worker once that node is uncordoned.",
        needs_resume=False,
    ),
    ReasonRule(f"^{OPERATOR_PREFIX}", causes.DRAINED_BY_OPERATOR, needs_resume=False),
    ReasonRule(
        "^NHC:",
        None,
        "Fix what the failed check names, and confirm that `nhc` passes on the node.",
    ),
)


@functools.lru_cache(maxsize=1024)
def list_reason_rules(reason: str) -> tuple[ReasonRule, ...]:
    """Returns the rules for a node's `reason`. The first gives the cause, unless that is None.

    There are several only if a registration failed for several errors.
    """
    reason = reason[:_MAX_REASON_CHARACTERS]
    rules = [
        rule
        for rule in (*_EXCLUSIVE_RULES, *_SLURM_RULES, *_CLOUD_RULES)
        if re.search(f"(?:^|, | : )(?:{rule.pattern})", reason)
    ]
    has_registration_errors = bool(rules) and rules[0].cause in (causes.GPUS_MISSING, causes.NODE_CONFIG_MISMATCH)
    return tuple(rules if has_registration_errors else rules[:1])
