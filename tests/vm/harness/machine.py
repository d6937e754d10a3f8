"""QEMU machines, one class for each way in which a guest boots."""

import os
import shutil
import subprocess
import threading
from functools import cache

from tests.vm.harness import builds, kernel, network
from tests.vm.harness.programs import run

_QEMU = ("qemu-system-x86_64", "-machine", "q35", "-nodefaults", "-display", "none", "-no-reboot")
_KVM = ("-accel", "kvm", "-cpu", "host")
# Emulating a newer processor's vector instructions is slower than doing without them.
_EMULATION = ("-accel", "tcg", "-cpu", "Nehalem")


@cache
def _choose_processor(image):
    """Some machines have a /dev/kvm that opens and cannot run a guest, so this tries it."""
    if not os.environ.get("EMULATE"):
        # With no root file system, a kernel that works gets as far as a panic.
        boot = ("-m", "512", "-serial", "stdio", "-kernel", image, "-append", f"{kernel.ARGUMENTS} panic=-1")
        if "Unable to mount root" in run("timeout", "15", *_QEMU, *_KVM, *boot, codes=range(-64, 256)):
            return _KVM
    return _EMULATION


class Machine:
    """It starts again whenever it stops, until `destroy`."""

    def __init__(self, number, folder, system, disks):
        self.kernel_boots = 0
        self.console = folder / "console.log"
        self.failure = None
        self._number, self._folder, self._system = number, folder, system
        self._processor = _choose_processor(system / "vmlinuz")
        self._disks = disks
        self._lock = threading.Lock()
        self._destroyed = False
        self._qemu = None
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def destroy(self):
        with self._lock:
            self._destroyed = True
            if self._qemu:
                self._qemu.kill()
        self._thread.join()
        shutil.rmtree(self._folder)

    def _keep_running(self):
        try:
            while qemu := self._start():
                if qemu.wait():
                    self.failure = f"QEMU exited with code {qemu.returncode}"
                    return
        except Exception as error:
            self.failure = f"the boot loader failed: {error}"

    def _start(self):
        with self._lock, self.console.open("ab") as console:
            if self._destroyed:
                return None
            self._qemu = subprocess.Popen(
                [*_QEMU, *self._processor, *self._devices(), *self._program()],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
            self.kernel_boots += 1
            return self._qemu

    def _devices(self):
        drives = (f"file={disk},format={disk.suffix[1:]},if=virtio,cache=unsafe" for disk in self._disks)
        return (
            *("-m", "2048", "-serial", "stdio", "-device", "virtio-rng-pci"),
            *(word for drive in drives for word in ("-drive", drive)),
            *("-netdev", f"tap,id=net,ifname={network.tap(self._number)},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{self._number:02x}"),
        )

    def _program(self):
        """QEMU's arguments for what this boot starts."""
        raise NotImplementedError


class BootcMachine(Machine):
    """This class plays its boot loader."""

    def __init__(self, number, folder):
        system = builds.bootc_system()
        folder.mkdir()
        run("cp", "--sparse=always", system / "boot.raw", folder)
        root, containers = _overlay(system / "root.raw", folder), _overlay(builds.container_disk(), folder)
        super().__init__(number, folder, system, (root, folder / "boot.raw", containers))

    def _program(self):
        """As in the Boot Loader Specification, the entry with the highest version is the default."""
        disk, files = self._folder / "boot.raw", self._folder / "boot"
        run("e2fsck", "-p", disk, codes=(0, 1))  # debugfs would not replay the journal.
        shutil.rmtree(files, ignore_errors=True)
        files.mkdir()
        run("debugfs", "-R", f"rdump / {files}", disk)
        entries = [
            dict(line.split(" ", 1) for line in path.read_text().splitlines())
            for path in files.glob("loader/entries/*.conf")
        ]
        entry = max(entries, key=lambda entry: int(entry["version"]))
        return (
            *("-kernel", f"{files}{entry['linux']}", "-initrd", f"{files}{entry['initrd']}"),
            *("-append", f"{entry['options']} {kernel.ARGUMENTS} panic=-1"),
        )


class PackageMachine(Machine):
    """QEMU starts GRUB, which reads its menu and the kernel from the guest's disk."""

    def __init__(self, number, folder):
        system = builds.package_system()
        folder.mkdir()
        self._once = None
        disks = (_overlay(system / "root.raw", folder), _overlay(builds.container_disk(), folder))
        super().__init__(number, folder, system, disks)

    def boot_previous_kernel(self):
        """Cuts the power, and passes over GRUB's menu for one boot."""
        with self._lock:
            self._once = "rescue.img"
            self._qemu.terminate()

    def _program(self):
        image, self._once = self._once or "grub.img", None
        return ("-kernel", self._system / image)


def _overlay(disk, folder):
    overlay = folder / f"{disk.stem}.qcow2"
    run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", disk, overlay)
    return overlay
