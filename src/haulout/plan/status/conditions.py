"""A pool's conditions, from its reasons."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from haulout.api.host import Cause
from haulout.api.pool import Direction
from haulout.plan.core.reasons import Category, Reason, Why, describe, describe_all, sentences, some
from haulout.plan.core.result import HostReport
from haulout.plan.disruption.gates import repair as repair_gates
from haulout.plan.disruption.gates.packages import HALTS
from haulout.plan.disruption.gates.pool import PAUSED, ROLLBACK_FAILED
from haulout.plan.disruption.steps.maintenance import overdue_requests
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import quarantine_reason
from haulout.plan.model.health import is_rebooting_for_us
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.pools.deletion import describe_decision, is_unsettled
from haulout.plan.pools.membership import ARRIVING, UNREADABLE
from haulout.plan.pools.unreadable import has_just_lost_an_input
from haulout.plan.status.progress import Progress
from haulout.plan.status.pull_secret import secret_to_copy

GONE = Why(
    "NodeGone",
    "The Node {nodes} was deleted",
    "Haulout keeps its record until the host is cleaned up, a remediator replaces it, its maintenance "
    "ends, or it can no longer revert",
)
REGISTERED_AGAIN = Why(
    "Releasing",
    "The Node {nodes} has registered again, and a remediator may still restore Haulout's marks on it",
    "Haulout waits for that for up to five minutes",
)
ROLLBACK_WAITING = Why("RollbackWaiting", "The rollback of {nodes} is waiting")


class ConditionValue(NamedTuple):
    type: str
    is_true: bool
    reason: str
    message: str = ""
    short_message: str | None = None
    """The message without the hosts that the status lists by themselves."""


def _of_pool(reasons: Iterable[Reason]) -> list[tuple[str, Reason]]:
    return [("", reason) for reason in reasons]


def _of_hosts(hosts: Iterable[HostReport]) -> list[tuple[str, Reason]]:
    return [(entry.name, reason) for entry in hosts for reason in entry.reasons[:3]]


class Assessment:
    def __init__(
        self,
        run: Pass,
        pool: Pool,
        decision: PoolDecision,
        progress: Progress,
        repair_blockers: list[tuple[str, Reason]],
        listed: Container[str],
    ) -> None:
        self._decision, self._repair_blockers, self._listed = decision, repair_blockers, listed
        self._run, self._pool, self._progress = run, pool, progress
        self._unfinished = unfinished = progress.unfinished
        quarantine = run.quarantine_on_target(pool)
        self._quarantine = [quarantine_reason(run, pool, quarantine)] if quarantine else []
        # Hosts that all run a quarantined release have nothing left to halt.
        behind = pool.state.target != pool.state.deployed or progress.updated < len(pool.members)
        halts = self._quarantine if behind and not pool.object.deleting else []
        of_stuck = dict.fromkeys(reason for entry in progress.stuck for reason in entry.reasons)
        self._host_halts = [reason for reason in of_stuck if reason.why in HALTS]
        self._halted = bool((quarantine and behind) or self._host_halts) or any(
            reason.why is ROLLBACK_FAILED for reason in of_stuck
        )
        needed = [run.traits[cause] for cause in {entry.cause for entry in unfinished} if cause]
        self._rolling_back = not progress.is_stuck and any(each.goes_back for each in needed)
        self._updating = any(each.changes_release for each in needed)
        self._has_planned_work = any(each.is_rollout for each in needed)

        self.reasons = [*halts, *self._decision.blockers]
        self.reasons += [UNREADABLE(nodes=frozenset(pool.unreadable))] if pool.unreadable else []
        if pool.arriving:
            self.reasons.append(ARRIVING(nodes=frozenset(pool.arriving), node=min(pool.arriving)))
        self.reasons += [GONE(nodes=frozenset(entry.name for entry in pool.gone))] if pool.gone else []
        if pool.releasing and not pool.gone:
            awaited = (run.nodes[name] for each in run.pools.values() for name in each.awaited)
            marked = frozenset(member.name for member in awaited if member.marks.pool == pool.name)
            self.reasons += [REGISTERED_AGAIN(nodes=marked)] if marked else []
        away = [entry.name for entry in pool.gone if run.maintenance.outlasts_node(entry)]
        self.reasons += filter(None, [run.maintenance.doubt] if away else [])
        self.reasons += (
            each for node in (*away, *sorted(pool.arriving)) for each in overdue_requests(run, node)
        )
        self._ready = not (unfinished or self.reasons or pool.object.deleting)
        # Until the owner's new image is known, what is stuck is only the target that they have left.
        self._stalled = not decision.awaits_image and (
            progress.is_stuck or any(reason.stalls for reason in self.reasons)
        )
        stalls = [reason for reason in (*self.reasons, *of_stuck) if reason.stalls]
        if stalls and all(reason.why.may_pass for reason in stalls) and has_just_lost_an_input(run):
            shown = pool.object.status.condition("Stalled")
            self._stalled = self._stalled and shown is not None and shown.status == "True"

        told = set(self.reasons)
        hosts = [each for each in _of_hosts(progress.stuck if self._stalled else ()) if each[1] not in told]
        hosts = hosts or [each for each in _of_hosts(unfinished) if each[1] not in told]
        hosts.sort(key=lambda each: each[1].why not in HALTS)
        if halts or self._host_halts:  # A window or a canary is not why a halted host stays as it is.
            halted_hosts = {
                entry.name for entry in unfinished if halts or any(r.why in HALTS for r in entry.reasons)
            }
            hosts = [
                (name, reason)
                for name, reason in hosts
                if name not in halted_hosts or reason.stalls or reason in progress.blockers.get(name, ())
            ] or hosts
        self._causes = list(dict.fromkeys(_of_pool(self.reasons) + self._waiting_rollbacks(told) + hosts))
        self._why = describe(self._causes)

    def _waiting_rollbacks(self, told: set[Reason]) -> list[tuple[str, Reason]]:
        """The quarantine behind a rollback stalls the pool, and must not hide what the rollback waits for."""
        waiting = [
            entry
            for entry in self._unfinished
            if entry.cause and self._run.traits[entry.cause].goes_back
            if entry not in self._progress.in_slots
            if any(reason.category not in (Category.MOVING, Category.QUEUED) for reason in entry.reasons)
        ]
        headline = [("", ROLLBACK_WAITING(nodes=frozenset(entry.name for entry in waiting)))]
        return headline + [each for each in _of_hosts(waiting) if each[1] not in told] if waiting else []

    def _without_listed(self, causes: list[tuple[str, Reason]]) -> str:
        return describe(each for each in causes if each[0] not in self._listed)

    def values(self) -> Iterator[ConditionValue]:
        up_to_date = self._up_to_date()
        reason = up_to_date.reason
        if self._ready:
            yield ConditionValue("Ready", True, "AllUpdated", sentences(self._tally()))
        else:
            reason = "Waiting" if reason == "AllUpdated" else reason
            yield ConditionValue("Ready", False, reason, sentences(self._tally(), self._why))
        reconciling = not self._ready and not self._stalled
        yield ConditionValue(
            "Reconciling", reconciling, reason, sentences(self._tally()) if reconciling else ""
        )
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
        if not (driver := driver_for(pool.spec.driver)).has_target:
            return driver.tally(self._progress.updated, len(pool.members))
        if self._rolling_back:
            return f"{self._progress.updated} of {len(pool.members)} hosts still run {pool.state.target}"
        return (
            f"{self._progress.updated} of {len(pool.members)} hosts run {pool.state.target or 'the target'}"
        )

    def _stall(self) -> ConditionValue:
        if not self._stalled:
            return ConditionValue("Stalled", False, "None")
        of_hosts = (reason for entry in self._progress.stuck for reason in entry.reasons)
        reasons = (*self.reasons, *self._host_halts, *of_hosts)
        code = next(reason.code for reason in reasons if reason.stalls)
        return ConditionValue("Stalled", True, code, self._why, self._without_listed(self._causes))

    def _up_to_date(self) -> ConditionValue:
        pool, progress = self._pool, self._progress
        remarks = describe_all(self._decision.newer_release + self._decision.remarks)
        behind = (
            progress.updated < len(pool.members)
            or self._updating
            or self._halted
            or bool(self._decision.blockers)
        )
        if not behind and not self._decision.newer_release and not self._has_planned_work:
            return ConditionValue("UpToDate", True, "AllUpdated", sentences(self._tally(), remarks))
        if self._rolling_back:
            reason = "RollingBack"
        elif self._halted:
            reason = "Halted"
        elif pool.spec.rollout.paused:
            reason = "Paused"
        else:
            reason = "RolloutInProgress" if self._is_rolling() else "Waiting"
        paused = str(PAUSED(pool=pool.name)) if reason == "Paused" and not self._why else ""
        return ConditionValue(
            "UpToDate", False, reason, sentences(self._tally(), self._why or paused, remarks)
        )

    def _is_planned(self, entry: HostReport) -> bool:
        return entry.cause is not None and self._run.traits[entry.cause].is_rollout

    def _is_rolling(self) -> bool:
        if any(map(self._is_planned, self._progress.in_slots)):
            return True
        wanting = filter(self._is_planned, self._unfinished)
        return any(entry.reasons[0].category in (Category.MOVING, Category.QUEUED) for entry in wanting)

    def _degraded(self) -> ConditionValue:
        halted = Category.ROLLOUT_HALTED, "RolloutHalted"
        of_hosts = halted if self._halted else (Category.NODE_DEGRADED, "NodeDegraded")
        found = [(reason.category, reason.code, "", reason) for reason in self._decision.faults]
        found += [(*halted, "", reason) for reason in (*self._quarantine, *self._host_halts)]
        found += [(*of_hosts, name, reason) for name, reason in self._progress.degraded]
        if not found:
            return ConditionValue("Degraded", False, "Healthy")
        found.sort(key=lambda entry: entry[0])
        advice = str(secret_to_copy(self._pool.object, self._run.snapshot.settings.namespace) or "")
        causes = [entry[2:] for entry in found]
        whole, short = (sentences(each, advice) for each in (describe(causes), self._without_listed(causes)))
        return ConditionValue("Degraded", True, found[0][1], whole, short)

    def _pending(self) -> ConditionValue:
        pool, pending = self._pool, self._pool.pending
        remarks = describe_all(self._decision.remarks)
        if pending is None:
            return ConditionValue("RolloutPending", False, "None", remarks)
        if caveat := self._decision.pending_caveat:
            return ConditionValue("RolloutPending", True, caveat.code, sentences(caveat.text, remarks))
        sources = some(change.source for change in self._decision.pending_changes)
        message = (
            f"{pending.name} waits, with changes from {sources}. Run `haulout approve {pool.name}` to take it"
        )
        return ConditionValue("RolloutPending", True, "AwaitingApproval", sentences(message, remarks))

    def _upgrade_ready(self) -> ConditionValue:
        pool, busy = self._pool, self._progress.in_slots
        repairing = {entry.name for entry in busy if entry.cause is Cause.REPAIR}
        repairing.update(
            host.name for host in pool.members if host.spec.remediations and not host.spec.unhealthy
        )
        failing = pool.unreadable | {
            host.name
            for host in pool.members
            if (host.symptom or host.spec.hold or not host.member.ready)
            and not (is_rebooting_for_us(self._run, host) or self._run.maintenance.may_be_off(host.member))
        }
        failing |= {entry.name for entry in pool.gone if entry.spec.remediations}
        if failing:
            return ConditionValue(
                "UpgradeReady", False, "UnhealthyNodes", f"These nodes are unhealthy: {some(failing)}."
            )
        if repairing:
            return ConditionValue(
                "UpgradeReady",
                False,
                "RepairInProgress",
                f"These nodes are being repaired: {some(repairing)}.",
            )
        lent = {entry.name for entry in busy if entry.cause and self._run.traits[entry.cause].lends}
        lent.update(entry.name for entry in pool.gone if self._run.maintenance.outlasts_node(entry))
        if lent:
            message = f"These nodes are in maintenance: {some(lent)}."
            return ConditionValue("UpgradeReady", False, "MaintenanceInProgress", message)
        if self._is_rolling():
            doing = f"rolling out {pool.state.target}" if pool.state.target else "rebooting its hosts"
            return ConditionValue("UpgradeReady", False, "RolloutInProgress", f"The pool is {doing}.")
        return ConditionValue("UpgradeReady", True, "AllHealthy")

    def _repair_held(self) -> ConditionValue:
        pool = self._pool
        holds = [entry for entry in self._repair_blockers if entry[1].category.holds_repairs]
        if not holds:
            paused = [repair_gates.PAUSED()] if pool.spec.health and pool.spec.health.paused else []
            storms = (each for each in pool.state.disturbances if each.kind == "Storm" and not each.until)
            holds = _of_pool(paused + [repair_gates.STORM(scope=storm.source) for storm in storms])
        if not holds:
            return ConditionValue("RepairHeld", False, "None")
        holds.sort(key=lambda entry: entry[1].category)
        return ConditionValue("RepairHeld", True, holds[0][1].code, describe(holds))

    def _deleting(self) -> ConditionValue:
        pool, deletion = self._pool, self._pool.state.deletion
        decision = describe_decision(deletion) if deletion and deletion.direction else ""
        if pool.releasing or deletion is None or pool.target is None:
            left = len(pool.hosts) + len(pool.gone)
            stage = f"Haulout still has to release {left} of the hosts" if left else "Every host is released"
            stage = stage if pool.releasing else "Haulout is deciding whether to roll forward or back"
            reason = "Blocked" if self._stalled else "Releasing"
            return ConditionValue(
                "Deleting",
                True,
                reason,
                sentences(decision, stage, self._why),
            )
        goal = pool.goal_of(pool.target)
        unsettled = sum(is_unsettled(pool, host, goal) for host in pool.members)
        if deletion.direction is Direction.ROLL_FORWARD:
            reason, count = (
                "RollingForward",
                f"{self._progress.updated} of {len(pool.members)} hosts are updated",
            )
        else:
            restored = sum(
                self._run.traits[outcome.cause].goes_back
                and outcome.succeeded
                and not is_unsettled(pool, host, goal)
                for host in pool.members
                if (outcome := host.spec.last_outcome)
                and outcome.at >= (pool.object.metadata.deletion_timestamp or outcome.at)
            )
            reason, count = "RollingBack", f"{restored} of {restored + unsettled} hosts are restored"
        abandon = "To release the hosts as they are, set `deletion.policy: Abandon`" if self._stalled else ""
        message = sentences(decision, count, self._why, abandon)
        return ConditionValue("Deleting", True, "Blocked" if self._stalled else reason, message)
