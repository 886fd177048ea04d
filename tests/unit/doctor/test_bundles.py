"""Support bundles, which hold every kind of object, and files that redaction has broken."""

import json

import pytest
import yaml

from tests.support.doctor import run_doctor

NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "creationTimestamp": "2026-01-05T10:00:00Z"}}
OWNER = {"apiVersion": "v1", "kind": "Node", "name": "a"}


def make_redacted_object(api_version, kind):
    metadata = {"name": "x", "namespace": "storage", "ownerReferences": [OWNER]}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "status": {"address": "ADDRESS"}}


def as_yaml(value):
    return yaml.safe_dump(value).replace("ADDRESS", "***HIDDEN***:10000")


def as_json(value):
    return json.dumps(value, indent=2).replace('"ADDRESS"', "***HIDDEN***")


def as_list(*items):
    return {"apiVersion": "v1", "items": list(items), "kind": "List"}


ENGINE, POD = make_redacted_object("storage.example.com/v1", "Engine"), make_redacted_object("v1", "Pod")


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "nodes.json").write_text(json.dumps(NODE))
    return tmp_path


@pytest.mark.parametrize("write", [as_yaml, as_json])
@pytest.mark.parametrize(
    "content",
    [ENGINE, [ENGINE], as_list(ENGINE, ENGINE), [make_redacted_object("storage.example.com/v1", "Node")]],
    ids=["object", "array", "list", "a known name in another group"],
)
def test_a_broken_file_of_other_kinds_is_skipped_with_a_note(bundle, write, content):
    (bundle / "other").write_text(write(content))
    for result in (run_doctor(bundle), run_doctor(bundle / "nodes.json", bundle / "other")):
        assert result.exit_code == 0, result.output
        assert "other: the file cannot be parsed and was skipped" in result.output


@pytest.mark.parametrize("write", [as_yaml, as_json])
@pytest.mark.parametrize(
    "content",
    [POD, [ENGINE, POD], as_list(ENGINE, POD), {"apiVersion": "v1", "items": [{"a": "ADDRESS"}], "kind": "PodList"}],
    ids=["object", "after the broken place", "list", "typed list"],
)
def test_a_broken_file_with_a_kind_that_is_read_still_fails(bundle, write, content):
    (bundle / "other").write_text(write(content))
    assert run_doctor(bundle).exit_code == 2


def test_a_list_that_is_cut_before_its_kind_is_not_taken_for_its_items_owners(bundle):
    item = {"metadata": {"name": "x", "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Engine"}]}}
    (bundle / "pods.yaml").write_text(yaml.safe_dump({"apiVersion": "v1", "items": [item]}))
    result = run_doctor(bundle)
    assert (result.exit_code, "is truncated" in result.output) == (2, True)


def test_a_broken_file_that_is_not_objects_fails_only_if_it_was_named(bundle):
    (bundle / "analysis.json").write_text('{"host": ***HIDDEN***}')
    assert run_doctor(bundle).exit_code == 0
    assert run_doctor(bundle / "nodes.json", bundle / "analysis.json").exit_code == 2


def test_the_clock_comes_only_from_kinds_that_are_read(bundle):
    later = {"name": "x", "creationTimestamp": "2030-01-01T00:00:00Z"}
    (bundle / "other.json").write_text(json.dumps(ENGINE | {"metadata": later}))
    assert "as of 2026-01-05T10:00:00Z" in run_doctor(bundle).output
