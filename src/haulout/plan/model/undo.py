"""Where an undo leads, and what earlier undos have backed out. Both follow from a pool's history."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from haulout.api.pool import HostPool
from haulout.api.state import HistoryEntry, HostRevision, StateSpec
from haulout.plan.model.quarantine import Quarantine


class Undone(NamedTuple):
    """An undo left one revision for an earlier one."""

    left: HostRevision
    kept: HostRevision

    @property
    def release(self) -> str:
        """The release that was backed out. Empty if only files were."""
        release = self.left.goal.release.id
        return "" if release == self.kept.goal.release.id else release

    def returns_with(self, revision: HostRevision) -> bool:
        """Whether taking the revision would bring back what was backed out, alone or with other changes."""
        if self.release:
            return revision.goal.release.id == self.release
        left, kept, new = ({file.path: file for file in each.spec.files} for each in (*self, revision))
        return any(new.get(path) == left.get(path) != kept.get(path) for path in left | kept)


class Past(NamedTuple):
    way_back: list[HistoryEntry]
    """The targets that led to the present one, oldest first, without those that an undo has left."""
    undone: list[Undone]
    """What was backed out, and has not been taken again since."""

    def backed_out(self, revision: HostRevision) -> Undone | None:
        return next((each for each in self.undone if each.returns_with(revision)), None)

    def backed_out_release(self, release: str) -> bool:
        return any(each.release == release for each in self.undone)


def past_of(state: StateSpec, revisions: Mapping[str, HostRevision]) -> Past:
    way_back: list[HistoryEntry] = []
    undone: list[Undone] = []
    for entry in state.history:
        if taken := revisions.get(entry.revision):
            if entry.cause == "Undo":
                known = (revisions[each.revision] for each in way_back if each.revision in revisions)
                later = {each.name: each for each in known if each.spec.sequence > taken.spec.sequence}
                way_back = [each for each in way_back if each.revision not in later]
                undone += [Undone(each, taken) for each in later.values()]
            undone = [each for each in undone if not each.returns_with(taken)]
        way_back.append(entry)
    return Past(way_back, undone)


class Undo(NamedTuple):
    revision: str
    refusal: str = ""


def plan_undo(
    pool: HostPool,
    state: StateSpec,
    revisions: Mapping[str, HostRevision],
    quarantines: Iterable[Quarantine],
    to: str = "",
) -> Undo:
    """The revision that an undo would return to, and why it may not."""
    name = to or _previous(state, revisions)
    revision = revisions.get(name)
    if pool.deleting:
        return Undo(name, "the pool is being deleted")
    if not name:
        return Undo(name, "the pool has deployed no earlier revision that an undo has not backed out")
    if revision is None:
        return Undo(name, f"the pool has no revision {name}")
    if name == state.pending:
        return Undo(name, f"{name} is the pending revision, which only an approval takes")
    goal = state.goal_of(revision)
    if quarantine := next((each for each in quarantines if each.covers(goal)), None):
        return Undo(name, f"{name} is quarantined by {quarantine.object.name}")
    return Undo(name)


def _previous(state: StateSpec, revisions: Mapping[str, HostRevision]) -> str:
    past, target = past_of(state, revisions), revisions.get(state.target)
    # The deployed revision can be older than every target that the history remembers.
    deployed = [state.deployed, *(entry.revision for entry in past.way_back if entry.deployed_at)]
    for name in reversed(deployed):
        revision = revisions.get(name)
        if revision is None:
            return name
        is_earlier = target is None or (
            revision.spec.sequence < target.spec.sequence and revision.goal.content != target.goal.content
        )
        if is_earlier and not past.backed_out(revision):
            return name
    return ""
