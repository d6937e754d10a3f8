"""The soak: a verified host is back in service, and keeps its slot until it has stayed healthy."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api.host import Attempt, Result
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.steps.attempts import HostStep, refused_for_too_long
from haulout.plan.disruption.steps.ending import end, end_if_fallen_back, end_on_notice, end_unhealthy
from haulout.plan.disruption.steps.health_gates import has_passed_gates
from haulout.plan.model.checks import PODS_UNKNOWN, Checks, run_checks
from haulout.plan.model.cluster import Pass
from haulout.plan.model.node_marks import has_followed
from haulout.plan.model.node_pods import adopt_new_revisions
from haulout.plan.model.outcomes import after_any_outage, reboot_deadline
from haulout.plan.model.peers import choose_witness, last_change_on, peer_groups
from haulout.plan.model.pool import Pool
from haulout.plan.model.upgrades import machine_config_upgrade

MOST_INTERRUPTIONS = 3
_LONGEST_INTERRUPTION = timedelta(minutes=5)

UNCORDONING = Why("Uncordoning", "Haulout is uncordoning the node")
SOAKING = Why(
    "Soaking",
    "The host is back in service, and Haulout is watching its health",
    "It keeps its slot until {until}",
)
INTERRUPTED = Why(
    "SoakInterrupted",
    "The host's soak is interrupted, because {problem}",
    "The soak starts again if the host is healthy by {until}",
)


def soaking(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    member, agent, checks = host.member, host.member.agent, run_checks(run, pool, host)
    rebooted = agent is not None and (agent.boot != attempt.verified_boot or not member.same_boot)
    # Only a notice that came before the trouble can explain it. Autoscalers also remove nodes that are down.
    if member.ready and not (rebooted or attempt.interrupted_at):
        attempt = replace(attempt, notice=_notice(host, attempt))
        host.update(attempt=attempt)
    if attempt.interruptions:
        attempt = _watch_witness(run, pool, host, attempt)
    if attempt.notice and (rebooted or checks.failing):
        end_on_notice(run, pool, host, attempt, checks.problem or "it has rebooted")
    elif end_if_fallen_back(run, pool, host, attempt):
        pass
    elif rebooted:
        end(run, pool, host, attempt, Result.UNHEALTHY, "in its soak it rebooted by itself")
    elif checks.failing:
        _wait_for_health(run, pool, host, attempt, checks)
    elif not checks.known:
        host.waits += (PODS_UNKNOWN(),)
    else:
        _go_on(run, pool, host, attempt, checks)


def _notice(host: HostStep, attempt: Attempt) -> str:
    member = host.member
    if member.removing:
        return "someone began to remove its Node"
    if machine_config_upgrade(member.node):
        return "the machine-config daemon began to update it"
    # Cluster API and people cordon a node before they take it away.
    cordoned = member.cordoned_by_another and not attempt.found_cordoned
    return "someone else cordoned it" if cordoned else ""


def _wait_for_health(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, checks: Checks) -> None:
    if attempt.interrupted_at is None:
        attempt = replace(attempt, interrupted_at=run.now, interruptions=attempt.interruptions + 1)
        host.update(attempt=attempt)
    assert attempt.interrupted_at is not None
    deadline = attempt.interrupted_at + min(_LONGEST_INTERRUPTION, pool.reboot_timeout)
    if not attempt.interruptions:  # It was uncordoned before its pods had started for the first time.
        deadline = max(deadline, reboot_deadline(pool, attempt))
    deadline = after_any_outage(run, pool, deadline)
    if deadline > run.now:
        host.waits += (INTERRUPTED(deadline, problem=checks.problem),)
    else:
        end_unhealthy(run, pool, host, attempt, checks, "it could not finish its soak, because ")


def _go_on(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, checks: Checks) -> None:
    """For a host that passes every check now."""
    ready_since = host.member.ready_since
    unseen = ready_since != attempt.ready_since or attempt.last_change not in ("", checks.last_change)
    if attempt.interrupted_at or unseen:
        count = attempt.interruptions + (attempt.interrupted_at is None)
        attempt = replace(
            attempt,
            interruptions=max(count - adopt_new_revisions(run, host), 0),
            interrupted_at=None,
            resumed_at=run.now,
            ready_since=ready_since,
            last_change=checks.last_change,
        )
        host.update(attempt=attempt)
    if attempt.interruptions > MOST_INTERRUPTIONS:
        _end_interrupted(run, pool, host, attempt)
        return
    soaked = has_soaked(run, pool, host, attempt.resumed_at)
    if has_passed_gates(run, pool, host, attempt) and soaked:
        end(run, pool, host, attempt, Result.SUCCEEDED, "")


def _watch_witness(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> Attempt:
    witness = run.nodes.get(attempt.witness) or choose_witness(run, host, attempt.goal)
    if witness and (change := last_change_on(run, pool, host, witness)) and witness.name != attempt.witness:
        attempt = replace(attempt, witness=witness.name, witness_change=change)
        host.update(attempt=attempt)
    return attempt


def _end_interrupted(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    why = "its soak keeps being interrupted, because Ready, a readiness gate or a pod is flapping"
    peers = (member for group in peer_groups(run, host, attempt.goal) for member in group)
    witness = next((member for member in peers if member.name == attempt.witness), None)
    change = last_change_on(run, pool, host, witness) if witness else None
    if change == "":
        host.waits += (PODS_UNKNOWN(),)
    elif change in (None, attempt.witness_change):
        end(run, pool, host, attempt, Result.UNHEALTHY, why)
    else:
        why = f"{why}, as on {attempt.witness}, which was not updated"
        end(run, pool, host, attempt, Result.INCONCLUSIVE, why, final=False)


def has_soaked(run: Pass, pool: Pool, host: HostStep, resumed_at: datetime | None = None) -> bool:
    since, attempt = host.member.marks.since, host.spec.attempt
    assert attempt is not None
    if since is None or not has_followed(host.member, host.stored.spec):
        if not refused_for_too_long(run, host, attempt):
            host.waits += (UNCORDONING(),)
            return False
        since = attempt.since  # It gives up its slot, and counts as unavailable until it is uncordoned.
    until = max(since, resumed_at or since) + timedelta(seconds=pool.spec.disruption.min_ready_seconds)
    if until > run.now:
        host.waits += (SOAKING(until),)
    return until <= run.now
