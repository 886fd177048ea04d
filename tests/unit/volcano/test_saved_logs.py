import json

import pytest

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.collectors.volcano.saved import detect_component
from tests.support.harness import CollectorHarness
from tests.support.recordings import get_recording_path, read_recording
from tests.support.volcano_builders import list_scenarios, load_saved_logs, read_volcano_recording

MIXED = [name for name in list_scenarios() if "mixed" in name and not name.endswith("v2")]
LOGS = ["v1.15-mixed-v3/scheduler.log", "v1.15-mixed-v3/controller-v4.log", "v1.15-webhook/webhook-v5.log"]
FRAMINGS = {
    "crlf": lambda line: line + b"\r",
    "timestamps": lambda line: (
        b"2026-12-25T%s000Z %s" % (line[6:21] if line[0] in b"IWE" else b"09:05:14.000000", line)
    ),
    "prefix": lambda line: b"[pod/volcano-scheduler-5d9c7b6f4-x2x7k/volcano-scheduler] " + line,
    "collector": lambda line: b"volcano-scheduler-5d9c7b6f4-x2x7k volcano-scheduler " + line,
    "docker": lambda line: json.dumps({"log": line.decode() + "\n", "stream": "stderr"}).encode(),
}
FIELD_CASES = [
    case
    for case in map(json.loads, read_recording(get_recording_path("field/cases.jsonl")).splitlines())
    if case["kind"] == "volcano_log"
]
# By a phrase of the case: the counters that rise, and the causes found.
FIELD_EXPECTED = {
    "etl-driver-1": ({"statements:commit": 1}, []),
    "pretrain-worker-0": ({"statements:discard": 1, "predicate_failures:insufficient_cpu": 1}, []),
    "Save operations": ({"statements:commit": 1, "statements:discard": 2, "binds:success": 1}, []),
    "finetune-worker-0": ({"queue_refusals:default": 1}, []),
    "Observed a panic": ({"panics:scheduler": 1}, ["scheduler_panic"]),
    "filler-0412": ({"binds:error": 1}, ["bind_failed"]),
    "leaderelection.go": ({}, ["scheduler_stalled"]),
}


def get_group_names(harness, cause):
    findings = [finding for finding in harness.get_findings() if finding["cause"] == cause]
    groups = {item.rpartition("/")[2] for f in findings for item in f["objects"] if item.startswith("PodGroup/")}
    return {group[:-37] if len(group) > 37 else group for group in groups}


@pytest.mark.parametrize("case", FIELD_CASES, ids=lambda case: case["source"].rpartition("/")[2])
def test_each_public_report_gives_what_it_means(case):
    text = "\n".join(case["input"]["lines"])
    counters, causes = next((expected for phrase, expected in FIELD_EXPECTED.items() if phrase in text), ({}, []))
    harness = load_saved_logs(text.encode())
    increased_counters = {
        f"{s.name.removeprefix('gpustall_volcano_').removesuffix('_total')}:{','.join(s.labels.values())}": s.value
        for s in harness.scrape().samples
        if s.name.endswith("_total") and s.value and "log_lines" not in s.name
    }
    assert harness.collectors[0].slot_reader.can_load(text.encode())
    assert (increased_counters, [finding["cause"] for finding in harness.get_findings()]) == (counters, causes)


@pytest.mark.parametrize("scenario", MIXED)
def test_a_log_alone_names_the_groups_that_roll_back_as_suspected(scenario):
    harness = load_saved_logs(read_volcano_recording(f"{scenario}/scheduler.log"))
    assert get_group_names(harness, "gang_stuck") == {"gang-partial", "wants-b200", "wants-h100"}
    assert get_group_names(harness, "unknown") == {"gang-big", "big-cpu", "big-mem"}
    assert get_group_names(harness, "queue_quota") == {"sweep"}
    assert get_group_names(harness, "bind_failed") == {"bind-refused"}
    assert all(
        finding["suspected"] for finding in harness.get_findings() if finding["cause"] in ("gang_stuck", "unknown")
    )


