"""Which needs `haulout expedite` covers. The table says which gates it lifts for them."""

from haulout.api.pool import RequestKind
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import accepted


class Expedites:
    def __init__(self, run: Pass, pool: Pool) -> None:
        self._run, self._pool = run, pool
        self._target_names = {entry.revision for entry in pool.rollout_entries}
        self._requests = accepted(pool, RequestKind.EXPEDITE)

    def cover(self, host: Host, need: Need) -> bool:
        """A request lasts until the target is deployed. A later one is for the hosts that were there."""
        if need.kernels and not need.request and (asking := host.spec.asking):
            return any(each.order > asking.serial for each in self._requests)
        # It never covers a reboot that is requested, or a rollback that begins, after it.
        if need.request:
            return any(each.order >= need.request for each in self._requests)
        pool, last = self._pool, self._requests[-1] if self._requests else None
        if last is None or last.subject not in self._target_names or not 0 < pool.target_order <= last.order:
            return False
        if self._run.traits[need.cause].goes_back:
            return last.rollback
        deployed = pool.deployed_order
        return not deployed or (deployed <= last.order and host.spec.joined_order < last.order)
