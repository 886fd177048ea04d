import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.scale_in.controllers import find_controller
from gpustall.collectors.scale_in.costs import parse_cost
from gpustall.domain.pods import PODS
from tests.support.harness import parse_timestamp
from tests.support.recordings import list_recordings, read_recording
from tests.support.scale_in_builders import (
    BUSY,
    BY_LABEL,
    CLONE_SET,
    IDLE,
    REPLICA_SET,
    SLINKY,
    STATEFUL_SET,
    assign_names,
    create_scale_in_harness,
    make_pod_with_cost,
    make_worker_with_cost,
)

RECORDINGS = [
    json.loads(read_recording(path)) for path in list_recordings("kubernetes/recordings/deletion-cost-*.json")
]


def get_deletion_order(pods):
    """Returns the indexes of `pods`, in deletion order."""
    records = [PODS.convert(msgspec.convert(item, PODS.wire_type)) for item in assign_names(pods)]
    order = find_controller(records[0]).sort_for_deletion(records, records, parse_timestamp("2026-01-05T12:00:00Z"))
    return [records.index(record) for record in order]


@pytest.mark.parametrize("recorded", RECORDINGS)
def test_a_cost_is_readable_where_the_api_server_accepts_it(recorded):
    for text, status in recorded["http_status_by_value"].items():
        assert parse_cost(text) == (int(text) if status == 201 else None), text


@given(st.text() | st.integers().map(str))
def test_any_text_is_an_int32_or_no_cost(text):
    cost = parse_cost(text)
    assert cost is None or (cost == int(text) and -(2**31) <= cost < 2**31)


@pytest.mark.parametrize("recorded", RECORDINGS)
@pytest.mark.parametrize(("kind", "owner"), [("deployment", REPLICA_SET), ("statefulset", STATEFUL_SET)])
def test_the_order_is_the_recorded_one(recorded, kind, owner):
    rows = [dict(zip(recorded["row"], row, strict=True)) for row in recorded[f"{kind}_deletion_order"]]
    pods = [make_pod_with_cost(**row | {"node": row["node"] or ""}, owner=owner) for row in reversed(rows)]
    assert get_deletion_order(pods) == list(reversed(range(len(rows))))


def test_a_nodeset_goes_by_health_then_cost_then_cordon_then_deadline_then_ordinal():
    pods = [
        make_worker_with_cost("Idle", 9, ready=False),
        make_worker_with_cost("Mixed", -1, deadline="2026-02-01T00:00:00Z"),
        make_worker_with_cost("Idle", annotations={SLINKY + "pod-cordon": "true"}),
        make_worker_with_cost("Mixed", deadline="2026-01-06T05:00:00+06:00"),
        make_worker_with_cost("Mixed", deadline="2026-01-06T00:00:00Z"),
        *[make_worker_with_cost("Idle")] * 6,
    ]
    assert get_deletion_order(pods) == [0, 1, 2, 10, 9, 8, 7, 6, 5, 3, 4]


@pytest.mark.parametrize(
    ("annotation", "value", "minute", "expected"),
    [
        ("pod-cordon", "true", 59, [0, 1]),
        ("pod-cordon-requested", "true", 59, [0, 1]),
        ("pod-cordon-requested", "false", 59, [1, 0]),
        ("pod-condemned", "2026-01-05T11:00:00Z", 15, [0, 1]),
        ("pod-condemned", "true", 16, [1, 0]),
    ],
)
def test_a_cordon_outranks_a_deadline_and_a_condemned_worker_gains_five_minutes(annotation, value, minute, expected):
    annotations = {SLINKY + annotation: value, SLINKY + "pod-deadline": f"2026-01-06T00:{minute}:00Z"}
    pods = [
        make_worker_with_cost("Mixed", annotations=annotations),
        make_worker_with_cost("Mixed", deadline="2026-01-06T00:10:00Z"),
    ]
    assert get_deletion_order(pods) == expected


def test_a_cloneset_prefers_the_node_with_most_pods_but_leaves_its_oldest_pod_unranked():
    def make_clone_set_pod(node, minute, cost=None, labels=None):
        return make_pod_with_cost(cost, labels, owner=CLONE_SET, node=node, since=f"2026-01-05T08:{minute}:00Z")

    pods = [
        make_clone_set_pod("a", 10),
        make_clone_set_pod("a", 11),
        make_clone_set_pod("a", 12),
        make_clone_set_pod("b", 20),
        make_clone_set_pod("c", 10, -1),
        make_clone_set_pod("d", 10, 9, {"lifecycle.apps.kruise.io/state": "PreparingUpdate"}),
        make_clone_set_pod("e", 10, 9, {"apps.kruise.io/specified-delete": "true"}),
    ]
    assert get_deletion_order(pods) == [6, 5, 4, 2, 1, 3, 0]


def test_the_order_changes_when_two_ages_come_to_share_a_bucket():
    # Buckets end at 2**41 and 2**42 nanoseconds: 37 and 73 minutes.
    harness = create_scale_in_harness(
        [
            make_pod_with_cost(1, BUSY, since="2026-01-05T11:20:00Z"),
            make_pod_with_cost(1, IDLE, since="2026-01-05T11:30:00Z"),
        ],
        settings=BY_LABEL,
    )
    assert harness.get_findings()[0]["objects"] == ["Pod/render/frames-1", "Pod/render/frames-0"]
    harness.clock.advance(600)
    assert harness.get_findings()[0]["objects"] == ["Pod/render/frames-0", "Pod/render/frames-1"]
