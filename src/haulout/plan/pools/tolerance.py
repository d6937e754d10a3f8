"""Judging a release from its outcomes, across every pool."""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import islice

from msgspec.structs import replace

from haulout.api import limits, names
from haulout.api.host import Goal, Outcome, Result
from haulout.api.meta import ManagedMeta
from haulout.api.policy import EVIDENCE, QuarantinedRelease, QuarantineSpec
from haulout.api.release import Release, is_kernel
from haulout.api.state import StateSpec, Verdict
from haulout.plan.core.actions import Create, Event
from haulout.plan.core.objects import drop_finalizer, has_finalizer
from haulout.plan.core.reasons import short
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import judges_for_whole_cluster
from haulout.plan.model.health_gates.readings import gates_of, read
from haulout.plan.model.host import Host
from haulout.plan.model.node_pods import serves_all
from haulout.plan.model.outcomes import new_outcome, verdict_on_deleted
from haulout.plan.model.pool import Pool
from haulout.plan.model.quarantine import Quarantine, record_content
from haulout.plan.model.requests import since_retry
from haulout.plan.pools.kernels import has_run_everywhere

_OUTCOMES_KEPT = 10
_HOSTS_ASKED_FOR_PROOF = 3


def _is_about(outcome: Outcome, release: str, files_digest: str | None) -> bool:
    return outcome.release == release and files_digest in (None, outcome.files_digest)


def _order(outcome: Outcome) -> tuple[object, ...]:
    return outcome.order, outcome.host, outcome.attempt


def record_outcomes(run: Pass, pool: Pool) -> None:
    """Copies outcomes from the hosts, where each was stored by the write that ended its attempt."""
    known = {outcome.attempt: outcome for outcome in pool.state.outcomes}
    for stored in (*(host.stored for host in pool.hosts), *pool.gone):
        for outcome in (stored.spec.last_outcome, stored.spec.last_failure):
            if outcome and run.traits[outcome.cause].judges_release:
                known[outcome.attempt] = outcome
    # This counts in the very pass in which the Node's slot becomes free.
    for stored in pool.gone:
        attempt, verdict = stored.spec.attempt, verdict_on_deleted(run, stored)
        if attempt and verdict and run.traits[attempt.cause].judges_release:
            outcome = new_outcome(run, pool, stored, attempt, *verdict)
            known.setdefault(attempt.id, replace(outcome, during_removal=True))
    pool.update(outcomes=_worth_keeping(pool, [_reviewed(run, pool, each) for each in known.values()]))
    _record_verdicts(run, pool)


def _reviewed(run: Pass, pool: Pool, outcome: Outcome) -> Outcome:
    """A host whose Node was deleted during its reboot may register again, healthy and on the release."""
    member = run.nodes.get(outcome.host)
    if not (outcome.during_removal and outcome.result is Result.NEVER_RETURNED and member and member.agent):
        return outcome
    goal = pool.goal_tried(outcome)
    arrived = member.runs(goal) if goal else not outcome.release
    if not arrived or member.failing(pool.spec.disruption.readiness_gates):
        return outcome
    why = "its Node was deleted during the reboot, and has registered again"
    return replace(outcome, result=Result.INCONCLUSIVE, explanation=why)


def _worth_keeping(pool: Pool, outcomes: list[Outcome]) -> tuple[Outcome, ...]:
    def latest(count: int, among: Iterable[Outcome]) -> list[Outcome]:
        return nlargest(count, among, key=_order)

    sample_size = max(pool.spec.crash_tolerance.sample_size, _OUTCOMES_KEPT)
    failures = latest(limits.SAMPLE_SIZE, (each for each in outcomes if each.failed))
    # Old failures must not outlive the proof that their release does boot.
    blamed = {failure.release for failure in failures}
    successes = (each for each in outcomes if each.release in blamed and each.succeeded)
    proofs = {each.content: each for each in sorted(successes, key=_order)}
    kept = {
        *latest(sample_size, (each for each in outcomes if not each.inconclusive)),
        *latest(_OUTCOMES_KEPT, (each for each in outcomes if each.inconclusive)),
        *failures,
        *latest(limits.SAMPLE_SIZE, proofs.values()),
    }
    return tuple(sorted(kept, key=_order))


def _record_verdicts(run: Pass, pool: Pool) -> None:
    """Remembers the quarantines that rest on this pool's outcomes, to know when one has been lifted."""
    standing = {(quarantine.release, quarantine.files_digest): quarantine for quarantine in run.quarantines}
    verdicts = {
        (verdict.release, verdict.files_digest): _lifted(run, pool, verdict)
        for verdict in pool.state.verdicts
        if (verdict.release, verdict.files_digest) not in standing
    } | {subject: Verdict(quarantine.object.name, *subject) for subject, quarantine in standing.items()}
    kept = [verdict for subject, verdict in verdicts.items() if _has_outcomes(pool.state, *subject)]
    pool.update(verdicts=tuple(kept[-2 * limits.SAMPLE_SIZE :]))


