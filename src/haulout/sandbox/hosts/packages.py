"""A simulated host whose own package manager installs kernels and other packages, and which boots by GRUB."""

from collections.abc import Callable
from contextlib import ExitStack

from haulout.agent.drivers.packages.boot_entries import version_key
from haulout.agent.filesystem import Entry, FileSystem, resolve
from haulout.agent.ports import Clock, Completed
from haulout.sandbox.hosts import grub
from haulout.sandbox.hosts.distributions import Distribution
from haulout.sandbox.hosts.machine import Fate, Timing, Why
from haulout.sandbox.hosts.memory import locked
from haulout.sandbox.hosts.systemd import SystemdMachine

FIRST_KERNEL = "6.12.1-1"
_JOURNAL = "/var/lib/dpkg/updates/0000"
_POSTTRANS = "/var/adm/update-scripts/posttransAb12Cd"
_MANAGER_PID, _KURED_PID = 4100, 4200

Program = Callable[[list[str]], Completed | None]
"""Takes the arguments. None if it hangs."""


_RUN_FILES = {
    Distribution.DNF4: "/var/lib/dnf/rpmdb_lock.pid",
    Distribution.DNF5: "/run/dnf/rpmtransaction.lock",
    Distribution.SUSE: "/run/zypp.pid",
}
"""What a run of the package manager writes, and clears at its end. A boot clears it too."""
_OS_RELEASE = {
    Distribution.DEBIAN: "ID=debian\n",
    Distribution.BARE_DEBIAN: "ID=debian\n",
    Distribution.DNF4: 'ID="rocky"\nID_LIKE="rhel centos fedora"\n',
    Distribution.DNF5: "ID=fedora\n",
    Distribution.SUSE: 'ID="opensuse-leap"\nID_LIKE="suse opensuse"\n',
}


