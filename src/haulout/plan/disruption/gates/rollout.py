"""May a host stage, and may it start or be granted? Each gate gives a reason, or nothing.

A gate that closes before the grant is claimed gives the host back, so starting and granting share them.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from haulout.api import names
from haulout.api.host import Cause, Trouble
from haulout.api.pool import Health, RequestKind
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.disruption.backoff import backoff_gate
from haulout.plan.disruption.gates.repair import REMOVING, repair_gates
from haulout.plan.disruption.remediation import has_leftovers, leftover_reason
from haulout.plan.model.failures import failure_reason, quarantine_reason, story
from haulout.plan.model.node_lease import lease_gate
from haulout.plan.model.pool import Case, Pass, Pool, Want
from haulout.plan.model.windows import schedule, zone_problem
from haulout.plan.pools.canary import soak_wait
from haulout.plan.pools.health import upgrades_over
from haulout.plan.pools.requests import latest

PAUSED = Why("Paused", "the rollout is paused", "`haulout resume {pool}`", stalls=True)
ROLLBACK_FAILED = Why(
    "RollbackFailed",
    "the rollback has halted, because on {node} {story}",
    "`haulout retry {pool}`, or skip or delete the node",
    stalls=True,
)
OUTSIDE_WINDOW = Why("OutsideWindow", "the next window opens at {until}", "that time{or_expedite}")
UPGRADE = Why("UpgradeInProgress", "{source} holds updates: {detail}", "its end{or_expedite}")
UPGRADE_STUCK = Why(
    "UpgradeStuck",
    "{source} has held updates since {since}: {detail}",
    "finish that upgrade{or_expedite}",
    stalls=True,
)
RIVAL = Why(
    "ManagedElsewhere",
    f"bootc-operator still manages it (label {names.BOOTC_OPERATOR_LABEL})",
    "stop bootc-operator and remove the label",
    stalls=True,
)
REFUSED = Why(
    "AgentRefused", "its agent refuses the host: {message}", "mend the host, or skip the node", stalls=True
)
NOT_READY = Why("NotReady", "it is not Ready", "repair, delete or skip the node", stalls=True)
SICK = Why("Unhealthy", "it is unhealthy ({symptom})", "its recovery or repair")
OTHER_BOOT = Why("AwaitingAgent", "its agent has not reported in this boot", "the agent's report")
INHIBITED = Why(
    "RebootInhibited",
    "a systemd inhibitor blocks its reboot, held by {holder}",
    "it goes on when that program ends its inhibitor",
)
STARTING = Why("Starting", "it has only just joined the cluster", "its becoming Ready, by {until}")


class Closed(NamedTuple):
    stage: tuple[Reason, ...]
    """These hold the start too."""
    start: tuple[Reason, ...]


def apply_gates(run: Pass, pool: Pool) -> None:
    gates = _Gates(run, pool)
    for case in pool.members:
        for want in case.wants:
            if want.cause is not Cause.REBOOT or not _will_update(case):
                gates.apply(case, want)


def _will_update(case: Case) -> bool:
    """An update that is under way serves a request for a reboot too."""
    agent, attempt = case.member.agent, case.spec.attempt
    failing = agent is not None and agent.error is not None
    return case.may_stage and not failing and not (attempt and attempt.cause is Cause.REBOOT)


def _ends_fallback(case: Case, want: Want) -> bool:
    """A host that fell back onto the wrong files is still cordoned, so its second reboot needs no window."""
    return want.cause is Cause.REBOOT and case.member.must_reboot_again and case.spec.hold is not None


def is_prepared(case: Case, want: Want) -> bool:
    desired, agent = case.host.spec.desired, case.member.agent
    return (
        desired is not None
        and agent is not None
        and agent.prepared == desired.id
        and desired.goal == want.goal
    )


class _Gates:
    def __init__(self, run: Pass, pool: Pool) -> None:
        self._run, self._pool = run, pool
        self._shared: dict[tuple[Want, bool], Closed] = {}

    def apply(self, case: Case, want: Want) -> None:
        shared: tuple[Reason, ...] = ()
        if want.cause is Cause.REPAIR:
            own = (*repair_gates(self._run, self._pool, case), *self._any_start(case))
            self._pool.repair_holds += [(case.name, reason) for reason in own]
            case.hopeful = not any(reason.stalls for reason in own)
        else:
            hurried = self._is_expedited(case, want) or _ends_fallback(case, want)
            if (closed := self._shared.get((want, hurried))) is None:
                closed = Closed(
                    tuple(self._pool_stage(want, hurried)), () if hurried else tuple(self._pool_start(want))
                )
                self._shared[want, hurried] = closed
            own = tuple(self._host_stage(case, want))
            case.may_stage = case.may_stage or bool(want.goal and not own and not closed.stage)
            own += (*self._host_start(case, want), *self._any_start(case))
            shared = (*closed.stage, *closed.start, *(() if hurried else self._upgrade_holds(case, want)))

        # A claimed reboot is past the gates, so they are no longer why it waits.
        claimed = case.spec.attempt is not None and case.spec.attempt.claimed_at is not None
        if want.cause is Cause.REPAIR or not claimed:
            case.troubles += tuple(reason for reason in own if reason not in case.troubles)
            case.waits += shared
        if not (own or shared or case.cleared) and (not want.goal or is_prepared(case, want)):
            case.cleared = want

    def _pool_stage(self, want: Want, hurried: bool) -> Iterator[Reason]:
        run, pool = self._run, self._pool
        if want.goal:
            if ban := run.ban_on(want.goal):
                yield quarantine_reason(pool, ban)
            yield from pool.holds
        if want.cause is Cause.ROLLBACK and self._failed_rollback:
            yield self._failed_rollback
        if pool.spec.rollout.paused:
            yield PAUSED(pool=pool.name)
        if want.goal and self._is_held_by_others(want) and not (hurried or pool.object.deleting):
            yield from filter(None, [soak_wait(run, pool, want.goal.release)])

    def _pool_start(self, want: Want) -> Iterator[Reason]:
        windows = self._pool.spec.rollout.windows
        if not windows:
            return
        if any(zone_problem(window.time_zone) for window in windows):
            yield from self._pool.holds
            return
        is_open, until = schedule(windows, self._run.now)
        self._run.plan.wake_at(until)
        if not is_open:
            yield OUTSIDE_WINDOW(until, or_expedite=self._or_expedite(want))

    def _host_stage(self, case: Case, want: Want) -> Iterator[Reason]:
        agent, failure = case.member.agent, case.spec.last_failure
        if want.goal and failure and failure.content == want.goal.content:
            yield failure_reason(self._pool, failure)
        if agent and agent.error and agent.error.reason is Trouble.REFUSED:
            yield REFUSED(message=agent.error.message)

    def _host_start(self, case: Case, want: Want) -> Iterator[Reason]:
        member = case.member
        # A host that an update broke is best mended by the next one, provided that its agent answers.
        mending = (want.goal is not None and case.spec.broken_by_update) or _ends_fallback(case, want)
        if member.removing:
            yield REMOVING()
        if (until := member.starting_until) and until > self._run.now:
            yield STARTING(until)
        elif case.symptom and not mending:
            yield SICK(symptom=case.symptom)
        elif not member.ready and not mending:
            yield NOT_READY()
        elif member.ready and not member.same_boot and not mending:
            yield OTHER_BOOT()
        if member.inhibitor:
            yield INHIBITED(holder=member.inhibitor)
        yield from backoff_gate(self._run, self._pool, case, want)

    def _any_start(self, case: Case) -> Iterator[Reason]:
        if names.BOOTC_OPERATOR_LABEL in case.member.node.metadata.labels:
            yield RIVAL()
        if has_leftovers(case.spec) and not case.spec.attempt:
            yield leftover_reason(self._run, case.host)
        if held := lease_gate(self._run, case.name):
            yield held

    def _upgrade_holds(self, case: Case, want: Want) -> Iterator[Reason]:
        if not self._is_held_by_others(want):
            return
        for upgrade in upgrades_over(self._run, case.member):
            patience = (self._pool.spec.health or Health()).upgrade_hold_seconds
            since = self._upgrading_since.get(upgrade.source, self._run.now)
            why = UPGRADE_STUCK if self._run.reached(since, patience) else UPGRADE
            detail = upgrade.detail or "no reason given"
            yield why(source=upgrade.source, detail=detail, since=since, or_expedite=self._or_expedite(want))

    def _is_held_by_others(self, want: Want) -> bool:
        """Other pools and other people's upgrades never hold a way back."""
        return want.cause is Cause.REBOOT or (want.cause is Cause.UPDATE and not self._going_back)

    def _is_expedited(self, case: Case, want: Want) -> bool:
        """Until the target is deployed. Asked for after that, it is for the hosts that were there."""
        at, history = self._expedited_at, self._pool.state.history
        if at is None or want.cause is not Cause.UPDATE or not history or at < history[-1].at:
            return False
        deployed_at = history[-1].deployed_at
        return deployed_at is None or (deployed_at <= at and (case.spec.joined_at or at) <= at)

    def _or_expedite(self, want: Want) -> str:
        return f", or `haulout expedite {self._pool.name}`" if want.cause is Cause.UPDATE else ""

    @cached_property
    def _going_back(self) -> bool:
        taken = self._pool.state.history[-1:]
        return any(entry.cause in ("Undo", "Revert") and not entry.deployed_at for entry in taken)

    @cached_property
    def _expedited_at(self) -> datetime | None:
        return latest(self._pool, RequestKind.EXPEDITE).get(self._pool.state.target)

    @cached_property
    def _upgrading_since(self) -> dict[str, datetime]:
        return {each.source: each.since for each in self._pool.state.disturbances}

    @cached_property
    def _failed_rollback(self) -> Reason | None:
        """One failure halts a rollback, since there is nowhere left to go back to."""
        pool = self._pool
        began = pool.state.history[-1].at if pool.state.history else None
        for case in pool.members:
            failure = case.spec.last_failure
            if failure is None or (failure.during_removal and case.member.removing):
                continue
            if failure.cause is Cause.ROLLBACK and (began is None or failure.at >= began):
                return ROLLBACK_FAILED(node=case.name, story=story(failure), pool=pool.name)
        return None
