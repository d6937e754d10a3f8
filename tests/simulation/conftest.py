import pytest

from tests.simulation.runner import run_all, workers
from tests.simulation.world import World

_TRANSCRIPT_LINES = 150


@pytest.fixture
def world():
    """An empty cluster with a controller. The promises are checked whenever it runs."""
    return World()


@pytest.fixture
def admin(world):
    return world.admin


@pytest.fixture(scope="module")
def failures_of():
    """Runs stories or trials on every core."""
    with workers() as pool:
        yield lambda cases: [result.failure for result in run_all(pool, cases) if result.failure]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    world = getattr(item, "funcargs", {}).get("world")
    if report.failed and isinstance(world, World):
        report.sections.append(
            ("transcript", "\n".join(world.transcript().splitlines()[-_TRANSCRIPT_LINES:]))
        )
    return report


@pytest.fixture
def unjudged():
    """For what the judges cannot follow: stored times that are not true, and objects that cannot be read."""
    return World(judged=False)
