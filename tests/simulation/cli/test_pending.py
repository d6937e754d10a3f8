"""`pending` and `approve`."""

import pytest

from tests.simulation.admin import FIRST_IMAGE, files
from tests.simulation.cli.scenes import offer, roll_to_the_end
from tests.simulation.node import FILES


def diff(cli):
    return cli.json("pending", "workers")["pending"][0]["diff"].split("\n")[:-1]


def test_nothing_pending(cli):
    assert cli("pending").stdout == "No pending rollouts.\n"
    assert cli("pending", "workers").stdout == "workers has no pending rollout.\n"
    assert cli.error("approve", "workers", "--yes") == "error: workers has no pending rollout"


def test_the_list_says_since_when_why_and_how_many(world, cli):
    revision = offer(world, ca="new\n")
    world.run(3600)
    row = cli("pending").stdout.splitlines()[1]
    assert " ".join(row.split()) == f"workers {revision} 1h ago 3 PlatformConfig/ca: the platform's ca"


def test_a_status_that_was_wiped_is_unknown_and_not_empty(world, cli):
    offer(world, ca="new\n")
    world.stop_controller()
    world.admin.api.merge("HostPool", "workers", {"status": None})
    assert "unknown" in cli("pending", exits=1).stdout
    assert "is unknown" in cli.error("pending", "workers")


def test_approve_shows_the_diff_and_takes_it(world, cli):
    revision = offer(world, ca="one\n\x1b[2Jtwo\r\n")
    assert "pass --yes" in cli.error("approve", "workers")
    assert cli.api.writes == []

    shown = cli("approve", "workers", "--yes").stdout
    assert "reboots 3 of 3 hosts" in shown
    assert "+one\n+\\x1b[2Jtwo\\r\n" in shown
    assert f"Approved {revision}" in shown
    world.settle(200)
    assert world.reboots() == [1, 1, 1]


def test_the_diff_shows_changed_removed_and_empty_files_and_modes(world, cli):
    old = offer(world, changed="a\nb\n", removed="gone\n", secret="s\n")
    cli("approve", "workers", "--yes")
    secret = {**files(secret="s\n")[0], "mode": "0600"}
    world.admin.put("PlatformConfig", "ca", {"files": [*files(changed="a\nc", empty=""), secret]})
    world.run(5)
    new = world.state("workers").pending
    assert diff(cli) == [
        f"--- {old}: {FILES}changed (mode 0644)",
        f"+++ {new}: {FILES}changed (mode 0644)",
        *("@@ -1,2 +1,2 @@", " a", "-b", "+c", "\\ No newline at end of file"),
        "--- /dev/null",
        f"+++ {new}: {FILES}empty (mode 0644)",
        f"--- {old}: {FILES}removed (mode 0644)",
        *("+++ /dev/null", "@@ -1 +0,0 @@", "-gone"),
        f"--- {old}: {FILES}secret (mode 0644)",
        f"+++ {new}: {FILES}secret (mode 0600)",
    ]


@pytest.mark.parametrize("seen_before_the_write", [True, False])
def test_an_overtaken_approval_says_so_and_reboots_nothing(world, cli, seen_before_the_write):
    shown = offer(world, ca="reviewed")

    def more_arrives():
        cli.api.before_write = lambda: None
        world.admin.platform("ca", ca="never seen")
        world.run(5 * seen_before_the_write)

    cli.api.before_write = more_arrives
    assert f"{shown} was overtaken" in cli.error("approve", "workers", "--yes")
    assert world.pool("workers").spec.rollout.approved_revision == ("" if seen_before_the_write else shown)
    world.settle(200)
    assert world.reboots() == [0, 0, 0]


def test_a_script_can_name_the_revision_that_was_reviewed(world, cli):
    reviewed = offer(world, ca="reviewed")
    latest = offer(world, ca="never seen")
    assert "overtaken" in cli.error("approve", "workers", "--yes", "--revision", reviewed)
    assert cli.json("approve", "workers", "--yes", "--revision", latest)["taken"] is True


def test_a_quarantined_revision_is_refused(world, cli):
    world.admin.put("QuarantinedRelease", "bad", {"revision": offer(world, ca="bad")})
    world.run(5)
    assert "is quarantined" in cli.error("approve", "workers", "--yes")
    assert "(quarantined)" in cli("pending").stdout
    assert cli.api.writes == []


def test_approve_says_when_no_controller_answers(world, cli):
    offer(world, ca="new")
    world.stop_controller()
    assert "was not taken" in cli.error("approve", "workers", "--yes", "--timeout=0", exits=4)


def test_a_restored_pool_with_no_target_is_compared_with_its_hosts(world, cli):
    newer = roll_to_the_end(world)
    world.admin.move("workers", FIRST_IMAGE)
    world.stop_controller()
    backup = world.admin.back_up(("HostPool",))
    world.admin.lose(world.admin.back_up(("HostPool", "HostPoolState", "HostRevision")))
    world.admin.restore(*backup)
    world.start_controller()
    world.run(30)
    assert world.state("workers").target == ""

    header, _, _, removed, added = diff(cli)
    assert header == "--- 3 hosts: image"
    assert removed.endswith(world.admin.release_of(newer))
    assert added.endswith(world.admin.release_of(FIRST_IMAGE))
    cli("approve", "workers", "--yes")
    world.settle(200)
    assert world.running() == [FIRST_IMAGE] * 3
