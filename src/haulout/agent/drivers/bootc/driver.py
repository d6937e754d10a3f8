"""Stages and activates images with bootc. ostree's lock keeps a staged image from an unplanned reboot."""

import re

from msgspec import Struct

from haulout.agent.drivers.base import Driver, Facts, Fallback, FetchCredentials, Update, kernel_boot_id
from haulout.agent.drivers.bootc import fallbacks
from haulout.agent.drivers.bootc.auth import AuthFile
from haulout.agent.drivers.bootc.ostree import LOCK, Deployment, Ostree
from haulout.agent.drivers.bootc.safeguards import Safeguards
from haulout.agent.drivers.bootc.signatures import policy_properties
from haulout.agent.drivers.bootc.status import BootEntry, Status, parse_status
from haulout.agent.drivers.bootc.updaters import other_updater
from haulout.agent.drivers.systemd import Systemd, in_unit
from haulout.agent.failures import HostFailure, command_failure
from haulout.agent.filesystem import Entry, FileSystem
from haulout.agent.ports import NOT_FOUND, Commands, Completed, Job
from haulout.agent.record import DIRECTORY, Record
from haulout.api.agent_report import ErrorReason
from haulout.api.images import parse_image
from haulout.api.release import Release, version_order

UNIT = "haulout-stage.service"
_UNIT_PROPERTIES = (
    # This locks the image however the unit ends, also in a shutdown or while the agent is down.
    f"ExecStopPost=-/usr/bin/{' '.join(LOCK)}",
    # Before 1.16.4, bootc pulls as `nobody` if it sees this variable, and cannot read root's client keys.
    "UnsetEnvironment=INVOCATION_ID",
    # A unit does not get the proxy that an administrator's shell has.
    "EnvironmentFile=-/etc/environment",
)
_SWITCHING = "/run/haulout/switching"
"""Exists until a switch is known to have ended well. One that was cut short may lack its bound images."""
_SELINUX = "/sys/fs/selinux"
_SAFE_SOFT_REBOOTS = (1, 11)
"""Older bootc offers a soft reboot across a change of SELinux policy, which would not be loaded."""
_NO_SUCH_IMAGE = re.compile(r"manifest.unknown|name.unknown|reading manifest .*not found", re.IGNORECASE)


class _Memory(Struct, frozen=True, omit_defaults=True):
    alias: Release | None = None
    """A pull of this reference gave the image that the host was already running."""


