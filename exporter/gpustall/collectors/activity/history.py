"""Reads what preceded each stall, once for each stall."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from gpustall.analysis.gang_members import find_gang_name
from gpustall.collectors.activity import queries
from gpustall.collectors.activity.queries import HistoryQueries, ReadingKey
from gpustall.collectors.activity.results import QueryRunner
from gpustall.core.sources import Source, SourceError
from gpustall.domain.gpu_activity import GpuHistory, GpuReading, GpuState, XidEvent
from gpustall.domain.pods import Pod

# In steps, which are minutes by default: 3 hours before the hang window, and 7 days.
_RECENT_STEPS = 180
_FULL_STEPS = 7 * 24 * 60
_RETRY_SECONDS = 900
# A single run has no later round in which to read the remaining nodes.
_MAX_SINGLE_RUN_BATCHES = 10
# A `sustained` query holds for up to 3 steps after work ends, which must not count for a run that begins then.
_SUSTAINED_LAG_STEPS = 4


@dataclass(slots=True)
class _Stall:
    state: GpuState
    history: GpuHistory | None = None
    # Whether a longer range cannot add anything.
    is_complete: bool = False
    xid_events: Sequence[XidEvent] = ()


class HistoryReader:
    """Reads the recent history of new stalls, and then the full history of a few nodes' older ones in each round."""

    def __init__(
        self, source: Source, hang_window: float, find_pod: Callable[[GpuReading], Pod | None], *, is_continuous: bool
    ) -> None:
        self._max_batches = 1 if is_continuous else _MAX_SINGLE_RUN_BATCHES
        self._source = source
        self._hang_window = hang_window
        self._step = queries.get_step(hang_window)
        self._find_pod = find_pod
        self._stalls: dict[ReadingKey, _Stall] = {}
        self._previous_time = self._retry_time = float("-inf")

    def get_history(self, key: ReadingKey) -> GpuHistory | None:
        return stall.history if (stall := self._stalls.get(key)) else None

    def list_xid_events(self) -> list[XidEvent]:
        """Returns the Xids that were found for the devices that are still stalled."""
        return [event for stall in self._stalls.values() for event in stall.xid_events]

    async def update(self, runner: QueryRunner, readings: Mapping[ReadingKey, GpuReading]) -> None:
        # Two rounds that are less than a window apart prove that a stall has not been interrupted.
        previous = self._stalls if 0 <= runner.time - self._previous_time < self._hang_window else {}
        stalled = {
            key: reading
            for key, reading in readings.items()
            if reading.state.is_stalled and (reading.holder.job or self._find_pod(reading))
        }
        self._previous_time, self._stalls = (
            runner.time,
            {
                key: stall if (stall := previous.get(key)) and stall.state is reading.state else _Stall(reading.state)
                for key, reading in stalled.items()
            },
        )
        if new_keys := [key for key, stall in self._stalls.items() if stall.history is None]:
            lookback = self._hang_window + _RECENT_STEPS * self._step
            await self._read(runner, new_keys, lookback)
            for key in new_keys:
                stall, pod = self._stalls[key], self._find_pod(stalled[key])
                is_new_pod = pod is not None and (pod.created or 0) > runner.time - lookback
                stall.is_complete = is_new_pod or bool(stall.history and stall.history.active_after)
        incomplete = {key: reading for key, reading in stalled.items() if not self._stalls[key].is_complete}
        for _ in range(self._max_batches):
            if runner.time < self._retry_time or not (batch := self._select_batch(incomplete)):
                break
            await self._read_full_history(runner, batch)
            # History changes only the reported age of the others.
            incomplete = {
                key: reading
                for key, reading in incomplete.items()
                if not self._stalls[key].is_complete and self._may_be_hung(reading)
            }

    def _may_be_hung(self, reading: GpuReading) -> bool:
        pod = self._find_pod(reading)
        is_job = reading.holder.job or (pod and ((pod.owner and pod.owner.kind.endswith("Job")) or find_gang_name(pod)))
        return reading.state is GpuState.SPINNING or bool(is_job and reading.has_resident_memory)

    async def _read_full_history(self, runner: QueryRunner, keys: Collection[ReadingKey]) -> None:
        try:
            await self._read(runner, keys, self._hang_window + _FULL_STEPS * self._step)
        except SourceError as error:
            # A server can limit the range or the cost of a query. The windows' results are still valid.
            self._source.record_skipped_item(f"the history of stalled GPUs is incomplete: {error}")
            self._retry_time = runner.time + _RETRY_SECONDS
        else:
            for key in keys:
                self._stalls[key].is_complete = True

    def _select_batch(self, readings: Mapping[ReadingKey, GpuReading]) -> list[ReadingKey]:
        """Returns the keys on as many nodes as fit in a query. One node of each possibly hung job comes first."""
        ranks: dict[str, tuple[int, bool, bool, float]] = {}
        device_counts: Counter[object] = Counter()
        for (device, holder), reading in readings.items():
            pod = self._find_pod(reading)
            owner = holder.job or (pod and pod.owner) or holder
            rank = (
                device_counts[owner],
                reading.state is not GpuState.SPINNING,
                not self._may_be_hung(reading),
                -(reading.memory_bytes or 0),
            )
            ranks[device.node] = min(rank, ranks.get(device.node, rank))
            device_counts[owner] += 1
        nodes: set[str] = set()
        for node in filter(None, sorted(ranks, key=ranks.__getitem__)):
            if len(queries.build_node_pattern({*nodes, node})) > queries.MAX_NODE_PATTERN_LENGTH:
                break
            nodes.add(node)
        return [key for key in readings if key[0].node in nodes]

    async def _read(self, runner: QueryRunner, keys: Collection[ReadingKey], lookback: float) -> None:
        node_names = {device.node for device, _ in keys}
        nodes = queries.build_node_pattern(node_names)
        if "" in node_names or len(nodes) > queries.MAX_NODE_PATTERN_LENGTH:
            nodes = ""
        expressions = queries.build_history_queries(lookback, self._step, nodes)
        states = {self._stalls[key].state for key in keys}
        unneeded = {
            *(() if GpuState.STOPPED in states else ("busy", "sustained")),
            *(() if GpuState.SPINNING in states else ("not_spinning", "memory_active", "sustained_memory")),
        }
        results = {
            name: {} if name in unneeded else await runner.read_values(expression)
            for name, expression in zip(HistoryQueries._fields, expressions, strict=True)
        }
        events_by_key: dict[ReadingKey, list[XidEvent]] = {}
        for event in await runner.read_xid_events(queries.build_xid_query(lookback, self._step, nodes)):
            events_by_key.setdefault((event.device, event.holder), []).append(event)
        for key in keys:
            stall = self._stalls[key]
            values = {name: result[key] for name, result in results.items() if key in result}
            stall.history = self._build_history(stall.state, values, runner.time, lookback)
            stall.xid_events = events_by_key.get(key, ())

    def _build_history(self, state: GpuState, values: Mapping[str, float], now: float, lookback: float) -> GpuHistory:
        if "measured_since" not in values:
            return GpuHistory(now - self._hang_window, False, now - self._hang_window)
        measured_since = max(values["measured_since"], now - lookback + self._step)
        if state is GpuState.STOPPED:
            start_time, active_time = values.get("busy", 0), values.get("sustained")
        else:
            start_time = max(values.get("not_spinning", 0), values.get("memory_active", 0))
            active_time = values.get("sustained_memory")
        return GpuHistory(
            stalled_since=max(start_time, measured_since),
            is_start_known=start_time >= measured_since,
            measured_since=measured_since,
            active_after=active_time and active_time - _SUSTAINED_LAG_STEPS * self._step,
            peak_watts=values.get("peak_watts"),
        )
