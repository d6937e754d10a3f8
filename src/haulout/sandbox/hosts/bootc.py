"""A simulated bootc host: its deployments, and what shutdowns and boots do to them."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import IntEnum

from haulout.agent.filesystem import Entry, FileSystem, resolve
from haulout.agent.ports import Clock, Completed
from haulout.api.images import parse_image
from haulout.sandbox.hosts import safeguards
from haulout.sandbox.hosts.images import Image, LookUp, PullError
from haulout.sandbox.hosts.machine import Fate, Timing, Why
from haulout.sandbox.hosts.memory import replace_tree
from haulout.sandbox.hosts.systemd import Process, SystemdMachine

AUTH_FILES = ("/run/ostree/auth.json", "/etc/ostree/auth.json", "/usr/lib/ostree/auth.json")
NEXT_ROOT = "/run/nextroot"
GREENBOOT = "greenboot-healthcheck.service"
GREENBOOT_ATTEMPTS = 4
"""With its default limit of 3, because the first failure only sets the counter."""
_FINALIZE = "ostree-finalize-staged.service"

Signature = str | dict[str, str] | None


class Generation(IntEnum):
    """What the host's tools can do, oldest first."""

    NO_LOCK = 0
    """An ostree older than 2023.8, without `ostree admin lock-finalization`."""
    BOOTC_1_1 = 1
    BOOTC_1_7 = 2
    """Soft reboots, on a systemd that counts them. It offers them across a change of SELinux policy too."""
    BOOTC_1_16 = 3
    """The commonest: 1.12 to 1.16.9, with `upgrade --download-only` and the `downloadOnly` field."""


@dataclass
class Deployment:
    reference: str
    image: Image
    signature: Signature = None
    serial: int = 0
    locked: bool = False
    etc: dict[str, Entry] = field(default_factory=dict)
    """As it was when this deployment last ran."""

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.image.digest.encode()).hexdigest()

    @property
    def name(self) -> str:
        return f"{self.checksum}.{self.serial}"

    @property
    def defaults(self) -> dict[str, Entry]:
        return {path: Entry(text.encode()) for path, text in self.image.etc.items()}


