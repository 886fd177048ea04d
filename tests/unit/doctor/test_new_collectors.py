"""`doctor` reads and saves whatever a collector declares."""

import json
import shutil
from dataclasses import replace

import pytest

from gpustall.collectors.base import SlotReader
from gpustall.collectors.registry import load_collector_types
from gpustall.collectors.scale_in.collector import COLLECTOR
from gpustall.domain.events import EVENTS
from gpustall.domain.objects import Kind, Record, WireObject, extract_record_fields
from tests.support.doctor import run_doctor
from tests.support.recordings import FIXTURES

WIDGETS = Kind(
    kind="Widget",
    group="example.com",
    plural="widgets",
    wire_type=WireObject,
    convert=lambda wire: Record(**extract_record_fields(wire.metadata)),
    versions=("v1", "v1beta1"),
    is_custom=True,
)
QUEUE_NAMES = replace(
    WIDGETS, kind="Queue", group="scheduling.volcano.sh", plural="queues", versions=("v1beta1",), is_namespaced=False
)


@pytest.fixture
def add_kinds(monkeypatch):
    """Returns a function that adds kinds to a collector, and returns their objects' names at its last diagnosis."""

    def add(*kinds):
        seen, report_steps = {}, COLLECTOR.build_report

        def record_names(self, now):
            for kind in kinds:
                store = self.snapshot.objects(kind)
                seen[kind] = None if store is None else sorted(record.name for record in store)
            return report_steps(self, now)

        monkeypatch.setattr(COLLECTOR, "kinds", (*COLLECTOR.kinds, *kinds))
        monkeypatch.setattr(COLLECTOR, "build_report", record_names)
        return seen

    return add


def make_typed_list(api_version, kind, name, **fields):
    item = {"metadata": {"name": name, "namespace": "a"}, **fields}
    return json.dumps({"apiVersion": api_version, "kind": f"{kind}List", "items": [item]}) + "\n"


def test_a_kind_is_read_in_every_version_of_its_group(add_kinds):
    seen = add_kinds(WIDGETS)
    versions = {"new": "example.com/v1", "old": "example.com/v1beta1", "foreign": "example.org/v1"}
    run_doctor("-", stdin="".join(make_typed_list(version, "Widget", name) for name, version in versions.items()))
    assert seen[WIDGETS] == ["new", "old"]


def test_events_are_read_from_both_groups_and_set_the_clock(add_kinds):
    seen = add_kinds(EVENTS)
    common = {"type": "Warning", "reason": "FailedMount", "eventTime": None}
    core = make_typed_list("v1", "Event", "one", involvedObject={"kind": "Pod", "name": "p"}, **common)
    series = {"count": 2, "lastObservedTime": "2026-01-05T10:00:00.000000Z"}
    new = make_typed_list(
        "events.k8s.io/v1", "Event", "two", regarding={"kind": "Pod", "name": "q"}, series=series, **common
    )
    assert "as of 2026-01-05T10:00:00Z" in run_doctor("-", stdin=core + new).output
    assert seen[EVENTS] == ["one", "two"]


def test_no_two_collectors_declare_the_same_objects_differently():
    """A file's object becomes a record of one kind, and `--save` writes one file for it."""
    kinds = {kind for collector_type in load_collector_types() for kind in collector_type.kinds}
    assert len({(kind.group, kind.kind) for kind in kinds}) == len(kinds)


def test_kubectls_empty_list_is_no_failure(tmp_path):
    (tmp_path / "events.json").write_text('{"apiVersion": "v1", "items": [], "kind": "List"}')
    assert run_doctor("-", tmp_path / "events.json", stdin=make_typed_list("v1", "Node", "n")).exit_code == 0


def test_the_hint_names_a_new_kind(add_kinds):
    add_kinds(WIDGETS)
    assert "widgets.example.com" in run_doctor("-", stdin="NAME   AGE\nw      1m\n").output


def test_json_that_is_not_objects_goes_to_the_collector_that_recognises_it(monkeypatch, tmp_path):
    loaded, text = [], json.dumps({"jobs": [{"name": "é" * 99, "kind": "x"}] * 5000}, indent=2, ensure_ascii=False)
    monkeypatch.setattr(SlotReader, "can_load", lambda self, head: b'"jobs": [' in head[:20])
    monkeypatch.setattr(SlotReader, "load", lambda self, chunks: loaded.append(b"".join(chunks)))
    (tmp_path / "jobs").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    run_doctor("-", tmp_path / "jobs", stdin=text)
    assert loaded == [text.encode()] * 2


def test_a_saved_directory_that_lacks_a_new_kind_gives_the_same_result(add_kinds):
    before = run_doctor("-o", "json", FIXTURES / "saved-look-1")
    seen = add_kinds(WIDGETS, EVENTS)
    after = run_doctor("-o", "json", FIXTURES / "saved-look-1")
    assert seen == {WIDGETS: None, EVENTS: None}
    assert (after.exit_code, after.stderr) == (before.exit_code, "")
    assert json.loads(after.stdout)["findings"] == json.loads(before.stdout)["findings"]
    assert run_doctor("-n", "keda", FIXTURES / "saved-look-1").exit_code == 0


def test_a_new_kind_can_be_passed_beside_a_saved_directory(add_kinds):
    seen = add_kinds(WIDGETS)
    run_doctor(FIXTURES / "saved-look-1", "-", stdin=make_typed_list("example.com/v1", "Widget", "w"))
    assert seen[WIDGETS] == ["w"]


def test_an_emptied_file_in_a_saved_directory_is_not_an_empty_list(tmp_path):
    shutil.copytree(FIXTURES / "saved-look-1", tmp_path / "copy")
    (tmp_path / "copy" / "nodes.json").write_text("")
    result = run_doctor("-o", "json", tmp_path / "copy")
    assert "nodes.json: it is empty" in result.stderr
    assert "no_nodes" not in {finding["cause"] for finding in json.loads(result.stdout)["findings"]}


def test_a_new_kind_is_saved_and_loaded(add_kinds, tmp_path):
    seen = add_kinds(QUEUE_NAMES)
    run_doctor("--demo", "--collector.disable-defaults", "--collector.scale_in", "--save", tmp_path)
    live = seen.pop(QUEUE_NAMES)
    run_doctor(tmp_path)
    assert live and seen[QUEUE_NAMES] == live
