"""Messages and node states from outside the recordings, with every collector on.

A case's `source` credits the public report or page that it is shortened from. Cases without one are model-written.
Every `root` is model-labelled, and `also` is a second cause that the message equally allows.
"""

import json
from pathlib import Path

import pytest

from tests.support.doctor import list_causes
from tests.unit.field.builders import diagnose_case

CASES = [json.loads(line) for line in Path(__file__).with_name("messages.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['form']}: {case['text'][-50:]}")
def test_a_message_has_one_root_cause(case):
    roots = [finding for finding in diagnose_case(case) if not finding["caused_by"]]
    assert list_causes(roots) in ([[case["root"]], [case.get("also")]] if case["root"] else [[]])
    if "node" in case:
        assert bool(roots[0]["node"]) == case["node"]
    if "outlook" in case:
        assert roots[0]["outlook"] == case["outlook"]
    if case.get("outlook") == "stuck":
        assert "Wait for" not in roots[0]["remedy"]
