from haulout.api.external.core import Node
from haulout.api.host import Cause, ManagedHost, Result
from haulout.api.marks import marks_of
from haulout.api.policy import UpgradeSignal
from haulout.api.pool import HostPool
from tests.simulation.promises.judge import Judge, has_symptom
from tests.simulation.timeline import seconds_of


class OneHand(Judge):
    """A host that Haulout or an upgrade is updating is not repaired before that update's deadline.

    And a node that someone else has cordoned is left alone.
    """

    promise = "one-hand"

    def prepare(self):
        self._updates = {}
        """By node: the claim of its latest update."""

    def claimed(self, host, claim):
        if claim.attempt.goal:
            self._updates[host.name] = claim

    def slot_given(self, host, earlier):
        def objection(view):
            pool, node = view.get(HostPool, host.spec.pool), view.get(Node, host.name)
            theirs = node and node.spec.unschedulable and not marks_of(node).cordon
            if theirs and pool and pool.spec.disruption.cordoned_nodes == "Wait":
                return f"{host.name} gets a slot although someone else has cordoned it"
            return None

        if host.spec.attempt.cause is not Cause.MAINTENANCE:
            self.forbid(objection)

    def repairing(self, host):
        self.forbid(lambda view: self._own_update(view, host) or self._upgrade(view, host))

    def _own_update(self, view, host):
        claim, pool = self._updates.get(host.name), view.get(HostPool, host.spec.pool)
        if not (claim and pool) or claim.grant.host_uid != host.metadata.uid:
            return None
        outcome, report = host.spec.last_outcome, host.status.agent
        # The update is over once the host has passed a soak, be it that of a later disruption.
        is_new = outcome != claim.host.spec.last_outcome
        succeeded = outcome and is_new and outcome.result is Result.SUCCEEDED
        renounced = (
            report and report.claim and report.claim.grant == claim.grant.id and report.claim.renounced
        )
        left = claim.claimed_at + pool.spec.disruption.reboot_timeout_seconds - self.world.timeline.seconds
        if left > 1 and not (succeeded or renounced):
            return f"{host.name} is repaired {left:.0f} s before the deadline of its update"
        return None

    def _upgrade(self, view, host):
        pool, node = view.get(HostPool, host.spec.pool), view.get(Node, host.name)
        if not (pool and pool.spec.health and node and view.get(ManagedHost, host.name)):
            return None
        sick_since = (
            seconds_of(host.spec.unhealthy.since) if host.spec.unhealthy else self.world.timeline.seconds
        )
        # What is stored is believed only as far back as the node has ever been seen to be ill.
        versions = (entry for entry in self.ledger.history("Node", host.name) if entry.new)
        ill = (each.seconds for each in versions if has_symptom(each.new.decode(Node), pool.spec.health))
        sick_since = max(sick_since, next(ill, sick_since))
        if self.world.timeline.seconds >= sick_since + pool.spec.health.upgrade_hold_seconds:
            return None
        for signal in view.all(UpgradeSignal):
            if signal.spec.state != "Inactive" and signal.spec.node_selector.matches(node.metadata.labels):
                return f"{host.name} is repaired during the upgrade that {signal.name} signals"
        return None
