"""Each fault gets an accepted root cause at the time of its snapshot.

One case is built here. The samples of Cloud-OpsBench are added where ../shared/findings/benchmark exists.
"""

import json

import pytest

from tests.support.doctor import get_findings
from tests.support.recordings import FULL_SET_DIRECTORY, read_recording
from tests.support.startup_builders import (
    NOT_FOUND,
    format_time_ago,
    make_gpu_node,
    make_waiting_container,
    make_workload_pod,
)

SAMPLE_DIRECTORY = FULL_SET_DIRECTORY.parent / "findings" / "benchmark"


def list_cases():
    pod = make_workload_pod("web-0", "a", make_waiting_container("ErrImagePull", NOT_FOUND), age=90, gpus=0)
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": [make_gpu_node("a"), pod]})
    cases = [pytest.param(listing, format_time_ago(0), ["image_not_found"], id="mistyped-tag")]
    expected_path = SAMPLE_DIRECTORY / "answers.json"
    for name, expected in json.loads(expected_path.read_text()).items() if expected_path.exists() else ():
        listing = read_recording(SAMPLE_DIRECTORY / "cases" / f"{name}.json")
        cases.append(pytest.param(listing, expected["at"], expected["accepted"], id=name))
    return cases


@pytest.mark.parametrize(("listing", "snapshot_time", "accepted_causes"), list_cases())
def test_every_root_cause_of_a_fault_is_an_accepted_one(listing, snapshot_time, accepted_causes):
    findings = get_findings(f"--at={snapshot_time}", "-", stdin=listing)
    root_causes = {finding["cause"] for finding in findings if not finding["caused_by"]}
    assert root_causes and root_causes <= set(accepted_causes)
