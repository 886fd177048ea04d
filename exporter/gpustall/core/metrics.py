"""Metric declarations, and the bounded sets of series that fill them."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Literal, NamedTuple

from gpustall.core.clock import Clock
from gpustall.core.options import COUNT, declare_option
from gpustall.core.text import sanitize_text

Labels = tuple[str, ...]

# No Kubernetes object can have this name.
OVERFLOW = "_overflow"
MAX_LABEL_LENGTH = 320
# A family's limit is shared between the values of these labels, and then between namespaces.
_CAUSE_LABELS = ("collector", "cause")
_NAMESPACE_LABEL = "namespace"
# A series in which this label is not empty describes an effect, and is retained after all root causes.
_PARENT_LABEL = "caused_by"
# As divisors of the limit: the overflow series of each precision, and a counter's reserve for new causes.
_OVERFLOW_DIVISOR = 20
_RESERVE_DIVISOR = 10


@dataclass(frozen=True)
class MetricsSettings:
    max_series: int = declare_option(
        "metrics.max-series",
        COUNT,
        "The maximum number of series for one metric. gpustall_series_overflow counts the excess.",
        default="10000",
    )


@dataclass(frozen=True, eq=False)
class Metric:
    """One metric family. If it is `additive`, series over the limit are summed into one instead of being dropped."""

    name: str
    help: str
    type: Literal["gauge", "counter"]
    labels: Labels
    additive: bool

    def __post_init__(self) -> None:
        if "workload" in self.labels and "workload_type" not in self.labels:
            raise ValueError(f"{self.name}: workload comes with workload_type")

    def build_key(self, labels: Mapping[str, str]) -> Labels:
        if len(labels) != len(self.labels):
            raise ValueError(f"{self.name} has the labels {self.labels}, not {tuple(labels)}")
        key = tuple([labels[name][:MAX_LABEL_LENGTH] for name in self.labels])
        text = "".join(key)
        # A name has none of these separators, so only free text is redacted. Alert annotations print label values, so
        # none may move a terminal's cursor or reverse the text.
        if " " in text or "=" in text or ":" in text or not text.isprintable():
            return tuple([sanitize_text(labels[name])[:MAX_LABEL_LENGTH] for name in self.labels])
        return key

    def sample(self, value: float = 1, /, **labels: str) -> Sample:
        return Sample(self, self.build_key(labels), value)

    @property
    def overflow_key(self) -> Labels:
        return (OVERFLOW,) * len(self.labels)

    def build_label_getter(self, *names: str) -> Callable[[Labels], Hashable]:
        """Returns a function that extracts the values of those of `names` that are labels from a series' key."""
        indexes = [index for index, label in enumerate(self.labels) if label in names]
        return itemgetter(*indexes) if indexes else lambda key: ""


class Sample(NamedTuple):
    metric: Metric
    labels: Labels
    value: float


def declare_gauge(name: str, help: str, *labels: str, additive: bool = False) -> Metric:
    return Metric(name, help, "gauge", labels, additive)


def declare_counter(name: str, help: str, *labels: str) -> Metric:
    if not name.endswith("_total"):
        raise ValueError(f"{name}: a counter's name ends in _total")
    return Metric(name, help, "counter", labels, True)


class Metrics(list[Metric]):
    """A collector's families, in the order in which they are declared."""

    def gauge(self, name: str, help: str, *labels: str, additive: bool = False) -> Metric:
        self.append(declare_gauge(name, help, *labels, additive=additive))
        return self[-1]

    def counter(self, name: str, help: str, *labels: str) -> Metric:
        self.append(declare_counter(name, help, *labels))
        return self[-1]


class _OverflowKeys:
    """Chooses the overflow series of a label set, within a bound.

    It keeps the cause and the namespace if it can, then only the cause, and then no label.
    """

    def __init__(self, metric: Metric, limit: int) -> None:
        self._metric = metric
        self._max_keys = limit // _OVERFLOW_DIVISOR
        masks = (
            tuple(label in names for label in metric.labels)
            for names in ((*_CAUSE_LABELS, _NAMESPACE_LABEL), _CAUSE_LABELS)
        )
        # The keys in use, by the labels that they keep. A key that kept every label would not be an overflow series.
        self._keys: dict[tuple[bool, ...], set[Labels]] = {mask: set() for mask in masks if any(mask) and not all(mask)}

    def reserve_keys(self, key: Labels, previous: Container[Labels]) -> None:
        """Reserves those overflow series of `key` that are in `previous`, so that other label sets cannot take them."""
        for overflow_key, keys in self._iter_candidates(key):
            if overflow_key in previous and len(keys) < self._max_keys:
                keys.add(overflow_key)

    def assign_key(self, key: Labels) -> Labels:
        for overflow_key, keys in self._iter_candidates(key):
            if overflow_key in keys or len(keys) < self._max_keys:
                keys.add(overflow_key)
                return overflow_key
        return self._metric.overflow_key

    def _iter_candidates(self, key: Labels) -> Iterator[tuple[Labels, set[Labels]]]:
        for mask, keys in self._keys.items():
            yield tuple([value if is_kept else OVERFLOW for value, is_kept in zip(key, mask, strict=True)]), keys

    def release_key(self, overflow_key: Labels) -> None:
        for keys in self._keys.values():
            keys.discard(overflow_key)


