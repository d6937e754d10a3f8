"""Fixtures for the scenarios in virtual machines. docs/vm-tests.md is the manual.

cluster     the control plane with the chart installed, shared by the scenarios of a lane
registry    `registry.publish(name, files)` pushes a new release
guest       one Ready bootc guest, on whatever release the last scenario left
two_guests  two of them
apt_guest   one Ready guest with apt and GRUB
kured, snr  a peer, to install on guests that end with the scenario. Name it before `pool`
pool        the scenario's one HostPool, which is deleted afterwards

List a scenario with `two_guests`, `apt_guest` or a peer in __main__.py.
"""

import pytest

from haulout.sandbox.processes import Supervisor
from tests.vm.harness import network
from tests.vm.harness.cluster import Cluster
from tests.vm.harness.fleet import Fleet
from tests.vm.harness.kured import Kured
from tests.vm.harness.machine import BootcMachine, PackageMachine
from tests.vm.harness.pool import Pool
from tests.vm.harness.registry import Registry
from tests.vm.harness.snr import SelfNodeRemediation

_FAILED = pytest.StashKey[bool]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Scenarios that can take over each other's guests stay in one lane.
        for fixture in {"two_guests", "apt_guest"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))
        # Each wait has its own limit, and says what it waited for.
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


def pytest_terminal_summary(terminalreporter):
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        if report.user_properties:
            terminalreporter.section(report.head_line)
        for name, value in report.user_properties:
            terminalreporter.line(f"{name}: {value}")


@pytest.fixture(scope="session")
def cluster():
    network.create()
    with Supervisor() as supervisor:
        made = Cluster(supervisor)
        with made.http:
            made.start((), controllers=True)
            made.install_haulout()
            yield made


@pytest.fixture(scope="session")
def registry(cluster):
    made = Registry(cluster)
    cluster.add_pull_secret(made.logins)
    return made


@pytest.fixture(scope="session")
def fleet(cluster):
    made = Fleet(cluster)
    yield made
    made.keep(0)


@pytest.fixture
def guest(fleet, registry):
    return fleet.take(1, BootcMachine)[0]


@pytest.fixture
def two_guests(fleet, registry):
    return fleet.take(2, BootcMachine)


@pytest.fixture
def apt_guest(fleet):
    return fleet.take(1, PackageMachine)[0]


@pytest.fixture
def kured(cluster, fleet, record_property):
    yield from _peer(Kured(cluster), fleet, record_property)


@pytest.fixture
def snr(cluster, fleet, record_property):
    yield from _peer(SelfNodeRemediation(cluster), fleet, record_property)


def _peer(made, fleet, record_property):
    record_property("Peer", made.peer.version)
    yield made
    fleet.keep(0)
    made.uninstall()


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
