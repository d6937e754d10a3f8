"""The ostree commands for what bootc cannot do, or cannot do without the registry."""

import re
from typing import NamedTuple

from haulout.agent.drivers.systemd import Systemd, in_unit
from haulout.agent.failures import HostFailure, command_failure
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import TIMED_OUT, Commands

LOCK = ("ostree", "admin", "lock-finalization")
_SOFT_REBOOT = ("ostree", "admin", "prepare-soft-reboot")
_UNIT = "haulout-ostree.service"
_NEXT_ROOT = "/run/nextroot"
_REBOOT_REQUIRED = "/run/reboot-required"
"""bootc writes it at every change and never takes it back. Tools such as kured obey it."""
_DEPLOYMENT = re.compile(r"^([* ]) (\S+) ([0-9a-f]{64}\.\d+)(.*)$", re.MULTILINE)


class Deployment(NamedTuple):
    stateroot: str
    name: str
    """`CHECKSUM.SERIAL`."""
    booted: bool
    staged: bool
    locked: bool
    """It is staged, and a reboot discards it."""


def parse_deployments(text: str) -> tuple[Deployment, ...]:
    """Reads `ostree admin status`, which has had a JSON form only since 2025. The order is the index."""
    return tuple(
        Deployment(
            stateroot,
            name,
            booted=marker == "*",
            staged="(staged)" in notes or "(finalization locked)" in notes,
            locked="(finalization locked)" in notes,
        )
        for marker, stateroot, name, notes in _DEPLOYMENT.findall(text)
    )


class Ostree:
    def __init__(self, commands: Commands, disk: FileSystem, systemd: Systemd) -> None:
        self._commands, self._disk, self._systemd = commands, disk, systemd
        self._can_lock = False

    async def deployments(self) -> tuple[Deployment, ...]:
        """It takes no lock. A host that ostree does not manage has none."""
        return parse_deployments(await self._ask("ostree", "admin", "status"))

    async def can_lock(self) -> bool:
        self._can_lock = self._can_lock or "--unlock" in await self._ask(*LOCK, "--help")
        return self._can_lock

    async def lock(self) -> None:
        await self._check(*LOCK)

    async def unlock(self) -> None:
        await self._check(*LOCK, "--unlock")

    async def unstage(self) -> None:
        await self.cancel_soft_reboot()
        deployments = await self.deployments()
        if deployments and deployments[0].staged:  # Otherwise index 0 might be a queued rollback.
            await self._change_deployments("undeploy", "0")

    async def make_booted_default(self) -> None:
        """Unlike `bootc rollback`, which is a toggle, this is safe if greenboot has just done the same."""
        for index, deployment in enumerate(await self.deployments()):
            if deployment.booted and index:
                await self._change_deployments("set-default", str(index))

    async def prepare_soft_reboot(self) -> bool:
        """It fails on a root without composefs, whatever bootc's status says."""
        return (await self._commands.run(*_SOFT_REBOOT, "0")).code == 0

    async def cancel_soft_reboot(self) -> None:
        """Once one is prepared, any reboot is soft and enters that deployment."""
        if self._disk.names(_NEXT_ROOT):
            await self._commands.run(*_SOFT_REBOOT, "--reset")
        if self._disk.names(_NEXT_ROOT):  # ostree ignores a mount whose deployment has been removed.
            await self._check("umount", "--recursive", _NEXT_ROOT)

    async def _change_deployments(self, *words: str) -> None:
        """These commands also prune the repository, which can take more memory than the pod has."""
        argv = ("ostree", "admin", *words)
        result = await self._commands.run(*in_unit(_UNIT), *argv)
        if result.code:
            errors = await self._systemd.errors_of(_UNIT, result)
            raise HostFailure(f"`{' '.join(argv)}` failed: {errors[-1]}")
        self._disk.remove(_REBOOT_REQUIRED)

    async def _ask(self, *argv: str) -> str:
        """A command that fails has answered no. One that was cut short has not answered."""
        result = await self._commands.run(*argv)
        if result.code < 0 or result.code == TIMED_OUT:
            raise command_failure(argv, result)
        return result.out

    async def _check(self, *argv: str) -> None:
        result = await self._commands.run(*argv)
        if result.code:
            raise command_failure(argv, result)
