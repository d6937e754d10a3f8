"""The checks can fail: each bug here is planted in the product, and the simulation must catch it by name."""

import dataclasses
import inspect

import pytest
from msgspec.structs import replace

from haulout.agent.drivers.packages import survival
from haulout.plan import reconcile
from haulout.plan.core import reasons
from haulout.plan.core.result import Plan
from haulout.plan.disruption import budget
from haulout.plan.disruption.gates import health as health_gates
from haulout.plan.disruption.gates import host, kernels, package_manager, pool, repair, table
from haulout.plan.disruption.stakes import Stakes
from haulout.plan.drain import surge, verdicts
from haulout.plan.model import node_marks as marks
from haulout.plan.model.health_gates import readings
from haulout.plan.model.maintenance import Maintenance
from haulout.plan.pools import target
from haulout.runtime.proof import Proof
from haulout.sandbox.hosts.machine import Fate
from tests.simulation import packages, sweeps
from tests.simulation.admin import health
from tests.simulation.promises import Breach
from tests.simulation.scenarios.test_lost_inputs import silence, slow_drain
from tests.simulation.scenarios.test_packages import sick_hosts
from tests.simulation.story import Story
from tests.simulation.themes import BAD_RELEASES, CONTENTION, MAINTENANCE, PENDING, REPAIRS, THEMES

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


def without(patch, check):
    """Takes a check's rows out of the table of gates."""
    rows = tuple(gate for gate in table.GATES if gate.check is not check)
    assert len(rows) < len(table.GATES)
    patch.setattr(table, "GATES", rows)


@breaks("budget", CONTENTION)
def only_slots_count(patch):
    patch.setattr(budget, "is_out", lambda _: False)


@breaks("drained", CONTENTION)
def an_evicted_pod_counts_as_gone(patch):
    def judge(real, survey, pod):
        return verdicts.Verdict(pod, stays=True) if pod.deleting else real(survey, pod)

    wrap(patch, verdicts.Survey, "_judge", judge)


@breaks("once", BAD_RELEASES)
def a_failed_host_is_tried_again(patch):
    without(patch, host.failed_before)


@breaks("consent", PENDING)
def a_pending_rollout_approves_itself(patch):
    def take(run, pool, found):
        if pool.pending:
            target.set_target(run, pool, found, pool.pending, "Approved")

    patch.setattr(target, "_take_approval", take)


@breaks("contained", CONTENTION)
def a_pause_is_ignored(patch):
    without(patch, pool.paused)


@breaks("contained", BAD_RELEASES)
def a_quarantine_is_ignored(patch):
    without(patch, pool.quarantined)


@breaks("one-hand", REPAIRS)
def an_upgrade_holds_no_repair(patch):
    without(patch, repair.upgrade_or_inhibitor)


@breaks("one-hand", MAINTENANCE)
def overdue_maintenance_ends_by_itself(patch):
    def read(real, maintenance, requests):
        on_time = {each.key: each for each in requests if not each.status.has("Overdue")}
        real(maintenance, dataclasses.replace(requests, items=on_time))

    wrap(patch, Maintenance, "__init__", read)


@breaks("clean", CONTENTION)
def every_cordon_is_ours(patch):
    wrap(patch, marks, "marks_of", lambda real, node: replace(real(node), cordon=real(node).closed))


@breaks("explained", CONTENTION)
def no_way_out_is_given(patch):
    patch.setattr(reasons.Reason, "way_out", "")


@breaks("gated", CONTENTION)
def a_failing_gate_is_ignored(patch):
    patch.setattr(health_gates, "_why_closed", lambda run, gate, node: None)


@breaks("gated", CONTENTION)
def a_stale_pass_admits_the_next_host(patch):
    patch.setattr(readings, "_survey", lambda run, pool: readings._Hosts(frozenset(), frozenset()))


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

    @repair._while_steps_remain
    def one_more(run, pool, host, policy):
        return inspect.unwrap(repair.daily_limit)(run, pool, host, replace(policy, max_repairs_per_day=2))

    rows = (
        dataclasses.replace(g, check=one_more) if g.check is repair.daily_limit else g for g in table.GATES
    )
    monkeypatch.setattr(table, "GATES", tuple(rows))
    (node,) = world.settled_pool("w", 1, health=health("Reboot", maxRepairsPerDay=1))
    node.sicken()
    world.settle()
    node.sicken()
    with pytest.raises(Breach, match="once: w-1 is repaired 2 times in a day"):
        world.settle()


def test_a_grant_on_the_word_of_a_silent_watch_is_caught(world, monkeypatch):
    monkeypatch.setattr(Proof, "covers", lambda proof, queries: True)
    image = slow_drain(world)
    silence(world)
    world.admin.quarantine(image)
    with pytest.raises(Breach, match="contained: w-1 is granted a reboot despite quarantine"):
        world.run(1500)


def test_a_slot_in_a_package_managers_run_is_caught(world, monkeypatch):
    without(monkeypatch, package_manager.manager_busy)
    (node,) = world.settled_pool("w", 1, "packages")
    node.machine.hold_lock()
    packages.install([node])
    with pytest.raises(Breach, match="consent: w-1 gets a slot, and its manager is Running"):
        world.settle()


def test_a_second_reboot_for_one_signal_is_caught(world, monkeypatch):
    wrap(monkeypatch, survival.Survival, "never_cleared", lambda *_, **__: False)
    (node,) = world.settled_pool("w", 1, "packages")
    node.machine.signal_stays = True
    packages.install([node])
    with pytest.raises(Breach, match="once: w-1 reboots twice for one request"):
        world.settle()


@pytest.mark.parametrize("step", ["Reboot", "Template"])
def test_a_third_repair_into_a_bad_kernel_is_caught(world, monkeypatch, step):
    monkeypatch.setattr(Stakes, "too_many", lambda *_: None)
    sick_hosts(world, step, Fate.HANG)
    with pytest.raises(Breach, match=r"contained: .* works nowhere, and reaches"):
        world.settle()


def test_a_repair_into_a_quarantined_kernel_is_caught(world, monkeypatch):
    rows = tuple(gate for gate in table.GATES if gate.check is not kernels.kernel_quarantined)
    monkeypatch.setattr(table, "GATES", rows)
    (node,) = world.settled_pool("w", 1, "packages", health=health("Reboot"), rollout={"paused": True})
    world.admin.quarantine(packages.install_kernel(world, [node]))
    node.sicken()
    with pytest.raises(Breach, match="contained: w-1 is granted a reboot despite quarantine"):
        world.settle()


def test_a_pod_that_is_left_detached_is_caught(world, monkeypatch):
    monkeypatch.setattr(reconcile, "reattach_pods", lambda run: None)
    sweeps.surge(world).starts = False
    with pytest.raises(Breach, match="clean: pod shop/solo-1 is left detached"):
        world.finish()


def test_an_eviction_before_the_replacement_is_caught(world, monkeypatch):
    monkeypatch.setattr(surge, "_is_replaced", lambda app, record: True)
    sweeps.surge(world)
    world.admin.api.remove("PodDisruptionBudget", "shop/solo")
    with pytest.raises(Breach, match="drained: pod solo-1 is evicted before its replacement"):
        world.finish()


def broken_promise(seed):
    try:
        Story(seed).run()
    except Breach as breach:
        return breach.promise
    return None
