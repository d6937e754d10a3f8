"""The checks that hold a repair: its start, and each further step."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import wraps

from haulout.api import names
from haulout.api.pool import Health
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.gates.base import GateInput, HostCheck
from haulout.plan.disruption.gates.host import REMOVING
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health import DAY, covers, is_rebooting_for_us, upgrades_over
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

_BY_HAND = "Fix, delete or skip the node, or run `haulout retry {pool}`"
PAUSED = Why(
    "Paused",
    "Repairs are paused",
    "Unset spec.health.paused to go on",
    stalls=True,
    category=Category.REPAIRS_PAUSED,
)
RESTORED = Why(
    "Paused",
    "The pool was restored, and starts nothing by itself",
    "Review its pending rollout",
    stalls=True,
    category=Category.REPAIRS_PAUSED,
)
EXCLUDED = Why(
    "RepairExcluded",
    f"The node has the label {names.NO_REMEDIATION_LABEL}",
    "Remove the label to allow repairs",
    stalls=True,
)
OUT_OF_STEPS = Why(
    "RepairExhausted", "The node is still unhealthy after every repair step", _BY_HAND, stalls=True
)
OUT_OF_TRIES = Why(
    "RepairExhausted", "The node has had {count} repairs in a day, which is the limit", _BY_HAND, stalls=True
)
STORM = Why(
    "TooManyUnhealthy",
    "Too many nodes of {scope} are unhealthy at once",
    "Look for a common cause",
    stalls=True,
    category=Category.TOO_MANY_UNHEALTHY,
)
OWN_UPDATE = Why(
    "UpgradeInProgress",
    "Haulout is updating or rebooting the node",
    "The repair starts at {until} if the node has not recovered",
    category=Category.UPGRADE_RUNNING,
)
UPGRADE = Why(
    "UpgradeInProgress",
    "{source} says an upgrade is running: {detail}",
    "The repair waits until the upgrade ends, or until {until}",
    category=Category.UPGRADE_RUNNING,
)
UNKNOWN = Why(
    "UpgradeUnknown",
    "{source} cannot say whether an upgrade is running: {detail}",
    "The repair waits until it can, or until {until}",
    category=Category.UPGRADE_UNKNOWN,
)
INHIBITED = Why(
    "RebootInhibited",
    "A systemd inhibitor blocks the reboot, held by {holder}",
    "The repair starts when that program ends its inhibitor, or at {until}",
    category=Category.INHIBITED,
)
BUSY = Why(
    "UpgradeInProgress",
    "An upgrade or an inhibitor of {holder} holds the node",
    "The requested repair starts when that ends",
    category=Category.UPGRADE_RUNNING,
)
BUSY_FOR_LONG = Why(
    "UpgradeStuck",
    "The upgrade of {holder} holds the node, and has run for longer than upgradeHoldSeconds",
    "Finish that upgrade",
    stalls=True,
    category=Category.UPGRADE_RUNNING,
)
SETTLING = Why(
    "Settling",
    "The cluster is settling after {event}",
    "The repair waits until {until}",
    category=Category.SETTLING,
)


def out_of_steps(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if host.spec.unhealthy and host.spec.unhealthy.exhausted_at and not need.request:
        yield OUT_OF_STEPS(pool=gate.pool.name)


def _while_steps_remain(check: Callable[[Pass, Pool, Host, Health], Iterable[Reason]]) -> HostCheck:
    """Once no repair step is left, nothing else that would hold a step is worth saying."""

    @wraps(check)
    def guarded(gate: GateInput, host: Host, need: Need) -> Iterable[Reason]:
        health, unhealthy = gate.pool.spec.health, host.spec.unhealthy
        assert health is not None
        exhausted = unhealthy is not None and unhealthy.exhausted_at is not None and not need.request
        return () if exhausted else check(gate.run, gate.pool, host, health)

    return guarded


def _unless_requested(check: HostCheck) -> HostCheck:
    """These limit what Haulout does on its own judgement. A person who names one node has made theirs."""

    @wraps(check)
    def guarded(gate: GateInput, host: Host, need: Need) -> Iterable[Reason]:
        return () if need.request else check(gate, host, need)

    return guarded


@_while_steps_remain
def excluded(run: Pass, pool: Pool, host: Host, health: Health) -> Iterator[Reason]:
    label, member = names.NO_REMEDIATION_LABEL, host.member
    if member.node.metadata.labels.get(label) == "true" and label not in member.marks.labels:
        yield EXCLUDED()
    if host.member.removing:
        yield REMOVING()


@_while_steps_remain
def paused(run: Pass, pool: Pool, host: Host, health: Health) -> Iterator[Reason]:
    if health.paused:
        yield PAUSED()
    if pool.state.pin and not pool.state.target:
        yield RESTORED()


@_unless_requested
@_while_steps_remain
def daily_limit(run: Pass, pool: Pool, host: Host, health: Health) -> Iterator[Reason]:
    attempt = host.spec.attempt
    running = attempt.started_at if attempt and not run.traits[attempt.cause].planned else run.now + DAY
    recent = [at for at in host.spec.repairs if run.now - DAY < at < running]
    if len(recent) >= health.max_repairs_per_day:
        yield OUT_OF_TRIES(recent[-health.max_repairs_per_day] + DAY, count=len(recent), pool=pool.name)


@_unless_requested
@_while_steps_remain
def mass_failure(run: Pass, pool: Pool, host: Host, health: Health) -> Iterator[Reason]:
    settle = timedelta(seconds=health.settle_seconds)
    for storm in pool.state.disturbances:
        if storm.kind == "Storm" and covers(storm, host.member):
            if storm.until is None:
                yield STORM(scope=storm.source)
            else:
                yield SETTLING(storm.until + settle, event=f"a mass failure in {storm.source}")
    regained = run.snapshot.api_regained_at
    if regained and regained + settle > run.now:
        yield SETTLING(regained + settle, event="a loss of the API server")


@_while_steps_remain
def own_update(run: Pass, pool: Pool, host: Host, health: Health) -> Iterator[Reason]:
    """No other limit shortens this hold."""
    attempt, outcome = host.spec.attempt, host.spec.last_outcome
    began = attempt and run.traits[attempt.cause].planned and (attempt.claimed_at or attempt.granted_at)
    deadline: datetime | None = None
    if began:
        deadline = began + pool.reboot_timeout
    elif outcome and not outcome.succeeded:
        deadline = outcome.deadline
    if deadline and (deadline > run.now or is_rebooting_for_us(run, host)):
        yield OWN_UPDATE(deadline)


@_while_steps_remain
def upgrade_or_inhibitor(run: Pass, pool: Pool, host: Host, health: Health) -> Iterator[Reason]:
    if host.spec.unhealthy is None:
        # Someone asked to repair a node that is not due for it, so no outage limits the wait.
        if host.member.inhibitor:
            yield BUSY(holder=host.member.inhibitor)
        began = {each.source: each.since for each in pool.state.disturbances}
        for upgrade in upgrades_over(run, host.member):
            stuck = run.reached(began.get(upgrade.source, run.now), health.upgrade_hold_seconds)
            yield (BUSY_FOR_LONG if stuck else BUSY)(holder=upgrade.source)
        return
    deadline = host.spec.unhealthy.since + timedelta(seconds=health.upgrade_hold_seconds)
    if deadline <= run.now:
        return
    if host.member.inhibitor:
        yield INHIBITED(deadline, holder=host.member.inhibitor)
    for upgrade in upgrades_over(run, host.member):
        yield (UNKNOWN if upgrade.unknown else UPGRADE)(
            deadline, source=upgrade.source, detail=upgrade.detail or "no reason given"
        )
    for past in pool.state.disturbances:
        if past.kind == "Upgrade" and past.until and covers(past, host.member):
            settled = past.until + timedelta(seconds=health.settle_seconds)
            yield SETTLING(min(settled, deadline), event=f"the upgrade of {past.source}")
