"""bootc hosts, whose image the controller looks up in its registry."""

from collections.abc import Iterator
from datetime import timedelta

from haulout.api.images import parse_image
from haulout.api.meta import LocalReference
from haulout.api.policy import QuarantineSpec
from haulout.api.pool import Bootc, PoolSpec
from haulout.api.release import File, Release, path_problem
from haulout.api.state import Followed
from haulout.plan.core.fetches import LookUp, Resolution
from haulout.plan.core.reasons import Category, Why, bounded, short
from haulout.plan.drivers.base import PoolDriver, Resolved
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool

_FIRST_RETRY_SECONDS = 5
_FRESH = timedelta(seconds=10)

RESOLVING = Why("Resolving", "Haulout is looking up {image}", "It goes on when the registry answers")
UNRESOLVED = Why(
    "TagResolutionError",
    "The image cannot be looked up: {error}",
    "Haulout keeps trying",
    category=Category.LOOK_UP_FAILED,
)
KEEPING = Why(
    "TagResolutionError",
    "The tag cannot be looked up, so {digest} stays: {error}",
    "Haulout keeps trying",
    category=Category.LOOK_UP_FAILED,
)


class BootcPools(PoolDriver):
    has_agent = True
    has_target = True
    source_field = "spec.bootc.image"
    files_field = "spec.bootc.files"

    def source(self, spec: PoolSpec) -> str:
        return _bootc(spec).image

    def files(self, spec: PoolSpec) -> tuple[File, ...]:
        return _bootc(spec).files

    def pull_secret(self, spec: PoolSpec) -> LocalReference | None:
        return _bootc(spec).pull_secret_ref

    def revert_after_seconds(self, spec: PoolSpec) -> int:
        given = _bootc(spec).revert_after_seconds
        return spec.disruption.reboot_timeout_seconds // 2 if given is None else given

    def fetches(self, spec: PoolSpec) -> tuple[LookUp]:
        secret = self.pull_secret(spec)
        return (LookUp(self.source(spec), secret.name if secret else ""),)

    def problems(self, spec: PoolSpec) -> Iterator[tuple[str, str | None]]:
        try:
            parse_image(self.source(spec))
        except ValueError as error:
            yield "spec.bootc.image", str(error)
        for file in self.files(spec):
            yield self.files_field, path_problem(file.path)

    def resolve(self, run: Pass, pool: Pool, followed: Followed | None) -> Resolved:
        bootc, (look_up,) = _bootc(pool.spec), self.fetches(pool.spec)
        image, answer = parse_image(bootc.image), run.snapshot.answer(look_up)
        # A sighting in the future is from a clock that has since gone back.
        sighted = followed.at if followed and followed.at <= run.now else run.now - _FRESH
        if answer and not answer.error and answer.at < sighted:
            answer = None
        if answer is None or (
            (answer.error or not image.digest) and run.reached(answer.at, _seconds_to_next(answer, bootc))
        ):
            run.plan.actions.append(look_up)

        if answer is None:
            waiting = Resolved(
                blocker=RESOLVING(image=bootc.image), awaits_image=True, first_fetch_running=True
            )
            return Resolved() if followed else waiting
        if not answer.error:
            digest = image.digest or answer.digest
            return Resolved((Release(image.pinned(digest), digest, answer.children), answer.at))
        if image.digest:
            # The hosts may reach a registry that the controller cannot.
            named = Release(image.pinned(image.digest), image.digest)
            return Resolved(None if followed else (named, answer.at))
        error = bounded(answer.error, 500)
        if followed:
            return Resolved(fault=KEEPING(digest=short(followed.releases[-1].id), error=error))
        return Resolved(blocker=UNRESOLVED(error=error), fault=UNRESOLVED(error=error), awaits_image=True)

    def quarantine_for(self, release: Release) -> tuple[str, QuarantineSpec]:
        return short(release.digest).replace(":", "-"), QuarantineSpec(digest=release.digest)

    def pinned(self, reported: Release) -> Release:
        try:
            image = parse_image(reported.image)
        except ValueError:
            return reported
        digest = image.digest or reported.digest
        return Release(image.pinned(digest), digest, (reported.digest,) if digest != reported.digest else ())


def _bootc(spec: PoolSpec) -> Bootc:
    assert spec.bootc is not None
    return spec.bootc


def _seconds_to_next(answer: Resolution, bootc: Bootc) -> float:
    if not answer.error:
        return bootc.poll_interval_seconds
    backoff = _FIRST_RETRY_SECONDS << min(max(answer.failures - 1, 0), 16)
    return max(min(backoff, bootc.poll_interval_seconds), answer.retry_after)
