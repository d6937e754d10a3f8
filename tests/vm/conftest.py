"""Fixtures for the scenarios in virtual machines. docs/vm-tests.md is the manual.

cluster     the control plane with the chart installed, shared by the scenarios of a lane
registry    `registry.publish(name, files)` pushes a new release
guest       one Ready guest, on whatever release the last scenario left
two_guests  two of them; list such a scenario in __main__.py
pool        the scenario's one HostPool, which is deleted afterwards
"""

import pytest

from haulout.sandbox.processes import Supervisor
from tests.vm.harness import network
from tests.vm.harness.builds import build
from tests.vm.harness.cluster import Cluster
from tests.vm.harness.fleet import Fleet
from tests.vm.harness.pool import Pool
from tests.vm.harness.registry import Registry

_FAILED = pytest.StashKey[bool]()


def pytest_collection_modifyitems(items):
    """Each wait has its own limit, and says what it waited for."""
    for item in items:
        item.add_marker(pytest.mark.timeout(3600))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    fleet = item.funcargs.get("fleet")
    if report.failed and fleet and not item.stash.get(_FAILED, False):
        item.stash[_FAILED] = True
        report.sections.append(("cluster", item.funcargs["cluster"].logs()))
        report.sections += [(guest.name, guest.logs()) for guest in fleet.guests]
    return report


@pytest.fixture(scope="session")
def builds():
    network.create()
    return build()


@pytest.fixture(scope="session")
def supervisor():
    with Supervisor() as made:
        yield made


@pytest.fixture(scope="session")
def plane(builds, supervisor):
    made = Cluster(supervisor)
    with made.http:
        made.start((), controllers=True)
        yield made


@pytest.fixture(scope="session")
def registry(plane, builds):
    return Registry(plane, builds)


@pytest.fixture(scope="session")
def cluster(plane, registry):
    plane.install_haulout(registry.logins)
    return plane


@pytest.fixture(scope="session")
def fleet(cluster, builds):
    made = Fleet(cluster, builds)
    yield made
    made.keep(0)


@pytest.fixture
def guest(fleet):
    return fleet.take(1)[0]


@pytest.fixture
def two_guests(fleet):
    return fleet.take(2)


@pytest.fixture
def pool(request, cluster, fleet):
    made = Pool(cluster)
    yield made
    sound = False
    try:
        if not request.node.stash.get(_FAILED, False):
            made.delete()
            made.wait_until_gone()
            cluster.supervisor.check()
            sound = True
    finally:
        if not sound:
            fleet.keep(0)
            made.erase()
