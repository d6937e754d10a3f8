"""Slow start: what has succeeded nowhere is tried on one host at a time."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from haulout.api.host import Attempt
from haulout.api.release import Goal
from haulout.plan.core.reasons import short
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool
from haulout.plan.pools.evidence import is_proven

OTHER_PACKAGES = ("", "")
"""Stands for the content of a package update that keeps the kernel."""


class Trial(NamedTuple):
    node: str
    release: str
    """Empty if either host's next kernel is unknown, so that they may be the same."""


class Trials:
    def __init__(self, run: Pass, assume_proven: Container[tuple[str, str]]) -> None:
        self._run, self._assume_proven = run, assume_proven
        self._by_release: dict[str, set[str]] = defaultdict(set)
        self._new_kernels: set[str] = set()
        self._unknown_kernels: set[str] = set()
        self._package_updates: dict[str, set[str]] = defaultdict(set)
        """By pool."""
        self._proven_up_to: dict[str, int] = {}

    def take(self, pool: str, member: Member, need: Need | Attempt) -> None:
        if goal := self._unproven(need):
            self._by_release[goal.release.id].add(member.name)
        if need.kernels:
            self._package_updates[pool].add(member.name)
        if need.kernels and not need.kernels.next:
            self._unknown_kernels.add(member.name)
        elif need.kernels and goal:
            self._new_kernels.add(member.name)

    def ahead_of(self, pool: Pool, host: Host, need: Need | Attempt) -> Trial | None:
        goal, kernels = self._unproven(need), need.kernels
        if goal and (trying := self._by_release.get(goal.release.id)):
            return Trial(min(trying), short(goal.release.id))
        if kernels is None:
            return None
        if kernels.next == kernels.running:
            trying = self._package_updates.get(pool.name)
            return (
                Trial(min(trying), "The package update")
                if trying and not self._is_tried(pool, host)
                else None
            )
        # No success can prove an unknown kernel, because the next host may have another.
        trying = self._unknown_kernels | (set() if kernels.next else self._new_kernels)
        return Trial(min(trying), "") if trying and (goal or not kernels.next) else None

    def _unproven(self, need: Need | Attempt) -> Goal | None:
        goal = need.goal if self._run.traits[need.cause].judges_release else None
        proven = goal is None or goal.content in self._assume_proven or is_proven(self._run, goal)
        return None if proven else goal

    def _is_tried(self, pool: Pool, host: Host) -> bool:
        """Whether a reboot in the pool has succeeded and cleared its signal since the host began to ask."""
        if pool.name not in self._proven_up_to:
            asking = {each.name for each in pool.members if _may_still_ask(each)}
            proofs = (each for each in pool.state.outcomes if each.succeeded and each.host not in asking)
            self._proven_up_to[pool.name] = max((each.order for each in proofs), default=0)
        since = host.spec.asking.serial if host.spec.asking else pool.serial
        return OTHER_PACKAGES in self._assume_proven or self._proven_up_to[pool.name] > since


def _may_still_ask(host: Host) -> bool:
    asking, report = host.spec.asking, host.member.packages
    return asking is not None and (asking.answered or report is None or report.reboot_needed == "Unknown")
