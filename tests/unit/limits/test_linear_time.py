"""Inputs on which a naive parser takes quadratic time.

Each is so long that a linear parser finishes quickly, and a quadratic one exceeds the test's timeout.
"""

import json

import pytest

from gpustall.collectors.slurm.parsing import parse_body
from gpustall.core.http import MIB
from gpustall.core.redaction import redact_credentials
from gpustall.doctor import files
from gpustall.logs.lines import MAX_LINE_BYTES
from tests.support.doctor import run_doctor
from tests.support.slurm_harness import MIXED, read_bodies
from tests.support.volcano_builders import load_saved_logs
from tests.unit.limits.builders import OBJECTS, create_harness

pytestmark = pytest.mark.timeout(120)

KLOG = "E0105 12:00:00.000000       1 cache.go:1] "


def repeat_to_size(unit, size=MIB):
    return unit * (size // len(unit))


def format_test_id(value):
    return ascii(value[:30])


@pytest.mark.parametrize(
    "unit",
    [
        *(
            "://",
            "://a",
            "://a:",
            "a@",
            "?token",
            "&",
            "?" + "key" * 13,
            "key=",
            'key="',
            "token ",
            'token:\\"',
            "sk-",
            "eyJ",
            "-u a",
            "login -pa ",
            "mysql ",
            "a:a@tcp(",
            "bearer a",
            "-----END PRIVATE KEY-----",
            "cookie: a; ",
        )
    ],
    ids=format_test_id,
)
def test_redaction(unit):
    assert "hunter2" not in redact_credentials(repeat_to_size(unit) + " http://user:hunter2@host")


def replace_texts(value, keys, text):
    if isinstance(value, list):
        return [replace_texts(child, keys, text) for child in value]
    if isinstance(value, dict):
        return {key: text if key in keys else replace_texts(child, keys, text) for key, child in value.items()}
    return value


@pytest.mark.parametrize(
    ("prefix", "unit"),
    [
        ("", " "),
        ("0/1 nodes are available: ", "1 "),
        ("0/1 nodes are available: ", "1 node(s) had untolerated taint {a"),
        ("0/1 nodes are unavailable: 1 Insufficient ", "a"),
        ("pod group is not ready", ", 1 a"),
        ("Pod was rejected: ", "Allocate failed due to "),
        ("", "error parsing "),
    ],
    ids=format_test_id,
)
def test_the_messages_of_pods_and_conditions(prefix, unit):
    statuses = [(item, item.get("status", {})) for item in OBJECTS]
    by_state = {(item["kind"], str(status.get("phase")), status.get("reason")): item for item, status in statuses}
    sample_objects = list(by_state.values())
    objects = replace_texts(sample_objects, {"message"}, prefix + repeat_to_size(unit, MIB // 2))
    assert "admission" in {finding["collector"] for finding in create_harness(objects).get_findings()}


@pytest.mark.parametrize(
    "unit", ["{", '{"\\', "[", "by(", "slurm_partition_jobs_pending_total ", "a://"], ids=format_test_id
)
def test_the_queries_and_addresses_of_triggers(unit):
    scalers = [item for item in OBJECTS if item["kind"] == "ScaledObject"]
    for size in (16_000, MIB):
        objects = replace_texts(scalers, {"query", "serverAddress"}, repeat_to_size(unit, size))
        assert create_harness(objects).scrape().get_value("gpustall_keda_scalers", kind="ScaledObject") == len(scalers)


@pytest.mark.parametrize(
    ("prefix", "unit"),
    [
        ("", "1"),
        ("", "a-"),
        ("", "\x1b["),
        ("[pod/", "a/"),
        ("{", '"a":{'),
        ('{"log":"' + KLOG, '\\n","stream":"stderr","time":"'),
        (KLOG, "panic: "),
        (KLOG, 'Message:"\\'),
        (KLOG, "Failed to create pod a for Job "),
    ],
    ids=format_test_id,
)
def test_the_longest_log_lines(prefix, unit):
    commit = "I0105 12:00:00.000000       1 statement.go:393] Committing operations ...\n"
    log = commit + prefix + repeat_to_size(unit, MAX_LINE_BYTES - 200) + "\n" + commit
    assert (
        load_saved_logs(log.encode()).scrape().get_value("gpustall_volcano_statements_total", operation="commit") == 2
    )


@pytest.mark.parametrize("unit", ['slurm_node_cpus{node="a"} 1\n', '"} 1 ', "\\"], ids=format_test_id)
def test_a_slurm_label_that_imitates_samples(unit):
    line = 'slurm_node_cpus{node="' + repeat_to_size(unit) + '"} 1\n'
    real = read_bodies(MIXED)["nodes"].decode()
    assert (
        parse_body("nodes", line + real).find_value("slurm_nodes")
        == parse_body("nodes", real).find_value("slurm_nodes")
        > 0
    )


@pytest.mark.parametrize(
    "unit", [" ", "\n", "[\n", "Name: a\n", "HTTP/1.1 200\n", "$ ", "==== START logs "], ids=format_test_id
)
def test_what_doctor_tries_on_a_file_that_it_does_not_know(unit, monkeypatch):
    monkeypatch.setattr(files, "_HEAD_CHARACTERS", MIB // 2)
    assert run_doctor("-", stdin=repeat_to_size(unit, MIB // 2) + "?").exit_code == 2


def test_a_yaml_mapping_that_merges_many_others():
    merged = ",".join(f"{{k{number}: 1}}" for number in range(160_000))
    pod = json.dumps({"name": "p", "namespace": "n"})
    assert (
        run_doctor("-", stdin=f"apiVersion: v1\nkind: Pod\nmetadata: {pod}\nextra:\n  <<: [{merged}]\n").exit_code == 0
    )