class BootcDriver(Driver):
    boot_checker = "greenboot"

    def __init__(self, commands: Commands, disk: FileSystem) -> None:
        self._commands = commands
        self._disk = disk
        self._systemd = Systemd(commands, disk)
        self._ostree = Ostree(commands, disk, self._systemd)
        self._safeguards = Safeguards(commands, disk, self._systemd)
        self._auth = AuthFile(disk)
        self._memory = Record(disk, f"{DIRECTORY}/bootc.json", _Memory)
        self._boot = ""
        self._booted: Release | None = None
        self._status = Status()
        self._deployments: tuple[Deployment, ...] = ()
        self._refusal = ""
        self._inhibitor = ""
        self._soft = False
        self._job: Job | None = None
        self._authorized: Release | None = None

    async def observe(self) -> None:
        if self._job and self._job.result is None:
            return  # `bootc status` would wait for the switch.
        if self._job is None and self._disk.read(_SWITCHING):
            await self._systemd.stop(UNIT)
        boot = kernel_boot_id(self._disk)
        # `bootc status` takes the sysroot's lock and probes SELinux, so an unchanged host is spared it.
        if self._refusal or not self._deployments or await self._ostree.deployments() != self._deployments:
            await self._read_status()
        if self._status.is_bootc:
            if count := await self._systemd.soft_reboots():
                boot += f"/{count}"
            self._inhibitor = await self._systemd.inhibitor()
        self._refusal = self._status.refusal or await self._why_refused()
        booted, alias = _release(self._status.booted), self._memory.value.alias
        self._boot, self._booted = boot, alias if _same_image(alias, booted) else booted

    @property
    def facts(self) -> Facts:
        status = self._status
        queued = status.rollback if status.rollback_queued else None
        return Facts(
            self._boot,
            booted=self._booted,
            staged=_release(status.staged),
            armed=_release(status.staged if status.staged and not self._locked else queued),
            refusal=self._refusal,
            foreign=not status.is_bootc,
            busy=self._job is not None,
            inhibitor=self._inhibitor,
        )

    async def stage(self, release: Release, credentials: FetchCredentials) -> bool:
        if not self._has_staged(release):
            await self._authorize(release, credentials)
            if not await self._switch(release):
                return False
        await self.secure(release)
        staged = _release(self._status.staged)
        if _same_image(staged, self._booted):
            # The controller could not read the index. Reporting it as booted spares the reboot.
            self._memory.update(alias=staged)
            self._booted = staged
            return False
        return True

    async def secure(self, release: Release) -> bool:
        switching = self._job is not None and self._job.result is None
        if not switching and release.matches(_release(self._status.staged)):
            await self._lock_or_unstage()
        return True

    async def disarm(self, release: Release) -> bool:
        await self._cancel_switch()
        if release.matches(_release(self._status.staged)):
            await self._unstage()
        self._disk.remove(_SWITCHING)
        await self.leave()
        return True

    async def install_safeguards(self, update: Update) -> None:
        if update.release:
            self._require_staged(update.release)
        old = next((each for each in self._deployments if each.booted), None)
        if old is None:
            raise HostFailure("`ostree admin status` shows no booted deployment")
        new = self._deployments[0] if update.release else old
        await self._safeguards.install(update, self._boot, old, new)

    async def remove_safeguards(self) -> None:
        await self._safeguards.remove()

    async def awaits_confirmation(self) -> bool:
        return await self._safeguards.is_waiting()

    async def confirm_boot(self) -> str:
        return await self._safeguards.confirm()

    async def label(self, paths: tuple[str, ...]) -> None:
        if paths and "enforce" in self._disk.names(_SELINUX):
            result = await self._commands.run("restorecon", "-F", *paths)
            if result.code:
                raise command_failure(("restorecon",), result)

    async def activate(self, release: Release | None, *, soft: bool) -> bool:
        self._soft = False
        if release is None:
            await self._keep_booted()
            return True
        self._require_staged(release)
        await self._ostree.cancel_soft_reboot()
        await self._ostree.unlock()
        self._soft = soft and await self._can_soft_reboot() and await self._ostree.prepare_soft_reboot()
        await self._read_status()
        self._require_staged(release)
        if self._locked:
            raise HostFailure(f"{release.image} is still locked")
        return True

    async def reboot(self) -> None:
        await self._systemd.reboot(soft=self._soft)

    async def shutting_down(self) -> bool:
        return await self._systemd.shutting_down()

    async def explain(self, release: Release) -> Fallback:
        return await fallbacks.explain(self._systemd, self._status, release)

    async def reject(self, release: Release) -> bool:
        """greenboot runs `bootc rollback` after any boot that discarded a staged image, even a locked one.

        That queues a downgrade, perhaps after the agent has started, so this ends only once greenboot has.
        """
        finished = not await self._systemd.has_job(fallbacks.GREENBOOT)
        if self._job is None:
            await self._read_status()
        if self._status.rollback_queued and (
            release.matches(_release(self._status.rollback))
            or await fallbacks.greenboot_saw_fallback(self._systemd)
        ):
            await self._cancel_switch()
            await self._unqueue_rollback()
        return finished and self._job is None

    async def leave(self) -> None:
        self._authorized = None
        self._auth.remove()

    @property
    def _locked(self) -> bool:
        return any(each.locked for each in self._deployments)

    @property
    def _enforces_policy(self) -> bool:
        return _verified(self._status.booted) or _verified(self._status.staged)

    async def _read_status(self) -> None:
        # ostree is asked first, so that a change between the two commands shows as one at the next look.
        deployments = await self._ostree.deployments()
        argv = ("bootc", "status", "--format=json", "--format-version=1")
        result = await self._commands.run(*argv)
        if result.code not in (0, NOT_FOUND):
            raise command_failure(argv, result)
        self._status = Status() if result.code else parse_status(result.out)
        self._deployments = deployments

    async def _why_refused(self) -> str:
        if not await self._ostree.can_lock():
            return (
                "the host's ostree is older than 2023.8, so any reboot would apply a staged image: "
                "update the host once by hand"
            )
        if self._enforces_policy:
            try:
                policy_properties(self._disk)
            except HostFailure as refusal:
                return str(refusal)
        return await other_updater(self._systemd, self._disk)

    async def _can_soft_reboot(self) -> bool:
        """Without a count of soft reboots, the new boot could not be told from this one."""
        staged = self._status.staged
        if not (staged and staged.soft_reboot_capable and self._systemd.counts_soft_reboots):
            return False
        version = (await self._commands.run("bootc", "--version")).out.removeprefix("bootc").strip()
        return version_order(version) >= _SAFE_SOFT_REBOOTS

    async def _authorize(self, release: Release, fetch: FetchCredentials) -> None:
        if self._authorized == release:
            return
        try:
            image = parse_image(release.image)
        except ValueError as error:
            raise HostFailure(str(error), ErrorReason.RELEASE_NOT_FOUND) from None
        if credentials := await fetch():
            self._auth.install(credentials.auths(image))
        else:
            self._auth.remove()
        self._authorized = release

    def _has_staged(self, release: Release) -> bool:
        staged = self._status.staged
        if staged is None or not release.matches(staged.release) or self._disk.read(_SWITCHING):
            return False
        return _verified(staged) or not _verified(self._status.booted)

    def _require_staged(self, release: Release) -> None:
        if not self._has_staged(release):
            raise HostFailure(f"{release.image} is no longer staged")

    async def _switch(self, release: Release) -> bool:
        if self._job is None:
            self._job = await self._start_switch(release)
        result = self._job.result
        if result is None:
            return False
        if result.code:
            self._authorized = None  # The next try reads the Secret again.
            raise await self._switch_failure(release, result)
        self._job = None
        await self._read_status()
        self._disk.remove(_SWITCHING)
        if not self._has_staged(release):
            raise HostFailure(f"`bootc switch` ended without staging {release.image}")
        return True

    async def _start_switch(self, release: Release) -> Job:
        if self._disk.read(_SWITCHING) and release.matches(_release(self._status.staged)):
            await self._unstage()  # Otherwise the switch would do nothing.
        await self._ostree.cancel_soft_reboot()  # bootc would remove its deployment and leave it mounted.
        flags, properties = ["--quiet"], list(_UNIT_PROPERTIES)
        if self._enforces_policy:
            flags.append("--enforce-container-sigpolicy")
            properties += policy_properties(self._disk)
        reference = parse_image(release.image).pinned(release.digest)
        self._disk.write(_SWITCHING, Entry())
        return await self._commands.start(*in_unit(UNIT, *properties), "bootc", "switch", *flags, reference)

    async def _switch_failure(self, release: Release, result: Completed) -> HostFailure:
        await self._cancel_switch()
        # After a pull that failed, the unit's lock command complains that it has nothing to lock.
        errors = await self._systemd.errors_of(UNIT, result)
        text = [each for each in errors if "No staged deployment" not in each][-1]
        # With the image itself staged, it was a bound image or the pruning that failed.
        staged = release.matches(_release(self._status.staged))
        if staged:
            await self._unstage()
        self._disk.remove(_SWITCHING)
        missing = not staged and _NO_SUCH_IMAGE.search(text)
        reason = ErrorReason.RELEASE_NOT_FOUND if missing else ErrorReason.STAGING_FAILED
        return HostFailure(f"`bootc switch` failed: {text}", reason)

    async def _cancel_switch(self) -> None:
        if self._job:
            await self._systemd.stop(UNIT)
            self._job = None
            await self._read_status()

    async def _lock_or_unstage(self) -> None:
        await self._ostree.cancel_soft_reboot()
        if not self._locked:
            try:
                await self._ostree.lock()
            except HostFailure:
                await self._unstage()
                raise
            await self._read_status()

    async def _unstage(self) -> None:
        await self._ostree.unstage()
        await self._read_status()

    async def _unqueue_rollback(self) -> None:
        await self._ostree.make_booted_default()
        await self._read_status()

    async def _keep_booted(self) -> None:
        """A lock would do for ostree, but greenboot takes a locked image for one that failed to boot."""
        await self._cancel_switch()
        await self._unstage()
        if self._status.rollback_queued:
            await self._unqueue_rollback()
        if self._status.staged or self._status.rollback_queued:
            raise HostFailure("a reboot would still start another image")


def _release(entry: BootEntry | None) -> Release | None:
    return entry.release if entry else None


def _same_image(one: Release | None, other: Release | None) -> bool:
    return one is not None and other is not None and one.digest == other.digest


def _verified(entry: BootEntry | None) -> bool:
    return entry is not None and entry.signature == "containerPolicy"
