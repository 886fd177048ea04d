"""slurmrestd's list of 5,000 jobs."""

import itertools
import json
import time
from statistics import median

from benchmarks.measurement import MB
from benchmarks.results import Result, assert_count
from gpustall.collectors.slurm_queue.decoding import decode_listing
from gpustall.collectors.slurm_queue.problems import build_job_problems
from gpustall.collectors.slurm_queue.queue import build_queue
from gpustall.collectors.slurm_queue.records import Partition, SlurmJob, SlurmNode
from gpustall.collectors.slurm_queue.workers import Workers
from tests.support.recordings import get_recording_path, read_recording

JOB_COUNT = 5000
ROUND_COUNT = 9


def _read_response(name):
    return read_recording(get_recording_path(f"slurmrestd/recordings/mixed/{name}.json"))


def _generate_jobs_response():
    """Returns a response with the recorded jobs repeated under new ids, indented as slurmrestd indents it."""
    document = json.loads(_read_response("jobs"))
    copies = zip(range(1, JOB_COUNT + 1), itertools.cycle(document["jobs"]))
    return json.dumps(document | {"jobs": [job | {"job_id": number} for number, job in copies]}, indent=2).encode()


def _measure_cpu_ms(function):
    start_time = time.process_time()
    function()
    return (time.process_time() - start_time) * 1000


def measure_job_decoding():
    """Decode slurmrestd's list of 5,000 jobs"""
    body = _generate_jobs_response()
    jobs = decode_listing(body, SlurmJob)
    nodes, partitions = (
        decode_listing(_read_response("nodes"), SlurmNode),
        decode_listing(_read_response("partitions"), Partition),
    )
    assert_count("jobs decoded", len(jobs.items), JOB_COUNT)
    rounds = [
        (_measure_cpu_ms(lambda: decode_listing(body, SlurmJob)), _measure_cpu_ms(lambda: json.loads(body)))
        for _ in range(ROUND_COUNT)
    ]
    own_ms, peer_ms = map(median, zip(*rounds, strict=True))
    yield Result("CPU to decode", own_ms, "ms", peer="json.loads", peer_value=peer_ms, ratio_limit=1 / 3)
    yield Result("the event loop's pause, since decoding holds the interpreter's lock", own_ms, "ms", limit=250)
    queue = build_queue(jobs, nodes, partitions)
    yield Result(
        "CPU for the causes and the demand", _measure_cpu_ms(lambda: build_queue(jobs, nodes, partitions)), "ms"
    )
    yield Result(
        "CPU to build the findings", _measure_cpu_ms(lambda: build_job_problems(queue, Workers({}, {}), "slurm")), "ms"
    )
    yield f"{len(body) / MB:.0f} MB, of which {len(queue.pending):,} jobs are pending"
