"""From the owner's image or version to one concrete release."""

from datetime import datetime, timedelta

from haulout.api.images import parse_image
from haulout.api.pool import Bootc
from haulout.api.release import Release, version_order
from haulout.api.state import SIGHTINGS, Followed
from haulout.plan.core.actions import LookUp
from haulout.plan.core.reasons import Why, bounded, short
from haulout.plan.core.snapshot import Resolution
from haulout.plan.model.pool import Pass, Pool

_FIRST_RETRY_SECONDS = 5
_FRESH = timedelta(seconds=10)

RESOLVING = Why("Resolving", "looking up {image}", "the registry's answer")
UNRESOLVED = Why("TagResolutionError", "the image cannot be looked up: {error}", "Haulout keeps trying")
KEEPING = Why(
    "TagResolutionError", "the tag cannot be looked up, so {digest} stays: {error}", "Haulout keeps trying"
)
NO_OFFERS = Why("Resolving", "no host has yet said which versions it is offered", "an agent's report")


def source_of(pool: Pool) -> str:
    spec = pool.spec
    return spec.bootc.image if spec.bootc else spec.bottlerocket.version if spec.bottlerocket else ""


def sightings(run: Pass, pool: Pool) -> tuple[Release, ...]:
    """What the owner's image or version has resolved to, oldest first. Empty, with a hold, if nothing yet."""
    source, followed = source_of(pool), pool.state.followed
    if followed is not None and followed.source != source:
        followed = None
    if pool.spec.bootc:
        newest = _look_up(run, pool, pool.spec.bootc, followed)
    else:
        newest = _version(run, pool, source, followed)
    seen = followed.releases if followed else ()
    if newest is not None and (newest[0],) != seen[-1:]:
        release, at = newest
        # Only `after` ever takes a release that is not the newest.
        earlier = [old for old in seen if old.id != release.id] if pool.spec.rollout.after else []
        seen = (*earlier, release)[-SIGHTINGS:]
        pool.update(followed=Followed(source, at, seen))
    return seen


def _look_up(
    run: Pass, pool: Pool, bootc: Bootc, followed: Followed | None
) -> tuple[Release, datetime] | None:
    image = parse_image(bootc.image)
    request = LookUp(bootc.image, bootc.pull_secret_ref.name if bootc.pull_secret_ref else "")
    answer = run.snapshot.resolutions.get(request)
    if answer and not answer.error and answer.at < (followed.at if followed else run.now - _FRESH):
        answer = None
    if answer is None or (
        (answer.error or not image.digest) and run.reached(answer.at, _rest(answer, bootc))
    ):
        run.plan.actions.append(request)

    if answer is None:
        if followed is None:
            pool.holds.append(RESOLVING(image=bootc.image))
        return None
    if not answer.error:
        digest = image.digest or answer.digest
        return Release(image.pinned(digest), digest, answer.children), answer.at
    if image.digest:
        # The hosts may reach a registry that the controller cannot.
        return None if followed else (Release(image.pinned(image.digest), image.digest), answer.at)
    error = bounded(answer.error, 500)
    if followed:
        pool.faults.append(KEEPING(digest=short(followed.releases[-1].id), error=error))
    else:
        pool.faults.append(UNRESOLVED(error=error))
        pool.holds.append(pool.faults[-1])
    return None


def _rest(answer: Resolution, bootc: Bootc) -> float:
    if not answer.error:
        return bootc.poll_interval_seconds
    backoff = _FIRST_RETRY_SECONDS << min(max(answer.failures - 1, 0), 16)
    return max(min(backoff, bootc.poll_interval_seconds), answer.retry_after)


def _version(
    run: Pass, pool: Pool, source: str, followed: Followed | None
) -> tuple[Release, datetime] | None:
    if source != "latest":
        return Release(version=source.removeprefix("v")), run.now
    # What hosts run counts too, so that `latest` takes none of them backwards.
    versions = {followed.releases[-1].version} if followed else set()
    for case in pool.members:
        if (agent := case.member.agent) and agent.booted and agent.booted.version:
            versions.update(agent.offered, [agent.booted.version])
    if not versions:
        if pool.members:
            pool.holds.append(NO_OFFERS())
        return None
    return Release(version=max(sorted(versions), key=version_order)), run.now
