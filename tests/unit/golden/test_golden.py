"""The findings and metrics for the demo and the recordings change only on purpose."""

import difflib
import itertools

import pytest

from tests.support.recordings import ROOT
from tests.unit.golden.cases import AREAS, render_area


@pytest.mark.parametrize("area", AREAS)
def test_the_output_matches_the_golden_file(area, request):
    path, actual = ROOT / "tests" / "golden" / f"{area}.txt", render_area(area)
    if request.config.getoption("--update-golden"):
        path.write_text(actual)
    elif actual != (expected := path.read_text()):
        diff = difflib.unified_diff(expected.splitlines(), actual.splitlines(), path.name, "actual", n=1, lineterm="")
        diff_text = "\n".join(itertools.islice(diff, 60))
        pytest.fail(f"{diff_text}\n\nIf this is intended, run `make golden` and review the diff.", pytrace=False)
