"""Reports what a package host asks for, and reboots it. It installs nothing, so it has nothing to stage."""

from haulout.agent.drivers.base import Driver, Facts, kernel_boot_id
from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.drivers.packages.kernels import next_kernel, running_kernel
from haulout.agent.drivers.packages.managers import Managers
from haulout.agent.drivers.packages.queries import Query
from haulout.agent.drivers.packages.rebooters import Rebooters
from haulout.agent.drivers.packages.signals import Answer, Signals
from haulout.agent.drivers.packages.survival import Survival
from haulout.agent.drivers.systemd import Systemd
from haulout.agent.failures import presentable
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock, Commands
from haulout.api.host import Grant, HostSpec
from haulout.api.packages import LISTED_PACKAGES, PackageReport, Sentinel
from haulout.api.release import Release

_IMAGE_BASED = (
    "the host boots from an ostree or bootc image, and a reboot would apply whatever is staged there: "
    "put it in a `bootc` or an `external` pool"
)


class PackagesDriver(Driver):
    def __init__(self, commands: Commands, disk: FileSystem, clock: Clock) -> None:
        self._disk, self._files = disk, HostFiles(disk)
        self._systemd = Systemd(commands, disk)
        self._managers = Managers(self._files)
        self._signals = Signals(disk, Query(commands, disk, self._systemd), clock)
        self._survival = Survival(disk)
        self._rebooters = Rebooters(commands, self._files, self._systemd, clock)
        self._spec: HostSpec | None = None
        self._facts = Facts("")

    def configure(self, spec: HostSpec | None) -> None:
        self._spec = spec

    async def observe(self) -> None:
        boot = kernel_boot_id(self._disk)
        if self._is_image_based():
            self._facts = Facts(boot, refusal=_IMAGE_BASED, foreign=True)
            return
        kernel = running_kernel(self._files)
        # Without the spec, it is not known which signal counts.
        report = await self._report(boot, kernel, self._spec.sentinel) if self._spec else None
        self._facts = Facts(
            boot,
            booted=Release(version=kernel),
            refusal=presentable(await self._rebooters.refusal()),
            busy=report is not None and self._signals.awaited,
            inhibitor=await self._systemd.inhibitor(),
            packages=report,
        )

    @property
    def facts(self) -> Facts:
        return self._facts

    async def objection(self, grant: Grant) -> str:
        kernel = next_kernel(self._files)
        if grant.kernel is not None and kernel != grant.kernel:
            unknown = "an unknown kernel"
            return f"the host would boot {kernel or unknown}, and the grant is for {grant.kernel or unknown}"
        return self._managers.activity(kernel).objection

    async def reboot(self) -> None:
        await self._systemd.reboot(soft=False)

    async def shutting_down(self) -> bool:
        return await self._systemd.shutting_down()

    def _is_image_based(self) -> bool:
        arguments = self._files.text("/proc/cmdline").split()
        return self._files.exists("/run/ostree-booted") or any(
            each.startswith(("ostree=", "composefs=")) for each in arguments
        )

    async def _report(self, boot: str, kernel: str, sentinel: Sentinel | None) -> PackageReport:
        following = next_kernel(self._files)
        activity = self._managers.activity(following)
        idle = activity.state != "Running"
        try:
            database = self._managers.database()
            answer = await self._signals.read(sentinel, kernel, following, database, idle=idle)
        except OSError as error:
            answer = Answer("Unknown", str(error))
        return PackageReport(
            answer.needed,
            signal=presentable(answer.signal),
            pending=answer.pending,
            never_cleared=self._survival.never_cleared(boot, sentinel, answer, following, idle=idle),
            packages=answer.packages[:LISTED_PACKAGES],
            more_packages=len(answer.packages[LISTED_PACKAGES:]),
            next_kernel=following,
            manager=activity.state,
            manager_detail=presentable(activity.detail),
        )
