"""Everything that goes into one pool's state, in order."""

from haulout.api.policy import QuarantinedRelease
from haulout.plan.core.reasons import Why, some
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.pools.attribution import attribute_changes
from haulout.plan.pools.control_plane import remember_control_plane
from haulout.plan.pools.deletion import steer_deletion
from haulout.plan.pools.departed import remember_departed
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.health import diagnose
from haulout.plan.pools.kernels import record_kernel_runs
from haulout.plan.pools.membership import cordon_remarks, membership_faults
from haulout.plan.pools.package_rounds import record_package_round
from haulout.plan.pools.requests import Foresight, handle_requests, release_to_hurry
from haulout.plan.pools.revisions import record_deployment
from haulout.plan.pools.spells import flapping
from haulout.plan.pools.state import open_state
from haulout.plan.pools.target import choose_target
from haulout.plan.pools.tolerance import judge
from haulout.plan.pools.validate import validate

BAD_QUARANTINE = Why(
    "InputUnknown", "QuarantinedRelease {names} cannot be read", "Correct or delete it", stalls=True
)


def decide_pool(run: Pass, pool: Pool, foresight: Foresight) -> PoolDecision:
    found = Findings(pool.object, faults=membership_faults(pool))
    validate(run, pool, found)
    if open_state(run, pool, found):
        if malformed := run.snapshot.read(QuarantinedRelease).malformed:
            found.blockers.append(BAD_QUARANTINE(names=some(malformed)))
        # The old target is judged first, so that a bad release is remembered even as the owner leaves it.
        judge(run, pool)
        before = pool.state
        choose_target(run, pool, found, release_to_hurry(pool, run.now))
        handle_requests(run, pool, found, foresight)
        attribute_changes(run, pool, before)
        record_deployment(run, pool, found)
        record_kernel_runs(run, pool, found)
        record_package_round(pool)
        steer_deletion(run, pool, found)
        diagnose(run, pool)
        found.faults += flapping(run, pool)
        remember_departed(run, pool)
        remember_control_plane(run, pool)
        found.remarks += cordon_remarks(pool)
    return found.freeze()
