"""Which hosts download now. Staging is harmless, so it needs no slot."""

from typing import NamedTuple

from haulout.api.agent_report import ErrorReason
from haulout.api.host import Desired
from haulout.api.meta import LocalReference
from haulout.api.pool import hosts_in
from haulout.api.release import Goal
from haulout.plan.core.actions import key_of
from haulout.plan.core.objects import fresh_id
from haulout.plan.core.reasons import NO_REASONS, Category, Reasons, Why, short
from haulout.plan.disruption.budget import turn
from haulout.plan.disruption.gates.evaluate import GateResult
from haulout.plan.disruption.needs import Needs
from haulout.plan.drivers import driver_for
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import ByHost, Host
from haulout.plan.model.maintenance import has_maintenance_slot
from haulout.plan.model.pool import Pool

_ANSWER_SECONDS = 120

DOWNLOADING = Why(
    "Staging",
    "The host is staging {release}",
    "Haulout goes on when the download ends",
    category=Category.MOVING,
)
QUEUED = Why(
    "WaitingToStage",
    "The host is waiting to stage, because maxStaging is {limit}",
    "It starts when another host's download ends",
    category=Category.MOVING,
)
SILENT = Why(
    "AgentSilent",
    "The agent does not answer",
    "Check the agent's pod, or skip the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
_ERRORS = {
    ErrorReason.RELEASE_NOT_FOUND: Why(
        "ReleaseNotFound",
        "{release} does not exist: {message}",
        "Publish it, name another release, or skip the node",
        stalls=True,
        category=Category.NODE_DEGRADED,
    ),
    ErrorReason.NOT_YET_OFFERED: Why(
        "NotYetOffered",
        "{release} is not yet offered to the host: {message}",
        "The host stages it when its update wave begins",
    ),
}
_FAILING = Why(
    "StagingFailed",
    "Staging {release} failed: {message}",
    "The agent keeps trying",
    category=Category.NODE_DEGRADED,
)


class Staging(NamedTuple):
    reasons: ByHost[Reasons]
    unfinished: bool
    """Some host is downloading, or waits for its turn to."""


def stage(run: Pass, pool: Pool, needs: ByHost[Needs], gates: ByHost[GateResult]) -> Staging:
    limit = max(hosts_in(pool.spec.rollout.max_staging, len(pool.members)), pool.budget)
    driver = driver_for(pool.spec.driver)
    secret = driver.pull_secret(pool.spec)
    reasons, queue, downloading = ByHost(NO_REASONS), [], 0

    def follow(host: Host) -> bool:
        is_downloading, reasons[host.name] = _download(run, host)
        return is_downloading

    for host in pool.hosts:
        may_stage = gates[host.name].may_stage
        if _is_lent_with_a_banned_release(run, host):
            host.update(desired=None)
        if host.spec.attempt or not (may_stage or host.spec.desired):
            continue
        if _is_still_wanted(run, host, needs[host.name].change, may_stage, secret):
            downloading += follow(host)
            continue
        if may_stage and (host.member.ready or host.spec.hold) and not host.member.removing:
            queue.append(host)
        if host.spec.desired:
            host.update(desired=None)

    queue.sort(key=lambda host: turn(pool, host, gates[host.name].approved or needs[host.name].change))
    queued, waiting = Reasons(waits=(QUEUED(limit=limit),)), False
    for host in queue:
        if downloading < limit and run.reserve_low_priority_write(key_of(host.stored)):
            change, agent = needs[host.name].change, host.member.agent
            assert change is not None
            assert change.goal is not None
            assert agent is not None
            assert agent.booted is not None
            # Its tag may have moved by the time that the host goes back, so what it runs is pinned.
            original = host.spec.original or Goal(driver.pinned(agent.booted), agent.files_digest)
            desired = Desired(fresh_id(host.stored, "desired"), change.goal, run.now, secret)
            host.update(desired=desired, original=original)
            downloading += follow(host)
        else:
            reasons[host.name], waiting = queued, True
    return Staging(reasons, waiting or downloading > 0)


def _is_lent_with_a_banned_release(run: Pass, host: Host) -> bool:
    """Unlike other slots, this one may last for days and through any number of boots."""
    desired = host.spec.desired
    return desired is not None and has_maintenance_slot(host.stored) and bool(run.quarantine_on(desired.goal))


def _is_still_wanted(
    run: Pass, host: Host, change: Need | None, may_stage: bool, secret: LocalReference | None
) -> bool:
    """A pause stops downloads but keeps what is staged. A quarantine removes that too."""
    desired, agent = host.spec.desired, host.member.agent
    if desired is None or agent is None or change is None or desired.goal != change.goal:
        return False
    if agent.prepared == desired.id:
        return not run.quarantine_on(desired.goal)
    return may_stage and desired.pull_secret_ref == secret


def _download(run: Pass, host: Host) -> tuple[bool, Reasons]:
    """Whether it is downloading. A host that fails or is silent is not, so it keeps no other from staging."""
    desired, agent = host.spec.desired, host.member.agent
    if desired is None or agent is None or agent.prepared == desired.id:
        return False, NO_REASONS
    release = short(desired.goal.release.id)
    if agent.error and agent.error.desired in (desired.id, ""):
        why = _ERRORS.get(agent.error.reason, _FAILING)
        return False, Reasons((why(release=release, message=agent.error.message),))
    if not (agent.staging == desired.id and host.member.ready) and run.reached(
        desired.since, _ANSWER_SECONDS
    ):
        return False, Reasons((SILENT(),))
    return True, Reasons(waits=(DOWNLOADING(release=release),))
