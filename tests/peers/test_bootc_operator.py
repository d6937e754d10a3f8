"""Haulout takes over from the real bootc-operator, by the steps of docs/migration.md, on simulated hosts."""

import pytest

from haulout.sandbox.errors import SandboxError
from haulout.sandbox.hosts.commands import execute
from haulout.sandbox.hosts.machine import Fate
from tests.peers import bootc_operator as theirs
from tests.peers.bootc_operator import CONTROLLER, DAEMON, NAMESPACE, SLOT
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)

POOL = "workers"
HOSTS = ("node-01", "node-02", "node-03")
PATIENCE = 180


class Takeover:
    """It begins with both installed, which is the guide's first step."""

    def __init__(self, box, peer, kubectl, haulout, folder):
        self.box, self.peer, self.kubectl, self.haulout, self.folder = box, peer, kubectl, haulout, folder

    def create(self, image):
        self.box.plane.apply(theirs.pool(POOL, image))
        self.until(lambda: sum("booted" in node.get("status", {}) for node in self.nodes()) == len(HOSTS))

    def edit(self, **spec):
        self.box.plane.request("PATCH", f"{theirs.API}/bootcnodepools/{POOL}", {"spec": spec})

    def nodes(self):
        return self.box.plane.request("GET", f"{theirs.API}/bootcnodes")["items"]

    def slots(self):
        return [
            each["metadata"]["name"]
            for each in self.nodes()
            if SLOT in each["metadata"].get("annotations", {})
        ]

    def running(self, image):
        return [name for name, release in self.box.witness.releases().items() if image.endswith(release)]

    def armed(self):
        """The hosts that would start another release if they rebooted by accident."""
        return [name for name, host in self.box.machines.items() if host.next_release != host.release]

    def reboots(self):
        return [len(host.boots) - 1 for host in self.box.machines.values()]

    def until(self, check):
        eventually(lambda: self.box.supervisor.check() or check(), PATIENCE)

    def stop_the_peer(self):
        self.until(lambda: not self.slots())
        self.kubectl("scale", "--namespace", NAMESPACE, f"deployment/{CONTROLLER}", "--replicas=0")
        self.kubectl("delete", "--namespace", NAMESPACE, f"daemonset/{DAEMON}")
        self.until(lambda: not any(process.running for process in self.peer.processes.values()))

    def import_pools(self):
        imported = self.haulout(
            "import", "-", stdin=self.kubectl("get", "bootcnodepools", "-o", "yaml").stdout
        )
        assert "WARNING" not in imported.stdout
        (manifests := self.folder / "haulout.yaml").write_text(imported.stdout)
        assert "reboots nothing" in self.haulout("plan", "-f", manifests).stdout
        self.kubectl("apply", "-f", manifests)

    def adopt_pools(self):
        self.box.stop_controller()
        self.box.controller = self.box.start_controller("adopter", "--adopt-bootc-pools")

    def remove_the_label(self):
        self.kubectl("label", "nodes", "--all", "bootc.dev/managed-")

    def uninstall(self):
        self.kubectl("delete", "--kustomize", self.peer.manifests, "--ignore-not-found")

    def hurry(self):
        """The default soak is a minute a host."""
        self.until(lambda: POOL in self.box.pools.items)
        self.box.edit_pool(POOL, disruption={"minReadySeconds": 1})


@pytest.fixture(scope="session", autouse=True)
def _version(pytestconfig):
    try:
        version = theirs.version()
    except SandboxError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\n{version}")


@pytest.fixture
def takeover(cluster, sandbox, kubectl, haulout, tmp_path):
    peer = theirs.BootcOperator(cluster, sandbox.supervisor)
    sandbox.call(theirs.add_hosts, POOL, len(HOSTS))
    sandbox.begin()
    peer.install()
    sandbox.call(peer.run_pods)
    return Takeover(sandbox, peer, kubectl, haulout, tmp_path)


def first_image(box):
    return theirs.for_amd64(box.registry, box.image)


