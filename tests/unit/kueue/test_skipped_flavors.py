"""Kueue resumes its flavor scan, so a message can omit a flavor that fits."""

import pytest

from tests.unit.kueue.builders import (
    create_harness,
    format_quota_too_small,
    format_unassigned,
    get_diagnoses,
    make_cluster_queue,
    make_local_queue,
    make_manifest,
    make_pod_set,
    make_workload,
)

QUEUED, STUCK = ("queue_quota_in_use", "queued"), ("queue_quota_too_small", "stuck")


@pytest.mark.parametrize(
    ("quotas", "selector", "expected"),
    [
        ({"h100": 8, "a100": 4}, {}, QUEUED),
        ({"h100": 7, "a100": 4}, {}, STUCK),
        ({"h100": 8, "a100": 4}, {"pool": "a100"}, STUCK),
        ({"a100": 4, "h100": 8}, {}, QUEUED),
    ],
    ids=["fits", "too small", "not selected", "later flavor"],
)
def test_a_workload_that_fits_a_skipped_flavor_is_queued(quotas, selector, expected):
    pod_set = make_pod_set(8)
    pod_set["template"]["spec"]["nodeSelector"] = selector
    harness = create_harness(
        make_workload(message=format_unassigned(format_quota_too_small()), pod_sets=[pod_set]),
        make_local_queue(),
        make_cluster_queue(quotas=quotas, used=4),
        *(make_manifest("ResourceFlavor", name, "", spec={"nodeLabels": {"pool": name}}) for name in quotas),
    )
    assert list(get_diagnoses(harness).values()) == [expected]
