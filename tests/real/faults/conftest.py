import pytest

pytest.register_assert_rewrite("tests.real.faults.scenario", "tests.real.faults.observer")