@pytest.mark.parametrize("scenario", [name for name in list_scenarios() if "topology" in name])
def test_dry_runs_of_a_job_that_fits_are_not_rollbacks(scenario):
    assert get_group_names(load_saved_logs(read_volcano_recording(f"{scenario}/scheduler.log")), "gang_stuck") == {
        "rack-too-big"
    }


def test_a_full_clusters_backlog_is_not_stuck_even_where_each_gang_places_a_pod():
    def make_log(gangs):
        messages = ["Open Session a"]
        for number in range(gangs):
            messages += [
                f'"Try to allocate resource" queue="q" job="ml/job-{number}"',
                f"Binding Task <ml/job-{number}-0> to node <n>",
                f"Predicates failed: task ml/job-{number}-1 on node n fit failed: Insufficient nvidia.com/gpu",
                "Discarding operations ...",
            ]
        lines = [
            f"I1225 09:00:00.000000       1 allocate.go:1] {message}\n" for message in [*messages, "Close Session a"]
        ]
        return "".join(lines * 3).encode()

    assert get_group_names(load_saved_logs(make_log(1)), "gang_stuck") == {"job-0"}
    assert {finding["severity"] for finding in load_saved_logs(make_log(30)).get_findings()} == {"info"}


@pytest.mark.parametrize("scenario", list_scenarios())
def test_a_saved_log_that_ends_anywhere_is_not_a_stalled_scheduler(scenario):
    log = read_volcano_recording(f"{scenario}/scheduler.log")[:2_000_000]
    for end in (len(log) // 3, len(log) - 500):
        causes = {finding["cause"] for finding in load_saved_logs(log[:end]).get_findings()}
        assert not causes & {"scheduler_stalled", "log_silent", "scheduler_panic"}
        assert ("log_level_too_low" in causes) == (b'--v="2"' in log[:end])


def test_a_dropped_job_is_named_with_the_servers_refusal():
    (finding,) = load_saved_logs(read_volcano_recording("v1.15-mixed-v2/controller-v2.log")).get_findings()
    assert (finding["cause"], finding["namespace"], finding["workload"]) == (
        "pod_creation_refused",
        "capped",
        "over-quota",
    )
    assert "terminated the Job" in finding["summary"]
    assert finding["evidence"][0].startswith('pods "over-quota-worker-0" is forbidden: exceeded quota: team-quota')


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("name", LOGS[:2])
def test_every_framing_gives_the_same_findings(name, framing):
    plain = read_volcano_recording(name)
    framed = b"\n".join(map(FRAMINGS[framing], plain.splitlines())) + b"\n"
    harness = load_saved_logs(framed)
    assert harness.collectors[0].slot_reader.can_load(framed[:65536])
    assert harness.get_findings() == load_saved_logs(plain).get_findings() != []


def test_components_in_one_file_are_told_apart():
    logs = [read_volcano_recording(name) for name in LOGS]
    together = b"".join(
        b"[pod/volcano-%d/main] %s\n" % (number, line) for number, log in enumerate(logs) for line in log.splitlines()
    )
    assert load_saved_logs(together).get_findings() == load_saved_logs(*reversed(logs)).get_findings()
    assert load_saved_logs(together).scrape().get_total("gpustall_volcano_webhook_denials_total") == 4


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"# HELP slurm_jobs Jobs\nslurm_jobs 1\n",
        b'I1225 09:00:00.000000       1 schedule_one.go:1] "Successfully bound pod to node" pod="a/b"\n',
        b'I1225 09:00:00.000000       1 job_controller.go:1] "enqueueing job" key="a/b"\n',
    ],
)
def test_other_files_are_not_recognised(head):
    assert not CollectorHarness(VolcanoCollector).collectors[0].slot_reader.can_load(head)


