"""Which hosts download now. Staging is harmless, so it needs no slot."""

from contextlib import suppress

from haulout.api.host import AgentReport, Desired, Goal, Trouble
from haulout.api.images import parse_image
from haulout.api.meta import LocalReference
from haulout.api.pool import hosts_in
from haulout.api.release import Release
from haulout.plan.core.actions import key_of
from haulout.plan.core.objects import fresh_id
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.disruption.budget import turn
from haulout.plan.model.pool import Case, Pass, Pool

_ANSWER_SECONDS = 120

DOWNLOADING = Why("Staging", "staging {release}", "the download")
QUEUED = Why("WaitingToStage", "waiting to stage, {limit} at a time (maxStaging)", "another host's download")
SILENT = Why(
    "AgentSilent", "its agent does not answer", "check the agent's pod, or skip the node", stalls=True
)
_ERRORS = {
    Trouble.RELEASE_NOT_FOUND: Why(
        "ReleaseNotFound",
        "{release} does not exist: {message}",
        "publish it, name another, or skip the node",
        stalls=True,
    ),
    Trouble.NOT_YET_OFFERED: Why(
        "NotYetOffered", "{release} is not yet offered to it: {message}", "its wave"
    ),
}
_FAILING = Why("StagingFailed", "staging {release} failed: {message}", "the agent keeps trying")
_QUEUE_CODES = (DOWNLOADING.code, QUEUED.code)


def is_still_to_stage(case: Case) -> bool:
    return any(reason.code in _QUEUE_CODES for reason in case.waits)


def stage(run: Pass, pool: Pool) -> None:
    limit = max(hosts_in(pool.spec.rollout.max_staging, len(pool.members)), pool.budget)
    secret = pool.spec.bootc.pull_secret_ref if pool.spec.bootc else None
    queue, downloading = [], 0
    for case in pool.cases:
        if case.spec.attempt or not (case.may_stage or case.spec.desired):
            continue
        if _stands(run, case, secret):
            downloading += _is_downloading(run, case)
            continue
        if case.may_stage and (case.member.ready or case.spec.hold) and not case.member.removing:
            queue.append(case)
        if case.spec.desired:
            case.update(desired=None)

    queued = (QUEUED(limit=limit),)
    for case in sorted(queue, key=lambda case: turn(pool, case)):
        if downloading < limit and run.take_chore(key_of(case.host)):
            _assign(run, case, secret)
            downloading += _is_downloading(run, case)
        else:
            case.waits += queued


def _stands(run: Pass, case: Case, secret: LocalReference | None) -> bool:
    """A pause stops downloads but keeps what is staged. A quarantine removes that too."""
    desired, agent = case.spec.desired, case.member.agent
    if desired is None or agent is None or case.change is None or desired.goal != case.change.goal:
        return False
    if agent.prepared == desired.id:
        return not run.ban_on(desired.goal)
    return case.may_stage and desired.pull_secret_ref == secret


def _is_downloading(run: Pass, case: Case) -> bool:
    """A host that fails or is silent is not, so that it keeps no other from staging."""
    desired, agent = case.spec.desired, case.member.agent
    if desired is None or agent is None or agent.prepared == desired.id:
        return False
    release = short(desired.goal.release.id)
    trouble: Reason
    if agent.error and agent.error.desired in (desired.id, ""):
        trouble = _ERRORS.get(agent.error.reason, _FAILING)(release=release, message=agent.error.message)
    elif not (agent.staging == desired.id and case.member.ready) and run.reached(
        desired.since, _ANSWER_SECONDS
    ):
        trouble = SILENT()
    else:
        case.waits += (DOWNLOADING(release=release),)
        return True
    case.troubles += (trouble,)
    return False


def _assign(run: Pass, case: Case, secret: LocalReference | None) -> None:
    assert case.change is not None
    assert case.change.goal is not None
    assert case.member.agent is not None
    desired = Desired(fresh_id(case.host, "desired"), case.change.goal, run.now, secret)
    case.update(desired=desired, original=case.spec.original or _as_goal(case.member.agent))


def _as_goal(agent: AgentReport) -> Goal:
    """What the host runs, pinned, since its tag may have moved by the time that it goes back."""
    assert agent.booted is not None
    release = agent.booted
    if release.digest:
        with suppress(ValueError):
            image = parse_image(release.image)
            digest = image.digest or release.digest
            release = Release(
                image.pinned(digest), digest, (release.digest,) if digest != release.digest else ()
            )
    return Goal(release, agent.files_digest)