class LabeledCounter:
    """A counter's values between reports. Label sets that exceed `max_series` are counted in overflow series.

    It cannot evict a series, whose value would be lost or counted twice. So the last tenth of `max_series` is reserved
    for causes and namespaces that have few series.
    """

    def __init__(self, metric: Metric, max_series: int, clock: Clock, retention_seconds: float | None = None) -> None:
        self.metric = metric
        self._max_series = max_series
        self._clock = clock
        self._retention_seconds = retention_seconds
        self._values: dict[Labels, float] = {}
        self._update_times: dict[Labels, float] = {}
        self._overflow_keys = _OverflowKeys(metric, max_series)
        self.overflow_series: set[Labels] = set()
        self._get_cause = metric.build_label_getter(*_CAUSE_LABELS)
        self._get_namespace = metric.build_label_getter(_NAMESPACE_LABEL)
        has_groups = not {*_CAUSE_LABELS, _NAMESPACE_LABEL}.isdisjoint(metric.labels)
        self._reserve = max_series // _RESERVE_DIVISOR if has_groups else 0
        # By cause and then namespace, without the overflow series.
        self._series_counts: dict[Hashable, Counter[Hashable]] = {}

    def add(self, amount: float = 1, /, **labels: str) -> None:
        key = self.metric.build_key(labels)
        if key not in self._values:
            if self._has_capacity(key):
                self._series_counts.setdefault(self._get_cause(key), Counter())[self._get_namespace(key)] += 1
            elif (key := self._overflow_keys.assign_key(key)) not in self._values:
                self.overflow_series.add(key)
        self._values[key] = self._values.get(key, 0) + amount
        self._update_times[key] = self._clock.get_monotonic_time()

    def values(self) -> dict[Labels, float]:
        if self._retention_seconds is not None:
            cutoff_time = self._clock.get_monotonic_time() - self._retention_seconds
            for key in [key for key, update_time in self._update_times.items() if update_time < cutoff_time]:
                self._evict_series(key)
        return dict(self._values)

    def _has_capacity(self, key: Labels) -> bool:
        free_count = self._max_series - len(self._values) + len(self.overflow_series)
        counts = self._series_counts.get(self._get_cause(key), Counter())
        return free_count > self._reserve or free_count > max(len(counts), counts[self._get_namespace(key)])

    def _evict_series(self, key: Labels) -> None:
        del self._values[key], self._update_times[key]
        self._overflow_keys.release_key(key)
        if key in self.overflow_series:
            self.overflow_series.remove(key)
            return
        counts, namespace = self._series_counts[self._get_cause(key)], self._get_namespace(key)
        counts[namespace] -= 1
        if not counts[namespace]:
            del counts[namespace]


