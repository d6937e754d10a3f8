"""What the platform wants waits for the pool's owner."""

import itertools

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.api.pool import HostPool
from haulout.api.release import File
from haulout.plan.pools import render
from tests.simulation.admin import FIRST_IMAGE, STABLE, files
from tests.simulation.node import FILES


@pytest.fixture
def pending(world, admin):
    """A pool of two with a platform change waiting. Returns the pending revision's name."""
    world.settled_pool("w", 2)
    admin.platform("ca", ca="1")
    world.settle()
    return world.pool("w").status.pending.revision


def contents(world):
    return [{path.removeprefix(FILES): text for path, text in n.files.items()} for n in world.nodes.values()]


def test_a_platform_change_is_shown_and_does_nothing(world, pending):
    pool = world.pool("w")
    (change,) = pool.status.pending.changes
    assert (change.source, change.reason) == ("PlatformConfig/ca", "the platform's ca")
    assert f"{FILES}ca" in change.summary
    assert pool.metadata.labels[names.PENDING_LABEL] == "true"
    assert (world.reason("w", "RolloutPending"), world.verdict("w")) == ("AwaitingApproval", "Ready")
    world.finish()
    assert (world.reboots(), contents(world), world.host("w-1").spec.desired) == ([0, 0], [{}, {}], None)


def test_further_changes_merge_and_withdrawing_them_clears_it(world, admin, pending):
    since = world.pool("w").status.pending.since
    admin.platform("ntp", ntp="1")
    world.settle()
    merged = world.pool("w").status.pending
    assert [change.source for change in merged.changes] == ["PlatformConfig/ca", "PlatformConfig/ntp"]
    assert (merged.since, merged.revision == pending) == (since, False)
    admin.delete("PlatformConfig", "ca")
    admin.delete("PlatformConfig", "ntp")
    world.finish()
    pool = world.pool("w")
    assert (pool.status.pending, pool.metadata.labels, world.reboots()) == (None, {}, [0, 0])


def test_an_owners_change_takes_it_along_in_one_reboot(world, pending):
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), contents(world), world.pool("w").status.pending) == (
        [1, 1],
        [{"ca": "1"}] * 2,
        None,
    )


def test_a_revert_returns_to_the_deployed_revision_and_leaves_it_pending(world, admin, pending):
    deployed = world.state("w").deployed
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.state("w").target, world.reboots(), contents(world)) == (deployed, [2, 0], [{}, {}])
    assert world.pool("w").status.pending.revision != pending, "an old approval could revive"


def test_other_edits_roll_nothing(world, admin):
    world.add_pool("w", 1, bootc={"files": files(a="1", b="2")})
    world.settle()
    admin.platform("ca", ca="1")
    target = world.state("w").target
    respelt = [file | {"mode": "644"} for file in files(b="2", a="1")]
    admin.edit(
        "w", bootc={"files": respelt, "pollIntervalSeconds": 500}, disruption={"maxUnavailable": 2}, health={}
    )
    admin.edit("w", nodeSelector={"matchExpressions": [{"key": "pool", "operator": "Exists"}]})
    admin.api.merge("HostPool", "w", {"metadata": {"labels": {"team": "x"}}})
    world.finish()
    assert (world.state("w").target, world.reboots()) == (target, [1])


def test_an_approval_takes_it(world, admin, pending):
    admin.approve("w")
    world.finish()
    assert (world.state("w").deployed, world.reboots(), contents(world)) == (
        pending,
        [1, 1],
        [{"ca": "1"}] * 2,
    )


def test_an_approval_covers_exactly_what_was_shown_and_never_revives(world, admin, pending):
    admin.platform("ca", ca="2")
    world.run(1)
    admin.edit("w", rollout={"approvedRevision": pending})
    world.settle()
    assert f"approvedRevision {pending} does nothing" in world.message("w", "RolloutPending")
    admin.platform("ca", ca="1")
    world.finish()
    assert world.reboots() == [0, 0]