@pytest.mark.parametrize("way", ["import", "adopt"])
def test_a_pool_that_the_peer_has_updated_is_taken_over_with_no_reboot(takeover, sandbox, kubectl, way):
    images = sandbox.registry
    second = theirs.push(images)
    takeover.create(theirs.tag(images, second, "theirs"))
    takeover.until(lambda: len(takeover.running(second)) == 3)

    takeover.stop_the_peer()
    if way == "import":
        takeover.import_pools()
    else:
        takeover.adopt_pools()
    takeover.remove_the_label()
    if way == "import":
        takeover.uninstall()
    sandbox.until_ready(POOL, second.partition("@")[2])
    assert (takeover.reboots(), sandbox.witness.out(), sandbox.witness.staged()) == ([1, 1, 1], set(), set())

    takeover.hurry()
    third = theirs.push(images)
    if way == "import":
        sandbox.edit_pool(POOL, bootc={"image": third})
    else:
        kubectl("wait", "--for=condition=UpToDate", f"bootcnodepool/{POOL}")
        status = kubectl.json("get", "bootcnodepool", POOL)["status"]
        assert (status["updatedCount"], status.get("nextTagResolutionTime")) == (3, None)
        takeover.edit(image={"ref": third})
    sandbox.until_ready(POOL, third.partition("@")[2])
    assert (takeover.reboots(), takeover.running(third)) == ([2, 2, 2], list(HOSTS))


def test_a_paused_rollout_is_finished_with_one_reboot_for_each_host(takeover, sandbox, haulout):
    second = theirs.push(sandbox.registry)
    takeover.create(first_image(sandbox))
    takeover.edit(image={"ref": second})
    takeover.until(takeover.slots)
    takeover.edit(rollout={"paused": True})
    takeover.until(lambda: len(takeover.running(second) + takeover.armed()) == 3)

    takeover.stop_the_peer()
    before = takeover.reboots()
    assert sorted(before) == [0, 0, 1]
    assert len(takeover.armed()) == 2
    takeover.import_pools()
    takeover.remove_the_label()
    takeover.uninstall()
    takeover.hurry()
    takeover.until(lambda: sandbox.pools.items[POOL].status.updated_count == 1)
    assert takeover.reboots() == before

    haulout("resume", POOL)
    sandbox.until_ready(POOL, second.partition("@")[2])
    assert (takeover.reboots(), takeover.running(second)) == ([1, 1, 1], list(HOSTS))
    assert [host.pulls.count(second) for host in sandbox.machines.values()] == [1, 1, 1]


def test_an_image_that_the_peer_staged_and_gave_up_is_shown_and_never_booted(takeover, sandbox, haulout):
    first, bad = first_image(sandbox), theirs.push(sandbox.registry, Fate.HANG)
    takeover.create(first)
    takeover.edit(image={"ref": bad}, rollout={"paused": True})
    takeover.until(lambda: len(takeover.armed()) == 3)
    takeover.edit(image={"ref": first}, rollout={"paused": False})
    takeover.until(lambda: all(node["spec"]["desiredImage"] == first for node in takeover.nodes()))

    takeover.stop_the_peer()
    takeover.import_pools()
    takeover.remove_the_label()
    takeover.uninstall()
    sandbox.until_ready(POOL)
    shown = haulout.json("hosts")["hosts"]
    assert [each["staged"]["digest"] for each in shown] == [bad.partition("@")[2]] * 3
    assert takeover.reboots() == [0, 0, 0]

    # The guide's two ways to be rid of it.
    sandbox.call(lambda box: execute(box.machines[HOSTS[0]], ["ostree", "admin", "undeploy", "0"]))
    takeover.hurry()
    haulout("reboot", POOL, f"--node={HOSTS[1]}", "--yes")
    takeover.until(lambda: takeover.reboots() == [0, 1, 0])
    sandbox.until_ready(POOL)
    assert (takeover.running(sandbox.first_digest), takeover.armed()) == (list(HOSTS), [HOSTS[2]])
