import pytest

from gpustall.analysis.errors import classify_text
from gpustall.analysis.errors.wordings import SIGNATURES
from gpustall.collectors.failure.error_descriptions import describe_error
from gpustall.collectors.failure.error_remedies import ErrorLocation, Platform, list_error_steps
from gpustall.domain.process_errors import ErrorCause, ProcessError

POD = ErrorLocation(platform=Platform.KUBERNETES, namespace="ml", pod="train-0", node="gpu-7")
SLURM_JOB = ErrorLocation(platform=Platform.SLURM, node="gpu-7", slurm_job="1234")
OUT_OF_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {} GiB. GPU 0 has a total capacity of 80.00 GiB of "
    "which 1.00 GiB is free. Including non-PyTorch memory, this process has {} GiB memory in use. Of the allocated "
    "memory 9.00 GiB is allocated by PyTorch, and {} GiB is reserved by PyTorch but unallocated."
)


def format_steps(text, location=POD):
    return "\n".join(f"{step.text} {step.command}" for step in list_error_steps(classify_text(text), location))


@pytest.mark.parametrize("location", [POD, SLURM_JOB, ErrorLocation()], ids=["kubernetes", "slurm", "file"])
def test_every_error_has_a_description_and_steps_for_its_platform(location):
    errors = [ProcessError(cause=cause) for cause in ErrorCause]
    errors += [ProcessError(cause=signature.cause, values={"detail": signature.detail}) for signature in SIGNATURES]
    for error in errors:
        steps = list_error_steps(error, location)
        commands = [step.command for step in steps if step.command]
        assert steps, error
        assert "{" not in describe_error(error)
        assert len(commands) == len(set(commands))
        assert location is POD or not any(command.startswith("kubectl") for command in commands)
        assert location is SLURM_JOB or not any(command.startswith(("sacct", "scontrol")) for command in commands)
        assert error.cause is ErrorCause.GPU_HARDWARE_ERROR or not any("cordon" in command for command in commands)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (("192.00", "79.00", "0.10"), "One allocation of 192.00 GiB exceeds the GPU's 80.00 GiB"),
        (("2.00", "10.00", "0.10"), "Other processes held 69.0 GiB"),
        (("2.00", "79.00", "30.00"), "PyTorch had 30.00 GiB reserved"),
        (("2.00", "79.00", "0.10"), "Lower the batch size"),
    ],
)
def test_first_step_for_gpu_memory_follows_from_the_numbers(sizes, expected):
    assert format_steps(OUT_OF_MEMORY.format(*sizes)).startswith(expected)


def test_description_has_the_requested_and_the_free_memory():
    assert describe_error(classify_text(OUT_OF_MEMORY.format("2.00", "79.00", "0.10"))) == (
        "ran out of GPU memory (2.00 GiB requested, 1.00 GiB free, 80.00 GiB in total)"
    )


def test_kv_cache_step_has_the_length_that_fits():
    text = (
        "ValueError: The model's max seq len (8192) is larger than the maximum number of tokens that can be stored in "
        "KV cache (2400)."
    )
    assert "Set --max-model-len to 2400 or less." in format_steps(text)


def test_shared_memory_steps_depend_on_the_platform():
    text = "RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>: No space left on device (28)"
    assert "emptyDir: {medium: Memory" in format_steps(text)
    assert "emptyDir" not in format_steps(text, SLURM_JOB)


def test_hardware_steps_inspect_the_node_before_they_cordon_it():
    steps = format_steps("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    assert steps.index("nvidia-smi") < steps.index("kubectl cordon gpu-7")


def test_description_has_the_architecture_that_the_build_lacks():
    text = """cuda/__init__.py:230: UserWarning:
NVIDIA H100 80GB HBM3 with CUDA capability sm_90 is not compatible with the current PyTorch installation.
The current PyTorch install supports CUDA capabilities sm_70 sm_75 sm_80 sm_86.
Traceback (most recent call last):
  File "train.py", line 3, in <module>
RuntimeError: CUDA error: no kernel image is available for execution on the device
"""
    assert describe_error(classify_text(text)).endswith("(the GPU is sm_90, the build has sm_70 sm_75 sm_80 sm_86)")
