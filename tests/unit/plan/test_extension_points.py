"""A cause, a kind of host or a transition that is only half added fails here, and reboots nothing."""

import dataclasses
import re
from pathlib import Path

import pytest
from msgspec import structs

import haulout.plan
from haulout.api.host import Cause, Step
from haulout.api.pool import DRIVERS, PoolSpec
from haulout.api.selectors import Selector
from haulout.plan.core.reasons import Category, Why
from haulout.plan.disruption.gates import table
from haulout.plan.disruption.gates.base import Blocks, PoolGate
from haulout.plan.disruption.methods import METHODS
from haulout.plan.disruption.transitions import FROM_ANY_STEP, TRANSITIONS
from haulout.plan.drivers import driver_for
from haulout.plan.pools import decide
from tests.unit.plan.board import B, Board, image

PLANNER = Path(haulout.plan.__file__).parent


def test_every_step_can_be_reached_from_no_slot_and_leads_back_there():
    moves = {(step, after) for (step, trigger), after in TRANSITIONS.items() if trigger not in FROM_ANY_STEP}
    for edges in (moves, {(after, step) for step, after in moves}):
        reached = {None}
        for _ in Step:
            reached |= {after for step, after in edges if step in reached}
        assert reached == {None, *Step}


@pytest.mark.parametrize("cause", Cause)
def test_every_cause_has_a_handler_for_each_step_that_it_can_be_in(cause):
    method = METHODS[cause]
    needed = {Step.DRAINING, Step.SOAKING, Step.GIVING_BACK}
    assert method.steps.keys() >= needed | ({Step.GRANTED, Step.REBOOTING} if method.reboots else set())


def test_a_cause_that_does_not_reboot_is_never_granted_one(monkeypatch):
    monkeypatch.setitem(METHODS, Cause.UPDATE, dataclasses.replace(METHODS[Cause.UPDATE], reboots=False))
    board = Board(1)
    with pytest.raises(ValueError, match="never reboots"):
        board.edit(image(B))
    assert board.host("n1").spec.grant is None


def test_every_kind_of_host_in_the_api_has_a_driver():
    optional = {field.name for field in structs.fields(PoolSpec) if field.default is None}
    assert optional - {"health"} == set(DRIVERS)
    assert len({type(driver_for(name)) for name in DRIVERS}) == len(DRIVERS)
    with pytest.raises(ValueError, match="must set one of"):
        _ = PoolSpec(Selector()).driver


def test_only_the_drivers_tell_the_kinds_of_host_apart():
    kinds = "|".join(DRIVERS)
    branch = re.compile(rf'spec\.({kinds})\b|"({kinds})"')
    files = [path for path in PLANNER.rglob("*.py") if path.parent.name != "drivers"]
    assert len(files) > 50
    assert [path.name for path in files if branch.search(path.read_text())] == []


def test_a_new_gate_is_one_row(monkeypatch):
    frozen = Why("Frozen", "the fleet is frozen", "end the freeze", stalls=True)
    row = PoolGate(Blocks.SLOT, lambda traits: traits.planned, True, lambda gate, need: [frozen()])
    monkeypatch.setattr(table, "GATES", (*table.GATES, row))
    board = Board(1).edit(image(B))
    assert (board.staged(), board.slots(), board.says("Stalled")) == (["n1"], [], "True Frozen")
    assert board.ask("expedite", "now").slots() == ["n1"]


@pytest.mark.parametrize("category", [Category.INVALID_SPEC, Category.WAITING])
def test_a_fault_with_a_new_code_shows_in_the_status(monkeypatch, category):
    fault = Why("BrandNew", "something new is wrong", category=category)
    monkeypatch.setattr(decide, "membership_faults", lambda pool: [fault()])
    assert Board(1).says("Degraded") == "True BrandNew"
