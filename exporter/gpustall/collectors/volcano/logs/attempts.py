"""Follows the allocate action, whose commit and discard lines name neither a job nor a queue."""

from collections import Counter
from dataclasses import dataclass, field

from gpustall.collectors.volcano.logs.klog import decode_text
from gpustall.collectors.volcano.logs.predicates import is_transient_reason
from gpustall.collectors.volcano.logs.state import RefusalStreak, insert_bounded

RESULTS = ("committed", "empty", "discarded", "failed")

_MAX_PLACEMENTS = 4096
_MAX_STREAK_ITEMS = 5
_MAX_REASON_BYTES = 200


@dataclass
class AllocationAttempt:
    """One allocation attempt for one PodGroup. Attempts run one at a time, so the lines in between belong to it."""

    queue: str
    group: str
    has_allocation: bool = False
    # In a topology attempt, every discard is a dry run.
    is_topology: bool = False
    is_pipelined: bool = False
    is_refused_by_queue: bool = False
    is_queue_closed: bool = False
    # Nodes by pod.
    placements: dict[str, str] = field(default_factory=dict)
    # Since the last placement, and so about a pod that has found no node.
    reasons: Counter[bytes] = field(default_factory=Counter)
    pod: bytes = b""

    def record_placement(self, pod: str, node: str) -> None:
        if len(self.placements) < _MAX_PLACEMENTS:
            self.placements[pod] = node
        self.reasons.clear()
        self.pod = b""

    def update_streak(self, streak: RefusalStreak) -> None:
        streak.placed = len(self.placements)
        streak.nodes = tuple(sorted(set(self.placements.values()))[:_MAX_STREAK_ITEMS])
        streak.pod = decode_text(self.pod)
        reasons = {decode_text(reason[:_MAX_REASON_BYTES]).strip() for reason in self.reasons}
        streak.reasons = tuple(
            sorted(reasons, key=lambda reason: (not is_transient_reason(reason), reason))[:_MAX_STREAK_ITEMS]
        )
        streak.topology = self.is_topology


def record_refusal(
    streaks: dict[str, RefusalStreak], group: str, queue: str, cycle: int, timestamp: float
) -> RefusalStreak:
    """Extends a PodGroup's streak of refusals, or starts one."""
    streak = streaks.get(group)
    if streak is None or streak.last_cycle < cycle - 1:
        streak = RefusalStreak(first_at=timestamp, cycles=1)
    # An excerpt may have no line that starts a cycle, but a PodGroup is refused only once in each.
    elif streak.last_cycle < cycle or not cycle:
        streak.cycles += 1
    streak.queue, streak.last_cycle = queue, cycle
    insert_bounded(streaks, group, streak)
    return streak


def expire_streaks(streaks: dict[str, RefusalStreak], cycle: int) -> None:
    """Drops the PodGroups that a whole cycle has not refused."""
    for group in [group for group, streak in streaks.items() if streak.last_cycle < cycle]:
        del streaks[group]
