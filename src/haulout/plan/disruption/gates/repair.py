"""The gates of a repair. They hold its start, and each further step."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from haulout.api import names
from haulout.api.host import Ailment, Cause
from haulout.api.pool import Health
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.model.pool import Case, Pass, Pool
from haulout.plan.pools.health import DAY, covers, is_rebooting_for_us, upgrades_over

_BY_HAND = "mend, delete or skip the node, or `haulout retry {pool}`"
PAUSED = Why("Paused", "repairs are paused", "unset spec.health.paused", stalls=True)
RESTORED = Why(
    "Paused", "the pool was restored, and starts nothing by itself", "see its pending rollout", stalls=True
)
EXCLUDED = Why(
    "RepairExcluded", f"it is labelled {names.NO_REMEDIATION_LABEL}", "remove the label", stalls=True
)
REMOVING = Why("BeingRemoved", "its Node is being removed", "that removal, or the autoscaler giving it up")
OUT_OF_STEPS = Why("RepairExhausted", "it is still unhealthy after every repair step", _BY_HAND, stalls=True)
OUT_OF_TRIES = Why("RepairExhausted", "it has had {count} repairs in a day, the limit", _BY_HAND, stalls=True)
STORM = Why(
    "TooManyUnhealthy",
    "too many nodes of {scope} are unhealthy at once",
    "find the common cause",
    stalls=True,
)
OWN_UPDATE = Why("UpgradeInProgress", "Haulout is updating or rebooting it", "its recovery, or {until}")
UPGRADE = Why("UpgradeInProgress", "{source} says an upgrade is running: {detail}", "its end, or {until}")
UNKNOWN = Why(
    "UpgradeUnknown", "{source} cannot say whether an upgrade is running: {detail}", "its word, or {until}"
)
INHIBITED = Why(
    "RebootInhibited",
    "a systemd inhibitor blocks its reboot, held by {holder}",
    "it goes on when that program ends its inhibitor, or at {until}",
)
SETTLING = Why("Settling", "the cluster is settling after {event}", "until {until}")


def repair_gates(run: Pass, pool: Pool, case: Case) -> Iterator[Reason]:
    health, ailment = pool.spec.health, case.spec.ailment
    assert health is not None
    assert ailment is not None
    if ailment.exhausted_at:
        yield OUT_OF_STEPS(pool=pool.name)
        return
    if case.member.node.metadata.labels.get(names.NO_REMEDIATION_LABEL) == "true":
        yield EXCLUDED()
    if case.member.removing:
        yield REMOVING()
    yield from _daily_limit(run, pool, case, health)
    if health.paused:
        yield PAUSED()
    if pool.state.pin and not pool.state.target:
        yield RESTORED()
    yield from _storms(run, pool, case, health)
    yield from _own_update(run, pool, case)
    yield from _upgrades(run, pool, case, health, ailment)


def _daily_limit(run: Pass, pool: Pool, case: Case, health: Health) -> Iterator[Reason]:
    attempt = case.spec.attempt
    running = attempt.started_at if attempt and attempt.cause is Cause.REPAIR else run.now + DAY
    recent = [at for at in case.spec.repairs if run.now - DAY < at < running]
    if len(recent) >= health.max_repairs_per_day:
        yield OUT_OF_TRIES(recent[-health.max_repairs_per_day] + DAY, count=len(recent), pool=pool.name)


def _storms(run: Pass, pool: Pool, case: Case, health: Health) -> Iterator[Reason]:
    settle = timedelta(seconds=health.settle_seconds)
    for storm in pool.state.disturbances:
        if storm.kind == "Storm" and covers(storm, case.member):
            if storm.until is None:
                yield STORM(scope=storm.source)
            else:
                yield SETTLING(storm.until + settle, event=f"a mass failure in {storm.source}")
    regained = run.snapshot.api_regained_at
    if regained and regained + settle > run.now:
        yield SETTLING(regained + settle, event="a loss of the API server")


def _own_update(run: Pass, pool: Pool, case: Case) -> Iterator[Reason]:
    """No other limit shortens this hold."""
    attempt, outcome = case.spec.attempt, case.spec.last_outcome
    began = attempt and attempt.cause is not Cause.REPAIR and (attempt.claimed_at or attempt.granted_at)
    deadline: datetime | None = None
    if began:
        deadline = began + timedelta(seconds=pool.spec.disruption.reboot_timeout_seconds)
    elif outcome and outcome.failed:
        deadline = outcome.deadline
    if deadline and (deadline > run.now or is_rebooting_for_us(case)):
        yield OWN_UPDATE(deadline)


def _upgrades(run: Pass, pool: Pool, case: Case, health: Health, ailment: Ailment) -> Iterator[Reason]:
    deadline = ailment.since + timedelta(seconds=health.upgrade_hold_seconds)
    if deadline <= run.now:
        return
    if case.member.inhibitor:
        yield INHIBITED(deadline, holder=case.member.inhibitor)
    for upgrade in upgrades_over(run, case.member):
        yield (UNKNOWN if upgrade.unknown else UPGRADE)(
            deadline, source=upgrade.source, detail=upgrade.detail or "no reason given"
        )
    for past in pool.state.disturbances:
        if past.kind == "Upgrade" and past.until and covers(past, case.member):
            settled = past.until + timedelta(seconds=health.settle_seconds)
            yield SETTLING(min(settled, deadline), event=f"the upgrade of {past.source}")