class PackageMachine(SystemdMachine):
    """Its release is its kernel. A method that changes packages is a whole run of its package manager."""

    def __init__(
        self,
        name: str,
        clock: Clock,
        kernel: str = FIRST_KERNEL,
        *,
        distribution: Distribution = Distribution.DEBIAN,
        files: FileSystem | None = None,
        timing: Timing | None = None,
    ) -> None:
        super().__init__(name, clock, files, timing)
        self.distribution = distribution

        # Traps, for a test to set.
        self.signal_stays = False
        """What asked for a reboot asks again after it, as with a boot script or a wrong clock."""
        self.dnf_error = ""
        self.programs: dict[str, Program] = {}
        """Others than the distribution's, for a pool's `sentinel.command`."""

        self.kernel = kernel
        self.kernels = {kernel: Fate.GOOD}
        """Those that are installed. `fates` comes first."""
        self.asking: list[str] = []
        """The packages that were installed in this boot and need a reboot."""
        self.locked = False
        self.interrupted = False
        self.reckless_requests: list[str] = []
        """The boots in which a reboot was requested while the package manager was running or interrupted."""
        self.package_changes = 0
        self._versions = {"base-files": 1}
        self._lock = ExitStack()
        self._chosen = ""
        self._put("/usr/lib/os-release", _OS_RELEASE[distribution])
        self.files.write("/etc/os-release", Entry(b"../usr/lib/os-release", kind="link"))
        self.files.write("/var/run", Entry(b"/run", kind="link"))
        self._put(self._lock_path)
        if distribution is Distribution.DEBIAN:
            self._put("/usr/bin/unattended-upgrade")
            self._put("/etc/kernel/postinst.d/unattended-upgrades")
        self._put_kernel(kernel)
        self._write_menu()
        self._write_database()
        self._start(Why.INSTALLED)

    @property
    def release(self) -> str:
        return self.kernel

    @property
    def staged_release(self) -> None:
        return None

    @property
    def next_release(self) -> str:
        return self.menu[0]

    @property
    def menu(self) -> list[str]:
        return sorted(self.kernels, key=version_key, reverse=True)

    @property
    def has_dpkg(self) -> bool:
        return self.distribution in (Distribution.DEBIAN, Distribution.BARE_DEBIAN)

    @property
    def has_dnf(self) -> bool:
        return self.distribution in (Distribution.DNF4, Distribution.DNF5)

    def install_kernel(self, version: str, fate: Fate = Fate.GOOD) -> None:
        """The newest kernel is the default. With BOOT_LOADER, the host returns on the one below it."""
        self.kernels[version] = fate
        self._put_kernel(version)
        self._write_menu()
        self.install(f"linux-image-{version}" if self.has_dpkg else "kernel")

    def remove_kernel(self, version: str) -> None:
        """As on a real host, a flag that its installation left stays."""
        del self.kernels[version]
        self.files.remove(f"/boot/vmlinuz-{version}")
        self.files.remove(f"/boot/initramfs-{version}.img")
        self._write_menu()
        self._versions.pop(f"linux-image-{version}", None)
        self._write_database()

    def install(self, package: str = "libc6", *, needs_reboot: bool = True) -> None:
        self._versions[package] = self._versions.get(package, 0) + 1
        self._write_database()
        if needs_reboot:
            self.asking.append(package)
            self._write_flag()

    def hold_lock(self) -> None:
        """The package manager runs until `release_lock`. The end of the boot interrupts it."""
        if self.locked:
            return
        self.locked = True
        self._lock.enter_context(locked(self.files, self._lock_path))
        self._put(f"/proc/{_MANAGER_PID}/comm", "manager\n")
        self._lock.callback(self.files.remove, f"/proc/{_MANAGER_PID}/comm")
        if path := _RUN_FILES.get(self.distribution):
            self._put(path, str(_MANAGER_PID))

    def release_lock(self) -> None:
        if self.locked:
            self._clear_run_file()
        self.locked = False
        self._lock.close()

    def interrupt(self) -> None:
        """The package manager is killed at its work."""
        self.hold_lock()
        self.locked = False
        self._lock.close()
        self.interrupted = True
        if not self.has_dnf:
            self._put(_JOURNAL if self.has_dpkg else f"{_POSTTRANS}/dumpfile")

    def finish_interrupted(self) -> None:
        """`dpkg --configure -a`, or its like."""
        self.interrupted = False
        if not self.locked:
            self._clear_run_file()
        for path in (_JOURNAL, f"{_POSTTRANS}/dumpfile", _POSTTRANS):
            self.files.remove(path)

    def run_kured(self, running: bool = True) -> None:
        if running:
            self._put(f"/proc/{_KURED_PID}/comm", "kured\n")
        else:
            self.files.remove(f"/proc/{_KURED_PID}/comm")

    def set_automatic_reboot(self, on: bool = True) -> None:
        """Has unattended-upgrades, dnf-automatic or transactional-update reboot the host."""
        if self.has_dpkg:
            setting = f'Unattended-Upgrade::Automatic-Reboot "{str(on).lower()}";\n'
            self._put("/etc/apt/apt.conf.d/50unattended-upgrades", setting)
        elif self.has_dnf:
            self._put("/etc/dnf/automatic.conf", f"[commands]\nreboot = {'when-needed' if on else 'never'}\n")
        else:
            self.active_units.add("transactional-update.timer")
            self._put("/etc/transactional-update.conf", f"REBOOT_METHOD={'auto' if on else 'none'}\n")

    def boot_once(self, kernel: str) -> None:
        """A power cycle in which somebody picks this kernel in the boot menu."""
        self._chosen = kernel
        self.power_cut()

    def request_reboot(self) -> bool:
        if self.locked or self.interrupted:
            self.reckless_requests.append(self.boot)
        return super().request_reboot()

    def exists(self, path: str) -> bool:
        return self.files.stat(resolve(self.files, path)) is not None

    @property
    def _lock_path(self) -> str:
        return "/var/lib/dpkg/lock-frontend" if self.has_dpkg else "/usr/lib/sysimage/rpm/.rpm.lock"

    def _clear_run_file(self) -> None:
        if path := _RUN_FILES.get(self.distribution):
            self.files.remove(path)
        if self.has_dnf:
            self.interrupted = False  # dnf leaves no other trace.

    def _put(self, path: str, text: str = "") -> None:
        self.files.write(path, Entry(text.encode()))

    def _put_kernel(self, version: str) -> None:
        self._put(f"/boot/vmlinuz-{version}")
        if self.has_dnf:
            self._put(f"/boot/initramfs-{version}.img")

    def _write_menu(self) -> None:
        if self.has_dnf:
            grub.write_entries(self.files, self.menu)
        else:
            grub.write_menu(self.files, "/boot/grub" if self.has_dpkg else "/boot/grub2", self.menu)

    def _write_database(self) -> None:
        self.package_changes += 1
        stanzas = (
            f"Package: {name}\nStatus: install ok installed\nVersion: {version}\n"
            for name, version in self._versions.items()
        )
        path = "/var/lib/dpkg/status" if self.has_dpkg else "/usr/lib/sysimage/rpm/rpmdb.sqlite"
        self._put(path, "\n".join(stanzas))

    def _write_flag(self) -> None:
        if self.distribution is Distribution.DEBIAN:
            self._put("/run/reboot-required")
            self._put("/run/reboot-required.pkgs", "".join(f"{name}\n" for name in self.asking))
        elif self.distribution is Distribution.SUSE:
            self._put("/run/reboot-needed")

    def _fate(self, kernel: str) -> Fate:
        return self.fates.get(kernel, self.kernels[kernel])

    def _shut_down(self) -> bool:
        return False

    def _lose_memory(self) -> None:
        for process in list(self.units.values()):
            process.exit(Completed(-15))
        if self.locked:
            self.interrupt()
        self.inhibitors.clear()

    def _load(self) -> Fate:
        menu = [self._chosen] if self._chosen in self.kernels else self.menu
        self._chosen = ""
        self._clear_run_file()
        starting = [kernel for kernel in menu if self._fate(kernel) is not Fate.BOOT_LOADER]
        self.kernel = (starting or menu)[0]
        self._put("/proc/sys/kernel/osrelease", f"{self.kernel}\n")
        self._put("/proc/cmdline", f"BOOT_IMAGE=/boot/vmlinuz-{self.kernel} root=/dev/vda1 ro\n")
        if not self.signal_stays:
            self.asking.clear()
        elif self.asking:
            self._write_flag()
        return self._fate(self.kernel) if starting else Fate.HANG
