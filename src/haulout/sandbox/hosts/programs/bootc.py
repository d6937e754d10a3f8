"""`bootc`."""

import json
from typing import Any

from haulout.agent.filesystem import resolve
from haulout.agent.ports import Completed
from haulout.sandbox.hosts.bootc import Deployment, Generation, Signature
from haulout.sandbox.hosts.images import PullError
from haulout.sandbox.hosts.programs.call import Failed, SysrootCall

_VERSIONS = {Generation.BOOTC_1_7: "1.7.0", Generation.BOOTC_1_16: "1.16.3"}
_POLICIES = ("/etc/containers/policy.json", "/usr/share/containers/policy.json")
_SOFT = {"--soft-reboot": Generation.BOOTC_1_7}
_ALWAYS = Generation.NO_LOCK
_FLAGS: dict[str, dict[str, Generation]] = {
    "status": dict.fromkeys(["--format", "--format-version", "--json"], _ALWAYS),
    "switch": dict.fromkeys(["--quiet", "--apply", "--retain", "--enforce-container-sigpolicy"], _ALWAYS)
    | _SOFT,
    "upgrade": dict.fromkeys(["--quiet", "--apply", "--check"], _ALWAYS)
    | _SOFT
    | dict.fromkeys(["--download-only", "--from-downloaded"], Generation.BOOTC_1_16),
    "rollback": {"--apply": _ALWAYS},
}
_CONFLICTS = {
    "--download-only": ("--apply", "--check", "--from-downloaded"),
    "--check": ("--apply", "--soft-reboot", "--from-downloaded"),
}


