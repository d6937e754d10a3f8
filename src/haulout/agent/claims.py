"""Follows `spec.grant`: one grant, one reboot."""

import structlog
from msgspec.structs import replace

from haulout.agent import files
from haulout.agent.boots import put_files_back, reject_failed_release
from haulout.agent.drivers.base import Driver, Update
from haulout.agent.failures import HOST_FAILURES, HostFailure, presentable
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock
from haulout.agent.record import Move, Phase, Record, State, Taken
from haulout.api.host import Grant, ManagedHost
from haulout.api.release import Release

DOUBT_SECONDS = 30
"""How long a request for a reboot, if one went out, takes at most to show as a shutdown."""
OVERDUE_SECONDS = 600
_BOOT_CHECK_WAIT_SECONDS = 60
_IGNORED = "the host accepted the request to reboot, and has not rebooted"

log = structlog.get_logger()


class Claims:
    def __init__(self, driver: Driver, disk: FileSystem, record: Record[State], clock: Clock) -> None:
        self._driver, self._disk, self._record, self._clock = driver, disk, record, clock
        self.waiting_since: float | None = None
        """Since when this process has expected the reboot."""
        self._taken_at = clock()

    @property
    def live(self) -> Taken | None:
        """The claim under which this boot may end."""
        claim = self._record.value.claim
        return claim if claim and claim.may_end(self._driver.facts.boot) else None

    @property
    def in_doubt(self) -> bool:
        return self.waiting_since is not None and self._in(Phase.ASKING) is not None

    def new_release(self, claim: Taken) -> Release | None:
        goal = claim.goal
        return goal.release if goal and not goal.release.matches(self._driver.facts.booted) else None

    async def offered(self, host: ManagedHost, prepared: str) -> Taken | None:
        """The claim to make now, if any."""
        grant, desired, live, facts = host.spec.grant, host.spec.desired, self.live, self._driver.facts
        if (
            grant is None
            or grant.host_uid != host.metadata.uid
            or grant.boot != facts.boot
            or grant.id in self._record.value.claimed
            or grant.desired not in ("", prepared)
            or facts.foreign
            or facts.inhibitor
            or host.spec.offboarding_since
            or (live and live.phase is not Phase.ASKED)
            or await self._driver.shutting_down()
            or await self._driver.objection(grant)
        ):
            return None
        return Taken(grant, desired.goal if desired and grant.desired else None)

    def confirm(self, host: ManagedHost | None) -> None:
        """Learns from the status whether the claim's write went through, whatever became of its reply."""
        state, boot = self._record.value, self._driver.facts.boot
        shown = host.status.agent.claim if host and host.status.agent else None
        taken = state.claiming
        if taken and shown and shown.grant == taken.grant.id:
            log.info("claimed", grant=shown.grant)
            self._take(taken)
        elif taken and (host is None or host.spec.grant != taken.grant or taken.grant.boot != boot):
            self._record.update(claiming=None)
        elif shown and state.claim is None:
            # The record was lost, and with it whether a reboot is on its way. The grant must not serve again.
            phase = Phase.RENOUNCED if shown.renounced else Phase.ASKING
            grant = Grant(shown.grant, shown.boot, host_uid="")
            facts = shown.boots_since, shown.explanation, shown.reverted, shown.never_booted
            self._take(Taken(grant, None, phase, None, *facts, shown.reboot_ignored))

    def _take(self, taken: Taken) -> None:
        state, spent = self._record.value, self._record.value.spent
        if taken.grant.boot != self._driver.facts.boot:
            taken, spent = replace(taken, boots_since=max(taken.boots_since, 1)), taken.grant.desired or spent
        self._record.update(claim=taken, claiming=None, claimed=(*state.claimed, taken.grant.id), spent=spent)
        self.waiting_since, self._taken_at = None, self._clock()

    async def proceed(self, host: ManagedHost | None) -> None:
        """Takes the live claim as far as it can go now."""
        if self._in(Phase.ASKING, Phase.ASKED):
            await self._await_reboot(host)
        else:
            self.waiting_since = None
        if claim := self._in(Phase.CLAIMED):
            try:
                if host is None or (host.metadata.uid, host.spec.grant) != (
                    claim.grant.host_uid,
                    claim.grant,
                ):
                    raise HostFailure("the grant was withdrawn before the reboot was requested")
                await self._activate_and_reboot(claim)
            except HOST_FAILURES as failure:
                if self.waiting_since is not None:
                    raise  # The reboot is on its way, and only the note of that is missing.
                log.warning("renouncing", grant=claim.grant.id, error=presentable(str(failure)))
                self._change(phase=Phase.UNDOING, explanation=presentable(str(failure)))
        if self._in(Phase.UNDOING):
            await self._undo()

    async def _activate_and_reboot(self, claim: Taken) -> None:
        await reject_failed_release(self._record, self._driver)
        # The host's boot check could make the failed release the default during the shutdown, so wait for it.
        # The wait is short, because this reboot may be a repair.
        if self._record.value.rejected and self._clock() - self._taken_at < _BOOT_CHECK_WAIT_SECONDS:
            return
        release = self.new_release(claim)
        if claim.files is None:
            # An earlier claim in this boot may have left files and safeguards.
            put_files_back(self._record, self._disk)
            await self._driver.remove_safeguards()
            if claim.goal:
                claim = await self._begin_update(claim, release)
        if claim.files is not None:
            files.apply(self._disk, claim.files, self._record.value.files)
            await self._driver.label(files.unlabelled(self._disk, claim.files))
        if await self._driver.activate(release, soft=claim.grant.soft):
            self._change(phase=Phase.ASKING)
            # After the write, which may be slow, so that as little as possible can happen in between.
            if objection := await self._driver.objection(claim.grant):
                raise HostFailure(objection)
            log.info("rebooting", grant=claim.grant.id, release=release and release.id)
            await self._driver.reboot()
            self.waiting_since = self._clock()
            self._change(phase=Phase.ASKED)

    async def _begin_update(self, claim: Taken, release: Release | None) -> Taken:
        """Sets up every way back, before the first file is written."""
        state, booted = self._record.value, self._driver.facts.booted
        wanted = files.survey(self._disk, state.fetched, state.files)
        changed = tuple(files.differences(self._disk, wanted, state.files))
        if release or changed:
            same = files.same_as_default(self._disk, wanted)
            await self._driver.install_safeguards(Update(release, changed, same, claim.grant.revert))
        move = Move(booted, release, state.files, wanted) if booted and release else state.move
        claim = replace(claim, files=wanted)
        self._record.update(claim=claim, strays=wanted, move=move)
        return claim

    async def _await_reboot(self, host: ManagedHost | None) -> None:
        if self.waiting_since is None:
            self.waiting_since = self._clock()
        waited = self._clock() - self.waiting_since
        if self._in(Phase.ASKING) and await self._driver.shutting_down():
            self._change(phase=Phase.ASKED)
        elif self._in(Phase.ASKING) and waited >= DOUBT_SECONDS:
            # Killed before the request went out. Were that wrong, this boot could still end only once.
            self._change(phase=Phase.CLAIMED)
            self.waiting_since = None
        elif self._has_waited_enough(host, waited):
            if await self._driver.shutting_down():
                raise HostFailure("the host has begun to shut down, and has not rebooted")
            log.warning("renouncing", error=_IGNORED)
            self._change(phase=Phase.UNDOING, explanation=_IGNORED, reboot_ignored=True)
            self.waiting_since = None

    def _has_waited_enough(self, host: ManagedHost | None, waited: float) -> bool:
        """The controller withdraws the grant at its own deadline, which may come first."""
        claim = self._in(Phase.ASKED)
        withdrawn = claim is not None and (host is None or host.spec.grant != claim.grant)
        return waited >= (DOUBT_SECONDS if withdrawn else OVERDUE_SECONDS)

    async def _undo(self) -> None:
        staged = self._record.value.staged
        if staged is None or await self._driver.secure(staged):
            put_files_back(self._record, self._disk)
            await self._driver.remove_safeguards()
            self._change(phase=Phase.RENOUNCED, files=None)

    def _in(self, *phases: Phase) -> Taken | None:
        claim = self.live
        return claim if claim and claim.phase in phases else None

    def _change(self, **changes: object) -> None:
        claim = self._record.value.claim
        assert claim
        self._record.update(claim=replace(claim, **changes))
