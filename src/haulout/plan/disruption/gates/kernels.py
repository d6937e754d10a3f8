"""The checks that keep a package host from the kernel that it would boot, whatever the cause."""

from collections.abc import Iterator

from haulout.api.release import is_kernel, kernel_goal, kernel_order
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.disruption.stakes import kernel_at_stake, kernel_text, taken_into
from haulout.plan.drivers import driver_for
from haulout.plan.model.causes import Need
from haulout.plan.model.failures import KERNEL_MAY_BE_QUARANTINED, KERNEL_QUARANTINED, quarantine_facts
from haulout.plan.model.host import Host

TOO_MANY_LOST = Why(
    "KernelUnproven",
    "{nodes} did not return healthy from {kernel}",
    "There is no rollback: install a newer kernel on the hosts, or remove this one from them. "
    "If it is not the cause, fix, skip or delete those nodes, then run `haulout retry {pool}`",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)


def kernel_quarantined(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """Any reboot starts the next kernel, and so does a fence."""
    run = gate.run
    if not (run.quarantines and driver_for(gate.pool.spec.driver).installs_own_updates):
        return
    kernels = host.member.kernels
    if kernels and kernels.next:
        if quarantine := run.quarantine_on(kernel_goal(kernels.next)):
            yield KERNEL_QUARANTINED(None, **quarantine_facts(quarantine))
        return
    running = kernel_order(kernels.running if kernels else "")
    for quarantine in run.quarantines:
        if is_kernel(quarantine.release) and kernel_order(quarantine.release) >= running:
            yield KERNEL_MAY_BE_QUARANTINED(None, **quarantine_facts(quarantine))
            return


def too_many_lost(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """A host that was unhealthy already is no evidence for a quarantine, but no more should follow it.

    Hosts that may still return are counted when the slots are given.
    """
    run, kernel = gate.run, kernel_at_stake(gate.run, host.member, need)
    if kernel is None or not (taken := taken_into(run, kernel)):
        return
    lost = {each.node: each for each in taken if not each.under_way}
    is_one_of_them = any(each.node == host.name for each in taken)
    if len(lost) >= gate.pool.spec.crash_tolerance.failure_threshold and not is_one_of_them:
        text = kernel_text(kernel, lost.values())
        yield TOO_MANY_LOST(nodes=frozenset(lost), kernel=text, pool=lost[min(lost)].pool)
