import pytest

from tests.unit.drain.bench import Bench


@pytest.fixture
def bench():
    return Bench()