class Bootc(SysrootCall):
    def bootc(self) -> Completed | None:
        machine, flags = self.machine, self.flags
        verb = self.words[0] if self.words else ""
        known = [flag for flag, since in _FLAGS.get(verb, {}).items() if since <= machine.generation]
        if "--version" in flags:
            return Completed(out=f"bootc {_VERSIONS.get(machine.generation, '1.1.0')}\n")
        clash = any(other in flags for flag in flags for other in _CONFLICTS.get(flag, ()))
        if not known or clash or flags.keys() - known or len(self.words) != 1 + (verb == "switch"):
            return self.usage()
        if verb != "status":
            if self.in_container or not machine.is_bootc:
                raise Failed("Detected container; this command requires a booted host system.")
            if machine.read_only:
                raise Failed("The system is read-only")
        return self.with_sysroot(getattr(self, verb))

    def status(self) -> Completed:
        machine = self.machine
        spec: dict[str, Any] = {"image": None, "bootOrder": "default"}
        status: dict[str, Any] = dict.fromkeys(["staged", "booted", "rollback", "type"])
        status["rollbackQueued"] = False
        if machine.is_bootc and not self.in_container:
            slots = {"staged": machine.staged, "booted": machine.booted, "rollback": machine.rollback}
            status |= {slot: self.entry(deployment) for slot, deployment in slots.items() if deployment}
            status |= {"rollbackQueued": machine.rollback_queued, "readOnly": machine.read_only}
            spec["bootOrder"] = "rollback" if machine.rollback_queued else "default"
            if not machine.layered:
                spec["image"] = (status["staged"] or status["booted"])["image"]["image"]
                status["type"] = "bootcHost"
        head = {"apiVersion": "org.containers.bootc/v1", "kind": "BootcHost", "metadata": {"name": "host"}}
        return Completed(out=json.dumps(head | {"spec": spec, "status": status}))

    def entry(self, deployment: Deployment) -> dict[str, Any]:
        machine, image = self.machine, deployment.image
        reference: dict[str, Any] = {"image": deployment.reference, "transport": "registry"}
        if deployment.signature:
            reference["signature"] = deployment.signature
        digest = image.children.get(machine.architecture, image.digest)
        checksum = deployment.checksum
        entry: dict[str, Any] = {
            "image": {"image": reference, "imageDigest": digest, "version": None, "timestamp": None},
            "cachedUpdate": None,
            "incompatible": False,
            "pinned": False,
            "ostree": {"checksum": checksum, "deploySerial": deployment.serial, "stateroot": "default"},
        }
        if machine.generation >= Generation.BOOTC_1_7:
            entry["image"]["architecture"] = machine.architecture
            entry["softRebootCapable"] = self.can_soft_reboot(deployment)
        if machine.generation >= Generation.BOOTC_1_16:
            entry["downloadOnly"] = deployment.locked
        if machine.composefs:
            entry |= {"ostree": None, "composefs": {"verity": checksum, "bootType": "Bls"}}
        if machine.layered and deployment is machine.booted:
            entry |= {"image": None, "incompatible": True}
        return entry

    def can_soft_reboot(self, deployment: Deployment) -> bool:
        machine = self.machine
        same_policy = deployment.image.selinux_policy == machine.booted.image.selinux_policy
        checks_policy = machine.generation >= Generation.BOOTC_1_16
        return machine.can_soft_reboot(deployment) and (same_policy or not checks_policy)

    def switch(self) -> Completed | None:
        machine, reference = self.machine, self.words[1]
        signature = "containerPolicy" if "--enforce-container-sigpolicy" in self.flags else None
        current = machine.staged or machine.booted
        if (reference, signature) == (current.reference, current.signature):
            return self.apply("Image specification is unchanged.", changed=machine.staged is not None)
        return self.pull_and_stage(reference, signature)

    def upgrade(self) -> Completed | None:
        machine, staged = self.machine, self.machine.staged
        if machine.layered:
            raise Failed("Deployment contains local rpm-ostree modifications; cannot upgrade via bootc.")
        if "--from-downloaded" not in self.flags:
            current = staged or machine.booted
            image = machine.find(current.reference)
            if "--check" in self.flags:
                return Completed(out="No changes\n" if image == current.image else "Update available\n")
            if staged is None or image != staged.image:
                if image == machine.booted.image:
                    return Completed(out="No update available.\n")
                return self.pull_and_stage(current.reference, current.signature)
        if staged is None:
            raise Failed("No staged deployment found")
        staged.locked = "--download-only" in self.flags
        return self.finish_staging()

    def rollback(self) -> Completed | None:
        if self.machine.rollback is None:
            raise Failed("No rollback available")
        self.machine.swap_entries()
        return self.apply("Next boot: rollback deployment")

    def pull_and_stage(self, reference: str, signature: Signature) -> Completed | None:
        machine = self.machine
        self.check_access()
        if signature == "containerPolicy":
            self.check_policy()
        image = machine.find(reference)
        seconds = machine.download_seconds(image)

        def deploy() -> Completed | None:
            machine.stage(reference, image, signature, locked="--download-only" in self.flags)
            return self.later(seconds * 0.1, pull_bound_images)

        def pull_bound_images() -> Completed | None:
            if machine.bound_images_fail:
                raise Failed("Pulling bound images: reading manifest v1 in example/app: manifest unknown")
            return self.finish_staging()

        return self.later(seconds * 0.9, deploy)

    def check_access(self) -> None:
        """A unit lacks a shell's proxy, and bootc before 1.16.4 pulls as `nobody` inside one."""
        machine, unit = self.machine, self.unit_properties
        if unit is None:
            return
        if machine.root_only_keys and "INVOCATION_ID" not in unit.get("UnsetEnvironment", ""):
            raise PullError("open /etc/containers/certs.d/client.key: permission denied")
        environment = machine.files.read(unit.get("EnvironmentFile", "/absent").removeprefix("-"))
        if machine.needs_proxy and not (environment and b"HTTPS_PROXY=" in environment.data):
            raise PullError("pinging container registry: i/o timeout")

    def check_policy(self) -> None:
        files = self.machine.files
        source, _, target = (self.unit_properties or {}).get("BindReadOnlyPaths", "").partition(":")
        found = (files.read(resolve(files, source if path == target else path)) for path in _POLICIES)
        policy = next(filter(None, found), None)
        if policy and json.loads(policy.data)["default"] == [{"type": "insecureAcceptAnything"}]:
            raise PullError(
                "containers-policy.json specifies a default of `insecureAcceptAnything`; refusing usage"
            )

    def finish_staging(self) -> Completed | None:
        machine, mode = self.machine, self.flags.get("--soft-reboot")
        if mode and machine.staged and self.can_soft_reboot(machine.staged):
            if machine.legacy_root:
                raise Failed("soft reboot not supported without composefs")
            machine.mount_next_root(machine.staged)
        elif mode == "required":
            raise Failed("Soft reboot was required but staged deployment is not soft-reboot capable")
        return self.apply("Queued for next boot")

    def apply(self, text: str, *, changed: bool = True) -> Completed | None:
        if changed and "--apply" in self.flags:
            self.machine.request_reboot()
            return Completed(-15)
        return Completed(out=f"{text}\n")
