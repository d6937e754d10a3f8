"""When a round of package updates begins and ends. It is stored, so that people are told of each once."""

from haulout.api.pool import RequestKind
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import wants_package_update
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import Disruptions


def record_package_round(pool: Pool) -> None:
    """It lasts from the first slot until no host has one or waits for one."""
    if not driver_for(pool.spec.driver).installs_own_updates or pool.object.deleting:
        return
    in_slots = any(host.spec.attempt and host.spec.attempt.kernels for host in pool.hosts)
    if pool.state.package_round is None:
        if in_slots:
            pool.update(package_round=pool.serial)
    elif not (in_slots or pool.unreadable):
        asked = Disruptions(pool)
        if not any(_is_waiting(host, asked) for host in pool.members):
            pool.update(package_round=None)


def _is_waiting(host: Host, asked: Disruptions) -> bool:
    report = host.member.packages
    has_just_asked = report is not None and report.reboot_needed == "Yes" and host.spec.asking is None
    return has_just_asked or wants_package_update(host, asked.first(RequestKind.REBOOT, host))