def _lifted(run: Pass, pool: Pool, verdict: Verdict) -> Verdict:
    if verdict.lifted_at:
        return verdict
    return replace(verdict, lifted_at=run.now, lifted_serial=pool.next_serial())


def _has_outcomes(state: StateSpec, release: str, files_digest: str | None) -> bool:
    return any(_is_about(outcome, release, files_digest) for outcome in state.outcomes)


def drop_quarantine_finalizers(run: Pass) -> None:
    """A new quarantine has a finalizer until every pool has noted it, so that no lifting goes unseen."""
    for quarantine in run.quarantines:
        subject = quarantine.release, quarantine.files_digest
        if quarantine.stored and has_finalizer(quarantine.object):
            noted = all(
                any(
                    (v.release, v.files_digest, v.lifted_at) == (*subject, None)
                    for v in pool.stored.spec.verdicts
                )
                for pool in run.pools.values()
                if pool.stored and _has_outcomes(pool.state, *subject)
            )
            if noted:
                run.write(drop_finalizer(quarantine.object))
        elif quarantine.stored:
            run.write(record_content(quarantine))


def evidence(pool: Pool, release: str, files_digest: str | None) -> Iterator[Outcome]:
    """The pool's outcomes for a release since its quarantine was last lifted, oldest first."""
    for outcome in pool.state.outcomes:
        if _is_about(outcome, release, files_digest) and not any(
            verdict.lifted_at
            and outcome.order <= verdict.lifted_order
            and _is_about(outcome, verdict.release, verdict.files_digest)
            for verdict in pool.state.verdicts
        ):
            yield outcome


def is_proven(run: Pass, goal: Goal, *, any_files: bool = False) -> bool | None:
    """Whether it has succeeded on some host, or a healthy member of some pool already runs it.

    None while the pods of such a member are being read.
    """
    subject = goal.release.id, None if any_files else goal.files_digest
    if subject not in run.proofs:
        outcomes = (outcome for pool in run.pools.values() for outcome in pool.state.outcomes)
        succeeded = any(outcome.succeeded and _is_about(outcome, *subject) for outcome in outcomes)
        run.proofs[subject] = succeeded or _is_proven_by_a_member(run, goal, subject[1])
    return run.proofs[subject]


def _is_proven_by_a_member(run: Pass, goal: Goal, files_digest: str | None) -> bool | None:
    members = ((pool, host) for pool in run.pools.values() for host in pool.members)
    running = (each for each in members if _proves(run, *each, goal, files_digest))
    answers = [serves_all(run, pool, host.member) for pool, host in islice(running, _HOSTS_ASKED_FOR_PROOF)]
    return any(answers) or (None if None in answers else False)


def _proves(run: Pass, pool: Pool, host: Host, goal: Goal, files_digest: str | None) -> bool:
    agent, spec = host.member.agent, host.stored.spec
    return (
        agent is not None
        and goal.release.matches(agent.booted)
        and files_digest in (None, agent.files_digest)
        and not (spec.attempt and spec.attempt.changes_software and spec.attempt.claimed_at)
        and not (spec.grant or spec.hold or spec.retry)
        and not (spec.last_failure and _is_about(spec.last_failure, goal.release.id, files_digest))
        and not host.member.failing(pool.spec.disruption.readiness_gates)
        # If it has tried the release, even in another pool, only its outcome can prove anything.
        and not any(
            each.host == host.name and _is_about(each, goal.release.id, files_digest)
            for other in run.pools.values()
            for each in other.state.outcomes
        )
    )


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
    failures = sorted((outcome for outcome in outcomes if outcome.failed), key=_order)
    if reason := _trip(run, pool, goal, failures):
        _quarantine(run, pool, goal, reason, failures)


def outcomes_of_rollout(pool: Pool, goal: Goal) -> list[Outcome]:
    outcomes = evidence(pool, *goal.content)
    if driver_for(pool.spec.driver).has_target:
        return [each for each in outcomes if each.order > pool.target_order > 0]
    # Failures are kept for longer than successes, so older outcomes would not be a fair sample.
    sample = latest_sample(pool)
    return [each for each in outcomes if each.inconclusive or each in sample]


def latest_sample(pool: Pool) -> list[Outcome]:
    """The pool's latest successes and failures, of whatever release."""
    decisive = [each for each in pool.state.outcomes if not each.inconclusive]
    return decisive[-pool.spec.crash_tolerance.sample_size :]


def standing_failures(run: Pass, pool: Pool) -> list[Outcome]:
    """Recent failures that no quarantine or retry has dealt with. One of an unknown kernel never ages."""
    sample = latest_sample(pool)
    judged = {each.release for each in pool.state.verdicts}
    return [
        each
        for each in since_retry(pool, pool.state.outcomes)
        if each.failed and (each.unknown_kernel or each in sample)
        if not any(quarantine.release == each.release for quarantine in run.quarantines)
        if each.release not in judged or each in evidence(pool, *each.content)
    ]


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
