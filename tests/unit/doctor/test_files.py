import contextlib
import gzip
import json
import tarfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpustall.doctor.documents import MAX_OBJECT_BYTES, Item
from gpustall.doctor.inputs import InputError
from gpustall.doctor.json_documents import read_json
from gpustall.doctor.yaml_documents import read_yaml
from tests.support.doctor import get_findings, list_causes, run_doctor
from tests.support.recordings import get_recording_path, read_recording


def read_recorded_objects(name, *cases):
    content = json.loads(read_recording(get_recording_path(f"kubernetes/recordings/{name}.json")))
    pods = [{"apiVersion": "v1", "kind": "Pod", **case["pod"]} for case in content["cases"] if case["case"] in cases]
    return [{"apiVersion": "v1", "kind": "Node", **node} for node in content.get("nodes", ())], pods


NODES, WAITING = read_recorded_objects("scheduler-1.34.3", "node-selector", "gpu-pod-lacks-toleration")
_, REJECTED = read_recorded_objects("kubelet-1.34.3", "nvml-init-unknown-error")
PODS = [*WAITING, *REJECTED]
OBJECTS = [*NODES, *PODS]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List", "metadata": {"resourceVersion": ""}}
JSON, YAML = json.dumps(LIST, indent=4) + "\n", yaml.safe_dump(LIST)
EXPECTED = ["admission/nvml_init", "capacity/node_cordoned", "scheduling/node_selector", "scheduling/taint"]
# One of the recorded nodes is cordoned.
PODS_ONLY = "--no-collector.capacity"
WARNING = "E0105 10:00:00.000000   4242 memcache.go:287] couldn't get resource list for metrics.k8s.io/v1beta1: 503\n"
VOLCANO_LOG = read_recording(get_recording_path("volcano/recordings/v1.15-mixed-v3/scheduler.log")).decode()


def make_typed_list(kind, items):
    """Returns a list as the API server and `cluster-info dump` write it: only the list has a kind."""
    bare = [{key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items]
    return {"kind": f"{kind}List", "apiVersion": "v1", "metadata": {"resourceVersion": "9"}, "items": bare}


def make_pod_log(pod, text):
    marker = f"logs for container main of pod {pod} ====\n"
    return f"==== START {marker}{text}==== END {marker}"


TYPED_LISTS = [make_typed_list("Node", NODES), make_typed_list("Pod", PODS)]
NOISE = make_pod_log("default/web", '{"kind": "Pod", "metadata": {"name": "logged"\nno line end')
FORMS = {
    "yaml": YAML,
    "one line": json.dumps(LIST),
    "typed lists": "".join(json.dumps(object_list) for object_list in TYPED_LISTS),
    "typed lists in yaml": yaml.safe_dump_all(TYPED_LISTS),
    "yaml outputs joined": "".join(yaml.safe_dump(object_list) for object_list in TYPED_LISTS),
    "cluster-info dump": "".join(json.dumps(object_list, indent=4) + "\n" + NOISE for object_list in TYPED_LISTS),
    "cluster-info dump in yaml": "---\n".join(yaml.safe_dump(object_list) + NOISE for object_list in TYPED_LISTS),
    "an array": json.dumps(OBJECTS, indent=2),
}
ENCODERS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "prompts": lambda text: f"[me@host ~]$ kubectl get nodes,pods -A\n{text}[me@host ~]$ ".encode(),
    "a bare prompt": lambda text: f"me@host:~$ kubectl get all\n{text}me@host:~$ \n".encode(),
    "warnings": lambda text: f"Warning: v1 Endpoints is deprecated\n{WARNING}{text}".encode(),
    "padded lines": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "a code fence": lambda text: f"```\n{text}```\n".encode(),
}


@pytest.fixture(scope="module")
def expected_findings():
    baseline_findings = get_findings("-", stdin=JSON)
    assert list_causes(baseline_findings) == EXPECTED
    return baseline_findings


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_list_gives_the_same_findings(expected_findings, form):
    assert get_findings("-", stdin=FORMS[form]) == expected_findings


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("text", [JSON, YAML], ids=["json", "yaml"])
def test_objects_as_people_save_them_give_the_same_findings(expected_findings, text, encoder):
    assert get_findings("-", stdin=ENCODERS[encoder](text)) == expected_findings