class BootcMachine(SystemdMachine):
    def __init__(
        self,
        name: str,
        clock: Clock,
        look_up: LookUp,
        reference: str,
        *,
        generation: Generation = Generation.BOOTC_1_16,
        architecture: str = "amd64",
        signature: Signature = None,
        files: FileSystem | None = None,
        timing: Timing | None = None,
    ) -> None:
        super().__init__(name, clock, files, timing)
        self.look_up = look_up
        self.generation = generation
        self.architecture = architecture

        # Traps, for a test to set.
        self.is_bootc = True
        self.layered = False
        self.read_only = False
        self.composefs = False
        self.has_greenboot = False
        """An image whose fate is GREENBOOT has it in any case."""
        self.root_only_keys = False
        """The registry's client key is readable only by root."""
        self.needs_proxy = False
        self.transient_etc = False
        self.legacy_root = False
        """ostree does not mount the root with composefs: status promises soft reboots, and they fail."""
        self.bound_images_fail = False
        """`switch` exits 1 with the entry already staged."""

        image = look_up(reference)
        if image is None:
            raise ValueError(f"{name} cannot be installed from {reference}: there is no such image")
        self.booted = Deployment(reference, image, signature)
        self.staged: Deployment | None = None
        self.entries = [self.booted]
        """The boot loader's, the default first."""
        self.pulls: list[str] = []
        """The reference of each request to the registry."""
        self.journal: list[tuple[int, str, str]] = []
        """The index of the boot, the unit and the line."""
        self.sysroot_holder: Process | None = None
        self.next_root: Deployment | None = None
        """What is mounted for a soft reboot."""
        self.greenboot_pending = False
        self.greenboot_expects = ""
        """The digest that was staged at the last shutdown, locked or not, until a health check passes."""
        self._layers = {image.digest}
        self._broken_root = False
        self._red_boots = 0
        for path, entry in self.booted.defaults.items():
            self.files.write(path, entry)
        self._start(Why.INSTALLED)

    @property
    def release(self) -> str:
        return self.booted.image.digest

    @property
    def staged_release(self) -> str | None:
        return self.staged.image.digest if self.staged else None

    @property
    def next_release(self) -> str:
        return (self.staged if self.staged and not self.staged.locked else self.entries[0]).image.digest

    @property
    def rollback(self) -> Deployment | None:
        return next((entry for entry in self.entries if entry is not self.booted), None)

    @property
    def rollback_queued(self) -> bool:
        return self.entries[0] is not self.booted

    @property
    def deployments(self) -> list[Deployment]:
        """In the order of ostree's index."""
        return [self.staged, *self.entries] if self.staged else list(self.entries)

    def can_soft_reboot(self, deployment: Deployment) -> bool:
        """As ostree judges it, which does not look at SELinux."""
        same_kernel = deployment.image.kernel == self.booted.image.kernel
        return self.generation >= Generation.BOOTC_1_7 and same_kernel

    def log(self, unit: str, text: str) -> None:
        self.journal += [(len(self.boots) - 1, unit, line) for line in text.splitlines()]

    def find(self, reference: str) -> Image:
        """Asks the registry, with the host's credentials."""
        self.pulls.append(reference)
        parsed = parse_image(reference)
        where = f"reading manifest {parsed.digest or parsed.tag} in {parsed.name}"
        image = self.look_up(reference)
        if image is None:
            raise PullError(f"{where}: manifest unknown")
        if image.auth and image.auth != self._auth_for(parsed.name):
            raise PullError(f"{where}: authentication required")
        if image.children and self.architecture not in image.children:
            raise PullError(f'no image found in image index for architecture "{self.architecture}"')
        return image

    def download_seconds(self, image: Image) -> float:
        return 0 if image.digest in self._layers else self.timing.download

    def stage(self, reference: str, image: Image, signature: Signature, *, locked: bool = False) -> None:
        self._layers.add(image.digest)
        same = [each.serial for each in self.deployments if each.image.digest == image.digest]
        serial = max(same, default=-1) + 1
        self.staged = Deployment(reference, image, signature, serial, locked)
        self.log(_FINALIZE, f"Finished {_FINALIZE} - OSTree Finalize Staged Deployment.")
        self.files.write("/run/reboot-required", Entry())

    def swap_entries(self) -> None:
        """`bootc rollback`."""
        self.staged = None
        self.entries.reverse()
        self.files.write("/run/reboot-required", Entry())

    def set_default(self, deployment: Deployment) -> None:
        """`ostree admin set-default`, which also drops a staged deployment."""
        self.staged = None
        self.entries.sort(key=lambda entry: entry is not deployment)

    def mount_next_root(self, deployment: Deployment | None) -> None:
        self.next_root = deployment
        if deployment:
            self.files.write(f"{NEXT_ROOT}/.mounted", Entry())
        else:
            self.files.remove(f"{NEXT_ROOT}/.mounted")

    def fire_timer(self) -> None:
        """What bootc-fetch-apply-updates does to a staged image."""
        if "bootc-fetch-apply-updates.timer" in self.active_units and self.staged:
            self.staged.locked = False
            self.reboot(Why.TIMER)

    def fall_back(self) -> None:
        """What greenboot does in the end. Call it for a fallback long after an update."""
        self.log(GREENBOOT, "Boot counter exhausted and next-deployment-id is set - initiating rollback")
        self.greenboot_expects = ""
        self.swap_entries()
        self.reboot(Why.GREENBOOT)

    def _auth_for(self, name: str) -> str:
        """Only the first file that exists counts, and in it only `auth`. A credential helper wins."""
        entry = next(filter(None, (self.files.read(resolve(self.files, path)) for path in AUTH_FILES)), None)
        document = json.loads(entry.data) if entry else {}
        auths = {} if name.partition("/")[0] in document.get("credHelpers", {}) else document.get("auths", {})
        while name and name not in auths:
            name = name.rpartition("/")[0]
        return str(auths.get(name, {}).get("auth", ""))

    def _fate(self, deployment: Deployment) -> Fate:
        return self.fates.get(deployment.image.digest, deployment.image.fate)

    def _shut_down(self) -> bool:
        for process in list(self.units.values()):
            process.exit(Completed(-15))
        staged = self.staged
        if staged and self.has_greenboot:
            self.greenboot_expects = staged.image.digest
        if staged:
            self._finalize(staged)
        soft = self.next_root is not None and not self.full_reboot_requested
        if safeguards.AT_SHUTDOWN in self.active_units:
            soft = safeguards.at_shutdown(self) and soft
        # A soft reboot enters whatever is mounted, even a deployment that was removed or never finalized.
        self._broken_root = soft and self.next_root is not self.entries[0]
        return soft and self._fate(self.entries[0]) is not Fate.BOOT_LOADER

    def _finalize(self, staged: Deployment) -> None:
        if staged.locked:
            self.log(_FINALIZE, "Not finalizing; deployment is locked for finalization")
        elif self._fate(staged) is Fate.FINALIZATION:
            # With /boot full, ostree cannot leave its note for ostree-boot-complete.service either.
            self.log(_FINALIZE, "Finalizing staged deployment")
            self.log(_FINALIZE, "error: Installing kernel: No space left on device")
            self.log(_FINALIZE, f"{_FINALIZE}: Failed with result 'exit-code'.")
        else:
            self.log(_FINALIZE, "Finalizing staged deployment")
            staged.etc = self._merged_etc(staged)
            self.entries = [staged, self.booted]
            self._red_boots = 0

    def _merged_etc(self, new: Deployment) -> dict[str, Entry]:
        """The new image's defaults, under every local difference from the old image's."""
        local, old, merged = self.etc(), self.booted.defaults, new.defaults
        for path in old.keys() - local.keys():
            merged.pop(path, None)
        for path, entry in local.items():
            if path not in old or (entry.data, entry.mode) != (old[path].data, old[path].mode):
                merged[path] = entry
        return merged

    def _lose_memory(self) -> None:
        for process in [*self.units.values(), self.sysroot_holder]:
            if process:
                process.exit(Completed(-15))
        self.staged = None
        self.mount_next_root(None)
        self.inhibitors.clear()
        self.active_units -= set(safeguards.UNITS)
        self.full_reboot_requested = self.greenboot_pending = False

    def _load(self) -> Fate:
        previous, chosen = self.booted, self.entries[0]
        if self._fate(chosen) is Fate.BOOT_LOADER:
            chosen = self.entries[-1]
        self.booted = chosen
        if chosen is not previous:
            previous.etc = self.etc()
        if chosen is not previous or self.transient_etc:
            replace_tree(self.files, "/etc", chosen.defaults if self.transient_etc else chosen.etc)
        replace_tree(self.files, "/usr/etc", {f"/usr{path}": file for path, file in chosen.defaults.items()})
        broken_root, self._broken_root = self._broken_root, False
        return Fate.HANG if broken_root else self._fate(chosen)

    def _start_services(self) -> None:
        if self.kubelet_broken:
            self.log("kubelet.service", 'E0101 00:00:01.000000 1 run.go:72] "command failed" err="bad flag"')
            self.log("kubelet.service", "kubelet.service: Failed with result 'exit-code'.")
        if self._fate(self.booted) is Fate.GREENBOOT:
            self.after(self.timing.failing, self._fail_health_check)
        elif self.has_greenboot:
            self.greenboot_pending = True
            self.after(self.timing.failing, self._pass_health_check)
        safeguards.start_timer(self)

    def _pass_health_check(self) -> None:
        if not self.greenboot_pending:
            return
        if self.greenboot_expects not in ("", self.release):
            self.log(GREENBOOT, "GRUB kernel fallback detected - new deployment failed to boot")
            if self.rollback:
                self.swap_entries()
        self.log(GREENBOOT, "greenboot health-check passed.")
        self.greenboot_expects, self.greenboot_pending = "", False

    def _fail_health_check(self) -> None:
        self._red_boots += 1
        self.log(GREENBOOT, "required script /etc/greenboot/check/kubelet.sh failed")
        if self._red_boots < GREENBOOT_ATTEMPTS:
            self.reboot(Why.GREENBOOT)
        elif self._red_boots == GREENBOOT_ATTEMPTS and self.rollback:  # It rolls back only once.
            self.fall_back()
