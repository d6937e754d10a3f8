"""A pool's conditions, from its reasons."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from haulout.api.host import Cause
from haulout.api.pool import Direction
from haulout.integrations.bootc_operator import secret_to_copy
from haulout.plan.core.reasons import Reason, Why, bounded, describe, some
from haulout.plan.core.result import HostReport
from haulout.plan.disruption.gates import repair as repair_gates
from haulout.plan.disruption.gates.rollout import PAUSED, ROLLBACK_FAILED
from haulout.plan.model.failures import quarantine_reason
from haulout.plan.model.pool import Pass, Pool
from haulout.plan.pools.deletion import describe_decision, is_unsettled
from haulout.plan.pools.follow import RESOLVING, UNRESOLVED
from haulout.plan.pools.health import is_rebooting_for_us
from haulout.plan.pools.membership import UNREADABLE
from haulout.plan.status.progress import Progress

_FAULTS = ("InvalidSpec", "RolloutHalted", "TagResolutionError", "NodeConflict", "NodeDegraded")
_REPAIR_HOLDS = (
    "Paused",
    "TooManyUnhealthy",
    "UpgradeInProgress",
    "UpgradeUnknown",
    "Settling",
    "RebootInhibited",
)
_UNDER_WAY = (
    "WaitingForSlot",
    "OtherDomain",
    "SlowStart",
    "ControlPlaneBusy",
    "Staging",
    "WaitingToStage",
    "LookingAhead",
    "PassedOver",
    "Proceeding",
)

GONE = Why(
    "NodeGone",
    "the Node {nodes} is gone",
    "its clean-up, its replacement by a remediator, or the end of the time in which its host could revert",
)


class Finding(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str = ""


def _of_pool(reasons: Iterable[Reason]) -> list[tuple[str, Reason]]:
    return [("", reason) for reason in reasons]


def _of_hosts(hosts: Iterable[HostReport]) -> list[tuple[str, Reason]]:
    return [(host.name, reason) for host in hosts for reason in host.reasons[:3]]


def _joined(*parts: str) -> str:
    return bounded("; ".join(filter(None, parts)))


class Assessment:
    def __init__(self, run: Pass, pool: Pool, progress: Progress) -> None:
        self._run, self._pool, self._progress = run, pool, progress
        self._unfinished = unfinished = progress.unfinished
        ban = pool.target and run.ban_on(pool.goal_of(pool.target))
        self._quarantine = [quarantine_reason(pool, ban)] if ban else []
        # Hosts that all run a quarantined release have nothing left to halt.
        behind = pool.state.target != pool.state.deployed or progress.updated < len(pool.members)
        halts = self._quarantine if behind and not pool.object.deleting else []
        self._halted = bool(ban and behind) or any(
            reason.why is ROLLBACK_FAILED for host in progress.stuck for reason in host.reasons
        )
        self._rolling_back = not progress.is_stuck and any(
            host.cause is Cause.ROLLBACK for host in unfinished
        )
        self._updating = any(host.cause in (Cause.UPDATE, Cause.ROLLBACK) for host in unfinished)

        self.reasons = [*halts, *pool.holds]
        self.reasons += [UNREADABLE(nodes=frozenset(pool.unreadable))] if pool.unreadable else []
        self.reasons += [GONE(nodes=frozenset(host.name for host in pool.gone))] if pool.gone else []
        self._ready = not (unfinished or self.reasons or pool.object.deleting)
        # Until the owner's new image is known, what is stuck is only the target that they have left.
        retargeting = any(reason.why in (RESOLVING, UNRESOLVED) for reason in pool.holds)
        self._stalled = not retargeting and (
            progress.is_stuck or any(reason.stalls for reason in self.reasons)
        )

        told = set(self.reasons)
        hosts = [each for each in _of_hosts(progress.stuck if self._stalled else ()) if each[1] not in told]
        hosts = hosts or [each for each in _of_hosts(unfinished) if each[1] not in told]
        self._why = describe(_of_pool(self.reasons) + hosts)

    def findings(self) -> Iterator[Finding]:
        up_to_date = self._up_to_date()
        reason = up_to_date.reason
        if self._ready:
            yield Finding("Ready", True, "AllUpdated", self._tally())
        else:
            reason = "Waiting" if reason == "AllUpdated" else reason
            yield Finding("Ready", False, reason, _joined(self._tally(), self._why))
        reconciling = not self._ready and not self._stalled
        yield Finding("Reconciling", reconciling, reason, self._tally() if reconciling else "")
        yield self._stall()
        yield up_to_date
        yield self._degraded()
        yield self._pending()
        yield self._upgrade_ready()
        if self._pool.spec.health:
            yield self._repair_held()
        if self._pool.object.deleting:
            yield self._deleting()

    def _tally(self) -> str:
        pool = self._pool
        if pool.spec.driver == "external":
            return f"{len(pool.members)} nodes, updated by something else"
        if self._rolling_back:
            return f"{self._progress.updated} of {len(pool.members)} hosts still run {pool.state.target}"
        return (
            f"{self._progress.updated} of {len(pool.members)} hosts run {pool.state.target or 'the target'}"
        )

    def _stall(self) -> Finding:
        if not self._stalled:
            return Finding("Stalled", False, "None")
        reasons = (*self.reasons, *(reason for host in self._progress.stuck for reason in host.reasons))
        return Finding("Stalled", True, next(reason.code for reason in reasons if reason.stalls), self._why)

    def _up_to_date(self) -> Finding:
        pool, progress = self._pool, self._progress
        remarks = describe(_of_pool(pool.ahead + pool.remarks))
        behind = progress.updated < len(pool.members) or self._updating or self._halted or bool(pool.holds)
        if not behind and not pool.ahead and not any(host.cause is Cause.REBOOT for host in self._unfinished):
            return Finding("UpToDate", True, "AllUpdated", _joined(self._tally(), remarks))
        if self._rolling_back:
            reason = "RollingBack"
        elif self._halted:
            reason = "Halted"
        elif pool.spec.rollout.paused:
            reason = "Paused"
        else:
            reason = "RolloutInProgress" if self._is_rolling() else "Waiting"
        paused = str(PAUSED(pool=pool.name)) if reason == "Paused" and not self._why else ""
        return Finding("UpToDate", False, reason, _joined(self._tally(), self._why or paused, remarks))

    def _is_rolling(self) -> bool:
        if any(host.cause is not Cause.REPAIR for host in self._progress.in_slots):
            return True
        wanting = (host for host in self._unfinished if host.cause and host.cause is not Cause.REPAIR)
        return any(host.reasons[0].code in _UNDER_WAY for host in wanting)

    def _degraded(self) -> Finding:
        pool = self._pool
        found = [(reason.code, "", reason) for reason in pool.faults]
        found += [("RolloutHalted", "", reason) for reason in self._quarantine]
        code = "RolloutHalted" if self._halted else "NodeDegraded"
        found += [(code, name, reason) for name, reason in self._progress.degraded]
        if not found:
            return Finding("Degraded", False, "Healthy")
        found.sort(key=lambda entry: _FAULTS.index(entry[0]))
        advice = secret_to_copy(pool.object, self._run.snapshot.settings.namespace)
        message = _joined(describe(entry[1:] for entry in found), str(advice or ""))
        return Finding("Degraded", True, found[0][0], message)

    def _pending(self) -> Finding:
        pool, pending = self._pool, self._pool.pending
        remarks = describe(_of_pool(pool.remarks))
        if pending is None:
            return Finding("RolloutPending", False, "None", remarks)
        if ban := self._run.ban_on(pool.goal_of(pending)):
            message = f"{pending.name} cannot be approved: {quarantine_reason(pool, ban).text}"
            return Finding("RolloutPending", True, "Quarantined", _joined(message, remarks))
        sources = some(change.source for change in pool.changes)
        message = f"{pending.name} waits, with changes from {sources} (`haulout approve {pool.name}`)"
        return Finding("RolloutPending", True, "AwaitingApproval", _joined(message, remarks))

    def _upgrade_ready(self) -> Finding:
        pool, busy = self._pool, self._progress.in_slots
        repairing = {host.name for host in busy if host.cause is Cause.REPAIR}
        repairing.update(
            case.name for case in pool.members if case.spec.remediations and not case.spec.ailment
        )
        sick = pool.unreadable | {
            case.name
            for case in pool.members
            if (case.symptom or case.spec.hold or not case.member.ready) and not is_rebooting_for_us(case)
        }
        sick |= {host.name for host in pool.gone if host.spec.remediations}
        if sick:
            return Finding("UpgradeReady", False, "UnhealthyNodes", f"Unhealthy: {some(sick)}")
        if repairing:
            return Finding("UpgradeReady", False, "RepairInProgress", f"Being repaired: {some(repairing)}")
        if self._is_rolling():
            return Finding("UpgradeReady", False, "RolloutInProgress", f"Rolling out {pool.state.target}")
        return Finding("UpgradeReady", True, "AllHealthy")

    def _repair_held(self) -> Finding:
        pool = self._pool
        holds = [entry for entry in pool.repair_holds if entry[1].code in _REPAIR_HOLDS]
        if not holds:
            paused = [repair_gates.PAUSED()] if pool.spec.health and pool.spec.health.paused else []
            storms = (each for each in pool.state.disturbances if each.kind == "Storm" and not each.until)
            holds = _of_pool(paused + [repair_gates.STORM(scope=storm.source) for storm in storms])
        if not holds:
            return Finding("RepairHeld", False, "None")
        holds.sort(key=lambda entry: _REPAIR_HOLDS.index(entry[1].code))
        return Finding("RepairHeld", True, holds[0][1].code, describe(holds))

    def _deleting(self) -> Finding:
        pool, deletion = self._pool, self._pool.state.deletion
        decision = describe_decision(deletion) if deletion and deletion.direction else ""
        if pool.releasing or deletion is None or pool.target is None:
            left = len(pool.cases) + len(pool.gone)
            stage = f"Hosts still to release: {left}" if left else "Every host is released"
            stage = stage if pool.releasing else "Deciding whether to roll forward or back"
            reason = "Blocked" if self._stalled else "Releasing"
            return Finding(
                "Deleting",
                True,
                reason,
                bounded(f"{decision}. {_joined(stage, self._why)}".removeprefix(". ")),
            )
        goal = pool.goal_of(pool.target)
        unsettled = sum(is_unsettled(pool, case, goal) for case in pool.members)
        if deletion.direction is Direction.ROLL_FORWARD:
            reason, count = "RollingForward", f"{self._progress.updated} of {len(pool.members)} updated"
        else:
            restored = sum(
                outcome.cause is Cause.ROLLBACK and not outcome.failed and not is_unsettled(pool, case, goal)
                for case in pool.members
                if (outcome := case.spec.last_outcome)
                and outcome.at >= (pool.object.metadata.deletion_timestamp or outcome.at)
            )
            reason, count = "RollingBack", f"{restored} of {restored + unsettled} restored"
        abandon = "to release the hosts as they are, set `deletion.policy: Abandon`" if self._stalled else ""
        message = bounded(f"{decision}. {_joined(count, self._why, abandon)}")
        return Finding("Deleting", True, "Blocked" if self._stalled else reason, message)
