"""Failed Jobs, their pods and their logs."""

import json
import time

from benchmarks.inputs.pods import format_node_name
from tests.support.builders import (
    GPU,
    make_condition,
    make_container_status,
    make_object,
    make_owner_reference,
    make_pod,
    make_pod_status,
)

NAMESPACE = "train"
# The rank whose error ends the large Job. It is the third to exit.
FAILED_RANK = 300
MAX_MESSAGE_BYTES = 4096
_TRACEBACK = 'Traceback (most recent call last):\n  File "/app/train.py", line 9, in <module>\n'
OUT_OF_MEMORY = f"{_TRACEBACK}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
_CLOSED_CONNECTION = f"{_TRACEBACK}RuntimeError: Connection closed by peer [10.0.0.1]:29500\n"
_START_TIME = time.time()

# The lines from which logs are built. All but the first are chosen to be slow to classify.
LOG_LINES = {
    "training steps": "[rank0]: 2026-01-05 10:00:00 INFO step 1200 loss 2.3141 lr 0.0003 tokens/s 41022\n",
    "chained exceptions": f"{_TRACEBACK}KeyError: 'a'\n\nThe above exception was the direct cause of the following "
    "exception:\n\n",
    "short exceptions": "AError: a\n",
    "long near misses": "RuntimeError: " + "nccl cuda error failed to timeout memory " * 70 + "\n",
    "one line of prefixes": "[rank0]:",
}


def generate_log(line, size):
    """Returns about `size` characters of `line`, repeated."""
    return line * (size // len(line))


def generate_rank_log(rank, size, line=LOG_LINES["training steps"]):
    ending = OUT_OF_MEMORY if rank == FAILED_RANK else _CLOSED_CONNECTION
    return f"rank {rank}\n{generate_log(line, size - len(ending) - 16)}{ending}"


def _format_time_ago(age):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_START_TIME - age))


def generate_job(name, pod_count):
    condition = make_condition("Failed", True, "BackoffLimitExceeded", since=_format_time_ago(50))
    spec = {"completions": pod_count, "parallelism": pod_count, "completionMode": "Indexed"}
    metadata = {"uid": f"uid-{name}", "created": _format_time_ago(900)}
    job = make_object("batch/v1", "Job", name, NAMESPACE, **metadata, spec=spec, status={"conditions": [condition]})
    return json.dumps(job).encode()


def generate_failed_pod(job_name, rank, node_index, message=""):
    exit_age, start_time = {0: 200, 1: 199, FAILED_RANK: 198}.get(rank, 60), _format_time_ago(900)
    termination = {"exitCode": 1, "reason": "Error", "startedAt": start_time, "finishedAt": _format_time_ago(exit_age)}
    container = make_container_status(state={"terminated": termination | {"message": message}})
    pod = make_pod(
        f"{job_name}-{rank}",
        NAMESPACE,
        uid=f"uid-{job_name}-{rank}",
        created=start_time,
        labels={"batch.kubernetes.io/job-completion-index": str(rank), "batch.kubernetes.io/job-name": job_name},
        owner=make_owner_reference("batch/v1", "Job", job_name, f"uid-{job_name}"),
        node=format_node_name(node_index),
        limits={GPU: 1},
        subdomain=job_name,
        status=make_pod_status("Failed", started=start_time, containers=[container]),
    )
    return json.dumps(pod).encode()
