"""One step of the agent: observe the host, obey the spec, report the facts.

A step never sleeps and knows no event loop. It says when it wants the next one.
"""

from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import structlog
from msgspec.structs import replace

from haulout.agent import boots
from haulout.agent.claims import Claims
from haulout.agent.drivers.base import Driver, kernel_boot_id
from haulout.agent.failures import HOST_FAILURES, error_from, steadied
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock
from haulout.agent.preparation import Preparation
from haulout.agent.record import DIRECTORY, Record, State, Taken
from haulout.api.agent_report import AgentError, AgentReport, ErrorReason
from haulout.api.host import HostStatus, ManagedHost
from haulout.api.patch import merge_patch
from haulout.api.release import files_digest
from haulout.kube.backoff import backoff
from haulout.kube.interface import Api, ApiError
from haulout.kube.store import newer

VERSION = version("haulout")
_INHERITED_KEPT = 3

log = structlog.get_logger()


@dataclass(frozen=True)
class Pace:
    """Seconds between steps."""

    idle: float = 30
    busy: float = 0.25
    """At first. It doubles while the work goes on."""
    slowest_busy: float = 2
    retry: float = 1
    """After a failure. It doubles up to `idle`."""


class Agent:
    def __init__(
        self, api: Api, namespace: str, driver: Driver, disk: FileSystem, clock: Clock, pace: Pace
    ) -> None:
        self._api, self._driver, self._disk, self._clock, self._pace = api, driver, disk, clock, pace
        self._record = Record(disk, f"{DIRECTORY}/state.json", State)
        self._preparation = Preparation(api, namespace, driver, disk, self._record, clock)
        self._claims = Claims(driver, disk, self._record, clock)
        self._host: ManagedHost | None = None
        self._written: ManagedHost | None = None
        self._released = False
        self._busy_steps = 0
        self._failed_steps = 0

    async def step(self, host: ManagedHost | None) -> float:
        """Takes the ManagedHost as last seen, or None if there is none. Returns the seconds to wait."""
        self._host = self._latest(host)
        try:
            return self._pause(failed=not await self._step())
        except ApiError as error:
            self._written = None
            if error.code != 409:
                log.warning("cannot reach the API server", error=error.message)
            return self._pause(failed=True)

    async def guard(self) -> float:
        """The step for when the ManagedHost cannot be read: only what keeps the next reboot harmless."""
        try:
            # An agent that cannot reach the API server cannot be told to roll back, so it confirms nothing.
            if await self._driver.awaits_confirmation():
                return self._pause(failed=True)
            await self._observe()
            if not self._claims.live and not self._driver.facts.foreign:
                await self._clean_up()
                if staged := self._record.value.staged:
                    await self._driver.secure(staged)
        except HOST_FAILURES as failure:
            log.warning("host error", error=error_from(failure).message)
            return self._pause(failed=True)
        return self._pause(failed=False)

    def _latest(self, host: ManagedHost | None) -> ManagedHost | None:
        """The watch may not have delivered our own last write yet."""
        if host and self._written:
            seen, ours = host.metadata, self._written.metadata
            if ours.uid == seen.uid and newer(ours.resource_version, seen.resource_version):
                return self._written
        self._written = None
        return host

    async def _step(self) -> bool:
        """Returns whether the host did all that it was asked, and needs no second look soon."""
        try:
            await self._observe()
            self._claims.confirm(self._host)
        except HOST_FAILURES as failure:
            if self._claims.waiting_since is None:  # A host that is shutting down answers badly.
                await self._report_observe_error(error_from(failure))
            return False
        error = await self._obey()
        prepared = self._prepared(self._claims.live)
        if self._host and (taken := await self._claims.offered(self._host, prepared)):
            error = await self._claim(taken) or await self._obey()
        await self._publish(self._report(self._record.value.claim, error))
        return error is None and self._record.value.rejected is None

    async def _observe(self) -> None:
        self._driver.configure(self._host.spec if self._host else None)
        await self._driver.observe()
        if self._record.value.boot != self._driver.facts.boot and not self._driver.facts.foreign:
            await boots.notice_boot(self._record, self._driver, self._disk)

    async def _obey(self) -> AgentError | None:
        self._released = False
        self._preparation.prepared = ""
        try:
            if self._driver.facts.foreign:
                self._released = self._record.value.staged is None
                return None
            await self._claims.proceed(self._host)
            if not self._claims.live:
                await self._clean_up()
                await self._follow_spec()
        except HOST_FAILURES as failure:
            return error_from(failure)
        return None

    async def _clean_up(self) -> None:
        await boots.reject_failed_release(self._record, self._driver)
        boots.put_files_back(self._record, self._disk)
        await self._driver.remove_safeguards()

    async def _follow_spec(self) -> None:
        host, state = self._host, self._record.value
        if host is None or host.spec.offboarding_since:
            await self._preparation.follow(None, None)
            if self._record.value.staged is None:
                await self._driver.leave()
                self._record.update(pool="")
                self._released = self._record.value.rejected is None
            return
        if state.pool != host.spec.pool:
            inherited = tuple(filter(None, dict.fromkeys((state.files_in_effect, *state.inherited))))
            self._record.update(pool=host.spec.pool, inherited=inherited[:_INHERITED_KEPT])
        desired = host.spec.desired
        if self._driver.facts.refusal or (desired and desired.id == state.spent):
            desired = None
        await self._preparation.follow(desired, self._shown)
        # What is prepared needs no update server, so its failure is no news then.
        with suppress(*HOST_FAILURES if desired else ()):
            await self._driver.look_for_updates()

    async def _claim(self, taken: Taken) -> AgentError | None:
        try:
            self._record.update(claiming=taken)
            await self._publish(self._report(taken, None))
            self._claims.confirm(self._host)
        except HOST_FAILURES as failure:
            return error_from(failure)
        return None

    @property
    def _shown(self) -> AgentReport | None:
        return self._host.status.agent if self._host else None

    @property
    def _shown_error(self) -> AgentError | None:
        return self._shown.error if self._shown else None

    def _prepared(self, live: Taken | None) -> str:
        if live is None:
            return self._preparation.prepared
        desired = self._host and self._host.spec.desired
        return desired.id if desired and live.goal and desired.goal.content == live.goal.content else ""

    def _report(self, claim: Taken | None, error: AgentError | None) -> AgentReport:
        facts, state, shown = self._driver.facts, self._record.value, self._shown
        if state.claiming and shown and shown.claim and shown.claim.grant == state.claiming.grant.id:
            claim = state.claiming  # It has landed, though the record could not be told.
        live = claim if claim and claim.may_end(facts.boot) else None
        ours = state.rejected is not None or bool(state.staged and state.staged.matches(facts.armed))
        refusal = AgentError(ErrorReason.REFUSED, facts.refusal) if facts.refusal else None
        report = AgentReport(
            boot=facts.boot,
            version=VERSION,
            booted=facts.booted,
            files_digest=files_digest(state.files_in_effect),
            unwanted_files=state.unwanted_files,
            staged=facts.staged,
            staging=self._preparation.staging,
            prepared=self._prepared(live),
            armed=ours and facts.armed is not None,
            offered=facts.offered,
            inhibitor=facts.inhibitor,
            packages=facts.packages,
            claim=claim.reported if claim else None,
            error=steadied(error or refusal or self._preparation.error, self._shown_error),
            released=self._released and not live and bool(self._host and self._host.spec.offboarding_since),
        )
        if live is None:
            return report
        # The claim announces all that activation changes, so that nothing is written until the new boot.
        armed = report.armed or self._claims.new_release(live) is not None
        return replace(report, armed=armed, staging="", staged=shown.staged if shown else facts.staged)

    async def _report_observe_error(self, error: AgentError) -> None:
        """Adds the error to the last facts. A new boot with no release would pass for a fallback."""
        report = self._shown
        if report is None:
            report = AgentReport(boot="", version=VERSION)
            with suppress(*HOST_FAILURES):
                report = replace(report, boot=kernel_boot_id(self._disk))
        await self._publish(replace(report, prepared="", staging="", error=steadied(error, report.error)))

    async def _publish(self, report: AgentReport) -> None:
        """Conditional, so that a claim lands only on the very object in which the grant was seen."""
        host, shown = self._host, self._shown
        if host is None or report == shown:
            return
        if report.error and report.error != self._shown_error:
            log.warning("trouble", reason=report.error.reason, error=report.error.message)
        patch = {
            "metadata": {"resourceVersion": host.metadata.resource_version},
            "status": merge_patch(HostStatus(shown), HostStatus(report)),
        }
        self._host = self._written = await self._api.patch(
            ManagedHost, host.name, patch, subresource="status"
        )

    def _pause(self, *, failed: bool) -> float:
        pace, pauses = self._pace, [self._pace.idle]
        self._failed_steps = self._failed_steps + 1 if failed else 0
        self._busy_steps = self._busy_steps + 1 if self._driver.facts.busy or self._claims.in_doubt else 0
        if self._failed_steps:
            pauses.append(backoff(self._failed_steps, pace.retry, pace.idle))
        if self._busy_steps:
            pauses.append(backoff(self._busy_steps, pace.busy, pace.slowest_busy))
        retry_in = (self._preparation.retry_at or 0) - self._clock()
        if self._preparation.retry_at is not None and retry_in > 0:
            pauses.append(max(retry_in, pace.busy))
        return min(pauses)
