"""Staged clusters, with the expectations that their answers give."""

import json
from pathlib import Path

import pytest

from tests.support.doctor import get_findings, get_why_result, run_why

DIRECTORY = Path(__file__).parents[2] / "fixtures/outlook"


@pytest.mark.parametrize(
    ("name", "outlook", "root_cause", "lost_gpus", "texts"),
    [
        ("gang-larger-than-pool", "stuck", "insufficient_gpu", 24, ["needs 4 pods", "can hold only 3"]),
        ("gang-mutual-deadlock", "stuck", "gang_deadlock", 32, ["run-a has 2 of 3", "run-b has 2 of 3", "suspend job"]),
        ("gpus-stranded-by-cpu", "queued", "insufficient_cpu", 0, ["16 GPUs", "move etl/tokenize-1 off cpu-1"]),
        ("lost-gpu-one-of-three-nodes", "queued", "gpus_unallocatable", 1, ["repairing these nodes would start it"]),
        ("gpus-held-by-deployment", "stuck", "insufficient_gpu", 0, ["deployment ml/serve (8, for 30d"]),
        ("quota-held-by-deployment", "stuck", "quota_exhausted", 0, ["deployment ml/serve (8, for 30d"]),
    ],
)
def test_scenario(name, outlook, root_cause, lost_gpus, texts):
    metadata = json.loads((DIRECTORY / name / "answer.json").read_text())
    inputs = DIRECTORY / name / "objects.json", f"--at={metadata['time']}"
    query = metadata["subject"], "-n", metadata["namespace"]
    assert get_why_result(*query, *inputs)["outlook"] == outlook
    output = " ".join(run_why(*query, *inputs).output.split())
    assert [text for text in texts if text not in output] == []
    (root,) = (finding for finding in get_findings(*inputs) if not finding["caused_by"])
    assert (root["cause"], root["gpus"]) == (root_cause, lost_gpus)
