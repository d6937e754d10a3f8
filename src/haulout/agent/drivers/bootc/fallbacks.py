"""Why a host does not run the image that it was rebooted into, from its journal."""

from haulout.agent.drivers.base import Fallback
from haulout.agent.drivers.bootc.status import Status
from haulout.agent.drivers.systemd import Systemd, last_errors
from haulout.api.release import Release

GREENBOOT = "greenboot-healthcheck.service"
_FINALIZE = "ostree-finalize-staged.service"
_BOOT_COMPLETE = "ostree-boot-complete.service"
_BOOT_LOADER = "The boot loader, or someone at its menu, chose the previous entry"


async def greenboot_saw_fallback(systemd: Systemd) -> bool:
    """Whether greenboot expected another image in this boot. It then runs `bootc rollback`."""
    return any("kernel fallback detected" in line for line in await systemd.journal(GREENBOOT, lines=1000))


async def explain(systemd: Systemd, status: Status, release: Release) -> Fallback:
    # ostree repeats the error in the next boot only if it could write to /boot, which may be the fault.
    finalization = await systemd.journal(_FINALIZE, boot=-1)
    if said := last_errors(finalization) or last_errors(await systemd.journal(_BOOT_COMPLETE)):
        return Fallback(f"Finalization failed: {said}")
    # An update that goes back to the previous image finds that image in the rollback entry in any case.
    unfinalized = finalization and not any("Finalizing staged deployment" in line for line in finalization)
    if unfinalized or not release.matches(status.rollback.release if status.rollback else None):
        return Fallback(_explain_missing_entry(finalization), never_booted=True)
    if status.rollback_queued or await greenboot_saw_fallback(systemd):
        return Fallback(_BOOT_LOADER)
    health_check = await systemd.journal(GREENBOOT, boot=-1)
    if not any("health-check passed" in line for line in health_check) and (
        said := last_errors(health_check)
    ):
        return Fallback(f"greenboot: {said}")
    return Fallback("The host was rolled back")


def _explain_missing_entry(previous_boot: list[str]) -> str:
    never = "The image never became a boot entry"
    if any("Not finalizing" in line for line in previous_boot):
        return f"{never}: the host shut down while it was still locked"
    if not previous_boot:
        return f"{never}, and the host kept no journal of its last boot that could say why"
    return f"{never}: the power was cut, or the shutdown was not clean"
