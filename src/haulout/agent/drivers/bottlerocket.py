"""Bottlerocket hosts.

Update actions answer at once and finish later. So each piece of work here is a generator that reads from top
to bottom and yields wherever it must wait; a verb resumes it once a step, after a fresh `observe`.
"""

import math
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from msgspec import Struct

from haulout.agent.drivers.base import Driver, Facts, Fallback, FetchCredentials, kernel_boot_id
from haulout.agent.drivers.bottlerocket_api import BottlerocketApi, Image, UpdateStatus
from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock, Http
from haulout.agent.record import DIRECTORY, Record
from haulout.api.agent_report import ErrorReason
from haulout.api.release import Release, version_order

REFRESH_SECONDS = 120
_OFFERS_REPORTED = 16
_ACTION_START_SECONDS = 10
_SETTLE_SECONDS = 1
_SETTLE_TRIES = 3
_SEARCH_SECONDS = 3600

Work = AsyncIterator[None]
"""Each `yield` waits for the next step."""


class _Search(NamedTuple):
    """Whether a version exists, whatever the waves."""

    version: str
    found: bool
    valid_until: float


class _Memory(Struct, frozen=True, omit_defaults=True):
    own_lock: str = ""
    """The host's own `version-lock`, while ours is in its place."""
    our_locks: tuple[str, ...] = ()
    waves_lifted: bool = False
    preparing: str = ""
    prepared: str = ""
    """The version whose download we saw succeed. The status also names one that was half overwritten."""
    offered: tuple[str, ...] = ()
    """Remembered, because every boot empties the status."""


