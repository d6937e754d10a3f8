from collections import defaultdict
from datetime import timedelta

from haulout.api.host import Cause, ManagedHost
from haulout.api.state import HostPoolState
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.machine import Why
from tests.simulation.promises.judge import Judge
from tests.simulation.timeline import seconds_of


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
        self._first_repair = {}
        """By node: the revision at which it first got a slot for a repair."""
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

    def reverting(self, node, claim):
        use = claim and (claim.grant.host_uid, claim.grant.id, "revert")
        self.require(use not in self._used, f"one update of {node.name} is reverted a second time")
        self._used.add(use)

    def granted(self, host):
        self.require(host.spec.attempt, f"{host.name} has a grant and no slot")

    def claimed(self, host, claim):
        self.require(host.spec.grant == claim.grant, f"{host.name} claims a grant that was withdrawn")
        if claim.attempt.cause is Cause.REPAIR:
            self._count_repair(host)

    def fencing(self, name):
        """A deposed leader's late object belongs to the repair for which it was sent."""
        sent_for, host = self.decided_on.get(ManagedHost, name), self.world.host(name)
        if sent_for:
            self._count_repair(sent_for)
        if _attempt_id(sent_for) != _attempt_id(host):
            self.excuse(f"a remediation object for {name} arrives after its repair has ended")

    def slot_given(self, host, earlier):
        if host.spec.attempt.cause is Cause.REPAIR:
            self._first_repair.setdefault(host.name, self.ledger.revision)

    def _count_repair(self, host):
        pool, attempt = self.world.pool(host.spec.pool), host.spec.attempt
        if pool and pool.spec.health and attempt:
            self._repairs[host.name].append((attempt.id, attempt.started_at, self.ledger.revision))
            fresh = max(self._fresh_start[host.name], self._fresh_start[pool.name])
            since = attempt.started_at - timedelta(days=1)
            recent = {
                id_ for id_, at, revision in self._repairs[host.name] if at > since and revision > fresh
            }
            # One more may have begun, uncounted here, just before the fresh start.
            allowed = pool.spec.health.max_repairs_per_day + (fresh > self._first_repair[host.name])
            asked = attempt.id in self.promises.requested_repairs.values()
            self.require(
                asked or len(recent) <= allowed, f"{host.name} is repaired {len(recent)} times in a day"
            )

    def _state_written(self, entry):
        old, new = entry.both(HostPoolState)
        if old and new:
            if (old.spec.target, old.spec.deletion) != (new.spec.target, new.spec.deletion):
                self._fresh_start[entry.key] = entry.revision
            for request in set(new.spec.requests) - set(old.spec.requests):
                if request.kind == "retry":
                    self._fresh_start[request.subject or entry.key] = entry.revision

    def _host_written(self, entry):
        old, new = entry.both(ManagedHost)
        if entry.old is None:
            self._fresh_start[entry.key] = entry.revision
        elif new and (outcome := new.spec.last_outcome) != old.spec.last_outcome and outcome.inconclusive:
            machine, began = self.world.nodes[entry.key].machine, seconds_of(outcome.started_at)
            boots = [boot for boot in machine.boots if boot.at > began]
            outage = self.world.api_lost_until > began and any(boot.why is Why.REVERT for boot in boots)
            # A shutdown that somebody else began, or none at all, does not try the release.
            untried = not any(boot.why is Why.REQUESTED for boot in boots[:1])
            if outage or untried or _greenboot_rolled_back(machine, len(machine.boots) - len(boots) - 1):
                self._fresh_start[entry.key] = entry.revision

    def _quarantine_written(self, entry):
        if entry.new is None:
            self._fresh_start[""] = entry.revision


def _greenboot_rolled_back(machine, boot):
    """That discards the staged release, even during the shutdown that was to start it."""
    return isinstance(machine, BootcMachine) and any(
        number == boot and "initiating rollback" in line for number, _, line in machine.journal
    )


def _attempt_id(host):
    return host and host.spec.attempt and host.spec.attempt.id
