"""Which outcomes a pool keeps, and what they show about a release."""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import islice

from msgspec.structs import replace

from haulout.api import limits
from haulout.api.host import Outcome, Result
from haulout.api.release import Goal
from haulout.api.state import StateSpec, Verdict
from haulout.plan.core.objects import drop_finalizer, has_finalizer
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.node_pods import serves_all
from haulout.plan.model.outcomes import new_outcome, verdict_on_deleted
from haulout.plan.model.pool import Pool
from haulout.plan.model.quarantine import record_content
from haulout.plan.model.requests import since_retry

_OUTCOMES_KEPT = 10
_HOSTS_ASKED_FOR_PROOF = 3


def _is_about(outcome: Outcome, release: str, files_digest: str | None) -> bool:
    return outcome.release == release and files_digest in (None, outcome.files_digest)


def oldest_first(outcome: Outcome) -> tuple[object, ...]:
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
        return nlargest(count, among, key=oldest_first)

    sample_size = max(pool.spec.crash_tolerance.sample_size, _OUTCOMES_KEPT)
    failures = latest(limits.SAMPLE_SIZE, (each for each in outcomes if each.failed))
    # Old failures must not outlive the proof that their release does boot.
    blamed = {failure.release for failure in failures}
    successes = (each for each in outcomes if each.release in blamed and each.succeeded)
    proofs = {each.content: each for each in sorted(successes, key=oldest_first)}
    kept = {
        *latest(sample_size, (each for each in outcomes if not each.inconclusive)),
        *latest(_OUTCOMES_KEPT, (each for each in outcomes if each.inconclusive)),
        *failures,
        *latest(limits.SAMPLE_SIZE, proofs.values()),
    }
    return tuple(sorted(kept, key=oldest_first))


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
