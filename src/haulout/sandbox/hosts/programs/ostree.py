"""`ostree`, and the two small tools that the agent uses beside it."""

from msgspec.structs import replace

from haulout.agent.ports import Completed
from haulout.sandbox.hosts.bootc import NEXT_ROOT, Deployment, Generation
from haulout.sandbox.hosts.programs.call import Failed, SysrootCall


class Ostree(SysrootCall):
    def ostree(self) -> Completed | None:
        if self.machine.composefs or not self.machine.is_bootc:
            raise Failed("loading sysroot: No such file or directory")
        if self.words == ["admin", "status"]:
            return Completed(out="".join(map(self.describe, self.machine.deployments)))
        if self.words == ["admin", "lock-finalization"] and "--help" in self.flags and self.can_lock:
            return Completed(out="Usage:\n  ostree admin lock-finalization [--unlock]\n")
        return self.with_sysroot(self.change)

    @property
    def can_lock(self) -> bool:
        return self.machine.generation > Generation.NO_LOCK

    def describe(self, deployment: Deployment) -> str:
        machine, notes = self.machine, ""
        if deployment is machine.staged:
            notes = " (finalization locked)" if deployment.locked else " (staged)"
        elif deployment is not machine.booted:
            notes = " (pending)" if machine.rollback_queued else " (rollback)"
        notes += " (soft-reboot)" * (deployment is machine.next_root)
        marker = "*" if deployment is machine.booted else " "
        return f"{marker} default {deployment.name}{notes}\n    origin: <unknown origin type>\n"

    def change(self) -> Completed:
        machine, staged = self.machine, self.machine.staged
        if machine.read_only:
            raise Failed("Remounting /sysroot read-write: Permission denied")
        match self.words:
            case ["admin", "lock-finalization"] if self.can_lock:
                if staged is None:
                    raise Failed("No staged deployment")
                staged.locked = "--unlock" not in self.flags
            case ["admin", "prepare-soft-reboot", *index] if machine.generation >= Generation.BOOTC_1_7:
                self.prepare_soft_reboot(index)
            case ["admin", "undeploy", "0"]:
                if staged:
                    machine.staged = None
                elif machine.rollback_queued:
                    del machine.entries[0]
                else:
                    raise Failed("Cannot undeploy currently booted deployment 0")
            case ["admin", "set-default", number] if int(number) < len(machine.deployments):
                machine.set_default(machine.deployments[int(number)])
            case _:
                raise Failed(f"Unknown command '{' '.join(self.words)}'")
        return Completed()

    def prepare_soft_reboot(self, index: list[str]) -> None:
        machine, staged = self.machine, self.machine.staged
        if "--reset" in self.flags:
            # It does not notice a mount whose deployment has been removed.
            if any(each is machine.next_root for each in machine.deployments):
                machine.mount_next_root(None)
        elif not (index == ["0"] and staged and machine.can_soft_reboot(staged)):
            raise Failed("Cannot soft-reboot to deployment with different kernel state")
        elif machine.legacy_root:
            raise Failed("soft reboot not supported without composefs")
        else:
            machine.mount_next_root(staged)

    def umount(self) -> Completed:
        if self.words != [NEXT_ROOT] or self.machine.next_root is None:
            return Completed(32, err="umount: not mounted.\n")
        self.machine.mount_next_root(None)
        return Completed()

    def restorecon(self) -> Completed:
        """The simulated policy gives each file a label of its own name."""
        for path in self.words:
            entry = self.machine.files.read(path)
            if entry is None:
                return Completed(255, err=f"restorecon: lstat({path}) failed: No such file or directory\n")
            if entry.kind == "file":
                self.machine.files.write(path, replace(entry, label=f"label of {path}".encode()))
        return Completed()
