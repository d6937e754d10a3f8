"""Lets a person break, revive or upgrade a simulated machine by annotating its Node."""

import asyncio
from collections.abc import Callable

from haulout.sandbox.cluster import Sandbox
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.machine import Fate, Power
from haulout.sandbox.hosts.packages import PackageMachine
from haulout.sandbox.objects import WholeNode, persistently

ANNOTATION = "sandbox.haulout.dev/do"
ACTIONS = {
    "sick": "the node is not Ready until it is healed or rebooted",
    "heal": "a sick node is Ready again",
    "hang": "the machine goes silent until it is power-cycled",
    "power-cycle": "the power goes and returns",
    "boot-previous": "the same, with the previous image or kernel chosen in the boot menu",
}
_KERNELS = {
    "install-kernel": ("6.12.2-1", Fate.GOOD),
    "install-kernel-that-falls-back": ("6.12.3-1", Fate.BOOT_LOADER),
    "install-kernel-that-hangs": ("6.12.4-1", Fate.HANG),
}
PACKAGE_ACTIONS = {
    **{action: f"installs {version}" for action, (version, _) in _KERNELS.items()},
    "remove-kernel": "removes the newest kernel, unless it is running",
    "install-package": "installs a library that needs a reboot",
    "hold-lock": "the package manager starts, and goes on running",
    "interrupt": "the package manager is killed at its work",
    "finish": "the package manager finishes its work",
}


def obey_annotations(sandbox: Sandbox, say: Callable[[str], None]) -> None:
    """Each annotation is removed and carried out once. `say` gets the result."""
    busy: set[str] = set()

    async def obey(node: WholeNode) -> None:
        # The version makes this fail if the annotation has been handled or replaced since.
        metadata = {"resourceVersion": node.metadata.resource_version, "annotations": {ANNOTATION: None}}
        if await persistently(lambda: sandbox.api.patch(WholeNode, node.name, {"metadata": metadata})):
            say(f"{node.name}: {await _act(sandbox, node.name, node.metadata.annotations[ANNOTATION])}")
        busy.discard(node.metadata.resource_version)

    def look() -> None:
        for node in sandbox.kubelet.nodes.values():
            if ANNOTATION in node.metadata.annotations and node.metadata.resource_version not in busy:
                busy.add(node.metadata.resource_version)
                sandbox.kubelet.tasks.spawn(obey(node))

    sandbox.kubelet.listeners.append(look)


async def _act(sandbox: Sandbox, name: str, action: str) -> str:
    if (machine := sandbox.machines.get(name)) is None:
        return "it has no simulated machine"
    match action:
        case "sick" | "heal" if not machine.runs_pods:
            return "its kubelet is not running; try power-cycle"
        case "sick" | "heal":
            await sandbox.set_health(name, action == "heal")
        case "hang":
            machine.power_off()
        case "power-cycle":
            machine.power_cut()
        case "boot-previous" if isinstance(machine, PackageMachine):
            if len(machine.menu) < 2:
                return "its boot menu has no previous kernel"
            machine.boot_once(machine.menu[1])
        case "boot-previous" if not (isinstance(machine, BootcMachine) and len(machine.entries) > 1):
            return "its boot menu has no previous bootc image"
        case "boot-previous":
            # A choice in the menu lasts for one boot, just like the boot loader's own fallback.
            machine.fates[passed_over := machine.release] = Fate.BOOT_LOADER
            machine.power_cut()
            while machine.power is Power.BOOTING:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            machine.fates.pop(passed_over, None)
        case _ if action not in PACKAGE_ACTIONS:
            known = ACTIONS | (PACKAGE_ACTIONS if isinstance(machine, PackageMachine) else {})
            return f"{action!r} is not one of {', '.join(known)}"
        case _ if not isinstance(machine, PackageMachine):
            return "it is not a package host"
        case _:
            return _run_package_manager(machine, action)
    return f"did {action}"


def _run_package_manager(machine: PackageMachine, action: str) -> str:
    if not machine.running:
        return "it is not running; try power-cycle or boot-previous"
    match action:
        case "remove-kernel" if machine.next_release == machine.kernel:
            return "it runs its newest kernel"
        case "remove-kernel":
            machine.remove_kernel(machine.next_release)
        case "install-package":
            machine.install()
        case "hold-lock":
            machine.hold_lock()
        case "interrupt":
            machine.interrupt()
        case "finish":
            machine.release_lock()
            machine.finish_interrupted()
        case _:
            machine.install_kernel(*_KERNELS[action])
    return f"did {action}; its agent looks every 30 s"
