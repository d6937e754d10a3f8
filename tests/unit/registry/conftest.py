import pytest

from haulout.registry.resolver import Resolver
from tests.unit.registry.loopback import Registry


@pytest.fixture
def serve():
    started = []

    def start(tls=None):
        started.append(Registry(tls))
        return started[-1]

    yield start
    for registry in started:
        registry.close()


@pytest.fixture
def registry(serve):
    return serve()


@pytest.fixture(scope="module")
def resolver():
    return Resolver()
