import json
import random
import sys

import pytest

from gpustall.analysis.errors import classify_text, find_first_failure, format_saved_error
from gpustall.analysis.errors.lines import MAX_LINE_CHARACTERS, iter_lines
from gpustall.domain.process_errors import SAVED_PREFIX, FirstFailureBasis
from tests.support.failure_logs import FAILURE_LOG_CASES, FAILURE_LOGS

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PEER_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [192.0.2.1]:5035"
TIMEOUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 10000ms for recv operation"
PROGRESS = "".join(f"step {step} loss 2.5\n" for step in range(5))
CANCELLED = "slurmstepd: error: *** JOB 81 ON gpu-3 CANCELLED AT 2026-01-05T10:00:00 {}***\n"
TIME_LIMIT = CANCELLED.format("DUE TO TIME LIMIT ")
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=81.0.\n"
TORCHRUN_EXIT = "E0105 10:00:00.000000 1 api.py:986] failed (exitcode: {}) local_rank: 0 (pid: 7) of binary: python\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
DIRECT_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"


def make_traceback(exception, frame="<module>", prefix=""):
    lines = ["Traceback (most recent call last):", f'  File "train.py", line 9, in {frame}', "    run()", exception]
    return "".join(f"{prefix}{line}\n" for line in lines)


def get_outcome(text, **options):
    error = classify_text(text, **options)
    return error and error.values.get("exception", error.cause)


