import json

import pytest

from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.packages import install, install_kernel, on_host
from tests.simulation.verdicts import CLOSED
from tests.simulation.world import World


@pytest.fixture
def world():
    world = World()
    world.settled_pool("workers", 3, "packages", rollout=CLOSED)
    return world


def said(result):
    return " ".join(result.stdout.split())


def test_status_explain_and_plan_say_who_waits_since_when_and_for_what(world, cli):
    first, second, _ = world.nodes.values()
    install([first])
    world.run(7200)
    kernel = install_kernel(world, [second])
    world.run(60)
    for command in ("status", "plan"):
        assert "(2h ago), for libc6" in said(cli(command))
        assert f"for linux-image-{kernel}, to boot {kernel}" in said(cli(command))
    assert "First asked 2h ago Packages libc6" in said(cli("explain", "workers-1"))
    assert cli.json("explain", "workers-2")["packages"]["nextKernel"] == kernel
    (pool,) = cli.json("plan")["pools"]
    assert (pool["waves"], pool["rebootsNeeded"]["count"]) == ([["workers-1"], ["workers-2"]], 2)
    assert [row["node"] for row in cli.json("hosts", "--release", kernel)["hosts"]] == ["workers-2"]


def test_an_unknown_answer_shows(world, cli):
    on_host(world.nodes["workers-1"], lambda machine: machine._put("/usr/lib/os-release", "ID=other\n"))
    world.nodes["workers-1"].machine.files.remove("/var/lib/dpkg/status")
    world.run(60)
    assert "is unknown on 1 host" in said(cli("status"))
    assert "Left out workers-1: The agent cannot tell" in said(cli("plan"))
    assert "Needs reboot Unknown: no signal is known" in said(cli("explain", "workers-1"))


def test_a_plan_for_new_hosts_does_not_promise_that_nothing_reboots(world, cli):
    world.add_node("new-1", "packages", {"pool": "new"})
    spec = {"nodeSelector": {"matchLabels": {"pool": "new"}}, "packages": {}}
    pool = {
        "apiVersion": "haulout.dev/v1alpha1",
        "kind": "HostPool",
        "metadata": {"name": "new"},
        "spec": spec,
    }
    assert "1 host may turn out to ask" in said(cli("plan", "new", "-f", "-", stdin=json.dumps(pool)))


def test_after_a_bad_kernel_nothing_points_to_an_undo_or_an_approval(world, cli):
    kernel = install_kernel(world, world.nodes.values(), Fate.BOOT_LOADER)
    world.run(60)
    cli("expedite", "workers")
    world.settle()
    views = [
        ["status"],
        ["plan"],
        ["explain", "workers-3"],
        ["history", "workers"],
        ["history", "--node", "workers-1"],
    ]
    for words in views:
        text = said(cli(*words))
        assert (kernel in text, "undo" in text, "approve" in text) == (True, False, False)
    assert "package updates, 2 hosts" in said(cli("history", "workers", "--timeline"))
    assert "change the packages on the hosts" in cli.error("undo", "workers")
    assert "packages pools have no revisions" in cli.error("approve", "workers")
    assert "Lifted kernel-6.12." in said(cli("quarantine", "--lift", kernel))


@pytest.mark.parametrize("kernel", ["6.12.43+deb13-cloud-amd64", "5.14.0-427.el9.x86_64", "6.1.0-37-amd64"])
def test_a_kernel_is_quarantined_by_its_name(world, cli, kernel):
    cli("quarantine", kernel)
    (stored,) = world.api.all(QuarantinedRelease)
    assert (stored.spec.version, stored.name.startswith("kernel-")) == (kernel, True)


def test_a_host_that_hangs_in_its_kernel_is_sent_to_its_console(world, cli):
    install_kernel(world, [world.nodes["workers-1"]], Fate.HANG)
    world.run(60)
    cli("expedite", "workers")
    world.settle()
    text = said(cli("explain", "workers-1"))
    assert "choose the previous kernel at its console" in text
    assert "has not happened" not in text


def test_a_requested_reboot_warns_that_a_quarantine_may_hold_it(world, cli):
    kernel = install_kernel(world, world.nodes.values())
    world.run(60)
    assert "halted" not in cli("reboot", "--node", "workers-1", "--yes").stderr
    cli("quarantine", kernel)
    world.run(60)
    assert "workers is halted" in cli("reboot", "--node", "workers-2", "--yes").stderr


def test_a_retry_speaks_of_no_quarantine_where_there_is_none(world, cli):
    for node in world.nodes.values():
        node.machine.signal_stays = True
    install(world.nodes.values())
    world.run(60)
    cli("expedite", "workers")
    world.settle()
    assert world.reason("workers", "Stalled") == "RebootsDoNotHelp"
    assert cli("retry", "workers").stderr == ""


def test_a_quarantine_of_a_kernel_that_no_host_has_names_those_that_they_have(world, cli):
    kernel = install_kernel(world, [world.nodes["workers-1"]])
    world.run(60)
    text = said(cli("quarantine", kernel.partition("+")[0]))
    assert "No host runs or would boot a kernel of exactly this name" in text
    assert f"They have {kernel}." in text
    assert "6.12.1-1" in said(cli("quarantine", "7.0.0-1"))
    for known in (kernel, "6.12.1-1"):
        assert "No host" not in said(cli("quarantine", known))
