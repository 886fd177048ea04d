"""Fetches the missing programs, and reports those that are unavailable."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.programs.catalog import PROGRAMS, find_program, format_install_hint
from tests.programs.directory import FetchError, acquire_fetch_lock, get_programs_directory


def fetch_source(source):
    print(f"Fetching {', '.join(source.packages)} from {source.name}", flush=True)
    shutil.rmtree(source.directory, ignore_errors=True)
    source.directory.mkdir()
    try:
        source.install()
    except FetchError as error:
        print(f"Cannot fetch from {source.name}: {error}", file=sys.stderr)
    else:
        source.mark_complete()


def main():
    with acquire_fetch_lock(), ThreadPoolExecutor() as pool:
        required_sources = {
            program.source for name, program in PROGRAMS.items() if program.source and not find_program(name)
        }
        list(pool.map(fetch_source, required_sources))
    missing_names = [name for name in PROGRAMS if not find_program(name)]
    for name in missing_names:
        print(f"{format_install_hint(name)}. Its tests will skip.", file=sys.stderr)
    ready_count = len(PROGRAMS) - len(missing_names)
    print(f"{ready_count} of {len(PROGRAMS)} programs are ready in {get_programs_directory()} or on PATH.")


if __name__ == "__main__":
    main()
