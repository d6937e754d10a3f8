"""Lets a person break and revive a simulated machine by annotating its Node, to rehearse a runbook."""

import asyncio
from collections.abc import Callable

from haulout.sandbox.cluster import Sandbox
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.machine import Fate, Power
from haulout.sandbox.objects import WholeNode, persistently

ANNOTATION = "sandbox.haulout.dev/do"
ACTIONS = {
    "sick": "the node is not Ready until it is healed or rebooted",
    "heal": "a sick node is Ready again",
    "hang": "the machine goes silent until it is power-cycled",
    "power-cycle": "the power goes and returns",
    "boot-previous": "the same, with the previous bootc image chosen in the boot menu",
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
        case "boot-previous" if not (isinstance(machine, BootcMachine) and len(machine.entries) > 1):
            return "its boot menu has no previous bootc image"
        case "boot-previous":
            # A choice in the menu lasts for one boot, just like the boot loader's own fallback.
            machine.fates[passed_over := machine.release] = Fate.BOOT_LOADER
            machine.power_cut()
            while machine.power is Power.BOOTING:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            machine.fates.pop(passed_over, None)
        case _:
            return f"{action!r} is not one of {', '.join(ACTIONS)}"
    return f"did {action}"
