"""A Volcano scheduler's log at level 4, with 200 nodes and 100 stuck gangs."""

from benchmarks.inputs.objects import QUEUE_COUNT
from benchmarks.inputs.pods import Workload, format_node_name, generate_uid
from tests.support.recordings import FULL_SET_DIRECTORY, read_recording

RECORDING = FULL_SET_DIRECTORY / "volcano/recordings/v1.15-large-v4/scheduler.log.gz"
_NODE_COUNT = 200
_GANG_COUNT = 100
_REQUESTED_RESOURCES = "<cpu 8000.00, memory 1073741824.00, nvidia.com/gpu 4000.00, pods 1.00>"
_IDLE_RESOURCES = "<cpu 80000.00, memory 1097364144128.00, nvidia.com/gpu 0.00, pods 108.00>"


def load_large_log():
    """Returns the recorded log if it is available, or else a generated one, and a note that says which."""
    if RECORDING.exists():
        return read_recording(RECORDING), "the log is the recording v1.15-large-v4"
    return generate_log(cycles=10), "the recording v1.15-large-v4 is absent, so the log is generated to resemble it"


def generate_log(cycles):
    lines = (line for cycle in range(cycles) for line in _iter_cycle_lines(cycle))
    return "".join(
        f"I0105 10:00:{count // 20_000 % 60:02d}.{count % 20_000 * 50:06d}   26725 {location}] {message}\n"
        for count, (location, message) in enumerate(lines)
    ).encode()


def _iter_cycle_lines(number):
    session = generate_uid(f"session {number}")
    yield "session.go:279", f"Open Session {session} with <{_GANG_COUNT}> Job and <{QUEUE_COUNT}> Queues."
    for index in range(_GANG_COUNT):
        yield from _iter_failed_attempt_lines(Workload("gang", index))
    yield "session.go:577", f"Close Session {session}"


def _iter_failed_attempt_lines(gang):
    job = f"{gang.namespace}/{gang.name}"
    task = f"{job}-worker-0"
    for _ in range(25):
        yield "priority.go:75", f"Priority JobOrderFn: <{job}> priority: 0, <team-0/gang-0> priority: 0"
    attempt = f'queue="q{gang.index % QUEUE_COUNT}" job="{job}" nominatedHyperNode="" taskNum=2'
    yield "allocate.go:328", f'"Try to allocate resource" {attempt}'
    for index in range(_NODE_COUNT):
        node, reason = format_node_name(index), "Insufficient nvidia.com/gpu"
        yield (
            "predicate_helper.go:84",
            f"Considering Task <{task}> on node <{node}>: {_REQUESTED_RESOURCES} vs. {_IDLE_RESOURCES}",
        )
        if index % 5 == 0:
            reason = "node(s) had untolerated taint(s)"
            taint = 'untoleratedTaint={"key":"maintenance","effect":"NoSchedule"}'
            yield "taint_toleration.go:130", f'"node had untolerated taints" node="{node}" pod="{task}" {taint}'
        yield "predicate_helper.go:115", f"Predicates failed: task {task} on node {node} fit failed: {reason}"
    yield "statement.go:366", "Discarding operations ..."
