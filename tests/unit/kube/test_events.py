import itertools
import json
import random

import msgspec
import pytest

from gpustall.core.clock import ManualClock
from gpustall.doctor.documents import Document
from gpustall.doctor.objects import ObjectPool
from gpustall.domain import events as events_module
from gpustall.domain.events import EVENTS, events_of, events_with_reason
from gpustall.domain.snapshot import Snapshot
from tests.support.harness import parse_timestamp

NAMES = itertools.count()


def format_timestamp(minute):
    return f"2026-01-05T10:{minute:02}:00Z"


def make_event(reason, message="text", minute=0, *, pod="p", uid="u", type="Warning", component="kubelet", **fields):
    return {
        "metadata": {"namespace": "a", "name": f"{pod}.{next(NAMES)}"},
        "involvedObject": {"kind": "Pod", "namespace": "a", "name": pod, "uid": uid},
        "type": type,
        "reason": reason,
        "message": message,
        "source": {"component": component},
        "firstTimestamp": format_timestamp(minute),
        "lastTimestamp": format_timestamp(minute),
        **fields,
    }


def convert_event(item):
    return EVENTS.convert(msgspec.convert(item, EVENTS.wire_type))


def make_store(*items):
    store = Snapshot(ManualClock(0)).get_store(EVENTS)
    for item in items:
        store.put(convert_event(item))
    return store


def list_messages(store, uid="u"):
    return [event_record.message for event_record in events_of(store, "Pod", "a", "p", uid)]


def test_only_the_latest_event_per_key_is_stored_in_any_order_of_arrival():
    items = [
        make_event("FailedCreatePodSandBox", "sandbox 1", 1),
        make_event("FailedCreatePodSandBox", "(combined from similar events): sandbox 2", 9),
        make_event("Failed", "Failed to pull image: not found", 2),
        make_event("Failed", "Error: ImagePullBackOff", 3),
        make_event("Unhealthy", "Liveness probe failed", 4),
        make_event("Unhealthy", "Readiness probe failed", 5),
        make_event("FailedScheduling", "no instance type", 6, component="karpenter"),
        make_event("FailedScheduling", "0/1 nodes", 7, component="default-scheduler"),
        make_event("Started", "routine", 8, type="Normal"),
        make_event("FailedMount", "of an earlier pod", 10, uid="earlier"),
    ]
    for seed in range(20):
        store = make_store(*random.Random(seed).sample(items, len(items)))
        assert list_messages(store) == [
            "sandbox 2",
            "0/1 nodes",
            "no instance type",
            "Readiness probe failed",
            "Liveness probe failed",
            "Failed to pull image: not found",
        ]
        (sandbox,) = events_with_reason(store, "FailedCreatePodSandBox")
        assert (sandbox.first_seen, sandbox.last_seen) == (
            parse_timestamp(format_timestamp(1)),
            parse_timestamp(format_timestamp(9)),
        )
    assert list_messages(store, "earlier") == ["of an earlier pod"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"firstTimestamp": format_timestamp(1), "lastTimestamp": format_timestamp(5), "count": 7}, (1, 5, 7)),
        ({"eventTime": "2026-01-05T10:01:00.000000Z", "lastTimestamp": None}, (1, 1, 1)),
        (
            {"eventTime": format_timestamp(1), "series": {"count": 7, "lastObservedTime": format_timestamp(5)}},
            (1, 5, 7),
        ),
        (
            {
                "deprecatedFirstTimestamp": format_timestamp(1),
                "deprecatedLastTimestamp": format_timestamp(5),
                "deprecatedCount": 7,
            },
            (1, 5, 7),
        ),
        ({"eventTime": "0001-01-01T00:00:00Z"}, (3, 3, 1)),
    ],
)
def test_every_form_of_time_and_count(fields, expected):
    event_record = convert_event({"metadata": {"name": "e", "creationTimestamp": format_timestamp(3)}, **fields})
    assert (event_record.first_seen, event_record.last_seen, event_record.count) == (
        parse_timestamp(format_timestamp(expected[0])),
        parse_timestamp(format_timestamp(expected[1])),
        expected[2],
    )


