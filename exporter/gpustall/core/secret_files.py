"""Reads files that hold credentials, with a size limit. Errors never quote their contents."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MAX_TOKEN_BYTES = 64 * 1024
# It keeps keys off the disk, and is writable in a pod with a read-only root. Many Python builds lack os.memfd_create.
_TMPFS_DIRECTORY = "/dev/shm" if sys.platform == "linux" else None


class SecretFileError(Exception):
    """The message names the file, and never holds its contents."""


def read_secret(path: Path, limit: int) -> bytes:
    try:
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            content = file.read(limit + 1) or b""
    except OSError as error:
        raise SecretFileError(f"cannot read {path}: {(error.strerror or type(error).__name__).lower()}") from None
    if len(content) > limit:
        size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 1024} KiB"
        raise SecretFileError(f"{path} is larger than the limit of {size}")
    return content


def read_token(path: Path) -> str:
    token = read_secret(path, MAX_TOKEN_BYTES).strip()
    if not re.fullmatch(rb"[ -~]+", token):
        raise SecretFileError(f"{path} does not hold a token, which is one line of ASCII")
    return token.decode()


@contextlib.contextmanager
def open_temporary_path(content: bytes) -> Iterator[str]:
    """Yields the path of an unlinked file that holds `content`, because the `ssl` module loads keys only by path."""
    with tempfile.TemporaryFile(dir=_TMPFS_DIRECTORY) as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
