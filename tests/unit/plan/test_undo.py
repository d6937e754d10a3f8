"""Where an undo without a revision leads."""

from datetime import UTC, datetime

import pytest

from haulout.api.meta import ObjectMeta
from haulout.api.pool import HostPool, PoolSpec
from haulout.api.release import Release
from haulout.api.selectors import Selector
from haulout.api.state import HistoryEntry, HostRevision, OwnerInputs, RevisionSpec, StateSpec
from haulout.plan.model.undo import plan_undo

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POOL = HostPool(metadata=ObjectMeta("w"), spec=PoolSpec(Selector()))


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ("a1", ""),
        ("a1 b2", "a1"),
        ("a1 b2? c3?", "a1"),
        ("a1 b2 <a1", ""),
        ("a1 b2 <a1?", ""),
        ("a1 b2 c3 <b2", "a1"),
        ("a1 b2 c3 <a1 a4", ""),
        ("a1 b2 <a1 c3", "a1"),
        ("a1 b2 <a1? c3?", "a1"),
        ("a1 b2 <a1 b3 c4", "b3"),
        ("a1 b2 <a1 <b2", "a1"),
        ("a1 b2 b3", "a1"),
        ("a1 b2 c3 b4 <c3", "a1"),
    ],
)
def test_it_only_goes_further_back(targets, expected):
    """A revision is its release and its number. `<` marks an undo, and `?` a target that was not deployed."""
    history, revisions = [], {}
    for word in targets.split():
        name = word.strip("<?")
        cause = "Undo" if "<" in word else "OwnerChange"
        history.append(HistoryEntry(name, cause, NOW, None if "?" in word else NOW))
        spec = RevisionSpec("w", int(name[1]), 1, OwnerInputs(name[0], Release(version=name[0])))
        revisions[name] = HostRevision(metadata=ObjectMeta(name), spec=spec)
    deployed = [entry.revision for entry in history if entry.deployed_at][-1]
    state = StateSpec("uid", target=name, deployed=deployed, history=tuple(history))
    undo = plan_undo(POOL, state, revisions, [])
    assert (undo.revision, bool(undo.refusal)) == (expected, not expected)