def test_a_pull_outlives_its_event_only_while_it_has_no_outcome():
    pulling, pulled = (
        make_event("Pulling", "pulling", 1, type="Normal"),
        make_event("Pulled", "pulled", 1, type="Normal"),
    )
    store = make_store(pulling)
    store.delete(convert_event(pulling).key)
    assert list_messages(store) == ["pulling"]
    store.put(convert_event(pulled))
    assert list_messages(store) == ["pulled", "pulling"]
    store.delete(convert_event(pulled).key)
    assert list(store) == []


def test_at_the_limit_progress_goes_first_and_then_the_oldest_warnings(monkeypatch):
    monkeypatch.setattr(events_module, "MAX_EVENTS", 20)
    pulls = [make_event("Pulled", minute=59, pod=f"ok-{n}", type="Normal") for n in range(10)]
    store = make_store(*pulls, *(make_event("FailedMount", minute=n, pod=f"p{n}") for n in range(25)))
    assert {event_record.involved.name for event_record in store} == {f"p{n}" for n in range(5, 25)}
    assert store.sources[""].skipped_count == 5


@pytest.mark.parametrize(
    "text",
    [
        "Get http://me:hunter2@db/health",
        "Get http://db/health?token=hunter2",
        "Exec lifecycle hook ([mysql --password=hunter2]) failed",
        'probe failed: {"api_key": "hunter2"}',
        "curl -H 'Authorization: Bearer hunter2hunter2hunter2'",
    ],
)
def test_what_is_saved_has_no_credentials(text):
    assert "hunter2" not in json.dumps(
        msgspec.to_builtins(msgspec.convert(make_event("Unhealthy", text), EVENTS.wire_type))
    )


def test_a_long_message_keeps_its_start_and_its_root_cause():
    end = 'failed to fetch anonymous token: secret "db" not found'
    message = convert_event(make_event("Failed", "Failed to pull " + "x" * 100_000 + end)).message
    assert (len(message), message[:14], message[-len(end) :]) == (2000, "Failed to pull", end)


def test_a_file_can_hold_either_api_form():
    newer = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"namespace": "a", "name": "newer"},
        "regarding": {"kind": "Pod", "namespace": "a", "name": "p", "uid": "u"},
        "type": "Warning",
        "reason": "FailedScheduling",
        "note": "of events.k8s.io",
        "eventTime": format_timestamp(2),
        "series": {"count": 2, "lastObservedTime": format_timestamp(7)},
    }
    pool, snapshot = ObjectPool([EVENTS]), Snapshot(ManualClock(0))
    items = [newer, {"apiVersion": "v1", "kind": "Event"} | make_event("FailedMount", "of v1", 1)]
    pool.add_parts(map(Document, items), pytest.fail)
    pool.fill_snapshot(snapshot, saved_kinds=())
    assert list_messages(snapshot.objects(EVENTS)) == ["of events.k8s.io", "of v1"]
    assert pool.clocks.latest_time == parse_timestamp(format_timestamp(7))


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_changes_leaves_one_event_per_key_within_the_limit(monkeypatch, seed):
    monkeypatch.setattr(events_module, "MAX_EVENTS", 20)
    rng, store = random.Random(seed), make_store()
    for _ in range(1000):
        name, pod = f"e{rng.randrange(60)}", f"p{rng.randrange(8)}"
        if rng.random() < 0.3:
            store.delete(("a", name))
            continue
        reason = rng.choice(["Pulling", "Pulled", "Failed", "FailedMount"])
        store.put(
            convert_event(
                make_event(reason, minute=rng.randrange(60), pod=pod, metadata={"namespace": "a", "name": name})
            )
        )
        stored_keys = [(event_record.involved.name, event_record.reason) for event_record in store]
        assert len(set(stored_keys)) == len(stored_keys) <= 20
        assert set(events_of(store, "Pod", "a", pod)) == {
            event_record for event_record in store if event_record.involved.name == pod
        }
