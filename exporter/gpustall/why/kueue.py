"""Adds what a finding cannot say about one job under Kueue: its own position, or that it lacks the queue label."""

from collections.abc import Sequence

from gpustall.collectors.kueue.positions import QueuePositions
from gpustall.collectors.kueue.queues import LOCAL_QUEUES
from gpustall.core.text import format_list
from gpustall.doctor.inventory import Inventory, ObjectId
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_workloads import KueueWorkload, WorkloadPhase
from gpustall.domain.workloads import QUEUE_LABEL, Job
from gpustall.why.chains import Chain
from gpustall.why.status import ObjectStatus


def describe_kueue_wait(subject: ObjectId, status: ObjectStatus, chains: Sequence[Chain], inventory: Inventory) -> str:
    """Returns a sentence to add to the reason of `status`, or ""."""
    record = inventory.get_record(subject)
    related = (record, *map(inventory.get_record, inventory.list_children(subject)))
    workloads = [item for item in related if isinstance(item, KueueWorkload)]
    waiting = [workload for workload in workloads if workload.status.phase is WorkloadPhase.WAITING]
    # The evidence of a finding that several jobs share has only the position of the first.
    if waiting and status.outlook is Outlook.QUEUED and chains and chains[0].findings[0].count > 1:
        return " ".join(QueuePositions(inventory.snapshot).describe_position(*waiting[0].key, "This job"))
    is_unmanaged = isinstance(record, Job) and record.is_suspended and not (record.queue or record.owner or workloads)
    if not is_unmanaged or status.outlook is not Outlook.DELIBERATE:
        return ""
    queues = inventory.snapshot.objects(LOCAL_QUEUES) or ()
    if not (names := sorted(queue.name for queue in queues if queue.namespace == subject.namespace)):
        return ""
    return (
        f"It has no {QUEUE_LABEL} label, so Kueue ignores it. If Kueue should admit it, set that label to a "
        f"LocalQueue of the namespace: {format_list(names)}."
    )
