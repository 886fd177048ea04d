"""The inputs of the golden files. Each area is a function that yields (title, text) for its cases."""

import json
import tempfile
from pathlib import Path

from gpustall.collectors.registry import load_cluster_collector_types
from gpustall.core.clock import format_rfc3339
from tests.support.doctor import run_doctor
from tests.support.harness import CollectorHarness, group_by_kind, parse_timestamp
from tests.support.recordings import FIXTURES, read_recording
from tests.unit.golden.rendering import render_abridged, render_complete

# Later than every recorded log, whose lines have no year.
AFTER_THE_LOGS = "--at=2026-12-26T00:00:00Z"


def iter_demo_cases():
    yield "The demo, as saved by 0.1.0", render_complete(*_run_doctor(FIXTURES / "saved-demo-0.1.0"))
    yield "saved-look-1", render_abridged(*_run_doctor(FIXTURES / "saved-look-1"))


def iter_scheduling_cases():
    for name, recorded in _iter_recordings("kubernetes/recordings/scheduler-*"):
        nodes = [node | {"apiVersion": "v1", "kind": "Node"} for node in recorded["nodes"]]
        pods = [case["pod"] for case in recorded["cases"]]
        yield name, _render_single_run([*nodes, *pods])
        if "1.34" in name:
            yield f"{name}, without nodes", _render_single_run(pods)
            yield f"{name}, watched", _render_continuous_run([*nodes, *pods])


def iter_admission_cases():
    for name, recorded in _iter_recordings("kubernetes/recordings/kubelet-*"):
        pods = [case["pod"] for case in recorded["cases"]]
        yield name, _render_single_run(pods)
        if "1.34" in name:
            yield f"{name}, watched", _render_continuous_run(pods)


def iter_keda_cases():
    for version in sorted((FIXTURES / "keda/recordings").iterdir()):
        scalers = {}
        for name, recorded in _iter_recordings(f"keda/recordings/{version.name}/*"):
            # Some cases are the same object at different times, so each is named after its case.
            scalers[name] = recorded["object"]
            scalers[name]["metadata"]["name"] = name
            # In one namespace, those with the same target would compete for it.
            scalers[name]["metadata"]["namespace"] = name
        yield version.name, _render_single_run(list(scalers.values()))


def iter_volcano_cases():
    for scenario in sorted((FIXTURES / "volcano/recordings").iterdir()):
        logs = sorted(scenario.glob("*.log.gz"))
        objects = sorted(path for path in scenario.glob("*.json.gz") if not path.name.startswith("truth"))
        yield scenario.name, render_abridged(*_run_doctor(*logs, *objects, *([] if objects else [AFTER_THE_LOGS])))
    files = [
        FIXTURES / f"volcano/recordings/v1.15-mixed-v3/{n}.json.gz" for n in ("nodes", "queues", "podgroups", "pods")
    ]
    lists = [json.loads(read_recording(path)) for path in files]
    objects = [{"kind": listing["kind"].removesuffix("List")} | item for listing in lists for item in listing["items"]]
    yield "v1.15-mixed-v3, watched without logs", _render_continuous_run(objects)


def iter_slurm_cases():
    for scenario in sorted((FIXTURES / "slurm/recordings").glob("*/*")):
        files = sorted(scenario.glob("*.prom*")) or sorted(scenario.glob("jobs.http*"))
        if files and scenario.name != "large":
            flags = ["--slurm.names=normalised", AFTER_THE_LOGS]
            if scenario.name == "mixed":
                flags += ["--slurm.names=native,legacy", "--slurm.per-node", "--slurm.per-user"]
            yield f"{scenario.parent.name}/{scenario.name}", render_abridged(*_run_doctor(*files, *flags))


def iter_slurm_queue_cases():
    for scenario in sorted(FIXTURES.glob("slurmrestd/recordings/*/answers.json*")):
        files = [scenario.with_name(f"{name}.json.gz") for name in ("jobs", "nodes", "partitions")]
        collector_flags = ("--collector.disable-defaults", "--collector.slurm_queue")
        yield (
            scenario.parent.name,
            (render_complete if scenario.parent.name == "scaled-in" else render_abridged)(
                *_run_doctor(*files, *collector_flags)
            ),
        )


AREAS = {
    "demo": iter_demo_cases,
    "scheduling": iter_scheduling_cases,
    "admission": iter_admission_cases,
    "keda": iter_keda_cases,
    "volcano": iter_volcano_cases,
    "slurm": iter_slurm_cases,
    "slurm_queue": iter_slurm_queue_cases,
}


def render_area(area):
    return "".join(f"==== {title}\n{text}\n" for title, text in AREAS[area]())


def _iter_recordings(pattern):
    # Not `list_recordings`: the golden files must not depend on files outside the checkout.
    for path in sorted(FIXTURES.glob(pattern)):
        yield path.name.removesuffix(".gz").removesuffix(".json"), json.loads(read_recording(path))


def _run_doctor(*arguments):
    document, metrics = (run_doctor(f"--output={output}", *arguments).stdout for output in ("json", "metrics"))
    return json.loads(document.replace(f"{FIXTURES}/", "")), metrics


def _get_last_creation_time(objects):
    return max(parse_timestamp(item["metadata"]["creationTimestamp"]) for item in objects)


def _render_single_run(objects):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "objects.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return render_abridged(*_run_doctor(path, f"--at={format_rfc3339(_get_last_creation_time(objects) + 300)}"))


def _render_continuous_run(objects):
    """Returns what `serve` reports after it has watched `objects` for five minutes."""
    types = [collector_type for collector_type in load_cluster_collector_types() if collector_type.kinds]
    kinds = [kind for collector_type in types for kind in collector_type.kinds]
    harness = CollectorHarness(*types, objects=group_by_kind(objects, kinds), now=_get_last_creation_time(objects))
    for _ in range(10):
        harness.diagnose()
        harness.clock.advance(30)
    diagnosis = harness.diagnose()
    return render_abridged(diagnosis.document, diagnosis.render_exposition().decode())
