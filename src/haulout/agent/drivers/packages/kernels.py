"""Which kernel a reboot would start. A wrong answer would blame a good kernel, so any doubt gives none."""

import posixpath
import re

from haulout.agent.drivers.packages import boot_entries, grub
from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.failures import HostFailure

_RUNNING = "/proc/sys/kernel/osrelease"
_IMAGE = re.compile(
    r"(?!.*\.(?:old|bak|sig|dpkg-\w+)$)(?:vmlinu[xz]|[Ii]mage)-(\d+\.\d[\w.+~^-]{0,200}?)(?:\.efi\.signed)?",
    re.ASCII,
)
_SNAPSHOTS = "/usr/sbin/transactional-update"
"""The next boot reads the boot menu of another snapshot."""


def running_kernel(files: HostFiles) -> str:
    if not (kernel := files.text(_RUNNING).strip()):
        raise HostFailure(f"there is no kernel version in {_RUNNING} under the host's root")
    return kernel


def installed_kernels(files: HostFiles) -> dict[str, str]:
    """The path of each version's image."""
    return {found[1]: f"/boot/{name}" for name in files.names("/boot") if (found := _IMAGE.fullmatch(name))}


def next_kernel(files: HostFiles) -> str:
    try:
        # With a kernel loaded for kexec, systemd may pass over the boot loader.
        if files.exists(_SNAPSHOTS) or files.text("/sys/kernel/kexec_loaded").strip() == "1":
            return ""
        if boot_entries.booted_by_systemd_boot(files):
            entry = boot_entries.systemd_boot_default(files)
            return (entry.version or _version_of(files, entry.linux)) if entry else ""
        # A hypervisor that starts the kernel itself ignores whatever menu is on the disk.
        if "BOOT_IMAGE=" in files.text("/proc/cmdline"):
            return _version_of(files, grub.default_image(files))
    except OSError:
        pass
    return ""


def missing_initramfs(files: HostFiles, kernel: str) -> str:
    """The path of one that the kernel's boot entry names in vain.

    On Fedora and RHEL, the entry is written first. To rpm, a failure of what follows is only a warning.
    """
    named = [
        f"/boot/{posixpath.basename(path)}"
        for entry in (boot_entries.read_entries(files, "/boot") if kernel else ())
        for path in entry.initrds
        if posixpath.basename(path) == f"initramfs-{kernel}.img"
    ]
    return next((path for path in named if not files.exists(path)), "")


def _version_of(files: HostFiles, image: str) -> str:
    """A boot loader's path starts at its partition or subvolume, so only the name is of use."""
    name = posixpath.basename(image)
    path = files.resolve(f"/boot/{name}")
    found = _IMAGE.fullmatch(name) or _IMAGE.fullmatch(posixpath.basename(path))
    return found[1] if found and files.exists(path) else ""
