from collections import defaultdict

from haulout.api.host import Cause, ManagedHost
from haulout.api.state import HostPoolState
from tests.sim.promises.judge import Judge

_DAY = 24 * 3600


class Once(Judge):
    """One grant causes at most one reboot. Nothing loops."""

    promise = "once"

    def prepare(self):
        self._used = set()
        self._tried = {}
        """By node and content: the revision at which it was last granted a reboot into that."""
        self._fresh_start = defaultdict(int)
        """By node or pool: the revision at which someone last gave it a reason to try again."""
        self._repairs = defaultdict(list)
        self.ledger.listen("HostPoolState", self._state_written)
        self.ledger.listen("ManagedHost", self._host_written)
        self.ledger.listen("QuarantinedRelease", self._quarantine_written)

    def rebooting(self, node, claim):
        self.require(claim, f"{node.name} reboots without a claimed grant for this boot")
        if not claim:
            return
        use = claim.grant.host_uid, claim.grant.id
        self.require(use not in self._used, f"grant {claim.grant.id} reboots {node.name} a second time")
        self._used.add(use)
        if goal := claim.attempt.goal:
            before = self._tried.get((node.name, goal.content))
            fresh = max(self._fresh_start[subject] for subject in ("", node.name, claim.host.spec.pool))
            self.require(
                before is None or fresh > before, f"{node.name} reboots into {goal.release.id} again, unasked"
            )
            self._tried[node.name, goal.content] = claim.basis.revision

    def granted(self, host):
        self.require(host.spec.attempt, f"{host.name} has a grant and no slot")

    def claimed(self, host, claim):
        self.require(host.spec.grant == claim.grant, f"{host.name} claims a grant that was withdrawn")
        if claim.attempt.cause is Cause.REPAIR:
            self._count_repair(host)

    def fencing(self, name):
        # A deposed leader's late object belongs to the repair for which it was sent.
        if host := self.decided_on.get(ManagedHost, name):
            self._count_repair(host)

    def _count_repair(self, host):
        pool, attempt = self.world.pool(host.spec.pool), host.spec.attempt
        if pool and pool.spec.health and attempt:
            self._repairs[host.name].append((attempt.id, self.world.timeline.seconds, self.ledger.revision))
            fresh = max(self._fresh_start[host.name], self._fresh_start[pool.name])
            since = self.world.timeline.seconds - _DAY
            recent = {
                id_ for id_, at, revision in self._repairs[host.name] if at > since and revision > fresh
            }
            # One more may have begun, uncounted here, just before the fresh start.
            allowed = pool.spec.health.max_repairs_per_day + (fresh > self._created(host))
            self.require(len(recent) <= allowed, f"{host.name} is repaired {len(recent)} times in a day")

    def _created(self, host):
        return self.ledger.history("ManagedHost", host.name)[0].revision

    def _state_written(self, entry):
        old, new = entry.both(HostPoolState)
        if old and new:
            if (old.spec.target, old.spec.deletion) != (new.spec.target, new.spec.deletion):
                self._fresh_start[entry.key] = entry.revision
            for request in set(new.spec.requests) - set(old.spec.requests):
                if request.kind == "retry":
                    self._fresh_start[request.subject or entry.key] = entry.revision

    def _host_written(self, entry):
        if entry.old is None:
            self._fresh_start[entry.key] = entry.revision

    def _quarantine_written(self, entry):
        if entry.new is None:
            self._fresh_start[""] = entry.revision
