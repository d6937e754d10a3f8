"""Follows `spec.desired`: everything that can be done before a host is drained."""

from functools import partial

import structlog

from haulout.agent import files
from haulout.agent.drivers.base import Driver
from haulout.agent.failures import HOST_FAILURES, HostFailure, error_from
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock
from haulout.agent.record import Record, State
from haulout.api.agent_report import AgentReport
from haulout.api.external.core import Secret
from haulout.api.host import Desired
from haulout.api.release import File, Goal, Release, files_digest
from haulout.api.state import HostRevision
from haulout.kube.backoff import backoff
from haulout.kube.interface import Api, ApiError, R
from haulout.registry.credentials import Credentials, CredentialsError

QUIET_SECONDS = 5
"""A download is reported once it has taken this long."""
_BOOT_CHECK_WAIT_SECONDS = 300
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 300

log = structlog.get_logger()


class Preparation:
    def __init__(
        self, api: Api, namespace: str, driver: Driver, disk: FileSystem, record: Record[State], clock: Clock
    ) -> None:
        self._api, self._namespace = api, namespace
        self._driver, self._disk, self._record, self._clock = driver, disk, record, clock
        self._begin("", None)

    def _begin(self, desired: str, shown: AgentReport | None) -> None:
        self._desired = desired
        self._began = self._clock()
        self._failures = 0
        self._downloading_since: float | None = None
        self.prepared = ""
        self.retry_at: float | None = None
        # A restart changes no facts: a slow download stays slow, and an error stands until staging succeeds.
        if shown and desired and shown.staging == desired:
            self._downloading_since = self._clock() - QUIET_SECONDS
        error = shown.error if shown else None
        self.error = error if error and desired and error.desired == desired else None

    @property
    def staging(self) -> str:
        since = self._downloading_since
        slow = since is not None and self._clock() - since >= QUIET_SECONDS
        return self._desired if slow and not self.error else ""

    async def follow(self, desired: Desired | None, shown: AgentReport | None) -> None:
        """Failures of staging end up in `error`. Failures to disarm are raised."""
        if (desired.id if desired else "") != self._desired:
            self._begin(desired.id if desired else "", shown)
        self.prepared = ""
        release = desired.goal.release if desired else None
        if release and release.matches(self._driver.facts.booted):
            release = None
        if not await self._disarm_all_but(release):
            return
        if desired is None:
            self._record.update(fetched=())
        elif self.retry_at is None or self._clock() >= self.retry_at:
            self.retry_at = None
            try:
                await self._prepare(desired, release)
            except HOST_FAILURES as failure:
                self._fail(failure)

    async def _disarm_all_but(self, release: Release | None) -> bool:
        ours = self._record.value.staged
        if ours is None:
            return True
        if release and (release.image, release.id) == (ours.image, ours.id):
            return await self._driver.secure(ours)
        if not await self._driver.disarm(ours):
            return False
        self._record.update(staged=None)
        return True

    async def _prepare(self, desired: Desired, release: Release | None) -> None:
        self._record.update(fetched=await self._files_of(desired.goal))
        state = self._record.value
        # A path that cannot be written shows now, and not after the drain.
        wanted = files.survey(self._disk, state.fetched, state.files)
        if state.rejected:  # The host is still checking this boot, and may drop a staged image.
            if self._clock() - self._began >= _BOOT_CHECK_WAIT_SECONDS:
                checker = self._driver.boot_checker
                raise HostFailure(f"{checker} has not finished checking this boot, and could undo an update")
            self._note_wait(desired.goal.release)
            return
        if release:
            self._record.update(staged=release)
            if not await self._driver.stage(release, partial(self._credentials, desired)):
                self._note_wait(release)
                return
        elif not files.differences(self._disk, wanted, state.files):
            self._record.update(files=wanted, modified=())
        self.prepared, self.error, self._failures, self._downloading_since = desired.id, None, 0, None

    def _note_wait(self, release: Release) -> None:
        if self._downloading_since is None:
            self._downloading_since = self._clock()
            log.info("staging", release=release.id)

    def _fail(self, failure: Exception) -> None:
        self._failures += 1
        self._downloading_since = None
        self.error = error_from(failure, self._desired)
        self.retry_at = self._clock() + backoff(self._failures, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)

    async def _files_of(self, goal: Goal) -> tuple[File, ...]:
        state = self._record.value
        for known in ((), state.fetched, state.files_in_effect, *state.inherited):
            if files_digest(known) == goal.files_digest:
                return known
        if not goal.revision:
            raise HostFailure(f"the files {goal.files_digest} are in no revision, and not on record here")
        wanted = (await self._get(HostRevision, goal.revision)).spec.files
        try:
            intact = files_digest(wanted) == goal.files_digest
        except ValueError:  # A mode that is not octal.
            intact = False
        if not intact:
            raise HostFailure(f"the files of HostRevision {goal.revision} do not match {goal.files_digest}")
        return wanted

    async def _credentials(self, desired: Desired) -> Credentials | None:
        if desired.pull_secret_ref is None:
            return None
        try:
            return Credentials.from_secret(
                await self._get(Secret, desired.pull_secret_ref.name, self._namespace)
            )
        except CredentialsError as error:
            raise HostFailure(str(error)) from None

    async def _get(self, kind: type[R], name: str, namespace: str = "") -> R:
        try:
            found = await self._api.get(kind, name, namespace)
        except ApiError as error:
            if error.unavailable or error.code == 429:
                raise
            raise HostFailure(f"cannot read {kind.KIND} {name}: {error.message}") from None
        if found is None:
            raise HostFailure(
                f"there is no {kind.KIND} {name}" + (namespace and f" in namespace {namespace}")
            )
        return found
