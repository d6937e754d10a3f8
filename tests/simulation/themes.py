"""Each seed leans toward one capability, so that its rare races are met often. Anything may still happen."""

from typing import NamedTuple

from tests.simulation import edits as e
from tests.simulation import faults as f


class Theme(NamedTuple):
    name: str
    openings: tuple
    """One of these edits sets a rollout going."""
    edits: tuple = e.ANY
    faults: tuple = f.HARMFUL


ORDERLY = Theme("orderly", (e.good_release,), e.ORDERLY, f.HARMLESS)
"""One edit at a time. It is run with and without its faults, and must end the same."""
REPAIRS = Theme(
    "repairs",
    (e.good_release, e.bad_release, e.bad_release, e.reboot),
    (
        e.upgrade,
        e.upgrade,
        e.retry,
        e.repair,
        e.repair,
        e.reboot_and_cancel,
        e.pause_repairs,
        e.good_release,
        e.delete_pool,
    ),
    (
        f.sick_host,
        f.sick_host,
        f.broken_drain_rule,
        f.skewed_node_clock,
        f.dead_host,
        f.partitioned_node,
        f.power_cut,
        f.foreign_uncordon,
        f.foreign_lease,
    ),
)
BAD_RELEASES = Theme(
    "bad releases",
    (
        e.bad_release,
        e.release_bad_on_one_host,
        e.release_that_breaks_a_daemon,
        e.poisoned_files,
        e.good_release,
    ),
    (e.quarantine, e.quarantine, e.lift, e.retry, e.revert, e.undo, e.good_release, e.bad_release),
    (
        f.power_cut,
        f.unplanned_reboot,
        f.recreated_host,
        f.partitioned_agent,
        f.cluster_wide_outage,
        f.silent_watches,
        f.short_not_ready_spell,
    ),
)
CONTENTION = Theme(
    "contention",
    (e.good_release, e.reboot),
    (e.pause, e.pause, e.cancel, e.reboot_and_cancel, e.budget, e.good_release, e.revert),
    (
        f.foreign_cordon,
        f.unseen_cordon,
        f.foreign_uncordon,
        f.autoscaler,
        f.sick_host,
        f.partitioned_agent,
        f.refused_cordon,
        f.flapping_node,
        f.sick_etcd_member,
    ),
)
PENDING = Theme(
    "pending",
    (e.platform_files, e.platform_files, e.owner_files, e.good_release),
    (
        e.platform_files,
        e.approve,
        e.approve,
        e.owner_files,
        e.revert,
        e.undo,
        e.restore,
        e.restore,
        e.wipe_status,
    ),
    (f.power_cut, f.unplanned_reboot, f.registry_outage, f.recreated_host),
)
DELETION = Theme(
    "deletion",
    e.OPENING,
    (e.delete_pool, e.delete_pool, e.recreate_pool, e.abandon, e.good_release, e.quarantine, e.pause),
)
MEMBERSHIP = Theme(
    "membership",
    e.OPENING,
    (e.skip, e.move_node, e.move_node, e.new_node, e.recreate_pool),
    (f.recreated_node, f.recreated_host, f.partitioned_agent, f.foreign_cordon, f.unplanned_reboot),
)
MAINTENANCE = Theme(
    "maintenance",
    (e.maintenance, e.maintenance, e.good_release, e.bad_release),
    (
        *[e.maintenance] * 4,
        e.maintenance_outside_pools,
        e.good_release,
        e.reboot,
        e.pause,
        e.budget,
        e.skip,
        e.move_node,
        e.delete_pool,
    ),
    (f.sick_host, f.foreign_uncordon, f.foreign_cordon, f.recreated_host, f.recreated_node, f.silent_watches),
)
ANYTHING = Theme("anything", e.OPENING)

THEMES = (
    ORDERLY,
    REPAIRS,
    BAD_RELEASES,
    CONTENTION,
    PENDING,
    DELETION,
    MEMBERSHIP,
    MAINTENANCE,
    *[ANYTHING] * 2,
)
"""By the last digit of the seed."""
