"""The checks can fail: each bug here is planted in the product, and the simulation must catch it by name."""

import pytest
from msgspec.structs import replace

from haulout.plan.core import reasons
from haulout.plan.core.result import Plan
from haulout.plan.disruption import budget as slots
from haulout.plan.disruption.gates import repair, rollout
from haulout.plan.drain import verdicts
from haulout.plan.model import node_marks as marks
from haulout.plan.pools import target as choose
from tests.sim.admin import health
from tests.sim.promises import Breach
from tests.sim.story import Story
from tests.sim.themes import BAD_RELEASES, CONTENTION, PENDING, REPAIRS, THEMES

BUGS = []
_SEEDS = 2000


def breaks(promise, theme):
    def register(bug):
        BUGS.append(pytest.param(promise, theme, bug, id=f"{promise}-{bug.__name__}"))

    return register


def wrap(patch, owner, name, wrapper):
    """`wrapper` gets the real function, then its arguments."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **options: wrapper(real, *arguments, **options))


def without(patch, owner, name, code):
    """Makes a gate forget one of its reasons."""
    wrap(
        patch, owner, name, lambda real, *arguments: (each for each in real(*arguments) if each.code != code)
    )


@breaks("budget", CONTENTION)
def only_slots_count(patch):
    patch.setattr(slots, "is_out", lambda case: False)


@breaks("drained", CONTENTION)
def an_evicted_pod_counts_as_gone(patch):
    def judge(real, survey, pod):
        return verdicts.Verdict(pod, stays=True) if pod.deleting else real(survey, pod)

    wrap(patch, verdicts.Survey, "_judge", judge)


@breaks("once", BAD_RELEASES)
def a_failed_host_is_tried_again(patch):
    without(patch, rollout._Gates, "_host_stage", "HostFailed")


@breaks("consent", PENDING)
def a_pending_rollout_approves_itself(patch):
    def take(run, pool):
        if pool.pending:
            choose.take(run, pool, pool.pending, "Approved")

    patch.setattr(choose, "_take_approval", take)


@breaks("contained", CONTENTION)
def a_pause_is_ignored(patch):
    without(patch, rollout._Gates, "_pool_stage", "Paused")


@breaks("contained", BAD_RELEASES)
def a_quarantine_is_ignored(patch):
    without(patch, rollout._Gates, "_pool_stage", "Quarantined")


@breaks("one-hand", REPAIRS)
def an_upgrade_holds_no_repair(patch):
    patch.setattr(repair, "_upgrades", lambda *arguments: ())


@breaks("clean", CONTENTION)
def every_cordon_is_ours(patch):
    wrap(patch, marks, "marks_of", lambda real, node: replace(real(node), cordon=real(node).closed))


@breaks("explained", CONTENTION)
def no_way_out_is_given(patch):
    patch.setattr(reasons.Reason, "__str__", lambda reason: reason.text)


@breaks("settles", CONTENTION)
def timers_are_forgotten(patch):
    patch.setattr(Plan, "wake_at", lambda plan, time: None)


@pytest.mark.parametrize(("promise", "theme", "plant"), BUGS)
def test_a_planted_bug_is_caught(promise, theme, plant, monkeypatch):
    plant(monkeypatch)
    seeds = range(THEMES.index(theme), _SEEDS, len(THEMES))
    assert any(promise == broken_promise(seed) for seed in seeds)


def test_one_repair_more_than_the_daily_limit_is_caught(world, monkeypatch):
    """Random runs seldom repair one host twice, so this one is told."""

    def limit(real, run, pool, case, policy):
        return real(run, pool, case, replace(policy, max_repairs_per_day=2))

    wrap(monkeypatch, repair, "_daily_limit", limit)
    (node,) = world.settled_pool("w", 1, health=health("Reboot", maxRepairsPerDay=1))
    node.sicken()
    world.settle()
    node.sicken()
    with pytest.raises(Breach, match="once: w-1 is repaired 2 times in a day"):
        world.settle()


def broken_promise(seed):
    try:
        Story(seed).run()
    except Breach as breach:
        return breach.promise
    return None
