import pytest

from gpustall.analysis.errors import classify_text, find_first_failure, format_saved_error
from tests.support.failure_logs import CASE_WITHOUT_MESSAGE, FAILURE_LOG_CASES

for_each_case = pytest.mark.parametrize("case", FAILURE_LOG_CASES, ids=lambda case: case.name)


@for_each_case
@pytest.mark.parametrize("suffix", [".log", ".cri"])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_recorded_logs_give_the_cause_and_the_first_failure(case, suffix, is_reversed):
    expected = case.read_expected()
    paths = sorted(case.list_logs(suffix), reverse=is_reversed)
    first = find_first_failure({f"{path.stem}.log": classify_text(path.read_text()) for path in paths})
    if case.name == CASE_WITHOUT_MESSAGE or not expected["accepted"]:
        assert first is None
    else:
        assert first.error.cause in expected["accepted"]
        assert first.key == expected["first_failure"]


@for_each_case
def test_saved_error_parses_to_an_equal_error(case):
    for path in case.list_logs(".cri"):
        if error := classify_text(path.read_text()):
            restored = classify_text(format_saved_error(error))
            assert restored == error
            assert (restored.excerpt, restored.host) == ((), "")
