"""Finds recordings: those in tests/fixtures, and the full set in ../shared/facts where that exists."""

import gzip
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
FULL_SET_DIRECTORY = ROOT.parent / "shared" / "facts"


def _get_relative_name(path, root):
    return str(path.relative_to(root)).removesuffix(".gz")


def list_recordings(pattern):
    """Returns the paths in either tree that match `pattern`, such as `keda/*/*.json`. Any file may be gzipped."""
    paths = {}
    for root in (FIXTURES, FULL_SET_DIRECTORY):
        paths |= {
            _get_relative_name(path, root): path for glob in (pattern, pattern + ".gz") for path in root.glob(glob)
        }
    assert paths, f"no recording matches {pattern}"
    return [paths[name] for name in sorted(paths)]


def get_recording_path(name):
    (path,) = list_recordings(name)
    return path


def read_recording(path):
    """Returns the decompressed content of `path`, or of `path`.gz if `path` does not exist."""
    if not path.exists():
        path = path.with_name(path.name + ".gz")
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
