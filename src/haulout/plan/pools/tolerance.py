"""Quarantines a release once its failures, across every pool, are more than a pool tolerates."""

from msgspec.structs import replace

from haulout.api import names
from haulout.api.host import Outcome, Result
from haulout.api.meta import ManagedMeta
from haulout.api.policy import EVIDENCE, QuarantinedRelease, QuarantineSpec
from haulout.api.release import Goal, Release, is_kernel
from haulout.plan.core.actions import Create, Event
from haulout.plan.core.reasons import short
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import judges_for_whole_cluster
from haulout.plan.model.health_gates.readings import gates_of, read
from haulout.plan.model.pool import Pool
from haulout.plan.model.quarantine import Quarantine
from haulout.plan.pools.evidence import evidence, is_proven, oldest_first, outcomes_of_rollout
from haulout.plan.pools.kernels import has_run_everywhere


def judge(run: Pass, pool: Pool) -> None:
    """Quarantines each release that the pool is trying, if it trips."""
    for goal in [pool.goal_of(pool.target)] if pool.target else _kernels_on_trial(run, pool):
        _judge(run, pool, goal)


def _kernels_on_trial(run: Pass, pool: Pool) -> list[Goal]:
    """Not one that all of the pool has run. Failures on that halt the pool, as those of other packages do."""
    failed = {e.release for e in pool.state.outcomes if e.failed and run.traits[e.cause].applies_installed}
    awaited = {host.spec.asking.kernel for host in pool.members if host.spec.asking}
    releases = (Release(version=kernel) for kernel in sorted(failed | awaited) if is_kernel(kernel))
    return [Goal(release) for release in releases if not has_run_everywhere(pool, release)]


def _judge(run: Pass, pool: Pool, goal: Goal) -> None:
    if run.quarantine_on(goal) or not any(
        outcome.failed for other in run.pools.values() for outcome in evidence(other, goal.release.id, None)
    ):
        return
    # A finished rollout is judged again only for a new failure of its own. Otherwise an edit of a
    # threshold, or a node that joins, could roll other pools back.
    deployed = pool.deployed_order
    if deployed and not any(each.failed and each.order > deployed for each in evidence(pool, *goal.content)):
        return
    if is_proven(run, goal) is None or is_proven(run, goal, any_files=True) is None:
        return
    files = goal.files_digest if is_proven(run, goal, any_files=True) else None
    outcomes = (
        outcome for other in run.pools.values() for outcome in evidence(other, goal.release.id, files)
    )
    failures = sorted((outcome for outcome in outcomes if outcome.failed), key=oldest_first)
    if reason := _trip(run, pool, goal, failures):
        _quarantine(run, pool, goal, reason, failures)


def _trip(run: Pass, pool: Pool, goal: Goal, failures: list[Outcome]) -> str | None:
    tolerance = pool.spec.crash_tolerance
    sample = [each for each in outcomes_of_rollout(pool, goal) if not each.inconclusive][
        -tolerance.sample_size :
    ]
    failed = sum(outcome.failed for outcome in sample)
    hosts = len({outcome.host for outcome in failures})
    if failed >= tolerance.failure_threshold:
        return f"{failed} of the latest {len(sample)} updates in pool {pool.name} failed"
    if tolerance.total_failure_threshold and hosts >= tolerance.total_failure_threshold:
        return f"{hosts} hosts have failed it, the limit of pool {pool.name}"
    if is_proven(run, goal):
        # Errors may add up over the first few hosts, and then the gate admits no other that could fail.
        is_young = len(outcomes_of_rollout(pool, goal)) <= tolerance.failure_threshold
        if is_young and _keeps_a_gate_closed(run, pool, goal, sample):
            return f"a HealthGate has been failing since the first {len(sample)} updates in pool {pool.name}"
        return None
    if len(failures) >= tolerance.failure_threshold:
        return f"it has failed {len(failures)} times and succeeded nowhere"
    if failed and (
        _no_host_left_to_try(pool, goal, {outcome.attempt for outcome in sample})
        or _keeps_a_gate_closed(run, pool, goal, sample)
    ):
        return f"it has succeeded nowhere, and its failures leave pool {pool.name} no way to try another host"
    return None


def _no_host_left_to_try(pool: Pool, goal: Goal, attempts: set[str]) -> bool:
    down = untried = 0
    for host in pool.members:
        failure = host.spec.last_failure
        if failure is None or failure.content != goal.content:
            untried += 1
        elif host.spec.hold and failure.attempt in attempts and failure.result is not Result.FELL_BACK:
            down += host.spec.hold.healthy_since is None
    # A pool whose only Node was deleted may get a replacement to try.
    return down >= pool.budget or (bool(pool.members) and not untried)


def _keeps_a_gate_closed(run: Pass, pool: Pool, goal: Goal, sample: list[Outcome]) -> bool:
    """A host that failed still runs it, and a gate that judges releases has long held every other."""
    unhealthy = (run.nodes.get(each.host) for each in sample if each.result is Result.UNHEALTHY)
    if not any(member and member.runs(goal) for member in unhealthy):
        return False
    gates = (each for each in gates_of(run, pool) if judges_for_whole_cluster(each.spec))
    readings = filter(None, (read(run, gate) for gate in gates))
    return any(
        each.finding.passing == "False" and run.reached(each.since + pool.reboot_timeout) for each in readings
    )


def _quarantine(run: Pass, pool: Pool, goal: Goal, reason: str, failures: list[Outcome]) -> None:
    release = goal.release
    if not _is_new(run, pool, goal):
        name, spec = f"revision-{goal.revision}", QuarantineSpec(revision=goal.revision)
    else:
        name, spec = driver_for(pool.spec.driver).quarantine_for(release)
    quarantine = QuarantinedRelease(
        metadata=ManagedMeta(name=name, finalizers=(names.FINALIZER,)),
        spec=replace(spec, reason=reason, evidence=tuple(failures[-EVIDENCE:])),
    )
    event = Event(
        pool.object, "Quarantined", f"{short(release.id)} is quarantined as {name}: {reason}", warning=True
    )
    run.write(Create(quarantine, (event,)))
    run.quarantines.append(Quarantine(quarantine, release.id, goal.files_digest if spec.revision else None))


def _is_new(run: Pass, pool: Pool, goal: Goal) -> bool:
    """Whether the OS release is what changed, and not only the files."""
    deployed = (other.deployed.goal for other in run.pools.values() if other.deployed)
    if any(each.release.id == goal.release.id and each.content != goal.content for each in deployed):
        return False
    if pool.deployed:
        return pool.deployed.goal.release.id != goal.release.id
    originals = [host.spec.original.release for host in pool.members if host.spec.original]
    return not originals or not all(goal.release.matches(original) for original in originals)