class Samples:
    """The series of one report. A family that is never written to is absent, which means unknown."""

    def __init__(self) -> None:
        self._families: dict[Metric, dict[Labels, float]] = {}
        # The number of overflow series of each family that a LabeledCounter has capped already.
        self._counter_overflow: dict[Metric, int] = {}

    def set(self, metric: Metric, value: float, /, **labels: str) -> None:
        self._families.setdefault(metric, {})[metric.build_key(labels)] = value

    def add(self, metric: Metric, amount: float = 1, /, **labels: str) -> None:
        series = self._families.setdefault(metric, {})
        key = metric.build_key(labels)
        series[key] = series.get(key, 0) + amount

    def add_all(self, samples: Iterable[Sample]) -> None:
        """Adds `samples`. Duplicates of a series are summed in an additive family. Otherwise the minimum is used."""
        for metric, key, value in samples:
            series = self._families.setdefault(metric, {})
            series[key] = series.get(key, 0) + value if metric.additive else min(value, series.get(key, value))

    def get_family(self, metric: Metric) -> Mapping[Labels, float]:
        return self._families.get(metric, {})

    def iter_gauges(self, *, is_zero: bool) -> Iterator[tuple[Metric, Labels]]:
        for metric, series in self._families.items():
            if metric.type == "gauge":
                yield from ((metric, key) for key, value in series.items() if (value == 0) is is_zero)

    def remove_series(self, series: Iterable[tuple[Metric, Labels]]) -> None:
        copied_metrics = set()
        for metric, key in series:
            if key in self.get_family(metric):
                if metric not in copied_metrics:
                    # The caller of `put_family` may have cached the dictionary.
                    self._families[metric] = dict(self._families[metric])
                    copied_metrics.add(metric)
                del self._families[metric][key]
                if not self._families[metric]:
                    del self._families[metric]

    def merge(self, other: Samples) -> None:
        """Copies another report's series, which is much faster than setting unchanged ones again."""
        for metric, series in other._families.items():
            self._families.setdefault(metric, {}).update(series)
        self._counter_overflow |= other._counter_overflow

    def put_family(self, metric: Metric, series: dict[Labels, float]) -> None:
        """Sets a whole family, keyed by `Metric.build_key`, where a call for each series would be too slow."""
        if series:
            self._families[metric] = series

    def add_counter(self, labeled_counter: LabeledCounter) -> None:
        if values := labeled_counter.values():
            self._families[labeled_counter.metric] = values
            self._counter_overflow[labeled_counter.metric] = len(labeled_counter.overflow_series)

    def iter_capped_families(
        self, limit: int, previous: Mapping[Metric, Mapping[Labels, float]] = frozendict()
    ) -> Iterator[tuple[Metric, dict[Labels, float], int]]:
        """Yields each family, at most `limit` of its series plus overflow series, and the number of series beyond.

        `previous` has the series that the last diagnosis yielded, which are preferred so that alerts do not flap.
        """
        for metric, series in self._families.items():
            if metric in self._counter_overflow:
                yield metric, series, self._counter_overflow[metric]
            elif len(series) <= limit or not metric.labels:
                yield metric, series, int(bool(metric.labels) and metric.overflow_key in series)
            else:
                yield metric, _cap_family(metric, series, limit, previous.get(metric, {})), len(series) - limit


def _cap_family(
    metric: Metric, series: dict[Labels, float], limit: int, previous: Mapping[Labels, float]
) -> dict[Labels, float]:
    keys = _sort_by_fair_share(metric, series, previous)
    capped = {key: series[key] for key in keys[:limit]}
    if metric.additive:
        get_group = metric.build_label_getter(*_CAUSE_LABELS, _NAMESPACE_LABEL)
        groups: dict[Hashable, list[Labels]] = {}
        for key in keys[limit:]:
            groups.setdefault(get_group(key), []).append(key)
        overflow_keys = _OverflowKeys(metric, limit)
        for group in groups.values():
            overflow_keys.reserve_keys(group[0], previous)
        for group in groups.values():
            key = overflow_keys.assign_key(group[0])
            capped[key] = capped.get(key, 0) + sum(map(series.__getitem__, group))
    return capped


def _sort_by_fair_share(metric: Metric, keys: Iterable[Labels], previous: Mapping[Labels, float]) -> list[Labels]:
    """Orders `keys` round-robin by cause, and within a cause by namespace, in linear time. Effects come last."""
    get_cause, get_namespace = metric.build_label_getter(*_CAUSE_LABELS), metric.build_label_getter(_NAMESPACE_LABEL)
    get_parent, is_previous = metric.build_label_getter(_PARENT_LABEL), previous.__contains__
    # By whether the series is an effect, then by cause, then by namespace.
    groups: dict[bool, dict[Hashable, dict[Hashable, list[Labels]]]] = {False: {}, True: {}}
    for key in _move_to_front(keys, is_previous):
        groups[bool(get_parent(key))].setdefault(get_cause(key), {}).setdefault(get_namespace(key), []).append(key)
    ordered = []
    for by_cause in groups.values():
        cause_keys = [_interleave_keys([*by_namespace.values()], is_previous) for by_namespace in by_cause.values()]
        ordered += _interleave_keys(cause_keys, is_previous)
    return ordered


def _interleave_keys(groups: Sequence[list[Labels]], is_preferred: Callable[[Labels], bool]) -> list[Labels]:
    """Returns the first key of each of `groups`, then the second, and so on. Preferred keys lead each round."""
    ordered: list[Labels] = []
    index = 0
    while len(groups) > 1:
        ordered += _move_to_front([group[index] for group in groups], is_preferred)
        index += 1
        groups = [group for group in groups if len(group) > index]
    return ordered + groups[0][index:] if groups else ordered


def _move_to_front[T](items: Iterable[T], predicate: Callable[[T], bool]) -> list[T]:
    """Returns the `items` that satisfy `predicate` and then the others, each in their original order."""
    front: list[T] = []
    back: list[T] = []
    for item in items:
        (front if predicate(item) else back).append(item)
    return front + back


def split_at_cap[K, V](series: dict[K, V], limit: int) -> tuple[dict[K, V], list[V]]:
    """Returns the first `limit` of `series`, and the values of the remainder."""
    if len(series) <= limit:
        return series, []
    return dict(islice(series.items(), limit)), list(islice(series.values(), limit, None))
