"""Every reason to wait, in the order in which status shows them. A new one is one row.

Rows name traits and not causes, so a new cause is held by every gate that fits it.
"""

from haulout.plan.disruption.gates import (
    health,
    host,
    kernels,
    package_canary,
    package_manager,
    packages,
    pool,
    repair,
)
from haulout.plan.disruption.gates.base import Blocks, HostGate, PoolGate
from haulout.plan.model.causes import Traits

STAGING, SLOT = Blocks.STAGING, Blocks.SLOT


def _planned(traits: Traits) -> bool:
    return traits.planned


def _rollouts(traits: Traits) -> bool:
    return traits.is_rollout


def _reboots(traits: Traits) -> bool:
    return traits.reboots


def _lends(traits: Traits) -> bool:
    return traits.lends


def _changes(traits: Traits) -> bool:
    return traits.changes_release


def _judged(traits: Traits) -> bool:
    return traits.judges_release


def _installed(traits: Traits) -> bool:
    return traits.applies_installed


def _rollbacks(traits: Traits) -> bool:
    return traits.goes_back


def _repairs(traits: Traits) -> bool:
    return not traits.planned


def _all(traits: Traits) -> bool:
    return True


# The columns: what it blocks, for which causes, whether `haulout expedite` lifts it, and its check.
GATES: tuple[PoolGate | HostGate, ...] = (
    PoolGate(STAGING, _changes, False, pool.quarantined),
    PoolGate(STAGING, _changes, False, pool.target_unsettled),
    PoolGate(STAGING, _rollbacks, False, pool.rollback_failed),
    PoolGate(STAGING, _rollouts, False, pool.paused),
    PoolGate(SLOT, _judged, False, pool.inconclusive),
    PoolGate(SLOT, _rollouts, False, pool.hosts_lost),
    PoolGate(SLOT, _installed, False, packages.too_many_failed),
    PoolGate(SLOT, _installed, False, packages.reboots_do_not_help),
    PoolGate(SLOT, _installed, True, package_canary.canary_not_soaked),
    PoolGate(STAGING, _changes, True, pool.canary_not_soaked),
    PoolGate(SLOT, _rollouts, True, pool.unknown_time_zone),
    PoolGate(SLOT, _rollouts, True, pool.outside_window),
    HostGate(SLOT, _rollouts, False, kernels.kernel_quarantined, routine=True),
    HostGate(SLOT, _repairs, False, kernels.kernel_quarantined),
    HostGate(SLOT, _rollouts, False, kernels.too_many_lost, routine=True),
    HostGate(SLOT, _repairs, False, kernels.too_many_lost),
    HostGate(STAGING, _rollouts, False, host.maintenance_has_it, routine=True),
    HostGate(SLOT, _repairs, False, host.maintenance_has_it),
    HostGate(SLOT, _rollouts, True, host.upgrade_running, routine=True),
    HostGate(SLOT, _planned, False, host.workloads_recovering, routine=True),
    HostGate(SLOT, _rollouts, False, health.closed, routine=True),
    HostGate(STAGING, _changes, False, host.failed_before),
    HostGate(SLOT, _installed, False, host.failed_before),
    HostGate(STAGING, _reboots, False, host.cordoned_by_another),
    HostGate(STAGING, _rollouts, False, host.agent_refuses),
    HostGate(SLOT, _planned, False, host.being_removed),
    HostGate(SLOT, _rollouts, False, host.not_healthy),
    HostGate(SLOT, _rollouts, False, host.inhibited),
    HostGate(SLOT, _rollouts, False, package_manager.manager_busy),
    HostGate(SLOT, _installed, False, packages.signal_unknown),
    HostGate(SLOT, _planned, False, host.backing_off),
    HostGate(SLOT, _lends, False, host.may_still_reboot),
    HostGate(SLOT, _repairs, False, repair.out_of_steps),
    HostGate(SLOT, _repairs, False, repair.excluded),
    HostGate(SLOT, _repairs, False, repair.daily_limit),
    HostGate(SLOT, _repairs, False, repair.paused),
    HostGate(SLOT, _repairs, False, repair.mass_failure),
    HostGate(SLOT, _repairs, False, repair.own_update),
    HostGate(SLOT, _repairs, False, repair.upgrade_or_inhibitor),
    HostGate(SLOT, _repairs, False, package_manager.manager_holds_repair),
    HostGate(SLOT, _reboots, False, host.managed_elsewhere),
    HostGate(SLOT, _reboots, False, host.fenced_by_another),
    HostGate(SLOT, _all, False, host.remediation_left_over),
    HostGate(SLOT, _all, False, host.lease_held),
)
