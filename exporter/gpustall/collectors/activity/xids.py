"""The Xids that indicate a hardware fault, with the action from NVIDIA's Xid catalogue."""

from enum import Enum
from typing import NamedTuple

from gpustall.domain.findings import Severity
from gpustall.domain.gpu_activity import XidEvent

# The gauge keeps its value after a repair, so an Xid is reported for this long, or while a job hangs on that GPU.
XID_LOOKBACK_SECONDS = 3600


class XidAction(Enum):
    RESET = "reset the GPU"
    DECODE_AND_RESET = "decode the kernel's message, and reset the GPU"
    REBOOT = "reboot the node"
    FOLLOW_DRIVER = "take the recovery action that the kernel's message names"
    RESTART_JOB = "restart the job that used the GPU"
    NONE = "nothing at once"

    @property
    def needs_drain(self) -> bool:
        return self not in (XidAction.RESTART_JOB, XidAction.NONE)

    @property
    def severity(self) -> Severity:
        if self.needs_drain:
            return Severity.CRITICAL
        return Severity.INFO if self is XidAction.NONE else Severity.WARNING


class Xid(NamedTuple):
    meaning: str
    action: XidAction


# Applications cause 11, 13, 25, 31, 32 and 69, and 43 and 45 follow another error, so none of those is listed.
HARDWARE_XIDS = frozendict(
    {
        **dict.fromkeys((48, 64, 95, 140), Xid("an uncorrectable memory fault", XidAction.RESET)),
        **dict.fromkeys((62, 109, 110, 119, 120, 143, 158), Xid("a firmware or driver fault", XidAction.RESET)),
        **dict.fromkeys((74, 136, *range(144, 151)), Xid("an NVLink fault", XidAction.DECODE_AND_RESET)),
        79: Xid("it has fallen off the bus", XidAction.REBOOT),
        154: Xid("the driver requires a recovery action", XidAction.FOLLOW_DRIVER),
        94: Xid("a contained memory error", XidAction.RESTART_JOB),
        **dict.fromkeys((63, 92), Xid("a memory error that the GPU handles", XidAction.NONE)),
    }
)


def is_hardware_xid(code: int) -> bool:
    """Returns whether `code` is a hardware fault that can end or hang a job."""
    return code in HARDWARE_XIDS and HARDWARE_XIDS[code].action is not XidAction.NONE


def format_xid_reference(event: XidEvent) -> str:
    """Returns the name by which a hang `blames` the finding that `explains` it."""
    return f"Xid//{event.device.node}/{event.device.index}"