def test_apply_takes_platform_changes_at_once(world, admin):
    world.settled_pool("w", 1, rollout={"platformChanges": "Apply"})
    admin.platform("ca", ca="1")
    world.finish()
    assert (world.reboots(), contents(world)) == ([1], [{"ca": "1"}])


def test_a_new_node_gets_the_target_and_a_new_pool_gets_the_platforms_files(world, pending):
    world.add_node("w-3", labels={"pool": "w"})
    world.add_pool("x", 1)
    world.finish()
    assert (world.reboots(), contents(world)) == ([0, 0, 0, 1], [{}, {}, {}, {"ca": "1"}])


def test_it_survives_a_restart_and_a_wiped_status(world, admin, pending):
    before = world.pool("w").status.pending
    world.restart_controller()
    admin.api.merge("HostPool", "w", {"status": None})
    world.finish()
    assert (world.pool("w").status.pending, world.reboots()) == (before, [0, 0])


def restore(world, backup, kinds, gap=3):
    world.stop_controller()
    world.admin.lose(backup)
    world.start_controller()
    for kind in kinds:
        for manifest in (each for each in backup if each["kind"] == kind):
            world.admin.restore(manifest)
        world.run(gap)


KINDS = ("HostPool", "HostPoolState", "HostRevision", "ManagedHost", "PlatformConfig")
ORDERS = list(itertools.permutations(KINDS))


@pytest.mark.parametrize("kinds", ORDERS[::7], ids="-".join)
@pytest.mark.parametrize("policy", ["RequireApproval", "Apply"])
def test_a_restore_in_any_order_reboots_nothing(world, admin, kinds, policy):
    admin.platform("ca", ca="1")
    world.add_pool("w", 1, rollout={"platformChanges": policy})
    world.settle(100)
    if policy == "RequireApproval":
        admin.platform("ntp", ntp="1")
        world.run(1)
    restore(world, admin.back_up(), kinds)
    world.finish()
    pending = world.pool("w").status.pending
    assert (world.reboots(), contents(world), world.verdict("w")) == ([1], [{"ca": "1"}], "Ready")
    waiting = [change.source for change in pending.changes] if pending else []
    assert waiting == ([] if policy == "Apply" else ["PlatformConfig/ntp"])


@pytest.mark.parametrize("kinds", [KINDS, KINDS[::-1], ("HostPool",)], ids="-".join)
def test_a_pool_restored_in_mid_rollout_waits_for_its_owner(world, admin, kinds):
    world.settled_pool("w", 2, rollout={"platformChanges": "Apply"})
    world.roll_out("w")
    world.run_to("w-2", Step.GRANTED)
    world.nodes["w-2"].partition(5)
    restore(world, admin.back_up(), kinds)
    world.settle()
    assert (world.reboots(), world.cordoned(), world.reason("w", "RolloutPending")) == (
        [1, 0],
        [],
        "AwaitingApproval",
    )
    admin.approve("w")
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([1, 1], "Ready")


def test_a_pool_applied_anew_over_its_restored_state_waits_for_its_owner(world, admin):
    world.settled_pool("w", 1)
    admin.pause("w")
    world.roll_out("w")
    world.run(5)
    spec, backup = world.api.peek("HostPool", "w")["spec"], admin.back_up()
    restore(world, backup, KINDS[1:])
    admin.put("HostPool", "w", spec | {"rollout": {}})
    world.finish()
    assert (world.reboots(), world.reason("w", "RolloutPending")) == ([0], "AwaitingApproval")