@pytest.mark.parametrize("encoder", ENCODERS)
def test_logs_and_metrics_as_people_save_them_give_the_same_series(encoder):
    metrics = read_recording(get_recording_path("slurm/recordings/26.05.5/mixed/partitions.prom")).decode()
    for text, prefix in ((VOLCANO_LOG, "gpustall_volcano_allocations"), (metrics, "gpustall_slurm_")):
        plain, saved = (
            [
                line
                for line in run_doctor("-o", "metrics", "-", stdin=content).stdout.splitlines()
                if line.startswith(prefix)
            ]
            for content in (text, ENCODERS[encoder](text))
        )
        assert plain and saved == plain


def test_a_no_break_space_in_the_first_line_of_pasted_yaml_costs_nothing(expected_findings):
    assert get_findings("-", stdin=YAML.replace("apiVersion: v1", "apiVersion:\xa0v1", 1)) == expected_findings


def test_separate_documents_give_the_same_causes():
    for text in (yaml.safe_dump_all(OBJECTS), "".join(json.dumps(item) + "\n" for item in OBJECTS)):
        assert list_causes(get_findings("-", stdin=text)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_concatenated_files_that_each_have_a_byte_order_mark_give_the_same_causes(dump, encoding):
    content = b"".join((dump(item) + "\n").encode(encoding) for item in OBJECTS)
    assert list_causes(get_findings("-", stdin=content)) == EXPECTED


def test_files_count_in_any_order_and_the_newer_copy_of_an_object_wins(tmp_path):
    waiting = WAITING[0]
    placed = {
        **waiting,
        "metadata": waiting["metadata"] | {"resourceVersion": "999999"},
        "status": {"phase": "Succeeded"},
    }
    for directory, (first, second) in {"x": (waiting, placed), "y": (placed, waiting)}.items():
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "a").write_text(json.dumps(first))
        (tmp_path / directory / "b").write_text(json.dumps(second))
        (tmp_path / directory / "README.txt").write_text("From the incident.")
        assert run_doctor(tmp_path / directory).exit_code == 0


def test_a_volcano_log_inside_a_cluster_dump_is_read():
    dump = json.dumps(TYPED_LISTS[0]) + "\n" + make_pod_log("volcano-system/volcano-scheduler-x", VOLCANO_LOG)
    assert "gpustall_volcano_sessions_total" in run_doctor("-o", "metrics", "-", stdin=dump).stdout


def test_a_log_alone_is_diagnosed_as_of_its_end():
    last_time = [line[6:14] for line in VOLCANO_LOG.splitlines() if line.startswith("I1225")][-1]
    assert f"-12-25T{last_time}Z" in run_doctor("-", stdin=VOLCANO_LOG).output.splitlines()[1]


def test_a_raw_response_with_slurms_stray_header_after_the_body_is_clean():
    directory = get_recording_path("slurm/recordings/26.05.5/http/connection-close-jobs.http").parent
    files = (read_recording(directory / f"connection-close-{name}.http") for name in ("jobs", "jobs-users-accts"))
    for content in files:
        output = run_doctor("-", stdin=content).output
        assert "skipped" not in output and "standard input" not in output


def test_waits_are_measured_against_the_dump_unless_its_time_is_given():
    nodes, pods = read_recorded_objects("scheduler-1.34.3", "other-scheduler")
    text = json.dumps({**LIST, "items": [*nodes, *pods]}).replace("2026-12-25T", "2020-01-01T")
    assert all(finding["suspected"] for finding in get_findings(PODS_ONLY, "-", stdin=text))
    assert "1 pod: Pending with no status" in run_doctor("-", stdin=text).output
    assert list_causes(get_findings(PODS_ONLY, "--at=2020-01-02T00:00:00Z", "-", stdin=text)) == [
        "scheduling/no_scheduler"
    ]