CAUGHT = make_traceback(OUT_OF_MEMORY, "train_step")
FATAL = make_traceback(OUT_OF_MEMORY)
KEY_ERROR = make_traceback("KeyError: 'labels'")
SCENARIOS = {
    "recovered": (CAUGHT + PROGRESS, None),
    "recovered at the top level": (FATAL + "Retrying with batch size 8\n" + PROGRESS, None),
    "recovered and succeeded": (FATAL + PROGRESS + "Training finished\n", None),
    "recovered, then another error": (CAUGHT + PROGRESS + KEY_ERROR, "KeyError"),
    "recovered, with a logger's progress": (FATAL + "2026-01-05 10:00:00,120 INFO step 5 loss 2.5\n", None),
    "recovered, with other output": (CAUGHT + "wrote one shard\n" * 60, None),
    "recovered and done": (CAUGHT + "Done.\n", None),
    "network error in a download": (make_traceback("urllib.error.URLError: no", "download_url"), "download_failed"),
    "network error elsewhere": (make_traceback("urllib.error.URLError: no", "post_metrics"), "URLError"),
    "task terminated before the one that failed": (
        "srun: error: gpu-3: task 0: Terminated\nsrun: error: gpu-4: task 1: Out Of Memory\n",
        "out_of_memory",
    ),
    "caught, then another error": (CAUGHT + KEY_ERROR, "KeyError"),
    "retried, then another error": (FATAL + "Retrying with batch size 8\n" + KEY_ERROR, "KeyError"),
    "recovered, then killed": (CAUGHT + PROGRESS + TORCHRUN_EXIT.format(-9), "killed_by_signal"),
    "recovered, then a silent exit": (FATAL + "Retrying\n" + PROGRESS + TORCHRUN_EXIT.format(3), "nonzero_exit"),
    "restarted by torchrun": (FATAL + TORCHRUN_EXIT.format(1) + PROGRESS * 10, None),
    "restarted, then another error": (FATAL + TORCHRUN_EXIT.format(1) + PROGRESS + KEY_ERROR, "KeyError"),
    "progress, then another error": (FATAL + PROGRESS + KEY_ERROR, "KeyError"),
    "buffered output after the traceback": (FATAL + PROGRESS, "gpu_out_of_memory"),
    "batch script's last line": (FATAL + "Training finished\n", "gpu_out_of_memory"),
    "progress bar drawn at exit": (" 4%| | 17/387 [05:25\r" + CAUGHT + " 4%| | 17/387 [05:26\n", "gpu_out_of_memory"),
    "explicit cause": (CAUGHT + DIRECT_CAUSE + make_traceback("RuntimeError: step failed"), "gpu_out_of_memory"),
    "unrecognized cause": (KEY_ERROR + DIRECT_CAUSE + make_traceback("RuntimeError: no"), "KeyError"),
    "unrecognized context": (KEY_ERROR + DURING + make_traceback("TypeError: no"), "TypeError"),
    "error at exit": (
        FATAL + "Exception ignored in: <function>\n" + make_traceback("TypeError: no"),
        "gpu_out_of_memory",
    ),
    "only an ignored error": ("Exception ignored in: <function>\n" + make_traceback("TypeError: no", "__del__"), None),
    "source line": (KEY_ERROR.replace("run()", "check('CUDA out of memory')"), "KeyError"),
    "victim first": (make_traceback(PEER_CLOSED) + FATAL, "gpu_out_of_memory"),
    "DataLoader worker": (
        make_traceback("KeyError: Caught KeyError in DataLoader worker process 0.")
        + "Original "
        + make_traceback("OSError: [Errno 28] No space left on device", "_worker_loop"),
        "disk_full",
    ),
    "vLLM engine": (
        make_traceback("KeyError: 'a'", "run_engine_core", "(EngineCore_DP0 pid=7) ERROR 01-05 10:00:00 [core.py:7] ")
        + make_traceback("RuntimeError: Engine core initialization failed.", prefix="(APIServer pid=1) "),
        "KeyError",
    ),
    "Ray task": (
        make_traceback("ray.exceptions.RayTaskError(OutOfMemoryError): ray::train() (pid=7, ip=192.0.2.1)")
        + f'  File "train.py", line 3, in train\n{OUT_OF_MEMORY}\n',
        "gpu_out_of_memory",
    ),
    "assertion before cuBLAS fails": (
        "Indexing.cu:1: f: block: [1,0,0], thread: [2,0,0] Assertion `srcIndex < size` failed.\n"
        + make_traceback("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        "cuda_kernel_error",
    ),
    "driver warning before no GPU": (
        "cuda.py:1: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n"
        + make_traceback("RuntimeError: No CUDA GPUs are available"),
        "gpu_driver_mismatch",
    ),
    "time limit": (PROGRESS + TIME_LIMIT + make_traceback(PEER_CLOSED) + KEY_ERROR, "deadline_exceeded"),
    "time limit after a logged exception": (make_traceback("KeyError: 1", "log") + TIME_LIMIT, "deadline_exceeded"),
    "hung until the time limit": (FATAL + TIME_LIMIT, "gpu_out_of_memory"),
    "timed out before the time limit": (make_traceback(TIMEOUT) + TIME_LIMIT, "collective_timeout"),
    "SIGTERM logged before the time limit": (
        "W0105 10:00:00.000000 1 api.py:7] Received 15 death signal, shutting down workers\n" + TIME_LIMIT,
        "deadline_exceeded",
    ),
    "OOM kill reported last": (
        make_traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.") + OOM_KILL,
        "out_of_memory",
    ),
    "step cancelled after a task failed": (
        "srun: error: gpu-3: task 1: Exited with exit code 2\n" + CANCELLED.format(""),
        "nonzero_exit",
    ),
}


@pytest.mark.parametrize(("text", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_selects_the_error_that_ended_the_process(text, expected):
    assert get_outcome(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FATAL + PROGRESS, None),
        (make_traceback("ValueError: the prompt is too long", "handle_request"), None),
        (CAUGHT + 'INFO: 192.0.2.1:5 - "POST /v1/completions HTTP/1.1" 200 OK\n', None),
        (FATAL + 'INFO: 192.0.2.1:5 - "GET /health HTTP/1.1" 200 OK\n', "gpu_out_of_memory"),
        (PROGRESS + make_traceback(TIMEOUT), "collective_timeout"),
        ("a.py:1: UserWarning: CUDA initialization: CUDA driver initialization failed\n" + PROGRESS, "gpu_not_visible"),
    ],
)
def test_running_process_has_an_error_only_if_it_has_done_no_gpu_work_since(text, expected):
    assert get_outcome(text, is_running=True) == expected


FRAMINGS = {
    "timestamps": "2026-01-05T10:00:00.000000001Z {}\n".format,
    "prefix": "[pod/train-0/main] 2026-01-05T10:00:00Z {}\n".format,
    "srun": " 0: {}\n".format,
    "mpirun": "[1,0]<stderr>:{}\n".format,
    "pdsh": "worker-0: {}\n".format,
    "ray": "\x1b[36m(Worker pid=7, ip=192.0.2.1)\x1b[0m {}\n".format,
    "colour and CRLF": "\x1b[1;31m{}\x1b[0m\r\n".format,
    "progress bar": " 4%|#| 17/387 [05:25<1:57:56]\r{}\n".format,
    "no-break spaces": lambda line: line.replace(" ", "\xa0") + "\n",
    "docker": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}) + "\n",
    "partial lines": lambda line: (
        f"2026-01-05T10:00:00Z stderr P {line[:20]}\n2026-01-05T10:00:00Z stderr F {line[20:]}\n"
    ),
}


@pytest.mark.parametrize("frame_line", FRAMINGS.values(), ids=FRAMINGS)
def test_framing_does_not_change_the_error(frame_line):
    for path in sorted(FAILURE_LOGS.glob("*/*.log")):
        text = path.read_text()
        expected, actual = classify_text(text), classify_text("".join(map(frame_line, text.splitlines())))
        assert (actual and (actual.cause, actual.values)) == (expected and (expected.cause, expected.values)), path


