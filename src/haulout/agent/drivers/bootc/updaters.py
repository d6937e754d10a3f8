"""Other programs that update a bootc host. They would replace the pool's image, or reboot without a drain."""

from haulout.agent.drivers.systemd import Systemd
from haulout.agent.filesystem import FileSystem

_UNITS = {
    # By the unit that shows the updater at work: the unit to mask.
    "bootc-fetch-apply-updates.timer": "bootc-fetch-apply-updates.timer",
    "bootc-fetch-apply-updates.service": "bootc-fetch-apply-updates.timer",
    "zincati.service": "zincati.service",
    "rpm-ostreed-automatic.timer": "rpm-ostreed-automatic.timer",
    "rpm-ostreed-automatic.service": "rpm-ostreed-automatic.timer",
    "uupd.timer": "uupd.timer",
    "uupd.service": "uupd.timer",
    "flightctl-agent.service": "flightctl-agent.service",
}
_MACHINE_CONFIG = "/etc/machine-config-daemon/currentconfig"


async def other_updater(systemd: Systemd, disk: FileSystem) -> str:
    """Why another updater makes Haulout refuse the host, or nothing."""
    if running := await systemd.running(*_UNITS):
        to_mask = " ".join(dict.fromkeys(_UNITS[unit] for unit in running))
        return (
            f"{running[0]} updates the host by itself, without a drain: run `systemctl mask --now {to_mask}`"
        )
    if disk.read(_MACHINE_CONFIG):
        return "OpenShift's Machine Config Operator updates the host: put it in an `external` pool"
    return ""