@pytest.mark.parametrize("text", [JSON, YAML], ids=["json", "yaml"])
@pytest.mark.parametrize("at_line_end", [True, False])
def test_a_truncated_file_is_reported_with_its_line_and_preceding_objects_are_used(tmp_path, text, at_line_end):
    truncated = text[: text.index("UnexpectedAdmissionError") + 5]
    truncated = truncated[: truncated.rindex("\n") + 1] if at_line_end else truncated
    (tmp_path / "pods.txt").write_text(truncated)
    result = run_doctor("-o", "json", tmp_path / "pods.txt")
    assert "pods.txt: the file is truncated" in result.stderr
    assert abs(int(result.stderr.split("line ")[1].split()[0].strip(":")) - len(truncated.splitlines())) <= 1
    assert "admission/nvml_init" not in list_causes(json.loads(result.stdout)["findings"])
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Name:         web\nNamespace:    default\nPriority:     0\n", "describe` output"),
        (
            "NAME   READY   STATUS    RESTARTS   AGE\nweb    0/1     Pending   0          1m\n",
            'kubectl get "$kind" -A -o json',
        ),
        ("NAME   SCALETARGETKIND   SCALETARGETNAME\n", " scaledobjects.keda.sh"),
        ("  JOBID PARTITION     NAME\n", "squeue --all --json"),
        ("error: You must be logged in to the server (Unauthorized)\n", "only kubectl's error"),
        ("", "it is empty"),
        ('{"some": "json"}', "holds no Kubernetes objects"),
        (b"PK\x03\x04\x14\x00\x00\x00", "unpack it"),
        (tarfile.TarInfo("pods.yaml").tobuf() + YAML.encode(), "unpack it"),
        (bytes(range(1, 256)), "holds no Kubernetes objects"),
        (gzip.compress(JSON.encode(), mtime=0)[:20], "gzip stream ends"),
        ('{"kind": "Pod",\n"metadata": {"name": nope, "namespace": "default"}}', "invalid JSON at line 2"),
        ('{"kind": "List",\n"items": [{"kind": "Pod", "metadata": {"name": "a",\n}}]}', "line 2: remove the trailing"),
        ('{"kind": "List", "items": [{"kind": "Pod"},\n]}', "line 1: remove the trailing comma"),
        ('{"kind": "List", "items": [],\n\n}', "line 1: remove the trailing comma"),
        ('{"kind": "Pod", "metadata": {"name": \u201ca\u201d}}', "Expecting value, found '\u201c'"),
        ('{"kind": "Pod", "metadata": {"a": 1 2}}', "Expecting ',' delimiter, found '2'"),
        ('{"kind":' + "[" * 100_000, "nested too deeply"),
        ("kind: " + "[" * 200 + "]" * 200, "limit of 100"),
        (
            "kind: &a0 [x, x]\n" + "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases expanded",
        ),
        ('{"kind": "' + "x" * 40_000_000, "limit of 16 MiB"),
        ("kind: " + "x" * 20_000_000, "limit of 16 MiB"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_what_cannot_be_used_gets_its_reason_and_exit_code_2(content, message):
    result = run_doctor("-", stdin=content)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert "Nothing found" not in result.output


def test_json_that_is_cut_anywhere_is_called_truncated():
    text = json.dumps({"kind": "List", "items": [{"a": [-1.5e-7, True, None, False, 'é\U0001f600"\\'], "b": {}}]})
    for end in range(1, len(text)):
        with pytest.raises(InputError, match="is truncated"):
            list(read_json(iter([text[:end]])))


@pytest.mark.parametrize("template", ["%s", "[%s]", '{"kind": "List", "items": [{}, %s, {}]}'])
def test_the_limit_on_a_json_object_is_exact(template):
    def make_object(size):
        start = '{"a": "' + "é" * (MAX_OBJECT_BYTES // 4) + '", "b": "'
        return start + "x" * (size - len(start.encode()) - 2) + '"}'

    assert list(read_json(iter([template % make_object(MAX_OBJECT_BYTES)])))
    with pytest.raises(InputError, match="larger than the limit of 16 MiB"):
        list(read_json(iter([template % make_object(MAX_OBJECT_BYTES + 1)])))


def test_the_objects_before_the_cut_in_a_gzip_stream_count():
    content = gzip.compress(JSON.encode())
    result = run_doctor("-o", "json", "-", stdin=content[:-12])
    assert list_causes(json.loads(result.stdout)["findings"]) == EXPECTED
    assert "the gzip stream ends" in result.stderr


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_null_field_is_as_if_absent(expected_findings, dump):
    pods = [pod | {"spec": {"overhead": None, "initContainers": None} | pod["spec"]} for pod in PODS]
    assert get_findings("-", stdin=dump({**LIST, "items": [*NODES, *pods]})) == expected_findings


def test_an_object_with_a_lone_surrogate_is_reported_and_the_others_are_used():
    result = run_doctor("-o", "json", "-", stdin=JSON.replace("nodes are available", "nodes are available \\ud83d"))
    assert f"Pod {WAITING[0]['metadata']['name']} cannot be read" in result.stderr
    assert "admission/nvml_init" in list_causes(json.loads(result.stdout)["findings"])


@pytest.mark.parametrize("character", ["\0", "\x07", "\x1b[0m", "\x7f", "\x85", "\x9b"])
def test_a_control_character_does_not_cost_a_yaml_file(expected_findings, character):
    text = f"# saved{character} by a script\n" + YAML.replace("  metadata:\n", f"  note: a{character}b\n  metadata:\n")
    assert get_findings("-", stdin=text) == expected_findings


def test_a_nul_near_the_start_does_not_cost_a_json_file(expected_findings):
    assert get_findings("-", stdin="script started\0\n" + JSON) == expected_findings


def test_a_gzip_bomb_is_refused():
    result = run_doctor(
        "-", stdin=gzip.compress(b'{"kind":' + b" " * 1_000_000) + gzip.compress(b" " * 10_000_000) * 400
    )
    assert (result.exit_code, "expands more than" in result.output) == (2, True)


def test_a_missing_file_and_a_bad_object_cost_nothing_else(tmp_path):
    bad = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "odd"}, "spec": {"priority": "high"}}
    result = run_doctor("-o", "json", "-", tmp_path / "gone.json", stdin=json.dumps([bad, *OBJECTS]))
    assert list_causes(json.loads(result.stdout)["findings"]) == EXPECTED
    assert "gone.json: the file cannot be read: no such" in result.stderr and "Pod odd cannot be read" in result.stderr


def test_a_list_with_an_unreadable_node_does_not_prove_that_a_node_is_missing():
    nodes, pods = read_recorded_objects("scheduler-1.34.3", "nodename-no-such-node")
    unreadable = {**nodes[0], "metadata": {"name": pods[0]["spec"]["nodeName"]}, "spec": {"taints": 5}}
    assert list_causes(
        get_findings(PODS_ONLY, "--at=2030-01-01T00:00:00Z", "-", stdin=json.dumps([*nodes, *pods]))
    ) == ["scheduling/node_missing"]
    assert (
        run_doctor(PODS_ONLY, "--at=2030-01-01T00:00:00Z", "-", stdin=json.dumps([*nodes, unreadable, *pods])).exit_code
        == 2
    )


def test_numbers_that_another_tool_rewrote_are_read(expected_findings):
    assert '"priority": 0' in JSON
    for number in ("0.0", '"0"'):
        assert get_findings("-", stdin=JSON.replace('"priority": 0', f'"priority": {number}')) == expected_findings


def test_nothing_found_comes_with_what_was_not_seen():
    result = run_doctor(PODS_ONLY, "-", stdin=json.dumps(TYPED_LISTS[0]))
    assert result.exit_code == 0
    assert all(words in result.output for words in ("pods", "Not in the files", "nvml", "Nothing found"))


VALUES = st.recursive(
    st.booleans() | st.integers(-999, 999) | st.text("a1 :#-é\n\"'", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", min_size=1, max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(st.lists(VALUES, min_size=1, max_size=4), st.integers(1, 9))
def test_items_are_read_whole_however_the_bytes_are_cut(items, size):
    document = {"apiVersion": "v1", "items": items, "kind": "List"}
    encoded = json.dumps(document, indent=1, ensure_ascii=False)
    chunks = (encoded[start : start + size] for start in range(0, len(encoded), size))
    lines = iter(yaml.safe_dump(document).splitlines(keepends=True))
    for parts in (read_json(chunks), read_yaml(lines)):
        assert [part.value for part in parts if isinstance(part, Item)] == items


@given(st.lists(st.sampled_from([*'{}[]":,-&*!|? \n', '"items"', "items:", "kind: ", "a", "\x00", "é"]), max_size=25))
def test_any_text_is_read_or_refused(fragments):
    for reader in (read_json, read_yaml):
        with contextlib.suppress(InputError):
            assert len(list(reader(iter(["".join(fragments)])))) <= len(fragments) + 1


def test_with_no_cluster_and_no_files_it_suggests_both():
    result = run_doctor()
    assert result.exit_code == 2
    assert "--kubeconfig" in result.output and "saved files" in result.output
