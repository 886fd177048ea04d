import pytest

from tests.support.keda_harness import start_harness


@pytest.fixture
async def harness():
    async with start_harness() as running_harness:
        running_harness.put_target()
        yield running_harness