def test_a_dump_gives_the_same_findings_without_the_specs_that_errors_quote():
    quoting = (
        b"E1225 09:05:42.000000       1 job_controller_actions.go:1] Failed to create pod a-0 for Job a, err "
        b'&errors.StatusError{ErrStatus:v1.Status{Status:"Failure", Message:"Pod \\"a-0\\" is invalid: '
        b'spec.containers: Invalid value: []core.Container{core.EnvVar{Name:\\"KEY\\", Value:\\"hunter2\\"}}"}}\n'
    )
    first = load_saved_logs(*map(read_volcano_recording, LOGS), quoting)
    (digest,) = first.collectors[0].slot_reader.dump().values()
    assert b"hunter2" not in digest and b"is invalid: spec.containers" in digest
    assert first.collectors[0].slot_reader.can_load(digest[:100])
    assert load_saved_logs([digest[:10], digest[10:]]).get_findings() == first.get_findings()
    with pytest.raises(ValueError, match="damaged"):
        load_saved_logs(digest[:-20])


@pytest.mark.parametrize("padding", ["       1", " 1", "\t1", "\xa0 \xa0 \xa0 \xa01", ""])
def test_a_pasted_excerpt_shows_a_rollback_without_its_padding_or_session_lines(padding):
    messages = [
        '"Try to allocate resource" queue="q" job="ml/train"',
        "Binding Task <ml/train-0> to node <n>",
        "Discarding operations ...",
    ]
    lines = [f"I1225 09:00:0{second}.000000{padding} allocate.go:1] {text}\n" for second in (1, 2) for text in messages]
    assert get_group_names(load_saved_logs("".join(lines[:3]).encode()), "gang_stuck") == set()
    (finding,) = load_saved_logs("".join(lines).encode()).get_findings()
    assert (finding["cause"], finding["since"][-9:]) == ("gang_stuck", "09:00:01Z")


def format_error_line(file, message):
    return f"E1225 09:00:00.000000       1 {file}:1] {message}\n".encode()


@pytest.mark.parametrize(
    ("refusal", "severities"),
    [
        ('pods "train-0" not found', []),
        ("pod train-0 is being deleted, cannot be assigned to a host", []),
        ('pod train-0 is already assigned to node "n"', ["info"]),
        ("admission webhook denied the request", ["warning"]),
    ],
)
def test_a_refused_binding_is_a_problem_only_if_the_pod_still_waits(refusal, severities):
    harness = load_saved_logs(format_error_line("cache.go", f"Failed to bind pod <ml/train-0> to node n : {refusal}"))
    assert [finding["severity"] for finding in harness.get_findings()] == severities


@pytest.mark.parametrize(
    ("text", "component"),
    [
        (format_error_line("cache.go", "Evicting pod ml/train-0, because of reclaim"), "scheduler"),
        (
            format_error_line("cache.go", 'Operation cannot be fulfilled on queues.scheduling.volcano.sh "q"'),
            "scheduler",
        ),
        (format_error_line("job_controller_resync.go", "Failed to sync pod <ml/train-0>, retry it"), "controller"),
        (format_error_line("server.go", "Registered '/jobs/mutate' as webhook."), "webhook"),
        (format_error_line("runtime.go", "Observed a panic: nil") + b"github.com/example/other/pkg.run()\n", None),
    ],
)
def test_a_short_excerpt_is_attributed_to_its_own_program(text, component):
    assert detect_component(text) == component


def test_a_scheduler_that_cannot_call_its_webhook_is_not_told_to_drop_a_plugin():
    panic = b'panic: failed init default queue, with err: failed calling webhook "mutatequeue.volcano.sh": EOF\n'
    assert detect_component(panic) == "scheduler"
    (finding,) = load_saved_logs(panic).get_findings()
    assert "without that webhook" in finding["remedy"]


@pytest.mark.parametrize("error", ["exceeded quota: gpus", "admission webhook denied the request"])
def test_quotas_are_looked_at_only_where_the_refusal_names_one(error):
    line = format_error_line("job_controller_actions.go", f"Failed to create pod train-0 for Job train, err {error}")
    (finding,) = load_saved_logs(line).get_findings()
    assert ("describe resourcequota --all-namespaces" in finding["remedy"]) == ("quota" in error)
