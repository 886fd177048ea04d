"""Identifies the Events that report a refused creation."""

import re

from gpustall.collectors.creation.creation_errors import RefusalCause, parse_refusal
from gpustall.domain.events import Event, InvolvedObject

# These mean that pods were not created, whatever their text: FailedCreate, FailedCreatePod, FailedToCreateWorkerPod,
# KEDAJobCreateFailed, JobCreationFailed.
_CREATION_FAILED = re.compile(
    r"Failed(?:To)?Creat(?:e|ing)(?:\w*(?:Pod|Job)s?)?|\w*(?:Pod|Job)Creat\w*(?:Failed|Error)"
)
_VOLCANO_REASONS = ("PodGroupError", "PVCError", "PluginError")
# The pod exists, and a claim that it needs was refused.
_CLAIM_REASONS = ("FailedResourceClaimCreation", "FailedBinding")
_POD_OWNER_KIND = re.compile(r"Job|Set$|^Ray")
_OTHER_OPERATION = re.compile(r"(?i)updat|patch|delet|evict|resiz")


def get_refused_object(event: Event) -> InvolvedObject | None:
    """Returns the object whose pods `event` reports as refused, or None. It is a key function for `Store.grouped`."""
    return event.involved if event.is_warning and event.involved.namespace and _is_refusal(event) else None


def _is_refusal(event: Event) -> bool:
    involved = event.involved
    if involved.kind == "Pod":
        return event.reason in _CLAIM_REASONS and parse_refusal(event.message).cause is not RefusalCause.UNKNOWN
    if _CREATION_FAILED.fullmatch(event.reason):
        return True
    if involved.group == "batch.volcano.sh" and event.reason in _VOLCANO_REASONS:
        return True
    # Other operators define their own reasons, such as ReconcileError, so only the API server's message is checked.
    is_creation = "creat" in event.reason.lower() and _POD_OWNER_KIND.search(involved.kind) is not None
    if not is_creation and '" is ' not in event.message:
        return False
    refusal = parse_refusal(event.message)
    if refusal.cause is RefusalCause.UNKNOWN:
        return False
    context = event.reason + event.message.partition('" is ')[0].rpartition('"')[0]
    is_update = _OTHER_OPERATION.search(context) or re.search("pod updates may not|field is immutable", refusal.detail)
    return is_creation or (refusal.kind in ("Pod", "Job") and not is_update)
