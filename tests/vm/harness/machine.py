"""A QEMU machine, with this module playing its firmware and boot loader."""

import os
import shutil
import subprocess
import threading

from tests.vm.harness import network
from tests.vm.harness.programs import run

_QEMU = ("qemu-system-x86_64", "-machine", "q35", "-nodefaults", "-display", "none", "-no-reboot")
_KVM = ("-accel", "kvm", "-cpu", "host")
# Emulating a newer processor's vector instructions is slower than doing without them.
_EMULATION = ("-accel", "tcg", "-cpu", "Nehalem")
_KERNEL_ARGUMENTS = (
    "console=ttyS0 loglevel=4 panic=-1 net.ifnames=0 "
    # The rest only shortens an emulated boot.
    "mitigations=off cryptomgr.notests 8250.nr_uarts=1 systemd.getty_auto=no systemd.ssh_auto=no "
    "nokaslr norandmaps init_on_alloc=0 randomize_kstack_offset=0 audit=0 lsm=capability nowatchdog "
    "systemd.condition_needs_update=no systemd.mask=modprobe@drm.service systemd.mask=getty.target"
)


def choose_processor(kernel):
    """Some machines have a /dev/kvm that opens and cannot run a guest, so this tries it."""
    if not os.environ.get("EMULATE"):
        # With no root file system, a kernel that works gets as far as a panic.
        boot = ("-m", "512", "-serial", "stdio", "-kernel", kernel, "-append", _KERNEL_ARGUMENTS)
        if "Unable to mount root" in run("timeout", "15", *_QEMU, *_KVM, *boot, codes=range(-64, 256)):
            return _KVM
    return _EMULATION


class Machine:
    """It starts again whenever it stops, until `destroy`."""

    def __init__(self, number, name, folder, builds, processor):
        self.kernel_boots = 0
        self.console = folder / "console.log"
        self.failure = None
        self._number, self._name, self._folder, self._processor = number, name, folder, processor
        self._lock = threading.Lock()
        self._destroyed = False
        self._qemu = None
        folder.mkdir()
        run("cp", "--sparse=always", builds.system / "boot.raw", folder)
        for disk in (builds.system / "root.raw", builds.containers / "containers.raw"):
            run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", disk, folder / f"{disk.stem}.qcow2")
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
                [*_QEMU, *self._processor, *self._devices(), *self._load_default_entry()],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
            self.kernel_boots += 1
            return self._qemu

    def _devices(self):
        return (
            *("-m", "2048", "-serial", "stdio", "-device", "virtio-rng-pci"),
            *("-drive", "file=root.qcow2,format=qcow2,if=virtio,cache=unsafe"),
            *("-drive", "file=boot.raw,format=raw,if=virtio,cache=unsafe"),
            *("-drive", "file=containers.qcow2,format=qcow2,if=virtio,cache=unsafe"),
            *("-netdev", f"tap,id=net,ifname={network.tap(self._number)},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{self._number:02x}"),
        )

    def _load_default_entry(self):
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
        identity = f"systemd.hostname={self._name} systemd.setenv=GUEST_NUMBER={self._number}"
        return (
            *("-kernel", f"{files}{entry['linux']}", "-initrd", f"{files}{entry['initrd']}"),
            *("-append", f"{entry['options']} {_KERNEL_ARGUMENTS} {identity}"),
        )