def test_an_edit_that_is_read_ahead_of_the_watch_and_then_withdrawn_reboots_nothing(world, admin):
    world.settled_pool("w", 1)
    world.controller.stall("HostPool", 0.5)
    admin.edit("w", bootc={"files": files(a="1")})
    admin.platform("ca", ca="1")  # Its status write conflicts, so the controller reads the pool afresh.
    world.run_until(lambda: world.controller.applier.cache.find(HostPool, "w").spec.bootc.files)
    admin.edit("w", bootc={"files": None})
    world.finish()
    causes = [entry.cause for entry in world.state("w").history]
    assert (causes, world.reboots()) == (["Created", "OwnerChange", "Revert"], [0])


def test_an_old_backup_does_not_take_the_hosts_back(world, admin):
    world.settled_pool("w", 1)
    admin.request("w", "reboot")
    world.run(1)
    backup = admin.back_up()
    world.settle()
    image = world.roll_out("w")
    world.settle()
    world.stop_controller()
    admin.lose(admin.back_up())
    restore(world, backup, KINDS)
    world.finish()
    assert (world.running(), world.reboots(), world.reason("w", "RolloutPending")) == (
        [image],
        [2],
        "AwaitingApproval",
    )


@pytest.mark.parametrize("policy", ["RequireApproval", "Apply"])
def test_a_haulout_that_renders_differently_makes_a_pending_rollout(world, admin, monkeypatch, policy):
    world.settled_pool("w", 1, rollout={"platformChanges": policy})
    todays = render.render_files
    monkeypatch.setattr(render, "FORMAT", render.FORMAT + 1)
    monkeypatch.setattr(
        render, "render_files", lambda *inputs: (*todays(*inputs), File(f"{FILES}new", "default"))
    )
    world.restart_controller()
    world.settle()
    assert [change.source for change in world.pool("w").status.pending.changes] == ["Haulout"]
    assert world.reboots() == [0]
    admin.approve("w")
    world.finish()
    assert contents(world) == [{"new": "default"}]


def test_a_platform_config_that_cannot_be_read_is_not_a_withdrawn_one(world, admin):
    admin.platform("ca", ca="1")
    world.add_pool("w", 1, rollout={"platformChanges": "Apply"})
    world.settle()
    admin.api.merge("PlatformConfig", "ca", {"spec": {"files": "damaged"}})
    world.settle()
    assert (world.reboots(), world.pool("w").status.pending) == ([1], None)
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), contents(world)) == ([2], [{"ca": "1"}])


def test_the_owner_wins_a_path_and_status_says_so(world, admin):
    admin.platform("ca", ca="platform")
    world.add_pool("w", 1, bootc={"files": files(ca="owner")})
    world.finish()
    assert contents(world) == [{"ca": "owner"}]
    assert any(f"{FILES}ca" in condition.message for condition in world.pool("w").status.conditions)


def test_platform_configs_that_disagree_are_both_named_and_the_last_good_rendering_stays(
    world, admin, pending
):
    admin.platform("rival", ca="2")
    world.finish()
    assert all(name in world.message("w", "Degraded") for name in ("ca", "rival"))
    assert world.pool("w").status.pending.revision == pending


def test_an_undo_holds_under_a_followed_tag_until_the_owner_acts(world, admin):
    first = admin.publish(tags=[STABLE])
    world.add_pool("w", 1, bootc={"image": STABLE})
    world.settle()
    admin.publish(tags=[STABLE])
    world.settle()
    admin.request("w", "undo")
    world.settle()
    third = admin.publish(tags=[STABLE])
    world.restart_controller()
    world.settle()
    assert (world.running(), world.reboots()) == ([first], [3])
    assert "holds" in world.message("w", "UpToDate")
    admin.approve("w")
    world.finish()
    assert world.running() == [third]


def test_ten_revisions_are_kept_and_any_that_is_needed(world, admin):
    world.settled_pool("w", 1, rollout={"paused": True})
    deployed = world.state("w").deployed
    for _ in range(13):
        world.roll_out("w")
        world.run(2)
    world.finish()
    kept = world.api.objects["HostRevision"]
    assert (len(kept), deployed in kept) == (11, True)