class BottlerocketDriver(Driver):
    def __init__(self, http: Http, disk: FileSystem, clock: Clock) -> None:
        self._api = BottlerocketApi(http)
        self._disk = disk
        self._clock = clock
        self._memory = Record(disk, f"{DIRECTORY}/bottlerocket.json", _Memory)
        self._boot = ""
        self._version: str | None = None
        self._offered: tuple[str, ...] = ()
        """Copied from the state file only while idle, so new versions and a result go out in one write."""
        self._status = UpdateStatus()
        self._locked = False
        """An action is running, so `_status` is from before it."""
        self._action = ""
        """That action, if we began it."""
        self._work: Work | None = None
        self._purpose = ""
        self._refresh_at = -math.inf
        self._refresh_failure = ""
        self._disarm_failure = ""
        self._refusal = ""
        self._search = _Search("", False, -math.inf)

    async def observe(self) -> None:
        self._boot = kernel_boot_id(self._disk)
        self._version = await self._api.version()
        if self._version is not None:
            self._offered = self._offered if self._work else self._memory.value.offered
            status = await self._api.status()
            self._locked = status is None
            if status:
                self._status, self._action = status, ""

    @property
    def facts(self) -> Facts:
        if self._version is None:
            refusal = "not a Bottlerocket host: no API answers at /run/api.sock"
            return Facts(self._boot, refusal=refusal, foreign=True)
        staged = Release(version=self._status.staged) if self._status.staged else None
        return Facts(
            self._boot,
            booted=Release(version=self._version),
            staged=staged,
            armed=staged if self._status.ready or self._action == "activate" else None,
            offered=self._offered,
            refusal=self._refusal,
            busy=self._locked or self._work is not None,
        )

    async def stage(self, release: Release, credentials: FetchCredentials) -> bool:
        version = release.version
        if self._has_staged(version) and not self._status.ready:
            if self._purpose.startswith("stage"):
                self._drop_work()  # Left in place, it would keep refreshes from running.
            # Activation needs the update repository too, so a drain would be for nothing until it answers.
            last = self._status.most_recent_command
            if failure := self._refresh_failure or (last and last.failure):
                raise HostFailure(f"{version} is downloaded, but cannot be activated now. {failure}")
            return True
        return await self._resume(f"stage {version}", lambda: self._download(version))

    async def secure(self, release: Release) -> bool:
        """A failure stands while it is tried again, so that the report never hides an armed host."""
        try:
            if await self._deactivate(release.version):
                self._disarm_failure = ""
                return True
        except HostFailure as failure:
            self._disarm_failure = (
                f"the host cannot be disarmed, so any reboot applies {release.version}. {failure}"
            )
        if self._disarm_failure:
            raise HostFailure(self._disarm_failure)
        return False

    async def disarm(self, release: Release) -> bool:
        """The API can neither stop a download nor erase one. Neither is applied by a reboot."""
        if self._purpose.startswith("stage"):
            self._drop_work()
        return await self.secure(release)

    async def activate(self, release: Release | None, *, soft: bool) -> bool:
        if release:
            return await self._resume("activate", lambda: self._activate(release.version))
        if self._purpose != "deactivate":
            self._drop_work()
        return await self._deactivate(self._status.staged)

    async def reboot(self) -> None:
        await self._api.reboot()

    async def shutting_down(self) -> bool:
        """The API does not say. It soon stops answering."""
        return False

    async def explain(self, release: Release) -> Fallback:
        return Fallback(
            f"The host started {self._version} from its old partitions: "
            f"{release.version} did not boot, or the power was cut before it was activated"
        )

    async def reject(self, release: Release) -> bool:
        """A new image gets one attempt, so the boot loader has already given it up."""
        return True

    async def look_for_updates(self) -> None:
        due = self._clock() >= self._refresh_at or self._memory.value.waves_lifted
        if self._refusal:
            return
        if self._purpose == "refresh" or (due and not self._purpose.startswith("stage")):
            try:
                await self._resume("refresh", self._refresh)
            except HostFailure as failure:
                self._refresh_failure = str(failure)
        if self._refresh_failure and not self._refusal:
            raise HostFailure(self._refresh_failure)

    async def leave(self) -> None:
        await self._restore_waves()
        memory = self._memory.value
        if memory.own_lock:
            if (await self._api.settings()).version_lock in memory.our_locks:
                await self._api.set("version-lock", memory.own_lock)
            self._memory.update(own_lock="", our_locks=())
        if self._purpose == "refresh":
            self._drop_work()

    def _has_staged(self, version: str) -> bool:
        return self._status.staged == version == self._memory.value.prepared

    def _may_turn_ready(self) -> bool:
        return self._locked and self._action not in ("refresh", "prepare")

    async def _deactivate(self, version: str) -> bool:
        if self._purpose == "activate":
            self._drop_work()
        if self._may_turn_ready():
            return False
        if self._purpose == "deactivate" or (self._status.ready and self._status.staged == version):
            return await self._resume("deactivate", lambda: self._perform("deactivate"))
        return True

    async def _resume(self, purpose: str, begin: Callable[[], Work]) -> bool:
        """Takes the work one stretch further, in place of any other. Returns whether it is done."""
        work = self._work if self._work and self._purpose == purpose else begin()
        self._drop_work()
        try:
            async for _ in work:
                self._work, self._purpose = work, purpose
                return False
            return True
        except HostFailure as failure:
            if failure.reason is ErrorReason.REFUSED:
                self._refusal = str(failure)  # The image is read-only, so this holds until the next boot.
            raise
        finally:
            self._offered = self._offered if self._work else self._memory.value.offered

    def _drop_work(self) -> None:
        self._work, self._purpose = None, ""

    async def _perform(self, action: str) -> Work:
        while self._locked or not await self._api.begin(action):
            self._locked = True
            yield
        before, deadline = self._status.most_recent_command, self._clock() + _ACTION_START_SECONDS
        self._locked, self._action = True, action
        while self._locked or (self._status.most_recent_command == before and self._clock() < deadline):
            yield
        command = self._status.most_recent_command
        if command is None or command == before:
            raise HostFailure(f"Bottlerocket accepted `{action}` and never ran it")
        if command.cmd_type != action:
            raise HostFailure(f"another program ran `{command.cmd_type}` during Haulout's `{action}`")
        if command.failure:
            raise HostFailure(command.failure)

    async def _settle(self) -> Work:
        """Configuration files follow a change of settings a moment later."""
        until = self._clock() + _SETTLE_SECONDS
        while self._clock() < until:
            yield

    async def _refresh(self) -> Work:
        self._refresh_at = self._clock() + REFRESH_SECONDS
        if await self._restore_waves():
            async for _ in self._settle():
                yield
        async for _ in self._perform("refresh"):
            yield
        newest = sorted(self._status.available_updates, key=version_order, reverse=True)
        self._memory.update(offered=tuple(newest[:_OFFERS_REPORTED]))
        self._refresh_failure = ""

    async def _download(self, version: str) -> Work:
        while self._locked:
            yield
        if self._status.ready:
            async for _ in self._perform("deactivate"):
                yield
        last = self._status.most_recent_command
        succeeded = last is not None and (last.cmd_type, last.cmd_status) == ("prepare", "Success")
        if not (succeeded and self._memory.value.preparing == version):  # Begun by an earlier process.
            async for _ in self._choose(version):
                yield
            self._memory.update(preparing=version, prepared="")
            async for _ in self._perform("prepare"):
                yield
        # Prepare obeys the lock and the waves as they are now, but reports the earlier choice.
        last = self._status.most_recent_command
        sound = self._status.staged == version and last is not None and last.wrote(version)
        self._memory.update(preparing="", prepared=version if sound else "")
        if not sound:
            raise HostFailure(f"Bottlerocket did not write {version}: its version lock or its waves changed")

    async def _choose(self, version: str) -> Work:
        if version not in self._memory.value.offered:
            async for _ in self._refresh():
                yield
            if version not in self._status.available_updates:
                async for _ in self._explain_absence(version):
                    yield
        await self._pin(f"v{version}")
        for _ in range(_SETTLE_TRIES):
            async for _ in self._refresh():
                yield
            if self._status.chosen_update == Image(version):
                return
            async for _ in self._settle():
                yield
        raise HostFailure(f"Bottlerocket does not choose {version}, although it is locked to it")

    async def _explain_absence(self, version: str) -> Work:
        """Always raises. Waves hide a version as if it did not exist, so it looks once with them lifted."""
        if self._search.version != version or self._clock() >= self._search.valid_until:
            found = False
            if not (await self._api.settings()).ignore_waves:
                self._memory.update(waves_lifted=True)
                await self._api.set("ignore-waves", True)
                for _ in range(_SETTLE_TRIES):
                    async for _ in self._settle():
                        yield
                    async for _ in self._perform("refresh"):
                        yield
                    if found := version in self._status.available_updates:
                        break
                async for _ in self._refresh():
                    yield
            self._search = _Search(version, found, self._clock() + _SEARCH_SECONDS)
        if self._search.found:
            raise HostFailure(
                f"the update wave of {version} has not reached this host", ErrorReason.NOT_YET_OFFERED
            )
        raise HostFailure(
            f"there is no version {version} for this host's variant", ErrorReason.RELEASE_NOT_FOUND
        )

    async def _activate(self, version: str) -> Work:
        while self._locked:
            yield
        if self._has_staged(version) and not self._status.ready:
            async for _ in self._perform("activate"):
                yield
        if not (self._has_staged(version) and self._status.ready):
            raise HostFailure(f"{version} is no longer staged")

    async def _pin(self, lock: str) -> None:
        present, memory = (await self._api.settings()).version_lock, self._memory.value
        if present == lock:
            return
        if present in memory.our_locks:
            self._memory.update(our_locks=(present, lock))
        else:
            self._memory.update(own_lock=present, our_locks=(lock,))
        await self._api.set("version-lock", lock)

    async def _restore_waves(self) -> bool:
        lifted = self._memory.value.waves_lifted
        if lifted:
            await self._api.set("ignore-waves", False)
            self._memory.update(waves_lifted=False)
        return lifted
