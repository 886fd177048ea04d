"""The directory that holds the fetched programs."""

import contextlib
import fcntl
import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class FetchError(Exception):
    """A source of programs cannot be used on this machine."""


def get_programs_directory():
    return Path(os.environ.get("TEST_PROGRAMS_DIR") or REPOSITORY / ".programs").resolve()


@contextlib.contextmanager
def acquire_fetch_lock():
    """Holds an exclusive file lock, which serialises concurrent fetches."""
    get_programs_directory().mkdir(parents=True, exist_ok=True)
    with (get_programs_directory() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class PackageSource:
    """Packages that are installed together into one directory, with their programs under `bin`."""

    name: str
    packages: tuple[str, ...]

    @property
    def directory(self):
        return get_programs_directory() / self.name

    @property
    def _fingerprint(self):
        # Installed programs hold absolute paths, so a directory that has moved is fetched again.
        return "\n".join([str(self.directory), *self.packages])

    def is_complete(self):
        fingerprint_file = self.directory / "receipt"
        return fingerprint_file.exists() and fingerprint_file.read_text() == self._fingerprint

    def mark_complete(self):
        (self.directory / "receipt").write_text(self._fingerprint)

    def install(self):
        raise NotImplementedError