def test_truncated_start_gives_the_same_cause_while_the_error_remains():
    text = (FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun/trainer-1.log").read_text()
    for offset in range(0, text.index("CUDA out of memory"), 7):
        assert classify_text(text[offset:]).cause == "gpu_out_of_memory", offset


@pytest.mark.parametrize(
    "case", [case for case in FAILURE_LOG_CASES if case.read_expected()["victims"]], ids=lambda case: case.name
)
@pytest.mark.parametrize("is_reversed", [False, True])
def test_ranks_that_share_one_log_give_the_first_failure(case, is_reversed):
    expected, paths = case.read_expected(), case.list_logs(".cri")
    records = [
        (line.split(" ", 3), index) for index, path in enumerate(paths) for line in path.read_text().splitlines()
    ]
    records.sort(key=lambda record: -record[1] if is_reversed else record[0][0])
    error = classify_text("".join(f"{index}: {''.join(fields[3:])}\n" for fields, index in records))
    assert error.cause in expected["accepted"]
    assert f"trainer-{error.rank}.log" == expected["first_failure"]


def test_first_failure_is_unknown_if_only_victims_were_read():
    paths = [FAILURE_LOGS / f"one_rank_out_of_memory-nccl-torchrun/trainer-{rank}.cri" for rank in (0, 2)]
    assert (
        find_first_failure({path: classify_text(path.read_text()) for path in paths}).basis is FirstFailureBasis.UNKNOWN
    )


def test_only_rank_without_an_error_is_the_one_that_the_others_waited_for():
    first = find_first_failure({"a": classify_text(TIMEOUT), "b": None, "c": classify_text(TIMEOUT)})
    assert (first.key, first.basis, first.error.cause) == ("b", FirstFailureBasis.SILENT, "collective_timeout")


def test_errors_without_times_are_unordered():
    assert (
        find_first_failure({"a": classify_text(FATAL), "b": classify_text(KEY_ERROR)}).basis
        is FirstFailureBasis.UNORDERED
    )


@pytest.mark.parametrize("secret", ["hf_aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3f", "AKIAZZ3EXAMPLE7KEY0Q", "s3cr3tPassw0rd"])
def test_secret_at_any_position_reaches_no_saved_error(secret):
    generator = random.Random(7)
    for path in sorted(FAILURE_LOGS.glob("*-direct/*.log")):
        words = path.read_text()[-1500:].split(" ")
        for _ in range(15):
            changed = list(words)
            changed[generator.randrange(len(words))] = generator.choice(
                ["{}", "\n{}\n", "\n{}: a", "\n{}Error: a"]
            ).format(secret)
            error = classify_text(" ".join(changed))
            assert error is None or secret not in format_saved_error(error) + repr(error.drop_workload_text())


def test_excerpt_is_redacted():
    error = classify_text(
        make_traceback("ValueError: https://user:hunter2@example.com/?token=hunter2 password=hunter2")
    )
    assert error.excerpt[0].startswith("ValueError: https://example.com")
    assert "hunter2" not in error.excerpt[0]


def test_saved_error_keeps_only_valid_values():
    values = {"detail": "hunter2", "requested": "hunter2", "hunter2": "1", "free": "1.00 GiB"}
    error = classify_text(SAVED_PREFIX + json.dumps({"cause": "gpu_out_of_memory", "values": values}))
    assert error.values == {"free": "1.00 GiB"}
    assert classify_text(SAVED_PREFIX + '{"cause": "hunter2"}') is None


def count_calls(text):
    call_count = 0

    def count_call(frame, event, argument):
        nonlocal call_count
        call_count += 1

    sys.setprofile(count_call)
    try:
        classify_text(text)
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.parametrize(
    "unit",
    [
        KEY_ERROR + DIRECT_CAUSE,
        make_traceback(TIMEOUT, prefix="[rank{}]: "),
        "UserWarning: CUDA initialization: no CUDA GPUs are available\nRuntimeError: CUDA error: a\n",
        "2026-01-05T10:00:00Z stderr P {}\n",
        TORCHRUN_EXIT.format(1) + TIME_LIMIT,
    ],
)
def test_work_is_linear_in_the_number_of_lines(unit):
    small, large = ("".join(unit.replace("{}", str(index)) for index in range(count)) for count in (40, 160))
    classify_text(small)  # Compiles the patterns.
    assert count_calls(large) < 4.5 * count_calls(small)


def test_patterns_see_a_bounded_part_of_each_line():
    (line,) = iter_lines("a" * 10**6 + " exits with return code = -9")
    assert len(line.text) < MAX_LINE_CHARACTERS + 10
    assert line.text.endswith("-9")


def test_the_watchdogs_general_line_yields_to_the_reason_after_it():
    general = "[E ProcessGroupNCCL.cpp:455] Some NCCL operations have failed or timed out.\n"
    reason = (
        "terminate called after throwing an instance of 'std::runtime_error'\n"
        "  what():  NCCL error: remote process exited or there was a network error\n"
        "Last error:\nNET/IB : Got completion from peer 10.0.0.2<4000> with error 12, opcode 0, len 0, vendor err 129\n"
    )
    assert classify_text(general + reason).cause == "nccl_network_error"
    assert classify_text(general).is_secondary
