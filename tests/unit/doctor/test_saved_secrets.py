"""`doctor --save` on a simulated cluster that has a secret wherever a real one can."""

import copy

from gpustall.demo.cluster_state import ClusterState
from gpustall.demo.slurmrestd import Slurmrestd
from tests.support.doctor import get_findings

SECRET = "hunter2-s3cr3t"
CREDENTIALS = f" token={SECRET} https://user:a/{SECRET}@example.com {{'password': '{SECRET}'}} --token {SECRET}"


def inject_secret(value):
    if isinstance(value, list):
        for item in value:
            inject_secret(item)
    elif isinstance(value, dict):
        inject_secret(list(value.values()))
        for container in value.get("containers", ()):
            container |= {"env": [{"name": "A", "value": SECRET}], "command": [SECRET], "args": [SECRET]}
        if isinstance(value.get("metadata"), dict):
            last_applied = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "example.com/key": SECRET}
            value["metadata"]["annotations"] = value["metadata"].get("annotations", {}) | last_applied
        if value.get("message"):
            value["message"] += CREDENTIALS
        if "exitCode" in value and value.get("reason") != "StartError":
            value["message"] = f"a log line of {SECRET}"
    return value


def test_what_is_saved_has_no_secret_and_gives_the_same_findings(tmp_path, monkeypatch):
    put, jobs = ClusterState.put, Slurmrestd._iter_jobs
    private = dict.fromkeys(("submit_line", "command", "comment", "current_working_directory"), SECRET)
    monkeypatch.setattr(ClusterState, "put", lambda state, item: put(state, inject_secret(copy.deepcopy(item))))
    monkeypatch.setattr(Slurmrestd, "_iter_jobs", lambda server: (job | private for job in jobs(server)))

    nodes = Slurmrestd._iter_nodes
    monkeypatch.setattr(
        Slurmrestd, "_iter_nodes", lambda server: (node | {"reason": CREDENTIALS} for node in nodes(server))
    )

    live_findings = get_findings("--demo", "--save", tmp_path)

    saved = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert [name for name, text in saved.items() if SECRET in text] == []
    assert all("token=redacted" in saved[name] for name in ("events.json", "pods.json", "slurm-nodes.json"))
    assert [finding["id"] for finding in get_findings(tmp_path)] == [finding["id"] for finding in live_findings]
