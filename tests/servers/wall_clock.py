"""A wall clock that steps for one process alone."""

import struct
from pathlib import Path

from tests.programs.catalog import require_program
from tests.servers.server import make_clean_environment, run_command


class WallClock:
    """Offsets the wall clock of a process that is started with the variables in `environment`."""

    def __init__(self, directory):
        self._offset = directory / "clock-offset"
        self._offset.touch()
        self.set_offset(0)
        library = directory / "wall_clock.so"
        compiler = [require_program("cc"), "-shared", "-fPIC", f'-DOFFSET_FILE="{self._offset}"']
        source = Path(__file__).with_suffix(".c")
        run_command([*compiler, "-o", library, source], environment=make_clean_environment(directory))
        self.environment = {"LD_PRELOAD": library}

    def set_offset(self, seconds):
        # Overwrite without truncating, because the process has the file mapped.
        with self._offset.open("r+b") as file:
            file.write(struct.pack("q", seconds))
